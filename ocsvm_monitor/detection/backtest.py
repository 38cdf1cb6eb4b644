"""Runs the control charts over a baseline's rows, for use while the history is too short."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.detectors import CHARTS
from ocsvm_monitor.detection.detectors.control_chart import ChartInput
from ocsvm_monitor.detection.preprocessing import median_filter
from ocsvm_monitor.detection.preprocessing.median_filter import FilterState
from ocsvm_monitor.detection.preprocessing.regression import fit_regression
from ocsvm_monitor.detection.preprocessing.screening import find_held_signals
from ocsvm_monitor.detection.protocol import TrainingSet
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array, Segments


class StandardizedRows(NamedTuple):
    """A training set's rows under a model. Tables are rows x d, with NaN for what is unknown."""

    z_scores: Array
    residuals: Array
    regime: Array
    gain: Array
    is_steady: Array
    """The row does not follow a change of regime closely."""


def cross_validate_residuals(
    z_scores: Array, is_training: Array, is_predictor: Array, is_context: Array
) -> Array:
    """Each contiguous block's residuals, from a regression on the other blocks."""
    residuals = np.empty_like(z_scores)
    for start, end in pairwise(
        np.linspace(0, len(z_scores), parameters.MIN_BLOCKS + 1).astype(int)
    ):
        is_other = is_training.copy()
        is_other[start:end] = False
        others = z_scores[is_other if is_other.any() else is_training]
        residuals[start:end] = fit_regression(others, is_predictor, is_context).compute_residuals(
            z_scores[start:end]
        )
    return residuals


def compute_statistics(
    data: TrainingSet, rows: StandardizedRows, period: float
) -> dict[str, Array]:
    """Each chart's statistic at each row, with NaN where it has none.

    Rows that lie far apart are taken as neighbours, which overstates every statistic.
    """
    count, width = rows.z_scores.shape
    segments, model = Segments.create_single(count), np.zeros(count, np.intp)
    series, is_known = np.stack((rows.z_scores, rows.residuals), axis=1), ~np.isnan(rows.z_scores)
    series = segments.forward_fill(series, ~np.isnan(series), np.zeros((1, 2, width), np.float32))
    state = FilterState.create(width).take(None)
    filtered = median_filter.filter_median(segments, series, None, state)
    periods = np.diff(data.time, prepend=-np.inf) / period
    periods = np.where(data.is_adjacent, np.minimum(2 * periods, 1), periods)[:, None]
    is_same_regime = np.diff(rows.regime, prepend=rows.regime[0])[:, None] == 0
    run = segments.accumulate_runs(is_known & is_same_regime, np.zeros((1, width), np.float32))
    gain, results = rows.gain * is_known, {}
    excursion = filtered.levels[-1] * gain
    inputs = ChartInput(segments, model, *filtered, excursion, gain, gain, gain, np.array([period]))
    for chart in CHARTS:
        is_valid = (
            run >= median_filter.WINDOW + median_filter.LAGS if chart.uses_differences else is_known
        )
        duration = np.minimum(periods, chart.get_max_backtest_duration()) * is_valid
        batch = inputs._replace(duration=duration.astype(np.float32))
        limits, chart_state = chart.create_parameters(width), chart.create_state(width)
        statistic = chart.compute_statistic(limits.take(None), batch, chart_state.take(None))
        results[chart.name] = np.where(is_valid, statistic, np.nan)
    return results


def compute_block_maxima(statistic: Array) -> Array:
    """MIN_BLOCKS x 2 x d, over blocks with equal counts of rows; NaN if there are too few."""
    statistic = statistic[~np.isnan(statistic).all(axis=1)]
    if len(statistic) < 4 * parameters.MIN_BLOCKS:
        return np.full((parameters.MIN_BLOCKS, 2, statistic.shape[1]), np.nan)
    starts = np.arange(parameters.MIN_BLOCKS) * len(statistic) // parameters.MIN_BLOCKS
    maxima = np.fmax.reduceat(np.stack((statistic, -statistic), axis=1), starts)
    return np.asarray(np.maximum(maxima, 0))


def estimate_low_frequency_ratio(values: Array, resolution: Array) -> Array:
    """A column's sigma over its noise's (von Neumann's ratio), less that of half noise."""
    changes = np.diff(values, axis=0)
    updates = np.where(changes == 0, np.nan, changes)
    is_held = find_held_signals(updates, resolution)
    sigma, difference_sigma = (
        statistics.compute_winsorized_moments(table, parameters.TAIL_FRACTION)[1]
        for table in (values, np.where(is_held, updates, changes))
    )
    ratio = np.sqrt(2) * np.fmax(sigma / difference_sigma - 1, 0)
    return np.asarray(np.minimum(ratio, parameters.OUTLIER_SIGMAS))
