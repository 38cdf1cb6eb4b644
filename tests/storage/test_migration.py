"""A state directory of format 1 is migrated without loss.

format_1/generate.py wrote the fixture with the code of release 0.1.0, from the simulation in
format_1/plant.py. The tests continue that simulation where the fixture ends.
"""

import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.state.restore import restore_group
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.offline_models import describe_model
from ocsvm_monitor.engine.persistence import model_archive
from ocsvm_monitor.engine.persistence.codec import decode
from ocsvm_monitor.engine.persistence.schema import get_row_type
from ocsvm_monitor.engine.training.job import run_fit
from ocsvm_monitor.fault_classification.job import run_training
from ocsvm_monitor.fault_classification.service import FaultClassificationService
from ocsvm_monitor.storage.database import StateDatabase
from ocsvm_monitor.storage.format_1 import records
from ocsvm_monitor.storage.format_1.baselines import convert_baseline
from ocsvm_monitor.storage.format_1.migration import migrate_export
from ocsvm_monitor.storage.tables import Session
from tests.storage.conftest import FORMAT_1, extract_format_1
from tests.storage.format_1 import plant
from tests.storage.format_1.plant import DAY

NOW = Timestamp(plant.EPOCH, 5)
SETTINGS = Settings.model_validate({"groups": plant.GROUPS})
ACTIVE_ALARMS = {
    "pumps/anomaly": {"anomaly": "vibration"},
    "pumps/step": {"anomaly": "temperature"},
    "pumps/drift": {"drift": "temperature"},
    "pumps/sensor": {"sensor": "current"},
    "pumps/limit": {"anomaly": "temperature", "limit": "temperature"},
}
HEALTHY_ASSETS = ["pumps/healthy", "pumps/accepted", "pumps/pending", "mixers/modes"]


class MigratedAsset:
    def __init__(self, parts, name, inline_fits=True):
        self.name, self.index = name, plant.READING_COUNTS[name]
        self.engine = Engine(SETTINGS, inline_fits=inline_fits)
        self.engine.load_asset(name, parts[name], NOW)
        self.events, self.severities = [], []

    def feed(self, reading_count, **options):
        readings = plant.create_readings(
            self.name, self.index, self.index + reading_count, **options
        )
        self.index += reading_count
        self.engine.feed_readings([readings], NOW)
        return self.collect_output()

    def collect_output(self):
        output = self.engine.take_output()
        self.events += output.alarms
        self.severities += [value for scores in output.scores for value in scores.severity]
        return self

    def get_status(self):
        return self.engine.get_detail(self.name, NOW).status

    def get_active_alarms(self):
        return {alarm.kind: alarm.causes[0].signal for alarm in self.get_status().alarms}


def read_all_parts(directory):
    with closing(StateDatabase(directory)) as database:
        assert database.problems == {}
        return {name: parts for group in plant.GROUPS for name, parts in database.read_group(group)}


def read_old_files(directory):
    paths = [directory / "session", *(directory / "assets").rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return read_all_parts(extract_format_1(tmp_path_factory.mktemp("state")))


def test_old_files_are_unchanged_and_the_format_version_is_raised(old_directory):
    before = read_old_files(old_directory)
    assert read_all_parts(old_directory).keys() == {*plant.READING_COUNTS, "pumps/"}
    assert read_old_files(old_directory) == before
    # Release 0.1.0 exits if this number is above 1.
    assert (old_directory / "FORMAT").read_text() == "2\n"


def test_the_mqtt_session_is_kept(old_directory):
    with closing(StateDatabase(old_directory)) as database:
        assert database.read_session() == Session("ocsvmformat1", frozenset({"pumps/+", "old/#"}))


@pytest.mark.parametrize("name", HEALTHY_ASSETS)
def test_a_healthy_asset_is_scored_immediately_and_alarms_only_on_a_new_fault(parts, name):
    asset = MigratedAsset(parts, name).feed(20 * DAY)
    assert np.isfinite(asset.severities[0])
    assert asset.events == []
    assert asset.feed(30, offsets=[0, 0, 2.4, 0]).get_active_alarms() == {"anomaly": "temperature"}


@pytest.mark.parametrize("name", HEALTHY_ASSETS)
def test_the_first_migrated_model_detects_a_step_and_noise(parts, name):
    stepped = MigratedAsset(parts, name).feed(20).feed(30, offsets=[0, 0, 2.4, 0])
    assert stepped.get_active_alarms() == {"anomaly": "temperature"}
    noise = np.random.default_rng(0).normal(size=(60, 4)) * [0, 0, 3.0, 0]
    noisy = MigratedAsset(parts, name).feed(20).feed(60, offsets=noise)
    assert noisy.get_active_alarms() == {"anomaly": "temperature"}


@pytest.mark.parametrize("name", ACTIVE_ALARMS)
def test_each_alarm_stays_active_until_its_fault_is_repaired(parts, name):
    asset = MigratedAsset(parts, name)
    assert asset.get_active_alarms() == ACTIVE_ALARMS[name]
    starts = [alarm.start for alarm in asset.get_status().alarms]
    assert asset.feed(10 * DAY).get_active_alarms() == ACTIVE_ALARMS[name]
    assert [alarm.start for alarm in asset.get_status().alarms] == starts
    assert [event for event in asset.events if event.alarm.end is not None] == []
    assert asset.feed(2 * DAY, is_repaired=True).get_active_alarms() == {}


def test_partial_learning_resumes(parts):
    asset = MigratedAsset(parts, "pumps/learning")
    assert asset.get_status().progress == pytest.approx(0.5, abs=0.01)
    assert asset.feed(3 * DAY // 2 + 5).get_status().state == "watching"
    assert asset.feed(5 * DAY).events == []


@pytest.mark.parametrize("name", ["pumps/healthy", "mixers/modes"])
def test_readings_that_arrive_during_the_refit_are_scored(parts, name):
    asset = MigratedAsset(parts, name, inline_fits=False).feed(DAY // 2)
    assert asset.severities == []
    while request := asset.engine.take_fit_request():
        asset.engine.install_fit(run_fit(request), NOW)
    assert np.isfinite(asset.collect_output().severities).sum() == DAY // 2


def test_shelving_counts_and_cleared_alarms_are_kept(parts):
    shelved = MigratedAsset(parts, "pumps/healthy")
    assert shelved.get_status().shelved_until == plant.EPOCH + 300 * 86400
    assert shelved.get_status().scored_total > 36 * DAY
    assert "Undid shelve" in shelved.engine.rollback("pumps/healthy", NOW)
    detail = MigratedAsset(parts, "pumps/anomaly").engine.get_detail("pumps/anomaly", NOW)
    assert (detail.status.alarms_total, len(detail.history)) == ((2, 0, 0, 0), 1)


@pytest.mark.parametrize("name", ["pumps/accepted", "pumps/pending"])
def test_a_mark_normal_from_before_the_migration_can_be_rolled_back(parts, name):
    asset = MigratedAsset(parts, name)
    assert "Undid mark-normal" in asset.engine.rollback(name, NOW)
    assert asset.feed(DAY).get_active_alarms() == {"anomaly": "vibration"}
    assert asset.feed(100, offsets=[0, 0, 0, -1]).get_active_alarms() == {}


def test_fault_labels_are_kept_and_classify_the_active_alarm(old_directory):
    engine, fault_service = Engine(SETTINGS), FaultClassificationService()
    with closing(StateDatabase(old_directory)) as database:
        assert restore_group(database, engine, fault_service, "pumps", NOW, lambda: None) == 9
    detail = engine.get_detail("pumps/anomaly", NOW)
    fault_service.episode_log.resume("pumps/anomaly", detail.status.alarms)
    request = fault_service.take_training_request(0)
    fault_service.apply_training_result(request, run_training(request), 0)
    fault_service.classify_pending()
    named = fault_service.annotate_detail(detail)
    assert [alarm.fault for alarm in (*named.history, *named.status.alarms)] == ["loose bolt"] * 2


def test_an_exported_model_imports(parts):
    data = migrate_export((FORMAT_1 / "healthy.model").read_bytes())
    assert "57,600 readings" in describe_model(data)
    asset = MigratedAsset({"pumps/learning": {}}, "pumps/learning")
    asset.engine.import_model(asset.name, data, NOW)
    assert asset.feed(3 * DAY).events == []
    assert np.isfinite(asset.severities).all()
    assert asset.feed(30, offsets=[0, 0, 0, 0.4]).get_active_alarms() == {"anomaly": "vibration"}


def test_a_counter_stays_monotonic_although_runs_are_moved_in_time():
    data = model_archive.unpack_any_version((FORMAT_1 / "healthy.model").read_bytes())[1][
        "baseline"
    ]
    ((_, training_data),) = decode(data, records.BaselineRecord).modes
    old, blocks = training_data.baseline, {}
    old.points[:, 0], old.waiting[:, 0] = old.point_numbers, 1e6
    for run, number in zip(old.runs, old.run_numbers, strict=True):
        run[:, 0] = number * records.RUN_LENGTH + np.arange(records.RUN_LENGTH)
    convert_baseline(None, training_data, blocks, is_accepting=False)
    rows = np.frombuffer(b"".join(blocks.values()), get_row_type(4))
    assert (np.diff(rows["time"]) > 0).all() and (np.diff(rows["values"][:, 0]) >= 0).all()


KILLED_MIGRATION_SCRIPT = """
import itertools, os, pathlib, signal, sys
from ocsvm_monitor.storage import files
from ocsvm_monitor.storage.database import StateDatabase

steps, sync_path = itertools.count(), files.sync_path

def step():
    if next(steps) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

files.sync_path = lambda path: (step(), sync_path(path))
StateDatabase(pathlib.Path(sys.argv[1]), step)
"""


@pytest.mark.parametrize("step", [0, 6, 11, 12, 13, 14])
def test_a_kill_during_the_migration_loses_nothing(old_directory, parts, step):
    """Steps 0 to 10 follow an asset's conversion, and the others precede a sync."""
    command = [sys.executable, "-c", KILLED_MIGRATION_SCRIPT, old_directory, str(step)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert read_all_parts(old_directory) == parts


def test_a_damaged_file_falls_back_to_its_previous_generation(old_directory, parts):
    (path,) = old_directory.glob("assets/*/drift.*/baseline")
    path.with_name("baseline.previous").write_bytes(path.read_bytes())
    path.write_bytes(path.read_bytes()[:-9])
    with closing(StateDatabase(old_directory)) as database:
        assert list(database.problems) == [str(path)]
        assert dict(database.read_group("pumps"))["pumps/drift"] == parts["pumps/drift"]


def test_the_directory_is_migrated_again_after_a_downgrade(old_directory, parts):
    read_all_parts(old_directory)
    (old_directory / "FORMAT").write_text("1\n")
    for path in old_directory.glob("assets/*/step.*/*"):
        path.unlink()
    assert read_all_parts(old_directory).keys() == parts.keys() - {"pumps/step"}
    assert len(list(old_directory.glob("state.db.superseded-*"))) == 1
