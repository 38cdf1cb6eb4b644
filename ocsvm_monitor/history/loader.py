"""The single parsing pass over a table: converts each chunk to numeric rows for the spool."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import copy

import numpy as np
import polars as pl

from ocsvm_monitor.config.settings import Group, Limits
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history import cells
from ocsvm_monitor.history.conventions import MARKER_TAG
from ocsvm_monitor.history.header import normalize_name, to_match_key
from ocsvm_monitor.history.layout import (
    Layout,
    LayoutInference,
    coalesce_values,
    find_column,
    make_unknown_name_error,
    matches_name,
    require_column,
)
from ocsvm_monitor.history.non_data_rows import find_non_data_rows
from ocsvm_monitor.history.options import FileOptions
from ocsvm_monitor.history.quality_marks import QualityMarks
from ocsvm_monitor.history.series_keys import sample_all_series
from ocsvm_monitor.history.signal_names import EXCLUDED, LABEL_SIGNAL, NameIndex
from ocsvm_monitor.history.spool import ASSET_COLUMN, TIME_COLUMN
from ocsvm_monitor.history.tables import MAX_COLUMNS, Table
from ocsvm_monitor.history.time_column import TimeParser
from ocsvm_monitor.history.time_value_pairs import unpivot_time_value_pairs
from ocsvm_monitor.history.units import BARE_PREFIXES, get_conversion_factor
from ocsvm_monitor.ingest.samples import Floats, Ints

FIRST_SIGNAL_COLUMN = 2
"""The index of the first signal in a wide row."""
SIGNAL_COLUMN, VALUE_COLUMN = 2, 3
"""The columns of a long row that follow the time and the asset."""

MAX_UNREADABLE_TIME_FRACTION = 0.25
MIN_UNREADABLE_TIME_COUNT = 20

_USE_ROW_ASSET = -2
_UNREADABLE_TIME = "without a readable time"


class Loader:
    """`iter_rows` yields arrays of `column_count` columns, and updates the other attributes."""

    def __init__(
        self, table: Table, group: Group, limits: Limits, options: FileOptions, default_asset: str
    ) -> None:
        sample = _read_sample(table)
        is_layout_requested = options.time_column or options.signal_column or options.value_column
        if not is_layout_requested and (long_table := unpivot_time_value_pairs(table, sample)):
            table, sample = long_table, _read_sample(long_table)
        self.table, self.options, self.default_asset = table, options, default_asset
        time_column = group.time and find_column(sample.columns, group.time)
        if options.time_column is not None:
            time_column = require_column(sample.columns, options.time_column, "--time-column")
        self.time_parser = TimeParser(table, sample, time_column, options)
        self.layout = self._infer_layout(sample, group)
        good_marks = options.good_quality or group.records.good
        self.quality_marks = QualityMarks(table, sample, self.layout, good_marks)
        self.name_index = NameIndex(group, limits)
        self.excluded = dict(self.layout.excluded)
        self.categories: dict[float, str] = {}
        self.units: dict[int, str] = {}
        self.invalid_texts: dict[int, Counter[str]] = defaultdict(Counter)
        self.sample_counts = np.zeros(MAX_COLUMNS + 1, np.int64)
        """Per signal, the number of rows of a long file that contain its value."""
        self.converted_counts: Counter[tuple[str, str]] = Counter()
        """The number of values that were converted, by (from unit, to unit)."""
        self._suffix_units: dict[int, str] = {}
        self._unreadable_time_count = 0
        self.skipped_counts: Counter[str] = Counter()
        self.skipped_examples: dict[str, str] = {}
        self._targets_by_tag: dict[str, list[tuple[str | None, int]]] = {}

        numeric_columns = [*self.layout.values, *filter(None, [self.layout.label])]
        sample = self._coalesce_values(sample)
        mark_counts = Counter(
            cells.detect_decimal_mark(sample[name].head(cells.SAMPLE_ROWS))
            for name in numeric_columns
        )
        mark = "," if mark_counts[","] > mark_counts["."] else "." if mark_counts["."] else None
        self._number_parsers = {
            name: cells.NumberParser(sample[name], options.decimal, mark)
            for name in numeric_columns
        }
        for parser in self._number_parsers.values() if self.layout.tag else ():
            parser.unit = ""
        self._column_maps = {} if self.layout.tag else self._map_columns()
        self.column_count = (
            VALUE_COLUMN + 1
            if self.layout.tag
            else FIRST_SIGNAL_COLUMN + len(self.name_index.signals)
        )

    def _infer_layout(self, sample: pl.DataFrame, group: Group) -> Layout:
        def start_inference(rows: pl.DataFrame) -> tuple[LayoutInference, Floats]:
            time = copy(self.time_parser).parse_chunk(rows, [])
            has_time = ~np.isnan(time) | np.isnan(time).all()
            columns = self.time_parser.columns
            return LayoutInference(rows.filter(has_time), columns, group, self.options), time[
                has_time
            ]

        inference, time = start_inference(sample)
        if keys := inference.list_unseen_keys():
            inference, time = start_inference(sample_all_series(self.table, keys))
        return inference.infer_layout(time)

    def _coalesce_values(self, frame: pl.DataFrame) -> pl.DataFrame:
        if not self.layout.is_coalesced:
            return frame
        return frame.with_columns(coalesce_values(frame, self.layout.values))

    def iter_rows(self) -> Iterator[tuple[Floats, float]]:
        """Yield rows, with the fraction of the file that has been read so far."""
        row_count = 0
        for frame, fraction in self.table.iter_chunks():
            frame, time = self._parse_times(self._coalesce_values(frame))
            row_count += frame.height
            if frame.height:
                asset = self._encode_assets(frame)
                convert_chunk = (
                    self._convert_long_chunk if self.layout.tag else self._convert_wide_chunk
                )
                for rows in convert_chunk(frame, time, asset):
                    is_excluded = rows[:, ASSET_COLUMN] == EXCLUDED
                    self.skipped_counts["of no asset, or of one that include leaves out"] += int(
                        is_excluded.sum()
                    )
                    yield rows[~is_excluded] if is_excluded.any() else rows, fraction
        self._check_unreadable_times(row_count + self._unreadable_time_count)
        names = [*self.table.header.names, *self._targets_by_tag]
        for pattern in self.options.ignore:
            if not any(matches_name(name, pattern) for name in names):
                raise make_unknown_name_error(names, pattern, "--ignore")
        if self.options.label:
            require_column(names, self.options.label, "--label")

    def _check_unreadable_times(self, row_count: int) -> None:
        limit = max(MAX_UNREADABLE_TIME_FRACTION * row_count, MIN_UNREADABLE_TIME_COUNT)
        if self._unreadable_time_count > limit:
            raise InputError(
                f"{self._unreadable_time_count:,} of {row_count:,} times in"
                f" {self.time_parser.columns[0]!r} cannot be read, such as"
                f" {self.skipped_examples[_UNREADABLE_TIME]!r}. Write times like"
                " 2026-03-01 09:05:00, or name the right column with --time-column"
            )

    def _parse_times(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, Floats]:
        """Return the data rows and their times. Dropped rows are counted, unless blank."""
        if not self.time_parser.columns:
            frame = self._drop_blank_rows(frame)
            is_non_data = find_non_data_rows(frame, self._number_parsers)
            self._record_skipped(
                "of text among the readings", frame.filter(is_non_data).to_series()
            )
            frame = frame.filter(~is_non_data)
        time = self.time_parser.parse_chunk(frame, self.layout.asset + self.layout.tag)
        is_time_missing = np.isnan(time)
        if is_time_missing.any():
            skipped = self._drop_blank_rows(frame.filter(is_time_missing))
            times = self.time_parser.extract_column(skipped)
            self._record_skipped(_UNREADABLE_TIME, times)
            # Placeholders, such as 0000-00-00, repeat; times in an unknown format do not.
            times = times.cast(pl.String)
            if (times := times.filter(times.str.contains(r"\d"))).n_unique() > 1:
                self._unreadable_time_count += len(times)
            frame, time = frame.filter(~is_time_missing), time[~is_time_missing]
        return frame, time

    def _record_skipped(self, reason: str, rows: pl.Series) -> None:
        if len(rows):
            self.skipped_counts[reason] += len(rows)
            self.skipped_examples.setdefault(reason, normalize_name(str(rows[0] or ""))[:40])

    @staticmethod
    def _drop_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.filter(pl.any_horizontal(pl.all().cast(pl.String).str.strip_chars() != ""))

    def _encode_assets(self, frame: pl.DataFrame) -> Ints | None:
        if not self.layout.asset:
            return None
        names, index = self._factorize_names(_join_columns(frame, self.layout.asset, "/"))
        return np.array([self.name_index.register_asset(name) for name in names], np.intp)[index]

    def _factorize_names(self, column: pl.Series) -> tuple[list[str], Ints]:
        """Return the distinct names in order of appearance, and each row's index into them."""
        text = column.cast(pl.String).fill_null("")
        distinct = text.unique(maintain_order=True)
        index = text.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.intp)
        names = distinct.to_list()
        # Canonicalize the most frequent variant first, so that it becomes the canonical name.
        for i in np.argsort(-np.bincount(index), kind="stable").tolist():
            names[i] = self.name_index.canonicalize_name(names[i])
        return names, index

    def _resolve_asset(self, asset_name: str | None, row_assets: Ints | None) -> Ints | int:
        if asset_name is None and row_assets is not None:
            return row_assets
        return self.name_index.register_asset(asset_name or self.default_asset)

    def _map_columns(self) -> dict[str | None, dict[int, str]]:
        """Per asset, map each signal index to its column. Columns without an asset are shared."""
        column_maps: dict[str | None, dict[int, str]] = {None: {}}
        units = dict(zip(self.table.header.names, self.table.header.units, strict=True))
        for column in self.layout.values:
            targets = self.name_index.resolve_targets(column)
            if not targets:
                self.excluded[column] = "only or ignore in the config"
            for asset, name in targets:
                signal = self.name_index.register_signal(name)
                existing = column_maps.setdefault(asset, {}).setdefault(signal, column)
                if existing != column:
                    raise InputError(
                        f"{existing!r} and {column!r} both feed {name!r}: --ignore one"
                    )
                self.units[signal] = units[column] or self._number_parsers[column].unit
                if unit := self._number_parsers[column].unit or units[column]:
                    self._suffix_units[signal] = unit
        if self.layout.label:
            column_maps[None][LABEL_SIGNAL] = self.layout.label
        shared = column_maps.pop(None)
        merged = {asset: shared | column_map for asset, column_map in column_maps.items()}
        return merged or {None: shared}

    def _convert_wide_chunk(
        self, frame: pl.DataFrame, time: Floats, row_assets: Ints | None
    ) -> Iterator[Floats]:
        parsed: dict[tuple[int, str], Floats] = {}
        blocks = np.full((len(self._column_maps), frame.height, self.column_count), cells.EMPTY)
        for rows, (asset, column_map) in zip(blocks, self._column_maps.items(), strict=True):
            rows[:, TIME_COLUMN] = time
            rows[:, ASSET_COLUMN] = self._resolve_asset(asset, row_assets)
            for signal, column in column_map.items():
                if (signal, column) not in parsed:
                    parsed[signal, column] = self._parse_values(frame, column, np.array(signal))
                rows[:, FIRST_SIGNAL_COLUMN + signal] = parsed[signal, column]
        yield blocks.reshape(-1, self.column_count)

    def _convert_long_chunk(
        self, frame: pl.DataFrame, time: Floats, row_assets: Ints | None
    ) -> Iterator[Floats]:
        tags = _join_columns(frame, self.layout.tag, ".")
        if self.layout.is_coalesced:
            yield from self._convert_samples(frame, tags, self.layout.values[0], time, row_assets)
            return
        for column in self.layout.values:
            yield from self._convert_samples(frame, tags + f".{column}", column, time, row_assets)

    def _convert_samples(
        self,
        frame: pl.DataFrame,
        row_tags: pl.Series,
        value_column: str,
        time: Floats,
        row_assets: Ints | None,
    ) -> Iterator[Floats]:
        tags, index = self._factorize_names(row_tags)
        targets = [self._resolve_tag(tag) for tag in tags]
        # Most tags have one target. A shared tag, such as ambient temperature, has several.
        for target_index in range(max(map(len, targets))):
            current_targets = [
                tag_targets[target_index] if target_index < len(tag_targets) else (None, EXCLUDED)
                for tag_targets in targets
            ]
            signal = np.array([signal for _, signal in current_targets])[index]
            tag_assets = [
                self._resolve_asset(asset_name, None)
                if target_signal != EXCLUDED and (asset_name or row_assets is None)
                else _USE_ROW_ASSET
                for asset_name, target_signal in current_targets
            ]
            asset = np.array(tag_assets)[index]
            if row_assets is not None:
                asset = np.where(asset == _USE_ROW_ASSET, row_assets, asset)
            is_used = signal != EXCLUDED
            part = frame.filter(is_used)
            signal = signal[is_used]
            key_columns = (time[is_used], asset[is_used])
            values = self._parse_values(part, value_column, signal)
            if self.layout.unit:
                units = part[self.layout.unit].cast(pl.String)
                self._convert_units(values, units, signal, self.units)
            # Each row of a long file is a sample, so an empty cell means missing, not unchanged.
            values[values == cells.EMPTY] = np.nan
            self.sample_counts += np.bincount(
                signal[asset[is_used] != EXCLUDED], minlength=len(self.sample_counts)
            )
            yield np.column_stack([*key_columns, signal, values])
            if self.layout.label:
                labels = self._parse_values(part, self.layout.label, np.array(LABEL_SIGNAL))
                rows = np.column_stack([*key_columns, np.full(len(labels), LABEL_SIGNAL), labels])
                yield rows[labels != cells.EMPTY]

    def _resolve_tag(self, name: str) -> list[tuple[str | None, int]]:
        if name not in self._targets_by_tag:
            label = self.options.label
            self._targets_by_tag[name] = []
            if label and find_column([name], label):
                self._targets_by_tag[name] = [(None, LABEL_SIGNAL)]
            elif not name or any(matches_name(name, pattern) for pattern in self.options.ignore):
                self.excluded[name or "(no tag)"] = "--ignore" if name else "it has no name"
            elif MARKER_TAG.fullmatch(name):
                self.excluded[name] = "a marker of the logger"
            elif targets := self.name_index.resolve_targets(name):
                self._targets_by_tag[name] = [
                    (asset, self.name_index.register_signal(s)) for asset, s in targets
                ]
            else:
                self.excluded[name] = "only or ignore in the config"
        return self._targets_by_tag[name]

    def _parse_values(self, frame: pl.DataFrame, column: str, signal: Ints) -> Floats:
        """`signal` is either one index for the whole column, or one index per row."""
        names = self.name_index.signals.items()
        is_categorical = np.isin(
            signal, [i for name, i in names if self.name_index.is_categorical(name)]
        )
        is_categorical = np.full(len(frame), is_categorical)
        signal = np.broadcast_to(signal, len(frame))
        values, invalid_texts = self._number_parsers[column].parse_chunk(frame[column])
        if invalid_texts is not None:
            rows = np.flatnonzero(np.isnan(values))
            values[rows] = self._parse_unit_suffixes(column, invalid_texts, signal, rows)
            invalid_texts = invalid_texts.filter(np.isnan(values[rows]))
            is_invalid = np.isnan(values)
            table = pl.DataFrame({"signal": signal[is_invalid], "text": invalid_texts}).filter(
                ~is_categorical[is_invalid]
            )
            for (signal_index,), part in table.group_by("signal"):
                cells.count_invalid_texts(self.invalid_texts[signal_index], part["text"])
        if is_categorical.any():
            values[is_categorical] = cells.encode_categories(
                frame[column].filter(is_categorical), self.categories
            )
        for name, is_bad in self.quality_marks.iter_bad_masks(frame, column):
            is_bad = is_bad & ~np.isnan(values)
            values[is_bad] = np.nan
            for signal_index, count in Counter(signal[is_bad].tolist()).items():
                self.invalid_texts[signal_index][f"bad by {name!r}"] += count
        return values

    def _parse_unit_suffixes(
        self, column: str, texts: pl.Series, signal: Ints, rows: Ints
    ) -> Floats:
        """Parse `texts`, the cells at `rows` that are not plain numbers, in their signal's unit."""
        numbers, units = self._number_parsers[column].split_units(texts)
        is_parsed = ~np.isnan(numbers)
        if is_parsed.any():
            has_unit = ~units.is_in(BARE_PREFIXES).fill_null(True).to_numpy()
            row_counts = np.bincount(signal)
            unit_counts = np.bincount(signal[rows][has_unit], minlength=len(row_counts))
            # A signal whose cells are mostly plain numbers has no suffix to convert to.
            for index in np.flatnonzero(
                (2 * unit_counts <= row_counts) & (row_counts > 0)
            ).tolist():
                self._suffix_units.setdefault(index, self.units.get(index, ""))
            self._convert_units(
                numbers, units, signal[rows], self._suffix_units, should_count=False
            )
            self.units |= {
                i: u for i, u in self._suffix_units.items() if u and not self.units.get(i)
            }
        return numbers

    def _convert_units(
        self,
        values: Floats,
        units: pl.Series,
        signal: Ints,
        target_units: dict[int, str],
        *,
        should_count: bool = True,
    ) -> None:
        """Convert `values` in place. A signal without a target unit gets its most common one."""
        frame = pl.DataFrame({"signal": signal, "unit": units}).with_row_index("row").drop_nulls()
        groups = frame.group_by("signal", "unit", maintain_order=True).agg("row")
        groups = groups.sort(pl.col("row").list.len(), descending=True, maintain_order=True)
        for group_index, (index, cell) in enumerate(groups.drop("row").iter_rows()):
            unit = normalize_name(cell)
            if not unit or (target := target_units.setdefault(index, unit)) == unit:
                continue
            rows = groups["row"][group_index].to_numpy()
            rows = rows[np.isfinite(values[rows])]
            if factor := get_conversion_factor(unit, target):
                values[rows] *= factor
                self.converted_counts[unit, target] += len(rows) * (factor != 1)
            elif to_match_key(unit) != to_match_key(target):
                values[rows] = np.nan
                if should_count:
                    self.invalid_texts[index][f"in {unit[:30]!r}"] += len(rows)


def _read_sample(table: Table) -> pl.DataFrame:
    """Return the rows of the first chunk that has any."""
    for chunk, _ in table.iter_chunks():
        if chunk.width and len(rows := chunk.filter(pl.any_horizontal(pl.all().is_not_null()))):
            return rows
    raise InputError("it has no rows of data")


def _join_columns(frame: pl.DataFrame, names: list[str], separator: str) -> pl.Series:
    parts = [pl.col(name).cast(pl.String) for name in names]
    if len(parts) == 1:
        return frame.select(parts).to_series()
    parts = [part.str.strip_chars() for part in parts]
    return frame.select(pl.concat_str(parts, separator=separator, ignore_nulls=True)).to_series()
