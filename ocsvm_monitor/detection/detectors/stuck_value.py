"""Run-length test for a stuck sensor, and for a gateway that repeats all of its values."""

from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.constants import CONFIRMED_RUN_LENGTH
from ocsvm_monitor.detection.protocol import Batch, TrainingSet
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros, gather_rows, invert_positive

_COARSE_FRACTION = 0.4  # of STUCK_SAMPLES; a sensor that repeats for so long may do so for ever
# samples, so that rounding never decides at which reading a limit is reached
_ROUNDING_MARGIN_SAMPLES = 0.37


class StuckLimits(StructOfArrays):
    inverse_run: Array  # d: 1 / the samples of one value that mean stuck; 0 for a coarse sensor
    inverse_joint_run: Array  # d: the same where no signal changes; 0 for a constant signal
    zero_band: Array  # d: the size below which a value means that the machine stands still


class StuckState(StructOfArrays):
    value: Array  # d: the last one that was not missing
    run: Array  # d: samples
    maxima: Array  # 2 x d: of the run and of the joint run, since they were last collected


class StuckTraining(NamedTuple):
    data: TrainingSet
    period: float
    is_running: Array
    resolution: Array
    maxima: Array
    """days x 2 x d."""


class StuckInput(NamedTuple):
    batch: Batch
    is_unchanged: Array
    """rows x d: what `find_unchanged` gave."""
    duration: Array
    """Per row, in samples; 0 at rest, where sensors may be constant."""


class StuckValueDetector:
    name = "stuck_value"
    version = 1
    min_latency_readings = parameters.STUCK_SAMPLES

    def create_parameters(self, width: int) -> StuckLimits:
        return StuckLimits(create_zeros(width), create_zeros(width), create_zeros(width))

    def fit(self, training: StuckTraining) -> StuckLimits:
        data, rows = training.data, Segments(~training.data.is_adjacent)
        values, initial = data.values, create_zeros(len(rows.first), data.values.shape[1])
        # The repeats that the baseline leaves out lie in the time between two adjacent rows.
        duration = np.diff(data.time, prepend=0) / training.period
        duration *= data.is_adjacent & training.is_running
        is_unchanged = (values == rows.shift_rows(values, initial + np.nan)) & (values != 0)
        run = rows.accumulate_runs(is_unchanged, initial, duration[:, None])
        # A run that ends in no other value may be the beginning of a fault.
        run = (run[:-1] * ~(is_unchanged | np.isnan(values))[1:]).max(axis=0)
        joint_run = (duration - np.minimum(data.interval / training.period, duration)).max()
        observed = statistics.compute_quantiles(training.maxima, 0.9)[0]
        run, joint_run = np.fmax(run, observed[0]), np.fmax(joint_run, observed[1])
        low, high = statistics.compute_quantiles(values[training.is_running], 0.01, 0.99)
        # With fewer steps it may be resting on the edge between two of them.
        is_noisy = high - low >= 3 * training.resolution
        is_noisy &= run < _COARSE_FRACTION * parameters.STUCK_SAMPLES
        is_noisy &= data.is_adjacent.sum() >= parameters.MIN_VALUES
        limits = np.floor(parameters.SENSOR_MULTIPLIER * (np.array([run, joint_run]) + 1))
        limits = np.maximum(limits, parameters.STUCK_SAMPLES) - _ROUNDING_MARGIN_SAMPLES
        inverse_run, inverse_joint_run = invert_positive(limits, np.array([is_noisy, high > low]))
        zero_band = parameters.REST_FRACTION * np.fmax(np.maximum(low, -high), 0)
        return StuckLimits(inverse_run, inverse_joint_run, zero_band.astype(np.float32))

    def create_state(self, width: int) -> StuckState:
        return StuckState(np.full(width, np.nan), create_zeros(width), create_zeros(2, width))

    def find_unchanged(self, batch: Batch, state: StuckState) -> Array:
        """A missing value is unchanged too. Call it before `score_batch`."""
        latest = batch.rows.forward_fill(batch.values, ~np.isnan(batch.values), state.value)
        is_unchanged = (latest == batch.rows.shift_rows(latest, state.value)) | np.isnan(latest)
        state.value = batch.rows.take_last(latest)
        return np.asarray(is_unchanged)

    def score_batch(self, limits: StuckLimits, batch: StuckInput, state: StuckState) -> Array:
        """Once stuck, a signal stays so until it changes, whatever later limits are."""
        rows, model, _, _, values, held = batch.batch
        if not np.count_nonzero(batch.is_unchanged):
            state.run = np.zeros_like(state.run)
            return create_zeros(*values.shape)
        is_measured = ~np.isnan(values) if held is None else ~(np.isnan(values) | held)
        run = rows.accumulate_runs(
            batch.is_unchanged, state.run, batch.duration[:, None] * is_measured
        )
        last_run, was_confirmed = rows.take_last(run), run >= CONFIRMED_RUN_LENGTH
        inverse_joint_run = gather_rows(limits.inverse_joint_run, model)
        joint_run = np.where(inverse_joint_run > 0, run, np.inf).T.copy().min(axis=0)[:, None]
        # Drives and flow meters read 0, or their zero offset, for as long as they stand still.
        run *= ~(np.abs(values) <= gather_rows(limits.zero_band, model))
        scores = np.maximum(run * gather_rows(limits.inverse_run, model), was_confirmed)
        state.run = np.where(rows.take_last(scores) >= 1, CONFIRMED_RUN_LENGTH, last_run)
        joint_run = np.minimum(run, joint_run)
        for maxima, statistic in zip(state.maxima.swapaxes(0, 1), (run, joint_run), strict=True):
            np.maximum(maxima, rows.find_maxima(statistic * (scores < 1)), out=maxima)
        return np.asarray(np.maximum(scores, joint_run * inverse_joint_run))

    def get_ended_runs(self, state: StuckState) -> Array:
        """One asset's `maxima`, with 0 where that is the run which still goes on."""
        current = np.array(
            [
                state.run,
                np.full_like(state.run, state.run[~np.isnan(state.value)].min(initial=np.inf)),
            ]
        )
        return np.asarray(state.maxima * (state.maxima > current))

    def transfer_state(self, state: StuckState, change: float) -> None:
        """`change` is the old period over the new one."""
        state.run *= np.where(state.run < CONFIRMED_RUN_LENGTH, change, 1)
