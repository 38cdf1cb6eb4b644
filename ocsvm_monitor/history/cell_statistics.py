"""Per-signal cell statistics, used to interpret empty cells and sentinel values such as 32767."""

import numpy as np

from ocsvm_monitor.history.blocks import Block
from ocsvm_monitor.history.cells import EMPTY
from ocsvm_monitor.ingest.samples import Bools, Floats

SENTINELS = np.array(
    [
        *(-999, -999.25, -999.9, -999.99, 9999, -9999, 9999.9, -9999.9, 99999, -99999, 999999),
        *(-999999, 2**15 - 1, 1 - 2**15, -(2**15), 2**16 - 1, 2**31 - 1, -(2**31), 2**32 - 1),
    ]
)
SENTINEL_MAGNITUDE = 1e30
"""A value of at least this magnitude is always a sentinel for a missing value."""
MIN_SPARSE_FRACTION = 0.2
"""If at least this fraction of a signal's values precede an empty cell, empty means unchanged."""
MIN_SYNCHRONOUS_FRACTION = 0.75
"""A long file needs no alignment if each asset has a signal in this fraction of its rows."""


class CellStatistics:
    """`number_counts` and `invalid_counts` have the shape (assets, signals)."""

    def __init__(self, asset_count: int, signal_count: int) -> None:
        self.row_counts = np.zeros(asset_count, np.int64)
        self.number_counts, self.invalid_counts, self._pair_counts, self._gap_counts = np.zeros(
            (4, asset_count, signal_count), int
        )
        self.minimum, self.maximum = np.full(signal_count, np.inf), np.full(signal_count, -np.inf)
        self.first_time, self.last_time = np.inf, -np.inf
        self.time_digits = 0
        """The fractional digits needed to format the timestamps: 0, 3 or 6."""
        self.repeated_time_count = 0
        self._repeated_value_count = 0
        self._candidate_counts: dict[tuple[int, float], int] = {}

    def add_block(self, block: Block) -> None:
        # Transposed, because reductions are much faster along a few long, contiguous rows.
        values, assets = np.ascontiguousarray(block.values.T), block.asset[block.first_rows]
        self.row_counts[assets] += block.last_rows - block.first_rows + 1
        self.first_time = min(self.first_time, block.time.min())
        self.last_time = max(self.last_time, block.time.max())
        self.repeated_time_count += int(
            ((np.diff(block.time) == 0) & (np.diff(block.asset) == 0)).sum()
        )
        microseconds = (block.time * 1e6).round().astype(np.int64)
        while (microseconds % 10 ** (6 - self.time_digits)).any():
            self.time_digits += 3
        is_number, is_empty = np.isfinite(values), values == EMPTY
        has_next_row = ~is_empty
        has_next_row[:, block.last_rows] = False
        for counts, mask in (
            (self.number_counts, is_number),
            (self.invalid_counts, ~(is_number | is_empty)),
            (self._pair_counts, has_next_row),
            (self._gap_counts, has_next_row & np.roll(is_empty, -1, axis=1)),
        ):
            if mask.any():
                counts[assets] += np.add.reduceat(mask, block.first_rows, axis=1, dtype=np.int32).T
        is_repeated = (values == np.roll(values, -1, axis=1)) & has_next_row
        self._repeated_value_count += int(np.count_nonzero(is_repeated[1:]))
        for signal in np.flatnonzero(is_number.any(axis=1)):
            self._update_range(int(signal), values[signal][is_number[signal]])

    def _update_range(self, signal: int, numbers: Floats) -> None:
        if np.abs(numbers).max() >= np.abs(SENTINELS).min():
            is_candidate = np.isin(numbers, SENTINELS) | (np.abs(numbers) >= SENTINEL_MAGNITUDE)
            candidates = numbers[is_candidate].clip(-SENTINEL_MAGNITUDE, SENTINEL_MAGNITUDE)
            for value, count in zip(*np.unique(candidates, return_counts=True), strict=True):
                self._candidate_counts[signal, value] = self._candidate_counts.get(
                    (signal, value), 0
                ) + int(count)
            numbers = numbers[~is_candidate]
        self.minimum[signal] = numbers.min(initial=self.minimum[signal])
        self.maximum[signal] = numbers.max(initial=self.maximum[signal])

    def find_sentinels(self) -> dict[tuple[int, float], int]:
        """Count sentinels by (signal, value).

        A candidate counts only if it is far outside the range of the signal's other values.
        """
        span = self.maximum - self.minimum
        return {
            (signal, value): count
            for (signal, value), count in self._candidate_counts.items()
            if abs(value) == SENTINEL_MAGNITUDE
            or span[signal] < 0
            or not self.minimum[signal] - span[signal]
            <= value
            <= self.maximum[signal] + span[signal]
        }

    def compute_sparse_mask(self) -> Bools:
        """Per asset and signal, whether an empty cell means unchanged rather than missing."""
        is_sparse: Bools = self._gap_counts >= np.maximum(
            MIN_SPARSE_FRACTION * self._pair_counts, 1
        )
        # In a change-only export, even a fast signal has empty cells while its machine is stopped.
        is_change_only = (
            is_sparse[:, 1:].any() and 1000 * self._repeated_value_count <= self.number_counts.sum()
        )
        return self._gap_counts > 0 if is_change_only else is_sparse

    def is_synchronous(self) -> bool:
        return bool(
            self.number_counts[:, 1:].max(axis=1).sum()
            >= MIN_SYNCHRONOUS_FRACTION * self.row_counts.sum()
        )
