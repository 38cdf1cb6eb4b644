"""Subscribes for a fixed duration, and stores a bounded sample of each topic."""

import secrets
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from ocsvm_monitor.config.settings import Mqtt
from ocsvm_monitor.errors import OperationError
from ocsvm_monitor.ingest.capture import Message
from ocsvm_monitor.mqtt.connection import Connection
from ocsvm_monitor.mqtt.connector import ConnectionParameters, check_secrets

MAX_TOPICS = 100_000
MAX_PAYLOAD_BYTES = 4 * 2**20
# Every topic stores up to MIN_MESSAGES_PER_TOPIC messages. A topic shared by many assets needs
# more, so the limit is MAX_MESSAGES_PER_TOPIC while the sample is below both SMALL_SAMPLE limits.
MIN_MESSAGES_PER_TOPIC = 3
MAX_MESSAGES_PER_TOPIC = 2000
SMALL_SAMPLE_MESSAGES = 50_000
SMALL_SAMPLE_BYTES = 16 * 2**20
MAX_SAMPLE_BYTES = 128 * 2**20

SUBSCRIBE_TIMEOUT_SECONDS = 20.0
POLL_INTERVAL_SECONDS = 0.2


class TrafficSample:
    def __init__(self) -> None:
        self.messages_by_topic: dict[str, list[Message]] = {}
        self.message_count = 0
        # Messages of topics that were not stored because a limit was reached.
        self.overflow_count = 0
        self._stored_count = self._stored_bytes = 0

    def add(self, message: Message) -> None:
        self.message_count += 1
        stored = self.messages_by_topic.get(message.topic, [])
        is_small = (
            self._stored_count < SMALL_SAMPLE_MESSAGES and self._stored_bytes < SMALL_SAMPLE_BYTES
        )
        if len(stored) >= (MAX_MESSAGES_PER_TOPIC if is_small else MIN_MESSAGES_PER_TOPIC):
            return
        size_bytes = len(message.payload) + len(message.topic)
        is_full = not stored and len(self.messages_by_topic) >= MAX_TOPICS
        if (
            is_full
            or size_bytes > MAX_PAYLOAD_BYTES
            or self._stored_bytes + size_bytes > MAX_SAMPLE_BYTES
        ):
            self.overflow_count += not stored
            return
        stored.append(message)
        self.messages_by_topic[message.topic] = stored
        self._stored_count += 1
        self._stored_bytes += size_bytes


def receive_messages(
    mqtt: Mqtt,
    filters: Sequence[str],
    duration_seconds: float,
    on_progress: Callable[[float], object],
) -> Generator[Message]:
    """Yields messages until `duration_seconds` after subscribing.

    `on_progress` is called with the elapsed seconds.
    """
    check_secrets(mqtt)
    # A unique client id: reusing the daemon's would make the broker disconnect the daemon.
    link = ConnectionParameters(mqtt, f"ocsvm-discover-{secrets.token_hex(4)}", is_persistent=False)
    with closing(Connection(link, filters)) as connection:
        connection.max_payload_bytes = MAX_PAYLOAD_BYTES
        deadline = time.monotonic() + SUBSCRIBE_TIMEOUT_SECONDS
        while not connection.is_ready:
            yield from map(Message._make, connection.receive(POLL_INTERVAL_SECONDS / 4))
            _raise_on_failure(connection, is_timed_out=time.monotonic() > deadline)
        start_time = time.monotonic()
        while (elapsed_seconds := time.monotonic() - start_time) < duration_seconds:
            on_progress(elapsed_seconds)
            yield from map(
                Message._make,
                connection.receive(min(POLL_INTERVAL_SECONDS, duration_seconds - elapsed_seconds)),
            )


def _raise_on_failure(connection: Connection, *, is_timed_out: bool) -> None:
    broker = connection.parameters.redacted_url
    if denied := connection.subscriptions.denied:
        raise OperationError(
            f"{broker} denies the subscription to {', '.join(sorted(denied))}: "
            "name a topic that this login may read, with --topic"
        )
    if connection.failure:
        raise OperationError(f"Cannot listen to {broker}: {connection.failure.message}")
    if is_timed_out:
        raise OperationError(f"{broker} did not confirm the subscription: is it an MQTT broker?")
