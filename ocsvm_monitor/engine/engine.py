"""The facade that the daemon and replay call. Asset names have the form GROUP/ASSET."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ocsvm_monitor.alignment.aligner import Aligner
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.engine.alarms import transitions
from ocsvm_monitor.engine.assets import reporting
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.isolation import ErrorIsolation
from ocsvm_monitor.engine.assets.mismatch import MismatchReporter, describe_sibling_mismatch
from ocsvm_monitor.engine.assets.registry import DISTANT_PAST, AssetRegistry
from ocsvm_monitor.engine.assets.staleness import StalenessMonitor
from ocsvm_monitor.engine.commands import handlers, reconfiguration, undo
from ocsvm_monitor.engine.output_buffer import Output
from ocsvm_monitor.engine.persistence import model_archive, model_state
from ocsvm_monitor.engine.persistence.asset_state import AssetSerializer
from ocsvm_monitor.engine.pipeline.dispatcher import Dispatcher
from ocsvm_monitor.engine.pipeline.summarizer import Summarizer
from ocsvm_monitor.engine.training.job import FitRequest, FitResult
from ocsvm_monitor.engine.training.scheduler import FitScheduler
from ocsvm_monitor.engine.views import PARTS, AssetDetail, AssetStatus, CycleView, Part, State
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.samples import Readings, Samples

__all__ = ["Engine", "Output"]

SWEEP_INTERVAL_SECONDS = 10.0


class Engine:
    def __init__(
        self,
        settings: Settings,
        *,
        inline_fits: bool = False,
        defer_scoring: bool = False,
        isolate_errors: bool = False,
    ) -> None:
        """With `inline_fits`, each fit runs synchronously at the reading that makes it due.

        With `defer_scoring`, readings that cannot change an alarm are scored in batches: at the
        next query or command, or after `batcher.MAX_DELAY_SECONDS`. This only delays their scores
        in `take_output`.

        With `isolate_errors`, an internal error makes its asset `failed` instead of propagating.
        """
        self._registry = AssetRegistry(settings)
        self._isolation = ErrorIsolation(self._registry, is_enabled=isolate_errors)
        self._scheduler = FitScheduler(self._registry, self._isolation)
        self._dispatcher = Dispatcher(
            self._registry,
            self._scheduler,
            self._isolation,
            inline_fits=inline_fits,
            defer_scoring=defer_scoring,
        )
        self._summarizer = Summarizer(self._registry, self._dispatcher, self._isolation)
        self._aligner = Aligner(settings)
        self._staleness = StalenessMonitor(self._registry, self._aligner)
        self._mismatches = MismatchReporter(self._registry)
        self._serializer = AssetSerializer(self._registry, self._aligner)
        self._last_sweep_monotonic = DISTANT_PAST
        self._registry.add_listed_assets(self._registry.now)

    def configure(self, settings: Settings, now: Timestamp) -> None:
        """Applies `settings`. Assets of a removed group are unloaded; their saved state stays."""
        registry = self._registry
        registry.now = now
        self._dispatcher.flush_deferred(now)
        old_fingerprints = {
            asset: asset.get_config_fingerprint() for asset in registry.assets.values()
        }
        registry.configure(settings)
        self._aligner.configure(settings)
        for asset, fingerprint in old_fingerprints.items():
            if asset.group.name in registry.groups:
                with self._isolation.catch_errors(asset):
                    self._reconcile_settings(asset, fingerprint, now)
                    registry.get_table(asset).refresh_slot(asset)
        registry.add_listed_assets(now)

    def feed_samples(self, samples: Sequence[Samples], now: Timestamp) -> None:
        """Aligns and scores. Call it every loop iteration, even with no samples, to run timers."""
        self._feed_aligned(self._aligner.feed(samples, now), now)
        if abs(now.monotonic - self._last_sweep_monotonic) >= SWEEP_INTERVAL_SECONDS:
            self._run_periodic_checks(now)

    def feed_readings(self, readings: Sequence[Readings], now: Timestamp) -> None:
        self._registry.now = now
        self._summarizer.feed_readings(readings, now)

    def flush(self, now: Timestamp) -> None:
        """Processes every reading that is still incomplete, deferred or pending."""
        self._feed_aligned(self._aligner.flush(now), now)
        self._summarizer.close_windows(now, is_final=True)
        for asset in list(self._registry.assets.values()):
            self._dispatcher.drain_asset(asset, now)

    def set_connection_time(self, wall_time: float | None) -> None:
        """When the broker connection was last opened or lost: an earlier death may be missed."""
        if wall_time is not None:
            self._aligner.connection_time = wall_time

    def needs_fast_polling(self, now: Timestamp) -> bool:
        """Whether `feed_samples` must be called twice as often to keep the alarm latency."""
        return self._aligner.has_recent_short_wait(now)

    def take_output(self) -> Output:
        return self._registry.events.take_output()

    def take_fit_request(self) -> FitRequest | None:
        """The next fit by priority. It copies a baseline, so call it only when a fit can start."""
        with np.errstate(all="ignore"):
            return self._scheduler.take_request()

    def install_fit(self, result: FitResult, now: Timestamp) -> None:
        with self._isolation.catch_errors(self._registry.assets.get(result.name)):
            self._dispatcher.install_fit(result, now)

    def report_lost_fit(self, request: FitRequest, reason: str, now: Timestamp) -> None:
        self.install_fit(FitResult(request.name, request.job_id, reason=reason), now)

    def list_names(self) -> list[str]:
        return list(self._registry.assets)

    def get_statuses(self, now: Timestamp) -> list[AssetStatus]:
        self._dispatcher.flush_deferred(now)
        get_inactive_state, statuses = partial(self._get_inactive_state, now), []
        for table in self._registry.tables.values():
            slots = [slot for slot, asset in enumerate(table.assets) if asset]
            statuses += reporting.create_statuses(table, slots, get_inactive_state, now)
        return statuses

    def get_detail(self, name: str, now: Timestamp) -> AssetDetail:
        self._dispatcher.flush_deferred(now)
        asset = self._registry.assets[name]
        table = self._registry.get_table(asset)
        get_inactive_state = partial(self._get_inactive_state, now)
        (status,) = reporting.create_statuses(table, [asset.slot], get_inactive_state, now)
        cycle_views = self.get_cycle_views(name, np.inf)
        value_ages = self._staleness.get_value_ages(now, asset)
        return reporting.create_detail(table, asset, status, cycle_views, value_ages)

    def get_cycle_views(self, name: str, time: float) -> tuple[CycleView, ...]:
        """Of the last cycle up to `time`, among those that the asset's latest rows completed."""
        asset = self._registry.assets[name]
        cycle = self._summarizer.find_cycle(asset, time)
        table = self._registry.get_table(asset)
        return reporting.create_cycle_views(table, asset, cycle) if cycle else ()

    def dump_part(self, name: str, part: Part) -> bytes:
        self._dispatcher.flush_deferred(self._registry.now)
        return self._serializer.dump_part(self._registry.assets[name], part)

    def load_asset(self, name: str, parts: Mapping[Part, bytes], now: Timestamp) -> None:
        """Loads any subset of the parts from `dump_part`. Raises InputError if one is invalid."""
        self._registry.now = now
        self._dispatcher.flush_deferred(now)
        asset, fingerprint = self._serializer.load_asset(name, parts, now)
        self._reconcile_settings(asset, fingerprint or asset.get_config_fingerprint(), now)

    def finish_learning(self, name: str, now: Timestamp) -> None:
        """Synchronously fits each baseline of the asset that has reached `min_readings`."""
        handlers.finish_learning(self._registry, self._drain_asset(name, now), now)

    def mark_normal(self, name: str, now: Timestamp) -> str:
        asset = self._registry.get_asset(name)
        if asset.mode_state.model_state.model is None and asset.mode_state.model_state.is_outdated:
            raise InputError(f"{name} has no model until its pending fit is done: try again then")
        response = handlers.mark_normal(
            self._registry, self._scheduler, self._drain_asset(name, now), now
        )
        self._dispatcher.run_inline_fits(now)
        return response

    def set_named_faults(
        self, name: str, added: set[float], removed: set[float], now: Timestamp
    ) -> None:
        """`added` and `removed` are anomaly start times. A named fault is never learned."""
        self._dispatcher.flush_deferred(now)  # readings that are pending for a fit stay queued
        handlers.set_named_faults(self._registry, self._registry.get_asset(name), added, removed)

    def shelve(self, name: str, seconds: float, now: Timestamp) -> str:
        return handlers.shelve_asset(self._registry, self._registry.get_asset(name), seconds, now)

    def unshelve(self, name: str, now: Timestamp) -> str:
        return handlers.unshelve_asset(self._registry, self._registry.get_asset(name))

    def relearn(self, name: str, now: Timestamp) -> str:
        asset = self._drain_asset(name, now)
        self._isolation.clear_error(asset)
        return handlers.relearn_asset(self._registry, asset, now)

    def rollback(self, name: str, now: Timestamp) -> str:
        asset = self._drain_asset(name, now)
        if former_name := undo.get_former_name(asset):
            self._move_asset(asset, former_name, now).undo_stack.pop()
            return f"Undid rename: {name} is {former_name} again."
        response = handlers.roll_back_asset(self._registry, self._scheduler, asset, now)
        self._isolation.clear_error(asset)
        reconfiguration.clear_unwatched_alarms(self._registry, asset, now)
        self._dispatcher.request_pending_fit(asset, now)
        return response

    def rename(self, name: str, new_name: str, now: Timestamp) -> str:
        """`new_name` may already exist and be learning, as it does after a device is renamed."""
        undo.record_rename(self._move_asset(self._drain_asset(name, now), new_name, now), name)
        return f"Renamed {name} to {new_name}."

    def forget(self, name: str, now: Timestamp) -> str:
        registry, asset = self._registry, self._drain_asset(name, now)
        registry.reset_alarms(asset, tuple(asset.alarms.active), now)
        registry.remove_asset(asset)
        self._isolation.clear_error(asset)
        self._aligner.remove_asset(name)
        registry.events.mark_forgotten(asset)
        if asset.is_listed:
            self.load_asset(name, {}, now)
        return f"Forgot {name}."

    def export_model(self, name: str) -> bytes:
        asset = self._registry.get_asset(name)
        self._dispatcher.flush_deferred(self._registry.now)
        self._registry.get_table(asset).flush_training_data(asset)
        return model_archive.pack_asset(asset)

    def import_model(self, name: str, data: bytes, now: Timestamp) -> str:
        registry, parts = self._registry, model_archive.unpack_parts(data)
        source = registry.create_asset(name, now)
        fingerprint = model_state.load_learned_parts(source, parts).fingerprint or {}
        if changed := model_state.diff_fingerprints(
            fingerprint, source.get_config_fingerprint(), source.signals
        ):
            raise InputError(f"the model was learned with other settings for {', '.join(changed)}")
        if not any(
            mode_state.model_state.model or mode_state.model_state.is_outdated
            for mode_state in source.mode_states.values()
        ):
            raise InputError("the file holds neither a usable model nor a baseline to fit one from")
        if name not in registry.assets:
            if len(registry.assets) >= registry.settings.limits.assets:
                raise InputError(f"{name} would be one more than limits.assets allows")
            self.load_asset(name, {}, now)
        asset = self._drain_asset(name, now)
        _check_signals(asset, source)
        warning = describe_sibling_mismatch(asset, source)
        handlers.import_model(registry, asset, source, parts, now)
        self._isolation.clear_error(asset)
        self._reconcile_settings(asset, asset.get_config_fingerprint(), now)
        return f"{name} is now watched with the imported baseline.{warning}"

    def _get_inactive_state(self, now: Timestamp, asset: Asset) -> tuple[State, str] | None:
        return self._isolation.get_state(asset) or self._staleness.get_state(now, asset)

    def _drain_asset(self, name: str, now: Timestamp) -> Asset:
        """Returns the asset with no readings queued, since a command may precede its first fit."""
        asset, self._registry.now = self._registry.get_asset(name), now
        self._dispatcher.drain_asset(asset, now)
        return asset

    def _move_asset(self, asset: Asset, name: str, now: Timestamp) -> Asset:
        registry = self._registry
        handlers.check_rename(registry, asset, name, now)
        parts = {part: self._serializer.dump_part(asset, part) for part in PARTS}
        active_alarms = list(asset.alarms.active.values())
        if replaced := registry.assets.get(name):
            self._dispatcher.drain_asset(replaced, now)
            registry.reset_alarms(replaced, tuple(replaced.alarms.active), now)
        self.forget(asset.name, now)
        moved, fingerprint = self._serializer.load_asset(name, parts, now)
        for alarm in active_alarms:
            transitions.restore_alarm(moved, alarm, registry.events)
        self._reconcile_settings(moved, fingerprint or moved.get_config_fingerprint(), now)
        registry.events.mark_changed(moved, *PARTS)
        return moved

    def _reconcile_settings(
        self, asset: Asset, fingerprint: dict[str, str], now: Timestamp
    ) -> None:
        """Adapts the state that `asset` learned under `fingerprint` to its current settings."""
        if changed := model_state.diff_fingerprints(
            fingerprint, asset.get_config_fingerprint(), asset.signals
        ):
            self._dispatcher.drain_asset(asset, now)
            reconfiguration.adapt_baseline(self._registry, asset, fingerprint, changed)
        reconfiguration.clear_unwatched_alarms(self._registry, asset, now)
        self._dispatcher.refit_if_outdated(asset, now)

    def _feed_aligned(self, readings: Sequence[Readings], now: Timestamp) -> None:
        self._registry.now = now
        self._summarizer.feed_readings(readings, now)
        self._registry.events.output.drops.update(self._aligner.take_drops())
        self._staleness.update_last_seen(now)

    def _run_periodic_checks(self, now: Timestamp) -> None:
        self._last_sweep_monotonic = now.monotonic
        self._summarizer.close_windows(now, is_final=False)
        handlers.expire_shelving(self._registry, self._aligner.host_clock.correct_timestamp(now))
        for asset in self._staleness.check_assets(now):
            self.forget(asset.name, now)
        self._mismatches.report_mismatches(now)


def _check_signals(asset: Asset, source: Asset) -> None:
    """Checks that `asset` sends each signal that has values in an unfitted baseline of `source`."""
    required = {
        name
        for mode_state in source.mode_states.values()
        if mode_state.model_state.model is None and mode_state.model_state.is_outdated
        for name, values in zip(
            source.signals, mode_state.training_data.baseline.rows["values"].T, strict=True
        )
        if not (source.is_context(name) or source.is_derived(name)) and not np.isnan(values).all()
    }
    if asset.signals and (missing := sorted(required - set(asset.signals))):
        raise InputError(
            f"the baseline has signals that {asset.name} does not send: {', '.join(missing)};"
            f" it sends {', '.join(asset.signals)}"
        )
