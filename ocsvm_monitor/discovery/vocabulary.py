"""Common field and topic level names. Names are compared in lower case, without separators."""

import re


def normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def normalize_leaf(path: str) -> str:
    return normalize_name(path.rpartition(".")[2])


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Payload keys, each list in descending order of likelihood.
TIME_KEYS = _split_words(
    "sourcetimestamp timestamp timestampms ts t time datetime date tst epoch unixtime eventtime "
    "measuredat receivedat lastseen"
)
VALUE_KEYS = _split_words("value v val")
QUALITY_KEYS = _split_words("quality q qc qualitycode statuscode")
NAME_KEYS = _split_words("tag tagname name n id signal metric key variable address nodeid")
# Keys that describe a value and are not measurements.
ANNOTATION_KEYS = _split_words("unit units u uom type datatype status description min max")
ASSET_KEYS = _split_words(
    "asset assetid assetname machine machineid machinename device deviceid devicename equipment "
    "equipmentid deveui host hostname serial serialnumber sensorid station nodeid "
    "datasetwritername datasetwriterid"
)

# Fields about the device or its message, not about the machine.
DEVICE_METADATA_KEYS = frozenset(
    _split_words(
        "linkquality lqi rssi snr wifi uptime uptimesec heap freeheap ramfree fsfree loadavg sleep "
        "mqttcount battery update updateavailable version firmware fw ip mac id cid seq sequence "
        "seqno sequencenumber msgid messageid serial serialnumber minutets lastseen "
        "totalstarttime code addr address fulladdr register serverid slaveid unitid functioncode "
        "adr dr datarate fcnt fport devaddr deveui spreadingfactor txpower batterylevel rsrp rsrq "
        "sinr"
    )
)
DEVICE_METADATA_OBJECTS = frozenset(_split_words("wifi update byminute rxinfo txinfo rxmetadata"))

# LoRaWAN network servers. Maps the field that identifies the envelope to the setting that selects
# the decoded measurements, and their path.
ENVELOPES: dict[str, tuple[str, str]] = {
    "deviceInfo.devEui": ("only", "object"),  # ChirpStack 4
    "devEUI": ("only", "object"),  # ChirpStack 3
    "end_device_ids.device_id": ("value", "uplink_message.decoded_payload"),  # The Things Stack
}
# Topic roots with a documented layout: the index of the asset level, or -1 for the last level.
ASSET_DEPTH_BY_ROOT = {"collectd": 1, "zigbee2mqtt": -1}
# Last topic levels that follow the name of a signal.
VALUE_LEVELS = ("state", "value", "gauge")

# Topic levels that give the message type, and so are not asset names.
MESSAGE_TYPE_LEVELS = frozenset(
    _split_words(
        "telemetry tele data json state status sensor sensors binarysensor switch number value "
        "values event events metrics measurements readings raw up out live process tags "
        "historian rpc result"
    )
)
# Levels of command, settings and bridge topics, which carry no measurements.
ADMINISTRATIVE_LEVELS = frozenset(_split_words("cmnd cmd command commands"))
ADMINISTRATIVE_LAST_LEVELS = frozenset(
    _split_words("set get config lwt availability online announce debug")
)


def is_device_metadata(signal: str) -> bool:
    *objects, name = map(normalize_name, signal.split("."))
    return name in DEVICE_METADATA_KEYS or not DEVICE_METADATA_OBJECTS.isdisjoint(objects)


def is_sampling_parameter(signal: str) -> bool:
    """Whether `signal`, beside a waveform, describes how the waveform was sampled."""
    return normalize_leaf(signal) in ("rate", "samplerate", "samplingrate", "fs", "odr", "samples")


def is_hex(signal: str, text: str) -> bool:
    """Requires a hex-like `signal` name or a 0x prefix, since `0164` may be a quoted decimal."""
    is_marked = text.startswith("0x") or re.search("pdin|processdata|hex", normalize_name(signal))
    return bool(is_marked and re.fullmatch(r"(?:0x)?[0-9a-fA-F]+", text))


def is_message_type_level(level: str) -> bool:
    """Includes Shelly components, such as `switch:0`."""
    return (
        normalize_name(level) in MESSAGE_TYPE_LEVELS
        or re.fullmatch(r"[a-z0-9]+:\d{1,3}", level) is not None
    )


def is_administrative(topic: str) -> bool:
    levels = [normalize_name(level) for level in topic.split("/")]
    return (
        levels[-1] in ADMINISTRATIVE_LAST_LEVELS
        or not ADMINISTRATIVE_LEVELS.isdisjoint(levels)
        or levels[:2] == ["zigbee2mqtt", "bridge"]
        or any(level.startswith("$") for level in levels)
    )


def is_identifier_like(level: str) -> bool:
    """True for `P-101` and `press2`; false for `v1` and the `0` of `relay/0`."""
    is_numbered = re.search(r"\d$|\d\d", level) and not re.fullmatch(r"\d|[vV][\d.]+", level)
    return bool(is_numbered) and not is_message_type_level(level)
