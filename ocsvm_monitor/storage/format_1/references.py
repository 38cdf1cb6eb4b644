"""Converts a drift reference. Format 1 stores it as a regression, format 2 as healthy rows."""

import numpy as np

from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.storage.format_1 import records

_MIN_ROWS, _MAX_ROWS = 12, 64  # per regime
# In running time. Format 1 does not record when the reference was created.
_ASSUMED_REFERENCE_SECONDS = 7 * 86400.0
_MIN_SINGULAR_RATIO = 0.1  # below it, a joint shift of signals has no measurable residual


def convert_reference(
    old: records.Reference, points: Array, drifting: dict[int, records.Cause], now: float
) -> schema.Reference | None:
    """Uses the latest `points` of each regime, minus their drift from the `old` reference.

    `drifting` holds the causes of an active drift alarm by column, and `now` is the running time.
    """
    regimes, signal_count = old.regimes, old.regimes.centre.shape[1]
    points = points[:, :signal_count]
    z_scores = (points[:, None] - regimes.centre) * regimes.inverse_scale
    z_scores[:, :, regimes.categorical - 1] = 0
    nearest = (statistics.fill_nan(z_scores) ** 2 * regimes.votes).sum(axis=2).argmin(axis=1)
    rows_by_regime = {
        regime: rows
        for regime in range(len(regimes.centre))
        if len(rows := np.flatnonzero(nearest == regime)[-_MAX_ROWS:]) >= _MIN_ROWS
        and (old.inverse_limit[regime].any() or drifting)
    }
    if not rows_by_regime:
        return None
    medians = np.array(
        [statistics.compute_median(points[rows]) for rows in rows_by_regime.values()]
    )
    known_shift = np.full(signal_count, np.nan)
    for column, cause in drifting.items():
        if column < signal_count:
            distances = np.nan_to_num(np.abs(medians[:, column] - cause.actual), nan=np.inf)
            known_shift[column] = medians[distances.argmin(), column] - cause.expected
    parts = [
        points[rows] - _estimate_shift(old, regime, z_scores[rows, regime], known_shift)
        for regime, rows in rows_by_regime.items()
    ]
    time = np.where(np.isnan(known_shift), min(now, _ASSUMED_REFERENCE_SECONDS), now)
    return schema.Reference(
        values=np.concatenate(parts), time=time, walk=np.zeros((2, signal_count))
    )


def _estimate_shift(
    old: records.Reference, regime: int, z_scores: Array, known_shift: Array
) -> Array:
    """Returns the minimum-norm shift that explains the median residuals, in the signals' units.

    `known` holds the shift of some signals, and NaN for the others.
    """
    levels, scale, is_known = old.levels, old.regimes.scale[regime], ~np.isnan(known_shift)
    signal_count = z_scores.shape[1]
    z_scores = z_scores - statistics.fill_nan(known_shift) * old.regimes.inverse_scale[regime]
    predictors, linear = levels.predictors[regime], levels.linear[regime]
    inputs = np.where(linear == 0, 0, z_scores[:, predictors])
    predicted = (inputs * linear).sum(axis=1) + inputs[:, 0] ** 2 * levels.quadratic[regime]
    residuals = statistics.compute_median(z_scores - predicted - levels.intercept[regime])
    jacobian = np.eye(signal_count)
    np.subtract.at(
        jacobian, (np.broadcast_to(np.arange(signal_count), linear.shape), predictors), linear
    )
    is_free = (old.inverse_limit[regime] > 0) & np.isfinite(residuals) & ~is_known
    shift = np.where(is_known, known_shift, 0)
    if is_free.any():
        matrix = jacobian[np.ix_(is_free, is_free)]
        solution = np.linalg.lstsq(matrix, residuals[is_free], rcond=_MIN_SINGULAR_RATIO)[0]
        shift[is_free] = solution * scale[is_free]
    return np.asarray(shift)
