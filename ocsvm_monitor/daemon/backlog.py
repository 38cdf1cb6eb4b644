"""The queue of received messages that await scoring, with adaptive batching and load shedding."""

from collections import Counter, deque
from typing import NamedTuple

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.mqtt.client import Message

MESSAGE_OVERHEAD_BYTES = 200  # approximate size of the Python objects of one message
MAX_BACKLOG_BYTES = 32 << 20
MAX_DELAY_SECONDS = 5.0  # a longer queueing delay is overload, regardless of memory use
MESSAGES_PER_CHUNK = 64

# The socket is not read during a batch, so the broker's outgoing queue grows for this long.
TARGET_BATCH_SECONDS = 0.04
MIN_BATCH_BYTES = 1 << 17
MAX_BATCH_BYTES = 1 << 22


class _Chunk(NamedTuple):
    messages: list[Message]
    size_bytes: int
    monotonic: float


class Backlog:
    """One FIFO queue for all topics, since an asset's signals may arrive on several."""

    def __init__(self) -> None:
        self._chunks: deque[_Chunk] = deque()
        self._size_bytes = 0
        self._batch_bytes = 4.0 * MIN_BATCH_BYTES
        self._last_batch_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def get_oldest_timestamp(self) -> Timestamp:
        """Returns the arrival time of the first queued message."""
        return Timestamp(self._chunks[0].messages[0][2], self._chunks[0].monotonic)

    def has_full_batch(self) -> bool:
        return self._size_bytes >= self._batch_bytes

    def is_full(self, now: float) -> bool:
        is_delayed = self.has_full_batch() and now - self._chunks[0].monotonic > MAX_DELAY_SECONDS
        return is_delayed or self._size_bytes > MAX_BACKLOG_BYTES

    def add_messages(self, messages: list[Message], now: float) -> None:
        for start in range(0, len(messages), MESSAGES_PER_CHUNK):
            chunk = messages[start : start + MESSAGES_PER_CHUNK]
            size_bytes = sum([len(topic) + len(payload) for topic, payload, _, _ in chunk])
            size_bytes += MESSAGE_OVERHEAD_BYTES * len(chunk)
            self._chunks.append(_Chunk(chunk, size_bytes, now))
            self._size_bytes += size_bytes

    def pop_batch(self) -> list[Message]:
        batch: list[Message] = []
        self._last_batch_bytes = 0
        while self._chunks and self._last_batch_bytes < self._batch_bytes:
            chunk = self._chunks.popleft()
            batch += chunk.messages
            self._last_batch_bytes += chunk.size_bytes
        self._size_bytes -= self._last_batch_bytes
        return batch

    def adjust_batch_size(self, duration_seconds: float) -> None:
        """Scales the batch size towards TARGET_BATCH_SECONDS, given the last batch's duration."""
        if self._last_batch_bytes >= self._batch_bytes or duration_seconds > TARGET_BATCH_SECONDS:
            target_bytes = (
                self._last_batch_bytes * TARGET_BATCH_SECONDS / max(duration_seconds, 1e-6)
            )
            # The step is bounded, since one batch may be slow for a reason unrelated to its size.
            target_bytes = min(max(target_bytes, self._batch_bytes * 0.7), self._batch_bytes * 2)
            self._batch_bytes = min(max(target_bytes, MIN_BATCH_BYTES), MAX_BATCH_BYTES)

    def shed_load(self) -> Counter[str]:
        """Drops about half of the bytes: the oldest messages of the highest-volume topics.

        Returns the number of dropped messages by topic.
        """
        topic_bytes: Counter[str] = Counter()
        for chunk in self._chunks:
            for topic, payload, _, _ in chunk.messages:
                topic_bytes[topic] += len(topic) + len(payload) + MESSAGE_OVERHEAD_BYTES
        quota_bytes = _compute_fair_quota(sorted(topic_bytes.values()), self._size_bytes / 2)
        dropped_counts: Counter[str] = Counter()
        chunks, self._chunks, self._size_bytes = self._chunks, deque(), 0
        excess_bytes = sum(topic_bytes.values()) / 2
        while chunks:
            chunk = chunks.popleft()
            kept = []
            for message in chunk.messages:
                topic = message[0]
                if excess_bytes > 0 and topic_bytes[topic] > quota_bytes:
                    size_bytes = len(topic) + len(message[1]) + MESSAGE_OVERHEAD_BYTES
                    topic_bytes[topic] -= size_bytes
                    excess_bytes -= size_bytes
                    dropped_counts[topic] += 1
                else:
                    kept.append(message)
            self.add_messages(kept, chunk.monotonic)
        return dropped_counts


def _compute_fair_quota(sorted_sizes: list[int], capacity_bytes: float) -> float:
    """Returns the max-min fair limit per topic, such that all topics fit in `capacity_bytes`."""
    for index, size_bytes in enumerate(sorted_sizes):
        quota_bytes = capacity_bytes / (len(sorted_sizes) - index)
        if size_bytes > quota_bytes:
            return quota_bytes
        capacity_bytes -= size_bytes
    return float("inf")
