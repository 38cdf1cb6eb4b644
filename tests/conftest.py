"""Fixtures for the real programs that tests run against, and the rule that no test is skipped."""

import os

# Set before numpy loads: test processes run in parallel, and spinning BLAS threads slow them all.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# pytest's filterwarnings does not reach the daemons that the tests start.
os.environ["PYTHONWARNINGS"] = "error::DeprecationWarning,error::FutureWarning"

from pathlib import Path

import pytest

from bench import servers


@pytest.fixture
def broker(tmp_path):
    with servers.run_mosquitto(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def chromium():
    """The browser's path, for playwright's `executable_path`."""
    return servers.find_program("chromium")


@pytest.fixture(scope="session")
def recordings():
    """The directory of public recordings, for tests/recordings."""
    directory = os.environ.get("OCSVM_DATA", "")
    if not directory or not Path(directory).is_dir():
        pytest.fail(f"Set OCSVM_DATA to the directory of public recordings; it is {directory!r}")
    return Path(directory)


def _fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"Skipped tests count as failures: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
