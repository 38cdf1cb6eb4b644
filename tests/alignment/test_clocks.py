"""Late and repeated samples, and clocks that are wrong."""

import math

import numpy as np
import pytest

from ocsvm_monitor.alignment.timestamp import Timestamp
from tests.alignment.harness import (
    NOW,
    OBJECT_TOPIC,
    SIGNAL_TOPIC,
    YEAR_2020,
    AlignerHarness,
    create_series,
    create_tables,
    split_by_signal,
)

YEAR_SECONDS = 365 * 86400.0


@pytest.fixture(params=[OBJECT_TOPIC, SIGNAL_TOPIC])
def align(request):
    def align(messages):
        sent = split_by_signal(messages) if request.param == SIGNAL_TOPIC else messages
        return AlignerHarness(request.param).feed(sent, 30).flush()

    return align


def shift_timestamps(messages, seconds):
    return [message._replace(timestamp=message.timestamp + seconds) for message in messages]


def get_message_indices(harness):
    assert not any(row.held for row in harness.rows)
    return [int(value) for value in harness.get_column("a")]


def test_late_sample_is_dropped_and_counted(align):
    messages = create_series(60)
    messages.insert(45, messages.pop(40)._replace(arrival_time=NOW + 45))
    harness = align(messages)
    assert get_message_indices(harness) == [index for index in range(60) if index != 40]
    assert set(harness.drops) == {"late"}


def test_redelivered_burst_is_deduplicated(align):
    messages = create_series(300)
    redelivered = [message._replace(arrival_time=NOW + 199.5) for message in messages[100:200]]
    assert get_message_indices(align(messages[:200] + redelivered + messages[200:])) == list(
        range(300)
    )


@pytest.mark.parametrize("position", [0, 1, 50])
@pytest.mark.parametrize("lead_seconds", [30 * YEAR_SECONDS, 2 * 86400.0, 1e18])
@pytest.mark.parametrize(
    "timing", [{}, {"arrival_interval": 0.001}, {"arrival_interval": 0.001, "start": YEAR_2020}]
)
def test_single_future_timestamp_drops_no_readings(align, timing, lead_seconds, position):
    messages = create_series(100, **timing)
    messages[position] = shift_timestamps([messages[position]], lead_seconds)[0]
    harness = align(messages)
    assert get_message_indices(harness) == list(range(100))
    assert np.diff([row.time for row in harness.rows[position + 5 :]]) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("lead_seconds", [5, 45, 1800])
def test_time_recovers_from_timestamp_slightly_ahead(align, lead_seconds):
    messages = create_series(200)
    messages[50] = shift_timestamps([messages[50]], lead_seconds)[0]
    harness = align(messages)
    assert len(harness.rows) >= 197
    assert harness.rows[-1].time == pytest.approx(messages[-1].timestamp)


@pytest.mark.parametrize("start", [0.0, 131.0, NOW + 7200, NOW + 50 * YEAR_SECONDS])
def test_implausible_timestamps_are_offset_to_arrival_time(align, start):
    harness = align(create_series(50, start=start))
    assert [row.time for row in harness.rows] == pytest.approx(NOW + np.arange(50), abs=0.01, rel=0)


def test_temporary_clock_reset_to_1970_keeps_time_continuous(align):
    messages = create_series(150)
    messages[50:100] = shift_timestamps(messages[50:100], -NOW)
    harness = align(messages)
    assert [row.time for row in harness.rows] == [message.arrival_time for message in messages]


@pytest.mark.parametrize("step_seconds", [30, 3600, YEAR_SECONDS])
def test_permanent_backward_step_drops_two_readings(align, step_seconds):
    messages = create_series(150)
    harness = align(messages[:50] + shift_timestamps(messages[50:], -step_seconds))
    assert get_message_indices(harness) == [index for index in range(150) if index not in (50, 51)]
    assert harness.rows[-1].time == NOW + 149


def test_large_backward_step_is_detected_in_burst(align):
    messages = create_series(300, start=YEAR_2020, arrival_interval=0.001)
    assert get_message_indices(
        align(messages[:100] + shift_timestamps(messages[100:], -YEAR_SECONDS))
    )[-150:] == list(range(150, 300))


def test_long_gap_in_recording_is_preserved(align):
    messages = create_series(100, start=YEAR_2020, arrival_interval=0.001)
    messages[50:] = shift_timestamps(messages[50:], 2 * 86400)
    assert [row.time for row in align(messages).rows] == [message.timestamp for message in messages]


def test_frozen_clock_falls_back_to_arrival_time(align):
    harness = align(create_series(600, step=0))
    assert len(harness.rows) == 600
    assert harness.rows[-1].time == NOW + 599


def test_missing_timestamp_is_estimated_on_recording_timeline(align):
    messages = create_series(50, start=YEAR_2020)
    messages[20] = messages[20]._replace(timestamp=math.nan)
    assert [row.time for row in align(messages).rows] == [YEAR_2020 + index for index in range(50)]


def test_timestamps_are_trusted_while_host_clock_is_unset(align):
    messages = [
        message._replace(arrival_time=message.arrival_time - NOW) for message in create_series(50)
    ]
    assert [row.time for row in align(messages).rows] == [message.timestamp for message in messages]


def test_backward_step_of_host_clock_drops_no_readings(align):
    messages = create_series(100, has_timestamp=False)
    messages[50:] = [
        message._replace(arrival_time=message.arrival_time - 20) for message in messages[50:]
    ]
    harness = align(messages)
    assert get_message_indices(harness) == list(range(100))
    assert harness.rows[-1].time == messages[-1].arrival_time


@pytest.mark.parametrize("clock_offset", [0, -7200])
@pytest.mark.parametrize("live_count", [1, 20])
@pytest.mark.parametrize("backfill_per_second", [1, 5, 100, 1000])
def test_backfill_after_live_readings_is_dropped(
    align, clock_offset, live_count, backfill_per_second
):
    messages = create_series(11_100, start=NOW + clock_offset)
    live = messages[:100] + messages[10_900 : 10_900 + live_count] + messages[11_000:]
    start_time = NOW + 10_899.5 + live_count
    backfill = [
        message._replace(arrival_time=start_time + index / backfill_per_second)
        for index, message in enumerate(messages[100:400])
    ]
    harness = align(sorted(live + backfill, key=lambda message: message.arrival_time))
    assert [row.time for row in harness.rows] == [message.timestamp for message in live]
    assert set(harness.drops) == {"late"}


def test_backfill_from_before_first_reading_is_dropped(align):
    backfill = create_series(500, start=NOW - 10_800, arrival_interval=0.001)
    assert len(align(create_series(1) + backfill + create_series(9, first=1)).rows) == 10


@pytest.mark.parametrize("uptime_milliseconds", [5_000, 400_000_000, 3_000_000_000])
def test_uptime_in_milliseconds_is_replaced_by_arrival_time(align, uptime_milliseconds):
    harness = align(create_series(600, start=uptime_milliseconds, step=1000))
    assert harness.rows[-1].time - harness.rows[10].time <= 600
    assert harness.rows[-1].time == pytest.approx(NOW + 599, abs=5000, rel=0)
    assert set(harness.aligner.take_wrong_clock_assets()) == {"g/p"}


def test_recording_at_1000_times_real_time_keeps_timestamps(align):
    messages = create_series(700, start=YEAR_2020, step=10, arrival_interval=0.01)
    assert align(messages).rows[-1].time == messages[-1].timestamp


@pytest.mark.parametrize("jump_seconds", [YEAR_SECONDS, -YEAR_SECONDS, 3600])
@pytest.mark.parametrize("duration_seconds", [3, 1000])
def test_host_clock_jump_is_accepted_only_if_it_persists(jump_seconds, duration_seconds):
    aligner, times = AlignerHarness().aligner, []
    for index, message in enumerate(create_series(700, has_timestamp=False)):
        wall = message.arrival_time + jump_seconds * (50 <= index < 50 + duration_seconds)
        tables = list(create_tables([message._replace(arrival_time=wall)]))
        times += [readings.time[0] for readings in aligner.feed(tables, Timestamp(wall, index))]
    assert times[:650] == list(NOW + np.arange(650))
    if duration_seconds == 3 or jump_seconds > 0:
        assert times[-1] == wall
