"""The result of a fit, and the scoring state between readings. d counts signals."""

import msgspec
import numpy as np

from ocsvm_monitor.detection.detectors import CHARTS, DETECTORS, MISSING, STUCK
from ocsvm_monitor.detection.detectors.control_chart import ChartLimits, ChartState
from ocsvm_monitor.detection.detectors.missing_value import MissingLimits
from ocsvm_monitor.detection.detectors.stuck_value import StuckLimits, StuckState
from ocsvm_monitor.detection.one_class_svm import Svm
from ocsvm_monitor.detection.preprocessing.median_filter import FilterState
from ocsvm_monitor.detection.preprocessing.regimes import Regimes
from ocsvm_monitor.detection.preprocessing.regression import Regression
from ocsvm_monitor.detection.preprocessing.transitions import TransitionState
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros

PIPELINE_VERSION = 1
"""Raise it when the meaning of an array of ModelParameters or DetectionState changes."""


def get_version() -> str:
    """Stored tables and state of another version are discarded, and fitted again."""
    parts = (f"{detector.name}={detector.version}" for detector in DETECTORS)
    return " ".join([f"pipeline={PIPELINE_VERSION}", *parts])


class ModelParameters(StructOfArrays):
    """The frozen parameters that readings are scored against."""

    period: Array  # seconds per sample
    is_watched: Array  # d: False for context and for what is left out
    is_angle: Array  # d
    pivot: Array  # d: an angle's circular mean
    regimes: Regimes
    regression: Regression
    settling_gain: Array  # d
    charts: dict[str, ChartLimits]
    inverse_jump_limit: Array  # d: of the tightest chart that a jump reaches at once
    svm: Svm
    stuck: StuckLimits
    missing: MissingLimits

    @classmethod
    def create(cls, width: int) -> ModelParameters:
        """Tables that watch nothing."""
        return cls(
            np.array(1.0),
            np.zeros(width, bool),
            np.zeros(width, bool),
            np.zeros(width),
            Regimes.create(width),
            Regression.create(width),
            create_zeros(width),
            {chart.name: chart.create_parameters(width) for chart in CHARTS},
            create_zeros(width),
            Svm.create(width),
            STUCK.create_parameters(width),
            MISSING.create_parameters(width),
        )

    def get_limits(self, chart_name: str) -> Array:
        """2 x d: the high and the low limit in the signals' units; infinite where disabled."""
        limits = self.charts[chart_name]
        inverse = np.array([limits.inverse_high, limits.inverse_low])
        return np.asarray(self.regimes.pooled_sigma / inverse)


class DetectionState(StructOfArrays):
    filter: FilterState
    transitions: TransitionState
    charts: dict[str, ChartState]
    stuck: StuckState

    @classmethod
    def create(cls, width: int) -> DetectionState:
        charts = {chart.name: chart.create_state(width) for chart in CHARTS}
        return cls(
            FilterState.create(width),
            TransitionState.create(width),
            charts,
            STUCK.create_state(width),
        )


class Model(msgspec.Struct):
    tables: ModelParameters
    typical: Array
    """Each signal's median."""
    left_out: dict[int, str]
    config_fingerprint: str
    """The settings that it was fitted with."""
    support_vector_count: int
    pointwise: bytes | None = None
    """The estimator of `method: plain`, which replaces the charts and their SVM."""

    @property
    def regime_count(self) -> int:
        return len(self.tables.regimes.exists)

    def get_watched(self, signals: tuple[str, ...]) -> list[str]:
        """`signals` are the asset's, in the order of the model's columns."""
        return [
            name
            for name, is_watched in zip(signals, self.tables.is_watched, strict=False)
            if is_watched
        ]
