"""Runs the demo as a child process, with a home and temporary directory that a test can inspect."""

import re
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from bench import servers


@contextmanager
def launch_demo(directory, port):
    variable_names = ("HOME", "TMPDIR", "XDG_STATE_HOME", "XDG_RUNTIME_DIR")
    command = [sys.executable, "-m", "ocsvm_monitor", "demo", "--port", port]
    # Not inside `directory`, where the control socket's path would be too long.
    with tempfile.TemporaryDirectory() as home:
        server = DemoServer(
            command, directory / "demo.log", port, dict.fromkeys(variable_names, home)
        )
        server.home = Path(home)
        with servers.run_server(server):
            yield server


class DemoServer(servers.Monitor):
    def is_started(self):
        """Reads the address from the demo's output, as a user would."""
        if match := re.search(r"Status page +(http://\S+:(\d+))/\n", self.read_log()):
            self.url, self.port = match[1], int(match[2])
        return match
