"""Computes the topic filters to subscribe to, and tracks the broker's replies."""

import logging
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations

from paho.mqtt.client import Client
from paho.mqtt.reasoncodes import ReasonCode

log = logging.getLogger(__name__)

DENIED_RETRY_SECONDS = 30.0


def merge_filters(first: str, second: str) -> str | None:
    """Returns the narrowest filter that covers both, or None if no topic matches both."""
    if first.startswith("$") != second.startswith("$"):
        return None  # a leading wildcard never matches a $ topic
    first_levels, second_levels = first.split("/"), second.split("/")
    levels: list[str] = []
    for first_level, second_level in zip(first_levels, second_levels, strict=False):
        if "#" in (first_level, second_level):
            return "/".join([*levels, "#"])
        if first_level != second_level and "+" not in (first_level, second_level):
            return None
        levels.append(first_level if first_level == second_level else "+")
    rest = first_levels[len(levels) :] or second_levels[len(levels) :]
    return "/".join(levels + rest) if rest in ([], ["#"]) else None


def is_covering_filter(wide: str, narrow: str) -> bool:
    return merge_filters(wide, narrow) == wide


def remove_overlap(filters: Iterable[str], widen: bool) -> frozenset[str]:
    """Removes overlap from `filters`, since a broker may send one copy per matching filter.

    If `widen` is true, two filters that overlap partially are replaced by one wider filter.
    """
    result = set(filters)
    wildcard_filters = {
        topic_filter for topic_filter in result if "+" in topic_filter or "#" in topic_filter
    }
    exact_filters = result - wildcard_filters
    while True:
        for first, second in combinations(sorted(wildcard_filters), 2):
            merged = merge_filters(first, second)
            if merged and (widen or merged in (first, second)):
                wildcard_filters = wildcard_filters - {first, second} | {merged}
                break
        else:
            return frozenset(
                wildcard_filters
                | {
                    topic
                    for topic in exact_filters
                    if not any(is_covering_filter(wildcard, topic) for wildcard in wildcard_filters)
                }
            )


class Subscriptions:
    """Reconciles the session's filters with `requested`, on each connection."""

    def __init__(self, session_filters: Collection[str]) -> None:
        self.requested: frozenset[str] = frozenset()
        self.optional: frozenset[str] = frozenset()
        """Added to `requested` by `set_filters`. A denial is not an error, and is not retried."""
        self.session_filters = frozenset(session_filters)
        """All filters that the broker's session may have, including those of earlier configs."""
        self.denied: set[str] = set()
        self._granted: set[str] = set()
        self._pending_subscribes: dict[int, str] = {}
        self._pending_unsubscribes: dict[int, str] = {}
        self._next_check_time = 0.0

    @property
    def is_complete(self) -> bool:
        return self.requested <= self._granted

    def set_filters(self, filters: frozenset[str]) -> None:
        self.requested = filters = filters | self.optional
        self.session_filters |= filters
        self.denied &= filters
        self._granted &= filters
        self._next_check_time = 0.0

    def reset_connection_state(self) -> None:
        self._granted.clear()
        self._pending_subscribes.clear()
        self._pending_unsubscribes.clear()
        self._next_check_time = 0.0

    def send_requests(self, client: Client, qos: int, now: float) -> None:
        if now < self._next_check_time:
            return
        self._next_check_time = now + DENIED_RETRY_SECONDS
        # One filter per packet: some brokers reject a whole packet if one filter is denied.
        for topic_filter in sorted(
            self.requested - self._granted - set(self._pending_subscribes.values())
        ):
            self._pending_subscribes[client.subscribe(topic_filter, qos)[1] or 0] = topic_filter
        for topic_filter in sorted(
            self.session_filters - self.requested - set(self._pending_unsubscribes.values())
        ):
            self._pending_unsubscribes[client.unsubscribe(topic_filter)[1] or 0] = topic_filter

    def handle_suback(self, mid: int, codes: Sequence[ReasonCode]) -> bool:
        """Returns False if the broker denied a requested filter."""
        topic_filter = self._pending_subscribes.pop(mid, None)
        if topic_filter not in self.requested:
            return True
        if topic_filter not in self.optional and any(code.is_failure for code in codes):
            if topic_filter not in self.denied:
                log.error(
                    "The broker denies the subscription to %s. Check its access list", topic_filter
                )
            self.denied.add(topic_filter)
            return False
        self.denied.discard(topic_filter)
        self._granted.add(topic_filter)
        return True

    def handle_unsuback(self, mid: int) -> None:
        """Removes the filter from `session_filters`, unless it has been requested again."""
        topic_filter = self._pending_unsubscribes.pop(mid, None)
        if topic_filter and topic_filter not in self.requested:
            self.session_filters -= {topic_filter}
