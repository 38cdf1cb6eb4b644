"""Defers readings for as long as scoring them could neither raise nor clear an alarm.

The overhead of a pass equals about 200 readings, and most plants send far fewer per loop iteration.
A healthy asset needs MIN_LATENCY_READINGS readings to raise an anomaly, so the earlier ones can be
deferred.
"""

import numpy as np

from ocsvm_monitor.detection.detectors import CHARTS
from ocsvm_monitor.engine.assets.asset import ReadingBatch
from ocsvm_monitor.engine.assets.table import AssetTable

MAX_DELAY_SECONDS = 3.0
MAX_DEFERRED_VALUES = 2**15  # scoring the deferred values must not delay an alarm
MIN_LATENCY_READINGS = min(chart.min_latency_readings for chart in CHARTS)


class ReadingBatcher:
    """Queued readings refer to slots, so flush them before any asset leaves its table."""

    def __init__(self, *, defer_scoring: bool) -> None:
        self._is_deferring = defer_scoring
        self._reset_queue()

    def _reset_queue(self) -> None:
        self._batches: dict[AssetTable, list[ReadingBatch]] = {}
        self._reading_counts: dict[AssetTable, np.ndarray] = {}
        self._value_count, self._is_urgent = 0, not self._is_deferring
        self._queued_since: float | None = None

    def add_readings(self, table: AssetTable, readings: ReadingBatch) -> None:
        self._batches.setdefault(table, []).append(readings)
        self._value_count += readings.values.size
        self._is_urgent = (
            self._is_urgent
            or self._value_count > MAX_DEFERRED_VALUES
            or self._may_alarm(table, readings)
        )

    def is_due(self, monotonic: float) -> bool:
        if self._queued_since is None and self._batches:
            self._queued_since = monotonic
        is_overdue = (
            self._queued_since is not None
            and abs(monotonic - self._queued_since) >= MAX_DELAY_SECONDS
        )
        return self._is_urgent or is_overdue

    @property
    def has_deferred_readings(self) -> bool:
        """Whether it holds readings from before the latest `is_due`."""
        return self._queued_since is not None

    def take_batches(self) -> list[tuple[AssetTable, list[ReadingBatch]]]:
        batches = self._batches
        self._reset_queue()
        return list(reversed(batches.items()))

    def _may_alarm(self, table: AssetTable, readings: ReadingBatch) -> bool:
        slot, values, flags, rules = readings.slot, readings.values, table.flags, table.rules
        counts = np.bincount(slot, minlength=len(table.assets))
        if (earlier := self._reading_counts.get(table)) is not None:
            counts[: len(earlier)] += earlier
        self._reading_counts[table] = counts
        if np.count_nonzero(counts[slot] >= MIN_LATENCY_READINGS):
            return True
        if np.count_nonzero(
            flags.kinds[slot] | flags.pending[slot] | table.latest.is_unsettled[slot]
        ):
            return True
        # NaN fails both comparisons, so a missing value is urgent too.
        is_within_limits = (values >= rules.low.take(slot, 0)) & (
            values <= rules.high.take(slot, 0)
        )
        return bool(np.count_nonzero(is_within_limits) < is_within_limits.size)
