"""Resolves the time zones that a file names: offsets, abbreviations and IANA names."""

import re
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.conventions import ZONE_ALIASES, ZONES_WITH_ABBREVIATIONS

type Zone = str | int
"""An IANA name, or a fixed offset from UTC in minutes."""

_UTC_OFFSET = re.compile(r"(?:UTC|GMT) ?([-+−])(\d\d?)(?::?(\d\d))?", re.I)
_ZONE_SUFFIX = r"(?i)[\dM] ?((?:UTC|GMT) ?[-+][\d:]+)$|[\dM] ([A-Z]{3,5})$"
_REFERENCE_YEAR = 2025


def find_zone(text: str, configured_zone: str | None) -> Zone | None:
    """Return the zone that a header cell such as `Date Time, GMT-05:00` names, if any."""
    if match := _UTC_OFFSET.search(text):
        return (60 * int(match[2]) + int(match[3] or 0)) * (1 if match[1] == "+" else -1)
    for name in re.findall(r"[A-Z]\w+(?:/[\w+-]+)+", text):
        if name in available_timezones():
            return str(name)
    for word in re.findall(r"[A-Z]{3,5}", " ".join(re.split(r"[\W_]+", text.upper()))):
        if word in ("UTC", "GMT"):
            return 0
        if ZONE_ALIASES.get(word, word) in _get_offsets(ZONES_WITH_ABBREVIATIONS) and re.search(
            rf"(?i)(?<![a-z]){word}(?![a-z])", text
        ):
            # A header that says CET may stand above rows in summer time.
            return configured_zone or _resolve_abbreviation(word, None)
    return None


def replace_zone_suffixes(times: pl.Series, configured_zone: str | None) -> pl.Series:
    """Rewrite a trailing `CET` or `GMT+1` as `+01:00`."""
    groups = times.str.extract_groups(_ZONE_SUFFIX).struct.unnest()
    suffixes = groups.select(pl.coalesce(pl.all())).to_series()
    for suffix in suffixes.drop_nulls().unique(maintain_order=True).head(10):
        offset = (
            _resolve_abbreviation(suffix.upper(), configured_zone)
            if suffix.isalpha()
            else find_zone(suffix, None)
        )
        if isinstance(offset, int):
            pattern = rf" ?{pl.escape_regex(suffix)}$"
            times = times.str.replace(pattern, f" {format_offset(offset)}")
    return times


def format_offset(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def _resolve_abbreviation(abbreviation: str, configured_zone: str | None) -> int:
    name = ZONE_ALIASES.get(abbreviation, abbreviation)
    offsets = _get_offsets((configured_zone or "UTC",)).get(name) or _get_offsets(
        ZONES_WITH_ABBREVIATIONS
    ).get(name, set())
    if len(offsets) == 1:
        return next(iter(offsets))
    if configured_zone is None:
        raise InputError(
            f"the zone abbreviation {abbreviation!r} is {'ambiguous' if offsets else 'unknown'}."
            " Name the zone with --timezone, such as America/Chicago"
        )
    # The database has no abbreviation for many zones, such as Asia/Singapore.
    zone_offsets = set().union(*_get_offsets((configured_zone,)).values())
    if offsets or len(zone_offsets) > 1:
        raise InputError(
            f"the zone abbreviation {abbreviation!r} is not one of {configured_zone}."
            " Give --timezone the zone in which the file was written"
        )
    return int(zone_offsets.pop())


@cache
def _get_offsets(zone_names: tuple[str, ...]) -> dict[str, set[int]]:
    """Map each abbreviation that the zones use to its offsets in minutes."""
    offsets: dict[str, set[int]] = {}
    for name in zone_names:
        for month in (1, 7):
            time = datetime(_REFERENCE_YEAR, month, 15, tzinfo=ZoneInfo(name))
            offset = time.utcoffset()
            assert offset is not None
            offsets.setdefault(time.tzname() or "", set()).add(int(offset.total_seconds() // 60))
    return offsets
