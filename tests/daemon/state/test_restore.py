"""Records that the database holds intact, but that the engine rejects."""

from contextlib import closing

import pytest

from bench.durability import create_engine, simulate_readings
from ocsvm_monitor.daemon.state.restore import restore_group
from ocsvm_monitor.engine.persistence.codec import encode
from ocsvm_monitor.engine.views import PARTS
from ocsvm_monitor.storage import files
from ocsvm_monitor.storage.database import StateDatabase
from ocsvm_monitor.storage.tables import Transaction

INVALID_RECORD = encode({"blocks": {}})


@pytest.fixture
def saved_state(tmp_path):
    engine = create_engine(baseline={"learn": 300})
    *_, now = simulate_readings(engine, 2, 600)
    with closing(StateDatabase(tmp_path)) as database:
        parts = {
            name: {part: engine.dump_part(name, part) for part in PARTS}
            for name in engine.list_names()
        }
        database.write(Transaction(parts))
        yield database, engine, now


def restore_details(database, now):
    engine = create_engine(baseline={"learn": 300})
    assert restore_group(database, engine, None, "g", now, lambda: None) == 2
    return [engine.get_detail(name, now) for name in ("g/m0", "g/m1")]


@pytest.mark.parametrize("part", PARTS)
def test_a_rejected_record_is_kept_and_the_other_parts_are_restored(saved_state, part):
    database, _, now = saved_state
    database.write(Transaction({"g/m0": {part: INVALID_RECORD}}))
    details = restore_details(database, now)
    assert list(database.problems) == [f"{database.path} ({part} of g/m0)"]
    assert all(detail.status.support_vectors for detail in details)
    with closing(files.open_reader(database.path)) as connection:
        rows = connection.execute("SELECT owner, part, data FROM damaged_records").fetchall()
    assert rows == [("g/m0", part, INVALID_RECORD)]


@pytest.mark.parametrize("has_later_command", [False, True])
def test_a_rejected_baseline_comes_from_the_backup_unless_a_command_followed(
    saved_state, has_later_command
):
    database, engine, now = saved_state
    database.write_backup()
    if has_later_command:
        engine.relearn("g/m0", now)
    parts = {part: engine.dump_part("g/m0", part) for part in PARTS}
    database.write(Transaction({"g/m0": parts | {"baseline": INVALID_RECORD}}))
    for _ in range(2):
        assert restore_details(database, now)[0].baseline_readings == (
            0 if has_later_command else 600
        )
