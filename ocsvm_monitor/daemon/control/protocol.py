"""The control protocol: one MessagePack request and reply per connection, each ended by EOF."""

import socket
from pathlib import Path
from typing import Literal

import msgspec

from ocsvm_monitor.errors import InputError, OperationError

MAX_REQUEST_BYTES = 256 << 20
REPLY_TIMEOUT_SECONDS = 120.0
BACKUP_COMMAND = "backup"
"""Saves all state. In the reply, `data` is the database path and `text` is any save error."""


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    command: str
    asset: str
    argument: str = ""
    data: bytes = b""
    reason: str = ""
    alarm: int = 1
    """For name-fault: the alarm's number in the output of `--list`."""
    action: Literal["", "remove", "list"] = ""
    sudo_user: str = ""
    """Trusted only if the socket's peer credentials show uid 0."""


class Reply(msgspec.Struct, frozen=True):
    text: str = ""
    data: bytes = b""
    exit_code: int = 0


def send_request(path: Path, request: Request) -> Reply:
    """Sends `request` to the daemon at `path`. Raises the error that the reply contains."""
    try:
        message = msgspec.msgpack.encode(request)
    except UnicodeEncodeError:
        raise InputError("The command's arguments are not valid text in this locale") from None
    if len(message) > MAX_REQUEST_BYTES:
        raise InputError(f"A model may have at most {MAX_REQUEST_BYTES >> 20} MB")
    with socket.socket(socket.AF_UNIX) as client_socket:
        client_socket.settimeout(REPLY_TIMEOUT_SECONDS)
        _connect_socket(client_socket, path)
        try:
            client_socket.sendall(message)
            client_socket.shutdown(socket.SHUT_WR)
            with client_socket.makefile("rb") as stream:
                reply = msgspec.msgpack.decode(stream.read(), type=Reply)
        except (OSError, msgspec.DecodeError) as error:
            raise OperationError(
                "The monitor did not answer, so the command may or may not have been carried "
                "out. See `ocsvm-monitor status`"
            ) from error
    if reply.exit_code:
        raise (InputError if reply.exit_code == 2 else OperationError)(reply.text)
    return reply


def _connect_socket(client_socket: socket.socket, path: Path) -> None:
    try:
        client_socket.connect(str(path))
    except PermissionError as error:
        raise OperationError(
            f"You may not use {path}. Run this as the monitor's user, or with sudo"
        ) from error
    except OSError as error:
        raise OperationError(
            f"No monitor is listening on {path}. Start it with `ocsvm-monitor run`, or give the "
            "--config that it runs with"
        ) from error
