"""The dependencies run on an x86-64 processor without AVX, as in many Atoms and Celerons."""

import platform
import subprocess
import sys

import numpy as np

from bench import servers


def test_replay_runs_without_avx(tmp_path):
    values = np.random.default_rng(0).normal([60, 4], [1, 0.1], (300, 2))
    values[270:, 0] += 20
    table = np.column_stack([1.8e9 + np.arange(300), values])
    np.savetxt(tmp_path / "pump.csv", table, "%.3f", ",", header="time,heat,flow", comments="")
    command = [sys.executable, "-m", "ocsvm_monitor", "replay", "pump.csv", "--learn", "250"]
    if platform.machine() == "x86_64":
        command = [servers.find_program("qemu-x86_64"), "-cpu", "Nehalem", *command]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "anomaly" in result.stdout
