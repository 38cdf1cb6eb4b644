"""Distinguishes a signal dropout from a signal that is reported only on change.

Gaps are counted in the asset's readings, so an outage of the whole asset is not a dropout.
"""

import math
from collections.abc import Sequence

import msgspec

from ocsvm_monitor.alignment.layout import get_columns

# Samples needed before a signal's gap statistics are used.
MIN_SAMPLE_COUNT = 10
# A dropout is detected after this multiple of the longest gap, for a signal known to be polled.
POLLED_TIMEOUT_FACTOR = 5
# The same for a signal that has only been observed to be periodic.
PERIODIC_TIMEOUT_FACTOR = 20
# The same for an irregular signal with fewer than LARGE_SAMPLE_COUNT samples, such as a setpoint.
SPARSE_TIMEOUT_FACTOR = 100
# From this sample count on, the longest gap is an outlier, and the second longest is used instead.
MIN_ROBUST_SAMPLE_COUNT = 50
# No timeout is shorter than this multiple of the longest gap.
MIN_TIMEOUT_FACTOR = 2
# Unless it recurs, the longest gap is at least halved after this multiple of its length.
GAP_RETENTION_FACTOR = 100
# A signal is periodic while its longest gap is at most MAX_GAP_RATIO times its mean gap plus
# GAP_TOLERANCE_READINGS. The ratio is higher for large samples, where random arrivals have longer
# gaps than a periodic signal that lost some messages.
MAX_GAP_RATIO = 1.25
GAP_TOLERANCE_READINGS = 2
LARGE_SAMPLE_COUNT = 200
LARGE_SAMPLE_MAX_GAP_RATIO = 3
# A single dropout is a fault. From this count on, dropouts are included in the gap statistics.
MIN_RECURRING_DROPOUTS = 2


class GapStatistics(msgspec.Struct, array_like=True, gc=False):
    first_reading: int
    """The asset's reading count when the signal first appeared."""
    missed_count: int = 0
    max_gap_readings: int = 1
    gap_seconds: float = 0.0
    """The duration of the latest gap, limited to twice the previous value."""
    dropout_count: int = 0
    last_reading: int = 0
    """While the signal is absent: the last reading that contained it, and that reading's time."""
    last_time: float = 0.0
    second_gap_readings: int = 1
    expiry_reading: int = 0
    """When `max_gap_readings` expires. 0 if unset, as in state saved by an older version."""

    def expire_gaps(self, reading: int) -> None:
        if not self.expiry_reading:
            self.second_gap_readings = self.max_gap_readings
            self.expiry_reading = reading + GAP_RETENTION_FACTOR * self.max_gap_readings
        while self.max_gap_readings > 1 and reading > self.expiry_reading:
            self.max_gap_readings = min(self.second_gap_readings, self.max_gap_readings // 2)
            self.second_gap_readings = (self.max_gap_readings + 1) // 2
            self.expiry_reading += GAP_RETENTION_FACTOR * self.max_gap_readings


class DropoutDetector(msgspec.Struct, array_like=True):
    """The state of one asset's signals as masks, and the gap statistics of each signal."""

    reading_count: int = 0
    time: float = 0.0
    gap_statistics: list[GapStatistics] = []
    absent_mask: int = 0
    dropout_mask: int = 0
    on_change_mask: int = 0
    """Signals whose values the protocol guarantees to be valid until the next sample."""
    unchanged_once_mask: int = 0
    polled_mask: int = 0
    """Signals that are sent even when their value has not changed."""
    next_check_reading: float = math.inf

    def widen(self, signal_count: int) -> None:
        self.gap_statistics += [
            GapStatistics(self.reading_count)
            for _ in range(signal_count - len(self.gap_statistics))
        ]

    def record_unchanged(self, mask: int) -> None:
        # One repeat is not enough: publishers resend all values when they reconnect.
        self.polled_mask |= self.unchanged_once_mask & mask
        self.unchanged_once_mask |= mask

    def record_reading(
        self, absent_mask: int, time: float, values: Sequence[float], state_mask: int
    ) -> int:
        """Returns the mask of the dropouts that are detected at this reading.

        `state_mask` marks signals that are expected to be constant for long periods.
        """
        self.reading_count += 1
        if absent_mask != self.absent_mask:
            for column in get_columns(absent_mask ^ self.absent_mask):
                stats = self.gap_statistics[column]
                if absent_mask >> column & 1:
                    stats.last_reading, stats.last_time = self.reading_count - 1, self.time
                    if stats.last_reading >= stats.expiry_reading:
                        stats.expire_gaps(stats.last_reading)
                    # A lower bound on the deadline. Most signals return long before it.
                    earliest_deadline = (
                        stats.last_reading + POLLED_TIMEOUT_FACTOR * stats.second_gap_readings
                    )
                    if earliest_deadline < self.next_check_reading:
                        self.next_check_reading = earliest_deadline
                else:
                    self._record_gap(stats, time, self.dropout_mask >> column & 1)
            self.absent_mask = absent_mask
            self.dropout_mask &= absent_mask
        self.time = time
        if self.reading_count >= self.next_check_reading:
            return self._detect_dropouts(values, state_mask)
        return 0

    def has_periodic(self, mask: int, *, require_all: bool = False) -> bool:
        """Whether any signal in `mask` is periodic or, with `require_all`, every one."""
        periodic = (self._estimate_timeout(column)[1] for column in get_columns(mask))
        return all(periodic) if require_all else any(periodic)

    def get_value_age(self, column: int) -> float:
        """Seconds from the signal's last sample to the last reading. NaN if it has no sample."""
        if not self.absent_mask >> column & 1:
            return 0.0
        stats = self.gap_statistics[column]
        return self.time - stats.last_time if stats.last_reading > stats.first_reading else math.nan

    def _record_gap(self, stats: GapStatistics, time: float, was_dropout: int) -> None:
        gap_readings = self.reading_count - stats.last_reading
        if was_dropout:
            stats.dropout_count += 1
            if stats.dropout_count < MIN_RECURRING_DROPOUTS:
                stats.first_reading += gap_readings - 1
                return
        stats.missed_count += gap_readings - 1
        if gap_readings >= stats.max_gap_readings:
            stats.second_gap_readings, stats.max_gap_readings = stats.max_gap_readings, gap_readings
        elif gap_readings > stats.second_gap_readings:
            stats.second_gap_readings = gap_readings
        if MIN_TIMEOUT_FACTOR * gap_readings >= stats.max_gap_readings:
            stats.expiry_reading = (
                self.reading_count + GAP_RETENTION_FACTOR * stats.max_gap_readings
            )
        # Limit the growth, so that a gap that contains an outage does not set the timeout.
        gap_seconds, max_seconds = time - stats.last_time, 2 * stats.gap_seconds
        stats.gap_seconds = (
            max_seconds if max_seconds and max_seconds < gap_seconds else gap_seconds
        )

    def _estimate_timeout(self, column: int) -> tuple[float, bool]:
        """The dropout timeout in readings, and whether the signal is periodic."""
        stats = self.gap_statistics[column]
        last_reading = stats.last_reading if self.absent_mask >> column & 1 else self.reading_count
        span_readings = last_reading - stats.first_reading
        sample_count = span_readings - stats.missed_count
        if sample_count < MIN_SAMPLE_COUNT or self.on_change_mask >> column & 1:
            return math.inf, False
        stats.expire_gaps(last_reading)
        is_robust = sample_count >= MIN_ROBUST_SAMPLE_COUNT
        gap_readings = stats.second_gap_readings if is_robust else stats.max_gap_readings
        if self.polled_mask >> column & 1:
            return POLLED_TIMEOUT_FACTOR * gap_readings, True
        is_large = sample_count >= LARGE_SAMPLE_COUNT
        ratio = LARGE_SAMPLE_MAX_GAP_RATIO if is_large else MAX_GAP_RATIO
        if gap_readings <= ratio * span_readings / sample_count + GAP_TOLERANCE_READINGS:
            return PERIODIC_TIMEOUT_FACTOR * gap_readings, True
        factor = PERIODIC_TIMEOUT_FACTOR if is_large else SPARSE_TIMEOUT_FACTOR
        return factor * stats.max_gap_readings, False

    def _get_deadline(self, column: int, values: Sequence[float], state_mask: int) -> float:
        # A signal whose last value is exactly zero indicates a stopped machine, not a dropout.
        if not self.polled_mask >> column & 1 and (values[column] == 0 or state_mask >> column & 1):
            return math.inf
        stats = self.gap_statistics[column]
        timeout_readings, _ = self._estimate_timeout(column)
        return stats.last_reading + max(
            timeout_readings, MIN_TIMEOUT_FACTOR * stats.max_gap_readings
        )

    def _detect_dropouts(self, values: Sequence[float], state_mask: int) -> int:
        detected_mask = 0
        self.next_check_reading = math.inf
        for column in get_columns(self.absent_mask & ~self.dropout_mask):
            stats = self.gap_statistics[column]
            deadline = self._get_deadline(column, values, state_mask)
            # Fast signals can produce many readings in a short time, so check elapsed time too.
            if (
                self.reading_count >= deadline
                and self.time - stats.last_time >= 3 * stats.gap_seconds
            ):
                detected_mask |= 1 << column
            else:
                self.next_check_reading = min(self.next_check_reading, deadline)
        self.dropout_mask |= detected_mask
        return detected_mask
