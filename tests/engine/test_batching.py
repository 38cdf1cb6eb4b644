"""An asset's scores are independent of batch boundaries and of other assets."""

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.ingest.samples import Readings
from tests.engine.harness import (
    LEARN_ROWS,
    PUMP,
    START_TIME,
    EngineHarness,
    assert_same_scores,
    create_readings,
    generate_healthy,
    shift_signal,
    slice_rows,
)

ROW_COUNT = 1300
TIME = START_TIME + 10.0 * np.arange(ROW_COUNT)


def generate_eventful_table(seed):
    """Two regimes, related signals, gaps, a step and a stuck sensor."""
    rng, table = np.random.default_rng(seed), generate_healthy(ROW_COUNT, seed)
    regime = np.arange(ROW_COUNT) // 130 % 2
    table["flow"] += 20 * regime
    table["current"] += 5 * regime
    table["oil"] = table["temperature"] * 0.5 + rng.normal(0, 0.03, ROW_COUNT)
    table = shift_signal(
        shift_signal(table, "vibration", 12, start=800), "vibration", -12, start=870
    )
    table["current"][rng.random(ROW_COUNT) < 0.03] = np.nan
    table["oil"][1060:1160] = table["oil"][1060]
    return table


def feed_in_batches(tables, boundaries, times=None, **group):
    harness = EngineHarness(signals={"vibration": {"high": 2.4}}, **group)
    for start, stop in zip([0, *boundaries], [*boundaries, ROW_COUNT], strict=True):
        blocks = [
            create_readings(
                slice_rows(table, start, stop), (times or {}).get(name, TIME)[start:stop], name
            )
            for name, table in tables.items()
        ]
        harness.call_engine(Engine.feed_readings, blocks)
    return harness


def draw_boundaries(seed, count):
    return np.unique(np.random.default_rng(seed).integers(1, ROW_COUNT, count)).tolist()


@pytest.mark.parametrize(("seed", "boundary_count"), [(0, 5), (1, 60), (2, 3000)])
@pytest.mark.parametrize(
    "group", [{}, {"running": {"signal": "flow", "above": 40, "settle": "1m"}}]
)
def test_batching_does_not_change_scores(seed, boundary_count, group):
    tables, group = {"pump": generate_eventful_table(seed)}, group | {"baseline": {"learn": 250}}
    single_batch = feed_in_batches(tables, [], **group)
    assert single_batch.get_raised_alarms()
    assert_same_scores(
        single_batch, feed_in_batches(tables, draw_boundaries(seed, boundary_count), **group)
    )


@pytest.mark.parametrize("seed", range(2))
def test_other_assets_of_any_width_do_not_change_scores(seed):
    rng, tables = np.random.default_rng(seed), {}
    for width in 1, 2, 3, 7, 9, 12:
        tables[f"w{width}"] = {f"s{j}": rng.normal(j, 1, ROW_COUNT) for j in range(width)}
        tables[f"w{width}"]["s0"][900:] += 15
    tables |= {
        "pump": generate_eventful_table(seed),
        "twin": generate_eventful_table(seed + 10),
        "plain": generate_healthy(ROW_COUNT),
    }
    boundaries, group = draw_boundaries(seed, 40), {"baseline": {"refit_every": 400}}
    together = feed_in_batches(tables, boundaries, **group)
    assert len(together.engine._registry.tables) < 5
    for name in "w3", "w9", "pump", "plain":
        assert_same_scores(
            feed_in_batches({name: tables[name]}, boundaries, **group), together, f"g/{name}"
        )
    assert together.restart().get_active_alarms("g/w9") == {"anomaly": "s0"}


def test_assets_may_interleave_in_one_table():
    tables = {"pump": generate_eventful_table(0), "twin": generate_eventful_table(1)}
    values = np.stack([np.column_stack(list(table.values())) for table in tables.values()], axis=1)
    asset_index, signals = np.tile([0, 1], ROW_COUNT), tuple(tables["pump"])
    block = Readings(
        "g", signals, list(tables), asset_index, TIME.repeat(2), values.reshape(2 * ROW_COUNT, -1)
    )
    mixed = EngineHarness(signals={"vibration": {"high": 2.4}})
    mixed.call_engine(Engine.feed_readings, [block])
    assert_same_scores(feed_in_batches({"twin": tables["twin"]}, []), mixed, "g/twin")


def test_assets_with_different_signal_orders_may_share_a_table():
    harness, tables = (
        EngineHarness(),
        {
            "pump": generate_healthy(ROW_COUNT),
            "twin": shift_signal(generate_healthy(ROW_COUNT, 1), "flow", 9, 1200),
        },
    )
    harness.call_engine(
        Engine.feed_readings,
        [
            create_readings(
                slice_rows(dict(reversed(tables["twin"].items())), 0, 1), TIME[:1], "twin"
            )
        ],
    )
    values = np.concatenate(
        [np.column_stack(list(table.values()))[1:] for table in tables.values()]
    )
    asset_index, time = np.repeat([0, 1], ROW_COUNT - 1), np.tile(TIME[1:], 2)
    harness.call_engine(
        Engine.feed_readings,
        [Readings("g", tuple(tables["pump"]), list(tables), asset_index, time, values)],
    )
    assert not harness.get_active_alarms() and harness.get_active_alarms("g/twin") == {
        "anomaly": "flow"
    }
    assert len(harness.events) == 1


def test_a_growing_fleet_loses_no_reading_of_a_baseline():
    alone, with_fleet = EngineHarness().feed_rows(300), EngineHarness().feed_rows(300)
    names, values = [f"m{i}" for i in range(800)], np.ones((800, 4))
    block = Readings(
        "g", tuple(generate_healthy(1)), names, np.arange(800), np.full(800, START_TIME), values
    )
    with_fleet.call_engine(Engine.feed_readings, [block])
    for harness in alone, with_fleet:
        harness.feed_table(harness.generate_healthy(700), batch_size=9)
    assert_same_scores(alone, with_fleet)


def generate_degenerate_tables():
    rng, table = np.random.default_rng(0), generate_healthy(ROW_COUNT, 9)
    is_late = np.arange(ROW_COUNT) > LEARN_ROWS + 100
    changes = {
        "constant": lambda x: 0 * x + 5,
        "zero": lambda x: 0 * x,
        "near 1e9": lambda x: x + 1e9,
        "1e300": lambda x: x * 1e300,
        "1e-300": lambda x: x * 1e-300,
        "1e300 later": lambda x: np.where(is_late, x * 1e300, x),
        "1e300 at first": lambda x: np.where(is_late, x, x * 1e300),
        "both extremes": lambda x: rng.choice([-1.7e308, 1.7e308, 1], ROW_COUNT),
        "all NaN": lambda x: x * np.nan,
        "NaN later": lambda x: np.where(is_late, np.nan, x),
        "infinite": lambda x: np.where(rng.random(ROW_COUNT) < 0.5, np.inf, x),
    }
    tables = {name: {s: change(x) for s, x in table.items()} for name, change in changes.items()}
    return tables | {"one signal": {"flow": table["flow"]}}


DEGENERATE_TIMES = {
    "equal": np.full(ROW_COUNT, START_TIME),
    "backward": TIME[::-1],
    "shuffled": np.random.default_rng(0).permutation(TIME),
    "huge intervals": np.arange(ROW_COUNT) * 1e300,
}


@pytest.mark.parametrize("method", ["fences", "plain"])
@pytest.mark.parametrize("case", [*generate_degenerate_tables(), *DEGENERATE_TIMES])
def test_degenerate_data_causes_no_error_and_does_not_affect_other_assets(case, method):
    pump, boundaries = (
        shift_signal(generate_healthy(ROW_COUNT), "flow", 10, start=1200),
        draw_boundaries(0, 12),
    )
    group = {"detector": {"method": method}, "baseline": {"refit_every": "1h"}}
    tables = {
        "odd": generate_degenerate_tables().get(case, generate_healthy(ROW_COUNT, 9)),
        "pump": pump,
    }
    harness = feed_in_batches(
        tables, boundaries, {"odd": DEGENERATE_TIMES.get(case, TIME)}, **group
    )
    assert_same_scores(feed_in_batches({"pump": pump}, boundaries, **group), harness)
    assert harness.get_active_alarms(PUMP)["anomaly"] == "flow"
    assert len(harness.get_states("g/odd")) == ROW_COUNT
    assert not [fit.reason for fit in harness.fits if "Error" in fit.reason]
    assert harness.restart().engine.get_detail("g/odd", harness.now).signals


def test_values_near_1e9_keep_their_precision():
    table = {
        signal: x + 1e9
        for signal, x in shift_signal(generate_healthy(900), "flow", 8, start=870).items()
    }
    harness = EngineHarness().feed_table(table)
    assert (
        harness.get_active_alarms() == {"anomaly": "flow"}
        and not harness.get_score_column("kinds")[:870].any()
    )
