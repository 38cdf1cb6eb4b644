"""Min-max downsampling of each asset's signals and severity, in bounded memory.

Consecutive readings share a bucket that stores their minimum and maximum, so spikes are preserved.
When an asset's buckets are full, adjacent pairs are merged.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ocsvm_monitor.engine.views import STATES, Scores
from ocsvm_monitor.ingest.samples import Floats

MAX_BUCKETS = 16384
MIN_BUCKETS = 8
MAX_MEMORY_BYTES = 64_000_000
BAND_SIGMAS = 3.0
"""The half-width of the band drawn around each expected value, in standard deviations."""

COMMON_SERIES_COUNT = 4
"""The series that precede those of the signals: −first time, last time, severity, is learning."""
SERIES_PER_SIGNAL = 4
"""−min and max of the value, then of the band. Minima are negated so that all merge by maximum."""


@dataclass(frozen=True)
class AssetTrace:
    signals: tuple[str, ...]
    series: Floats
    """Shape (series, buckets)."""
    readings_per_bucket: int


class Trace:
    def __init__(self) -> None:
        self._slots: dict[str, int] = {}
        self._signals: dict[str, tuple[str, ...]] = {}
        self._row_counts, self._strides = np.zeros(0, np.int64), np.ones(0, np.int64)
        self._maxima: Floats = np.full((COMMON_SERIES_COUNT, 0, MAX_BUCKETS), np.nan)

    def add_scores(self, scores: Scores) -> None:
        if not len(scores.time):
            return
        self._signals.update(zip(scores.names, scores.signals, strict=True))
        slots = np.array([self._slots.setdefault(name, len(self._slots)) for name in scores.names])
        self._ensure_capacity(COMMON_SERIES_COUNT + SERIES_PER_SIGNAL * scores.values.shape[1])

        starts = np.flatnonzero(np.diff(scores.asset, prepend=-1))
        counts, slot = np.diff(starts, append=len(scores.time)), slots[scores.asset]
        position = np.arange(len(slot)) + np.repeat(self._row_counts[slot[starts]] - starts, counts)
        self._row_counts[slot[starts]] += counts
        while len(
            full_slots := np.flatnonzero(self._row_counts > self._strides * self._maxima.shape[2])
        ):
            merged = _merge_pairs(self._maxima[:, full_slots])
            self._maxima[:, full_slots] = np.concatenate(
                [merged, np.full_like(merged, np.nan)], axis=2
            )
            self._strides[full_slots] *= 2

        bucket = position // self._strides[slot]
        bucket_starts = np.union1d(starts, np.flatnonzero(np.diff(bucket)) + 1)
        series: list[NDArray[np.floating]] = [-scores.time, scores.time, scores.severity]
        series.append((scores.state == STATES.index("learning")).astype(float))
        indices = slot[bucket_starts], bucket[bucket_starts]
        self._update_maxima(0, series, bucket_starts, indices)
        for i in range(scores.values.shape[1]):
            value, expected = scores.values[:, i], scores.expected[:, i]
            half_width = BAND_SIGMAS * scores.spread[:, i]
            series = [-value, value, half_width - expected, expected + half_width]
            self._update_maxima(
                COMMON_SERIES_COUNT + SERIES_PER_SIGNAL * i, series, bucket_starts, indices
            )

    def _update_maxima(
        self,
        first_series: int,
        series: list[NDArray[np.floating]],
        bucket_starts: np.ndarray,
        indices: tuple[np.ndarray, np.ndarray],
    ) -> None:
        for maxima, values in zip(self._maxima[first_series:], series, strict=False):
            maxima[indices] = np.fmax(maxima[indices], np.fmax.reduceat(values, bucket_starts))

    def _ensure_capacity(self, series_count: int) -> None:
        series_capacity, asset_capacity, _ = self._maxima.shape
        series_count, asset_count = max(series_count, series_capacity), len(self._slots)
        if series_count == series_capacity and asset_count <= asset_capacity:
            return
        asset_count = (
            max(asset_count, asset_capacity * 5 // 4)
            if asset_count > asset_capacity
            else asset_capacity
        )
        while (bucket_count := self._maxima.shape[2]) > MIN_BUCKETS:
            if 8 * series_count * asset_count * bucket_count <= MAX_MEMORY_BYTES:
                break
            self._maxima = _merge_pairs(self._maxima)
            self._strides *= 2
        added_count = asset_count - asset_capacity
        padding = (0, series_count - series_capacity), (0, added_count), (0, 0)
        self._maxima = np.pad(self._maxima, padding, constant_values=np.nan)
        self._row_counts = np.pad(self._row_counts, (0, added_count))
        self._strides = np.pad(self._strides, (0, added_count), constant_values=1)

    def get_asset_trace(self, name: str, max_buckets: int) -> AssetTrace:
        slot, signals = self._slots[name], self._signals[name]
        series = self._maxima[: COMMON_SERIES_COUNT + SERIES_PER_SIGNAL * len(signals), slot]
        stride, row_count = int(self._strides[slot]), int(self._row_counts[slot])
        while row_count > stride * max_buckets:
            series, stride = _merge_pairs(series), 2 * stride
        return AssetTrace(signals, series[:, : -(-row_count // stride)], stride)


def _merge_pairs(maxima: Floats) -> Floats:
    return np.fmax(maxima[..., ::2], maxima[..., 1::2])
