"""In the engine, only alarms/transitions.py changes alarm state."""

import ast
import re
from pathlib import Path

import pytest

from ocsvm_monitor.engine.alarms import transitions

TRANSITIONS_PATH = Path(transitions.__file__)
ALARM_STATE = re.compile(
    r"(asset\.alarms|[\w.]*alarms\.active|[\w.]*\.(latches|deviations|totals|escalations|cleared))"
    r"(\[.*])?"
)
MUTATING_METHODS = {"append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}


def find_alarm_state_writes(source):
    targets = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                targets.append(node)
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                targets.append(node)
            case ast.Call(func=ast.Attribute(value=target, attr=name)) if name in MUTATING_METHODS:
                targets.append(target)
    return list(filter(ALARM_STATE.fullmatch, map(ast.unparse, targets)))


def test_only_transitions_changes_alarm_state():
    paths = TRANSITIONS_PATH.parents[1].rglob("*.py")
    writers = [path for path in paths if find_alarm_state_writes(path.read_text())]
    assert writers == [TRANSITIONS_PATH]


@pytest.mark.parametrize(
    "source",
    [
        "asset.alarms = state",
        "alarms.active[kind] = alarm",
        "del asset.alarms.active[kind]",
        "alarms.deviations.append(deviation)",
        "history.totals[0] += 1",
    ],
)
def test_a_write_is_detected(source):
    assert find_alarm_state_writes(source)
