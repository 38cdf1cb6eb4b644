"""Scores the readings of many assets against their frozen models, in one pass."""

from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import one_class_svm, parameters
from ocsvm_monitor.detection.detectors import CHARTS, STUCK
from ocsvm_monitor.detection.detectors.control_chart import ChartInput
from ocsvm_monitor.detection.detectors.stuck_value import StuckInput
from ocsvm_monitor.detection.model import DetectionState, ModelParameters
from ocsvm_monitor.detection.preprocessing import median_filter, regimes, transitions
from ocsvm_monitor.detection.preprocessing.screening import FULL_TURN, unwrap_angles
from ocsvm_monitor.detection.protocol import Batch
from ocsvm_monitor.numerics.segments import Array, transform_rows
from ocsvm_monitor.numerics.stack import gather_rows
from ocsvm_monitor.numerics.statistics import count_per_row

SUSPECT_FRACTION = 0.25  # of the way to stuck, from which a value is neither scored nor learned


class ScoringControls(NamedTuple):
    """Per-signal inputs from the caller. Each is rows x d, or broadcasts to that, or None."""

    min_change: Array | None = None
    is_known: Array | None = None
    """The signal is known to deviate."""
    needs_running: Array | None = None
    """Its deviation began while the machine ran, so readings at rest are no evidence about it."""
    sensitivity: Array | None = None
    """The factor on its chart scores, when its recovery is evaluated."""


class Recovery(NamedTuple):
    """Tables are rows x d."""

    novelty: Array
    """Per row, the severity without the signals that are known to deviate."""
    is_evidence: Array
    is_recovered: Array


class DetectionResult(NamedTuple):
    """Tables are rows x d. Features and severities are 1 at the limit for the default margin."""

    severity: Array
    score: Array
    features: Array
    chart_scores: list[Array]
    """In the order of CHARTS."""
    deviation: Array
    """The size of the filtered residual, in the signal's unit."""
    expected: Array
    spread: Array
    level_before: Array
    """Where the signal lay a few samples earlier, less where it lies now, in its unit."""
    stuck: Array
    """The fraction of the way to stuck."""
    is_rest: Array
    duration: Array
    """Per row, the samples that it counts for."""
    period: Array
    recovery: Recovery | None
    is_near_limit: Array
    """Per segment: fewer readings than a chart's latency could now reach a limit."""


class _PreparedBatch(NamedTuple):
    """Tables are rows x d."""

    values: Array
    """With angles unwrapped."""
    gather: regimes.Gather
    z_scores: Array
    residuals: Array
    stuck: Array
    is_scored: Array
    is_evidence: Array
    is_rest: Array
    duration: Array
    inputs: ChartInput


def score_batch(
    tables: ModelParameters, batch: Batch, controls: ScoringControls, state: DetectionState
) -> DetectionResult:
    """Advances `state`, which has one entry per segment."""
    model, prepared = batch.model, _prepare_batch(tables, batch, controls, state)
    inputs, stuck = prepared.inputs, prepared.stuck
    scores = [
        chart.score_batch(tables.charts[chart.name], inputs, state.charts[chart.name])
        for chart in CHARTS
    ]
    features = np.maximum(np.maximum.reduce(scores), 0) * prepared.is_scored
    sigma = 1 / prepared.gather(tables.regimes.inverse_sigma)
    sigma[np.isinf(sigma)] = np.nan
    inverse_gain = 1 / gather_rows(tables.regression.gain, model)
    size = deviation = np.abs(inputs.residuals) * (sigma * inverse_gain)
    if controls.min_change is not None:
        # Signals that have moved together leave no residual, but are beyond their own limits.
        level_scores = (
            chart_scores
            for chart, chart_scores in zip(CHARTS, scores, strict=True)
            if not chart.uses_residuals
        )
        is_beyond = np.maximum.reduce(list(level_scores)) >= parameters.CLEAR_FRACTION
        size = np.fmax(deviation, np.abs(inputs.levels[-1]) * sigma * is_beyond)
        features *= ~(size < controls.min_change)
    distance = one_class_svm.compute_distance(tables.svm, model, features)
    severity = one_class_svm.compute_severity(tables.svm, model, distance)
    is_observed = gather_rows(tables.is_watched, model) & (stuck < 1) & ~np.isnan(batch.values)

    # Signals that fail together still predict each other, so an implausible prediction is ignored.
    predicted = prepared.z_scores - prepared.residuals * inverse_gain
    is_plausible = np.abs(predicted) < parameters.OUTLIER_SIGMAS
    expected = prepared.gather(tables.regimes.centre) + predicted * is_plausible * sigma
    if prepared.values is not batch.values:
        expected += FULL_TURN * np.nan_to_num(np.rint((batch.values - prepared.values) / FULL_TURN))
    return DetectionResult(
        severity=np.where(count_per_row(is_observed), severity, np.nan),
        score=one_class_svm.compute_rank(tables.svm, model, distance),
        features=features,
        chart_scores=scores,
        deviation=deviation,
        expected=expected,
        spread=np.where(is_plausible, gather_rows(tables.regression.sigma, model), 1) * sigma,
        level_before=(inputs.levels[0] - inputs.levels[-1]) * sigma,
        stuck=stuck,
        is_rest=prepared.is_rest,
        duration=prepared.duration,
        period=inputs.period,
        recovery=_evaluate_recovery(tables, prepared, controls, scores, features, size),
        is_near_limit=_find_near_limit(tables, batch, state, np.maximum(features, stuck)),
    )


def _prepare_batch(
    tables: ModelParameters, batch: Batch, controls: ScoringControls, state: DetectionState
) -> _PreparedBatch:
    """Classifies, standardizes and filters the readings, and weighs them for the charts."""
    rows, model, values = batch.rows, batch.model, batch.values
    if np.count_nonzero(gather_rows(tables.is_angle, model)):
        pivot = np.where(tables.is_angle[model], tables.pivot[model], np.nan)
        values = unwrap_angles(values, pivot)
    regime = regimes.assign_regimes(tables.regimes, model, values)
    gather = regimes.create_gather(tables.regimes, model, regime)
    z_scores = regimes.standardize(tables.regimes, model, regime, values)
    is_rest = np.broadcast_to(gather(tables.regimes.is_rest), rows.size)
    period, age = gather_rows(tables.period, model), None
    if tables.regimes.exists.shape[1] > 1:
        age = transitions.measure_regime_age(batch, regime, state.transitions)

    is_unchanged = STUCK.find_unchanged(batch, state.stuck)
    duration = np.minimum(batch.interval / period, 1) * ~is_rest
    stuck = STUCK.score_batch(tables.stuck, StuckInput(batch, is_unchanged, duration), state.stuck)
    is_invalid = np.isnan(z_scores) | (stuck > SUSPECT_FRACTION)
    # A missing or stuck signal still predicts the others, from its last valid z-score.
    z_scores = rows.forward_fill(z_scores, ~is_invalid, state.filter.window[:, -1, 0])
    is_repeat = count_per_row(is_unchanged) == values.shape[1]
    is_break = None if age is None else age == 0
    sampling = median_filter.select_samples(batch, is_repeat, is_break, period, state.filter)
    residuals = transform_rows(z_scores, model, tables.regression.weights)
    filtered = median_filter.filter_median(
        rows, np.stack((z_scores, residuals), axis=1), sampling.is_sample, state.filter
    )
    levels, is_scored = filtered.levels, gather_rows(tables.is_watched, model) & ~is_invalid

    gain = is_scored.astype(np.float32)
    if age is None:
        excursion = levels[-1] * gain
    else:
        reach = gather(tables.regimes.reach_up), gather(tables.regimes.reach_down)
        # The readings that the median filter still holds back may already show a ramp.
        furthest = np.where(np.abs(z_scores) > np.abs(levels[-1]), z_scores, levels[-1])
        is_ramp = transitions.find_ramp_rows(batch, furthest, reach, age, state.transitions)
        is_settling = age < parameters.SETTLING_SECONDS
        gain *= np.where(is_settling[:, None], gather_rows(tables.settling_gain, model), 1)
        excursion, beyond = levels[-1] * gain, z_scores - z_scores.clip(-reach[1], reach[0])
        in_ramp = excursion.clip(np.minimum(beyond, 0), np.maximum(beyond, 0))
        excursion, gain[is_ramp] = np.where(is_ramp[:, None], in_ramp, excursion), 0
    # A signal that is still settling is no evidence about a known fault.
    is_evidence, is_counted = gain > parameters.CLEAR_FRACTION, gain > 0
    if controls.needs_running is not None:
        is_evidence &= ~(controls.needs_running & is_rest[:, None])
    if controls.is_known is not None:
        is_counted &= is_evidence | ~controls.is_known
    if np.count_nonzero(is_rest):
        rest_gain = transitions.get_rest_gain(is_rest)
        gain, excursion = gain * rest_gain, excursion * rest_gain
    inputs = ChartInput(
        rows=rows,
        model=model,
        levels=levels,
        residuals=filtered.residuals,
        raw_residuals=filtered.raw_residuals,
        excursion=excursion,
        gain=gain,
        difference_gain=gain * sampling.is_continuous[:, None],
        duration=sampling.duration[:, None] * is_counted,
        period=period,
    )
    masks = is_scored, is_evidence, is_rest
    return _PreparedBatch(
        values, gather, z_scores, residuals, stuck, *masks, sampling.duration, inputs
    )


def _evaluate_recovery(
    tables: ModelParameters,
    prepared: _PreparedBatch,
    controls: ScoringControls,
    scores: list[Array],
    features: Array,
    size: Array,
) -> Recovery | None:
    """`size` is each signal's deviation, as `min_change` measures it."""
    if controls.is_known is None or controls.sensitivity is None:
        return None
    inputs, is_recovered = prepared.inputs, np.ones(features.shape, bool)
    for chart, chart_scores in zip(CHARTS, scores, strict=True):
        limits = tables.charts[chart.name]
        is_recovered &= chart.find_recovered(limits, inputs, chart_scores, controls.sensitivity)
    if controls.min_change is not None:
        is_recovered |= size < parameters.CLEAR_FRACTION * controls.min_change
    others = one_class_svm.compute_distance(tables.svm, inputs.model, features * ~controls.is_known)
    novelty = one_class_svm.compute_severity(tables.svm, inputs.model, others)
    return Recovery(novelty, prepared.is_evidence & (prepared.duration > 0)[:, None], is_recovered)


def _find_near_limit(
    tables: ModelParameters, batch: Batch, state: DetectionState, scores: Array
) -> Array:
    """A score is near its limit, or the median filter holds back a jump that would be."""
    jump = np.abs(state.filter.window[:, -1, 0] - state.filter.medians[:, -1])
    jump *= gather_rows(tables.inverse_jump_limit, batch.model[batch.rows.first])
    scores = np.maximum(batch.rows.take_last(scores), jump)
    return count_per_row(scores > parameters.CLEAR_FRACTION) > 0
