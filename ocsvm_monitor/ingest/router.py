"""Matches a topic against a group's subscriptions, and extracts the asset and signal names."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from ocsvm_monitor.config.patterns import TopicPattern, compile_topic_pattern
from ocsvm_monitor.config.settings import Group, Limits, Signal
from ocsvm_monitor.ingest.binder import Binder
from ocsvm_monitor.ingest.cache import CacheBudget
from ocsvm_monitor.ingest.formats.base import Format
from ocsvm_monitor.ingest.formats.json import read_signal_topic
from ocsvm_monitor.ingest.formats.stateful import StatefulFormat
from ocsvm_monitor.ingest.routes import MessageCounter, PendingBatch, PlaceholderValues, Route


@dataclass(frozen=True)
class _SignalTopic:
    pattern: TopicPattern
    name: str
    signal: Signal
    asset: str | None
    """Set if the topic is configured for this asset only."""


class Router:
    def __init__(
        self,
        name: str,
        group: Group,
        limits: Limits,
        batch: PendingBatch,
        cache_budget: CacheBudget,
    ) -> None:
        self._binder = Binder(name, group, batch, cache_budget)
        self._budget = cache_budget
        self._message_counters: dict[tuple[str, ...], MessageCounter] = cache_budget.create_cache()
        reader_class = import_module(f"ocsvm_monitor.ingest.formats.{group.format}").Reader
        self._format: Format = reader_class(group, limits, cache_budget)
        self.stateful_format = self._format if isinstance(self._format, StatefulFormat) else None
        if self.stateful_format:
            self.stateful_format.create_routes = partial(self.create_routes, retained=False)
        self._read = self._format.read  # one bound method, shared by all routes
        self.group = group
        self._build_subscriptions()

    def configure(self, group: Group, limits: Limits) -> None:
        """Applies new settings. `group.format` must be unchanged."""
        old_filters = set(self.get_filters())
        self.group = group
        self._binder.configure(group)
        self._format.configure(group, limits)
        self._build_subscriptions()
        if set(self.get_filters()) != old_filters:
            self._binder.clear_signal_owners()

    def _build_subscriptions(self) -> None:
        group = self.group
        self._subscriptions = list(self._format.get_subscriptions())
        # Keyed by filter, so that the lookup is O(1) with thousands of per-asset topics.
        self._signal_topics: dict[str, list[_SignalTopic]] = {}
        for asset, settings in ((None, group), *group.assets.items()):
            for name, signal in settings.signals.items():
                is_inherited = asset and name in group.signals and group.signals[name].topic
                if signal.topic and not is_inherited:
                    signal_topic = _SignalTopic(
                        compile_topic_pattern(signal.topic), name, signal, asset
                    )
                    self._signal_topics.setdefault(signal_topic.pattern.filter, []).append(
                        signal_topic
                    )
        self._wildcard_signal_filters = [
            key for key in self._signal_topics if "+" in key or "#" in key
        ]

    def get_filters(self) -> list[str]:
        group_filters = (subscription.filter for subscription in self._subscriptions)
        return list(dict.fromkeys([*group_filters, *self._signal_topics]))

    def describe_unmatched_ignores(self) -> list[str]:
        return self._binder.ignore_tracker.describe_unmatched()

    def create_routes(self, topic: str, retained: bool) -> list[Route]:
        """A per-signal topic takes precedence over the group's topic if both match."""
        signal_matches = list(self._match_signal_topics(topic))
        group_matches = [
            (subscription, captures)
            for subscription in self._subscriptions
            if (captures := subscription.pattern.match(topic)) is not None
        ]
        filters = (
            *(entry.pattern.filter for entry, _ in signal_matches),
            *(subscription.filter for subscription, _ in group_matches),
        )
        if filters not in self._message_counters:
            self._budget.record_allocation()
            self._message_counters[filters] = MessageCounter(self._binder.name, filters)
        counter = self._message_counters[filters]
        create_route = partial(Route, self._binder, topic=topic, retained=retained, origin=topic)
        if signal_matches:
            return [
                create_route(
                    read=partial(read_signal_topic, self.group, entry.signal),
                    counter=None if index else counter,
                    placeholders=(("asset", entry.asset),)
                    if entry.asset
                    else self._get_signal_topic_placeholders(captures),
                    signal=entry.name,
                    is_signal_topic=True,
                )
                for index, (entry, captures) in enumerate(signal_matches)
            ]
        if not group_matches:
            return []
        subscription, captures = group_matches[0]
        signal = captures.pop("signal", "").replace("/", ".")
        placeholders = self._get_placeholders(captures) if subscription.has_assets else None
        return [
            create_route(
                read=self._read,
                counter=counter,
                placeholders=placeholders,
                signal=signal,
                is_signal_topic=False,
            )
        ]

    def _match_signal_topics(self, topic: str) -> Iterator[tuple[_SignalTopic, dict[str, str]]]:
        for key in dict.fromkeys((topic, *self._wildcard_signal_filters)):
            for signal_topic in self._signal_topics.get(key, ()):
                if (captures := signal_topic.pattern.match(topic)) is not None:
                    yield signal_topic, captures

    def _get_placeholders(self, captures: dict[str, str]) -> PlaceholderValues:
        if self.group.asset:
            captures.setdefault("asset", self.group.asset)
        return tuple(captures.items())

    def _get_signal_topic_placeholders(self, captures: dict[str, str]) -> PlaceholderValues:
        """An empty result means that all assets share the signal."""
        has_single_asset = not any(
            subscription.pattern.has_asset_placeholder for subscription in self._subscriptions
        )
        return self._get_placeholders(captures) if captures or has_single_asset else ()
