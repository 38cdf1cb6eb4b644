"""The process-wide setup of the entry point: SIGHUP during start-up, and escaped output."""

import json
import subprocess
import sys

import pytest

from bench import servers
from ocsvm_monitor.cli.terminal import escape_control_characters

GROUPS = {"pumps": {"topic": "plant/{asset}"}}
# Sends SIGHUP at each import of a third-party library that the daemon needs.
SIGHUP_SCRIPT = """
import signal, sys
def send_sighup(event, arguments):
    if event == "import" and arguments[0] in ("click", "numpy", "pydantic"):
        print("SIGHUP at", arguments[0], flush=True)
        signal.raise_signal(signal.SIGHUP)
sys.addaudithook(send_sighup)
from ocsvm_monitor.cli.main import main
main()
"""
CONTROL_SEQUENCES = "\x1b]0;title\x07\x9b2J\u202e"


def test_sighup_during_imports_does_not_kill_the_daemon(tmp_path, broker):
    config = servers.write_config(tmp_path, broker.url, GROUPS)
    with servers.run_monitor(config, command=[sys.executable, "-c", SIGHUP_SCRIPT]) as monitor:
        monitor.wait_until(monitor.is_ready)
        assert "SIGHUP at click" in monitor.read_log()
        assert monitor.stop() == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\x1b[2Jb\rc\x08\x9b\udc80", r"a\x1b[2Jb\rc\x08\u009b\udc80"),
        ("\r 50%", "\r 50%"),
        ("Pümpe\u00a0温度\t°C\r\n", "Pümpe\u00a0温度\t°C\r\n"),
    ],
)
def test_only_control_characters_are_escaped(text, expected):
    assert escape_control_characters(text) == expected


def test_escaped_json_has_the_same_value():
    text = json.dumps(CONTROL_SEQUENCES, ensure_ascii=False)
    assert json.loads(escape_control_characters(text)) == CONTROL_SEQUENCES


@pytest.mark.parametrize(
    "arguments",
    [
        ["replay", "pump.csv", "--learn", "250"],
        ["replay", "pump.csv", "--label", "absent"],
        ["replay", f"absent{CONTROL_SEQUENCES}.csv"],
        ["check", "--config", f"absent{CONTROL_SEQUENCES}.yaml"],
    ],
)
def test_control_characters_never_reach_the_output(tmp_path, arguments):
    rows = [f"{1_800_000_000 + index},{index % 7 + 99 * (index > 280)}" for index in range(300)]
    (tmp_path / "pump.csv").write_text("\n".join([f"time,heat{CONTROL_SEQUENCES}", *rows]))
    command = [sys.executable, "-m", "ocsvm_monitor", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert "]0;title" in output
    assert not set(output) & set("\x1b\x07\x9b\u202e")
