"""Reads and writes captures: JSON lines in the format of `mosquitto_sub -F %j`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.times import to_epoch_seconds

MAX_LINE_BYTES = 16 * 2**20

# mosquitto_sub 2.0 prints local time with a "Z" suffix, followed by the actual UTC offset.
_SPURIOUS_Z = re.compile(r"Z(?=[+-]\d)")


class Message(NamedTuple):
    topic: str
    payload: bytes
    arrival: float
    retained: bool = False


class _CaptureLine(msgspec.Struct):
    tst: str | float
    topic: str
    payload: Any = None
    payload_hex: str | None = None
    retain: bool | float = False


_decode_line = msgspec.json.Decoder(_CaptureLine).decode


def read_capture(path: Path) -> Iterator[Message]:
    """Raises InputError at the first line that is not a message."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read the capture {path}: {error.strerror}") from None
    with file:
        for line_number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
            if len(line) == MAX_LINE_BYTES:
                raise InputError(f"{path}, line {line_number} is over {MAX_LINE_BYTES >> 20} MiB")
            text = line.decode(errors="replace").lstrip("\ufeff")
            try:
                if text.strip():
                    yield _to_message(_decode_line(text))
            except (ValueError, OverflowError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {line_number}: {error}. A capture has one JSON object a line, "
                    "with tst, topic and payload, as `discover --save` and "
                    "`mosquitto_sub -F %j` write"
                ) from None


def _to_message(line: _CaptureLine) -> Message:
    if line.payload_hex is not None:
        payload = bytes.fromhex(line.payload_hex)
    elif line.payload is None or isinstance(line.payload, str):
        payload = (line.payload or "").encode()
    else:  # `-F %J` embeds the payload as JSON
        payload = msgspec.json.encode(line.payload)
    if isinstance(line.tst, str):
        timestamp = datetime.fromisoformat(_SPURIOUS_Z.sub("", line.tst))
        timestamp = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    else:
        timestamp = datetime.fromtimestamp(to_epoch_seconds(np.array([line.tst])).item(), UTC)
    return Message(line.topic, payload, timestamp.astimezone(UTC).timestamp(), bool(line.retain))


def format_time(seconds: float) -> str:
    """Formats epoch `seconds` as ISO 8601 in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def format_message(message: Message) -> str:
    """Returns one capture line, without a line terminator."""
    try:
        payload = {"payload": message.payload.decode()}
    except UnicodeDecodeError:
        payload = {"payload_hex": message.payload.hex()}
    header = {"tst": format_time(message.arrival), "topic": message.topic}
    return msgspec.json.encode(header | {"retain": int(message.retained)} | payload).decode()
