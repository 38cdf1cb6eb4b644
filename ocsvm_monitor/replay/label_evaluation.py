"""Evaluates alarms against a label column, per reading and per fault."""

from dataclasses import dataclass
from math import nan
from statistics import median

import numpy as np

from ocsvm_monitor.engine.views import STATES, Scores
from ocsvm_monitor.history.reader import LABEL_RADIX, UNLABELLED

BINS_PER_LOG_UNIT = 1000
"""A histogram of log1p(severity) with 0.1% resolution gives PR-AUC in constant memory."""
BIN_COUNT = 30 * BINS_PER_LOG_UNIT


@dataclass
class Fault:
    """A contiguous sequence of readings labelled 1."""

    asset: str
    start: float
    end: float
    delay_seconds: float | None = None
    """From `start` to the first reading in alarm. None if the fault was not detected."""


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else nan


class LabelEvaluator:
    """Unlabelled readings, and readings in the learning state, are excluded."""

    def __init__(self) -> None:
        self.true_negatives = self.false_positives = self.false_negatives = self.true_positives = 0
        self.faults: list[Fault] = []
        self._open_faults: dict[str, Fault] = {}
        self._histogram = np.zeros((2, BIN_COUNT), np.int64)

    def add_scores(self, scores: Scores) -> None:
        label = scores.tag % LABEL_RADIX
        rows = np.flatnonzero((label != UNLABELLED) & (scores.state != STATES.index("learning")))
        if not len(rows):
            return
        label, is_alarm = label[rows], scores.kinds[rows] != 0
        confusion = np.bincount(2 * label + is_alarm, minlength=4).tolist()
        self.true_negatives += confusion[0]
        self.false_positives += confusion[1]
        self.false_negatives += confusion[2]
        self.true_positives += confusion[3]
        bins = np.log1p(np.nan_to_num(scores.severity[rows])) * BINS_PER_LOG_UNIT
        np.add.at(self._histogram, (label, np.ceil(bins).clip(0, BIN_COUNT - 1).astype(np.intp)), 1)

        asset, time = scores.asset[rows], scores.time[rows]
        starts = np.flatnonzero(np.diff(2 * asset + label, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
            name = scores.names[asset[start]]
            if not label[start]:
                self._open_faults.pop(name, None)
                continue
            if name not in self._open_faults:
                self._open_faults[name] = Fault(name, float(time[start]), nan)
                self.faults.append(self._open_faults[name])
            fault = self._open_faults[name]
            fault.end = float(time[end - 1])
            if fault.delay_seconds is None and is_alarm[start:end].any():
                fault.delay_seconds = max(
                    float(time[start + is_alarm[start:end].argmax()]) - fault.start, 0.0
                )

    @property
    def reading_count(self) -> int:
        return (
            self.true_negatives + self.false_positives + self.false_negatives + self.true_positives
        )

    @property
    def precision(self) -> float:
        return _divide_or_nan(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        return _divide_or_nan(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def f1(self) -> float:
        return _divide_or_nan(
            2 * self.true_positives,
            2 * self.true_positives + self.false_positives + self.false_negatives,
        )

    @property
    def false_positive_rate(self) -> float:
        return _divide_or_nan(self.false_positives, self.false_positives + self.true_negatives)

    @property
    def delays_seconds(self) -> list[float]:
        return [fault.delay_seconds for fault in self.faults if fault.delay_seconds is not None]

    @property
    def median_delay_seconds(self) -> float:
        return median(self.delays_seconds or [nan])

    @property
    def pr_auc(self) -> float:
        """Average precision of severity, over every threshold."""
        negatives, positives = self._histogram[:, ::-1]
        precision = positives.cumsum() / np.maximum((negatives + positives).cumsum(), 1)
        return _divide_or_nan(float(precision @ positives), int(positives.sum()))
