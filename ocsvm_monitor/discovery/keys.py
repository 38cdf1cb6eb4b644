"""Finds the fields of a JSON object that hold its timestamp and its asset name."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from ocsvm_monitor.config.settings import Group
from ocsvm_monitor.discovery import vocabulary
from ocsvm_monitor.ingest.fields import Flattener
from ocsvm_monitor.ingest.quality import is_good_quality
from ocsvm_monitor.ingest.samples import Floats
from ocsvm_monitor.ingest.times import MIN_EPOCH_SECONDS, parse_times
from ocsvm_monitor.ingest.values import to_name

# A timestamp within this of the message's arrival time is considered current.
MAX_CLOCK_SKEW_SECONDS = 120.0
# UTC offsets are multiples of this step, up to MAX_ZONE_OFFSET_SECONDS.
ZONE_OFFSET_STEP_SECONDS = 900.0
MAX_ZONE_OFFSET_SECONDS = 14 * 3600.0
# A timestamp that is constant for longer than this is not the time of the readings.
MAX_CONSTANT_TIME_SECONDS = 5.0
# The number of a field's values that are tested for being timestamps.
TIME_SAMPLE_COUNT = 8

# A quality convention that rejects more than this fraction of the values is the wrong one.
MAX_BAD_QUALITY_FRACTION = 0.9

_flatten = Flattener(Group())


@dataclass(frozen=True)
class Observation:
    """A JSON object, flattened to dotted paths, with its arrival time."""

    fields: dict[str, Any]
    arrival: float


def flatten_fields(node: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    _flatten("", node, fields)
    return fields


def find_field_by_name(fields: Iterable[str], names: Sequence[str]) -> str | None:
    """Returns the field that matches the earliest entry of `names`, or None."""
    fields_by_name = {vocabulary.normalize_name(field): field for field in fields}
    return next((fields_by_name[name] for name in names if name in fields_by_name), None)


def find_time_field(observations: Sequence[Observation]) -> tuple[str | None, str | None]:
    """Returns (time field, None), or else (None, a field in an unknown time zone or None)."""
    sample = [*observations[: TIME_SAMPLE_COUNT - 1], observations[-1]]
    local_time_field = None
    for field in sorted(observations[-1].fields, key=_rank_time_field):
        has_time_name = _rank_time_field(field)[0] <= len(vocabulary.TIME_KEYS)
        with_field = [observation for observation in sample if field in observation.fields]
        values = [observation.fields[field] for observation in with_field]
        if 2 * len(with_field) < len(sample) or not _may_be_time(values[-1]):
            continue
        arrivals = [observation.arrival for observation in with_field]
        times = parse_times(values, arrivals, UTC)
        if 2 * (times >= MIN_EPOCH_SECONDS).sum() <= len(times):
            continue
        if times.min() == times.max() and arrivals[-1] - arrivals[0] > MAX_CONSTANT_TIME_SECONDS:
            continue
        offset_seconds = float(times[-1]) - arrivals[-1]
        if _is_local_time(values[-1], offset_seconds):
            local_time_field = local_time_field or field
        elif abs(offset_seconds) <= MAX_CLOCK_SKEW_SECONDS or (
            has_time_name and _moves_like_clock(field, times[times >= MIN_EPOCH_SECONDS], arrivals)
        ):
            return field, None
    return None, local_time_field


def _moves_like_clock(field: str, times: Floats, arrivals: Sequence[float]) -> bool:
    """Whether `times` advances with `arrivals`. If neither advances, the field's name decides."""
    elapsed_seconds = arrivals[-1] - arrivals[0]
    if times.min() == times.max():
        return _rank_time_field(field)[0] <= vocabulary.TIME_KEYS.index("time")
    has_step_back = (times[:-1] - times[1:]).max() > MAX_CLOCK_SKEW_SECONDS
    is_mostly_constant = (
        2 * len(set(times)) < len(set(map(round, arrivals))) and np.ptp(times) > 2 * elapsed_seconds
    )
    keeps_pace = bool(2 * np.ptp(times) >= elapsed_seconds - 1)
    return keeps_pace and not (has_step_back or is_mostly_constant)


def _may_be_time(value: Any) -> bool:
    return isinstance(value, str) or (type(value) in (int, float) and value >= MIN_EPOCH_SECONDS)


def _rank_time_field(field: str) -> tuple[int, int]:
    name, unlisted_rank = vocabulary.normalize_leaf(field), len(vocabulary.TIME_KEYS)
    if name in vocabulary.TIME_KEYS:
        return vocabulary.TIME_KEYS.index(name), field.count(".")
    return unlisted_rank if name.startswith("timestamp") else unlisted_rank + 1, field.count(".")


def _is_local_time(value: Any, offset_seconds: float) -> bool:
    try:
        if datetime.fromisoformat(value.strip()).tzinfo:
            return False
    except AttributeError, ValueError:
        return False
    zone_offset_seconds = (
        round(offset_seconds / ZONE_OFFSET_STEP_SECONDS) * ZONE_OFFSET_STEP_SECONDS
    )
    return (
        0 < abs(zone_offset_seconds) <= MAX_ZONE_OFFSET_SECONDS
        and abs(offset_seconds - zone_offset_seconds) <= MAX_CLOCK_SKEW_SECONDS
    )


def infer_good_quality(key: str, marks: Sequence[Any]) -> list[str] | None:
    """Returns the most common of `marks` if the built-in rules reject nearly all of them."""
    bad_marks = [mark for mark in marks if not is_good_quality(mark, key)]
    if len(bad_marks) <= MAX_BAD_QUALITY_FRACTION * len(marks):
        return None
    mark = Counter(map(to_name, bad_marks)).most_common(1)[0][0]
    # Large numbers are OPC UA status codes, whose meaning is known.
    is_known_bad = mark is None or re.match(r"bad|uncertain|false|err|fail|\d{9}", mark, re.I)
    return None if is_known_bad or mark is None else [mark]


def find_asset_field(
    observations: Sequence[Observation], *, has_asset_in_topic: bool
) -> str | None:
    """Returns the field that distinguishes assets.

    Unless `has_asset_in_topic`, a constant field that names a single asset also qualifies.
    """
    constant_field = None
    for field in sorted(observations[-1].fields, key=_rank_asset_field):
        is_asset_key = _is_asset_key(field)
        if not is_asset_key and vocabulary.normalize_leaf(field) not in ("id", "name"):
            continue
        values = [observation.fields.get(field) for observation in observations]
        if any(isinstance(value, float | bool) or to_name(value) is None for value in values):
            continue
        distinct_count = len(set(values))
        if constant_field and vocabulary.normalize_leaf(field) == "host":
            continue
        # An `id` that rarely repeats is a message counter.
        if distinct_count > 1 and (is_asset_key or 2 * distinct_count <= len(values)):
            return field
        if is_asset_key:
            constant_field = constant_field or field
    return None if has_asset_in_topic else constant_field


def _rank_asset_field(field: str) -> tuple[bool, bool]:
    """`host` names the collector, so any other asset key takes precedence."""
    return not _is_asset_key(field), vocabulary.normalize_leaf(field) == "host"


def _is_asset_key(field: str) -> bool:
    """True for `host`, `tags.host` and `device.id`, for example."""
    parts = field.split(".")
    return any(
        vocabulary.normalize_name("".join(parts[-count:])) in vocabulary.ASSET_KEYS
        for count in (1, 2)
    )
