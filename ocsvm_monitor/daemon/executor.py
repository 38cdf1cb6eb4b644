"""Runs calls from other threads on the main thread, which owns the engine."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

TIME_BUDGET_SECONDS = 0.02  # per loop iteration, so that pending calls cannot starve scoring


class MainThreadExecutor:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._pending_calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._is_closed = False

    def call_and_wait[Result](
        self, function: Callable[[], Result], timeout_seconds: float
    ) -> Result:
        """Runs `function` on the main thread. After a TimeoutError, it is guaranteed not to run."""
        if self._is_closed:
            raise TimeoutError
        future: Future[Result] = Future()
        self._pending_calls.append((function, future))
        self._wake()
        try:
            return future.result(timeout_seconds)
        except TimeoutError:
            if future.cancel():
                raise
            return future.result()

    def run_pending_calls(self) -> None:
        deadline = time.monotonic() + TIME_BUDGET_SECONDS
        while self._pending_calls and time.monotonic() < deadline:
            function, future = self._pending_calls.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except Exception as error:
                    future.set_exception(error)
        if self._pending_calls:
            self._wake()

    def close(self) -> None:
        self._is_closed = True
        while self._pending_calls:
            future = self._pending_calls.popleft()[1]
            if future.set_running_or_notify_cancel():
                future.set_exception(TimeoutError())
