"""Decides which signals measure the machine, of what kind each is, and at what resolution."""

import re
from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.constants import MAX_CATEGORIES
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array

FULL_TURN = 360.0
# What PLCs and gateways send for "no value". As float32, since baselines are stored so.
SENTINELS = np.array([2**15 - 1, -(2**15), 2**16 - 1, 2**31 - 1, -(2**31), 2**32 - 1, -9999], "f4")
_EPOCH_SECONDS = (1e9, 4e9)
_IDENTIFIER_NAME = re.compile(
    r"(^|[^a-z])(id|uuid|serial|seq|sequence|batch|lot|order|job)([^a-z]?(no|nr|num|number))?$"
)
_COUNTER_NAME = re.compile(
    r"(^|[^a-z])(count|counter|total|totali[sz]er|hours|uptime|runtime|starts|cycles|energy"
    r"|[km]?wh)([^a-z]|$)"
)


class Screening(NamedTuple):
    left_out: dict[int, str]
    """Why each of these columns is not modelled."""
    is_modelled: Array
    is_monotonic: Array
    """It only rises, apart from resets, so a fall is no fault."""
    is_predictor: Array
    pivot: Array
    """An angle's circular mean; NaN for other signals."""
    resolution: Array
    """0 for a category."""
    values: Array
    """With angles unwrapped, and NaN for sentinels and for what is left out."""

    def clean_values(self, values: Array) -> Array:
        """Other rows, with angles unwrapped and NaN for what is left out."""
        return np.where(self.is_modelled, unwrap_angles(values, self.pivot), np.nan)


def screen_signals(
    names: tuple[str, ...], values: Array, is_categorical: Array, is_angle: Array
) -> Screening:
    values = _mask_sentinels(values, is_categorical)
    pivot = _find_pivots(values, is_angle, is_categorical)
    values = unwrap_angles(values, pivot)
    left_out, is_monotonic, resolution = {}, np.zeros(len(names), bool), np.ones(len(names))
    for column, (name, series) in enumerate(zip(names, values.T.copy(), strict=True)):
        series = series[~np.isnan(series)]
        snake_case_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        if len(series) < min(parameters.MIN_VALUES, len(values) / 2) or not len(series):
            left_out[column] = "too few values"
            continue
        ordered, changes = np.sort(series), np.diff(series)
        level_count = 1 + int(np.count_nonzero(ordered[1:] > ordered[:-1]))
        is_integer = bool((ordered == np.rint(ordered)).all())
        # It has many distinct values, and never returns to an earlier one.
        is_unique = parameters.MIN_REGIME_POINTS < level_count == 1 + np.count_nonzero(changes)
        is_monotonic[column] = _is_monotonic(changes, is_integer=is_integer)
        if is_categorical[column]:
            is_monotonic[column] = False
            if is_unique or level_count > MAX_CATEGORIES:
                left_out[column] = "identifier"
        elif _is_turning(ordered, changes, is_angle=not np.isnan(pivot[column])):
            left_out[column] = "turning angle"
        elif is_integer and _IDENTIFIER_NAME.search(snake_case_name):
            left_out[column] = "identifier"
        elif is_monotonic[column] and _is_epoch_time(ordered):
            left_out[column] = "clock"
        elif _is_counter(
            snake_case_name, ordered, changes, level_count, bool(is_monotonic[column])
        ):
            left_out[column] = "counter"
        elif is_integer and is_unique and np.abs(ordered).min() >= 1e4:
            left_out[column] = "identifier"
        else:
            resolution[column] = _estimate_resolution(ordered)
    is_modelled = np.array([column not in left_out for column in range(len(names))])
    values = np.where(is_modelled, values, np.nan)
    is_monotonic &= is_modelled
    is_predictor = is_modelled & ~is_categorical & ~is_monotonic
    resolution *= ~is_categorical
    return Screening(left_out, is_modelled, is_monotonic, is_predictor, pivot, resolution, values)


def unwrap_angles(values: Array, pivot: Array) -> Array:
    """Moves each angle to within half a turn of its pivot."""
    turns = np.rint((values - pivot) / FULL_TURN)
    return np.asarray(values - FULL_TURN * statistics.fill_nan(turns))


def find_held_signals(updates: Array, resolution: Array) -> Array:
    """Whether each column of `updates` typically changes by more than one resolution step.

    Such a signal repeats because it is held between updates, not because its sensor is coarse.
    """
    return np.asarray(statistics.compute_median(np.abs(updates)) > 1.5 * resolution)


def _mask_sentinels(values: Array, is_categorical: Array) -> Array:
    """A sentinel is missing where it is further from the other values than those span."""
    is_large = np.abs(values) >= np.abs(SENTINELS).min()
    if not is_large.any():
        return values
    is_sentinel = is_large & np.isin(values.astype(np.float32), SENTINELS) & ~is_categorical
    others = np.where(is_sentinel, np.nan, values)
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    return np.where(
        is_sentinel & ~(np.abs(2 * values - low - high) <= 3 * (high - low)), np.nan, values
    )


def _spans_turn(low: Array, high: Array) -> Array:
    """From 0 to 360, or from −180 to 180."""
    start = np.where(low < 0, -FULL_TURN / 2, 0)
    return np.asarray(
        (low >= start) & (high <= start + FULL_TURN) & (high - low > 0.98 * FULL_TURN)
    )


def _find_pivots(values: Array, is_angle: Array, is_categorical: Array) -> Array:
    """An undeclared signal is an angle if it lies at both ends of a turn, and not between."""
    spans_turn = _spans_turn(np.fmin.reduce(values), np.fmax.reduce(values))
    pivot = np.full(len(spans_turn), np.nan)
    for column in np.flatnonzero(is_angle | spans_turn & ~is_categorical):
        series = values[~np.isnan(values[:, column]), column]
        resultant = np.exp(1j * np.deg2rad(series)).sum() / max(len(series), 1)
        # A signal that switches between exactly 0 and 360 has only those two values.
        if is_angle[column] or (abs(resultant) > 0.8 and len(np.unique(series)) > 2):
            pivot[column] = np.angle(resultant, deg=True)
    return pivot


def _is_turning(ordered: Array, changes: Array, *, is_angle: bool) -> bool:
    """An angle that goes all the way round, such as a wind direction, has no abnormal value."""
    extent, sector = ordered[-1] - ordered[0], FULL_TURN / 12
    if not FULL_TURN - sector < extent <= FULL_TURN or np.diff(ordered).max() > sector:
        return False
    jumps = np.abs(changes[np.abs(changes) > FULL_TURN / 2])
    wraps = len(jumps) >= 2 and np.median(jumps) > FULL_TURN - 2 * sector
    return is_angle or bool(wraps and _spans_turn(ordered[0], ordered[-1]))


def _is_monotonic(changes: Array, *, is_integer: bool) -> bool:
    rises, falls = np.count_nonzero(changes > 0), np.count_nonzero(changes < 0)
    # Integers may wrap around often; others are reset only now and then.
    return bool(rises >= 4 and falls * (10 if is_integer else 100) <= rises)


def _is_epoch_time(ordered: Array) -> bool:
    seconds = ordered[len(ordered) // 2] / np.array([1, 1e3, 1e6, 1e9])
    return bool(((seconds > _EPOCH_SECONDS[0]) & (seconds < _EPOCH_SECONDS[1])).any())


def _is_counter(
    snake_case_name: str, ordered: Array, changes: Array, level_count: int, is_monotonic: bool
) -> bool:
    """Rising is not enough: a clogging filter's pressure drop and a tank's level rise too."""
    if _COUNTER_NAME.search(snake_case_name):
        return is_monotonic or not np.count_nonzero(changes < 0)
    is_unbounded = ordered[-1] - ordered[0] > 100  # more than a percentage could
    return bool(is_monotonic and is_unbounded and level_count >= parameters.COUNTER_LEVELS)


def _estimate_resolution(ordered: Array) -> float:
    """The smallest change that a signal shows. Outliers at either end are trimmed first."""
    trim = int(parameters.TAIL_FRACTION * len(ordered)) + (len(ordered) > 2)
    gaps = np.diff(ordered[trim : len(ordered) - trim])
    if len(gaps := np.sort(gaps[gaps > 0])):
        # Not the least gap, since a historian's interpolation adds a few odd values.
        return float(gaps[len(gaps) // 4])
    # A constant shows only its last digit. A flag or a small code must count when it changes.
    size = abs(float(ordered[len(ordered) // 2]))
    steps = (step for step in (1, 0.1, 0.01, 0.001) if abs(size / step - round(size / step)) < 1e-3)
    return min(next(steps, 0.001 * size), 0.05 * size) or 0.02
