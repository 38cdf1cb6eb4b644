import shlex
import signal
import socket
import subprocess

import psutil
import pytest

from bench import servers
from tests.demo.launch import launch_demo


def test_only_the_injected_fault_raises_an_alarm_and_escalates(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        with launch_demo(tmp_path, port) as server:
            assert server.port != port
            server.wait_until(
                lambda: "Ctrl-C" in server.read_log(), 2 * servers.DEFAULT_TIMEOUT_SECONDS
            )
            output = server.read_log()
            assert output.index("Fault:") < output.index("Alarm on fans/fan-2: vibration is")
            assert server.get_value("ocsvm_alarm_active", asset="fan-2", kind="anomaly") == 1
            assert server.get_value("ocsvm_alarms_total") == 1
            assert server.get_value("ocsvm_asset_state", state="watching") == 5
            assert server.get_value("ocsvm_readings_scored_total", asset="moulder-1") < 30  # cycles
            assert not server.get_value("ocsvm_messages_dropped_total")

            command = shlex.split(output.split("Or run")[1].splitlines()[0])
            assert "vibration" in subprocess.run(command, capture_output=True, text=True).stdout

            server.wait_until(lambda: "Escalation on fans/fan-2: vibration is" in server.read_log())
            assert server.read_log().index("The fault grows") < server.read_log().index(
                "alarm escalated"
            )
            assert server.get_value("ocsvm_alarms_total") == 1
            assert server.get_value("ocsvm_alarm_escalations_total") == 1


@pytest.mark.parametrize(
    ("stop_signal", "expected_output"),
    [(signal.SIGINT, "being watched"), (signal.SIGTERM, "time-lapse"), (signal.SIGHUP, "Metrics")],
)
def test_shutdown_leaves_no_files_or_processes(tmp_path, stop_signal, expected_output):
    with launch_demo(tmp_path, servers.reserve_port()) as server:
        server.wait_until(
            lambda: expected_output in server.read_log(), 2 * servers.DEFAULT_TIMEOUT_SECONDS
        )
        children = psutil.Process(server.process.pid).children(recursive=True)
        assert list(server.home.iterdir())
        server.process.send_signal(stop_signal)
        assert server.process.wait(servers.DEFAULT_TIMEOUT_SECONDS) == 0
        assert not list(server.home.iterdir())
    assert "Traceback" not in server.read_log()
    servers.wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
