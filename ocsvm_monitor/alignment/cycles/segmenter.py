"""Cuts one asset's rows into cycles, and turns each cycle into one reading."""

import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ocsvm_monitor.alignment.cycles.features import DURATION, RUNNING, CycleModel
from ocsvm_monitor.alignment.cycles.profile import (
    MAX_POINT_COUNT,
    PROFILE_CYCLE_COUNT,
    TIMEOUT_DURATIONS,
    Cycle,
    Profile,
    fit_profile,
)
from ocsvm_monitor.ingest.samples import Floats, Ints, intern_signals

MAX_ROW_COUNT = 4096  # of an open cycle; beyond it, its rows are averaged to half as many
UNPROFILED_TIMEOUT_SECONDS = 600.0  # between checks of the limits, while no cycle has a profile
RETAINED_DURATIONS = 1.5  # at a timeout, the latest rows may be a cycle that has just begun
MIN_ACTIVE_FRACTION = 0.25  # of its template range, by which a signal moves unless at rest
MAX_DWELL_FRACTION = 0.5  # of the duration; a longer stay at one point is a pause


class RunningRange(NamedTuple):
    """A cycle counts only if this column is between `low` and `high` in one of its rows."""

    column: int
    low: float
    high: float


class CycleReading(NamedTuple):
    signals: tuple[str, ...]
    time: float
    values: Floats
    curves: Floats | None
    """Template points x the model's signals, unless the machine was at rest."""


class CycleSegmenter:
    """A cycle that is overdue gives a reading too: one that is not running if the signals are at
    rest, and one with a missing duration if they still move, since the boundary is then broken."""

    def __init__(
        self, model: CycleModel, signals: tuple[str, ...], running: RunningRange | None
    ) -> None:
        self.signals, self._running = signals, running
        self._width = len(signals) + 1
        name = model.boundary.signal
        self._boundary_index = signals.index(name) + 1 if name in signals else 0
        self._advance = model.boundary.advance
        self._rows, self._state = array("d"), math.nan
        self._extremes: list[Floats] = []
        """Of the rows that have been averaged."""
        self._deadline, self._began_at_boundary = math.nan, False
        self._unprofiled: list[Cycle] = []
        self._set_model(model)

    def add_row(self, row: list[float]) -> CycleReading | None:
        """`row` is a time and then the values. The reading that it completes has its time."""
        reading, is_start, time = None, False, row[0]
        if self._boundary_index:
            self._state, is_start = self._advance(self._state, row[self._boundary_index])
        if not self._rows or time < self._rows[-self._width]:
            self._restart(time, is_start)
        elif is_start:
            reading = self._close_cycle(time)
            self._restart(time, True)
        elif time > self._deadline:
            reading = self._handle_timeout(time)
        elif len(self._rows) >= MAX_ROW_COUNT * self._width:
            self._compact_rows()
        self._rows.fromlist(row)
        return reading

    def _set_model(self, model: CycleModel) -> None:
        self.model, profile = model, model.profile
        self._timeout = (
            TIMEOUT_DURATIONS * profile.duration if profile else UNPROFILED_TIMEOUT_SECONDS
        )
        # A signal of the model that these rows lack has the index -1, and becomes NaN.
        self._columns = np.array(
            [self.signals.index(name) if name in self.signals else -1 for name in model.signals],
            np.intp,
        )
        features = list(model.features.values())
        self._output_signals = intern_signals((*self.signals, DURATION, RUNNING, *model.features))
        self._sources = np.array([model.signals.index(one.source) for one in features], np.intp)
        self._is_min, self._is_max = (
            np.array([one.statistic == name for one in features], bool) for name in ("min", "max")
        )
        # Points x features. Each phase is a weighted mean of its source's points.
        self._weights = np.zeros(
            (len(profile.template) if profile else MAX_POINT_COUNT, len(features))
        )
        if profile:
            weights = profile.compute_weights()[:, self._sources]
            for index, feature in enumerate(features):
                span = slice(*feature.points)
                self._weights[span, index] = weights[span, index] / weights[span, index].sum()
        self._is_averaged = (self._columns >= 0) & [
            f"{name}.min" in model.features for name in model.signals
        ]

    def _restart(self, time: float, is_at_boundary: bool) -> None:
        self._rows, self._extremes = array("d"), []
        self._deadline, self._began_at_boundary = time + self._timeout, is_at_boundary

    def _get_rows(self) -> Floats:
        return np.array(self._rows).reshape(-1, self._width)

    def _compact_rows(self) -> None:
        rows = self._get_rows()
        self._extremes = _find_extremes([rows[:, 1:], *self._extremes])
        time, values, _ = Cycle.from_rows(rows[:-1], rows[-1, 0]).resample_to(MAX_ROW_COUNT // 2)
        self._rows = array("d", np.vstack((np.column_stack((time, values)), rows[-1])).tobytes())

    def _close_cycle(self, time: float) -> CycleReading | None:
        rows, profile = self._get_rows(), self.model.profile
        if not self._began_at_boundary and (
            profile is None or time - rows[0, 0] < RETAINED_DURATIONS * profile.duration
        ):
            return None  # its beginning was not seen
        reading = self._summarize_rows(rows, time, time, is_overdue=False)
        if profile is None and self._is_running(rows):
            self._collect_cycle(self._select_signals(rows, time))
        return reading

    def _collect_cycle(self, cycle: Cycle) -> None:
        if len(cycle.time) > (count := 8 * MAX_POINT_COUNT):
            cycle = cycle.resample_to(count)
        self._unprofiled.append(cycle)
        if len(self._unprofiled) == PROFILE_CYCLE_COUNT:
            self._set_model(replace(self.model, profile=fit_profile(self._unprofiled)))
            self._unprofiled = []

    def _handle_timeout(self, time: float) -> CycleReading:
        rows, profile = self._get_rows(), self.model.profile
        if profile is None:
            self._deadline = time + self._timeout
            return self._create_rest_reading(rows[-1], time)
        split = time - RETAINED_DURATIONS * profile.duration
        count = max(int(rows[:, 0].searchsorted(split)), 1)
        reading = self._summarize_rows(rows[:count], split, time, is_overdue=True)
        retained = rows[count - 1 :]
        retained[0, 0] = split
        self._restart(split, False)
        self._rows.frombytes(retained.tobytes())
        return reading

    def _select_signals(self, rows: Floats, end: float) -> Cycle:
        cycle = Cycle.from_rows(rows, end)
        return cycle._replace(values=self._select_columns(cycle.values))

    def _select_columns(self, values: Floats) -> Floats:
        return np.where(self._columns >= 0, values[..., self._columns], np.nan)

    def _is_running(self, rows: Floats) -> bool:
        if self._running is None:
            return True
        values = rows[:, 1 + self._running.column]
        is_running = (values >= self._running.low) & (values <= self._running.high)
        return bool(is_running.any() or np.isnan(values).all())

    def _create_rest_reading(self, row: Floats, time: float) -> CycleReading:
        """It has the latest values, so that limits are still checked."""
        features = self._select_columns(row[1:])[self._sources]
        values = np.concatenate((row[1:], [0.0, 0.0], features))
        return CycleReading(self._output_signals, time, values, None)

    def _summarize_rows(
        self, rows: Floats, end: float, time: float, *, is_overdue: bool
    ) -> CycleReading:
        if not self._is_running(rows):
            return self._create_rest_reading(rows[-1], time)
        cycle, profile = self._select_signals(rows, end), self.model.profile
        duration, middle = cycle.duration, cycle.duration / 2
        if profile is None:
            curves = cycle.resample_to(MAX_POINT_COUNT).values
        else:
            points, path = profile.align(cycle)
            if (is_overdue or not self._began_at_boundary) and not _is_active(profile, points):
                return self._create_rest_reading(rows[-1], time)
            curves = points[path]
            step = min(duration, self._timeout) / len(points)
            middle = step * path[len(path) // 2]
            if not is_overdue or not _is_active(profile, points[: path[0]], points[path[-1] + 1 :]):
                duration = step * _count_active_points(path)
            else:
                duration = math.nan
        # Not the last row, in which a mode signal may already name the next cycle's recipe.
        source_values = rows[
            cycle.time.searchsorted(cycle.time[0] + middle, "right") - 1, 1:
        ].copy()
        source_values[self._columns[self._is_averaged]] = curves.mean(axis=0)[self._is_averaged]
        low, high = map(self._select_columns, _find_extremes([rows[:, 1:], *self._extremes]))
        sources = self._sources
        features = (curves[:, sources] * self._weights).sum(axis=0)
        features = _round_to_scale(features, np.fmax(high, -low)[sources])
        features[self._is_min], features[self._is_max] = (
            low[sources[self._is_min]],
            high[sources[self._is_max]],
        )
        values = np.concatenate((source_values, [duration, 1.0], features))
        return CycleReading(self._output_signals, time, values, curves if profile else None)


def _find_extremes(tables: Sequence[Floats]) -> list[Floats]:
    values = np.vstack(tables)
    return [np.fmin.reduce(values), np.fmax.reduce(values)]


def _round_to_scale(values: Floats, scale: Floats) -> Floats:
    """Removes rounding noise, which would make a phase that is exactly zero seem to vary."""
    unit = np.ldexp(1.0, np.frexp(scale)[1] - 30)
    return np.asarray(np.round(values / unit) * unit)


def _is_active(profile: Profile, *parts: Floats) -> bool:
    """Whether a repeating signal both rises and falls in one of `parts`; cooling only falls."""
    columns = profile.select_aligning()
    threshold = MIN_ACTIVE_FRACTION * np.ptp(profile.template[:, columns], axis=0)
    for part in parts:
        points = part[:, columns]
        rise = (points - np.minimum.accumulate(points)).max(axis=0, initial=0)
        fall = (np.maximum.accumulate(points) - points).max(axis=0, initial=0)
        if (np.minimum(rise, fall) > threshold).any():
            return True
    return False


def _count_active_points(path: Ints) -> int:
    steps = np.diff(path)
    return int(np.where(steps > MAX_DWELL_FRACTION * len(path), 1, steps).sum()) + 1
