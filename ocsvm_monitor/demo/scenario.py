"""The demo: the real daemon learns a simulated plant, and then a fault is injected."""

import json
import os
import shlex
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import yaml

from ocsvm_monitor.daemon.main import run_daemon
from ocsvm_monitor.demo import moulding
from ocsvm_monitor.demo.broker import LOOPBACK, find_free_port, run_embedded_broker
from ocsvm_monitor.demo.machines import MACHINES
from ocsvm_monitor.demo.plant import (
    ASSET_KINDS,
    HISTORY_READINGS,
    PRESS_ASSET,
    PRESS_HISTORY_SECONDS,
    PRESS_KIND,
    PUBLISH_INTERVAL_SECONDS,
    TOPIC_TEMPLATE,
    Plant,
)

FAULTY_ASSET, FAULTY_SIGNAL = "fan-2", "vibration"
FAULT_SIGMAS = 12
HEALTHY_READINGS = 10  # shown before the fault
ALARM_READINGS = 40  # before the fault grows; an earlier change would be part of the same event


class _StoppedError(Exception):
    """The daemon has stopped, which ends the scenario."""


def run_demo(preferred_port: int, print_line: Callable[[str], None]) -> None:
    """Blocks until SIGINT, SIGTERM or SIGHUP."""
    # The daemon reloads on SIGHUP, so it would outlive its terminal. The scenario polls for it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    # Until the daemon installs its handler, SIGTERM must unwind these blocks as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        run_embedded_broker() as broker_port,
        tempfile.TemporaryDirectory(prefix="ocsvm-demo-") as directory,
    ):
        http_port = find_free_port(preferred_port)
        config_path = Path(directory) / "demo.yaml"
        config_path.write_text(
            yaml.safe_dump(_build_settings(broker_port, http_port), allow_unicode=True), "utf-8"
        )
        scenario = _Scenario(broker_port, http_port, config_path, print_line)
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(scenario.run)
            try:
                run_daemon(config_path)
            finally:
                scenario.stop_event.set()
        future.result()


def _build_settings(broker_port: int, http_port: int) -> dict[str, Any]:
    return {
        "mqtt": {"url": f"mqtt://{LOOPBACK}:{broker_port}"},
        "http": {"listen": f"{LOOPBACK}:{http_port}"},
        "state_dir": "state",
        "control_socket": "control.sock",
        "groups": {
            f"{kind}s": {
                "topic": TOPIC_TEMPLATE.format(kind=kind, asset="{asset}"),
                "time": "time",
                "labels": {"machine": kind},
                "signals": {
                    sensor.name: {"unit": sensor.unit}
                    for sensor in MACHINES[kind].sensors
                    if sensor.unit
                },
                "baseline": {"learn": HISTORY_READINGS},
            }
            for kind in ASSET_KINDS.values()
        }
        | {
            f"{PRESS_KIND}s": {
                "topic": TOPIC_TEMPLATE.format(kind=PRESS_KIND, asset="{asset}"),
                "time": "time",
                "labels": {"machine": PRESS_KIND},
                "signals": {one.name: {"unit": one.unit} for one in moulding.SENSORS if one.unit},
                "baseline": {"learn": f"{0.9 * PRESS_HISTORY_SECONDS:.0f}s"},
            }
        },
    }


class _Scenario:
    """Runs the plant, and prints the daemon's progress as its HTTP API reports it."""

    def __init__(
        self, broker_port: int, http_port: int, config_path: Path, print_line: Callable[[str], None]
    ) -> None:
        self.stop_event = threading.Event()
        self._broker_port = broker_port
        self._http_port = http_port
        self._config_path = config_path
        self._print_line = print_line

    def run(self) -> None:
        try:
            while self._http_get("/-/ready") is None:
                self._wait_interval()
            with closing(Plant(self._broker_port)) as self._plant:
                self._run_steps()
        except _StoppedError:
            pass
        except Exception:
            os.kill(os.getpid(), signal.SIGTERM)  # stop the daemon, which has no other input
            raise

    def _run_steps(self) -> None:
        print_line, url = self._print_line, f"http://{LOOPBACK}:{self._http_port}"
        print_line(f"Status page  {url}/")
        print_line(f"Metrics      {url}/metrics")
        print_line(f"Broker       mqtt://{LOOPBACK}:{self._broker_port}, topics plant/#")
        print_line(
            f"{len(ASSET_KINDS)} simulated machines send a week of healthy running, in time-lapse."
        )
        print_line(f"{PRESS_ASSET} repeats a 28 s cycle, which the monitor recognises by itself.")
        while sum(bool(one["last_fit"]) for one in self._poll_assets().values()) <= len(
            ASSET_KINDS
        ):
            pass
        print_line("Each has learned its baseline, and is being watched.")
        for _ in range(HEALTHY_READINGS):
            self._poll_assets()

        sensor = self._plant.inject_step_fault(FAULTY_ASSET, FAULTY_SIGNAL, FAULT_SIGMAS)
        rise = f"{FAULT_SIGMAS * sensor.noise_sigma:.1f} {sensor.unit}"
        print_line(
            f"Fault: a blade of {FAULTY_ASSET} chips, and its {FAULTY_SIGNAL} rises by {rise}."
        )
        while not (faulty := self._poll_assets()[FAULTY_ASSET])["alarms"]:
            pass
        print_line(f"Alarm on {faulty['name']}: {faulty['alarms'][0]['description']}")
        print_line(f"See it at    {url}/#/asset/{faulty['path']}")
        status_command = [
            sys.executable,
            "-m",
            "ocsvm_monitor",
            "status",
            "--config",
            str(self._config_path),
        ]
        print_line(f"Or run       {shlex.join(status_command)}")
        print_line("Ctrl-C ends the demo, and removes its files.")
        for _ in range(ALARM_READINGS):
            self._poll_assets()

        self._plant.inject_step_fault(FAULTY_ASSET, FAULTY_SIGNAL, 2 * FAULT_SIGMAS)
        print_line(f"The fault grows: the blade cracks, and the rise in {FAULTY_SIGNAL} triples.")
        while not (escalated := self._list_escalated_alarms()):
            pass
        print_line(f"Escalation on {faulty['name']}: {escalated[0]['description']}")
        while True:
            self._wait_interval()
            self._plant.publish_due_readings()

    def _list_escalated_alarms(self) -> list[dict[str, Any]]:
        """The escalated alarms of FAULTY_ASSET, after one more reading."""
        return [
            alarm for alarm in self._poll_assets()[FAULTY_ASSET]["alarms"] if alarm["escalations"]
        ]

    def _poll_assets(self) -> dict[str, Any]:
        """Publishes the next reading, and returns every asset's status."""
        while True:
            self._plant.publish_due_readings()
            self._wait_interval()
            if body := self._http_get("/api/v1/assets"):
                return {asset["asset"]: asset for asset in json.loads(body)["assets"]}

    def _wait_interval(self) -> None:
        if self.stop_event.wait(PUBLISH_INTERVAL_SECONDS):
            raise _StoppedError
        if signal.SIGHUP in signal.sigpending():
            os.kill(os.getpid(), signal.SIGTERM)
            raise _StoppedError

    def _http_get(self, path: str) -> bytes | None:
        try:
            with closing(HTTPConnection(LOOPBACK, self._http_port, timeout=2)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.read() if response.status == 200 else None
        except OSError, HTTPException:
            return None
