"""The MQTT session: a persistent client id, event publishing and connection status."""

import logging
import secrets
from collections.abc import Collection, Mapping

from ocsvm_monitor.config.patterns import SPARKPLUG_CERTIFICATE_PREFIX, SPARKPLUG_NAMESPACE
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon import events
from ocsvm_monitor.daemon.web import source
from ocsvm_monitor.engine.views import AlarmEvent
from ocsvm_monitor.mqtt.client import Message
from ocsvm_monitor.mqtt.connection import Connection
from ocsvm_monitor.mqtt.connector import OFFLINE_PAYLOAD, ONLINE_PAYLOAD, ConnectionParameters
from ocsvm_monitor.mqtt.subscriptions import is_covering_filter
from ocsvm_monitor.storage.tables import Session

log = logging.getLogger(__name__)

SILENT_FILTER_TIMEOUT_SECONDS = 120.0  # after which a filter without any message is logged

type Filters = Mapping[str, tuple[str, ...]]
"""Maps each MQTT topic filter to the groups that use it."""


def generate_client_id() -> str:
    """Returns 23 alphanumeric characters, the longest id that every broker must accept."""
    return f"ocsvm{secrets.token_hex(9)}"


class BrokerSession:
    def __init__(self, settings: Settings, filters: Filters, session: Session | None) -> None:
        self._settings, self.filters = settings, filters
        self._generated_id = session.client_id if session else generate_client_id()
        self._is_id_replaced = False
        self._silence_deadline: float | None = None
        self._is_silence_reported = False
        self.connection = Connection(
            self._create_link(), filters, session.filters if session else ()
        )
        self.apply_settings(settings, filters)

    def apply_settings(self, settings: Settings, filters: Filters) -> None:
        self._settings, self.filters = settings, filters
        self._silence_deadline, self._is_silence_reported = None, False
        self.connection.max_payload_bytes = settings.limits.payload_bytes
        self.connection.subscriptions.optional = frozenset(
            SPARKPLUG_CERTIFICATE_PREFIX + topic_filter
            for topic_filter, groups in filters.items()
            if topic_filter.startswith(SPARKPLUG_NAMESPACE)
            and any(settings.groups[group].format == "sparkplug" for group in groups)
        )
        self.connection.configure(self._create_link(), filters)

    def _create_link(self) -> ConnectionParameters:
        mqtt = self._settings.mqtt
        client_id = mqtt.client_id or self._generated_id
        status_topic = (
            events.format_status_topic(mqtt.events_topic, client_id) if mqtt.events_topic else None
        )
        return ConnectionParameters(mqtt, client_id, status_topic=status_topic)

    def get_session(self) -> Session:
        return Session(self._generated_id, self.connection.subscriptions.session_filters)

    def drop_status_messages(self, messages: list[Message]) -> list[Message]:
        """Drops status messages of this and other monitors, which a broad filter also matches."""
        if not (template := self._settings.mqtt.events_topic):
            return messages
        prefix = events.get_status_prefix(template)
        return [
            message
            for message in messages
            if not (
                message[1] in (ONLINE_PAYLOAD, OFFLINE_PAYLOAD) and message[0].startswith(prefix)
            )
        ]

    def publish_event(self, event: AlarmEvent, named_at: float | None = None) -> None:
        if template := self._settings.mqtt.events_topic:
            topic = events.format_event_topic(template, event)
            self.connection.publish(topic, events.encode_event(event, named_at))

    def check_connection(self, delivered_filters: Collection[str], now: float) -> None:
        """Handles a duplicate client id, and logs filters that have delivered no message."""
        fault = self.connection.failure
        is_duplicate_id = fault and fault.cause == "duplicate_client_id"
        if is_duplicate_id and not self._settings.mqtt.client_id and not self._is_id_replaced:
            # Once per run: after a wrong diagnosis, each new id would orphan a broker session.
            self._generated_id, self._is_id_replaced = generate_client_id(), True
            log.warning(
                "Was the state directory copied? Changing the client id to %s", self._generated_id
            )
            self.connection.configure(self._create_link(), self.filters)
        if self._is_silence_reported or not self.connection.is_ready:
            return
        self._silence_deadline = self._silence_deadline or now + SILENT_FILTER_TIMEOUT_SECONDS
        if now >= self._silence_deadline:
            self._is_silence_reported = True
            for topic_filter in sorted(self.filters.keys() - set(delivered_filters)):
                log.warning(
                    "Nothing has arrived on %s. Check the topic, and the broker's access list: "
                    "a broker may grant a subscription and then withhold its messages",
                    topic_filter,
                )

    def describe_problem(self) -> str:
        connection = self.connection
        if not connection.is_connected:
            return connection.failure.message if connection.failure else "connecting"
        if denied := connection.subscriptions.denied:
            return f"it denies the subscription to {', '.join(sorted(denied))}"
        return ""

    def get_connection_status(self) -> source.ConnectionStatus:
        connection = self.connection
        return source.ConnectionStatus(
            broker=connection.parameters.redacted_url,
            is_connected=connection.is_connected,
            is_subscribed=connection.is_ready,
            since=connection.state_changed_at,
            problem=self.describe_problem(),
            failures=dict(connection.failure_counts),
        )

    def get_subscriptions(
        self, delivered_filters: Collection[str]
    ) -> tuple[source.Subscription, ...]:
        denied = self.connection.subscriptions.denied
        return tuple(
            source.Subscription(
                topic_filter,
                groups,
                topic_filter in delivered_filters,
                any(is_covering_filter(denied_filter, topic_filter) for denied_filter in denied),
            )
            for topic_filter, groups in self.filters.items()
        )
