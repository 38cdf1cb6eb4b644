"""A CUSUM latch with on and off delays, which debounces an alarm condition."""

import msgspec
import numpy as np

from ocsvm_monitor.numerics.segments import Array

POINTWISE_RAISE_READINGS = 3  # flagged readings that raise an anomaly under `method: plain`
RECOVERY_READINGS = 5  # healthy readings that clear a limit or sensor alarm


def compute_pointwise_increment(severity: Array) -> Array:
    return np.asarray(np.nan_to_num(np.sign(severity - 1)) / POINTWISE_RAISE_READINGS)


def compute_condition_increment(is_faulty: Array, is_evaluated: Array) -> Array:
    return np.where(is_faulty, 1, is_evaluated * (-1 / RECOVERY_READINGS))


class CusumLatch(msgspec.Struct):
    """`cusum` ranges from 0 to 1. `target_state` is set at 1 and reset at 0.

    `is_on` follows it after a delay. An increment of 0 marks a reading that could not be evaluated,
    and changes nothing.
    """

    cusum: float = 0.0
    target_state: bool = False
    is_on: bool = False
    waited_seconds: float = 0.0

    @property
    def is_idle(self) -> bool:
        return self.is_on == self.target_state and self.cusum == self.is_on

    def advance(self, increments: Array, seconds: Array, delays: tuple[float, float]) -> int | None:
        """Consumes readings until `is_on` flips, and returns that reading's index, if any."""
        start = 0
        while start < len(increments):
            # The distance from the bound of `target_state`, which is a reflecting barrier.
            distance = np.cumsum(
                increments[start:] * (-1 if self.target_state else 1), dtype=np.float64
            )
            distance += abs(self.target_state - self.cusum)
            distance -= np.minimum(np.minimum.accumulate(distance), 0)
            stop = _find_first(distance >= 1 - 1e-6)
            if self.is_on != self.target_state and stop:
                rows = slice(start, start + stop)
                waited = self.waited_seconds + np.cumsum(seconds[rows] * (increments[rows] != 0))
                if (due_index := _find_first(waited >= delays[self.is_on])) < stop:
                    self.cusum, self.is_on = (
                        abs(self.target_state - float(distance[due_index])),
                        self.target_state,
                    )
                    return start + due_index
                self.waited_seconds = float(waited[-1])
            if stop == len(distance):
                self.cusum = abs(self.target_state - float(distance[-1]))
                return None
            self.target_state = not self.target_state
            self.cusum, self.waited_seconds = float(self.target_state), 0.0
            if self.is_on != self.target_state and delays[self.is_on] == 0:
                self.is_on = self.target_state
                return start + stop
            start += stop + 1
        return None


def _find_first(mask: Array) -> int:
    """The index of the first True, or the length."""
    index = int(mask.argmax())
    return index if mask[index] else len(mask)
