"""The JSON format: flat or nested objects, lists of objects, and bare values."""

import math
import re
from collections.abc import Sequence
from typing import Any

from ocsvm_monitor.config.settings import Group, Limits, Signal
from ocsvm_monitor.ingest.cache import ENTRY_BYTES, CacheBudget
from ocsvm_monitor.ingest.drops import PayloadError
from ocsvm_monitor.ingest.fields import (
    ABSENT,
    CONTAINER_TYPES,
    LIST_FIELD_SUFFIX,
    Flattener,
    get_path_value,
    parse_json,
)
from ocsvm_monitor.ingest.formats.base import Format
from ocsvm_monitor.ingest.quality import is_good_quality
from ocsvm_monitor.ingest.routes import Route
from ocsvm_monitor.ingest.series import SeriesOwners, find_distinguishing_keys, is_identity_key
from ocsvm_monitor.ingest.times import NO_TIME
from ocsvm_monitor.ingest.values import to_number

COLLECTD_PAYLOAD = re.compile(r"(\d{10}(?:\.\d+)?):([^\s]+)")
"""EPOCH:VALUE, with one more `:VALUE` for each further data source."""

_UNNAMED_FIELDS = ("",)
_BRACE, _BRACKET = b"{["
_PADDING_BYTES = b" \t\r\n\0\xef\xbb\xbf"  # includes the UTF-8 byte-order mark
_JSON_START_BYTES = frozenset({b"{", b"[", b'"'})


def _parse_payload(payload: bytes) -> Any:
    """Returns a bare value as text, since it may be hex, a category or a number."""
    if payload.lstrip(_PADDING_BYTES)[:1] in _JSON_START_BYTES:
        return parse_json(payload)
    return payload.decode("utf-8", "replace").strip("\0\ufeff")


class Reader(Format):
    def __init__(self, group: Group, limits: Limits, cache_budget: CacheBudget) -> None:
        super().__init__(group, limits, cache_budget)
        self._owners = SeriesOwners(cache_budget)
        self._list_identities: dict[tuple[Any, ...], dict[str, list[Any]]] = (
            cache_budget.create_cache()
        )

    def configure(self, group: Group, limits: Limits) -> None:
        super().configure(group, limits)
        self._flatten = Flattener(group)
        self._time_field, self._asset_field = group.time, group.asset_field
        self._quality_field = group.quality
        self._is_value_optional = bool(group.value and group.value.endswith("?"))
        self._value_field = group.value and group.value.removesuffix("?")
        self._has_only_signal_fields = not (
            group.time or group.asset_field or group.value or group.quality
        )

    def read(self, route: Route, payload: bytes, arrival: float) -> None:
        # Fast path: scanning the bytes detects a flat object faster than checking its values.
        if _BRACE in payload and _BRACKET not in payload and payload.rfind(_BRACE) == 0:
            node = parse_json(payload)
            if self._has_only_signal_fields:
                route.add(tuple(node), node.values(), NO_TIME, arrival)
            else:
                self._read_object(route, node, arrival, is_flat=True)
            return
        node = _parse_payload(payload)
        if type(node) is str and route.signal and not self._asset_field:
            if ":" in node and (match := COLLECTD_PAYLOAD.fullmatch(node)):
                values = match[2].split(":")
                value = values if len(values) > 1 else values[0]
                self._add_row(route, value, float(match[1]), arrival, None, True)
            else:
                route.add(_UNNAMED_FIELDS, (node,), NO_TIME, arrival)
        elif type(node) is dict:
            self._read_object(route, node, arrival)
        elif type(node) is list and node and all(type(item) is dict for item in node):
            identity_keys = find_distinguishing_keys(node) if len(node) > 1 else []
            for item in node:
                try:
                    self._read_object(route, item, arrival, identity_keys=identity_keys)
                except PayloadError as error:
                    route.record_drop(error.reason, error.detail)
        elif not (route.signal or self._value_field):
            if type(node) is str and math.isnan(to_number(node)):
                raise PayloadError("malformed", f"not a JSON object: {payload[:80]!r}")
            raise PayloadError("no_signal", "nothing names this value: put {signal} in the topic")
        else:
            asset = self.parse_asset_name(None) if self._asset_field else None
            self._add_row(route, node, NO_TIME, arrival, asset, True)

    def _read_object(
        self,
        route: Route,
        node: dict[str, Any],
        arrival: float,
        is_flat: bool = False,
        identity_keys: Sequence[str] = (),
    ) -> None:
        time, asset, has_good_quality = NO_TIME, None, True
        if self._time_field:
            time = get_path_value(node, self._time_field, remove=True)
        if self._asset_field:
            asset = self.parse_asset_name(get_path_value(node, self._asset_field, remove=True))
        if identity_keys:
            identity = ",".join(f"{key}={node[key]}" for key in identity_keys if key in node)
            key = asset, ",".join(node)
            if not self._owners.claim_signal(route, key, identity, time, arrival):
                return
        if self._quality_field:
            quality = get_path_value(node, self._quality_field, remove=True)
            has_good_quality = is_good_quality(
                quality, self._quality_field, self.group.good_quality
            )
        if self._value_field:
            value = get_path_value(
                node, self._value_field, node if self._is_value_optional else ABSENT
            )
            if value is ABSENT:
                raise PayloadError(
                    "no_value", f"there is no field {self._value_field}: check `value`"
                )
            self._add_row(route, value, time, arrival, asset, has_good_quality)
        elif has_good_quality and (is_flat or CONTAINER_TYPES.isdisjoint(map(type, node.values()))):
            route.add(tuple(node), node.values(), time, arrival, asset)
        else:
            self._add_row(route, node, time, arrival, asset, has_good_quality)

    def _add_row(
        self,
        route: Route,
        node: Any,
        time: Any,
        arrival: float,
        asset: str | None,
        has_good_quality: bool,
    ) -> None:
        if type(node) in CONTAINER_TYPES:
            row: dict[str, Any] = {}
            self._flatten("", node, row)
            if LIST_FIELD_SUFFIX in "".join(row):
                for name in [name for name in row if name.endswith(LIST_FIELD_SUFFIX)]:
                    self._remove_moved_items(route, asset, name, row)
            route.add(
                tuple(row),
                row.values() if has_good_quality else [None] * len(row),
                time,
                arrival,
                asset,
            )
        else:
            route.add(_UNNAMED_FIELDS, (node if has_good_quality else None,), time, arrival, asset)

    def _remove_moved_items(
        self, route: Route, asset: str | None, list_field: str, row: dict[str, Any]
    ) -> None:
        """Signals are named by index, so an item at another item's index is a conflict."""
        items = row[list_field]
        if not items or not all(type(item) is dict for item in items):
            return
        cache_key = route.topic, asset, list_field
        identities = self._list_identities.get(cache_key)
        if identities is None:
            identities = {
                key: [item[key] for item in items] for key in find_distinguishing_keys(items)
            }
            self.cache_budget.evict_if_over_limit()
            self.cache_budget.record_allocation(ENTRY_BYTES + len(str(identities)))
            self._list_identities[cache_key] = identities
        path = list_field.removesuffix(LIST_FIELD_SUFFIX)
        for key, expected_values in identities.items():
            for index, (item, expected) in enumerate(zip(items, expected_values, strict=False)):
                actual = item.get(key, expected)
                is_name = is_identity_key(key) and key.lower() != "id"
                if actual == expected or not (is_name or actual in expected_values):
                    continue
                prefix = f"{path}.{index}.".lstrip(".")
                names = [name for name in row if name.startswith(prefix)]
                row |= dict.fromkeys(names)
                if any(map(self.group.is_signal_selected, names)):
                    route.record_drop(
                        "conflict",
                        f"{prefix}{key} was {expected} and is {actual}: set format: records, with "
                        f"records: {{list: {path}, signal: {key}, value: '*'}}",
                    )


def read_signal_topic(
    group: Group, signal: Signal, route: Route, payload: bytes, arrival: float
) -> None:
    """Reads a per-signal topic, whose payload is JSON regardless of the group's format."""
    value = node = _parse_payload(payload)
    time = NO_TIME
    if type(node) is dict or (type(node) is list and signal.path):
        paths = (
            [signal.path]
            if signal.path
            else [(group.value or "value").removesuffix("?"), route.signal]
        )
        candidates = (get_path_value(node, path, ABSENT) for path in paths)
        value = next((value for value in candidates if value is not ABSENT), ABSENT)
        if value is ABSENT:
            raise PayloadError("no_value", f"there is no field {paths[-1]}: set the signal's path")
        time = get_path_value(node, group.time, NO_TIME) if group.time else NO_TIME
        if group.quality and not is_good_quality(
            get_path_value(node, group.quality), group.quality, group.good_quality
        ):
            value = None
    route.add(
        (LIST_FIELD_SUFFIX,) if type(value) is list else _UNNAMED_FIELDS, (value,), time, arrival
    )
