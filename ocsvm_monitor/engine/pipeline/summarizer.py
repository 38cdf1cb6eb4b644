"""Replaces an asset's rows by one reading per cycle or window, ahead of the dispatcher."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from weakref import WeakSet

import msgspec
import numpy as np

from ocsvm_monitor.alignment.cycles.boundary import Boundary
from ocsvm_monitor.alignment.cycles.features import CycleModel
from ocsvm_monitor.alignment.cycles.recognition import CycleRecognizer
from ocsvm_monitor.alignment.cycles.segmenter import CycleReading, CycleSegmenter, RunningRange
from ocsvm_monitor.alignment.cycles.windows import WindowAggregator
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config import settings as config
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.isolation import ErrorIsolation
from ocsvm_monitor.engine.assets.registry import AssetRegistry
from ocsvm_monitor.engine.assets.slots import get_running_range
from ocsvm_monitor.engine.pipeline.dispatcher import Dispatcher
from ocsvm_monitor.engine.views import PARTS, SummarizedRows
from ocsvm_monitor.ingest.samples import Bools, Readings

type RowConsumer = CycleRecognizer | CycleSegmenter | WindowAggregator


@dataclass(slots=True)
class Stream:
    """`consumer` is valid while the asset has these settings and this cycle."""

    asset: Asset
    settings: config.Group
    cycle: CycleModel | None
    consumer: RowConsumer | None
    last_tag: int = -1
    recent_cycles: list[CycleReading] = field(default_factory=list)


class Summarizer:
    def __init__(
        self, registry: AssetRegistry, dispatcher: Dispatcher, isolation: ErrorIsolation
    ) -> None:
        self._isolation = isolation
        self._registry, self._dispatcher = registry, dispatcher
        self._recognizers: WeakSet[CycleRecognizer] = WeakSet()
        self._streams: dict[Asset, Stream] = {}
        self._blocks: list[Readings] = []
        self._readings: dict[tuple[str, tuple[str, ...]], list[tuple[Stream, CycleReading, int]]]
        self._readings = defaultdict(list)

    def feed_readings(self, blocks: Sequence[Readings], now: Timestamp) -> None:
        for block in blocks:
            if streams := self._find_streams(block, now):
                with np.errstate(all="ignore"):
                    self._consume_rows(block, streams, now)
            else:
                self._blocks.append(block)
        self._dispatch_readings(now)

    def close_windows(self, now: Timestamp, *, is_final: bool) -> None:
        """Those of assets that have gone silent or, if `is_final`, all. Drops unused streams."""
        for asset, stream in list(self._streams.items()):
            if asset.group.members.get(asset.asset) is not asset or not _is_candidate(asset):
                del self._streams[asset]
            elif isinstance(window := stream.consumer, WindowAggregator):
                is_silent = now.monotonic - asset.last_seen_monotonic > 2 * window.seconds
                if (is_final or is_silent) and (reading := window.close_window()):
                    self._add_reading(stream, reading, stream.last_tag)
        self._dispatch_readings(now)

    def find_cycle(self, asset: Asset, time: float) -> CycleReading | None:
        """The last one up to `time` among the cycles that the latest rows completed."""
        stream = self._streams.get(asset)
        cycles = stream.recent_cycles if stream and stream.cycle is asset.cycle else []
        return next((one for one in reversed(cycles) if one.time <= time), None)

    def _find_streams(self, block: Readings, now: Timestamp) -> dict[int, Stream]:
        """By index into `block.assets`, for those assets whose rows have a consumer."""
        group, streams = self._registry.groups.get(block.group), {}
        if group is None or not len(block.time) or not block.signals:
            return {}
        end = None
        for index, name in enumerate(block.assets):
            asset = group.members.get(name) or self._create_asset(block, name, now)
            if not _is_candidate(asset):
                continue
            stream = self._streams.get(asset)
            if (
                stream is None
                or stream.settings is not group.settings
                or stream.cycle is not asset.cycle
                or (stream.consumer and stream.consumer.signals != block.signals)
            ):
                stream = self._create_stream(asset, block.signals)
            if isinstance(stream.consumer, CycleRecognizer):
                end = end or float(block.time.max())
                if stream.consumer.resume_time <= end:
                    streams[index] = stream
            elif stream.consumer:
                streams[index] = stream
                asset.topic_labels = dict(block.labels.get(name, asset.topic_labels))
                if block.updates_last_seen:
                    asset.last_seen_monotonic = asset.last_seen_uptime = now.monotonic
        if streams and block.categories:
            group.add_categories(block.categories)
        return streams

    def _create_asset(self, block: Readings, name: str, now: Timestamp) -> Asset:
        registry, full_name = self._registry, str(AssetId(block.group, name))
        if registry.groups[block.group].settings.get_asset_settings(name).reading.is_summarized:
            return registry.add_asset(registry.create_asset(full_name, now))
        return self._dispatcher.prepare_asset(full_name, block, now)

    def _create_stream(self, asset: Asset, signals: tuple[str, ...]) -> Stream:
        settings, reading = asset.settings, asset.settings.reading
        # The mean of a category or of an angle is meaningless.
        is_numeric = [
            not settings.is_categorical(name) and asset.get_signal_settings(name).type != "angle"
            for name in signals
        ]
        if reading.cycle and (asset.cycle is None or asset.cycle.profile is None):
            boundary = Boundary(reading.cycle, reading.above)
            self._set_cycle(asset, CycleModel(boundary, tuple(compress(signals, is_numeric))))
        consumer: RowConsumer | None = None
        if asset.cycle:
            running, condition = settings.running, None
            if running and running.signal in signals:
                condition = RunningRange(signals.index(running.signal), *get_running_range(running))
            consumer = CycleSegmenter(asset.cycle, signals, condition)
        elif reading.aggregate and reading.every:
            controls = settings.get_control_signals()
            is_numeric = [
                is_number and name not in controls
                for is_number, name in zip(is_numeric, signals, strict=True)
            ]
            consumer = WindowAggregator(signals, is_numeric, reading.every, reading.aggregate)
        elif (
            reading.detect_cycles
            and not (reading.every or reading.trigger)
            and settings.detector.method == "fences"
        ):
            consumer = CycleRecognizer(signals, is_numeric, self._recognizers)
        self._streams[asset] = Stream(asset, asset.group.settings, asset.cycle, consumer)
        return self._streams[asset]

    def _consume_rows(self, block: Readings, streams: dict[int, Stream], now: Timestamp) -> None:
        has_stream = np.zeros(len(block.assets), bool)
        has_stream[list(streams)] = True
        selected = np.flatnonzero(has_stream[block.asset])
        table = np.column_stack((block.time[selected], block.values[selected]))
        table[np.isinf(table)] = np.nan
        tags = np.full(len(block.time), -1) if block.tag is None else block.tag
        is_pending, consumed = np.ones(len(block.time), bool), []
        cycles: dict[int, list[CycleReading]] = defaultdict(list)
        for position, index, tag, row in zip(
            selected.tolist(),
            block.asset[selected].tolist(),
            tags[selected].tolist(),
            map(np.ndarray.tolist, table),
            strict=True,
        ):
            stream = streams[index]
            if (consumer := stream.consumer) is None:
                continue
            if not isinstance(consumer, CycleRecognizer):
                consumed.append(position)
            try:
                result = consumer.add_row(row)
            except Exception:
                stream.consumer = None
                with self._isolation.catch_errors(stream.asset):
                    raise
                continue
            if isinstance(result, CycleModel):
                is_earlier = is_pending & (np.arange(len(is_pending)) <= position)
                is_pending[: position + 1] = is_earlier[consumed] = False
                self._blocks.append(_select_rows(block, is_earlier))
                streams[index] = self._adopt_cycle(stream, result, block.signals, now)
            elif result:
                self._add_reading(stream, result, stream.last_tag)
                if result.curves is not None:
                    cycles[index].append(result)
            stream.last_tag = tag
        for index, recent in cycles.items():
            streams[index].recent_cycles = recent
        is_pending[consumed] = False
        self._blocks.append(block if is_pending.all() else _select_rows(block, is_pending))
        if block.tag is not None:
            self._report_rows(block, streams, np.array(consumed, np.intp), tags)

    def _report_rows(
        self, block: Readings, streams: dict[int, Stream], rows: np.ndarray, tags: np.ndarray
    ) -> None:
        rows = rows[block.asset[rows].argsort(kind="stable")]
        for part in np.split(rows, np.flatnonzero(np.diff(block.asset[rows])) + 1):
            if len(part) and (asset := streams[block.asset[part[0]]].asset).cycle:
                summarized = SummarizedRows(asset.name, block.time[part], tags[part])
                self._registry.events.output.summarized_rows.append(summarized)

    def _adopt_cycle(
        self, stream: Stream, model: CycleModel, signals: tuple[str, ...], now: Timestamp
    ) -> Stream:
        """Starts the baseline again, unless the rows so far have already finished it."""
        asset, registry = stream.asset, self._registry
        self._dispatch_readings(now)
        self._dispatcher.flush_deferred(now)
        if any(
            one.model_state.model or one.model_state.is_outdated or one.job_id is not None
            for one in asset.mode_states.values()
        ):
            stream.consumer = None
            return stream
        registry.get_table(asset).flush_training_data(asset)
        seconds = float(asset.mode_state.training_data.progress.running_seconds)
        with registry.detach_asset(asset):
            registry.reset_learning(asset, now)
            asset.cycle = msgspec.structs.replace(model, skipped_seconds=seconds)
        registry.events.mark_changed(asset, *PARTS)
        registry.events.add_notice(asset, f"it repeats a cycle, so it has {model.describe()}")
        return self._create_stream(asset, signals)

    def _set_cycle(self, asset: Asset, model: CycleModel) -> None:
        asset.cycle = model
        table = self._registry.get_table(asset)
        table.flush_training_data(asset)
        table.refresh_slot(asset)
        self._registry.events.mark_changed(asset, "model", "baseline")

    def _add_reading(self, stream: Stream, reading: CycleReading, tag: int) -> None:
        consumer = stream.consumer
        if isinstance(consumer, CycleSegmenter) and consumer.model is not stream.cycle:
            stream.cycle = consumer.model
            self._set_cycle(stream.asset, consumer.model)
        self._readings[stream.asset.group.name, reading.signals].append((stream, reading, tag))

    def _dispatch_readings(self, now: Timestamp) -> None:
        blocks, self._blocks = self._blocks, []
        # An asset's signals only grow, so the narrower readings are its earlier ones.
        for group, signals in sorted(self._readings, key=lambda key: len(key[1])):
            streams, readings, tags = zip(*self._readings.pop((group, signals)), strict=True)
            indices: dict[str, int] = {}
            assets = [indices.setdefault(one.asset.asset, len(indices)) for one in streams]
            blocks.append(
                Readings(
                    group,
                    readings[0].signals,
                    list(indices),
                    np.array(assets),
                    np.array([one.time for one in readings]),
                    np.array([one.values for one in readings]),
                    tag=np.array(tags),
                    updates_last_seen=False,
                )
            )
        self._dispatcher.feed_readings(blocks, now)


def _is_candidate(asset: Asset) -> bool:
    """Whether its rows are summarized, or it is learning and may yet turn out to be cyclic."""
    return bool(
        asset.cycle
        or asset.mode_state.model_state.model is None
        or asset.settings.reading.is_summarized
    )


def _select_rows(block: Readings, mask: Bools) -> Readings:
    indices, asset = np.unique(block.asset[mask], return_inverse=True)
    return replace(
        block,
        assets=[block.assets[index] for index in indices.tolist()],
        asset=asset,
        time=block.time[mask],
        values=block.values[mask],
        held=None if block.held is None else block.held[mask],
        tag=None if block.tag is None else block.tag[mask],
    )
