"""Finds out, from an asset's first readings, whether it repeats a machine cycle."""

import math
from array import array
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from ocsvm_monitor.alignment.cycles.boundary import Boundary
from ocsvm_monitor.alignment.cycles.features import CycleModel
from ocsvm_monitor.alignment.cycles.profile import (
    MIN_PHASED_REPEATABILITY,
    MIN_POINT_COUNT,
    PROFILE_CYCLE_COUNT,
    Cycle,
    Profile,
    average_cycles,
    fit_profile,
)
from ocsvm_monitor.ingest.samples import Floats, Ints
from ocsvm_monitor.numerics.statistics import compute_quantiles

MAX_DURATION_SECONDS = 1800.0  # a longer period is a schedule, such as a shift or a day
MIN_CYCLE_COUNT = 10
ATTEMPT_SECONDS = PROFILE_CYCLE_COUNT * MAX_DURATION_SECONDS
MAX_TOTAL_VALUE_COUNT = 2**23  # of all recognizers together: 64 MB
FIRST_TEST_ROW_COUNT, MAX_ROW_COUNT = 192, 2048
LEVEL_FRACTIONS = (0.5, 0.25, 0.75)  # of a signal's range, at which it is tried as the boundary
HYSTERESIS_FRACTION = 0.2  # of that range
START_LEVEL_WEIGHT = 0.1
DURATION_TOLERANCE = 0.25  # of the median
MIN_REGULAR_FRACTION = 0.7  # of the cycles, whose duration must be within that tolerance
MIN_REPEATABILITY, MIN_WARPED_REPEATABILITY = 0.9, 0.97  # of at least one signal
MAX_HARMONIC_FRACTION = 0.9  # of its variance, that one harmonic of the cycle may explain
MIN_SWITCHING_FRACTION = 0.8  # of a signal's variance, that two states must explain
REGIME_FRACTION = 0.5  # of the signals that repeat; if so many switch together, they form regimes
MIN_PHASED_FRACTION = 0.25  # of the signals that vary, which must repeat as well


class Candidate(NamedTuple):
    boundary: Boundary
    starts: Ints


class CycleRecognizer:
    """Tests its rows whenever they have grown by half. When full, it halves their rate.

    An attempt that finds nothing is repeated after a delay, since the machine may have been idle.
    """

    def __init__(
        self, signals: tuple[str, ...], is_numeric: Sequence[bool], active: WeakSet[CycleRecognizer]
    ) -> None:
        """`active` is shared, and holds the recognizers that have rows, to bound their memory."""
        self.signals, self._is_numeric, self._active = signals, is_numeric, active
        self._attempt_count = 0
        self._end_attempt(-math.inf)

    def _end_attempt(self, time: float) -> None:
        self.resume_time = time + self._attempt_count * ATTEMPT_SECONDS
        self._attempt_count += 1
        self._rows, self._row_count, self._skipped_count = array("d"), 0, 0
        self._stride, self._test_row_count = 1, FIRST_TEST_ROW_COUNT
        self._active.discard(self)

    def add_row(self, row: list[float]) -> CycleModel | None:
        """`row` is a time and then the values."""
        self._skipped_count += 1
        if self._skipped_count < self._stride or row[0] < self.resume_time:
            return None
        if not self._row_count:
            if len(self._active) * len(row) * MAX_ROW_COUNT > MAX_TOTAL_VALUE_COUNT:
                self.resume_time = row[0] + MAX_DURATION_SECONDS / 3
                return None
            self._active.add(self)
        self._rows.fromlist(row)
        self._row_count, self._skipped_count = self._row_count + 1, 0
        return self._test_rows() if self._row_count == self._test_row_count else None

    def _test_rows(self) -> CycleModel | None:
        rows = np.array(self._rows).reshape(self._row_count, -1)
        model = None
        if np.median(np.diff(rows[:, 0])) * MIN_POINT_COUNT <= MAX_DURATION_SECONDS:
            signals = tuple(compress(self.signals, self._is_numeric))
            model = recognize_cycle(signals, rows[:, [True, *self._is_numeric]], self._stride)
        if self._row_count == MAX_ROW_COUNT:
            self._rows = array("d", rows[1::2].tobytes())
            self._row_count, self._stride = MAX_ROW_COUNT // 2, self._stride * 2
        self._test_row_count = min(self._row_count * 3 // 2, MAX_ROW_COUNT)
        if model or np.ptp(rows[:, 0]) > ATTEMPT_SECONDS:
            self._end_attempt(float(rows[-1, 0]))
        return model


def recognize_cycle(signals: tuple[str, ...], rows: Floats, stride: int) -> CycleModel | None:
    """A counter is preferred. With a `stride` above 1, the profile is left to be fitted later."""
    for candidates in (_find_counters(signals, rows), _find_crossings(signals, rows)):
        scored = [
            (*_average_unwarped(rows, one.starts), one)
            for one in candidates
            if _has_cycle_length(rows, one.starts)
        ]
        # A level is a reliable boundary only in a signal that itself repeats.
        scored = [
            (template, unwarped, one)
            for template, unwarped, one in scored
            if one.boundary.level is None
            or unwarped[signals.index(one.boundary.signal)] >= MIN_PHASED_REPEATABILITY
        ]
        if not scored:
            continue
        template, unwarped, (boundary, starts) = max(scored, key=lambda one: _score_start(*one[:2]))
        is_phased, has_counter = unwarped >= MIN_PHASED_REPEATABILITY, boundary.level is None
        if not is_phased.any() or (not has_counter and _has_two_states(template[:, is_phased])):
            continue
        profile = fit_profile(
            [
                Cycle.from_rows(rows[start:end], rows[end, 0])
                for start, end in pairwise(starts[-PROFILE_CYCLE_COUNT - 1 :])
            ]
        )
        is_reliable = profile.select_aligning()[signals.index(boundary.signal)] or has_counter
        if is_reliable and _is_machine_cycle(profile, unwarped, has_counter=has_counter):
            row_count = float(np.median(np.diff(starts))) * stride
            return CycleModel(boundary, signals, profile if stride == 1 else None, row_count)
    return None


def _score_start(template: Floats, repeatability: Floats) -> float:
    """Among equally repeatable starts, the one at which the signals are nearest to zero wins."""
    levels = np.nan_to_num(np.abs(template[-1]) / np.abs(template).max(axis=0))
    return float(repeatability @ (1 - START_LEVEL_WEIGHT * levels))


def _has_cycle_length(rows: Floats, starts: Ints) -> bool:
    return bool(
        len(starts) > MIN_CYCLE_COUNT
        and np.quantile(np.diff(starts[-PROFILE_CYCLE_COUNT - 1 :]), 0.25) >= MIN_POINT_COUNT
        and np.median(np.diff(rows[starts, 0])) <= MAX_DURATION_SECONDS
    )


def _is_machine_cycle(profile: Profile, unwarped: Floats, *, has_counter: bool) -> bool:
    """Warping makes any oscillation look alike, so it has the stricter threshold.

    A sinusoid, as of a control loop that hunts, is no cycle unless a counter counts it.
    """
    is_repeating = (unwarped >= MIN_REPEATABILITY) | (
        (profile.repeatability >= MIN_WARPED_REPEATABILITY) & (unwarped >= MIN_PHASED_REPEATABILITY)
    )
    if has_counter:
        return bool(is_repeating.any())
    shape = profile.template - profile.template.mean(axis=0)
    is_varying = np.ptp(shape, axis=0) > 0
    power = np.square(np.abs(np.fft.rfft(shape, axis=0)))
    is_sinusoid = power.max(axis=0) > MAX_HARMONIC_FRACTION * power.sum(axis=0)
    is_phased = profile.repeatability >= MIN_PHASED_REPEATABILITY
    return bool(
        (is_repeating & ~is_sinusoid).any()
        and is_phased.sum() >= MIN_PHASED_FRACTION * is_varying.sum()
    )


def _has_two_states(template: Floats) -> bool:
    """Whether the signals switch together, as a compressor's do. Such states are regimes."""
    shape = template - template.mean(axis=0)
    states = (shape > 0) - (shape > 0).mean(axis=0)
    products = np.square(states.T @ shape)
    explained = products / np.outer(np.square(states).sum(axis=0), np.square(shape).sum(axis=0))
    switching_count = (explained > MIN_SWITCHING_FRACTION).sum(axis=1).max()
    return bool(switching_count >= max(2, REGIME_FRACTION * shape.shape[1]))


def _find_counters(signals: tuple[str, ...], rows: Floats) -> Iterator[Candidate]:
    """Signals that mostly step up by one. A reset, or a lost cycle, is another step."""
    for signal, values in zip(signals, rows[:, 1:].T, strict=True):
        known = np.flatnonzero(~np.isnan(values))
        steps = np.diff(values[known])
        change_count = np.count_nonzero(steps)
        if change_count and np.count_nonzero(steps == 1) >= 0.8 * change_count:
            yield Candidate(Boundary(signal), known[1:][steps != 0])


def _find_crossings(signals: tuple[str, ...], rows: Floats) -> Iterator[Candidate]:
    """Levels that a signal crosses regularly, or stays beyond for a regular time."""
    lows, highs = compute_quantiles(rows[:, 1:], 0.02, 0.98)
    for signal, values, low, high in zip(signals, rows[:, 1:].T, lows, highs, strict=True):
        hysteresis = float(HYSTERESIS_FRACTION * (high - low))
        for fraction in LEVEL_FRACTIONS if high > low else ():
            level = float(low + fraction * (high - low))
            known = np.flatnonzero(np.abs(values - level) > hysteresis / 2)
            is_above = values[known] > level
            changes = np.flatnonzero(is_above[1:] != is_above[:-1]) + 1
            if not 2 * PROFILE_CYCLE_COUNT < len(changes) <= 2 * len(rows) / MIN_POINT_COUNT:
                continue
            halves = np.diff(known[changes[-2 * PROFILE_CYCLE_COUNT - 1 :]]).reshape(-1, 2).T
            if any(map(_is_regular, (halves.sum(axis=0), *halves))):
                for edges in (changes[::2], changes[1::2]):
                    is_falling = not is_above[edges[0]]
                    edge_level = level + (-hysteresis if is_falling else hysteresis) / 2
                    boundary = Boundary(signal, edge_level, hysteresis, is_falling)
                    yield Candidate(boundary, known[edges])


def _is_regular(row_counts: Ints) -> bool:
    median = np.sort(row_counts)[len(row_counts) // 2]
    is_typical = np.abs(row_counts - median) < DURATION_TOLERANCE * median
    return bool(median >= MIN_POINT_COUNT and is_typical.mean() >= MIN_REGULAR_FRACTION)


def _average_unwarped(rows: Floats, starts: Ints) -> tuple[Floats, Floats]:
    """The template and repeatability after or before `starts`, whichever side has no pauses."""
    time = rows[starts[-PROFILE_CYCLE_COUNT - 1 :], 0]
    offsets = np.linspace(0, np.quantile(np.diff(time), 0.25), 32, endpoint=False)
    averages = [
        average_cycles(rows[rows[:, 0].searchsorted(times, "right") - 1, 1:])
        for times in (time[:-1, None] + offsets, time[1:, None] - offsets[1] - offsets[::-1])
    ]
    template, _, repeatability = max(averages, key=lambda average: average[2].sum())
    return template, repeatability
