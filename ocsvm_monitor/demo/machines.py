"""The simulated machine types: their sensors, and the physical model of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ocsvm_monitor.demo.physics import HOUR, MINUTE, Environment
from ocsvm_monitor.ingest.samples import Floats

TrueValues = Mapping[str, Floats | float]


@dataclass(frozen=True)
class Sensor:
    name: str
    unit: str
    white_sigma: float = 0.0
    """The standard deviation of the white noise."""
    coloured_sigma: float = 0.0
    """The standard deviation of AR(1) noise with the correlation time `tau_seconds`."""
    tau_seconds: float = 10.0
    resolution: float = 0.001
    has_cutoff: bool = False
    """It reads exactly 0 at rest, as drives and flow meters do."""
    role: Literal["condition", "environment", "setting", "counter"] = "condition"
    """Only `condition` signals indicate the machine's health."""
    is_masked: bool = False
    """The ambient temperature, which the machine does not publish, moves it by many noise sigmas
    over days, which masks a small slow change."""

    @property
    def noise_sigma(self) -> float:
        """The standard deviation of readings around the true value, rounding included."""
        return float(
            np.sqrt(self.white_sigma**2 + self.coloured_sigma**2 + self.resolution**2 / 12)
        )

    @property
    def is_coarse(self) -> bool:
        """Quantisation exceeds the noise, so that a healthy signal can be constant for long."""
        return self.resolution > 2 * self.white_sigma


@dataclass(frozen=True)
class Machine:
    physics: Callable[[Environment], TrueValues]
    sensors: tuple[Sensor, ...]

    @property
    def signals(self) -> tuple[str, ...]:
        return tuple(sensor.name for sensor in self.sensors)

    def get_sensor(self, name: str) -> Sensor:
        return self.sensors[self.signals.index(name)]


AMBIENT = Sensor("ambient", "°C", 0.06, resolution=0.1, role="environment")
VIBRATION = Sensor("vibration", "mm/s", 0.06, 0.04, tau_seconds=5, resolution=0.01)


def simulate_fan(env: Environment) -> TrueValues:
    """A direct-on-line fan that runs continuously. Cold air is denser, which raises the current."""
    speed = env.simulate_motor(True, ramp_seconds=15)
    load = speed**2 * 294 / (273 + env.ambient)
    return {
        "speed": 1500 * speed - 22 * load,
        "current": 6 * speed + 12 * load,
        "pressure": 820 * load,
        "vibration": 0.3 + 1.9 * speed,
        "bearing_temperature": env.simulate_temperature("bearing", 24 * speed, 25 * MINUTE),
        "damper": 80.0,
        "run_hours": env.accumulate_total("hours", speed / HOUR, 18250),
    }


FAN_SENSORS = (
    Sensor("speed", "rpm", 0.8, resolution=1, has_cutoff=True),
    Sensor("current", "A", 0.10, 0.08, tau_seconds=30, resolution=0.01, has_cutoff=True),
    Sensor("pressure", "Pa", 7, 5, tau_seconds=3, resolution=1, has_cutoff=True),
    VIBRATION,
    Sensor("bearing_temperature", "°C", 0.15, 0.05, tau_seconds=60, resolution=0.1, is_masked=True),
    Sensor("damper", "%", role="setting"),
    Sensor("run_hours", "h", resolution=0.1, role="counter"),
)


def simulate_pump(env: Environment) -> TrueValues:
    """Two speeds, two shifts, off at weekends. It follows the affinity laws; cold oil adds drag."""
    rng = env.get_rng("duty")
    fast_gear, _ = env.generate_dwell_states(
        "duty", lambda fast_gear, _: (1 - fast_gear, rng.uniform(1, 4) * HOUR)
    )
    speed = env.simulate_motor(env.get_shift_mask(6, 22), ramp_seconds=10)
    speed = speed * env.apply_lag("gear", (2 + fast_gear) / 3, 2)
    oil_warmth = env.apply_lag("oil", env.running, 15 * MINUTE)
    drag = env.running * (1 - oil_warmth)
    valve = 0.004 * env.generate_noise("valve", 2 * MINUTE)
    return {
        "speed": 1470 * speed,
        "flow": 120 * speed * (1 + valve),
        "pressure": 4.2 * speed**2 * (1 - 0.6 * valve),
        "current": 9 * env.running + 22 * speed**3 * (1 + 0.4 * valve) + 0.8 * drag,
        "vibration": 0.3 + 2.5 * speed**2 + 0.15 * drag,
        "bearing_temperature": env.simulate_temperature("bearing", 32 * speed**1.5, 20 * MINUTE),
    }


PUMP_SENSORS = (
    Sensor("speed", "rpm", 1.5, resolution=1, has_cutoff=True),
    Sensor("flow", "m³/h", 0.8, 0.4, tau_seconds=4, resolution=0.1, has_cutoff=True),
    Sensor("pressure", "bar", 0.025, 0.01, tau_seconds=2, resolution=0.01, has_cutoff=True),
    Sensor("current", "A", 0.15, 0.10, tau_seconds=30, resolution=0.1, has_cutoff=True),
    VIBRATION,
    Sensor("bearing_temperature", "°C", 0.2, resolution=0.1, is_masked=True),
)

# Screw speed (rpm), barrel temperature (°C) and relative viscosity of each recipe.
RECIPES = np.array([(60, 190, 1.0), (85, 205, 0.8), (45, 220, 1.5)])


def simulate_extruder(env: Environment) -> TrueValues:
    """Three recipes, Monday to Friday around the clock. The barrel heats up before the start."""
    rng = env.get_rng("orders")
    recipe, _ = env.generate_dwell_states(
        "orders", lambda previous, _: ((previous + 1) % len(RECIPES), rng.uniform(4, 10) * HOUR)
    )
    rpm, setpoint, viscosity = RECIPES[recipe.astype(int)].T
    week_hour = env.time / HOUR % (7 * 24)
    is_heating = (week_hour >= 4.5) & (week_hour < 4 * 24 + 22)
    drive = env.simulate_motor(is_heating & (week_hour >= 6), ramp_seconds=90)
    screw = drive * env.apply_lag("screw", rpm, 30)
    # The time constant is minutes while heating, and hours while cooling.
    target = np.where(is_heating, setpoint, env.ambient)
    periods = np.split(np.arange(len(is_heating)), np.flatnonzero(np.diff(is_heating)) + 1)
    barrel = np.concatenate(
        [
            env.apply_lag(
                "barrel", target[period], 8 * MINUTE if is_heating[period[0]] else 2 * HOUR
            )
            for period in periods
        ]
    )
    granules = 1 + 0.005 * env.generate_noise("granules", 20 * MINUTE)
    stiffness = env.apply_lag("purge", viscosity, 3 * MINUTE) * granules
    stiffness *= np.exp(np.clip((setpoint - barrel) / 100, -0.5, 0.5))
    torque = 7 * stiffness * np.sqrt(screw)
    return {
        "recipe": 101 + recipe,
        "screw_speed": screw,
        "melt_pressure": 22 * stiffness * np.sqrt(screw),
        "torque": torque,
        "barrel_temperature": barrel + is_heating * 0.3 * np.sin(2 * np.pi * env.time / 173),
        "melt_temperature": env.apply_lag("melt", barrel + torque * screw / 300, 90),
        "gearbox_temperature": env.simulate_temperature(
            "gearbox", torque * screw / 130, 45 * MINUTE
        ),
        "ambient": env.ambient,
    }


EXTRUDER_SENSORS = (
    Sensor("recipe", "", role="setting"),
    Sensor("screw_speed", "rpm", 0.15, resolution=0.1, has_cutoff=True),
    Sensor(
        "melt_pressure",
        "bar",
        1.2,
        1.0,
        tau_seconds=8,
        resolution=0.1,
        has_cutoff=True,
    ),
    Sensor("torque", "%", 0.5, 0.3, tau_seconds=8, resolution=0.1, has_cutoff=True),
    Sensor("barrel_temperature", "°C", 0.1, 0.2, tau_seconds=60, resolution=1),
    Sensor("melt_temperature", "°C", 0.3, 0.2, tau_seconds=40, resolution=0.1),
    Sensor("gearbox_temperature", "°C", 0.2, resolution=0.1),
    AMBIENT,
)


def simulate_compressor(env: Environment) -> TrueValues:
    """Loads at 6.5 bar and unloads at 7.5 bar. Air demand sets the cycle time of a few minutes."""
    demand = (
        0.3 + 0.3 * env.get_shift_mask(6, 22) + 0.06 * env.generate_noise("demand", 20 * MINUTE)
    )
    demand = np.clip(demand, 0.1, 0.85)
    loaded, progress = env.generate_dwell_states(
        "cycle",
        lambda was_on, second: (
            1 - was_on,
            60 / (demand[second] if was_on else 1 - demand[second]),
        ),
    )
    running = env.simulate_motor(True, ramp_seconds=8)
    pressure = env.apply_lag("receiver", running, MINUTE) * np.where(
        loaded, 6.5 + progress, 7.5 - progress
    )
    load = running * env.apply_lag("intake", loaded, 2)
    current = 24 * running + load * (42 + 4 * (pressure - 7))
    return {
        "loaded": loaded * (running > 0),
        "pressure": pressure,
        "current": current,
        "vibration": 0.3 + 1.5 * running + 1.6 * load,
        # A thermostatic valve compensates for most of the ambient temperature.
        "oil_temperature": env.apply_lag(
            "oil",
            env.ambient + running * (66 + 12 * load - 0.8 * env.ambient),
            4 * MINUTE,
        ),
        "outlet_temperature": env.simulate_temperature("cooler", 4 * running + 8 * load, 40),
        "ambient": env.ambient,
        "energy": env.accumulate_total("energy", 0.6 * current / HOUR, 412_000),
    }


COMPRESSOR_SENSORS = (
    Sensor("loaded", "", role="setting"),
    Sensor("pressure", "bar", 0.02, 0.01, resolution=0.01),
    Sensor("current", "A", 0.4, 0.3, tau_seconds=30, resolution=0.1, has_cutoff=True),
    VIBRATION,
    Sensor("oil_temperature", "°C", 0.25, resolution=0.1),
    Sensor("outlet_temperature", "°C", 0.2, 0.1, tau_seconds=30, resolution=0.1),
    AMBIENT,
    Sensor("energy", "kWh", resolution=0.1, role="counter"),
)


def simulate_booster(env: Environment) -> TrueValues:
    """A variable-speed pump that holds the pressure under varying demand, lower at weekends."""
    daily_profile = np.interp(env.hour, [0, 5, 8, 13, 18, 22, 24], [0, 0, 1, 0.7, 0.9, 0.2, 0])
    demand = (
        30
        + (45 if env.is_workday else 30) * daily_profile
        + 5 * env.generate_noise("demand", 30 * MINUTE)
    )
    running = env.simulate_motor(True, ramp_seconds=20)
    flow = running * env.apply_lag("pipes", np.maximum(demand, 8), 15)
    # The controller lags behind demand, which shows as a small error in the pressure.
    pressure = running**2 * (5 - 0.02 * (flow - env.apply_lag("controller", flow, 5)))
    speed = np.sqrt((pressure + 3e-4 * flow**2) / 8)
    power = 8 * speed**3 + 0.028 * flow * pressure
    return {
        "setpoint": 5.0,
        "flow": flow,
        "pressure": pressure,
        "speed": 2950 * speed,
        "power": power,
        "vibration": 0.3 + 2.2 * speed**2 + running * ((flow - 65) / 60) ** 2,
        "motor_temperature": env.simulate_temperature("motor_heat", 2.4 * power, 30 * MINUTE),
        "ambient": env.ambient,
    }


BOOSTER_SENSORS = (
    Sensor("setpoint", "bar", role="setting"),
    Sensor("flow", "m³/h", 0.5, 0.3, tau_seconds=4, resolution=0.1, has_cutoff=True),
    Sensor("pressure", "bar", 0.02, 0.01, tau_seconds=3, resolution=0.01, has_cutoff=True),
    Sensor("speed", "rpm", 3, 2, resolution=1, has_cutoff=True),
    Sensor("power", "kW", 0.1, 0.05, resolution=0.01, has_cutoff=True),
    VIBRATION,
    Sensor("motor_temperature", "°C", 0.2, resolution=0.1),
    AMBIENT,
)


def simulate_conveyor(env: Environment) -> TrueValues:
    """Two shifts with short random stops, a belt scale, and a low-resolution thermometer."""
    rng = env.get_rng("line")
    moving, _ = env.generate_dwell_states(
        "line",
        lambda was_on, _: (1 - was_on, 30 + rng.exponential(4 * MINUTE if was_on else 1.5 * HOUR)),
    )
    running = env.simulate_motor(env.get_shift_mask(6, 22) & (moving > 0), ramp_seconds=5)
    load = running * np.maximum(60 + 12 * env.generate_noise("feed", 5 * MINUTE), 0)
    inrush = np.maximum(running - env.apply_lag("inertia", running, 2), 0)
    return {
        "belt_speed": running * (1.6 - 2e-4 * load),
        "load": load,
        "current": 7 * running + 0.08 * load + 25 * inrush,
        "vibration": 0.3 + 1.2 * running + 0.004 * load,
        "gearbox_temperature": env.simulate_temperature(
            "gearbox", 18 * running + load / 8, 40 * MINUTE
        ),
        "tonnes": env.accumulate_total("tonnes", load / HOUR, 90_000),
    }


CONVEYOR_SENSORS = (
    Sensor("belt_speed", "m/s", 0.006, resolution=0.01, has_cutoff=True),
    Sensor("load", "t/h", 1.5, 1.0, tau_seconds=3, resolution=0.1, has_cutoff=True),
    Sensor("current", "A", 0.1, 0.06, resolution=0.1, has_cutoff=True),
    VIBRATION,
    Sensor("gearbox_temperature", "°C", 0.1, resolution=1, is_masked=True),
    Sensor("tonnes", "t", resolution=1, role="counter"),
)

MACHINES = {
    "fan": Machine(simulate_fan, FAN_SENSORS),
    "pump": Machine(simulate_pump, PUMP_SENSORS),
    "extruder": Machine(simulate_extruder, EXTRUDER_SENSORS),
    "compressor": Machine(simulate_compressor, COMPRESSOR_SENSORS),
    "booster": Machine(simulate_booster, BOOSTER_SENSORS),
    "conveyor": Machine(simulate_conveyor, CONVEYOR_SENSORS),
}
