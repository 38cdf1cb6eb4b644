import base64
import json
import math
from itertools import pairwise

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from ocsvm_monitor.config.settings import Signal
from ocsvm_monitor.ingest.waveforms import compute_features, list_features
from tests.ingest.decoding import NOW, create_decoder, get_drop_counts, get_rows

SAMPLE_RATE = 5120
TIME = np.arange(4096) / SAMPLE_RATE
INT16_BLOCK = {"encoding": "base64", "sample_type": "int16", "byte_order": "little"}


def generate_tone(frequency_hz, rms=1.0, time=TIME):
    return rms * math.sqrt(2) * np.sin(math.tau * frequency_hz * time + 0.7)


def get_features(samples, **settings):
    signal = Signal(type="waveform", **{"sample_rate": SAMPLE_RATE} | settings)
    cell = samples.tolist() if isinstance(samples, np.ndarray) else samples
    features, errors = compute_features([cell], signal)
    assert not errors
    return dict(zip(list_features(signal), features[0], strict=True))


def get_bands(features):
    return {name: value for name, value in features.items() if name.startswith("band_")}


def decode_messages(bodies, **settings):
    decoder = create_decoder(topic="v/{asset}", signals={"x": {"type": "waveform"} | settings})
    decoder.feed_messages([("v/fan", json.dumps(body).encode(), NOW, False) for body in bodies])
    return decoder.flush_batch()


def test_time_domain_features_agree_with_scipy():
    samples = np.random.default_rng(0).laplace(1, 2, 4096)
    rms, peak = np.sqrt(np.mean(samples**2)), np.abs(samples).max()
    kurtosis = stats.kurtosis(samples, fisher=False)
    expected = {"rms": rms, "peak": peak, "crest": peak / rms, "kurtosis": kurtosis}
    assert get_features(samples, sample_rate=None) == pytest.approx(expected)


@pytest.mark.parametrize(("value", "crest"), [(0, math.nan), (3, 1), (-0.1, 1)])
def test_constant_waveform_has_undefined_kurtosis_and_no_spectral_energy(value, crest):
    rms, peak, *features = get_features([value] * 4096, unit="g").values()
    assert rms == peak == abs(value)
    assert features == pytest.approx([crest, math.nan] + [0] * 10, nan_ok=True)


@pytest.mark.parametrize(
    ("sample_rate", "edges"),
    [
        (1, [0, 1]),
        (25, [0, 1, 3, 6, 13]),
        (3000, [0, 11, 22, 44, 88, 177, 354, 707, 1500]),
        (5120, [0, 22, 44, 88, 177, 354, 707, 1414, 2560]),
        (25600, [0, 88, 177, 354, 707, 1414, 2828, 5657, 12800]),
    ],
)
def test_band_names_give_their_edges(sample_rate, edges):
    expected = [f"band_{low}_{high}hz" for low, high in pairwise(edges)]
    assert list(get_bands(get_features([1, 2], sample_rate=sample_rate))) == expected


@pytest.mark.parametrize("length", [4096, 3001])
@pytest.mark.parametrize(
    ("frequency_hz", "band"),
    [(12.3, "band_0_22hz"), (890, "band_707_1414hz"), (2500.4, "band_1414_2560hz")],
)
def test_tone_rms_is_in_its_band_only(frequency_hz, band, length):
    bands = get_bands(get_features(9.81 + generate_tone(frequency_hz, 0.3)[:length]))
    assert bands == pytest.approx(dict.fromkeys(bands, 0) | {band: 0.3}, abs=0.002)


def test_nyquist_bin_is_counted_once():
    assert get_features([2, -2] * 512)["band_1414_2560hz"] == pytest.approx(2)


def test_band_energies_sum_to_the_variance():
    bands = get_bands(get_features(np.random.default_rng(1).normal(5, 2, 65536)))
    assert math.hypot(*bands.values()) == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(
    ("unit", "mm_per_s2"), [("g", 9806.65), ("mg", 9.80665), ("m/s²", 1000), ("in/s^2", 25.4)]
)
def test_velocity_is_the_integral_from_10_to_1000_hz(unit, mm_per_s2):
    samples = 1 + sum(map(generate_tone, (4, 49.7, 890, 1200)))
    expected = mm_per_s2 / math.tau * math.hypot(1 / 49.7, 1 / 890)
    assert get_features(samples, unit=unit)["velocity"] == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("settings", [{}, {"unit": "mm/s"}, {"unit": "g", "sample_rate": 20}])
def test_velocity_needs_acceleration_above_10_hz(settings):
    assert "velocity" not in get_features(generate_tone(50), **settings)


@pytest.mark.parametrize("depth", [0, 0.1, 0.6])
@pytest.mark.parametrize(("sample_rate", "length"), [(5120, 4096), (25600, 5001)])
def test_envelope_is_the_rms_of_the_modulation(depth, sample_rate, length):
    time = np.arange(length) / sample_rate
    envelope = 2 * (1 + depth * np.cos(math.tau * 87.3 * time))
    samples = envelope * np.sin(math.tau * 1903 * time) + generate_tone(29.6, 10, time)
    actual = get_features(samples, sample_rate=sample_rate)["envelope"]
    assert actual == pytest.approx(2 * depth / math.sqrt(2), abs=0.002)


def test_short_waveform_has_no_value_for_a_band_without_bins():
    features = get_features([1, -1, 2, 0], unit="g")
    assert math.isnan(features["band_44_88hz"])
    assert math.isnan(features["velocity"])
    assert features["band_707_1414hz"] > 0


def test_rows_of_a_batch_are_independent():
    rng, signal = np.random.default_rng(2), Signal(type="waveform", sample_rate=5120, unit="g")
    cells = [rng.normal(size=length).tolist() for length in [4096, 2, 3, 100] * 10]
    cells[4][7], cells[8][7], cells[9], cells[10] = None, 1e308, None, [1]
    features, errors = compute_features(cells, signal)
    expected = np.vstack([compute_features([cell], signal)[0] for cell in cells])
    np.testing.assert_allclose(features, expected, rtol=1e-4, atol=1e-3)
    assert not errors
    assert np.isnan(features[[4, 9, 10]]).all()
    assert not np.isinf(features).any()


@pytest.mark.parametrize("byte_order", ["little", "big"])
@pytest.mark.parametrize("sample_type", ["uint8", "int16", "uint32", "float32", "float64"])
@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("base64", base64.b64encode),
        ("base64", base64.encodebytes),
        ("base64", lambda block: base64.urlsafe_b64encode(block).rstrip(b"=")),
        ("hex", base64.b16encode),
        ("hex", lambda block: b"0x" + block.hex(" ").encode()),
    ],
)
def test_sample_block_equals_its_list(encoding, encode, sample_type, byte_order):
    counts = np.random.default_rng(3).integers(0, 256, 1001)
    block = counts.astype(np.dtype(sample_type).newbyteorder(byte_order)).tobytes()
    settings = {"encoding": encoding, "sample_type": sample_type, "byte_order": byte_order}
    actual = get_features(encode(block).decode(), scale=0.5, offset=-64, **settings)
    assert actual == pytest.approx(get_features(counts * 0.5 - 64))


def test_bare_sample_block():
    signal = {"type": "waveform"} | INT16_BLOCK
    decoder = create_decoder(topic="v/{asset}/{signal}", only=["x.peak"], signals={"x": signal})
    decoder.feed_messages([("v/fan/x", base64.b64encode(b"\x01\x00\xfd\xff"), NOW, False)])
    assert get_rows(decoder.flush_batch()) == [("fan", {"x.peak": 3})]


@pytest.mark.parametrize(
    ("text", "settings", "expected_detail"),
    [
        ("AQ*D9/w==", INT16_BLOCK, "x: it is not base64"),
        ("AQD9/é==", INT16_BLOCK, "x: it is not base64"),
        ("AQD9", INT16_BLOCK, "3 bytes are not a whole number of int16"),
        ("0100f", INT16_BLOCK | {"encoding": "hex"}, "x: it is not hex"),
        ("AQD9" * 100, {}, "set encoding"),
    ],
)
def test_invalid_block_is_reported_and_other_fields_are_kept(text, settings, expected_detail):
    decoded = decode_messages([{"x": text, "t1": 41}, {"x": None, "t1": 42}], **settings)
    assert get_drop_counts(decoded) == {"malformed": 1}
    assert expected_detail in decoded.drops[0].detail
    assert [(row["x.rms"], row["t1"]) for _, row in get_rows(decoded)] == [(None, 41), (None, 42)]


def test_two_waveforms_read_one_field_with_their_own_settings():
    signals = {"x": {"type": "waveform"}, "y": {"type": "waveform", "path": "x", "scale": 2}}
    decoder = create_decoder(topic="v/{asset}", only=["*.peak"], signals=signals)
    decoder.feed_messages([("v/fan", b'{"x": [1, -3]}', NOW, False)])
    assert get_rows(decoder.flush_batch()) == [("fan", {"x.peak": 3, "y.peak": 6})]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "number", "sample_rate": 100}, "only with type: waveform"),
        ({"sample_rate": 0}, "greater than or equal to 1"),
        ({"encoding": "hex"}, "add the block's sample_type"),
        ({"encoding": "hex", "sample_type": "int16"}, "add the block's byte_order"),
        ({"sample_type": "int16"}, "only with encoding"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(ValidationError, match=message):
        Signal.model_validate({"type": "waveform"} | settings)
