"""Cyclic machines through the engine."""

import numpy as np
import pytest

from ocsvm_monitor.demo.moulding import NOISE_SIGMAS, SIGNALS
from ocsvm_monitor.engine.offline_models import learn_model
from ocsvm_monitor.ingest.samples import Readings
from tests.cycles.harness import NAME, PressHarness, create_settings

SETUPS = {
    "recognised counter": {},
    "recognised period": {"signals": SIGNALS[1:]},
    "configured counter": {"reading": {"cycle": "shot_count"}},
    "configured level": {"signals": SIGNALS[1:], "reading": {"cycle": "clamp_force", "above": 100}},
}
each_setup = pytest.mark.parametrize("setup", SETUPS.values(), ids=list(SETUPS))


def simulate_irregular_shots(press, count, rng):
    """Lengths vary by 20%, with pauses and aborted shots."""
    shots = []
    for _ in range(count):
        press.machine.cooling_seconds = rng.uniform(3.5, 14.5)
        pause = rng.choice([0, rng.uniform(0, 30), 600], p=[0.6, 0.39, 0.01])
        fraction = rng.uniform(0.1, 0.7) if rng.random() < 0.02 else 1
        shots.append(press.machine.run_shot(pause=pause, fraction=fraction))
    return np.vstack(shots)


@each_setup
def test_a_fault_is_located_within_the_cycle_and_clears(setup):
    press = PressHarness(**setup).feed_shots(200)
    cause = press.assert_detects_low_hold_pressure()
    start, end = map(float, cause.part.split()[1::2])
    assert 3 <= start < end <= 12
    press.machine.hold_pressure += 90
    assert not press.feed_shots(50).get_active_alarms()


@each_setup
def test_irregular_cycles_and_lost_messages_raise_nothing(setup):
    press, rng = PressHarness(baseline={"learn": "3h"}, **setup), np.random.default_rng(1)
    rows = simulate_irregular_shots(press, 600, rng)
    press.feed_rows(rows[rng.random(len(rows)) > 0.02]).feed_shots(5)
    press.assert_detects_low_hold_pressure()


def test_cycles_that_are_reported_by_exception():
    press = PressHarness(interval=0.2)
    held = np.full(1 + len(SIGNALS), np.inf)

    def report_changes(rows):
        for row in rows:
            is_changed = np.abs(row[1:] - held[1:]) > 4 * NOISE_SIGMAS
            held[0], held[1:] = row[0], np.where(is_changed, row[1:], held[1:])
            if is_changed.any():
                yield held.copy()

    feed_rows = press.feed_rows
    press.feed_rows = lambda rows: feed_rows(np.array(list(report_changes(rows))))
    press.feed_shots(250).assert_detects_low_hold_pressure()


def test_a_new_recipe_is_normal_once_marked():
    press = PressHarness().feed_shots(200)
    press.machine.peak_pressure, press.machine.cooling_seconds = 900, 20
    assert "anomaly" in press.feed_shots(60).get_active_alarms()
    press.engine.mark_normal(NAME, press.now)
    press.feed_shots(5).events.clear()
    press.feed_shots(60)
    press.machine.peak_pressure, press.machine.cooling_seconds = 1200, 9
    assert not press.feed_shots(60).events


@each_setup
def test_a_long_pause_is_a_stop_in_which_limits_still_apply(setup):
    press = PressHarness(**setup)
    press.settings = create_settings(
        signals={"barrel_temperature": {"high": 260}}, reading=setup.get("reading", {})
    )
    press.engine.configure(press.settings, press.now)
    press.feed_shots(200).feed_shots(1, pause=3600)
    assert press.get_detail().status.state == "stopped"
    assert not press.feed_shots(20).events
    rows = press.simulate_shots(1, pause=900)
    rows[100:, -1] = 270
    assert press.feed_rows(rows).get_active_alarms()["limit"].signal == "barrel_temperature"


def test_a_frozen_counter_of_a_moving_machine_raises_sensor():
    press = PressHarness().feed_shots(200)
    rows = press.simulate_shots(60)
    rows[:, 1] = 200
    cause = press.feed_rows(rows).get_active_alarms()["sensor"]
    assert (cause.signal, cause.note) == ("cycle.duration", "missing")


def test_a_boundary_that_never_comes_is_reported():
    press = PressHarness(reading={"cycle": "clamp_force", "above": 5000}).feed_shots(200)
    status = press.get_detail().status
    assert status.state == "stopped"
    assert "clamp_force rises above 5000" in status.reason


def test_a_dead_sensor_is_named_once():
    press = PressHarness().feed_shots(200)
    rows = press.simulate_shots(30)
    rows[:, 2] = np.nan
    (event,) = press.feed_rows(rows).events
    assert [(one.signal, one.note) for one in event.alarm.causes] == [("inj_pressure", "missing")]


@each_setup
def test_results_do_not_depend_on_the_batch_size(setup):
    results = []
    for batch_size in (17, 100_000):
        press = PressHarness(batch_size=batch_size, **setup).feed_shots(150)
        press.assert_detects_low_hold_pressure()
        results.append([(one.alarm.start, one.alarm.causes[0].part) for one in press.events])
    assert results[0] == results[1]


@each_setup
def test_the_cycle_survives_a_restart_and_a_rollback(setup):
    press = PressHarness(**setup).feed_shots(200).restart_engine().feed_shots(5)
    press.engine.relearn(NAME, press.now)
    assert press.feed_shots(30, stretch=1.5).get_detail().status.state == "learning"
    press.engine.rollback(NAME, press.now)
    cause = press.feed_shots(330).assert_detects_low_hold_pressure()
    assert press.restart_engine().get_active_alarms()["anomaly"].part == cause.part


@each_setup
def test_a_baseline_from_history_brings_its_cycle(setup):
    press = PressHarness(**setup)
    rows = press.simulate_shots(150)
    values = rows[:, -len(press.signals) :]
    index = np.zeros(len(rows), np.intp)
    history = Readings("presses", press.signals, ["P-1"], index, rows[:, 0], values)
    model = learn_model(press.settings, NAME, [history], press.machine.time)
    press.feed_shots(3).engine.import_model(NAME, model, press.now)
    press.feed_shots(10).assert_detects_low_hold_pressure()


@pytest.mark.parametrize(
    "reading", [{"cycle": "shot_count"}, {"every": "28s", "aggregate": ["mean", "max"]}]
)
def test_changing_to_a_summary_and_back_restores_the_baseline(reading):
    raw = {"detect_cycles": False}
    press = PressHarness(reading=raw).feed_shots(140)
    press.engine.configure(create_settings(reading=reading), press.now)
    assert press.feed_shots(20).get_detail().status.state == "learning"
    press.engine.configure(create_settings(reading=raw), press.now)
    detail = press.feed_shots(1).get_detail()
    assert (detail.status.state, detail.cycle) == ("watching", "")
    assert tuple(one.signal for one in detail.signals) == SIGNALS


def test_the_latest_cycle_lies_outside_its_band_only_in_the_faulty_phase():
    press = PressHarness().feed_shots(200)
    press.assert_detects_low_hold_pressure()
    view = next(one for one in press.get_detail().cycle_views if one.signal == "inj_pressure")
    assert np.array(view.seconds)[np.less(view.values, view.low)].tolist() == list(range(6, 12))


def test_windows_have_their_statistics_and_the_limits_of_their_source():
    press = PressHarness(reading={"every": "14s", "aggregate": ["mean", "min", "max", "std"]})
    press.engine.configure(
        create_settings(
            reading={"every": "14s", "aggregate": ["mean", "min", "max", "std"]},
            signals={"barrel_temperature": {"high": 260, "unit": "°C"}},
        ),
        press.now,
    )
    rows = press.simulate_shots(5)
    rows[::14, -1] = 300
    signals = {one.signal: one.actual for one in press.feed_rows(rows).get_detail().signals}
    window = rows[112:126, 2]
    actual = [signals[f"inj_pressure.{name}"] for name in ("mean", "min", "max", "std")]
    assert actual == pytest.approx([window.mean(), window.min(), window.max(), window.std()])
    cause = press.get_active_alarms()["limit"]
    assert (cause.signal, cause.unit) == ("barrel_temperature.max", "°C")
