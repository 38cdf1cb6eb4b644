"""Deferred scoring makes fewer passes, and reports each alarm in the same loop iteration."""

import contextlib
import random

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.pipeline.batcher import MAX_DELAY_SECONDS
from ocsvm_monitor.errors import InputError
from tests.engine.harness import (
    LEVELS,
    PUMP,
    EngineHarness,
    assert_same_scores,
    concatenate_tables,
    drop_signals,
    shift_signal,
    slice_rows,
)
from tests.engine.test_sequences import ASSETS, CONFIGS, run_random_command

NO_REFITS = {"baseline": {"refit_every": "never"}}


def list_events(harness):
    return [
        (event.asset, event.alarm.kind, event.alarm.start, event.alarm.end)
        for event in harness.events
    ]


def inject_fault(table, fault, start):
    count = len(table["flow"]) - start
    faulty = {
        "anomaly": shift_signal(slice_rows(table, start), "current", 40),
        "limit": slice_rows(table, start) | {"flow": np.full(count, 34.0)},
        "stuck": slice_rows(table, start) | {"temperature": np.full(count, 60.0)},
        "missing": slice_rows(table, start) | {"vibration": np.full(count, np.nan)},
    }[fault]
    return concatenate_tables(slice_rows(table, 0, start), faulty)


@pytest.mark.parametrize("start", [20, 21, 22])
@pytest.mark.parametrize("fault", ["anomaly", "limit", "stuck", "missing"])
def test_deferred_scoring_delays_no_alarm_transition(fault, start):
    group = NO_REFITS | {"signals": {"flow": {"high": 33.9}}}
    eager, deferred = (
        EngineHarness(period=0.2, defer_scoring=flag, **group).learn_baseline()
        for flag in (False, True)
    )
    table = concatenate_tables(
        inject_fault(eager.generate_healthy(100), fault, start), eager.generate_healthy(120)
    )
    batch_count = len(deferred.scores[PUMP])
    for row in range(220):
        for harness in (eager, deferred):
            harness.feed_table(slice_rows(table, row, row + 1))
        assert list_events(deferred) == list_events(eager)
    assert eager.get_raised_alarms() and eager.get_cleared_alarms()
    assert len(deferred.scores[PUMP]) - batch_count < 200
    deferred.call_engine(Engine.flush)
    assert_same_scores(eager, deferred)


def test_healthy_readings_are_deferred_until_one_could_raise_an_alarm():
    harness = EngineHarness(period=0.2, defer_scoring=True, **NO_REFITS).learn_baseline()
    batch_count = len(harness.scores[PUMP])
    harness.feed_table(harness.generate_healthy(9), batch_size=1)
    assert [len(part["time"]) for part in harness.scores[PUMP][batch_count:]] == [3, 3, 3]


def test_deferred_readings_are_scored_on_timeout_or_query():
    harness = EngineHarness(period=0.2, defer_scoring=True, **NO_REFITS).learn_baseline()
    count, scored = len(harness.get_states()), harness.get_status().scored_total
    assert len(harness.feed_rows(1).advance_time(MAX_DELAY_SECONDS - 0.1).get_states()) == count
    assert len(harness.advance_time(0.2).get_states()) == count + 1
    assert harness.feed_rows(1).get_status().scored_total == scored + 2
    assert (
        harness.feed_rows(1).engine.get_detail(PUMP, harness.now).status.scored_total == scored + 3
    )
    assert harness.feed_rows(1).restart().get_status().scored_total == scored + 4


@pytest.mark.parametrize("seed", range(6))
def test_deferred_readings_stay_with_their_assets_through_any_command(seed):
    def run_sequence(defer_scoring):
        rng, common = random.Random(seed), {"baseline": {"learn": 150, "refit_every": "never"}}
        harness = EngineHarness(period=0.2, defer_scoring=defer_scoring, **common)
        for _ in range(200):
            asset, other, action = rng.choice(ASSETS), rng.choice(ASSETS), rng.random()
            table = harness.generate_healthy(rng.choice([1, 1, 1, 1, 2, 90]))
            if action < 0.05:
                table |= {f"x{rng.randrange(12)}": table["flow"]}
            elif action < 0.1:
                table = drop_signals(table, rng.choice(list(LEVELS)))
            harness.feed_table(table, asset)
            if action > 0.98:
                harness.configure(**common, **rng.choice(CONFIGS[2:]))
            elif action > 0.88:
                with contextlib.suppress(InputError):
                    run_random_command(harness, rng, f"g/{rng.choice(ASSETS)}", f"g/{other}")
        harness.call_engine(Engine.flush)
        return harness

    eager, deferred = run_sequence(defer_scoring=False), run_sequence(defer_scoring=True)
    assert list_events(deferred) == list_events(eager)
    assert deferred.scores.keys() == eager.scores.keys()
    for name in eager.scores:
        assert_same_scores(eager, deferred, name)
