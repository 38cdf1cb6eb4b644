"""Shewhart chart of each signal's level: a value far outside its regime's range."""

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.detectors.control_chart import (
    ChartInput,
    ChartLimits,
    ChartState,
    ChartTraining,
    ControlChart,
)
from ocsvm_monitor.numerics.segments import Array


class ShewhartChart(ControlChart):
    name = "shewhart"
    is_averaged = False

    def get_multiplier(self) -> float:
        return parameters.SHEWHART_MULTIPLIER

    def compute_min_limit(self, training: ChartTraining) -> float:
        return self.get_multiplier() * parameters.MIN_LEVEL_SIGMAS

    def compute_statistic(self, limits: ChartLimits, batch: ChartInput, state: ChartState) -> Array:
        return batch.excursion
