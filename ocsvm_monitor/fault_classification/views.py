"""An alarm with its fault name, as published in events, metrics and the API."""

from typing import Literal

from ocsvm_monitor.engine.views import Alarm


class ClassifiedAlarm(Alarm, frozen=True):
    fault: str | None = None
    """None until the group has a label and the alarm has been active for one window."""
    fault_probability: float | None = None
    fault_source: Literal["operator", "model"] | None = None


def to_classified_alarm(alarm: Alarm) -> ClassifiedAlarm:
    if isinstance(alarm, ClassifiedAlarm):
        return alarm
    return ClassifiedAlarm(alarm.kind, alarm.start, alarm.causes, alarm.end, alarm.escalations)
