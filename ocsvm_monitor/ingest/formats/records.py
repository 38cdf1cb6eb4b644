"""Lists of records: Kepware, SenML, Telegraf JSON, OPC UA PubSub JSON, ThingsBoard gateway."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from ocsvm_monitor.config.settings import Group, Limits
from ocsvm_monitor.ingest.cache import CacheBudget
from ocsvm_monitor.ingest.drops import PayloadError
from ocsvm_monitor.ingest.fields import CONTAINER_TYPES, Flattener, get_path_value, parse_json
from ocsvm_monitor.ingest.formats.base import Format, RowAccumulator
from ocsvm_monitor.ingest.quality import is_good_quality
from ocsvm_monitor.ingest.routes import Route
from ocsvm_monitor.ingest.series import (
    COLLECTOR_TAG,
    SeriesOwners,
    TaggedSeriesNamer,
    find_distinguishing_keys,
    is_identity_key,
    remove_collector_from_origin,
)
from ocsvm_monitor.ingest.times import NO_TIME
from ocsvm_monitor.ingest.values import MAX_NAME_LENGTH, to_name

ALL_FIELDS = "*"
"""As `records.value`: every field of a record that has no other role is a value."""

_NUMBER_LIST_TEXT = re.compile(r"\[-?\d+(?:\.\d+)?(?:, ?-?\d+(?:\.\d+)?)++\]")
_SENML_FULL_NAME = re.compile(r"(.+)[:/]([^:/]+)")
# The status of a DataSetMessage may be only the high 16 bits of a status code.
_UA_SHORT_STATUS_NOT_GOOD = range(1 << 14, 1 << 16)
_UA_HEADER_KEYS = frozenset({"Payload", "MessageType", "DataSetWriterId", "Messages"})
_SENML_MIN_ABSOLUTE_SECONDS = 2.0**28  # smaller times are relative to now (RFC 8428, 4.5.3)
_NUMBER_TYPES = frozenset({int, float})
_UA_VALUE_KEYS = frozenset(
    {"Value", "Status", "StatusCode", "UaType", "Type", "Body", "Dimensions"}
    | {side + unit for side in ("Source", "Server") for unit in ("Timestamp", "Picoseconds")}
)


class Reader(Format):
    def __init__(self, group: Group, limits: Limits, cache_budget: CacheBudget) -> None:
        super().__init__(group, limits, cache_budget)
        self._owners = SeriesOwners(cache_budget)

    def configure(self, group: Group, limits: Limits) -> None:
        super().configure(group, limits)
        self._flatten = Flattener(group)
        keys = group.records
        self._keys = keys.signal, keys.value, keys.time, keys.quality, group.asset_field
        dotted = any("." in key for key in self._keys if key)
        self._get_field: Callable[..., Any] = get_path_value if dotted else dict.get
        self._role_keys = frozenset(filter(None, self._keys))
        self._namer = TaggedSeriesNamer(group)
        self._is_opc_ua = keys.value == "Payload"
        self._is_senml = (keys.signal, keys.value) == ("n", "v")
        self._good_values, self._time_field, self._asset_field = (
            keys.good or group.good_quality,
            group.time,
            group.asset_field,
        )
        self._list_path, _, keyed_by = (keys.list or "").partition("{")
        self._list_path, self._keyed_by = self._list_path.rstrip("."), keyed_by.rstrip("}")
        self._default_time = None if keys.time and not self._keyed_by else NO_TIME

    def read(self, route: Route, payload: bytes, arrival: float) -> None:
        document = parse_json(payload)
        rows = RowAccumulator(route, arrival)
        is_batch = (
            self._list_path
            and type(document) is list
            and any(type(get_path_value(item, self._list_path)) is list for item in document)
        )
        for message in document if is_batch else (document,):
            self._read_message(message, rows)
        if not rows.flush() and not rows.has_drops and not (self._is_opc_ua and document):
            raise PayloadError("no_value", "there is no record with a value: check `records`")

    def _read_message(self, message: Any, rows: RowAccumulator) -> None:
        content = message
        # The enclosing message supplies the default time and asset of its records.
        time = get_path_value(message, self._time_field) if self._time_field else self._default_time
        asset = get_path_value(message, self._asset_field) if self._asset_field else None
        if self._list_path:
            # Batching senders often send a single record without the enclosing list.
            content = get_path_value(message, self._list_path, message, remove=True)
        if self._keys[1] == ALL_FIELDS and content is not message and type(message) is dict:
            values = self._unpack_fields("", message)
            values.pop(self._time_field or "", None)
            values.pop(self._asset_field or "", None)
            if values and (to_name(asset) or not self._asset_field):
                rows.add_values(to_name(asset), time, values)
        lists: Iterable[tuple[str, Any]] = [("", content)]
        if self._keyed_by:
            if type(content) is not dict:
                raise PayloadError("malformed", f"no object has a key for each {self._keyed_by}")
            lists = content.items()
        for key, records in lists:
            list_asset, name = (key, "") if self._keyed_by == "asset" else (asset, key)
            record_list = records if type(records) is list else [records]
            if self._is_senml:
                self._read_senml(record_list, rows, list_asset)
            else:
                self._read_records(record_list, rows, list_asset, name, time)

    def _read_records(
        self, records: list[Any], rows: RowAccumulator, asset: Any, key: str, time: Any
    ) -> None:
        signal_key, value_key, time_key, quality_key, asset_key = self._keys
        get_field, good_values = self._get_field, self._good_values
        is_opc_ua, role_keys = self._is_opc_ua, self._role_keys
        first_records: dict[tuple[Any, ...], dict[str, Any]] = {}
        for record in records:
            if type(record) is not dict:
                rows.record_drop("malformed", "a record is not an object: check records.list")
                continue
            if is_opc_ua and (record := self._normalize_ua_record(record, rows, asset)) is None:
                continue
            name = get_field(record, signal_key) if signal_key else key
            if type(name) is not str and (name := to_name(name)) is None:
                detail = f"a record has no {signal_key}: check records.list and records.signal"
                rows.record_drop("no_signal", detail)
                continue
            record_asset = get_field(record, asset_key, asset) if asset_key else asset
            if (asset_key or record_asset is not None) and not (
                record_asset := to_name(record_asset)
            ):
                rows.record_drop("no_asset", f"{asset_key or 'the key'} is absent, or is no name")
                continue
            record_time = get_field(record, time_key, time) if time_key else time
            value = get_field(record, value_key)
            if value is None and not name and self._keyed_by:
                # ThingsBoard's short form: the record itself holds the values.
                value = {field: item for field, item in record.items() if field != time_key}
            elif value_key == ALL_FIELDS:
                value = {field: item for field, item in record.items() if field not in role_keys}
            elif type(value) is str and _NUMBER_LIST_TEXT.fullmatch(value):
                value = [float(item) for item in value[1:-1].split(",")]
            if not (is_opc_ua or role_keys.issuperset(record)):
                if value_key == "fields" and type(value) is type(record.get("tags")) is dict:
                    name, identity = self._name_tagged_series(name, record, rows.route)
                else:
                    row_key = record_asset, name, repr(record_time)
                    identity = self._get_identity(record, first_records.setdefault(row_key, record))
                if identity is not None and not self._owners.claim_signal(
                    rows.route, (record_asset, name), identity, record_time, rows.arrival
                ):
                    rows.has_drops = True
                    continue
            quality = get_field(record, quality_key) if quality_key else None
            is_usable = (
                quality is None
                or (quality is True and not good_values)
                or is_good_quality(quality, quality_key or "", good_values)
            )
            if type(value) in CONTAINER_TYPES:
                values = self._unpack_fields(name, value)
                rows.add_values(
                    record_asset, record_time, values if is_usable else dict.fromkeys(values)
                )
            else:
                rows.add_value(record_asset, record_time, name, value if is_usable else None)

    def _get_identity(self, record: dict[str, Any], first_record: dict[str, Any]) -> str:
        """`first_record` is the message's first record with the same asset, name and time."""
        keys = [key for key in record if is_identity_key(key)]
        if first_record is not record:
            keys += find_distinguishing_keys([first_record, record])
        return ",".join(f"{key}={record[key]}" for key in sorted({*keys} - self._role_keys))

    def _name_tagged_series(
        self, name: str, record: dict[str, Any], route: Route
    ) -> tuple[str, str | None]:
        """Returns the name prefix of a Telegraf record, and the tags that it omits, if any."""
        tags = {
            key: str(tag) for key, tag in record["tags"].items() if f"tags.{key}" not in self._keys
        }
        prefix, identity = self._namer.create_prefix(name, tags, record["fields"], has_tags=False)
        if COLLECTOR_TAG in tags and route.origin is route.topic:
            remove_collector_from_origin(route, tags[COLLECTOR_TAG])
        return prefix.lstrip("."), identity or None

    def _normalize_ua_record(
        self, record: dict[str, Any], rows: RowAccumulator, asset: Any
    ) -> dict[str, Any] | None:
        """Returns a DataSetMessage with a header, or None for a keep-alive or for metadata."""
        _, _, time_key, quality_key, asset_key = self._keys
        if _UA_HEADER_KEYS.isdisjoint(record):
            # The minimal layout has no header, and its topic ends with the writer's name.
            writer = asset or rows.route.topic.rpartition("/")[2]
            return {"Payload": record, asset_key or "": writer, time_key or "": NO_TIME}
        if "Payload" not in record and str(record.get("MessageType")).startswith("ua-"):
            return None
        status = record.get(quality_key or "")
        if type(status) is int and status in _UA_SHORT_STATUS_NOT_GOOD:
            record[quality_key or ""] = status << 16
        return record

    def _unpack_fields(self, name: str, value: Any) -> dict[str, Any]:
        """Returns the fields of a record whose `value` is an object or a list."""
        if type(value) is dict and not CONTAINER_TYPES.isdisjoint(map(type, value.values())):
            value = {key: _unwrap_ua_value(item) for key, item in value.items()}
        elif type(value) is dict and not name:
            return value
        values: dict[str, Any] = {}
        self._flatten(name, value, values)
        return values

    def _read_senml(self, records: list[Any], rows: RowAccumulator, asset: Any) -> None:
        """A base field applies to its record and all later ones, until it is set again."""
        base_name, base_time, base_value, base_sum = "", 0, 0, 0
        _, _, time_key, quality_key, asset_key = self._keys
        time_key = time_key or "t"
        for record in records:
            if type(record) is not dict:
                rows.record_drop("malformed", "a record is not an object: check records.list")
                continue
            base_name, base_time = record.get("bn", base_name), record.get("bt", base_time)
            base_value, name = record.get("bv", base_value), record.get("n", "")
            base_sum = record.get("bs", base_sum)
            if type(name) is not str or type(base_name) is not str:
                rows.record_drop("no_signal", "n or bn is not text")
                continue
            if asset_key == "bn":
                asset = base_name[: MAX_NAME_LENGTH + 2].rstrip(":/.")
                # Either field alone may hold the full name.
                if not (base_name and name) and (
                    match := _SENML_FULL_NAME.fullmatch((base_name + name)[: 2 * MAX_NAME_LENGTH])
                ):
                    asset, name = match.groups()
            else:
                name = base_name[: MAX_NAME_LENGTH + 1] + name if base_name else name
                asset = get_path_value(record, asset_key, asset) if asset_key else asset
            if (asset_key or asset is not None) and not (asset := to_name(asset)):
                rows.record_drop("no_asset", f"{asset_key or 'the key'} is absent, or is no name")
                continue
            value = record.get("v")
            if value is None:
                if record.keys().isdisjoint(("v", "vb", "vs", "s")):
                    continue  # the record only sets base fields
                value = record.get("vb", record.get("vs", record.get("s")))
                if type(value) in _NUMBER_TYPES and type(base_sum) in _NUMBER_TYPES:
                    value += base_sum
            elif base_value and type(value) in _NUMBER_TYPES and type(base_value) in _NUMBER_TYPES:
                value += base_value
            if quality_key and not is_good_quality(
                record.get(quality_key), quality_key, self._good_values
            ):
                value = None
            time = record.get(time_key, 0)
            if type(time) in _NUMBER_TYPES and type(base_time) in _NUMBER_TYPES:
                time += base_time
                if abs(time) < _SENML_MIN_ABSOLUTE_SECONDS:
                    time += rows.arrival
            if type(value) in CONTAINER_TYPES:
                rows.add_values(asset, time, self._unpack_fields(name, value))
            else:
                rows.add_value(asset, time, name, value)


def _unwrap_ua_value(item: Any, is_nested: bool = False) -> Any:
    """Returns the value of an OPC UA DataValue or Variant, or None if its status is not good."""
    if type(item) is not dict or not item or not _UA_VALUE_KEYS.issuperset(item):
        return item
    status = item.get("StatusCode") or item.get("Status")
    if status and not is_good_quality(status, "status"):
        return None
    content = item["Value"] if "Value" in item else item.get("Body")
    return (
        _unwrap_ua_value(content, is_nested=True)
        if type(content) is dict and not is_nested
        else content
    )
