"""Routes: the interface through which a payload format emits rows and drops for a topic."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Protocol

from ocsvm_monitor.config.settings import Group
from ocsvm_monitor.ingest.drops import DropCounter
from ocsvm_monitor.ingest.layout import Fields
from ocsvm_monitor.ingest.tables import NO_FLAGS, Source, Table, TableCache

type PlaceholderValues = tuple[tuple[str, str], ...]
"""(placeholder, value) pairs. The values, joined by `/`, are the asset name."""
type Target = tuple[Source, Table, Callable[[tuple[Any, ...]], Iterable[Any]] | None]
"""An asset, its table, and a cell selector if the row covers several assets."""
type Destination = tuple[Source, TableCache]
type DropCause = tuple[str, str]
"""The reason and the detail of a drop."""
type Binding = tuple[tuple[Target, ...], tuple[DropCause, ...]]
"""The targets of a row's fields, and the drops for fields without a target."""


@dataclass(slots=True)
class BindingHistory:
    """Binding state of a sender whose field set varies, as with report by exception."""

    bindings: dict[Fields, Binding]
    """Only for field sets that are likely to recur. Other bindings are computed on demand."""
    claimed_fields: set[str] = field(default_factory=set)
    """The fields whose signals have been claimed."""
    destinations: dict[PlaceholderValues, Destination] = field(default_factory=dict)
    """One entry per asset that occurs in the field names."""
    has_conflict: bool = False
    """True if another topic owns the signal of one of `claimed_fields`."""
    single_destination: Destination | None = None
    """Set if all `claimed_fields` map to this destination with unchanged names."""
    last_fields: Fields | None = None

    def record_binding(self, fields: Fields, binding: Binding) -> None:
        targets, drops = binding
        is_unchanged = [table.fields for _, table, _ in targets] == [fields] and not drops
        was_single_destination = (
            self.single_destination or not self.claimed_fields
        ) and not self.has_conflict
        self.single_destination = (
            self.destinations.get(()) if is_unchanged and was_single_destination else None
        )
        self.claimed_fields.update(fields)


@dataclass(slots=True, eq=False, kw_only=True)
class BindingCache:
    """The binding of a sender's latest row, reused for rows with the same fields."""

    fields: Fields | None = field(default=None, init=False)
    """None if the next row must be rebound regardless of its fields."""
    targets: tuple[Target, ...] = field(default=(), init=False)
    drops: tuple[DropCause, ...] = field(default=(), init=False)
    history: BindingHistory | None = field(default=None, init=False)


@dataclass(slots=True)
class MessageCounter:
    """Counts a group's messages that match the same filters, including dropped ones."""

    group: str
    filters: tuple[str, ...]
    message_count: int = 0


@dataclass
class PendingBatch:
    """The output accumulated since the last `Decoder.flush_batch`."""

    drops: DropCounter = field(default_factory=DropCounter)
    tables: list[Table] = field(default_factory=list)
    outgoing_messages: dict[str, bytes] = field(default_factory=dict)
    arrival_counter: count[int] = field(default_factory=count)


class RouteBinder(Protocol):
    """The part of `Binder` that routes use. A protocol avoids an import cycle."""

    name: str
    batch: PendingBatch
    group: Group

    def bind(
        self,
        route: Route,
        binding_cache: BindingCache,
        fields: Fields,
        asset: str | None,
        flags: frozenset[str],
    ) -> None: ...


@dataclass(slots=True, eq=False)
class Route(BindingCache):
    """One topic of one group. A format passes it the rows that it decodes from a payload."""

    binder: RouteBinder
    read: Callable[[Route, bytes, float], None]
    topic: str
    counter: MessageCounter | None
    """None if another route of the group counts the message."""
    placeholders: PlaceholderValues | None
    """None if the topic is needed only for protocol state and has no asset of the group."""
    signal: str
    """The topic's `{signal}` value: the signal name, or the prefix of the field names."""
    retained: bool
    is_signal_topic: bool
    origin: str
    """Topics with the same origin may supply the same signal without a conflict."""
    binding_caches: defaultdict[tuple[str | None, frozenset[str]], BindingCache] = field(
        default_factory=lambda: defaultdict(BindingCache), init=False
    )
    """For rows with an explicit asset or flags. Other rows use the route's inherited cache."""
    reading_groups: tuple[Group, ...] = ()
    """The groups that read assets from this topic. Empty if it has only one route."""

    def is_excluded_by_all_groups(self, asset: str) -> bool:
        """Whether no other group includes `asset`, which this group's `include` excludes."""
        return not any(group.is_asset_included(asset) for group in self.reading_groups)

    def add(
        self,
        fields: Fields,
        cells: Iterable[Any],
        time: Any,
        arrival: float,
        asset: str | None = None,
        flags: frozenset[str] = NO_FLAGS,
    ) -> None:
        """Adds one row: a raw value in `cells` per field. `asset` is the name in the payload."""
        binding_cache = self.binding_caches[asset, flags] if asset or flags else self
        if fields != binding_cache.fields:
            self.binder.bind(self, binding_cache, fields, asset, flags)
        batch = self.binder.batch
        for source, table, select_cells in binding_cache.targets:
            if not table.metadata:
                batch.tables.append(table)
            table.metadata += source, time, arrival, next(batch.arrival_counter)
            if select_cells:
                cells = tuple(cells)
                table.cells += select_cells(cells)
            else:
                table.cells += cells
        if binding_cache.drops:
            for reason, detail in binding_cache.drops:
                self.record_drop(reason, detail)

    def queue_message(self, topic: str, payload: bytes) -> None:
        self.binder.batch.outgoing_messages[topic] = payload

    def record_drop(self, reason: str, detail: str) -> None:
        self.binder.batch.drops.add(self.binder.name, reason, self.topic, detail)
