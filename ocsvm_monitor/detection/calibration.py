"""Prequential calibration: limits from the block maxima of what each model scored out of sample."""

import msgspec
import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.constants import DAY_SECONDS, FEATURE_ROWS, WEEK_DAYS
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import pad_array

EPISODE_SUFFIX = ".episodes"  # of the tables that hold the peaks of deviations


class CalibrationHistory(msgspec.Struct):
    """Bounded: HISTORY_DAYS rows of maxima, and FEATURE_ROWS rows of features."""

    days: list[int] = []
    """Days of running, one for each row of the maxima."""
    maxima: dict[str, Array] = {}
    """Per detector: days x 2 x d, in the signals' units. NaN where a signal was not observed."""
    period: float = 0.0
    """Seconds per sample. Maxima at another period are not comparable."""
    sigma: Array = msgspec.field(default_factory=lambda: np.zeros(0))
    features: Array = msgspec.field(default_factory=lambda: np.zeros((0, 0), np.float16))
    """The SVM's features at the latest sampled readings."""

    def copy(self) -> CalibrationHistory:
        """Arrays are replaced, never changed in place."""
        return CalibrationHistory(
            self.days, dict(self.maxima), self.period, self.sigma, self.features
        )

    def get_maxima(self, name: str, width: int) -> Array:
        table = self.maxima.get(name, np.zeros((0, 2, 0), np.float32))
        return pad_array(table, (len(self.days), 2, width), np.nan)

    def get_episode_peaks(self, name: str, width: int) -> Array:
        return self.get_maxima(name + EPISODE_SUFFIX, width)

    def add_maxima(self, time: float, maxima: dict[str, Array], day_count: int = 1) -> None:
        """Into the block that holds `time` or, with `day_count`, into that many latest blocks."""
        day = int(time // DAY_SECONDS)
        if not self.days or day > self.days[-1]:
            self.days = [*self.days, day]
        is_full = len(self.days) > parameters.HISTORY_DAYS
        for name in self.maxima.keys() | maxima.keys():
            width = max(
                source[name].shape[-1] for source in (maxima, self.maxima) if name in source
            )
            table = self.get_maxima(name, width).copy()
            if name in maxima:
                table[-day_count:] = np.fmax(
                    table[-day_count:], pad_array(maxima[name], (2, width), np.nan)
                )
            if is_full and not name.endswith(EPISODE_SUFFIX):
                # A signal in alarm or out of order keeps its oldest maxima, for however long.
                table[-2] = np.where(np.isnan(table[-2]), table[0], table[-2])
            self.maxima[name] = table[is_full:].copy()
        self.days = self.days[is_full:]

    def add_features(self, rows: Array) -> None:
        kept = pad_array(self.features, (len(self.features), rows.shape[1]))
        self.features = np.concatenate([kept, rows], dtype=np.float16)[-FEATURE_ROWS:].copy()

    def adapt(self, period: float, sigma: Array) -> CalibrationHistory:
        """A copy without the maxima scored at a very different `period` or `sigma`."""
        ratio = parameters.MAX_SCALE_RATIO
        if not 1 / ratio < self.period / period < ratio:
            return CalibrationHistory(period=period, sigma=sigma)
        change = pad_array(self.sigma, sigma.shape, np.nan) / sigma
        is_valid = (change > 1 / ratio) & (change < ratio)
        maxima = {
            name: np.where(is_valid, self.get_maxima(name, len(sigma)), np.nan)
            for name in self.maxima
        }
        # Slowly, so that a signal may change with the seasons.
        sigma = np.where(is_valid, sigma * change**0.9, sigma)
        return CalibrationHistory(self.days, maxima, self.period, sigma, self.features)


def compute_fence(maxima: Array) -> Array:
    """A Tukey fence on block maxima. Faults in up to a quarter of the blocks do not move it."""
    low, median, high, largest = statistics.compute_quantiles(maxima, 0.25, 0.5, 0.75, 1)
    fence = parameters.FENCE_MEDIAN_WEIGHT * median + parameters.FENCE_IQR_WEIGHT * (high - low)
    # The quartiles of n values lie about 2 / n too close together.
    fence *= 1 + 2 / np.maximum(np.count_nonzero(~np.isnan(maxima), axis=0), 1)
    return np.asarray(np.minimum(fence, parameters.MAX_FENCE_RATIO * largest))


def find_recurring_peak(maxima: Array) -> Array:
    """The limit that tolerates a peak seen on most recent days, or alike in several clusters."""
    day_count, ratio = parameters.RECURRENCE_DAYS, parameters.RECURRENCE_RATIO
    maxima = statistics.fill_nan(maxima)
    # Declustering: faults within half a week of each other count once.
    is_peak = np.ones(maxima.shape, bool)
    for lag in range(1, WEEK_DAYS // 2 + 1):
        is_peak[lag:] &= maxima[lag:] > maxima[:-lag]
        is_peak[:-lag] &= maxima[:-lag] >= maxima[lag:]
    daily = _find_similar_peaks(maxima[-WEEK_DAYS - 1 :], day_count, ratio)  # today is not over yet
    weekly = _find_similar_peaks(maxima * is_peak, day_count - 2, parameters.PEAK_TOLERANCE**2)
    return np.asarray(ratio * np.maximum(daily, weekly))


def _find_similar_peaks(peaks: Array, count: int, ratio: float) -> Array:
    """The second largest of the highest `count` peaks that lie within `ratio` of each other."""
    if len(peaks) < count:
        return np.zeros(peaks.shape[1:])
    peaks = np.sort(peaks, axis=0)
    least, second, greatest = peaks[: 1 - count], peaks[count - 2 : -1], peaks[count - 1 :]
    return np.asarray(np.where(greatest <= ratio * least, second, 0).max(axis=0))
