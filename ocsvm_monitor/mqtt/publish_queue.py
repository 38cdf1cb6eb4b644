"""A bounded queue of outgoing messages that persists across reconnects."""

import logging
from collections import deque
from typing import NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.reasoncodes import ReasonCode

log = logging.getLogger(__name__)

MAX_PENDING_MESSAGES = 20_000
MAX_IN_FLIGHT_MESSAGES = 20  # paho queues those beyond an MQTT 5 broker's Receive Maximum
MAX_ATTEMPTS = 4  # some brokers disconnect on every delivery of a message that they reject


class OutgoingMessage(NamedTuple):
    topic: str
    payload: bytes
    attempt_count: int = 0


class PublishQueue:
    """Delivers at least once, in order. When full, it discards the oldest message."""

    def __init__(self) -> None:
        self.discarded_count = 0
        self._pending: deque[OutgoingMessage] = deque()
        self._in_flight: dict[int, OutgoingMessage] = {}

    def __len__(self) -> int:
        return len(self._pending) + len(self._in_flight)

    def add(self, message: OutgoingMessage) -> None:
        if len(self._pending) >= MAX_PENDING_MESSAGES:
            self._pending.popleft()
            self.discarded_count += 1
        self._pending.append(message)

    @property
    def has_in_flight_messages(self) -> bool:
        return bool(self._in_flight)

    def send_pending(self, client: Client) -> None:
        while self._pending and len(self._in_flight) < MAX_IN_FLIGHT_MESSAGES:
            if any(sent.attempt_count > 1 for sent in self._in_flight.values()):
                return  # retries are sent singly, so that only the rejected message is discarded
            topic, payload, attempt_count = self._pending.popleft()
            try:
                if attempt_count >= MAX_ATTEMPTS:
                    raise ValueError("the connection ends each time that it is sent")
                mid = client.publish(topic, payload, qos=1).mid
            except ValueError as error:
                self.discarded_count += 1
                log.error("Gave up publishing to %s: %s", topic, error)
            else:
                self._in_flight[mid] = OutgoingMessage(topic, payload, attempt_count + 1)

    def handle_puback(self, mid: int, code: ReasonCode) -> None:
        if (message := self._in_flight.pop(mid, None)) and code.is_failure:
            self.discarded_count += 1
            log.error("The broker rejected a message to %s: %s", message.topic, code)

    def requeue_in_flight(self) -> None:
        """After a disconnect, moves unacknowledged messages to the front of the queue."""
        self._pending.extendleft(reversed(self._in_flight.values()))
        self._in_flight.clear()
