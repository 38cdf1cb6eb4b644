"""The state directory: its lock, its database, and recovery from a damaged database.

FORMAT      the format version, by which an older release rejects the directory
state.db    the database, with its write-ahead log state.db-wal while it is open
backup.db   the latest automatic backup
"""

import fcntl
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from ocsvm_monitor.engine.persistence.schema import FORMAT_VERSION
from ocsvm_monitor.errors import OperationError
from ocsvm_monitor.storage import files, tables
from ocsvm_monitor.storage.files import describe_error
from ocsvm_monitor.storage.format_1 import migration
from ocsvm_monitor.storage.tables import Session, Transaction

log = logging.getLogger(__name__)

type Initializer = Callable[[sqlite3.Connection], None]
"""Creates the tables and the initial content of an empty database."""


class WriteError(Exception):
    """A transaction was rolled back. The message contains the cause."""


class StateDatabase:
    """Locked by one process at a time, until `close`. Thread-safe."""

    def __init__(self, directory: Path, report_progress: Callable[[], None] = lambda: None) -> None:
        self.directory = directory
        self.path = directory / files.DATABASE_NAME
        self.backup_path = directory / files.BACKUP_NAME
        self.problems: dict[str, str] = {}
        """Maps each damaged file or record to its error and fallback. Copied on write."""
        self.replacement_count = 0
        """How often a write has detected corruption, so that the saved state was replaced."""
        self._mutex = threading.RLock()
        self._writer: sqlite3.Connection | None = None
        self._in_memory: sqlite3.Connection | None = None
        """The in-memory database, used while the file cannot be created."""
        self._rename_suffix = ""
        self._lock_descriptor = _lock_directory(directory)
        try:
            self._initialize_database(report_progress)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._mutex:
            self._close_writer()
            if self._in_memory:
                self._in_memory.close()
        os.close(self._lock_descriptor)

    def report_damage(self, subject: str, problem: str) -> None:
        log.error("The state in %s is damaged: %s", subject, problem)
        self.problems = self.problems | {subject: problem}

    def read_session(self) -> Session | None:
        with self._open_for_reading() as connection:
            return tables.read_session(connection)

    def list_owners(self) -> list[str]:
        with self._open_for_reading() as connection:
            return tables.list_owners(connection)

    def read_group(self, group: str) -> Iterator[tuple[str, dict[str, bytes]]]:
        """Yields each owner with its parts. Blocks writers until the iterator is exhausted."""
        with self._open_for_reading() as connection:
            yield from tables.read_group(connection, group)

    def read_backup(self, owner: str) -> dict[str, bytes]:
        """Returns the parts of `owner` in the backup. Empty if the backup is missing or damaged."""
        with suppress(sqlite3.Error), closing(files.open_reader(self.backup_path)) as connection:
            return tables.read_parts(connection, owner)
        return {}

    def write(self, transaction: Transaction) -> None:
        """Commits `transaction` atomically and durably, or raises WriteError."""
        with self._begin_transaction() as connection:
            tables.apply_transaction(connection, transaction)

    def replace_damaged(self, owner: str, part: str, reason: str, data: bytes | None) -> None:
        """Moves a record to `damaged_records`, where no later save overwrites it."""
        with suppress(WriteError), self._begin_transaction() as connection:
            tables.move_to_damaged(connection, owner, part, reason)
            if data is not None:
                tables.apply_transaction(connection, Transaction({owner: {part: data}}))

    def write_backup(self) -> None:
        """Does not block writers during the copy."""
        try:
            with self._mutex:
                self._open_writer()
            files.copy_database(self.path, self.backup_path)
        except (OSError, sqlite3.Error) as error:
            if files.is_corruption(error):
                self._recover_while_open(error)
            raise WriteError(f"cannot write {self.backup_path}: {describe_error(error)}") from error

    @contextmanager
    def _open_for_reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._mutex:
                if self._in_memory:
                    yield self._in_memory
                else:
                    with closing(files.open_reader(self.path)) as connection:
                        yield connection
        except sqlite3.Error as error:
            raise OperationError(f"Cannot read {self.path}: {error}") from error

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._mutex:
            try:
                with self._open_writer() as connection:
                    connection.execute("BEGIN IMMEDIATE")
                    yield connection
            except (OSError, sqlite3.Error) as error:
                self._close_writer()  # a connection that was opened read-only would stay so
                if files.is_corruption(error):
                    self._recover_while_open(error)
                raise WriteError(f"cannot write to {self.path}: {describe_error(error)}") from error

    def _open_writer(self) -> sqlite3.Connection:
        if self._in_memory:
            self._create_file(self._in_memory.backup)
            self._in_memory.close()
            self._in_memory = None
        if self._writer is None:
            self._write_format()
            self._writer = files.open_writer(self.path)
        return self._writer

    def _close_writer(self) -> None:
        if writer := self._writer:
            self._writer = None
            writer.close()

    def _initialize_database(self, report_progress: Callable[[], None]) -> None:
        version = self._read_format()
        files.reject_newer_format(version, self.directory)
        if version == 1:
            # Any database here predates a downgrade to the release that writes format 1.
            self._rename_suffix = f".superseded-{time.time_ns()}"
            self._create_database(self._create_initializer(report_progress))
        elif damage := files.find_damage(self.path, report_progress):
            is_interrupted = files.add_suffix(self.path, ".new").exists()
            if self.path.exists() or self.backup_path.exists() or (version and not is_interrupted):
                self._recover_database(damage, report_progress)
            else:
                self._create_database(self._create_initializer(report_progress))

    def _create_initializer(self, report_progress: Callable[[], None]) -> Initializer:
        def populate(connection: sqlite3.Connection) -> None:
            tables.create_tables(connection)
            migration.migrate_directory(
                self.directory, connection, self.report_damage, report_progress
            )

        return populate

    def _recover_while_open(self, error: Exception) -> None:
        with self._mutex, suppress(OperationError):
            self._close_writer()
            self._recover_database(str(error), lambda: None)
            self.replacement_count += 1

    def _recover_database(self, damage: str, report_progress: Callable[[], None]) -> None:
        self._rename_suffix = f".damaged-{time.time_ns()}"
        if self.path.exists():
            damage += f"; it is kept as {self.path.name}{self._rename_suffix}"
        if backup_damage := files.find_damage(self.backup_path, report_progress):
            populate = self._create_initializer(report_progress)
            outcome = f"The automatic backup cannot be used ({backup_damage}), so "
            is_migrated = migration.has_files(self.directory)
            outcome += "the files of format 1 are" if is_migrated else "the state starts empty"
            with suppress(OSError):
                self.backup_path.rename(files.add_suffix(self.backup_path, self._rename_suffix))
        else:
            populate = self._copy_backup
            backup_time = datetime.fromtimestamp(self.backup_path.stat().st_mtime, UTC)
            outcome = f"The automatic backup of {backup_time:%Y-%m-%d %H:%M:%S} UTC is used"
        self.report_damage(str(self.path), f"{damage}. {outcome}")
        self._create_database(populate)

    def _copy_backup(self, target: sqlite3.Connection) -> None:
        with closing(files.open_reader(self.backup_path)) as backup:
            backup.backup(target)

    def _create_database(self, populate: Initializer) -> None:
        try:
            self._create_file(populate)
        except OSError, sqlite3.Error:  # each write retries, and reports the error
            self._in_memory = files.connect(":memory:")
            populate(self._in_memory)

    def _create_file(self, populate: Initializer) -> None:
        """Atomic: a kill leaves either the complete new database or the previous state."""
        with files.replace_atomically(self.path) as temporary:
            with closing(files.connect(temporary)) as connection:
                connection.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;")
                populate(connection)
            suffix = self._rename_suffix or f".damaged-{time.time_ns()}"
            for file_suffix in "", "-wal":
                with suppress(FileNotFoundError):
                    renamed_path = files.add_suffix(self.path, suffix + file_suffix)
                    files.add_suffix(self.path, file_suffix).rename(renamed_path)
            files.add_suffix(self.path, "-shm").unlink(missing_ok=True)
            self._write_format()

    def _read_format(self) -> int:
        """Returns 0 if the FORMAT file is missing or invalid."""
        try:
            return int((self.directory / "FORMAT").read_bytes())
        except FileNotFoundError, ValueError:
            return 0

    def _write_format(self) -> None:
        if self._read_format() != FORMAT_VERSION:
            with files.replace_atomically(self.directory / "FORMAT") as temporary:
                temporary.write_text(f"{FORMAT_VERSION}\n")


def _lock_directory(directory: Path) -> int:
    """Locks the directory itself: that needs no free space, and no lock file can be deleted."""
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise OperationError(f"Cannot use state_dir {directory}: {error.strerror}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if not isinstance(error, BlockingIOError):
            raise
        raise OperationError(
            f"Another ocsvm-monitor is using {directory}. Stop it, or give each its own state_dir"
        ) from None
    return descriptor
