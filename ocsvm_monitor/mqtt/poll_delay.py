"""The delay between socket reads. A wakeup costs more than a message, so reads are batched."""

MAX_DELAY_SECONDS = 0.058  # three reads per iteration of the main loop
# A broker queues messages beyond its in-flight window; mosquitto drops those beyond 1,000.
MAX_QOS_1_DELAY_SECONDS = 0.01
MIN_DELAY_SECONDS = 0.00025
FULL_READ_BYTES = 1 << 16  # approximately where the socket buffer starts to block the broker
DEFAULT_WINDOW_MESSAGES = 20
TARGET_IN_FLIGHT_MESSAGES = 15  # above this, a longer delay would fill the default window
# A low message rate is indistinguishable from a small window, except by one long delay.
PROBE_DELAY_SECONDS = 3 * MAX_QOS_1_DELAY_SECONDS
MAX_PROBE_MESSAGES_PER_SECOND = 3000  # at this rate, a probe queues fewer than 100 messages
PROBE_INTERVAL_SECONDS = 1.0


class AdaptivePollDelay:
    """Increases the delay while reads are small, and decreases it if the broker seems blocked.

    At QoS 1 a broker stops sending after a window of unacknowledged messages. MQTT 3.1.1 does not
    report its size, so it is estimated as the largest read, up to mosquitto's default. Nagle's
    algorithm in the broker may split a window over two reads, so two reads are summed.
    """

    def __init__(self) -> None:
        self.delay_seconds = 0.0
        self.light_read_count = 0
        """The number of consecutive reads that indicated no backlog in the broker."""
        self._base_delay_seconds = 0.0
        self._window_size = 0
        self._previous_ack_count = 0
        self._period_ack_count, self._period_start, self._was_throttled = 0, 0.0, False

    def record_read(self, size_bytes: int, ack_count: int, is_drained: bool, now: float) -> None:
        """Updates `delay_seconds` after a read of `size_bytes` with `ack_count` QoS 1 messages."""
        self._window_size = min(max(self._window_size, ack_count), DEFAULT_WINDOW_MESSAGES)
        in_flight_count = ack_count if is_drained else self._previous_ack_count + ack_count
        self._previous_ack_count = ack_count
        self.light_read_count += 1
        delay = self._base_delay_seconds
        if size_bytes >= FULL_READ_BYTES:
            delay, self.light_read_count = 0.0, 0
        elif ack_count and in_flight_count >= self._window_size:
            delay, self.light_read_count = delay / 2 if delay > MIN_DELAY_SECONDS else 0.0, 0
        elif not self._window_size:
            delay = min(max(delay * 4, MIN_DELAY_SECONDS), MAX_DELAY_SECONDS)
        elif in_flight_count < TARGET_IN_FLIGHT_MESSAGES:
            delay = min(max(delay * 1.25, MIN_DELAY_SECONDS), MAX_QOS_1_DELAY_SECONDS)
        self.delay_seconds = self._base_delay_seconds = delay
        if ack_count and self._window_size < DEFAULT_WINDOW_MESSAGES:
            self._probe_window_size(ack_count, now)

    def _probe_window_size(self, ack_count: int, now: float) -> None:
        self._period_ack_count += ack_count
        self._was_throttled |= not self.light_read_count
        elapsed_seconds = now - self._period_start
        if elapsed_seconds < PROBE_INTERVAL_SECONDS:
            return
        is_recent = elapsed_seconds < 2 * PROBE_INTERVAL_SECONDS  # else the mean rate is outdated
        is_slow = self._period_ack_count < MAX_PROBE_MESSAGES_PER_SECOND * elapsed_seconds
        if is_recent and self._was_throttled and is_slow:
            self.delay_seconds = PROBE_DELAY_SECONDS
        self._period_ack_count, self._period_start, self._was_throttled = 0, now, False
