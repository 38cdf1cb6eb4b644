"""Queues fits when they are due, and installs their results."""

from collections import deque

import numpy as np

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.detection.model import Model
from ocsvm_monitor.detection.training import FitConfig, FitOutput
from ocsvm_monitor.engine.alarms.drift import evaluate_drift
from ocsvm_monitor.engine.assets.asset import Asset, ModeState
from ocsvm_monitor.engine.assets.isolation import ErrorIsolation
from ocsvm_monitor.engine.assets.registry import AssetRegistry
from ocsvm_monitor.engine.baseline import admission
from ocsvm_monitor.engine.baseline.operating_time import UNREACHABLE_TARGET
from ocsvm_monitor.engine.training.job import FitRequest, FitResult
from ocsvm_monitor.engine.training.pending_readings import PendingReadingQueue
from ocsvm_monitor.engine.views import KIND_BITS, FitEvent


class FitScheduler:
    def __init__(self, registry: AssetRegistry, isolation: ErrorIsolation) -> None:
        self._registry, self._isolation = registry, isolation
        self._last_job_id = -1
        self._first_fit_queue: deque[int] = deque()
        self._refit_queue: deque[int] = deque()
        self._pending_jobs: dict[int, tuple[Asset, ModeState]] = {}

    def schedule_fit(self, asset: Asset) -> None:
        """Queues a fit of the asset's current mode."""
        table, mode_state = self._registry.get_table(asset), asset.mode_state
        table.flush_training_data(asset)
        mode_state.model_state.progress_at_fit = mode_state.training_data.progress
        mode_state.job_id = self._last_job_id = self._last_job_id + 1
        self._pending_jobs[mode_state.job_id] = asset, mode_state
        (self._refit_queue if mode_state.model else self._first_fit_queue).append(mode_state.job_id)
        if mode_state.state == "learning" and asset.pending_readings is None:
            asset.pending_readings = PendingReadingQueue()
        table.fit_target.store_record(asset.slot, UNREACHABLE_TARGET)
        table.rules.is_awaiting_fit[asset.slot] = asset.pending_readings is not None

    def take_request(self) -> FitRequest | None:
        while queue := self._first_fit_queue or self._refit_queue:
            job_id = queue.popleft()
            if self._is_job_current(job_id):
                with self._isolation.catch_errors(self._pending_jobs[job_id][0]):
                    return create_request(*self._pending_jobs[job_id], job_id)
            del self._pending_jobs[job_id]
        return None

    def _is_job_current(self, job_id: int) -> bool:
        asset, mode_state = self._pending_jobs[job_id]
        is_registered = self._registry.assets.get(asset.name) is asset
        return (
            is_registered
            and mode_state.job_id == job_id
            and mode_state in asset.mode_states.values()
        )

    def install_result(self, result: FitResult, now: Timestamp) -> Asset | None:
        """Returns the asset, or None if a command has superseded the fit."""
        if result.job_id not in self._pending_jobs:
            return None
        is_current = self._is_job_current(result.job_id)
        asset, mode_state = self._pending_jobs.pop(result.job_id)
        if not is_current:
            return None
        events, table = self._registry.events, self._registry.get_table(asset)
        events.mark_changed(asset, "model")
        if mode_state.model is None:
            events.mark_changed(asset, "baseline")
        mode_state.job_id = None
        if result.output is None:
            is_refused = result.is_refused and mode_state.model is not None
            event = FitEvent(
                asset.group.name, asset.asset, "refused" if is_refused else "failed", result.reason
            )
            events.output.fits.append(event)
            mode_state.model_state.failure = result.reason
            table.refresh_slot(asset)
        else:
            self._apply_output(asset, mode_state, result.output, now)
        return asset

    def _apply_output(
        self, asset: Asset, mode_state: ModeState, output: FitOutput, now: Timestamp
    ) -> None:
        events, table, model_state = (
            self._registry.events,
            self._registry.get_table(asset),
            mode_state.model_state,
        )
        model, old_model, mode = output.model, model_state.model, _get_mode(asset, mode_state)
        events.output.fits.append(FitEvent(asset.group.name, asset.asset, "ok"))
        if mode_state.model is None:
            mode_suffix = f" mode {mode!r}" if mode else ""
            events.add_notice(asset, f"watching{mode_suffix}, with {model.regime_count} regime(s)")
            events.mark_changed(asset, "status")
        for column, reason in model.left_out.items():
            if old_model is None or column not in old_model.left_out:
                events.add_notice(asset, f"{asset.signals[column]!r} is left out: {reason}")
        if mode_state is asset.mode_state:
            table.flush_training_data(asset)
        admission.apply_fit(asset, mode, output, events)
        is_raised = False
        if output.drift is not None:
            time = float(table.timing.time[asset.slot])
            is_raised = evaluate_drift(asset, mode, output.drift, time, events)
        model_state.previous_model, model_state.failure, model_state.fit_time = (
            mode_state.model,
            "",
            now.wall,
        )
        asset.alarm_history.was_ever_fitted = True
        self.replace_model(asset, mode_state, model)
        table.flags.unreported[asset.slot] |= KIND_BITS["drift"] * is_raised
        if output.random_walk_columns and mode_state is asset.mode_state:
            self.schedule_fit(asset)

    def replace_model(self, asset: Asset, mode_state: ModeState, model: Model) -> None:
        table = self._registry.get_table(asset)
        if mode_state is asset.mode_state:
            table.replace_model(asset, model)
        else:
            mode_state.model_state.model, mode_state.model_state.is_outdated = model, False
            table.refresh_slot(asset)
        if asset.alarms.active:
            self._registry.events.mark_changed(asset, "status")


def create_config(asset: Asset) -> FitConfig:
    settings, signals = asset.settings, asset.signals
    return FitConfig(
        signals=signals,
        is_categorical=np.array([settings.is_categorical(signal) for signal in signals]),
        is_angle=np.array(
            [asset.get_signal_settings(signal).type == "angle" for signal in signals]
        ),
        is_context=np.array([asset.is_context(signal) for signal in signals]),
        method=settings.detector.method,
        nu=settings.detector.nu,
        estimator=settings.detector.model,
        options=settings.detector.get_estimator_options(),
    )


def create_request(asset: Asset, mode_state: ModeState, job_id: int) -> FitRequest:
    data = mode_state.training_data.baseline.get_training_set()
    experience = admission.collect_fit_context(asset, _get_mode(asset, mode_state))
    return FitRequest(asset.name, job_id, create_config(asset), data, experience)


def _get_mode(asset: Asset, mode_state: ModeState) -> str | None:
    return next(mode for mode, candidate in asset.mode_states.items() if candidate is mode_state)
