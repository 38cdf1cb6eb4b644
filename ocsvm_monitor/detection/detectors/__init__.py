"""The detectors. To add a control chart, write its file and list it in CHARTS."""

from typing import Any

from ocsvm_monitor.detection.detectors.control_chart import ControlChart
from ocsvm_monitor.detection.detectors.ewma_level import EwmaLevelChart
from ocsvm_monitor.detection.detectors.ewma_residual import EwmaResidualChart
from ocsvm_monitor.detection.detectors.level_shift import LevelShiftChart
from ocsvm_monitor.detection.detectors.missing_value import MissingValueDetector
from ocsvm_monitor.detection.detectors.moving_range import MovingRangeChart
from ocsvm_monitor.detection.detectors.shewhart import ShewhartChart
from ocsvm_monitor.detection.detectors.stuck_value import StuckValueDetector
from ocsvm_monitor.detection.protocol import Detector

CHARTS: list[ControlChart] = [
    ShewhartChart(),
    EwmaResidualChart(),
    LevelShiftChart(),
    MovingRangeChart(),
    EwmaLevelChart(),
]
STUCK = StuckValueDetector()
MISSING = MissingValueDetector()
DETECTORS: list[Detector[Any, Any, Any, Any, Any]] = [*CHARTS, STUCK, MISSING]
