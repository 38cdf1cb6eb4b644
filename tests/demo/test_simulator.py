import copy
import tracemalloc

import numpy as np
import pytest

from ocsvm_monitor.demo.machines import MACHINES
from ocsvm_monitor.demo.physics import DAY, HOUR
from ocsvm_monitor.demo.simulator import OUTLIER_VALUE, Fault, Simulation


def collect_columns(simulation, end, **options):
    chunks = list(simulation.generate_chunks(end, **options))
    values = np.concatenate([chunk.values for chunk in chunks])
    return dict(zip(simulation.machine.signals, values.T, strict=True)) | {
        "time": np.concatenate([chunk.time for chunk in chunks]),
        "running": np.concatenate([chunk.is_running for chunk in chunks]),
    }


@pytest.mark.parametrize("kind", MACHINES)
def test_readings_depend_on_the_seed_and_not_on_the_chunk_size(kind):
    expected = collect_columns(Simulation(kind, 7, seed=1), 1.5 * DAY)
    np.testing.assert_equal(
        collect_columns(Simulation(kind, 7, seed=1), 1.5 * DAY, chunk_size=333), expected
    )
    np.testing.assert_array_equal(expected["time"], np.arange(0, 1.5 * DAY, 7))
    assert all(np.isfinite(column).all() for column in expected.values())
    other = collect_columns(Simulation(kind, 7, seed=2), 1.5 * DAY)
    assert any((other[signal] != expected[signal]).any() for signal in MACHINES[kind].signals)


@pytest.mark.parametrize("kind", MACHINES)
def test_temperatures_do_not_jump_at_midnight_or_at_a_stop(kind):
    rows = collect_columns(Simulation(kind, 1, seed=0, start=4.8 * DAY), 5.1 * DAY)
    for sensor in MACHINES[kind].sensors:
        if sensor.unit == "°C":
            assert np.abs(np.diff(rows[sensor.name])).max() < 9 * sensor.noise_sigma, sensor.name


def test_sensor_noise_matches_the_standard_deviation_of_readings():
    rows = collect_columns(Simulation("fan", 1, seed=0), DAY)
    for signal in ("vibration", "speed"):
        assert rows[signal].std() == pytest.approx(
            MACHINES["fan"].get_sensor(signal).noise_sigma, rel=0.1
        )


def test_pump_stops_and_cools_at_night_and_at_weekends():
    rows = collect_columns(Simulation("pump", 300, seed=0), 7 * DAY)
    assert rows["running"].mean() == pytest.approx(80 / 168, abs=0.01)
    assert not rows["running"][rows["time"] > 5 * DAY].any()
    assert (rows["flow"][~rows["running"]] == 0).all()
    temperature = rows["bearing_temperature"]
    assert temperature[rows["running"]].mean() > temperature[~rows["running"]].mean() + 15


def test_outage_stops_a_continuously_running_machine():
    rows = collect_columns(Simulation("fan", 60, seed=0, outages=[(HOUR, 2 * HOUR)]), 3 * HOUR)
    assert np.count_nonzero(rows["speed"] == 0) == 60


@pytest.mark.parametrize("kind", ["step", "wear", "offset", "stuck", "missing", "stray"])
def test_a_fault_changes_only_its_signal_and_only_from_its_start(kind):
    healthy = Simulation("pump", 10, seed=3, start=18 * HOUR)
    faulty = copy.deepcopy(healthy)
    faulty.faults.append(Fault(kind, "vibration", 20 * HOUR, size=8, growth=HOUR))
    before, after = collect_columns(healthy, DAY), collect_columns(faulty, DAY, chunk_size=100)
    fault_age = before["time"] - 20 * HOUR
    healthy_values, faulty_values = before.pop("vibration"), after.pop("vibration")
    np.testing.assert_equal(after, before)
    size = 8 * MACHINES["pump"].get_sensor("vibration").noise_sigma
    expected = {
        "step": healthy_values + size * before["running"],
        "wear": healthy_values + size * before["running"] * np.minimum(fault_age / HOUR, 1),
        "offset": healthy_values + size,
        "stuck": healthy_values[fault_age == 0],
        "missing": np.nan,
        "stray": np.where(fault_age == 0, OUTLIER_VALUE, healthy_values),
    }[kind]
    np.testing.assert_allclose(
        faulty_values, np.where(fault_age >= 0, expected, healthy_values), atol=0.011
    )


def test_memory_does_not_grow_with_the_length_of_a_run():
    tracemalloc.start()
    try:
        reading_count = sum(
            len(chunk.time) for chunk in Simulation("fan", 0.1, seed=0).generate_chunks(3 * DAY)
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reading_count == 3 * 864_000
    assert peak_bytes < 40e6  # the readings alone would take 145 MB
