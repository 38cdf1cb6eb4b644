"""The fit subprocess: idle timeout, crashes and hangs."""

import signal
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

from bench import servers
from bench.durability import TOPIC, simulate_readings
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon import fit_worker
from ocsvm_monitor.daemon.fit_worker import FitWorker
from ocsvm_monitor.engine.engine import Engine


@pytest.fixture(scope="module")
def fit_request():
    group = {"topic": TOPIC, "baseline": {"learn": 300}}
    engine = Engine(Settings.model_validate({"groups": {"g": group}}))
    list(simulate_readings(engine, 1, 600))
    return engine.take_fit_request()


@pytest.fixture
def worker():
    with closing(FitWorker(lambda: None)) as worker:
        yield worker
    assert find_fit_processes() == []


def find_fit_processes():
    children = psutil.Process().children()
    return [
        child
        for child in children
        if child.status() != "zombie" and "fit_process" in str(child.cmdline())
    ]


def fit_and_wait(worker, request):
    worker.submit_request(request)
    [completed] = servers.wait_until(lambda: list(worker.collect_completed(0.0)))
    return completed


def test_the_process_exits_when_idle_and_restarts_on_demand(worker, fit_request):
    assert fit_and_wait(worker, fit_request).result is not None
    [first] = find_fit_processes()
    list(worker.collect_completed(fit_worker.IDLE_TIMEOUT_SECONDS - 1))
    assert fit_and_wait(worker, fit_request).result is not None
    assert find_fit_processes() == [first]
    list(worker.collect_completed(fit_worker.IDLE_TIMEOUT_SECONDS))
    servers.wait_until(lambda: not first.is_running())
    assert fit_and_wait(worker, fit_request).result is not None


def test_a_fit_whose_process_dies_is_retried(worker, fit_request):
    fit_and_wait(worker, fit_request)
    [process] = find_fit_processes()
    process.send_signal(signal.SIGSTOP)
    worker.submit_request(fit_request)
    worker.wait_for_result(0.5)
    process.kill()
    [completed] = servers.wait_until(lambda: list(worker.collect_completed(0.0)))
    assert completed.result.output is not None


@pytest.mark.parametrize("row_count", [10, 1_000_000], ids=["receiving", "sending"])
def test_a_hung_fit_is_killed(worker, fit_request, monkeypatch, row_count):
    """The larger request exceeds the socket's buffer, so its send blocks."""
    fit_and_wait(worker, fit_request)
    [process] = find_fit_processes()
    process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(fit_worker, "TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(fit_worker, "MAX_ATTEMPTS", 1)
    request = replace(fit_request, data=fit_request.data._replace(time=np.zeros(row_count)))
    assert "timed out" in fit_and_wait(worker, request).reason
    assert not process.is_running()
