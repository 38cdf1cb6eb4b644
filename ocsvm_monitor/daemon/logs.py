"""Log formatting: one line per record on standard error, with control characters escaped."""

import logging
import os
import sys

from ocsvm_monitor.ingest.drops import escape_unprintable

SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class _SingleLineFormatter(logging.Formatter):
    def __init__(self, is_journal: bool) -> None:
        line_format = "%(message)s" if is_journal else "%(asctime)s %(levelname)s %(message)s"
        super().__init__(line_format, "%Y-%m-%dT%H:%M:%S%z")
        self._is_journal = is_journal

    def formatMessage(self, record: logging.LogRecord) -> str:
        # A newline in a topic could otherwise inject a record.
        line = escape_unprintable(super().formatMessage(record))
        return f"<{SYSLOG_PRIORITIES.get(record.levelno, 2)}>{line}" if self._is_journal else line


def log_to_stderr(level: str = "info") -> None:
    """Under systemd, the timestamp is omitted and the level is passed as a syslog priority."""
    stderr_stat = os.fstat(2)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        _SingleLineFormatter(
            is_journal=os.environ.get("JOURNAL_STREAM")
            == f"{stderr_stat.st_dev}:{stderr_stat.st_ino}"
        )
    )
    logging.basicConfig(level=level.upper(), handlers=[handler])
