"""Converts an asset to and from its stored parts."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ocsvm_monitor.alignment.aligner import Aligner
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.engine.alarms import hold, transitions
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.registry import AssetRegistry
from ocsvm_monitor.engine.assets.table import SlotState
from ocsvm_monitor.engine.baseline.operating_time import TimingState
from ocsvm_monitor.engine.persistence import alarms, cache, model_state, schema
from ocsvm_monitor.engine.persistence.codec import decode, encode, require_valid
from ocsvm_monitor.engine.views import Part
from ocsvm_monitor.errors import InputError


class AssetSerializer:
    def __init__(self, registry: AssetRegistry, aligner: Aligner) -> None:
        self._registry, self._aligner = registry, aligner

    def dump_part(self, asset: Asset, part: Part) -> bytes:
        table, now = self._registry.get_table(asset), self._registry.now
        if part == "baseline":
            table.flush_baseline_buffer(asset)
        if part != "status":
            return model_state.dump_learned_part(asset, part)
        slot_state = table.get_slot_state(asset)
        status = schema.StatusPart(
            signals=asset.signals,
            labels=asset.topic_labels,
            mode=asset.mode,
            alarms=alarms.store_alarm_state(asset.alarms),
            history=alarms.store_alarm_history(asset.alarm_history),
            shelved_until=asset.shelved_until,
            heard_at=now.wall - (now.monotonic - asset.last_seen_monotonic),
            silent_seconds=now.monotonic - asset.last_seen_uptime,
            latest_reading=_store_timing(slot_state.pulse),
            scored_count=int(slot_state.latest.scored),
            flagged_count=int(slot_state.latest.flagged),
            alignment=self._aligner.dump(asset.name),
            filters=cache.store_arrays(slot_state),
        )
        return encode(status)

    def load_asset(
        self, name: str, parts: Mapping[Part, bytes], now: Timestamp
    ) -> tuple[Asset, dict[str, str] | None]:
        """Adds the asset, replacing any named `name`. Returns it and its saved fingerprint."""
        registry = self._registry
        asset = registry.create_asset(name, now)
        status = decode(parts["status"], schema.StatusPart) if "status" in parts else None
        asset.mode = status.mode if status else None
        fingerprint, discard_reason = model_state.load_learned_parts(
            asset, parts, status.signals if status else ()
        )
        slot_state = _restore_status(asset, status, now) if status else None
        try:
            self._aligner.load(name, status.alignment if status else b"")
        except InputError:
            self._aligner.load(name, b"")
        asset.alarm_history.was_ever_fitted |= asset.has_model
        if discard_reason:
            text = f"its saved model is fitted again from its baseline, since {discard_reason}"
            registry.events.add_notice(asset, text, is_warning=True)
        if name in registry.assets:
            registry.remove_asset(registry.assets[name])
        return registry.add_asset(asset, slot_state), fingerprint


def _restore_status(asset: Asset, status: schema.StatusPart, now: Timestamp) -> SlotState:
    width = len(status.signals)
    require_valid(status.signals == asset.signals[:width], "list of signals")
    asset.topic_labels, asset.shelved_until = status.labels, status.shelved_until
    alarm_state = alarms.restore_alarm_state(status.alarms, status.signals)
    transitions.load_alarms(asset, alarm_state, alarms.restore_alarm_history(status.history))
    hold.align_with_baselines(asset)
    asset.last_seen_uptime = now.monotonic - status.silent_seconds
    if now.wall >= status.heard_at:
        asset.last_seen_monotonic = now.monotonic - (now.wall - status.heard_at)
    slot_state = None
    # Filter state is in the units of the model that produced it.
    if status.filters and not asset.mode_state.model_state.is_outdated:
        with suppress(InputError):
            slot_state = cache.restore_arrays(
                status.filters, SlotState.create, width, has_free_axes=False
            )
    slot_state = slot_state or SlotState.create(width)
    slot_state.pulse, latest = _restore_timing(status.latest_reading), slot_state.latest
    latest.scored[...], latest.flagged[...] = status.scored_count, status.flagged_count
    latest.score[...] = latest.severity[...] = np.nan
    return slot_state


def _store_timing(timing: TimingState) -> schema.LatestReading:
    return schema.LatestReading(
        time=float(timing.time),
        interval=float(timing.interval),
        long_interval=float(timing.long_interval),
        is_running=bool(timing.running),
        running_seconds=float(timing.running_for),
        is_settled=bool(timing.active),
    )


def _restore_timing(stored: schema.LatestReading) -> TimingState:
    return TimingState(
        time=np.array(stored.time),
        interval=np.array(stored.interval),
        long_interval=np.array(stored.long_interval),
        running=np.array(stored.is_running),
        running_for=np.array(stored.running_seconds),
        active=np.array(stored.is_settled),
    )
