"""Routes readings to their tables, and splits batches at each fit, mode change or anomaly."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.engine.alarms import hold
from ocsvm_monitor.engine.assets.asset import Asset, ReadingBatch
from ocsvm_monitor.engine.assets.columns import pad_columns, split_by_signal_count
from ocsvm_monitor.engine.assets.isolation import ErrorIsolation
from ocsvm_monitor.engine.assets.registry import AssetRegistry
from ocsvm_monitor.engine.assets.table import AssetTable
from ocsvm_monitor.engine.baseline import operating_time
from ocsvm_monitor.engine.baseline.operating_time import RowTiming
from ocsvm_monitor.engine.persistence import model_state
from ocsvm_monitor.engine.pipeline import batch_processor, scored_batch
from ocsvm_monitor.engine.pipeline.batcher import ReadingBatcher
from ocsvm_monitor.engine.pipeline.scored_batch import ScoredBatch
from ocsvm_monitor.engine.training import scheduler
from ocsvm_monitor.engine.training.job import FitResult, run_fit
from ocsvm_monitor.engine.training.pending_readings import create_records
from ocsvm_monitor.engine.training.scheduler import FitScheduler
from ocsvm_monitor.ingest.samples import Readings
from ocsvm_monitor.numerics.segments import Array, Segments

MAX_PASS_VALUES = 2**15  # so that the arrays of one pass fit in the CPU cache


class Dispatcher:
    def __init__(
        self,
        registry: AssetRegistry,
        fit_scheduler: FitScheduler,
        isolation: ErrorIsolation,
        *,
        inline_fits: bool,
        defer_scoring: bool,
    ) -> None:
        self._isolation = isolation
        self._registry, self._scheduler, self._has_inline_fits = (
            registry,
            fit_scheduler,
            inline_fits,
        )
        self._batcher = ReadingBatcher(defer_scoring=defer_scoring)

    def feed_readings(self, blocks: Sequence[Readings], now: Timestamp) -> None:
        seen: set[Asset] = set()
        for block in blocks:
            group = self._registry.groups.get(block.group)
            if group is None or not len(block.time) or not block.signals:
                continue
            members = list(map(group.members.get, block.assets))
            assets = [asset for asset in members if asset and asset.layout is block.signals]
            if len(assets) < len(members):
                # New signals may move an asset to another table, so flush its earlier rows.
                signals = set(block.signals)
                moving = [
                    member for member in members if member and not signals.issubset(member.signals)
                ]
                if moving and (self._batcher.has_deferred_readings or not seen.isdisjoint(moving)):
                    self.flush_deferred(now)
                assets = [
                    self.prepare_asset(str(AssetId(group.name, name)), block, now)
                    for name in block.assets
                ]
            if len(blocks) > 1:
                seen.update(assets)
            if block.categories:
                group.add_categories(block.categories)
            if block.updates_last_seen:
                for asset in assets:
                    asset.last_seen_monotonic = asset.last_seen_uptime = now.monotonic
            self._route_readings(block, assets)
        if self._batcher.is_due(now.monotonic):
            self.flush_deferred(now)

    def flush_deferred(self, now: Timestamp) -> None:
        """Processes the readings that the batcher has deferred."""
        for table, parts in self._batcher.take_batches():
            self._process_readings(table, _sort_by_slot(ReadingBatch.concatenate(parts)), now)

    def install_fit(self, result: FitResult, now: Timestamp) -> None:
        with np.errstate(all="ignore"):
            asset = self._scheduler.install_result(result, now)
        if asset is None:
            return
        for mode_state in asset.mode_states.values():
            model_state.encode_previous_model(mode_state.model_state)
        if hold.pin_deviations(asset):
            self._registry.get_table(asset).refresh_slot(asset)
        # Another mode's refit may finish while the current mode's first fit is pending.
        if asset.mode_state.job_id is None:
            self._process_pending_readings(asset, now)

    def run_inline_fits(self, now: Timestamp) -> None:
        while self._has_inline_fits and (request := self._scheduler.take_request()):
            self.install_fit(run_fit(request), now)

    def request_pending_fit(self, asset: Asset, now: Timestamp) -> None:
        """Schedules a fit if the current mode has finished learning but has no usable model."""
        mode_state = asset.mode_state
        if (
            mode_state.model_state.is_outdated
            and mode_state.job_id is None
            and not mode_state.model_state.failure
        ):
            self._scheduler.schedule_fit(asset)
            self.run_inline_fits(now)

    def refit_if_outdated(self, asset: Asset, now: Timestamp) -> None:
        """Schedules a fit if the current mode's model is lost or has outdated settings."""
        self.request_pending_fit(asset, now)
        mode_state = asset.mode_state
        # A model whose baseline is lost cannot be refitted.
        if (
            mode_state.model is None
            or mode_state.job_id is not None
            or mode_state.model_state.progress_at_fit is None
        ):
            return
        if mode_state.model.config_fingerprint != scheduler.create_config(asset).get_fingerprint():
            self._scheduler.schedule_fit(asset)
            self.run_inline_fits(now)

    def drain_asset(self, asset: Asset, now: Timestamp) -> None:
        """Processes all queued readings of `asset`, even if they make another first fit due."""
        self.flush_deferred(now)
        while asset.pending_readings is not None:
            self._process_pending_readings(asset, now)

    def _process_pending_readings(self, asset: Asset, now: Timestamp) -> None:
        """Processes the readings that were queued for a fit."""
        pending, asset.pending_readings = asset.pending_readings, None
        table, signal_count = self._registry.get_table(asset), len(asset.signals)
        table.rules.is_awaiting_fit[asset.slot] = False
        parts = [ReadingBatch(np.full(len(part[0]), asset.slot), *part) for part in pending or ()]
        if parts:
            readings = ReadingBatch.concatenate(
                [pad_columns(part, None, signal_count, table.width) for part in parts]
            )
            self._process_readings(table, readings, now)

    def prepare_asset(self, name: str, block: Readings, now: Timestamp) -> Asset:
        registry, asset = self._registry, self._registry.assets.get(name)
        if asset is None:
            asset = registry.create_asset(name, now)
            asset.signals, asset.last_seen_monotonic = block.signals, now.monotonic
            asset.mode_state.extend_columns(len(block.signals))
            registry.add_asset(asset)
        if asset.layout is not block.signals:
            registry.apply_layout(asset, block.signals)
            asset.topic_labels = dict(block.labels.get(asset.asset, asset.topic_labels))
        return asset

    def _route_readings(self, block: Readings, assets: list[Asset]) -> None:
        slot = np.fromiter([asset.slot for asset in assets], np.intp, len(assets))[block.asset]
        tag = np.full(len(slot), -1) if block.tag is None else block.tag
        values = block.values
        if np.count_nonzero(np.isinf(values)):
            values = np.where(np.isinf(values), np.nan, values)
        readings = ReadingBatch(slot, block.time, values, block.held, tag)
        tables, width = self._registry.tables, assets[0].table_width
        if not [asset for asset in assets if asset.columns or asset.table_width != width]:
            self._batcher.add_readings(
                tables[width], pad_columns(readings, None, len(block.signals), width)
            )
            return
        routes: dict[tuple[int, int], int] = {}
        keys = [(len(asset.signals), asset.table_width) for asset in assets]
        route = np.array([routes.setdefault(key, len(routes)) for key in keys])[block.asset]
        identity = tuple(range(len(block.signals)))
        target_columns = np.array([asset.columns or identity for asset in assets])[block.asset]
        for (signal_count, width), route_index in routes.items():
            is_on_route = route == route_index
            part = pad_columns(
                readings.select_rows(is_on_route), target_columns[is_on_route], signal_count, width
            )
            self._batcher.add_readings(tables[width], part)

    def _process_readings(self, table: AssetTable, readings: ReadingBatch, now: Timestamp) -> None:
        max_row_count = max(64, MAX_PASS_VALUES // table.width)
        with np.errstate(all="ignore"):
            for start in range(0, len(readings.slot), max_row_count):
                remaining: ReadingBatch | None = readings.select_rows(
                    slice(start, start + max_row_count)
                )
                while remaining and len(
                    (remaining := self._queue_pending_rows(table, remaining, now)).slot
                ):
                    remaining = self._isolation.run_pass(
                        table, remaining, partial(self._run_pass, now=now)
                    )

    def _queue_pending_rows(
        self, table: AssetTable, readings: ReadingBatch, now: Timestamp
    ) -> ReadingBatch:
        """Queues the rows of assets that await a first fit, and returns the other rows."""
        is_waiting = table.rules.is_awaiting_fit[readings.slot]
        if not np.count_nonzero(is_waiting):
            return readings
        pending = readings.select_rows(is_waiting)
        rows = Segments.from_keys(pending.slot)
        records = create_records(pending.time, pending.tag, pending.values, pending.held)
        for segment, slot in enumerate(pending.slot[rows.first].tolist()):
            asset = table.get_asset(slot)
            assert asset.pending_readings is not None
            asset.pending_readings.append_records(
                records[rows.get_slice(segment)], len(asset.signals), table.width
            )
            if asset.pending_readings.is_full:
                self._process_pending_readings(asset, now)
        return readings.select_rows(~is_waiting)

    def _run_pass(
        self, table: AssetTable, readings: ReadingBatch, now: Timestamp
    ) -> ReadingBatch | None:
        """Processes each asset's rows up to its next boundary, and returns the remaining rows."""
        rows = Segments.from_keys(readings.slot)
        slots = readings.slot[rows.first]
        is_boundary, condition = np.zeros(rows.size, bool), None
        if table.has_running_or_mode:
            is_boundary, condition = (
                self._apply_mode_changes(table, readings, rows, now),
                table.running_condition.take(slots),
            )
            if np.count_nonzero(table.rules.is_awaiting_fit[slots]):
                return readings  # a mode that was just entered waits for its fit
        timing, progress = table.timing.take(slots), table.progress.take(slots)
        row_timing = operating_time.advance_time(
            rows, readings.time, readings.values, condition, timing, progress
        )
        target = table.fit_target.take(slots)
        is_any_due = (
            operating_time.compute_completion(row_timing.progress.take(rows.last), target) >= 1
        ).any()
        if is_any_due:
            is_due = (
                operating_time.compute_completion(
                    row_timing.progress, target.take(rows.segment_of_row)
                )
                >= 1
            )
            is_boundary |= rows.shift_rows(is_due, np.zeros(len(slots), bool))
        remaining = []
        while True:
            if np.count_nonzero(is_boundary):
                is_remaining = (
                    rows.accumulate_sum(is_boundary.astype(np.intp), np.zeros(len(slots), np.intp))
                    > 0
                )
                remaining.append(readings.select_rows(is_remaining))
                readings, row_timing = (
                    readings.select_rows(~is_remaining),
                    row_timing.select_rows(np.flatnonzero(~is_remaining)),
                )
                rows = Segments.from_keys(readings.slot)
            batch = scored_batch.score_readings(table, readings, rows, row_timing)
            is_boundary = rows.shift_rows(batch.is_change, np.zeros(len(slots), bool))
            if not np.count_nonzero(is_boundary):
                break
        self._commit_batch(table, readings, row_timing, batch, now)
        if is_any_due:
            for slot in slots[
                operating_time.compute_completion(table.progress.take(slots), target) >= 1
            ].tolist():
                self._scheduler.schedule_fit(table.get_asset(slot))
            self.run_inline_fits(now)
        return _sort_by_slot(ReadingBatch.concatenate(remaining[::-1])) if remaining else None

    def _commit_batch(
        self,
        table: AssetTable,
        readings: ReadingBatch,
        row_timing: RowTiming,
        batch: ScoredBatch,
        now: Timestamp,
    ) -> None:
        events, rows, slots = self._registry.events, batch.rows, batch.slots
        hold.hold_sensor_faults(table, batch)
        batch_processor.commit_batch(table, readings, row_timing, batch, events, now.monotonic)
        signal_counts = table.rules.signal_count[slots]
        if signal_counts.min() < table.width:
            events.output.scores[-1:] = split_by_signal_count(
                events.output.scores[-1], signal_counts, rows
            )

    def _apply_mode_changes(
        self, table: AssetTable, readings: ReadingBatch, rows: Segments, now: Timestamp
    ) -> Array:
        """Applies a mode change in each asset's first row, and returns a mask of later changes."""
        column = table.rules.mode_column[readings.slot]
        codes = np.where(column >= 0, readings.values[rows.index, column], np.nan)
        has_mode = ~np.isnan(codes)
        for row in rows.first[
            (has_mode & (codes != table.rules.mode_code[readings.slot]))[rows.first]
        ]:
            asset = table.get_asset(readings.slot[row])
            self._registry.switch_mode(asset, float(codes[row]))
            if not asset.mode_state.model_state.failure:
                self.refit_if_outdated(asset, now)
        return np.asarray(has_mode & (codes != table.rules.mode_code[readings.slot]))


def _sort_by_slot(readings: ReadingBatch) -> ReadingBatch:
    if np.count_nonzero(readings.slot[1:] < readings.slot[:-1]):
        return readings.select_rows(readings.slot.argsort(kind="stable"))
    return readings
