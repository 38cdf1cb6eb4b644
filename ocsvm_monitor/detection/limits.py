"""Sets the control limits: from the calibration history or, while that is short, a backtest."""

from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import backtest, calibration, parameters
from ocsvm_monitor.detection.backtest import StandardizedRows
from ocsvm_monitor.detection.calibration import CalibrationHistory
from ocsvm_monitor.detection.constants import DAY_SECONDS, FEATURE_ROWS, WEEK_DAYS
from ocsvm_monitor.detection.detectors import CHARTS
from ocsvm_monitor.detection.detectors.control_chart import ChartTraining, ControlChart
from ocsvm_monitor.detection.model import ModelParameters
from ocsvm_monitor.detection.preprocessing import regimes
from ocsvm_monitor.detection.preprocessing.screening import Screening, unwrap_angles
from ocsvm_monitor.detection.protocol import TrainingSet
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import pad_array


class LimitTraining(NamedTuple):
    data: TrainingSet
    screening: Screening
    rows: StandardizedRows
    is_context: Array
    history: CalibrationHistory
    accepted: list[Array]
    """The values of each state that an operator has marked normal."""
    ceilings: dict[str, Array]
    previous: ModelParameters | None


def fit_limits(tables: ModelParameters, training: LimitTraining) -> Array:
    """Sets `tables.charts`, and returns healthy rows of the SVM's features."""
    data, screening, rows, is_context, history = training[:5]
    width, sigma = len(tables.is_watched), tables.regimes.pooled_sigma
    maxima = {chart.name: history.get_maxima(chart.name, width) / sigma for chart in CHARTS}
    has_short_history = {
        name: np.count_nonzero(~np.isnan(table), axis=0) < parameters.MIN_BLOCKS
        for name, table in maxima.items()
    }
    has_features, backtested = len(history.features) >= FEATURE_ROWS // 4, {}
    if not has_features or any(
        (mask & tables.is_watched).any() for mask in has_short_history.values()
    ):
        residuals = backtest.cross_validate_residuals(
            rows.z_scores, data.is_point & rows.is_steady, screening.is_predictor, is_context
        )
        backtested = backtest.compute_statistics(
            data, rows._replace(residuals=residuals), float(tables.period)
        )
    accepted_peaks = _compute_accepted_peaks(tables, training.accepted)
    jump = _estimate_jump(tables, training)
    residual_sigma = statistics.compute_winsorized_moments(
        rows.residuals[data.is_point], parameters.TAIL_FRACTION
    )[1]
    for chart in CHARTS:
        name, fence = chart.name, calibration.compute_fence(maxima[chart.name])
        if (has_short_history[name] & tables.is_watched).any():
            initial = _estimate_initial_fence(
                chart, tables, training, backtested[name], maxima[name]
            )
            fence = np.where(has_short_history[name], initial, fence)
        peaks = np.fmax(maxima[name], history.get_episode_peaks(name, width) / sigma)
        ceiling = pad_array(training.ceilings.get(name, np.zeros((2, 0))), (2, width), np.inf)
        tables.charts[name] = chart.fit(
            ChartTraining(
                fence=fence,
                recurring=calibration.find_recurring_peak(peaks),
                ceiling=ceiling / sigma,
                accepted=accepted_peaks.get(name, np.zeros((2, width))),
                resolution=screening.resolution / sigma,
                jump=jump,
                residual_sigma=residual_sigma,
                is_enabled=_find_enabled(chart, tables, training),
            )
        )
    direct = [tables.charts[chart.name] for chart in CHARTS if not chart.is_averaged]
    tables.inverse_jump_limit = np.max(
        [(limits.inverse_high, limits.inverse_low) for limits in direct], (0, 1)
    )
    if has_features:
        return pad_array(history.features, (len(history.features), width)).astype(np.float32)
    return _sample_features(tables, backtested)


def _find_enabled(chart: ControlChart, tables: ModelParameters, training: LimitTraining) -> Array:
    """2 x d. A signal that context explains is scored only against that explanation."""
    is_explained = tables.regression.find_explained(training.is_context)
    is_enabled = np.tile(tables.is_watched & (chart.uses_residuals | ~is_explained), (2, 1))
    # A monotonic signal falls when it is reset, which also looks like noise.
    is_enabled[1] &= ~training.screening.is_monotonic
    if chart.uses_residuals and chart.uses_differences:
        is_enabled[0] &= ~training.screening.is_monotonic
    return is_enabled


def _estimate_initial_fence(
    chart: ControlChart,
    tables: ModelParameters,
    training: LimitTraining,
    statistic: Array,
    maxima: Array,
) -> Array:
    """A backtest's fence, with short-baseline inflation if the baseline is under a week."""
    data, tolerance, sigma = training.data, parameters.PEAK_TOLERANCE, tables.regimes.pooled_sigma
    fence = calibration.compute_fence(backtest.compute_block_maxima(statistic))
    decades = max(np.log10(WEEK_DAYS * DAY_SECONDS / np.ptp(data.time)), 0)
    # A day or two give no fence, but they may show what the baseline's sample lacks.
    observed = parameters.FENCE_MEDIAN_WEIGHT * statistics.compute_median(maxima)
    if chart.uses_differences:
        # The largest single jump grows with the time observed, and an average hardly does.
        growth = 1 if chart.is_averaged else 1 + (tolerance - 1) * decades
        return statistics.keep_nan(np.fmax(fence * growth, observed), fence)
    is_explained = tables.regression.find_explained(training.is_context)
    series = np.where(is_explained, training.rows.residuals, training.rows.z_scores)[data.is_point]
    low_frequency_ratio = backtest.estimate_low_frequency_ratio(
        series, training.screening.resolution / sigma
    )
    inflated = np.fmax(
        fence * tolerance
        + parameters.SHORT_BASELINE_INFLATION_SIGMAS * decades * low_frequency_ratio,
        observed,
    )
    if training.previous is not None:
        # A fault that is being learned must not widen the limits faster than it grows.
        limits = pad_array(training.previous.get_limits(chart.name), fence.shape, np.inf) / sigma
        bound = np.maximum(limits, tolerance * np.fmax.reduce(maxima, initial=np.nan))
        inflated = np.fmin(inflated, bound / chart.get_multiplier())
    return statistics.keep_nan(inflated, fence)


def _estimate_jump(tables: ModelParameters, training: LimitTraining) -> Array:
    """A large but ordinary change between two readings, which the median filter may hide."""
    values = unwrap_angles(training.data.values, training.screening.pivot)
    regime, z_scores = regimes.classify_rows(tables.regimes, values)
    jumps = np.abs(np.diff(z_scores, axis=0)) * training.rows.gain[1:]
    jumps = jumps[training.data.is_adjacent[1:] & (np.diff(regime) == 0)]
    quantile = statistics.compute_quantiles(jumps, 1 - 2 * parameters.TAIL_FRACTION)[0]
    return statistics.fill_nan(quantile)


def _compute_accepted_peaks(tables: ModelParameters, accepted: list[Array]) -> dict[str, Array]:
    """Per chart, the limits at which each accepted state counts as recovered."""
    peaks: dict[str, Array] = {}
    for values in accepted:
        regime, z_scores = regimes.classify_rows(tables.regimes, values)
        residuals = tables.regression.compute_residuals(z_scores)
        is_true, period = np.ones(len(values), bool), float(tables.period)
        time = period * np.arange(len(values))
        data = TrainingSet(time, period * is_true, values, ~is_true, is_true, is_true)
        rows = StandardizedRows(z_scores, residuals, regime, np.ones_like(z_scores), is_true)
        for name, statistic in backtest.compute_statistics(data, rows, period).items():
            peak = np.fmax.reduce(np.stack((statistic, -statistic), axis=1), initial=0)
            peaks[name] = np.maximum(peaks.get(name, 0), peak / parameters.CLEAR_FRACTION)
    return peaks


def _sample_features(tables: ModelParameters, backtested: dict[str, Array]) -> Array:
    """Each signal's largest chart score, at evenly spaced rows of the backtest."""
    scores = []
    for name, statistic in backtested.items():
        rows = statistics.sample_evenly(statistic, FEATURE_ROWS)
        scores.append(tables.charts[name].take(None).normalize(np.zeros(len(rows), np.intp), rows))
    return np.asarray(np.fmax.reduce(scores, initial=0))
