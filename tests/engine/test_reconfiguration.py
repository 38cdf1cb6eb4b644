"""Config changes that alter the config fingerprint of a baseline."""

import numpy as np
import pytest

from ocsvm_monitor.engine.commands.reconfiguration import preview_relearning
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.errors import InputError
from tests.engine.harness import (
    LEARN_ROWS,
    NOISE_SIGMAS,
    PUMP,
    EngineHarness,
    concatenate_tables,
    create_settings,
    shift_signal,
)

RUNNING = {"running": {"signal": "current", "above": 5}}
STRICTER = {"running": {"signal": "current", "above": 8}}
EVERY = {"reading": {"every": "10s"}}
MODE = {"mode": {"signal": "recipe"}}
SOURCE = {"signals": {"flow": {"path": "other"}}}
CHANGES = {
    "running-added": ({}, RUNNING, []),
    "running-stricter": (RUNNING, STRICTER, []),
    "running-relaxed": (STRICTER, RUNNING, ["running"]),
    "running-removed": (RUNNING, {}, ["running"]),
    "running-never-met": ({}, {"running": {"signal": "current", "above": 500}}, ["running"]),
    "reading": ({}, EVERY, ["reading"]),
    "mode": ({}, MODE, ["mode"]),
    "source": ({}, SOURCE, []),
    "all-sources": (
        {},
        {"signals": {name: {"path": f"new.{name}"} for name in NOISE_SIGMAS}},
        sorted(f"signals.{name}" for name in NOISE_SIGMAS),
    ),
}


def apply_config(harness, method, config) -> EngineHarness:
    return getattr(harness, method)(labels={}, **config)


@pytest.mark.parametrize("method", ["configure", "restart"])
@pytest.mark.parametrize("change", CHANGES)
def test_neither_a_config_change_nor_its_reversal_clears_an_anomaly(method, change):
    old, new, causes = CHANGES[change]
    harness = EngineHarness(**old).learn_baseline().feed_rows(40, flow=6)
    assert preview_relearning(create_settings(**new), PUMP, harness.dump_parts()) == causes
    apply_config(harness, method, new).feed_rows(10, flow=6)
    assert (
        (harness.get_status().state == "watching") == (not causes) == (not harness.get_warnings())
    )
    with pytest.raises(InputError, match=r"first restore"):
        harness.call_engine(Engine.rollback, PUMP)
    apply_config(harness.feed_rows(3 * LEARN_ROWS, flow=6).crash(), method, old).feed_rows(
        100, flow=6
    )
    assert (harness.get_status().state, harness.get_active_alarms()) == (
        "watching",
        {"anomaly": "flow"},
    )
    assert len(harness.events) == 1
    assert not harness.feed_rows(200).get_active_alarms()


@pytest.mark.parametrize("change", sorted(CHANGES.keys() - {"mode", "running-never-met"}))
def test_healthy_readings_clear_the_anomaly_under_the_new_config(change):
    old, new, _ = CHANGES[change]
    harness = (
        EngineHarness(**old)
        .learn_baseline()
        .feed_rows(40, flow=6)
        .configure(**new)
        .feed_rows(2 * LEARN_ROWS, flow=6)
    )
    assert not harness.get_cleared_alarms()
    assert not harness.feed_rows(200).get_active_alarms()
    assert harness.feed_rows(40, vibration=10).get_active_alarms() == {"anomaly": "vibration"}


@pytest.mark.parametrize("new", [RUNNING, EVERY, MODE, SOURCE], ids=str)
def test_a_config_change_does_not_clear_drift(new):
    harness = EngineHarness(period=600).feed_rows(1500)
    harness.feed_table(
        shift_signal(harness.generate_healthy(3000), "flow", np.linspace(0, 6, 3000))
    )
    assert harness.get_active_alarms() == {"drift": "flow"}
    assert harness.configure(**new).feed_rows(1500, flow=6).get_active_alarms() == {"drift": "flow"}
    assert "drift" not in [alarm.kind for alarm in harness.get_cleared_alarms()]


@pytest.mark.parametrize("value", [32.25, np.nan], ids=["stuck", "missing"])
@pytest.mark.parametrize("new", [RUNNING, EVERY, MODE], ids=str)
def test_a_config_change_does_not_clear_a_sensor_alarm(new, value):
    def feed_broken(count):
        return harness.feed_table(harness.generate_healthy(count) | {"flow": np.full(count, value)})

    harness = EngineHarness().learn_baseline()
    assert feed_broken(200).get_active_alarms() == {"sensor": "flow"}
    harness.configure(**new)
    assert not feed_broken(3 * LEARN_ROWS).get_cleared_alarms()
    assert not harness.feed_rows(50).get_active_alarms()


def test_adding_running_drops_the_stopped_rows_and_keeps_the_others():
    harness = EngineHarness()
    stopped = {signal: column * 0.01 for signal, column in harness.generate_healthy(200).items()}
    harness.feed_table(
        concatenate_tables(harness.generate_healthy(150), stopped, harness.generate_healthy(150))
    )
    assert harness.engine.get_detail(PUMP, harness.now).regimes == 2
    detail = harness.configure(**RUNNING).engine.get_detail(PUMP, harness.now)
    assert (detail.baseline_readings, detail.regimes) == (300, 1)
    assert harness.feed_rows(30, flow=8).get_active_alarms() == {"anomaly": "flow"}


def test_a_signal_with_a_new_source_is_relearned_while_the_others_are_watched():
    harness = (
        EngineHarness().learn_baseline().configure(**SOURCE).feed_rows(3 * LEARN_ROWS, flow=100)
    )
    assert not harness.events and set(harness.get_states()[LEARN_ROWS:]) == {"watching"}
    assert harness.get_signal_detail("flow").expected == pytest.approx(82, abs=1)
