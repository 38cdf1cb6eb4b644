"""Persistence of the running daemon across a stop, a kill, a damaged database and a full disk."""

import resource
import shutil
import stat

import pytest

from bench import durability
from tests.daemon.harness import LEARN_READING_COUNT, DaemonHarness
from tests.storage.conftest import FORMAT_1, extract_format_1
from tests.storage.format_1 import plant


def snapshot_directory(directory):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in directory.rglob("*")
    }


def test_a_stop_keeps_models_alarms_and_partial_learning(harness):
    harness.learn_baseline("p1")
    harness.raise_alarm("p1")
    harness.send_readings("p2", LEARN_READING_COUNT - 100)
    start_time = harness.get_value("ocsvm_alarm_start_timestamp_seconds", "p1", kind="anomaly")
    assert harness.monitor.stop() == 0
    harness.start()
    assert (
        harness.get_value("ocsvm_alarm_start_timestamp_seconds", "p1", kind="anomaly") == start_time
    )
    harness.send_readings("p2", 150)
    harness.wait_until(lambda: harness.is_in_state("watching", "p2"))
    assert harness.get_value("ocsvm_state_damaged_files") == 0


def test_kills_at_random_moments_lose_no_model_and_no_alarm(tmp_path):
    outcome = durability.kill_repeatedly(tmp_path, kill_count=3, asset_count=6)
    assert outcome.losses == []
    assert outcome.alarms_checked > 0


def test_a_damaged_database_is_reported_kept_and_replaced_by_the_backup(harness):
    harness.learn_baseline("p1")
    harness.raise_alarm("p1")
    harness.monitor.stop()
    path = harness.state_directory / "state.db"
    path.write_bytes(damaged := path.read_bytes()[:-9000])
    harness.start()
    assert harness.get_value("ocsvm_state_damaged_files") == 1
    assert f"ERROR The state in {path} is damaged" in harness.monitor.read_log()
    assert [kept.read_bytes() for kept in harness.state_directory.glob("*.damaged-*")] == [damaged]
    assert harness.has_active_alarm("p1")
    harness.send_readings("p1", 5, is_faulty=True)
    harness.wait_until(lambda: harness.get_value("ocsvm_severity", "p1") is not None)


def test_a_backup_of_the_running_daemon_includes_all_received_readings(harness):
    harness.learn_baseline("p1")
    harness.raise_alarm("p1")
    harness.send_readings("p2", LEARN_READING_COUNT // 2)
    backup_path = harness.directory / "copy.db"
    assert "Wrote the state" in harness.run_cli("backup", backup_path)
    assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600
    assert "not a backup" in harness.run_cli("backup", harness.config_path, exit_code=2)
    assert "belongs to the monitor" in harness.run_cli(
        "backup", harness.state_directory / "state.db", exit_code=2
    )
    harness.monitor.kill()
    assert "No monitor is listening" in harness.run_cli("backup", backup_path, exit_code=1)
    shutil.rmtree(harness.state_directory)
    harness.state_directory.mkdir()
    backup_path.rename(harness.state_directory / "state.db")
    harness.start()
    assert harness.has_active_alarm("p1")
    assert harness.get_value("ocsvm_baseline_progress_ratio", "p2") == pytest.approx(0.5, abs=0.01)
    assert harness.get_value("ocsvm_state_damaged_files") == 0


def test_the_first_start_on_format_1_keeps_the_alarms_and_scores_new_readings(tmp_path, broker):
    harness = DaemonHarness(tmp_path, broker)
    harness.edit_config(lambda settings: settings.update(groups=plant.GROUPS))
    extract_format_1(harness.state_directory)
    reading_count = plant.READING_COUNTS["pumps/anomaly"]
    times, values = plant.simulate("pumps/anomaly", reading_count, reading_count + 50)
    with harness.run_daemon():
        assert harness.get_value("ocsvm_alarm_active", "drift", kind="drift") == 1
        scored_count = harness.get_value("ocsvm_readings_scored_total", "anomaly")
        broker.publish(
            ("pumps/anomaly", dict(zip(plant.SIGNALS, row, strict=True), ts=time))
            for time, row in zip(times.tolist(), values.tolist(), strict=True)
        )
        harness.wait_until(
            lambda: harness.get_value("ocsvm_readings_scored_total", "anomaly") >= scored_count + 49
        )
        assert harness.get_value("ocsvm_alarm_active", "anomaly", kind="anomaly") == 1
        assert "is now watched" in harness.run_cli(
            "import-baseline", "pumps/new", FORMAT_1 / "healthy.model"
        )
        harness.wait_until(lambda: harness.get_value("ocsvm_support_vectors", "new"))
        assert harness.get_value("ocsvm_state_damaged_files") == 0


def test_a_newer_format_is_rejected_and_not_modified(harness):
    harness.learn_baseline("p1")
    harness.monitor.stop()
    (harness.state_directory / "FORMAT").write_text("99\n")
    before = snapshot_directory(harness.state_directory)
    assert "state format 99" in harness.run_cli("run", exit_code=1)
    assert snapshot_directory(harness.state_directory) == before


def test_two_daemons_cannot_share_a_state_directory(harness):
    (harness.directory / "second").mkdir()
    second = DaemonHarness(
        harness.directory / "second", harness.broker, state_dir=str(harness.state_directory)
    )
    assert "Another ocsvm-monitor is using" in second.run_cli("run", exit_code=1)
    harness.send_readings("p1", 1)


def test_with_an_unwritable_disk_scoring_continues_and_saving_is_reported_and_retried(harness):
    harness.learn_baseline("p1")
    pid = harness.monitor.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))  # its log cannot grow either
    harness.raise_alarm("p1")
    harness.wait_until(lambda: harness.get_value("ocsvm_state_last_save_successful") == 0)
    assert "NOT saved" in harness.run_cli("shelve", "pumps/p1", "1h", exit_code=1)
    assert harness.monitor.get("/-/healthy")[0] == 200
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    harness.wait_until(lambda: harness.get_value("ocsvm_state_last_save_successful") == 1)
    harness.kill_and_restart()
    assert harness.has_active_alarm("p1")
    assert harness.get_value("ocsvm_alarm_shelved", "p1") == 1
    assert harness.get_value("ocsvm_state_damaged_files") == 0
