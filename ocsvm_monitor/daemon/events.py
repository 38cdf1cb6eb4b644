"""The topics and payloads of alarm events, and of the monitor's online status."""

import re
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec

from ocsvm_monitor.engine.views import AlarmEvent
from ocsvm_monitor.fault_classification.views import to_classified_alarm

# Wildcards, and characters for which a broker closes the connection (MQTT 3.1.1, section 1.5.3).
_FORBIDDEN_IN_TOPIC = re.compile(
    "[+#\0-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
    + "]|^\\$"
)


def _escape_topic_level(name: str) -> str:
    return _FORBIDDEN_IN_TOPIC.sub(lambda match: quote(match[0], errors="surrogatepass"), name)


def get_status_prefix(template: str) -> str:
    """Returns the prefix of status topics: the levels of `template` before any placeholder."""
    fixed_levels = template.partition("{")[0].rpartition("/")[0] if "{" in template else template
    return f"{fixed_levels or 'ocsvm-monitor'}/status/"


def format_status_topic(template: str, client_id: str) -> str:
    return get_status_prefix(template) + _escape_topic_level(client_id)


def format_event_topic(template: str, event: AlarmEvent) -> str:
    return template.format(
        group=_escape_topic_level(event.group), asset=_escape_topic_level(event.asset)
    )


def encode_event(event: AlarmEvent, named_at: float | None = None) -> bytes:
    """Returns the event as JSON, with null for NaN.

    With `named_at`, the event reports the classification of the alarm's fault at that time.
    """
    alarm = to_classified_alarm(event.alarm)
    event_type, event_time = (
        ("raised", alarm.start) if alarm.end is None else ("cleared", alarm.end)
    )
    if event.escalated_at is not None:
        event_type, event_time = "escalated", event.escalated_at
    if named_at is not None:
        event_type, event_time = "named", named_at
    return msgspec.json.encode(
        {
            "event": event_type,
            "group": event.group,
            "asset": event.asset,
            "kind": alarm.kind,
            "time": _format_time(event_time),
            "start": _format_time(alarm.start),
            "escalations": alarm.escalations,
            "shelved": event.is_shelved,
            "text": alarm.describe(),
            "signals": alarm.causes,
            "fault": alarm.fault,
            "fault_probability": alarm.fault_probability,
            "fault_source": alarm.fault_source,
        }
    )


def _format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
