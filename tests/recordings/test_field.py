"""A subset of bench/field.py."""

from collections import Counter

import numpy as np
import pytest

from bench.field import EVENTS, FALSE_ALARMS, INJECTED, TIME_IN_ALARM, list_recording_checks
from bench.field_data import (
    DAY_SECONDS,
    FieldRecording,
    compute_totals,
    count_alarms,
    find_recordings,
    load_recording,
    score_with_injection,
)
from bench.field_live import compare_with_daemon
from bench.parts import list_misses
from bench.recordings import Alarms

ROW_LIMITS = {"bearing-3": None, "water-network": None, "waterworks": 40 * 24 * 60}
FULL_EVENT_COUNT = 151


@pytest.fixture
def paths(recordings):
    return find_recordings(recordings)


def test_the_field_targets_are_met_on_a_subset(paths):
    counts = {
        name: score_with_injection(load_recording(paths[name]).select_rows(slice(limit)), seed=0)
        for name, limit in ROW_LIMITS.items()
    }
    totals = compute_totals(counts.values())
    events = EVENTS._replace(minimum=round(EVENTS.minimum / FULL_EVENT_COUNT * totals["events"]))
    checks = [(target, totals) for target in (FALSE_ALARMS, TIME_IN_ALARM, events, INJECTED)]
    assert list_misses(checks + list_recording_checks(counts)) == []


def test_the_daemon_behind_mosquitto_has_the_alarms_of_replay(paths, tmp_path):
    recording = load_recording(paths["bearing-3"])
    last_days = recording.select_rows(slice(-recording.count_rows(16 * DAY_SECONDS), None))
    result = compare_with_daemon(last_days, tmp_path)
    assert result.fit_count >= 10
    assert Counter(event.type for event in result.expected).keys() >= {"raised", "escalated"}
    assert result.actual == result.expected


def test_only_evaluated_rows_count_and_an_already_active_alarm_is_no_detection():
    hours = np.arange(20 * 24)
    label = np.zeros(len(hours))
    label[[50, 200, 300]], label[400:410] = 1, np.nan
    time = np.datetime64("2026-01-01") + hours * np.timedelta64(1, "h")
    recording = FieldRecording("asset", time, (), np.zeros((len(hours), 0)), label)
    active, raised = np.zeros((2, len(hours)), bool)
    active[190:210] = active[302] = active[405] = True
    # In the warm-up, before an event, an escalation, just after an event, and in unlabelled rows.
    raised[[50, 190, 208, 302, 405]] = True
    alarms, month_rows = Alarms(active, raised), 30 * 24
    assert count_alarms(recording, alarms, alarms, [(195, 205), (205, 215)]) == {
        "months": (13 * 24 - 10 - 2 * 4) / month_rows,
        "months_in_alarm": (20 - 4) / month_rows,
        "false_alarms": 2,
        "events": 2,
        "events_detected": 1,
        "injected": 2,
        "injected_detected": 1,
    }
