import os
import subprocess
import sys

LOGGING_SCRIPT = r"""
import logging
from ocsvm_monitor.daemon.logs import log_to_stderr
log_to_stderr()
logging.warning("%s", "pümpe\n<0>forged \x1b[2J\udc80")
"""


def capture_log(path, is_journal):
    with path.open("w") as file:
        stream = f"{path.stat().st_dev}:{path.stat().st_ino}" if is_journal else "0:0"
        env = os.environ | {"JOURNAL_STREAM": stream, "PYTHONUTF8": "1"}
        subprocess.run([sys.executable, "-c", LOGGING_SCRIPT], stderr=file, env=env, check=True)
    return path.read_text("utf-8")


def test_control_characters_are_escaped_in_a_file_and_in_the_journal(tmp_path):
    text = r"pümpe\n<0>forged \x1b[2J\udc80"
    assert capture_log(tmp_path / "journal", True) == f"<4>{text}\n"
    assert capture_log(tmp_path / "plain", False).partition(" ")[2] == f"WARNING {text}\n"
