"""Learning, scoring, and anomalies that are raised, explained and cleared."""

import numpy as np
import pytest

from tests.engine.harness import (
    DAY_SECONDS,
    LEARN_ROWS,
    LEVELS,
    NOISE_SIGMAS,
    PUMP,
    EngineHarness,
    concatenate_tables,
    shift_signal,
)


def test_learning_reports_progress_and_is_followed_by_scoring():
    harness = EngineHarness().feed_rows(LEARN_ROWS // 2)
    status = harness.get_status()
    assert (status.state, status.score, status.severity) == ("learning", None, None)
    assert status.progress == pytest.approx(0.5)
    assert status.learning_left == pytest.approx(LEARN_ROWS / 2 * harness.period, rel=0.02)
    harness.feed_rows(LEARN_ROWS // 2 + 50)
    assert harness.get_states() == ["learning"] * LEARN_ROWS + ["watching"] * 50
    assert np.isnan(harness.get_score_column("score")[:LEARN_ROWS]).all()
    status = harness.get_status()
    assert (status.progress, status.scored_total, status.last_reading) == (1, 50, harness.wall_time)
    assert 0 <= status.score <= 1 and 0 <= status.severity <= status.severity_max
    assert status.support_vectors > 0


def test_learning_counts_running_time_and_not_a_weekend():
    harness = (
        EngineHarness(baseline={"learn": "1h"})
        .feed_rows(250)
        .advance_time(2 * DAY_SECONDS)
        .feed_rows(100)
    )
    assert harness.get_status().state == "learning"
    assert harness.feed_rows(20).get_status().state == "watching"


def test_learning_also_waits_for_min_readings():
    harness = EngineHarness(baseline={"learn": "1m", "min_readings": 300}).feed_rows(310)
    assert harness.get_states().index("watching") == 300


def test_default_learning_ends_within_a_week():
    harness = EngineHarness(period=300, baseline={"learn": None}).feed_rows(7 * 288)
    assert harness.get_status().state == "watching"
    assert harness.get_states().index("watching") > 288


def test_healthy_readings_raise_no_alarm_and_have_uniform_scores():
    harness = EngineHarness().feed_rows(6000)
    assert not harness.events
    fractions = np.histogram(harness.get_score_column("score")[LEARN_ROWS:], 4, (0, 1))[0] / (
        6000 - LEARN_ROWS
    )
    assert fractions == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize("signal", LEVELS)
@pytest.mark.parametrize("size", [8, -8, 200])
def test_a_step_raises_one_alarm_with_its_cause_and_clears(signal, size):
    harness = (
        EngineHarness(signals={signal: {"unit": "u"}})
        .learn_baseline()
        .feed_rows(30, **{signal: size})
    )
    (alarm,) = harness.get_raised_alarms()
    cause, level = alarm.causes[0], LEVELS[signal][0]
    assert (alarm.kind, cause.signal, cause.unit) == ("anomaly", signal, "u")
    assert cause.expected == pytest.approx(level, abs=NOISE_SIGMAS[signal])
    assert cause.actual == pytest.approx(
        level + size * NOISE_SIGMAS[signal], abs=4 * NOISE_SIGMAS[signal]
    )
    assert alarm.describe().startswith(f"{signal} is ")
    assert harness.get_score_column("top_signal")[-1] == list(LEVELS).index(signal)
    harness.feed_rows(100)
    assert not harness.get_active_alarms() and len(harness.get_raised_alarms()) == 1
    assert harness.get_status().alarms_total == (1, 0, 0, 0)
    assert [entry.start for entry in harness.engine.get_detail(PUMP, harness.now).history] == [
        alarm.start
    ]


def test_a_single_outlier_raises_no_alarm():
    harness = EngineHarness().learn_baseline().feed_rows(1, flow=60000).feed_rows(100)
    assert not harness.events


def test_a_persistent_step_is_never_learned():
    harness = EngineHarness(period=300).learn_baseline().feed_rows(10 * 288, current=8)
    assert harness.get_active_alarms() == {"anomaly": "current"}
    assert len(harness.events) == 1


def test_slow_wear_is_reported_before_half_its_size():
    harness = EngineHarness(period=300, baseline={"learn": "3d"}).feed_rows(4 * 288)
    table = harness.generate_healthy(10 * 288)
    table["vibration"] += np.linspace(0, 7.5, 10 * 288) * NOISE_SIGMAS["vibration"]
    assert harness.feed_table(table).get_active_alarms().get("drift") == "vibration"


def test_a_daily_cycle_raises_no_alarm():
    harness = EngineHarness(period=300, baseline={"learn": "3d"})
    table = harness.generate_healthy(20 * 288)
    table["temperature"] += 4 * np.sin(np.arange(20 * 288) * 2 * np.pi / 288)
    assert not harness.feed_table(table).events


def test_a_higher_margin_for_one_asset_suppresses_its_alarm():
    harness = EngineHarness(assets={"calm": {"alarm": {"margin": 200}, "labels": {"line": "4"}}})
    harness.learn_baseline().feed_rows(40, flow=8).learn_baseline("calm").feed_rows(
        40, "calm", flow=8
    )
    assert harness.get_active_alarms() and not harness.get_active_alarms("g/calm")
    assert harness.get_status("g/calm").labels == {"line": "4"}


def test_min_change_suppresses_only_smaller_changes():
    harness = EngineHarness(
        signals={"flow": {"min_change": 20 * NOISE_SIGMAS["flow"]}}
    ).learn_baseline()
    assert not harness.feed_rows(60, flow=10).feed_rows(60).events
    assert harness.feed_rows(30, flow=40).get_active_alarms() == {"anomaly": "flow"}


def test_on_delay_and_off_delay_postpone_raising_and_clearing():
    immediate, delayed = (
        EngineHarness(),
        EngineHarness(alarm={"on_delay": "10m", "off_delay": "20m"}),
    )
    for harness in immediate, delayed:
        harness.learn_baseline().feed_rows(150, flow=10).feed_rows(250)
    assert delayed.get_raised_alarms()[0].start - immediate.get_raised_alarms()[
        0
    ].start == pytest.approx(600, abs=10)
    assert delayed.get_cleared_alarms()[0].end - immediate.get_cleared_alarms()[
        0
    ].end == pytest.approx(1200, abs=50)
    assert len(delayed.feed_rows(20, flow=10).feed_rows(100).get_raised_alarms()) == 1


def test_a_context_signal_is_a_regressor_and_never_alarms():
    harness = EngineHarness(signals={"outside": {"role": "context"}})

    def generate_weather_table(outside):
        table = harness.generate_healthy(len(outside))
        return table | {"temperature": table["temperature"] + outside, "outside": outside}

    wave = 5 * np.sin(np.arange(1500) / 15) + np.random.default_rng(1).normal(0, 0.05, 1500)
    wave[1000:] += np.minimum(np.arange(500) / 10, 15)  # a heat wave, outside the learned range
    harness.feed_table(generate_weather_table(wave[:1200]))
    assert not harness.events
    assert harness.get_signal_detail("outside").left_out == "context"
    harness.feed_table(shift_signal(generate_weather_table(wave[1200:1240]), "temperature", 12))
    assert harness.get_active_alarms() == {"anomaly": "temperature"}


def test_counters_clocks_and_identifiers_are_excluded_and_reported():
    harness, count = EngineHarness(), np.arange(900.0)
    extra = {"energy": count * 0.37, "stamp": 1.7e12 + count * 1e4, "batch_id": 7000 + count // 300}
    harness.feed_table(harness.generate_healthy(900) | extra)
    assert [harness.get_signal_detail(name).left_out for name in extra] == [
        "counter",
        "clock",
        "identifier",
    ]
    assert all(any(name in notice.text for notice in harness.notices) for name in extra)
    assert not harness.events


def test_a_new_category_is_named_and_known_ones_are_normal():
    harness = EngineHarness(signals={"valve": {"type": "categorical"}})
    harness.feed_table(
        harness.generate_healthy(700) | {"valve": np.resize(["open"] * 7 + ["shut"] * 5, 700)}
    )
    assert not harness.events
    harness.feed_table(harness.generate_healthy(30) | {"valve": ["jammed"] * 30})
    assert harness.get_active_alarms() == {"anomaly": "valve"}
    assert "jammed" in harness.get_raised_alarms()[0].describe()
    assert harness.get_signal_detail("valve").text == "jammed"


def test_scattered_missing_values_cause_no_false_or_missed_alarm():
    harness, rng = EngineHarness(), np.random.default_rng(2)
    table = shift_signal(harness.generate_healthy(1240), "current", 8, start=1200)
    for column in table.values():
        column[rng.random(1240) < 0.1] = np.nan
    harness.feed_table(table)
    assert not harness.get_score_column("kinds")[:1200].any()
    assert harness.get_active_alarms() == {"anomaly": "current"}


def test_a_stop_and_a_sentinel_in_the_baseline_do_not_reduce_sensitivity():
    harness = EngineHarness(baseline={"learn": 800})
    stop = shift_signal(shift_signal(harness.generate_healthy(150), "flow", -64), "current", -120)
    table = concatenate_tables(harness.generate_healthy(300), stop, harness.generate_healthy(450))
    table["vibration"][100] = 32767
    harness.feed_table(table).feed_table(stop).feed_rows(100)
    assert not harness.events
    assert harness.engine.get_detail(PUMP, harness.now).regimes == 2
    assert harness.feed_rows(30, vibration=8).get_active_alarms() == {"anomaly": "vibration"}
    assert harness.feed_table(stop).get_active_alarms() == {"anomaly": "vibration"}


@pytest.mark.parametrize("period", [0.05, 300])
def test_memory_stays_bounded(period):
    harness = EngineHarness(period=period, baseline={"max_readings": 1000, "refit_every": "never"})
    sizes = [sum(map(len, harness.feed_rows(20000).dump_parts().values())) for _ in range(8)]
    assert harness.engine.get_detail(PUMP, harness.now).baseline_readings <= 1000
    assert max(sizes[4:]) < 1.1 * max(sizes[:4])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": "aderh", "seed": 1},
        {"kernel": "linear", "objective": "svdd"},
        {"kernel": "polynomial", "objective": "svdd"},
        {"approximation": "nystroem"},
        {"approximation": "fourier"},
    ],
    ids=str,
)
def test_plain_flags_readings_with_every_model_and_survives_a_restart(options):
    harness = (
        EngineHarness(detector={"method": "plain", **options})
        .learn_baseline()
        .restart()
        .feed_rows(200)
    )
    assert set(harness.get_score_column("severity")[LEARN_ROWS:]) <= {0, 2}
    assert np.mean(harness.get_score_column("severity")[LEARN_ROWS:] == 2) < 0.2
    assert harness.feed_rows(30, flow=12).get_active_alarms() == {"anomaly": "flow"}
    assert not harness.feed_rows(100).get_active_alarms()


def test_increased_noise_is_an_anomaly_described_as_noisy():
    harness = EngineHarness().learn_baseline()
    table = harness.generate_healthy(200)
    table["flow"] += 3 * NOISE_SIGMAS["flow"] * np.resize([1, -1], 200)
    assert harness.feed_table(table).get_active_alarms() == {"anomaly": "flow"}
    assert harness.get_raised_alarms()[0].describe().startswith("flow noisy, is ")
