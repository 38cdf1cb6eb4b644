"""Generates config text from a traffic sample."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from ocsvm_monitor.config.patterns import (
    SPARKPLUG_NAMESPACE,
    compile_events_pattern,
    compile_topic_pattern,
    matches_any,
)
from ocsvm_monitor.config.settings import Limits, Mqtt, Settings
from ocsvm_monitor.discovery import vocabulary
from ocsvm_monitor.discovery.payload_shapes import infer_shape
from ocsvm_monitor.discovery.sampler import TrafficSample
from ocsvm_monitor.discovery.signals import infer_signal_types
from ocsvm_monitor.discovery.topic_tree import Cluster, cluster_shapes, to_literal_level
from ocsvm_monitor.discovery.validation import ValidationResult, validate_group
from ocsvm_monitor.discovery.yaml_writer import (
    GroupDraft,
    format_count,
    format_document,
    format_inline,
    format_name_list,
)
from ocsvm_monitor.errors import InputError, OperationError
from ocsvm_monitor.ingest.capture import Message
from ocsvm_monitor.ingest.drops import escape_unprintable
from ocsvm_monitor.mqtt.connector import ConnectionParameters

# A default limit below this factor times the observed value is raised to the factor squared times
# that value.
LIMIT_HEADROOM_FACTOR = 1.25


def propose_config(sample: TrafficSample, settings: Settings) -> str:
    """Returns the config as YAML. Raises OperationError if nothing in `sample` can be scored."""
    builder = _ProposalBuilder(sample)
    events_topic = settings.mqtt.events_topic
    events_regex = compile_events_pattern(events_topic, settings.groups) if events_topic else None
    shapes_by_options = defaultdict(list)
    sparkplug_topics = []
    for topic, messages in sorted(sample.messages_by_topic.items()):
        if topic.startswith(f"{SPARKPLUG_NAMESPACE}/"):
            sparkplug_topics.append(topic)
        elif vocabulary.is_administrative(topic) or (
            events_regex and events_regex.fullmatch(topic)
        ):
            builder.excluded_topics["commands, settings or states of connection"].append(topic)
        elif shape := infer_shape(topic, messages):
            shapes_by_options[repr(shape.options), shape.is_bare].append(shape)
        else:
            builder.excluded_topics["no measurement, or no known format"].append(topic)
    for shapes in shapes_by_options.values():
        for cluster in cluster_shapes(shapes):
            builder.add_cluster(cluster)
    builder.add_sparkplug(sparkplug_topics)
    return builder.render_config(settings.mqtt)


class _ProposalBuilder:
    def __init__(self, sample: TrafficSample) -> None:
        self.excluded_topics: dict[str, list[str]] = defaultdict(list)
        self._sample = sample
        self._drafts: dict[str, GroupDraft] = {}
        self._required_limits = {"assets": 0, "signals_per_asset": 0, "payload_bytes": 0}
        # Topics with no measurement yet that match a proposed group, and so are not excluded.
        self._covered_topics: set[str] = set()
        self._topics_by_root = defaultdict(list)
        for topic in sample.messages_by_topic:
            self._topics_by_root[topic.partition("/")[0]].append(topic)

    def add_cluster(self, cluster: Cluster) -> None:
        topics = [shape.topic for shape in cluster.shapes]
        types = infer_signal_types(cluster)
        settings = {"topic": _unwrap_single(cluster.patterns), **cluster.shapes[0].options}
        settings |= {"asset": cluster.asset} if cluster.asset else {}
        settings |= {"include": cluster.include} if cluster.include else {}
        settings |= {"signals": types.settings} if types.settings else {}
        other_topics = self._find_matching_topics(cluster.patterns) - set(topics)
        draft = self._add_group(cluster.name, settings, topics, other_topics)
        if draft is None:
            return
        self._covered_topics |= other_topics
        if local_time_field := next(
            filter(None, (shape.local_time_field for shape in cluster.shapes)), None
        ):
            draft.advice += [
                "Arrival counts as the time. To use the devices' local time, add with your zone:",
                f"time: {format_inline(local_time_field)}",
                "timezone: Europe/Berlin",
            ]
        if types.wide_hex_signals:
            draft.advice.append(
                f"{format_name_list(types.wide_hex_signals)} may hold several values: "
                "pick one with bytes: [0, 1]"
            )
        if types.categorical_signals:
            draft.advice += [
                f"Text is not watched: {format_name_list(types.categorical_signals)}. "
                "For one baseline per value:",
                f"mode: {format_inline({'signal': types.categorical_signals[0]})}",
            ]

    def add_sparkplug(self, topics: Sequence[str]) -> None:
        topics_by_group = defaultdict(list)
        for topic in topics:
            levels = topic.split("/")
            if len(levels) in (4, 5) and levels[2][1:] in ("BIRTH", "DATA", "DEATH"):
                topics_by_group[levels[1]].append(topic)
        for name, members in topics_by_group.items():
            prefix = f"{SPARKPLUG_NAMESPACE}/{to_literal_level(name)}/+"
            message_types = {topic.split("/")[2] for topic in members}
            patterns = (
                [f"{prefix}/{{node}}/{{asset}}"] if message_types & {"DBIRTH", "DDATA"} else []
            )
            # NBIRTH has control metrics even if the node has no measurements, so test for NDATA.
            patterns += [f"{prefix}/{{asset}}"] if "NDATA" in message_types or not patterns else []
            settings = {"topic": _unwrap_single(patterns), "format": "sparkplug"}
            if draft := self._add_group(name, settings, members, ()):
                draft.advice += [
                    "Data can be read only after a birth. To ask for one, a write to the plant:",
                    "sparkplug: {rebirth: true}",
                ]

    def render_config(self, mqtt: Mqtt) -> str:
        footer = [
            f"Left out, {format_count(len(topics), 'topic')} with {reason}: "
            f"{format_name_list(topics)}"
            for reason, excluded in self.excluded_topics.items()
            if (topics := [topic for topic in excluded if topic not in self._covered_topics])
        ]
        if self._sample.overflow_count:
            footer.append("There were more topics than can be kept: narrow them with --topic.")
        if not self._drafts:
            raise OperationError(
                "Nothing that arrived can be scored. " + " ".join(map(escape_unprintable, footer))
            )
        sections = {"mqtt": _get_connection_settings(mqtt)}
        if limits := {
            key: int(LIMIT_HEADROOM_FACTOR**2 * required)
            for key, required in self._required_limits.items()
            if LIMIT_HEADROOM_FACTOR * required > getattr(Limits(), key)
        }:
            sections["limits"] = limits
        header = [
            f"Proposed from {format_count(self._sample.message_count, 'message')} on "
            f"{format_count(len(self._sample.messages_by_topic), 'topic')}. "
            "Remove the groups that you do not need,",
            "then start with: ocsvm-monitor run --config THIS_FILE",
        ]
        if urlsplit(mqtt.url).query:
            header.append("The URL's query is left out, as it may be a secret: add it again.")
        return format_document(header, sections, list(self._drafts.values()), footer)

    def _add_group(
        self,
        name: str,
        settings: dict[str, Any],
        topics: Sequence[str],
        other_topics: Iterable[str],
    ) -> GroupDraft | None:
        """`other_topics` match the group's patterns but are not in `topics`."""
        messages = self._get_messages(topics)
        try:
            result = validate_group(settings, messages)
            ignore = [name for name in result.all_signals if vocabulary.is_device_metadata(name)]
            if any(signal["type"] == "waveform" for signal in settings.get("signals", {}).values()):
                ignore += filter(vocabulary.is_sampling_parameter, result.all_signals)
            if other_messages := self._get_messages(other_topics):
                other_result = validate_group(settings, other_messages)
                assets = result.signals_by_asset.keys()
                foreign_assets = other_result.signals_by_asset.keys() - assets
                if foreign_assets:
                    settings["include"] = _create_include_globs(assets, foreign_assets)
                ignore += _find_foreign_signals(result, other_result)
            if ignore:
                settings["ignore"] = ignore
                result = validate_group(settings, messages)
        except InputError as error:
            self.excluded_topics[f"what cannot be set up ({error})"] += topics
            return None
        if not result.signals_by_asset and not any(
            drop.reason == "no_birth" for drop in result.drops
        ):
            self.excluded_topics["nothing that measures a machine"] += topics
            return None
        self._required_limits["assets"] += len(result.signals_by_asset)
        for key, sizes in (
            ("signals_per_asset", map(len, result.signals_by_asset.values())),
            ("payload_bytes", (len(message.payload) for message in messages)),
        ):
            self._required_limits[key] = max(self._required_limits[key], max(sizes, default=0))
        name = self._create_unique_name(name)
        draft = self._drafts[name] = GroupDraft(
            name, settings, list(_summarize_result(result, messages))
        )
        return draft

    def _get_messages(self, topics: Iterable[str]) -> list[Message]:
        return [message for topic in topics for message in self._sample.messages_by_topic[topic]]

    def _find_matching_topics(self, patterns: Sequence[str]) -> set[str]:
        matching_topics: set[str] = set()
        for pattern in map(compile_topic_pattern, patterns):
            root = pattern.filter.partition("/")[0]
            topics = self._sample.messages_by_topic if root == "+" else self._topics_by_root[root]
            matching_topics.update(filter(pattern.regex.fullmatch, topics))
        return matching_topics

    def _create_unique_name(self, preferred_name: str) -> str:
        name = base_name = (
            re.sub(r"[\W_]+", "-", preferred_name.lower())[:40].strip("-") or "machines"
        )
        suffix = 1
        while name in self._drafts:
            suffix += 1
            name = f"{base_name}-{suffix}"
        return name


def _unwrap_single(patterns: list[str]) -> str | list[str]:
    return patterns[0] if len(patterns) == 1 else patterns


def _create_include_globs(assets: Iterable[str], foreign_assets: Iterable[str]) -> list[str]:
    """Returns a prefix glob, which also admits new assets, unless it matches a foreign asset.

    In that case, returns the names in `assets`.
    """
    names = sorted(assets)
    prefix = min(names, default="")
    while not all(name.startswith(prefix) for name in names):
        prefix = prefix[:-1]
    glob = prefix.rstrip("0123456789") + "*"
    foreign_names = (part for name in foreign_assets for part in (name, name.rpartition("/")[2]))
    return names if any(matches_any((glob,), name) for name in foreign_names) else [glob]


def _find_foreign_signals(result: ValidationResult, other_result: ValidationResult) -> list[str]:
    """Returns the signals that other groups' topics would add to this group's assets."""
    added = {
        name
        for asset in result.signals_by_asset
        for name in other_result.signals_by_asset.get(asset, ())
    }
    return sorted(added.difference(result.all_signals))


def _summarize_result(result: ValidationResult, messages: Sequence[Message]) -> Iterator[str]:
    if assets := sorted(result.signals_by_asset):
        signals = result.all_signals
        yield f"{format_count(len(assets), 'asset')}: {format_name_list(assets)}"
        yield f"{format_count(len(signals), 'signal')}: {format_name_list(signals)}"
    if all(message.retained for message in messages):
        yield "Only retained messages were heard: these devices are slow, or gone."
    # `drop.detail` is omitted, since it may quote a payload.
    for drop in result.drops:
        count_text = format_count(drop.count, "message")
        yield f"{count_text} lost values ({drop.reason}), as on {drop.topic}"


def _get_connection_settings(mqtt: Mqtt) -> dict[str, Any]:
    """Omits secrets, and the client id, which two clients cannot share."""
    settings = mqtt.model_dump(
        mode="json", include={"username", "password_file", "tls", "version"}, exclude_defaults=True
    )
    return {"url": ConnectionParameters(mqtt, "").redacted_url, **settings}
