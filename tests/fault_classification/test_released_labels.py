"""A label that release 0.1.0 stored keeps its fault from becoming normal."""

from contextlib import closing

import pytest

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.control.commands import execute_command, reconcile_named_faults
from ocsvm_monitor.daemon.control.protocol import Request
from ocsvm_monitor.daemon.state.restore import restore_group
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.fault_classification.service import FaultClassificationService
from ocsvm_monitor.storage.database import StateDatabase
from tests.storage.conftest import extract_format_1
from tests.storage.format_1 import plant

NAME, NOW = "pumps/anomaly", Timestamp(plant.EPOCH, 5)
EPISODE_READINGS, VIBRATION_OFFSET = 100, [0, 0, 0, 0.6]  # as in the labelled, cleared alarm


@pytest.mark.parametrize("is_label_kept", [True, False])
def test_labelled_alarm_cleared_before_upgrade_remains_fault(tmp_path, is_label_kept):
    engine = Engine(Settings.model_validate({"groups": plant.GROUPS}), inline_fits=True)
    service, index = FaultClassificationService(), plant.READING_COUNTS[NAME]
    with closing(StateDatabase(extract_format_1(tmp_path))) as database:
        restore_group(database, engine, service, "pumps", NOW, lambda: None)
    reconcile_named_faults(engine, service, NOW)
    if not is_label_kept:
        execute_command(engine, service, Request("name-fault", NAME, action="remove", alarm=2), NOW)

    def feed_readings(count, offsets=0):
        """Returns whether an alarm is active after the readings."""
        nonlocal index
        readings = plant.create_readings(
            NAME, index, index + count, offsets=offsets, is_repaired=True
        )
        engine.feed_readings([readings], NOW)
        index += count
        return bool(engine.get_detail(NAME, NOW).status.alarms)

    alarm_by_day = []
    for _ in range(25):  # more than the cleared alarms that an asset keeps
        assert not feed_readings(plant.DAY - EPISODE_READINGS)
        alarm_by_day.append(feed_readings(EPISODE_READINGS, VIBRATION_OFFSET))
    assert alarm_by_day[0]
    assert alarm_by_day[7:] == [is_label_kept] * 18
