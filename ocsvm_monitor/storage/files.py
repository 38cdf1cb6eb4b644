"""Opens, checks, creates and copies database files."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ocsvm_monitor.engine.persistence.schema import FORMAT_VERSION
from ocsvm_monitor.errors import OperationError

DATABASE_NAME, BACKUP_NAME = "state.db", "backup.db"
MAX_IDLE_LOG_BYTES = 8 << 20  # to which the write-ahead log shrinks after a large transaction
PROGRESS_INSTRUCTIONS = 20_000  # of SQLite's virtual machine, between two progress reports
_CORRUPTION_CODES = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB


def add_suffix(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def open_private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def describe_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def is_corruption(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF in _CORRUPTION_CODES or code == sqlite3.SQLITE_IOERR_READ


def reject_newer_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise OperationError(
            f"{path} has state format {version}, but this version reads only up to "
            f"{FORMAT_VERSION}. It is left as it is. Install the newer version again, or set "
            "state_dir to another directory"
        )


def connect(target: Path | str, *, uri: bool = False) -> sqlite3.Connection:
    return sqlite3.connect(target, uri=uri, isolation_level=None, check_same_thread=False)


def open_writer(path: Path) -> sqlite3.Connection:
    connection = connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)
    try:
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
            f"PRAGMA journal_size_limit = {MAX_IDLE_LOG_BYTES};"
        )
    except BaseException:
        connection.close()
        raise
    return connection


def open_reader(path: Path) -> sqlite3.Connection:
    """Opens `path` read-only. Works with a concurrent writer, and on a full or read-only disk."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    if not add_suffix(path, "-wal").exists():  # so no writer has it open
        return connect(f"{uri}&immutable=1", uri=True)
    connection = connect(uri, uri=True)
    try:
        connection.execute("PRAGMA user_version")
    except sqlite3.Error:
        # The log's shared index cannot be created. In exclusive mode it is kept in memory.
        connection.close()
        connection = connect(f"{uri}&vfs=unix-none", uri=True)
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def find_damage(path: Path, report_progress: Callable[[], None]) -> str:
    """Describes the damage, or returns "". Raises OperationError for a newer or unreadable file."""
    if not path.exists():
        return "it is missing"
    if not os.access(path, os.R_OK):
        raise OperationError(f"Cannot read {path}: Permission denied")
    try:
        with closing(open_reader(path)) as connection:
            connection.set_progress_handler(report_progress, PROGRESS_INSTRUCTIONS)
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            reject_newer_format(version, path)
            if version != FORMAT_VERSION:
                return "it has no format version"
            (result,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        if is_corruption(error):
            return str(error)
        raise OperationError(f"Cannot read {path}: {error}") from error
    except UnicodeDecodeError:  # SQLite's message quotes the damaged schema
        return "its schema is malformed"
    return "" if result == "ok" else str(result).splitlines()[-1]


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yields an empty private file, which durably replaces `path` unless an error is raised."""
    temporary = add_suffix(path, ".new")
    try:
        for stale_path in add_suffix(temporary, "-journal"), temporary:
            stale_path.unlink(missing_ok=True)
        temporary.touch(0o600)
        yield temporary
        sync_path(temporary)
        temporary.replace(path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    sync_path(path.parent)


def copy_database(source: Path, target: Path) -> None:
    """Copies a snapshot without blocking writers. A damaged `source` leaves `target` unchanged."""
    with replace_atomically(target) as temporary, closing(open_reader(source)) as connection:
        connection.execute("VACUUM INTO ?", (str(temporary.absolute()),))
