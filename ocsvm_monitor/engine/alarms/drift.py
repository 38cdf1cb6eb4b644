"""The drift alarm, which is evaluated after each fit against the drift reference."""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.constants import DEFAULT_MARGIN, ESCALATION_RATIO
from ocsvm_monitor.detection.drift import DriftResult
from ocsvm_monitor.engine.alarms import transitions
from ocsvm_monitor.engine.alarms.causes import create_cause, rank_causes
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.output_buffer import EventBuffer
from ocsvm_monitor.engine.views import Alarm


def evaluate_drift(
    asset: Asset, mode: str | None, drift: DriftResult, time: float, events: EventBuffer
) -> bool:
    """Returns whether the alarm was raised or escalated."""
    alarms, signals = asset.alarms, asset.signals[: len(drift.normalized_score)]
    offset, announced = np.abs(drift.actual - drift.expected), alarms.announced.get("drift", {})
    severity = drift.normalized_score * DEFAULT_MARGIN / asset.settings.alarm.margin
    causes, new_offsets, is_undecided = (
        [],
        {},
        "drift" in alarms.active and mode != alarms.drift_mode,
    )
    for column, signal in enumerate(signals):
        if asset.is_context(signal):
            continue
        is_new = (
            severity[column] >= 1 and offset[column] >= asset.get_signal_settings(signal).min_change
        )
        if signal in announced:
            is_undecided |= bool(np.isnan(severity[column]))
            is_new &= offset[column] >= ESCALATION_RATIO * announced[signal]
        if is_new and drift.is_gradual[column]:
            new_offsets[signal] = float(offset[column])
        # A wider margin is no evidence that the signal has recovered.
        is_deviating = (
            max(severity[column], drift.normalized_score[column]) >= parameters.CLEAR_FRACTION
        )
        if signal in new_offsets or (signal in announced and is_deviating):
            actual, expected = drift.actual[column], drift.expected[column]
            causes.append(create_cause(asset, column, severity[column] ** 2, actual, expected))
    ranked = rank_causes(causes, list(new_offsets))
    if new_offsets:
        alarms.announced["drift"], alarms.drift_mode = announced | new_offsets, mode
        if "drift" in alarms.active:
            transitions.escalate_alarm(asset, "drift", ranked, time, events)
        else:
            transitions.raise_alarm(asset, Alarm("drift", time, ranked), events)
    elif "drift" in alarms.active and not is_undecided:
        if causes:
            transitions.update_causes(asset, "drift", ranked, events)
        else:
            transitions.clear_alarm(asset, "drift", time, events)
    return bool(new_offsets)
