"""Received signals that differ from those in the config or the model."""

import pytest

from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.offline_models import learn_model
from ocsvm_monitor.errors import InputError
from tests.engine.harness import PUMP, EngineHarness, create_readings, generate_healthy


@pytest.mark.parametrize(
    "group",
    [
        {"signals": {"Flow": {"high": 1}}},
        {"signals": {"flwo": {"role": "context"}}},
        {"running": {"signal": "flo", "above": 1}},
        {"mode": {"signal": "flo"}},
        {"only": ["flo", "flow", "current", "temperature", "vibration"]},
    ],
)
def test_a_name_that_matches_no_signal_is_in_the_reason_and_once_in_the_log(group):
    harness = EngineHarness(stale_after="1h", **group).feed_rows(5).feed_rows(5, "other")
    assert "(did you mean flow?): check the config" in harness.get_status().reason
    assert not harness.advance_time(10).get_warnings()
    (warning,) = harness.advance_time(60).advance_time(60).get_warnings()
    assert "did you mean flow?" in warning and "1 more" in warning
    assert "did you mean flow?" in harness.learn_baseline().get_status().reason


def test_matching_or_excluded_names_are_no_mismatch():
    signals = {"x": {"type": "waveform"}, "rssi": {"unit": "dB"}, "heat": {"path": "a.b"}}
    harness = EngineHarness(signals=signals, ignore=["rssi"], only=["x", "a", "motor"])
    harness.feed_table(
        dict(zip(["x.rms", "heat", "motor.amps"], generate_healthy(5).values(), strict=False))
    )
    assert harness.get_status().reason == "it is collecting its baseline"
    assert not harness.advance_time(10).advance_time(40).get_warnings()


def test_a_model_with_other_signal_names_warns_that_nothing_is_scored():
    source = EngineHarness().feed_table(
        {name.upper(): column for name, column in generate_healthy(500).items()}
    )
    harness = EngineHarness(stale_after="1h").learn_baseline("sibling")
    assert "Warning" not in harness.call_engine(
        Engine.import_model, "g/twin", harness.engine.export_model("g/sibling")
    )
    response = harness.call_engine(Engine.import_model, PUMP, source.engine.export_model(PUMP))
    assert "Warning: the baseline has CURRENT, FLOW" in response
    for count in (1, 50):
        status = harness.feed_rows(count).get_status()
        assert status.severity is None
        assert status.reason.startswith("nothing is scored")
        assert all(hint in status.reason for hint in ("FLOW", "flow", "column:", "relearn"))
    assert harness.get_active_alarms() == {"sensor": "FLOW"}
    assert harness.advance_time(10).advance_time(40).get_warnings()[-1] == status.reason
    assert (
        harness.feed_rows(5, "twin").get_status("g/twin").reason == "its readings are being scored"
    )


@pytest.mark.parametrize("trigger", ["flow", "flo"])
def test_a_trigger_that_is_never_received_is_reported(trigger):
    reason = EngineHarness(reading={"trigger": trigger}).publish_messages(50).get_status().reason
    assert ("never sent flo" in reason) == (trigger == "flo")


def test_history_without_the_running_signal_is_not_learned():
    harness = EngineHarness(running={"signal": "flo", "above": 1})
    with pytest.raises(InputError, match="did you mean flow"):
        learn_model(
            harness.settings,
            PUMP,
            [create_readings(generate_healthy(500), harness.generate_times(500))],
            harness.wall_time,
        )
