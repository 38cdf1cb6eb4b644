"""Scheduling of fits, and installation of their results."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

from ocsvm_monitor.detection import pointwise
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.training.job import run_fit
from tests.engine.harness import (
    LEARN_ROWS,
    PUMP,
    EngineHarness,
    assert_same_scores,
    shift_signal,
    slice_rows,
)

NO_REFITS = {"refit_every": "never"}


@pytest.mark.parametrize(("interval", "fit_count"), [("never", 1), (500, 5), ("2h", 3)])
def test_refits_keep_their_schedule(interval, fit_count):
    harness = EngineHarness(baseline={"refit_every": interval}).feed_rows(LEARN_ROWS + 2050)
    assert [fit.result for fit in harness.fits] == ["ok"] * fit_count


def test_readings_that_arrive_during_the_first_fit_are_scored_when_it_returns():
    inline, live = (
        EngineHarness(baseline=NO_REFITS),
        EngineHarness(baseline=NO_REFITS, inline_fits=False),
    )
    table = shift_signal(
        inline.generate_healthy(LEARN_ROWS + 100), "flow", 10, start=LEARN_ROWS + 50
    )
    inline.feed_table(table)
    live.feed_table(slice_rows(table, 0, LEARN_ROWS + 20), batch_size=7)
    request = pickle.loads(pickle.dumps(live.engine.take_fit_request()))
    live.feed_table(slice_rows(table, LEARN_ROWS + 20), batch_size=7)
    assert len(live.get_states()) == LEARN_ROWS and live.engine.take_fit_request() is None
    live.call_engine(Engine.install_fit, pickle.loads(pickle.dumps(run_fit(request))))
    assert_same_scores(inline, live)
    assert live.get_active_alarms() == {"anomaly": "flow"}


def test_a_signal_may_appear_during_the_first_fit():
    harness = EngineHarness(inline_fits=False).feed_rows(LEARN_ROWS + 30)
    request = harness.engine.take_fit_request()
    harness.feed_table(harness.generate_healthy(30) | {"oil": np.arange(30.0)}).call_engine(
        Engine.install_fit, run_fit(request)
    )
    assert harness.get_states()[LEARN_ROWS:] == ["watching"] * 60 and not harness.events


def test_pending_readings_are_released_on_flush_or_overflow():
    harness = EngineHarness(inline_fits=False).feed_rows(LEARN_ROWS + 30)
    harness.call_engine(Engine.flush)
    assert len(harness.get_states()) == LEARN_ROWS + 30
    harness = EngineHarness(inline_fits=False).feed_rows(300_000)
    assert len(harness.get_states()) == 300_000
    assert harness.run_fits().feed_rows(5).get_status().score is not None


def test_first_fits_have_priority_over_refits():
    harness = (
        EngineHarness(inline_fits=False, baseline={"refit_every": 200})
        .feed_rows(LEARN_ROWS)
        .run_fits()
        .feed_rows(250)
    )
    harness.feed_rows(LEARN_ROWS, "new")
    assert [harness.engine.take_fit_request().name for _ in range(2)] == ["g/new", PUMP]


def test_a_lost_refit_leaves_the_old_model_scoring():
    harness = (
        EngineHarness(inline_fits=False, baseline={"refit_every": 200})
        .feed_rows(LEARN_ROWS)
        .run_fits()
        .feed_rows(250)
    )
    harness.call_engine(Engine.report_lost_fit, harness.engine.take_fit_request(), "out of memory")
    assert harness.fits[-1].result == "failed"
    assert (
        harness.get_status().state == "watching" and "out of memory" in harness.get_status().reason
    )
    assert harness.feed_rows(250).run_fits().fits[-1].result == "ok"


def test_a_lost_first_fit_fails_the_asset_and_is_retried():
    harness = EngineHarness(inline_fits=False).feed_rows(LEARN_ROWS + 10)
    harness.call_engine(Engine.report_lost_fit, harness.engine.take_fit_request(), "out of memory")
    assert (harness.get_status().state, harness.get_status().reason) == ("failed", "out of memory")
    assert len(harness.get_states()) == LEARN_ROWS + 10
    assert (
        harness.crash().feed_rows(LEARN_ROWS).run_fits().feed_rows(1).get_status().state
        == "watching"
    )


def test_an_asset_with_nothing_to_watch_is_failed_with_the_reason():
    status = EngineHarness().feed_table({"energy": np.arange(500.0)}).get_status()
    assert (status.state, status.score) == ("failed", None)
    assert "energy: counter" in status.reason


@pytest.mark.parametrize("command", [Engine.relearn, Engine.forget])
def test_a_fit_superseded_by_a_command_is_discarded(command):
    harness = EngineHarness(inline_fits=False).feed_rows(LEARN_ROWS + 10)
    request = harness.engine.take_fit_request()
    harness.call_engine(command, PUMP)
    harness.feed_rows(10).call_engine(Engine.install_fit, run_fit(request))
    assert harness.get_status().state == "learning" and not harness.fits


def test_replaced_plain_detectors_are_garbage_collected():
    gc.collect()
    before = len(pointwise._loaded)
    harness = EngineHarness(detector={"method": "plain"}, baseline={"refit_every": 100}).feed_rows(
        LEARN_ROWS + 1500
    )
    gc.collect()
    assert len(harness.fits) > 8 and len(pointwise._loaded) - before <= 2


def test_peak_memory_of_a_fit_with_the_maximum_signal_count_is_bounded():
    table = {f"s{j}": np.random.default_rng(j).normal(size=2000) for j in range(256)}
    request = (
        EngineHarness(inline_fits=False, baseline={"learn": 2000})
        .feed_table(table)
        .engine.take_fit_request()
    )
    tracemalloc.start()
    try:
        assert run_fit(request).output is not None
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25 * request.data.values.nbytes
