"""Non-live samples, activity tracking, limits and saved state."""

import gc
import tracemalloc

import pytest

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.errors import InputError
from tests.alignment.harness import (
    NOW,
    OBJECT_TOPIC,
    SIGNAL_TOPIC,
    AlignerHarness,
    Message,
    create_series,
    create_settings,
    create_tables,
    split_by_signal,
)


@pytest.mark.parametrize("topic", [OBJECT_TOPIC, SIGNAL_TOPIC])
@pytest.mark.parametrize("flags", ["retained", "historical", "shared", "shared retained"])
def test_non_live_samples_produce_no_readings_and_no_activity(flags, topic):
    harness = (
        AlignerHarness(topic)
        .feed([message._replace(flags=flags) for message in split_by_signal(create_series(30))])
        .advance_time(100)
        .flush()
    )
    assert not harness.rows
    assert not harness.aligner.take_seen_assets()


def test_retained_value_is_held_until_first_live_sample():
    retained = Message({"setpoint": 70}, flags="retained")
    harness = (
        AlignerHarness(SIGNAL_TOPIC)
        .feed_real_time([retained, *split_by_signal(create_series(3))])
        .advance_time(1)
    )
    assert (harness.rows[0].values["setpoint"], harness.rows[0].held) == (70, {"setpoint"})
    harness.feed_real_time(
        [Message({"setpoint": 75}, NOW + 3.5), retained._replace(arrival_time=NOW + 3.5)]
    )
    assert (
        harness.feed_real_time(split_by_signal(create_series(3, first=4)))
        .flush()
        .get_column("setpoint")[-1]
        == 75
    )
    assert harness.drops == {"retained": 1}


def test_retained_object_is_ignored():
    harness = AlignerHarness().feed(
        [Message({"a": 999, "gone": 1}, timestamp=NOW + 50, flags="retained"), *create_series(5)]
    )
    assert harness.rows == AlignerHarness().feed(create_series(5)).rows


@pytest.mark.parametrize("batch_size", [1, 30, None])
def test_shared_signal_is_copied_to_every_asset(batch_size):
    messages = [Message({"outside": 5}, flags="shared retained", asset="")]
    for index, message in enumerate(create_series(60)):
        if index == 40:
            messages.append(Message({"outside": 6}, message.arrival_time, flags="shared", asset=""))
        messages += [message, message._replace(asset="q")]
    harness = AlignerHarness().feed(messages, batch_size)
    assert harness.get_column("outside") == [5] * 40 + [6] * 20
    assert [index for index, row in enumerate(harness.rows) if not row.held] == [40]
    assert harness.by_asset == {"p": harness.rows, "q": harness.rows}


def test_death_invalidates_held_values_and_birth_restores_them():
    birth = Message({"a": 1, "b": 2}, NOW, NOW, flags="on_change")
    harness = AlignerHarness(SIGNAL_TOPIC).feed([birth]).advance_time(2)
    assert harness.aligner.get_stale_timeout("g/p") == 3600
    harness.feed([Message({}, NOW + 5, flags="ended")])
    assert set(harness.aligner.take_disconnected_assets()) == {"g/p"}
    assert not harness.aligner.take_seen_assets()
    assert harness.aligner.get_stale_timeout("g/p") is None
    assert harness.feed([Message({"a": 3}, NOW + 6, NOW + 6)]).flush().rows[-1].values == {"a": 3}
    harness.feed([Message({}, NOW + 7, flags="ended"), birth._replace(arrival_time=NOW + 8)])
    assert harness.rows[-1].values == birth.values
    assert not harness.aligner.take_disconnected_assets()


def test_on_change_signal_is_never_a_dropout():
    messages = [message._replace(flags="on_change") for message in create_series(500)]
    for message in messages[100:]:
        del message.values["c"]
    assert (
        AlignerHarness(SIGNAL_TOPIC).feed_real_time(messages).flush().get_column("c")[-1] == 99.75
    )


def test_on_change_sample_with_older_timestamp_is_kept():
    birth = Message({"a": 1, "b": 2}, NOW, NOW, flags="on_change")
    change = Message({"a": 3}, NOW + 0.2, NOW - 0.5, flags="on_change")
    assert AlignerHarness(SIGNAL_TOPIC).feed_real_time([birth, change]).flush().rows[-1].values == {
        "a": 3,
        "b": 2,
    }


def test_shared_signal_removed_from_config_is_not_copied_to_new_assets():
    harness = AlignerHarness(signals={"outside": {"topic": "weather"}})
    harness.feed([Message({"outside": 5}, flags="shared")]).aligner.configure(create_settings())
    assert "outside" not in harness.feed(create_series(1)).rows[0].values


def test_repeated_samples_do_not_mark_asset_as_seen():
    harness = AlignerHarness().feed(create_series(30), 15)
    assert set(harness.aligner.take_seen_assets()) == {"g/p"}
    assert not harness.feed(create_series(30)[-1:] * 20).aligner.take_seen_assets()


@pytest.mark.parametrize(
    ("messages", "expected_timeout"),
    [
        (create_series(2), None),
        (create_series(50), 60),
        (create_series(50) + create_series(5, first=200), 60),
        (create_series(50, arrival_interval=300, step=300), 1200),
        (
            create_series(20, arrival_interval=300, step=300)
            + create_series(3, arrival_interval=300, step=300, first=900),
            1200,
        ),
        ([message for day in range(3) for message in create_series(1000, first=day * 86400)], 60),
        (
            [
                message._replace(arrival_time=message.arrival_time // 600 * 600 + 600)
                for message in create_series(3000)
            ],
            2400,
        ),
    ],
    ids=[
        "new",
        "fast",
        "fast after an outage",
        "slow",
        "slow with a weekend",
        "fast with nights off",
        "uploads",
    ],
)
def test_stale_timeout_adapts_to_arrival_pattern(messages, expected_timeout):
    assert AlignerHarness().feed(messages, 25).aligner.get_stale_timeout("g/p") == expected_timeout


def test_asset_limit_evicts_only_retained_only_assets():
    harness = AlignerHarness(SIGNAL_TOPIC, limits={"assets": 2}, assets={"listed": {}})
    names = ["first", "second", "listed", "first"]
    harness.feed([Message({"a": 1}, asset="retained-only", flags="retained")])
    harness.feed([Message({"a": 1}, asset=name) for name in names]).flush()
    assert set(harness.by_asset) == {"first", "listed"}
    assert harness.drops == {"too_many_assets": 1}
    harness.aligner.remove_asset("g/first")
    assert harness.feed([Message({"a": 1}, asset="second")]).flush().by_asset["second"]


def test_only_signals_over_limit_are_dropped():
    harness = AlignerHarness(limits={"signals_per_asset": 2}).feed(create_series(5))
    assert harness.rows[-1].values == {"a": 4.25, "b": 4.5}
    assert harness.drops == {"too_many_signals": 5}


def test_signal_limit_applies_to_shared_signals():
    shared = Message({"x": 1, "y": 2}, flags="shared")
    harness = AlignerHarness(limits={"signals_per_asset": 4}).feed([shared, *create_series(5)])
    assert list(harness.rows[-1].values) == ["a", "b", "c", "x"]


@pytest.mark.parametrize("topic", [OBJECT_TOPIC, SIGNAL_TOPIC])
def test_dump_and_load_do_not_change_readings(topic):
    objects = create_series(200)
    objects[0].values.update({f"setpoint{index}": index for index in range(100)})
    for message in objects[110:]:
        del message.values["c"]
    halves = [
        split_by_signal(part) if topic == SIGNAL_TOPIC else part
        for part in (objects[:100], objects[100:])
    ]
    uninterrupted = AlignerHarness(topic).feed_real_time(halves[0]).advance_time(0.5)
    restarted = AlignerHarness(topic)
    restarted.aligner.load("g/p", uninterrupted.aligner.dump("g/p"))
    assert restarted.aligner.get_stale_timeout("g/p") == 60
    redelivered = [message._replace(arrival_time=NOW + 99.6) for message in halves[0][-6:]]
    restarted.feed_real_time(redelivered + halves[1]).flush()
    assert restarted.rows == uninterrupted.feed_real_time(halves[1]).flush().rows[100:]


@pytest.mark.parametrize("data", [b"\x00", b"\x93\x01\x02\x03", b"text"])
def test_corrupt_state_is_rejected(data):
    with pytest.raises(InputError, match="g/p"):
        AlignerHarness().aligner.load("g/p", data)


def test_renamed_asset_keeps_held_values():
    harness = AlignerHarness().feed(create_series(40), 20)
    harness.aligner.load("g/q", harness.aligner.dump("g/p"))
    harness.aligner.remove_asset("g/p")
    harness.feed([Message({"a": 1}, NOW + 40, NOW + 40, asset="q")]).flush()
    assert harness.by_asset["q"][0].values == {"a": 1, "b": 39.5, "c": 39.75}
    assert harness.aligner.dump("g/p") == b""


@pytest.mark.parametrize("topic", [OBJECT_TOPIC, SIGNAL_TOPIC])
def test_memory_does_not_grow_with_time(topic):
    harness = AlignerHarness(topic)

    def measure_allocated_bytes(first):
        messages = create_series(2000, first=first, step=0, arrival_interval=0)
        harness.feed(
            split_by_signal(messages) if topic == SIGNAL_TOPIC else messages, 100
        ).by_asset.clear()
        del messages
        gc.collect()
        # Filter by file, because threads that other tests left running also allocate.
        snapshot = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.Filter(True, "*/ocsvm_monitor/alignment/*")]
        )
        return sum(trace.size for trace in snapshot.traces)

    tracemalloc.start()
    try:
        sizes = [measure_allocated_bytes(2000 * index) for index in range(4)]
    finally:
        tracemalloc.stop()
    assert sizes[3] - sizes[1] < 40_000


def test_assets_with_different_signal_orders_share_table_after_first_reading():
    harness, orders = AlignerHarness(), {"p": "bca", "q": "cab", "r": "abc"}

    def create_messages(step, signals=None):
        return [
            Message(
                {signal: step + ord(signal) for signal in signals or order}, NOW + step, asset=asset
            )
            for asset, order in orders.items()
        ]

    def feed_and_get_layouts(step):
        now = Timestamp(NOW + step, NOW + step)
        return {
            readings.signals
            for readings in harness.aligner.feed(list(create_tables(create_messages(step))), now)
        }

    assert feed_and_get_layouts(0) == set(map(tuple, orders.values()))
    assert feed_and_get_layouts(1) == {("a", "b", "c")}
    harness.feed(create_messages(2, "ab")).flush()
    for asset in orders:
        assert harness.by_asset[asset] == [(NOW + 2, {"a": 99, "b": 100, "c": 100}, {"c"})]


def test_death_notification_is_not_relied_on_after_connection_loss():
    birth = Message({"a": 1, "b": 2}, NOW, NOW, flags="on_change")
    harness = AlignerHarness(SIGNAL_TOPIC).feed([birth])
    harness.aligner.connection_time = NOW + 10
    assert harness.aligner.get_stale_timeout("g/p") is None
    harness.feed([Message({"a": 2}, NOW + 7200, NOW + 7200, flags="on_change")])
    assert harness.aligner.get_stale_timeout("g/p") == 4 * 7200
