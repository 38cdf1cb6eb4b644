"""Readings, commands, reloads and restarts in any order."""

import contextlib
import random
from collections import Counter

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.training.job import run_fit
from ocsvm_monitor.errors import InputError
from tests.engine.harness import LEVELS, EngineHarness, drop_signals, shift_signal

ASSETS = ("a", "b", "c")
COMMON_CONFIG = {"baseline": {"learn": 150, "refit_every": 300}, "assets": {"a": {}}}
CONFIGS = [
    {},
    {"mode": {"signal": "recipe", "settle": "1m"}},
    {"running": {"signal": "flow", "above": 20}},
    {"signals": {"flow": {"high": 35}, "current": {"role": "context"}}},
    {"detector": {"method": "plain"}},
    {"ignore": ["vibration"], "alarm": {"on_delay": "1m", "off_delay": "1m"}},
]


def draw_table(harness, rng):
    count = rng.choice([1, 30, 200, 350])
    table, signal = harness.generate_healthy(count), rng.choice(list(LEVELS))
    table["recipe"] = [rng.choice("AAB")] * count
    extra = {f"x{j}": harness.generate_healthy(count)["flow"] for j in range(rng.randint(1, 9))}
    faults = [
        shift_signal(table, signal, rng.choice([-40, 12])),
        drop_signals(table, signal),
        table | {signal: np.full(count, 3.0)},
        extra | table,
    ]
    return rng.choice([table] * 5 + faults), count


def get_active_alarms(harness):
    statuses = harness.engine.get_statuses(harness.now)
    return {(status.asset, alarm.kind) for status in statuses for alarm in status.alarms}


@pytest.mark.parametrize("seed", range(12))
def test_no_reading_is_lost_and_events_match_the_active_alarms(seed):
    rng, fed_count, requests = random.Random(seed), 0, []
    harness = EngineHarness(
        inline_fits=seed % 2 == 0, **COMMON_CONFIG, **CONFIGS[seed // 2 % len(CONFIGS)]
    )
    for _ in range(150):
        asset, other, action = rng.choice(ASSETS), rng.choice(ASSETS), rng.random()
        if action < 0.55:
            table, count = draw_table(harness, rng)
            harness.feed_table(table, asset)
            fed_count += count
        elif action < 0.72:
            requests += filter(
                None, [harness.engine.take_fit_request(), harness.engine.take_fit_request()]
            )
            if requests:
                harness.call_engine(
                    Engine.install_fit, run_fit(requests.pop(rng.randrange(len(requests))))
                )
        elif action < 0.75:
            harness.configure(**COMMON_CONFIG, **rng.choice(CONFIGS))
        elif action < 0.8:
            harness.call_engine(Engine.flush)
            requests.clear()
            rng.choice([harness.crash, harness.restart])()
        else:
            with contextlib.suppress(InputError):
                run_random_command(harness, rng, f"g/{asset}", f"g/{other}")
        balances = Counter()
        for event in harness.events:
            if event.escalated_at is None:
                balances[event.asset, event.alarm.kind] += 1 if event.alarm.end is None else -1
        assert {key: count for key, count in balances.items() if count} == dict.fromkeys(
            get_active_alarms(harness), 1
        )
        for name in harness.engine.list_names():
            harness.engine.get_detail(name, harness.now)
    assert not [fit.reason for fit in harness.fits if "Error" in fit.reason]
    harness.call_engine(Engine.flush)
    assert sum(len(harness.get_states(name)) for name in harness.scores) == fed_count


def run_random_command(harness, rng, name, other):
    frequent = [Engine.mark_normal, Engine.rollback]
    rare = [Engine.relearn, Engine.forget, Engine.rename, Engine.import_model, Engine.shelve]
    method = rng.choice(frequent * 3 + rare)
    if method is Engine.import_model:
        return harness.call_engine(method, name, harness.engine.export_model(other))
    return harness.call_engine(
        method, name, *{Engine.rename: [other], Engine.shelve: [600]}.get(method, [])
    )
