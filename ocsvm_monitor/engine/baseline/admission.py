"""Decides whether the readings of a deviation are withheld from the baseline or learned."""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.calibration import EPISODE_SUFFIX
from ocsvm_monitor.detection.constants import DAY_SECONDS, DEFAULT_MARGIN
from ocsvm_monitor.detection.detectors import CHARTS, STUCK
from ocsvm_monitor.detection.preprocessing.regimes import classify_rows
from ocsvm_monitor.detection.training import AcceptedState, FitOutput, FitPriors
from ocsvm_monitor.engine.alarms import transitions
from ocsvm_monitor.engine.alarms.state import Deviation
from ocsvm_monitor.engine.assets.asset import Asset, Episode, ModeState, TrainingData
from ocsvm_monitor.engine.baseline.named_episodes import infer_named_episodes
from ocsvm_monitor.engine.baseline.store import RUN_LENGTH
from ocsvm_monitor.engine.output_buffer import EventBuffer
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array

MAX_UNNAMED_EPISODES, MAX_NAMED_EPISODES = 32, 128  # per mode
MAX_ACCEPTED_STATES = 6  # per mode


def get_withheld_mask(asset: Asset) -> Array:
    model, is_withheld = (
        asset.mode_state.model_state.model,
        np.zeros(asset.mode_state.training_data.baseline.width, bool),
    )
    if model is not None and model.pointwise is not None:
        return is_withheld | ("anomaly" in asset.alarms.active)
    is_withheld[
        [deviation.column for deviation in asset.get_deviations() if not deviation.is_self_produced]
    ] = True
    return is_withheld


def withhold_rows(asset: Asset, start: float, *, is_withheld: bool) -> None:
    """Sets the withheld flag of all signals, since `method: plain` has no per-signal result."""
    baseline = asset.mode_state.training_data.baseline
    lead_seconds = (
        is_withheld * parameters.EWMA_SAMPLES * asset.mode_state.training_data.progress.period
    )
    baseline.set_withheld(
        list(range(baseline.width)), start - lead_seconds, np.inf, is_withheld=is_withheld
    )
    asset.alarms.change_time = start
    transitions.set_deviations(asset, [])


def collect_maxima(asset: Asset, charts: dict[str, Array], runs: Array, is_broken: Array) -> None:
    """Adds the chart and stuck-test maxima to the deviations' peaks or the calibration history."""
    model, training_data = asset.mode_state.model, asset.mode_state.training_data
    if model is None:
        return
    tables, width = model.tables, len(model.typical)
    is_observed = tables.is_watched & ~is_broken[:width]
    margin, maxima = asset.settings.alarm.margin / DEFAULT_MARGIN, {}
    deviations = [deviation for deviation in asset.get_deviations() if deviation.column < width]
    is_observed[[deviation.column for deviation in deviations]] = False
    for chart in CHARTS:
        peaks = charts[chart.name][:, :width] * tables.regimes.pooled_sigma
        for deviation in deviations:
            deviation.peaks[chart.name] = np.fmax(
                deviation.peaks.get(chart.name, 0), peaks[:, deviation.column]
            )
        if peaks.any():
            # A residual beyond its limit without a deviation only reflects another signal.
            is_within = peaks < margin * tables.get_limits(chart.name)
            maxima[chart.name] = np.where(is_observed & is_within, peaks, np.nan)
    if maxima:
        limits = 1 / np.array([tables.stuck.inverse_run, tables.stuck.inverse_joint_run])
        maxima[STUCK.name] = np.where(runs[:, :width] < limits, runs[:, :width], np.nan)
        training_data.history.add_maxima(training_data.progress.time, maxima)


def begin_deviation(asset: Asset, deviation: Deviation) -> None:
    model = asset.mode_state.model
    assert model is not None
    deviation.limits = {
        chart.name: model.tables.get_limits(chart.name)[:, deviation.column] for chart in CHARTS
    }
    transitions.add_deviation(asset, deviation)
    # The EWMA lags the fault, so earlier readings are withheld too.
    start = deviation.onset - parameters.EWMA_SAMPLES * float(model.tables.period)
    asset.mode_state.training_data.baseline.set_withheld(
        [deviation.column], start, np.inf, is_withheld=True
    )


def end_deviation(asset: Asset, deviation: Deviation) -> None:
    """The peak counts for one day whatever the duration, so only recurring ones become normal."""
    remaining = [entry for entry in asset.alarms.deviations if entry is not deviation]
    transitions.set_deviations(asset, remaining)
    training_data, alarm = asset.mode_state.training_data, asset.alarms.active.get("anomaly")
    _add_peaks(asset.mode_state, deviation, 1)
    if alarm is None:
        return
    named_faults = asset.alarm_history.named_faults
    named = [entry for entry in training_data.episodes if entry.alarm_start in named_faults]
    others = [entry for entry in training_data.episodes if entry.alarm_start not in named_faults]
    episode = _create_episode(deviation, alarm.start, training_data.progress.time)
    training_data.episodes = [
        *named[-MAX_NAMED_EPISODES:],
        *others[1 - MAX_UNNAMED_EPISODES :],
        episode,
    ]
    _admit_recurring_episodes(training_data, deviation.column, named_faults)


def _admit_recurring_episodes(
    training_data: TrainingData, column: int, named_faults: list[float]
) -> None:
    """Admits episodes of a size that recurred on several days, so that they may form a regime."""
    oldest = training_data.progress.time - parameters.HISTORY_DAYS * DAY_SECONDS
    episodes = [
        episode
        for episode in training_data.episodes
        if episode.column == column
        and episode.end > oldest
        and episode.alarm_start not in named_faults
    ]
    sizes, day_sizes = [_get_episode_size(episode) for episode in episodes], dict[float, float]()
    for episode, size in zip(episodes, sizes, strict=True):
        day_sizes[episode.end // DAY_SECONDS] = max(
            day_sizes.get(episode.end // DAY_SECONDS, 0), size
        )
    if len(day_sizes) < (day_count := parameters.RECURRENCE_DAYS - 2):
        return
    max_size = parameters.RECURRENCE_RATIO * sorted(day_sizes.values())[-day_count]
    lead_seconds = 2 * parameters.EWMA_SAMPLES * training_data.progress.period
    for episode, size in zip(episodes, sizes, strict=True):
        if size <= max_size:
            start, end = episode.onset - lead_seconds, episode.end + 1e-3
            training_data.baseline.set_withheld([column], start, end, is_withheld=False)


def _get_episode_size(episode: Episode) -> float:
    """About half of its largest peak, in the signal's unit."""
    ceilings = np.array([[0, 0], *episode.ceilings.values()])
    return float(ceilings[np.isfinite(ceilings)].max())


def apply_fit(asset: Asset, mode: str | None, output: FitOutput, events: EventBuffer) -> None:
    """Updates the training data with the results of a fit."""
    mode_state, period = asset.mode_states[mode], float(output.model.tables.period)
    training_data = mode_state.training_data
    training_data.history = training_data.history.adapt(
        period, output.model.tables.regimes.pooled_sigma
    )
    training_data.episodes = [
        *training_data.episodes,
        *infer_named_episodes(asset, mode_state, output.model.tables),
    ]
    if output.reference is not None:
        training_data.reference, training_data.rebased_columns = output.reference, []
    for deviation in asset.alarms.deviations:
        if deviation.mode == mode and deviation.column in output.random_walk_columns:
            _admit_deviation(mode_state, deviation)
            text = "has moved no further than it does by itself, so its new level is being learned"
            events.add_notice(asset, f"{asset.signals[deviation.column]!r} {text}")


def _admit_deviation(mode_state: ModeState, deviation: Deviation) -> None:
    """The next fit learns its readings, and tolerates its peaks as if they had recurred."""
    deviation.is_self_produced, deviation.needs_running = True, False
    mode_state.training_data.baseline.set_withheld(
        [deviation.column], deviation.onset, np.inf, is_withheld=False
    )
    _add_peaks(mode_state, deviation, parameters.RECURRENCE_DAYS)


def accept_current_state(asset: Asset) -> None:
    """Learns the readings since the anomaly last changed, and none that come after this call."""
    training_data, model, deviations = (
        asset.mode_state.training_data,
        asset.mode_state.model_state.model,
        asset.get_deviations(),
    )
    if model is None:
        return
    baseline, tables, width = training_data.baseline, model.tables, len(model.typical)
    start = asset.alarms.change_time - 2.5 * float(tables.period)
    columns = [deviation.column for deviation in deviations] or list(range(width))
    data = baseline.get_training_set()
    rows = baseline.recent[-max(1, int((baseline.recent[:, -1] >= start).sum())) :, :-1]
    if any(deviation.needs_running for deviation in deviations):
        # If the machine is at rest now, accept the readings from when it last ran.
        for candidates in rows, data.values[data.withheld[:, columns].all(axis=1)], rows[:0]:
            if len(candidates):
                is_rest = tables.regimes.is_rest[
                    classify_rows(tables.regimes, candidates[:, :width])[0]
                ]
                if not is_rest[-1] or candidates is not rows:
                    rows = candidates[~is_rest][-RUN_LENGTH:] if not is_rest.all() else rows
                    break
    if len(rows):
        sigma = statistics.compute_winsorized_moments(rows[:, columns], parameters.TAIL_FRACTION)[1]
        tolerance = parameters.OUTLIER_SIGMAS * np.fmax(sigma, tables.regimes.pooled_sigma[columns])
        state = AcceptedState(rows.copy(), columns, tolerance)
        training_data.accepted = [*training_data.accepted, state][-MAX_ACCEPTED_STATES:]
    baseline.set_withheld(columns, start, np.inf, is_withheld=False)


def withhold_named_fault(asset: Asset, alarm_start: float) -> None:
    """Withholds the readings of the anomaly that began at `alarm_start`, even if admitted."""
    alarm = asset.alarms.active.get("anomaly")
    for mode, mode_state in asset.mode_states.items():
        spans = [
            (episode.column, episode.onset, episode.end)
            for episode in mode_state.training_data.episodes
            if episode.alarm_start == alarm_start
        ]
        for deviation in asset.alarms.deviations if alarm and alarm.start == alarm_start else ():
            if deviation.mode == mode:
                deviation.is_self_produced = False
                spans.append((deviation.column, deviation.onset, np.inf))
        for column, start, end in spans:
            mode_state.training_data.baseline.set_withheld([column], start, end, is_withheld=True)


def collect_fit_context(asset: Asset, mode: str | None) -> FitPriors:
    """Returns a copy, since readings keep arriving while the fit runs."""
    mode_state, alarm = asset.mode_states[mode], asset.alarms.active.get("anomaly")
    training_data, model = mode_state.training_data, mode_state.model_state.model
    deviations = [deviation for deviation in asset.alarms.deviations if deviation.mode == mode]
    episodes = training_data.episodes + [
        _create_episode(deviation, alarm.start, np.inf) for deviation in deviations if alarm
    ]
    ceilings: dict[str, Array] = {}
    for episode in episodes:
        for name, ceiling in (
            episode.ceilings.items()
            if episode.alarm_start in asset.alarm_history.named_faults
            else ()
        ):
            bounds = ceilings.setdefault(name, np.full((2, len(asset.signals)), np.inf))
            bounds[:, episode.column] = np.minimum(bounds[:, episode.column], ceiling)
    is_named = alarm is not None and alarm.start in asset.alarm_history.named_faults
    return FitPriors(
        training_data.history.copy(),
        tuple(training_data.accepted),
        ceilings,
        training_data.reference,
        tuple(training_data.rebased_columns),
        {
            deviation.column: deviation.onset
            for deviation in deviations
            if not deviation.is_self_produced
        },
        is_named,
        None if model is None else model.tables,
    )


def _add_peaks(mode_state: ModeState, deviation: Deviation, day_count: int) -> None:
    maxima = {}
    for name, peak in deviation.peaks.items():
        name += EPISODE_SUFFIX
        maxima[name] = np.full((2, mode_state.training_data.baseline.width), np.nan)
        maxima[name][:, deviation.column] = peak
    mode_state.training_data.history.add_maxima(
        mode_state.training_data.progress.time, maxima, day_count
    )


def _create_episode(deviation: Deviation, alarm_start: float, end: float) -> Episode:
    ceilings = {
        name: np.where(peak >= limit, np.maximum(limit, peak / 2), np.inf)
        for name, peak in deviation.peaks.items()
        if (limit := deviation.limits.get(name)) is not None and (peak >= limit).any()
    }
    return Episode(deviation.column, alarm_start, deviation.onset, end, ceilings)
