"""One fit: from a baseline and its calibration history to a model."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ocsvm_monitor.detection import drift, parameters, pointwise
from ocsvm_monitor.detection.backtest import StandardizedRows
from ocsvm_monitor.detection.calibration import CalibrationHistory
from ocsvm_monitor.detection.constants import DAY_SECONDS, MAX_REGIMES
from ocsvm_monitor.detection.detectors import MISSING, STUCK
from ocsvm_monitor.detection.detectors.stuck_value import StuckTraining
from ocsvm_monitor.detection.drift import DriftReference, DriftResult
from ocsvm_monitor.detection.limits import LimitTraining, fit_limits
from ocsvm_monitor.detection.model import Model, ModelParameters
from ocsvm_monitor.detection.one_class_svm import fit_svm
from ocsvm_monitor.detection.preprocessing import regimes, regression, transitions
from ocsvm_monitor.detection.preprocessing.median_filter import MEDIAN_DELAY
from ocsvm_monitor.detection.preprocessing.regimes import Regimes
from ocsvm_monitor.detection.preprocessing.screening import (
    Screening,
    find_held_signals,
    screen_signals,
)
from ocsvm_monitor.detection.protocol import TrainingSet
from ocsvm_monitor.detection.random_walk import find_random_walk_offsets
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import pad_array

_MAX_INFERRED_PERIOD = 300.0  # seconds; signals that change more seldom are not just oversampled


class InsufficientBaselineError(Exception):
    """The baseline cannot give a model. The message says why."""


@dataclass(frozen=True)
class FitConfig:
    signals: tuple[str, ...]
    is_categorical: Array
    is_angle: Array
    is_context: Array
    method: str = "fences"
    nu: float = 0.1
    estimator: str = "ocsvm"
    options: dict[str, Any] = field(default_factory=dict)

    def get_fingerprint(self) -> str:
        context, angles = (
            [name for name, flag in zip(self.signals, mask, strict=True) if flag]
            for mask in (self.is_context, self.is_angle)
        )
        options = sorted(self.options.items())
        return repr((self.method, self.nu, self.estimator, options, context, angles))


class AcceptedState(msgspec.Struct, frozen=True):
    """Consecutive readings that an operator has marked normal."""

    values: Array
    columns: list[int]
    """The signals that deviated."""
    tolerance: Array
    """How far each of those may be from its median here, for a reading to be in this state."""


@dataclass(frozen=True)
class FitPriors:
    """What a fit uses of an asset's past, besides its baseline."""

    history: CalibrationHistory = field(default_factory=CalibrationHistory)
    accepted: tuple[AcceptedState, ...] = ()
    ceilings: dict[str, Array] = field(default_factory=dict)
    """Per chart, 2 x d: the limits that named faults must not exceed, in the signals' units."""
    reference: DriftReference | None = None
    rebased_columns: tuple[int, ...] = ()
    """The signals whose present offset from the reference is to become normal."""
    onset: dict[int, float] = field(default_factory=dict)
    """The running time since which each of these signals deviates."""
    is_fault: bool = False
    """An operator has named those deviations as a fault."""
    previous: ModelParameters | None = None


class FitOutput(NamedTuple):
    model: Model
    reference: DriftReference | None = None
    drift: DriftResult | None = None
    random_walk_columns: tuple[int, ...] = ()
    """The deviating signals whose offset is within the random-walk allowance."""


def fit_model(config: FitConfig, data: TrainingSet, experience: FitPriors) -> FitOutput:
    screening, width = _screen_baseline(config, data), len(config.signals)
    accepted = [
        screening.clean_values(pad_array(state.values, (len(state.values), width), np.nan))
        for state in experience.accepted
    ]
    tables = ModelParameters.create(width)
    tables.period = np.array(_estimate_period(data, screening))
    tables.is_watched = screening.is_modelled & ~config.is_context
    tables.is_angle, tables.pivot = ~np.isnan(screening.pivot), statistics.fill_nan(screening.pivot)
    tables.regimes = _fit_regimes(config, data, screening, experience.accepted, accepted)
    regimes.fill_from_nearest(tables.regimes, list(experience.onset))
    rows = _fit_regression(tables, config, data, screening)
    history = experience.history.adapt(float(tables.period), tables.regimes.pooled_sigma)
    _fit_sensors(tables, config, data, screening, rows, history)
    typical = statistics.compute_median(screening.values[data.is_point])
    typical[config.is_categorical] = np.nan
    model = Model(tables, typical, screening.left_out, config.get_fingerprint(), 0)
    if config.method == "plain":
        values = data.values[data.is_point & ~data.withheld.any(axis=1)]
        estimator = config.estimator, config.options
        return FitOutput(pointwise.fit_pointwise(model, values, config.is_categorical, *estimator))

    operator_inputs = accepted, experience.ceilings
    features = fit_limits(
        tables,
        LimitTraining(
            data, screening, rows, config.is_context, history, *operator_inputs, experience.previous
        ),
    )
    tables.svm = fit_svm(features, tables.is_watched, config.nu)
    model.support_vector_count = len(tables.svm.alpha)
    data = data._replace(values=screening.clean_values(data.values))
    return _evaluate_offsets(model, config, data, rows, experience, screening)


def _screen_baseline(config: FitConfig, data: TrainingSet) -> Screening:
    healthy = np.where(data.withheld, np.nan, data.values)
    row_count = np.count_nonzero((~np.isnan(healthy)).any(axis=1))
    if row_count < 2 * parameters.MIN_REGIME_POINTS:
        raise InsufficientBaselineError(f"the baseline has only {row_count} usable readings")
    screening = screen_signals(config.signals, healthy, config.is_categorical, config.is_angle)
    if not (screening.is_modelled & ~config.is_context).any():
        reasons = (
            f"{name}: {screening.left_out.get(column, 'context')}"
            for column, name in enumerate(config.signals)
        )
        raise InsufficientBaselineError(f"no signal is left to watch ({', '.join(reasons)[:300]})")
    return screening


def _estimate_period(data: TrainingSet, screening: Screening) -> float:
    """The mean time between the latest readings or, where those repeat, between their changes."""
    rows = np.flatnonzero(data.is_adjacent & (np.arange(len(data.time)) > 0))
    if not len(rows):
        return max(float(np.median(np.diff(data.time))), 1e-3)
    rows = rows[-max(len(rows) // 4, parameters.MIN_VALUES) :]
    interval = float(data.interval[rows].mean())
    changes = np.abs(screening.values[rows] - screening.values[rows - 1])
    is_change = (changes > 0).any(axis=1)
    if find_held_signals(changes[is_change], screening.resolution).any():
        between = float(data.time[rows].sum() - data.time[rows - 1].sum()) / is_change.sum()
        interval = max(interval, min(between, _MAX_INFERRED_PERIOD))
    return max(interval, 1e-3)


def _fit_regimes(
    config: FitConfig,
    data: TrainingSet,
    screening: Screening,
    states: tuple[AcceptedState, ...],
    accepted: list[Array],
) -> Regimes:
    is_point = data.is_point.copy()
    is_point[-MEDIAN_DELAY:] = False  # the median filter has not processed these yet
    values, time = screening.values[is_point], data.time[is_point]
    # Categories do not split regimes; the numeric signals that change with them do.
    numbers = np.where(config.is_categorical | screening.is_monotonic, np.nan, values)
    labels, extra = np.full(len(values), -1), dict[int, Array]()
    for state, rows in zip(reversed(states), reversed(accepted), strict=True):
        distance = np.abs(
            values[:, state.columns] - statistics.compute_median(rows[:, state.columns])
        )
        # A withheld value does not exclude a row, provided that another value matches the state.
        is_near = (distance <= state.tolerance).any(axis=1) & (labels < 0)
        is_near &= ~(distance > state.tolerance).any(axis=1)
        labels[is_near], extra[len(extra)] = len(extra), rows
    free = np.flatnonzero(labels < 0)
    count = len(extra)
    for members in regimes.find_clusters(numbers[free], screening.resolution, MAX_REGIMES - count):
        if len(members) >= parameters.MIN_REGIME_POINTS or not count:
            labels[free[members]], count = count, count + 1
    is_steady = ~_find_settling(time[labels >= 0], labels[labels >= 0], time)
    clusters = []
    for index in range(count):
        is_member = labels == index
        if (is_member & is_steady).sum() >= max(parameters.MIN_REGIME_POINTS, is_member.sum() / 4):
            is_member &= is_steady
        if is_member.any():
            is_member[is_member] = ~regimes.find_outlier_rows(
                numbers[is_member], screening.resolution
            )
        clusters.append(np.concatenate([values[is_member], extra.get(index, values[:0])]))
    return regimes.fit_regimes(
        clusters, screening.resolution, config.is_categorical & screening.is_modelled
    )


def _find_settling(time: Array, regime: Array, query_times: Array) -> Array:
    """Whether each time in `query_times` closely follows a change in the series of regimes."""
    changes = np.append(-np.inf, time[1:][regime[1:] != regime[:-1]])
    latest = changes[np.searchsorted(changes, query_times, side="right") - 1]
    return np.asarray(query_times - latest < parameters.SETTLING_SECONDS)


def _fit_regression(
    tables: ModelParameters, config: FitConfig, data: TrainingSet, screening: Screening
) -> StandardizedRows:
    """Sets the regression, and how far each signal lags behind a change of regime."""
    regime, z_scores = regimes.classify_rows(tables.regimes, screening.values)
    is_settling = _find_settling(data.time, regime, data.time)
    is_settling &= (~is_settling).mean() >= 0.25  # else the machine is hardly ever otherwise
    is_stray = statistics.count_per_row(np.abs(z_scores) > 2 * parameters.OUTLIER_SIGMAS) >= 2
    is_steady = ~(is_settling | is_stray)
    is_running = ~tables.regimes.is_rest[regime]
    is_training = data.is_point & is_steady
    if (is_training & is_running).sum() >= parameters.MIN_VALUES:
        is_training &= is_running
    tables.regression = regression.fit_regression(
        z_scores[is_training], screening.is_predictor, config.is_context
    )
    residuals = tables.regression.compute_residuals(z_scores)
    is_compared = data.is_point & is_running
    tables.settling_gain = transitions.fit_settling_gain(
        z_scores[is_compared], residuals[is_compared], is_settling[is_compared]
    )
    tables.regimes.votes = np.sqrt(tables.settling_gain)
    gain = np.where(is_settling[:, None], tables.settling_gain, np.float32(1))
    gain = gain * transitions.get_rest_gain(~is_running)
    return StandardizedRows(z_scores, residuals, regime, gain, is_steady)


def _fit_sensors(
    tables: ModelParameters,
    config: FitConfig,
    data: TrainingSet,
    screening: Screening,
    rows: StandardizedRows,
    history: CalibrationHistory,
) -> None:
    data = data._replace(values=screening.values)
    maxima = history.get_maxima(STUCK.name, len(config.signals))
    is_running = ~tables.regimes.is_rest[rows.regime]
    tables.stuck = STUCK.fit(
        StuckTraining(data, float(tables.period), is_running, screening.resolution, maxima)
    )
    tables.stuck.inverse_run *= ~config.is_categorical
    tables.missing = MISSING.fit(data._replace(values=np.where(data.withheld, 0, data.values)))
    tables.missing.inverse_gap *= screening.is_modelled


def _evaluate_offsets(
    model: Model,
    config: FitConfig,
    data: TrainingSet,
    rows: StandardizedRows,
    experience: FitPriors,
    screening: Screening,
) -> FitOutput:
    """`data` holds the withheld values too, which `rows` lacks."""
    tables, width = model.tables, data.values.shape[1]
    onset = np.array([experience.onset.get(column, np.nan) for column in range(width)])
    if data.withheld.any():
        regime, z_scores = regimes.classify_rows(tables.regimes, data.values)
        reduced_regression = regression.exclude_predictors(tables.regression, ~np.isnan(onset))
        residuals = reduced_regression.compute_residuals(z_scores)
        rows = rows._replace(z_scores=z_scores, residuals=residuals, regime=regime)
    self_produced: list[int] = []
    if experience.onset and not experience.is_fault:
        self_produced = np.flatnonzero(find_random_walk_offsets(tables, data, rows, onset)).tolist()
    reference, measured = experience.reference, None
    if reference is not None or np.ptp(data.time) >= DAY_SECONDS:
        reference = drift.extend_reference(reference, tables, data, rows)
    if reference is not None and len(reference.values):
        resolution = screening.resolution / tables.regimes.pooled_sigma
        # Wear continues during the anomaly that it has raised, but a short episode is not wear.
        is_lasting = (data.time[:, None] >= onset) & (onset <= data.time[-1] - DAY_SECONDS)
        z_scores, residuals = (
            np.where(data.withheld & ~is_lasting, np.nan, series) for series in rows[:2]
        )
        rows = rows._replace(z_scores=z_scores, residuals=residuals)
        measured = drift.measure_drift(reference, tables, data, rows, resolution, config.is_context)
        is_rebased = np.isin(np.arange(width), [*experience.rebased_columns, *self_produced])
        reference = drift.rebase_reference(reference, measured, is_rebased, data.time[-1])
        measured.normalized_score[is_rebased | screening.is_monotonic] = 0
    return FitOutput(model, reference, measured, tuple(self_produced))
