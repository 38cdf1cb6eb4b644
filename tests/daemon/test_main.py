"""End-to-end tests of the `run` command: start-up, scoring and shutdown."""

import csv
import signal
import socket
import stat
from datetime import datetime
from unittest.mock import MagicMock

import psutil
import pytest

from bench import servers
from ocsvm_monitor.daemon.service import MonitorService
from ocsvm_monitor.engine.training.job import run_fit
from tests.daemon.harness import LEARN_READING_COUNT, SIGNALS, DaemonHarness, subscribe_to_topic
from tests.engine import harness as engine_harness
from tests.mqtt.harness import create_password_config


def test_a_fault_raises_an_alarm_and_invalid_messages_are_dropped(harness):
    harness.learn_baseline("p1")
    invalid_payloads = [b"{", b"\xff\xfe", b"[" * 100_000, b"x" * 3_000_000, b""]
    harness.broker.publish([("plant/p1/telemetry", payload) for payload in invalid_payloads])
    harness.wait_until(
        lambda: harness.get_value("ocsvm_messages_dropped_total") == len(invalid_payloads)
    )
    assert harness.get_value("ocsvm_messages_dropped_total", reason="too_large") == 1
    assert not harness.has_active_alarm("p1")
    harness.raise_alarm("p1")
    assert "pumps/p1: anomaly alarm raised: pressure" in harness.monitor.read_log()
    assert harness.get_value("ocsvm_fits_total", result="ok") == 1
    assert harness.get_value("ocsvm_fit_duration_seconds_count") == 1


def test_live_and_replay_give_the_same_alarms(tmp_path, broker):
    harness = DaemonHarness(
        tmp_path, broker, mqtt={"events_topic": "monitor/{group}/{asset}/alarm"}
    )
    phases = [
        (LEARN_READING_COUNT + 150, False),
        (40, True),
        (400, False),
        (3, True),
        (400, False),
        (50, True),
    ]
    with harness.run_daemon(), subscribe_to_topic(broker, "monitor/+/+/alarm") as received:
        for count, is_faulty in phases:
            for asset in ("p1", "p2"):
                harness.send_readings(asset, count + 7 * (asset == "p2"), is_faulty)
        harness.wait_until(
            lambda: harness.is_in_state("watching", "p1") and harness.is_in_state("watching", "p2")
        )
        assert harness.monitor.stop() == 0
        broker.publish([("monitor/the/end/alarm", b"end")])
        servers.wait_until(lambda: received and received[-1][1] == b"end")
    live = sorted(
        (event["asset"], datetime.fromisoformat(event["time"]), event["kind"], event["event"])
        for _, event, _ in received[:-1]
    )

    history, scores = tmp_path / "history.csv", tmp_path / "scores.csv"
    with history.open("w") as file:
        rows = [(timestamp, asset, *values) for asset, timestamp, values in harness.history]
        csv.writer(file).writerows([("ts", "asset", *SIGNALS), *sorted(rows)])
    harness.run_cli("replay", history, "--scores", scores)
    replayed, active_kinds = [], {}
    for row in csv.DictReader(scores.read_text().splitlines()):
        asset, kinds = row["asset"].rpartition("/")[2], set(filter(None, row["kinds"].split("+")))
        for kind in kinds ^ active_kinds.get(asset, set()):
            event = "raised" if kind in kinds else "cleared"
            replayed.append((asset, datetime.fromisoformat(row["time"]), kind, event))
        active_kinds[asset] = kinds

    assert live == sorted(replayed)
    assert {(asset, event) for asset, _, _, event in live} == {
        (asset, event) for asset in ("p1", "p2") for event in ("raised", "cleared")
    }


def test_readings_that_await_the_first_model_are_scored_before_shutdown():
    harness = engine_harness.EngineHarness(inline_fits=False).feed_rows(500).feed_rows(30, flow=20)
    fit_requests = [harness.engine.take_fit_request()]
    service = MagicMock(engine=harness.engine, dispatch_output=harness.collect_output)
    service._fit_worker.is_busy = False
    service.poll_fits = lambda now: harness.engine.install_fit(run_fit(fit_requests.pop()), now)
    MonitorService.flush_pending(service, lambda: harness.now, lambda: None)
    assert harness.get_active_alarms() == {"anomaly": "flow"}


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_a_restart_under_load_scores_every_message_once(harness, stop_signal):
    harness.learn_baseline("p1")
    scored_count = harness.get_value("ocsvm_readings_scored_total", "p1")
    messages = list(harness.generate_messages("p1", 900))
    harness.broker.publish(messages[:450])
    harness.monitor.process.send_signal(stop_signal)
    harness.broker.publish(messages[450:])
    assert harness.monitor.process.wait(servers.DEFAULT_TIMEOUT_SECONDS) == 0
    assert not (harness.directory / "monitor.sock").exists()
    harness.start()
    harness.wait_until(
        lambda: harness.get_value("ocsvm_readings_scored_total", "p1") == scored_count + 900
    )
    assert harness.get_value("ocsvm_messages_dropped_total") == 0


def test_the_fit_process_starts_on_demand_is_niced_and_exits_with_a_killed_daemon(harness):
    daemon = psutil.Process(harness.monitor.process.pid)
    assert daemon.children() == []
    harness.learn_baseline("p1")
    [fit_process] = daemon.children()
    assert fit_process.nice() > daemon.nice() or fit_process.nice() == 19
    harness.monitor.kill()

    def has_exited():
        try:
            return fit_process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    servers.wait_until(has_exited)


def test_systemd_is_notified_of_ready_without_a_broker_watchdog_reload_and_stop(tmp_path, broker):
    broker.stop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(servers.DEFAULT_TIMEOUT_SECONDS)

        def wait_for_notification(expected_text):
            while expected_text not in systemd.recv(4096).decode():
                pass

        env = {"NOTIFY_SOCKET": str(tmp_path / "notify"), "WATCHDOG_USEC": "2000000"}
        with servers.run_monitor(DaemonHarness(tmp_path, broker).config_path, env) as monitor:
            for expected_text in ("READY=1", "Connection refused", "WATCHDOG=1", "WATCHDOG=1"):
                wait_for_notification(expected_text)
            assert monitor.get("/-/healthy")[0] == 200
            assert not monitor.is_ready()
            assert monitor.get_value("ocsvm_mqtt_connected") == 0
            assert monitor.get_value("ocsvm_mqtt_connection_failures_total", cause="unreachable")
            monitor.process.send_signal(signal.SIGHUP)
            wait_for_notification("RELOADING=1")
            wait_for_notification("READY=1")
            broker.start()
            wait_for_notification("STATUS=Connected")
            monitor.process.terminate()
            wait_for_notification("STOPPING=1")
            assert monitor.process.wait(servers.DEFAULT_TIMEOUT_SECONDS) == 0


def test_secrets_are_not_exposed_and_a_silent_subscription_is_reported(tmp_path):
    (tmp_path / "secret").write_text("wrong-hunter2")
    (tmp_path / "access").write_text("user monitor\ntopic read other/#\n")
    config = create_password_config(tmp_path, "monitor", "right-hunter2")
    config += f"\nacl_file {tmp_path}/access"
    with servers.run_mosquitto(tmp_path, config) as broker:
        harness = DaemonHarness(
            tmp_path, broker, mqtt={"username": "monitor", "password_file": "secret"}
        )
        with servers.run_monitor(harness.config_path) as monitor:
            failures = "ocsvm_mqtt_connection_failures_total"
            monitor.wait_until(lambda: monitor.get_value(failures, cause="credentials"))
            outputs = [monitor.get(path)[1] for path in ("/metrics", "/api/v1/status", "/-/ready")]
            (tmp_path / "secret").write_text("right-hunter2")
            monitor.wait_until(monitor.is_ready)
            assert monitor.get_value("ocsvm_subscription_silent", group="pumps") == 1
            outputs += [monitor.get("/api/v1/status")[1], monitor.read_log()]
    assert "refuses the login" in outputs[1]
    assert not any("hunter2" in text for text in outputs)
    assert not any(
        b"hunter2" in path.read_bytes()
        for path in harness.state_directory.rglob("*")
        if path.is_file()
    )


def test_an_unusable_config_fails_at_start_up_with_one_message(tmp_path, broker):
    harness = DaemonHarness(
        tmp_path, broker, mqtt={"username": "monitor", "password_file": "absent"}
    )
    assert "mqtt.password_file" in harness.run_cli("run", exit_code=2)
    harness = DaemonHarness(tmp_path, broker, http={"listen": f"127.0.0.1:{broker.port}"})
    assert str(broker.port) in harness.run_cli("run", exit_code=1)
    harness = DaemonHarness(tmp_path, broker, control_socket="monitor.yaml")
    assert "is not a socket" in harness.run_cli("run", exit_code=1)
    assert harness.config_path.is_file()


def test_a_copied_state_directory_gets_a_new_client_id(harness):
    copy_directory = harness.directory / "copy"
    (copy_directory / "monitor-state").mkdir(parents=True)
    harness.run_cli("backup", copy_directory / "monitor-state/state.db")
    clone = DaemonHarness(copy_directory, harness.broker)
    with clone.run_daemon():
        harness.wait_until(
            lambda: (
                "Changing the client id" in harness.monitor.read_log() + clone.monitor.read_log()
            )
        )

        def are_both_receiving():
            before = harness.get_received_count(), clone.get_received_count()
            harness.broker.publish(harness.generate_messages("p1", 1))
            return harness.monitor.is_ready() and clone.monitor.is_ready() and min(before) > 0

        harness.wait_until(are_both_receiving)


def test_state_and_socket_are_private(harness):
    harness.learn_baseline("p1")
    harness.run_cli("shelve", "pumps/p1", "1h")
    paths = [
        harness.state_directory,
        *harness.state_directory.rglob("*"),
        harness.directory / "monitor.sock",
    ]
    assert len(paths) > 5
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_retained_message_is_not_learned_and_does_not_clear_staleness(tmp_path, broker):
    harness = DaemonHarness(tmp_path, broker, {"assets": {"p1": {}}})
    broker.publish(harness.generate_messages("p1", 1), retain=True)
    with harness.run_daemon():
        harness.wait_until(lambda: harness.get_received_count() == 1)
        harness.send_readings("p2", 5)
        assert harness.is_in_state("stale", "p1")
        assert not harness.get_value("ocsvm_baseline_progress_ratio", "p1")


def test_names_from_payloads_cannot_break_saving_or_events(tmp_path, broker):
    group = {"topic": "plant/+/telemetry", "asset_field": "id"}
    names = ["../../up", "a+b#\n", "\ud800", "/" * 220, "plain"]
    with DaemonHarness(
        tmp_path, broker, group, mqtt={"events_topic": "out/{group}/{asset}"}
    ).run_daemon() as harness:
        with subscribe_to_topic(broker, "out/pumps/#") as received:
            for name in names:
                phases = [
                    *harness.generate_messages("p", LEARN_READING_COUNT + 50),
                    *harness.generate_messages("p", 60, is_faulty=True),
                ]
                before = harness.get_received_count()
                broker.publish([(topic, body | {"id": name}) for topic, body in phases])
                harness.wait_until(lambda: harness.get_received_count() >= before + len(phases))  # noqa: B023
            harness.wait_until(
                lambda: {"plain", "../../up"} <= {event["asset"] for _, event, _ in received}
            )
        assert not harness.get_value("ocsvm_messages_dropped_total", reason="internal_error")
        assert harness.monitor.stop() == 0
