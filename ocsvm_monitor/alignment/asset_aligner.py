"""Aligns one asset's samples, using its device clock, partial reading and completion policy."""

import math
from array import array

import msgspec

from ocsvm_monitor.alignment.arrival_statistics import (
    APERIODIC_TIMEOUT_SECONDS,
    MIN_PAUSE_SECONDS,
    MISSED_DEATH_TIMEOUT_SECONDS,
    STALE_TIMEOUT_FACTOR,
    CadenceEstimator,
    PauseHistory,
)
from ocsvm_monitor.alignment.completion import (
    CompletionPolicy,
    IntervalCompletion,
    RoundCompletion,
    TriggerCompletion,
)
from ocsvm_monitor.alignment.device_clock import MAX_TIMESTAMP_SECONDS, DeviceClock
from ocsvm_monitor.alignment.layout import ColumnMapping
from ocsvm_monitor.alignment.partial_reading import PartialReading
from ocsvm_monitor.alignment.sequence import DropReason, SequenceFilter
from ocsvm_monitor.alignment.signal_gaps import MIN_SAMPLE_COUNT, DropoutDetector
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.config.settings import Asset
from ocsvm_monitor.errors import InputError


class _StoredState(msgspec.Struct, array_like=True):
    """Stored by field position, as are its nested structs: do not reorder their fields."""

    signals: tuple[str, ...]
    values: list[float]
    timestamps: list[float]
    arrival_time: float
    completed_time: float
    full_row_count: int
    clock: DeviceClock
    pauses: PauseHistory
    # JSON, because masks can exceed MessagePack's 64-bit integers.
    masks: bytes
    dropout: DropoutDetector
    period_seconds: float


_MASK_FIELDS = (
    "absent_mask",
    "dropout_mask",
    "on_change_mask",
    "unchanged_once_mask",
    "polled_mask",
)


class AssetAligner:
    __slots__ = (
        "_is_fragmented",
        "_pauses",
        "_received_mask",
        "_settings",
        "_stale_timeout_cache",
        "arrival_time",
        "clock",
        "completion",
        "deadline",
        "full_row_count",
        "has_death_notification",
        "name",
        "partial",
        "queued_deadline",
        "sequence_filter",
    )

    def __init__(self, partial: PartialReading, settings: Asset, *, is_fragmented: bool) -> None:
        self.name = str(AssetId(partial.layout.group, partial.asset))
        self.partial = partial
        self.clock = DeviceClock()
        self.sequence_filter = SequenceFilter()
        self.arrival_time = -math.inf
        # Consecutive rows that contained every signal.
        self.full_row_count = 0
        # The protocol reports when the publisher disconnects (a Sparkplug death).
        self.has_death_notification = False
        # When the completion policy expires, and the deadline of this asset's TimerQueue entry.
        self.deadline = self.queued_deadline = math.inf
        self._received_mask = 0
        self._pauses = PauseHistory()
        self._stale_timeout_cache: tuple[tuple[float, int], float | None] = (
            (self.arrival_time, 0),
            None,
        )
        self._settings, self._is_fragmented = settings, is_fragmented
        self.completion = self._create_completion_policy()
        self.configure(settings, is_fragmented=is_fragmented)

    def configure(self, settings: Asset, *, is_fragmented: bool) -> None:
        has_changed = (
            settings.reading != self._settings.reading or is_fragmented != self._is_fragmented
        )
        self._settings, self._is_fragmented = settings, is_fragmented
        if has_changed:
            self.completion.flush()
            self.completion = self._create_completion_policy()
            self.deadline = math.inf
        sections = (settings.running, settings.mode)
        self.partial.state_signals = tuple(
            section.signal for section in sections if section and section.signal
        )
        self.partial.widen(())

    def add_row(
        self, mapping: ColumnMapping, timestamp: float, arrival_time: float, row: bytes
    ) -> DropReason | None:
        """Add a live row, or return why it is dropped. `timestamp` is NaN if the row has none."""
        partial = self.partial
        has_timestamp = abs(timestamp) < MAX_TIMESTAMP_SECONDS and self.clock.check_rate(
            timestamp, arrival_time
        )
        if has_timestamp:
            if len(self.sequence_filter.timestamps) < len(partial.values):
                self.sequence_filter.widen(len(partial.values))
            drop_reason = self.sequence_filter.filter_row(
                self.clock, mapping, timestamp, arrival_time, row
            )
            if drop_reason == "late" and self.has_death_notification:
                # The protocol guarantees the order and will not resend this value.
                has_timestamp = False
            elif drop_reason:
                if drop_reason == "repeat" and not mapping.is_identity:
                    partial.repeated_mask |= mapping.mask
                return drop_reason
        if MIN_PAUSE_SECONDS < arrival_time - self.arrival_time < math.inf:
            self._pauses.record_pause(self.arrival_time, arrival_time)
            if self.has_death_notification and not math.isnan(partial.values[mapping.columns[0]]):
                self._pauses.max_idle_seconds = max(
                    self._pauses.max_idle_seconds, arrival_time - self.arrival_time
                )
        self.arrival_time = arrival_time
        self._received_mask |= mapping.mask
        if mapping.mask | partial.shared_mask == partial.layout.mask:
            self.full_row_count += 1
            # An object that always has all its keys is polled, not reported by exception.
            if self.full_row_count == MIN_SAMPLE_COUNT and not self._is_fragmented:
                partial.dropout.polled_mask |= mapping.mask
        else:
            self.full_row_count = 0
        time = self.clock.assign_time(timestamp if has_timestamp else math.nan, arrival_time)
        self.completion.add_row(mapping, time, row, arrival_time, has_timestamp)
        return None

    def get_fast_path_max_step(self) -> float | None:
        """The longest time step for which a full row becomes the next reading unchanged.

        Infinite if rows have no timestamps. None if the asset cannot use the fast path.
        """
        partial, clock, timeline = self.partial, self.clock, self.clock.timeline
        if (
            self.full_row_count < MIN_SAMPLE_COUNT
            or not isinstance(self.completion, RoundCompletion)
            or partial.fresh_mask | partial.dropout.absent_mask
            or not self.sequence_filter.is_in_order
            or clock.time != partial.completed_time
        ):
            return None
        if timeline is None:
            return math.inf if clock.time == self.arrival_time else None
        is_unshifted = timeline.timestamp == clock.time and not timeline.offset
        return timeline.max_step_seconds if is_unshifted else None

    def sync_from_fast_path(
        self, row_count: int, time: float, arrival_time: float, last_row: bytes
    ) -> None:
        """Update the state for `row_count` rows that the fast path converted to readings."""
        partial, clock = self.partial, self.clock
        if timeline := clock.timeline:
            timeline.timestamp, timeline.arrival_time = time, arrival_time
            self.sequence_filter.record_full_row(time, last_row)
        clock.time = partial.completed_time = partial.dropout.time = time
        clock.arrival_time = self.arrival_time = arrival_time
        partial.values = array("d", last_row)
        partial.dropout.reading_count += row_count
        partial.cadence.reset_window()
        self.full_row_count += row_count

    def add_retained_row(self, mapping: ColumnMapping, row: bytes) -> bool:
        """Use retained values until their signals have a live sample. False if none was used."""
        dropout = self.partial.dropout
        usable_mask = mapping.mask & ~(
            self._received_mask | dropout.dropout_mask | dropout.polled_mask
        )
        for column, value in zip(mapping.columns, array("d", row), strict=True):
            if usable_mask >> column & 1:
                self.partial.values[column] = value
        return bool(usable_mask)

    def disconnect(self) -> None:
        self.completion.flush()
        self.partial.invalidate(self.partial.live_mask)
        # A Sparkplug birth repeats the old timestamps of values that have not changed.
        self.sequence_filter.restart()
        self.has_death_notification = False
        self.full_row_count = 0

    def get_stale_timeout(self, connection_time: float = -math.inf) -> float | None:
        """A death notification may have been missed before `connection_time`."""
        if self.has_death_notification and self.arrival_time >= connection_time:
            return max(
                MISSED_DEATH_TIMEOUT_SECONDS, STALE_TIMEOUT_FACTOR * self._pauses.max_idle_seconds
            )
        # Cached, because the staleness check repeatedly queries an asset that sends nothing.
        cache_key = self.arrival_time, self.partial.dropout.reading_count
        if self._stale_timeout_cache[0] != cache_key:
            timeout = self._pauses.get_stale_timeout(self.arrival_time)
            is_known = timeout > APERIODIC_TIMEOUT_SECONDS or self.partial.dropout.has_periodic(
                self.partial.live_mask
            )
            self._stale_timeout_cache = cache_key, timeout if is_known else None
        return self._stale_timeout_cache[1]

    def dump(self) -> bytes:
        partial, dropout = self.partial, self.partial.dropout
        masks = [partial.cadence.regular_mask, *(getattr(dropout, name) for name in _MASK_FIELDS)]
        return msgspec.msgpack.encode(
            _StoredState(
                partial.layout.signals,
                partial.values.tolist(),
                self.sequence_filter.timestamps,
                self.arrival_time,
                partial.completed_time,
                self.full_row_count,
                self.clock,
                self._pauses,
                msgspec.json.encode(masks),
                msgspec.structs.replace(dropout, **dict.fromkeys(_MASK_FIELDS, 0)),
                partial.cadence.period_seconds,
            )
        )

    def load(self, data: bytes) -> None:
        """Restore the result of `dump`. Call only on a new instance."""
        try:
            stored = msgspec.msgpack.decode(data, type=_StoredState)
            regular_mask, *masks = msgspec.json.decode(stored.masks, type=list[int])
            dropout = msgspec.structs.replace(
                stored.dropout, **dict(zip(_MASK_FIELDS, masks, strict=True))
            )
            if not len(stored.signals) == len(stored.values) == len(dropout.gap_statistics):
                raise ValueError("signals, values and gap statistics differ in length")
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(f"The saved alignment of {self.name} is damaged: {error}") from error
        partial = self.partial
        partial.widen(stored.signals)
        partial.values = array("d", stored.values)
        partial.dropout = dropout
        partial.cadence = CadenceEstimator(regular_mask, stored.period_seconds)
        partial.completed_time = stored.completed_time
        self.sequence_filter.timestamps = stored.timestamps
        self.sequence_filter.restored_timestamp = max(stored.timestamps, default=-math.inf)
        self.arrival_time, self.full_row_count = stored.arrival_time, stored.full_row_count
        self.clock, self._pauses = stored.clock, stored.pauses

    def _create_completion_policy(self) -> CompletionPolicy:
        reading = self._settings.reading
        if reading.every and not reading.aggregate:  # The engine forms aggregation windows.
            return IntervalCompletion(self.partial, reading.every, self._get_fill_timeout)
        if reading.trigger:
            return TriggerCompletion(self.partial, reading.trigger)
        return RoundCompletion(self.partial, is_fragmented=self._is_fragmented)

    def _get_fill_timeout(self) -> float:
        """Forward-fill only if some signal is reported on change; otherwise no data is a gap."""
        if self.partial.dropout.has_periodic(self.partial.live_mask, require_all=True):
            return 0.0
        return self._settings.stale_after or self.get_stale_timeout() or APERIODIC_TIMEOUT_SECONDS
