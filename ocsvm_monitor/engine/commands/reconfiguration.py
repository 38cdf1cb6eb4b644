"""Adapts a baseline and its alarms to a config change.

| Change | Baseline | Learning period |
|---|---|---|
| `running` is added or made stricter | The rows that pass the new test stay | None |
| The source of some signals | Their columns are erased, unless an alarm names them | None |
| `running` is removed or relaxed | Stays, and is added to | A new one |
| `reading`; the source of a control signal, or of all | Stays if an alarm is active | A new one |
| `mode` | Is discarded | A new one |
| `reading`, from or to cycles or windows | Is discarded, with its signals and alarms | A new one |

The control signals are those of `running`, `mode` and `reading.trigger`.
No change clears an alarm on a signal that is still watched.
"""

from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec.structs import replace

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.detection.calibration import CalibrationHistory
from ocsvm_monitor.engine.alarms import anomaly, hold, transitions
from ocsvm_monitor.engine.alarms.transitions import LEARNED_KINDS
from ocsvm_monitor.engine.assets import slots
from ocsvm_monitor.engine.assets.asset import Asset, ModelState, ModeState, UndoEntry
from ocsvm_monitor.engine.assets.registry import AssetRegistry
from ocsvm_monitor.engine.baseline.operating_time import Progress
from ocsvm_monitor.engine.baseline.store import Baseline
from ocsvm_monitor.engine.commands import undo
from ocsvm_monitor.engine.persistence import model_state, schema
from ocsvm_monitor.engine.persistence.codec import decode
from ocsvm_monitor.engine.views import KINDS, PARTS, Kind
from ocsvm_monitor.numerics.segments import Array

CONFIG_CHANGE = "a change of config"
MIN_RUNNING_ROWS = 100  # that must pass a new `running` test for a baseline to be refitted at once
_SCORED_KINDS: tuple[Kind, ...] = ("anomaly", "drift")


def find_relearning_causes(asset: Asset, fingerprint: dict[str, str]) -> list[str]:
    """The settings that differ from `fingerprint` and require a new learning period."""
    changed = model_state.diff_fingerprints(
        fingerprint, asset.get_config_fingerprint(), asset.signals
    )
    if not changed or not asset.signals or _find_matching_entry(asset):
        return []
    sources = {name for name in asset.signals if f"signals.{name}" in changed}
    causes: list[str] = [key for key in ("mode", "reading") if key in changed]
    if "running" in changed and not _can_filter_rows(asset, fingerprint):
        causes.append("running")
    watched = {name for name in asset.signals if not asset.is_context(name)}
    if sources and (watched <= sources or sources & asset.settings.get_control_signals()):
        causes += sorted(f"signals.{name}" for name in sources)
    return causes


def preview_relearning(settings: Settings, name: str, parts: Mapping[str, bytes]) -> list[str]:
    """`find_relearning_causes` for the stored `parts` of an asset."""
    asset = AssetRegistry(settings).create_asset(name, Timestamp(0, 0))
    if "status" in parts:
        asset.mode = decode(parts["status"], schema.StatusPart).mode
    fingerprint = model_state.load_learned_parts(asset, parts).fingerprint
    return find_relearning_causes(asset, fingerprint) if fingerprint else []


def adapt_baseline(
    registry: AssetRegistry, asset: Asset, fingerprint: dict[str, str], changed: list[str]
) -> None:
    """Adapts a baseline learned under `fingerprint` to the settings in `changed`."""
    reading = msgspec.json.decode(fingerprint.get("reading") or "{}")
    if "reading" in changed and (
        asset.cycle or asset.settings.reading.is_summarized or "aggregate" in reading
    ):
        _discard_signals(registry, asset, fingerprint)
    elif not asset.signals:
        return
    if entry := _find_matching_entry(asset):
        undo.restore_baseline(registry, asset, entry)
        registry.events.add_notice(
            asset, "its earlier settings are back, and with them its baseline"
        )
        return
    if not asset.signals:
        return
    with registry.detach_asset(asset):
        causes = find_relearning_causes(asset, fingerprint)
        if not _list_config_entries(asset) or any(map(_is_trained, asset.mode_states.values())):
            undo.record_snapshot(registry, asset, CONFIG_CHANGE, fingerprint)
        has_alarm = asset.alarms.deviations or asset.alarms.active.keys() & set(LEARNED_KINDS)
        if "mode" in causes or (set(causes) - {"running"} and not has_alarm):
            hold.detach_alarms(asset)
            asset.reset_mode_states()
        for mode, mode_state in asset.mode_states.items():
            _erase_changed_signals(asset, mode_state, changed)
            if "running" in changed:
                mode_state.training_data.baseline.keep_rows(
                    _find_running_rows(asset, mode_state.training_data.baseline)
                )
            if causes:
                _restart_learning(asset, mode)
            elif _is_trained(mode_state):
                (
                    mode_state.job_id,
                    mode_state.model_state.is_outdated,
                    mode_state.model_state.failure,
                ) = None, True, ""
    registry.events.mark_changed(asset, *PARTS)
    text = f"fitted again from its baseline, since {', '.join(changed)} changed"
    if causes:
        text = f"learning anew, since {', '.join(causes)} changed"
        text += "; the old settings would bring its baseline back"
    registry.events.add_notice(asset, text, is_warning=bool(causes))


def _discard_signals(registry: AssetRegistry, asset: Asset, fingerprint: dict[str, str]) -> None:
    """Cycles and windows have other signals than raw readings, so nothing carries over."""
    with registry.detach_asset(asset):
        if not _find_matching_entry(asset) and any(map(_is_trained, asset.mode_states.values())):
            undo.record_snapshot(registry, asset, CONFIG_CHANGE, fingerprint)
        registry.reset_alarms(asset, KINDS, registry.now)
        asset.signals = ()
        registry.reset_learning(asset, registry.now)
    registry.events.mark_changed(asset, *PARTS)
    registry.events.add_notice(asset, "learning anew, since reading changed", is_warning=True)


def _is_trained(mode_state: ModeState) -> bool:
    return mode_state.model_state.model is not None or mode_state.model_state.is_outdated


def _list_config_entries(asset: Asset) -> list[UndoEntry]:
    """Config change entries, newest first, back to the latest operator command on the baseline."""
    entries = []
    for entry in reversed(asset.undo_stack):
        if entry.command == CONFIG_CHANGE:
            entries.append(entry)
        elif entry.parts:
            break
    return entries


def _find_matching_entry(asset: Asset) -> UndoEntry | None:
    return next(
        (
            entry
            for entry in _list_config_entries(asset)
            if not undo.find_changed_settings(asset, entry)
        ),
        None,
    )


def _can_filter_rows(asset: Asset, fingerprint: dict[str, str]) -> bool:
    """Whether the baseline covers the new `running` condition, with enough matching rows."""
    running = asset.settings.running
    if running is None or running.signal is None:
        return False
    if fingerprint.get("running"):
        old = msgspec.json.decode(fingerprint["running"])
        if old["signal"] != running.signal or old["above"] is None or running.above is None:
            return False
        if running.above < old["above"]:
            return False
    baseline = asset.mode_state.training_data.baseline
    is_running = _find_running_rows(asset, baseline)
    return bool(is_running.sum() >= min(MIN_RUNNING_ROWS, baseline.size))


def _find_running_rows(asset: Asset, baseline: Baseline) -> Array:
    """A row without a value of the running signal counts as running."""
    condition = slots.create_running_condition(asset)
    if (column := int(condition.column)) < 0:
        return np.ones(baseline.size, bool)
    # Stored values are float32 offsets from `origin`, so `low` is rounded the same way.
    # That rounds it to `running.above` itself, which requires a strict comparison.
    values = baseline.rows["values"][:, column]
    low = np.float32(condition.low - baseline.origin[column])
    if np.isinf(condition.high):
        return np.asarray(~(values <= low))
    return np.asarray(np.isnan(values) | (values == low))


def _erase_changed_signals(asset: Asset, mode_state: ModeState, changed: list[str]) -> None:
    """A signal in alarm keeps its values, since its recovery is evaluated against them."""
    alarms, training_data = asset.alarms, mode_state.training_data
    in_alarm = {asset.signals[entry.column] for entry in alarms.deviations}
    for kind in alarms.active.keys() & set(LEARNED_KINDS):
        in_alarm |= {cause.signal for cause in alarms.active[kind].causes}
    for column, name in enumerate(asset.signals):
        if f"signals.{name}" not in changed or name in in_alarm:
            continue
        training_data.baseline.erase_column(column)
        training_data.accepted = [
            entry for entry in training_data.accepted if column not in entry.columns
        ]
        arrays = [entry.values for entry in training_data.accepted]
        if reference := training_data.reference:
            arrays += [reference.values, reference.time]
        for array in arrays:
            array[..., column : column + 1] = np.nan


def _restart_learning(asset: Asset, mode: str | None) -> None:
    """Resets the running time to 0, and shifts the retained data to negative times."""
    mode_state, alarms = asset.mode_states[mode], asset.alarms
    training_data, shift = mode_state.training_data, mode_state.training_data.progress.time
    training_data.baseline.rows["time"] -= shift
    training_data.baseline.recent[:, -1] -= shift
    training_data.progress, training_data.history = Progress.create(), CalibrationHistory()
    training_data.episodes = [
        replace(episode, onset=episode.onset - shift, end=episode.end - shift)
        for episode in training_data.episodes
    ]
    if training_data.reference is not None:
        training_data.reference = replace(
            training_data.reference, time=training_data.reference.time - shift
        )
    for deviation in alarms.deviations:
        if deviation.mode == mode:
            deviation.onset, deviation.limits = deviation.onset - shift, {}
    if mode == asset.mode:
        alarms.change_time -= shift
    mode_state.model_state, mode_state.job_id = ModelState(), None


def clear_unwatched_alarms(registry: AssetRegistry, asset: Asset, now: Timestamp) -> None:
    """Clears alarms on signals that are no longer watched, since no reading could clear them."""
    alarms = asset.alarms
    kept = [
        deviation
        for deviation in alarms.deviations
        if not asset.is_context(asset.signals[deviation.column])
    ]
    kinds = tuple(
        kind
        for kind in _SCORED_KINDS
        if kind in alarms.active
        and all(asset.is_context(cause.signal) for cause in alarms.active[kind].causes)
        and not (kind == "anomaly" and kept)
    )
    if kinds or len(kept) < len(alarms.deviations):
        with registry.detach_asset(asset):
            transitions.set_deviations(asset, kept)
            registry.reset_alarms(asset, kinds, now)
            if kept and "anomaly" in alarms.active:
                transitions.update_causes(
                    asset, "anomaly", anomaly.list_causes(asset, []), registry.events
                )
        registry.events.mark_changed(asset, "status")
