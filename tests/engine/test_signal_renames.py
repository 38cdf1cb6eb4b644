import pytest

from tests.engine.harness import LEARN_ROWS, PUMP, EngineHarness, shift_signal

TELEGRAF_JSON = {"format": "records", "records": {"signal": "name", "value": "fields"}}


def add_prefix(table, prefix):
    return {f"{prefix}.{signal}": column for signal, column in table.items()}


@pytest.mark.parametrize(
    ("group", "old_prefix"),
    [({"format": "influx"}, "drive.edge.example.left"), (TELEGRAF_JSON, "drive")],
)
def test_baseline_carries_over_to_the_new_name(group, old_prefix):
    harness = EngineHarness(**group)
    harness.feed_table(add_prefix(harness.generate_healthy(LEARN_ROWS + 50), old_prefix))
    harness.restart()
    harness.feed_table(add_prefix(harness.generate_healthy(20), "drive.left"))
    harness.restart()
    assert harness.events == []

    faulty = shift_signal(harness.generate_healthy(30), "vibration", 30)
    harness.feed_table(add_prefix(faulty, "drive.left"))

    signals = harness.engine.get_detail(PUMP, harness.now).signals
    assert [signal.signal for signal in signals] == list(add_prefix(faulty, "drive.left"))
    assert harness.events[0].alarm.causes[0].signal == "drive.left.vibration"
