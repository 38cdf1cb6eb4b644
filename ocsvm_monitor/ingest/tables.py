"""Tables that buffer rows with the same fields until the batch is flushed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

from ocsvm_monitor.ingest.cache import ENTRY_BYTES, CacheBudget, GenerationalCache
from ocsvm_monitor.ingest.drops import DropCounter
from ocsvm_monitor.ingest.layout import Fields, Layout
from ocsvm_monitor.ingest.samples import FLAGS
from ocsvm_monitor.ingest.selection import Column, Selection

# A `TableCache` caches this many tables on first use, and further ones only if `should_cache`.
_MAX_SPECULATIVE_TABLES = 1024

NO_FLAGS: frozenset[str] = frozenset()
"""A flag set holds the names of the boolean fields of `Samples` that are true."""


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """An asset, with the topic that its values arrive on."""

    asset: str
    labels: Mapping[str, str] | None
    topic: str


@dataclass(eq=False)
class GroupContext:
    """State shared by the tables of one group."""

    group: str
    zone: tzinfo
    drops: DropCounter
    cache_budget: CacheBudget
    numeric_signals: GenerationalCache = field(init=False)
    """The signals that have had a numeric value. Other fields are text or always null."""

    def __post_init__(self) -> None:
        self.numeric_signals = self.cache_budget.create_generational_cache()


class Table:
    __slots__ = ("cells", "context", "fields", "flags", "layout", "metadata", "signals")

    def __init__(
        self, context: GroupContext, flags: tuple[bool, ...], fields: Fields, layout: Layout | None
    ) -> None:
        self.context = context
        self.flags = flags
        """The value of each of FLAGS."""
        self.fields = self.signals = fields
        self.layout = layout
        """None if the cells are already the signals' values."""
        self.cells: list[Any] = []
        """The field values, in row-major order."""
        self.metadata: list[Any] = []
        """Source, time, arrival time and arrival index, in row-major order."""


class TableCache:
    """Caches the tables, and each field's columns, for assets that share their settings."""

    def __init__(
        self,
        context: GroupContext,
        selection: Selection,
        is_signal_topic: bool,
        flags: frozenset[str],
    ) -> None:
        self._context = context
        self._selection = selection
        self._is_signal_topic = is_signal_topic
        self._flags = tuple(flag in flags for flag in FLAGS)
        self._tables: dict[Any, Table] = {}
        self._columns: dict[str, tuple[list[Column], bool]] = {}
        self._passthrough_fields: set[str] = set()
        """The fields that map to a signal of the same name without conversion."""

    def get_table(
        self, fields: Fields, should_cache: bool, conflicts: dict[str, str] | None = None
    ) -> Table:
        """`conflicts` maps the signals to exclude to the topics that own them."""
        key = (fields, *conflicts.items()) if conflicts else fields
        table = self._tables.get(key)
        if table is None:
            is_passthrough = not conflicts and len(
                self._passthrough_fields.intersection(fields)
            ) == len(fields)
            layout = None if is_passthrough else self._create_layout(fields, conflicts or {})
            table = Table(self._context, self._flags, fields, layout)
            if should_cache or len(self._tables) < _MAX_SPECULATIVE_TABLES:
                self._context.cache_budget.evict_if_over_limit()
                names = (
                    fields if is_passthrough else (*fields, *fields, *(conflicts or {}).values())
                )
                self._context.cache_budget.record_allocation(3 * ENTRY_BYTES, names)
                self._tables[key] = table
        return table

    def get_columns(self, name: str) -> tuple[list[Column], bool]:
        """Returns the columns of the field `name`, and whether it is an unused list."""
        entry = self._columns.get(name)
        if entry is None:
            self._context.cache_budget.record_allocation(names=[name, name])
            columns = self._selection.create_columns(name, is_signal_topic=self._is_signal_topic)
            entry = self._columns[name] = columns, self._selection.is_unused_list(name)
        return entry

    def _create_layout(self, fields: Fields, conflicts: dict[str, str]) -> Layout:
        layout = Layout(fields)
        for index, name in enumerate(fields):
            if name in self._passthrough_fields and name not in conflicts:
                layout.field_indices.setdefault(name, index)
                continue
            columns, is_unused_list = self.get_columns(name)
            if is_unused_list:
                layout.unused_list_indices.append(index)
            for column in columns:
                if column.signal in conflicts:
                    layout.conflicts.append((index, column, conflicts[column.signal]))
                    continue
                is_confirmed = column.is_declared or bool(
                    self._context.numeric_signals.get(column.signal)
                )
                layout.add_column(index, column, is_confirmed)
                is_unconverted = column.type == "number" and not column.may_be_timestamp
                if is_confirmed and is_unconverted and len(columns) == 1 and column.signal == name:
                    self._passthrough_fields.add(name)
        return layout
