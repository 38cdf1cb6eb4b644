"""The typical course of each signal over a cycle, and its division into phases."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from ocsvm_monitor.alignment.cycles.warping import find_warping_path, resample
from ocsvm_monitor.ingest.samples import Bools, Floats, Ints
from ocsvm_monitor.numerics.statistics import compute_median, compute_quantiles

MIN_POINT_COUNT, MAX_POINT_COUNT = 8, 64  # per cycle
PROFILE_CYCLE_COUNT = 12
MAX_PHASES_PER_SIGNAL = 8
MAX_PHASE_COUNT = 128  # per asset
MIN_PHASE_FRACTION = 0.06  # of the cycle; the mean of a shorter phase depends on sample timing
MIN_PHASED_REPEATABILITY = 0.5  # below it, a signal has only its mean, minimum and maximum
MIN_CHANGE_FRACTION, MIN_CHANGE_SIGMAS = 0.02, 2.0  # of the range; of the scatter of a point
ALIGNING_REPEATABILITY = 0.8  # times the best signal's; only such signals align a cycle
TIMEOUT_DURATIONS = 4.0  # a cycle that has lasted this many typical durations is overdue


class Cycle(NamedTuple):
    time: Floats
    values: Floats
    """Readings x signals."""
    end: float

    @classmethod
    def from_rows(cls, rows: Floats, end: float) -> Cycle:
        """Each row is a time and then the values. Rows that share a time are spread evenly."""
        time = np.append(rows[:, 0], end)
        first = np.flatnonzero(np.diff(time, prepend=-np.inf) > 0)
        return cls(np.interp(np.arange(len(rows)), first, time[first]), rows[:, 1:], end)

    @property
    def duration(self) -> float:
        return self.end - float(self.time[0])

    def resample_to(self, point_count: int) -> Cycle:
        values = resample(*self, max(self.duration, 1e-6) / point_count)
        time = np.linspace(self.time[0], self.end, len(values), endpoint=False)
        return Cycle(time, values, self.end)


class Profile(msgspec.Struct, frozen=True):
    duration: float
    template: Floats
    """Points x signals: the median of the aligned cycles."""
    sigma: Floats
    """Points x signals: their standard deviation around it."""
    repeatability: Floats
    """Per signal, the fraction of its variance that the template explains."""
    is_rigid: bool
    """The machine runs by a timer, so a cycle of the usual length is compared without warping."""
    phases: Sequence[Sequence[tuple[int, int]]] = ()
    """Per signal, the ranges of template points within which it is about level."""

    @property
    def step(self) -> float:
        return self.duration / len(self.template)

    def select_aligning(self) -> Bools:
        best = max(self.repeatability.max(), MIN_PHASED_REPEATABILITY)
        return np.asarray(self.repeatability >= ALIGNING_REPEATABILITY * best)

    def align(self, cycle: Cycle) -> tuple[Floats, Ints]:
        """The cycle resampled to the template's step, and the warping path into it."""
        end = min(cycle.end, float(cycle.time[0]) + TIMEOUT_DURATIONS * self.duration)
        count = int(cycle.time.searchsorted(end, "right"))
        points = resample(cycle.time[:count], cycle.values[:count], end, self.step)
        columns = self.select_aligning()
        if not columns.any() or (self.is_rigid and abs(len(points) - len(self.template)) <= 1):
            return points, np.linspace(0, len(points) - 1, len(self.template)).round().astype(int)
        template = self.template[:, columns]
        low, scale = template.min(axis=0), np.ptp(template, axis=0)
        return points, find_warping_path(
            (template - low) / scale, (points[:, columns] - low) / scale
        )

    def compute_min_changes(self) -> Floats:
        """Per signal, the change of a phase or an extreme that sample timing or noise explains."""
        scatter = MIN_CHANGE_SIGMAS * compute_median(self.sigma)
        return np.asarray(
            np.nan_to_num(np.maximum(MIN_CHANGE_FRACTION * np.ptp(self.template, axis=0), scatter))
        )

    def compute_weights(self) -> Floats:
        """Points x signals. A point on a steep edge says more about timing than about level."""
        steps = np.abs(
            np.diff(self.template, axis=0, prepend=self.template[:1], append=self.template[-1:])
        )
        scale = np.maximum(self.compute_min_changes(), np.finfo(float).tiny ** 0.25)
        return np.asarray(1 / (1 + np.square(np.maximum(steps[1:], steps[:-1]) / scale)))

    def find_phases(self) -> list[list[tuple[int, int]]]:
        is_phased = self.repeatability >= MIN_PHASED_REPEATABILITY
        count = min(MAX_PHASES_PER_SIGNAL, MAX_PHASE_COUNT // max(int(is_phased.sum()), 1))
        return [
            _segment_curve(curve, count) if phased and count > 1 else []
            for curve, phased in zip(self.template.T, is_phased, strict=True)
        ]


def fit_profile(cycles: Sequence[Cycle]) -> Profile:
    """DTW barycentre averaging, begun from a short cycle, which is unlikely to hold a pause."""
    by_duration = sorted(cycles, key=lambda cycle: cycle.duration)
    seed = by_duration[len(cycles) // 3]
    duration = max(seed.duration, 1e-6)
    # By the intervals, not the count: a sender of changes is silent for most of the cycle.
    interval = np.median(np.diff(seed.time, append=seed.end))
    point_count = min(max(round(duration / max(interval, 1e-6)), MIN_POINT_COUNT), MAX_POINT_COUNT)
    step = duration / point_count
    is_rigid = np.median([abs(cycle.duration - duration) for cycle in cycles]) < step / 4
    template = resample(*seed, step)
    # Warping would fit noise, so the first alignment uses only the smooth signals.
    profile = Profile(duration, template, template, _compute_smoothness(template), bool(is_rigid))
    for _ in range(2):
        aligned = np.array([points[path] for points, path in map(profile.align, cycles)])
        template, sigma, repeatability = average_cycles(aligned)
        profile = replace(profile, template=template, sigma=sigma, repeatability=repeatability)
    return replace(profile, phases=profile.find_phases())


def _compute_smoothness(curves: Floats) -> Floats:
    """The lag-1 autocorrelation, by the von Neumann ratio; 0 for a constant or missing signal."""
    with np.errstate(all="ignore"):
        ratio = np.square(np.diff(curves, axis=0)).mean(axis=0) / curves.var(axis=0)
    return np.asarray(np.nan_to_num(1 - ratio / 2) >= 0.5, np.float64)


def average_cycles(aligned: Floats) -> tuple[Floats, Floats, Floats]:
    """The template, sigma and repeatability of `aligned`, which is cycles x points x signals.

    Quantiles keep an aborted cycle out of the result.
    """
    template = compute_median(aligned)
    unexplained = compute_quantiles(np.square(aligned - template).mean(axis=1), 0.75)[0]
    variance = compute_median(np.square(aligned - template.mean(axis=0)).mean(axis=1))
    is_varying = np.ptp(template, axis=0) > 1e-9 * np.abs(template).max(axis=0)
    with np.errstate(all="ignore"):
        repeatability = np.where(is_varying, np.nan_to_num(1 - unexplained / variance), 0)
    sigma = 1.4826 * compute_median(np.abs(aligned - template))
    return template, sigma, repeatability.clip(0, 1)


def _segment_curve(curve: Floats, count: int) -> list[tuple[int, int]]:
    """The piecewise-constant fit with the least squared error, by dynamic programming."""
    size = len(curve)
    min_length = max(round(MIN_PHASE_FRACTION * size), 2)
    curve = (curve - curve.mean()) / curve.std()
    sums, squares = (np.concatenate(([0], np.cumsum(x))) for x in (curve, curve**2))
    lengths = np.arange(size + 1) - np.arange(size + 1)[:, None]
    errors = squares - squares[:, None] - (sums - sums[:, None]) ** 2 / np.maximum(lengths, 1)
    # A small cost per squared length divides long level stretches, once all steps are fitted.
    errors = np.where(lengths >= min_length, errors + 0.02 * lengths**2 / size, np.inf)
    totals, choices = errors[0], []
    for _ in range(min(count, size // min_length) - 1):
        candidates = totals[:, None] + errors
        choices.append(candidates.argmin(axis=0))
        totals = candidates.min(axis=0)
    edges = [size]
    for choice in reversed(choices):
        edges.append(int(choice[edges[-1]]))
    return list(pairwise([0, *reversed(edges)]))
