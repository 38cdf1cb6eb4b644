"""The daemon's client of the fit subprocess, which starts on demand and is killed when idle."""

import logging
import os
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

from ocsvm_monitor.engine.training.job import FitRequest, FitResult
from ocsvm_monitor.fault_classification.job import TrainingRequest, TrainingResult

log = logging.getLogger(__name__)

MAX_QUEUED_FITS = 3  # enough to keep the subprocess busy between loop iterations
IDLE_TIMEOUT_SECONDS = 60.0
TIMEOUT_SECONDS = 600.0  # to send a request, fit it and receive the result
MAX_ATTEMPTS = 2  # per request, each in a new process; the engine retries after more readings


class CompletedFit(NamedTuple):
    request: FitRequest | TrainingRequest
    result: FitResult | TrainingResult | None
    duration_seconds: float = 0.0
    reason: str = ""
    """The failure reason, if `result` is None."""


class FitWorker:
    """Only `wait_for_result` and `close` block."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._executor = ThreadPoolExecutor(1, "fits")
        self._pending: deque[Future[CompletedFit]] = deque()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._idle_deadline: float | None = None
        self._is_closed = False

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    @property
    def has_capacity(self) -> bool:
        return len(self._pending) < MAX_QUEUED_FITS

    def submit_request(self, request: FitRequest | TrainingRequest) -> None:
        self._pending.append(self._executor.submit(self._fit_with_retries, request))
        self._pending[-1].add_done_callback(lambda _: self._wake())

    def collect_completed(self, now: float) -> Iterator[CompletedFit]:
        while self._pending and self._pending[0].done():
            self._idle_deadline = now + IDLE_TIMEOUT_SECONDS
            yield self._pending.popleft().result()
        if not self._pending and self._idle_deadline is not None and now >= self._idle_deadline:
            self._idle_deadline = None
            self._executor.submit(self._kill_child)

    def wait_for_result(self, timeout_seconds: float) -> None:
        wait([self._pending[0]], timeout_seconds)

    def close(self) -> None:
        self._is_closed = True
        if child := self._child:
            child[0].kill()
        self._executor.shutdown(cancel_futures=True)
        self._kill_child()

    def _fit_with_retries(self, request: FitRequest | TrainingRequest) -> CompletedFit:
        completed = self._attempt_fit(request)
        for _ in range(MAX_ATTEMPTS - 1):
            if completed.result is None and not self._is_closed:
                log.warning("Retrying a fit, since %s", completed.reason)
                completed = self._attempt_fit(request)
        return completed

    def _attempt_fit(self, request: FitRequest | TrainingRequest) -> CompletedFit:
        timed_out = threading.Event()
        try:
            if self._child and self._child[0].poll() is not None:
                self._kill_child()
            self._child = self._child or _start_child()
            if self._is_closed:
                return CompletedFit(request, None, reason="the monitor is stopping")
            process, pipe = self._child
            with _kill_after_timeout(process, timed_out):
                pipe.send(request)
                return CompletedFit(request, *pipe.recv())
        except EOFError, ConnectionError:
            reason = "the fit process died, perhaps for lack of memory"
        except Exception as error:  # the engine needs a response to every request
            reason = f"the fit process could not be used: {error}"
        self._kill_child()
        if timed_out.is_set():
            reason = f"it timed out after {TIMEOUT_SECONDS:g} s"
        return CompletedFit(request, None, reason=reason)

    def _kill_child(self) -> None:
        if child := self._child:
            self._child = None
            child[0].kill()
            child[0].wait()
            child[1].close()


@contextmanager
def _kill_after_timeout(
    process: subprocess.Popen[bytes], timed_out: threading.Event
) -> Iterator[None]:
    """The kill closes the socket, which interrupts both a blocked send and a blocked receive."""

    def kill() -> None:
        timed_out.set()
        process.kill()

    timer = threading.Timer(TIMEOUT_SECONDS, kill)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _start_child() -> tuple[subprocess.Popen[bytes], Connection]:
    # Not multiprocessing.Process: fork copies locks that other threads hold, and spawn leaves a
    # resource tracker process running permanently.
    parent_socket, child_socket = socket.socketpair()
    with parent_socket, child_socket:
        process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "ocsvm_monitor.daemon.fit_process",
                str(child_socket.fileno()),
            ],
            stdin=subprocess.DEVNULL,
            pass_fds=[child_socket.fileno()],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # so that Ctrl-C signals only the daemon
        )
        return process, Connection(parent_socket.detach())
