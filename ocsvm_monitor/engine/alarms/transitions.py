"""Every change of an alarm, and the event that announces it.

| From | Function | To | Event |
|---|---|---|---|
| inactive | `raise_alarm` | active | raised |
| inactive | `restore_alarm` | active | raised, but not counted again |
| active | `escalate_alarm` | active | escalated |
| active | `update_causes` | active | none |
| active | `clear_alarm`, on evidence | inactive | cleared |
| any | `reset_alarms`, by a command or a config change | inactive | cleared, if it was active |
| any | `roll_back_alarms` | as in the undo entry | cleared, then raised but not counted again |
| inactive | `load_alarms` | as saved | none |

No other module changes the active alarms, their counters or the list of deviations, or replaces
a latch. The evaluators update only their inputs, such as a latch's sum and the announced signals.
"""

from msgspec.structs import replace

from ocsvm_monitor.engine.alarms.latch import CusumLatch
from ocsvm_monitor.engine.alarms.state import AlarmHistory, AlarmState, Deviation
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.output_buffer import EventBuffer
from ocsvm_monitor.engine.views import KINDS, Alarm, AlarmEvent, Cause, Kind

MAX_CLEARED_ALARMS = 20  # alarms per asset
LEARNED_KINDS: tuple[Kind, ...] = ("anomaly", "drift", "sensor")  # these depend on a baseline


def raise_alarm(asset: Asset, alarm: Alarm, events: EventBuffer) -> None:
    asset.alarm_history.totals[KINDS.index(alarm.kind)] += 1
    restore_alarm(asset, alarm, events)


def restore_alarm(asset: Asset, alarm: Alarm, events: EventBuffer) -> None:
    asset.alarms.active[alarm.kind] = alarm
    _emit_event(asset, alarm, events)


def escalate_alarm(
    asset: Asset, kind: Kind, causes: tuple[Cause, ...], time: float, events: EventBuffer
) -> None:
    alarm = asset.alarms.active[kind]
    alarm = replace(alarm, causes=causes, escalations=alarm.escalations + 1)
    asset.alarms.active[kind] = alarm
    asset.alarm_history.escalations[KINDS.index(kind)] += 1
    _emit_event(asset, alarm, events, escalated_at=time)


def update_causes(asset: Asset, kind: Kind, causes: tuple[Cause, ...], events: EventBuffer) -> None:
    alarm = asset.alarms.active[kind]
    asset.alarms.active[kind] = replace(alarm, causes=causes)
    if [cause.signal for cause in causes] != [cause.signal for cause in alarm.causes]:
        events.output.cause_updates[asset.name, kind] = asset.alarms.active[kind]
        events.mark_changed(asset, "status")


def clear_alarm(asset: Asset, kind: Kind, time: float, events: EventBuffer) -> None:
    alarm = asset.alarms.active.pop(kind)
    alarm = replace(alarm, end=max(time, alarm.start))
    asset.alarms.announced.pop(kind, None)
    asset.alarm_history.cleared = [*asset.alarm_history.cleared, alarm][-MAX_CLEARED_ALARMS:]
    _emit_event(asset, alarm, events)


def reset_alarms(asset: Asset, kinds: tuple[Kind, ...], time: float, events: EventBuffer) -> None:
    for kind in kinds:
        if kind in asset.alarms.active:
            clear_alarm(asset, kind, time, events)
        asset.alarms.latches[kind] = CusumLatch()
    if "anomaly" in kinds:
        asset.alarms.deviations = []


def roll_back_alarms(asset: Asset, earlier: AlarmState, time: float, events: EventBuffer) -> None:
    """Restores `earlier`, except for the limit alarm, which depends only on the config."""
    reset_alarms(asset, LEARNED_KINDS, time, events)
    current = asset.alarms
    earlier.latches["limit"] = current.latches["limit"]
    if "limit" in current.suspects:
        earlier.suspects["limit"] = current.suspects["limit"]
    restored = [alarm for kind, alarm in earlier.active.items() if kind != "limit"]
    earlier.active, asset.alarms = current.active, earlier
    for alarm in restored:
        restore_alarm(asset, alarm, events)


def load_alarms(asset: Asset, alarms: AlarmState, history: AlarmHistory) -> None:
    asset.alarms, asset.alarm_history = alarms, history


def add_deviation(asset: Asset, deviation: Deviation) -> None:
    asset.alarms.deviations.append(deviation)


def set_deviations(asset: Asset, deviations: list[Deviation]) -> None:
    """The anomaly latch follows at the next scored reading."""
    asset.alarms.deviations = deviations


def _emit_event(
    asset: Asset, alarm: Alarm, events: EventBuffer, escalated_at: float | None = None
) -> None:
    is_shelved = asset.shelved_until is not None
    event = AlarmEvent(asset.group.name, asset.asset, alarm, is_shelved, escalated_at)
    events.output.alarms.append(event)
    events.mark_changed(asset, "status")
