"""`reading.aggregate`: statistics of one asset's rows over each window of time."""

import math
from array import array
from collections.abc import Sequence

import numpy as np

from ocsvm_monitor.alignment.cycles.segmenter import MAX_ROW_COUNT, CycleReading
from ocsvm_monitor.ingest.samples import intern_signals


class WindowAggregator:
    """A numeric signal X becomes `X.mean`, `X.min` and so on. The others keep their last value."""

    def __init__(
        self,
        signals: tuple[str, ...],
        is_numeric: Sequence[bool],
        seconds: float,
        statistics: Sequence[str],
    ) -> None:
        self.signals, self.seconds, self._statistics = signals, seconds, statistics
        self._is_numeric = np.array(is_numeric)
        names = np.array(signals, object)
        self._output_signals = intern_signals(
            (
                *names[~self._is_numeric],
                *(f"{name}.{one}" for one in statistics for name in names[self._is_numeric]),
            )
        )
        self._rows, self._end = array("d"), math.nan
        self._reset()

    def add_row(self, row: list[float]) -> CycleReading | None:
        """`row` is a time and then the values. Returns the window before, if it begins another."""
        reading = None
        if not self._end - self.seconds <= row[0] < self._end:
            reading = self.close_window()
            self._end = (row[0] // self.seconds + 1) * self.seconds
        elif len(self._rows) >= MAX_ROW_COUNT * len(row):
            self._merge_rows()
        self._rows.fromlist(row)
        return reading

    def close_window(self) -> CycleReading | None:
        if not self._rows:
            return None
        self._merge_rows()
        count = np.where(self._count > 0, self._count, np.nan)
        results = {
            "mean": np.where(self._count > 0, self._mean, np.nan),
            "min": self._min,
            "max": self._max,
            "std": np.sqrt(self._squares / count),
        }
        numeric = (results[name][self._is_numeric] for name in self._statistics)
        values = np.concatenate((self._last[~self._is_numeric], *numeric))
        self._reset()
        return CycleReading(self._output_signals, self._end, values, None)

    def _reset(self) -> None:
        self._count, self._mean, self._squares = np.zeros((3, len(self.signals)))
        self._min, self._max, self._last = np.full((3, len(self.signals)), np.nan)

    def _merge_rows(self) -> None:
        """Welford's update, for a batch: deviations from the old mean times those from the new."""
        values = np.array(self._rows).reshape(-1, len(self.signals) + 1)[:, 1:]
        self._rows, self._last = array("d"), values[-1]
        self._min = np.fmin(self._min, np.fmin.reduce(values))
        self._max = np.fmax(self._max, np.fmax.reduce(values))
        self._mean = np.where(self._count > 0, self._mean, np.nan_to_num(self._min))
        deviations = values - self._mean
        self._count += np.count_nonzero(~np.isnan(values), axis=0)
        self._mean += np.nansum(deviations, axis=0) / np.maximum(self._count, 1)
        self._squares += np.nansum(deviations * (values - self._mean), axis=0).clip(0)
