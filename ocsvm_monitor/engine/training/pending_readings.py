"""Readings that wait for their asset's first fit.

When all assets finish learning at once, the last one waits for every other fit. Its readings are
therefore appended to one structured array, which has no memory overhead per reading.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import pad_array

MAX_BYTES = 12 << 20  # per asset


def create_records(time: Array, tag: Array, values: Array, held: Array | None) -> Array:
    """Returns a structured array with one record per reading."""
    shape = values.shape[1:]
    fields = [("time", "f8"), ("tag", "i8"), ("values", "f8", shape), ("held", "?", shape)]
    records = np.zeros(len(time), fields)
    records["time"], records["tag"], records["values"] = time, tag, values
    if held is not None:
        records["held"] = held
    return records


@dataclass(slots=True)
class _Block:
    """Consecutive readings with the same `signal_count` and table `width`."""

    signal_count: int
    width: int
    records: Array
    row_count: int = 0

    def append_records(self, records: Array) -> None:
        start, end = self.row_count, self.row_count + len(records)
        if end > len(self.records):
            self.records = pad_array(self.records, (end + end // 8,))
        self.records[start:end], self.row_count = records, end


class PendingReadingQueue:
    def __init__(self) -> None:
        # An asset may gain signals while it waits, and move to a table of another width.
        self._blocks: list[_Block] = []
        self._byte_count = 0

    @property
    def is_full(self) -> bool:
        return self._byte_count > MAX_BYTES

    def append_records(self, records: Array, signal_count: int, width: int) -> None:
        blocks = self._blocks
        if not blocks or (blocks[-1].signal_count, blocks[-1].width) != (signal_count, width):
            blocks.append(_Block(signal_count, width, np.empty(0, records.dtype)))
        blocks[-1].append_records(records)
        self._byte_count += records.nbytes

    def __iter__(self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yields time, values, held and tag, with the columns that the asset had at that time."""
        for block in self._blocks:
            records, count = block.records[: block.row_count], block.signal_count
            values, held = records["values"][:, :count], records["held"][:, :count]
            yield records["time"].copy(), values.copy(), held.copy(), records["tag"].copy()
