"""Runs the decoder and the engine, and dispatches their output to disk, broker, HTTP and log."""

import dataclasses
import logging
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress

from msgspec.structs import replace

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.broker_session import BrokerSession
from ocsvm_monitor.daemon.control.commands import execute_command, reconcile_named_faults
from ocsvm_monitor.daemon.control.protocol import BACKUP_COMMAND, Request
from ocsvm_monitor.daemon.counters import DaemonCounters, log_alarm, log_notice
from ocsvm_monitor.daemon.fit_worker import FitWorker
from ocsvm_monitor.daemon.state.backups import BackupScheduler
from ocsvm_monitor.daemon.state.births import BIRTHS, BirthStore
from ocsvm_monitor.daemon.state.restore import restore_group
from ocsvm_monitor.daemon.state.writer import StateWriter
from ocsvm_monitor.daemon.web.timeline import Timeline
from ocsvm_monitor.engine.engine import Engine, Output
from ocsvm_monitor.engine.training.job import FitResult
from ocsvm_monitor.engine.views import PARTS, AlarmEvent, AssetDetail, AssetStatus
from ocsvm_monitor.fault_classification.job import TrainingRequest, TrainingResult
from ocsvm_monitor.fault_classification.service import (
    CLASSIFIER,
    EPISODES,
    LABELS,
    FaultClassificationService,
)
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.mqtt.client import Message
from ocsvm_monitor.storage.database import StateDatabase
from ocsvm_monitor.storage.format_1.migration import migrate_export

log = logging.getLogger(__name__)

SHUTDOWN_FIT_TIMEOUT_SECONDS = 5.0  # at shutdown, for readings that await a first model
UNMATCHED_IGNORE_TIMEOUT_SECONDS = (
    900.0  # after which an `ignore` pattern without a match is logged
)


def _format_asset_count(count: int) -> str:
    return f"{count:,} asset{'s' * (count != 1)}"


class MonitorService:
    """Not thread-safe: use it from the main thread only."""

    def __init__(
        self,
        settings: Settings,
        decoder: Decoder,
        database: StateDatabase,
        broker_session: BrokerSession,
    ) -> None:
        self._settings, self._decoder = settings, decoder
        self._database, self._broker_session = database, broker_session
        self.engine = Engine(settings, defer_scoring=True, isolate_errors=True)
        self.fault_service = FaultClassificationService()
        self._restored_groups: set[str] = set()
        """Groups whose fault records are restored. They stay in memory if a group is removed."""
        self.births = BirthStore(decoder)
        self.counters = DaemonCounters()
        self.timeline = Timeline()
        wake = broker_session.connection.wake
        self.writer = StateWriter(
            database, self.engine.list_names, self._dump_part, wake, time.monotonic()
        )
        self._backups = BackupScheduler(database, time.monotonic())
        self._replacement_count = database.replacement_count
        self._fit_worker = FitWorker(wake)
        self._ignore_check_time: float | None = None

    def restore_groups(
        self, groups: Iterable[str], now: Timestamp, report_progress: Callable[[], None]
    ) -> None:
        snapshots = self.writer.get_snapshots()
        for group in groups:
            fault_service = None if group in self._restored_groups else self.fault_service
            self._restored_groups.add(group)
            if count := restore_group(
                self._database, self.engine, fault_service, group, now, report_progress, self.births
            ):
                log.info("Restored %s of %s", _format_asset_count(count), group)
            for name, parts in snapshots.items():
                if AssetId.parse(name).group == group:
                    self.engine.load_asset(name, parts, now)
                    self.writer.mark_dirty(name, parts)
        for status in self.engine.get_statuses(now):
            self.fault_service.episode_log.resume(status.name, status.alarms)
        reconcile_named_faults(self.engine, self.fault_service, now)
        owners = (AssetId.parse(owner) for owner in self._database.list_owners())
        asset_counts = Counter(group for group, asset in owners if asset)
        for group in sorted(asset_counts.keys() - self._settings.groups.keys()):
            log.warning(
                "NOT watched: %s of a group that the config does not have, %s, kept in %s",
                _format_asset_count(asset_counts[group]),
                group,
                self._database.path,
            )
        self.dispatch_output()

    def apply_settings(
        self, settings: Settings, now: Timestamp, report_progress: Callable[[], None]
    ) -> None:
        self._decoder.configure(settings)  # the last step that may raise InputError
        self._log_removed_groups(settings, now)
        self.dispatch_output()  # that call scored readings of assets that are removed below
        for name in self.engine.list_names():
            if AssetId.parse(name).group not in settings.groups:
                self.writer.snapshot_asset(name)
                self.timeline.remove_asset(name)
                report_progress()
        added_groups = [group for group in settings.groups if group not in self._settings.groups]
        self._settings, self._ignore_check_time = settings, None
        self.engine.configure(settings, now)
        self._broker_session.apply_settings(settings, self._decoder.get_filters())
        if added_groups:
            self.restore_groups(added_groups, now, report_progress)
        self.dispatch_output()

    def _log_removed_groups(self, settings: Settings, now: Timestamp) -> None:
        removed_groups = [group for group in self._settings.groups if group not in settings.groups]
        statuses = self.engine.get_statuses(now) if removed_groups else []
        for group in removed_groups:
            if alarm_flags := [bool(status.alarms) for status in statuses if status.group == group]:
                log.warning(
                    "NO LONGER WATCHED: %s of %s, %d of them in alarm. The config now has only "
                    "%s. If that is a typo, restore the name and reload: nothing is lost",
                    _format_asset_count(len(alarm_flags)),
                    group,
                    sum(alarm_flags),
                    ", ".join(settings.groups),
                )

    def score_messages(self, messages: list[Message], now: Timestamp) -> None:
        connection = self._broker_session.connection
        if connection.is_connected and connection.state_changed_at:
            self.births.set_connection_time(connection.state_changed_at)
        self._decoder.feed_messages(self._broker_session.drop_status_messages(messages))
        decoded = self._decoder.flush_batch()
        self.counters.record_decoded(decoded)
        self.births.record_samples(decoded.samples, self._settings.limits.assets)
        for topic, payload in decoded.outgoing_messages:
            self._broker_session.connection.publish_if_connected(topic, payload)
        self.engine.feed_samples(decoded.samples, now)
        self.dispatch_output()
        self._publish_classifications(now)
        self._log_unmatched_ignores(now, has_messages=bool(messages))

    def annotate_status(self, status: AssetStatus) -> AssetStatus:
        return self.births.annotate_status(self.fault_service.annotate_status(status))

    def annotate_detail(self, detail: AssetDetail) -> AssetDetail:
        detail = self.fault_service.annotate_detail(detail)
        return dataclasses.replace(detail, status=self.births.annotate_status(detail.status))

    def poll_fits(self, now: Timestamp) -> None:
        for request, result, duration_seconds, reason in self._fit_worker.collect_completed(
            now.monotonic
        ):
            if isinstance(request, TrainingRequest):
                if not isinstance(result, TrainingResult):
                    result = TrainingResult(None, f"The labels could not be learned: {reason}")
                if self.fault_service.apply_training_result(request, result, now.monotonic):
                    log.warning(
                        "No faults of %s are named. %s", request.group, result.error_message
                    )
            elif isinstance(result, FitResult):
                self.counters.fits = self.counters.fits.add_duration(duration_seconds)
                self.engine.install_fit(result, now)
            else:
                self.engine.report_lost_fit(request, reason, now)
            self.dispatch_output()
        while self._fit_worker.has_capacity and (
            next_request := self.fault_service.take_training_request(now.monotonic)
            or self.engine.take_fit_request()
        ):
            self._fit_worker.submit_request(next_request)

    def execute_request(self, request: Request, now: Timestamp) -> tuple[str | bytes, Future[str]]:
        """Executes an operator command. The future completes once its effect is saved."""
        if request.command == BACKUP_COMMAND:
            self._mark_all_dirty()
            return os.fsencode(self._database.path.absolute()), self.writer.watch_pending_saves()
        if request.command == "import-baseline":
            request = replace(request, data=migrate_export(request.data))
        response, output, name = execute_command(self.engine, self.fault_service, request, now)
        if name != request.asset:
            self.timeline.rename_asset(request.asset, name)
        return response, self.writer.prioritize_save({request.asset, *self.dispatch_output(output)})

    def flush_pending(
        self, get_timestamp: Callable[[], Timestamp], report_progress: Callable[[], None]
    ) -> None:
        """Scores the readings that are still being aligned, or that await a fit."""
        deadline = time.monotonic() + SHUTDOWN_FIT_TIMEOUT_SECONDS
        self.poll_fits(get_timestamp())
        while self._fit_worker.is_busy and time.monotonic() < deadline:
            self._fit_worker.wait_for_result(0.1)
            self.poll_fits(get_timestamp())
            report_progress()
        # Must follow the fits: this processes the remaining readings without a model.
        self.engine.flush(get_timestamp())
        self.fault_service.episode_log.changed_assets.update(
            name for name, _ in self.fault_service.episode_log.get_active_episodes()
        )
        self.dispatch_output()

    def poll_saving(self, now: float) -> None:
        self._resave_if_replaced()
        for owner in self.births.take_due_owners(now):
            self.writer.mark_dirty(owner, [BIRTHS])
        self.writer.poll(now)
        self._backups.poll(now)

    def save_and_back_up(self, report_progress: Callable[[], None]) -> bool:
        """Saves all state and writes a backup. Returns False if any part was not saved."""
        self._mark_births_dirty()
        for _ in range(2):  # the first attempt may detect corruption and replace the database
            if is_saved := self.writer.save_all(report_progress):
                self._backups.write_now(report_progress)
            if not self._resave_if_replaced():
                return is_saved
        return False

    def close(self) -> None:
        self._fit_worker.close()
        self.writer.close()
        self._backups.close()

    def _mark_births_dirty(self) -> None:
        for owner in self.births.list_owners():
            self.writer.mark_dirty(owner, [BIRTHS])

    def _mark_all_dirty(self) -> None:
        self._mark_births_dirty()
        self.writer.mark_all_dirty()
        for name in self.fault_service.episode_log.episodes:
            self.writer.mark_dirty(name, [EPISODES])
        for group in self.fault_service.groups:
            self.writer.mark_dirty(f"{group}/", [LABELS, CLASSIFIER])

    def _resave_if_replaced(self) -> bool:
        """Saves all state again if a backup has replaced the database, since memory is newer."""
        if self._replacement_count == self._database.replacement_count:
            return False
        self._replacement_count = self._database.replacement_count
        for owner in set(self._database.list_owners()).difference(self.engine.list_names()):
            group, asset = AssetId.parse(owner)
            if asset and group in self._settings.groups:
                self.writer.delete_owner(owner)
        self._mark_all_dirty()
        self.writer.save_session(self._broker_session.get_session())
        return True

    def _dump_part(self, name: str, part: str) -> bytes:
        if part == BIRTHS:
            return self.births.dump_part(name)
        return (
            self.engine.dump_part(name, part)
            if part in PARTS
            else self.fault_service.dump(name, part)
        )

    def _log_unmatched_ignores(self, now: Timestamp, *, has_messages: bool) -> None:
        if self._ignore_check_time is None:
            self._ignore_check_time = (
                now.monotonic + UNMATCHED_IGNORE_TIMEOUT_SECONDS if has_messages else None
            )
        elif now.monotonic >= self._ignore_check_time:
            self._ignore_check_time = math.inf
            for message in self._decoder.describe_unmatched_ignores():
                log.warning("%s", message)

    def _publish_classifications(self, now: Timestamp) -> None:
        for name, alarm in self.fault_service.classify_pending():
            with suppress(KeyError):  # a reload has removed the asset's group
                status = self.engine.get_detail(name, now).status
                event = AlarmEvent(
                    status.group, status.asset, alarm, status.shelved_until is not None
                )
                log.info("%s: %s alarm named: %s", name, alarm.kind, alarm.fault or "no name")
                self._broker_session.publish_event(event, named_at=status.last_reading or now.wall)

    def dispatch_output(self, output: Output | None = None) -> list[str]:
        """Dispatches the engine's output. Returns the assets whose saved state must change."""
        output = output or self.engine.take_output()
        for name in output.forgotten_names:
            self.writer.delete_owner(name)
        events = self.fault_service.observe(output)
        changed_fault_parts = self.fault_service.take_changed_parts()
        for changed in (output.changed_parts, changed_fault_parts):
            for name, parts in changed.items():
                self.writer.mark_dirty(name, parts)
        for event in events:
            log_alarm(event)
            self._broker_session.publish_event(event)
        for scores in output.scores:
            self.timeline.add_scores(scores)
        for name in output.forgotten_names:
            self.timeline.remove_asset(name)
        for notice in output.notices:
            log_notice(notice)
        for fit in output.fits:
            self.counters.record_fit(fit)
        for (group, reason), count in output.drops.items():
            self.counters.record_drop(group, reason, count)
        return [*output.changed_parts, *output.forgotten_names, *changed_fault_parts]
