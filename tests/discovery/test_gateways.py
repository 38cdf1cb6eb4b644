"""Proposals for gateways whose series, quality marks or transport fields are easy to misread."""

import pytest

from ocsvm_monitor.errors import OperationError
from tests.discovery.sources import NOW
from tests.discovery.test_proposal import (
    decode_readings,
    get_signals_by_asset,
    propose_for_messages,
    propose_groups,
    record_messages,
)

CHIRPSTACK_TOPIC = "application/app/device/00aa/event/up"
CHIRPSTACK_ENVELOPE = {"deviceInfo": {"devEui": "00aa"}, "dr": 5, "txInfo": {"frequency": 868}}
CASES = {
    "bracketed values of two servers": (
        lambda n: [
            (
                "modbus",
                [
                    {"server_id": server, "addr": 100, "name": "temp", "data": f"[{n}]"}
                    for server in (1, 2)
                ],
            )
        ],
        {"1": {"temp"}, "2": {"temp"}},
    ),
    "list keyed by an unknown field": (
        lambda n: [("m/DB1", {"hz": n, "legs": [{"leg": leg, "P": n} for leg in ("A", "B")]})],
        {"DB1": {"hz", "A.P", "B.P"}},
    ),
    "chirpstack": (
        lambda n: [(CHIRPSTACK_TOPIC, CHIRPSTACK_ENVELOPE | {"object": {"temp": n}})],
        {"00aa": {"object.temp"}},
    ),
    "the things stack": (
        lambda n: [
            (
                "v3/app@ttn/devices/fan-1/up",
                {
                    "end_device_ids": {"device_id": "fan-1"},
                    "uplink_message": {"f_cnt": n, "decoded_payload": {"temp": n}},
                },
            )
        ],
        {"fan-1": {"temp"}},
    ),
    "zigbee names with a slash": (
        lambda n: [
            (f"zigbee2mqtt/{name}", {"temperature": n})
            for name in ("Cold room", "hall/fan 1", "hall/fan 2")
        ],
        {name: {"temperature"} for name in ("Cold room", "hall/fan 1", "hall/fan 2")},
    ),
    "collectd": (
        lambda n: [(f"collectd/pump/{name}/gauge", f"{NOW + n}:{n}\0") for name in ("a", "b")],
        {"pump": {"a", "b"}},
    ),
    "host is not the asset": (
        lambda n: [("telegraf", f"drive,host=h{n // 5},machine=mill amps={n}")],
        {"mill": {"drive.amps"}},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_assets_and_signals(name):
    generate, expected = CASES[name]
    messages = record_messages(generate)
    readings = decode_readings(propose_for_messages(messages), messages)
    assert get_signals_by_asset(readings) == expected


def test_unlike_machines_get_separate_groups():
    groups = propose_groups(
        lambda n: [
            ("plant/pumps/P01/telemetry", {"speed": n, "flow": n}),
            ("plant/pumps/P02/telemetry", {"speed": n, "flow": n}),
            ("plant/mould/IM1/data", {"clamp": n}),
        ]
    )
    assert {name: group["topic"] for name, group in groups.items()} == {
        "pumps": "plant/pumps/{asset}/telemetry",
        "mould": "plant/mould/{asset}/data",
    }


def test_radio_fields_alone_give_no_group():
    with pytest.raises(OperationError):
        propose_groups(lambda _: [(CHIRPSTACK_TOPIC, CHIRPSTACK_ENVELOPE)])


@pytest.mark.parametrize(("mark", "expected"), [(0, ["0"]), ("Gut", ["Gut"]), (192, None)])
def test_quality_convention(mark, expected):
    groups = propose_groups(lambda n: [("m/p1", [{"name": "x", "value": n, "quality": mark}])])
    assert groups["m"].get("good_quality") == expected


@pytest.mark.parametrize(("step_seconds", "expected"), [(1, "date"), (-86400, None)])
def test_time_field_moves_like_a_clock(step_seconds, expected):
    groups = propose_groups(lambda n: [("m/p1", {"x": n, "date": NOW - 1e6 + n * step_seconds})])
    assert groups["m"].get("time") == expected
