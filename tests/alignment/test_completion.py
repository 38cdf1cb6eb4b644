"""`reading.every` and `reading.trigger`."""

import random

import pytest

from ocsvm_monitor.alignment.timestamp import Timestamp
from tests.alignment.harness import (
    NOW,
    OBJECT_TOPIC,
    SIGNAL_TOPIC,
    YEAR_2020,
    AlignerHarness,
    Message,
    create_series,
    create_settings,
    split_by_signal,
)

EVERY = {"every": "10s"}
TRIGGER = {"trigger": "cycle"}


@pytest.mark.parametrize("batch_size", [1, 50, None])
@pytest.mark.parametrize(
    "timing", [{}, {"has_timestamp": False}, {"start": YEAR_2020, "arrival_interval": 0.001}]
)
@pytest.mark.parametrize("topic", [OBJECT_TOPIC, SIGNAL_TOPIC])
def test_every_samples_latest_values_at_fixed_interval(topic, timing, batch_size):
    objects = create_series(101, **timing)
    messages = split_by_signal(objects) if topic == SIGNAL_TOPIC else objects
    rows = AlignerHarness(topic, reading=EVERY).feed(messages, batch_size).advance_time(2).rows
    start = timing.get("start", NOW)
    assert rows == [(start + index, objects[index].values, set()) for index in range(0, 101, 10)]


def test_every_forward_fills_until_asset_is_stale():
    harness = AlignerHarness(SIGNAL_TOPIC, reading=EVERY, stale_after="1m")
    harness.feed_real_time([Message({"a": 1}, NOW + 1), Message({"b": 2}, NOW + 2)])
    harness.aligner.take_seen_assets()
    assert len(harness.advance_time(30).rows) == 3
    assert [row.held for row in harness.advance_time(3600).rows] == [set()] + [{"a", "b"}] * 5
    assert not harness.aligner.take_seen_assets()


def test_every_does_not_forward_fill_periodic_asset():
    assert (
        len(
            AlignerHarness(reading=EVERY).feed_real_time(create_series(201)).advance_time(3600).rows
        )
        == 21
    )


def test_every_stops_after_death_notification():
    harness = (
        AlignerHarness(SIGNAL_TOPIC, reading=EVERY)
        .feed_real_time([Message({"a": 1}, NOW + 1, flags="on_change")])
        .advance_time(100)
    )
    assert len(harness.rows) == 10
    assert len(harness.feed([Message({}, harness.now, flags="ended")]).advance_time(100).rows) == 10


@pytest.mark.parametrize("topic", [OBJECT_TOPIC, SIGNAL_TOPIC])
@pytest.mark.parametrize("arrival_interval", [0.0, 1.0])
def test_trigger_emits_one_reading_per_change(topic, arrival_interval):
    objects = create_series(50, arrival_interval=arrival_interval, has_timestamp=False)
    for index, message in enumerate(objects):
        message.values["cycle"] = 100 + index // 10
    messages = split_by_signal(objects) if topic == SIGNAL_TOPIC else objects
    rows = AlignerHarness(topic, reading=TRIGGER).feed_real_time(messages).advance_time(1).rows
    assert [row.values for row in rows] == [message.values for message in objects[::10]]


@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize("cycle", [lambda index: index, lambda index: 1], ids=["count", "pulse"])
def test_values_may_arrive_before_or_after_trigger(position, cycle):
    messages = []
    for index, full_message in enumerate(
        create_series(20, arrival_interval=5, has_timestamp=False)
    ):
        parts = split_by_signal([full_message])
        parts.insert(position, full_message._replace(values={"cycle": cycle(index)}))
        messages += parts
    harness = AlignerHarness(SIGNAL_TOPIC, reading=TRIGGER).feed_real_time(messages).advance_time(1)
    assert harness.get_column("c") == [index + 0.75 for index in range(20)]
    assert not any(row.held for row in harness.rows)


def test_reload_changes_completion_policy():
    harness = AlignerHarness().feed(create_series(41), 20)
    harness.aligner.configure(create_settings(reading=EVERY))
    assert len(harness.feed(create_series(40, first=41), 20).advance_time(2).rows) == 45


def test_asset_can_override_completion_policy():
    harness = AlignerHarness(assets={"p": {"reading": EVERY}})
    harness.feed(
        create_series(21) + [message._replace(asset="q") for message in create_series(21)]
    ).flush()
    assert (len(harness.rows), len(harness.by_asset["q"])) == (3, 21)


@pytest.mark.parametrize("topic", [OBJECT_TOPIC, SIGNAL_TOPIC])
def test_short_wait_is_reported_only_for_coalesced_readings(topic):
    objects = create_series(60)
    harness = AlignerHarness(topic).feed_real_time(
        split_by_signal(objects) if topic == SIGNAL_TOPIC else objects
    )
    assert not harness.aligner.has_recent_short_wait(Timestamp(harness.now, harness.now))
    rng = random.Random(0)
    changes = [
        Message({rng.choice("abc"): index}, harness.now + 1 + index, asset="q")
        for index in range(60)
    ]
    assert harness.feed_real_time(changes).aligner.has_recent_short_wait(
        Timestamp(harness.now, harness.now)
    )
    assert not harness.advance_time(60).aligner.has_recent_short_wait(
        Timestamp(harness.now, harness.now)
    )
