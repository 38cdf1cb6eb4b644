"""The Sparkplug B format: births declare metrics, data updates them, and deaths end them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from ocsvm_monitor.config.patterns import (
    SPARKPLUG_NAMESPACE,
    compile_name_pattern,
    compile_sparkplug_patterns,
)
from ocsvm_monitor.config.settings import Group, Limits
from ocsvm_monitor.ingest.cache import ENTRY_BYTES, CacheBudget
from ocsvm_monitor.ingest.drops import NO_BIRTH_REASON, PayloadError
from ocsvm_monitor.ingest.fields import Flattener
from ocsvm_monitor.ingest.formats import sparkplug_payload as wire
from ocsvm_monitor.ingest.formats.base import Subscription
from ocsvm_monitor.ingest.formats.sparkplug_metrics import (
    LIVE_FLAGS,
    MetricReader,
    compute_cost,
    declare_metrics,
    get_bd_seq,
)
from ocsvm_monitor.ingest.formats.sparkplug_session import (
    SEQUENCE_MODULUS,
    Device,
    Node,
    NodeKey,
    contradicts_birth,
)
from ocsvm_monitor.ingest.formats.stateful import StatefulFormat
from ocsvm_monitor.ingest.routes import Route
from ocsvm_monitor.ingest.times import NO_TIME

REBIRTH_INTERVAL_SECONDS = 60.0  # minimum between two requests to one node
MAX_REBIRTHS_PER_SECOND = 10  # across all nodes, so that a restart does not flood the network
REORDER_WINDOW_SECONDS = 10.0  # by which a device's birth may precede its node's birth

_MESSAGE_TYPES = frozenset(side + kind for side in "ND" for kind in ("BIRTH", "DATA", "DEATH"))
_ENDED_FLAGS = LIVE_FLAGS | {"ended"}
_UNREADABLE_FLAGS = _ENDED_FLAGS | {"unreadable"}
_SENDER_COST = 4  # memory overhead of a node or device, in units of one metric
_PLACEHOLDER_NAMES = ("value",)  # a row needs a field, but an `ended` row has no signals


class _ParsedTopic(NamedTuple):
    """The components of a Sparkplug topic."""

    message_type: str
    """Empty for ignored topics, such as commands (including our rebirth requests)."""
    node_key: NodeKey
    device: str
    origin: str


class Reader(StatefulFormat):
    def __init__(self, group: Group, limits: Limits, cache_budget: CacheBudget) -> None:
        super().__init__(group, limits, cache_budget)
        self._nodes: dict[NodeKey, Node] = {}
        self._parsed_topics: dict[str, _ParsedTopic] = cache_budget.create_cache()
        self._total_cost = 0
        self._rebirth_request_times: dict[NodeKey, float] = {}

    def configure(self, group: Group, limits: Limits) -> None:
        super().configure(group, limits)
        self._flatten = Flattener(group)
        self._max_payload_bytes = limits.payload_bytes
        self._max_cost = limits.assets * (limits.signals_per_asset + 4 * _SENDER_COST)
        self._has_assets_in_metric_names = bool(
            group.name_pattern and compile_name_pattern(group.name_pattern).has_asset_placeholder
        )

    def get_subscriptions(self) -> Iterator[Subscription]:
        pairs = [compile_sparkplug_patterns(topic) for topic in self.group.topic]
        yield from (Subscription(nodes.filter, assets) for assets, nodes in pairs)
        yield from (Subscription(nodes.filter, nodes, has_assets=False) for _, nodes in pairs)

    def dump_state(self) -> bytes:
        return msgspec.msgpack.encode(self._nodes)

    def load_state(self, data: bytes) -> None:
        self._nodes = msgspec.msgpack.decode(data, type=dict[NodeKey, Node])
        self._total_cost = sum(
            device.cost for node in self._nodes.values() for device in node.devices.values()
        )

    def read(self, route: Route, payload: bytes, arrival: float) -> None:
        parsed_topic = self._parsed_topics.get(route.topic) or self._parse_topic(route.topic)
        message_type, node_key, device_name, origin = parsed_topic
        if not message_type or (route.retained and not message_type.endswith("BIRTH")):
            return  # a retained message may be stale, so it must not override the current state
        node = self._nodes.get(node_key)
        message = wire.parse_payload(payload, self._max_payload_bytes)
        route.origin = origin
        if node and message_type not in ("NBIRTH", "NDEATH") and not route.retained:
            self._check_sequence(route, node_key, node, message, arrival)
        if message_type in ("DDATA", "NDATA"):
            self._handle_data(route, node_key, device_name, message, arrival)
        elif message_type.endswith("BIRTH"):
            if not (route.retained and node) or _accept_retained_birth(node, device_name, message):
                self._handle_birth(route, node_key, device_name, message, arrival)
        elif node and device_name:
            self._end_devices(node_key, [device_name], arrival)
        elif node:
            # A last will can be delivered after the node's next birth. After an interruption,
            # another bdSeq may instead be that of a session whose birth was missed.
            bd_seq = get_bd_seq(message)
            is_current = bd_seq == node.bd_seq or None in (bd_seq, node.bd_seq)
            if is_current or self._predates_connection(node.devices.get("")):
                self._end_devices(node_key, list(node.devices), arrival)

    def _parse_topic(self, topic: str) -> _ParsedTopic:
        _, group_id, message_type, node, *rest = topic.split("/")
        device_level_count = int(message_type[:1] == "D")
        if message_type not in _MESSAGE_TYPES or len(rest) != device_level_count or rest == [""]:
            message_type = ""
        device = rest[0] if rest else ""
        origin = f"{SPARKPLUG_NAMESPACE}/{group_id}/+/{node}/{device}"
        self.cache_budget.record_allocation(names=(topic, origin))
        parsed_topic = self._parsed_topics[topic] = _ParsedTopic(
            message_type, (group_id, node), device, origin
        )
        return parsed_topic

    def _predates_connection(self, device: Device | None) -> bool:
        """Whether a later birth of `device` may have been missed."""
        return device is not None and device.birth_arrival < self.connection_time

    def _check_sequence(
        self, route: Route, node_key: NodeKey, node: Node, message: Any, arrival: float
    ) -> None:
        previous, sequence = node.sequence, message.seq if message.HasField("seq") else None
        if previous is not None and sequence not in (None, (previous + 1) % SEQUENCE_MODULUS):
            route.record_drop("sequence_gap", f"message {sequence} came after {previous}")
            self._request_rebirth(route, node_key, arrival)
            is_first_on_connection = node.last_arrival < self.connection_time <= arrival
            if is_first_on_connection and node.is_sequence_reset(message.seq, arrival):
                self._discard_aliases(node)
        node.sequence, node.last_arrival = sequence, arrival
        node.message_count += 1

    def _discard_aliases(self, node: Node) -> None:
        self.has_changed = True
        for device in filter(self._predates_connection, node.devices.values()):
            device.discard_aliases()

    def _handle_birth(
        self, route: Route, node_key: NodeKey, device_name: str, message: Any, arrival: float
    ) -> None:
        names: list[str] = []
        metrics = declare_metrics(message.metrics, "", names, 1)
        previous = None if device_name else self._nodes.get(node_key)
        if previous and previous.bd_seq != get_bd_seq(message):
            # A new bdSeq means that a death was missed. Some devices may not send a new birth.
            outdated = [
                name
                for name, device in previous.devices.items()
                if name and not _is_in_session(device, previous, message, arrival, route.retained)
            ]
            self._end_devices(node_key, outdated, arrival)
        cost = _SENDER_COST + len(route.topic) // ENTRY_BYTES + compute_cost(metrics)
        device = Device(
            route.topic, metrics, tuple(dict.fromkeys(names)), cost, message.timestamp, arrival
        )
        device.has_aliases = any(metric.HasField("alias") for metric in message.metrics)
        node = self._store_device(node_key, device_name, device, arrival)
        if not device_name:
            node.bd_seq, node.last_arrival = get_bd_seq(message), arrival
            node.sequence = message.seq if message.HasField("seq") and not route.retained else None
        self._handle_data(route, node_key, device_name, message, arrival, is_birth=True)

    def _store_device(
        self, node_key: NodeKey, device_name: str, device: Device, arrival: float
    ) -> Node:
        node = self._nodes.get(node_key) or Node(first_arrival=arrival, last_arrival=arrival)
        freed_cost = node.devices[device_name].cost if device_name in node.devices else 0
        if self._total_cost + device.cost - freed_cost > self._max_cost:
            self._end_devices(node_key, [device_name], arrival)
            raise PayloadError("too_large", "the births hold more metrics than `limits` allows")
        self._total_cost += device.cost - freed_cost
        self._nodes[node_key], node.devices[device_name], self.has_changed = node, device, True
        return node

    def _get_default_asset(self, route: Route, node_key: NodeKey, device_name: str) -> str | None:
        """Returns GROUP/NODE/DEVICE, or None if the config defines the asset names."""
        is_named = route.placeholders or self._has_assets_in_metric_names
        return None if is_named else "/".join(filter(None, (*node_key, device_name)))

    def _end_devices(self, node_key: NodeKey, names: list[str], arrival: float) -> None:
        node = self._nodes.get(node_key) or Node()
        for device_name in names:
            if device := node.devices.pop(device_name, None):
                self._total_cost -= device.cost
                self.has_changed = True
                for route in self.create_routes(device.topic):
                    route.origin = self._parse_topic(device.topic).origin
                    asset = self._get_default_asset(route, node_key, device_name)
                    _add_ended_row(route, asset, device.names, arrival, _ENDED_FLAGS)
        if not node.devices:
            self._nodes.pop(node_key, None)

    def _handle_data(
        self,
        route: Route,
        node_key: NodeKey,
        device_name: str,
        message: Any,
        arrival: float,
        is_birth: bool = False,
    ) -> None:
        if route.placeholders is None:
            return
        asset = self._get_default_asset(route, node_key, device_name)
        node = self._nodes.get(node_key)
        device = node.devices.get(device_name) if node else None
        if node is None or device is None:
            if self._is_excluded(route, asset):
                return
            device = Device(route.topic, {}, (), _SENDER_COST + len(route.topic) // ENTRY_BYTES)
        elif (
            device.has_aliases
            and self._predates_connection(device)
            and contradicts_birth(message.metrics, device.metrics)
        ):
            self._discard_aliases(node)
        reader = MetricReader(route, arrival, asset, is_birth, self._flatten)
        reader.read_metrics(message.metrics, device.metrics, message.timestamp or NO_TIME)
        if reader.undeclared_names:
            self._record_names(node_key, device_name, device, reader.undeclared_names, arrival)
        reader.flush()
        if reader.has_unknown_alias and device.has_aliases:
            route.record_drop("no_birth", "a metric's alias is not in the last birth")
        elif reader.has_unknown_alias:
            route.record_drop("no_birth", NO_BIRTH_REASON)
            names = device.names or (() if self.group.name_pattern else _PLACEHOLDER_NAMES)
            _add_ended_row(route, asset, names, arrival, _UNREADABLE_FLAGS)
        if reader.has_unknown_alias or reader.undeclared_names:
            self._request_rebirth(route, node_key, arrival)

    def _record_names(
        self, node_key: NodeKey, device_name: str, device: Device, names: list[str], arrival: float
    ) -> None:
        """Adds metrics that no birth declared to `device.names`, so that a death ends them."""
        if new_names := set(names).difference(device.names):
            cost = device.cost + sum(1 + len(name) // ENTRY_BYTES for name in new_names)
            extended = msgspec.structs.replace(
                device, names=(*device.names, *sorted(new_names)), cost=cost
            )
            self._store_device(node_key, device_name, extended, arrival)

    def _is_excluded(self, route: Route, default_asset: str | None) -> bool:
        """Whether `include` excludes the topic's asset. Records the drop."""
        asset = "/".join(value for _, value in route.placeholders or ()) or default_asset
        if not asset or self._has_assets_in_metric_names or self.group.is_asset_included(asset):
            return False
        if route.is_excluded_by_all_groups(asset):
            route.record_drop("filtered", f"include leaves out {asset}")
        return True

    def _request_rebirth(self, route: Route, node_key: NodeKey, now: float) -> None:
        if not self.group.sparkplug.rebirth:
            return
        # abs(), since the wall clock may have stepped backwards.
        times = self._rebirth_request_times
        if node_key in times and abs(now - times[node_key]) < REBIRTH_INTERVAL_SECONDS:
            return
        latest = islice(reversed(times.values()), MAX_REBIRTHS_PER_SECOND)
        if sum(abs(now - time) < 1 for time in latest) == MAX_REBIRTHS_PER_SECOND:
            return
        self._rebirth_request_times = {
            key: time for key, time in times.items() if abs(now - time) < REBIRTH_INTERVAL_SECONDS
        } | {node_key: now}
        route.queue_message(
            f"{SPARKPLUG_NAMESPACE}/{node_key[0]}/NCMD/{node_key[1]}",
            wire.encode_rebirth_request(now),
        )


def _add_ended_row(
    route: Route, asset: str | None, names: tuple[str, ...], arrival: float, flags: frozenset[str]
) -> None:
    if names and route.placeholders is not None:
        route.add(names, [None] * len(names), NO_TIME, arrival, asset, flags)


def _accept_retained_birth(node: Node, device_name: str, message: Any) -> bool:
    """Whether to apply a retained birth. One that equals the known birth confirms its aliases."""
    device, node_birth = node.devices.get(device_name), node.devices.get("")
    if device is None or not device.birth_arrival:
        # A broker also retains the births of devices that the node's present session lacks.
        return not (device_name and node_birth and message.timestamp < node_birth.birth_timestamp)
    if message.timestamp == device.birth_timestamp != 0:
        node.sequence = None
        has_aliases = any(metric.HasField("alias") for metric in message.metrics)
        return has_aliases and not device.has_aliases
    return bool(message.timestamp > device.birth_timestamp)


def _is_in_session(
    device: Device, node: Node, node_birth: Any, arrival: float, is_retained: bool
) -> bool:
    """Whether the birth of `device` belongs to `node_birth`, although it arrived first."""
    is_recent = is_retained or abs(arrival - device.birth_arrival) < REORDER_WINDOW_SECONDS
    previous = node.devices.get("")
    is_later_session = previous is None or previous.birth_timestamp < node_birth.timestamp
    return is_recent and is_later_session and device.birth_timestamp >= node_birth.timestamp
