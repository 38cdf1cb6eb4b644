"""A simulated injection moulding machine, whose signals repeat with each shot."""

from dataclasses import dataclass, field

import numpy as np

from ocsvm_monitor.demo.machines import Sensor
from ocsvm_monitor.ingest.samples import Floats

SENSORS = (
    Sensor("shot_count", ""),
    Sensor("inj_pressure", "bar", 5.0),
    Sensor("screw_position", "mm", 0.4),
    Sensor("clamp_force", "kN", 7.0),
    Sensor("barrel_temperature", "°C", 0.3),
)
SIGNALS = tuple(sensor.name for sensor in SENSORS)
NOISE_SIGMAS = np.array([sensor.white_sigma for sensor in SENSORS])


@dataclass
class MouldingMachine:
    """Change the recipe's fields between shots to simulate a fault or another product."""

    interval: float = 1.0
    """Seconds between readings. Shots are not synchronised with them."""
    hold_pressure: float = 550.0
    peak_pressure: float = 1200.0
    cooling_seconds: float = 9.0
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    time: float = 0.0
    """At which the next shot begins."""
    shot_count: int = 0

    def run_shot(
        self, *, pause: float = 0.0, stretch: float = 1.0, fraction: float = 1.0
    ) -> Floats:
        """Rows of a time and then SIGNALS. It is aborted after `fraction`, and then pauses."""
        hold, peak, cooled = self.hold_pressure, self.peak_pressure, 16 + self.cooling_seconds
        # Seconds, pressure, screw position and clamp force: close, inject, hold, dose, cool, open.
        knots = np.array(
            [
                (0, 0, 90, 0),
                (2, 0, 90, 1800),
                (5, peak, 15, 1800),
                (6, hold, 12, 1800),
                (11, hold, 8, 1800),
                (12, 70, 8, 1800),
                (16, 70, 90, 1800),
                (16.5, 0, 90, 1800),
                (cooled, 0, 90, 1800),
                (cooled + 2, 0, 90, 0),
                (cooled + 3, 0, 90, 0),
            ]
        )
        duration = knots[-1, 0] * stretch * fraction
        first, last = np.ceil(np.array([self.time, self.time + duration + pause]) / self.interval)
        time = np.arange(first, last) * self.interval
        phase = np.where(time < self.time + duration, (time - self.time) / stretch, np.inf)
        curves = [np.interp(phase, knots[:, 0], column) for column in knots[:, 1:].T]
        values = np.column_stack(np.broadcast_arrays(self.shot_count, *curves, 225.0))
        values += NOISE_SIGMAS * self.rng.standard_normal(values.shape)
        self.time += duration + pause
        self.shot_count += 1
        return np.column_stack((time, values.round(2)))
