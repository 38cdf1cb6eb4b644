"""The files of format 1: `session`, and `assets/GROUP/ASSET/PART`.

Line 1 of each is the CRC-32 of the rest, in hex. Line 2 is {"format": 1, "name": OWNER}.
`PART.previous` is the previous generation, and `PART.new` one whose rename was interrupted.
"""

import json
import zlib
from collections.abc import Callable
from pathlib import Path

from ocsvm_monitor.errors import OperationError
from ocsvm_monitor.storage.files import add_suffix, describe_error

_CHECKSUM_BYTES = 9

type ReportDamage = Callable[[str, str], None]


def read_file[T](
    path: Path, parse: Callable[[bytes], T], report_damage: ReportDamage
) -> tuple[str, T] | None:
    """Returns the owner and the content of the newest valid generation."""
    previous, current = add_suffix(path, ".previous"), path
    if not path.exists():
        if not previous.exists():
            return None
        current = add_suffix(path, ".new")
    try:
        return _parse_file(current, parse)
    except (OSError, ValueError) as error:
        reason = describe_error(error)
    try:
        content = _parse_file(previous, parse)
    except OSError, ValueError:
        report_damage(str(path), f"{reason}. It has no valid previous generation, and is skipped")
        return None
    report_damage(str(path), f"{reason}. The previous generation is migrated")
    return content


def _parse_file[T](path: Path, parse: Callable[[bytes], T]) -> tuple[str, T]:
    try:
        data = path.read_bytes()
    except PermissionError as error:  # the file may be valid, so it must not be skipped
        raise OperationError(f"Cannot read {path}: {error.strerror}") from error
    if data[:_CHECKSUM_BYTES] != b"%08x\n" % zlib.crc32(memoryview(data)[_CHECKSUM_BYTES:]):
        raise ValueError("its checksum is wrong")
    header, _, content = data[_CHECKSUM_BYTES:].partition(b"\n")
    return json.loads(header)["name"], parse(content)
