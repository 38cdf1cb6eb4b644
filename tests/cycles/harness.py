"""Feeds a simulated moulding machine to an engine."""

import numpy as np

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.demo.moulding import SIGNALS, MouldingMachine
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import PARTS
from ocsvm_monitor.ingest.samples import Readings

NAME = "presses/P-1"


def create_settings(**group):
    group = {"baseline": {"learn": "1h"}, **group}
    return Settings.model_validate({"groups": {"presses": group}})


class PressHarness:
    def __init__(self, *, signals=SIGNALS, interval=1.0, batch_size=5000, **group):
        self.machine, self.signals = MouldingMachine(interval), signals
        self.settings, self.batch_size = create_settings(**group), batch_size
        self.engine, self.events = Engine(self.settings, inline_fits=True), []

    @property
    def now(self):
        return Timestamp(self.machine.time, 0.0)

    def simulate_shots(self, count, **options):
        return np.vstack([self.machine.run_shot(**options) for _ in range(count)])

    def feed_shots(self, count, **options):
        return self.feed_rows(self.simulate_shots(count, **options))

    def feed_rows(self, rows):
        columns = [1 + SIGNALS.index(name) for name in self.signals]
        for start in range(0, len(rows), self.batch_size):
            part = rows[start : start + self.batch_size]
            index = np.zeros(len(part), np.intp)
            block = Readings("presses", self.signals, ["P-1"], index, part[:, 0], part[:, columns])
            self.engine.feed_readings([block], self.now)
        self.events += self.engine.take_output().alarms
        return self

    def get_detail(self):
        return self.engine.get_detail(NAME, self.now)

    def get_active_alarms(self):
        return {alarm.kind: alarm.causes[0] for alarm in self.get_detail().status.alarms}

    def restart_engine(self):
        parts = {part: self.engine.dump_part(NAME, part) for part in PARTS}
        self.engine = Engine(self.settings, inline_fits=True)
        self.engine.load_asset(NAME, parts, self.now)
        return self

    def assert_detects_low_hold_pressure(self, **options):
        assert self.get_detail().status.state == "watching"
        assert not self.events
        self.machine.hold_pressure -= 90
        cause = self.feed_shots(6, **options).get_active_alarms()["anomaly"]
        assert cause.signal == "inj_pressure"
        assert cause.part.startswith("from ")
        assert 70 < cause.expected - cause.actual < 110
        return cause
