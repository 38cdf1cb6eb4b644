"""Detects lists of records, and the field that names their asset."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
from ocsvm_monitor.ingest.formats.records import ALL_FIELDS
from ocsvm_monitor.ingest.series import find_distinguishing_keys, is_identity_key
from ocsvm_monitor.ingest.values import to_number

# Record keys whose value is an object of several values: Telegraf, ThingsBoard, OPC UA.
MULTI_VALUE_KEYS = ("fields", "values", "payload")
MAX_LIST_DEPTH = 3

type _Record = tuple[dict[str, Any], dict[str, Any], float]
"""A record, the other fields of its message, and its arrival time."""


@dataclass
class RecordFormat:
    options: dict[str, Any]
    rows: list[dict[str, Any]]
    has_asset_in_payload: bool


def find_records(
    documents: Sequence[tuple[Any, float]], *, has_asset_in_topic: bool
) -> RecordFormat | None:
    """`documents` are (parsed payload, arrival time) pairs."""
    lists: dict[str, list[_Record]] = {}
    for node, arrival in documents:
        for path, items in _find_object_lists(node, "", MAX_LIST_DEPTH):
            fields = node.items() if path else ()
            envelope = {key: value for key, value in fields if not isinstance(value, list)}
            lists.setdefault(path, []).extend((item, envelope, arrival) for item in items)
    if _is_keyed_by_asset(documents, lists):
        lists = {"{asset}": [record for records in lists.values() for record in records]}
    standalone_records: list[_Record] = [
        (node, {}, arrival) for node, arrival in documents if isinstance(node, dict)
    ]
    for path, records in sorted(lists.items(), key=lambda entry: -len(entry[1])):
        if record_format := _infer_record_format(
            path, records, has_asset_in_topic, is_in_list=True
        ):
            return record_format
    if not standalone_records:
        return None
    return _infer_record_format("", standalone_records, has_asset_in_topic, is_in_list=False)


def _find_object_lists(
    node: Any, path: str, depth: int
) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    if isinstance(node, list) and node and all(isinstance(item, dict) for item in node):
        yield path, node
    elif isinstance(node, dict) and depth:
        for key, child in node.items():
            if key and not vocabulary.is_device_metadata(f"{key}.0"):
                yield from _find_object_lists(child, f"{path}.{key}" if path else key, depth - 1)


def _is_keyed_by_asset(
    documents: Sequence[tuple[Any, float]], lists: dict[str, list[_Record]]
) -> bool:
    """A ThingsBoard gateway sends {"Pump 1": [{"ts": ..., "values": {...}}]}."""
    records = [record for path_records in lists.values() for record, _, _ in path_records]
    return (
        bool(records)
        and all(isinstance(record.get("values"), dict) for record in records)
        and all(isinstance(node, dict) and node.keys() <= lists.keys() for node, _ in documents)
    )


def _infer_record_format(
    path: str, records: list[_Record], has_asset_in_topic: bool, *, is_in_list: bool
) -> RecordFormat | None:
    keys = set().union(*(record for record, _, _ in records))
    signal_key = find_field_by_name(_find_keys_of_type(records, keys, str), vocabulary.NAME_KEYS)
    multi_value_key = find_field_by_name(_find_keys_of_type(records, keys, dict), MULTI_VALUE_KEYS)
    value_key = multi_value_key or find_field_by_name(keys, vocabulary.VALUE_KEYS)
    if is_in_list and not multi_value_key:
        signal_key = signal_key or _find_series_key(records, None)
        if signal_key and not value_key:
            value_key = _find_value_key(records, signal_key)
    if value_key is None or not (signal_key or multi_value_key):
        return None
    # A top-level list of objects that name their assets is plain JSON.
    if (
        value_key == ALL_FIELDS
        and not path
        and find_field_by_name([signal_key or ""], vocabulary.ASSET_KEYS)
    ):
        return None
    names = {str(record.get(signal_key or "", "")) for record, _, _ in records}
    # An object outside a list is a record only if its name distinguishes it from others on the
    # topic.
    if (
        not is_in_list
        and not (multi_value_key == "fields" and signal_key)
        and (multi_value_key or len(names) < 2)
    ):
        return None
    if (signal_key, value_key) == ("n", "v") and not path and is_in_list:
        return _infer_senml_format(records, names, has_asset_in_topic)

    observations = [
        Observation(
            flatten_fields(
                {key: value for key, value in record.items() if key not in (signal_key, value_key)}
            ),
            arrival,
        )
        for record, _, arrival in records
    ]
    envelopes = [Observation(flatten_fields(envelope), arrival) for _, envelope, arrival in records]
    record_keys = {
        "list": path,
        "signal": signal_key,
        "value": value_key,
        "time": find_time_field(observations)[0],
    }
    record_keys["quality"] = find_field_by_name(keys, (*vocabulary.QUALITY_KEYS, "status"))
    quality_key = record_keys["quality"] or ""
    marks = [record.get(quality_key) for record, _, _ in records]
    options: dict[str, Any] = {
        "format": "records",
        "records": {key: name for key, name in record_keys.items() if name},
        "good_quality": infer_good_quality(quality_key, marks),
        "time": None if record_keys["time"] else find_time_field(envelopes)[0],
    }
    if path != "{asset}":
        options["name_pattern"] = pattern = None if multi_value_key else _infer_name_pattern(names)
        merged = [
            Observation(outer.fields | inner.fields, 0.0)
            for outer, inner in zip(envelopes, observations, strict=True)
        ]
        is_named = has_asset_in_topic or bool(pattern)
        options["asset_field"] = find_asset_field(merged, has_asset_in_topic=is_named)
        if signal_key and not (options["asset_field"] or multi_value_key):
            options["asset_field"] = _find_series_key(records, signal_key)
    options = {key: setting for key, setting in options.items() if setting}
    has_asset_in_payload = path == "{asset}" or bool(
        options.keys() & {"name_pattern", "asset_field"}
    )
    return RecordFormat(options, [dict.fromkeys(names)], has_asset_in_payload)


def _find_series_key(records: list[_Record], signal_key: str | None) -> str | None:
    """Returns a key that distinguishes a message's records of equal `signal_key`, or None."""
    siblings = defaultdict(list)
    for record, _, arrival in records:
        siblings[arrival, str(record.get(signal_key or ""))].append(record)
    counts = Counter(
        key
        for group in siblings.values()
        if len(group) > 1
        for key in find_distinguishing_keys(group)
    )
    for key in sorted(counts, key=lambda key: (-counts[key], not is_identity_key(key))):
        # A value that never recurs in a later message is a record's serial number.
        values = {str(record.get(key)) for record, _, _ in records}
        if len(values) < len(records) or len(siblings) == 1:
            return key
    return None


def _find_value_key(records: list[_Record], signal_key: str) -> str | None:
    """Returns the key of a generically named value, ALL_FIELDS, or None if nothing is numeric."""
    numeric_keys = {
        key
        for record, _, _ in records
        for key, value in record.items()
        if key != signal_key and not math.isnan(to_number(value))
    }
    generic_key = find_field_by_name(numeric_keys, ("data", "reading", "result"))
    return generic_key or (ALL_FIELDS if numeric_keys else None)


def _infer_senml_format(
    records: list[_Record], names: set[str], has_asset_in_topic: bool
) -> RecordFormat:
    base_names = {str(record["bn"]) for record, _, _ in records if record.get("bn")}
    base_names |= {name.rpartition(":")[0] for name in names if ":" in name and not base_names}
    has_asset_in_payload = len(base_names) > (1 if has_asset_in_topic else 0)
    options = {"format": "records"} | ({"asset_field": "bn"} if has_asset_in_payload else {})
    return RecordFormat(options, [dict.fromkeys(names)], has_asset_in_payload)


def _find_keys_of_type(records: list[_Record], keys: set[str], value_type: type) -> list[str]:
    return sorted(
        key
        for key in keys
        if 2 * sum(isinstance(record.get(key), value_type) for record, _, _ in records)
        > len(records)
    )


def _infer_name_pattern(names: set[str]) -> str | None:
    """Returns a pattern for names such as Kepware's CHANNEL.DEVICE.TAG, given several devices."""
    for separator in "./":
        split_names = [name.split(separator) for name in names]
        if not all(len(parts) > 1 and all(parts) for parts in split_names):
            continue
        first, second = ({parts[index] for parts in split_names} for index in (0, 1))
        is_deep = all(len(parts) > 2 for parts in split_names)
        is_numbered = all(map(vocabulary.is_identifier_like, first)) and len(first) > 1
        if (
            is_deep
            and len(second) > 1
            and (not is_numbered or all(map(vocabulary.is_identifier_like, second)))
        ):
            is_fixed = len(first) == 1 and not re.search("[{}]", min(first))
            channel = min(first) if is_fixed else "{channel}"
            return separator.join((channel, "{asset}", "{signal...}"))
        if is_numbered:
            return separator.join(("{asset}", "{signal...}"))
    return None
