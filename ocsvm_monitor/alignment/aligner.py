"""The interface of the alignment package: converts tables of samples to tables of readings."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import repeat
from operator import itemgetter

import numpy as np

from ocsvm_monitor.alignment.arrival_statistics import MIN_STALE_TIMEOUT_SECONDS
from ocsvm_monitor.alignment.asset_aligner import AssetAligner
from ocsvm_monitor.alignment.fast_path import VectorizedFastPath, is_live
from ocsvm_monitor.alignment.host_clock import HostClock
from ocsvm_monitor.alignment.layout import ColumnMapping, Layout
from ocsvm_monitor.alignment.reading_buffer import CompletedReading, ReadingBlock, build_blocks
from ocsvm_monitor.alignment.registry import AlignerRegistry
from ocsvm_monitor.alignment.timer_queue import TimerQueue
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.ingest.samples import Ints, Readings, Samples

DROP_REASONS = ("late", "repeat", "retained", "historical", "too_many_assets", "too_many_signals")

# Per group. Held values need the text of categories from earlier messages.
MAX_CACHED_CATEGORIES = 1024
SHORT_WAIT_EXPIRY_SECONDS = 10.0


class _TableContext:
    """A table of samples, with the lookups that its rows share."""

    __slots__ = ("aligners", "is_live", "mappings", "samples")

    def __init__(self, samples: Samples, aligners: dict[str, AssetAligner]) -> None:
        self.samples = samples
        self.aligners = aligners
        self.mappings: dict[Layout, ColumnMapping] = {}
        self.is_live = is_live(samples)


type _Row = tuple[int, _TableContext, int, float, float, bytes]
"""Arrival order, table, asset index, timestamp, arrival time and float64 values."""


class Aligner:
    def __init__(self, settings: Settings) -> None:
        self.host_clock = HostClock()
        # The wall time at which the broker connection was last opened or lost.
        self.connection_time = -math.inf
        self._wrong_clock_assets: set[str] = set()
        self._completed: list[CompletedReading] = []
        self._fast_path = VectorizedFastPath()
        self._registry = AlignerRegistry(settings, self._completed)
        self._timers = TimerQueue()
        self._categories: defaultdict[str, dict[float, str]] = defaultdict(dict)
        self._drops: Counter[tuple[str, str]] = Counter()
        self._seen_assets: set[str] = set()
        self._disconnected_assets: set[str] = set()

    def configure(self, settings: Settings) -> None:
        self._fast_path.clear()
        self._registry.configure(settings)

    def feed(self, samples: Sequence[Samples], now: Timestamp) -> list[Readings]:
        """Call on every loop iteration, even with no samples: timeouts also complete readings."""
        rows: list[_Row] = []
        blocks = []
        self.host_clock.update(now)
        tables = [
            self.host_clock.correct_arrival_times(table, now)
            for table in samples
            if table.group in self._registry.settings.groups
        ]
        for table, result in zip(tables, self._fast_path.feed(tables, self._registry), strict=True):
            if table.categories:
                self._cache_categories(table)
            if result is None:
                rows += self._split_rows(table)
                continue
            blocks.append(result.block)
            if len(result.remaining_rows):
                rows += self._split_rows(table, result.remaining_rows)
        rows.sort(key=itemgetter(0))
        for aligner in self._process_rows(rows):
            self._seen_assets.add(aligner.name)
            self._timers.schedule(aligner, now.monotonic)
        self._timers.expire_due(now.monotonic)
        return self._emit_readings(blocks)

    def flush(self, now: Timestamp) -> list[Readings]:
        """Complete every partial reading."""
        for aligner in self._registry:
            aligner.completion.flush()
            self._timers.schedule(aligner, now.monotonic)
        return self._emit_readings([])

    def has_recent_short_wait(self, now: Timestamp) -> bool:
        """Whether a reading recently waited COALESCE_WINDOW_SECONDS for more samples.

        Such a reading is completed one loop iteration after its samples arrive.
        """
        return now.monotonic - self._timers.last_short_wait_time < SHORT_WAIT_EXPIRY_SECONDS

    def take_drops(self) -> dict[tuple[str, str], int]:
        """Counts of the rows dropped since the last call, by group and drop reason."""
        drops, self._drops = self._drops, Counter()
        return dict(drops)

    def take_seen_assets(self) -> Collection[str]:
        """The assets that sent a new live sample since the last call.

        Excludes fast path rows, whose readings are themselves marked as a sign of life.
        """
        names, self._seen_assets = self._seen_assets, set()
        return names

    def take_disconnected_assets(self) -> Collection[str]:
        """The assets whose publisher disconnected since the last call and has not reconnected."""
        names, self._disconnected_assets = self._disconnected_assets, set()
        return names

    def take_wrong_clock_assets(self) -> Collection[str]:
        """The assets whose timestamps were found to have a wrong rate since the last call."""
        names, self._wrong_clock_assets = self._wrong_clock_assets, set()
        return names

    def get_value_ages(self, name: str) -> dict[str, float]:
        """Per signal, the seconds from its last sample to the asset's last reading."""
        if (aligner := self._registry.by_name.get(name)) is None:
            return {}
        partial = aligner.partial
        return {
            signal: partial.dropout.get_value_age(column)
            for column, signal in enumerate(partial.layout.signals)
        }

    def get_stale_timeout(self, name: str) -> float | None:
        """Seconds without messages after which the asset is stale; None if it is aperiodic."""
        aligner = self._registry.by_name.get(name)
        if aligner is None:
            return None
        # The fast path accepts no row after a pause, so a minimal timeout is still correct and the
        # asset need not be released.
        if (
            aligner in self._fast_path.slot_tables
            and aligner.get_stale_timeout() != MIN_STALE_TIMEOUT_SECONDS
        ):
            self._fast_path.release(aligner)
        return aligner.get_stale_timeout(self.connection_time)

    def dump(self, name: str) -> bytes:
        aligner = self._release_asset_aligner(name)
        return aligner.dump() if aligner else b""

    def load(self, name: str, data: bytes) -> None:
        """Raises InputError on bytes that `dump` did not write."""
        self.remove_asset(name)
        group, asset = AssetId.parse(name)
        if group in self._registry.settings.groups:
            aligner = self._registry.add(group, asset)
            if data:
                aligner.load(data)

    def remove_asset(self, name: str) -> None:
        if aligner := self._release_asset_aligner(name):
            self._registry.remove(aligner)
        self._seen_assets.discard(name)
        self._disconnected_assets.discard(name)

    def _release_asset_aligner(self, name: str) -> AssetAligner | None:
        aligner = self._registry.by_name.get(name)
        if aligner and aligner in self._fast_path.slot_tables:
            self._fast_path.release(aligner)
        return aligner

    def _cache_categories(self, table: Samples) -> None:
        cached = self._categories[table.group]
        if not table.categories.keys() <= cached.keys():
            # Copy on write: emitted readings still refer to the old dict.
            recent = list(cached.items())[-MAX_CACHED_CATEGORIES:]
            self._categories[table.group] = dict(recent) | dict(table.categories)

    def _split_rows(self, samples: Samples, row_indices: Ints | None = None) -> Iterable[_Row]:
        if not (samples.signals or samples.ended):
            return ()
        selection = slice(None) if row_indices is None else row_indices
        data = samples.values[selection].astype(np.float64, copy=False).tobytes()
        size = 8 * len(samples.signals)
        return zip(
            samples.order[selection].tolist(),
            repeat(_TableContext(samples, self._registry.by_group[samples.group])),
            samples.asset[selection].tolist(),
            samples.time[selection].tolist(),
            samples.arrival[selection].tolist(),
            [data[i : i + size] for i in range(0, len(data), size)] if size else repeat(b""),
        )

    def _process_rows(self, rows: list[_Row]) -> Collection[AssetAligner]:
        """Returns the asset aligners that accepted a row and did not disconnect afterwards."""
        updated: dict[AssetAligner, None] = {}
        fast_path_assets = self._fast_path.slot_tables
        for _, context, index, timestamp, arrival_time, row in rows:
            samples = context.samples
            asset = samples.assets[index]
            aligner = context.aligners.get(asset)
            if aligner and aligner in fast_path_assets:
                self._fast_path.release(aligner)
            if not context.is_live:
                self._process_non_live_row(context, asset, row)
                if samples.ended and aligner:
                    updated.pop(aligner, None)
                continue
            mapping = context.mappings.get(aligner.partial.layout) if aligner else None
            if aligner is None or mapping is None:
                if not (admitted := self._admit_row(context, asset, row)):
                    continue
                aligner, mapping, row = admitted
            if samples.labels:
                aligner.partial.labels = samples.labels.get(asset) or aligner.partial.labels
            if samples.on_change:
                aligner.has_death_notification = True
                aligner.partial.dropout.on_change_mask |= mapping.mask
            had_wrong_rate = aligner.clock.has_wrong_rate
            drop_reason = aligner.add_row(mapping, timestamp, arrival_time, row)
            if aligner.clock.has_wrong_rate and not had_wrong_rate:
                self._wrong_clock_assets.add(aligner.name)
            if drop_reason:
                self._drops[samples.group, drop_reason] += 1
            else:
                updated[aligner] = None
                if self._registry.retained_only_assets:
                    self._registry.retained_only_assets.pop(aligner, None)
        self._disconnected_assets.difference_update(
            aligner.name for aligner in updated if self._disconnected_assets
        )
        return updated

    def _process_non_live_row(self, context: _TableContext, asset: str, row: bytes) -> None:
        samples = context.samples
        if samples.historical:
            self._drops[samples.group, "historical"] += 1
        elif samples.shared:
            shared_signals = self._registry.shared_signals[samples.group]
            for signal, value in zip(samples.signals, np.frombuffer(row).tolist(), strict=True):
                shared_signals.set_value(signal, value, is_retained=samples.retained)
        elif samples.ended:
            if not samples.retained and (aligner := context.aligners.get(asset)):
                aligner.disconnect()
                self._timers.schedule(aligner, 0.0)
                self._seen_assets.discard(aligner.name)
                self._disconnected_assets.add(aligner.name)
        elif len(samples.signals) > 1 and not self._registry.is_fragmented[samples.group]:
            # The next live message will supersede all values of a retained object.
            self._drops[samples.group, "retained"] += 1
        elif admitted := self._admit_row(context, asset, row):
            aligner, mapping, row = admitted
            if not aligner.add_retained_row(mapping, row):
                self._drops[samples.group, "retained"] += 1

    def _admit_row(
        self, context: _TableContext, asset: str, row: bytes
    ) -> tuple[AssetAligner, ColumnMapping, bytes] | None:
        """Register a new asset and its new signals, within the configured limits."""
        group, signals = context.samples.group, context.samples.signals
        aligner = context.aligners.get(asset) or self._registry.admit(
            group, asset, is_live=context.is_live
        )
        if aligner is None:
            self._drops[group, "too_many_assets"] += 1
            return None
        partial = aligner.partial
        mapping = partial.layout.map_signals(signals)
        if mapping is None:
            new_signals = tuple(
                signal for signal in signals if signal not in partial.layout.column_by_signal
            )
            max_signals = self._registry.settings.limits.signals_per_asset
            free_column_count = max_signals - len(partial.values)
            if free_column_count > 0:
                partial.widen(new_signals[:free_column_count])
            mapping = partial.layout.map_signals(signals)
        if mapping:
            context.mappings[partial.layout] = mapping
            return aligner, mapping, row
        # Keep the values of the signals that the asset already has.
        self._drops[group, "too_many_signals"] += 1
        columns = partial.layout.column_by_signal
        kept_indices = [index for index, signal in enumerate(signals) if signal in columns]
        mapping = partial.layout.map_signals(tuple(signals[index] for index in kept_indices))
        if not (kept_indices and mapping):
            return None
        return aligner, mapping, np.frombuffer(row)[kept_indices].tobytes()

    def _emit_readings(self, fast_path_blocks: list[ReadingBlock]) -> list[Readings]:
        completed = build_blocks(self._completed)
        self._completed.clear()
        return [
            block.to_readings(self._categories[block.layout.group], sign_of_life=is_sign_of_life)
            for blocks, is_sign_of_life in ((fast_path_blocks, True), (completed, False))
            for block in blocks
        ]
