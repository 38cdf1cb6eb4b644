"""Statistics that predict when an asset's next samples arrive."""

import math
from functools import reduce
from itertools import pairwise
from operator import and_, or_

import msgspec

from ocsvm_monitor.alignment.layout import get_columns

# Lengths of the first window and of each later window over which the cadence is estimated.
FIRST_WINDOW_READINGS = 4
WINDOW_READINGS = 16
# A signal is periodic if its longest gap is at most this multiple of its shortest.
MAX_JITTER_RATIO = 1.3
# It is expected in every reading if its period is at most this multiple of the shortest period.
MAX_PERIOD_RATIO = 1.5

# A broker restart or wireless roaming takes about this long.
MIN_STALE_TIMEOUT_SECONDS = 60.0
# The stale timeout is this multiple of the asset's typical pause.
STALE_TIMEOUT_FACTOR = 4
MIN_PAUSE_SECONDS = MIN_STALE_TIMEOUT_SECONDS / STALE_TIMEOUT_FACTOR
MAX_PAUSE_COUNT = 16
# The timeout for an aperiodic asset. The pause history also expires after this long with no pause.
APERIODIC_TIMEOUT_SECONDS = 900.0
# The shortest timeout for a publisher that reports its disconnection, in case that message is lost.
MISSED_DEATH_TIMEOUT_SECONDS = 3600.0


class CadenceEstimator(msgspec.Struct, array_like=True):
    """Estimates which signals are expected in every reading, and the period of those readings."""

    regular_mask: int = -1
    """-1 (all signals) until the first estimate."""
    period_seconds: float = 0.0
    times: list[float] = []
    masks: list[int] = []
    sample_count: int = 0

    def record_reading(self, time: float, fresh_mask: int, signal_count: int) -> None:
        self.times.append(time)
        self.masks.append(fresh_mask)
        self.sample_count += fresh_mask.bit_count() or 1
        window_length = FIRST_WINDOW_READINGS if self.regular_mask < 0 else WINDOW_READINGS
        # The period of signals that are polled round-robin shows only after several full rounds.
        if (
            len(self.times) >= window_length
            and self.sample_count >= FIRST_WINDOW_READINGS * signal_count
        ):
            self._update_estimate()
            self.reset_window()

    def reset_window(self) -> None:
        self.times, self.masks, self.sample_count = [], [], 0

    def _update_estimate(self) -> None:
        common_mask = reduce(and_, self.masks)
        if common_mask:
            gaps = sorted(later - earlier for earlier, later in pairwise(self.times))
            self.regular_mask, self.period_seconds = common_mask, gaps[len(gaps) // 2]
            if self.masks.count(common_mask) == len(self.masks):
                return
        periods = self._estimate_signal_periods()
        if not common_mask:
            self.regular_mask, self.period_seconds = 0, min(periods.values(), default=0.0)
        for column, period_seconds in periods.items():
            if period_seconds <= MAX_PERIOD_RATIO * self.period_seconds:
                self.regular_mask |= 1 << column

    def _estimate_signal_periods(self) -> dict[int, float]:
        readings = list(zip(self.times, self.masks, strict=True))
        periods = {}
        for column in get_columns(reduce(or_, self.masks)):
            if period_seconds := _estimate_signal_period(readings, 1 << column):
                periods[column] = period_seconds
        return periods


def _estimate_signal_period(readings: list[tuple[float, int]], bit: int) -> float:
    """The signal's mean gap in seconds, or 0 if it has under 3 gaps or is not periodic."""
    gaps: list[float] = []
    previous_time, min_gap, max_gap = None, math.inf, 0.0
    for time, mask in readings:
        if mask & bit:
            if previous_time is not None:
                gaps.append(gap := time - previous_time)
                min_gap = gap if gap < min_gap else min_gap
                max_gap = gap if gap > max_gap else max_gap
                if max_gap > MAX_JITTER_RATIO * min_gap:
                    return 0.0
            previous_time = time
    return sum(gaps) / len(gaps) if len(gaps) >= 3 else 0.0


class PauseHistory(msgspec.Struct, array_like=True):
    """The latest long gaps between an asset's arrival times. Stored by field position."""

    durations_seconds: list[float] = []
    last_end_time: float = -math.inf
    max_idle_seconds: float = 0.0
    """The longest pause of a publisher that had not reported a disconnection."""

    def record_pause(self, start_time: float, arrival_time: float) -> None:
        self.durations_seconds = [
            *self._get_recent_pauses(start_time)[1 - MAX_PAUSE_COUNT :],
            arrival_time - start_time,
        ]
        self.last_end_time = arrival_time

    def get_stale_timeout(self, last_arrival_time: float) -> float:
        pauses = sorted(self._get_recent_pauses(last_arrival_time))
        # Ignore the longest pause, which may have been an outage or a weekend.
        return STALE_TIMEOUT_FACTOR * pauses[-2] if len(pauses) > 1 else MIN_STALE_TIMEOUT_SECONDS

    def _get_recent_pauses(self, arrival_time: float) -> list[float]:
        return (
            self.durations_seconds
            if arrival_time - self.last_end_time <= APERIODIC_TIMEOUT_SECONDS
            else []
        )
