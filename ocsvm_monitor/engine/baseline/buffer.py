"""Buffers readings, so that each baseline is updated in batches."""

from collections.abc import Callable

import numpy as np

from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import StructOfArrays

BUFFER_DEPTHS = (480, 240, 120)  # readings per asset; a flush costs the same for any of them
MAX_BUFFERED_VALUES = 2**19  # per table; a larger table uses the next depth
FLUSH_STAGGER_READINGS = 16  # spreads the flushes of assets with equal periods over iterations


def choose_depth(asset_count: int, width: int) -> int:
    return next(
        (
            depth
            for depth in BUFFER_DEPTHS
            if asset_count * depth * (width + 2) <= MAX_BUFFERED_VALUES
        ),
        BUFFER_DEPTHS[-1],
    )


class BaselineBuffer(StructOfArrays):
    rows: Array  # depth x (d + 2): values, time, interval
    row_count: Array

    @classmethod
    def create(cls, width: int, depth: int) -> BaselineBuffer:
        return cls(np.zeros((depth, width + 2)), np.array(0))

    def add_rows(
        self, slot: Array, entries: Array, rows: Segments, on_overflow: Callable[[int, Array], None]
    ) -> None:
        """Appends to a stacked buffer. `on_overflow` gets the new rows of each full slot.

        It must flush the slot's buffered rows before those.
        """
        slots = slot[rows.first]
        row_counts = self.row_count[slots]
        index = row_counts[rows.segment_of_row] + rows.position
        row_counts += rows.lengths
        is_full = row_counts >= self.rows.shape[1] - slots % FLUSH_STAGGER_READINGS
        if np.count_nonzero(is_full):
            for segment in np.flatnonzero(is_full):
                on_overflow(int(slots[segment]), entries[rows.get_slice(segment)])
            has_room, row_counts[is_full] = ~is_full[rows.segment_of_row], 0
            slot, index, entries = slot[has_room], index[has_room], entries[has_room]
        self.rows[slot, index], self.row_count[slots] = entries, row_counts
