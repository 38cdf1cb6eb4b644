"""Signals that rise slowly, wrap around, start with a sentinel value, or are coarsely quantised."""

import numpy as np
import pytest

from tests.engine.harness import LEARN_ROWS, EngineHarness, slice_rows

ROW_COUNT = 3000


@pytest.mark.parametrize(
    ("name", "values", "jump"),
    [
        ("filter_dp", np.linspace(0.2, 0.4, ROW_COUNT), 9),
        ("filter_dp", np.linspace(0.2, 0.4, ROW_COUNT).round(2), 9),
        ("tank_level", np.linspace(20, 90, ROW_COUNT).round(), 250),
        ("tank_level", (np.arange(ROW_COUNT) / 10 % 80 + 10).round(), 250),
    ],
)
@pytest.mark.parametrize(("period", "learn"), [(10, LEARN_ROWS), (300, None)])
def test_a_rising_signal_is_no_counter(name, values, jump, period, learn):
    harness = EngineHarness(period=period, baseline={"learn": learn})
    assert not harness.feed_table(
        harness.generate_healthy(ROW_COUNT) | {name: values}
    ).get_raised_alarms("anomaly")
    assert harness.get_signal_detail(name).left_out is None
    assert (
        harness.feed_table(
            harness.generate_healthy(20) | {name: np.full(20, jump)}
        ).get_active_alarms()["anomaly"]
        == name
    )


def test_a_gateway_that_repeats_all_its_coarse_values_raises_sensor():
    harness = EngineHarness(period=60)
    table = {
        signal: column.round() for signal, column in harness.generate_healthy(ROW_COUNT).items()
    }
    assert not harness.feed_table(table).events
    harness.feed_table({signal: np.full(ROW_COUNT, column[-1]) for signal, column in table.items()})
    (alarm,) = harness.get_raised_alarms()
    assert (alarm.kind, alarm.causes[0].note) == (
        "sensor",
        "stuck",
    ) and not harness.get_cleared_alarms()
    assert not harness.feed_table(slice_rows(table, 0, 50)).get_active_alarms()


@pytest.mark.parametrize("sentinel", [2**32 - 1, 65535, -9999])
@pytest.mark.parametrize("learn", [LEARN_ROWS, 2000])
def test_an_initial_sentinel_value_does_not_affect_the_model(sentinel, learn):
    harness = EngineHarness(baseline={"learn": learn})
    table = harness.generate_healthy(ROW_COUNT)
    table["temperature"][:500] = sentinel
    harness.feed_table(table, batch_size=50)
    assert not harness.get_active_alarms()
    assert harness.get_signal_detail("temperature").expected == pytest.approx(60, abs=0.3)
    assert harness.feed_rows(30, temperature=10).get_active_alarms() == {"anomaly": "temperature"}


@pytest.mark.parametrize(
    ("centre", "signals"),
    [(0, {}), (0, {"phase": {"type": "angle"}}), (350, {"phase": {"type": "angle"}})],
)
def test_an_angle_alarms_on_a_shift_but_not_on_wraparound(centre, signals):
    harness, phase = (
        EngineHarness(signals=signals),
        np.random.default_rng(0).normal(centre, 2, ROW_COUNT),
    )
    phase[ROW_COUNT - 30 :] += 180
    table = harness.generate_healthy(ROW_COUNT) | {"phase": phase % 360}
    assert not harness.feed_table(slice_rows(table, 0, ROW_COUNT - 30)).events
    assert harness.feed_table(slice_rows(table, ROW_COUNT - 30)).get_active_alarms() == {
        "anomaly": "phase"
    }
    expected = harness.get_raised_alarms()[0].causes[0].expected
    assert 0 <= expected <= 360 and abs((expected - centre + 180) % 360 - 180) < 3


@pytest.mark.parametrize("signals", [{}, {"wind": {"type": "angle"}}])
def test_an_angle_that_covers_the_full_circle_is_excluded(signals):
    harness = EngineHarness(signals=signals, baseline={"learn": 1500})
    wind = np.random.default_rng(0).normal(0, 15, ROW_COUNT).cumsum() % 360
    assert not harness.feed_table(harness.generate_healthy(ROW_COUNT) | {"wind": wind}).events
    assert harness.get_signal_detail("wind").left_out == "turning angle"


def test_a_signal_that_merely_ranges_from_0_to_360_is_no_angle():
    harness, load = EngineHarness(), 180 + 180 * np.sin(np.arange(ROW_COUNT) / 20)
    assert (
        harness.feed_table(harness.generate_healthy(ROW_COUNT) | {"load": load})
        .get_signal_detail("load")
        .left_out
        is None
    )
