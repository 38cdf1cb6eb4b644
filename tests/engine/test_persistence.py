"""Restarts, crashes and reloads."""

import copy
from itertools import combinations, product

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import PARTS
from ocsvm_monitor.errors import InputError
from tests.engine.harness import (
    DAY_SECONDS,
    LEARN_ROWS,
    PUMP,
    EngineHarness,
    assert_same_scores,
    generate_healthy,
    shift_signal,
    slice_rows,
)

SUBSETS = [subset for size in range(5) for subset in combinations(PARTS, size)]
USABLE_SUBSETS = [
    subset for subset in SUBSETS if "status" not in subset or {"model", "baseline"} & {*subset}
]


@pytest.mark.parametrize("restart_row", [1, 150, LEARN_ROWS, LEARN_ROWS + 7, 803, 812, 900, 1005])
def test_a_restart_does_not_change_scores(restart_row):
    table = shift_signal(
        shift_signal(generate_healthy(1400), "flow", 8, start=800), "flow", -8, start=1000
    )
    uninterrupted = EngineHarness().feed_table(table)
    restarted = (
        EngineHarness()
        .feed_table(slice_rows(table, 0, restart_row))
        .restart()
        .feed_table(slice_rows(table, restart_row))
    )
    assert_same_scores(uninterrupted, restarted)
    assert restarted.get_status().alarms_total == (1, 0, 0, 0)
    assert restarted.get_status().scored_total == uninterrupted.get_status().scored_total


def test_a_crash_keeps_the_model_and_the_alarm_and_shows_no_old_score():
    harness = EngineHarness().learn_baseline().feed_rows(300).feed_rows(30, flow=8)
    before, after = harness.get_status(), harness.crash().get_status()
    assert (after.last_fit, after.alarms[0].start) == (before.last_fit, before.alarms[0].start)
    assert after.score is None
    assert harness.feed_rows(1, flow=8).get_status().severity >= 1
    assert len(harness.feed_rows(500, flow=8).events) == 1
    assert not harness.feed_rows(100).crash().get_active_alarms()


def test_a_deviation_is_saved_with_its_alarm():
    harness = EngineHarness().learn_baseline()
    harness.feed_table(shift_signal(harness.generate_healthy(30), "flow", 30), batch_size=1)
    assert harness.crash().engine._registry.assets[PUMP].alarms.deviations


def test_a_restart_during_the_first_fit_requests_it_again():
    harness = (
        EngineHarness(inline_fits=False).feed_rows(LEARN_ROWS).restart().feed_rows(1).run_fits()
    )
    assert harness.feed_rows(1).get_status().state == "watching"


@pytest.fixture(scope="module")
def snapshots():
    """A harness and three dumps: learning, watching, and in alarm with an additional signal."""
    harness = EngineHarness().feed_rows(150)
    saved = [harness.dump_parts(), harness.feed_rows(600).dump_parts()]
    harness.feed_table(
        shift_signal(harness.generate_healthy(340), "flow", 10, start=300)
        | {"oil": generate_healthy(340)["flow"]}
    )
    return harness, [*saved, harness.dump_parts()]


def check_recovery(harness, parts):
    harness = copy.deepcopy(harness).restart({PUMP: parts})
    table = harness.generate_healthy(LEARN_ROWS + 230) | {
        "oil": generate_healthy(LEARN_ROWS + 230, 5)["flow"]
    }
    table = shift_signal(table, "current", 10, start=-30)
    assert not harness.feed_table(slice_rows(table, 0, -30)).get_active_alarms()
    assert harness.feed_table(slice_rows(table, -30)).get_active_alarms() == {"anomaly": "current"}
    return harness.get_states()[-LEARN_ROWS - 230]


@pytest.mark.parametrize("subset", USABLE_SUBSETS, ids="+".join)
def test_the_asset_recovers_from_any_subset_of_parts(snapshots, subset):
    harness, saved = snapshots
    first_state = check_recovery(harness, {part: saved[2][part] for part in subset})
    assert first_state == ("watching" if {"model", "baseline"} & {*subset} else "learning")


def test_an_alarm_without_its_baseline_stays_active_until_relearn(snapshots):
    harness = copy.deepcopy(snapshots[0]).restart({PUMP: {"status": snapshots[1][2]["status"]}})
    assert harness.feed_rows(2 * LEARN_ROWS, flow=10).get_signal_detail("flow").left_out
    assert harness.get_active_alarms()["anomaly"] == "flow"
    harness.call_engine(Engine.relearn, PUMP)
    assert not harness.learn_baseline().get_active_alarms()


@pytest.mark.parametrize("snapshot_indices", list(product(range(3), repeat=3)), ids=str)
def test_the_asset_recovers_from_parts_of_different_snapshots(snapshots, snapshot_indices):
    harness, saved = snapshots
    first_state = check_recovery(
        harness,
        {part: saved[index][part] for part, index in zip(PARTS, snapshot_indices, strict=False)},
    )
    assert first_state == ("watching" if snapshot_indices[1] else "learning")


def test_a_model_without_its_baseline_is_kept_until_a_new_baseline_is_complete():
    harness = EngineHarness().feed_rows(2000)
    model, fit_count = harness.dump_parts()["model"], len(harness.fits)
    harness.restart({PUMP: {"model": model}}).feed_rows(150)
    harness.restart({PUMP: harness.dump_parts() | {"model": model}}).feed_rows(
        150
    ).restart().feed_rows(50)
    assert len(harness.fits) == fit_count and harness.get_status().state == "watching"
    assert len(harness.feed_rows(60).fits) == fit_count + 1


def test_mark_normal_does_not_wait_for_a_baseline_that_was_lost():
    harness = EngineHarness().feed_rows(3000).feed_rows(30, flow=10)
    harness.call_engine(Engine.mark_normal, PUMP)
    harness.restart({PUMP: {"model": harness.dump_parts()["model"]}})
    assert harness.feed_rows(LEARN_ROWS).get_status().state == "watching"


@pytest.mark.parametrize("part", PARTS)
def test_corrupt_parts_are_rejected_without_changing_the_asset(part):
    harness = EngineHarness().learn_baseline()
    valid_parts = harness.dump_parts()
    other = valid_parts["baseline" if part == "model" else "model"]
    for data in b"", valid_parts[part][:-1], b"\xc1junk", other:
        with pytest.raises(InputError):
            harness.call_engine(Engine.load_asset, PUMP, valid_parts | {part: data})
    assert harness.feed_rows(5).get_status().score is not None


@pytest.mark.parametrize("is_failing", [False, True])
def test_every_model_is_saved_at_once_and_the_baseline_seldom(is_failing):
    harness = EngineHarness(period=5)
    for day in range(3):
        harness.written_bytes = 0
        for hour in range(24):
            rising = {"energy": (24 * day + hour) * 720 + np.arange(720.0)}
            harness.feed_table(rising if is_failing else harness.generate_healthy(720))
            assert harness.saved_parts[PUMP]["model"] == harness.engine.dump_part(PUMP, "model")
    assert harness.written_bytes < 4 * len(harness.dump_parts()["baseline"])


def test_a_reload_keeps_a_baseline_with_the_same_config_fingerprint():
    harness = EngineHarness().learn_baseline().feed_rows(30, flow=10)
    harness.configure(
        alarm={"margin": 2.5}, signals={"flow": {"unit": "l/s", "high": 35}}, stale_after="1h"
    )
    assert harness.feed_rows(5, flow=15).get_active_alarms() == {"anomaly": "flow", "limit": "flow"}
    assert harness.get_status().state == "watching" and not harness.get_cleared_alarms()
    assert harness.configure().feed_rows(10, flow=15).get_active_alarms() == {"anomaly": "flow"}


def test_a_misspelled_group_name_deletes_no_state():
    harness = EngineHarness().learn_baseline()
    assert not harness.configure(name="typo").advance_time(30 * DAY_SECONDS).engine.list_names()
    assert not harness.forgotten
    harness.configure().call_engine(Engine.load_asset, PUMP, harness.saved_parts[PUMP])
    assert harness.feed_rows(5).get_status().score is not None


@pytest.mark.parametrize(
    "change", [{"ignore": ["flow"]}, {"signals": {"flow": {"role": "context"}}}]
)
def test_an_alarm_clears_when_its_signal_is_no_longer_watched(change):
    harness = EngineHarness().learn_baseline().feed_rows(30, flow=10).configure(**change)
    assert not harness.feed_rows(100, flow=10).get_active_alarms()
    assert harness.feed_rows(30, flow=10, current=10).get_active_alarms() == {"anomaly": "current"}


def test_another_method_is_fitted_on_the_same_baseline():
    harness = EngineHarness().learn_baseline().configure(detector={"method": "plain"}).feed_rows(20)
    assert set(harness.get_score_column("severity")[-20:]) <= {0, 2}
