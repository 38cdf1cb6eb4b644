"""The interface between the decoder and the payload formats."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ocsvm_monitor.config.patterns import TopicPattern, compile_topic_pattern
from ocsvm_monitor.config.settings import Group, Limits
from ocsvm_monitor.ingest.cache import CacheBudget
from ocsvm_monitor.ingest.drops import PayloadError
from ocsvm_monitor.ingest.fields import ABSENT, CONTAINER_TYPES
from ocsvm_monitor.ingest.routes import Route
from ocsvm_monitor.ingest.tables import NO_FLAGS
from ocsvm_monitor.ingest.values import to_name


@dataclass(frozen=True)
class Subscription:
    filter: str
    pattern: TopicPattern
    has_assets: bool = True


class Format(ABC):
    def __init__(self, group: Group, limits: Limits, cache_budget: CacheBudget) -> None:
        self.cache_budget = cache_budget
        self.configure(group, limits)

    def configure(self, group: Group, limits: Limits) -> None:
        """Called on construction, and on each reload that does not change `group.format`."""
        self.group = group

    def get_subscriptions(self) -> Iterator[Subscription]:
        """Yields subscriptions in priority order: a topic uses the first that matches."""
        for pattern in map(compile_topic_pattern, self.group.topic):
            yield Subscription(pattern.filter, pattern)

    @abstractmethod
    def read(self, route: Route, payload: bytes, arrival: float) -> None:
        """Calls `route.add` for each row in `payload`.

        On invalid input, raises PayloadError, or calls `route.record_drop` and continues.
        """

    def parse_asset_name(self, value: object) -> str:
        """Returns the asset name for `value`, the content of `asset_field`."""
        name = to_name(value)
        if name is None:
            raise PayloadError("no_asset", f"{self.group.asset_field} is absent, or is no name")
        return name


class RowAccumulator:
    """Groups a message's individual values into one row per asset and time."""

    __slots__ = (
        "_flags",
        "_last_asset",
        "_last_row",
        "_last_time",
        "_pending_rows",
        "arrival",
        "has_drops",
        "route",
    )

    def __init__(self, route: Route, arrival: float, flags: frozenset[str] = NO_FLAGS) -> None:
        self.route = route
        self.arrival = arrival
        self.has_drops = False
        self._flags = flags
        self._pending_rows: dict[tuple[str | None, Any], dict[str, Any]] = {}
        # The most recently written row, which the next value most likely belongs to.
        self._last_time = ABSENT
        self._last_asset: str | None
        self._last_row: dict[str, Any]

    def add_value(self, asset: str | None, time: Any, name: str, value: Any) -> None:
        is_same_time = time is self._last_time or time == self._last_time
        if is_same_time and asset == self._last_asset and name not in self._last_row:
            self._last_row[name] = value
        else:
            self.add_values(asset, time, {name: value})

    def add_values(self, asset: str | None, time: Any, values: dict[str, Any]) -> None:
        """A repeated name starts a new row, so that no value is overwritten."""
        if type(time) in CONTAINER_TYPES:
            time = None
        row = self._pending_rows.setdefault((asset, time), values)
        if row is values:
            pass
        elif row.keys().isdisjoint(values):
            row |= values
        else:
            self.route.add(tuple(row), row.values(), time, self.arrival, asset, self._flags)
            row = self._pending_rows[asset, time] = values
        self._last_asset, self._last_time, self._last_row = asset, time, row

    def record_drop(self, reason: str, detail: str) -> None:
        self.has_drops = True
        self.route.record_drop(reason, detail)

    def flush(self) -> bool:
        """Adds the pending rows to the route. Returns False if there were none."""
        for (asset, time), row in self._pending_rows.items():
            self.route.add(tuple(row), row.values(), time, self.arrival, asset, self._flags)
        return bool(self._pending_rows)
