"""The control socket server. The socket's file permissions are the access control."""

import logging
import pwd
import socket
import socketserver
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import msgspec

from ocsvm_monitor.daemon.control.command_log import CommandLog
from ocsvm_monitor.daemon.control.protocol import BACKUP_COMMAND, MAX_REQUEST_BYTES, Reply, Request
from ocsvm_monitor.errors import InputError, OperationError

log = logging.getLogger(__name__)

CLIENT_TIMEOUT_SECONDS = 10.0
SAVE_TIMEOUT_SECONDS = 60.0
MAX_TEXT_LENGTH = 2000

type RequestExecutor = Callable[[Request], tuple[str | bytes, Future[str]]]
"""Executes a command. Returns its response, and a future of the save error ("" if none)."""


class ControlServer(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 64

    def __init__(self, path: Path, execute: RequestExecutor, command_log: CommandLog) -> None:
        super().__init__(str(path), _Handler, bind_and_activate=False)
        self._path, self._execute, self._command_log = path, execute, command_log
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            _remove_stale_socket(path)
            self.server_bind()
            path.chmod(0o600)  # before listen(), so no client can have connected
            self.server_activate()
        except OSError as error:
            self.server_close()
            raise OperationError(
                f"Cannot listen on {path}: {error.strerror or error}. Set control_socket to "
                "another path"
            ) from error
        self._is_stopping = False
        self._thread = threading.Thread(target=self._serve_requests, name="control", daemon=True)
        self._thread.start()

    def _serve_requests(self) -> None:
        while not self._is_stopping:  # unlike serve_forever, this does not poll
            self.handle_request()

    def stop(self) -> None:
        """Blocks until the commands in progress have been replied to."""
        self._is_stopping = True
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self._thread.join(1.0)
        self._path.unlink(missing_ok=True)
        self.server_close()

    def handle_message(self, message: bytes, uid: int | None) -> Reply:
        try:
            request = msgspec.msgpack.decode(message, type=Request)
        except (msgspec.DecodeError, UnicodeError) as error:
            return Reply(f"The monitor cannot read this request: {error}", exit_code=2)
        texts = request.command, request.asset, request.argument, request.reason, request.sudo_user
        if max(map(len, texts)) > MAX_TEXT_LENGTH:
            return Reply(
                f"A name or reason may have at most {MAX_TEXT_LENGTH} characters",
                exit_code=2,
            )
        reply = self._create_reply(request)
        if request.action != "list":
            self._command_log.record_command(_describe_user(uid, request.sudo_user), request, reply)
        return reply

    def _create_reply(self, request: Request) -> Reply:
        try:
            response, save_future = self._execute(request)
        except InputError as error:
            return Reply(str(error), exit_code=2)
        except TimeoutError:
            return Reply("The monitor is stopping or too busy. Nothing was done", exit_code=1)
        except Exception as error:
            log.exception("The command %s failed", request.command)
            return Reply(f"The command failed with an internal error: {error!r}", exit_code=1)
        if isinstance(response, bytes) and request.command != BACKUP_COMMAND:
            return Reply(data=response)
        try:
            problem = save_future.result(SAVE_TIMEOUT_SECONDS)
        except TimeoutError:
            problem = f"the write timed out after {SAVE_TIMEOUT_SECONDS:g} s"
        if isinstance(response, bytes):
            return Reply(problem, response)
        if problem:
            warning = f"This is in effect, but NOT saved: {problem}. A restart would undo it"
            return Reply(f"{response}\n{warning}", exit_code=1)
        return Reply(response)


class _Handler(socketserver.StreamRequestHandler):
    timeout = CLIENT_TIMEOUT_SECONDS
    server: ControlServer

    def handle(self) -> None:
        with suppress(OSError):  # the client disconnected or timed out
            if message := self.rfile.read(MAX_REQUEST_BYTES):
                reply = self.server.handle_message(message, _get_peer_uid(self.connection))
                self.wfile.write(msgspec.msgpack.encode(reply))


def _remove_stale_socket(path: Path) -> None:
    """Removes the socket of a killed daemon. Raises OSError for a live socket or another file."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(CLIENT_TIMEOUT_SECONDS)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
            else:
                raise OSError("another monitor is listening there")
    elif path.exists():
        raise OSError("the path exists and is not a socket")


def _get_peer_uid(connection: socket.socket) -> int | None:
    if not hasattr(socket, "SO_PEERCRED"):  # macOS does not have it
        return None
    credentials = struct.Struct("iII")
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    return int(credentials.unpack(raw)[1])


def _describe_user(uid: int | None, sudo_user: str) -> str:
    if uid is None:
        return "unknown"
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = f"uid {uid}"
    return f"{sudo_user} (as {name})" if sudo_user and uid == 0 else name
