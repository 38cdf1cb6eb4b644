"""Commits a scored batch to its table: filters, baselines, alarms and the latest values."""

import numpy as np

from ocsvm_monitor.engine.alarms.evaluation import evaluate_alarms
from ocsvm_monitor.engine.assets.asset import ReadingBatch
from ocsvm_monitor.engine.assets.table import AssetTable
from ocsvm_monitor.engine.baseline.operating_time import RowTiming
from ocsvm_monitor.engine.output_buffer import EventBuffer
from ocsvm_monitor.engine.pipeline.scored_batch import DetectionOutput, ScoredBatch
from ocsvm_monitor.engine.views import STATES, Scores
from ocsvm_monitor.numerics.segments import Segments
from ocsvm_monitor.numerics.stack import convert_to_slice


def commit_batch(
    table: AssetTable,
    readings: ReadingBatch,
    row_timing: RowTiming,
    batch: ScoredBatch,
    events: EventBuffer,
    monotonic: float,
) -> None:
    rows, slots = batch.rows, batch.slots
    table.timing.assign(slots, row_timing.state.take(rows.last))
    table.progress.assign(slots, row_timing.progress.take(rows.last))
    table.missing.assign(slots, batch.missing_state)
    if batch.detection is not None:
        _commit_detection(table, batch.detection)
    _buffer_baseline_rows(table, readings, batch)
    _update_latest(table, batch, monotonic)
    columns = evaluate_alarms(table, batch, events)
    indices = slots.tolist()
    events.output.scores.append(
        Scores(
            names=list(map(table.names.__getitem__, indices)),
            signals=list(map(table.signals.__getitem__, indices)),
            asset=rows.segment_of_row,
            tag=readings.tag,
            time=readings.time,
            state=np.where(
                batch.is_running, table.rules.state[readings.slot], np.int8(STATES.index("stopped"))
            ),
            score=batch.score,
            severity=batch.severity,
            kinds=columns.kinds,
            raised=columns.raised,
            top_signal=columns.top_column,
            values=readings.values,
            expected=batch.expected,
            spread=batch.spread,
        )
    )


def _commit_detection(table: AssetTable, detection: DetectionOutput) -> None:
    (rows, slot, time, interval, _, _), result = detection.batch, detection.result
    slots = convert_to_slice(slot[rows.first])
    table.state.assign(slots, detection.state)
    if detection.tracker is not None:
        table.tracker.assign(slots, detection.tracker)
    table.latest.is_unsettled[slots] = result.is_near_limit
    # The SVM is refitted on features that it has scored, at evenly spaced times.
    spacing = table.rules.feature_interval_seconds[slot]
    is_sampled = (time // spacing > (time - interval) // spacing) & (result.duration > 0)
    if np.count_nonzero(is_sampled):
        slot = slot[is_sampled]
        features = np.minimum(result.features[is_sampled], 1) * ~table.rules.is_deviating[slot]
        sampled = Segments.from_keys(slot)
        for segment, index in enumerate(slot[sampled.first].tolist()):
            training_data = table.get_asset(index).mode_state.training_data
            training_data.history.add_features(
                features[sampled.get_slice(segment), : training_data.baseline.width]
            )


def _buffer_baseline_rows(table: AssetTable, readings: ReadingBatch, batch: ScoredBatch) -> None:
    """A value beyond its limit, or one that may be stuck, is not learned."""
    slot, rows = readings.slot, batch.rows
    entries = np.column_stack((readings.values, batch.running_time, batch.interval))
    entries[:, :-2][batch.is_suspect | batch.is_below | batch.is_above] = np.nan
    if (running_count := np.count_nonzero(batch.is_running)) < rows.size:
        slot, entries = slot[batch.is_running], entries[batch.is_running]
        rows = Segments.from_keys(slot)
    if running_count:
        table.baseline_buffer.add_rows(
            slot,
            entries,
            rows,
            lambda index, extra_rows: table.flush_baseline_buffer(
                table.get_asset(index), extra_rows
            ),
        )


def _update_latest(table: AssetTable, batch: ScoredBatch, monotonic: float) -> None:
    rows, latest, severity = batch.rows, table.latest, batch.severity
    slots = convert_to_slice(batch.slots)
    latest.values[slots], latest.score[slots] = (
        rows.take_last(batch.values),
        rows.take_last(batch.score),
    )
    latest.expected[slots], latest.spread[slots] = (
        rows.take_last(batch.expected),
        rows.take_last(batch.spread),
    )
    latest.severity[slots] = rows.take_last(severity)
    latest.scored[slots] += np.add.reduceat(severity >= 0, rows.first, dtype=np.int64)
    latest.flagged[slots] += np.add.reduceat(severity >= 1, rows.first, dtype=np.int64)
    peaks = table.severity_peaks[:, table.rotate_peak_buckets(monotonic)]
    peaks[slots] = np.fmax(peaks[slots], np.fmax.reduceat(severity, rows.first))
