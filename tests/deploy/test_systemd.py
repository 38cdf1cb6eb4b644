"""The units, without a running systemd: analysed offline, and their commands run directly."""

import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from bench import servers
from tests.deploy.files import DEPLOY_DIRECTORY, read_yaml, run_checked

UNITS = ["ocsvm-monitor.service", "ocsvm-monitor@.service"]
PROGRAM = Path(sys.executable).with_name("ocsvm-monitor")


def read_unit(name):
    return (DEPLOY_DIRECTORY / "systemd" / name).read_text()


def substitute_paths(text, directory):
    text = text.replace("/opt/ocsvm-monitor/bin/ocsvm-monitor", shlex.quote(str(PROGRAM)))
    return text.replace("/etc/ocsvm-monitor", str(directory))


@pytest.mark.parametrize("name", UNITS)
def test_the_unit_is_valid_and_hardened(name, tmp_path):
    path = tmp_path / name.replace("@", "@north")
    # `verify` requires each program to exist, and /bin/kill may be absent on a test machine.
    path.write_text(substitute_paths(read_unit(name), tmp_path).replace("/bin/kill", "/bin/true"))
    assert path.name not in run_checked("systemd-analyze", "verify", "--recursive-errors=no", path)
    report = run_checked("systemd-analyze", "security", "--offline=true", path)
    assert float(re.search(r"Overall exposure level for \S+: ([\d.]+)", report)[1]) <= 1.5


def test_an_oom_kill_of_the_fit_process_does_not_stop_the_service():
    assert "OOMPolicy=continue" in read_unit(UNITS[0]).splitlines()


def test_the_template_differs_only_in_its_config_and_state():
    plain, template = map(read_unit, UNITS)
    for template_text, plain_text in {
        "%i.yaml": "monitor.yaml",
        "-%i\n": "\n",
        " (%i)": "",
    }.items():
        assert template_text in template
        template = template.replace(template_text, plain_text)
    assert template == plain


def run_instance(name, directory, broker, notify_socket):
    """Runs one config of deploy/split as the template unit would."""
    settings, port = read_yaml(f"split/{name}.yaml"), servers.reserve_port()
    settings["mqtt"] |= {"url": broker.url, "username": "monitor", "password_file": "mqtt-password"}
    settings["http"]["listen"] = f"127.0.0.1:{port}"
    settings["control_socket"] = f"{name}.sock"  # not in this machine's /run
    (directory / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    text = substitute_paths(read_unit(UNITS[1]), directory).replace("%i", name)

    def get_unit_values(key):
        return re.findall(rf"^{key}=(.*)$", text, re.MULTILINE)

    assert "mqtt-password" in get_unit_values("LoadCredential")
    environment = {
        "STATE_DIRECTORY": str(directory / get_unit_values("StateDirectory")[0]),
        "CREDENTIALS_DIRECTORY": str(directory / "credentials"),
        "NOTIFY_SOCKET": notify_socket,
    }
    subprocess.run(
        shlex.split(get_unit_values("ExecReload")[0]), env=os.environ | environment, check=True
    )
    command = shlex.split(get_unit_values("ExecStart")[0])
    return servers.run_server(
        servers.Monitor(command, directory / f"{name}.log", port, environment)
    )


def test_two_instances_split_a_fleet(tmp_path):
    names = ["north", "south"]
    assert len({read_yaml(f"split/{name}.yaml")["http"]["listen"] for name in names}) == 2
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials" / "mqtt-password").write_text("secret\n")
    run_checked("mosquitto_passwd", "-b", "-c", tmp_path / "passwords", "monitor", "secret")
    access = f"allow_anonymous true\npassword_file {tmp_path / 'passwords'}"

    with ExitStack() as stack:
        broker = stack.enter_context(servers.run_mosquitto(tmp_path, access))
        monitors = []
        for name in names:
            systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            systemd.bind(address := str(tmp_path / f"{name}.notify"))
            systemd.settimeout(servers.DEFAULT_TIMEOUT_SECONDS)
            monitor = stack.enter_context(run_instance(name, tmp_path, broker, address))
            while b"READY=1" not in systemd.recv(4096):
                pass
            monitor.wait_until(monitor.is_ready)
            monitors.append(monitor)
        prometheus = stack.enter_context(
            servers.run_prometheus(tmp_path, [m.port for m in monitors])
        )

        def publish_and_list_assets():
            broker.publish(
                (f"plant/{name}/P-{n}/telemetry", {"flow": 1.5}) for name in names for n in (1, 2)
            )
            series = prometheus.query("ocsvm_asset_info")
            return sorted(
                (labels["group"], labels["asset"], labels["instance"]) for labels, _ in series
            )

        expected = [
            (name, f"P-{n}", f"127.0.0.1:{monitor.port}")
            for name, monitor in zip(names, monitors, strict=True)
            for n in (1, 2)
        ]
        servers.wait_until(
            lambda: publish_and_list_assets() == expected, description=publish_and_list_assets
        )
        for monitor in monitors:  # with a shared client id, each would disconnect the other
            assert not monitor.get_value("ocsvm_mqtt_connection_failures_total")
