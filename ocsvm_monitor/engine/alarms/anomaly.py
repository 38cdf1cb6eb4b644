"""Applies the changes that the tracker found to one asset's deviations."""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.detectors import CHARTS
from ocsvm_monitor.detection.scoring import DetectionResult
from ocsvm_monitor.engine.alarms.causes import create_cause, rank_causes
from ocsvm_monitor.engine.alarms.state import Deviation
from ocsvm_monitor.engine.alarms.tracker import Changes
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.table import AssetTable
from ocsvm_monitor.engine.baseline import admission
from ocsvm_monitor.engine.views import Cause
from ocsvm_monitor.numerics.segments import Array


def apply_changes(
    table: AssetTable,
    asset: Asset,
    result: DetectionResult,
    changes: Changes,
    row: int,
    values: Array,
) -> list[str]:
    """`values` are those of `row`. Returns the signals for which an active alarm escalates."""
    slot, alarms, tracker = asset.slot, asset.alarms, table.tracker
    now, sensitivity = table.progress.take(slot).time, float(table.rules.sensitivity[slot])
    doubled, recovered = (
        [] if mask is None else np.flatnonzero(mask[row]).tolist()
        for mask in (changes.is_doubled, changes.is_recovered)
    )
    # Signals that follow within a filter's length belong to the same event.
    is_deviating = table.rules.is_deviating[slot].copy()
    ages = tracker.age[slot][is_deviating & ~tracker.is_pending[slot]]
    is_same_event = (ages < 2 * parameters.EWMA_SAMPLES).any()
    joined = (
        _isolate_faults(result, row, is_deviating, sensitivity) if changes.is_novel[row] else []
    )
    table.flush_baseline_buffer(asset)
    earlier = asset.get_deviations()
    for column in joined:
        cause = _create_cause(asset, result, row, column, values)
        deviation = Deviation(column, asset.mode, now, cause, sensitivity, not result.is_rest[row])
        admission.begin_deviation(asset, deviation)
    table.flush_training_data(
        asset
    )  # after begin_deviation, so that the peaks are attributed to it
    for deviation in earlier:
        if deviation.column in recovered:
            admission.end_deviation(asset, deviation)
        elif result.features[row, deviation.column] * sensitivity >= 1:
            deviation.cause = _create_cause(asset, result, row, deviation.column, values)
    for array in tracker.age, tracker.announced, tracker.recovery:
        array[slot, joined + doubled] = 0
    tracker.announced[slot, joined + doubled] = np.fmax(result.deviation[row, joined + doubled], 0)
    if joined or doubled or recovered:
        alarms.change_time = now
    table.update_predictors(asset, recovered, joined)
    escalating = doubled + [
        index
        for index in joined
        if result.features[row, index] * sensitivity >= 1 / parameters.CLEAR_FRACTION
    ]
    tracker.is_pending[slot, joined] = is_deviating.any() and not is_same_event
    tracker.is_pending[slot, escalating + recovered] = False
    return (
        [] if is_same_event else [asset.get_source(asset.signals[column]) for column in escalating]
    )


def list_causes(asset: Asset, new_signals: list[str]) -> tuple[Cause, ...]:
    causes = {deviation.column: deviation.cause for deviation in asset.alarms.deviations}
    return rank_causes(list(causes.values()), new_signals)


def _isolate_faults(
    result: DetectionResult, row: int, is_deviating: Array, sensitivity: float
) -> list[int]:
    """The highest-scoring signal, and those beyond the limit of a chart that uses no residuals.

    A large residual may only reflect the highest-scoring signal. If it does not, its signal joins
    once that one is excluded from the predictors.
    """
    is_candidate = (result.features[row] > 0) & ~is_deviating
    scores = np.array([array[row] for array in result.chart_scores]) * is_candidate * sensitivity
    is_direct = np.array([not chart.uses_residuals for chart in CHARTS])
    is_faulty = (scores[is_direct] >= 1).any(axis=0)
    is_faulty[(scores.max(axis=0) + scores[is_direct].sum(axis=0) / 2).argmax()] = True
    return list(np.flatnonzero(is_faulty & is_candidate).tolist())


def _create_cause(
    asset: Asset, result: DetectionResult, row: int, column: int, values: Array
) -> Cause:
    actual, expected = values[column], result.expected[row, column]
    # For a step within the signal's range, the expected value is the level before the step.
    if abs(result.level_before[row, column]) > 2 * abs(actual - expected):
        expected = actual + result.level_before[row, column]
    scores = [array[row, column] for array in result.chart_scores]
    # Increased noise does not show in a single value, so the note reports it.
    is_in_range = abs(actual - expected) < parameters.OUTLIER_SIGMAS * result.spread[row, column]
    note = CHARTS[int(np.argmax(scores))].note * bool(is_in_range)
    weight = float(result.features[row, column]) ** 2
    return create_cause(asset, column, weight, actual, expected, note)
