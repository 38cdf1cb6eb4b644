"""Alarms, from and to their stored records."""

from collections.abc import Iterable

from ocsvm_monitor.engine.alarms.latch import CusumLatch
from ocsvm_monitor.engine.alarms.state import AlarmHistory, AlarmState, Deviation
from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.engine.persistence.codec import check_floats, require_valid
from ocsvm_monitor.engine.views import KINDS, Alarm, Cause


def store_cause(cause: Cause) -> schema.Cause:
    return schema.Cause(
        signal=cause.signal,
        share=cause.share,
        actual=cause.actual,
        expected=cause.expected,
        unit=cause.unit,
        note=cause.note,
        part=cause.part,
    )


def restore_cause(stored: schema.Cause) -> Cause:
    return Cause(
        signal=stored.signal,
        share=stored.share,
        actual=stored.actual,
        expected=stored.expected,
        unit=stored.unit,
        note=stored.note,
        part=stored.part,
    )


def store_alarm(alarm: Alarm) -> schema.Alarm:
    return schema.Alarm(
        kind=alarm.kind,
        start=alarm.start,
        causes=list(map(store_cause, alarm.causes)),
        end=alarm.end,
        escalation_count=alarm.escalations,
    )


def restore_alarm(stored: schema.Alarm) -> Alarm:
    return Alarm(
        kind=stored.kind,
        start=stored.start,
        causes=tuple(map(restore_cause, stored.causes)),
        end=stored.end,
        escalations=stored.escalation_count,
    )


def store_alarm_state(state: AlarmState) -> schema.AlarmState:
    latches = {
        kind: schema.Latch(
            cusum=latch.cusum,
            target=latch.target_state,
            is_on=latch.is_on,
            waited_seconds=latch.waited_seconds,
        )
        for kind, latch in state.latches.items()
    }
    return schema.AlarmState(
        active=list(map(store_alarm, state.active.values())),
        latches=latches,
        deviations=list(map(_store_deviation, state.deviations)),
        change_time=state.change_time,
        suspects={kind: list(map(store_cause, causes)) for kind, causes in state.suspects.items()},
        announced=state.announced,
        drift_mode=state.drift_mode,
    )


def restore_alarm_state(stored: schema.AlarmState, signals: tuple[str, ...]) -> AlarmState:
    for alarm in stored.active:
        require_valid(alarm.causes and _are_known(alarm.causes, signals), f"{alarm.kind} alarm")
    require_valid(
        all(0 <= deviation.column < len(signals) for deviation in stored.deviations),
        "deviation column",
    )
    latches = {
        kind: CusumLatch(
            cusum=latch.cusum,
            target_state=latch.target,
            is_on=latch.is_on,
            waited_seconds=latch.waited_seconds,
        )
        for kind, latch in stored.latches.items()
    }
    return AlarmState(
        active={alarm.kind: restore_alarm(alarm) for alarm in stored.active},
        latches={kind: latches.get(kind) or CusumLatch() for kind in KINDS},
        deviations=list(map(_restore_deviation, stored.deviations)),
        change_time=stored.change_time,
        suspects={
            kind: tuple(map(restore_cause, causes)) for kind, causes in stored.suspects.items()
        },
        announced=stored.announced,
        drift_mode=stored.drift_mode,
    )


def store_alarm_history(history: AlarmHistory) -> schema.AlarmHistory:
    return schema.AlarmHistory(
        totals=dict(zip(KINDS, history.totals, strict=True)),
        escalations=dict(zip(KINDS, history.escalations, strict=True)),
        cleared=list(map(store_alarm, history.cleared)),
        named_faults=history.named_faults,
        ever_fitted=history.was_ever_fitted,
    )


def restore_alarm_history(stored: schema.AlarmHistory) -> AlarmHistory:
    return AlarmHistory(
        totals=[stored.totals.get(kind, 0) for kind in KINDS],
        escalations=[stored.escalations.get(kind, 0) for kind in KINDS],
        cleared=list(map(restore_alarm, stored.cleared)),
        named_faults=stored.named_faults,
        was_ever_fitted=stored.ever_fitted,
    )


def _are_known(causes: Iterable[schema.Cause], signals: tuple[str, ...]) -> bool:
    return all(cause.signal in signals for cause in causes)


def _store_deviation(deviation: Deviation) -> schema.Deviation:
    return schema.Deviation(
        column=deviation.column,
        mode=deviation.mode,
        onset=deviation.onset,
        cause=store_cause(deviation.cause),
        sensitivity=deviation.sensitivity,
        needs_running=deviation.needs_running,
        is_self_produced=deviation.is_self_produced,
        peaks=deviation.peaks,
        limits=deviation.limits,
    )


def _restore_deviation(stored: schema.Deviation) -> Deviation:
    for array in (*stored.peaks.values(), *stored.limits.values()):
        check_floats(array, "deviation limit", 2)
    return Deviation(
        column=stored.column,
        mode=stored.mode,
        onset=stored.onset,
        cause=restore_cause(stored.cause),
        sensitivity=stored.sensitivity,
        needs_running=stored.needs_running,
        is_self_produced=stored.is_self_produced,
        peaks=stored.peaks,
        limits=stored.limits,
    )
