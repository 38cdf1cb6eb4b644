"""The database file: transactions, damage, and disks that cannot be written."""

import resource
import shutil
from contextlib import closing, contextmanager

import numpy as np
import pytest

from ocsvm_monitor.engine.persistence.codec import encode
from ocsvm_monitor.errors import OperationError
from ocsvm_monitor.storage import files
from ocsvm_monitor.storage.database import StateDatabase, WriteError
from ocsvm_monitor.storage.tables import Session, Transaction

OLDER, NEWER = (np.random.default_rng(seed).bytes(200_000) for seed in range(2))
CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "header": lambda data: bytes(100) + data[100:],
    "schema": lambda data: data.replace(b"CREATE TABLE", b"\xffREATE TABLE"),
    "middle": lambda data: data[:-100_000] + bytes(20_000) + data[-80_000:],
}


def save_model(database, data):
    database.write(Transaction({"g/a": {"model": data}}))


def read_model(database):
    return dict(database.read_group("g")).get("g/a", {}).get("model")


@pytest.fixture
def directory(tmp_path):
    """The backup holds OLDER, and the database NEWER."""
    with closing(StateDatabase(tmp_path / "state")) as database:
        save_model(database, OLDER)
        database.write_backup()
        save_model(database, NEWER)
    return tmp_path / "state"


@contextmanager
def forbid_writes():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_arbitrary_owner_names_stay_distinct_and_in_their_group(tmp_path):
    names = ["g/..", "g/a/b", "g/a", "g/A", "g/" + "é" * 900, "g/\0x", "g/\0y", "g/'%", "g/"]
    parts = {name: {"model": ascii(name).encode()} for name in names}
    with closing(StateDatabase(tmp_path / "a?b#c%20")) as database:
        database.write(Transaction(parts | {"g2/a": {"model": b"other"}}))
        assert dict(database.read_group("g")) == parts


def test_unchanged_records_and_baseline_blocks_are_not_written_again(tmp_path):
    def create_transaction(**blocks):
        parts = {"model": OLDER, "baseline": encode({"blocks": blocks})}
        return Transaction({"g/a": parts}, session=Session("id"))

    with closing(StateDatabase(tmp_path)) as database:
        wal_path = tmp_path / "state.db-wal"
        database.write(create_transaction(a=OLDER, b=NEWER, c=b"row"))
        size = wal_path.stat().st_size
        database.write(create_transaction(a=OLDER, b=NEWER, c=b"row"))
        assert wal_path.stat().st_size == size
        database.write(latest := create_transaction(a=OLDER, b=NEWER, d=b"new row"))
        assert size < wal_path.stat().st_size < size + 20_000
        assert dict(database.read_group("g")) == latest.parts


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_a_damaged_database_falls_back_to_the_backup_and_is_kept(directory, kind, caplog):
    path = directory / "state.db"
    path.write_bytes(damaged := CORRUPTIONS[kind](path.read_bytes()))
    with closing(StateDatabase(directory)) as database:
        assert read_model(database) == OLDER
        assert "The automatic backup of" in database.problems[str(path)]
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert [kept.read_bytes() for kept in directory.glob("state.db.damaged-*")] == [damaged]
    with closing(StateDatabase(directory)) as database:
        assert (read_model(database), database.problems) == (OLDER, {})


def test_a_missing_database_falls_back_to_the_backup(directory):
    (directory / "state.db").unlink()
    with closing(StateDatabase(directory)) as database:
        assert read_model(database) == OLDER
        assert "it is missing" in database.problems[str(database.path)]


def test_damaged_database_and_backup_are_kept_and_the_state_starts_empty(directory):
    for path in directory.glob("*.db"):
        path.write_bytes(b"not a database" * 100)
    with closing(StateDatabase(directory)) as database:
        assert read_model(database) is None
        assert "starts empty" in database.problems[str(database.path)]
    assert len(list(directory.glob("*.db.damaged-*"))) == 2


@pytest.mark.parametrize(
    "action", [StateDatabase.write_backup, lambda database: save_model(database, b"x")]
)
def test_damage_that_appears_while_open_never_reaches_the_backup(directory, action):
    with closing(StateDatabase(directory)) as database:
        database.path.write_bytes(CORRUPTIONS["middle"](database.path.read_bytes()))
        with pytest.raises(WriteError, match="malformed"):
            action(database)
        assert database.replacement_count == 1
        assert read_model(database) == database.read_backup("g/a")["model"] == OLDER
        save_model(database, NEWER)
        assert read_model(database) == NEWER


def test_a_newer_database_is_rejected_and_not_treated_as_damaged(directory):
    with closing(files.open_writer(directory / "state.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = {path: path.read_bytes() for path in directory.iterdir()}
    with pytest.raises(OperationError, match="format 99"):
        StateDatabase(directory)
    assert {path: path.read_bytes() for path in directory.iterdir()} == before


@pytest.mark.parametrize("start", ["stopped", "killed", "damaged", "empty"])
def test_database_opens_on_an_unwritable_disk_and_saves_later(directory, tmp_path, start):
    expected = {"damaged": OLDER, "empty": None}.get(start, NEWER)
    if start == "killed":
        with closing(StateDatabase(directory)) as database:
            save_model(database, expected := b"only in the log")
            ignore = shutil.ignore_patterns("*-shm")
            directory = shutil.copytree(directory, tmp_path / "copy", ignore=ignore)
    elif start == "damaged":
        (directory / "state.db").write_bytes(b"not a database" * 100)
    elif start == "empty":
        shutil.rmtree(directory)
    with forbid_writes():
        database = StateDatabase(directory)
        assert read_model(database) == expected
        with pytest.raises(WriteError):
            database.write(Transaction(session=Session("id")))
    with closing(database):
        database.write(Transaction(session=Session("id")))
    with closing(StateDatabase(directory)) as database:
        assert (read_model(database), database.read_session()) == (expected, Session("id"))
        assert database.problems == {}


def test_format_1_opens_on_a_disk_that_cannot_be_written(old_directory):
    with forbid_writes(), closing(StateDatabase(old_directory)) as database:
        assert "pumps/drift" in database.list_owners()
    assert (old_directory / "FORMAT").read_text() == "1\n"
