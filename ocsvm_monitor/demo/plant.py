"""Publishes the demo's simulated machines over MQTT, faster than real time."""

import json
import time
from collections import deque

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from ocsvm_monitor.demo.broker import LOOPBACK
from ocsvm_monitor.demo.machines import Sensor
from ocsvm_monitor.demo.moulding import SIGNALS, MouldingMachine
from ocsvm_monitor.demo.physics import DAY, HOUR, MINUTE
from ocsvm_monitor.demo.simulator import Fault, Simulation

TOPIC_TEMPLATE = "plant/{kind}s/{asset}"
ASSET_KINDS = {"fan-1": "fan", "fan-2": "fan", "pump-1": "pump", "compressor-1": "compressor"}
PUBLISH_INTERVAL_SECONDS = 0.5  # between a machine's messages
SIMULATED_INTERVAL_SECONDS = 5 * MINUTE  # simulated time per message
HISTORY_READINGS = round(7 * DAY / SIMULATED_INTERVAL_SECONDS)  # sent at once, as the baseline
START_SECONDS = 7 * HOUR  # so that the history ends during a Monday's first shift
PRESS_KIND, PRESS_ASSET = "moulder", "moulder-1"
PRESS_HISTORY_SECONDS = 45 * MINUTE  # the moulding machine runs in real time


class Plant:
    def __init__(self, port: int) -> None:
        self.simulations = {
            asset: Simulation(kind, SIMULATED_INTERVAL_SECONDS, seed, start=START_SECONDS)
            for seed, (asset, kind) in enumerate(ASSET_KINDS.items())
        }
        self._first_timestamp = time.time() - HISTORY_READINGS * PUBLISH_INTERVAL_SECONDS
        self._press = MouldingMachine(time=time.time() - PRESS_HISTORY_SECONDS)
        self._press_rows: deque[list[float]] = deque()
        self._start_monotonic = time.monotonic()
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.connect(LOOPBACK, port)
        self._client.loop_start()

    def publish_due_readings(self) -> None:
        """Publishes the readings that are due: the whole history at first, then one at a time."""
        self._publish_press_readings()
        due_count = HISTORY_READINGS + int(
            (time.monotonic() - self._start_monotonic) / PUBLISH_INTERVAL_SECONDS
        )
        for asset, simulation in self.simulations.items():
            topic = TOPIC_TEMPLATE.format(kind=ASSET_KINDS[asset], asset=asset)
            for chunk in simulation.generate_chunks(
                START_SECONDS + due_count * SIMULATED_INTERVAL_SECONDS
            ):
                timestamps = (
                    self._first_timestamp
                    + (chunk.time - START_SECONDS)
                    / SIMULATED_INTERVAL_SECONDS
                    * PUBLISH_INTERVAL_SECONDS
                )
                for timestamp, row in zip(
                    timestamps.round(3).tolist(), chunk.values.tolist(), strict=True
                ):
                    reading = dict(
                        zip(simulation.machine.signals, row, strict=True), time=timestamp
                    )
                    self._client.publish(topic, json.dumps(reading))

    def _publish_press_readings(self) -> None:
        topic = TOPIC_TEMPLATE.format(kind=PRESS_KIND, asset=PRESS_ASSET)
        while self._press.time <= time.time():
            self._press_rows.extend(self._press.run_shot().tolist())
        while self._press_rows and self._press_rows[0][0] <= time.time():
            reading = dict(zip(("time", *SIGNALS), self._press_rows.popleft(), strict=True))
            self._client.publish(topic, json.dumps(reading))

    def inject_step_fault(self, asset: str, signal: str, size: float) -> Sensor:
        """Raises `signal` by `size` noise sigmas, from the next reading on."""
        simulation = self.simulations[asset]
        simulation.faults.append(Fault("step", signal, simulation.time, size))
        return simulation.machine.get_sensor(signal)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()
