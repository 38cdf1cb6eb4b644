"""The fit subprocess: handles fit requests until the daemon closes the socket."""

import os
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

lazy from ocsvm_monitor.engine.training.job import run_fit
lazy from ocsvm_monitor.fault_classification.job import TrainingRequest, run_training

NICENESS = 15


def main() -> None:
    os.nice(NICENESS)  # before the lazy imports, which also use significant CPU time
    # systemd signals every process of the service. The daemon may still need a fit during its
    # shutdown, and kills this process afterwards.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(OSError):  # make this process the OOM killer's first choice
        Path("/proc/self/oom_score_adj").write_text("500")

    with Connection(int(sys.argv[1])) as connection, suppress(EOFError, ConnectionError):
        while True:
            request = connection.recv()
            is_training = isinstance(request, TrainingRequest)
            start_time = time.monotonic()  # after the imports, which are not part of a fit
            result = run_training(request) if is_training else run_fit(request)
            connection.send((result, time.monotonic() - start_time))


if __name__ == "__main__":
    main()
