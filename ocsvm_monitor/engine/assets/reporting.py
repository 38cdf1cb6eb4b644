"""Creates the status and detail views of assets."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from ocsvm_monitor.alignment.cycles.segmenter import CycleReading
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.engine.assets import mismatch
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.table import AssetTable
from ocsvm_monitor.engine.baseline import operating_time
from ocsvm_monitor.engine.views import (
    KINDS,
    Alarm,
    AssetDetail,
    AssetStatus,
    CycleView,
    SignalDetail,
    State,
)

GetInactiveState = Callable[[Asset], tuple[State, str] | None]

CYCLE_BAND_SIGMAS = 3.0


def create_statuses(
    table: AssetTable, slots: list[int], get_inactive_state: GetInactiveState, now: Timestamp
) -> list[AssetStatus]:
    table.rotate_peak_buckets(now.monotonic)
    index, latest = np.array(slots, np.intp), table.latest
    progress, target = table.progress.take(index), table.fit_target.take(index)
    with np.errstate(all="ignore"):
        completion = np.nan_to_num(operating_time.compute_completion(progress, target)).clip(0, 1)
        remaining = np.where(
            completion > 0.001, progress.running_seconds * (1 - completion) / completion, np.nan
        )
    peak = np.fmax(table.severity_peaks[index].max(axis=1), latest.severity[index])
    timing = table.timing.take(index)
    is_settled = timing.active | np.isnan(timing.time)
    columns = (
        *(completion, remaining, latest.score[index], latest.severity[index], peak),
        *(latest.scored[index], latest.flagged[index], timing.time, timing.running, is_settled),
    )
    statuses = []
    for (
        slot,
        fraction,
        remaining_seconds,
        score,
        severity,
        max_severity,
        scored_count,
        flagged_count,
        time,
        is_running,
        has_settled,
    ) in zip(slots, *(column.tolist() for column in columns), strict=True):
        asset = table.get_asset(slot)
        mode_state, model_state = asset.mode_state, asset.mode_state.model_state
        state, reason = get_inactive_state(asset) or _get_state(
            table,
            asset,
            is_running=is_running,
            is_settled=has_settled,
            is_scored=severity == severity,
        )
        caveat = "" if state in ("stale", "failed") else mismatch.describe_unsent_signals(asset)
        has_score = state == "watching" and severity == severity
        is_learning = (
            state != "watching" and mode_state.state == "learning" and mode_state.job_id is None
        )
        labels = asset.settings.labels
        statuses.append(
            AssetStatus(
                asset.group.name,
                asset.asset,
                {**asset.topic_labels, **labels} if labels else asset.topic_labels,
                state,
                f"{reason}, but {caveat}" if caveat else reason,
                asset.mode,
                fraction if is_learning else 1.0,
                remaining_seconds
                if is_learning and remaining_seconds == remaining_seconds
                else None,
                score if has_score else None,
                severity if has_score else None,
                max_severity if has_score else None,
                _get_active_alarms(table, asset) if asset.alarms.active else (),
                tuple(asset.alarm_history.totals),
                tuple(asset.alarm_history.escalations),
                asset.shelved_until if (asset.shelved_until or 0) > now.wall else None,
                scored_count,
                flagged_count,
                time if time == time else None,
                model_state.fit_time,
                model_state.model.support_vector_count if model_state.model else None,
                caveat,
            )
        )
    return statuses


def _get_state(
    table: AssetTable, asset: Asset, *, is_running: bool, is_settled: bool, is_scored: bool
) -> tuple[State, str]:
    mode_state = asset.mode_state
    if not is_running and asset.cycle:
        return "stopped", f"no cycle is running; the next begins {asset.cycle.boundary.describe()}"
    if not is_running:
        return "stopped", "its running signal says that it is not running"
    settings = asset.settings
    if (settings.running or settings.mode) and not is_settled:
        return "stopped", "it is settling after a start or a change of mode"
    state, failure = mode_state.state, mode_state.model_state.failure
    if state == "failed":
        return state, failure
    if state == "watching":
        if not is_scored and (reason := mismatch.describe_unscored_reading(table, asset)):
            return state, reason
        if failure:
            return state, f"the latest refit was not used: {failure}"
        return (
            state,
            f"its {'cycles' if asset.cycle else 'readings'} are being scored",
        )
    if mode_state.job_id is not None:
        return "learning", "its model is being fitted"
    source = " from machine cycles" if asset.cycle else ""
    return "learning", f"it is collecting its baseline{source}"


def _get_active_alarms(table: AssetTable, asset: Asset) -> tuple[Alarm, ...]:
    """An anomaly's causes take the latest reading's values while its severity is at least 1."""
    alarms, latest, slot = dict(asset.alarms.active), table.latest, asset.slot
    if "anomaly" in alarms and latest.severity[slot] >= 1:
        causes = []
        for cause in alarms["anomaly"].causes:
            column = asset.get_cause_column(cause)
            actual, expected = (
                float(latest.values[slot, column]),
                float(latest.expected[slot, column]),
            )
            is_current = not cause.note and np.isfinite(actual + expected)
            causes.append(replace(cause, actual=actual, expected=expected) if is_current else cause)
        alarms["anomaly"] = replace(alarms["anomaly"], causes=tuple(causes))
    return tuple(alarms[kind] for kind in KINDS if kind in alarms)


def create_cycle_views(
    table: AssetTable, asset: Asset, cycle: CycleReading
) -> tuple[CycleView, ...]:
    """One for each signal that has phases. The band follows the level that the model expects."""
    model, views = asset.cycle, []
    if not model or not (profile := model.profile) or cycle.curves is None:
        return ()
    centre, weights = profile.template.copy(), profile.compute_weights()
    for name, feature in model.features.items():
        expected = table.latest.expected[asset.slot, asset.get_column(name)]
        if feature.statistic == "phase" and name in asset.signals and np.isfinite(expected):
            points = slice(*feature.points), model.signals.index(feature.source)
            centre[points] += expected - np.average(centre[points], weights=weights[points])
    half_width = np.fmax(CYCLE_BAND_SIGMAS * profile.sigma, profile.compute_min_changes())
    seconds = (np.arange(len(centre)) * profile.step).tolist()
    for index, signal in enumerate(model.signals):
        curves = cycle.curves, centre - half_width, centre + half_width
        if profile.phases[index] and np.isfinite(cycle.curves[:, index]).all():
            unit = asset.get_signal_settings(signal).unit
            views.append(
                CycleView(signal, unit, seconds, *(one[:, index].tolist() for one in curves))
            )
    return tuple(views)


def create_detail(
    table: AssetTable,
    asset: Asset,
    status: AssetStatus,
    cycle_views: tuple[CycleView, ...],
    value_ages: dict[str, float],
) -> AssetDetail:
    latest, model = table.latest.take(asset.slot), asset.mode_state.model_state.model
    signals = []
    for column, signal in enumerate(asset.signals):
        values = [float(array[column]) for array in (latest.values, latest.expected, latest.spread)]
        text, typical, left_out = None, np.nan, None
        if asset.settings.is_categorical(signal):
            text, values = asset.group.category_texts.get(values[0]), [np.nan] * 3
        if model is not None:
            is_fitted = column < len(model.typical)
            typical = float(model.typical[column]) if is_fitted else np.nan
            left_out = model.left_out.get(column) if is_fitted else "new since the latest fit"
        if asset.is_context(signal):
            left_out = "context" if asset.is_selected(signal) else "ignored"
        actual, expected, spread = values
        unit = asset.get_signal_settings(signal).unit
        age = value_ages.get(signal, np.nan)
        signals.append(
            SignalDetail(signal, unit, actual, text, expected, spread, typical, left_out, age)
        )
    regime_count = model.regime_count if model else 0
    row_count = asset.mode_state.training_data.baseline.size + int(
        table.baseline_buffer.row_count[asset.slot]
    )
    return AssetDetail(
        status,
        tuple(signals),
        tuple(asset.alarm_history.cleared),
        regime_count,
        row_count,
        asset.cycle.describe() if asset.cycle else "",
        cycle_views,
    )
