"""Spooled rows in time order, as blocks with one column per signal, grouped by asset."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ocsvm_monitor.history.cells import EMPTY
from ocsvm_monitor.history.loader import FIRST_SIGNAL_COLUMN, SIGNAL_COLUMN, VALUE_COLUMN
from ocsvm_monitor.history.spool import ASSET_COLUMN, TIME_COLUMN, WINDOW_CELLS
from ocsvm_monitor.ingest.samples import Bools, Floats, Ints

MIN_CLOCK_STEP_SECONDS, MAX_CLOCK_STEP_SECONDS = 1500.0, 7500.0
"""A backward step in this range counts as a clock adjustment, not as rows out of order."""
MIN_ROWS_PER_CLOCK_STEP = 100


@dataclass(frozen=True)
class Block:
    time: Floats
    asset: Ints
    values: Floats
    original_index: Ints
    """Per row, its index in the block before grouping by asset."""
    first_rows: Ints
    """The index of each asset's first row."""

    @classmethod
    def group_by_asset(cls, time: Floats, asset: Ints, values: Floats) -> Block:
        original_index = np.arange(len(time))
        if (np.diff(asset) < 0).any():
            original_index = np.argsort(asset, kind="stable")
            time = time[original_index]
            asset = asset[original_index]
            values = values[original_index]
        return cls(time, asset, values, original_index, np.flatnonzero(np.diff(asset, prepend=-1)))

    @property
    def last_rows(self) -> Ints:
        """The index of each asset's last row."""
        return np.append(self.first_rows[1:] - 1, len(self.time) - 1)

    def get_previous_values(
        self, column: Floats, is_valid: Bools, carried_values: Floats
    ) -> Floats:
        """Per row, the latest earlier value of the same asset for which `is_valid` is true.

        `carried_values` has one value per asset from earlier blocks, and is updated in place.
        """
        rows = np.arange(len(column))
        latest_row = np.maximum.accumulate(np.where(is_valid, rows, -1))
        previous_row = np.append(-1, latest_row[:-1])
        first_row = np.repeat(self.first_rows, self.last_rows - self.first_rows + 1)
        result = np.where(
            previous_row >= first_row, column[previous_row], carried_values[self.asset]
        )
        last_valid_row = latest_row[self.last_rows]
        last_valid_row = last_valid_row[last_valid_row >= self.first_rows]
        carried_values[self.asset[last_valid_row]] = column[last_valid_row]
        return result


def build_wide_block(rows: Floats) -> Block:
    return Block.group_by_asset(
        rows[:, TIME_COLUMN].copy(),
        rows[:, ASSET_COLUMN].astype(np.intp),
        rows[:, FIRST_SIGNAL_COLUMN:],
    )


def iter_long_blocks(rows: Floats, signal_count: int) -> Iterator[Block]:
    """Pivot samples with the same asset and time into one row. `rows` must be sorted by time."""
    rows = rows[np.lexsort((rows[:, ASSET_COLUMN], rows[:, TIME_COLUMN]))]
    is_row_start = np.append(
        True, (np.diff(rows[:, [TIME_COLUMN, ASSET_COLUMN]], axis=0) != 0).any(axis=1)
    )
    starts, row_index = np.flatnonzero(is_row_start), np.cumsum(is_row_start) - 1
    for start, end in pairwise([*starts[:: max(WINDOW_CELLS // signal_count, 1)], len(rows)]):
        samples, block_row = rows[start:end], row_index[start:end] - row_index[start]
        values = np.full((block_row[-1] + 1, signal_count), EMPTY)
        values[block_row, samples[:, SIGNAL_COLUMN].astype(np.intp)] = samples[:, VALUE_COLUMN]
        first_samples = samples[is_row_start[start:end]]
        yield Block.group_by_asset(
            first_samples[:, TIME_COLUMN], first_samples[:, ASSET_COLUMN].astype(np.intp), values
        )


def count_conflicts(rows: Floats, signal_count: int) -> Ints:
    """Per signal, count long rows whose asset and time also occur with another value."""
    rows = rows[~np.isnan(rows[:, VALUE_COLUMN])]
    rows = np.unique(rows, axis=0)
    is_conflict = (np.diff(rows[:, :VALUE_COLUMN], axis=0) == 0).all(axis=1)
    return np.bincount(rows[1:][is_conflict, SIGNAL_COLUMN].astype(np.intp), minlength=signal_count)


class TimeOrder:
    """Counts forward and backward time steps per asset, to infer the row order of a wide file."""

    def __init__(self, asset_count: int) -> None:
        self._latest_times = np.full(asset_count, np.nan)
        self._step_counts = {1: 0, -1: 0}
        self._clock_step_counts = {1: 0, -1: 0}

    def add_rows(self, rows: Floats) -> None:
        block = Block.group_by_asset(
            rows[:, TIME_COLUMN], rows[:, ASSET_COLUMN].astype(np.intp), rows[:, :0]
        )
        steps = block.time - block.get_previous_values(
            block.time, np.ones(len(rows), bool), self._latest_times
        )
        for sign in (1, -1):
            sizes = sign * steps
            self._step_counts[sign] += int((sizes > 0).sum())
            is_clock_step = (sizes > MIN_CLOCK_STEP_SECONDS) & (sizes < MAX_CLOCK_STEP_SECONDS)
            self._clock_step_counts[sign] += int(is_clock_step.sum())

    @property
    def is_descending(self) -> bool:
        return self._step_counts[-1] > self._step_counts[1]

    @property
    def backward_step_count(self) -> int:
        return min(self._step_counts.values())

    @property
    def is_unordered(self) -> bool:
        """Whether the backward steps cannot be explained by occasional clock adjustments."""
        clock_step_count = self._clock_step_counts[1 if self.is_descending else -1]
        forward_step_count = max(self._step_counts.values())
        is_rare = self.backward_step_count * MIN_ROWS_PER_CLOCK_STEP <= forward_step_count
        return not (is_rare and clock_step_count == self.backward_step_count)
