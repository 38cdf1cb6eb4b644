"""Spectral features of a waveform: octave band RMS, envelope RMS and velocity RMS."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
lazy from scipy import fft

from ocsvm_monitor.ingest.samples import Floats

MAX_BAND_COUNT = 8  # lower octaves have too few bins for a stable level, and are merged
MIN_TOP_BAND_RATIO = 1.2  # upper edge / lower edge; a narrower top band joins the one below
VELOCITY_RANGE_HZ = (10.0, 1000.0)  # ISO 20816
ENVELOPE_CUTOFF_HZ = 1000.0  # high-pass, above the running-speed harmonics

_STANDARD_GRAVITY = 9806.65  # mm/s²
_MM_PER_S2_BY_UNIT = {"g": _STANDARD_GRAVITY, "mg": _STANDARD_GRAVITY / 1000} | {
    length + suffix: millimetres
    for length, millimetres in {"m": 1000.0, "cm": 10.0, "mm": 1.0, "in": 25.4}.items()
    for suffix in ("/s2", "/s^2", "/s²", "/s/s")
}
# The edges of the base-2 octave bands, one of which is centred on 1 kHz.
_OCTAVE_EDGES_HZ = [round(1000 * 2 ** (octave + 0.5)) for octave in range(-10, 19)]


def get_acceleration_scale(unit: str) -> float | None:
    """Returns one `unit` in mm/s², or None if it is not a unit of acceleration."""
    return _MM_PER_S2_BY_UNIT.get(unit.lower().replace(" ", ""))


def _compute_band_edges(sample_rate: float) -> list[int]:
    """Returns the edges in Hz, from 0 to the Nyquist frequency rounded up."""
    edges = [edge for edge in _OCTAVE_EDGES_HZ if edge * MIN_TOP_BAND_RATIO <= sample_rate / 2]
    return [0, *edges[1 - MAX_BAND_COUNT :], math.ceil(sample_rate / 2)]


def _has_velocity(sample_rate: float, unit: str) -> bool:
    return get_acceleration_scale(unit) is not None and sample_rate / 2 > VELOCITY_RANGE_HZ[0]


def list_spectral_features(sample_rate: float, unit: str) -> list[str]:
    """Returns the names of the columns of `SpectrumAnalyzer.compute_features`."""
    bands = [f"band_{low}_{high}hz" for low, high in pairwise(_compute_band_edges(sample_rate))]
    return [*bands, "envelope", *["velocity"] * _has_velocity(sample_rate, unit)]


def _create_hann_window(length: int) -> NDArray[np.float32]:
    """Returns a periodic Hann window with a sum of squares of 1."""
    window = np.hanning(length + 1)[:-1]
    return (window / math.sqrt(window @ window)).astype(np.float32)


class SpectrumAnalyzer:
    """The window and the bin ranges for waveforms of `length` samples, at least 2."""

    def __init__(self, length: int, sample_rate: float, unit: str) -> None:
        # Scaled so that the squared magnitudes of the one-sided spectrum sum to the mean square.
        self._window = _create_hann_window(length) * math.sqrt(2 / length)
        self._has_nyquist_bin = length % 2 == 0
        frequencies = np.arange(length // 2 + 1) * sample_rate / length
        starts = np.searchsorted(frequencies, _compute_band_edges(sample_rate)[:-1])
        self._has_bins = np.diff(starts, append=len(frequencies)) > 0
        self._band_starts = starts[self._has_bins]

        cutoff_hz = min(ENVELOPE_CUTOFF_HZ, sample_rate / 4)
        self._envelope_start = int(np.searchsorted(frequencies, cutoff_hz))
        bin_count = len(frequencies) - self._envelope_start
        self._envelope_window = _create_hann_window(max(2, 1 << (bin_count - 1).bit_length()))

        self._velocity_weights: Floats | None = None
        if _has_velocity(sample_rate, unit):
            low_hz, high_hz = VELOCITY_RANGE_HZ
            in_range = frequencies[frequencies <= high_hz]
            gains = (get_acceleration_scale(unit) or 0) / (math.tau * np.maximum(in_range, low_hz))
            weights = np.where(in_range >= low_hz, gains**2, 0)
            self._velocity_weights = weights if weights.any() else weights * np.nan

    def compute_features(self, waveforms: Floats) -> Floats:
        """Returns a row of RMS values per row, which must have zero mean and a peak near 1.

        A band without a bin is NaN.
        """
        # scipy's single-precision FFT takes half the time of numpy's.
        spectra = fft.rfft(waveforms.astype(np.float32) * self._window)
        power = np.square(np.abs(spectra))
        if self._has_nyquist_bin:
            power[:, -1] /= 2  # it has no negative-frequency counterpart
        bands = np.full((len(power), len(self._has_bins)), np.nan)
        bands[:, self._has_bins] = np.add.reduceat(power, self._band_starts, axis=1)
        columns = [bands, self._compute_envelope_variance(spectra, power)]
        if (weights := self._velocity_weights) is not None:
            columns.append(np.vecdot(power[:, : len(weights)], weights))
        return np.asarray(np.sqrt(np.column_stack(columns)), float)

    def _compute_envelope_variance(self, spectra: np.ndarray, power: np.ndarray) -> Floats:
        """The energy of the envelope spectrum without its DC bin, by Parseval's theorem.

        The inverse FFT of the bins above the cutoff is the analytic signal, whose magnitude is the
        envelope times the window. Its projection on the window is the envelope's weighted mean.
        """
        start, window = self._envelope_start, self._envelope_window
        analytic = fft.ifft(spectra[:, start:], len(window), norm="ortho")
        mean = np.vecdot(np.abs(analytic), window)
        return np.asarray(2 * np.maximum(power[:, start:].sum(axis=1) - mean**2, 0))


get_spectrum_analyzer = lru_cache(maxsize=32)(SpectrumAnalyzer)
