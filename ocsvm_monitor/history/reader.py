"""Reads and validates a whole history file, then yields its data in time order."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ocsvm_monitor.config.settings import Asset, Settings
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.blocks import (
    Block,
    TimeOrder,
    build_wide_block,
    count_conflicts,
    iter_long_blocks,
)
from ocsvm_monitor.history.cell_statistics import SENTINEL_MAGNITUDE, CellStatistics
from ocsvm_monitor.history.cells import EMPTY
from ocsvm_monitor.history.header import normalize_name
from ocsvm_monitor.history.loader import Loader
from ocsvm_monitor.history.notes import (
    build_notes,
    count_overwritten_samples,
    describe_skipped_rows,
)
from ocsvm_monitor.history.options import FileOptions, ProgressCallback, ignore_progress
from ocsvm_monitor.history.quality import SignalQuality, assess_signals, compute_usable_mask
from ocsvm_monitor.history.signal_names import LABEL_SIGNAL, make_signal_limit_error
from ocsvm_monitor.history.spool import Spool
from ocsvm_monitor.history.tables import open_table
from ocsvm_monitor.ingest.conversions import CounterRate
from ocsvm_monitor.ingest.samples import Bools, Floats, Ints, Readings, Samples

MAX_CONFLICT_FRACTION = 0.3
"""A signal with a larger fraction of conflicting samples is several series."""
UNLABELLED = 2
LABEL_RADIX = 3
"""A reading's tag is row index * LABEL_RADIX + label, where label is 0, 1 or UNLABELLED."""


@contextmanager
def open_history(
    path: Path,
    settings: Settings,
    group_name: str,
    options: FileOptions,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[History]:
    """Any InputError includes `path`, and is raised before the first reading is yielded."""
    group = settings.groups[group_name]
    options = replace(
        options,
        timezone=options.timezone or group.timezone,
        signal_column=options.signal_column or group.signal_column,
        value_column=options.value_column or group.value_column,
        quality_column=options.quality_column or group.quality_column,
        good_quality=options.good_quality or group.good_quality,
    )
    configured_asset = next(iter(group.assets)) if len(group.assets) == 1 else None
    asset = (
        options.asset
        or group.asset
        or configured_asset
        or normalize_name(Path(path.name.removesuffix(".gz")).stem)
    )
    with ExitStack() as stack:
        try:
            loader = Loader(
                open_table(path, options, stack), group, settings.limits, options, asset
            )
            spool = stack.enter_context(closing(Spool(loader.column_count)))
            history = History(group_name, loader, spool, progress)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        yield history


class History:
    """Use `iter_samples` and an aligner if `needs_alignment`, else `iter_readings`."""

    def __init__(
        self, group_name: str, loader: Loader, spool: Spool, progress: ProgressCallback
    ) -> None:
        self._group_name, self._loader, self._spool = group_name, loader, spool
        self._is_long, name_index = bool(loader.layout.tag), loader.name_index
        time_order = self._load_spool(progress)
        self.assets, self._signal_names = tuple(name_index.assets), tuple(name_index.signals)
        self.statistics = CellStatistics(len(self.assets), len(self._signal_names))
        for block in self._iter_blocks():
            self.statistics.add_block(block)
        self._check_single_series(time_order)
        if self._is_long and not loader.options.signal_column:
            self._check_conflicts()
        self.notes = build_notes(loader, self.statistics, time_order)
        signals = assess_signals(loader, self.statistics)
        self._check_label(signals[LABEL_SIGNAL])
        self._usable_mask = compute_usable_mask(signals, self.statistics)
        self._usable_mask[:, LABEL_SIGNAL] = False
        self._check_signals(signals)
        self.signals = signals[LABEL_SIGNAL + 1 :]
        self.signals += [
            SignalQuality(name, exclusion_reason=reason) for name, reason in loader.excluded.items()
        ]
        self._settings = [name_index.group.get_asset_settings(asset) for asset in self.assets]
        has_reading_rule = any(
            settings.reading.every or settings.reading.trigger for settings in self._settings
        )
        self.needs_alignment = self._is_long and (
            has_reading_rule or not self.statistics.is_synchronous()
        )
        self._label_changes: dict[str, tuple[list[float], list[int]]] = defaultdict(
            lambda: ([-np.inf], [UNLABELLED])
        )

    def _load_spool(self, progress: ProgressCallback) -> TimeOrder:
        spool, time_order = self._spool, TimeOrder(self._loader.name_index.limits.assets)
        for rows, fraction in self._loader.iter_rows():
            spool.append(rows)
            if len(rows) and not self._is_long:
                time_order.add_rows(rows)
            progress("Reading", fraction)
        if not spool.row_count:
            raise InputError(
                " ".join(["it has no usable rows.", *describe_skipped_rows(self._loader)])
            )
        if time_order.is_descending:
            spool.reverse()
        if self._is_long or time_order.is_unordered:
            spool.sort()
        return time_order

    def _check_single_series(self, time_order: TimeOrder) -> None:
        """Reject concatenated assets, which sorting would interleave into one noisy series."""
        if (
            time_order.is_unordered
            and 3 * self.statistics.repeated_time_count > self._spool.row_count
        ):
            raise InputError(
                "it runs through the same times more than once. If it holds several machines,"
                " say which column names them with --asset-column"
            )

    def _check_conflicts(self) -> None:
        """Reject a long file in which one tag stands for several series."""
        limits = MAX_CONFLICT_FRACTION * self._loader.sample_counts[: len(self._signal_names)]
        if (count_overwritten_samples(self._loader, self.statistics) <= limits).all():
            return
        counts = sum(count_conflicts(rows, len(limits)) for rows in self._spool.iter_windows())
        for signal in np.flatnonzero(counts > limits):
            if signal != LABEL_SIGNAL:
                raise InputError(
                    f"{self._signal_names[signal]!r} has different values at the same times. Name"
                    " the columns that tell its series apart, with --signal-column or"
                    " --asset-column. To keep the last value of each time, give --signal-column"
                    f" {self._loader.layout.tag[-1]!r} alone"
                )

    def _check_label(self, label: SignalQuality) -> None:
        if self._loader.options.label is None:
            return
        if label.exclusion_reason or not {label.minimum, label.maximum} <= {0, 1}:
            problem = (
                label.exclusion_reason or f"it runs from {label.minimum:g} to {label.maximum:g}"
            )
            raise InputError(f"--label needs a column of 0 and 1: {problem.partition(';')[0]}")

    def _check_signals(self, signals: list[SignalQuality]) -> None:
        counts = self._usable_mask.sum(axis=1)
        limit = self._loader.name_index.limits.signals_per_asset
        if not counts.any():
            reasons = [
                ", ".join([f"{s.signal!r}: {s.exclusion_reason}", *s.invalid_counts])
                for s in signals[LABEL_SIGNAL + 1 :]
            ]
            reasons += [f"{name!r}: {reason}" for name, reason in self._loader.excluded.items()]
            raise InputError(" ".join(["it has no signal to watch.", "; ".join(reasons[:5])]))
        if counts.max() > limit:
            raise make_signal_limit_error(
                f"{self.assets[counts.argmax()]!r} has {counts.max():,} signals, and"
                f" limits.signals_per_asset is {limit}"
            )

    def _iter_blocks(self) -> Iterator[Block]:
        for rows in self._spool.iter_windows():
            if self._is_long:
                yield from iter_long_blocks(rows, len(self._signal_names))
            else:
                yield build_wide_block(rows)

    def _iter_clean_blocks(self) -> Iterator[tuple[Block, Ints]]:
        """Yield blocks, with sentinels as NaN and counters as rates, and each row's label."""
        sentinels = self.statistics.find_sentinels()
        is_counter = np.array(
            [
                [_is_counter(settings, name) for name in self._signal_names]
                for settings in self._settings
            ]
        )
        rates: dict[tuple[int, int], CounterRate] = defaultdict(CounterRate)
        has_only_positive_labels = self.statistics.minimum[LABEL_SIGNAL] == 1
        is_label_sparse = (
            self._is_long or self.statistics.compute_sparse_mask()[:, LABEL_SIGNAL].any()
        )
        last_label = np.full(len(self.assets), np.nan)
        for block in self._iter_blocks():
            for signal, sentinel in sentinels:
                column = block.values[:, signal]
                is_sentinel = column.clip(-SENTINEL_MAGNITUDE, SENTINEL_MAGNITUDE) == sentinel
                column[is_sentinel & (column != EMPTY)] = np.nan
            if is_counter.any():
                _convert_counters_to_rates(block, is_counter, rates)
            label = block.values[:, LABEL_SIGNAL]
            if has_only_positive_labels:
                label = np.where(label == EMPTY, 0, label)
            elif is_label_sparse:
                is_present = label != EMPTY
                label = np.where(
                    is_present, label, block.get_previous_values(label, is_present, last_label)
                )
            yield block, np.where((label == 0) | (label == 1), label, UNLABELLED).astype(np.intp)

    def iter_readings(self) -> Iterator[tuple[list[Readings], float]]:
        """Yield one reading per row, with the fraction of rows processed so far."""
        is_sparse, processed_count = self.statistics.compute_sparse_mask(), 0
        last_values = np.full(is_sparse.T.shape, np.nan)
        signal_masks, mask_indices = np.unique(self._usable_mask, axis=0, return_inverse=True)
        names = [
            tuple(self._signal_names[i] for i in np.flatnonzero(mask)) for mask in signal_masks
        ]
        for block, label in self._iter_clean_blocks():
            is_held = _fill_empty_cells(block, is_sparse, last_values)
            tag, tables = (processed_count + block.original_index) * LABEL_RADIX + label, []
            for mask_index in sorted(set(mask_indices[block.asset[block.first_rows]].tolist())):
                if not names[mask_index]:
                    continue
                rows = (
                    slice(None)
                    if len(signal_masks) == 1
                    else mask_indices[block.asset] == mask_index
                )
                assets, asset = self._factorize_assets(block.asset[rows])
                table_held = is_held[rows][:, signal_masks[mask_index]]
                tables.append(
                    Readings(
                        self._group_name,
                        names[mask_index],
                        assets,
                        asset,
                        block.time[rows],
                        block.values[rows].compress(signal_masks[mask_index], axis=1),
                        table_held if table_held.any() else None,
                        self._loader.categories,
                        tag=tag[rows],
                    )
                )
            processed_count += len(block.time)
            yield tables, processed_count / self.statistics.row_counts.sum()

    def iter_samples(self) -> Iterator[tuple[list[Samples], float]]:
        """Yield one sample per value, with its timestamp as the arrival time."""
        processed_count = 0
        for block, label in self._iter_clean_blocks():
            self._record_label_changes(block, label)
            is_present = (block.values != EMPTY) & self._usable_mask[block.asset]
            tables = []
            for signal in np.flatnonzero(is_present.any(axis=0)):
                rows = np.flatnonzero(is_present[:, signal])
                tables.append(
                    Samples(
                        self._group_name,
                        (self._signal_names[signal],),
                        *self._factorize_assets(block.asset[rows]),
                        time=block.time[rows],
                        arrival=block.time[rows],
                        order=block.original_index[rows] * len(self._signal_names) + signal,
                        values=block.values[rows, signal][:, None],
                        categories=self._loader.categories,
                    )
                )
            processed_count += len(block.time)
            yield tables, processed_count / self.statistics.row_counts.sum()

    def _factorize_assets(self, asset: Ints) -> tuple[list[str], Ints]:
        """Return the names of the assets in `asset`, and each row's index into them."""
        is_first_row = np.diff(asset, prepend=-1) != 0
        return [self.assets[i] for i in asset[is_first_row]], np.cumsum(is_first_row) - 1

    def _record_label_changes(self, block: Block, label: Ints) -> None:
        if self._loader.options.label is not None:
            for row in np.union1d(np.flatnonzero(np.diff(label)) + 1, block.first_rows):
                times, labels = self._label_changes[self.assets[block.asset[row]]]
                if label[row] != labels[-1]:
                    times.append(block.time[row])
                    labels.append(label[row])

    def look_up_labels(self, readings: Readings) -> Ints:
        """Return the label in effect at the time of each reading aligned from `iter_samples`."""
        row_labels = np.full(len(readings.time), UNLABELLED)
        for index, asset in enumerate(readings.assets):
            if asset in self._label_changes:
                times, labels = self._label_changes[asset]
                rows = readings.asset == index
                row_labels[rows] = np.array(labels)[
                    np.searchsorted(times, readings.time[rows], "right") - 1
                ]
        return row_labels


def _is_counter(settings: Asset, signal: str) -> bool:
    declared = settings.signals.get(signal)
    return (
        declared is not None and declared.type == "counter" and signal != settings.reading.trigger
    )


def _convert_counters_to_rates(
    block: Block, is_counter: Bools, rates: dict[tuple[int, int], CounterRate]
) -> None:
    for start, end in zip(block.first_rows, block.last_rows + 1, strict=True):
        asset = block.asset[start]
        for signal in np.flatnonzero(is_counter[asset]).tolist():
            column = block.values[start:end, signal]
            is_valid = np.isfinite(column)
            counts, times = column[is_valid].tolist(), block.time[start:end][is_valid].tolist()
            column[is_valid] = list(
                map(rates[asset, signal].update_rate, counts, times, strict=True)
            )


def _fill_empty_cells(block: Block, is_sparse: Bools, last_values: Floats) -> Bools:
    """Forward-fill empty cells of sparse signals and set others to NaN. Return the fill mask."""
    is_empty: Bools = block.values == EMPTY
    is_held = np.zeros_like(is_empty)
    for signal in np.flatnonzero(is_sparse.any(axis=0)):
        column = block.values[:, signal]
        previous_values = block.get_previous_values(
            column, ~is_empty[:, signal], last_values[signal]
        )
        is_held[:, signal] = (
            is_empty[:, signal] & is_sparse[block.asset, signal] & ~np.isnan(previous_values)
        )
        column[is_held[:, signal]] = previous_values[is_held[:, signal]]
    block.values[is_empty & ~is_held] = np.nan
    return is_held
