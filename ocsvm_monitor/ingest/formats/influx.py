"""Influx line protocol: `measurement,tag=value field=1.5,count=3i 1772352000000000000`."""

import re
from itertools import repeat
from typing import Any

from ocsvm_monitor.config.settings import Group, Limits
from ocsvm_monitor.ingest.cache import CacheBudget
from ocsvm_monitor.ingest.drops import PayloadError
from ocsvm_monitor.ingest.formats.base import Format, RowAccumulator
from ocsvm_monitor.ingest.routes import Route
from ocsvm_monitor.ingest.series import (
    COLLECTOR_TAG,
    SeriesOwners,
    TaggedSeriesNamer,
    remove_collector_from_origin,
)
from ocsvm_monitor.ingest.times import NO_TIME
from ocsvm_monitor.ingest.values import MAX_NAME_LENGTH

_NAME = r"(?:[^\\ ,=\n]++|\\.)++"
_VALUE = r'[^\s,"=]++|"(?:[^"\\]++|\\[\s\S])*+"'
# The last alternative consumes any other line, so that parsing continues on the next.
_LINE = re.compile(
    rf"[ \t]*+(?:((?!#)(?:[^\\ \n]++|\\.)++) ++({_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*+)"
    r"(?: ++(-?\d{1,19}))?[ \t\r]*+|(.*+))(?:\n|\Z)"
)
_FIELD = re.compile(f"({_NAME})=({_VALUE})")
_SERIES = re.compile(rf"((?:[^\\,]++|\\.)++)((?:,{_NAME}={_NAME})*+)")
_TAG = re.compile(f",({_NAME})=({_NAME})")
_NAME_ESCAPE = re.compile(r"\\([ ,=])")
_STRING_ESCAPE = re.compile(r'\\(["\\])')
_BOOLEANS = {"t": True, "T": True, "f": False, "F": False}

type _SeriesNames = tuple[str | None, tuple[str, ...], str, str]
"""The asset, the signal names, the tags that the names omit, and the collector."""


class Reader(Format):
    def __init__(self, group: Group, limits: Limits, cache_budget: CacheBudget) -> None:
        super().__init__(group, limits, cache_budget)
        self._name_cache: dict[tuple[str, ...], _SeriesNames] = cache_budget.create_cache()
        self._owners = SeriesOwners(cache_budget)

    def configure(self, group: Group, limits: Limits) -> None:
        super().configure(group, limits)
        self._namer = TaggedSeriesNamer(group)

    def read(self, route: Route, payload: bytes, arrival: float) -> None:
        rows = RowAccumulator(route, arrival)
        text = payload.decode("utf-8", "replace").strip("\0\ufeff \t\r\n")
        if not text:
            raise PayloadError("no_value", "the payload is empty")
        for series, fields, time, other_line in _LINE.findall(text):
            if not series:
                if other_line.strip() and not other_line.startswith("#"):
                    route.record_drop("malformed", f"not line protocol: {other_line[:80]!r}")
                continue
            keys, values = _split_fields(fields)
            try:
                resolved = self._name_cache.get((series, *keys)) or self._resolve_names(
                    series, keys
                )
            except PayloadError as error:
                route.record_drop(error.reason, error.detail)
                continue
            asset, names, identity, collector = resolved
            row_time = int(time) if time else NO_TIME
            if identity:
                if route.origin is route.topic:
                    remove_collector_from_origin(route, collector)
                key = asset, names[0]
                if not self._owners.claim_signal(route, key, identity, row_time, arrival):
                    continue
            rows.add_values(asset, row_time, dict(zip(names, values, strict=True)))
        rows.flush()

    def _resolve_names(self, series: str, keys: list[str]) -> _SeriesNames:
        match = _SERIES.fullmatch(series)
        if match is None:
            raise PayloadError("malformed", f"not a measurement with tags: {series[:80]!r}")
        tags = {_unescape(key): _unescape(value) for key, value in _TAG.findall(match[2])}
        asset_field = self.group.asset_field
        asset = self.parse_asset_name(tags.pop(asset_field, None)) if asset_field else None
        prefix, identity = self._namer.create_prefix(
            _unescape(match[1]), tags, map(_unescape, keys), has_tags=True
        )
        if len(prefix) > MAX_NAME_LENGTH:
            raise PayloadError("too_large", f"{prefix:.40}... is over {MAX_NAME_LENGTH} characters")
        names = tuple(f"{prefix}.{_unescape(key)}" for key in keys)
        self.cache_budget.evict_if_over_limit()
        self.cache_budget.record_allocation(names=(series, *keys, *names))
        resolved = asset, names, identity, tags.get(COLLECTOR_TAG, "")
        self._name_cache[series, *keys] = resolved
        return resolved


def _unescape(name: str) -> str:
    return _NAME_ESCAPE.sub(r"\1", name)


def _split_fields(fields: str) -> tuple[list[str], list[Any]]:
    """Returns the keys and values of a field set that `_LINE` has validated."""
    if '"' in fields or "\\" in fields:
        pairs = _FIELD.findall(fields)
        return [key for key, _ in pairs], [_parse_value(value) for _, value in pairs]
    parts = fields.replace("=", ",").split(",")
    try:
        return parts[::2], list(map(float, map(str.rstrip, parts[1::2], repeat("iu"))))
    except ValueError:
        return parts[::2], [_parse_value(value) for value in parts[1::2]]


def _parse_value(text: str) -> Any:
    if text[0] == '"':
        return _STRING_ESCAPE.sub(r"\1", text[1:-1])
    return _BOOLEANS.get(text, text.rstrip("iu"))
