"""Converts message timestamps to epoch seconds."""

import math
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any

import numpy as np

from ocsvm_monitor.ingest.samples import Floats
from ocsvm_monitor.ingest.values import to_number, to_numbers

NO_TIME = math.nan
"""Sentinel for a row without a configured timestamp. A configured but absent one is None."""

MIN_EPOCH_SECONDS = 1e9
"""The year 2001. A smaller time-like value is an uptime or comes from an unset clock."""

# 1e11 is the year 5138 in seconds and 1973 in milliseconds, so the magnitude implies the unit.
_MAX_EPOCH_SECONDS = 1e11
_UNIT_BOUNDS = _MAX_EPOCH_SECONDS * np.array([1, 1e3, 1e6])
_UNITS_PER_SECOND = np.array([1, 1e3, 1e6, 1e9])


def to_epoch_seconds(numbers: Floats) -> Floats:
    """Converts seconds, milliseconds, microseconds or nanoseconds since 1970."""
    seconds = numbers / _UNITS_PER_SECOND[_UNIT_BOUNDS.searchsorted(numbers, side="right")]
    return np.where((seconds >= 0) & (seconds < _MAX_EPOCH_SECONDS), seconds, np.nan)


def parse_times(values: Sequence[Any], arrivals: Sequence[float], zone: tzinfo) -> Floats:
    """Returns epoch seconds for epoch numbers and ISO 8601 text, and NaN for other values."""
    numbers = values
    if not {float, int}.issuperset(map(type, values)):
        numbers = [
            _parse_time(value, arrival, zone)
            for value, arrival in zip(values, arrivals, strict=True)
        ]
    return to_epoch_seconds(to_numbers(numbers))


def _parse_time(value: object, arrival: float, zone: tzinfo) -> float:
    if not isinstance(value, str) or not (":" in value or "T" in value):
        return math.nan if isinstance(value, bool) else to_number(value)
    try:
        timestamp = datetime.fromisoformat(value.strip().upper())
        if timestamp.tzinfo is not None:
            return timestamp.timestamp()
        # An hour repeats when daylight saving time ends: use the occurrence nearer to `arrival`.
        first_occurrence = timestamp.replace(tzinfo=zone).timestamp()
        second_occurrence = timestamp.replace(tzinfo=zone, fold=1).timestamp()
    except ValueError, OverflowError:
        return math.nan
    # An unset clock east of Greenwich gives a negative time: clamp it to 0, as in UTC.
    return max(
        first_occurrence
        if abs(first_occurrence - arrival) <= abs(second_occurrence - arrival)
        else second_occurrence,
        0.0,
    )
