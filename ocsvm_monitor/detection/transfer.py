"""Converts one asset's filter state to new parameters, so that a model change causes no step."""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.detectors import CHARTS, STUCK
from ocsvm_monitor.detection.detectors.control_chart import ChartChange
from ocsvm_monitor.detection.model import DetectionState, ModelParameters
from ocsvm_monitor.detection.preprocessing import regimes
from ocsvm_monitor.detection.preprocessing.median_filter import filter_median
from ocsvm_monitor.detection.preprocessing.screening import unwrap_angles
from ocsvm_monitor.numerics.segments import Array, Segments


def transfer_to_model(
    state: DetectionState, old: ModelParameters, new: ModelParameters, recent: Array
) -> None:
    """All have the same width. `recent` holds the latest samples' values, oldest first."""
    values = unwrap_angles(recent, np.where(new.is_angle, new.pivot, np.nan))
    regime, z_scores = regimes.classify_rows(new.regimes, values)
    rows = Segments.create_single(len(values))
    z_scores = np.where(np.isnan(z_scores[-1]), 0, z_scores)
    z_scores = rows.forward_fill(z_scores, ~np.isnan(z_scores), np.zeros_like(z_scores[:1]))
    inputs = np.stack((z_scores, z_scores @ new.regression.weights), axis=1)
    filter_state = state.filter.take(None)
    filter_median(rows, inputs, None, filter_state)
    state.filter = filter_state.take(0)
    ratio = old.regimes.pooled_sigma / new.regimes.pooled_sigma
    is_comparable = new.is_watched & (ratio < parameters.MAX_SCALE_RATIO)
    is_comparable &= old.regimes.exists.sum() == new.regimes.exists.sum()
    ratio = np.where(is_comparable, ratio, 0)
    for chart in CHARTS:
        change = ChartChange(ratio, np.diag(ratio), ratio == 0)
        chart.transfer_state(state.charts[chart.name], change)
    STUCK.transfer_state(state.stuck, float(old.period / new.period))
    if state.transitions.regime >= 0:
        state.transitions.regime = np.array(regime[-1])


def transfer_to_weights(
    state: DetectionState, old: Array, new: Array, is_recovered: Array, is_reset: Array
) -> None:
    """After predictors were excluded or admitted again. Recovered signals start from 0."""
    mapping = ~is_recovered[:, None] * _invert_weights(old) @ new
    state.filter.window[:, 1] = state.filter.window[:, 1] @ mapping
    for chart in CHARTS:
        chart.transfer_state(
            state.charts[chart.name], ChartChange(np.ones(len(old)), mapping, is_reset)
        )
    state.filter.continuity = np.zeros_like(state.filter.continuity)


def _invert_weights(weights: Array) -> Array:
    """Columns that pad a stack are all zero."""
    return np.linalg.inv(weights.astype(np.float64) + np.diag(weights.diagonal() == 0))
