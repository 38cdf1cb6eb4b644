"""Sparkplug decoding when a birth is missed, reordered or restored."""

import gzip
import json
import zlib
from pathlib import Path

import pytest

from ocsvm_monitor.ingest.formats.sparkplug_payload import COMPRESSED_UUID, Payload
from tests.ingest.decoding import NOW, create_decoder, get_drop_counts, get_rows

GROUP = {"topic": "spBv1.0/plant/+/{node}/{asset}", "format": "sparkplug"}
CERTIFICATES = "$sparkplug/certificates/"


def encode_births(time=NOW, bd_seq=1, names=("temp", "draft")):
    node = [{"name": b"bdSeq", "datatype": 4, "long_value": bd_seq}]
    device = [
        {"name": name.encode(), "alias": alias, "datatype": 10, "double_value": 1}
        for alias, name in enumerate(names, 1)
    ]
    return [
        (topic, Payload(timestamp=int(time * 1000), seq=seq, metrics=metrics).SerializeToString())
        for seq, (topic, metrics) in enumerate(
            [("spBv1.0/plant/NBIRTH/gw", node), ("spBv1.0/plant/DBIRTH/gw/kiln", device)]
        )
    ]


def encode_data(seq, **metric):
    payload = Payload(seq=seq, metrics=[metric or {"alias": 1, "double_value": 7}])
    return "spBv1.0/plant/DDATA/gw/kiln", payload.SerializeToString()


def decode(decoder, messages, arrival=NOW + 10, prefix=""):
    decoder.feed_messages((prefix + topic, data, arrival, bool(prefix)) for topic, data in messages)
    return decoder.flush_batch()


def create_restored_decoder(last_sequence=20):
    first, second = create_decoder(**GROUP), create_decoder(**GROUP)
    decode(first, encode_births() + [encode_data(n) for n in range(2, last_sequence + 1)], NOW)
    reader = second.get_stateful_formats()["g"]
    reader.load_state(first.get_stateful_formats()["g"].dump_state())
    reader.connection_time = NOW + 5
    return second


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("compressed", [{"temp": 410, "draft": 2.5}, {"temp": 411}, {"temp": 412}]),
        ("dbirth-overtakes-nbirth", [{"temp": 410, "draft": 2.5}, {"temp": 411}, {"temp": 412}]),
        ("named-data-no-birth", [{"temp": 411}, {"temp": 412}]),
        (
            "array-bad",
            [
                {"zone.0": 300, "zone.1": 310, "temp": 410},
                {"zone.0": None, "zone.1": None, "temp": None},
                {},
            ],
        ),
    ],
)
def test_capture(name, expected):
    decoder, rows = create_decoder(**GROUP), []
    path = Path(__file__).parent / f"sparkplug/sparkplug-{name}.jsonl"
    for record in map(json.loads, path.read_text().splitlines()):
        decoded = decode(decoder, [(record["topic"], bytes.fromhex(record["payload_hex"]))])
        rows += [row for _, row in get_rows(decoded)]
    assert rows == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (zlib.compress(encode_data(2, name=b"temp", double_value=1)[1]), {}),
        (gzip.compress(bytes(20_000_000)), {"too_large": 1}),
        (gzip.compress(b"\x18\x02")[:-9], {"malformed": 1}),
        (b"text", {"malformed": 1}),
    ],
    ids=["deflate", "oversized", "truncated", "uncompressed"],
)
def test_compressed_body(body, expected):
    message = encode_data(2)[0], Payload(uuid=COMPRESSED_UUID, body=body).SerializeToString()
    assert get_drop_counts(decode(create_decoder(**GROUP), [message])) == expected


@pytest.mark.parametrize(("last_sequence", "sequence"), [(20, 21), (20, 90), (255, 0), (250, 9)])
def test_restored_aliases_are_used_if_the_sequence_is_plausible(last_sequence, sequence):
    decoded = decode(create_restored_decoder(last_sequence), [encode_data(sequence)])
    assert get_rows(decoded) == [("gw/kiln", {"temp": 7})]


@pytest.mark.parametrize(
    "message",
    [
        encode_data(3),
        encode_data(20),
        encode_data(21, alias=9, double_value=7),
        encode_data(21, alias=1, boolean_value=True),
        encode_data(21, alias=1, name=b"draft", double_value=7),
        ("spBv1.0/plant/NDEATH/gw", encode_births(bd_seq=2)[0][1]),
    ],
)
def test_evidence_of_a_later_birth_discards_the_aliases(message):
    decoder = create_restored_decoder()
    decode(decoder, [message])
    (samples,) = decode(decoder, [encode_data(22)]).samples
    assert (samples.ended, samples.unreadable, samples.assets) == (True, True, ["gw/kiln"])


def test_a_later_certificate_replaces_the_restored_birth():
    decoder = create_restored_decoder()
    decode(decoder, encode_births(NOW + 3, 2, ("draft", "temp"))[::-1], prefix=CERTIFICATES)
    assert get_rows(decode(decoder, [encode_data(3)])) == [("gw/kiln", {"draft": 7})]


def test_an_equal_certificate_restores_discarded_aliases():
    decoder = create_restored_decoder()
    decode(decoder, [encode_data(3)])
    decode(decoder, encode_births(), prefix=CERTIFICATES)
    assert get_rows(decode(decoder, [encode_data(4)])) == [("gw/kiln", {"temp": 7})]


def test_an_integer_of_unknown_sign_is_missing():
    decoded = decode(create_decoder(**GROUP), [encode_data(2, name=b"x", int_value=2**32 - 87)])
    assert (get_rows(decoded), get_drop_counts(decoded)) == ([], {"no_value": 1})
