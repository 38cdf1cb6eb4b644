"""Infers the role of each column: asset, tag, value, quality, unit or label."""

import re
from dataclasses import dataclass, field
from difflib import get_close_matches

import numpy as np
import polars as pl

from ocsvm_monitor.config.patterns import matches_any
from ocsvm_monitor.config.settings import Group
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history import conventions
from ocsvm_monitor.history.cells import STATUS_PATTERN, NumberParser
from ocsvm_monitor.history.header import is_time_name, normalize_name, to_base_key, to_match_key
from ocsvm_monitor.history.options import FileOptions
from ocsvm_monitor.history.series_keys import (
    find_series_keys,
    is_identifier,
    is_integer,
    is_text,
)
from ocsvm_monitor.ingest.samples import Floats

MIN_SIGNAL_SCALE_RATIO = 3.0
"""Series whose levels differ by this factor are different signals, not one signal of two assets."""
_NULL_PATTERN = r"(?i)^\s*(null|\\N|none)?\s*$"


@dataclass
class Layout:
    """A wide table has a column per signal; in a long one, the `tag` columns name the signal."""

    asset: list[str] = field(default_factory=list)
    tag: list[str] = field(default_factory=list)
    values: list[str] = field(default_factory=list)
    is_coalesced: bool = False
    """Whether each row of a long table fills only one of `values`, as with a column per type."""
    quality: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Maps each value column to its quality columns."""
    label: str | None = None
    unit: str | None = None
    excluded: dict[str, str] = field(default_factory=dict)


def find_column(names: list[str], requested: str) -> str | None:
    exact_matches = [name for name in names if name == normalize_name(requested)]
    return next(
        iter(
            exact_matches
            or (name for name in names if to_match_key(name) == to_match_key(requested))
        ),
        None,
    )


def require_column(names: list[str], requested: str, option: str) -> str:
    column = find_column(names, requested)
    if column is None:
        raise make_unknown_name_error(names, requested, option)
    return column


def make_unknown_name_error(names: list[str], requested: str, option: str) -> InputError:
    suggestions = get_close_matches(requested, names, 1)
    hint = f"Did you mean {suggestions[0]!r}?" if suggestions else f"It has {', '.join(names[:20])}"
    return InputError(f"{option}: it has no {requested!r}. {hint}")


def matches_name(name: str, pattern: str) -> bool:
    return matches_any((pattern,), name) or (
        "*" not in pattern and to_match_key(name) == to_match_key(pattern)
    )


def coalesce_values(frame: pl.DataFrame, names: list[str]) -> pl.Series:
    """Return each row's first cell in `names` that is not null, under the first name."""
    if len(names) == 1:
        return frame[names[0]]
    cells = (frame[name].cast(pl.String) for name in names)
    present = [pl.when(~column.str.contains(_NULL_PATTERN)).then(column) for column in cells]
    return frame.select(pl.coalesce(present).alias(names[0])).to_series()


class LayoutInference:
    """Assigns roles from the options, then from the column names, then from the rows."""

    def __init__(
        self,
        sample: pl.DataFrame,
        time_columns: tuple[str, ...],
        group: Group,
        options: FileOptions,
    ) -> None:
        self._sample, self._group, self._options = sample, group, options
        self._names = [name for name in sample.columns if name not in time_columns]
        self._unassigned = list(self._names)
        self._layout = Layout()
        self._assign_requested_columns()
        self._assign_named_columns()

    def list_unseen_keys(self) -> list[str]:
        """If a column that is constant in the sample may be a key, return all possible keys.

        A long file that is sorted by series shows only its first series in the sample.
        """
        if not self._value_columns:
            return []
        names = [name for name in self._list_key_candidates() if is_identifier(self._sample[name])]
        if all(self._sample[name].n_unique() > 1 for name in names):
            return []
        repeated = [n for n in names if 2 * self._sample[n].n_unique() <= self._sample.height]
        return [*self._layout.asset, *self._layout.tag, *repeated]

    def infer_layout(self, time: Floats) -> Layout:
        """`time` has the epoch seconds of each row of the sample."""
        layout = self._layout
        self._assign_series_keys(time)
        if layout.tag:
            self._complete_long_layout()
        else:
            self._complete_wide_layout()
        return layout

    def _take_columns(self, names: list[str]) -> list[str]:
        self._unassigned = [name for name in self._unassigned if name not in names]
        return names

    def _take_requested_columns(self, requested: tuple[str, ...], option: str) -> list[str]:
        names = dict.fromkeys(require_column(self._names, name, option) for name in requested)
        return self._take_columns(list(names))

    def _find_named_columns(self, pattern: re.Pattern[str]) -> list[str]:
        matching = (name for name in self._unassigned if pattern.fullmatch(to_match_key(name)))
        return [name for name in matching if self._sample[name].count()]

    def _exclude_columns(self, names: list[str], reason: str) -> None:
        self._layout.excluded |= dict.fromkeys(self._take_columns(names), reason)

    def _assign_requested_columns(self) -> None:
        layout, options, asset_field = self._layout, self._options, self._group.asset_field
        if options.label and (label := find_column(self._names, options.label)):
            (layout.label,) = self._take_columns([label])
        if options.asset_column is not None:
            layout.asset = self._take_requested_columns((options.asset_column,), "--asset-column")
        elif asset_field and (asset := find_column(self._names, asset_field)):
            layout.asset = self._take_columns([asset])
        layout.tag = self._take_requested_columns(options.signal_column, "--signal-column")
        self._value_columns = self._take_requested_columns(options.value_column, "--value-column")
        self._quality_columns = self._take_requested_columns(
            options.quality_column, "--quality-column"
        )
        ignored = [n for n in self._unassigned if any(matches_name(n, p) for p in options.ignore)]
        self._exclude_columns(ignored, "--ignore")

    def _assign_named_columns(self) -> None:
        layout, sample = self._layout, self._sample
        layout.asset = layout.asset or self._take_columns(
            self._find_named_columns(conventions.ASSET_NAME)[:1]
        )
        row_numbers = [
            name
            for name in self._find_named_columns(conventions.ROW_NUMBER_NAME)
            if name not in self._group.signals and _is_row_number(sample[name])
        ]
        self._exclude_columns(row_numbers, "a row number")
        # InfluxDB's `_field` is often `value` throughout, which names nothing.
        tags = [
            name
            for name in self._find_named_columns(conventions.TAG_NAME)
            if not conventions.VALUE_NAME.fullmatch(to_match_key(str(sample[name].drop_nulls()[0])))
            or sample[name].n_unique() > 1
        ]
        self._is_value_named = bool(self._value_columns)
        if not self._value_columns:
            self._value_columns = self._find_value_columns(tags)
        if not layout.tag and self._value_columns:
            if not self._is_value_named:  # `sensor` beside `temperature` names an asset
                tags = [
                    n for n in tags if not conventions.MACHINE_TYPE_NAME.fullmatch(to_match_key(n))
                ]
            layout.tag = self._take_columns([n for n in tags if n not in self._value_columns][:1])
        layout.asset = layout.asset or self._take_columns(
            [name for name in self._unassigned if _has_machine_ids(sample[name])][:1]
        )

    def _find_value_columns(self, tags: list[str]) -> list[str]:
        """Return the value columns that the table has if it is long."""
        sample = self._sample
        typed = [
            name
            for name in self._unassigned
            if conventions.TYPED_VALUE_NAME.fullmatch(to_match_key(name))
        ]
        typed.sort(key=lambda name: is_text(sample[name]))
        named = [n for n in self._find_named_columns(conventions.VALUE_NAME) if n not in typed]
        if named or typed:
            self._is_value_named = True
            return named[:1] + [
                n for n in typed if not named or _are_disjoint(sample, [named[0], n])
            ]
        numeric = [
            name
            for name in self._unassigned
            if not (
                conventions.QUALITY_NAME.fullmatch(to_match_key(name))
                or to_match_key(name).endswith("id")
                or name in tags
            )
            and _has_numbers(sample[name])
        ]
        if len(numeric) == 1:
            self._is_value_named = bool(
                conventions.WEAK_VALUE_NAME.fullmatch(to_match_key(numeric[0]))
            )
            return numeric
        if numeric and (self._layout.tag or (tags and _are_disjoint(sample, numeric))):
            return numeric
        return []

    def _list_key_candidates(self) -> list[str]:
        return [
            name
            for name in self._unassigned
            if name not in self._value_columns
            and not self._group.is_categorical(name)
            and not conventions.QUALITY_NAME.fullmatch(to_match_key(name))
            and not is_time_name(name)
            and (
                is_identifier(self._sample[name])
                or (self._is_value_named and is_integer(self._sample[name]))
            )
        ]

    def _assign_series_keys(self, time: Floats) -> None:
        layout, sample = self._layout, self._sample
        candidates = self._list_key_candidates()
        value_columns = (
            self._value_columns
            or [
                name
                for name in self._unassigned
                if name not in candidates and _has_numbers(sample[name])
            ][:1]
        )
        if not candidates or not value_columns:
            return
        # Of two columns that make the same split, prefer a name to a unit.
        candidates.sort(key=lambda n: bool(conventions.UNIT_NAME.fullmatch(to_match_key(n))))
        column = coalesce_values(sample, value_columns)
        values, _ = NumberParser(column, None, ".").parse_chunk(column)
        values[~np.isfinite(values)] = np.nan
        keys = find_series_keys(sample, time, values, layout.asset + layout.tag, candidates)
        columns = self._take_columns(sorted(keys.columns, key=self._names.index))
        machines = [n for n in columns if conventions.MACHINE_TYPE_NAME.fullmatch(to_match_key(n))]
        others = [name for name in columns if name not in machines]
        if layout.tag:
            if columns and not layout.asset:
                layout.asset = (machines or others)[:1]
            layout.tag = [name for name in columns if name not in layout.asset] + layout.tag
        elif columns and (
            self._is_value_named
            or (self._value_columns and others and _has_distinct_scales(sample[others], values))
        ):
            layout.tag = others or machines
            layout.asset += machines if others else []
        else:
            layout.asset = sorted(layout.asset + columns, key=self._names.index)
        if keys.ambiguous_columns and self._is_value_named and not layout.tag:
            name = keys.ambiguous_columns[0]
            raise InputError(
                f"column {name!r} may tell several series apart. If it names signals, give"
                f" --signal-column {name!r}; if machines, --asset-column; if neither, --ignore it"
            )
        if layout.tag:
            reason = "if it tells series apart, name it too with --signal-column"
            self._exclude_columns(keys.ambiguous_columns, reason)

    def _complete_long_layout(self) -> None:
        layout = self._layout
        if not self._value_columns:
            raise InputError(
                "no column holds numbers. Name the one with the values: --value-column"
            )
        layout.values = self._take_columns(self._value_columns)
        layout.is_coalesced = _are_disjoint(self._sample, layout.values)
        qualities = self._quality_columns or self._take_columns(
            self._find_named_columns(conventions.QUALITY_NAME)
        )
        layout.quality = dict.fromkeys(layout.values, tuple(qualities)) if qualities else {}
        units = self._take_columns(self._find_named_columns(conventions.UNIT_NAME)[:1])
        layout.unit = next(iter(units), None)
        self._exclude_columns(self._unassigned, "not the column of values")

    def _complete_wide_layout(self) -> None:
        layout, options = self._layout, self._options
        if options.label and not layout.label:
            raise make_unknown_name_error(self._names, options.label, "--label")
        names = self._value_columns if options.value_column else self._unassigned
        candidates = [name for name in self._unassigned if name not in self._group.signals]
        if self._is_value_named and len(self._value_columns) == 1 and not self._quality_columns:
            self._quality_columns = [
                name
                for name in self._find_named_columns(conventions.QUALITY_NAME)
                if name in candidates and _has_known_marks(self._sample[name])
            ]
        stems = {to_base_key(name).removesuffix("value"): name for name in names}
        for name in self._quality_columns or candidates:
            match = conventions.QUALITY_NAME.fullmatch(to_match_key(name))
            value = stems.get(match["stem"]) if match else None
            if self._quality_columns:
                targets = [value] if value else names
            # `Pump status` may instead be an operating state, such as running or stopped.
            elif value and (
                not to_match_key(name).endswith("status") or _has_known_marks(self._sample[name])
            ):
                targets = [value]
            else:
                continue
            for target in targets:
                layout.quality[target] = (*layout.quality.get(target, ()), name)
            self._exclude_columns([name], f"the quality of {value or 'each row'}")
        layout.values = self._take_columns([name for name in names if name not in layout.excluded])
        self._exclude_columns(self._unassigned, "not in --value-column")


def _has_numbers(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_numeric() and column.count() > 0
    cells = column.drop_nulls().unique(maintain_order=True).head(200)
    cells = cells.filter(~cells.str.contains(STATUS_PATTERN) | cells.str.contains(r"\d"))
    is_number = cells.str.contains(r"^\s*[-+−(]?[\d.,' ]*\d([eE][-+]?\d+)?[^\d]*\d?$")
    return bool(2 * is_number.sum() > len(cells))


def _are_disjoint(sample: pl.DataFrame, names: list[str]) -> bool:
    """Whether no row has different values in two of the columns."""
    if len(names) == 1:
        return True
    return coalesce_values(sample, names).equals(coalesce_values(sample, names[::-1]))


def _has_distinct_scales(keys: pl.DataFrame, values: Floats) -> bool:
    frame = pl.DataFrame({"key": keys.hash_rows(), "value": np.abs(values)}).drop_nans()
    levels = frame.group_by("key").median()["value"].to_numpy()
    levels = levels[levels > 0]
    return bool(len(levels) and levels.max() > MIN_SIGNAL_SCALE_RATIO * levels.min())


def _is_row_number(column: pl.Series) -> bool:
    cells = column.cast(pl.String).str.strip_chars().cast(pl.Int64, strict=False)
    steps = cells.drop_nulls().diff().drop_nulls()
    return bool(
        len(steps)
        and (steps.abs() == 1).sum() > 0.9 * len(steps)
        and cells.n_unique() > len(cells) / 2
    )


def _has_known_marks(column: pl.Series) -> bool:
    marks = column.drop_nulls().head(200).cast(pl.String).unique()
    return any(conventions.KNOWN_GOOD_MARK.fullmatch(to_match_key(mark)) for mark in marks)


def _has_machine_ids(column: pl.Series) -> bool:
    """A column named `pump` may contain IDs such as P-101, but also a state or a speed."""
    match = conventions.MACHINE_TYPE_NAME.fullmatch(to_match_key(column.name))
    cells = column.drop_nulls().head(200)
    if not match or cells.is_empty():
        return False
    return bool(match["id"]) or cells.cast(pl.String).str.contains(r"^\s*\p{L}.*\d\s*$").all()
