"""Drift: a gradual offset from a fixed reference, beyond the signal's random-walk allowance."""

from typing import NamedTuple

import msgspec
import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.backtest import StandardizedRows
from ocsvm_monitor.detection.constants import DAY_SECONDS
from ocsvm_monitor.detection.model import ModelParameters
from ocsvm_monitor.detection.preprocessing import regimes
from ocsvm_monitor.detection.protocol import TrainingSet
from ocsvm_monitor.detection.random_walk import estimate_random_walk
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import pad_array

_REFERENCE_ROWS = 64  # per regime
_MAX_REFERENCE_ROWS = 256


class DriftReference(msgspec.Struct, frozen=True):
    """Healthy rows from when each regime first appeared, kept as the baseline is updated."""

    values: Array
    time: Array
    """Per signal, the running time at which its rows were recorded."""
    walk: Array
    """2 x d: the largest daily random walk of the level and of the residual, in their units."""


class DriftResult(NamedTuple):
    """Per signal."""

    normalized_score: Array
    """1 at the limit; NaN where there is no evidence."""
    is_gradual: Array
    actual: Array
    expected: Array
    walk: Array


def extend_reference(
    reference: DriftReference | None,
    tables: ModelParameters,
    data: TrainingSet,
    rows: StandardizedRows,
) -> DriftReference:
    """Adds rows for each regime that has too few of them, and for each new signal."""
    width, min_count = data.values.shape[1], parameters.MIN_REGIME_POINTS
    values, time, walk = np.zeros((0, width)), np.full(width, np.nan), np.zeros((2, width))
    if reference is not None:
        values = pad_array(reference.values, (len(reference.values), width), np.nan)
        time = pad_array(reference.time, (width,), np.nan)
        walk = pad_array(reference.walk, (2, width))
    regime = regimes.classify_rows(tables.regimes, values)[0] if len(values) else np.zeros(0)
    parts = [values]
    for index in np.flatnonzero(~tables.regimes.is_rest):
        is_lacking = statistics.count_per_column(~np.isnan(values[regime == index])) < min_count
        if not (is_lacking & tables.is_watched).any() or len(values) >= _MAX_REFERENCE_ROWS:
            continue
        is_member = (rows.regime == index) & rows.is_steady & data.is_point
        healthy = np.where(data.withheld, np.nan, data.values)[is_member]
        is_lacking &= tables.is_watched & (
            statistics.count_per_column(~np.isnan(healthy)) >= 2 * min_count
        )
        if len(healthy := healthy[~np.isnan(healthy[:, is_lacking]).all(axis=1)]):
            parts.append(statistics.sample_evenly(healthy, _REFERENCE_ROWS))
            time = np.where(is_lacking & np.isnan(time), data.time[-1], time)
    return DriftReference(np.concatenate(parts), time, walk)


def rebase_reference(
    reference: DriftReference, drift: DriftResult, columns: Array, now: float
) -> DriftReference:
    """Moves the reference of these signals to where they are now."""
    shift = statistics.fill_nan(drift.actual - drift.expected) * columns
    return DriftReference(
        reference.values + shift, np.where(columns, now, reference.time), drift.walk
    )


def measure_drift(
    reference: DriftReference,
    tables: ModelParameters,
    data: TrainingSet,
    rows: StandardizedRows,
    resolution: Array,
    is_context: Array,
) -> DriftResult:
    """The latest day's levels, and their residuals, against the reference's."""
    is_usable = data.is_point & rows.is_steady & ~tables.regimes.is_rest[rows.regime]
    is_recent = is_usable & (data.time > data.time[-1] - DAY_SECONDS)
    (shift, actual, shift_in_units), spread = _compare_levels(reference, tables, rows, is_recent)
    regression, sigma, width = tables.regression, tables.regimes.pooled_sigma, len(shift)
    residual = regression.compute_residuals(shift)
    is_explained = regression.find_explained(is_context)
    # Unless context explains it, a signal that has stayed where it was has not drifted.
    bounds = np.minimum(shift, 0), np.maximum(shift, 0)
    residual = np.where(is_explained, residual, residual.clip(*bounds))
    time, days = data.time[is_usable], (data.time[-1] - reference.time) / DAY_SECONDS
    walks = reference.walk / sigma
    excess, is_gradual = np.zeros((2, width)), np.zeros((2, width), bool)
    comparisons = (
        (rows.z_scores, shift, spread, 1),
        (rows.residuals, residual, regression.compute_residuals(spread), parameters.PEAK_TOLERANCE),
    )
    for index, (series, offset, reference_z_scores, tolerance) in enumerate(comparisons):
        healthy = np.where(data.withheld, np.nan, series)[is_usable]
        # Also over half a day, to include the daily cycle: a signal that has one is seasonal too.
        half_day_walk, walk = (
            estimate_random_walk(time, healthy, seconds, 2 * parameters.TAIL_FRACTION)
            for seconds in (DAY_SECONDS / 2, DAY_SECONDS)
        )
        walks[index] = np.fmax(walks[index], np.maximum(walk, half_day_walk * ~is_explained))
        scatter = tolerance * np.fmax(
            _estimate_scatter(reference_z_scores, healthy), resolution / 2
        )
        limit = parameters.OUTLIER_SIGMAS * np.hypot(scatter, walks[index] * np.sqrt(days))
        excess[index] = np.abs(offset) / limit
        if (excess[index] > parameters.CLEAR_FRACTION / 2).any():
            is_gradual[index] = _find_largest_jump(series[is_usable], time) < np.abs(offset) / 2
            is_smooth = _find_largest_jump(rows.z_scores[is_usable], time) < np.abs(shift)
            is_gradual[index] &= is_smooth | is_explained
    excess[0, is_explained] = 0
    # Wear in one signal also shifts the residuals of those that it predicts.
    suspect = statistics.fill_nan(excess.sum(axis=0) * ~is_context).argmax()
    is_smeared = np.abs(regression.weights[suspect] * shift[suspect]) > np.abs(residual) / 2
    excess[1, is_smeared & (np.arange(width) != suspect)] = 0
    best = (excess[1] > excess[0]).astype(np.intp), np.arange(width)
    expected = actual - np.where(best[0], residual * sigma, shift_in_units)
    return DriftResult(
        excess[best] * tables.is_watched, is_gradual[best], actual, expected, walks * sigma
    )


def _estimate_scatter(reference_z_scores: Array, healthy: Array) -> Array:
    """The sigma of the reference's rows, or the present noise if that is larger."""
    sigma, noise = (
        statistics.compute_winsorized_moments(table, parameters.TAIL_FRACTION)[1]
        for table in (reference_z_scores, np.diff(healthy, axis=0) / np.sqrt(2))
    )
    return np.asarray(np.fmax(sigma, noise))


def _compare_levels(
    reference: DriftReference, tables: ModelParameters, rows: StandardizedRows, is_recent: Array
) -> tuple[Array, Array]:
    """Regime by regime. Returns the shift in sigmas, the level and the shift in units; and the
    reference's rows less their medians."""
    regime, reference_z_scores = regimes.classify_rows(tables.regimes, reference.values)
    sums, spreads = np.zeros((4, reference_z_scores.shape[1])), [reference_z_scores[:0]]
    for index in np.unique(rows.regime[is_recent]):
        before = reference_z_scores[regime == index]
        after = rows.z_scores[is_recent & (rows.regime == index)]
        count = np.minimum(
            *(statistics.count_per_column(~np.isnan(table)) for table in (before, after))
        )
        centre, latest = statistics.compute_median(before), statistics.compute_median(after)
        sigma = 1 / tables.regimes.inverse_sigma[index]
        level = tables.regimes.centre[index] + latest * sigma
        terms = np.array([1 + 0 * level, latest - centre, level, (latest - centre) * sigma])
        sums += statistics.fill_nan(terms * count * (count >= parameters.MIN_REGIME_POINTS / 2))
        spreads.append(before - centre)
    return sums[1:] / sums[0], np.concatenate(spreads)


def _find_largest_jump(values: Array, time: Array) -> Array:
    """Between the medians of neighbouring half days."""
    length = max(4, int(len(time) * DAY_SECONDS / 2 / max(np.ptp(time), 1)))
    blocks = values[len(values) % length :].reshape(-1, length, values.shape[1])
    medians = statistics.compute_median(blocks.swapaxes(0, 1)) if len(blocks) else values[:0]
    if len(medians):  # a jump may lie within a stretch of unknown values
        rows = Segments.create_single(len(medians))
        medians = rows.forward_fill(medians, ~np.isnan(medians), medians[:1])
    jumps = np.abs(np.diff(medians, axis=0))
    return np.where(
        statistics.count_per_column(~np.isnan(jumps)) >= 4, np.fmax.reduce(jumps, initial=0), np.inf
    )
