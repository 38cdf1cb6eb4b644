"""Policies that decide when a reading is complete: per polling round, interval or trigger."""

import heapq
import math
from array import array
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Protocol

from ocsvm_monitor.alignment.layout import ColumnMapping
from ocsvm_monitor.alignment.partial_reading import PartialReading

# Samples within this window belong to one reading. It is slightly longer than the interval between
# two socket reads, which may split a round.
COALESCE_WINDOW_SECONDS = 0.075
# The time allowed for an expected sample to cross the network.
NETWORK_DELAY_SECONDS = 1.0
MAX_GAP_TIMEOUT_SECONDS = 10.0
# A gap of this fraction of the period separates two polling rounds.
ROUND_GAP_FRACTION = 0.6
# Rows that may be buffered behind a reading that still waits for a signal.
MAX_QUEUED_ROWS = 2048
# Consecutive readings that IntervalCompletion may emit from held values alone.
MAX_FORWARD_FILL_READINGS = 3600


class CompletionPolicy(Protocol):
    def add_row(
        self,
        mapping: ColumnMapping,
        time: float,
        row: bytes,
        arrival_time: float,
        has_timestamp: bool,
    ) -> None: ...

    def get_timeout(self) -> float | None:
        """Seconds from the last row, or from the last `expire`, until `expire` is due."""

    def expire(self) -> None: ...

    def flush(self) -> None: ...


class _ReorderBuffer:
    """Rows of later rounds that arrived before a sample of the current round, oldest first."""

    __slots__ = ("_count_by_mask", "_sequence_number", "mask", "rows")

    def __init__(self) -> None:
        self.rows: list[tuple[float, int, float, ColumnMapping, bytes]] = []
        self.mask = 0
        self._count_by_mask: dict[int, int] = {}
        self._sequence_number = 0

    def push(self, time: float, arrival_time: float, mapping: ColumnMapping, row: bytes) -> None:
        self._sequence_number += 1
        heapq.heappush(self.rows, (time, self._sequence_number, arrival_time, mapping, row))
        self._count_by_mask[mapping.mask] = self._count_by_mask.get(mapping.mask, 0) + 1
        self.mask |= mapping.mask

    def pop(self) -> None:
        mask = heapq.heappop(self.rows)[3].mask
        self._count_by_mask[mask] -= 1
        if not self._count_by_mask[mask]:
            del self._count_by_mask[mask]
            self.mask = reduce(or_, self._count_by_mask, 0)


class RoundCompletion:
    """Completes one reading per polling round.

    A round ends when it has every signal, when a signal repeats, or at a gap in time.
    """

    __slots__ = (
        "_has_stalled",
        "_has_timestamp",
        "_is_fragmented",
        "_partial",
        "_previous_round_masks",
        "_reorder_buffer",
        "_round_masks",
    )

    def __init__(self, partial: PartialReading, *, is_fragmented: bool) -> None:
        self._partial = partial
        # If signals arrive separately, their number is unknown until the first round ends.
        self._is_fragmented = is_fragmented
        self._has_timestamp = False
        self._reorder_buffer = _ReorderBuffer()
        # Row masks of the current round, and of the previous one if it was full and had no stall.
        self._round_masks: list[int] = []
        self._previous_round_masks: list[int] = []
        self._has_stalled = False

    def add_row(
        self,
        mapping: ColumnMapping,
        time: float,
        row: bytes,
        arrival_time: float,
        has_timestamp: bool,
    ) -> None:
        partial = self._partial
        self._has_timestamp = has_timestamp
        if self._reorder_buffer.mask and not has_timestamp:
            self._drain_buffer(math.inf)
        if partial.fresh_mask and (
            mapping.mask & self._reorder_buffer.mask or self._starts_next_round(mapping, time)
        ):
            if has_timestamp and (
                self._reorder_buffer.mask or self._get_pending_mask() & ~mapping.mask
            ):
                self._reorder_buffer.push(time, arrival_time, mapping, row)
                self._drain_buffer(arrival_time)
                return
            partial.complete(partial.time)
        self._write_row(mapping, time, row)
        if self._reorder_buffer.mask:
            self._drain_buffer(arrival_time)

    def get_timeout(self) -> float | None:
        partial = self._partial
        if not partial.fresh_mask:
            return None
        if self._reorder_buffer.mask:
            return NETWORK_DELAY_SECONDS
        if self._get_pending_mask():
            return max(self._get_gap_timeout(), NETWORK_DELAY_SECONDS)
        return COALESCE_WINDOW_SECONDS

    def expire(self) -> None:
        self.flush()

    def flush(self) -> None:
        self._drain_buffer(math.inf)
        if self._partial.fresh_mask:
            self._partial.complete(self._partial.time)

    def _write_row(self, mapping: ColumnMapping, time: float, row: bytes) -> None:
        partial = self._partial
        if not partial.fresh_mask:
            self._round_masks, self._has_stalled = [], False
        self._round_masks.append(mapping.mask)
        partial.write(mapping, time, row)
        if not partial.live_mask & ~partial.fresh_mask and not self._is_first_round():
            self._previous_round_masks = [] if self._has_stalled else self._round_masks
            partial.complete(partial.time)

    def _is_first_round(self) -> bool:
        return self._is_fragmented and not self._partial.dropout.reading_count

    def _get_pending_mask(self) -> int:
        partial = self._partial
        if self._is_first_round():
            return -1
        received_mask = partial.fresh_mask | partial.repeated_mask
        return partial.cadence.regular_mask & partial.live_mask & ~received_mask

    def _starts_next_round(self, mapping: ColumnMapping, time: float) -> bool:
        partial = self._partial
        if mapping.mask & partial.fresh_mask:
            return True
        if time <= partial.time or time - partial.time <= self._get_gap_timeout():
            return False
        # If the rows continue in the previous round's order, the gap was a delivery stall. Two
        # consecutive rounds with such a gap are not treated as stalls.
        masks = [*self._round_masks, mapping.mask]
        if (
            not self._has_timestamp
            and masks == self._previous_round_masks[: len(masks)]
            and self._get_pending_mask()
        ):
            self._has_stalled, self._previous_round_masks = True, []
            return False
        return True

    def _get_gap_timeout(self) -> float:
        """The longest gap, in seconds, between two samples of the current round."""
        partial = self._partial
        period_seconds = partial.cadence.period_seconds
        if not self._get_pending_mask():
            return COALESCE_WINDOW_SECONDS
        # In a burst, gaps between arrival times do not mark round boundaries.
        if not period_seconds or (
            period_seconds < COALESCE_WINDOW_SECONDS and not self._has_timestamp
        ):
            return NETWORK_DELAY_SECONDS
        # A slow signal that arrives between two rounds joins the next one.
        fraction = ROUND_GAP_FRACTION if partial.fresh_mask & partial.cadence.regular_mask else 2.0
        min_timeout = 0.0 if self._has_timestamp else COALESCE_WINDOW_SECONDS
        return min(max(fraction * period_seconds, min_timeout), MAX_GAP_TIMEOUT_SECONDS)

    def _drain_buffer(self, now: float) -> None:
        partial, buffer = self._partial, self._reorder_buffer
        while buffer.rows:
            time, _, arrival_time, mapping, row = buffer.rows[0]
            if partial.fresh_mask and self._starts_next_round(mapping, time):
                can_wait = (
                    len(buffer.rows) <= MAX_QUEUED_ROWS
                    and now - arrival_time <= NETWORK_DELAY_SECONDS
                )
                # A signal that has a later row in the buffer has skipped this round.
                if can_wait and self._get_pending_mask() & ~buffer.mask:
                    return
                partial.complete(partial.time)
            buffer.pop()
            self._write_row(mapping, time, row)


class IntervalCompletion:
    """Completes a reading of the latest values at each multiple of `reading.every`."""

    __slots__ = (
        "_get_fill_timeout",
        "_interval_index",
        "_interval_seconds",
        "_last_sample_time",
        "_partial",
        "_timer_start_time",
    )

    def __init__(
        self,
        partial: PartialReading,
        interval_seconds: float,
        get_fill_timeout: Callable[[], float],
    ) -> None:
        self._partial = partial
        self._interval_seconds = interval_seconds
        # Returns for how many seconds after the last sample held values alone make a reading.
        self._get_fill_timeout = get_fill_timeout
        # The partial reading is due at _interval_index * _interval_seconds.
        self._interval_index = 0
        self._last_sample_time = self._timer_start_time = -math.inf

    def add_row(
        self,
        mapping: ColumnMapping,
        time: float,
        row: bytes,
        arrival_time: float,
        has_timestamp: bool,
    ) -> None:
        # The tolerance keeps rounding errors from moving a boundary sample to the next interval.
        interval_index = math.ceil((time - 1e-6) / self._interval_seconds)
        while self._interval_index < interval_index and self._is_open():
            self.expire()
        self._interval_index = max(self._interval_index, interval_index)
        self._last_sample_time = self._timer_start_time = max(self._last_sample_time, time)
        self._partial.write(mapping, time, row)

    def get_timeout(self) -> float | None:
        if not self._is_open():
            return None
        delay_seconds = (
            min(self._interval_seconds / 2, NETWORK_DELAY_SECONDS)
            if self._partial.fresh_mask
            else 0.0
        )
        return (
            self._interval_index * self._interval_seconds - self._timer_start_time + delay_seconds
        )

    def expire(self) -> None:
        self._timer_start_time = self._interval_index * self._interval_seconds
        self._partial.complete(self._timer_start_time)
        self._interval_index += 1

    def flush(self) -> None:
        if self._partial.fresh_mask:
            self.expire()
        self._last_sample_time = -math.inf

    def _is_open(self) -> bool:
        if self._partial.fresh_mask:
            return True
        idle_seconds = self._interval_index * self._interval_seconds - self._last_sample_time
        return (
            idle_seconds <= MAX_FORWARD_FILL_READINGS * self._interval_seconds
            and idle_seconds <= self._get_fill_timeout()
        )


class TriggerCompletion:
    """Completes a reading, with the coalesced samples, whenever the trigger signal changes."""

    __slots__ = ("_has_changed", "_partial", "_signal", "_trigger_time")

    def __init__(self, partial: PartialReading, signal: str) -> None:
        self._partial = partial
        self._signal = signal
        self._trigger_time: float | None = None
        self._has_changed = False

    def add_row(
        self,
        mapping: ColumnMapping,
        time: float,
        row: bytes,
        arrival_time: float,
        has_timestamp: bool,
    ) -> None:
        partial = self._partial
        if self._trigger_time is not None and (
            mapping.mask & partial.fresh_mask or time - self._trigger_time > COALESCE_WINDOW_SECONDS
        ):
            self.flush()
        if self._detect_trigger(mapping, row):
            self._trigger_time = time
        partial.write(mapping, time, row)
        if not partial.live_mask & ~partial.fresh_mask and (
            partial.dropout.reading_count or len(mapping.columns) > 1
        ):
            self.flush()

    def get_timeout(self) -> float | None:
        return None if self._trigger_time is None else COALESCE_WINDOW_SECONDS

    def expire(self) -> None:
        self.flush()

    def flush(self) -> None:
        if self._trigger_time is not None:
            self._partial.complete(self._partial.time)
            self._trigger_time = None

    def _detect_trigger(self, mapping: ColumnMapping, row: bytes) -> bool:
        column = self._partial.layout.column_by_signal.get(self._signal)
        if column is None or not mapping.mask >> column & 1:
            return False
        old_value = self._partial.values[column]
        new_value = array("d", row)[mapping.columns.index(column)]
        if math.isnan(new_value):
            return False
        if new_value != old_value:
            self._has_changed |= not math.isnan(old_value)
            return True
        # A pulse signal has a separate message whose value is always true.
        return new_value == 1 and len(mapping.columns) == 1 and not self._has_changed
