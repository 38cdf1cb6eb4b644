"""Seeded mutation of valid messages: no parser may raise or corrupt neighbouring messages."""

import contextlib
import json
import random

import numpy as np
import pytest

from ocsvm_monitor.config.load import load_settings
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.capture import Message, format_message, read_capture
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.ingest.drops import REASONS
from ocsvm_monitor.ingest.listing import SampleFormatter
from tests.fuzzing import mutate_bytes
from tests.ingest.decoding import NOW, create_decoder, create_settings, get_rows
from tests.ingest.formats.test_sparkplug import MESSAGES
from tests.ingest.test_cases import CASES, EXAMPLE_DIRECTORY

EDGE_CASE_VALUES = [
    None,
    True,
    "",
    "x" * 300,
    -1e308,
    1e308,
    10**400,
    [],
    {},
    [[1]],
    [{}],
    {"": {"": 1}},
]


def replace_random_value(node, rng):
    if not isinstance(node, dict | list) or not node or rng.random() < 0.15:
        return rng.choice(EDGE_CASE_VALUES)
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    node[key] = replace_random_value(node[key], rng)
    return node


def assert_invariants(decoded):
    for drop in decoded.drops:
        assert drop.reason in REASONS
        assert not drop.detail.startswith("unexpected"), drop
    for samples in decoded.samples:
        assert samples.values.shape == (len(samples.asset), len(set(samples.signals)))
        assert not np.isinf(samples.values).any()
        assert not np.isinf(samples.time).any()
        assert all(samples.signals)
        "".join([*samples.signals, *samples.assets, *samples.categories.values()]).encode()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_mutated_messages(case):
    rng = random.Random(case["name"])
    example = case.get("example")
    settings = (
        load_settings(EXAMPLE_DIRECTORY / example) if example else create_settings(**case["group"])
    )
    messages = []
    for step in range(300):
        topic, text, *_ = rng.choice(case["messages"])
        payload = mutate_bytes(text.encode(), rng)
        with contextlib.suppress(ValueError):
            if step % 2:
                payload = json.dumps(replace_random_value(json.loads(text), rng)).encode()
        messages.append(Message(topic, payload, NOW + step, rng.random() < 0.1))
    decoder = Decoder(settings)
    for message in messages:
        decoder.feed_message(*message)
        if rng.random() < 0.1:
            assert_invariants(decoder.flush_batch())
    assert all(map(json.loads, SampleFormatter(settings).format_lines(messages)))


@pytest.mark.filterwarnings("error")
def test_mutated_sparkplug_messages_in_any_order():
    rng = random.Random(1)
    decoder = create_decoder(topic="spBv1.0/#", format="sparkplug", sparkplug={"rebirth": True})
    topic_suffixes = [
        "NBIRTH/e",
        "NDATA/e",
        "NDEATH/e",
        "DBIRTH/e/d",
        "DDATA/e/d",
        "DDEATH/e/d",
        "DDATA/e",
    ]
    for step in range(10_000):
        payload = rng.choice(list(MESSAGES.values()))
        payload = mutate_bytes(payload, rng) if step % 2 else payload
        decoder.feed_message(
            f"spBv1.0/p/{rng.choice(topic_suffixes)}", payload, NOW + step, rng.random() < 0.1
        )
        if step % 20 == 0:
            assert_invariants(decoder.flush_batch())


def test_good_values_are_independent_of_batch_size():
    rng = random.Random(2)
    values = [1, 2.5, "3", "ON", None, "text", [1, 2], {"z": 4}]
    messages = [
        (f"m/{rng.choice('pq')}", {key: rng.choice(values) for key in rng.sample("abcdn", 3)})
        for _ in range(2000)
    ]

    def decode_good_values(batch_size):
        decoder = create_decoder(topic="m/{asset}", signals={"n": {"type": "counter"}})
        decoded_rows = []
        for step, (topic, message) in enumerate(messages, 1):
            decoder.feed_message(topic, json.dumps(message).encode(), NOW + step)
            decoded_rows += get_rows(decoder.flush_batch()) if step % batch_size == 0 else []
        return [
            (asset, k, v) for asset, row in decoded_rows for k, v in row.items() if v is not None
        ]

    assert decode_good_values(1) == decode_good_values(50) == decode_good_values(2000) != []


def test_line_protocol_round_trip():
    rng = random.Random(3)
    decoder = create_decoder(topic="t/{asset}", format="influx")
    for _ in range(500):
        names = ["n" + "".join(rng.choices('a ,="é.#', k=4)) for _ in range(4)]
        measurement, key, tag, field = (
            name.replace(",", r"\,").replace(" ", r"\ ").replace("=", r"\=") for name in names
        )
        value = rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20)
        decoder.feed_message("t/a", f"{measurement},{key}={tag} {field}={value}".encode(), NOW)
        assert get_rows(decoder.flush_batch()) == [
            ("a", {f"{names[0]}.{names[2]}.{names[3]}": value})
        ]


def test_mutated_capture_is_read_or_raises_input_error(tmp_path):
    rng = random.Random(4)
    path, rejected_count = tmp_path / "capture.jsonl", 0
    lines = [format_message(Message("m/a", data, NOW)).encode() for data in (b'{"x": 1}', b"\xff")]
    for _ in range(1000):
        path.write_bytes(mutate_bytes(rng.choice(lines), rng))
        try:
            list(
                SampleFormatter(create_settings(topic="m/{asset}")).format_lines(read_capture(path))
            )
        except InputError:
            rejected_count += 1
    assert 0 < rejected_count < 1000
