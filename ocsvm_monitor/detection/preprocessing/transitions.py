"""Starts, stops and changeovers: the ramp between two regimes, and the settling after it."""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.protocol import Batch
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros


class TransitionState(StructOfArrays):
    regime: Array
    change_time: Array  # of the latest change of regime
    departure_seconds: Array  # d: for which the signal has been on its way to another regime
    ramp_seconds: Array  # for which several have
    ramp_time: Array  # of the latest row in a ramp

    @classmethod
    def create(cls, width: int) -> TransitionState:
        return cls(
            np.array(-1), np.array(-np.inf), create_zeros(width), create_zeros(), np.array(-np.inf)
        )


def measure_regime_age(batch: Batch, regime: Array, state: TransitionState) -> Array:
    before = batch.rows.shift_rows(regime, state.regime)
    has_changed = (regime != before) & (before >= 0)
    change_time = batch.rows.forward_fill(batch.time, has_changed, state.change_time)
    state.regime, state.change_time = (
        batch.rows.take_last(regime),
        batch.rows.take_last(change_time),
    )
    return np.asarray(batch.time - change_time)


def find_ramp_rows(
    batch: Batch,
    level: Array,
    reach: tuple[Array, Array],
    since_change: Array,
    state: TransitionState,
) -> Array:
    """Signals lie between regimes, and have not taken too long. `reach` is up, then down."""
    limit, size = parameters.OUTLIER_SIGMAS, np.abs(level)
    room = np.where(level > 0, *reach)
    is_departing = (size > limit) & (room > limit) & (size < room + 2 * limit)
    seconds = np.where(np.isinf(batch.interval), 0, batch.interval)
    departure = batch.rows.accumulate_runs(is_departing, state.departure_seconds, seconds[:, None])
    are_several = statistics.count_per_row(is_departing) >= 2
    ramp = batch.rows.accumulate_runs(are_several, state.ramp_seconds, seconds)
    state.departure_seconds = batch.rows.take_last(departure)
    state.ramp_seconds = batch.rows.take_last(ramp)
    # One signal may jump far ahead of the others, such as a drive's speed at a start.
    is_far = (size > 3 * limit) & (departure < 3 * parameters.LEAD_SECONDS)
    is_leading = statistics.count_per_row(is_departing & is_far) > 0
    # The last signals to arrive get as long as the first to leave.
    ramp_time = batch.rows.forward_fill(
        batch.time, are_several & (ramp < parameters.RAMP_SECONDS), state.ramp_time
    )
    state.ramp_time = batch.rows.take_last(ramp_time)
    is_trailing = batch.time - ramp_time < parameters.LEAD_SECONDS
    return np.asarray(is_leading | is_trailing | (since_change + seconds < parameters.LEAD_SECONDS))


def get_rest_gain(is_rest: Array) -> Array:
    """rows x 1. Deviations count half at rest, where temperatures are uncontrolled."""
    return np.where(is_rest, np.float32(0.5), np.float32(1))[:, None]


def fit_settling_gain(z_scores: Array, residuals: Array, is_settling: Array) -> Array:
    """Per signal, the factor that shrinks its deviations while settling to the steady ones."""
    gain = np.ones(z_scores.shape[1], np.float32)
    if min(is_settling.sum(), (~is_settling).sum()) < parameters.MIN_REGIME_POINTS:
        return gain
    for sizes in np.abs(z_scores), np.abs(residuals):
        steady, settling = (
            statistics.compute_quantiles(sizes[rows], 1 - 2 * parameters.TAIL_FRACTION)[0]
            for rows in (~is_settling, is_settling)
        )
        gain = np.fmin(gain, np.maximum(steady, 0.5) / settling, dtype=np.float32)
    return gain
