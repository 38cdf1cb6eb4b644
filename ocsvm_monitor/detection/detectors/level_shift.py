"""Two-window median test for a level shift: a jump beyond the signal's healthy dynamics."""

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


class LevelShiftChart(ControlChart):
    name = "level_shift"
    is_averaged = False
    uses_differences = True

    def get_multiplier(self) -> float:
        return parameters.SHIFT_MULTIPLIER

    def compute_min_limit(self, training: ChartTraining) -> Array:
        fence = np.maximum(training.jump, parameters.MIN_FENCE_SIGMAS)
        return np.asarray(self.get_multiplier() * fence)

    def compute_statistic(self, limits: ChartLimits, batch: ChartInput, state: ChartState) -> Array:
        return np.asarray((batch.levels[-1] - batch.levels[0]) * batch.difference_gain)

    def find_recovered(
        self, limits: ChartLimits, batch: ChartInput, scores: Array, sensitivity: Array
    ) -> Array:
        """Always True, since a shift may be the return to normal."""
        return np.ones(scores.shape, bool)
