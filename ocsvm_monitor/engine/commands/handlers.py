"""Operator commands on an asset. Each returns the response text."""

from datetime import UTC, datetime

import numpy as np

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.engine.alarms.transitions import LEARNED_KINDS
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.registry import AssetRegistry
from ocsvm_monitor.engine.baseline import admission, operating_time
from ocsvm_monitor.engine.commands import undo
from ocsvm_monitor.engine.persistence import model_state
from ocsvm_monitor.engine.training import scheduler
from ocsvm_monitor.engine.training.job import run_fit
from ocsvm_monitor.engine.training.scheduler import FitScheduler
from ocsvm_monitor.engine.views import PARTS
from ocsvm_monitor.errors import InputError

MAX_SHELVING_SECONDS = 366 * 86400.0


def mark_normal(
    registry: AssetRegistry, fit_scheduler: FitScheduler, asset: Asset, now: Timestamp
) -> str:
    active_alarms, mode_state, table = (
        asset.alarms.active,
        asset.mode_state,
        registry.get_table(asset),
    )
    if not active_alarms.keys() - {"limit"}:
        hint = "; a limit alarm follows low and high in the config" if active_alarms else ""
        raise InputError(f"{asset.name} has no alarm that could be marked normal{hint}")
    kinds = ", ".join(kind for kind in active_alarms if kind != "limit")
    faulty_columns = table.get_faulty_columns(asset) if "sensor" in active_alarms else []
    with registry.detach_asset(asset):
        undo.record_snapshot(registry, asset, "mark-normal")
        if "anomaly" in active_alarms and (asset.get_deviations() or not asset.alarms.deviations):
            admission.accept_current_state(asset)
        for mode, other in asset.mode_states.items():
            for column in faulty_columns:
                other.training_data.baseline.erase_column(column)
            if "drift" in active_alarms and mode == asset.alarms.drift_mode:
                other.training_data.rebased_columns += map(
                    asset.get_column, asset.alarms.announced["drift"]
                )
        registry.reset_alarms(asset, LEARNED_KINDS, now)
        if mode_state.model_state.model is not None:
            (
                mode_state.job_id,
                mode_state.model_state.is_outdated,
                mode_state.model_state.failure,
            ) = (
                None,
                True,
                "",
            )
    if mode_state.model_state.is_outdated:
        fit_scheduler.schedule_fit(asset)
    return f"Cleared {kinds} on {asset.name}. Its present state is learned as normal now."


def set_named_faults(
    registry: AssetRegistry, asset: Asset, added: set[float], removed: set[float]
) -> None:
    """`added` and `removed` are the start times of anomalies that gained or lost a fault name."""
    current = set(asset.alarm_history.named_faults)
    added, starts = added - current, current - removed | added
    if starts == current:
        return
    registry.get_table(asset).flush_training_data(asset)
    asset.alarm_history.named_faults = sorted(starts)[-admission.MAX_NAMED_EPISODES :]
    for start in added:
        admission.withhold_named_fault(asset, start)
    registry.events.mark_changed(asset, "status", "baseline")


def shelve_asset(registry: AssetRegistry, asset: Asset, seconds: float, now: Timestamp) -> str:
    if not 0 < seconds <= MAX_SHELVING_SECONDS:
        raise InputError("shelve for more than 0 seconds and at most 366d")
    undo.record_shelving(registry, asset, "shelve")
    asset.shelved_until = now.wall + seconds
    until = datetime.fromtimestamp(asset.shelved_until, UTC)
    return f"Shelved {asset.name} until {until:%Y-%m-%d %H:%M:%S} UTC."


def unshelve_asset(registry: AssetRegistry, asset: Asset) -> str:
    if asset.shelved_until is None:
        return f"{asset.name} was not shelved."
    undo.record_shelving(registry, asset, "unshelve")
    asset.shelved_until = None
    return f"Unshelved {asset.name}."


def expire_shelving(registry: AssetRegistry, now: Timestamp) -> None:
    for asset in registry.assets.values():
        if asset.shelved_until is not None and asset.shelved_until <= now.wall:
            asset.shelved_until = None
            registry.events.add_notice(asset, "no longer shelved")
            registry.events.mark_changed(asset, "status")


def relearn_asset(registry: AssetRegistry, asset: Asset, now: Timestamp) -> str:
    with registry.detach_asset(asset):
        undo.record_snapshot(registry, asset, "relearn")
        registry.reset_learning(asset, now)
    return f"{asset.name} is learning a new baseline."


def roll_back_asset(
    registry: AssetRegistry, fit_scheduler: FitScheduler, asset: Asset, now: Timestamp
) -> str:
    mode_state = asset.mode_state
    if undo.is_refit_latest(asset) and (
        previous := model_state.decode_previous_model(mode_state.model_state)
    ):
        with np.errstate(all="ignore"):
            fit_scheduler.replace_model(asset, mode_state, previous)
        mode_state.model_state.previous_model, mode_state.job_id = None, None
        registry.get_table(asset).refresh_slot(asset)
        registry.events.mark_changed(asset, "model", "status")
        hint = (
            f" Another rollback undoes {asset.undo_stack[-1].command}." if asset.undo_stack else ""
        )
        return f"Undid the latest refit of {asset.name}.{hint}"
    if not asset.undo_stack:
        raise InputError(f"{asset.name} has nothing to roll back")
    latest = asset.undo_stack[-1]
    if changed := undo.find_changed_settings(asset, latest):
        raise InputError(
            "that baseline was learned with other settings:"
            f" first restore {', '.join(changed)} in the config"
        )
    undo.restore_entry(registry, asset, latest, now)
    return f"Undid {latest.command} on {asset.name}."


def check_rename(registry: AssetRegistry, asset: Asset, new_name: str, now: Timestamp) -> None:
    renamed, other = registry.create_asset(new_name, now), registry.assets.get(new_name)
    if other is asset:
        raise InputError(f"{new_name} is its name already")
    if other and other.alarm_history.was_ever_fitted:
        raise InputError(f"{new_name} exists and has a baseline of its own: forget it first")
    renamed.signals = asset.signals
    if changed := model_state.diff_fingerprints(
        asset.get_config_fingerprint(), renamed.get_config_fingerprint(), asset.signals
    ):
        raise InputError(
            f"{new_name} has other settings for {', '.join(changed)}, so the baseline does not fit"
        )


def import_model(
    registry: AssetRegistry, asset: Asset, source: Asset, parts: dict[str, bytes], now: Timestamp
) -> None:
    """`source` is a detached asset into which `parts` are already loaded."""
    required = {name for name in source.get_watched_signals() if not source.is_derived(name)}
    if asset.signals and (missing := sorted(required - set(asset.signals))):
        raise InputError(
            f"the model watches signals that {asset.name} does not send: {', '.join(missing)};"
            f" it sends {', '.join(asset.signals)}"
        )
    with registry.detach_asset(asset):
        undo.record_snapshot(registry, asset, "import-baseline")
        registry.reset_learning(asset, now)
        model_state.load_learned_parts(asset, parts, asset.signals)
        asset.alarm_history.was_ever_fitted = True
        for mode_state in asset.mode_states.values():
            # The previous model and the episodes apply only to the exporting machine.
            mode_state.model_state.previous_model, mode_state.training_data.episodes = None, []


def finish_learning(registry: AssetRegistry, asset: Asset, now: Timestamp) -> None:
    registry.get_table(asset).flush_training_data(asset)
    min_readings, reason = operating_time.get_min_readings(asset.settings, asset.cycle), ""
    for mode, mode_state in asset.mode_states.items():
        state, progress = mode_state.model_state, mode_state.training_data.progress
        if progress.reading_count < min_readings:
            reason = reason or (
                f"{progress.reading_count:.0f} readings are fewer than"
                f" min_readings ({min_readings})"
            )
            continue
        result = run_fit(scheduler.create_request(asset, mode_state, -1))
        state.progress_at_fit, state.fit_time, reason = progress, now.wall, result.reason
        if result.output is not None:
            state.model = result.output.model
            admission.apply_fit(asset, mode, result.output, registry.events)
    if not asset.has_model:
        raise InputError(f"no baseline for {asset.name} can be learned from this: {reason}")
    asset.alarm_history.was_ever_fitted = True
    registry.get_table(asset).refresh_slot(asset)
    registry.events.mark_changed(asset, *PARTS)
