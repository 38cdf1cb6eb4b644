"""What all control charts share: a statistic per signal, its block maxima, and its two limits."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.preprocessing.median_filter import MEDIAN_DELAY
from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros, gather_rows, invert_positive


class ChartInput(NamedTuple):
    """Median-filtered, in sigmas. Tables are rows x d, or broadcast to that."""

    rows: Segments
    model: Array
    levels: Array
    """The z-scores at the last few samples, oldest first: lags x rows x d."""
    residuals: Array
    raw_residuals: Array
    """Not filtered, at the last three samples: 3 x rows x d."""
    excursion: Array
    """The latest level; in a ramp, only the part of it beyond every regime."""
    gain: Array
    """0 for a cell that cannot be scored, and below 1 while the machine settles."""
    difference_gain: Array
    """The same, but also 0 after a gap."""
    duration: Array
    """The samples for which a cell counts in a moving average."""
    period: Array
    """Seconds per sample."""


class ChartLimits(StructOfArrays):
    inverse_high: Array  # d, in 1 / sigma; 0 disables it
    inverse_low: Array

    def normalize(self, model: Array, statistic: Array) -> Array:
        high, low = gather_rows(self.inverse_high, model), gather_rows(self.inverse_low, model)
        return np.maximum(statistic * high, statistic * -low)


class ChartState(StructOfArrays):
    average: Array  # d
    maxima: Array  # 2 x d: of the statistic and of its negative, since they were last collected


class ChartTraining(NamedTuple):
    """In sigmas. Tables end in 2 x d, for the high and the low limit."""

    fence: Array
    """Of the block maxima; NaN where there are too few."""
    recurring: Array
    """The peak that occurs often enough to be normal."""
    ceiling: Array
    """Set by the episodes that an operator has named as faults."""
    accepted: Array
    """The peak of the states that an operator has marked normal."""
    resolution: Array
    jump: Array
    """d: a large but ordinary change between two readings."""
    residual_sigma: Array
    is_enabled: Array


class ChartChange(NamedTuple):
    """From one model's inputs to the next one's."""

    sigma_ratio: Array
    residual_map: Array
    is_reset: Array
    """The signal's averages start from zero."""


class ControlChart(ABC):
    name: str
    version = 1
    min_latency_readings = MEDIAN_DELAY + 1
    uses_differences = False
    """Its statistic compares neighbouring samples, so it ignores where the signal lies."""
    uses_residuals = False
    """Its statistic also moves with a fault in a related signal."""
    note = ""
    """What its alarm means, where the actual and the expected value do not tell."""
    is_averaged = True
    """Its statistic is a moving average, so it does not jump with the signal."""

    @abstractmethod
    def get_multiplier(self) -> float: ...

    @abstractmethod
    def compute_statistic(self, limits: ChartLimits, batch: ChartInput, state: ChartState) -> Array:
        """rows x d, in sigmas, and 0 where healthy."""

    def create_parameters(self, width: int) -> ChartLimits:
        return ChartLimits(create_zeros(width), create_zeros(width))

    def compute_min_limit(self, training: ChartTraining) -> Array | float:
        """In sigmas: a low-variance history must not make the limit tighter than this."""
        fence: Array | float = parameters.MIN_FENCE_SIGMAS
        if self.uses_residuals:
            fence = np.fmin(fence, parameters.OUTLIER_SIGMAS * training.residual_sigma)
        return self.get_multiplier() * fence

    def get_max_backtest_duration(self) -> float:
        """The samples for which one row of a thinned baseline may count in the average."""
        return 1

    def fit(self, training: ChartTraining) -> ChartLimits:
        multiplier = self.get_multiplier()
        limits = np.maximum(training.fence * multiplier, training.recurring)
        limits = np.maximum(limits, parameters.OPPOSITE_SIDE_FRACTION * limits[::-1])
        limits = np.maximum(np.minimum(limits, training.ceiling), training.accepted)
        # One step of the sensor counts as if it had been seen every day.
        step_limit = multiplier * parameters.FENCE_MEDIAN_WEIGHT * training.resolution
        limits = np.maximum(limits, np.maximum(step_limit, self.compute_min_limit(training)))
        return ChartLimits(*invert_positive(limits, training.is_enabled))

    def create_state(self, width: int) -> ChartState:
        return ChartState(create_zeros(width), create_zeros(2, width))

    def score_batch(self, limits: ChartLimits, batch: ChartInput, state: ChartState) -> Array:
        statistic, rows = self.compute_statistic(limits, batch, state), batch.rows
        peaks = rows.find_maxima(np.concatenate((statistic, -statistic), axis=1))
        np.maximum(state.maxima, peaks.reshape(state.maxima.shape), out=state.maxima)
        return limits.normalize(batch.model, statistic)

    def find_recovered(
        self, limits: ChartLimits, batch: ChartInput, scores: Array, sensitivity: Array
    ) -> Array:
        """The cells that are evidence of recovery. `scores` is what `score_batch` returned."""
        return np.asarray(scores * sensitivity < parameters.CLEAR_FRACTION)

    def transfer_state(self, state: ChartState, change: ChartChange) -> None:
        state.average = np.where(change.is_reset, 0, state.average * change.sigma_ratio)
