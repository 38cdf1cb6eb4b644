"""A recurring episode becomes normal, unless an operator has labelled it as a fault."""

import json
import time

import numpy as np
import pytest

from ocsvm_monitor.daemon.control.commands import reconcile_named_faults
from ocsvm_monitor.fault_classification import commands
from ocsvm_monitor.fault_classification.labels import MAX_LABELS_PER_FAULT
from tests.daemon.harness import SIGNALS, DaemonHarness, generate_pump_values
from tests.fault_classification.harness import ClassificationHarness

PERIOD_SECONDS, READINGS_PER_DAY, EPISODE_READINGS = 300, 288, 24
LEARNING_DAYS = 8
GROUP = {"baseline": {"learn": "7d", "refit_every": "1d"}}


def run_days(harness, asset, day_count):
    """Each day has one episode. Returns, per day, whether it raised an alarm."""
    raised = []
    for _ in range(day_count):
        previous_alarm_count = sum(harness.get_detail(asset).status.alarms_total)
        harness.feed(asset, 100)
        harness.feed(asset, EPISODE_READINGS, vibration=15)
        harness.feed(asset, READINGS_PER_DAY - 100 - EPISODE_READINGS)
        status = harness.get_detail(asset).status
        assert not status.alarms
        raised.append(sum(status.alarms_total) > previous_alarm_count)
    return raised


@pytest.fixture
def harness():
    """A harness whose asset has had one episode."""
    harness = ClassificationHarness(group=GROUP, period_seconds=PERIOD_SECONDS)
    harness.feed("a", LEARNING_DAYS * READINGS_PER_DAY)
    assert run_days(harness, "a", 1) == [True]
    return harness


def assert_becomes_normal(harness, asset="a"):
    assert run_days(harness, asset, 9)[-3:] == [False] * 3


def assert_remains_fault(harness, asset="a", day_count=9):
    assert run_days(harness, asset, day_count) == [True] * day_count


def test_unlabelled_episode_becomes_normal(harness):
    assert_becomes_normal(harness)


def test_labelled_episode_remains_fault_beyond_calibration_history(harness):
    harness.run_command("name-fault", "a", "bearing")
    assert_remains_fault(harness, day_count=60)


def test_episode_remains_fault_after_rollback_of_correction(harness):
    harness.run_command("name-fault", "a", "baering")
    harness.run_command("name-fault", "a", "bearing")
    harness.run_command("rollback", "a")
    assert_remains_fault(harness)


@pytest.mark.parametrize(
    ("command", "options"), [("name-fault", {"action": "remove"}), ("rollback", {})]
)
def test_episode_becomes_normal_after_label_is_revoked(harness, command, options):
    harness.run_command("name-fault", "a", "bearing")
    harness.run_command(command, "a", **options)
    assert_becomes_normal(harness)


def test_episode_remains_fault_after_rollback_of_removal(harness):
    harness.run_command("name-fault", "a", "bearing")
    harness.run_command("name-fault", "a", action="remove")
    harness.run_command("rollback", "a")
    assert_remains_fault(harness)


def test_renamed_asset_keeps_fault_until_label_is_removed(harness):
    harness.run_command("name-fault", "a", "bearing")
    harness.run_command("rename", "a", "g/b")
    assert_remains_fault(harness, "b")
    oldest = len(commands.list_alarms(harness.service, "g/b"))
    harness.run_command("name-fault", "b", action="remove", alarm=oldest)
    assert_becomes_normal(harness, "b")


def test_episode_remains_fault_after_label_is_evicted(harness):
    harness.run_command("name-fault", "a", "bearing")
    model = harness.run_command("export-model", "a")
    for index in range(MAX_LABELS_PER_FAULT):
        harness.run_command("import-baseline", f"sibling-{index}", data=model)
        harness.feed(f"sibling-{index}", EPISODE_READINGS, vibration=15)
        response = harness.run_command("name-fault", f"sibling-{index}", "bearing")
    assert "on g/a has made room" in response
    run_days(harness, "a", 1)
    harness.run_command("name-fault", "a", "other fault")
    harness.run_command("rollback", "a")
    assert_remains_fault(harness)


def test_labelling_normal_episode_makes_it_fault_again(harness):
    assert_becomes_normal(harness)
    harness.run_command("name-fault", "a", "bearing")
    harness.feed("a", READINGS_PER_DAY)  # until the next refit
    assert_remains_fault(harness)


def test_label_missing_from_engine_is_reconciled_once(harness):
    commands.add_label(harness.service, "g/a", "bearing", 1)
    for expected in ({"g/a"}, set()):
        reconcile_named_faults(harness.engine, harness.service, harness.now)
        assert harness.engine.take_output().changed_parts.keys() == expected
    assert_remains_fault(harness)


def test_daemon_learns_only_unlabelled_episode_across_restart(tmp_path, broker):
    assets, day_count = ("named", "unnamed"), 10
    rng = np.random.default_rng(5)
    start = int(time.time()) - (LEARNING_DAYS + day_count + 1) * 86400

    def get_status(asset):
        return json.loads(harness.monitor.get(f"/api/v1/assets/pumps/{asset}")[1])

    def send_days(first_day, count, offset=0.0):
        """The same readings for both assets. Returns, per asset, how many alarms they raised."""
        values = generate_pump_values(rng, count * READINGS_PER_DAY)
        values[100 : 100 + EPISODE_READINGS, SIGNALS.index("temperature")] += offset
        times = start + 86400 * first_day + PERIOD_SECONDS * np.arange(len(values))
        previous_alarm_counts = {
            asset: harness.get_value("ocsvm_alarms_total", asset) or 0 for asset in assets
        }
        fit_count = harness.get_value("ocsvm_fits_total")
        broker.publish(
            (f"plant/{asset}/telemetry", dict(zip(SIGNALS, row, strict=True), ts=timestamp))
            for timestamp, row in zip(times.tolist(), values.tolist(), strict=True)
            for asset in assets
        )
        harness.wait_until(
            lambda: all(get_status(asset).get("last_reading") == times[-1] for asset in assets)
        )
        harness.wait_until(lambda: harness.get_value("ocsvm_fits_total") >= fit_count + len(assets))
        return {
            asset: harness.get_value("ocsvm_alarms_total", asset) - previous_alarm_counts[asset]
            for asset in assets
        }

    group = {"baseline": {"learn": "7d", "refit_every": "12h"}}
    with DaemonHarness(tmp_path, broker, group).run_daemon() as harness:
        send_days(0, LEARNING_DAYS)
        assert send_days(LEARNING_DAYS, 1, offset=15) == {"named": 1, "unnamed": 1}
        harness.run_cli("name-fault", "pumps/named", "overheating")
        harness.monitor.stop()
        harness.start()
        days = [send_days(LEARNING_DAYS + day, 1, offset=15) for day in range(1, day_count)]
    assert [day["named"] for day in days] == [1] * len(days)
    assert [day["unnamed"] for day in days[-3:]] == [0] * 3
