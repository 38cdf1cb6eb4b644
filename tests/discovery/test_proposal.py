import json
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
import yaml

from ocsvm_monitor.alignment.aligner import Aligner
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.load import parse_settings
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.discovery import sampler
from ocsvm_monitor.discovery.proposal import propose_config
from ocsvm_monitor.errors import OperationError
from ocsvm_monitor.ingest.capture import Message
from ocsvm_monitor.ingest.decoder import Decoder
from tests.discovery.sources import NOW, SOURCES, generate_value, to_iso_time


def encode_payload(body):
    if isinstance(body, bytes):
        return body
    return (body if isinstance(body, str) else json.dumps(body)).encode()


def record_messages(*generators, seconds=10):
    return [
        Message(topic, encode_payload(body), NOW + n + 0.25)
        for n in range(seconds)
        for generate in generators
        for topic, body in generate(n)
    ]


def propose_for_messages(messages, settings=None):
    sample = sampler.TrafficSample()
    for message in messages:
        sample.add(message)
    return propose_config(sample, settings or Settings())


def propose_groups(generate):
    return yaml.safe_load(propose_for_messages(record_messages(generate)))["groups"]


def decode_readings(text, messages):
    settings = parse_settings(text, Path("monitor.yaml"))
    decoder, aligner = Decoder(settings), Aligner(settings)
    for message in messages:
        decoder.feed_message(*message)
    now = Timestamp(messages[-1].arrival, 0.0)
    return aligner.feed(decoder.flush_batch().samples, now) + aligner.flush(now)


def get_signals_by_asset(readings):
    """Also asserts that each asset is in exactly one group."""
    signals, groups = {}, defaultdict(set)
    for table in readings:
        for asset in table.assets:
            signals[asset] = set(table.signals)
            groups[asset].add(table.group)
    assert all(len(names) == 1 for names in groups.values()), groups
    return signals


def get_expected_signals(*sources):
    return {name: set(text.split()) for source in sources for name, text in source.signals.items()}


@pytest.mark.parametrize("name", SOURCES)
def test_each_source_gives_one_reading_per_second(name):
    source = SOURCES[name]
    messages = record_messages(source.generate_messages)
    text = propose_for_messages(messages)
    assert [group["topic"] for group in yaml.safe_load(text)["groups"].values()] == [source.topic]
    readings = decode_readings(text, messages)
    assert get_signals_by_asset(readings) == get_expected_signals(source)
    counts = Counter(table.assets[index] for table in readings for index in table.asset)
    assert set(counts.values()) == {10}
    assert {time % 1 for table in readings for time in table.time} == {
        0 if source.has_timestamps else 0.25
    }


def test_all_sources_on_one_broker():
    messages = record_messages(*(source.generate_messages for source in SOURCES.values()))
    assert get_signals_by_asset(
        decode_readings(propose_for_messages(messages), messages)
    ) == get_expected_signals(*SOURCES.values())


def test_groups_that_share_a_pattern_include_disjoint_assets():
    def generate(n):
        yield from (
            (f"hall/pump{k}", {"ts": to_iso_time(n), "bar": generate_value(n)}) for k in (1, 2)
        )
        yield from ((f"hall/fan{k}", {"rpm": generate_value(n)}) for k in (1, 2))

    assert sorted(group["include"] for group in propose_groups(generate).values()) == [
        ["fan*"],
        ["pump*"],
    ]


def test_an_object_among_bare_values_is_not_read_twice():
    def generate(n):
        yield from ((f"hall/m{k}/{signal}", generate_value(n)) for k in (1, 2) for signal in "ab")
        yield from (
            (f"hall/m{k}/drive", {"ts": to_iso_time(n), "hz": generate_value(n)}) for k in (1, 2)
        )

    messages = record_messages(generate)
    signal_sets = {
        table.signals for table in decode_readings(propose_for_messages(messages), messages)
    }
    assert signal_sets == {("a", "b"), ("hz",)}


@pytest.mark.parametrize(
    ("fields", "time"),
    [
        (lambda n: {"when": NOW + n}, "when"),
        (lambda n: {"meta": {"Timestamp": f"{NOW + n}000"}}, "meta.Timestamp"),
        (lambda n: {"datetime": f"2020-03-09 10:14:{n:02}"}, "datetime"),
        (lambda n: {"installed": to_iso_time(-9999), "ts": to_iso_time(n)}, "ts"),
        (lambda n: {"date": to_iso_time(-9999)}, None),
        (lambda n: {"t": 21.5}, None),
        (lambda n: {"time": 1000 * n}, None),
        (lambda n: {"watt_hours": 1_400_000_000 + n}, None),
    ],
)
def test_time_field_detection(fields, time):
    assert (
        propose_groups(lambda n: [("a/b", {"x": generate_value(n), **fields(n)})])["a"].get("time")
        == time
    )


def test_local_time_suggestion_is_a_valid_config():
    text = propose_for_messages(
        record_messages(
            lambda n: [("a/b", {"x": generate_value(n), "Time": to_iso_time(n + 3600)[:19]})]
        )
    )
    assert "time" not in yaml.safe_load(text)["groups"]["a"]
    uncommented = text.replace("# time:", "time:").replace("# timezone:", "timezone:")
    assert parse_settings(uncommented, Path("x")).groups["a"].time == "Time"


def test_message_counter_is_not_an_asset_field():
    assert (
        "asset_field"
        not in propose_groups(lambda n: [("a/b", {"id": n, "x": generate_value(n)})])["a"]
    )


def test_sparkplug_without_a_birth_is_proposed_with_advice():
    text = propose_for_messages(record_messages(SOURCES["Sparkplug"].generate_messages)[3:])
    assert not parse_settings(text, Path("x")).groups["dairy"].sparkplug.rebirth
    assert "# sparkplug: {rebirth: true}" in text


def test_limits_are_raised_to_fit_the_sample():
    messages = record_messages(
        lambda n: [("a/b", {f"s{k}": generate_value(k) for k in range(300)})], seconds=2
    )
    assert len(decode_readings(propose_for_messages(messages), messages)[0].signals) == 300


def test_events_topic_is_excluded():
    settings = Settings.model_validate(
        {"mqtt": {"events_topic": "alarms/{asset}"}, "groups": {"a": {"topic": "a/{asset}"}}}
    )
    text = propose_for_messages(
        record_messages(lambda n: [("a/b", {"x": 1}), ("alarms/b", {"y": 2})]), settings
    )
    assert list(yaml.safe_load(text)["groups"]) == ["a"]


def test_nothing_to_score_is_an_error_that_names_the_topics():
    with pytest.raises(OperationError, match="chat/room"):
        propose_for_messages(
            record_messages(lambda n: [("chat/room", "hello"), ("cam/1", b"\xff\xd8\xff")])
        )


def test_no_payload_text_is_printed():
    def generate(n):
        yield "a/b", {"x": generate_value(n), "token": "hunter2"} if n else '{"password": "hunter2'

    assert "hunter2" not in propose_for_messages(record_messages(generate))


SPECIAL_STRINGS = [
    *"{}[]*?:,'\"\\|>&!%@` \t\n\x1b\x85\u2028\ufeff",
    *("{asset}", "null", "no", "~", "010", "1e3", "- x", ": ", "<<", "Kühler", "泵", "🔥", "."),
]


@pytest.mark.parametrize("seed", range(150))
def test_any_characters_in_topics_and_keys(seed):
    rng = random.Random(seed)

    def generate_name():
        return "".join(rng.choices(SPECIAL_STRINGS, k=rng.randint(1, 3)))

    root, suffix, key, waveform_key = (
        generate_name(),
        generate_name(),
        "k" + generate_name() + " #",
        generate_name() + "w",
    )
    assets = [f"{generate_name()}1", f"{generate_name()}2"][: rng.randint(1, 2)]

    def generate(n):
        for asset in assets:
            if seed % 2:
                yield (
                    f"{root}/{asset}/{suffix}",
                    {key: generate_value(n), waveform_key: [-1, 1, n] * 3},
                )
            else:
                yield from ((f"{root}/{asset}/{suffix}{k}", generate_value(n)) for k in "ab")

    messages = record_messages(generate, seconds=3)
    text = propose_for_messages(messages)
    assert all(line.isprintable() for line in text.split("\n"))
    readings = decode_readings(text, messages)
    value_count = sum(np.isfinite(table.values).sum() for table in readings)
    assert value_count == 3 * len(assets) * (5 if seed % 2 else 2)


def generate_random_json(rng, depth=0):
    if depth > 3 or rng.random() < 0.4:
        return rng.choice(
            [1, 2.5, None, True, "", "x", "a.b.c", "p1.b", to_iso_time(0), NOW, 10**400]
        )
    if rng.random() < 0.4:
        return [generate_random_json(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    keys = ["n", "v", "value", "values", "id", "ts", "fields", "name", "host", "q", "", "{asset}"]
    return {
        key: generate_random_json(rng, depth + 1) for key in rng.sample(keys, rng.randint(0, 4))
    }


@pytest.mark.parametrize("seed", range(100))
def test_random_messages_do_not_affect_valid_sources(seed):
    rng = random.Random(seed)
    levels = ["", "a", "b1", "b2", "state", "data", "sensor", "value", "*", "spBv1.0", "DDATA"]
    noise = [
        ("/".join(rng.choices(levels, k=rng.randint(1, 5))), generate_random_json(rng))
        for _ in range(12)
    ]
    noise += [("deep", "[" * 5000), ("bytes", rng.randbytes(20))]
    messages = record_messages(
        SOURCES["objects"].generate_messages, lambda n: [m for m in noise if m[0]], seconds=2
    )
    readings = decode_readings(propose_for_messages(messages), messages)
    assert {"p1", "p2"} <= {asset for table in readings for asset in table.assets}


def test_the_sample_is_bounded(monkeypatch):
    monkeypatch.setattr(sampler, "MAX_TOPICS", 20)
    monkeypatch.setattr(sampler, "SMALL_SAMPLE_MESSAGES", 30)
    sample = sampler.TrafficSample()
    for message in record_messages(
        lambda n: [(f"a/m{k}", {"x": generate_value(n)}) for k in range(50)], seconds=20
    ):
        sample.add(message)
    assert sum(map(len, sample.messages_by_topic.values())) == 20 * sampler.MIN_MESSAGES_PER_TOPIC
    assert "more topics than can be kept" in propose_config(sample, Settings())
