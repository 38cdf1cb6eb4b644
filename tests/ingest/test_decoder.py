import gc
import json
import math
import random
import tracemalloc

import pytest

from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.ingest.capture import Message
from ocsvm_monitor.ingest.decoder import MIN_CACHE_BYTES, Decoder
from ocsvm_monitor.ingest.fields import MAX_DEPTH
from ocsvm_monitor.ingest.listing import SampleFormatter
from tests.ingest.decoding import NOW, create_decoder, create_settings, get_drop_counts, get_rows

SMALL_LIMITS = {"assets": 10, "signals_per_asset": 10}


def decode_messages(decoder, *messages):
    for topic, payload in messages:
        decoder.feed_message(topic, payload.encode(), NOW)
    return decoder.flush_batch()


def test_messages_with_the_same_fields_share_a_table_and_keep_their_order():
    decoder = create_decoder(topic="{site}/{asset}")
    decoded = decode_messages(
        decoder, ("n/a", '{"x": 1}'), ("n/b", '{"y": 2}'), ("s/a", '{"x": 3}')
    )
    first, second = decoded.samples
    assert (first.assets, first.asset.tolist()) == (["n/a", "s/a"], [0, 1])
    assert (first.order.tolist(), second.order.tolist()) == ([0, 2], [1])
    assert first.labels == {"n/a": {"site": "n"}, "s/a": {"site": "s"}}
    assert math.isnan(first.time[0])
    assert first.arrival.tolist() == [NOW, NOW]
    assert decoder.flush_batch().samples == []


def test_each_matching_group_gets_the_message_and_counts_it_once():
    signals = {"x": {"topic": "weather", "path": "x"}, "y": {"topic": "weather", "path": "y"}}
    groups = {
        "a": {"topic": ["m/{asset}", "+/{asset}"], "signals": signals},
        "b": {"topic": ["m/{asset}", "never/{asset}"]},
    }
    decoder = Decoder(Settings.model_validate({"groups": groups}))
    assert decoder.get_filters() == {
        "m/+": ("a", "b"),
        "+/+": ("a",),
        "weather": ("a",),
        "never/+": ("b",),
    }
    decoded = decode_messages(
        decoder, ("m/p", '{"v": 1}'), ("weather", '{"x": 1, "y": 2}'), ("z", "1")
    )
    assert decoded.message_counts == {"a": 2, "b": 1}
    assert decoded.matched_filters == {"m/+", "+/+", "weather"}
    assert [(s.group, s.signals, s.shared) for s in decoded.samples] == [
        ("a", ("v",), False),
        ("b", ("v",), False),
        ("a", ("x",), True),
        ("a", ("y",), True),
    ]
    assert [(drop.group, drop.reason) for drop in decoded.drops] == [("", "unmatched_topic")]


def test_retained_and_live_rows_use_separate_tables():
    decoder = create_decoder(topic="m/{asset}")
    decoder.feed_message("m/a", b'{"x": 1}', NOW, True)
    decoder.feed_message("m/a", b'{"x": 2}', NOW)
    assert [(s.retained, s.values.item()) for s in decoder.flush_batch().samples] == [
        (True, 1),
        (False, 2),
    ]


def test_text_in_a_numeric_signal_is_nan_not_absent():
    decoder = create_decoder(topic="m/{asset}")
    assert get_rows(decode_messages(decoder, ("m/a", '{"x": 1, "note": "hi"}'))) == [
        ("a", {"x": 1})
    ]
    assert get_rows(decode_messages(decoder, ("m/a", '{"note": "hi", "x": "Error"}'))) == [
        ("a", {"x": None})
    ]


def test_a_conflict_names_both_topics_and_ends_when_the_topics_change():
    decoder = create_decoder(topic="+/{asset}")
    (drop,) = decode_messages(decoder, ("old/a", '{"x": 1}'), ("new/a", '{"x": 2}')).drops
    assert (drop.reason, drop.topic) == ("conflict", "new/a")
    assert "x is already fed by old/a" in drop.detail
    decoder.configure(create_settings(topic="+/{asset}", ignore=["y"]))
    assert get_drop_counts(decode_messages(decoder, ("new/a", '{"x": 2}'))) == {"conflict": 1}
    decoder.configure(create_settings(topic="new/{asset}"))
    assert get_rows(decode_messages(decoder, ("new/a", '{"x": 2}'))) == [("a", {"x": 2})]


def test_reload_preserves_pending_rows_and_counter_state():
    group = {"topic": "m/{asset}", "signals": {"n": {"type": "counter"}}}
    decoder = create_decoder(**group)
    decoder.feed_message("m/a", b'{"n": 5, "x": 1}', NOW - 2)
    decoder.configure(create_settings(**group, ignore=["x"]))
    expected = [("a", {"n": None, "x": 1}), ("a", {"n": 2})]
    assert get_rows(decode_messages(decoder, ("m/a", '{"n": 9, "x": 1}'))) == expected


@pytest.mark.parametrize(
    ("topic", "payload", "reason"),
    [
        ("m/a", '{"x": 1}' + " " * 262144, "too_large"),
        ("m/" + "a" * 257, '{"x": 1}', "too_large"),
        ("m/" + "a" * 2000, '{"x": 1}', "too_large"),
        ("m/a", json.dumps({"k" * 100_000: dict.fromkeys(range(10_000), 1)}), "too_large"),
        ("m/a", '{"a":' * (MAX_DEPTH + 1) + "1" + "}" * (MAX_DEPTH + 1), "too_deep"),
        ("m/a", "[" * 200_000, "too_deep"),
        ("m/a", '{"a": "' + '\\"' * 100_000, "malformed"),
    ],
    ids=["payload", "asset", "topic", "name", "depth", "recursion", "unclosed text"],
)
def test_input_over_a_limit_is_dropped_and_the_next_message_is_decoded(topic, payload, reason):
    decoded = decode_messages(
        create_decoder(topic="m/{asset}"), (topic, payload), ("m/b", '{"x": 2}')
    )
    assert get_drop_counts(decoded) == {reason: 1}
    assert get_rows(decoded) == [("b", {"x": 2})]


def test_examples_of_drops_are_short_and_printable():
    (drop,) = decode_messages(
        create_decoder(topic="m/{asset}"), ("\x1b[2J\n" + "x" * 900, "")
    ).drops
    assert drop.topic.isprintable()
    assert len(drop.topic) < 500


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({}, lambda n: (f"m/{n}", '{"n": 1}')),
        ({}, lambda n: ("m/a", json.dumps({f"{n}": 1, "c": f"{n}"}))),
        ({}, lambda n: (f"m/{n // 2}", json.dumps({f"{n // 2:0200}": 1}))),
        ({"asset_field": "id"}, lambda n: ("m/a", json.dumps({"id": n, "n": 1}))),
        ({"format": "influx"}, lambda n: ("m/a", f"m,tag={n} x=1")),
    ],
    ids=["topics", "fields", "both", "assets", "series"],
)
def test_high_cardinality_names_use_bounded_memory_and_evict_no_active_entry(group, message):
    signals = {"n": {"type": "counter"}, "c": {"type": "categorical"}}
    decoder = create_decoder(
        SMALL_LIMITS, topic=["m/{asset}", "other/{asset}"], signals=signals, **group
    )
    steady_payload = "m x=1" if "format" in group else '{"id": "k", "x": 1}'
    tracemalloc.start()
    try:
        for start in range(0, 12_000, 200):
            decode_messages(
                decoder, ("m/known", steady_payload), *map(message, range(start, start + 200))
            )
            assert get_drop_counts(decode_messages(decoder, ("other/known", steady_payload))) == {
                "conflict": 1
            }
        gc.collect()
        allocated_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert allocated_bytes < 2 * MIN_CACHE_BYTES


def test_asset_included_by_another_group_is_not_dropped():
    groups = {name: {"topic": "plant/{asset}", "include": [f"{name}*"]} for name in "pf"}
    decoder = Decoder(Settings.model_validate({"groups": groups}))
    decoded = decode_messages(decoder, ("plant/p1", '{"x": 1}'), ("plant/f1", '{"x": 2}'))
    assert (len(get_rows(decoded)), get_drop_counts(decoded)) == (2, {})
    assert get_drop_counts(decode_messages(decoder, ("plant/x1", '{"x": 3}'))) == {"filtered": 1}


@pytest.mark.parametrize("name_pattern", [None, "{asset}.{signal}"])
def test_partial_updates_decode_the_same_as_with_a_new_decoder(name_pattern):
    signals = {"s1": {"type": "categorical"}, "renamed": {"path": "s2"}}
    group = {"topic": "m/{site}", "name_pattern": name_pattern, "ignore": ["s3"]}
    settings = create_settings(**group, signals=signals)
    rng, prefixes = random.Random(5), ["p.", "q."] if name_pattern else [""]
    names = [f"{prefix}s{number}" for prefix in prefixes for number in range(14)]
    messages = []
    for _ in range(1500):
        changes = {name: rng.random() for name in names if rng.random() < 0.5}
        messages += [(f"m/{rng.choice('abc')}", json.dumps(changes))] * rng.choice([1, 1, 1, 3])
    expected = [
        row for message in messages for row in get_rows(decode_messages(Decoder(settings), message))
    ]
    decoder = Decoder(settings)
    batches = [messages[index : index + 100] for index in range(0, len(messages), 100)]
    assert [
        row for batch in batches for row in get_rows(decode_messages(decoder, *batch))
    ] == expected


def test_partial_updates_allocate_no_objects_per_field_set():
    decoder, rng = create_decoder(topic="m/{asset}"), random.Random(6)

    def count_objects_after(batch_count):
        for _ in range(batch_count):
            changes = ({f"s{n}": 1 for n in range(32) if rng.random() < 0.5} for _ in range(100))
            decode_messages(
                decoder,
                *((f"m/{index}", json.dumps(update)) for index, update in enumerate(changes)),
            )
        gc.collect()
        return len(gc.get_objects())

    baseline_count = count_objects_after(30)
    assert count_objects_after(30) - baseline_count < 300


def test_partial_updates_do_not_claim_signals_of_another_topic():
    decoder = create_decoder(topic="+/{asset}")
    payloads = ['{"x": 1}', '{"y": 2}', '{"x": 3, "y": 4}', '{"y": 5, "x": 6}']
    decode_messages(decoder, ("old/a", '{"z": 1}'), *(("new/a", text) for text in payloads))
    payloads = ['{"x": 7, "z": 8}', '{"z": 9, "y": 10}', '{"y": 11}']
    decoded = decode_messages(decoder, *(("new/a", text) for text in payloads))
    assert get_rows(decoded) == [("a", {"x": 7}), ("a", {"y": 10}), ("a", {"y": 11})]
    assert get_drop_counts(decoded) == {"conflict": 2}


def test_unmatched_ignore_pattern_is_reported():
    ignore = ["rsi", "debug.*", "wave.*", "ts", "Uptime"]
    settings = create_settings(topic="m/{asset}", time="ts", ignore=ignore)
    formatter = SampleFormatter(settings)
    assert list(formatter.format_summary()) == ["messages: 0, good samples: 0"]
    body = {"ts": NOW, "rssi": 1, "uptime": 2, "debug": {"heap": 3}, "wave": [0] * 100}
    list(formatter.format_lines([Message("m/a", json.dumps(body).encode(), NOW)]))
    assert list(formatter.format_summary()) == [
        "ignore in g: no field matches rsi (did you mean rssi?), Uptime (did you mean uptime?)",
        "messages: 1, good samples: 2",
    ]
