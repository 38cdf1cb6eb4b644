"""Parsed rows in a temporary file, so that input of any size can be reread, reversed or sorted."""

import tempfile
from collections.abc import Iterator

import numpy as np

from ocsvm_monitor.ingest.samples import Floats

TIME_COLUMN, ASSET_COLUMN = 0, 1
"""The first two columns of every row."""
WINDOW_CELLS = 1_000_000
INDEX_ENTRIES_PER_WINDOW = 1024


class Spool:
    def __init__(self, column_count: int) -> None:
        self.column_count = column_count
        self.row_count = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        self._chunks: list[tuple[int, int]] = []
        self._time_indexes: list[Floats] = []
        self._index_stride = max(WINDOW_CELLS // column_count // INDEX_ENTRIES_PER_WINDOW, 1)

    def close(self) -> None:
        self._file.close()

    def append(self, rows: Floats) -> None:
        if len(rows):
            self._write_rows(self.row_count, rows)
            self._chunks.append((self.row_count, self.row_count + len(rows)))
            self.row_count += len(rows)

    def reverse(self) -> None:
        for start, end in self._chunks:
            self._write_rows(start, self._read_rows(start, end)[::-1])
        self._chunks.reverse()

    def sort(self) -> None:
        """Sort each chunk and build its sparse time index, for the merge in `iter_windows`."""
        for start, end in self._chunks:
            rows = _sort_by_time(self._read_rows(start, end))
            self._write_rows(start, rows)
            self._time_indexes.append(rows[:: self._index_stride, TIME_COLUMN].copy())

    def iter_windows(self) -> Iterator[Floats]:
        """Yield all rows in their current order. After `sort`, no timestamp spans two windows."""
        if not self._time_indexes:
            yield from (self._read_rows(start, end) for start, end in self._chunks)
            return
        end_times = np.sort(np.concatenate(self._time_indexes))[
            INDEX_ENTRIES_PER_WINDOW::INDEX_ENTRIES_PER_WINDOW
        ]
        cursors = [start for start, _ in self._chunks]
        for end_time in (*np.unique(end_times), np.inf):
            parts = []
            for i, (start, end) in enumerate(self._chunks):
                read_end = start + self._index_stride * int(
                    np.searchsorted(self._time_indexes[i], end_time)
                )
                if read_end > cursors[i]:
                    rows = self._read_rows(cursors[i], min(read_end, end))
                    parts.append(rows[: np.searchsorted(rows[:, TIME_COLUMN], end_time)])
                    cursors[i] += len(parts[-1])
            if any(len(part) for part in parts):
                yield _sort_by_time(np.concatenate(parts))

    def _write_rows(self, start: int, rows: Floats) -> None:
        self._file.seek(start * self.column_count * 8)
        self._file.write(np.ascontiguousarray(rows).data)

    def _read_rows(self, start: int, end: int) -> Floats:
        rows = np.empty((end - start, self.column_count))
        self._file.seek(start * self.column_count * 8)
        self._file.readinto(rows.data)
        return rows


def _sort_by_time(rows: Floats) -> Floats:
    return rows[np.argsort(rows[:, TIME_COLUMN], kind="stable")]
