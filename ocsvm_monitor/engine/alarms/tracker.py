"""Finds, for many assets at once, the readings at which an anomaly begins, grows or ends."""

from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.constants import ESCALATION_RATIO
from ocsvm_monitor.detection.scoring import DetectionResult
from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros
from ocsvm_monitor.numerics.statistics import count_per_row

MAX_HOLD_SECONDS = 6 * 3600.0  # caps the minimum duration of an anomaly for slow readings


class TrackerState(StructOfArrays):
    """`d` marks one entry per signal. The field names are stored keys."""

    age: Array  # d: samples since the signal was announced
    announced: Array  # d: its largest deviation in the first samples after that
    recovery: Array  # d: consecutive samples that indicate recovery
    is_pending: Array  # d: it has joined an anomaly, but is not announced yet
    is_broken: Array  # d: stuck or missing

    @classmethod
    def create(cls, width: int) -> TrackerState:
        return cls(*(create_zeros(width) for _ in range(3)), *np.zeros((2, width), bool))


class Changes(NamedTuple):
    """Valid up to each segment's first change, since that changes how later rows are scored."""

    is_change: Array
    """Per row."""
    is_novel: Array
    """Per row: signals that are not known to deviate are beyond the SVM's boundary."""
    is_doubled: Array | None
    is_recovered: Array | None


def find_changes(
    rows: Segments,
    result: DetectionResult,
    sensitivity: Array,
    masks: tuple[Array | None, Array],
    state: TrackerState | None,
) -> Changes:
    """`masks` marks the signals that already deviate, and the faulty sensors. Advances `state`."""
    is_deviating, is_broken = masks
    novelty = result.severity if result.recovery is None else result.recovery.novelty
    is_change = is_novel = novelty * sensitivity >= 1
    if state is None:
        return Changes(is_change, is_novel, None, None)
    is_change = is_novel | (count_per_row(is_broken != state.is_broken[rows.segment_of_row]) > 0)
    state.is_broken = rows.take_last(is_broken)
    if result.recovery is None or is_deviating is None:
        return Changes(is_change, is_novel, None, None)

    is_evidence = result.recovery.is_evidence & is_deviating
    age = rows.accumulate_sum(is_evidence.astype(np.float32), state.age)
    is_recent, deviation = (
        age <= parameters.EWMA_SAMPLES,
        np.fmax(result.deviation, 0) * is_evidence,
    )
    state.announced = np.maximum(state.announced, rows.find_maxima(deviation * is_recent))
    announced = state.announced[rows.segment_of_row]
    is_doubled = ~is_recent & (deviation > ESCALATION_RATIO * announced)
    scores = result.features * sensitivity[:, None]
    is_doubled &= scores >= ESCALATION_RATIO
    # A further signal is announced once its deviation is large or persistent.
    is_doubled |= (
        state.is_pending[rows.segment_of_row]
        & is_evidence
        & (scores >= np.where(is_recent, 1 / parameters.CLEAR_FRACTION, 1))
    )
    recovery = rows.accumulate_runs(
        is_deviating & (result.recovery.is_recovered | ~is_evidence), state.recovery, is_evidence
    )
    # A fault that recurs within a few time constants counts as one alarm.
    min_age = np.minimum(1.5 * parameters.EWMA_SAMPLES, MAX_HOLD_SECONDS / result.period)
    is_recovered = (recovery >= parameters.EWMA_SAMPLES / 2) & (age >= min_age[:, None])
    is_recovered &= is_evidence
    state.age, state.recovery = np.minimum(rows.take_last(age), 1e4), rows.take_last(recovery)
    is_change = is_change | (count_per_row(is_doubled | is_recovered) > 0)
    return Changes(is_change, is_novel, is_doubled, is_recovered)
