"""Readings, fits, commands, reloads and crashes in any order, on a real database."""

import shutil
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.broker_session import BrokerSession
from ocsvm_monitor.daemon.control.protocol import Request
from ocsvm_monitor.daemon.service import MonitorService
from ocsvm_monitor.engine.training.job import run_fit
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.storage.database import StateDatabase
from tests.engine.harness import START_TIME, create_readings, generate_healthy, shift_signal

GROUP = {"topic": "plant/{asset}", "stale_after": "300d", "baseline": {"learn": 200}}
CONFIGS = st.sampled_from(
    [
        {},
        {"running": {"signal": "current", "above": 5}},
        {"reading": {"every": "10s"}},
        {"mode": {"signal": "recipe"}},
        {"signals": {"flow": {"path": "other"}}},
        {"alarm": {"margin": 6}},
    ]
)
NAMES = st.sampled_from(["g/a", "g/b", "g/c"])
FAULT_SIGMAS = 20


def create_settings(config, group="g"):
    return Settings.model_validate({"groups": {group: GROUP | config}})


class MonitorStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory, self.resources = Path(tempfile.mkdtemp()), ExitStack()
        self.config, self.wall_time, self.seed = {}, START_TIME, 0
        self.unrepaired = {}
        """By asset, the start of an anomaly whose fault persists and that no command has ended."""

    @property
    def now(self):
        return Timestamp(self.wall_time, self.wall_time - START_TIME)

    def start(self):
        monitor_settings = create_settings(self.config)
        broker_session = BrokerSession(
            monitor_settings, {}, None
        )  # it connects only on the first receive
        self.resources.enter_context(closing(broker_session.connection))
        self.database = self.resources.enter_context(closing(StateDatabase(self.directory)))
        self.service = MonitorService(
            monitor_settings, Decoder(monitor_settings), self.database, broker_session
        )
        self.resources.enter_context(closing(self.service))
        self.service.restore_groups(monitor_settings.groups, self.now, lambda: None)

    def crash_and_start(self):
        """Closing saves nothing, so only what was committed remains."""
        self.resources.close()
        self.start()

    def teardown(self):
        self.resources.close()
        shutil.rmtree(self.directory)

    def get_operator_view(self):
        return {
            status.name: (
                {alarm.kind: alarm.start for alarm in status.alarms},
                status.alarms_total,
                status.shelved_until,
                status.last_fit,
            )
            for status in self.service.engine.get_statuses(self.now)
            if status.alarms or status.shelved_until or status.last_fit
        }

    def get_anomaly_start(self, name):
        return self.get_operator_view().get(name, [{}])[0].get("anomaly")

    def drain_writer(self):
        save_future = self.service.writer.watch_pending_saves()
        while not save_future.done():
            self.service.writer.write_next_job()
        assert save_future.result() == ""

    @initialize()
    def learn_and_raise_an_alarm(self):
        self.start()
        for name in "g/a", "g/b":
            self.feed(name, 250, is_faulty=False)
        self.fit(is_lost=False)
        self.feed("g/a", 40, is_faulty=True)
        assert self.unrepaired

    @rule(name=NAMES, count=st.sampled_from([40, 250]), is_faulty=st.booleans())
    def feed(self, name, count, is_faulty):
        had_alarm, self.seed = self.get_anomaly_start(name), self.seed + 1
        time = self.wall_time + 10 * np.arange(1, count + 1)
        table = shift_signal(generate_healthy(count, self.seed), "flow", FAULT_SIGMAS * is_faulty)
        self.wall_time = float(time[-1])
        self.service.engine.feed_readings([create_readings(table, time, name[2:])], self.now)
        start = self.get_anomaly_start(name)
        self.service.dispatch_output()
        if not is_faulty:
            self.unrepaired.pop(name, None)
        elif start and not had_alarm:
            self.unrepaired[name] = start

    @rule(is_lost=st.booleans())
    def fit(self, is_lost):
        engine = self.service.engine
        while request := engine.take_fit_request():
            if is_lost:
                engine.report_lost_fit(request, "killed", self.now)
            else:
                result = run_fit(request)
                assert result.output or result.is_refused, result.reason
                engine.install_fit(result, self.now)
        self.service.dispatch_output()

    @rule(
        command=st.sampled_from(
            ["mark-normal", "rollback", "relearn", "shelve", "rename", "forget", "import-baseline"]
        ),
        name=NAMES,
        other=NAMES,
        outcome=st.sampled_from(["running", "crash before commit", "crash after commit"]),
    )
    def run_command(self, command, name, other, outcome):
        """A command is atomic, and durable once it is acknowledged."""
        self.drain_writer()
        before = self.get_operator_view()
        with suppress(InputError):
            data = self.service.engine.export_model(other) if command == "import-baseline" else b""
            request = Request(command, name, "100d" if command == "shelve" else other, data)
            save_future = self.service.execute_request(request, self.now)[1]
            if outcome == "crash before commit":
                self.crash_and_start()
                assert self.get_operator_view() == before
                return
            self.service.writer.write_next_job()
            assert save_future.result(0) == ""
            if command != "shelve":
                self.unrepaired.pop(name, None)
            if command == "rename":
                self.unrepaired.pop(other, None)
        self.service.dispatch_output()
        if outcome == "crash after commit":
            self.crash()

    @rule(config=CONFIGS, is_group_absent=st.booleans())
    def reload(self, config, is_group_absent):
        if is_group_absent:
            self.service.apply_settings(create_settings({}, "typo"), self.now, lambda: None)
        self.config = config
        self.service.apply_settings(create_settings(config), self.now, lambda: None)

    @rule()
    def crash(self):
        self.drain_writer()
        before = self.get_operator_view()
        self.crash_and_start()
        assert self.get_operator_view() == before

    @rule(config=CONFIGS, is_cache_lost=st.booleans())
    def restart(self, config, is_cache_lost):
        assert self.service.save_and_back_up(lambda: None)
        if is_cache_lost:
            self.database._writer.execute("DELETE FROM fitted_records")
        self.config = config
        self.crash_and_start()

    @invariant()
    def check_that_only_a_repair_or_a_command_clears_an_alarm(self):
        assert {name: self.get_anomaly_start(name) for name in self.unrepaired} == self.unrepaired

    @invariant()
    def check_for_damage_and_internal_errors(self):
        assert self.database.problems == {}
        reasons = [status.reason for status in self.service.engine.get_statuses(self.now)]
        assert not [reason for reason in reasons if "internal error" in reason]


TestMonitor = MonitorStateMachine.TestCase
TestMonitor.settings = settings(
    max_examples=25, stateful_step_count=25, deadline=None, derandomize=True, database=None
)
