"""Binds the fields of a topic's messages to assets and tables."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC
from operator import itemgetter
from typing import Any
from zoneinfo import ZoneInfo

from ocsvm_monitor.config.patterns import Pattern, compile_name_pattern
from ocsvm_monitor.config.settings import Group
from ocsvm_monitor.ingest.cache import ENTRY_BYTES, NAME_BYTES, CacheBudget
from ocsvm_monitor.ingest.fields import LIST_FIELD_SUFFIX
from ocsvm_monitor.ingest.layout import Fields
from ocsvm_monitor.ingest.routes import (
    Binding,
    BindingCache,
    BindingHistory,
    Destination,
    PendingBatch,
    PlaceholderValues,
    Route,
    Target,
)
from ocsvm_monitor.ingest.selection import IgnoreTracker, Selection
from ocsvm_monitor.ingest.tables import GroupContext, Source, TableCache
from ocsvm_monitor.ingest.values import MAX_NAME_LENGTH


class Binder:
    """Computes and caches one group's binding for each topic and set of fields."""

    def __init__(
        self, name: str, group: Group, batch: PendingBatch, cache_budget: CacheBudget
    ) -> None:
        self.name = name
        self.batch = batch
        self._budget = cache_budget
        self._context = GroupContext(name, UTC, batch.drops, cache_budget)
        self._signal_owners = cache_budget.create_generational_cache()
        self._interned_fields: dict[Fields, Fields] = cache_budget.create_cache()
        self._table_caches: dict[Any, TableCache] = cache_budget.create_cache()
        self._name_matches: dict[str, tuple[PlaceholderValues, str]] = cache_budget.create_cache()
        self.configure(group)

    def configure(self, group: Group) -> None:
        self.group = group
        self._context.zone = ZoneInfo(group.timezone) if group.timezone else UTC
        self._name_pattern = (
            compile_name_pattern(group.name_pattern) if group.name_pattern else None
        )
        self.ignore_tracker = IgnoreTracker(group)
        self._selection = Selection(group, group, self.ignore_tracker)
        self._asset_selections = {
            name: Selection(group, asset, self.ignore_tracker)
            for name, asset in group.assets.items()
            if (asset.signals, asset.reading, asset.running, asset.mode)
            != (group.signals, group.reading, group.running, group.mode)
        }

    def bind(
        self,
        route: Route,
        binding_cache: BindingCache,
        fields: Fields,
        asset: str | None,
        flags: frozenset[str],
    ) -> None:
        """Updates `binding_cache` with the targets and drops for `fields`."""
        history = binding_cache.history
        if history is None:
            if binding_cache.fields is None:
                self._bind_first_row(route, binding_cache, fields, asset, flags)
                return
            self._budget.record_allocation(4 * ENTRY_BYTES)
            history = binding_cache.history = BindingHistory(
                {binding_cache.fields: (binding_cache.targets, binding_cache.drops)}
            )
        # Report-by-exception senders rarely repeat a field set, so it is cached only if it occurs
        # twice in a row.
        should_cache, history.last_fields = fields == history.last_fields, fields
        if history.single_destination and history.claimed_fields.issuperset(fields):
            source, table_cache = history.single_destination
            binding: Binding = ((source, table_cache.get_table(fields, should_cache), None),), ()
        elif fields in history.bindings:
            binding, should_cache = history.bindings[fields], True
        else:
            new_fields = set(fields).difference(history.claimed_fields)
            # A gateway that publishes its devices round-robin will repeat this field set.
            is_recurring = route.retained or bool(
                self._name_pattern and 2 * len(new_fields) > len(fields)
            )
            should_cache |= is_recurring
            should_claim = bool(new_fields) or history.has_conflict
            binding = self._compute_binding(
                route,
                fields,
                asset,
                flags,
                history,
                should_cache=should_cache,
                should_claim=should_claim,
            )
            if is_recurring:
                self._budget.record_allocation(ENTRY_BYTES * (1 + len(binding[0]) // 2), fields)
                history.bindings[fields] = binding
            # A retained message claims no signals, so another topic may still claim them.
            if new_fields and not route.retained:
                self._budget.record_allocation(0, new_fields)
                history.record_binding(fields, binding)
        binding_cache.targets, binding_cache.drops = binding
        binding_cache.fields = fields if should_cache else None

    def _bind_first_row(
        self,
        route: Route,
        binding_cache: BindingCache,
        fields: Fields,
        asset: str | None,
        flags: frozenset[str],
    ) -> None:
        """Most senders never change their fields, so no `BindingHistory` is stored for them."""
        binding = self._compute_binding(
            route, fields, asset, flags, BindingHistory({}), should_cache=True, should_claim=True
        )
        self._budget.record_allocation(ENTRY_BYTES * (1 + len(binding[1])))
        if fields not in self._interned_fields:
            self._budget.record_allocation(names=fields)
        binding_cache.targets, binding_cache.drops = binding
        binding_cache.fields = self._interned_fields.setdefault(fields, fields)

    def _compute_binding(
        self,
        route: Route,
        fields: Fields,
        asset: str | None,
        flags: frozenset[str],
        history: BindingHistory,
        *,
        should_cache: bool,
        should_claim: bool,
    ) -> Binding:
        self._budget.evict_if_over_limit()
        drops: dict[str, str] = {}
        targets: list[Target] = []
        # A cached binding never repeats its name matches, so they are cached only otherwise.
        by_asset = self._group_fields_by_asset(route, fields, drops, cache_matches=not should_cache)
        for name_placeholders, asset_fields in by_asset.items():
            destination = history.destinations.get(name_placeholders) or self._create_destination(
                route, asset, name_placeholders, flags, drops
            )
            if destination is None:
                continue
            source, table_cache = history.destinations[name_placeholders] = destination
            names = tuple(asset_fields.values())
            conflicts = None
            if should_claim:
                conflicts = self._claim_signals(route, source.asset, table_cache, names)
            if conflicts:
                history.has_conflict = True
            is_whole_row = len(asset_fields) == len(fields)
            select_cells = None if is_whole_row else _create_cell_selector(list(asset_fields))
            table = table_cache.get_table(names, should_cache, conflicts)
            targets.append((source, table, select_cells))
        if targets:
            drops.pop("filtered", None)
        return tuple(targets), tuple(drops.items())

    def _create_destination(
        self,
        route: Route,
        asset: str | None,
        name_placeholders: PlaceholderValues,
        flags: frozenset[str],
        drops: dict[str, str],
    ) -> Destination | None:
        payload_placeholders = [("asset", asset)] if asset else []
        placeholders = (*(route.placeholders or ()), *payload_placeholders, *name_placeholders)
        name = "/".join(value for _, value in placeholders)
        if len(name) > MAX_NAME_LENGTH:
            drops["too_large"] = f"an asset's name is over {MAX_NAME_LENGTH} characters"
            return None
        if name and not self.group.is_asset_included(name):
            if route.is_excluded_by_all_groups(name):
                drops["filtered"] = f"include leaves out {name}"
            return None
        if route.retained:
            flags |= {"retained"}
        if not name:
            flags |= {"shared"}
        key = self._asset_selections.get(name, self._selection), route.is_signal_topic, flags
        if key not in self._table_caches:
            self._budget.record_allocation(2 * ENTRY_BYTES)
            self._table_caches[key] = TableCache(self._context, *key)
        self._budget.record_allocation(ENTRY_BYTES, [name])
        labels = {label: value for label, value in placeholders if label != "asset"}
        return Source(name, labels or None, route.topic), self._table_caches[key]

    def _group_fields_by_asset(
        self, route: Route, fields: Fields, drops: dict[str, str], *, cache_matches: bool
    ) -> Mapping[PlaceholderValues, dict[int, str]]:
        """Maps each asset's placeholder values to {field index: field name within the asset}."""
        pattern = None if route.is_signal_topic else self._name_pattern
        if not fields:
            return {} if pattern and pattern.has_asset_placeholder else {(): {}}
        fields_by_asset: dict[PlaceholderValues, dict[int, str]] = {}
        prefix = route.signal and f"{route.signal}."
        default_name = route.signal or self.group.value or ""
        for index, field in enumerate(fields):
            field_name = field.removesuffix(LIST_FIELD_SUFFIX)
            suffix = field[len(field_name) :]
            name = prefix + field_name if field_name else default_name
            if len(name) > MAX_NAME_LENGTH:
                drops["too_large"] = f"{name:.40}... is over {MAX_NAME_LENGTH} characters"
            elif not name:
                drops["no_signal"] = "nothing names this value: put {signal} in the topic"
            elif pattern is None:
                fields_by_asset.setdefault((), {})[index] = name + suffix
            elif (
                match := self._name_matches.get(name)
                or self._match_name(pattern, name, cache_matches)
            ) is None:
                drops["no_signal"] = f"name_pattern does not match {name}"
            else:
                fields_by_asset.setdefault(match[0], {})[index] = match[1] + suffix
        return fields_by_asset

    def _match_name(
        self, pattern: Pattern, name: str, should_cache: bool
    ) -> tuple[PlaceholderValues, str] | None:
        captures = pattern.match(name)
        if captures is None:
            return None
        signal = captures.pop("signal")
        match = tuple(captures.items()), signal
        if should_cache:
            self._budget.record_allocation(names=[name, *captures.values()])
            self._name_matches[name] = match
        return match

    def _claim_signals(
        self, route: Route, asset: str, table_cache: TableCache, fields: Fields
    ) -> dict[str, str]:
        """Assigns unowned signals to `route.origin`. Returns {signal: owner} for conflicts."""
        owners = self._signal_owners.get(asset)
        if owners is None:
            self._budget.record_allocation(names=[asset])
            self._signal_owners.put(asset, owners := {})
        conflicts = {}
        for column in (column for name in fields for column in table_cache.get_columns(name)[0]):
            # A retained message may come from a topic that is no longer in use.
            if column.signal not in owners and not route.retained:
                owners[column.signal] = route.origin
                # A counter also stores its last count.
                self._budget.record_allocation(
                    ENTRY_BYTES if column.type == "counter" else NAME_BYTES // 2
                )
            if owners.get(column.signal, route.origin) != route.origin:
                conflicts[column.signal] = owners[column.signal]
        return conflicts

    def clear_signal_owners(self) -> None:
        self._signal_owners.current.clear()
        self._signal_owners.previous.clear()


def _create_cell_selector(indices: list[int]) -> Callable[[tuple[Any, ...]], Iterable[Any]]:
    if len(indices) == 1:
        return itemgetter(slice(indices[0], indices[0] + 1))
    return itemgetter(*indices)
