"""Messages with every signal: each is one reading, emitted immediately at any batch size."""

import math
import random

import pytest

from ocsvm_monitor.alignment import fast_path
from tests.alignment.harness import NOW, YEAR_2020, AlignerHarness, Message, create_series

BATCH_SIZES = [1, 7, 40, None]


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
@pytest.mark.parametrize(
    "timing",
    [
        {},
        {"arrival_interval": 0.0001},
        {"arrival_interval": 0.0, "step": 300},
        {"arrival_interval": 0.001, "start": YEAR_2020},
        {"arrival_interval": 300, "step": 300},
        {"arrival_interval": 0.0002, "step": 0.0002},
        {"has_timestamp": False},
        {"has_timestamp": False, "arrival_interval": 0.0},
    ],
    ids=str,
)
def test_each_message_becomes_one_reading(timing, batch_size):
    messages = create_series(200, **timing)
    harness = AlignerHarness().feed(messages, batch_size)
    assert harness.rows == [
        (
            message.arrival_time if math.isnan(message.timestamp) else message.timestamp,
            message.values,
            set(),
        )
        for message in messages
    ]
    assert not harness.drops


def test_first_message_is_emitted_immediately():
    assert len(AlignerHarness().feed(create_series(1)).rows) == 1


def test_equal_values_without_timestamp_are_distinct_readings():
    assert len(AlignerHarness().feed([Message({"a": 1, "b": 2})] * 50, 20).rows) == 50


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
def test_coarse_timestamp_keeps_distinct_readings_and_drops_repeats(batch_size):
    messages = [
        message._replace(timestamp=math.floor(message.timestamp))
        for message in create_series(100, step=0.1, arrival_interval=0.1)
    ]
    harness = AlignerHarness().feed(messages[:56] + messages[52:], batch_size)
    assert [row.values for row in harness.rows] == [message.values for message in messages]
    assert harness.drops == {"repeat": 4}


def test_key_order_does_not_change_readings():
    messages = create_series(30)
    messages[20] = messages[20]._replace(values=dict(reversed(messages[20].values.items())))
    assert AlignerHarness().feed(messages, 15).rows == AlignerHarness().feed(create_series(30)).rows


def test_nan_value_is_missing_and_not_held():
    messages = create_series(3)
    messages[1].values["b"] = math.nan
    assert AlignerHarness().feed(messages).get_column("b") == [0.5, None, 2.5]


@pytest.mark.parametrize("last_value", [0.0, 7.5])
def test_absent_key_becomes_missing_and_can_recover(last_value):
    messages = create_series(100)
    messages[39].values["c"] = last_value
    for message in messages[40:80]:
        del message.values["c"]
    harness = AlignerHarness().feed_real_time(messages)
    assert harness.get_column("a") == [message.values["a"] for message in messages]
    assert harness.rows[40].held == {"c"}
    assert harness.get_column("c")[46:80] == [None] * 34
    assert harness.rows[80].values == messages[80].values


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
def test_new_key_is_added(batch_size):
    messages = create_series(60)
    for message in messages[30:]:
        message.values["d"] = 4.0
    assert [row.values for row in AlignerHarness().feed(messages, batch_size).rows] == [
        message.values for message in messages
    ]


def test_partial_updates_hold_the_other_values():
    updates = [{"a": 1, "b": 2, "c": 3}, {"b": 4}, {"a": 5, "c": 6}]
    harness = (
        AlignerHarness()
        .feed_real_time([Message(values, NOW + 20 * index) for index, values in enumerate(updates)])
        .advance_time(2)
    )
    assert [(row.values, row.held) for row in harness.rows[1:]] == [
        ({"a": 1, "b": 4, "c": 3}, {"a", "c"}),
        ({"a": 5, "b": 4, "c": 6}, {"b"}),
    ]


def create_irregular_traffic(seed):
    rng = random.Random(seed)
    messages = []
    for asset in map(str, range(12)):
        regular_messages = create_series(
            150, has_timestamp=rng.random() < 0.7, start=rng.choice([NOW, YEAR_2020])
        )
        for message in regular_messages:
            message = message._replace(asset=asset)
            if rng.random() < 0.97:
                messages.append(message)
                continue
            messages += rng.choice(
                [
                    [],
                    [message, message],
                    [message._replace(timestamp=message.timestamp - 5)],
                    [message._replace(timestamp=4e9)],
                    [message._replace(timestamp=math.nan)],
                    [message._replace(flags="retained")],
                    [message._replace(values={}, flags="ended")],
                    [message._replace(values={"a": 1.0})],
                ]
            )
    return sorted(messages, key=lambda message: message.arrival_time)


@pytest.mark.parametrize("seed", range(10))
def test_fast_path_and_batching_do_not_change_readings(seed, monkeypatch):
    messages = create_irregular_traffic(seed)
    results = []
    feed = fast_path._SlotTable.feed
    monkeypatch.setattr(
        fast_path._SlotTable, "feed", lambda *args: results.append(feed(*args)) or results[-1]
    )
    batched = [AlignerHarness().feed(messages, batch_size).flush() for batch_size in (20, 100)]
    assert sum(result is not None for result in results) > 20
    monkeypatch.setattr(fast_path, "MIN_FAST_PATH_ROWS", math.inf)
    unbatched = AlignerHarness().feed(messages, 1).flush()
    for harness in batched:
        assert harness.by_asset == unbatched.by_asset
        assert harness.drops == unbatched.drops
