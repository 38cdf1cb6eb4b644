"""Decodes waveforms, from lists or sample blocks, and reduces each to its features."""

import binascii
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import batched

import numpy as np

from ocsvm_monitor.config.settings import Signal
from ocsvm_monitor.ingest import spectrum
from ocsvm_monitor.ingest.fields import MAX_LIST_ITEMS
from ocsvm_monitor.ingest.samples import Floats
from ocsvm_monitor.ingest.values import to_numbers

TIME_DOMAIN_FEATURES = ("rms", "peak", "crest", "kurtosis")
SAMPLES_PER_CHUNK = 16_384  # amortizes numpy's call overhead, and fits in the L2 cache

_NO_SAMPLES = np.empty(0)


@lru_cache(maxsize=256)
def list_features(signal: Signal) -> tuple[str, ...]:
    """Returns the names of the features of the waveform `signal`, without its name as prefix."""
    if not signal.sample_rate:
        return TIME_DOMAIN_FEATURES
    return *TIME_DOMAIN_FEATURES, *spectrum.list_spectral_features(signal.sample_rate, signal.unit)


@lru_cache(maxsize=4096)
def get_feature_settings(signal: Signal, feature: str) -> Signal:
    """Returns the settings that `feature` inherits from the waveform `signal`."""
    if feature == "velocity":
        return Signal(role=signal.role, unit="mm/s")
    return Signal(role=signal.role) if feature in ("crest", "kurtosis") else signal


@lru_cache(maxsize=4096)
def serialize_feature_source(signal: Signal, feature: str) -> str:
    """Serializes the settings that define the values of `feature`. Empty if all are defaults."""
    keys = {"encoding", "sample_type", "byte_order", "scale", "offset"}
    if feature not in TIME_DOMAIN_FEATURES:
        keys.add("sample_rate")
    source = signal.model_dump_json(include=keys, exclude_defaults=True).strip("{}")
    if feature == "velocity":
        source += f",{spectrum.get_acceleration_scale(signal.unit)}"
    return source


def decode_samples(cell: object, signal: Signal) -> np.ndarray:
    """Returns the unscaled samples, or none if `cell` is missing.

    Raises ValueError if `cell` is text that does not match `signal.encoding`.
    """
    if isinstance(cell, list):
        return to_numbers(cell)
    if not isinstance(cell, str):
        return _NO_SAMPLES
    if not (signal.encoding and signal.sample_type):
        if len(cell) > MAX_LIST_ITEMS:
            raise ValueError("it is text, not a list: set encoding, sample_type and byte_order")
        return _NO_SAMPLES
    try:
        if signal.encoding == "hex":
            block = bytes.fromhex(cell.strip().removeprefix("0x").removeprefix("0X"))
        else:
            block = _decode_base64(cell)
    except ValueError as error:
        raise ValueError(f"it is not {signal.encoding} ({error}): check encoding") from None
    dtype = np.dtype(signal.sample_type).newbyteorder(signal.byte_order)
    if len(block) % dtype.itemsize:
        raise ValueError(
            f"{len(block)} bytes are not a whole number of {signal.sample_type} samples: "
            "check sample_type"
        )
    return np.frombuffer(block, dtype)


def _decode_base64(text: str) -> bytes:
    # Strict, since skipping an invalid character would shift all later samples.
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except binascii.Error:  # line breaks, the URL-safe alphabet, or no padding
        text = "".join(text.split()).replace("-", "+").replace("_", "/")
        return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)


def compute_features(cells: Sequence[object], signal: Signal) -> tuple[Floats, dict[int, str]]:
    """Returns a row of `list_features(signal)` per cell, and the decoding errors by row index.

    A row is NaN unless its waveform has at least 2 samples, all of them finite.
    """
    features = np.full((len(cells), len(list_features(signal))), np.nan)
    errors = {}
    samples_by_length: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for row, cell in enumerate(cells):
        try:
            samples = decode_samples(cell, signal)
        except ValueError as error:
            errors[row] = str(error)
        else:
            if len(samples) > 1:
                samples_by_length[len(samples)][row] = samples
    with np.errstate(all="ignore"):  # an undefined feature is NaN
        for length, samples_by_row in samples_by_length.items():
            for rows in batched(samples_by_row, max(1, SAMPLES_PER_CHUNK // length), strict=False):
                chunk = np.array([samples_by_row[row] for row in rows], float)
                features[list(rows)] = _compute_chunk_features(chunk, signal)
    features[np.isinf(features)] = np.nan
    return features, errors


def _compute_chunk_features(waveforms: Floats, signal: Signal) -> Floats:
    """Overwrites `waveforms`, which has one waveform per row."""
    length = waveforms.shape[1]
    if signal.scale != 1:
        waveforms *= signal.scale
    if signal.offset:
        waveforms += signal.offset
    peak = np.maximum(waveforms.max(axis=1), -waveforms.min(axis=1))[:, None]
    waveforms /= np.where(peak > 0, peak, 1)  # normalized, so that the powers cannot overflow
    mean = waveforms.sum(axis=1, keepdims=True) / length
    waveforms -= mean
    squares = np.square(waveforms)
    variance = squares.sum(axis=1, keepdims=True) / length
    rms = np.sqrt(variance + mean**2)
    kurtosis = np.vecdot(squares, squares, keepdims=True) / length / variance**2
    columns = [rms * peak, peak, 1 / rms, kurtosis]
    if signal.sample_rate:
        analyzer = spectrum.get_spectrum_analyzer(length, signal.sample_rate, signal.unit)
        columns.append(analyzer.compute_features(waveforms) * peak)
    return np.hstack(columns)
