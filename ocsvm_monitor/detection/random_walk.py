"""A random-walk allowance: the offset due to a signal's low-frequency variance grows with √time.

A lasting deviation is learned once it is within the allowance. A stationary signal has no
allowance, so its alarm stays active.
"""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.backtest import StandardizedRows
from ocsvm_monitor.detection.constants import DAY_SECONDS
from ocsvm_monitor.detection.model import ModelParameters
from ocsvm_monitor.detection.protocol import TrainingSet
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array

_STEP_TAIL_FRACTION = 0.1  # winsorized, so that one earlier step does not count as a random walk


def estimate_random_walk(time: Array, values: Array, seconds: float, tail_fraction: float) -> Array:
    """The sigma of a signal's change over `seconds`, less noise: a variogram less its nugget."""
    later = np.searchsorted(time, time + seconds)
    earlier = np.flatnonzero(np.append(time, np.inf)[later] < time + 1.5 * seconds)
    lag_variance, nugget = (
        statistics.compute_winsorized_moments(changes, tail_fraction)[1] ** 2
        for changes in (values[later[earlier]] - values[earlier], np.diff(values, axis=0))
    )
    sampling_error = parameters.OUTLIER_SIGMAS * np.sqrt(
        2 / statistics.count_per_column(~np.isnan(values))
    )
    walk = np.fmax(lag_variance - nugget * (1 + sampling_error), 0)
    # Where noise dominates, the signal is stationary and its low-frequency variance is bounded.
    return statistics.fill_nan(np.sqrt(walk) * walk / (walk + nugget))


def find_random_walk_offsets(
    tables: ModelParameters, data: TrainingSet, rows: StandardizedRows, onset: Array
) -> Array:
    """Per signal: whether its deviation since `onset` (NaN for none) is within the allowance."""
    time, now, tail = data.time, data.time[-1], parameters.TAIL_FRACTION
    seconds = min(DAY_SECONDS, (np.nanmin(onset) - time[0]) / (parameters.MIN_BLOCKS - 1))
    is_within = np.asarray(now - onset >= seconds) & (seconds > 0)
    if not is_within.any():
        return is_within
    is_running, is_since = ~tables.regimes.is_rest[rows.regime][:, None], time[:, None] >= onset
    is_scored = rows.is_steady[:, None] & (is_running | ~(is_since & is_running).any(axis=0))
    is_latest = is_scored & is_since
    count = len(time) - np.searchsorted(time, now - seconds / 2)
    is_latest &= is_latest[::-1].cumsum(axis=0)[::-1] <= count
    ranges = np.abs(np.diff(rows.residuals, axis=0, prepend=np.nan))
    ranges[~data.is_adjacent] = np.nan
    level_walk = np.zeros(len(onset))
    for series in rows.z_scores, rows.residuals, ranges:
        is_kept = data.is_adjacent if series is ranges else data.is_point
        healthy = np.where(data.withheld | ~is_scored, np.nan, series)[is_kept]
        healthy_mean, sigma = statistics.compute_winsorized_moments(healthy, tail)
        latest = np.where(is_latest, series, np.nan)[is_kept]
        offset = (
            statistics.compute_winsorized_moments(latest, _STEP_TAIL_FRACTION)[0] - healthy_mean
        )
        low, high = statistics.compute_quantiles(healthy, tail, 1 - tail)
        healthy_range = (
            sigma
            if series is ranges
            else np.where(offset > 0, high - healthy_mean, healthy_mean - low)
        )
        walk = estimate_random_walk(time[is_kept], healthy, seconds, _STEP_TAIL_FRACTION)
        if series is rows.z_scores:
            level_walk = walk
        elif series is rows.residuals:
            # A weak regression hardly constrains a signal with low-frequency variance.
            walk = np.maximum(walk, level_walk * np.minimum(2 * sigma**2, 1))
        allowance = parameters.RANDOM_WALK_SIGMAS * walk * (1 + np.sqrt((now - onset) / seconds))
        is_within &= ~(np.abs(offset) > healthy_range + allowance)
    return np.asarray(is_within & is_latest.any(axis=0))
