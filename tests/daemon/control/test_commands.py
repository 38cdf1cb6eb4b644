"""Operator commands from the CLI to a running daemon, which is killed to check durability."""

import csv
import getpass
import json
import socket
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest

from ocsvm_monitor.cli import operate
from ocsvm_monitor.daemon.control.commands import COMMANDS
from ocsvm_monitor.daemon.control.protocol import Reply
from tests.daemon.harness import SIGNALS, DaemonHarness, generate_pump_values


def test_the_cli_and_the_daemon_define_the_same_commands():
    assert {command.name for command in operate.COMMANDS} == COMMANDS.keys()


def test_shelving_is_durable_and_logged(harness):
    harness.learn_baseline("p1")
    harness.run_cli("shelve", "pumps/p1", "2h", "--reason", "seal ordered\nWARNING forged")
    harness.kill_and_restart()
    assert harness.get_value("ocsvm_alarm_shelved", "p1") == 1
    harness.run_cli("unshelve", "pumps/p1")
    harness.kill_and_restart()
    assert harness.get_value("ocsvm_alarm_shelved", "p1") == 0

    first, second = map(
        json.loads, (harness.state_directory / "commands.jsonl").read_text().splitlines()
    )
    assert (first["command"], first["asset"], first["argument"]) == ("shelve", "pumps/p1", "2h")
    assert first["reason"] == "seal ordered\nWARNING forged"
    assert getpass.getuser() in first["user"]
    assert first["time"] <= second["time"] <= datetime.now(UTC).isoformat()
    assert (
        r"ran shelve pumps/p1 2h (reason: seal ordered\nWARNING forged)"
        in harness.monitor.read_log()
    )


def test_mark_normal_is_durable_and_keeps_the_previous_baseline(harness):
    harness.learn_baseline("p1")
    harness.send_readings("p1", 300, is_faulty=True)
    harness.wait_until(lambda: harness.has_active_alarm("p1"))
    harness.run_cli("mark-normal", "pumps/p1")
    harness.kill_and_restart()
    harness.wait_until(lambda: not harness.has_active_alarm("p1"))
    alarm_count = harness.get_value("ocsvm_alarms_total", "p1")
    harness.send_readings("p1", 300, is_faulty=True)
    harness.wait_until(lambda: harness.get_value("ocsvm_severity", "p1") is not None)
    harness.send_readings("p1", 100)
    assert harness.get_value("ocsvm_alarms_total", "p1") == alarm_count
    assert not harness.has_active_alarm("p1")


def test_relearn_and_its_rollback_are_durable(harness):
    harness.learn_baseline("p1")
    harness.run_cli("relearn", "pumps/p1")
    harness.kill_and_restart()
    harness.send_readings("p1", 5)
    harness.wait_until(lambda: harness.is_in_state("learning", "p1"))
    harness.run_cli("rollback", "pumps/p1")
    harness.kill_and_restart()
    harness.raise_alarm("p1")


def test_rename_and_forget_are_durable(harness):
    harness.learn_baseline("p1")
    harness.run_cli("rename", "pumps/p1", "pumps/p9")
    harness.kill_and_restart()
    assert harness.get_value("ocsvm_asset_info", "p1") is None
    harness.raise_alarm("p9")
    harness.run_cli("forget", "pumps/p9")
    harness.kill_and_restart()
    assert harness.get_value("ocsvm_asset_info") is None
    assert list(harness.state_directory.glob("assets/*/*")) == []


def test_a_baseline_from_an_export_or_a_sibling_is_used_immediately(harness):
    harness.learn_baseline("p1")
    exported = harness.directory / "p1.model"
    harness.run_cli("export-model", "pumps/p1", exported)
    assert "dry run" in harness.run_cli("import-baseline", "pumps/p2", exported, "--dry-run")
    assert harness.get_value("ocsvm_asset_info", "p2") is None
    harness.run_cli("import-baseline", "pumps/p2", exported)
    harness.run_cli("import-baseline", "pumps/p3", "pumps/p1")
    harness.kill_and_restart()
    harness.raise_alarm("p2")
    harness.raise_alarm("p3")
    exported.write_bytes(exported.read_bytes()[:-100])
    harness.run_cli("import-baseline", "pumps/p4", exported, exit_code=2)


def test_a_baseline_from_history_omits_the_excluded_ranges(harness):
    rng = np.random.default_rng(1)
    days = [generate_pump_values(rng, 1440, is_faulty=day == 1) for day in range(3)]
    history = harness.directory / "history.csv"
    with history.open("w") as file:
        writer = csv.writer(file)
        writer.writerow(["time", *SIGNALS])
        for minute, row in enumerate(np.concatenate(days).tolist()):
            day, minute = divmod(minute, 1440)
            writer.writerow([f"2026-03-0{day + 1} {minute // 60:02}:{minute % 60:02}:00", *row])
    arguments = "import-baseline", "pumps/p1", history, "--timezone", "Asia/Tokyo", "--exclude"
    assert "year first" in harness.run_cli(*arguments, "02/03/2026..03/03/2026", exit_code=2)
    assert "matches no reading" in harness.run_cli(
        *arguments, "2025-03-02..2025-03-02", exit_code=2
    )
    assert "Left out 1,440 readings" in harness.run_cli(*arguments, "2026-03-02..2026-03-02")
    harness.send_readings("p1", 60)
    harness.wait_until(lambda: harness.is_in_state("watching", "p1"))
    assert harness.get_value("ocsvm_last_fit_timestamp_seconds", "p1") > history.stat().st_mtime - 1
    assert not harness.has_active_alarm("p1")
    harness.raise_alarm("p1")


def test_invalid_commands_give_one_message_and_change_nothing(harness):
    harness.learn_baseline("p1")
    harness.send_readings("p2", 5)
    for arguments, expected_text in [
        (("relearn", "pumps/p7"), "p7"),
        (("relearn", "p1"), "lacks its group"),
        (("shelve", "pumps/p1", "8"), "no unit"),
        (("rename", "pumps/p1", "fans/p1"), "fans"),
        (("export-model", "pumps/p2", harness.directory / "out"), "p2"),
        (("import-baseline", "pumps/p2", "absent.csv"), "neither a file"),
        (("forget", "pumps/p1", "--reason", "x" * 3000), "at most"),
    ]:
        assert expected_text in harness.run_cli(*arguments, exit_code=2)
    assert harness.is_in_state("watching", "p1")
    assert not (harness.directory / "out").exists()


@pytest.mark.parametrize(
    "message", [b"\xc1 nonsense", msgspec.msgpack.encode({"command": "x", "asset": ""})]
)
def test_a_stalled_client_or_a_malformed_request_does_not_block_the_daemon(harness, message):
    path = str(harness.directory / "monitor.sock")
    with socket.socket(socket.AF_UNIX) as stalled, socket.socket(socket.AF_UNIX) as malformed:
        stalled.connect(path)
        malformed.connect(path)
        malformed.sendall(message)
        malformed.shutdown(socket.SHUT_WR)
        assert msgspec.msgpack.decode(malformed.recv(4096), type=Reply).exit_code == 2
        harness.send_readings("p1", 1)


def test_a_command_without_a_running_daemon_fails(tmp_path, broker):
    assert "No monitor is listening" in DaemonHarness(tmp_path, broker).run_cli(
        "relearn", "pumps/p1", exit_code=1
    )


def test_a_second_daemon_cannot_take_over_the_control_socket(harness):
    (harness.directory / "second").mkdir()
    second = DaemonHarness(
        harness.directory / "second",
        harness.broker,
        control_socket=str(harness.directory / "monitor.sock"),
    )
    assert "another monitor is listening" in second.run_cli("run", exit_code=1)
    assert "p7" in harness.run_cli("relearn", "pumps/p7", exit_code=2)


def test_an_export_replaces_only_an_earlier_export(harness):
    harness.learn_baseline("p1")
    history, model = harness.directory / "h.csv", harness.directory / "p1.model"
    history.write_text("time,flow\n")
    assert "not an exported model" in harness.run_cli(
        "export-model", "pumps/p1", history, exit_code=2
    )
    assert history.read_text() == "time,flow\n"
    assert "no folder" in harness.run_cli(
        "export-model", "pumps/p1", harness.directory / "a/b", exit_code=2
    )
    for _ in range(2):
        harness.run_cli("export-model", "pumps/p1", model)
    assert "over 7.5 min" in harness.run_cli("import-baseline", "pumps/p2", model, "--dry-run")


def test_commands_work_although_the_config_file_is_invalid(harness):
    harness.learn_baseline("p1")
    valid_config = harness.config_path.read_text()
    for invalid_config in (valid_config.replace("baseline", "baselin"), valid_config + "oops: ["):
        harness.config_path.write_text(invalid_config)
        assert "Assets:   1 (1 watching)" in harness.run_cli("status")
        assert "has errors" in harness.run_cli("shelve", "pumps/p1", "1h")
    harness.run_cli("import-baseline", "pumps/p2", "pumps/p1")
    assert "1 of them shelved" in harness.run_cli("status")
