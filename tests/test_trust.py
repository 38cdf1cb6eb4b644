"""A subset of bench/plant.py: weeks of simulated operation on default settings."""

import pytest

from bench.plant import DAY, run_cases


def list_failures(cases):
    cases = list(cases)
    assert cases
    assert all(case.is_required for case in cases)
    return [case.describe() for case in cases if not all(case.checks.values())]


@pytest.mark.parametrize(
    ("machine", "period", "days"),
    [("pump", 300, 37), ("extruder", 300, 37), ("compressor", 1, 14), ("fan", 0.1, 8)],
)
def test_a_healthy_machine_is_watched_within_a_week_with_few_false_alarms(machine, period, days):
    assert not list_failures(run_cases(machine, period, 0, ["healthy"], days))


@pytest.mark.parametrize(
    ("machine", "period", "signal"),
    [
        ("pump", 300, "vibration"),
        ("booster", 300, "pressure"),
        ("extruder", 300, "torque"),
        ("pump", 1, "current"),
    ],
)
def test_a_step_is_attributed_promptly_and_stays_active_for_ten_days(machine, period, signal):
    assert not list_failures(
        run_cases(machine, period, 0, ["step"], active_seconds=10 * DAY, signals=[signal])
    )


def test_a_stop_and_an_outlier_in_the_baseline_do_not_mask_a_step():
    assert not list_failures(
        run_cases("fan", 300, 0, ["dirty"], active_seconds=DAY, signals=["current", "vibration"])
    )


def test_wear_is_reported_before_half_its_size_and_stays_active_for_ten_days():
    assert not list_failures(run_cases("pump", 300, 0, ["wear"], signals=["vibration", "pressure"]))


def test_every_stuck_sensor_is_reported_and_stays_active_for_ten_days():
    assert not list_failures(run_cases("pump", 300, 0, ["stuck"]))
