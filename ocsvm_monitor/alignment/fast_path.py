"""Converts full, in-order rows to readings for thousands of assets in a few array operations.

The fast path handles no special case. If any row of an asset is not simply its next reading, all
rows of that asset in the call fall back to its AssetAligner.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from ocsvm_monitor.alignment.arrival_statistics import MIN_PAUSE_SECONDS
from ocsvm_monitor.alignment.asset_aligner import AssetAligner
from ocsvm_monitor.alignment.layout import Layout, find_layout
from ocsvm_monitor.alignment.reading_buffer import ReadingBlock
from ocsvm_monitor.alignment.registry import AlignerRegistry
from ocsvm_monitor.ingest.samples import Bools, Ints, Samples

# Smaller tables are processed faster row by row.
MIN_FAST_PATH_ROWS = 12

# Columns of _SlotTable._state. The last row's values start at _VALUES.
_ROW_COUNT, _TIME, _ARRIVAL, _MAX_STEP, _VALUES = range(5)
# Assets that are not on the fast path share this slot, whose NaNs fail every comparison.
_NO_SLOT = 0


def is_live(samples: Samples) -> bool:
    return not (samples.retained or samples.historical or samples.ended or samples.shared)


class FastPathResult(NamedTuple):
    block: ReadingBlock
    remaining_rows: Ints
    """Indices of the rows that need the slow path."""


class _SlotTable:
    """The state of the fast path's assets of one layout, one array row per asset."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.slots: dict[str, int] = {}
        self._state = np.full((1, _VALUES + len(layout.signals)), np.nan)
        self._free_slots: list[int] = []

    def add_asset(self, aligner: AssetAligner, max_step: float) -> int:
        if not self._free_slots:
            capacity = len(self._state)
            self._state = np.concatenate([self._state, self._state])
            self._free_slots += range(capacity, 2 * capacity)
        slot = self.slots[aligner.partial.asset] = self._free_slots.pop()
        self._state[slot, :_VALUES] = 0, aligner.clock.time, aligner.arrival_time, max_step
        return slot

    def remove_asset(self, aligner: AssetAligner) -> None:
        slot = self.slots.pop(aligner.partial.asset)
        self._free_slots.append(slot)
        row_count, time, arrival_time = self._state[slot, :_MAX_STEP].tolist()
        if row_count:
            aligner.sync_from_fast_path(
                int(row_count), time, arrival_time, self._state[slot, _VALUES:].tobytes()
            )

    def feed(self, table: Samples, slots: Ints) -> FastPathResult | None:
        """`slots` has an entry for each of the table's assets."""
        has_timestamp = ~np.isnan(table.time)
        time = np.where(has_timestamp, table.time, table.arrival)
        row_counts = np.bincount(table.asset, minlength=len(slots))
        order = table.asset.argsort(kind="stable")
        end_indices = row_counts.cumsum()

        previous_state = self._state.take(slots[table.asset], axis=0)
        if len(time) > len(slots):
            sorted_assets = table.asset[order]
            same_asset_indices = (sorted_assets[1:] == sorted_assets[:-1]).nonzero()[0]
            rows, previous_rows = order[same_asset_indices + 1], order[same_asset_indices]
            previous_state[rows, _TIME] = time[previous_rows]
            previous_state[rows, _ARRIVAL] = table.arrival[previous_rows]
        step, max_step = time - previous_state[:, _TIME], previous_state[:, _MAX_STEP]
        is_in_sequence = np.where(
            max_step < np.inf, has_timestamp & (step > 0), ~has_timestamp & (step >= 0)
        )
        is_in_sequence &= step <= max_step
        is_in_sequence &= table.arrival - previous_state[:, _ARRIVAL] <= MIN_PAUSE_SECONDS

        is_asset_accepted = row_counts > 0
        is_asset_accepted[table.asset[~is_in_sequence]] = False
        if not (accepted_count := np.count_nonzero(is_asset_accepted)):
            return None
        last_rows = order[end_indices[is_asset_accepted] - 1]
        new_state = previous_state.take(last_rows, axis=0)
        new_state[:, _ROW_COUNT] += row_counts[is_asset_accepted]
        new_state[:, _TIME], new_state[:, _ARRIVAL] = time[last_rows], table.arrival[last_rows]
        new_state[:, _VALUES:] = table.values.take(last_rows, axis=0)
        self._state[slots[is_asset_accepted]] = new_state

        block = ReadingBlock(
            self.layout, table.assets, table.labels, table.asset, time, table.values
        )
        if accepted_count == len(is_asset_accepted):
            return FastPathResult(block, last_rows[:0])
        is_row_accepted = is_asset_accepted[table.asset]
        return FastPathResult(
            _select_rows(block, is_asset_accepted, is_row_accepted),
            np.flatnonzero(~is_row_accepted),
        )


def _select_rows(block: ReadingBlock, asset_mask: Bools, row_mask: Bools) -> ReadingBlock:
    return block._replace(
        assets=list(compress(block.assets, asset_mask.tolist())),
        asset=(asset_mask.cumsum() - 1)[block.asset[row_mask]],
        time=block.time[row_mask],
        values=block.values[row_mask],
    )


class VectorizedFastPath:
    """The AssetAligner of an asset on the fast path is out of date: `release` it before use."""

    def __init__(self) -> None:
        self.slot_tables: dict[AssetAligner, _SlotTable] = {}
        self._by_layout: dict[Layout, _SlotTable] = {}

    def feed(
        self, tables: Sequence[Samples], registry: AlignerRegistry
    ) -> list[FastPathResult | None]:
        layouts = [
            self._find_eligible_layout(table, registry)
            if len(table.asset) >= MIN_FAST_PATH_ROWS
            else None
            for table in tables
        ]
        results: list[FastPathResult | None] = [None] * len(tables)
        if not any(layouts):
            return results
        groups_with_shared_samples = {table.group for table in tables if table.shared}
        table_counts = self._count_tables_per_asset(tables)
        for index, (table, layout) in enumerate(zip(tables, layouts, strict=True)):
            if layout is None or table.group in groups_with_shared_samples:
                continue
            slot_table = self._by_layout.get(layout) or _SlotTable(layout)
            slots = self._find_slots(slot_table, table.assets, registry.by_group[table.group])
            if counts := table_counts.get(table.group):
                slots[np.fromiter(map(counts.get, table.assets), np.intp) > 1] = _NO_SLOT
            if slot_table.slots:
                self._by_layout[layout] = slot_table
                results[index] = slot_table.feed(table, slots)
        return results

    def release(self, aligner: AssetAligner) -> None:
        slot_table = self.slot_tables.pop(aligner)
        slot_table.remove_asset(aligner)
        if not slot_table.slots:
            del self._by_layout[slot_table.layout]

    def clear(self) -> None:
        for aligner in list(self.slot_tables):
            self.release(aligner)

    @staticmethod
    def _find_eligible_layout(table: Samples, registry: AlignerRegistry) -> Layout | None:
        if not is_live(table) or registry.shared_signals[table.group].values:
            return None
        return find_layout(table.group, table.signals)

    @staticmethod
    def _count_tables_per_asset(tables: Sequence[Samples]) -> dict[str, Counter[str]]:
        """The number of tables that contain each asset, for the groups with several tables."""
        if len(tables) == 1:
            return {}
        sizes = Counter(table.group for table in tables)
        table_counts = {group: Counter[str]() for group, size in sizes.items() if size > 1}
        for table in tables:
            if table.group in table_counts:
                table_counts[table.group].update(table.assets)
        return table_counts

    def _find_slots(
        self, slot_table: _SlotTable, assets: Sequence[str], aligners: dict[str, AssetAligner]
    ) -> Ints:
        slots = np.fromiter(
            map(slot_table.slots.get, assets, repeat(_NO_SLOT)), np.intp, len(assets)
        )
        for index in (slots == _NO_SLOT).nonzero()[0].tolist():
            aligner = aligners.get(assets[index])
            if (
                aligner
                and aligner.partial.layout is slot_table.layout
                and (max_step := aligner.get_fast_path_max_step())
            ):
                slots[index] = slot_table.add_asset(aligner, max_step)
                self.slot_tables[aligner] = slot_table
        return slots
