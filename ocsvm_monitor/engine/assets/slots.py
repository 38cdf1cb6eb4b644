"""The records that an AssetTable holds for each asset. `d` marks one entry per signal."""

import numpy as np

from ocsvm_monitor.alignment.cycles.features import RUNNING
from ocsvm_monitor.config.settings import Running
from ocsvm_monitor.detection.constants import DAY_SECONDS, DEFAULT_MARGIN, FEATURE_ROWS
from ocsvm_monitor.detection.detectors.missing_value import MissingLimits
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.baseline.operating_time import RunningCondition
from ocsvm_monitor.engine.views import KIND_BITS, STATES, Kind
from ocsvm_monitor.ingest.samples import category_code
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import StructOfArrays, pad_array

# Readings without a value after which a signal is missing, until a model gives its usual gap.
DEFAULT_MISSING_GAP_READINGS = 300
FEATURE_SPAN_SECONDS = 2 * DAY_SECONDS  # maximum time span of the SVM's training rows
# With several active alarms, the first of these kinds supplies the asset's top signal.
KIND_PRECEDENCE: tuple[Kind, ...] = ("sensor", "limit", "anomaly", "drift")
_ALWAYS_RUNNING = Running.model_construct()


class ScoringRules(StructOfArrays):
    """The settings and state of an asset that scoring needs."""

    signal_count: Array  # the remaining columns are padding
    state: Array  # index into STATES, while it runs
    has_model: Array
    is_pointwise: Array
    is_awaiting_fit: Array  # readings are queued until the first fit is done
    sensitivity: Array  # DEFAULT_MARGIN / alarm.margin
    feature_interval_seconds: Array  # between two rows sampled for the SVM
    min_change: Array  # d
    low: Array  # d
    high: Array  # d
    missing: MissingLimits
    can_alarm: Array  # d: not a context signal
    can_stick: Array  # d: it can alarm, and is a sensor, not a statistic of a cycle
    is_required: Array  # d: a missing value counts towards a sensor alarm
    is_deviating: Array  # d: has a deviation in the current mode
    needs_running: Array  # d: Deviation.needs_running
    recovery_sensitivity: Array  # d: Deviation.sensitivity
    mode_column: Array
    mode_code: Array

    @classmethod
    def from_asset(cls, asset: Asset, width: int) -> ScoringRules:
        settings, model, progress_at_fit = (
            asset.settings,
            asset.mode_state.model,
            asset.mode_state.model_state.progress_at_fit,
        )
        min_change, low, high, can_alarm, is_required = _create_signal_rules(asset, width)
        inverse_gap = np.full(width, 1 / DEFAULT_MISSING_GAP_READINGS, np.float32)
        if model is not None:
            inverse_gap = pad_array(model.tables.missing.inverse_gap, (width,))
        is_pointwise = model is not None and model.pointwise is not None
        needs_running, recovery_sensitivity = np.zeros(width, bool), np.zeros(width, np.float32)
        for deviation in () if is_pointwise else asset.get_deviations():
            needs_running[deviation.column] = deviation.needs_running
            recovery_sensitivity[deviation.column] = deviation.sensitivity
        span_seconds = min(
            float(progress_at_fit.running_seconds) if progress_at_fit else np.inf,
            FEATURE_SPAN_SECONDS,
        )
        return cls(
            signal_count=np.array(len(asset.signals)),
            state=np.array(STATES.index(asset.mode_state.state), np.int8),
            has_model=np.array(model is not None),
            is_pointwise=np.array(is_pointwise),
            is_awaiting_fit=np.array(asset.pending_readings is not None),
            sensitivity=np.array(DEFAULT_MARGIN / settings.alarm.margin, np.float32),
            feature_interval_seconds=np.array(
                max(span_seconds / FEATURE_ROWS, 1.0) * (1 + 1e-3 * np.pi)
            ),
            min_change=min_change,
            low=low,
            high=high,
            missing=MissingLimits(inverse_gap * is_required),
            can_alarm=can_alarm,
            can_stick=can_alarm
            & ~pad_array(np.array(list(map(asset.is_derived, asset.signals)), bool), (width,)),
            is_required=is_required,
            is_deviating=recovery_sensitivity > 0,
            needs_running=needs_running,
            recovery_sensitivity=recovery_sensitivity,
            mode_column=np.array(asset.get_column(settings.mode.signal if settings.mode else None)),
            mode_code=np.array(np.nan if asset.mode is None else category_code(asset.mode)),
        )


def _create_signal_rules(asset: Asset, width: int) -> tuple[Array, Array, Array, Array, Array]:
    """Returns `min_change`, `low`, `high`, `can_alarm` and `is_required`, per signal."""
    min_change, can_alarm = np.zeros(width, np.float32), np.zeros(width, bool)
    low, high = np.full(width, -np.inf), np.full(width, np.inf)
    can_alarm[: len(asset.signals)] = [not asset.is_context(signal) for signal in asset.signals]
    for column, signal in enumerate(map(asset.get_signal_settings, asset.signals)):
        min_change[column] = signal.min_change
        if signal.low is not None:
            low[column] = signal.low
        if signal.high is not None:
            high[column] = signal.high
    # The operating state cannot be determined without the running, mode and trigger signals.
    is_required = can_alarm.copy()
    for name in asset.settings.get_control_signals().intersection(asset.signals):
        is_required[asset.get_column(name)] = True
    return min_change, low, high, can_alarm, is_required


def get_running_range(running: Running) -> tuple[float, float]:
    """The lowest and the highest value of `running.signal` that mean running."""
    if running.above is not None:
        return float(np.nextafter(running.above, np.inf)), np.inf
    equals = running.equals
    value = category_code(equals) if isinstance(equals, str) else equals or 0.0
    return value, value


def create_running_condition(asset: Asset) -> RunningCondition:
    """A cyclic asset's RUNNING signal already includes its `running` setting."""
    running = asset.settings.running or _ALWAYS_RUNNING
    signal, limits = (
        (RUNNING, (1, 1)) if asset.cycle else (running.signal, get_running_range(running))
    )
    values = (*limits, running.settle, running.idle_after or 0)
    return RunningCondition(
        np.array(asset.get_column(signal)),
        *(np.array(value, np.float64) for value in values),
    )


class AlarmFlags(StructOfArrays):
    """An asset's alarm state as bit masks, so that unchanged assets need no Python loop."""

    kinds: Array  # KIND_BITS of the active alarms
    pending: Array  # KIND_BITS of the latches that are not idle
    unreported: Array  # KIND_BITS of the alarms that a fit raised since the latest reading
    top_column: Array  # column of the top signal, or -1

    @classmethod
    def from_asset(cls, asset: Asset) -> AlarmFlags:
        active, latches = asset.alarms.active, asset.alarms.latches
        top_columns = (asset.get_top_column(kind) for kind in KIND_PRECEDENCE if kind in active)
        pending = {kind for kind, latch in latches.items() if not latch.is_idle}
        if bool(asset.alarms.deviations) != latches["anomaly"].target_state:
            pending.add("anomaly")
        active_bits, pending_bits, no_bits = (
            np.array(sum(map(KIND_BITS.__getitem__, kinds)), np.uint8)
            for kinds in (active, pending, ())
        )
        return cls(active_bits, pending_bits, no_bits, np.array(next(top_columns, -1)))


class LatestResult(StructOfArrays):
    """The result of the latest reading, and the counters. The field names are stored keys."""

    values: Array  # d
    expected: Array  # d
    spread: Array  # d
    score: Array
    severity: Array
    scored: Array
    flagged: Array
    is_unsettled: Array  # one or two more readings could raise an anomaly

    @classmethod
    def create(cls, width: int) -> LatestResult:
        values, expected, spread = np.full((3, width), np.nan)
        return cls(values, expected, spread, *map(np.array, (np.nan, np.nan, 0, 0, False)))
