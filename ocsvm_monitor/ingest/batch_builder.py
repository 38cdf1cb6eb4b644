"""Converts all pending tables of a group to `Samples` in one vectorized pass.

The overhead per table is therefore little more than the cost of one row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from ocsvm_monitor.ingest.fields import LIST_FIELD_SUFFIX
from ocsvm_monitor.ingest.layout import Layout
from ocsvm_monitor.ingest.samples import FLAGS, Floats, Samples
from ocsvm_monitor.ingest.tables import GroupContext, Source, Table
from ocsvm_monitor.ingest.times import NO_TIME, parse_times
from ocsvm_monitor.ingest.values import pack_floats, to_numbers

_METADATA_WIDTH = 4  # entries per row in `Table.metadata`
_ENDED_FLAG_INDEX = FLAGS.index("ended")

type CounterSamples = tuple[Samples, list[int]]
"""Samples, and the indices of their counter columns."""


@dataclass(slots=True)
class _ConversionResult:
    """The result of converting a table that has a layout."""

    layout: Layout
    has_reported_drop: bool
    """True if a recorded drop already accounts for the table's empty rows."""
    categories: dict[float, str] = field(default_factory=dict)


class SampleBatchBuilder:
    """Drains `tables`: concatenates their rows, converts them together and slices the result."""

    def __init__(self, context: GroupContext, tables: list[Table]) -> None:
        self._context = context
        self._tables = tables
        self._conversions: dict[Table, _ConversionResult] = {}
        self._row_counts: list[int] = []
        self.counter_samples: list[CounterSamples] = []
        """Filled by `build_samples`."""
        cells: list[Any] = []
        metadata: list[Any] = []
        for table in tables:
            cells += self._convert_cells(table, table.layout) if table.layout else table.cells
            metadata += table.metadata
            self._row_counts.append(len(table.metadata) // _METADATA_WIDTH)
            table.cells.clear()
            table.metadata.clear()
        self._values = to_numbers(cells)
        self._metadata = metadata
        self._sources: list[Source] = metadata[::_METADATA_WIDTH]

    def _convert_cells(self, table: Table, layout: Layout) -> list[Any]:
        has_reported_drop = False
        if not table.flags[_ENDED_FLAG_INDEX] and (layout.conflicts or layout.unused_list_indices):
            for reason, (detail, rows) in layout.find_dropped_rows(table.cells).items():
                has_reported_drop = True
                self._record_drop(
                    reason, table.metadata[min(rows) * _METADATA_WIDTH], detail, len(rows)
                )
        conversion = self._conversions[table] = _ConversionResult(layout, has_reported_drop)
        table.signals, cells = layout.convert_cells(
            table.cells, self._context.numeric_signals, conversion.categories
        )
        if errors := layout.decode_errors:
            conversion.has_reported_drop, row = True, min(errors)
            source = table.metadata[row * _METADATA_WIDTH]
            self._record_drop("malformed", source, errors[row], len(errors))
        if layout.is_passthrough():
            table.layout = None
        return cells

    def build_samples(self) -> list[Samples]:
        self._report_empty_rows()
        group, values, sources = self._context.group, self._values, self._sources
        times = self._parse_times()
        arrival = pack_floats(self._metadata[2::_METADATA_WIDTH])
        order = np.fromiter(self._metadata[3::_METADATA_WIDTH], np.intp, len(sources))
        asset_names = [source.asset for source in sources]
        labelled_sources = [source for source in sources if source.labels]
        row_indices = np.arange(len(asset_names))
        row_indices.flags.writeable = False  # shared by all tables
        batches = []
        stop = stop_cell = 0
        for table, row_count in zip(self._tables, self._row_counts, strict=True):
            signals = table.signals
            start, stop = stop, stop + row_count
            if not (signals or table.flags[_ENDED_FLAG_INDEX]):
                continue
            start_cell, stop_cell = stop_cell, stop_cell + row_count * len(signals)
            block = values[start_cell:stop_cell].reshape(row_count, len(signals))
            if table.flags[_ENDED_FLAG_INDEX]:
                signals, block = (), block[:, :0]
            assets, asset_index = asset_names[start:stop], row_indices[:row_count]
            if row_count > 1 and len(distinct_assets := dict.fromkeys(assets)) < row_count:
                index_by_asset = dict(zip(distinct_assets, count()))
                asset_index = np.fromiter(map(index_by_asset.get, assets), np.intp, row_count)
                assets = list(index_by_asset)
            conversion = self._conversions.get(table)
            samples = Samples(
                group,
                signals,
                assets,
                asset_index,
                times[start:stop],
                arrival[start:stop],
                order[start:stop],
                block,
                conversion.categories if conversion else {},
                {source.asset: source.labels for source in sources[start:stop] if source.labels}
                if labelled_sources
                else {},
                *table.flags,
            )
            batches.append(samples)
            if conversion and (counters := conversion.layout.counters) and signals:
                self.counter_samples.append(
                    (samples, [signals.index(signal) for signal in counters])
                )
        return batches

    def _pair_with_tables(self, rows: Sequence[int]) -> Iterator[tuple[Table, int]]:
        """Yields (table, row) for each index in `rows`, which index the concatenated rows."""
        table_indices = np.cumsum(self._row_counts).searchsorted(rows, side="right").tolist()
        return zip(map(self._tables.__getitem__, table_indices), rows, strict=True)

    def _parse_times(self) -> Floats:
        raw_times = self._metadata[1::_METADATA_WIDTH]
        untimed_count = raw_times.count(NO_TIME)
        if untimed_count == len(raw_times):
            return np.full(untimed_count, np.nan)
        times = parse_times(raw_times, self._metadata[2::_METADATA_WIDTH], self._context.zone)
        if np.count_nonzero(np.isnan(times)) > untimed_count:
            unparsed_rows = self._pair_with_tables(np.flatnonzero(np.isnan(times)).tolist())
            if invalid_rows := [
                row
                for table, row in unparsed_rows
                if table.signals and raw_times[row] is not NO_TIME
            ]:
                example = raw_times[invalid_rows[0]]
                example_text = repr(example) if isinstance(example, str | int | float) else "absent"
                detail = (
                    f"the time is {example_text:.60}, not ISO 8601 or an epoch number: check `time`"
                )
                self._record_drop(
                    "bad_time", self._sources[invalid_rows[0]], detail, len(invalid_rows)
                )
        return times

    def _report_empty_rows(self) -> None:
        is_missing = np.isnan(self._values)
        widths = [len(table.signals) for table in self._tables]
        if all(widths) and not np.count_nonzero(is_missing):
            return
        row_widths = np.repeat(widths, self._row_counts)
        row_ends = row_widths.cumsum()
        cumulative_missing = np.concatenate([[0], is_missing.cumsum()])
        empty_rows: dict[Table, list[int]] = {}
        missing_counts = cumulative_missing[row_ends] - cumulative_missing[row_ends - row_widths]
        empty_indices = np.flatnonzero(missing_counts == row_widths).tolist()
        for table, row in self._pair_with_tables(empty_indices):
            empty_rows.setdefault(table, []).append(row)
        for table, rows in empty_rows.items():
            conversion = self._conversions.get(table)
            if table.flags[_ENDED_FLAG_INDEX] or (conversion and conversion.has_reported_drop):
                continue
            names = ", ".join(table.fields[:10]).replace(LIST_FIELD_SUFFIX, "")
            reason = "no_value"
            detail = f"no number of good quality in: {names or 'an empty message'}"
            if conversion and conversion.layout.is_fully_filtered():
                reason, detail = "filtered", f"the config takes none of: {names}"
            self._record_drop(reason, self._sources[rows[0]], detail, len(rows))

    def _record_drop(self, reason: str, first_source: Source, detail: str, row_count: int) -> None:
        self._context.drops.add(self._context.group, reason, first_source.topic, detail, row_count)
