"""Converts alarms, and the episodes and labels of fault classification."""

import math
from collections.abc import Mapping

from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.fault_classification import records as fault_records
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.storage.format_1 import records

# Below this contribution, an anomaly's secondary causes are only effects of the first.
_MIN_CAUSE_CONTRIBUTION = 0.25


def convert_alarm(old: records.Alarm) -> schema.Alarm:
    causes = list(map(_convert_cause, old.causes))
    return schema.Alarm(kind=old.kind, start=old.start, causes=causes, end=old.end)


def convert_alarm_state(
    old: records.Alarms,
    signals: tuple[str, ...],
    running_times: Mapping[str | None, float],
    latest_values: Array | None = None,
) -> schema.AlarmState:
    """`running_times` holds each mode's current running time."""
    deviations = [
        schema.Deviation(
            column=signals.index(cause.signal),
            mode=mode,
            onset=running_times.get(mode, 0.0),
            cause=cause,
            sensitivity=1.0,
            needs_running=True,
        )
        for mode, cause in _list_deviating_causes(old, signals, latest_values)
    ]
    announced: dict[schema.AlarmKind, dict[str, float]] = {
        kind: {
            cause.signal: abs(cause.actual - cause.expected) if kind == "drift" else 0.0
            for cause in alarm.causes
        }
        for kind, alarm in old.standing.items()
        if kind != "anomaly"
    }
    latches = {
        kind: schema.Latch(
            cusum=old_latch.charge,
            target=old_latch.wanted,
            is_on=old_latch.on,
            waited_seconds=old_latch.waited,
        )
        for kind, old_latch in old.switches.items()
    }
    return schema.AlarmState(
        active=list(map(convert_alarm, old.standing.values())),
        latches=latches,
        deviations=deviations,
        change_time=running_times.get(old.home[0], 0.0),
        suspects={kind: list(map(_convert_cause, causes)) for kind, causes in old.suspects.items()},
        announced=announced,
        drift_mode=old.drift_mode,
    )


def convert_episode(old: records.Episode) -> fault_records.StoredEpisode:
    return fault_records.StoredEpisode(
        alarm=convert_alarm(old.alarm),
        signals=old.signals,
        windows=old.windows,
        stride=old.stride,
        announced_fault=old.announced,
    )


def convert_labels(old: records.Labels) -> fault_records.LabelsPart:
    changes = [
        fault_records.StoredChange(
            asset=change.asset,
            added=change.added,
            removed=list(map(_convert_label, change.removed)),
            later_command_count=change.covered,
        )
        for change in old.changes
    ]
    labels = list(map(_convert_label, old.labels))
    return fault_records.LabelsPart(labels=labels, changes=changes, revision=old.revision)


def _convert_label(old: records.Label) -> fault_records.StoredLabel:
    return fault_records.StoredLabel(
        asset=old.asset, fault=old.fault, episode=convert_episode(old.episode)
    )


def _convert_cause(old: records.Cause) -> schema.Cause:
    return schema.Cause(
        signal=old.signal,
        share=old.share,
        actual=old.actual,
        expected=old.expected,
        unit=old.unit,
        note=old.note,
    )


def _list_deviating_causes(
    old: records.Alarms, signals: tuple[str, ...], latest_values: Array | None
) -> list[tuple[str | None, schema.Cause]]:
    """Returns (mode, cause) for the main causes of an active anomaly and for each level shift."""
    anomaly = old.standing.get("anomaly")
    causes = {
        (old.home[0], cause.signal): _convert_cause(cause)
        for index, cause in enumerate(anomaly.causes if anomaly else ())
        if index == 0 or cause.share >= _MIN_CAUSE_CONTRIBUTION
    }
    for level_shift in old.offsets:
        signal = signals[level_shift.column]
        actual = math.nan if latest_values is None else float(latest_values[level_shift.column])
        cause = schema.Cause(
            signal=signal,
            share=_MIN_CAUSE_CONTRIBUTION,
            actual=actual,
            expected=actual - level_shift.size,
        )
        causes.setdefault((level_shift.mode, signal), cause)
    return [(mode, cause) for (mode, _), cause in causes.items()]
