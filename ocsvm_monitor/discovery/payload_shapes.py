"""Infers a topic's payload format and decoding options from its messages."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ocsvm_monitor.discovery import vocabulary
from ocsvm_monitor.discovery.keys import (
    Observation,
    find_asset_field,
    find_field_by_name,
    find_time_field,
    flatten_fields,
    infer_good_quality,
)
from ocsvm_monitor.discovery.record_lists import find_records
from ocsvm_monitor.ingest.capture import Message
from ocsvm_monitor.ingest.drops import PayloadError
from ocsvm_monitor.ingest.fields import LIST_FIELD_SUFFIX, parse_json
from ocsvm_monitor.ingest.formats.json import COLLECTD_PAYLOAD
from ocsvm_monitor.ingest.values import to_number

# measurement,tag=value field=value
_LINE_PROTOCOL = re.compile(r"((?:[^\\ \n]|\\.)++) (?:[^\\ =\n]|\\.)++=[-+\d\"tfTF.]")
_RADIO_PREFIXES = ("rxInfo", "txInfo", "deviceInfo", "end_device_ids")
_TAG = re.compile(r"(?<!\\),([^,=]+)=((?:[^\\,]|\\.)+)")


@dataclass
class PayloadShape:
    topic: str
    options: dict[str, Any]
    """The group settings that decode the topic."""
    rows: list[dict[str, Any]]
    """Raw values by field. The field name of a bare value is ""."""
    is_bare: bool = False
    """True if the payload has no signal name, so the topic must supply it."""
    has_asset_in_payload: bool = False
    local_time_field: str | None = None
    """A timestamp field whose time zone is unknown."""
    levels: tuple[str, ...] = field(init=False)
    fields: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.levels = tuple(self.topic.split("/"))
        self.fields = set().union(*self.rows) or {""}


def infer_shape(topic: str, messages: Sequence[Message]) -> PayloadShape | None:
    """Returns None if no known format yields a measurement. Outlier messages are ignored."""
    parsed = []
    for message in [message for message in messages if not message.retained] or messages:
        with suppress(PayloadError):
            parsed.append((_parse_payload(message.payload), message.arrival))
    documents = [(node, arrival) for node, arrival in parsed if _get_objects(node)]
    has_asset_in_topic = any(
        not vocabulary.is_message_type_level(level) for level in topic.split("/")[1:]
    )
    if 2 * len(documents) >= len(parsed) > 0:
        if records := find_records(documents, has_asset_in_topic=has_asset_in_topic):
            return PayloadShape(
                topic,
                records.options,
                records.rows,
                has_asset_in_payload=records.has_asset_in_payload,
            )
        observations = [
            Observation(flatten_fields(item), arrival)
            for node, arrival in documents
            for item in _get_objects(node)
        ]
        return _infer_object_shape(topic, observations, has_asset_in_topic)
    values = [node for node, _ in parsed]
    if any(isinstance(node, list) or not math.isnan(to_number(node)) for node in values):
        return PayloadShape(topic, {}, [flatten_fields(node) for node in values], is_bare=True)
    return _infer_line_protocol_shape(
        topic, [node for node in values if isinstance(node, str)], has_asset_in_topic
    )


def _parse_payload(payload: bytes) -> Any:
    text = payload.decode("utf-8-sig", "replace").strip(" \t\r\n\0")
    if not text.startswith(("{", "[", '"')):
        match = COLLECTD_PAYLOAD.fullmatch(text)
        return match[2].partition(":")[0] if match else text
    node = parse_json(payload)
    flatten_fields(node)  # raises if the nesting exceeds MAX_DEPTH
    return node


def _get_objects(node: Any) -> list[dict[str, Any]]:
    items = node if isinstance(node, list) else [node]
    return items if all(isinstance(item, dict) for item in items) else []


def _infer_object_shape(
    topic: str, observations: list[Observation], has_asset_in_topic: bool
) -> PayloadShape | None:
    fields = set().union(*(observation.fields for observation in observations))
    time_field, local_time_field = find_time_field(observations)
    asset_field = find_asset_field(observations, has_asset_in_topic=has_asset_in_topic)
    options: dict[str, Any] = {"time": time_field, "asset_field": asset_field}
    for marker, (setting, path) in vocabulary.ENVELOPES.items():
        if marker in fields and any(name.startswith(_RADIO_PREFIXES) for name in fields):
            if not any(name.startswith(f"{path}.") for name in fields):
                return None
            options[setting] = [path] if setting == "only" else path
            options = {key: name for key, name in options.items() if name}
            rows = [dict.fromkeys(name for name in fields if name.startswith(f"{path}."))]
            return PayloadShape(topic, options, rows, has_asset_in_payload=bool(asset_field))
    quality_field = find_field_by_name(fields, vocabulary.QUALITY_KEYS)
    value_field = find_field_by_name(fields, vocabulary.VALUE_KEYS)
    metadata_keys = (*vocabulary.ANNOTATION_KEYS, *vocabulary.NAME_KEYS, *vocabulary.TIME_KEYS)
    is_bare = value_field is not None and all(
        vocabulary.normalize_leaf(name) in metadata_keys or vocabulary.is_device_metadata(name)
        for name in fields - {value_field, time_field, quality_field, asset_field}
    )
    if is_bare:
        marks = [observation.fields.get(quality_field or "") for observation in observations]
        options["good_quality"] = infer_good_quality(quality_field or "", marks)
        options |= {"value": value_field, "quality": quality_field}
        rows = [{"": observation.fields.get(value_field or "")} for observation in observations]
    else:
        rows = [
            {
                name: item
                for name, item in observation.fields.items()
                if name not in (time_field, asset_field)
            }
            for observation in observations
        ]
    if not any(_is_measurement(name, item) for row in rows for name, item in row.items()):
        return None
    set_options = {key: name for key, name in options.items() if name}
    return PayloadShape(topic, set_options, rows, is_bare, bool(asset_field), local_time_field)


def _is_measurement(name: str, value: Any) -> bool:
    if vocabulary.is_device_metadata(name.removesuffix(LIST_FIELD_SUFFIX)):
        return False
    if isinstance(value, str) and vocabulary.is_hex(name, value):
        return True
    return isinstance(value, list) or not math.isnan(to_number(value))


def _infer_line_protocol_shape(
    topic: str, texts: list[str], has_asset_in_topic: bool
) -> PayloadShape | None:
    lines = [line for text in texts for line in text.splitlines() if line and line[0] != "#"]
    series = [match[1] for line in lines if (match := _LINE_PROTOCOL.match(line))]
    if 2 * len(series) <= len(lines):
        return None
    tags = [Observation(dict(_TAG.findall(name)), 0.0) for name in series]
    asset_field = find_asset_field(tags, has_asset_in_topic=has_asset_in_topic)
    options = {"format": "influx"} | ({"asset_field": asset_field} if asset_field else {})
    measurements = dict.fromkeys(name.partition(",")[0] for name in series)
    return PayloadShape(topic, options, [measurements], has_asset_in_payload=bool(asset_field))
