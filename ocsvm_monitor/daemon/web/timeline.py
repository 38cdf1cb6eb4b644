"""Each asset's severity over time, in a fixed amount of memory, for the status page.

Each time slot keeps its maximum severity, so downsampling loses no spike.
"""

import threading
from typing import NamedTuple

import numpy as np

from ocsvm_monitor.engine.views import Scores
from ocsvm_monitor.ingest.samples import Floats, Ints

SLOT_COUNT = 180
SLOT_SECONDS = {"15m": 5.0, "3h": 60.0, "24h": 480.0, "30d": 14400.0}
"""The width of a slot in each span that the page offers."""

MAX_PENDING_BATCHES = 100
MAX_PENDING_ROWS = 20_000
"""Scores are buffered up to this many batches or rows, since fewer, larger updates cost less."""

_EMPTY = -1.0
_MAX_SEVERITY = float(np.finfo(np.float32).max)


class Trace(NamedTuple):
    start: float
    step: float
    severity: list[float | None]
    """The maximum of each slot from `start` on, or None if no reading was scored."""


class _RingBuffers:
    """One span's ring buffer for each asset. A slot's index is its number modulo SLOT_COUNT."""

    def __init__(self, slot_seconds: float) -> None:
        self.slot_seconds = slot_seconds
        self.peaks = np.empty((0, SLOT_COUNT), np.float32)
        self.head_slots = np.empty(0, np.int64)

    def reset_row(self, row: int) -> None:
        if row == len(self.head_slots):
            size = row + max(16, row // 4)
            self.peaks = np.resize(self.peaks, (size, SLOT_COUNT))
            self.head_slots = np.resize(self.head_slots, size)
        self.peaks[row] = _EMPTY

    def add_severities(self, rows: Ints, time: Floats, severity: Floats) -> None:
        slots = (time // self.slot_seconds).astype(np.int64)
        # Follow the last reading received, not the highest timestamp, to recover from a bad clock.
        updated_rows, last_indices = np.unique(rows[::-1], return_index=True)
        newest = slots[::-1][last_indices]
        is_moved = newest != self.head_slots[updated_rows]
        self._move_heads(updated_rows[is_moved], newest[is_moved])
        age = self.head_slots[rows] - slots
        is_kept = (age >= 0) & (age < SLOT_COUNT)
        flat_indices = rows[is_kept] * SLOT_COUNT + slots[is_kept] % SLOT_COUNT
        np.maximum.at(self.peaks.reshape(-1), flat_indices, severity[is_kept].astype(np.float32))

    def _move_heads(self, rows: Ints, newest: Ints) -> None:
        """Moves the heads of `rows` to `newest`, and clears the entries that are reused."""
        counts = np.minimum(np.abs(newest - self.head_slots[rows]), SLOT_COUNT).astype(np.intp)
        first_slot = np.minimum(newest, self.head_slots[rows]) + 1
        offsets = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        self.peaks[
            np.repeat(rows, counts), (np.repeat(first_slot, counts) + offsets) % SLOT_COUNT
        ] = _EMPTY
        self.head_slots[rows] = newest

    def get_trace(self, row: int) -> Trace:
        first_slot = int(self.head_slots[row]) - SLOT_COUNT + 1
        peaks = np.roll(self.peaks[row], -first_slot).tolist()
        severity = [None if peak == _EMPTY else float(f"{peak:.4g}") for peak in peaks]
        return Trace(first_slot * self.slot_seconds, self.slot_seconds, severity)


class Timeline:
    """Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rows: dict[str, int] = {}
        self._free_rows: list[int] = []
        self._spans = {
            span: _RingBuffers(slot_seconds) for span, slot_seconds in SLOT_SECONDS.items()
        }
        self._pending: list[tuple[Ints, Floats, Floats]] = []
        self._pending_row_count = 0

    def add_scores(self, scores: Scores) -> None:
        with self._lock:
            try:
                rows = list(map(self._rows.__getitem__, scores.names))
            except KeyError:
                rows = [self._get_or_allocate_row(name) for name in scores.names]
            reading_rows = np.fromiter(rows, np.intp, len(rows))[scores.asset]
            self._pending.append((reading_rows, scores.time, scores.severity))
            self._pending_row_count += len(scores.asset)
            if (
                len(self._pending) >= MAX_PENDING_BATCHES
                or self._pending_row_count >= MAX_PENDING_ROWS
            ):
                self._flush_pending()

    def remove_asset(self, name: str) -> None:
        with self._lock:
            self._release_row(name)

    def rename_asset(self, old_name: str, new_name: str) -> None:
        with self._lock:
            if old_name in self._rows and old_name != new_name:
                self._release_row(new_name)
                self._rows[new_name] = self._rows.pop(old_name)

    def get_traces(self, name: str) -> dict[str, Trace]:
        """Returns each span's slots up to the asset's last scored reading. Empty without one."""
        with self._lock:
            self._flush_pending()
            if (row := self._rows.get(name)) is None:
                return {}
            traces = {span: rings.get_trace(row) for span, rings in self._spans.items()}
        return {span: trace for span, trace in traces.items() if trace.severity[-1] is not None}

    def _get_or_allocate_row(self, name: str) -> int:
        if name not in self._rows:
            row = self._free_rows.pop() if self._free_rows else len(self._rows)
            for rings in self._spans.values():
                rings.reset_row(row)
                rings.head_slots[row] = 0
            self._rows[name] = row
        return self._rows[name]

    def _release_row(self, name: str) -> None:
        if name in self._rows:
            self._flush_pending()
            self._free_rows.append(self._rows.pop(name))

    def _flush_pending(self) -> None:
        if not self._pending:
            return
        rows, time, severity = map(np.concatenate, zip(*self._pending, strict=True))
        self._pending, self._pending_row_count = [], 0
        is_scored = ~np.isnan(severity) & np.isfinite(time)
        rows = rows[is_scored]
        time = time[is_scored]
        severity = severity[is_scored].clip(0, _MAX_SEVERITY)
        for rings in self._spans.values():
            rings.add_severities(rows, time, severity)
