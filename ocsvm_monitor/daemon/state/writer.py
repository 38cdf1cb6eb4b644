"""Schedules saves. The main thread serialises the parts; a thread commits each job atomically."""

import logging
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from ocsvm_monitor.daemon.web.source import OperationOutcome
from ocsvm_monitor.engine.views import PARTS, Part
from ocsvm_monitor.storage.database import StateDatabase, WriteError
from ocsvm_monitor.storage.tables import Session, Transaction

log = logging.getLogger(__name__)

FULL_SAVE_INTERVAL_SECONDS = 6 * 3600.0
SAVE_SLOT_COUNT = 360  # each asset is saved in one slot (a minute) per interval, to spread writes
RETRY_SECONDS = 5.0
MAX_JOB_ASSETS = 64
JOB_TIME_BUDGET_SECONDS = 0.01  # of main-thread time, to serialise the parts of one job

type UnsavedParts = dict[str, bytes | None]
"""An asset's unsaved parts. None means serialise when the job starts, which bounds memory."""


@dataclass
class _Job:
    contents: dict[str, dict[str, bytes]] = field(default_factory=dict)
    unsaved: dict[str, UnsavedParts] = field(default_factory=dict)
    encoding_errors: dict[str, str] = field(default_factory=dict)
    deletions: set[str] = field(default_factory=set)
    priority_owners: set[str] = field(default_factory=set)
    """The owners that commands have changed. They share one transaction with the deletions."""
    session: Session | None = None
    save_futures: list[tuple[set[str], Future[str]]] = field(default_factory=list)


class StateWriter:
    def __init__(
        self,
        database: StateDatabase,
        list_names: Callable[[], Iterable[str]],
        dump_part: Callable[[str, str], bytes],
        wake: Callable[[], None],
        now: float,
    ) -> None:
        self.outcome = OperationOutcome()
        self._database = database
        self._list_names = list_names
        self._dump_part = dump_part
        self._wake = wake
        self._dirty: dict[str, UnsavedParts] = {}
        self._failed: dict[str, UnsavedParts] = {}
        self._next_job = _Job()
        self._running: tuple[_Job, Future[None]] | None = None
        self._queue_watchers: list[tuple[set[str], Future[str]]] = []
        self._executor = ThreadPoolExecutor(1, "disk")
        self._retry_time = now
        self._slot_index, self._next_slot_time = (
            0,
            now + FULL_SAVE_INTERVAL_SECONDS / SAVE_SLOT_COUNT,
        )

    def mark_dirty(self, name: str, parts: Iterable[str]) -> None:
        unsaved = self._dirty.setdefault(name, {})
        unsaved |= self._failed.pop(name, {}) | dict.fromkeys(parts)

    def mark_all_dirty(self) -> None:
        for name in list(self._failed):
            self.mark_dirty(name, ())
        for name in self._list_names():
            self.mark_dirty(name, PARTS)

    def snapshot_asset(self, name: str) -> None:
        """Serialises all parts of an asset now, before the engine removes it."""
        self.mark_dirty(name, ())
        self._dirty[name] |= {part: self._dump_part(name, part) for part in PARTS}

    def get_snapshots(self) -> dict[str, dict[Part, bytes]]:
        """Returns the unwritten parts that `snapshot_asset` serialised.

        Blocks until the running job is complete, so that all other parts are in the database.
        """
        self._collect_job(block=True)
        return {
            name: parts
            for name, unsaved in (self._failed | self._dirty).items()
            if (parts := {part: data for part in PARTS if (data := unsaved.get(part)) is not None})
        }

    def delete_owner(self, name: str) -> None:
        self._dirty.pop(name, None)
        self._failed.pop(name, None)
        self._next_job.deletions.add(name)

    def save_session(self, session: Session) -> None:
        self._next_job.session = session

    def prioritize_save(self, names: Iterable[str]) -> Future[str]:
        """Saves `names` first, in one transaction. The result is the error, or "" once saved."""
        names = set(names)
        save_future: Future[str] = Future()
        self._next_job.priority_owners |= names
        self._next_job.save_futures.append((names, save_future))
        return save_future

    def watch_pending_saves(self) -> Future[str]:
        """The result is "" once all currently dirty parts are saved, or else the error."""
        if not self._dirty:
            return self.prioritize_save(())
        future: Future[str] = Future()
        self._queue_watchers.append((set(self._dirty), future))
        return future

    def poll(self, now: float) -> None:
        """Collects a completed job and starts the next. Does not block."""
        if now >= self._next_slot_time:
            self._mark_next_slot(now)
        self._collect_job(block=False, now=now)
        if not self._running:
            self._start_job(now)

    def save_all(self, report_progress: Callable[[], None]) -> bool:
        """Saves all assets. Returns False if any part was not saved."""
        self._collect_job(block=True)
        self.mark_all_dirty()
        self._retry_time = 0.0
        while self._start_job(now=0.0):
            while self._running and not wait([self._running[1]], timeout=1.0).done:
                report_progress()
            self._collect_job(block=True)
            report_progress()
        return not self.outcome.problem

    def write_next_job(self) -> None:
        """Writes the next job, and blocks until it is complete."""
        self._collect_job(block=True)
        self._start_job(time.monotonic())
        self._collect_job(block=True)

    def close(self) -> None:
        self._executor.shutdown()

    def _mark_next_slot(self, now: float) -> None:
        self._next_slot_time = max(
            self._next_slot_time + FULL_SAVE_INTERVAL_SECONDS / SAVE_SLOT_COUNT, now
        )
        self._slot_index = (self._slot_index + 1) % SAVE_SLOT_COUNT
        for name in self._list_names():
            if zlib.crc32(name.encode(errors="replace")) % SAVE_SLOT_COUNT == self._slot_index:
                self.mark_dirty(name, PARTS)

    def _start_job(self, now: float) -> bool:
        is_retry_due = now >= self._retry_time
        job = self._next_job
        has_retries = job.session or job.deletions or self._failed
        if not (self._dirty or job.save_futures or (has_retries and is_retry_due)):
            return False
        self._next_job = _Job()
        for name in job.priority_owners:
            self._add_to_job(job, name, self._dirty.pop(name, {}) | self._failed.pop(name, {}))
        deadline = time.monotonic() + JOB_TIME_BUDGET_SECONDS
        for queue in (self._dirty, self._failed) if is_retry_due else (self._dirty,):
            while queue and len(job.unsaved) < MAX_JOB_ASSETS:
                name = next(iter(queue))
                self._add_to_job(job, name, queue.pop(name))
                if time.monotonic() > deadline:
                    break
        if job.priority_owners & job.encoding_errors.keys():
            # A renamed asset's old rows may be deleted only in the transaction of its new rows.
            self._next_job.deletions = job.deletions - job.contents.keys()
            job.deletions -= self._next_job.deletions
        transaction = Transaction(job.contents, job.deletions, job.session)
        future = self._executor.submit(self._database.write, transaction)
        future.add_done_callback(lambda _: self._wake())
        self._running = job, future
        return True

    def _add_to_job(self, job: _Job, name: str, unsaved: UnsavedParts) -> None:
        try:
            name.encode()
            contents = {part: data or self._dump_part(name, part) for part, data in unsaved.items()}
        except KeyError:  # a reload has removed the asset from the engine
            return
        except Exception as error:  # an internal error in one asset must not stop the others
            job.encoding_errors[name] = f"{name!a} cannot be encoded: {error!r}"
            job.unsaved[name] = unsaved
            return
        if contents:
            job.contents[name], job.unsaved[name] = contents, unsaved

    def _collect_job(self, block: bool, now: float = 0.0) -> None:
        if not self._running or not (block or self._running[1].done()):
            return
        (job, future), self._running = self._running, None
        errors, problem = job.encoding_errors, ""
        if error := future.exception():
            problem = str(error) if isinstance(error, WriteError) else f"cannot save: {error!r}"
            errors = dict.fromkeys(job.unsaved.keys() | job.priority_owners, problem)
            self._next_job.deletions |= job.deletions
            self._next_job.session = self._next_job.session or job.session
        deleted_since = self._next_job.deletions - job.deletions
        for name in (errors.keys() & job.unsaved.keys()) - deleted_since:
            queue = self._dirty if name in self._dirty else self._failed
            queue[name] = job.unsaved[name] | queue.get(name, {})
        self._next_job.priority_owners |= job.priority_owners & errors.keys()
        for names, save_future in job.save_futures:
            save_future.set_result(next((errors[name] for name in names & errors.keys()), problem))
        if problem := next(iter(errors.values()), problem):
            self._retry_time = now + RETRY_SECONDS
        self._notify_watchers(problem)
        self._record_outcome(problem)

    def _notify_watchers(self, problem: str) -> None:
        for names, future in self._queue_watchers:
            names &= self._dirty.keys()
            if problem or not names:
                future.set_result(problem)
        self._queue_watchers = [
            watcher for watcher in self._queue_watchers if not watcher[1].done()
        ]

    def _record_outcome(self, problem: str) -> None:
        if not problem and self._failed:
            return  # other parts are still unsaved
        if problem and problem != self.outcome.problem:
            log.error("State is NOT saved: %s. Scoring continues; saving is retried", problem)
        elif self.outcome.problem and not problem:
            log.info("State is saved again")
        self.outcome = OperationOutcome(time.time(), problem)
