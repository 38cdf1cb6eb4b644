"""Schedules the automatic backup, on a separate thread so that it does not block saves."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ocsvm_monitor.storage.database import StateDatabase

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 86400.0
FIRST_DELAY_SECONDS = 60.0  # minimum, after start-up
RETRY_SECONDS = 3600.0


class BackupScheduler:
    def __init__(self, database: StateDatabase, now: float) -> None:
        self._database = database
        self._executor = ThreadPoolExecutor(1, "backup")
        self._future: Future[bool] | None = None
        try:
            age_seconds = abs(time.time() - database.backup_path.stat().st_mtime)
        except OSError:
            age_seconds = INTERVAL_SECONDS
        self._next_backup_time = now + max(INTERVAL_SECONDS - age_seconds, FIRST_DELAY_SECONDS)

    def poll(self, now: float) -> None:
        """Starts a backup if one is due. Does not block."""
        if self._future and self._future.done():
            self._next_backup_time = now + (
                INTERVAL_SECONDS if self._future.result() else RETRY_SECONDS
            )
            self._future = None
        elif not self._future and now >= self._next_backup_time:
            self._future = self._executor.submit(self._write_backup)

    def write_now(self, report_progress: Callable[[], None]) -> None:
        """Writes a backup now, and blocks until it is complete."""
        self._future = self._executor.submit(self._write_backup)
        self.wait_for_backup(report_progress)

    def wait_for_backup(self, report_progress: Callable[[], None] = lambda: None) -> None:
        while self._future and not wait([self._future], timeout=1.0).done:
            report_progress()

    def close(self) -> None:
        self._executor.shutdown()

    def _write_backup(self) -> bool:
        try:
            self._database.write_backup()
        except Exception as error:  # a backup must never stop the daemon
            log.error("The automatic backup is NOT updated: %s", error)
            return False
        return True
