"""Decodes messages into tables of samples. Does no I/O, and never raises on a message."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, repeat
from operator import itemgetter
from typing import Any

from ocsvm_monitor.config.patterns import SPARKPLUG_CERTIFICATE_PREFIX, compile_events_pattern
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.ingest.batch_builder import CounterSamples, SampleBatchBuilder
from ocsvm_monitor.ingest.cache import ENTRY_BYTES, NAME_BYTES, CacheBudget
from ocsvm_monitor.ingest.conversions import CounterRate
from ocsvm_monitor.ingest.drops import REASONS as REASONS
from ocsvm_monitor.ingest.drops import Drop, PayloadError
from ocsvm_monitor.ingest.formats.stateful import StatefulFormat
from ocsvm_monitor.ingest.router import Router
from ocsvm_monitor.ingest.routes import MessageCounter, PendingBatch, Route
from ocsvm_monitor.ingest.samples import Samples
from ocsvm_monitor.ingest.tables import GroupContext, Table

MAX_TOPIC_LENGTH = 1024  # characters
MIN_CACHE_BYTES = 4 * 2**20


@dataclass(frozen=True, slots=True)
class DecodeResult:
    samples: list[Samples]
    message_counts: dict[str, int]
    """The number of messages per group, including dropped ones."""
    drops: list[Drop]
    matched_filters: set[str]
    """The topic filters that matched at least one message."""
    outgoing_messages: list[tuple[str, bytes]]
    """(topic, payload) to publish at QoS 0, not retained: Sparkplug rebirth requests."""


class Decoder:
    def __init__(self, settings: Settings) -> None:
        self._batch = PendingBatch()
        self._budget = CacheBudget(MIN_CACHE_BYTES)
        self._live_routes: dict[str, tuple[Route, ...]] = self._budget.create_cache()
        self._retained_routes: dict[str, tuple[Route, ...]] = self._budget.create_cache()
        self._counter_rates = self._budget.create_generational_cache()
        self._active_counters: list[MessageCounter] = []
        self._routers: dict[str, Router] = {}
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Applies `settings`, preserving Sparkplug birth state and counter state.

        Raises InputError, with nothing changed, if a format's extra is not installed.
        """
        limits = settings.limits
        new_routers = {
            name: Router(name, group, limits, self._batch, self._budget)
            for name, group in settings.groups.items()
            if name not in self._routers or self._routers[name].group.format != group.format
        }
        for name in settings.groups.keys() - new_routers.keys():
            self._routers[name].configure(settings.groups[name], limits)
        self._routers = {
            name: new_routers.get(name) or self._routers[name] for name in settings.groups
        }
        self._max_payload_bytes = limits.payload_bytes
        events_topic = settings.mqtt.events_topic
        self._events_pattern = (
            compile_events_pattern(events_topic, settings.groups) if events_topic else None
        )
        signal_count = limits.assets * limits.signals_per_asset
        self._budget.limit_bytes = max(MIN_CACHE_BYTES, NAME_BYTES * signal_count)
        self._budget.clear_caches()

    def get_filters(self) -> dict[str, tuple[str, ...]]:
        """Maps each MQTT filter to subscribe to, to the names of the groups that use it."""
        groups: dict[str, tuple[str, ...]] = {}
        for name, router in self._routers.items():
            for topic_filter in router.get_filters():
                groups[topic_filter] = (*groups.get(topic_filter, ()), name)
        return groups

    def get_stateful_formats(self) -> dict[str, StatefulFormat]:
        """Returns the formats that have persistent state, by group."""
        return {
            name: router.stateful_format
            for name, router in self._routers.items()
            if router.stateful_format
        }

    def describe_unmatched_ignores(self) -> list[str]:
        """Returns one warning per group whose `ignore` has patterns that matched no field yet."""
        return [
            f"ignore in {name}: no field matches {', '.join(unmatched)}"
            for name, router in self._routers.items()
            if (unmatched := router.describe_unmatched_ignores())
        ]

    def feed_message(
        self, topic: str, payload: bytes, arrival: float, retained: bool = False
    ) -> None:
        self.feed_messages([(topic, payload, arrival, retained)])

    def feed_messages(self, messages: Iterable[tuple[str, bytes, float, bool]]) -> None:
        max_payload_bytes = self._max_payload_bytes
        for topic, payload, arrival, retained in messages:
            route_cache = self._retained_routes if retained else self._live_routes
            for route in route_cache.get(topic) or self._resolve_routes(topic, retained):
                if counter := route.counter:
                    if not counter.message_count:
                        self._active_counters.append(counter)
                    counter.message_count += 1
                try:
                    if len(payload) > max_payload_bytes:
                        detail = f"{len(payload)} bytes is over limits.payload_bytes"
                        raise PayloadError("too_large", detail)
                    read = route.read  # calling an instance attribute is faster through a local
                    read(route, payload, arrival)
                except PayloadError as error:
                    route.record_drop(error.reason, error.detail)
                except Exception as error:  # a bug in a format must not stop monitoring
                    route.record_drop("malformed", f"unexpected {error!r}")

    def _resolve_routes(self, topic: str, retained: bool) -> tuple[Route, ...]:
        if len(topic) > MAX_TOPIC_LENGTH:
            detail = f"the topic is over {MAX_TOPIC_LENGTH} characters"
            self._batch.drops.add("", "too_large", topic, detail)
            return ()
        if self._events_pattern and self._events_pattern.fullmatch(topic):
            return ()
        routers = self._routers.values()
        routes = tuple(
            route for router in routers for route in router.create_routes(topic, retained)
        )
        if topic.startswith(SPARKPLUG_CERTIFICATE_PREFIX):
            birth_topic = topic.removeprefix(SPARKPLUG_CERTIFICATE_PREFIX)
            routes += tuple(
                route
                for router in routers
                if router.group.format == "sparkplug"
                for route in router.create_routes(birth_topic, retained=True)
            )
        if len(routes) > 1:
            reading_groups = tuple(
                route.binder.group for route in routes if route.placeholders is not None
            )
            for route in routes:
                route.reading_groups = reading_groups
        if routes:
            self._budget.evict_if_over_limit()
            self._budget.record_allocation(2 * len(topic) + ENTRY_BYTES * len(routes))
            (self._retained_routes if retained else self._live_routes)[topic] = routes
        else:
            self._batch.drops.add("", "unmatched_topic", topic, "no group's topic matches")
        return routes

    def flush_batch(self) -> DecodeResult:
        """Returns the result of all messages fed since the previous call."""
        batch = self._batch
        tables_by_group: defaultdict[GroupContext, list[Table]] = defaultdict(list)
        for table in batch.tables:
            tables_by_group[table.context].append(table)
        samples: list[Samples] = []
        counter_samples: list[CounterSamples] = []
        for context, tables in tables_by_group.items():
            builder = SampleBatchBuilder(context, tables)
            samples += builder.build_samples()
            counter_samples += builder.counter_samples
        if len(tables_by_group) > 1:
            samples.sort(key=lambda table: table.order.item(0))
        if counter_samples:
            self._convert_counters_to_rates(counter_samples)
        message_counts: dict[str, int] = {}
        matched_filters: set[str] = set()
        for counter in self._active_counters:
            message_counts[counter.group] = (
                message_counts.get(counter.group, 0) + counter.message_count
            )
            matched_filters.update(counter.filters)
            counter.message_count = 0
        outgoing_messages = list(batch.outgoing_messages.items())
        batch.tables, batch.outgoing_messages, batch.arrival_counter, self._active_counters = (
            [],
            {},
            count(),
            [],
        )
        return DecodeResult(
            samples, message_counts, batch.drops.flush_drops(), matched_filters, outgoing_messages
        )

    def _convert_counters_to_rates(self, counter_samples: list[CounterSamples]) -> None:
        """Converts in place, in arrival order, since one counter may occur in several tables."""
        rows: list[tuple[Any, ...]] = []
        counts = [samples.values[:, columns].tolist() for samples, columns in counter_samples]
        for (samples, columns), table_counts in zip(counter_samples, counts, strict=True):
            signals = [samples.signals[column] for column in columns]
            metadata = samples.order, samples.asset, samples.time, samples.arrival
            rows += zip(
                *(array.tolist() for array in metadata),
                table_counts,
                repeat(samples),
                repeat(signals),
            )
        for _, asset, time, arrival, row, samples, signals in sorted(rows, key=itemgetter(0)):
            if samples.retained:
                row[:] = [math.nan] * len(row)
                continue
            key = samples.group, samples.assets[asset], samples.historical
            rates = self._counter_rates.get(key)
            if rates is None:
                self._counter_rates.put(key, rates := defaultdict(CounterRate))
            has_timestamp = not math.isnan(time)
            for index, signal in enumerate(signals):
                row[index] = rates[signal].update_rate(
                    row[index], time if has_timestamp else arrival, has_timestamp=has_timestamp
                )
        for (samples, columns), table_counts in zip(counter_samples, counts, strict=True):
            samples.values[:, columns] = table_counts
