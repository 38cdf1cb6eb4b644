"""The state writer and the backup schedule, with a simulated clock and a dict as the state."""

from collections import Counter
from contextlib import closing, contextmanager

import pytest

from bench import servers
from ocsvm_monitor.daemon.state import backups, writer
from ocsvm_monitor.daemon.state.backups import BackupScheduler
from ocsvm_monitor.daemon.state.writer import StateWriter
from ocsvm_monitor.engine.persistence.codec import encode
from ocsvm_monitor.storage.database import StateDatabase
from ocsvm_monitor.storage.tables import Transaction

LARGE_DATA = bytes(100_000)


@pytest.fixture
def database(tmp_path):
    with closing(StateDatabase(tmp_path / "state")) as database:
        yield database


@pytest.fixture
def data_by_asset():
    return {"g/a": b"one", "g/b": b"two"}


@pytest.fixture
def state_writer(database, data_by_asset):
    def dump_part(name, part):
        return encode({"blocks": {}}) if part == "baseline" else data_by_asset[name]

    with closing(
        StateWriter(database, data_by_asset.keys, dump_part, lambda: None, 0)
    ) as state_writer:
        yield state_writer


def read_part(database, name, part="model"):
    return dict(database.read_group("g")).get(name, {}).get(part)


@contextmanager
def limit_database_size(database):
    """Uses SQLite's page limit, which raises the same error as a full disk."""
    database.write(Transaction())
    database._writer.execute("PRAGMA max_page_count = 1")
    yield
    assert database._writer is None  # the failure has closed the limited connection


def test_each_baseline_is_saved_once_in_six_hours_and_not_all_at_once(
    database, data_by_asset, state_writer
):
    data_by_asset |= {f"g/{number}": b"rows" for number in range(200)}
    transactions = []
    database.write = transactions.append
    for second in range(0, 24 * 3600 + 1, 30):
        state_writer.poll(second)
        state_writer.write_next_job()
    save_counts = Counter(
        name
        for transaction in transactions
        for name, parts in transaction.parts.items()
        if "baseline" in parts
    )
    assert save_counts == dict.fromkeys(data_by_asset, 4)
    assert max(len(transaction.parts) for transaction in transactions) < 10


def test_a_full_disk_keeps_the_old_state_and_is_retried(
    database, data_by_asset, state_writer, caplog
):
    database.write(Transaction({"g/a": {"model": b"old"}}))
    data_by_asset["g/a"] = LARGE_DATA
    with limit_database_size(database):
        state_writer.mark_dirty("g/a", ["model"])
        servers.wait_until(lambda: state_writer.poll(0) or state_writer.outcome.problem)
    assert "disk is full" in caplog.text
    assert read_part(database, "g/a") == b"old"
    servers.wait_until(
        lambda: state_writer.poll(writer.RETRY_SECONDS) or not state_writer.outcome.problem
    )
    assert read_part(database, "g/a") == LARGE_DATA


def test_a_rename_is_one_transaction_also_when_it_is_retried(database, data_by_asset, state_writer):
    database.write(Transaction({"g/old": {"model": LARGE_DATA}}))
    data_by_asset["g/a"] = 2 * LARGE_DATA
    state_writer.delete_owner("g/old")
    state_writer.mark_dirty("g/a", ["model"])
    save_future = state_writer.prioritize_save(["g/old", "g/a"])
    with limit_database_size(database):
        state_writer.write_next_job()
    assert "disk is full" in save_future.result(0)
    assert database.list_owners() == ["g/old"]
    state_writer.mark_dirty("g/b", ["model"])
    state_writer.write_next_job()
    assert database.list_owners() == ["g/a", "g/b"]


def test_a_forgotten_asset_that_reappears_keeps_no_old_parts(database, state_writer):
    database.write(Transaction({"g/a": {"model": b"old"}}))
    state_writer.delete_owner("g/a")
    state_writer.mark_dirty("g/a", ["status"])
    state_writer.write_next_job()
    assert dict(database.read_group("g")) == {"g/a": {"status": b"one"}}


def test_a_command_is_saved_ahead_of_a_long_queue_and_a_backup_waits_for_all(
    database, data_by_asset, state_writer
):
    data_by_asset |= {f"g/{number}": b"rows" for number in range(10 * writer.MAX_JOB_ASSETS)}
    for name in reversed(data_by_asset):
        state_writer.mark_dirty(name, ["model"])
    save_future = state_writer.prioritize_save(["g/a"])
    pending_future = state_writer.watch_pending_saves()
    state_writer.write_next_job()
    assert save_future.result(0) == ""
    assert (read_part(database, "g/a"), read_part(database, "g/b")) == (b"one", None)
    servers.wait_until(lambda: state_writer.write_next_job() or pending_future.done())
    assert database.list_owners() == sorted(data_by_asset)


@pytest.mark.parametrize("name", ["g/a", "g/\udc80"])
def test_an_asset_that_cannot_be_encoded_is_reported_and_the_others_are_saved(database, name):
    def dump_part(owner, _part):
        return 1 / 0 if owner == "g/a" else encode({"blocks": {}})

    database.write(Transaction({"g/old": {"model": b"one"}}))
    with closing(
        StateWriter(database, lambda: [name, "g/b"], dump_part, lambda: None, 0)
    ) as state_writer:
        state_writer.delete_owner("g/old")
        save_future = state_writer.prioritize_save(["g/old", name])
        assert not state_writer.save_all(lambda: None)
    assert "cannot be encoded" in save_future.result(0)
    assert "cannot be encoded" in state_writer.outcome.problem
    assert database.list_owners() == ["g/b", "g/old"]


def test_a_backup_is_written_soon_after_the_first_start_and_then_daily(database):
    backup_hours = []
    with closing(BackupScheduler(database, 0)) as schedule:
        for hour in range(52):
            database.write(Transaction({"g/a": {"model": b"%d" % hour}}))
            schedule.poll(3600 * hour + backups.FIRST_DELAY_SECONDS)
            schedule.wait_for_backup()
            backup_hours.append(int(database.read_backup("g/a")["model"]))
    assert sorted(set(backup_hours)) == [0, 25, 50]
