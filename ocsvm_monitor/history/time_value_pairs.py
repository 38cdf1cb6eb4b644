"""Converts a table in which each signal has its own time column to a long table."""

from dataclasses import dataclass, field

import polars as pl

from ocsvm_monitor.history import conventions
from ocsvm_monitor.history.header import Header, to_base_key
from ocsvm_monitor.history.series_keys import is_text
from ocsvm_monitor.history.tables import Chunks, Table
from ocsvm_monitor.history.time_column import (
    is_calendar_date,
    is_clock,
    join_time_columns,
)

TAG_COLUMN, VALUE_COLUMN, UNIT_COLUMN, QUALITY_COLUMN = "signal", "value", "unit", "quality"


@dataclass
class _Section:
    """A time column, or a date and a time of day, with the columns that it dates."""

    time_columns: list[str]
    columns: list[str] = field(default_factory=list)


def unpivot_time_value_pairs(table: Table, sample: pl.DataFrame) -> Table | None:
    """Return None unless `table` has several time columns that differ, each beside its values."""
    shared_columns, sections = _split_sections(sample)
    signals = [
        (section, name, _find_quality_column(section, name))
        for section in sections
        for name in section.columns
        if not _is_quality_name(name) and sample[name].count() and not is_text(sample[name])
    ]
    is_each_section_used = all(any(s is section for s, *_ in signals) for section in sections)
    if len(sections) < 2 or not is_each_section_used or _has_equal_times(table, sections):
        return None
    units = dict(zip(table.header.names, table.header.units, strict=True))
    has_quality = any(quality for *_, quality in signals)
    time_name = sections[0].time_columns[-1]
    shared_columns = [name for name in shared_columns if is_text(sample[name])]

    def unpivot(chunk: pl.DataFrame) -> pl.DataFrame:
        parts = []
        for section, name, quality in signals:
            columns: dict[str, pl.Series | pl.Expr] = {
                time_name: join_time_columns(chunk, section.time_columns),
                **{shared: chunk[shared] for shared in shared_columns},
                TAG_COLUMN: pl.lit(_name_signal(section, name)),
                VALUE_COLUMN: pl.col(name),
                UNIT_COLUMN: pl.lit(units[name]),
                QUALITY_COLUMN: pl.col(quality) if quality else pl.lit(None, pl.String),
            }
            if not has_quality:
                del columns[QUALITY_COLUMN]
            has_value = pl.col(VALUE_COLUMN).cast(pl.String).str.strip_chars() != ""
            parts.append(chunk.select(**columns).filter(has_value))
        return pl.concat(parts, how="vertical_relaxed")

    def iter_chunks() -> Chunks:
        return ((unpivot(chunk), fraction) for chunk, fraction in table.iter_chunks())

    names = tuple(unpivot(sample.head(0)).columns)
    header = Header(names, (units[time_name], *[""] * (len(names) - 1)), 0, table.header.metadata)
    notes = [*table.notes, "Each signal has its own time column."]
    notes += [
        f"Left out {name!r}: it holds no numbers."
        for section in sections
        for name in section.columns
        if not any(name in signal[1:] for signal in signals)
    ]
    return Table(header, iter_chunks, notes)


def _split_sections(sample: pl.DataFrame) -> tuple[list[str], list[_Section]]:
    """Return the columns outside any section, and the sections."""
    shared_columns: list[str] = []
    sections: list[_Section] = []
    clocks = [name for name in sample.columns if is_clock(sample[name])]
    if len(clocks) < 2:
        return shared_columns, sections
    current_columns = shared_columns
    for name in sample.columns:
        if name in clocks and not is_calendar_date(sample[name]):
            has_date = current_columns and is_calendar_date(sample[current_columns[-1]])
            sections.append(_Section([current_columns.pop(), name] if has_date else [name]))
            current_columns = sections[-1].columns
        else:
            current_columns.append(name)
    if sections and not sections[-1].columns:  # each time follows its values
        for section in sections:
            section.columns, shared_columns = shared_columns, section.columns
    is_long = any(
        conventions.TAG_NAME.fullmatch(to_base_key(name)) and is_text(sample[name])
        for name in sample.columns
    )
    return shared_columns, [] if is_long else sections


def _has_equal_times(table: Table, sections: list[_Section]) -> bool:
    for chunk, _ in table.iter_chunks():
        first, *others = (join_time_columns(chunk, section.time_columns) for section in sections)
        if not all(first.equals(other) for other in others):
            return False
    return True


def _is_quality_name(name: str) -> bool:
    return conventions.QUALITY_NAME.fullmatch(to_base_key(name)) is not None


def _find_quality_column(section: _Section, value_column: str) -> str | None:
    following = section.columns[section.columns.index(value_column) + 1 :]
    return following[0] if following and _is_quality_name(following[0]) else None


def _name_signal(section: _Section, value_column: str) -> str:
    """A column named only `Value` takes its name from a time column such as `Flow Time`."""
    stem, _, last_word = section.time_columns[-1].replace("_", " ").rpartition(" ")
    is_generic = conventions.VALUE_NAME.fullmatch(to_base_key(value_column))
    is_time_suffix = conventions.TIME_NAME.fullmatch(to_base_key(last_word))
    return stem if is_generic and stem and is_time_suffix else value_column
