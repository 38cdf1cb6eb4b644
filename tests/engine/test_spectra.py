"""Waveform messages through the decoder and the engine."""

import base64
import json
import math

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.ingest.decoder import Decoder
from tests.engine.harness import LEARN_ROWS, EngineHarness

SAMPLE_RATE = 5120
TIME = np.arange(4096) / SAMPLE_RATE
WAVEFORM = {
    "type": "waveform",
    "unit": "g",
    "encoding": "base64",
    "sample_type": "float32",
    "byte_order": "little",
}
WITH_SPECTRUM = WAVEFORM | {"sample_rate": SAMPLE_RATE}


def publish_waveforms(harness, message_count, rng, speed_hz=24.7, tone_amplitude=0.0):
    """Publishes gravity, noise, 3 harmonics of a speed that varies by 1%, and an 890 Hz tone."""
    messages = []
    for arrival in harness.generate_times(message_count).tolist():
        speed = speed_hz * rng.normal(1, 0.01)
        tones = {speed: 0.2, 2 * speed: 0.08, 3 * speed: 0.04, 890: tone_amplitude}
        samples = rng.normal(1, 0.05, len(TIME))
        for frequency_hz, amplitude in tones.items():
            samples += amplitude * np.sin(math.tau * (frequency_hz * TIME + rng.random()))
        body = {"x": base64.b64encode(samples.astype("<f4").tobytes()).decode()}
        messages.append(("plant/pump", json.dumps(body).encode(), arrival, False))
    decoder = Decoder(harness.settings)
    decoder.feed_messages(messages)
    harness.call_engine(Engine.feed_samples, decoder.flush_batch().samples)


def create_trained_harness(signal, rng, **options):
    harness = EngineHarness(signals={"x": signal})
    publish_waveforms(harness, LEARN_ROWS + 100, rng, **options)
    assert harness.get_status().state == "watching"
    return harness


# At 29.5 Hz, the third harmonic crosses the band edge at 88 Hz.
@pytest.mark.parametrize("speed_hz", [24.7, 29.5])
def test_only_an_added_tone_raises_an_alarm_and_it_names_the_band(speed_hz):
    rng = np.random.default_rng(0)
    harness = create_trained_harness(WITH_SPECTRUM, rng, speed_hz=speed_hz)
    publish_waveforms(harness, 1000, rng, speed_hz)
    assert not harness.get_raised_alarms()
    publish_waveforms(harness, 20, rng, speed_hz, tone_amplitude=0.05)
    (alarm,) = harness.get_raised_alarms()
    cause = alarm.causes[0]
    assert (alarm.kind, cause.signal, cause.unit) == ("anomaly", "x.band_707_1414hz", "g")
    units = [harness.get_signal_detail(f"x.{name}").unit for name in ("velocity", "crest")]
    assert units == ["mm/s", ""]


def test_adding_sample_rate_keeps_the_baseline():
    rng = np.random.default_rng(1)
    harness = create_trained_harness(WAVEFORM, rng)
    typical_rms = harness.get_signal_detail("x.rms").typical
    harness.restart(signals={"x": WITH_SPECTRUM})
    publish_waveforms(harness, 20, rng)
    assert harness.get_status().state == "watching"
    assert harness.get_signal_detail("x.rms").typical == pytest.approx(typical_rms, rel=1e-3)
    publish_waveforms(harness, 1000, rng)
    assert not harness.get_raised_alarms()
    publish_waveforms(harness, 20, rng, tone_amplitude=0.05)
    assert harness.get_active_alarms() == {"anomaly": "x.band_707_1414hz"}


@pytest.mark.parametrize(
    "change", [{"sample_rate": None}, {"sample_rate": 6400}, {"unit": "m/s2"}, {"scale": 2}]
)
def test_changed_settings_raise_no_alarm(change):
    rng = np.random.default_rng(2)
    harness = create_trained_harness(WITH_SPECTRUM, rng)
    harness.configure(signals={"x": WITH_SPECTRUM | change})
    publish_waveforms(harness, LEARN_ROWS + 100, rng)
    assert harness.get_status().state == "watching"
    assert not harness.get_raised_alarms()
