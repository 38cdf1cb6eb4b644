"""Stale assets, sensor faults, limits, and signals that are added or removed."""

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from tests.engine.harness import (
    DAY_SECONDS,
    LEARN_ROWS,
    LEVELS,
    PUMP,
    EngineHarness,
    drop_signals,
    shift_signal,
)


def test_a_silent_asset_becomes_stale_without_a_score_and_recovers():
    harness = EngineHarness(period=1).publish_messages(LEARN_ROWS + 50).advance_time(20)
    assert harness.get_status().score is not None
    status = harness.advance_time(1000).get_status()
    assert (status.state, status.score, status.severity) == ("stale", None, None)
    assert len(harness.advance_time(1000).get_warnings()) == 1
    assert harness.publish_messages(20).get_status().state == "watching"
    assert harness.notices[-1].text == "sending again"


def test_stale_after_overrides_the_learned_interval():
    harness = EngineHarness(stale_after="2h").publish_messages(20)
    assert harness.advance_time(7000).get_status().state == "learning"
    assert harness.advance_time(300).get_status().state == "stale"


def test_a_listed_asset_is_stale_from_the_start_but_logged_only_when_overdue():
    harness = EngineHarness(assets={"pump": {}, "silent": {}}).advance_time(0).advance_time(30)
    assert harness.get_status().state == harness.get_status("g/silent").state == "stale"
    assert not harness.publish_messages(3).notices
    harness.publish_messages(100)
    assert [(notice.asset, notice.is_warning) for notice in harness.notices] == [("silent", True)]


def test_a_restart_after_a_long_pause_logs_nothing_for_assets_that_return():
    harness = EngineHarness().publish_messages(20)
    saved = {PUMP: harness.dump_parts()}
    harness.wall_time += DAY_SECONDS
    assert harness.restart(saved).advance_time(1).get_status().state == "stale"
    assert not harness.publish_messages(5).notices


def test_a_death_notification_makes_the_asset_stale_immediately():
    harness = EngineHarness().publish_messages(3, on_change=True).publish_messages(1, ended=True)
    assert harness.get_status().state == "stale"
    assert harness.advance_time(11).get_warnings() == ["stale: its sender has gone"]


def test_lost_data_never_clears_an_alarm():
    harness = EngineHarness().learn_baseline().feed_rows(30, flow=10)
    harness.feed_table(harness.generate_healthy(100) | {"flow": np.full(100, np.nan)})
    assert harness.get_active_alarms() == {"anomaly": "flow", "sensor": "flow"}
    harness.feed_table({signal: np.full(100, np.nan) for signal in LEVELS})
    assert harness.get_status().score is None
    assert harness.advance_time(DAY_SECONDS).get_status().state == "stale"
    assert "anomaly" in harness.get_active_alarms() and not harness.get_cleared_alarms()


@pytest.mark.parametrize(
    ("value", "note"), [(60.1, "stuck"), (np.nan, "missing"), (np.inf, "missing")]
)
def test_a_broken_sensor_is_named_while_the_others_are_watched(value, note):
    harness, broken = EngineHarness().learn_baseline(), {"temperature": np.full(120, value)}
    assert harness.feed_table(harness.generate_healthy(120) | broken).get_active_alarms() == {
        "sensor": "temperature"
    }
    assert harness.get_raised_alarms()[0].causes[0].note == note
    harness.feed_table(shift_signal(harness.generate_healthy(120), "flow", 8) | broken)
    assert harness.get_active_alarms() == {"anomaly": "flow", "sensor": "temperature"}
    assert not harness.feed_rows(100).get_active_alarms()


def test_quantised_and_constant_signals_are_not_stuck():
    harness = EngineHarness()
    coarse = np.round(20 + 0.8 * np.sin(np.arange(3000) / 40))
    assert not harness.feed_table(
        harness.generate_healthy(3000) | {"room": coarse, "set": np.full(3000, 5.0)}
    ).events


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize(
    ("size", "note", "limit"), [(30, "above high", 40), (-30, "below low", 25)]
)
def test_limits_apply_from_the_first_reading(is_learned, size, note, limit):
    harness = (
        EngineHarness(signals={"flow": {"low": 25, "high": 40}})
        .feed_rows(LEARN_ROWS * is_learned + 20)
        .feed_rows(5, flow=size)
    )
    cause = harness.get_raised_alarms("limit")[0].causes[0]
    assert (cause.signal, cause.note, cause.expected) == ("flow", note, limit)
    assert (
        "limit"
        in harness.feed_table(
            harness.generate_healthy(8) | {"flow": np.full(8, np.nan)}
        ).get_active_alarms()
    )
    assert "limit" not in harness.feed_rows(20).get_active_alarms()


def test_a_removed_signal_is_reported_as_missing():
    harness = EngineHarness().learn_baseline()
    assert harness.feed_table(
        drop_signals(harness.generate_healthy(60), "current")
    ).get_active_alarms() == {"sensor": "current"}
    assert not harness.feed_rows(30).get_active_alarms()


def test_a_new_signal_raises_no_alarm_and_is_watched_later():
    harness, noise = EngineHarness().learn_baseline(), np.random.default_rng(3).normal(7, 0.1, 1540)
    harness.feed_table(harness.generate_healthy(5) | {"oil": noise[:5]})
    assert harness.get_status().score is not None and harness.get_signal_detail("oil").left_out
    harness.feed_table(harness.generate_healthy(1500) | {"oil": noise[5:1505]})
    assert not harness.events
    assert harness.feed_table(
        harness.generate_healthy(30) | {"oil": noise[1510:] + 2}
    ).get_active_alarms() == {"anomaly": "oil"}


def test_an_alarm_stays_active_when_a_signal_is_added():
    harness = EngineHarness().learn_baseline().feed_rows(30, flow=10)
    harness.feed_table(
        {"oil": np.arange(60.0) % 7} | shift_signal(harness.generate_healthy(60), "flow", 10)
    )
    assert harness.get_active_alarms() == {"anomaly": "flow"} and len(harness.events) == 1


def test_the_order_of_signals_does_not_matter():
    original, reordered = EngineHarness().learn_baseline(), EngineHarness().learn_baseline()
    original.feed_table(shift_signal(original.generate_healthy(60), "flow", 8, start=30))
    reordered.feed_table(
        dict(reversed(shift_signal(reordered.generate_healthy(60), "flow", 8, start=30).items()))
    )
    np.testing.assert_array_equal(
        original.get_score_column("severity"), reordered.get_score_column("severity")
    )
    assert reordered.get_active_alarms() == {"anomaly": "flow"}


def test_only_an_asset_that_never_finished_learning_is_forgotten():
    harness = (
        EngineHarness(assets={"listed": {}})
        .learn_baseline()
        .feed_rows(50, "brief")
        .learn_baseline("relearning")
    )
    harness.call_engine(Engine.relearn, "g/relearning")
    assert not harness.advance_time(6.5 * DAY_SECONDS).forgotten
    assert harness.restart().advance_time(0.6 * DAY_SECONDS).forgotten == ["g/brief"]
    assert sorted(harness.advance_time(400 * DAY_SECONDS).engine.list_names()) == [
        "g/listed",
        PUMP,
        "g/relearning",
    ]


def test_monitor_downtime_does_not_count_as_asset_inactivity():
    harness = EngineHarness().feed_rows(50)
    saved = {PUMP: harness.dump_parts()}
    harness.wall_time += 30 * DAY_SECONDS
    assert not harness.restart(saved).advance_time(60).forgotten
