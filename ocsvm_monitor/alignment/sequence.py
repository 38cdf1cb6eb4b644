"""Classifies timestamped samples as new, repeated or late, per signal."""

import math
from typing import Literal

from ocsvm_monitor.alignment.device_clock import BackwardStepCandidate, DeviceClock
from ocsvm_monitor.alignment.layout import ColumnMapping

# Distinct rows with the same timestamp that are kept to detect repeats.
MAX_ROWS_PER_TIMESTAMP = 256

type DropReason = Literal["late", "repeat"]


class SequenceFilter:
    """A signal is compared only with itself, so one that lags the others is not late."""

    __slots__ = (
        "_latest_rows",
        "_seen_rows",
        "_seen_rows_timestamp",
        "_step_candidate",
        "restored_timestamp",
        "timestamps",
    )

    def __init__(self) -> None:
        self.timestamps: list[float] = []
        self.restored_timestamp = -math.inf
        # The latest row, by the column of its first signal.
        self._latest_rows: dict[int, bytes] = {}
        self._seen_rows: dict[bytes, None] = {}
        self._seen_rows_timestamp = math.nan
        self._step_candidate: BackwardStepCandidate | None = None

    @property
    def is_in_order(self) -> bool:
        return self._step_candidate is None

    def widen(self, signal_count: int) -> None:
        self.timestamps += [-math.inf] * (signal_count - len(self.timestamps))

    def restart(self) -> None:
        self.timestamps = [-math.inf] * len(self.timestamps)
        self._step_candidate = None

    def record_full_row(self, timestamp: float, row: bytes) -> None:
        self.timestamps = [timestamp] * len(self.timestamps)
        self._latest_rows[0] = row

    def filter_row(
        self,
        clock: DeviceClock,
        mapping: ColumnMapping,
        timestamp: float,
        arrival_time: float,
        row: bytes,
    ) -> DropReason | None:
        """Return the reason to drop the row, or record the row and return None."""
        if clock.select_timeline(timestamp, arrival_time):
            self.restart()
        timeline = clock.timeline
        # Backfill can precede a signal's first live sample, so compare with the whole asset.
        if timeline and timeline.outages and timeline.is_backfill(timestamp):
            return "late"
        columns = mapping.columns
        first_column = columns[0]
        if len(columns) == 1:
            newest = self.timestamps[first_column]
        else:
            newest = max(
                self.timestamps
                if mapping.is_identity
                else map(self.timestamps.__getitem__, columns)
            )
        if timestamp < newest:
            if not self._detect_backward_step(clock, first_column, timestamp, arrival_time, newest):
                return "late"
            self.restart()
        elif timestamp == self.timestamps[first_column] and self._is_repeat(
            mapping, timestamp, row
        ):
            return "repeat"
        elif self._step_candidate is not None:
            if mapping.mask >> self._step_candidate.column & 1:
                self._step_candidate = None
            else:
                self._step_candidate.has_other_signal_advanced = True
        if mapping.is_identity:
            self.record_full_row(timestamp, row)
        else:
            self._latest_rows[first_column] = row
            for column in columns:
                self.timestamps[column] = timestamp
        return None

    def _is_repeat(self, mapping: ColumnMapping, timestamp: float, row: bytes) -> bool:
        latest_row = self._latest_rows.get(mapping.columns[0], b"")
        # Only timestamps are saved, and after a restart the broker redelivers its last messages.
        if row == latest_row or (not latest_row and timestamp <= self.restored_timestamp):
            return True
        # A single value may change and change back within one tick of a coarse clock.
        if len(mapping.columns) == 1:
            return False
        if timestamp != self._seen_rows_timestamp:
            self._seen_rows, self._seen_rows_timestamp = {}, timestamp
        if row in self._seen_rows:
            return True
        if len(self._seen_rows) >= MAX_ROWS_PER_TIMESTAMP:
            del self._seen_rows[next(iter(self._seen_rows))]
        self._seen_rows[latest_row] = None
        return False

    def _detect_backward_step(
        self, clock: DeviceClock, column: int, timestamp: float, arrival_time: float, newest: float
    ) -> bool:
        candidate = self._step_candidate
        if clock.is_return_from_jump(timestamp):
            clock.step_back(timestamp, arrival_time)
            return True
        if candidate is None:
            self._step_candidate = BackwardStepCandidate(column, timestamp, arrival_time)
            return False
        allow_burst = not (clock.timeline and clock.timeline.may_be_backfill(timestamp))
        if column != candidate.column or not candidate.confirm_step(
            timestamp, arrival_time, newest, allow_burst=allow_burst
        ):
            return False
        if not candidate.has_other_signal_advanced:
            clock.step_back(timestamp, arrival_time)
        return True
