"""State saved by a released version must load in every later version.

Each file in released/ contains the saved parts and the exported model of the harness's pump, after
a 10-sigma step in `flow` and a `shelve`. Never rewrite one: add a migration and a new file.
"""

from pathlib import Path

import msgspec
import pytest

from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.persistence.codec import decode
from ocsvm_monitor.engine.persistence.schema import FORMAT_VERSION
from ocsvm_monitor.storage.format_1 import assets, records
from ocsvm_monitor.storage.format_1.migration import migrate_export
from tests.engine.harness import PUMP, EngineHarness


def migrate_parts(parts):
    status = decode(parts["status"], records.StatusRecord)
    learned = assets.convert_learned_state(
        decode(parts["model"], records.ModelRecord),
        decode(parts["baseline"], records.BaselineRecord),
        status.alarms,
    )
    return learned.parts | {
        "status": assets.convert_status(status, learned, []),
        "undo": assets.convert_undo(parts["undo"]),
    }


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def saved(request):
    path = Path(__file__).with_name("released") / f"format-{request.param}.msgpack"
    content = msgspec.msgpack.decode(path.read_bytes())
    parts = migrate_parts(content["parts"]) if request.param == 1 else content["parts"]
    return {"parts": parts, "export": migrate_export(content["export"])}


def test_saved_state_loads_completely(saved):
    harness = EngineHarness().advance_time(8400).restart({PUMP: saved["parts"]})
    status = harness.feed_rows(200, flow=10).get_status()
    assert (status.state, status.alarms_total) == ("watching", (1, 0, 0, 0))
    assert status.shelved_until is not None
    assert harness.get_active_alarms() == {"anomaly": "flow"}
    assert not harness.feed_rows(100).get_active_alarms()


def test_an_exported_model_loads(saved):
    harness = EngineHarness()
    harness.call_engine(Engine.import_model, PUMP, saved["export"])
    assert not harness.feed_rows(100).get_active_alarms()
    assert harness.feed_rows(20, current=10).get_active_alarms() == {"anomaly": "current"}
