"""Converts an asset's learned state to and from the parts `model`, `baseline` and `undo`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ocsvm_monitor.detection.model import Model
from ocsvm_monitor.engine.assets.asset import Asset, ModelState, ModeState, UndoEntry
from ocsvm_monitor.engine.baseline import operating_time
from ocsvm_monitor.engine.persistence import cache, schema, training
from ocsvm_monitor.engine.persistence.codec import decode, encode, require_valid
from ocsvm_monitor.engine.persistence.cycle import restore_cycle, store_cycle
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.samples import intern_signals


class LoadResult(NamedTuple):
    fingerprint: dict[str, str] | None
    discard_reason: str
    """Why a stored model was discarded, or ""."""


def encode_previous_model(model_state: ModelState) -> None:
    """Only a rollback reads the previous model, and bytes take far less memory than its arrays."""
    if isinstance(model_state.previous_model, Model):
        model_state.previous_model = cache.encode_model(model_state.previous_model)


def decode_previous_model(model_state: ModelState) -> Model | None:
    previous, model = model_state.previous_model, model_state.model
    if not isinstance(previous, bytes):
        return previous
    try:
        return cache.decode_model(previous, len(model.typical) if model else 0)
    except InputError:
        return None


def dump_learned_part(asset: Asset, part: str, fingerprint: dict[str, str] | None = None) -> bytes:
    """Encodes any `part` but `status`. The asset's baseline buffer must be flushed first."""
    if part == "undo":
        return encode(schema.UndoPart(entries=list(map(_store_undo, asset.undo_stack))))
    signals, fingerprint, mode_states = (
        asset.signals,
        fingerprint or asset.get_config_fingerprint(),
        asset.mode_states.items(),
    )
    cycle = store_cycle(asset.cycle) if asset.cycle else None
    if part == "model":
        models = [
            _store_model_state(mode, mode_state.model_state) for mode, mode_state in mode_states
        ]
        return encode(
            schema.ModelPart(signals=signals, meaning=fingerprint, modes=models, cycle=cycle)
        )
    blocks: dict[str, bytes] = {}
    baselines = [
        training.store_training_data(
            mode,
            mode_state.training_data,
            blocks,
            has_finished_learning=_has_finished_learning(mode_state),
        )
        for mode, mode_state in mode_states
    ]
    return encode(
        schema.BaselinePart(
            signals=signals, meaning=fingerprint, modes=baselines, blocks=blocks, cycle=cycle
        )
    )


def load_learned_parts(
    asset: Asset, parts: Mapping[Any, bytes], signals: tuple[str, ...] = ()
) -> LoadResult:
    """Loads `parts` into the detached `asset`. Raises InputError if one is invalid.

    A baseline is saved less often than its model, and signals are only ever appended, so the
    longest list of signals applies. A mode without a usable model is marked for a fit.
    """
    models = decode(parts["model"], schema.ModelPart) if "model" in parts else None
    baselines = decode(parts["baseline"], schema.BaselinePart) if "baseline" in parts else None
    undo_stack = _restore_undo(parts["undo"]) if "undo" in parts else asset.undo_stack
    loaded_parts = [part for part in (models, baselines) if part]
    widest = max(loaded_parts, key=lambda part: len(part.signals), default=None)
    stored_signals = widest.signals if widest else ()
    require_valid(len(set(stored_signals)) == len(stored_signals), "list of signals")
    require_valid(
        all(stored_signals[: len(part.signals)] == part.signals for part in loaded_parts),
        "list of signals",
    )
    cycle = next((restore_cycle(part.cycle) for part in loaded_parts if part.cycle), None)
    signals = tuple(name for name in signals if not (asset.cycle and asset.cycle.is_derived(name)))
    asset.cycle = cycle
    signals = intern_signals(
        (*stored_signals, *(signal for signal in signals if signal not in stored_signals))
    )

    mode_states: dict[str | None, ModeState] = {}
    for stored in baselines.modes if baselines else ():
        assert baselines
        training_data = training.restore_training_data(
            stored, baselines.blocks, len(baselines.signals)
        )
        mode_states[stored.mode] = ModeState(
            training_data, ModelState(is_outdated=stored.has_finished_learning)
        )
    discard_reason = ""
    for stored_model in models.modes if models else ():
        if stored_model.mode not in mode_states:
            mode_states[stored_model.mode] = ModeState.create_empty(len(signals))
        discard_reason = (
            _restore_model_state(
                asset, mode_states[stored_model.mode], stored_model, len(stored_signals)
            )
            or discard_reason
        )
    mode_states = mode_states or {None: ModeState.create_empty(len(signals))}
    for mode_state in mode_states.values():
        mode_state.extend_columns(len(signals))
    if asset.mode not in mode_states:
        asset.mode = next(iter(mode_states))
    asset.signals, asset.undo_stack = signals, undo_stack
    asset.mode_state, asset.mode_states = mode_states[asset.mode], mode_states
    return LoadResult(widest.meaning if widest else None, discard_reason)


def diff_fingerprints(
    old: dict[str, str], new: dict[str, str], signals: tuple[str, ...]
) -> list[str]:
    """The settings that differ between the config fingerprints `old` and `new`, for `signals`."""
    keys = ["mode", "running", "reading", *(f"signals.{signal}" for signal in signals)]
    return [key for key in keys if old.get(key) != new.get(key)]


def _has_finished_learning(mode_state: ModeState) -> bool:
    """A model whose baseline was lost has no `progress_at_fit` until that is full again."""
    model_state = mode_state.model_state
    return model_state.is_outdated or (
        model_state.model is not None and model_state.progress_at_fit is not None
    )


def _store_model_state(mode: str | None, model_state: ModelState) -> schema.ModeModel:
    previous, fitted = model_state.previous_model, model_state.progress_at_fit
    return schema.ModeModel(
        mode=mode,
        model=None if model_state.model is None else cache.encode_model(model_state.model),
        previous_model=cache.encode_model(previous) if isinstance(previous, Model) else previous,
        fitted_at=None if fitted is None else training.store_progress(fitted),
        fit_time=model_state.fit_time,
        failure=model_state.failure,
        needs_fit=model_state.is_outdated,
    )


def _restore_model_state(
    asset: Asset, mode_state: ModeState, stored: schema.ModeModel, width: int
) -> str:
    """Returns why the stored model was discarded, if it was."""
    model, previous, discard_reason = None, stored.previous_model, ""
    if stored.model is not None:
        try:
            model = cache.decode_model(stored.model, width)
        except InputError as error:
            discard_reason = str(error)
    if model is None or (previous is not None and not cache.is_current_model(previous)):
        previous = None
    progress = mode_state.training_data.progress
    needs_fit = (
        stored.needs_fit or bool(discard_reason)
    ) and mode_state.training_data.baseline.size > 0
    failure = "" if stored.needs_fit or discard_reason else stored.failure
    fitted = None if stored.fitted_at is None else training.restore_progress(stored.fitted_at)
    if model is None and not failure:
        fitted = None  # its fit was still running
    elif fitted is not None and fitted.reading_count > progress.reading_count:
        # The baseline is lost or older than the model, which is used until the baseline is full.
        is_full = (
            operating_time.compute_completion(
                progress, operating_time.compute_first_target(asset.settings, asset.cycle)
            )
            >= 1
        )
        fitted = progress if is_full or mode_state.model_state.is_outdated else None
    mode_state.model_state = ModelState(
        model=model,
        previous_model=previous,
        progress_at_fit=fitted,
        fit_time=stored.fit_time,
        failure=failure,
        is_outdated=needs_fit,
    )
    return discard_reason


def _store_undo(entry: UndoEntry) -> schema.UndoEntry:
    return schema.UndoEntry(
        command=entry.command,
        shelved_until=entry.shelved_until,
        fit_times=entry.fit_times,
        parts=entry.parts,
        former_name=entry.former_name,
    )


def _restore_undo(data: bytes) -> list[UndoEntry]:
    entries = decode(data, schema.UndoPart).entries
    for entry in entries:
        require_valid(
            not entry.parts or entry.parts.keys() == {"model", "baseline", "alarms"}, "undo"
        )
    return [
        UndoEntry(
            command=entry.command,
            shelved_until=entry.shelved_until,
            fit_times=entry.fit_times,
            parts=entry.parts,
            former_name=entry.former_name,
        )
        for entry in entries
    ]
