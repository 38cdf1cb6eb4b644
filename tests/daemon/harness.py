"""A test harness that runs the daemon against mosquitto, with simulated pumps."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager

import numpy as np
import yaml
from paho.mqtt.client import CallbackAPIVersion, Client

from bench import servers
from ocsvm_monitor.storage import files, tables

LEARN_READING_COUNT = 400
SIGNALS = ("flow", "pressure", "current", "temperature")
PUMP_GROUP = {
    "topic": "plant/{asset}/telemetry",
    "time": "ts",
    "stale_after": "1h",
    "baseline": {"learn": LEARN_READING_COUNT, "refit_every": "never"},
}


def generate_pump_values(rng, reading_count, is_faulty=False):
    """Three signals follow a common load. With `is_faulty`, the pressure has a large offset."""
    load = rng.normal(size=(reading_count, 1))
    values = (
        [50, 4, 12, 60]
        + load * [5, 0.3, 1, 0]
        + rng.normal(size=(reading_count, 4)) * [1, 0.1, 0.3, 1]
    )
    return np.round(values + np.array([0, 6.0 * is_faulty, 0, 0]), 4)


class DaemonHarness:
    def __init__(self, directory, broker, group=None, **sections):
        self.directory, self.broker = directory, broker
        self.config_path = servers.write_config(
            directory, broker.url, {"pumps": PUMP_GROUP | (group or {})}, **sections
        )
        self.state_directory = directory / "monitor-state"
        self.monitor = None
        self.history = []
        """Every reading sent: (asset, time, values)."""
        self._rng = np.random.default_rng(7)
        self._start_time = int(time.time()) - 20_000
        self._sent_counts = Counter()

    @contextmanager
    def run_daemon(self, env=None):
        with servers.run_monitor(self.config_path, env) as self.monitor:
            self.monitor.wait_until(self.monitor.is_ready)
            yield self

    def start(self):
        self.monitor.start()
        self.monitor.wait_until(self.monitor.is_ready)

    def kill_and_restart(self):
        self.monitor.kill()
        self.start()

    def generate_messages(self, asset, reading_count, is_faulty=False):
        """Yields (topic, payload) for the asset's next readings, one second apart."""
        for row in generate_pump_values(self._rng, reading_count, is_faulty).tolist():
            self._sent_counts[asset] += 1
            timestamp = self._start_time + self._sent_counts[asset]
            self.history.append((asset, timestamp, row))
            yield (
                f"plant/{asset}/telemetry",
                {"ts": timestamp, **dict(zip(SIGNALS, row, strict=True))},
            )

    def send_readings(self, asset, reading_count, is_faulty=False):
        """Blocks until the daemon has received all `count` readings."""
        previous_count = self.get_received_count()
        self.broker.publish(self.generate_messages(asset, reading_count, is_faulty))
        self.wait_until(lambda: self.get_received_count() >= previous_count + reading_count)

    def learn_baseline(self, asset):
        self.send_readings(asset, LEARN_READING_COUNT + 50)
        self.wait_until(lambda: self.is_in_state("watching", asset))

    def raise_alarm(self, asset):
        self.send_readings(asset, 60, is_faulty=True)
        self.wait_until(lambda: self.has_active_alarm(asset))

    def get_received_count(self):
        return self.monitor.get_value("ocsvm_messages_received_total") or 0

    def get_value(self, name, asset=None, **labels):
        return self.monitor.get_value(name, **labels, **({"asset": asset} if asset else {}))

    def is_in_state(self, state, asset):
        return self.get_value("ocsvm_asset_state", asset, state=state) == 1

    def has_active_alarm(self, asset):
        return bool(self.get_value("ocsvm_alarm_active", asset))

    def wait_until(self, predicate):
        return self.monitor.wait_until(predicate)

    def read_parts(self, owner):
        with closing(files.open_reader(self.state_directory / "state.db")) as connection:
            return tables.read_parts(connection, owner)

    def truncate_part(self, owner, part):
        """Corrupts a stored record. Call it only while the daemon is stopped."""
        with closing(files.open_writer(self.state_directory / "state.db")) as connection:
            connection.execute(
                f"UPDATE {tables.TABLE_OF_PART[part]} SET data = substr(data, 1, length(data) - 9)"
                " WHERE owner = ? AND part = ?",
                (owner, part),
            )

    def edit_config(self, edit):
        settings = yaml.safe_load(self.config_path.read_text())
        edit(settings)
        self.config_path.write_text(yaml.safe_dump(settings))

    def reload_config(self):
        """Sends SIGHUP. Returns whether the daemon accepted the config."""
        previous_count = self.monitor.read_log().lower().count("reloaded")
        self.monitor.process.send_signal(signal.SIGHUP)
        self.wait_until(lambda: self.monitor.read_log().lower().count("reloaded") > previous_count)
        return self.get_value("ocsvm_config_last_reload_successful") == 1

    def run_cli(self, *arguments, exit_code=0):
        """Runs a command with this config, and returns its stdout and stderr."""
        command = [sys.executable, "-m", "ocsvm_monitor", *arguments, "--config", self.config_path]
        process = subprocess.run(
            command, capture_output=True, text=True, timeout=servers.DEFAULT_TIMEOUT_SECONDS
        )
        output = process.stdout + process.stderr
        assert process.returncode == exit_code, output
        assert "Traceback" not in output
        return output


@contextmanager
def subscribe_to_topic(broker, topic):
    """Yields a list that collects (topic, payload, retained). JSON objects are decoded."""
    received, granted = [], []

    def record_message(_client, _data, message):
        payload = json.loads(message.payload) if message.payload[:1] == b"{" else message.payload
        received.append((message.topic, payload, message.retain))

    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = record_message
    client.on_subscribe = lambda *_: granted.append(True)
    client.connect("127.0.0.1", broker.port)
    client.subscribe(topic, 1)
    client.loop_start()
    try:
        servers.wait_until(lambda: granted)
        yield received
    finally:
        client.disconnect()
        client.loop_stop()
