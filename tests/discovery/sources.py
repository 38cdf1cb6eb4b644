"""The messages that each device type sends in second `n`, and the expected assets and signals."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from ocsvm_monitor.ingest.formats.sparkplug_payload import Payload

NOW = 1_800_000_000


class Source(NamedTuple):
    generate_messages: Callable
    signals: dict
    """Per asset, the space-separated signal names."""
    topic: str | list
    has_timestamps: bool = False


def generate_value(second):
    return round(50 + 3 * math.sin(second * 12.9898), 3)


def to_epoch_ms(second):
    return 1000 * (NOW + second)


def to_iso_time(second):
    return datetime.fromtimestamp(NOW + second, UTC).isoformat()


def map_assets_to_signals(names, signals):
    return dict.fromkeys(names.split(), signals)


def generate_sparkplug_messages(second):
    def encode_payload(seq, **metrics):
        message = Payload(timestamp=to_epoch_ms(second), seq=seq % 256)
        for name, value in metrics.items():
            message.metrics.add(name=name.encode(), datatype=10, double_value=value)
        return message.SerializeToString()

    if second == 0:
        yield "spBv1.0/STATE/scada", {"online": True, "timestamp": to_epoch_ms(second)}
        yield "spBv1.0/Dairy/NBIRTH/edge", encode_payload(0)
    message_type = "DDATA" if second else "DBIRTH"
    yield (
        f"spBv1.0/Dairy/{message_type}/edge/mixer",
        encode_payload(second + 1, rpm=generate_value(second), amps=generate_value(second + 9)),
    )


SOURCES = {
    "objects": Source(
        lambda n: [
            (f"plant/p{k}/telemetry", {"ts": to_iso_time(n), "t1": generate_value(n), "seq": n})
            for k in (1, 2)
        ],
        map_assets_to_signals("p1 p2", "t1"),
        "plant/{asset}/telemetry",
        has_timestamps=True,
    ),
    "sites": Source(
        lambda n: [
            (f"corp/{site}/{name}", {"flow": generate_value(n), "head": generate_value(n + 1)})
            for site in ("east", "west")
            for name in ("feed", "drain")
        ],
        map_assets_to_signals("east/feed east/drain west/feed west/drain", "flow head"),
        "corp/{site}/{asset}",
    ),
    "assets at the root": Source(
        lambda n: [
            (f"{name}/readings", {"kw": generate_value(n)}) for name in ("boiler", "chiller")
        ],
        map_assets_to_signals("boiler chiller", "kw"),
        "{asset}/readings",
    ),
    "bare values": Source(
        lambda n: [
            (f"/plc/{name}/{signal}", value)
            for name in ("saw", "lathe")
            for signal, value in (
                ("amps", generate_value(n)),
                ("run", "ON"),
                ("oil", "nan" if n else "4"),
            )
        ],
        map_assets_to_signals("saw lathe", "amps run oil"),
        "/plc/{asset}/{signal}",
    ),
    "bare values of dissimilar machines": Source(
        lambda n: [
            (f"shop/{t}", generate_value(n))
            for t in ("oven/top", "oven/gas", "belt/rpm", "belt/slip")
        ],
        {"oven": "top gas", "belt": "rpm slip"},
        "shop/{asset}/{signal}",
    ),
    "one deep machine": Source(
        lambda n: [
            (f"mill/M-7/{t}", generate_value(n))
            for t in ("drive/amps", "drive/hz", "gear/oil", "feed")
        ],
        {"M-7": "drive.amps drive.hz gear.oil feed"},
        "mill/{asset}/{signal...}",
    ),
    "ESPHome": Source(
        lambda n: [
            (f"{node}/{rest}", value)
            for node in ("dryer", "washer")
            for rest, value in (
                ("sensor/heat/state", generate_value(n)),
                ("sensor/uptime/state", n),
                ("binary_sensor/door/state", "OFF"),
                ("status", "online"),
                ("debug", "[D][sensor:094]: sending"),
            )
        ],
        map_assets_to_signals("dryer washer", "heat door"),
        ["{asset}/binary_sensor/{signal}/state", "{asset}/sensor/{signal}/state"],
    ),
    "Tasmota": Source(
        lambda n: [
            (
                "tele/plug/SENSOR",
                {"Time": f"1970-01-01T00:00:{n % 60:02}", "ENERGY": {"W": generate_value(n)}},
            ),
            ("tele/plug/STATE", {"UptimeSec": n, "Heap": 26, "Wifi": {"AP": 1, "Signal": -60}}),
            ("tele/plug/LWT", "Online"),
            ("cmnd/plug/POWER", "ON"),
        ],
        {"plug": "ENERGY.W"},
        "tele/{asset}/SENSOR",
    ),
    "Zigbee2MQTT": Source(
        lambda n: [
            (
                "zigbee2mqtt/cold room",
                {"temperature": generate_value(n), "linkquality": 80, "battery": 97},
            ),
            ("zigbee2mqtt/meter", {"power": generate_value(n), "linkquality": 60}),
            ("zigbee2mqtt/bridge/info", {"coordinator": {"revision": 20230507}}),
            ("zigbee2mqtt/meter/set", {"state": "ON"}),
        ],
        {"cold room": "temperature", "meter": "power"},
        "zigbee2mqtt/{asset}",
    ),
    "Shelly": Source(
        lambda n: [
            (f"shellies/{name}/status/{part}", {"id": 0, key: generate_value(n)})
            for name in ("pro-a1", "pro-b2")
            for part, key in (("switch:0", "apower"), ("temperature:0", "tC"))
        ],
        map_assets_to_signals("pro-a1 pro-b2", "switch:0.apower temperature:0.tC"),
        "shellies/{asset}/status/{signal}",
    ),
    "UMH": Source(
        lambda n: [
            (
                f"umh/v1/acme/{name}/_historian",
                {"timestamp_ms": to_epoch_ms(n), "force": generate_value(n)},
            )
            for name in ("stamp", "bend")
        ],
        map_assets_to_signals("stamp bend", "force"),
        "umh/v1/acme/{asset}/_historian",
        has_timestamps=True,
    ),
    "values with time and quality": Source(
        lambda n: [
            (
                f"uns/{name}/{signal}",
                {"v": generate_value(n), "t": to_epoch_ms(n), "q": 192, "unit": "bar"},
            )
            for name in ("k1", "k2")
            for signal in ("suction", "discharge")
        ],
        map_assets_to_signals("k1 k2", "suction discharge"),
        "uns/{asset}/{signal}",
        has_timestamps=True,
    ),
    "assets in the payload": Source(
        lambda n: [
            ("uplink", {"id": name, "level": generate_value(n)}) for name in ("silo-a", "silo-b")
        ],
        map_assets_to_signals("silo-a silo-b", "level"),
        "uplink",
    ),
    "one record per message": Source(
        lambda n: [
            ("tags/kiln", {"tag": tag, "value": generate_value(n), "time": to_iso_time(n)})
            for tag in ("zone1", "draft")
        ],
        {"kiln": "zone1 draft"},
        "tags/{asset}",
        has_timestamps=True,
    ),
    "Kepware": Source(
        lambda n: [
            (
                "kepware",
                {
                    "timestamp": to_epoch_ms(n),
                    "values": [
                        {
                            "id": f"Modbus.{name}.{tag}",
                            "v": generate_value(n),
                            "q": True,
                            "t": to_epoch_ms(n),
                        }
                        for name in ("Filler", "Capper")
                        for tag in ("Torque", "Air.Bar")
                    ],
                },
            )
        ],
        map_assets_to_signals("Filler Capper", "Torque Air.Bar"),
        "kepware",
        has_timestamps=True,
    ),
    "SenML": Source(
        lambda n: [
            (
                "senml",
                [
                    {"bn": f"{name}:", "bt": NOW + n, "n": "t", "v": generate_value(n)},
                    {"n": "h", "v": 4},
                ],
            )
            for name in ("vat1", "vat2")
        ],
        map_assets_to_signals("vat1 vat2", "t h"),
        "senml",
        has_timestamps=True,
    ),
    "Telegraf JSON": Source(
        lambda n: [
            (
                "metrics",
                {
                    "name": "ups",
                    "tags": {"host": h},
                    "fields": {"kw": generate_value(n)},
                    "timestamp": NOW + n,
                },
            )
            for h in ("rack1", "rack2")
        ],
        map_assets_to_signals("rack1 rack2", "ups.kw"),
        "metrics",
        has_timestamps=True,
    ),
    "Telegraf JSON in batches": Source(
        lambda n: [
            (
                "batch/rack3",
                {
                    "metrics": [
                        {"name": "ups", "fields": {"kw": generate_value(n)}, "timestamp": NOW + n}
                    ]
                },
            )
        ],
        {"rack3": "ups.kw"},
        "batch/{asset}",
        has_timestamps=True,
    ),
    "OPC UA PubSub": Source(
        lambda n: [
            (
                "opcua/json/data/server",
                {
                    "MessageId": f"m{n}",
                    "MessageType": "ua-data",
                    "Messages": [
                        {
                            "DataSetWriterId": writer,
                            "SequenceNumber": n,
                            "Timestamp": to_iso_time(n),
                            "Payload": {
                                "Speed": {
                                    "Value": generate_value(n),
                                    "SourceTimestamp": to_iso_time(n),
                                }
                            },
                        }
                        for writer in (11, 12)
                    ],
                },
            )
        ],
        map_assets_to_signals("11 12", "Speed"),
        "opcua/json/data/server",
        has_timestamps=True,
    ),
    "ThingsBoard": Source(
        lambda n: [
            (
                "v1/gateway/telemetry",
                {name: [{"ts": to_epoch_ms(n), "values": {"ph": generate_value(n)}}]},
            )
            for name in ("Tank.A", "Tank B")
        ],
        {"Tank.A": "ph", "Tank B": "ph"},
        "v1/gateway/telemetry",
        has_timestamps=True,
    ),
    "line protocol": Source(
        lambda n: [
            ("influx", f"fan,host=h{k} hz={generate_value(n)},on=t {to_epoch_ms(n)}000000")
            for k in (1, 2)
        ],
        map_assets_to_signals("h1 h2", "fan.hz fan.on"),
        "influx",
        has_timestamps=True,
    ),
    "IO-Link": Source(
        lambda n: [
            ("ifm/master", {"code": "event", "/port[1]/pdin": {"code": 200, "data": "00A4"}})
        ],
        {"master": "/port[1]/pdin.data"},
        "ifm/{asset}",
    ),
    "waveform": Source(
        lambda n: [
            ("shake/fan9", {"z": [generate_value(n + k) for k in range(200)], "phases": [1, 2]})
        ],
        {"fan9": "z.rms z.peak z.crest z.kurtosis phases.0 phases.1"},
        "shake/{asset}",
    ),
    "Sparkplug": Source(
        generate_sparkplug_messages,
        {"edge/mixer": "rpm amps"},
        "spBv1.0/Dairy/+/{node}/{asset}",
        has_timestamps=True,
    ),
}
