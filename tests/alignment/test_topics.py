"""One topic per signal: polling rounds, mixed rates, on-change signals and dropouts."""

import math
import random

import pytest

from tests.alignment.harness import (
    NOW,
    SIGNAL_TOPIC,
    YEAR_2020,
    AlignerHarness,
    Message,
    create_series,
    split_by_signal,
)


def sort_by_arrival(messages):
    return sorted(messages, key=lambda message: message.arrival_time)


def stagger_signals(messages, seconds):
    """Delay each signal by `seconds` relative to the previous signal."""
    return [
        message._replace(
            arrival_time=message.arrival_time + index % 3 * seconds,
            timestamp=message.timestamp + index % 3 * seconds,
        )
        for index, message in enumerate(split_by_signal(messages))
    ]


def assert_rows_match(rows, objects):
    assert [(row.values, row.held) for row in rows] == [
        (message.values, set()) for message in objects
    ]


@pytest.mark.parametrize("batch_size", [1, 5, 64, None])
@pytest.mark.parametrize("has_timestamp", [True, False])
@pytest.mark.parametrize("arrival_interval", [0.0, 0.0003, 0.1, 1.0, 300.0])
def test_separate_topics_are_reassembled_into_objects(arrival_interval, has_timestamp, batch_size):
    objects = create_series(
        100, start=YEAR_2020, arrival_interval=arrival_interval, has_timestamp=has_timestamp
    )
    assert_rows_match(
        AlignerHarness(SIGNAL_TOPIC)
        .feed(split_by_signal(objects), batch_size)
        .advance_time(1.1)
        .rows,
        objects,
    )


@pytest.mark.parametrize("has_timestamp", [True, False])
def test_full_round_is_emitted_immediately(has_timestamp):
    assert (
        len(
            AlignerHarness(SIGNAL_TOPIC)
            .feed_real_time(split_by_signal(create_series(10, has_timestamp=has_timestamp)))
            .rows
        )
        == 10
    )


@pytest.mark.parametrize("has_timestamp", [True, False])
def test_order_within_round_does_not_change_readings(has_timestamp):
    rng = random.Random(0)
    objects = create_series(100, arrival_interval=0.001, has_timestamp=has_timestamp)
    messages = [
        message
        for full_message in objects
        for message in rng.sample(split_by_signal([full_message]), 3)
    ]
    assert_rows_match(
        AlignerHarness(SIGNAL_TOPIC).feed(messages, 10).advance_time(1.1).rows, objects
    )


@pytest.mark.parametrize("has_timestamp", [True, False])
@pytest.mark.parametrize(("period", "gap"), [(1, 0.01), (1, 0.3), (10, 3), (300, 0.7)])
def test_round_robin_polled_signals_are_aligned(period, gap, has_timestamp):
    objects = create_series(80, step=period, arrival_interval=period, has_timestamp=has_timestamp)
    rows = AlignerHarness(SIGNAL_TOPIC).feed_real_time(stagger_signals(objects, gap)).rows
    assert not any(row.held for row in rows[-50:])
    assert [row.values["a"] for row in rows[-50:]] == [
        message.values["a"] for message in objects[-50:]
    ]


@pytest.mark.parametrize("has_timestamp", [True, False])
@pytest.mark.parametrize("lost_index", [0, 60, 61, 62])
def test_lost_message_does_not_shift_later_rounds(lost_index, has_timestamp):
    objects = create_series(60, step=0.5, arrival_interval=0.5, has_timestamp=has_timestamp)
    messages = stagger_signals(objects, 0.002)
    del messages[lost_index]
    assert_rows_match(
        AlignerHarness(SIGNAL_TOPIC).feed_real_time(messages).rows[-38:], objects[-38:]
    )


def test_delivery_stall_does_not_split_round():
    objects = create_series(60, arrival_interval=0.2, has_timestamp=False)
    messages = split_by_signal(objects)
    messages[91:] = [
        message._replace(arrival_time=message.arrival_time + 0.5) for message in messages[91:]
    ]
    assert_rows_match(AlignerHarness(SIGNAL_TOPIC).feed_real_time(messages).rows, objects)


def test_lagging_signal_is_aligned_by_timestamp():
    objects = create_series(200, step=0.1, arrival_interval=0.1)
    messages = [
        message._replace(arrival_time=message.arrival_time + 0.55 * ("b" in message.values))
        for message in split_by_signal(objects)
    ]
    assert_rows_match(
        AlignerHarness(SIGNAL_TOPIC).feed_real_time(sort_by_arrival(messages)).rows, objects
    )


def test_signals_buffered_separately_are_reordered():
    objects = create_series(200, start=YEAR_2020, arrival_interval=0.0)
    messages = sorted(
        split_by_signal(objects), key=lambda message: (message.timestamp // 20, *message.values)
    )
    assert_rows_match(
        AlignerHarness(SIGNAL_TOPIC).feed(messages, 16).advance_time(1.1).rows, objects
    )


@pytest.mark.parametrize("has_timestamp", [True, False])
@pytest.mark.parametrize("phase", [0.0, 0.01, 0.5])
def test_slow_signal_is_held_between_samples(phase, has_timestamp):
    objects = create_series(300, has_timestamp=has_timestamp)
    slow = [
        Message({"slow": index + 0.5}, message.arrival_time + phase, message.timestamp + phase)
        for index, message in enumerate(objects[::10])
    ]
    rows = (
        AlignerHarness(SIGNAL_TOPIC)
        .feed_real_time(sort_by_arrival(split_by_signal(objects) + slow))
        .advance_time(1)
        .rows[-250:]
    )
    assert [row.values["c"] - row.values["a"] for row in rows] == [0.5] * 250
    assert all(row.held <= {"slow"} and "slow" in row.values for row in rows)
    assert sum(not row.held for row in rows) == 25


def align_with_extra_signal(objects, values):
    """`values` maps the index of a round to the value of the extra signal `x` in it."""
    for index, value in values.items():
        objects[index].values["x"] = value
    return AlignerHarness(SIGNAL_TOPIC).feed_real_time(split_by_signal(objects)).advance_time(2)


@pytest.mark.parametrize(
    "values",
    [
        {0: 5},
        {index**2: index + 1 for index in range(15)},
        {index: 50 - index for index in range(51)},
    ],
    ids=["a setpoint", "uneven changes", "a drive that stops"],
)
def test_unchanged_on_change_signal_stays_held(values):
    last = align_with_extra_signal(create_series(2000, has_timestamp=False), values).rows[-1]
    assert (last.values["x"], last.held) == (values[max(values)], {"x"})


@pytest.mark.parametrize(
    ("values", "missing_from_index"),
    [
        ({index: index + 0.1 for index in range(100)}, 125),
        (dict.fromkeys(range(100), 0), 110),
        (dict.fromkeys(range(0, 200, 10), 3), 250),
    ],
    ids=["noisy", "constant", "slow"],
)
def test_periodic_signal_that_stops_becomes_missing(values, missing_from_index):
    harness = align_with_extra_signal(create_series(300, has_timestamp=False), values)
    assert None not in harness.get_column("x")[: max(values) + 3]
    assert set(harness.get_column("x")[missing_from_index:]) == {None}
    assert len(harness.rows) == 300


def test_second_dropout_is_detected_after_recovery():
    harness = align_with_extra_signal(
        create_series(600), {index: index + 0.1 for index in [*range(100), *range(400, 500)]}
    )
    value_by_time = {row.time - NOW: row.values.get("x") for row in harness.rows}
    assert [value_by_time[300], value_by_time[450], value_by_time[550]] == [None, 450.1, None]


def test_asset_outage_is_not_a_signal_dropout():
    objects = create_series(50) + create_series(50, first=100_000)
    assert_rows_match(
        AlignerHarness(SIGNAL_TOPIC).feed_real_time(split_by_signal(objects)).rows, objects
    )


def test_resent_sample_is_held_and_is_not_a_dropout():
    messages = split_by_signal(create_series(200))
    last = messages[3 * 50 + 2]
    messages = [
        last._replace(arrival_time=message.arrival_time)
        if "c" in message.values and message.timestamp > last.timestamp
        else message
        for message in messages
    ]
    harness = AlignerHarness(SIGNAL_TOPIC).feed_real_time(messages).advance_time(2)
    assert len(harness.rows) == 200
    assert (harness.rows[-1].values["c"], harness.rows[-1].held) == (50.75, {"c"})


def test_dropout_delays_other_signals_by_at_most_one_second():
    messages = split_by_signal(create_series(115, step=0.1, arrival_interval=0.1))
    harness = AlignerHarness(SIGNAL_TOPIC).feed_real_time(
        [
            message
            for message in messages
            if "c" not in message.values or message.timestamp < NOW + 10
        ]
    )
    assert len(harness.rows) >= 103


@pytest.mark.parametrize("seed", range(20))
def test_random_traffic_emits_each_sample_exactly_once(seed):
    rng = random.Random(seed)
    time, messages = NOW, []
    for index in range(400):
        time += rng.choice([0.0, 0.01, 0.2, 1.0, 30.0])
        values = dict.fromkeys(rng.sample("abcde", rng.randint(1, 3)), index + 1)
        messages.append(Message(values, time, time if seed % 2 else math.nan))
    rows = AlignerHarness(SIGNAL_TOPIC).feed(messages, rng.choice([1, 9, 100])).flush().rows
    for signal in "abcde":
        fresh = [
            row.values[signal] for row in rows if signal in row.values and signal not in row.held
        ]
        assert fresh == [message.values[signal] for message in messages if signal in message.values]


def test_old_gaps_expire():
    indices = [index for index in range(3000) if index > 300 or index % 100 < 85]
    harness = align_with_extra_signal(create_series(3030), {index: index + 1 for index in indices})
    assert harness.aligner.get_value_ages("g/p") == {"a": 0, "b": 0, "c": 0, "x": 30}
    harness.feed_real_time(split_by_signal(create_series(150, first=3030)))
    assert harness.get_column("x")[-1] is None
