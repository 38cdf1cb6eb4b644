from concurrent.futures import ThreadPoolExecutor

import pytest

from bench import servers
from ocsvm_monitor.daemon.executor import MainThreadExecutor


def test_a_call_that_timed_out_never_runs():
    executor, completed = MainThreadExecutor(lambda: None), []
    with pytest.raises(TimeoutError):
        executor.call_and_wait(lambda: completed.append(True), 0.01)
    executor.run_pending_calls()
    assert completed == []


def test_an_error_propagates_to_the_caller_and_close_unblocks_pending_calls():
    wake_calls = []
    executor = MainThreadExecutor(lambda: wake_calls.append(True))
    with ThreadPoolExecutor() as callers:
        failing = callers.submit(
            executor.call_and_wait, lambda: 1 / 0, servers.DEFAULT_TIMEOUT_SECONDS
        )
        servers.wait_until(lambda: executor.run_pending_calls() or failing.done())
        assert isinstance(failing.exception(), ZeroDivisionError)
        wake_calls.clear()
        pending = callers.submit(executor.call_and_wait, int, 10 * servers.DEFAULT_TIMEOUT_SECONDS)
        servers.wait_until(lambda: wake_calls)
        executor.close()
        assert isinstance(pending.exception(servers.DEFAULT_TIMEOUT_SECONDS), TimeoutError)
