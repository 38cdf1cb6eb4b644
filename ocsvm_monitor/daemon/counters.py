"""The daemon's counters, and the related log messages."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from paho.mqtt.matcher import MQTTMatcher

from ocsvm_monitor.alignment import aligner
from ocsvm_monitor.daemon.web.source import DropSummary, FitStatistics
from ocsvm_monitor.engine.views import AlarmEvent, FitEvent, Notice
from ocsvm_monitor.ingest.decoder import REASONS, DecodeResult

log = logging.getLogger(__name__)

OVERLOAD, INTERNAL_ERROR = "overload", "internal_error"
LOG_INTERVAL_SECONDS = 3600.0  # minimum, between log records for one group and reason


class DaemonCounters:
    def __init__(self) -> None:
        self.received_counts: Counter[str] = Counter()
        self.delivered_filters: set[str] = set()
        self.fits = FitStatistics()
        self._dropped: dict[tuple[str, str], DropSummary] = {}
        self._next_log_times: dict[tuple[str, str], float] = {}

    def get_drops(self, groups: Iterable[str]) -> tuple[DropSummary, ...]:
        """Includes zero counts, since Prometheus misses the first increase of a new series."""
        reasons = (*REASONS, *aligner.DROP_REASONS, "too_many_modes", OVERLOAD)
        zeros = {
            (group, reason): DropSummary(group, reason, 0) for group in groups for reason in reasons
        }
        return tuple((zeros | self._dropped).values())

    def record_decoded(self, decoded: DecodeResult) -> None:
        self.received_counts.update(decoded.message_counts)
        self.delivered_filters |= decoded.matched_filters
        for drop in decoded.drops:
            self.record_drop(drop.group, drop.reason, drop.count, drop.topic, drop.detail)

    def record_shed(
        self, topic_counts: Mapping[str, int], filters: Mapping[str, tuple[str, ...]]
    ) -> None:
        """Counts each topic's messages under the groups of the first matching filter."""
        matcher: Any = MQTTMatcher()  # type: ignore[no-untyped-call]
        for pattern, groups in filters.items():
            matcher[pattern] = groups
        for topic, count in sorted(topic_counts.items(), key=lambda item: item[1]):
            for group in next(matcher.iter_match(topic), ("",)):
                if group:
                    self.received_counts[group] += count
                self.record_drop(
                    group, OVERLOAD, count, topic, "the message rate exceeds the capacity"
                )

    def record_drop(
        self, group: str, reason: str, count: int, topic: str = "", detail: str = ""
    ) -> None:
        key = group, reason
        total = count + (self._dropped[key].count if key in self._dropped else 0)
        self._dropped[key] = DropSummary(group, reason, total, topic, detail, time.time())
        if (now := time.monotonic()) >= self._next_log_times.get(key, now):
            self._next_log_times[key] = now + LOG_INTERVAL_SECONDS
            details = "".join(f": {text}" for text in (topic, detail) if text)
            log.warning(
                "Dropping from %s (%s, %d so far)%s", group or "no group", reason, total, details
            )

    def record_fit(self, event: FitEvent) -> None:
        results = Counter(self.fits.results)
        results[event.group, event.result] += 1
        self.fits = replace(self.fits, results=results)
        if event.result == "failed":
            problem = f"{event.name}: {event.reason}"
            if problem != self.fits.last_problem:
                log.warning("A fit failed for %s", problem)
            self.fits = replace(self.fits, last_problem=problem)
        else:
            log.debug("%s/%s: fit %s %s", event.group, event.asset, event.result, event.reason)


def log_alarm(event: AlarmEvent) -> None:
    name, alarm = event.name, event.alarm
    if alarm.end is None:
        shelved_suffix = " (shelved)" if event.is_shelved else ""
        transition = "raised" if event.escalated_at is None else "escalated"
        log.warning(
            "%s: %s alarm %s%s: %s", name, alarm.kind, transition, shelved_suffix, alarm.describe()
        )
    else:
        log.info("%s: %s alarm cleared", name, alarm.kind)


def log_notice(notice: Notice) -> None:
    level = logging.WARNING if notice.is_warning else logging.INFO
    log.log(level, "%s/%s: %s", notice.group, notice.asset, notice.text)
