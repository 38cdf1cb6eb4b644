"""Scores one table's readings without modifying the table, so that a batch can be truncated."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import pointwise, scoring
from ocsvm_monitor.detection.detectors import MISSING
from ocsvm_monitor.detection.detectors.missing_value import MissingInput, MissingState
from ocsvm_monitor.detection.model import DetectionState
from ocsvm_monitor.detection.protocol import Batch
from ocsvm_monitor.detection.scoring import DetectionResult, ScoringControls
from ocsvm_monitor.engine.alarms import tracker
from ocsvm_monitor.engine.alarms.tracker import Changes, TrackerState
from ocsvm_monitor.engine.assets.asset import ReadingBatch
from ocsvm_monitor.engine.assets.table import AssetTable
from ocsvm_monitor.engine.baseline.operating_time import RowTiming
from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import gather_rows


class DetectionOutput(NamedTuple):
    """The results of the running rows that have a model, and the states after those rows."""

    batch: Batch
    result: DetectionResult
    changes: Changes
    state: DetectionState
    tracker: TrackerState | None
    """None if there was nothing to track."""


@dataclass(slots=True)
class ScoredBatch:
    """Two-dimensional arrays are rows x signals."""

    rows: Segments
    slots: Array
    """Per segment."""
    time: Array
    running_time: Array
    interval: Array
    seconds: Array
    is_running: Array
    values: Array
    is_scored: Array
    score: Array
    severity: Array
    expected: Array
    spread: Array
    is_suspect: Array
    is_stuck: Array
    is_missing: Array
    is_below: Array
    is_above: Array
    missing_state: MissingState
    detection: DetectionOutput | None
    is_change: Array
    """Per row: the tracker found a change, so the rows after it must be scored again."""

    def find_changed_segments(self) -> list[int]:
        return list(self.is_change[self.rows.last].nonzero()[0].tolist())

    def get_change(self, row: int) -> tuple[DetectionResult, Changes, int] | None:
        """The detection results and the index of `row` among the scored rows, if it is a change."""
        if self.detection is None or not self.is_change[row]:
            return None
        return self.detection.result, self.detection.changes, int(self.is_scored[:row].sum())


def score_readings(
    table: AssetTable, readings: ReadingBatch, rows: Segments, row_timing: RowTiming
) -> ScoredBatch:
    slot, values, rules, is_running = (
        readings.slot,
        readings.values,
        table.rules,
        row_timing.state.active,
    )
    is_scored = is_running & rules.has_model[slot]
    is_all_scored = np.count_nonzero(is_scored) == rows.size
    is_missing, missing_state = _find_missing(table, readings, rows, is_running)
    interval, running_time = (
        np.where(row_timing.is_after_gap, np.inf, row_timing.seconds),
        row_timing.progress.get_time(),
    )
    batch, detection = Batch(rows, slot, running_time, interval, values, readings.held), None
    if is_all_scored:
        detection = _run_detection(table, batch, is_missing)
    elif np.count_nonzero(is_scored):
        detection = _run_detection(table, batch.select(is_scored), is_missing[is_scored])

    def expand_rows(part: Array | None, fill: float, *shape: int) -> Array:
        if is_all_scored and part is not None:
            return part
        expanded = np.full((rows.size, *shape), fill)
        if part is not None:
            expanded[is_scored] = part
        return expanded

    result, width = detection and detection.result, table.width
    severity = expand_rows(result and result.severity, np.nan) * rules.sensitivity[slot].astype(
        np.float64
    )
    score = np.where(severity >= 1, 1, expand_rows(result and result.score, np.nan) + 0 * severity)
    for segment in (rules.is_pointwise & rules.has_model)[slot[rows.first]].nonzero()[0].tolist():
        span = rows.get_slice(segment)
        model, scored_rows = (
            table.get_asset(slot[span.start]).mode_state.model,
            rows.index[span][severity[span] >= 0],
        )
        if model is not None and len(scored_rows):
            score[scored_rows], severity[scored_rows] = pointwise.score_pointwise(
                model, values[scored_rows]
            )
    stuck = expand_rows(result and result.stuck, 0, width)
    return ScoredBatch(
        rows=rows,
        slots=slot[rows.first],
        time=readings.time,
        running_time=running_time,
        interval=interval,
        seconds=row_timing.seconds,
        is_running=is_running,
        values=values,
        is_scored=is_scored,
        score=score,
        severity=severity,
        expected=expand_rows(result and result.expected, np.nan, width),
        spread=expand_rows(result and result.spread, np.nan, width),
        is_suspect=stuck > scoring.SUSPECT_FRACTION,
        is_stuck=(stuck >= 1) & gather_rows(rules.can_stick, slot),
        is_missing=is_missing,
        is_below=(values < gather_rows(rules.low, slot)) & is_running[:, None],
        is_above=values > gather_rows(rules.high, slot),
        missing_state=missing_state,
        detection=detection,
        is_change=expand_rows(detection and detection.changes.is_change, False),
    )


def _find_missing(
    table: AssetTable, readings: ReadingBatch, rows: Segments, is_running: Array
) -> tuple[Array, MissingState]:
    slot, values, rules = readings.slot, readings.values, table.rules
    if not np.count_nonzero(is_missing := np.isnan(values)):
        return is_missing, MissingState(np.zeros((1, 1), np.float32))
    # A stopped machine may switch its sensors off, so only its running signal is expected.
    is_expected = is_running[:, None] | (
        np.arange(table.width) == table.running_condition.column[slot, None]
    )
    state = table.missing.take(slot[rows.first])
    scores = MISSING.score_batch(
        rules.missing, MissingInput(rows, slot, values, is_expected), state
    )
    return (scores >= 1) & gather_rows(rules.is_required, slot), state


def _run_detection(table: AssetTable, batch: Batch, is_missing: Array) -> DetectionOutput:
    slot, rules = batch.model, table.rules
    slots = slot[batch.rows.first]
    min_change, is_deviating, needs_running = (
        array if np.count_nonzero(array := gather_rows(stack, slot)) else None
        for stack in (rules.min_change, rules.is_deviating, rules.needs_running)
    )
    state = table.state.take(slots)
    controls = ScoringControls(
        min_change,
        is_deviating,
        needs_running,
        None if is_deviating is None else gather_rows(rules.recovery_sensitivity, slot),
    )
    result = scoring.score_batch(table.parameters, batch, controls, state)
    is_broken, tracker_state = is_missing | (result.stuck >= 1), None
    was_broken = table.tracker.is_broken.take(slots, axis=0)
    if is_deviating is not None or np.count_nonzero(is_broken) or np.count_nonzero(was_broken):
        tracker_state = table.tracker.take(slots)
    sensitivity = rules.sensitivity[slot] * ~rules.is_pointwise[slot]
    masks = is_deviating, is_broken
    changes = tracker.find_changes(batch.rows, result, sensitivity, masks, tracker_state)
    return DetectionOutput(batch, result, changes, state, tracker_state)
