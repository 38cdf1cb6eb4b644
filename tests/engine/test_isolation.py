"""An internal error sets only the affected asset to `failed`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from ocsvm_monitor.engine.baseline.admission import collect_fit_context
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.training.job import run_fit
from tests.engine.harness import LEARN_ROWS, PUMP, EngineHarness, create_readings, shift_signal

ASSETS = ("before", "pump", "after")


def corrupt_model(registry, asset):
    asset.mode_state.model.tables.regression.weights = np.ones((9, 9), np.float32)
    registry.get_table(asset).parameters.store_record(asset.slot, asset.mode_state.model.tables)


def corrupt_baseline(_registry, asset):
    asset.mode_state.training_data.baseline.recent = np.ones((3, 99))


def corrupt_alarms(registry, asset):
    asset.alarms.latches["anomaly"].cusum = 0.5
    registry.get_table(asset).refresh_slot(asset)
    asset.alarms.latches["anomaly"] = None


def create_harness(**options) -> EngineHarness:
    harness = EngineHarness(baseline={"refit_every": "never"}, **options)
    harness._create_engine = partial(harness._create_engine, isolate_errors=True)
    return harness.restart()


def feed_all_assets(harness, batch_count, flow=0):
    for _ in range(batch_count):
        time = harness.generate_times(50)
        tables = {name: shift_signal(harness.generate_healthy(50), "flow", flow) for name in ASSETS}
        harness.call_engine(
            Engine.feed_readings,
            [create_readings(table, time, name) for name, table in tables.items()],
        )


@pytest.mark.parametrize("corrupt", [corrupt_model, corrupt_baseline, corrupt_alarms])
def test_the_other_assets_are_still_scored_and_raise_alarms(corrupt):
    harness = create_harness()
    feed_all_assets(harness, 10)
    registry = harness.engine._registry
    corrupt(registry, registry.assets[PUMP])
    feed_all_assets(harness, 14)
    assert (
        harness.get_status().state == "failed" and "internal error" in harness.get_status().reason
    )
    assert harness.drops["g", "internal_error"] > 0
    feed_all_assets(harness, 1, flow=10)
    for name in "g/before", "g/after":
        assert (harness.get_status(name).state, harness.get_active_alarms(name)) == (
            "watching",
            {"anomaly": "flow"},
        )
        assert (np.diff(harness.get_score_column("time", name)) > 0).all()


@pytest.mark.parametrize("recovery", ["crash", "relearn"])
def test_a_restart_or_a_command_ends_the_failure(recovery):
    harness = create_harness().learn_baseline().feed_rows(30, flow=10)
    corrupt_model(harness.engine._registry, harness.engine._registry.assets[PUMP])
    assert harness.feed_rows(5, flow=10).get_status().state == "failed"
    assert harness.get_active_alarms() == {"anomaly": "flow"}
    if recovery == "crash":
        assert harness.crash().feed_rows(100, flow=10).get_active_alarms() == {"anomaly": "flow"}
    else:
        harness.call_engine(Engine.relearn, PUMP)
    assert harness.feed_rows(LEARN_ROWS + 10).get_status().state == "watching"


def test_a_fit_result_that_cannot_be_installed_fails_only_its_asset():
    harness = (
        create_harness(inline_fits=False)
        .feed_rows(LEARN_ROWS + 10)
        .feed_rows(LEARN_ROWS + 10, "other")
    )
    result = run_fit(harness.engine.take_fit_request())
    harness.call_engine(
        Engine.install_fit, replace(result, output=result.output._replace(model=None))
    )
    assert harness.get_status().state == "failed"
    assert harness.run_fits().feed_rows(5, "other").get_status("g/other").score is not None


def test_a_fit_request_that_cannot_be_built_fails_only_its_asset():
    harness = (
        create_harness(inline_fits=False)
        .feed_rows(LEARN_ROWS + 10)
        .feed_rows(LEARN_ROWS + 10, "other")
    )
    harness.engine._registry.assets[PUMP].mode_state.training_data.history = None
    assert harness.run_fits().get_status().state == "failed"
    assert f"in {collect_fit_context.__name__}" in harness.get_status().reason
    assert harness.feed_rows(5, "other").get_status("g/other").score is not None
