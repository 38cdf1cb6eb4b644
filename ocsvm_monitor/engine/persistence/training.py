"""Baselines, references and calibration history, from and to their stored records."""

import math
from collections.abc import Mapping

import numpy as np

from ocsvm_monitor.detection.calibration import CalibrationHistory
from ocsvm_monitor.detection.drift import DriftReference
from ocsvm_monitor.detection.training import AcceptedState
from ocsvm_monitor.engine.assets.asset import Episode, TrainingData
from ocsvm_monitor.engine.baseline.operating_time import Progress
from ocsvm_monitor.engine.baseline.store import Baseline, get_row_type
from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.engine.persistence.codec import check_floats, require_valid
from ocsvm_monitor.numerics.segments import Array

BLOCK_SLOTS = 128  # time slots per block of a thinned baseline
BLOCK_ROWS = 192  # per block of a baseline that still keeps every reading


def store_progress(progress: Progress) -> schema.Progress:
    return schema.Progress(
        reading_count=float(progress.reading_count),
        running_seconds=float(progress.running_seconds),
        calendar_seconds=float(progress.calendar_seconds),
    )


def restore_progress(stored: schema.Progress) -> Progress:
    counts = stored.reading_count, stored.running_seconds, stored.calendar_seconds
    require_valid(all(0 <= count < math.inf for count in counts), "progress")
    return Progress.create(*counts)


def store_training_data(
    mode: str | None,
    training_data: TrainingData,
    blocks: dict[str, bytes],
    *,
    has_finished_learning: bool,
) -> schema.ModeBaseline:
    """Adds the baseline's rows to `blocks`."""
    baseline, reference = training_data.baseline, training_data.reference
    rows = baseline.rows.astype(schema.get_row_type(baseline.width), copy=False)
    mode_blocks = split_rows(mode, rows, baseline.slot_seconds)
    blocks |= mode_blocks
    return schema.ModeBaseline(
        mode=mode,
        baseline=schema.Baseline(
            origin=baseline.origin,
            recent=baseline.recent,
            seen_count=baseline.seen_count,
            serial=baseline.serial,
            slot_seconds=baseline.slot_seconds,
            block_keys=list(mode_blocks),
        ),
        progress=store_progress(training_data.progress),
        has_finished_learning=has_finished_learning,
        history=_store_history(training_data.history, baseline.width),
        episodes=[
            schema.Episode(
                column=entry.column,
                alarm_start=entry.alarm_start,
                onset=entry.onset,
                end=entry.end,
                ceilings=entry.ceilings,
            )
            for entry in training_data.episodes
        ],
        accepted=[
            schema.AcceptedState(
                values=entry.values, columns=entry.columns, tolerance=entry.tolerance
            )
            for entry in training_data.accepted
        ],
        reference=None
        if reference is None
        else schema.Reference(values=reference.values, time=reference.time, walk=reference.walk),
        rebased_columns=training_data.rebased_columns,
    )


def split_rows(mode: str | None, rows: Array, slot_seconds: float) -> dict[str, bytes]:
    """Blocks begin at fixed times, so adding and expiring rows changes only the outer ones."""
    block_indices = np.arange(len(rows)) // BLOCK_ROWS
    if slot_seconds:
        block_indices = np.maximum.accumulate(rows["time"] // (slot_seconds * BLOCK_SLOTS))
    distinct, starts = np.unique(block_indices, return_index=True)
    prefix = "" if mode is None else f"{mode}/"
    return {
        f"{prefix}{block_index:.0f}": block.tobytes()
        for block_index, block in zip(distinct.tolist(), np.split(rows, starts)[1:], strict=True)
    }


def restore_training_data(
    stored: schema.ModeBaseline, blocks: Mapping[str, bytes], width: int
) -> TrainingData:
    columns = [entry.column for entry in stored.episodes] + stored.rebased_columns
    require_valid(all(0 <= column < width for column in columns), "signal column")
    return TrainingData(
        baseline=_restore_baseline(stored.baseline, blocks, width),
        progress=restore_progress(stored.progress),
        history=_restore_history(stored.history, width),
        episodes=list(map(_restore_episode, stored.episodes)),
        accepted=[_restore_accepted_state(entry, width) for entry in stored.accepted],
        reference=None if stored.reference is None else _restore_reference(stored.reference, width),
        rebased_columns=stored.rebased_columns,
    )


def _restore_baseline(stored: schema.Baseline, blocks: Mapping[str, bytes], width: int) -> Baseline:
    require_valid(all(key in blocks for key in stored.block_keys), "list of baseline blocks")
    require_valid(0 <= stored.slot_seconds < math.inf, "slot_seconds")
    require_valid(stored.seen_count >= 0 and 0 <= stored.serial < 2**16, "reading count")
    data, row_type = b"".join(blocks[key] for key in stored.block_keys), schema.get_row_type(width)
    require_valid(len(data) % row_type.itemsize == 0, "baseline size")
    rows = np.frombuffer(data, row_type)
    require_valid(np.isfinite(rows["time"]).all(), "baseline time")
    baseline = Baseline(width)
    baseline.origin = check_floats(stored.origin, "baseline origin", width)
    baseline.recent = check_floats(stored.recent, "table of recent readings", None, width + 1)
    baseline.seen_count, baseline.serial = stored.seen_count, stored.serial
    baseline.slot_seconds = stored.slot_seconds
    baseline.set_rows(rows.astype(get_row_type(width), copy=False))
    return baseline


def _store_history(history: CalibrationHistory, width: int) -> schema.CalibrationHistory:
    detectors = sorted(history.maxima)
    maxima = np.zeros((len(history.days), len(detectors), 2, width), np.float32)
    for index, name in enumerate(detectors):
        maxima[:, index] = history.get_maxima(name, width)
    return schema.CalibrationHistory(
        days=history.days,
        detectors=detectors,
        maxima=maxima,
        period=history.period,
        sigma=history.sigma,
        features=history.features,
    )


def _restore_history(stored: schema.CalibrationHistory | None, width: int) -> CalibrationHistory:
    if stored is None:
        return CalibrationHistory()
    shape = len(stored.days), len(stored.detectors), 2, width
    maxima, widths = check_floats(stored.maxima, "table of maxima", *shape), range(width + 1)
    return CalibrationHistory(
        days=stored.days,
        maxima={name: maxima[:, index] for index, name in enumerate(stored.detectors)},
        period=stored.period,
        sigma=check_floats(stored.sigma, "history sigma", widths),
        features=check_floats(stored.features, "table of features", None, widths),
    )


def _restore_episode(stored: schema.Episode) -> Episode:
    for ceiling in stored.ceilings.values():
        check_floats(ceiling, "episode ceiling", 2)
    return Episode(
        column=stored.column,
        alarm_start=stored.alarm_start,
        onset=stored.onset,
        end=stored.end,
        ceilings=stored.ceilings,
    )


def _restore_accepted_state(stored: schema.AcceptedState, width: int) -> AcceptedState:
    values = check_floats(stored.values, "accepted state", None, range(width + 1))
    require_valid(
        all(0 <= column < values.shape[1] for column in stored.columns), "accepted column"
    )
    tolerance = check_floats(stored.tolerance, "accepted tolerance", len(stored.columns))
    return AcceptedState(values=values, columns=stored.columns, tolerance=tolerance)


def _restore_reference(stored: schema.Reference, width: int) -> DriftReference:
    values = check_floats(stored.values, "drift reference", None, range(width + 1))
    return DriftReference(
        values=values,
        time=check_floats(stored.time, "reference time", values.shape[1]),
        walk=check_floats(stored.walk, "reference walk", 2, values.shape[1]),
    )
