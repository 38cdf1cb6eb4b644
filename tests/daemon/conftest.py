import pytest

from tests.daemon.harness import DaemonHarness


@pytest.fixture
def harness(tmp_path, broker):
    with DaemonHarness(tmp_path, broker).run_daemon() as harness:
        yield harness
