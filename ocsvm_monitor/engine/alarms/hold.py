"""Keeps active alarms from clearing while the model or baseline that raised them is lost."""

import numpy as np

from ocsvm_monitor.detection.constants import DEFAULT_MARGIN
from ocsvm_monitor.detection.detectors import CHARTS
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.table import AssetTable
from ocsvm_monitor.engine.pipeline.scored_batch import ScoredBatch
from ocsvm_monitor.engine.views import KIND_BITS

DETACHED_MODE = "\0detached"
"""The mode of an alarm without a baseline. No reading has it, so only a command clears it."""
PINNED_SCORE = 1.25  # score of an unchanged deviation under a model that did not raise it
MAX_PINNED_SENSITIVITY = 2.0  # beyond it, healthy noise would prevent recovery


def align_with_baselines(asset: Asset) -> None:
    """Adapts the alarms to baselines that are older than they are, or lack the drift reference."""
    alarms = asset.alarms
    alarms.change_time = min(alarms.change_time, asset.mode_state.training_data.progress.time)
    for deviation in alarms.deviations:
        if mode_state := asset.mode_states.get(deviation.mode):
            deviation.onset = min(deviation.onset, mode_state.training_data.progress.time)
    mode_state = asset.mode_states.get(alarms.drift_mode)
    if "drift" in alarms.active and (
        mode_state is None or mode_state.training_data.reference is None
    ):
        alarms.drift_mode = DETACHED_MODE


def detach_alarms(asset: Asset) -> None:
    for deviation in asset.alarms.deviations:
        deviation.mode = DETACHED_MODE
    if "drift" in asset.alarms.active:
        asset.alarms.drift_mode = DETACHED_MODE


def pin_deviations(asset: Asset) -> bool:
    """After a fit, scales the recovery test of each deviation without `limits` to its size.

    An unrelated model detected such a deviation, so under wider limits it would count as recovered.
    Returns whether there is any.
    """
    charts = [chart.name for chart in CHARTS if chart.uses_residuals and not chart.uses_differences]
    deviations = [deviation for deviation in asset.alarms.deviations if not deviation.limits]
    for deviation in deviations:
        mode_state, column = asset.mode_states.get(deviation.mode), deviation.column
        if not mode_state or not mode_state.model or column >= len(mode_state.model.typical):
            continue
        offset = deviation.cause.actual - deviation.cause.expected
        with np.errstate(all="ignore"):
            limits = [
                mode_state.model.tables.get_limits(name)[int(offset < 0), column] for name in charts
            ]
            required = PINNED_SCORE * np.fmin.reduce(limits) / abs(offset)
        if np.isfinite(required) and not deviation.is_self_produced:
            required = min(float(required), MAX_PINNED_SENSITIVITY)
            deviation.sensitivity = max(DEFAULT_MARGIN / asset.settings.alarm.margin, required)
    return bool(deviations)


def hold_sensor_faults(table: AssetTable, batch: ScoredBatch) -> None:
    """A signal that no model watches stays faulty while it repeats what its alarm recorded."""
    for segment in (table.flags.kinds[batch.slots] & KIND_BITS["sensor"]).nonzero()[0].tolist():
        asset, rows = table.get_asset(batch.slots[segment]), batch.rows.get_slice(segment)
        for cause in asset.alarms.active["sensor"].causes:
            column = asset.get_cause_column(cause)
            is_watched = asset.mode_state.model and table.parameters.is_watched[asset.slot, column]
            if is_watched or not table.rules.can_alarm[asset.slot, column]:
                continue
            values = batch.values[rows, column]
            if cause.note == "missing":
                batch.is_missing[rows, column] |= np.isnan(values)
            else:
                batch.is_stuck[rows, column] |= values == cause.actual
                batch.is_suspect[rows, column] |= values == cause.actual
