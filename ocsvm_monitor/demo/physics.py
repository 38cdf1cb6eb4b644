"""Building blocks of the simulated machines: calendar, weather, first-order lags and noise."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from scipy.signal import lfilter

from ocsvm_monitor.ingest.samples import Bools, Floats

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0


def create_rng(seed: int, name: str) -> np.random.Generator:
    """One generator per `name`, so that drawing from one never changes another."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


class Environment:
    """One machine's environment, simulated a day at a time with one value per second.

    Each stateful process has a `name`, the key under which its state carries over to the next day.
    The name also seeds its random stream. Time 0 is Monday 00:00.
    """

    def __init__(self, seed: int, outages: Sequence[tuple[float, float]] = ()) -> None:
        self._seed = seed
        self._outages = outages
        self._streams: dict[str, np.random.Generator] = {}
        self._states: dict[str, float] = {}
        self._dwells: dict[str, list[tuple[float, float]]] = {}

    def begin_day(self, day: int) -> None:
        self.time = day * DAY + np.arange(DAY)
        self.hour = np.arange(DAY) / HOUR
        self.is_workday = day % 7 < 5
        self.running: Floats = np.ones_like(self.time)
        # A hall without air conditioning: the outside temperature, low-pass filtered by the walls.
        sunshine = 1 + 0.3 * self.generate_noise("clouds", DAY)
        daily_cycle = 3 * sunshine * np.cos(2 * np.pi * (self.hour - 14) / 24)
        outside = 21 + daily_cycle + 2.5 * self.generate_noise("fronts", 3 * DAY)
        draught = 0.08 * self.generate_noise("draught", 300)
        self.ambient = self.apply_lag("walls", outside, 2 * HOUR) + draught

    def get_rng(self, name: str) -> np.random.Generator:
        if name not in self._streams:
            self._streams[name] = create_rng(self._seed, name)
        return self._streams[name]

    def apply_lag(self, name: str, target: Floats, seconds: float) -> Floats:
        """A first-order lag of `target`, with the time constant `seconds`."""
        decay = np.exp(-1 / seconds)
        previous = self._states.get(name, target[0])
        result: Floats = lfilter([1 - decay], [1, -decay], target, zi=[decay * previous])[0]
        self._states[name] = result[-1]
        return result

    def generate_noise(self, name: str, seconds: float) -> Floats:
        """AR(1) noise with a standard deviation of 1 and the correlation time `seconds`."""
        rng, decay = self.get_rng(name), np.exp(-1 / seconds)
        self._states.setdefault(name, rng.standard_normal())
        innovations = rng.standard_normal(len(self.time)) * np.sqrt((1 + decay) / (1 - decay))
        return self.apply_lag(name, innovations, seconds)

    def accumulate_total(self, name: str, per_second: Floats, initial: float) -> Floats:
        result = self._states.get(name, initial) + np.cumsum(per_second)
        self._states[name] = result[-1]
        return result

    def generate_dwell_states(
        self, name: str, get_next_state: Callable[[float, int], tuple[float, float]]
    ) -> tuple[Floats, Floats]:
        """Returns a piecewise-constant state, and the elapsed fraction of each dwell time.

        `get_next_state(state, second of the day)` returns the next state and its duration in
        seconds.
        """
        midnight = self.time[0]
        dwells = self._dwells.get(name, [(midnight - 1, 0.0), (midnight, 0.0)])[-2:]
        while (start := dwells[-1][0]) < midnight + DAY:
            value, seconds = get_next_state(dwells[-1][1], int(start - midnight))
            dwells.append((start + seconds, value))
        self._dwells[name] = dwells
        ends, values = np.array(dwells).T
        index = np.searchsorted(ends, self.time, side="right")
        return values[index], (self.time - ends[index - 1]) / (ends[index] - ends[index - 1])

    def get_shift_mask(self, start: float, end: float) -> Bools:
        """True on working days between the hours `start` and `end`, with some minutes of jitter."""
        start_jitter, end_jitter = map(float, self.get_rng("shift").normal(0, 0.1, 2))
        return np.asarray(
            self.is_workday & (self.hour >= start + start_jitter) & (self.hour < end + end_jitter)
        )

    def simulate_motor(self, is_enabled: Bools | bool, ramp_seconds: float) -> Floats:
        """The fraction of full speed, 0 to 1, of a drive that reaches it in `ramp_seconds`."""
        command = np.ones_like(self.time) * is_enabled
        for start, end in self._outages:
            command[(self.time >= start) & (self.time < end)] = 0
        self.running = np.clip(
            1.1 * self.apply_lag("motor", command, ramp_seconds / 3) - 0.05, 0, 1
        )
        return self.running

    def simulate_temperature(self, name: str, rise: Floats, seconds: float) -> Floats:
        """The temperature of a thermal mass whose steady state is `rise` above ambient."""
        return self.apply_lag(name, self.ambient + rise, seconds)
