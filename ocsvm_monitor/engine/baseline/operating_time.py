"""An asset's operating time: gaps, stops, accumulated running time, and when a fit is due."""

from typing import NamedTuple

import numpy as np

from ocsvm_monitor.alignment.cycles.features import CycleModel
from ocsvm_monitor.config import settings
from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import StructOfArrays

DAY_SECONDS = 86400.0
LEARN_SECONDS = 6.5 * DAY_SECONDS  # includes part of a weekend, whenever it starts
MIN_LEARN_RUNNING_SECONDS = DAY_SECONDS  # for a machine that runs only part of that week
REFIT_SECONDS = 6 * 3600.0
MIN_REFIT_READINGS = 72  # slow senders wait for this many new readings, for up to a day
REFIT_GROWTH_FRACTION = 0.15  # a short baseline is refitted after growing by this fraction
MIN_REFIT_SECONDS = 300.0  # between those refits
MIN_LEARN_CYCLES = 70  # in place of the default `min_readings`, since a cycle holds many rows
MIN_RETRY_READINGS = 100  # after a failed first fit
SHORT_INTERVAL_SECONDS = 60.0  # intervals up to this always count as running time
# A longer interval counts as running time only if the preceding one was similarly long.
MAX_RECURRING_GAP_SECONDS = 6 * 3600.0
MAX_INTERVAL_RATIO = 4.0  # an interval up to this multiple of the previous one is regular
MAX_CALENDAR_GAP_SECONDS = 4 * DAY_SECONDS  # the most calendar time that one interval adds
MAX_INTERVAL_SECONDS = 32 * DAY_SECONDS  # a longer interval is a clock error, even if regular
MAX_RUNNING_SECONDS = (
    30 * DAY_SECONDS
)  # caps `running_for`, so that sums over many assets stay exact
ROUNDING_TOLERANCE_SECONDS = 1e-4  # rounding error allowed in those sums
GAP_INTERVAL_RATIO = 10.0  # an interval beyond this multiple of the usual one is a gap


class Progress(StructOfArrays):
    """The counters of one baseline or, as a target, the values at which a fit is due."""

    reading_count: Array
    running_seconds: Array
    calendar_seconds: Array

    @classmethod
    def create(
        cls, reading_count: float = 0, running_seconds: float = 0, calendar_seconds: float = 0
    ) -> Progress:
        return cls(
            *(
                np.array(value, np.float64)
                for value in (reading_count, running_seconds, calendar_seconds)
            )
        )

    def get_time(self) -> Array:
        """Seconds of running, made strictly increasing for readings that share a timestamp."""
        return np.asarray(self.running_seconds + 1e-6 * self.reading_count)

    @property
    def time(self) -> float:
        return float(self.get_time())

    @property
    def period(self) -> float:
        return max(float(self.running_seconds) / max(float(self.reading_count), 1), 1e-3)


class TimingState(StructOfArrays):
    """The timing of the latest reading. The field names are stored keys."""

    time: Array
    interval: Array
    long_interval: Array  # the latest interval above SHORT_INTERVAL_SECONDS
    running: Array
    running_for: Array  # seconds
    active: Array  # running and settled

    @classmethod
    def create(cls) -> TimingState:
        return cls(*map(np.array, (np.nan, 0.0, 0.0, True, MAX_RUNNING_SECONDS, False)))


class RunningCondition(StructOfArrays):
    """The `running` setting."""

    column: Array  # -1: always running
    low: Array  # running while low <= value <= high
    high: Array
    settle_seconds: Array
    idle_after_seconds: Array


class RowTiming(NamedTuple):
    """Every field has one entry per row."""

    state: TimingState
    progress: Progress
    seconds: Array
    """The interval since the previous reading, or the part of it that is not a gap."""
    is_after_gap: Array

    def select_rows(self, rows: Array) -> RowTiming:
        return RowTiming(
            self.state.take(rows),
            self.progress.take(rows),
            self.seconds[rows],
            self.is_after_gap[rows],
        )


def advance_time(
    rows: Segments,
    time: Array,
    values: Array,
    condition: RunningCondition | None,
    timing: TimingState,
    progress: Progress,
) -> RowTiming:
    """`condition`, `timing` and `progress` are per segment. With no `condition`, all rows run."""
    interval = np.fmax(time - rows.shift_rows(time, timing.time), 0)
    previous_interval = rows.shift_rows(interval, timing.interval)
    is_long = interval > SHORT_INTERVAL_SECONDS
    long_interval = timing.long_interval[rows.segment_of_row]
    seconds = interval
    if np.count_nonzero(is_long):
        long_interval = rows.forward_fill(interval, is_long, timing.long_interval)
        max_interval = np.minimum(
            MAX_INTERVAL_RATIO * rows.shift_rows(long_interval, timing.long_interval),
            MAX_RECURRING_GAP_SECONDS,
        )
        max_interval = np.minimum(
            np.maximum(max_interval, MAX_INTERVAL_RATIO * previous_interval), MAX_INTERVAL_SECONDS
        )
        seconds = np.where(is_long & (interval > max_interval), 0, interval)
    mean_interval = (progress.running_seconds / np.maximum(progress.reading_count, 1))[
        rows.segment_of_row
    ]
    is_after_gap = (seconds < interval) | (
        interval > GAP_INTERVAL_RATIO * np.maximum(np.maximum(mean_interval, previous_interval), 1)
    )

    is_running = is_settled = np.ones(rows.size, bool)
    running_seconds = timing.running_for[rows.segment_of_row]
    if condition is not None:
        row_condition = condition.take(rows.segment_of_row)
        value = values[rows.index, row_condition.column]
        is_running = ((value >= row_condition.low) & (value <= row_condition.high)) | (
            row_condition.column < 0
        )
        is_running = rows.forward_fill(
            is_running, ~np.isnan(value) | (row_condition.column < 0), timing.running
        )
        was_idle = (interval > row_condition.idle_after_seconds) & (
            row_condition.idle_after_seconds > 0
        )
        is_resumed = ~rows.shift_rows(is_running, timing.running) | was_idle
        running_seconds = rows.accumulate_runs(
            is_running & ~is_resumed, timing.running_for, seconds
        )
        is_settled = is_running & (
            running_seconds >= row_condition.settle_seconds - ROUNDING_TOLERANCE_SECONDS
        )
        seconds = np.where(is_resumed, np.minimum(seconds, previous_interval), seconds)
    is_after_gap |= ~rows.shift_rows(is_settled, timing.active)
    return RowTiming(
        TimingState(
            time,
            interval,
            long_interval,
            is_running,
            np.minimum(running_seconds, MAX_RUNNING_SECONDS),
            is_settled,
        ),
        Progress(
            rows.accumulate_sum(is_settled.astype(np.float64), progress.reading_count),
            rows.accumulate_sum(seconds * is_settled, progress.running_seconds),
            rows.accumulate_sum(
                np.minimum(interval, MAX_CALENDAR_GAP_SECONDS), progress.calendar_seconds
            ),
        ),
        seconds,
        is_after_gap,
    )


def compute_completion(progress: Progress, target: Progress) -> Array:
    """The fraction of `target` reached. Calendar time completes it only after a day of running."""
    by_running = (progress.running_seconds + 1e-6) / (target.running_seconds + 1e-6)
    by_calendar = np.minimum(
        progress.calendar_seconds / target.calendar_seconds,
        progress.running_seconds / MIN_LEARN_RUNNING_SECONDS,
    )
    by_count = progress.reading_count / np.maximum(target.reading_count, 1)
    return np.asarray(np.minimum(np.maximum(by_running, by_calendar), by_count))


UNREACHABLE_TARGET = Progress.create(np.inf, np.inf, np.inf)


def get_min_readings(asset: settings.Asset, cycle: CycleModel | None) -> int:
    is_explicit = "min_readings" in asset.baseline.model_fields_set
    if cycle is None:
        return asset.baseline.min_readings
    return max(
        MIN_LEARN_CYCLES, int(asset.baseline.min_readings * is_explicit / cycle.rows_per_cycle)
    )


def compute_first_target(asset: settings.Asset, cycle: CycleModel | None) -> Progress:
    learn = (asset.mode and asset.mode.learn) or asset.baseline.learn
    min_readings = get_min_readings(asset, cycle)
    if learn is None:
        return Progress.create(min_readings, LEARN_SECONDS, LEARN_SECONDS)
    if learn.readings is None:
        seconds = (learn.seconds or 0) - (cycle.skipped_seconds if cycle else 0)
        return Progress.create(min_readings, max(seconds, 0), np.inf)
    if cycle:
        skipped_count = cycle.skipped_seconds / cycle.profile.duration if cycle.profile else 0
        cycle_count = learn.readings / cycle.rows_per_cycle - skipped_count
        return Progress.create(max(cycle_count, min_readings), 0, np.inf)
    # A reading count in `learn` is overridden only by an explicit `min_readings`.
    is_explicit = "min_readings" in asset.baseline.model_fields_set
    return Progress.create(max(learn.readings, min_readings * is_explicit), 0, np.inf)


def compute_next_target(asset: settings.Asset, fitted: Progress, *, has_failed: bool) -> Progress:
    """The progress at which to refit after a fit at `fitted`."""
    every = asset.baseline.refit_every
    reading_count, running_seconds = float(fitted.reading_count), float(fitted.running_seconds)
    if has_failed:
        return Progress.create(
            reading_count + max(MIN_RETRY_READINGS, min(reading_count / 10, 3600 / fitted.period)),
            0,
            np.inf,
        )
    if every is None:
        max_seconds = min(max(REFIT_SECONDS, MIN_REFIT_READINGS * fitted.period - 1), DAY_SECONDS)
        delay_seconds = min(
            max(REFIT_GROWTH_FRACTION * running_seconds, MIN_REFIT_SECONDS), max_seconds
        )
        every = settings.Span(seconds=delay_seconds)
    return Progress.create(
        reading_count + (every.readings or 1),
        running_seconds + every.seconds if every.seconds else 0,
        np.inf,
    )
