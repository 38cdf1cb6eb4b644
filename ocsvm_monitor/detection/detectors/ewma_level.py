"""EWMA chart of each signal's level over half a day: a sustained offset within its usual range."""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.detectors.control_chart import (
    ChartInput,
    ChartLimits,
    ChartState,
    ChartTraining,
    ControlChart,
)
from ocsvm_monitor.numerics.segments import Array


class EwmaLevelChart(ControlChart):
    name = "ewma_level"

    def get_multiplier(self) -> float:
        return parameters.SLOW_EWMA_MULTIPLIER

    def compute_min_limit(self, training: ChartTraining) -> float:
        """The largest of n independent levels grows with √log n."""
        signal_count = max(int(training.is_enabled[0].sum()), 1)
        return float(parameters.MIN_LEVEL_SIGMAS * np.sqrt(1 + np.log(signal_count)))

    def get_max_backtest_duration(self) -> float:
        return np.inf

    def compute_statistic(self, limits: ChartLimits, batch: ChartInput, state: ChartState) -> Array:
        weights = batch.duration * (batch.period / parameters.SLOW_EWMA_SECONDS)[:, None]
        # Winsorized, since a short, large excursion is detected by the Shewhart chart.
        bound = 2 * parameters.OUTLIER_SIGMAS
        levels = (batch.levels[-1] * batch.gain).clip(-bound, bound)
        average = batch.rows.compute_ewma(
            levels, np.minimum(weights, 0.5, dtype=np.float32), state.average
        )
        state.average = batch.rows.take_last(average)
        return average

    def find_recovered(
        self, limits: ChartLimits, batch: ChartInput, scores: Array, sensitivity: Array
    ) -> Array:
        latest = limits.normalize(batch.model, batch.levels[-1]) * sensitivity
        scores, fraction = scores * sensitivity, parameters.CLEAR_FRACTION
        return np.asarray((scores < fraction) | (latest < fraction))
