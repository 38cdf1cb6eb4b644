"""Starts the daemon's components, runs the loop until a stop signal, and stops them in order."""

import gc
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ocsvm_monitor.daemon.control.command_log import CommandLog
from ocsvm_monitor.daemon.control.protocol import Request
from ocsvm_monitor.daemon.control.server import ControlServer
from ocsvm_monitor.daemon.loop import MainLoop, load_checked_settings
from ocsvm_monitor.daemon.snapshots import DaemonStatusSource
from ocsvm_monitor.daemon.systemd import SystemdNotifier
from ocsvm_monitor.daemon.web.server import WebServer
from ocsvm_monitor.storage.database import StateDatabase

log = logging.getLogger(__name__)

COMMAND_TIMEOUT_SECONDS = 30.0
# While a scrape renders, the loop waits this long for the GIL after each system call.
GIL_SWITCH_INTERVAL_SECONDS = 0.0005
# Above the allocations of one snapshot of a large fleet, which would trigger full collections.
GC_THRESHOLD_OBJECTS = 20_000


@dataclass
class _SignalFlags:
    should_stop: bool = False
    should_reload: bool = False
    wake: Callable[[], None] = lambda: None


@contextmanager
def _install_signal_handlers() -> Iterator[_SignalFlags]:
    """The handlers only set flags, since they can interrupt the loop at any point."""
    flags = _SignalFlags()

    def handle_signal(signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGHUP:
            flags.should_reload = True
        else:
            flags.should_stop = True
        flags.wake()

    with ExitStack() as stack:
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            stack.callback(
                signal.signal, signal_number, signal.signal(signal_number, handle_signal)
            )
        yield flags


def run_daemon(config_path: Path) -> None:
    """Blocks until SIGTERM or SIGINT. Call it from the main thread."""
    with _install_signal_handlers() as flags, ExitStack() as stack:
        settings = load_checked_settings(config_path)
        assert settings.state_dir and settings.control_socket
        database = StateDatabase(settings.state_dir, SystemdNotifier().extend_timeout)
        stack.callback(database.close)
        loop = stack.enter_context(closing(MainLoop(config_path, settings, database)))
        flags.wake = loop.broker_session.connection.wake

        def execute_request(request: Request) -> tuple[str | bytes, Future[str]]:
            return loop.executor.call_and_wait(
                lambda: loop.service.execute_request(request, loop.get_timestamp()),
                COMMAND_TIMEOUT_SECONDS,
            )

        control_server = ControlServer(
            settings.control_socket, execute_request, CommandLog(settings.state_dir)
        )
        stack.callback(control_server.stop)
        web_server = WebServer(settings.http, DaemonStatusSource(loop))
        web_server.start()
        stack.callback(web_server.stop)
        stack.callback(loop.executor.close)  # runs first, to unblock the servers' threads

        gc.disable()  # restoring a large fleet allocates many objects, but no garbage cycles
        loop.start()
        log.info("Status page and metrics at %s; state in %s", web_server.url, settings.state_dir)
        sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
        gc.freeze()  # full collections then skip the modules and the restored assets
        gc.set_threshold(GC_THRESHOLD_OBJECTS)
        gc.enable()
        while not flags.should_stop:
            if flags.should_reload:
                flags.should_reload = False
                loop.reload_config()
                web_server.apply_settings(loop.settings.http)
            loop.run_iteration()
        log.info("Stopping")
        loop.shut_down()
        log.info("Saved and stopped")
