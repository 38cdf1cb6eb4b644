"""Converts one asset's parts. Its models are not converted, but marked for a refit."""

from typing import NamedTuple

import numpy as np

from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.engine.persistence.codec import decode, encode
from ocsvm_monitor.storage.format_1 import alarms, baselines, records, references


class LearnedState(NamedTuple):
    parts: dict[str, bytes]
    signals: tuple[str, ...]
    running_times: dict[str | None, float]


def convert_learned_state(
    model_record: records.ModelRecord | None,
    baseline_record: records.BaselineRecord | None,
    alarm_state: records.Alarms | None = None,
) -> LearnedState:
    """Format 1 wrote each part to a separate file, so one of them may predate a command."""
    if model_record and baseline_record and model_record.lineage < baseline_record.lineage:
        model_record = None
    elif model_record and baseline_record and not _are_consistent(model_record, baseline_record):
        baseline_record = None
    present_records = [record for record in (model_record, baseline_record) if record]
    if not (widest := max(present_records, key=lambda record: len(record.signals), default=None)):
        return LearnedState({}, (), {})
    model_states = dict(model_record.modes) if model_record else {}
    blocks: dict[str, bytes] = {}
    with np.errstate(all="ignore"):
        modes = [
            _convert_mode(
                mode, training_data, model_states.get(mode), blocks, widest.signals, alarm_state
            )
            for mode, training_data in (baseline_record.modes if baseline_record else ())
        ]
    fitted = [
        schema.ModeModel(
            mode=converted.mode,
            fit_time=model_states[converted.mode].fit_time
            if converted.mode in model_states
            else None,
            needs_fit=converted.has_finished_learning,
        )
        for converted in modes
    ]
    parts = {
        "model": encode(
            schema.ModelPart(signals=widest.signals, meaning=widest.meaning, modes=fitted)
        )
    }
    if not baseline_record:
        return LearnedState(parts, widest.signals, {})
    parts["baseline"] = encode(
        schema.BaselinePart(
            signals=baseline_record.signals,
            meaning=baseline_record.meaning,
            modes=modes,
            blocks=blocks,
        )
    )
    running_times = {
        mode: baselines.get_running_time(training_data.progress)
        for mode, training_data in baseline_record.modes
    }
    return LearnedState(parts, widest.signals, running_times)


def convert_status(
    old: records.StatusRecord, learned: LearnedState, named_faults: list[float]
) -> bytes:
    timing, _, latest = old.seat
    signals, common_count = old.signals, min(len(old.signals), len(learned.signals))
    state = alarms.convert_alarm_state(old.alarms, signals, learned.running_times, latest.values)
    if (
        signals[:common_count] != learned.signals[:common_count]
    ):  # predates an import, which cleared alarms
        signals, state = learned.signals, alarms.convert_alarm_state(_create_empty_alarms(), (), {})
    status = schema.StatusPart(
        signals=signals,
        labels=old.labels,
        mode=old.mode,
        alarms=state,
        history=schema.AlarmHistory(
            totals=dict(zip(records.KINDS, old.ledger.totals, strict=True)),
            cleared=list(map(alarms.convert_alarm, old.ledger.history)),
            named_faults=named_faults,
            ever_fitted=old.ledger.ever_fitted,
        ),
        shelved_until=old.shelved_until,
        heard_at=old.heard_at,
        silent_seconds=old.silent_for,
        latest_reading=schema.LatestReading(
            time=float(timing.time),
            interval=float(timing.interval),
            long_interval=float(timing.long_interval),
            is_running=bool(timing.running),
            running_seconds=float(timing.running_for),
            is_settled=bool(timing.active),
        ),
        scored_count=int(latest.scored),
        flagged_count=int(latest.flagged),
        alignment=old.alignment,
    )
    return encode(status)


def convert_undo(data: bytes) -> bytes:
    entries = [
        schema.UndoEntry(
            command=old.command,
            shelved_until=old.shelved_until,
            fit_times=old.fit_times,
            parts=_convert_snapshot(old.parts) if old.parts else {},
            former_name=old.name,
        )
        for old in decode(data, list[records.Undo])
    ]
    return encode(schema.UndoPart(entries=entries))


def _convert_snapshot(parts: dict[str, bytes]) -> dict[str, bytes]:
    old = decode(parts["alarms"], records.Alarms)
    model_record = decode(parts["model"], records.ModelRecord)
    learned = convert_learned_state(
        model_record, decode(parts["baseline"], records.BaselineRecord), old
    )
    state = alarms.convert_alarm_state(old, learned.signals, learned.running_times)
    return learned.parts | {"alarms": encode(state)}


def _convert_mode(
    mode: str | None,
    training_data: records.Memory,
    model_state: records.Knowledge | None,
    blocks: dict[str, bytes],
    signals: tuple[str, ...],
    alarm_state: records.Alarms | None,
) -> schema.ModeBaseline:
    baseline, reference = training_data.baseline, None
    is_accepting = model_state is not None and model_state.accept_at is not None
    if model_state and model_state.reference and not is_accepting:
        drift = alarm_state and alarm_state.drift_mode == mode and alarm_state.standing.get("drift")
        causes = drift.causes if drift else []
        drifting = {
            signals.index(cause.signal): cause for cause in causes if cause.signal in signals
        }
        if len(baseline.origin) >= model_state.reference.regimes.centre.shape[1]:
            points, progress = baseline.points + baseline.origin, training_data.progress
            reference = references.convert_reference(
                model_state.reference, points, drifting, baselines.get_running_time(progress)
            )
    return schema.ModeBaseline(
        mode=mode,
        baseline=baselines.convert_baseline(mode, training_data, blocks, is_accepting=is_accepting),
        progress=baselines.convert_progress(training_data.progress),
        has_finished_learning=model_state is not None and model_state.model is not None,
        accepted=baselines.create_accepted_states(baseline) if is_accepting else [],
        reference=reference,
    )


def _are_consistent(
    model_record: records.ModelRecord, baseline_record: records.BaselineRecord
) -> bool:
    common_count = min(len(model_record.signals), len(baseline_record.signals))
    has_same_signals = model_record.signals[:common_count] == baseline_record.signals[:common_count]
    return has_same_signals and model_record.lineage == baseline_record.lineage


def _create_empty_alarms() -> records.Alarms:
    return records.Alarms({}, {}, [], {}, (None, 0), None)
