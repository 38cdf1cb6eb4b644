"""EWMA chart of each signal's regression residual: a small deviation that lasts."""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.detectors.control_chart import (
    ChartChange,
    ChartInput,
    ChartLimits,
    ChartState,
    ControlChart,
)
from ocsvm_monitor.numerics.segments import Array


class EwmaResidualChart(ControlChart):
    name = "ewma_residual"
    uses_residuals = True

    def get_multiplier(self) -> float:
        return parameters.RESIDUAL_MULTIPLIER

    def get_max_backtest_duration(self) -> float:
        return parameters.MAX_INTERVAL_RATIO

    def compute_statistic(self, limits: ChartLimits, batch: ChartInput, state: ChartState) -> Array:
        weights = batch.duration / np.float32(parameters.EWMA_SAMPLES)
        average = batch.rows.compute_ewma(batch.residuals * batch.gain, weights, state.average)
        state.average = batch.rows.take_last(average)
        return average

    def find_recovered(
        self, limits: ChartLimits, batch: ChartInput, scores: Array, sensitivity: Array
    ) -> Array:
        """The average of a large fault decays slowly, so the latest residual counts too."""
        latest = limits.normalize(batch.model, batch.residuals) * sensitivity
        scores, fraction = scores * sensitivity, parameters.CLEAR_FRACTION
        return np.asarray((latest < 1) & ((scores < fraction) | (latest < (1 - fraction) * scores)))

    def transfer_state(self, state: ChartState, change: ChartChange) -> None:
        state.average = state.average @ change.residual_map
