"""An engine and a fault classification service, fed with Gaussian noise."""

import numpy as np

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.control.commands import execute_command
from ocsvm_monitor.daemon.control.protocol import Request
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.fault_classification.job import run_training
from ocsvm_monitor.fault_classification.service import FaultClassificationService
from ocsvm_monitor.ingest.samples import Readings

SIGNALS = ("flow", "pressure", "current", "vibration")
GROUP = {"baseline": {"learn": 400, "refit_every": "never"}}


class ClassificationHarness:
    def __init__(self, *assets, group=GROUP, period_seconds=1):
        self.engine = Engine(Settings.model_validate({"groups": {"g": group}}), inline_fits=True)
        self.service, self.time = FaultClassificationService(), 1.7e9
        self._period_seconds = period_seconds
        self._rng = np.random.default_rng(3)
        for asset in assets:
            self.feed(asset, 450)

    @property
    def now(self):
        return Timestamp(self.time, self.time)

    def feed(self, asset, reading_count, batch_size=1000, noise=1, **shifts):
        values = self._rng.normal(
            [shifts.get(signal, 0) for signal in SIGNALS], noise, (reading_count, len(SIGNALS))
        )
        for start in range(0, reading_count, batch_size):
            part = values[start : start + batch_size]
            timestamps = self.time + self._period_seconds * (1 + np.arange(len(part)))
            self.time = float(timestamps[-1])
            asset_indices = np.zeros(len(part), np.intp)
            self.engine.feed_readings(
                [Readings("g", SIGNALS, [asset], asset_indices, timestamps, part)], self.now
            )
            self._process_output()

    def simulate_fault(self, asset, name=None, **shifts):
        """Raise and clear an alarm, then label it. Returns the alarm as it was while active."""
        self.feed(asset, 100, **shifts)
        (alarm,) = self.get_detail(asset).status.alarms
        self.feed(asset, 100)
        assert not self.get_detail(asset).status.alarms
        if name:
            self.run_command("name-fault", asset, name)
        return alarm

    def run_command(self, command, asset, argument="", **options):
        request = Request(command, f"g/{asset}", argument, **options)
        response, output, _ = execute_command(self.engine, self.service, request, self.now)
        self.service.observe(output)
        self._process_output()
        return response

    def get_detail(self, asset):
        return self.service.annotate_detail(self.engine.get_detail(f"g/{asset}", self.now))

    def get_label_names(self):
        return sorted(label.fault for label in self.service.groups["g"].label_store.labels)

    def _process_output(self):
        self.service.observe(self.engine.take_output())
        while request := self.service.take_training_request(self.time):
            self.service.apply_training_result(request, run_training(request), self.time)
        self.service.classify_pending()
