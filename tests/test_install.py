"""The installed package works outside the checkout, with only its declared dependencies."""

import shutil
import subprocess
import sys
import venv

import numpy as np
import pytest

from bench import servers


def run_command(*command, cwd, expected_code=0):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == expected_code, result.stdout + result.stderr
    return result.stdout + result.stderr


def list_files(package):
    paths = [path for path in package.rglob("*") if path.is_file()]
    return {path.relative_to(package) for path in paths if "__pycache__" not in path.parts}


@pytest.fixture
def repository(tmp_path):
    """A copy of the work tree as a new repository, since the tests may run from an archive."""
    directory = tmp_path / "repository"
    shutil.copytree(servers.ROOT / "ocsvm_monitor", directory / "ocsvm_monitor")
    for path in servers.ROOT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, directory)
    git = [servers.find_program("git"), "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run_command(*git, "init", cwd=directory)
    run_command(*git, "add", ".", cwd=directory)
    run_command(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "Test", cwd=directory)
    return directory


def check_installation(environment, repository, directory, broker):
    directory.mkdir()
    command = environment / "bin" / "ocsvm-monitor"
    (installed,) = environment.glob("lib/*/site-packages/ocsvm_monitor")
    assert list_files(installed) == list_files(repository / "ocsvm_monitor")

    values = np.random.default_rng(0).normal([60, 4], [1, 0.1], (500, 2))
    values[450:, 0] += 20
    table = np.column_stack([1.8e9 + np.arange(500), values])
    np.savetxt(directory / "pump.csv", table, "%.3f", ",", header="time,heat,flow", comments="")
    replay = ["replay", "pump.csv", "--learn", "400", "--report", "report.html"]
    assert "heat" in run_command(command, *replay, cwd=directory)
    assert "heat" in (directory / "report.html").read_text()

    config = servers.write_config(directory, broker.url, {"pumps": {"topic": "plant/{asset}"}})
    with servers.run_monitor(config, command=[command]) as daemon:
        daemon.wait_until(daemon.is_ready)
        assert "<html" in daemon.get("/")[1]
        assert daemon.get_value("ocsvm_mqtt_connected") == 1
        assert daemon.stop() == 0

    error_output = run_command(command, "demo", cwd=directory, expected_code=1)
    assert "pip install" in error_output
    assert "Traceback" not in error_output


def test_a_wheel_and_a_git_url_install_and_run(tmp_path, repository, broker, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]

    run_command(sys.executable, "-m", "build", "--outdir", "dist", repository, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run_command(*pip, "install", "--no-compile", wheel, cwd=tmp_path)
    check_installation(environment, repository, tmp_path / "wheel", broker)

    run_command(*pip, "uninstall", "--yes", "ocsvm-monitor", cwd=tmp_path)
    run_command(*pip, "install", "--no-compile", f"git+{repository.as_uri()}", cwd=tmp_path)
    check_installation(environment, repository, tmp_path / "git", broker)
