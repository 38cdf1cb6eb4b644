"""Features of a fault: how each signal deviates from the expected value of the asset's model.

Every feature is dimensionless and 0 for a healthy signal, so faults are comparable across the
assets of a group. A table of windows has the shape windows x signals x features.
"""

import math
from collections.abc import Sequence

import numpy as np

from ocsvm_monitor.engine.views import Cause
from ocsvm_monitor.estimators.arrays import Floats

LEVEL, DISPERSION, ROUGHNESS, SENSOR_FAULT = range(4)
FEATURE_COUNT = 4

MAX_HEALTHY_MEAN = 2.0  # of a window's z-scores
MAX_HEALTHY_SIGMA = 1.3  # of a window's z-scores, and of their first differences / √2
MAX_Z_SCORE = 1e4
# A level shift that the engine detects can be small relative to a signal's spread, as for a
# temperature that follows the weather. So the alarm's causes are added explicitly.
CAUSE_WEIGHT = 1.0  # added to LEVEL, times the cause's share
SENSOR_FAULT_WEIGHT = 3.0  # the same for a stuck, missing or categorical signal


def compute_window_features(
    deviations: Floats, signals: Sequence[str], causes: Sequence[Cause]
) -> Floats:
    """`deviations` is readings x signals, (actual − expected) / spread, NaN where unknown."""
    z_scores = deviations.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
    mean = _compute_nan_mean(z_scores)
    table = np.zeros((len(signals), FEATURE_COUNT))
    table[:, LEVEL] = np.sign(mean) * _compute_log_excess(np.abs(mean), MAX_HEALTHY_MEAN)
    table[:, DISPERSION] = _compute_log_excess(
        np.sqrt(_compute_nan_mean((z_scores - mean) ** 2)), MAX_HEALTHY_SIGMA
    )
    table[:, ROUGHNESS] = _compute_log_excess(
        np.sqrt(_compute_nan_mean((z_scores[1:] - z_scores[:-1]) ** 2) / 2), MAX_HEALTHY_SIGMA
    )
    for cause in causes:
        if cause.signal in signals and math.isfinite(cause.share):
            signal_features = table[signals.index(cause.signal)]
            residual = cause.actual - cause.expected
            if cause.note == "stuck" or math.isnan(residual):
                signal_features[SENSOR_FAULT] = (
                    SENSOR_FAULT_WEIGHT * cause.share * (-1 if cause.note == "missing" else 1)
                )
            else:
                signal_features[LEVEL] += math.copysign(CAUSE_WEIGHT * cause.share, residual)
    return table


def _compute_nan_mean(table: Floats) -> Floats:
    is_known = table == table
    return np.asarray(
        np.where(is_known, table, 0).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)
    )


def _compute_log_excess(magnitude: Floats, threshold: float) -> Floats:
    """Logarithmic, so that one extreme signal does not dominate the pattern."""
    return np.asarray(np.log(np.maximum(magnitude / threshold, 1)))


def align_to_signals(
    windows: Floats, signals: Sequence[str], signal_order: Sequence[str]
) -> Floats:
    """One row of features per window, in `signal_order`. Absent signals count as healthy."""
    index_by_signal = {signal: index for index, signal in enumerate(signal_order)}
    table = np.zeros((len(windows), len(signal_order), FEATURE_COUNT), np.float32)
    table[:, [index_by_signal[signal] for signal in signals]] = windows
    return table.reshape(len(windows), -1)


def normalize_rows(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-6))


def compute_pattern(rows: Floats) -> Floats:
    """An episode as one unit vector. Signs are kept separate so that oscillations do not cancel."""
    return normalize_rows(np.stack([rows, -rows], axis=-1).clip(0).mean(axis=0).ravel())
