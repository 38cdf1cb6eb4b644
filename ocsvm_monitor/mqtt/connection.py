"""The connection lifecycle: connect, subscribe, read, detect failures and reconnect."""

import logging
import select
import socket
import ssl
import threading
import time
from collections.abc import Collection, Iterable
from concurrent.futures import Future
from contextlib import suppress

from paho.mqtt.client import DisconnectFlags
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from ocsvm_monitor.config.settings import Limits
from ocsvm_monitor.mqtt import connector
from ocsvm_monitor.mqtt.client import BufferedClient, Message
from ocsvm_monitor.mqtt.connector import ConnectionFailure, ConnectionParameters
from ocsvm_monitor.mqtt.poll_delay import AdaptivePollDelay
from ocsvm_monitor.mqtt.publish_queue import OutgoingMessage, PublishQueue
from ocsvm_monitor.mqtt.subscriptions import Subscriptions, remove_overlap

log = logging.getLogger(__name__)

RETRY_DELAYS_SECONDS = (0.0, 0.0, 0.0, 0.5, 1.0, 1.0, 2.0, 2.0, 5.0)  # the last one repeats
STABLE_CONNECTION_SECONDS = 150.0  # a connection this old resets the failure counters
# This many consecutive disconnects by a running broker imply a duplicate client id.
TAKEOVER_DISCONNECT_COUNT = 3
LOG_REPEAT_SECONDS = 600.0
MAX_RECEIVE_BYTES = 1 << 24  # per call of `receive` or `drain`
POLL_RESOLUTION_SECONDS = 0.001  # the unit of poll()'s timeout
# Fraction by which a poll delay may be extended to the deadline, saving one wakeup.
MAX_DELAY_EXTENSION = 0.125
DRAIN_POLL_TIMEOUT_SECONDS = 0.002
DRAIN_MAX_LIGHT_READS = 8
CLOSE_TIMEOUT_SECONDS = 3.0

AUTHENTICATION_REASONS = ("Bad user name or password", "Not authorized")
TAKEOVER_REASON = "Session taken over"


class Connection:
    """Driven by one thread that calls `receive`. Only `wake` is thread-safe."""

    def __init__(
        self,
        parameters: ConnectionParameters,
        filters: Iterable[str],
        session_filters: Collection[str] = (),
    ) -> None:
        """`session_filters` may remain in a persistent session from an earlier run."""
        self.parameters = parameters
        self.max_payload_bytes = Limits().payload_bytes
        self.subscriptions = Subscriptions(session_filters)
        self.publish_queue = PublishQueue()
        self.is_connected = False
        self.state_changed_at: float | None = None
        self.opened_at_monotonic = 0.0
        """When the latest socket was opened, on the monotonic clock."""
        self.failure: ConnectionFailure | None = None
        """The reason for being disconnected."""
        self.failure_counts = dict.fromkeys(connector.FAILURE_CAUSES, 0)

        self._client: BufferedClient | None = None
        self._connect_attempt: Future[BufferedClient | ConnectionFailure] | None = None
        self._connack_failure: ConnectionFailure | None = None
        self._disconnect_failure: ConnectionFailure | None = None
        self._poll_delay = AdaptivePollDelay()
        self._next_connect_time = self._next_read_time = 0.0
        self._attempt_count = self._disconnect_count = self._takeover_count = 0
        self._next_log_times: dict[str, float] = {}
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        # select() fails on descriptors from 1024 up.
        self._poller, self._wakeup_poller = select.poll(), select.poll()
        for poller in (self._poller, self._wakeup_poller):
            poller.register(self._wakeup_reader, select.POLLIN)
        self._poll_registration: tuple[int, int] | None = None
        self.configure(parameters, filters)

    @property
    def is_ready(self) -> bool:
        return self.is_connected and self.subscriptions.is_complete

    def configure(self, parameters: ConnectionParameters, filters: Iterable[str]) -> None:
        """Reconnects only if `parameters` have changed."""
        if parameters != self.parameters:
            self._disconnect_cleanly()
            self._reset_connection()
            self.parameters, self.failure = parameters, None
            self._next_connect_time = 0.0
            self._attempt_count = self._disconnect_count = self._takeover_count = 0
        self.subscriptions.set_filters(
            remove_overlap(filters, widen=parameters.mqtt.version == "5")
        )

    def publish(self, topic: str, payload: bytes) -> None:
        """Queues a message for delivery at QoS 1, immediately or after reconnecting."""
        self.publish_queue.add(OutgoingMessage(topic, payload))

    def publish_if_connected(self, topic: str, payload: bytes) -> None:
        """Publishes at QoS 0 without queueing, for messages that are harmful if late."""
        if self._client and self.is_connected and not self._client.want_write():
            with suppress(ValueError):  # a topic that MQTT does not allow
                self._client.publish(topic, payload)

    def wake(self) -> None:
        """Makes `receive` return now. Safe in any thread, and in a signal handler."""
        with suppress(OSError):  # the buffer is full of wakeups, or the socket is closed
            self._wakeup_writer.send(b"\0")

    def receive(self, timeout_seconds: float, *, until_first: bool = False) -> list[Message]:
        """Returns the acknowledged messages received within `timeout_seconds`, or sooner."""
        messages: list[Message] = []
        now = time.monotonic()
        deadline = now + timeout_seconds
        self._maintain_connection(now)
        received_bytes, is_steady = 0, self._is_steady_state()
        while True:
            if is_steady and now < self._next_read_time and now < deadline:
                wake_time = self._next_read_time
                if wake_time + MAX_DELAY_EXTENSION * self._poll_delay.delay_seconds > deadline:
                    wake_time = deadline + POLL_RESOLUTION_SECONDS
                self._sleep_until_woken(wake_time - now)
                now = time.monotonic()
            is_idle = not (self._client or self._connect_attempt)
            poll_deadline = min(deadline, self._next_connect_time) if is_idle else deadline
            size_bytes, is_woken = self._service_socket(messages, poll_deadline - now)
            received_bytes += size_bytes
            now = time.monotonic()
            if not (size_bytes and is_steady and self._client and self._client.socket()):
                self._maintain_connection(now)
                is_steady = self._is_steady_state()
            is_full = received_bytes >= MAX_RECEIVE_BYTES
            if is_woken or now >= deadline or is_full or (until_first and messages):
                return messages

    def drain(self, timeout_seconds: float) -> list[Message]:
        """Returns the messages that are available now, without the poll delay of `receive`."""
        messages: list[Message] = []
        now = time.monotonic()
        self._maintain_connection(now)
        received_bytes = self._poll_delay.light_read_count = 0
        while time.monotonic() < now + timeout_seconds and received_bytes < MAX_RECEIVE_BYTES:
            size_bytes, is_woken = self._service_socket(messages, DRAIN_POLL_TIMEOUT_SECONDS)
            received_bytes += size_bytes
            is_caught_up = self._poll_delay.light_read_count >= DRAIN_MAX_LIGHT_READS
            if not (size_bytes or is_woken) or is_caught_up:
                break
        return messages

    def close(self) -> None:
        """Flushes the publish queue for up to CLOSE_TIMEOUT_SECONDS, and disconnects."""
        deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
        if (client := self._client) and self.is_connected:
            while self.publish_queue and client.socket() and time.monotonic() < deadline:
                self.publish_queue.send_pending(client)
                self._exchange_control_packets(client, deadline)
            self._disconnect_cleanly(deadline)
        self._reset_connection()
        self._wakeup_reader.close()
        self._wakeup_writer.close()

    def _is_steady_state(self) -> bool:
        """Whether all subscriptions are granted and nothing is queued for publishing."""
        return self.is_ready and not self.publish_queue

    def _sleep_until_woken(self, delay_seconds: float) -> None:
        if delay_seconds < POLL_RESOLUTION_SECONDS:
            time.sleep(delay_seconds)
        else:
            self._wakeup_poller.poll(delay_seconds // POLL_RESOLUTION_SECONDS)

    def _service_socket(self, messages: list[Message], timeout_seconds: float) -> tuple[int, bool]:
        """Polls, then writes and reads once. Returns (bytes read, whether `wake` was called)."""
        events, is_woken = self._poll_socket(timeout_seconds)
        size_bytes = 0
        if self._client and events & select.POLLOUT:
            self._client.loop_write()
        if self._client and events & ~select.POLLOUT:  # reading also detects socket errors
            size_bytes, ack_count = self._client.read_messages(messages, self.max_payload_bytes)
            now = time.monotonic()
            self._poll_delay.record_read(size_bytes, ack_count, self._client.is_drained, now)
            self._next_read_time = now + self._poll_delay.delay_seconds
        return size_bytes, is_woken

    def _exchange_control_packets(self, client: BufferedClient, deadline: float) -> None:
        self._poll_socket(deadline - time.monotonic())
        client.loop_write()
        client.read_control_packets()

    def _disconnect_cleanly(self, deadline: float = 0.0) -> None:
        if not ((client := self._client) and self.is_connected):
            return
        if topic := self.parameters.status_topic:  # a clean disconnect cancels the last will
            message_info = client.publish(topic, connector.OFFLINE_PAYLOAD, qos=1, retain=True)
            while (
                client.socket() and time.monotonic() < deadline and not message_info.is_published()
            ):
                self._exchange_control_packets(client, deadline)
        # Closing with unread bytes sends a TCP reset, which can discard our final packets.
        client.read_control_packets()
        client.disconnect()

    def _poll_socket(self, timeout_seconds: float) -> tuple[int, bool]:
        """Returns the broker socket's ready events, and whether `wake` was called."""
        registration = self._client.get_poll_registration() if self._client else None
        if registration != self._poll_registration:
            if self._poll_registration:
                self._poller.unregister(self._poll_registration[0])
            if registration:
                self._poller.register(*registration)
            self._poll_registration = registration
        events, is_woken = 0, False
        timeout_ms = timeout_seconds / POLL_RESOLUTION_SECONDS if timeout_seconds > 0 else 0
        for descriptor, ready_events in self._poller.poll(timeout_ms):
            if registration and descriptor == registration[0]:
                events = ready_events
            else:
                is_woken = bool(self._wakeup_reader.recv(4096))
        return events, is_woken

    def _maintain_connection(self, now: float) -> None:
        if self._connect_attempt and self._connect_attempt.done():
            result, self._connect_attempt = self._connect_attempt.result(), None
            if isinstance(result, ConnectionFailure):
                self._handle_failure(result, now)
            else:
                self._attach_client(result, now)
        if client := self._client:
            if self.is_connected:
                self.subscriptions.send_requests(client, self.parameters.mqtt.qos, now)
                self.publish_queue.send_pending(client)
            was_open = client.socket() is not None
            client.loop_misc()
            is_connack_overdue = (
                not self.is_connected
                and now - self.opened_at_monotonic > connector.CONNECT_TIMEOUT_SECONDS
            )
            if client.socket() is None or is_connack_overdue:
                self._handle_failure(
                    self._diagnose_failure(client, is_timed_out=was_open, now=now), now
                )
        if not self._client and not self._connect_attempt and now >= self._next_connect_time:
            self._connect_attempt = Future()
            arguments = self._connect_attempt, self.parameters
            threading.Thread(
                target=self._run_connect_attempt, args=arguments, name="mqtt-connect", daemon=True
            ).start()

    def _run_connect_attempt(
        self, attempt: Future[BufferedClient | ConnectionFailure], parameters: ConnectionParameters
    ) -> None:
        try:
            attempt.set_result(connector.connect_client(parameters))
        except Exception as error:  # otherwise the future would never complete
            attempt.set_result(ConnectionFailure("unreachable", type(error).__name__))
        self.wake()

    def _attach_client(self, client: BufferedClient, now: float) -> None:
        self._client, self.opened_at_monotonic = client, now
        self._connack_failure = self._disconnect_failure = None
        self._poll_delay = AdaptivePollDelay()
        client.on_connect = lambda _c, _u, _f, code, props: self._on_connect(client, code, props)
        client.on_disconnect = lambda _c, _u, *packet: self._on_disconnect(*packet)
        client.on_subscribe = lambda _c, _u, mid, codes, _p: self._on_subscribe(mid, codes)
        client.on_unsubscribe = lambda _c, _u, mid, _r, _p: self.subscriptions.handle_unsuback(mid)
        client.on_publish = lambda _c, _u, mid, code, _p: self.publish_queue.handle_puback(
            mid, code
        )

    def _on_connect(
        self, client: BufferedClient, code: ReasonCode, properties: Properties | None
    ) -> None:
        if str(code) in AUTHENTICATION_REASONS:
            advice = "Check mqtt.username and mqtt.password_file"
            self._connack_failure = ConnectionFailure(
                "credentials", f"it refuses the login ({code}). {advice}"
            )
        elif code.is_failure:
            self._connack_failure = ConnectionFailure(
                "refused", f"it refuses the connection ({code})"
            )
        else:
            if self._disconnect_count < TAKEOVER_DISCONNECT_COUNT:
                log.info(
                    "Connected to %s as %s", self.parameters.redacted_url, self.parameters.client_id
                )
                self._next_log_times.clear()
            self.is_connected, self.state_changed_at, self.failure = True, time.time(), None
            if receive_maximum := getattr(properties, "ReceiveMaximum", None):
                client.limit_in_flight_messages(receive_maximum)
            if self.parameters.status_topic:
                client.publish(
                    self.parameters.status_topic, connector.ONLINE_PAYLOAD, qos=1, retain=True
                )

    def _on_disconnect(
        self, flags: DisconnectFlags, code: ReasonCode, properties: Properties | None
    ) -> None:
        """Records the reason of an MQTT 5 DISCONNECT, unless it is a session takeover."""
        if not flags.is_disconnect_packet_from_server or str(code) == TAKEOVER_REASON:
            return
        details = (getattr(properties, name, "") for name in ("ReasonString", "ServerReference"))
        message = f"it closed the connection ({': '.join([str(code), *filter(None, details)])})"
        if str(code) in AUTHENTICATION_REASONS:
            advice = "Check that mqtt.username may use the groups' topics and mqtt.events_topic"
            self._disconnect_failure = ConnectionFailure("credentials", f"{message}. {advice}")
        else:
            self._disconnect_failure = ConnectionFailure("lost", message)

    def _on_subscribe(self, mid: int, codes: list[ReasonCode]) -> None:
        if not self.subscriptions.handle_suback(mid, codes):
            self.failure_counts["subscription_denied"] += 1

    def _diagnose_failure(
        self, client: BufferedClient, is_timed_out: bool, now: float
    ) -> ConnectionFailure:
        if self._connack_failure:
            return self._connack_failure
        if self._disconnect_failure and not self.is_connected:
            return self._disconnect_failure
        if is_timed_out:
            return connector.classify_error(TimeoutError())
        if not self.is_connected:
            tls_error = isinstance(client.socket_error, ssl.SSLError) and client.socket_error
            return connector.classify_error(tls_error or ConnectionResetError())
        if now - self.opened_at_monotonic > STABLE_CONNECTION_SECONDS:
            self._attempt_count = self._disconnect_count = self._takeover_count = 0
        elif self._disconnect_count == 0:
            self._attempt_count = 0
        self._disconnect_count += 1
        if self._disconnect_failure:
            self._takeover_count = 0
            return self._disconnect_failure
        # The first retries are immediate. One of them fails if the broker restarted, but not if
        # another client took over the session. MQTT 3.1.1 has no other way to distinguish the two.
        # An in-flight message may itself have caused the disconnect.
        self._takeover_count += not self.publish_queue.has_in_flight_messages
        if self._takeover_count < TAKEOVER_DISCONNECT_COUNT:
            return ConnectionFailure("lost", "the connection was lost")
        return ConnectionFailure(
            "duplicate_client_id",
            f"it keeps cutting the connection. Another client probably has the id "
            f"{self.parameters.client_id}: give each its own mqtt.client_id",
        )

    def _handle_failure(self, failure: ConnectionFailure, now: float) -> None:
        if not self.is_connected or failure.cause == "timeout":
            self._disconnect_count = self._takeover_count = 0
        self._reset_connection()
        self.failure = failure
        self.failure_counts[failure.cause] += 1
        self._next_connect_time = (
            now + RETRY_DELAYS_SECONDS[min(self._attempt_count, len(RETRY_DELAYS_SECONDS) - 1)]
        )
        self._attempt_count += 1
        if now >= self._next_log_times.get(failure.cause, now):
            self._next_log_times[failure.cause] = now + LOG_REPEAT_SECONDS
            log.error("No connection to %s: %s", self.parameters.redacted_url, failure.message)

    def _reset_connection(self) -> None:
        if self._client:
            self._client.abort_connection()
        if self._connect_attempt:
            self._connect_attempt.add_done_callback(_close_abandoned_client)
        if self.is_connected:
            self.is_connected, self.state_changed_at = False, time.time()
        self._client = self._connect_attempt = None
        self.subscriptions.reset_connection_state()
        self.publish_queue.requeue_in_flight()


def _close_abandoned_client(attempt: Future[BufferedClient | ConnectionFailure]) -> None:
    if isinstance(client := attempt.result(), BufferedClient):
        client.abort_connection()
