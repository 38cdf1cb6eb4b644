"""The effect of alignment on alarms, from MQTT payloads through the decoder and the engine."""

import json

import numpy as np
import pytest

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.ingest.decoder import Decoder
from tests.alignment.harness import NOW, OBJECT_TOPIC, SIGNAL_TOPIC, create_settings

BASELINE = {"learn": 400, "refit_every": "never"}


class PipelineHarness:
    def __init__(self, topic):
        self.topic = topic
        settings = create_settings(topic, baseline=BASELINE)
        self.decoder, self.engine = Decoder(settings), Engine(settings, inline_fits=True)
        self.rng = np.random.default_rng(0)
        self.now = Timestamp(NOW, 0.0)
        self.raised = []

    def run(self, duration_seconds, signals="abc", **fixed_values):
        for _ in range(duration_seconds):
            self.now = Timestamp(self.now.wall + 1, self.now.monotonic + 1)
            values = {signal: self.rng.normal(50) for signal in signals} | fixed_values
            if self.topic == OBJECT_TOPIC and values:
                self.decoder.feed_message("plant/p", json.dumps(values).encode(), self.now.wall)
            elif values:
                for signal, value in values.items():
                    self.decoder.feed_message(
                        f"plant/p/{signal}", str(value).encode(), self.now.wall
                    )
            self.engine.feed_samples(self.decoder.flush_batch().samples, self.now)
            events = self.engine.take_output().alarms
            self.raised += [
                (event.alarm.kind, event.alarm.causes[0].signal)
                for event in events
                if not event.alarm.end
            ]
        return self

    @property
    def state(self):
        return self.engine.get_statuses(self.now)[0].state


@pytest.fixture(params=[OBJECT_TOPIC, SIGNAL_TOPIC])
def harness(request):
    return PipelineHarness(request.param)


def test_signal_dropout_raises_sensor_alarm(harness):
    assert harness.run(500).run(120, "ab").raised == [("sensor", "c")]
    assert harness.state == "watching"


def test_setpoint_sent_once_raises_no_alarm(harness):
    assert harness.run(1, setpoint=70).run(1500).raised == []
    assert harness.state == "watching"


def test_slow_signal_raises_alarm_only_after_level_shift(harness):
    for _ in range(120):
        harness.run(1, "abcd").run(9)
    assert harness.raised == []
    for _ in range(10):
        harness.run(1, d=harness.rng.normal(70)).run(9)
    assert harness.raised == [("anomaly", "d")]


def test_signal_added_after_fit_raises_no_alarm(harness):
    assert harness.run(500).run(200, "abcd").raised == []
    assert harness.state == "watching"


def test_signal_ignored_by_reload_raises_no_alarm(harness):
    harness.run(500)
    settings = create_settings(harness.topic, baseline=BASELINE, ignore=["c"])
    harness.decoder.configure(settings)
    harness.engine.configure(settings, harness.now)
    assert harness.run(600).raised == []
    assert harness.state == "watching"


def test_asset_without_messages_becomes_stale_without_sensor_alarm(harness):
    assert harness.run(500).run(50, "").state == "watching"
    assert harness.run(20, "").state == "stale"
    assert (harness.run(50).state, harness.raised) == ("watching", [])


@pytest.mark.parametrize(("gaps", "timeout_seconds"), [([8], 40), ([8, 15, 12], 320)])
def test_dropout_raises_sensor_alarm_after_earlier_gaps(gaps, timeout_seconds):
    harness = PipelineHarness(SIGNAL_TOPIC).run(450)
    for gap_seconds in gaps:
        harness.run(gap_seconds, "ab").run(30)
    assert harness.raised == []
    assert harness.run(timeout_seconds + 40, "ab").raised == [("sensor", "c")]
