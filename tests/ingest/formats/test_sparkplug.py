"""The payloads come from an independent encoder: see sparkplug/encode.js."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from ocsvm_monitor.config.load import load_settings
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.ingest.formats import sparkplug
from ocsvm_monitor.ingest.formats.sparkplug_payload import Payload
from tests.ingest.decoding import NOW, create_decoder, create_settings, get_drop_counts, get_rows

HEX_MESSAGES = json.loads((Path(__file__).parent / "sparkplug/messages.json").read_text())
MESSAGES = {name: bytes.fromhex(text) for name, text in HEX_MESSAGES.items()}
EXAMPLE_CONFIG = Path(__file__).parents[3] / "config/sources/sparkplug.yaml"
GROUP = {"topic": "spBv1.0/plant/+/{node}/{asset}", "format": "sparkplug"}
BIRTH_VALUES = {"Temp": 61.5, "Offset": -87, "Drive.rpm": 1480, "Drive.Fan.on": 1}


def send_message(
    decoder, message_type, name, device="pump", node="edge", arrival=NOW, retained=False
):
    topic = f"spBv1.0/plant/{message_type}/{node}" + (
        f"/{device}" if message_type[0] == "D" else ""
    )
    decoder.feed_message(topic, MESSAGES.get(name, name), arrival, retained)
    return decoder.flush_batch()


def create_decoder_after_birth(**overrides):
    decoder = create_decoder(**GROUP | overrides)
    send_message(decoder, "NBIRTH", "node_birth")
    send_message(decoder, "DBIRTH", "device_birth")
    return decoder


def test_example_config_decodes_a_birth_as_current_values():
    decoder = Decoder(load_settings(EXAMPLE_CONFIG))
    assert get_rows(send_message(decoder, "NBIRTH", "node_birth")) == []
    decoded = send_message(decoder, "DBIRTH", "device_birth")
    assert get_rows(decoded) == [("edge/pump", BIRTH_VALUES)]
    (samples,) = decoded.samples
    assert samples.on_change
    assert samples.time.tolist() == [NOW]
    assert samples.labels == {"edge/pump": {"node": "edge"}}


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("spBv1.0/plant/DDATA/+/{asset}", "spBv1.0/plant/+/+/#"),
        ("spBv1.0/{area}/+/edge/pump", "spBv1.0/+/+/edge/#"),
        ("spBv1.0/#", "spBv1.0/+/+/+/#"),
    ],
)
def test_filter_covers_all_topics_of_the_nodes(topic, expected):
    assert create_decoder(**GROUP | {"topic": topic}).get_filters() == {expected: ("g",)}


def test_without_placeholders_the_protocol_names_the_assets():
    decoder = create_decoder(**GROUP | {"topic": "spBv1.0/#"})
    assert get_rows(send_message(decoder, "NBIRTH", "node_birth")) == [
        ("plant/edge", {"Supply": 24.5})
    ]
    assert get_rows(send_message(decoder, "DBIRTH", "device_birth")) == [
        ("plant/edge/pump", BIRTH_VALUES)
    ]
    assert get_rows(send_message(decoder, "NDATA", "node_data")) == [
        ("plant/edge", {"Supply": 23.5})
    ]


@pytest.mark.parametrize(
    ("message", "expected_rows", "expected_drops"),
    [
        ("change", [{"Temp": 62}, {"Offset": -1}], {}),
        ("change_by_name", [{"Temp": 63}], {}),
        ("change_after_gap", [{"Temp": 64}], {"sequence_gap": 1}),
        ("member_change", [{"Drive.rpm": -5}], {}),
        ("unknown_alias", [{"Temp": 65}], {"no_birth": 1}),
        ("good_quality", [{"Temp": 66}], {}),
        ("bad_quality", [{"Temp": None}], {"no_value": 1}),
        ("stale_quality", [{"Temp": None}], {"no_value": 1}),
        ("null_value", [{"Temp": None}], {"no_value": 1}),
        (b"\xff\xff", [], {"malformed": 1}),
    ],
)
def test_data_message(message, expected_rows, expected_drops):
    decoded = send_message(create_decoder_after_birth(), "DDATA", message)
    assert [row for _, row in get_rows(decoded)] == expected_rows
    assert get_drop_counts(decoded) == expected_drops


def test_signed_integers_are_sign_extended():
    ((_, row),) = get_rows(send_message(create_decoder(**GROUP), "DBIRTH", "integers_birth"))
    assert list(row.values()) == [-3, -3, -300, 2147483647, -5000000000, 253, 4294967209]


def test_text_metric_is_decoded_if_it_is_the_mode_signal():
    decoder = create_decoder(**GROUP, mode={"signal": "Recipe"}, only=["Temp"])
    assert get_rows(send_message(decoder, "DBIRTH", "device_birth"))[0][1] == {
        "Temp": 61.5,
        "Recipe": "PET",
    }


def test_an_array_is_a_waveform():
    # The independent encoder has no arrays. Sparkplug 3.0 packs them little-endian; 30 is float.
    waveform = {"name": b"x", "datatype": 30, "bytes_value": struct.pack("<4f", 2, -2, 2, -2)}
    decoder = create_decoder(**GROUP, signals={"x": {"type": "waveform"}})
    ((_, row),) = get_rows(
        send_message(decoder, "DBIRTH", Payload(metrics=[waveform]).SerializeToString())
    )
    assert row == {"x.rms": 2, "x.peak": 2, "x.crest": 1, "x.kurtosis": 1}


def test_historical_values_use_a_separate_table():
    samples = send_message(create_decoder_after_birth(), "DDATA", "backfill").samples
    actual = [(s.historical, s.values.item(), s.time.item()) for s in samples]
    assert actual == [(True, 50, NOW - 60), (False, 67, NOW)]


@pytest.mark.parametrize(
    ("message_type", "message"),
    [("DDEATH", "device_death"), ("NDEATH", "node_death"), ("NBIRTH", "next_node_birth")],
)
def test_a_death_or_a_new_session_ends_the_device(message_type, message):
    decoder = create_decoder_after_birth()
    (samples,) = send_message(decoder, message_type, message).samples
    assert (samples.ended, samples.assets, samples.signals) == (True, ["edge/pump"], ())
    assert get_drop_counts(send_message(decoder, "DDATA", "change"))["no_birth"] == 1


def test_a_rebirth_in_the_same_session_ends_nothing():
    assert send_message(create_decoder_after_birth(), "NBIRTH", "node_birth").samples == []


def test_the_will_of_an_earlier_session_is_ignored():
    decoder = create_decoder(**GROUP)
    send_message(decoder, "NBIRTH", "next_node_birth")
    send_message(decoder, "DBIRTH", "device_birth")
    assert send_message(decoder, "NDEATH", "node_death").samples == []
    assert get_rows(send_message(decoder, "DDATA", "change_by_name")) == [
        ("edge/pump", {"Temp": 63})
    ]


def test_retained_messages_do_not_override_live_state():
    decoder = create_decoder_after_birth()
    assert send_message(decoder, "NDEATH", "node_death", retained=True).samples == []
    assert send_message(decoder, "DBIRTH", "integers_birth", retained=True).samples == []
    assert get_rows(send_message(decoder, "DDATA", "change_by_name")) == [
        ("edge/pump", {"Temp": 63})
    ]


def test_metric_names_may_hold_the_assets_and_a_death_ends_them_all():
    decoder = create_decoder(**GROUP | {"topic": "spBv1.0/#"}, name_pattern="{asset}/{signal...}")
    expected = [("P1", {"Motor/Temp": 1}), ("P2", {"Motor/Temp": 2})]
    assert get_rows(send_message(decoder, "DBIRTH", "line_birth")) == expected
    assert get_rows(send_message(decoder, "DDEATH", "device_death")) == [("P1", {}), ("P2", {})]


def test_sequence_numbers_run_across_devices_and_wrap():
    decoder = create_decoder_after_birth(topic="spBv1.0/plant/+/{asset}/pump")
    for number in range(2, 600):
        empty = Payload(seq=number % 256).SerializeToString()
        assert (
            get_drop_counts(
                send_message(decoder, "DDATA", empty, "pump" if number % 2 else "other")
            )
            == {}
        )


def test_births_survive_a_reload():
    decoder = create_decoder_after_birth()
    decoder.configure(create_settings(**GROUP, ignore=["Offset"]))
    assert get_rows(send_message(decoder, "DDATA", "change")) == [("edge/pump", {"Temp": 62})]


def test_no_rebirth_is_requested_by_default():
    decoded = send_message(create_decoder(**GROUP), "DDATA", "change")
    assert (get_drop_counts(decoded), decoded.outgoing_messages) == ({"no_birth": 1}, [])
    assert [samples.unreadable for samples in decoded.samples] == [True]


def test_rebirth_requests_are_rate_limited_per_node_and_globally():
    decoder = create_decoder(**GROUP, sparkplug={"rebirth": True})
    ((topic, request),) = send_message(decoder, "DDATA", "change").outgoing_messages
    assert topic == "spBv1.0/plant/NCMD/edge"
    assert Payload.FromString(request) == Payload.FromString(MESSAGES["rebirth_request"])
    assert send_message(decoder, "NCMD", request).drops == []
    later = NOW + sparkplug.REBIRTH_INTERVAL_SECONDS
    assert send_message(decoder, "DDATA", "change", arrival=later - 1).outgoing_messages == []
    assert len(send_message(decoder, "DDATA", "change", arrival=later).outgoing_messages) == 1
    results = [
        send_message(decoder, "DDATA", "change", node=f"n{n}", arrival=later + 5) for n in range(50)
    ]
    assert (
        sum(len(decoded.outgoing_messages) for decoded in results)
        == sparkplug.MAX_REBIRTHS_PER_SECOND
    )


def test_no_rebirth_is_requested_for_an_excluded_asset():
    decoder = create_decoder(**GROUP, include=["fan"], sparkplug={"rebirth": True})
    decoded = send_message(decoder, "DDATA", "change")
    assert (decoded.outgoing_messages, get_drop_counts(decoded)) == ([], {"filtered": 1})


def test_births_over_the_limit_are_rejected_and_evict_nothing():
    decoder = create_decoder_after_birth(limits={"assets": 3, "signals_per_asset": 8})
    drop_counts = [
        get_drop_counts(send_message(decoder, "DBIRTH", "device_birth", node=f"n{n}"))
        for n in range(20)
    ]
    assert drop_counts[-1] == {"too_large": 1}
    assert get_rows(send_message(decoder, "DDATA", "change_by_name")) == [
        ("edge/pump", {"Temp": 63})
    ]


def test_check_names_the_missing_extra():
    program = (
        "import sys; sys.modules['google.protobuf'] = None;"
        "from ocsvm_monitor.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "check", "--config", EXAMPLE_CONFIG]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "pip install 'ocsvm-monitor[sparkplug]'" in result.stderr
