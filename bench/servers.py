"""Real servers for tests and benchmarks, each a child process on a free loopback port."""

import getpass
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import paho.mqtt.publish
import yaml
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_TIMEOUT_SECONDS = 60.0  # seconds; long, so that a loaded machine does not fail a test
PORT_RANGE = range(20000, 32000)  # below the ephemeral port range

_port_locks = deque()
_opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def find_program(name):
    """The path of a Debian program: installed, or unpacked by `make test`."""
    directories = [os.environ.get("PATH", ""), "/usr/sbin", str(ROOT / ".tools" / "bin")]
    path = shutil.which(name, path=os.pathsep.join(directories))
    if path is None:
        raise FileNotFoundError(f"{name} is not installed: run `make programs`")
    return path


def reserve_port():
    """Reserves a TCP port against other test processes, even while its server is stopped."""
    while True:
        port = random.SystemRandom().choice(PORT_RANGE)
        # the UDP port of the same number serves as a lock
        lock = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            lock.close()
            continue
        _port_locks.append(lock)
        if len(_port_locks) > 64:
            _port_locks.popleft().close()
        return port


def wait_until(predicate, timeout=DEFAULT_TIMEOUT_SECONDS, description=None):
    """Polls until `predicate()` is true, and returns its value.

    The timeout error includes the description, which is text or a callable that returns text.
    """
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            detail = description() if callable(description) else description or predicate
            raise AssertionError(f"timed out after {timeout:g} s: {detail}")
        time.sleep(0.05)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def http_get(url, timeout=10):
    """(status, body) of a GET. The status is 0 if the connection failed."""
    try:
        with _opener_without_proxy.open(url, timeout=timeout) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


class Server:
    """A child process that can be stopped and started again."""

    scheme = "http"

    def __init__(self, command, log_file, port, env=None):
        self.command = [str(argument) for argument in command]
        self.log_file = log_file
        self.port = port
        self.url = f"{self.scheme}://127.0.0.1:{port}"
        self.env = env or {}
        self.process = None

    def read_log(self):
        return self.log_file.read_text(errors="replace")

    def is_started(self):
        return is_listening(self.port)

    def start(self, wait=True):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
            )
        if wait:
            self.wait_until(self.is_started)

    def wait_until(self, predicate, timeout=DEFAULT_TIMEOUT_SECONDS):
        """Like `wait_until`, but fails at once if the process exits. Errors include the log."""

        def check_predicate():
            assert self.process.poll() is None, f"{self.command[0]} exited:\n{self.read_log()}"
            return predicate()

        return wait_until(
            check_predicate, timeout, lambda: f"{predicate}\n{self.read_log()[-4000:]}"
        )

    def stop(self):
        """SIGTERM; returns the exit code."""
        if self.process is None:
            return None
        self.process.terminate()
        try:
            return self.process.wait(DEFAULT_TIMEOUT_SECONDS / 2)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        self.process.kill()
        return self.process.wait()

    def get(self, path):
        return http_get(self.url + path)


class Mosquitto(Server):
    scheme = "mqtt"

    def publish(self, messages, qos=1, retain=False):
        """Send (topic, payload) pairs in order. A payload that is a dict or list goes as JSON."""
        batch = [
            (topic, json.dumps(body) if isinstance(body, dict | list) else body, qos, retain)
            for topic, body in messages
        ]
        paho.mqtt.publish.multiple(batch, "127.0.0.1", self.port)


class Prometheus(Server):
    def is_started(self):
        return self.get("/-/ready")[0] == 200

    def call_api(self, path, **parameters):
        status, body = self.get(f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, f"{parameters}: {body}"
        return json.loads(body)["data"]

    def query(self, expression):
        """The instant vector, as (labels, value) pairs."""
        result = self.call_api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def query_value(self, expression):
        """The value of the only series, or None if there is none."""
        result = self.query(expression)
        assert len(result) <= 1, result
        return result[0][1] if result else None


class Alertmanager(Server):
    def is_started(self):
        return self.get("/-/ready")[0] == 200


class Monitor(Server):
    def is_ready(self):
        """Connected to the broker and subscribed."""
        return self.get("/-/ready")[0] == 200

    def scrape_metrics(self):
        """Every sample of one scrape."""
        status, body = self.get("/metrics")
        assert status == 200, f"{body}\n{self.read_log()}"
        return [
            sample for family in text_string_to_metric_families(body) for sample in family.samples
        ]

    def get_value(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        values = [
            sample.value
            for sample in self.scrape_metrics()
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


@contextmanager
def run_server[S: Server](server: S, wait=True) -> Iterator[S]:
    try:
        server.start(wait)
        yield server
    finally:
        server.stop()


def _create_server_directory(tmp_path, name, port):
    directory = Path(tmp_path) / f"{name}-{port}"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def run_mosquitto(tmp_path, extra_config="", port=None) -> AbstractContextManager[Mosquitto]:
    """`extra_config` follows the listener line. Anonymous clients are allowed by default."""
    port = port or reserve_port()
    directory = _create_server_directory(tmp_path, "mosquitto", port)
    lines = [f"listener {port} 127.0.0.1", extra_config]
    if "allow_anonymous" not in extra_config:
        lines.insert(1, "allow_anonymous true")
    if os.geteuid() == 0:  # otherwise it switches to a user that cannot read the test's files
        lines.insert(0, f"user {getpass.getuser()}")
    config = directory / "mosquitto.conf"
    config.write_text("\n".join(lines) + "\n")
    return run_server(Mosquitto([find_program("mosquitto"), "-c", config], directory / "log", port))


def run_prometheus(
    tmp_path, targets, rule_files=(), alertmanager=None, interval="250ms"
) -> AbstractContextManager[Prometheus]:
    """Scrapes `targets`, a list of loopback ports, as the job `ocsvm-monitor`."""
    port = reserve_port()
    directory = _create_server_directory(tmp_path, "prometheus", port)

    def create_static_configs(ports):
        return [{"targets": [f"127.0.0.1:{port}" for port in ports]}]

    settings = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "scrape_configs": [
            {"job_name": "ocsvm-monitor", "static_configs": create_static_configs(targets)}
        ],
        "rule_files": [str(path) for path in rule_files],
    }
    if alertmanager:
        settings["alerting"] = {
            "alertmanagers": [{"static_configs": create_static_configs([alertmanager.port])}]
        }
    config = directory / "prometheus.yml"
    config.write_text(yaml.safe_dump(settings))
    command = [
        find_program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--rules.alert.resend-delay=1s",
    ]
    return run_server(Prometheus(command, directory / "log", port))


def run_alertmanager(tmp_path, settings) -> AbstractContextManager[Alertmanager]:
    """`settings` is the content of its config file, as a dict."""
    port = reserve_port()
    directory = _create_server_directory(tmp_path, "alertmanager", port)
    config = directory / "alertmanager.yml"
    config.write_text(yaml.safe_dump(settings))
    command = [
        find_program("prometheus-alertmanager"),
        f"--config.file={config}",
        f"--storage.path={directory / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]
    return run_server(Alertmanager(command, directory / "log", port))


def create_certificate(directory, name, issuer=None):
    """Writes NAME.pem and NAME.key for 127.0.0.1. Without `issuer`, it is a CA certificate."""
    command = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-nodes", "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if issuer:
        command += ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    else:
        command += ["-addext", "keyUsage=keyCertSign"]
    subprocess.run(
        [find_program("openssl"), *command], cwd=directory, check=True, capture_output=True
    )


def write_config(directory, broker_url, groups, name="monitor", **sections):
    """Writes a daemon config with a unique port and state directory, merged with `sections`."""
    settings = {
        "mqtt": {"url": broker_url},
        "http": {"listen": f"127.0.0.1:{reserve_port()}"},
        "state_dir": f"{name}-state",
        "control_socket": f"{name}.sock",
        "groups": groups,
    }
    for key, value in sections.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    path = Path(directory) / f"{name}.yaml"
    path.write_text(yaml.safe_dump(settings, allow_unicode=True))
    return path


def run_monitor(
    config_path, env=None, wait=True, command=(sys.executable, "-m", "ocsvm_monitor")
) -> AbstractContextManager[Monitor]:
    """Runs the daemon. With `wait`, its HTTP port is open on entry; it may not be subscribed."""
    config_path = Path(config_path)
    port = int(yaml.safe_load(config_path.read_text())["http"]["listen"].rpartition(":")[2])
    command = [*command, "run", "--config", config_path]
    return run_server(Monitor(command, config_path.with_suffix(".log"), port, env), wait)
