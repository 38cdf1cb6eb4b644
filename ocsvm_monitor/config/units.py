"""Parses and formats durations and spans of operating time."""

import math
import re
from dataclasses import dataclass

from ocsvm_monitor.errors import InputError

MIN_LEARN_READINGS = 100

_UNIT_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
        604800.0: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_TERM = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+) *([a-z]+) *")
_DURATION = re.compile(f"(?:{_TERM.pattern})+")


@dataclass(frozen=True)
class Span:
    """Operating time, as seconds or as a count of readings. `never` is infinite seconds."""

    seconds: float | None = None
    readings: int | None = None


def parse_duration(text: str) -> float:
    """Parse `90s`, `1h30m` or `2 days` to seconds. Only zero may omit the unit."""
    normalized = text.strip().lower()
    if normalized == "0":
        return 0.0
    if re.fullmatch(r"\d+(\.\d+)?", normalized):
        raise InputError(
            f"{text!r} has no unit: write {normalized}s, {normalized}m or {normalized}h"
        )
    if re.search(r"\d *M(?![A-Za-z])", text):
        raise InputError(f"{text!r} is ambiguous: write m for minutes, and months as days, 30d")
    if _DURATION.fullmatch(normalized):
        terms = _TERM.findall(normalized)
        if all(unit in _UNIT_SECONDS for _, unit in terms):
            return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in terms)
    raise InputError(f"{text!r} is not a duration: write one such as 30s, 5m, 1h30m or 7d")


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which it is at least two."""
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{round(seconds / unit_seconds, 1):g} {unit}"
    return f"{seconds:.3g} s"


def parse_span(text: str) -> Span:
    """Parse a duration, a count of readings, or `never`."""
    normalized = text.strip().lower()
    if normalized == "never":
        return Span(seconds=math.inf)
    if re.fullmatch(r"\d{1,15}", normalized):
        span = Span(readings=int(normalized))
    else:
        try:
            span = Span(seconds=parse_duration(text))
        except InputError:
            raise InputError(
                f"{text!r} is neither a duration, such as 24h, nor a count, such as 5000"
            ) from None
    if not (span.seconds or span.readings):
        raise InputError(f"{text!r} is nothing: write a duration or a count above zero")
    return span


def parse_learn(text: str) -> Span:
    """Parse a finite span. A count must be at least MIN_LEARN_READINGS."""
    span = parse_span(text)
    if span.seconds == math.inf:
        raise InputError("learning must end: write a duration, such as 24h, or a count")
    if span.readings is not None and span.readings < MIN_LEARN_READINGS:
        raise InputError(
            f"{span.readings} readings are too few to learn from: write a count of at least "
            f"{MIN_LEARN_READINGS}, or a duration such as {span.readings}h"
        )
    return span
