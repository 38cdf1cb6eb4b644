"""Consecutive faults, faults that persist across refits, and faults in slowly varying signals."""

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from tests.engine.harness import (
    DAY_SECONDS,
    LEVELS,
    PUMP,
    EngineHarness,
    drop_signals,
    generate_healthy,
    slice_rows,
)


def get_cause_signals(harness):
    (alarm,) = harness.get_status().alarms
    return [cause.signal for cause in alarm.causes]


@pytest.mark.parametrize("pause_rows", [0, 30, 100])
def test_mark_normal_does_not_learn_the_preceding_fault(pause_rows):
    harness = EngineHarness().learn_baseline().feed_rows(200, vibration=20)
    if pause_rows:
        harness.feed_rows(pause_rows)
    harness.feed_rows(60, temperature=30).call_engine(Engine.mark_normal, PUMP)
    assert not harness.feed_rows(300, temperature=30).get_active_alarms()
    assert harness.feed_rows(20, vibration=20).get_active_alarms() == {"anomaly": "vibration"}


def test_a_second_fault_is_added_to_the_alarm_and_becomes_its_top_cause():
    harness = EngineHarness().learn_baseline().feed_rows(50, vibration=20)
    assert get_cause_signals(harness.feed_rows(50, vibration=20, current=30)) == [
        "vibration",
        "current",
    ]
    assert get_cause_signals(harness.feed_rows(50, current=30))[0] == "current"
    assert (
        len(harness.get_raised_alarms()),
        len(harness.get_escalations()),
        len(harness.get_cleared_alarms()),
    ) == (1, 1, 0)


def test_a_missing_signal_is_one_alarm_however_many_refits_pass():
    harness = EngineHarness(baseline={"refit_every": 400, "max_readings": 600}).learn_baseline()
    harness.feed_table(drop_signals(harness.generate_healthy(6000), "flow"))
    assert len(harness.fits) > 5
    assert len(harness.events) == 1
    assert not harness.feed_rows(20).get_active_alarms()


def test_an_outage_is_not_learned_as_a_normal_gap():
    harness = EngineHarness(baseline={"refit_every": 400}).learn_baseline()
    harness.feed_table(drop_signals(harness.generate_healthy(300), "flow")).feed_rows(900)
    assert harness.feed_table(
        drop_signals(harness.generate_healthy(12), "flow")
    ).get_active_alarms() == {"sensor": "flow"}


def test_a_sensor_alarm_that_is_rolled_back_to_does_not_flap():
    harness = EngineHarness().learn_baseline()
    harness.feed_table(drop_signals(harness.generate_healthy(50), "flow")).call_engine(
        Engine.mark_normal, PUMP
    )
    harness.call_engine(Engine.rollback, PUMP)
    event_count = len(harness.events)
    harness.feed_table(drop_signals(harness.generate_healthy(50), "flow"), batch_size=1)
    assert len(harness.events) == event_count
    assert harness.get_active_alarms() == {"sensor": "flow"}


def generate_shift_table(days, period):
    """A pump that runs by day. Its temperature takes half an hour to warm up or cool down."""
    hours = np.arange(0, days * DAY_SECONDS, period) / 3600
    table = generate_healthy(len(hours))
    is_running = (hours % 24 >= 6) & (hours % 24 < 22)
    hours_since_switch = np.where(is_running, hours % 24 - 6, (hours - 22) % 24)
    rise = 35 * np.where(
        is_running, 1 - np.exp(-8 * hours_since_switch), np.exp(-8 * hours_since_switch)
    )
    table = {signal: column * is_running for signal, column in table.items()}
    noise = generate_healthy(len(is_running), 1)["temperature"] - LEVELS["temperature"][0]
    return table | {"temperature": 15 + rise + noise}, hours


@pytest.mark.parametrize("period", [60, 300])
def test_a_small_temperature_step_stays_active_across_stops(period):
    table, hours = generate_shift_table(14, period)
    table["temperature"] += 3 * ((hours >= 8 * 24 + 14) & (hours < 13 * 24 + 14))
    harness, repair_row = (
        EngineHarness(period=period, baseline={"learn": "6d"}),
        np.searchsorted(hours, 13 * 24 + 14),
    )
    assert harness.feed_table(slice_rows(table, 0, repair_row)).get_active_alarms() == {
        "anomaly": "temperature"
    }
    assert len(harness.events) == 1
    assert not harness.feed_table(slice_rows(table, repair_row)).get_active_alarms()


def test_dry_running_is_attributed_to_flow():
    table, hours = generate_shift_table(8.6, 300)
    table["flow"][hours >= 8 * 24 + 11] = 0
    assert get_cause_signals(
        EngineHarness(period=300, baseline={"learn": "6d"}).feed_table(table)
    ) == ["flow"]
