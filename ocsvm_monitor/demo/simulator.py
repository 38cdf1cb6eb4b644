"""Readings of a simulated machine, at any rate and for any duration, with injected faults.

The physical model is computed a day at a time, so memory is bounded, and is the same at every rate.
The seed determines all readings, independently of the chunk size and of later faults.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ocsvm_monitor.demo.machines import MACHINES, Sensor
from ocsvm_monitor.demo.physics import DAY, Environment, create_rng
from ocsvm_monitor.ingest.samples import Bools, Floats

CHUNK_READINGS = 16384  # small enough to stay in the processor's cache
OUTLIER_VALUE = 32767.0  # what a PLC's analogue input reports for a broken wire


@dataclass(frozen=True)
class Fault:
    """`step` and `wear` are faults of the machine, with no effect at rest; `offset`, `stuck`,
    `missing` and `stray` (one reading) are faults of the sensor. Times are in seconds."""

    kind: Literal["step", "wear", "offset", "stuck", "missing", "stray"]
    signal: str
    start: float
    size: float = 8.0
    """In noise sigmas."""
    growth: float = 20 * DAY
    """The seconds that `wear` takes to reach `size`."""
    end: float = math.inf


@dataclass(frozen=True)
class Chunk:
    time: Floats
    """Seconds since Monday 00:00."""
    values: Floats
    """Readings x signals."""
    is_running: Bools


class Simulation:
    """One machine. `faults` may be extended at any time; `copy.deepcopy` forks the simulation."""

    def __init__(
        self,
        kind: str,
        period: float,
        seed: int,
        *,
        start: float = 0.0,
        outages: Sequence[tuple[float, float]] = (),
        faults: Sequence[Fault] = (),
    ) -> None:
        """`period` is the time between readings; `outages` are unplanned stops (from, to)."""
        self.machine = MACHINES[kind]
        self.period = period
        self.faults = list(faults)
        seed = int(create_rng(seed, kind).integers(2**62))
        self._environment = Environment(seed, outages)
        self._noise_rngs = [create_rng(seed, f"white {name}") for name in self.machine.signals]
        self._start = start
        self._reading_count = 0
        self._stuck_values: dict[Fault, float] = {}
        self._day = int(start // DAY) - 2  # one warm-up day precedes the first reading
        self._true_values = np.zeros((len(self.machine.sensors) + 1, int(DAY) + 1))

    @property
    def time(self) -> float:
        """The time of the next reading."""
        return self._start + self._reading_count * self.period

    def generate_chunks(self, end: float, chunk_size: int = CHUNK_READINGS) -> Iterator[Chunk]:
        """Yields the readings from `time` up to `end`, exclusive."""
        while self.time < end:
            while self.time >= (self._day + 1) * DAY:
                self._simulate_next_day()
            limit = min(end, (self._day + 1) * DAY)
            reading_count = min(chunk_size, math.ceil((limit - self.time) / self.period) + 1)
            time = self._start + (self._reading_count + np.arange(reading_count)) * self.period
            time = time[time < limit]
            self._reading_count += len(time)
            yield self._sample_chunk(time)

    def _simulate_next_day(self) -> None:
        self._day += 1
        environment = self._environment
        environment.begin_day(self._day)
        true_values = self.machine.physics(environment)
        self._true_values[:, 0] = self._true_values[:, -1]
        self._true_values[-1, 1:] = environment.running
        for row, sensor in zip(self._true_values[:, 1:], self.machine.sensors, strict=False):
            row[:] = true_values[sensor.name]
            if sensor.coloured_sigma:
                row += sensor.coloured_sigma * environment.generate_noise(
                    f"coloured {sensor.name}", sensor.tau_seconds
                )

    def _sample_chunk(self, time: Floats) -> Chunk:
        second = time - self._day * DAY
        index = second.astype(np.intp)
        fraction = second - index

        def interpolate_row(row: Floats) -> Floats:
            before = row[index]
            return before + fraction * (row[1:][index] - before)

        running = interpolate_row(self._true_values[-1]) > 0
        values = np.empty((len(time), len(self.machine.sensors)))
        for column, sensor in enumerate(self.machine.sensors):
            row = self._true_values[column]
            value = row[index] if sensor.role == "setting" else interpolate_row(row)
            if sensor.white_sigma:
                value += sensor.white_sigma * self._noise_rngs[column].standard_normal(len(time))
            values[:, column] = self._apply_sensor_model(sensor, time, value, running)
        return Chunk(time, values, running)

    def _apply_sensor_model(
        self, sensor: Sensor, time: Floats, value: Floats, running: Bools
    ) -> Floats:
        faults = [
            (fault, (time >= fault.start) & (time < fault.end))
            for fault in self.faults
            if fault.signal == sensor.name
        ]
        if sensor.has_cutoff:
            value = np.where(running, np.maximum(value, 0), 0)
        for fault, is_active in faults:
            size = fault.size * sensor.noise_sigma * is_active
            if fault.kind == "offset":
                value += size
            elif fault.kind == "step":
                value += size * running
            elif fault.kind == "wear":
                value += size * running * np.minimum((time - fault.start) / fault.growth, 1)
        # dividing by it gives decimals that print short
        steps_per_unit = round(1 / sensor.resolution)
        value = np.rint(value * steps_per_unit) / steps_per_unit
        for fault, is_active in faults:
            if fault.kind == "missing":
                value[is_active] = np.nan
            elif fault.kind == "stray":
                value[is_active & (time < fault.start + self.period)] = OUTLIER_VALUE
            elif fault.kind == "stuck" and is_active.any():
                value[is_active] = self._stuck_values.setdefault(fault, value[is_active][0])
        return value
