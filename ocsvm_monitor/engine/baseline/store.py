"""An asset's training data: weeks of timestamped readings, in a bounded number of rows.

A full baseline is downsampled to points and runs. A point is the first reading of a time slot, and
samples the distribution. A run is the first consecutive readings of a much longer slot, and samples
the dynamics. Slots double in length as time passes, so the retained rows do not depend on how the
readings were batched.
"""

import math

import numpy as np

from ocsvm_monitor.detection.protocol import TrainingSet
from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import pad_array

RUN_LENGTH = 32  # readings, not counting exact repeats
POINTS_PER_RUN = 64
MIN_RETAINED_ROWS = 200  # of each signal's healthy values, however old they are
_SLOT_UNIT_SECONDS = (math.sqrt(5) - 1) / 2  # irrational, to avoid aliasing with machine cycles
_MIN_ORIGIN_MAGNITUDE = 1e3  # smaller values are precise as float32 without an origin
_ALLOCATION_ROWS = 256  # buffers that keep changing size would fragment the heap


def get_row_type(width: int) -> np.dtype[np.void]:
    """`serial` counts non-repeated readings, modulo 2¹⁶. `withheld` has one bit per signal."""
    return np.dtype(
        [
            ("time", "<f8"),
            ("values", "<f4", (width,)),
            ("interval", "<f2"),
            ("serial", "<u2"),
            ("withheld", "u1", (-(-width // 8),)),
        ]
    )


class Baseline:
    """Times are seconds of running."""

    __slots__ = ("_buffer", "origin", "recent", "seen_count", "serial", "size", "slot_seconds")

    def __init__(self, width: int) -> None:
        self.origin = np.full(width, np.nan)
        """Subtracted before values become float32."""
        self.recent = np.zeros((0, width + 1))
        """The latest RUN_LENGTH non-repeated readings: the values, then the time."""
        self.seen_count = self.serial = self.size = 0
        self.slot_seconds = 0.0
        """0 while every reading is kept."""
        self._buffer: Array = np.zeros(0, get_row_type(width))

    @property
    def width(self) -> int:
        return len(self.origin)

    @property
    def rows(self) -> Array:
        return self._buffer[: self.size]

    def set_rows(self, rows: Array, start: int = 0) -> None:
        """Replaces the rows from `start` on."""
        self.size = start + len(rows)
        if self.size > len(self._buffer) or rows.dtype != self._buffer.dtype:
            buffer = np.empty(self.size + -self.size % _ALLOCATION_ROWS, rows.dtype)
            if start:
                buffer[:start] = self._buffer[:start]
            self._buffer = buffer
        self._buffer[start : self.size] = rows

    def add_readings(
        self, readings: Array, is_withheld: Array, capacity: int, window: float
    ) -> None:
        """`readings` has the values, then the time and the interval. `window` is in seconds."""
        values, time = readings[:, :-2], readings[:, -2]
        joined = np.concatenate([self.recent, readings[:, :-1]])
        previous_values = joined[len(self.recent) - 1 + np.arange(len(readings)), :-1]
        is_new = (
            (values != previous_values) & ~(np.isnan(values) & np.isnan(previous_values))
        ).any(axis=1)
        is_new[0] |= not len(self.recent)
        self.recent = np.concatenate([self.recent, readings[is_new, :-1]])[-RUN_LENGTH:].copy()
        serial = self.serial + is_new.cumsum()
        self.serial, self.seen_count = int(serial[-1]) % 2**16, self.seen_count + len(readings)

        self._drop_expired(time[-1] - window, capacity)
        stored, slot_seconds = self.rows["time"], self.slot_seconds
        if self.seen_count > capacity:
            span = time[-1] - (stored[0] if self.size else max(time[0], time[-1] - window))
            point_count = (capacity - 2 * _get_run_length(capacity)) / 1.5
            slot_seconds = _SLOT_UNIT_SECONDS * 2.0 ** math.ceil(
                math.log2(max(span, 1e-6) / point_count / _SLOT_UNIT_SECONDS)
            )
        start, is_kept = self.size, np.ones(len(readings), bool)
        if slot_seconds:
            run_seconds = slot_seconds * POINTS_PER_RUN
            start = int(stored.searchsorted(time[0] // run_seconds * run_seconds))
            start *= slot_seconds == self.slot_seconds
            is_kept = _select_rows(
                np.concatenate([stored[start:], time]),
                np.concatenate([self.rows["serial"][start:], serial % 2**16]),
                slot_seconds,
                _get_run_length(capacity),
            )
        self.slot_seconds, old_count = slot_seconds, self.size - start
        if not is_kept[:old_count].all():
            self.set_rows(self.rows[start:][is_kept[:old_count]], start)
        if (is_kept := is_kept[old_count:]).any():
            self._append_rows(readings[is_kept], serial[is_kept], is_withheld)

    def _append_rows(self, readings: Array, serial: Array, is_withheld: Array) -> None:
        values = readings[:, :-2]
        self._move_origin(values)
        rows = np.empty(len(readings), self._buffer.dtype)
        rows["time"], rows["interval"], rows["serial"] = (
            readings[:, -2],
            readings[:, -1],
            serial % 2**16,
        )
        rows["values"] = (values - self.origin).clip(-1e30, 1e30)
        rows["withheld"] = np.packbits(is_withheld)
        self.set_rows(rows, self.size)

    def _move_origin(self, values: Array) -> None:
        """Moves `origin` towards zero, so that a sentinel such as 2³² causes no precision loss."""
        if not self.origin.any():
            return
        magnitude = np.where(np.isnan(values), np.inf, np.abs(values))
        nearest = values[magnitude.argmin(axis=0), np.arange(self.width)]
        nearest = np.where(np.abs(nearest) < _MIN_ORIGIN_MAGNITUDE, 0, np.round(nearest))
        is_moved = np.isnan(self.origin) | (2 * np.abs(nearest) < np.abs(self.origin))
        if is_moved.any():
            origin = np.where(is_moved, nearest, self.origin)
            self.rows["values"] = (self.rows["values"] + (self.origin - origin)).clip(-1e30, 1e30)
            self.origin = origin

    def _drop_expired(self, oldest_time: float, capacity: int) -> None:
        """A signal that has been in alarm for weeks keeps its last healthy values."""
        expired_count = int(self.rows["time"].searchsorted(oldest_time))
        retained_count = min(MIN_RETAINED_ROWS, capacity // 2)
        if expired_count and self.rows["withheld"].any():
            healthy_counts = (~self._get_withheld())[::-1].cumsum(axis=0).min(axis=1)
            retained_count = int(healthy_counts.searchsorted(retained_count)) + 1
        if (expired_count := min(expired_count, self.size - retained_count)) > 0:
            self.set_rows(self.rows[expired_count:].copy())

    def set_withheld(
        self, columns: list[int], start: float, end: float, *, is_withheld: bool
    ) -> None:
        rows = self.rows[slice(*self.rows["time"].searchsorted([start, end]))]
        bits = np.packbits(np.isin(np.arange(self.width), columns))
        rows["withheld"] = rows["withheld"] | bits if is_withheld else rows["withheld"] & ~bits

    def keep_rows(self, is_kept: Array) -> None:
        self.set_rows(self.rows[is_kept])

    def erase_column(self, column: int) -> None:
        self.rows["values"][:, column] = self.recent[:, column] = np.nan

    def extend_columns(self, width: int) -> None:
        rows, added_count = np.zeros(self.size, get_row_type(width)), width - self.width
        for name in "time", "interval", "serial":
            rows[name] = self.rows[name]
        rows["values"] = pad_array(self.rows["values"], rows["values"].shape, np.nan)
        rows["withheld"] = pad_array(self.rows["withheld"], rows["withheld"].shape)
        self.recent = np.insert(self.recent, [self.width] * added_count, np.nan, axis=1)
        self.origin = pad_array(self.origin, (width,), np.nan)
        self.set_rows(rows)

    def get_training_set(self) -> TrainingSet:
        time, is_point = self.rows["time"].copy(), np.ones(self.size, bool)
        if self.slot_seconds:
            is_point = np.diff(time // self.slot_seconds, prepend=-np.inf) != 0
        is_adjacent = np.append(False, np.diff(self.rows["serial"]) <= 1)[: self.size]
        interval = self.rows["interval"].astype(np.float64)
        values = self.rows["values"] + self.origin
        is_adjacent &= np.isfinite(interval)
        return TrainingSet(time, interval, values, self._get_withheld(), is_point, is_adjacent)

    def _get_withheld(self) -> Array:
        return np.unpackbits(self.rows["withheld"], axis=1, count=self.width).view(bool)


def _get_run_length(capacity: int) -> int:
    return min(RUN_LENGTH, capacity // 8)


def _select_rows(time: Array, serial: Array, slot_seconds: float, run_length: int) -> Array:
    slots = time // slot_seconds
    is_point, is_new = (np.append(True, keys[1:] != keys[:-1]) for keys in (slots, serial))
    runs = Segments.from_keys(slots // POINTS_PER_RUN)
    rank = runs.accumulate_sum(
        (is_new | is_point).astype(np.intp), np.zeros(len(runs.first), np.intp)
    )
    return np.asarray(is_point | is_new & (rank <= run_length))
