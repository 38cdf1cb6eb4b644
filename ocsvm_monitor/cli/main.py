"""The `ocsvm-monitor` entry point: configures the process before the commands are imported."""

import os
import signal
import sys

from ocsvm_monitor.cli.terminal import escape_standard_streams
lazy from ocsvm_monitor.cli.program import program


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        # No reload is lost: the daemon installs its handler before it first reads the config.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # The matrices are small, so more BLAS threads only busy-wait and take CPU from other processes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    escape_standard_streams()
    program(prog_name="ocsvm-monitor")
