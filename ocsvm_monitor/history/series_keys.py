"""Finds the columns that tell the series of a table apart, from the rows themselves.

A key splits the rows into series that run at the same time. A state, such as a recipe, splits them
into consecutive periods instead.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ocsvm_monitor.history.header import to_match_key
from ocsvm_monitor.history.tables import Table
from ocsvm_monitor.ingest.samples import Floats

MIN_SWITCH_COUNT = 5
MIN_JUMP_RATIO = 5.0
"""Values differ this many times more between two series than from row to row within one."""
ROWS_PER_SERIES = 1000
MAX_SAMPLE_ROWS = 400_000
_TEXT_SAMPLE_ROWS = 200


@dataclass
class SeriesKeys:
    columns: list[str] = field(default_factory=list)
    ambiguous_columns: list[str] = field(default_factory=list)
    """These alternate as a key does, but nothing else shows that they are one."""


def is_text(column: pl.Series) -> bool:
    """Whether most cells are neither numbers, with or without a unit, nor dates."""
    if column.dtype != pl.String:
        return False
    cells = column.drop_nulls().head(_TEXT_SAMPLE_ROWS)
    pattern = r"^[\s\W]*\p{L}|\p{L}.*[_:/-].*\d\s*$|^\s*\d+[A-Za-z]{2,}\d|^\s*[[:xdigit:]:-]{16,}$"
    return bool(cells.str.contains(pattern).sum() > 0.9 * len(cells))


def is_identifier(column: pl.Series) -> bool:
    return is_text(column) or to_match_key(column.name).endswith("id")


def is_integer(column: pl.Series) -> bool:
    cells = column.drop_nulls().head(_TEXT_SAMPLE_ROWS).cast(pl.String)
    return len(cells) > 0 and cells.str.contains(r"^\s*\d+\s*$").all()


def find_series_keys(
    sample: pl.DataFrame, time: Floats, values: Floats, known_keys: list[str], candidates: list[str]
) -> SeriesKeys:
    """Return the `candidates` that split the series of `known_keys` further, preferred first."""
    result = SeriesKeys()
    cardinalities = {name: sample[name].n_unique() for name in candidates}
    remaining = [name for name in candidates if 1 < cardinalities[name] <= sample.height / 2]
    remaining.sort(key=lambda name: (not is_text(sample[name]), -cardinalities[name]))
    for name in remaining:
        keys = [*known_keys, *result.columns]
        frame = pl.DataFrame(
            {
                "group": sample[keys].hash_rows() if keys else np.zeros(sample.height),
                "key": sample[name].hash(),
                "time": time,
                "value": pl.Series(values).fill_nan(None),
            }
        )
        is_key = _test_key(frame, is_numeric=not is_identifier(sample[name]))
        if is_key is None:
            result.ambiguous_columns.append(name)
        elif is_key:
            result.columns.append(name)
    return result


def _test_key(frame: pl.DataFrame, *, is_numeric: bool) -> bool | None:
    """Whether `key` splits each `group` into concurrent series. None means ambiguous."""
    sizes = frame.group_by("group", "key").len()
    if sizes.height == sizes["group"].n_unique():
        return False
    row_count = frame.height
    frame = frame.unique(["group", "key", "time"], maintain_order=True)
    sizes = frame.group_by("group", "key").len()
    # Each row outside its group's largest series is one chance for the series to interleave.
    minority_count = frame.height - sizes.group_by("group").agg(pl.max("len"))["len"].sum()
    shared_time_count = frame.height - frame.n_unique(["group", "time"])
    # A measured number also differs between rows of one time, but has few rows per value.
    if is_numeric and (frame.height < 0.98 * row_count or 10 * sizes.height > row_count):
        return False
    if 2 * shared_time_count >= minority_count:
        return True

    is_switch = (pl.col("key") != pl.col("key").shift()).over("group")
    file_order_switch_count = frame.select(is_switch.sum()).item()
    steps = frame.sort("time", maintain_order=True).select(
        is_switch=is_switch,
        time=pl.col("time").diff().over("group"),
        value=pl.col("value").diff().abs().over("group"),
        series_value=pl.col("value").diff().abs().over("group", "key"),
    )
    switches = steps.filter("is_switch")
    if switches.height < max(MIN_SWITCH_COUNT, minority_count / 2):
        return False
    if 10 * file_order_switch_count < switches.height:
        return True  # the file has one series after another, over the same period
    if is_numeric:
        return False
    jump, series_jump = switches.select(pl.median("value"), pl.median("series_value")).row(0)
    if jump and series_jump is not None and jump > MIN_JUMP_RATIO * series_jump:
        return True
    is_polled_together = switches.select(pl.col("time").quantile(0.4) < pl.mean("time") / 10).item()
    return True if is_polled_together else None


def sample_all_series(table: Table, columns: list[str]) -> pl.DataFrame:
    """Return the first rows of each combination of `columns`, from the whole of `table`."""
    sample = pl.DataFrame()
    for chunk, _ in table.iter_chunks():
        sample = pl.concat([sample, chunk]) if sample.width else chunk
        row_index = sample.select(pl.int_range(pl.len()).over(columns)).to_series()
        series_count = max(int((row_index == 0).sum()), 1)
        row_limit = min(ROWS_PER_SERIES, max(MAX_SAMPLE_ROWS // series_count, 1))
        sample = sample.filter(row_index < row_limit).head(MAX_SAMPLE_ROWS)
    return sample
