import random
from math import inf, nan

import pytest

from ocsvm_monitor.daemon.web.timeline import SLOT_COUNT, SLOT_SECONDS, Timeline
from tests.daemon.web.views import create_scores

START_TIME = 1_800_000_000.0


def get_filled_slots(timeline, name, span="15m"):
    trace = timeline.get_traces(name)[span]
    slots = enumerate(trace.severity)
    return {trace.start + slot * trace.step: value for slot, value in slots if value is not None}


@pytest.mark.parametrize("seed", range(5))
def test_each_slot_holds_the_maximum_severity_for_any_batching(seed):
    rng = random.Random(seed)
    timeline, rows, time = Timeline(), [], START_TIME
    for _ in range(250):
        batch = []
        for _ in range(rng.randrange(20)):
            time += rng.choices([0.5, 7, 400, 50_000], [200, 50, 5, 1])[0]
            batch.append((f"g/{rng.randrange(40)}", time, rng.randrange(1000) / 2))
        timeline.add_scores(create_scores(sorted(batch)))
        rows += batch
        if rng.random() < 0.1 * seed:
            timeline.get_traces("g/0")
    for name in {row[0] for row in rows}:
        asset_rows = [row for row in rows if row[0] == name]
        for span, slot_seconds in SLOT_SECONDS.items():
            expected = {}
            for _, time, severity in asset_rows:
                if time // slot_seconds > asset_rows[-1][1] // slot_seconds - SLOT_COUNT:
                    slot = time // slot_seconds * slot_seconds
                    expected[slot] = max(severity, expected.get(slot, 0))
            assert get_filled_slots(timeline, name, span) == expected


def test_unscored_readings_are_skipped_and_infinity_is_clipped():
    timeline = Timeline()
    timeline.add_scores(
        create_scores(
            [("g/new", START_TIME, nan), ("g/a", START_TIME, inf), ("g/a", START_TIME + 5, nan)]
        )
    )
    assert timeline.get_traces("g/new") == timeline.get_traces("g/unknown") == {}
    assert 1e38 < get_filled_slots(timeline, "g/a")[START_TIME] < inf


@pytest.mark.parametrize("wrong_time", [0.0, START_TIME + 1e9])
def test_the_timeline_recovers_from_a_wrong_clock(wrong_time):
    timeline = Timeline()
    for time, severity in [(wrong_time, 9.0), (START_TIME, 1.0)]:
        timeline.add_scores(create_scores([("g/a", time, severity)]))
        assert get_filled_slots(timeline, "g/a") == {time: severity}


def test_a_trace_follows_a_rename_and_is_removed_with_its_asset():
    timeline = Timeline()
    timeline.add_scores(create_scores([("g/a", START_TIME, 1.0), ("g/b", START_TIME, 2.0)]))
    timeline.rename_asset("g/a", "g/c")
    timeline.remove_asset("g/b")
    timeline.add_scores(create_scores([("g/d", START_TIME + 5, 3.0), ("g/e", START_TIME, 4.0)]))
    assert timeline.get_traces("g/a") == timeline.get_traces("g/b") == {}
    assert [get_filled_slots(timeline, f"g/{name}") for name in "cde"] == [
        {START_TIME: 1.0},
        {START_TIME + 5: 3.0},
        {START_TIME: 4.0},
    ]
