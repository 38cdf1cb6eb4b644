"""Detection depends on elapsed time, not on the number of readings."""

import numpy as np
import pytest

from tests.engine.harness import (
    DAY_SECONDS,
    NOISE_SIGMAS,
    EngineHarness,
    generate_healthy,
    slice_rows,
)


def generate_autocorrelated_table(count, seed=0):
    """Returns autocorrelated signals with a time constant of 200 readings and little noise."""
    rng, table = np.random.default_rng(seed), generate_healthy(count, seed)
    kernel = 0.1 * np.exp(-np.arange(2000) / 200)
    for signal, noise in NOISE_SIGMAS.items():
        slow_component = np.convolve(rng.normal(size=count + len(kernel) - 1), kernel, "valid")
        table[signal] += 10 * noise * slow_component
    return table


def repeat_rows(table, count):
    return {signal: column.repeat(count) for signal, column in table.items()}


@pytest.mark.parametrize("factor", [10, 100])
def test_a_device_that_publishes_slower_raises_nothing(factor):
    harness, count = EngineHarness(period=10, baseline={"learn": None}), round(9 * DAY_SECONDS / 10)
    table = generate_autocorrelated_table(3 * count)
    harness.feed_table(slice_rows(table, 0, count)).period *= factor
    harness.feed_table({signal: column[count::factor] for signal, column in table.items()})
    assert not harness.events
    assert harness.feed_rows(30, flow=300).get_active_alarms() == {"anomaly": "flow"}


def test_a_device_that_publishes_faster_raises_nothing():
    harness, count = (
        EngineHarness(period=100, baseline={"learn": None}),
        round(9 * DAY_SECONDS / 10),
    )
    table = generate_autocorrelated_table(2 * count)
    harness.feed_table({signal: column[:count:10] for signal, column in table.items()}).period = 10
    assert not harness.feed_table(slice_rows(table, count)).events


@pytest.mark.parametrize("is_from_start", [False, True])
def test_a_device_that_repeats_each_update_100_times_raises_nothing(is_from_start):
    harness = EngineHarness(period=10, baseline={"learn": "2h"})
    if not is_from_start:
        harness.feed_rows(1000)
    harness.period = 0.1
    assert not harness.feed_table(repeat_rows(harness.generate_healthy(1500), 100)).events
    table = harness.generate_healthy(30)
    table["flow"] += 10 * NOISE_SIGMAS["flow"]
    assert harness.feed_table(repeat_rows(table, 100)).get_active_alarms() == {"anomaly": "flow"}
