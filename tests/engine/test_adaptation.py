"""Which patterns are learned as normal without an operator, and which never are."""

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from tests.engine.harness import DAY_SECONDS, NOISE_SIGMAS, PUMP, EngineHarness

PERIOD_SECONDS = 300
ROWS_PER_DAY = round(DAY_SECONDS / PERIOD_SECONDS)


def create_harness() -> EngineHarness:
    """Returns a harness on default settings, after two weeks of healthy readings."""
    return EngineHarness(period=PERIOD_SECONDS, baseline={"learn": None}).feed_rows(
        14 * ROWS_PER_DAY
    )


def run_day_with_pulse(harness, size=15):
    """Returns the anomalies that the day raised."""
    count = len(harness.get_raised_alarms("anomaly"))
    harness.feed_rows(100).feed_rows(12, vibration=size).feed_rows(ROWS_PER_DAY - 112)
    return harness.get_raised_alarms("anomaly")[count:]


def test_a_daily_pattern_becomes_normal_but_a_larger_one_does_not():
    harness = create_harness()
    counts = [len(run_day_with_pulse(harness)) for _ in range(14)]
    assert counts[0] == 1 and not any(counts[5:])
    assert run_day_with_pulse(harness, 100)


def test_a_weekly_pattern_becomes_normal():
    harness, counts = create_harness(), []
    for _ in range(8):
        counts.append(len(run_day_with_pulse(harness)))
        harness.feed_rows(6 * ROWS_PER_DAY)
    assert counts[0] == 1 and not any(counts[3:])


def test_a_single_episode_is_not_learned():
    harness = create_harness()
    assert run_day_with_pulse(harness)
    assert run_day_with_pulse(harness.feed_rows(3 * ROWS_PER_DAY))


@pytest.mark.parametrize("named_count", [1, 12])
def test_a_named_fault_never_becomes_normal(named_count):
    harness = create_harness()
    for day in range(12):
        (alarm,) = run_day_with_pulse(harness)
        if day < named_count:
            harness.call_engine(Engine.set_named_faults, PUMP, {alarm.start}, set())
        if day == 5:
            harness.restart()


def test_a_noisy_first_week_does_not_reduce_later_sensitivity():
    harness = EngineHarness(period=PERIOD_SECONDS, baseline={"learn": None})
    table = harness.generate_healthy(7 * ROWS_PER_DAY)
    table["flow"] += np.random.default_rng(0).normal(0, 10 * NOISE_SIGMAS["flow"], 7 * ROWS_PER_DAY)
    harness.feed_table(table).feed_rows(45 * ROWS_PER_DAY)
    assert not harness.events
    assert harness.feed_rows(30, flow=8).get_active_alarms() == {"anomaly": "flow"}


def test_a_low_variance_first_week_causes_no_persistent_false_alarms():
    harness = EngineHarness(period=PERIOD_SECONDS, baseline={"learn": None}).feed_rows(
        7 * ROWS_PER_DAY
    )
    table = harness.generate_healthy(40 * ROWS_PER_DAY)
    is_shift = np.arange(40 * ROWS_PER_DAY) % ROWS_PER_DAY < ROWS_PER_DAY / 3
    table["flow"] += 20 * NOISE_SIGMAS["flow"] * is_shift
    assert not harness.feed_table(table).get_score_column("kinds")[-30 * ROWS_PER_DAY :].any()


@pytest.mark.parametrize("seed", range(3))
def test_seasons_and_weather_raise_few_alarms(seed):
    harness, days = EngineHarness(period=1800, baseline={"learn": None}), np.arange(365 * 48) / 48
    rng, weather = np.random.default_rng(seed), np.zeros(len(days))
    for row, change in enumerate(rng.normal(0, 0.3, len(days) - 1)):
        weather[row + 1] = 0.995 * weather[row] + change
    table = harness.generate_healthy(len(days))
    season = 12 * np.sin(2 * np.pi * (days / 365 + seed / 3))
    table["temperature"] += season + 4 * np.sin(2 * np.pi * days) + weather
    harness.feed_table(table)
    assert (
        len(harness.get_raised_alarms()) <= 2
        and (harness.get_score_column("kinds") > 0).mean() < 0.02
    )


def test_an_alarm_clears_promptly_in_another_regime():
    harness = EngineHarness(period=60, baseline={"learn": 1600})
    for _ in range(3):
        harness.feed_rows(300).feed_rows(300, flow=40, current=40)
    assert harness.feed_rows(100).feed_rows(60, vibration=12).get_active_alarms() == {
        "anomaly": "vibration"
    }
    assert not harness.feed_rows(20, flow=40, current=40).get_active_alarms()


@pytest.mark.parametrize("size", [10, 1000])
def test_an_alarm_of_any_size_clears_promptly(size):
    harness = EngineHarness().learn_baseline().feed_rows(300, flow=size)
    assert not harness.feed_rows(15).get_active_alarms()
    assert len(harness.feed_rows(300).get_raised_alarms()) == 1


@pytest.mark.parametrize("start_hour", [1, 8, 20])
def test_a_first_stop_leaves_no_alarm_an_hour_after_the_restart(start_hour):
    harness = create_harness().feed_rows(12 * start_hour)
    stop = {"flow": np.zeros(96), "current": np.zeros(96), "vibration": np.full(96, 0.02)}
    assert list(harness.feed_table(harness.generate_healthy(96) | stop).get_active_alarms()) == [
        "anomaly"
    ]
    assert not harness.feed_rows(12).get_active_alarms()
    assert len(harness.feed_rows(2 * ROWS_PER_DAY).get_raised_alarms()) == 1


def test_a_far_larger_episode_is_not_learned_with_those_that_recur():
    harness = create_harness()
    for _ in range(8):
        run_day_with_pulse(harness)
    assert [len(run_day_with_pulse(harness, 150)) for _ in range(3)] == [1, 1, 1]


def test_a_step_below_min_change_does_not_suppress_the_next_one():
    signals = {"vibration": {"min_change": 14 * NOISE_SIGMAS["vibration"]}}
    harness = EngineHarness(
        period=PERIOD_SECONDS, baseline={"learn": None}, signals=signals
    ).feed_rows(12 * ROWS_PER_DAY)
    assert not harness.feed_rows(2 * ROWS_PER_DAY, vibration=10).events
    assert (
        harness.feed_rows(10 * ROWS_PER_DAY, vibration=22).get_active_alarms()["anomaly"]
        == "vibration"
    )
    assert not harness.get_cleared_alarms()


@pytest.mark.parametrize(("weather_days", "amplitude"), [(9, 6), (365, 12)])
def test_wear_with_a_weather_context_signal_is_one_active_drift_alarm(weather_days, amplitude):
    harness = EngineHarness(
        period=1800, baseline={"learn": None}, signals={"outside": {"role": "context"}}
    )
    days = np.arange(100 * 48) / 48
    outside = 4 * np.sin(2 * np.pi * days) + amplitude * np.sin(2 * np.pi * days / weather_days)
    table = harness.generate_healthy(len(days)) | {"outside": outside}
    table["temperature"] += outside + 0.1 * np.maximum(days - 30, 0)
    assert (
        harness.feed_table(table).get_active_alarms() == {"drift": "temperature"}
        and not harness.get_cleared_alarms()
    )
