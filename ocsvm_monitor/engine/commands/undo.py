"""Snapshots of an asset from before each command, which `rollback` restores."""

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.engine.alarms import hold, transitions
from ocsvm_monitor.engine.alarms.state import AlarmState
from ocsvm_monitor.engine.assets.asset import Asset, UndoEntry
from ocsvm_monitor.engine.assets.registry import AssetRegistry
from ocsvm_monitor.engine.persistence import model_state, schema
from ocsvm_monitor.engine.persistence.alarms import restore_alarm_state, store_alarm_state
from ocsvm_monitor.engine.persistence.codec import decode, encode
from ocsvm_monitor.engine.views import PARTS

MAX_UNDO_ENTRIES = 5


def record_snapshot(
    registry: AssetRegistry, asset: Asset, command: str, fingerprint: dict[str, str] | None = None
) -> None:
    """Call before a command changes the baselines or models of the detached `asset`."""
    parts = {
        part: model_state.dump_learned_part(asset, part, fingerprint)
        for part in ("model", "baseline")
    }
    parts["alarms"] = encode(store_alarm_state(asset.alarms))
    _push_entry(asset, command, parts)
    for mode_state in asset.mode_states.values():
        mode_state.model_state.previous_model = None
    registry.events.mark_changed(asset, *PARTS)


def record_shelving(registry: AssetRegistry, asset: Asset, command: str) -> None:
    _push_entry(asset, command, {})
    registry.events.mark_changed(asset, "status", "undo")


def record_rename(asset: Asset, name: str) -> None:
    _push_entry(asset, "rename", {}, name)


def get_former_name(asset: Asset) -> str | None:
    """The name to restore, if the next rollback undoes a rename."""
    return (
        asset.undo_stack[-1].former_name
        if asset.undo_stack and not is_refit_latest(asset)
        else None
    )


def _push_entry(
    asset: Asset, command: str, parts: dict[str, bytes], name: str | None = None
) -> None:
    fit_times = [mode_state.model_state.fit_time for mode_state in asset.mode_states.values()]
    asset.undo_stack = [
        *asset.undo_stack,
        UndoEntry(command, asset.shelved_until, fit_times, parts, name),
    ][-MAX_UNDO_ENTRIES:]


def is_refit_latest(asset: Asset) -> bool:
    """Whether a refit, rather than a command, is the next thing to be undone."""
    state = asset.mode_state.model_state
    if state.previous_model is None:
        return False
    # An entry with parts includes all earlier refits in its snapshot.
    latest = asset.undo_stack[-1] if asset.undo_stack and not asset.undo_stack[-1].parts else None
    return latest is None or state.fit_time not in latest.fit_times


def _read_fingerprint(entry: UndoEntry) -> tuple[dict[str, str], tuple[str, ...]]:
    """The config fingerprint and the signals of an `entry` that has parts."""
    stored = decode(entry.parts["model"], schema.ModelPart)
    return stored.meaning, stored.signals


def find_changed_settings(asset: Asset, entry: UndoEntry) -> list[str]:
    """The settings that have changed since `entry`, and so invalidate its baseline."""
    if not entry.parts:
        return []
    fingerprint, signals = _read_fingerprint(entry)
    return model_state.diff_fingerprints(fingerprint, asset.get_config_fingerprint(), signals)


def restore_entry(registry: AssetRegistry, asset: Asset, entry: UndoEntry, now: Timestamp) -> None:
    if not entry.parts:
        asset.undo_stack = [other for other in asset.undo_stack if other is not entry]
        asset.shelved_until = entry.shelved_until
        registry.events.mark_changed(asset, "status", "undo")
        return
    with registry.detach_asset(asset):
        transitions.roll_back_alarms(
            asset, _load_entry(registry, asset, entry), now.wall, registry.events
        )


def restore_baseline(registry: AssetRegistry, asset: Asset, entry: UndoEntry) -> None:
    """Restores the baselines of `entry` after a config change. Active alarms stay active."""
    with registry.detach_asset(asset):
        earlier, alarms = _load_entry(registry, asset, entry), asset.alarms
        same_kinds = {
            kind
            for kind, alarm in alarms.active.items()
            if kind in earlier.active and earlier.active[kind].start == alarm.start
        }
        if "anomaly" in same_kinds:
            columns = {deviation.column for deviation in alarms.deviations}
            kept = [deviation for deviation in earlier.deviations if deviation.column in columns]
            columns -= {deviation.column for deviation in kept}
            kept += [deviation for deviation in alarms.deviations if deviation.column in columns]
            transitions.set_deviations(asset, kept)
            alarms.change_time = earlier.change_time
        if "drift" in same_kinds:
            alarms.drift_mode = earlier.drift_mode
        hold.align_with_baselines(asset)


def _load_entry(registry: AssetRegistry, asset: Asset, entry: UndoEntry) -> AlarmState:
    """Loads the mode states of `entry` into the detached `asset`, and returns its alarm state."""
    signals = _read_fingerprint(entry)[1]
    alarms = restore_alarm_state(decode(entry.parts["alarms"], schema.AlarmState), signals)
    model_state.load_learned_parts(asset, entry.parts, asset.signals)
    asset.undo_stack = [other for other in asset.undo_stack if other is not entry]
    registry.events.mark_changed(asset, *PARTS)
    return alarms
