"""The main loop: collect messages, score them as one batch, and run other threads' calls."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.load import load_settings
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.backlog import TARGET_BATCH_SECONDS, Backlog
from ocsvm_monitor.daemon.broker_session import BrokerSession
from ocsvm_monitor.daemon.counters import INTERNAL_ERROR
from ocsvm_monitor.daemon.executor import MainThreadExecutor
from ocsvm_monitor.daemon.service import MonitorService
from ocsvm_monitor.daemon.systemd import SystemdNotifier
from ocsvm_monitor.daemon.web.source import OperationOutcome
from ocsvm_monitor.errors import InputError, OperationError
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.mqtt.connector import check_secrets
from ocsvm_monitor.storage.database import StateDatabase
from ocsvm_monitor.storage.tables import Session

log = logging.getLogger(__name__)

BATCH_INTERVAL_SECONDS = 0.18  # a batch has a fixed cost; maximum alarm latency is 0.25 s
IDLE_POLL_TIMEOUT_SECONDS = 0.5  # the first message ends the wait
IDLE_AFTER_SECONDS = 3.0
MIN_CATCH_UP_SECONDS, MAX_CATCH_UP_SECONDS = 1.0, 120.0  # from when the connection opens
TRACEBACK_INTERVAL_SECONDS = 600.0


def load_checked_settings(path: Path) -> Settings:
    """Loads the config and runs every check that is possible before use, at start and reload."""
    settings = load_settings(path)
    check_secrets(settings.mqtt)
    return settings


class MainLoop:
    def __init__(self, config_path: Path, settings: Settings, database: StateDatabase) -> None:
        self.settings, self.database = settings, database
        self.reload_outcome = OperationOutcome()
        self.heartbeat_time = time.monotonic()
        """Monotonic time of the last iteration without an exception. Any thread may read it."""
        self._config_path = config_path
        self._notifier = SystemdNotifier()
        self._backlog = Backlog()
        self._next_batch_time = self._last_message_time = self._next_traceback_time = 0.0
        self._caught_up_connection_time: float | None = None

        decoder = Decoder(settings)
        self._session: Session | None = database.read_session()
        self.broker_session = BrokerSession(settings, decoder.get_filters(), self._session)
        self.service = MonitorService(settings, decoder, database, self.broker_session)
        self.executor = MainThreadExecutor(self.broker_session.connection.wake)

    def get_timestamp(self) -> Timestamp:
        """Returns the engine's time, which lags with the backlog.

        Otherwise assets whose messages are still queued would be reported as stale.
        """
        if self._backlog:
            return self._backlog.get_oldest_timestamp()
        return Timestamp(time.time(), time.monotonic())

    def start(self) -> None:
        self.service.restore_groups(
            self.settings.groups, self.get_timestamp(), self._report_progress
        )
        # Persist the client id before connecting, or a crash could orphan the broker session.
        self._session = self.broker_session.get_session()
        self.service.writer.save_session(self._session)
        self.service.writer.write_next_job()
        self._notifier.notify_ready()

    def run_iteration(self) -> None:
        """Waits for a batch and scores it. A wake-up ends the wait early."""
        self._receive_messages()
        start_time = time.monotonic()
        if start_time >= self._next_batch_time or self._backlog.has_full_batch():
            if self._score_batch():
                self.heartbeat_time = time.monotonic()
                self._notifier.ping_watchdog()
            batches_per_interval = (
                2 if self.service.engine.needs_fast_polling(self.get_timestamp()) else 1
            )
            self._next_batch_time = start_time + BATCH_INTERVAL_SECONDS / batches_per_interval
            self._backlog.adjust_batch_size(time.monotonic() - start_time)
            self._check_broker(start_time)
        self._run_guarded(lambda: self.service.poll_fits(self.get_timestamp()))
        self.executor.run_pending_calls()
        self.service.poll_saving(time.monotonic())

    def _receive_messages(self) -> None:
        connection, now = self.broker_session.connection, time.monotonic()
        is_behind = self._backlog.has_full_batch()
        is_catching_up = self._is_catching_up(is_behind)
        if self._backlog.is_full(now):
            if is_catching_up:
                return
            self.service.counters.record_shed(
                self._backlog.shed_load(), self.broker_session.filters
            )
        if is_behind:
            messages = connection.drain(TARGET_BATCH_SECONDS)
        elif now - self._last_message_time > IDLE_AFTER_SECONDS:
            messages = connection.receive(IDLE_POLL_TIMEOUT_SECONDS, until_first=True)
        else:
            messages = connection.receive(self._next_batch_time - now)
        if messages:
            self._last_message_time = time.monotonic()
            self._backlog.add_messages(messages, self._last_message_time)

    def _is_catching_up(self, is_behind: bool) -> bool:
        """Whether the backlog may be the broker's offline queue, which is throttled, not shed."""
        open_time = self.broker_session.connection.opened_at_monotonic
        age_seconds = time.monotonic() - open_time
        if not is_behind and age_seconds > MIN_CATCH_UP_SECONDS:
            self._caught_up_connection_time = open_time
        return self._caught_up_connection_time != open_time and age_seconds < MAX_CATCH_UP_SECONDS

    def _score_batch(self) -> bool:
        batch = self._backlog.pop_batch()
        self.service.engine.set_connection_time(self.broker_session.connection.state_changed_at)
        if self._run_guarded(lambda: self.service.score_messages(batch, self.get_timestamp())):
            return True
        self.service.counters.record_drop("", INTERNAL_ERROR, len(batch), detail="see the log")
        return False

    def _run_guarded(self, step: Callable[[], None]) -> bool:
        """Returns False if `step` raises an exception.

        One exception loses one batch. Persistent ones stop the heartbeat, so health checks fail.
        """
        try:
            step()
        except Exception:
            if (now := time.monotonic()) >= self._next_traceback_time:
                self._next_traceback_time = now + TRACEBACK_INTERVAL_SECONDS
                log.exception("Internal error. Please report it")
            return False
        return True

    def _check_broker(self, now: float) -> None:
        self.broker_session.check_connection(self.service.counters.delivered_filters, now)
        if (session := self.broker_session.get_session()) != self._session:
            self._session = session
            self.service.writer.save_session(session)
        broker = self.broker_session.connection.parameters.redacted_url
        problem = self.broker_session.describe_problem()
        self._notifier.set_status(f"{broker}: {problem}" if problem else f"Connected to {broker}")

    def reload_config(self) -> None:
        self._notifier.notify_reloading()
        try:
            settings = load_checked_settings(self._config_path)
            _check_restart_only_settings(self.settings, settings)
            self._score_backlog()  # with the settings that applied when the messages arrived
            self.service.apply_settings(settings, self.get_timestamp(), self._report_progress)
        except InputError as error:
            self.reload_outcome = OperationOutcome(time.time(), str(error))
            for line in f"The config is NOT reloaded; the old one applies.\n{error}".splitlines():
                log.error("%s", line)
        else:
            self.settings, self.reload_outcome = settings, OperationOutcome(time.time())
            log.info("Reloaded %s", self._config_path)
        self._notifier.notify_ready()

    def shut_down(self) -> None:
        """Scores all acknowledged messages, disconnects from the broker, and saves the state."""
        self._notifier.notify_stopping()
        self.executor.close()
        self._score_backlog()
        self._run_guarded(
            lambda: self.service.flush_pending(self.get_timestamp, self._report_progress)
        )
        self.broker_session.connection.close()
        self.service.writer.save_session(self.broker_session.get_session())
        if not self.service.save_and_back_up(self._report_progress):
            raise OperationError(f"Stopped without saving: {self.service.writer.outcome.problem}")

    def close(self) -> None:
        self.executor.close()
        self.broker_session.connection.close()
        self.service.close()

    def _score_backlog(self) -> None:
        while self._backlog:
            self._score_batch()
            self._report_progress()

    def _report_progress(self) -> None:
        self.heartbeat_time = time.monotonic()
        self._notifier.extend_timeout()


def _check_restart_only_settings(old: Settings, new: Settings) -> None:
    restart_only = {
        "http.listen": (old.http.listen, new.http.listen),
        "state_dir": (old.state_dir, new.state_dir),
        "control_socket": (old.control_socket, new.control_socket),
    }
    if changed_keys := [key for key, (before, after) in restart_only.items() if before != after]:
        raise InputError(f"A change of {' or '.join(changed_keys)} needs a restart")
