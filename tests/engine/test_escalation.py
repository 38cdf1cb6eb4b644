"""An active alarm does not mask further faults."""

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import KIND_BITS
from tests.engine.harness import NOISE_SIGMAS, PUMP, EngineHarness, drop_signals


def test_a_further_signal_escalates_once_and_is_named():
    harness = (
        EngineHarness()
        .learn_baseline()
        .feed_rows(100, vibration=20)
        .feed_rows(500, vibration=20, current=12)
    )
    (event,) = harness.get_escalations()
    assert "current" in [cause.signal for cause in event.alarm.causes]
    assert event.alarm.start == harness.get_raised_alarms()[0].start < event.escalated_at
    assert (
        harness.get_status().alarms_total == harness.get_status().escalations_total == (1, 0, 0, 0)
    )
    raised_rows = np.flatnonzero(harness.get_score_column("raised") & KIND_BITS["anomaly"])
    assert harness.get_score_column("time")[raised_rows].tolist() == [
        event.alarm.start,
        event.escalated_at,
    ]


def test_each_doubling_escalates_and_less_does_not():
    harness = EngineHarness().learn_baseline().feed_rows(100, flow=15).feed_rows(100, flow=22)
    assert not harness.get_escalations()
    for count, size in enumerate((40, 100, 250), 1):
        assert len(harness.feed_rows(100, flow=size).get_escalations()) == count
    assert len(harness.get_raised_alarms()) == 1


def test_a_steady_fault_never_escalates():
    harness = EngineHarness(period=300).learn_baseline().feed_rows(14 * 288, flow=10)
    assert len(harness.events) == 1


def test_severity_is_proportional_to_the_deviation():
    sizes = np.array([20, 200, 2e3, 2e4])
    severities = [
        EngineHarness().learn_baseline().feed_rows(150, flow=size).get_status().severity
        for size in sizes
    ]
    assert severities / sizes == pytest.approx(severities[1] / sizes[1], rel=0.3)


def test_the_other_signals_continue_learning_during_an_alarm():
    harness = EngineHarness(period=300, baseline={"window": "3d"}).learn_baseline()
    table = harness.generate_healthy(12 * 288)
    table["vibration"] += 20 * NOISE_SIGMAS["vibration"]
    table["temperature"] += (
        np.minimum(np.arange(12 * 288) / 288 / 6, 1) * NOISE_SIGMAS["temperature"]
    )
    harness.feed_table(table)
    assert harness.get_signal_detail("temperature").typical == pytest.approx(60.25, abs=0.1)
    assert harness.get_signal_detail("vibration").typical == pytest.approx(2, abs=0.02)
    assert len(harness.events) == 1


def test_a_second_broken_sensor_escalates():
    harness = EngineHarness().learn_baseline()
    harness.feed_table(drop_signals(harness.generate_healthy(50), "flow")).feed_table(
        drop_signals(harness.generate_healthy(50), "flow", "current")
    )
    (event,) = harness.get_escalations()
    assert {cause.signal for cause in event.alarm.causes} == {"flow", "current"}


def test_a_second_exceeded_limit_escalates():
    harness = EngineHarness(signals={"flow": {"high": 40}, "current": {"high": 14}})
    harness.feed_rows(20, flow=30).feed_rows(20, flow=30, current=40)
    assert [event.alarm.kind for event in harness.get_escalations()] == ["limit"]


def test_a_restart_neither_repeats_nor_loses_an_escalation():
    harness = (
        EngineHarness()
        .learn_baseline()
        .feed_rows(100, flow=15)
        .feed_rows(100, flow=40)
        .restart()
        .feed_rows(100, flow=40)
    )
    assert len(harness.get_escalations()) == harness.get_status().alarms[0].escalations == 1
    assert (
        len(harness.crash().feed_rows(100, flow=40).feed_rows(100, flow=100).get_escalations()) == 2
    )


def test_mark_normal_accepts_only_the_state_that_the_operator_saw():
    harness = EngineHarness().learn_baseline().feed_rows(100, flow=30, current=30)
    harness.call_engine(Engine.mark_normal, PUMP)
    assert not harness.feed_rows(20, flow=30, current=30).get_active_alarms()
    harness.feed_rows(1000, flow=30, current=30, vibration=15)
    assert [cause.signal for cause in harness.get_status().alarms[0].causes] == ["vibration"]
    assert not harness.feed_rows(200, flow=30, current=30).get_active_alarms()
    assert not harness.feed_rows(200).get_active_alarms()


def test_a_fault_in_a_state_that_was_marked_normal_stays_active():
    state = {"flow": -60, "current": -60, "vibration": -10}
    harness = EngineHarness(period=300).learn_baseline().feed_rows(1000).feed_rows(150, **state)
    harness.call_engine(Engine.mark_normal, PUMP)
    harness.feed_rows(600, **state).feed_rows(1500, **state | {"vibration": 20})
    assert (
        harness.get_active_alarms() == {"anomaly": "vibration"}
        and len(harness.get_cleared_alarms()) == 1
    )


def test_an_alarm_stays_active_in_a_regime_with_no_healthy_readings():
    harness = (
        EngineHarness(period=300).learn_baseline().feed_rows(1000).feed_rows(100, vibration=30)
    )
    for _ in range(8):
        harness.feed_rows(100, vibration=30, flow=60, current=60, temperature=60).feed_rows(
            188, vibration=30
        )
    assert harness.engine.get_detail(PUMP, harness.now).regimes == 2
    assert not harness.feed_rows(
        600, vibration=30, flow=60, current=60, temperature=60
    ).get_cleared_alarms()
