"""Drives a Connection as the main loop does, and creates broker passwords."""

import subprocess
import time
from contextlib import contextmanager

from bench import servers
from ocsvm_monitor.config.settings import Mqtt
from ocsvm_monitor.mqtt.connection import Connection
from ocsvm_monitor.mqtt.connector import ConnectionParameters


class ConnectionHarness:
    def __init__(self, connection):
        self.connection = connection
        self.messages = []

    def wait_until(self, predicate):
        deadline = time.monotonic() + servers.DEFAULT_TIMEOUT_SECONDS
        while not predicate():
            assert time.monotonic() < deadline, (self.connection.failure, len(self.messages))
            self.messages += self.connection.receive(0.02)

    def wait_until_ready(self):
        self.wait_until(lambda: self.connection.is_ready)

    def wait_for_failure(self, cause):
        self.wait_until(lambda: self.connection.failure_counts[cause])

    def receive_payloads(self, count):
        self.wait_until(lambda: len(self.messages) >= count)
        return [message[1] for message in self.messages]


@contextmanager
def open_connection(
    url, filters=("plant/#",), client_id="test", session_filters=(), status_topic=None, **mqtt
):
    parameters = ConnectionParameters(
        Mqtt.model_validate({"url": url, **mqtt}), client_id, status_topic=status_topic
    )
    connection = Connection(parameters, filters, session_filters)
    try:
        yield ConnectionHarness(connection)
    finally:
        connection.close()


def create_password_config(directory, user, password):
    path = directory / "passwords"
    subprocess.run(
        [servers.find_program("mosquitto_passwd"), "-b", "-c", path, user, password], check=True
    )
    return f"allow_anonymous false\npassword_file {path}"
