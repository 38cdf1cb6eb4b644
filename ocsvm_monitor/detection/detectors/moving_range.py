"""EWMA of the residual's moving range, as second differences: more noise, or an oscillation."""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.detectors.control_chart import (
    ChartInput,
    ChartLimits,
    ChartState,
    ControlChart,
)
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import gather_rows


class MovingRangeChart(ControlChart):
    name = "moving_range"
    note = "noisy"
    uses_differences = uses_residuals = True

    def get_multiplier(self) -> float:
        return parameters.RANGE_MULTIPLIER

    def compute_statistic(self, limits: ChartLimits, batch: ChartInput, state: ChartState) -> Array:
        oldest, middle, newest = batch.raw_residuals
        size = np.abs(newest - 2 * middle + oldest) * batch.difference_gain
        # At twice the limit at most, so that no single step or outlier reaches it.
        size = np.fmin(size, 2 / gather_rows(limits.inverse_high, batch.model))
        weights = batch.duration / np.float32(parameters.EWMA_SAMPLES)
        average = batch.rows.compute_ewma(size, weights, state.average)
        state.average = batch.rows.take_last(average)
        return average
