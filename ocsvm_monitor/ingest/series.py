"""Series identity: names tagged series, and detects two series that map to one signal."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ocsvm_monitor.config.patterns import matches_signal_or_parent
from ocsvm_monitor.config.settings import Group
from ocsvm_monitor.ingest.cache import ENTRY_BYTES, CacheBudget
from ocsvm_monitor.ingest.routes import Route
from ocsvm_monitor.ingest.times import NO_TIME

COLLECTOR_TAG = "host"
"""Telegraf adds this tag. In a container, its value changes with each deployment."""
OWNER_TIMEOUT_SECONDS = 3600.0  # after this silence, another series may feed the signal
_MAX_PREVIOUS_IDENTITIES = 256
_IDENTITY_KEY = re.compile(
    r"(?:(?:device|machine|asset|sensor|meter|server|slave|node|station|channel|tag|port)"
    r"[ _-]?(?:id|name|no|number)?|unit[ _-]?id|id|name|label|addr|address|register|axis|side)",
    re.IGNORECASE,
)
_ANNOTATION_KEY = re.compile(
    r"stat|qual|alarm|error|fault|mode|unit$|uom|time|date|^ts?$|message|text", re.IGNORECASE
)


@lru_cache(maxsize=1024)
def is_identity_key(key: str) -> bool:
    """Whether the name `key` shows that the field identifies a series."""
    return _IDENTITY_KEY.fullmatch(key) is not None


def find_distinguishing_keys(records: list[dict[str, Any]]) -> list[str]:
    """Returns the keys that identify series and have a different value in each of `records`."""
    keys = []
    for key in records[0]:
        values = [record.get(key) for record in records]
        if is_identity_key(key):
            is_candidate = all(type(value) in (str, int) for value in values)
        else:
            is_candidate = (
                len(values) > 1
                and not _ANNOTATION_KEY.search(key)
                and all(type(value) is str and value[:1].isalpha() for value in values)
            )
        if is_candidate and len(set(values)) == len(values):
            keys.append(key)
    return keys


@dataclass(slots=True)
class _Owner:
    identity: str
    time: Any
    arrival: float
    previous_identities: set[str] = field(default_factory=set)
    is_contested: bool = False


class SeriesOwners:
    """Tracks which series feeds each signal.

    A new identity replaces the owner, as when a collector is redeployed. Two identities that have
    the same timestamp, or that alternate, are concurrent series: only one of them is accepted.
    """

    def __init__(self, cache_budget: CacheBudget) -> None:
        self._budget = cache_budget
        self._owners: dict[Hashable, _Owner] = cache_budget.create_cache()

    def claim_signal(
        self, route: Route, key: tuple[Any, str], identity: str, time: Any, arrival: float
    ) -> bool:
        """`key` is (asset, name). If it has another owner, records `conflict` and returns False."""
        if route.retained:
            return True
        owner = self._owners.get(full_key := (route.placeholders, route.signal, key))
        if owner is None or arrival - owner.arrival > OWNER_TIMEOUT_SECONDS:
            self._budget.evict_if_over_limit()
            self._budget.record_allocation(ENTRY_BYTES * (owner is None), (key[1], identity))
            self._owners[full_key] = _Owner(identity, time, arrival)
            return True
        if identity != owner.identity:
            is_simultaneous = arrival == owner.arrival if time is NO_TIME else time == owner.time
            if owner.is_contested or (is_simultaneous and time is not None):
                route.record_drop(
                    "conflict",
                    f"{key[1]} has the series [{owner.identity}] and [{identity}]: "
                    "set asset_field or records.signal to the field that differs",
                )
                # An `id` may be a record's serial number, which shows only in never recurring.
                if owner.is_contested or not identity.lower().startswith("id="):
                    owner.is_contested = True
                    return False
            owner.is_contested = identity in owner.previous_identities
            if len(owner.previous_identities) < _MAX_PREVIOUS_IDENTITIES:
                self._budget.record_allocation(0, (identity,))
                owner.previous_identities.add(owner.identity)
            owner.identity = identity
        owner.time, owner.arrival = time, arrival
        return True


class TaggedSeriesNamer:
    """Names Telegraf series MEASUREMENT.TAGVALUES, with tags sorted by key."""

    def __init__(self, group: Group) -> None:
        names = {*group.only, *group.ignore}
        for asset in (group, *group.assets.values()):
            names |= asset.get_control_signals()
            names.update(signal.path or name for name, signal in asset.signals.items())
        self._configured_names = tuple(names)
        self._has_fixed_asset = bool(group.asset)

    def create_prefix(
        self, measurement: str, tags: Mapping[str, str], fields: Iterable[str], *, has_tags: bool
    ) -> tuple[str, str]:
        """Returns the prefix of the signal names, and the tags that it omits, as text.

        Settings may name a signal with all tags (if `has_tags`) or with none. That name is used.
        """
        keys = sorted(tags)
        named_keys = [key for key in keys if key != COLLECTOR_TAG]
        alternative_keys = keys if has_tags else []
        prefix, alternative = (
            ".".join([measurement, *(tags[key] for key in included)])
            for included in (named_keys, alternative_keys)
        )
        # With a fixed asset name, only the collector tag can distinguish machines.
        if (has_tags and self._has_fixed_asset) or any(
            self._is_configured(f"{alternative}.{name}")
            and not self._is_configured(f"{prefix}.{name}")
            for name in fields
        ):
            prefix, named_keys = alternative, alternative_keys
        return prefix, ",".join(f"{key}={tags[key]}" for key in keys if key not in named_keys)

    def _is_configured(self, name: str) -> bool:
        return matches_signal_or_parent(self._configured_names, name)


def remove_collector_from_origin(route: Route, collector: str) -> None:
    """Makes topics that differ only in the level `collector` count as one origin."""
    route.origin = "/".join("+" if part == collector else part for part in route.topic.split("/"))
