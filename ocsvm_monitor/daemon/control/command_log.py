"""The audit log of operator commands: user, command, time and reason."""

import json
import logging
import os
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from ocsvm_monitor.daemon.control.protocol import Reply, Request
from ocsvm_monitor.storage import files

log = logging.getLogger(__name__)

FILE_NAME = "commands.jsonl"
MAX_FILE_BYTES = 4 << 20


class CommandLog:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE_NAME
        self._lock = threading.Lock()

    def record_command(self, user: str, request: Request, reply: Reply) -> None:
        """Logs the command and syncs it to the file, since the journal may not be persistent."""
        argument = f"--{request.action}" if request.action else request.argument
        command_line = " ".join(filter(None, [request.command, request.asset, argument]))
        reason = f"reason: {request.reason}" if request.reason else "no reason given"
        outcome = f"failed: {reply.text}" if reply.exit_code else reply.text or "done"
        log.info("%s ran %s (%s): %s", user, command_line, reason, outcome)
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "user": user,
            "command": request.command,
            "asset": request.asset,
            "argument": argument,
            "reason": request.reason,
            "ok": not reply.exit_code,
            "result": reply.text,
        }
        try:
            with self._lock:
                self._append_line(json.dumps(entry) + "\n")
        except OSError as error:
            log.error("Cannot write to %s: %s", self._path, error.strerror)

    def _append_line(self, line: str) -> None:
        with suppress(FileNotFoundError):
            if self._path.stat().st_size > MAX_FILE_BYTES:
                self._path.replace(files.add_suffix(self._path, ".previous"))
        with open(self._path, "a", opener=files.open_private) as file:
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        files.sync_path(self._path.parent)
