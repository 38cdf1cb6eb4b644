"""Fits a model to a history file, for `import-baseline`. Runs in the CLI, not in the daemon."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.engine.offline_models import learn_model
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.options import FileOptions, ProgressCallback
from ocsvm_monitor.ingest.samples import Readings
from ocsvm_monitor.replay.readings import iter_asset_readings


@dataclass
class Exclusion:
    """A time range to exclude, with both ends inclusive."""

    text: str
    start: float
    end: float
    reading_count: int = 0


def parse_exclusion(text: str, zone: tzinfo) -> Exclusion:
    start_text, separator, end_text = (part.strip() for part in text.partition(".."))
    try:
        if not separator or not (start_text or end_text):
            raise ValueError
        start = _parse_timestamp(start_text, time.min, zone) if start_text else -math.inf
        end = _parse_timestamp(end_text, time.max, zone) if end_text else math.inf
    except ValueError, OverflowError:
        raise InputError(
            f"--exclude {text}: write FROM..TO with the year first, such as "
            "2026-03-01..2026-03-04 or 2026-03-01T06:00..2026-03-01T14:30"
        ) from None
    if end < start:
        raise InputError(f"--exclude {text}: it ends before it starts")
    return Exclusion(text, start, end)


def _parse_timestamp(text: str, time_of_day: time, zone: tzinfo) -> float:
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time_of_day, zone).timestamp()
    parsed = datetime.fromisoformat(text)
    return parsed.replace(tzinfo=parsed.tzinfo or zone).timestamp()


def learn_from_history(
    path: Path,
    settings: Settings,
    name: str,
    options: FileOptions,
    exclude: Sequence[str],
    progress: ProgressCallback,
) -> tuple[bytes, list[Exclusion]]:
    """Returns the exported model, and each exclusion with its count of readings."""
    group = settings.groups.get(AssetId.parse(name).group)
    zone_name = options.timezone or (group and group.timezone)
    zone = ZoneInfo(zone_name) if zone_name else UTC
    exclusions = [parse_exclusion(text, zone) for text in exclude]
    tables = iter_asset_readings(path, settings, name, options=options, progress=progress)
    wall_time = datetime.now(UTC).timestamp()
    return learn_model(settings, name, _apply_exclusions(tables, exclusions), wall_time), exclusions


def _apply_exclusions(
    tables: Iterable[Readings], exclusions: Sequence[Exclusion]
) -> Iterator[Readings]:
    for table in tables:
        is_kept = np.ones(len(table.time), bool)
        for exclusion in exclusions:
            is_excluded = (table.time >= exclusion.start) & (table.time <= exclusion.end)
            exclusion.reading_count += int(is_excluded.sum())
            is_kept &= ~is_excluded
        if is_kept.any():
            held = None if table.held is None else table.held[is_kept]
            yield replace(
                table,
                asset=table.asset[is_kept],
                time=table.time[is_kept],
                values=table.values[is_kept],
                held=held,
            )
    # With a mistyped range, the baseline would include the fault that it should exclude.
    if unmatched := [exclusion.text for exclusion in exclusions if not exclusion.reading_count]:
        raise InputError(
            f"--exclude {unmatched[0]} matches no reading in the file. "
            "Check its dates and --timezone"
        )
