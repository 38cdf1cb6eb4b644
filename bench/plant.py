"""False alarms and fault detection over weeks of simulated operation, on default settings.

python -m bench.plant --scenario healthy step --machine pump --period 1 300 --seed 0 1 2
"""

import argparse
import copy
import itertools
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Group, Settings
from ocsvm_monitor.demo.machines import MACHINES, Sensor
from ocsvm_monitor.demo.physics import DAY, HOUR, create_rng
from ocsvm_monitor.demo.simulator import Fault, Simulation
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import KINDS, STATES, Alarm
from ocsvm_monitor.ingest.samples import Readings

EPOCH = 1_767_571_200.0  # a Monday, 00:00 UTC
MONTH_SECONDS = 30 * DAY
LEARNING_LIMIT_SECONDS = 7 * DAY
MIN_ACTIVE_SECONDS = 10 * DAY
STEP_SIGMAS, STEP_READINGS = 8, 30
WEAR_SIGMAS, WEAR_GROWTH_SECONDS = 15, 20 * DAY
STUCK_READINGS = 120
SCENARIOS = ("healthy", "step", "wear", "stuck", "dirty")
# Within one regime, load or warm-up moves these by many noise sigmas, as weather does for
# `masked` sensors. Detection of steps and wear in them is counted, but not required.
UNSTEADY_SIGNALS = {
    "extruder": {"gearbox_temperature"},
    "compressor": {"pressure", "oil_temperature", "outlet_temperature"},
    "booster": {"flow", "speed", "power", "vibration", "motor_temperature"},
    "conveyor": {"load", "current"},
}


class PlantRun:
    """One simulated machine that feeds one engine. A deep copy forks both."""

    def __init__(self, machine, period, seed, is_dirty=False):
        # Monitors are commissioned on any working day, in working hours.
        rng = create_rng(seed, f"commissioning {machine}")
        self.start = int(rng.integers(5)) * DAY + round(rng.uniform(8, 11) * HOUR)
        self.label = f"{machine:10} {period:>5g}s seed {seed}"
        self.rng = rng
        outages, outliers = [], []
        if is_dirty:
            outages = [(self.start + 3 * HOUR, self.start + 5 * HOUR)]
            outliers = [
                Fault("stray", sensor.name, self.start + (6 + index / 2) * HOUR)
                for index, sensor in enumerate(get_condition_sensors(machine))
            ]
        self.simulation = Simulation(
            machine, period, seed, start=self.start, outages=outages, faults=outliers
        )
        self.engine = Engine(Settings(groups={"plant": Group()}), inline_fits=True)
        self.raised: list[Alarm] = []
        self.reports: list[tuple[float, Alarm]] = []
        """The time of each alarm and of each escalation, with the alarm at that time."""
        self.active_alarms: dict[str, Alarm] = {}
        self.watching_start = math.inf
        self.reading_count = self.in_alarm_count = self.running_count = self.scored_count = 0

    def advance(self, end, should_stop=lambda: False):
        for chunk in self.simulation.generate_chunks(end):
            row_count, timestamps = len(chunk.time), EPOCH + chunk.time
            signals, asset_index = self.simulation.machine.signals, np.zeros(row_count, np.intp)
            readings = Readings(
                "plant", signals, ["machine"], asset_index, timestamps, chunk.values
            )
            self.engine.feed_readings([readings], Timestamp(timestamps[-1], chunk.time[-1]))
            output = self.engine.take_output()
            for event in output.alarms:
                if event.escalated_at is not None:
                    self.reports.append((event.escalated_at, event.alarm))
                elif event.alarm.end is None:
                    self.raised.append(event.alarm)
                    self.reports.append((event.alarm.start, event.alarm))
                    self.active_alarms[event.alarm.kind] = event.alarm
                else:
                    self.active_alarms.pop(event.alarm.kind, None)
            for scores in output.scores:
                is_watching = scores.state == STATES.index("watching")
                if is_watching.any():
                    self.watching_start = min(
                        self.watching_start, scores.time[is_watching][0] - EPOCH
                    )
                self.in_alarm_count += np.count_nonzero(scores.kinds)
                self.reading_count += np.count_nonzero(scores.time - EPOCH >= self.watching_start)
                is_running = chunk.is_running[np.searchsorted(timestamps, scores.time)]
                self.running_count += np.count_nonzero(
                    is_running & (scores.time - EPOCH >= self.watching_start)
                )
                self.scored_count += np.count_nonzero(is_running & np.isfinite(scores.severity))
            if should_stop():
                return

    def finish_learning(self):
        """Runs past LEARNING_LIMIT_SECONDS, until the machine is running on a working day."""
        day = (self.start + LEARNING_LIMIT_SECONDS) // DAY + 1 + int(self.rng.integers(3))
        day += {5: 2, 6: 1}.get(int(day) % 7, 0)
        self.advance(day * DAY + self.rng.uniform(8, 11) * HOUR)
        while not next(copy.deepcopy(self.simulation).generate_chunks(math.inf, 1)).is_running[0]:
            self.advance(self.simulation.time + max(self.simulation.period, 120))

    def fork_with_fault(self, kind, sensor, **options):
        fork = copy.deepcopy(self)
        fork.raised, fork.reports = [], []
        fork.simulation.faults.append(Fault(kind, sensor.name, fork.simulation.time, **options))
        return fork

    def find_report(self, sensor, kinds):
        """The time of the first alarm or escalation whose top signal is `sensor`, and its kind."""
        matches = (
            (report_time, alarm.kind)
            for report_time, alarm in self.reports
            if alarm.kind in kinds and get_top_signal(alarm) == sensor.name
        )
        return next(matches, None)

    def check_active(self, sensor, kinds, seconds):
        """Runs for `seconds`, if nonzero, and checks that an active alarm then names `sensor`."""
        if not seconds:
            return {}
        self.advance(self.simulation.time + seconds)
        (status,) = self.engine.get_statuses(
            Timestamp(EPOCH + self.simulation.time, self.simulation.time)
        )
        causes = [cause for alarm in status.alarms if alarm.kind in kinds for cause in alarm.causes]
        return {"stays active": any(cause.signal == sensor.name for cause in causes)}

    def count_delay_readings(self, report_time):
        """The number of readings with the machine running, from now to `report_time`."""
        chunks = copy.deepcopy(self.simulation).generate_chunks(
            report_time - EPOCH + self.simulation.period / 2
        )
        return sum(int(chunk.is_running.sum()) for chunk in chunks)


@dataclass
class Case:
    scenario: str
    label: str
    text: str
    checks: dict[str, bool]
    """Each requirement, and whether it was met."""
    is_required: bool = True
    false_alarms: int = 0
    months: float = 0.0

    def describe(self):
        misses = [check for check, is_met in self.checks.items() if not is_met]
        suffix = f" (missed: {', '.join(misses)})" if misses else ""
        return f"{self.scenario:7} {self.label}  {self.text}{suffix}"


def get_condition_sensors(machine) -> list[Sensor]:
    return [sensor for sensor in MACHINES[machine].sensors if sensor.role == "condition"]


def get_top_signal(alarm):
    return alarm.causes[0].signal if alarm.causes else "nothing"


def run_healthy_case(run, days) -> Case:
    run.advance(run.start + days * DAY)
    learning_seconds = run.watching_start - run.start
    months = max(days * DAY - learning_seconds, 0) / MONTH_SECONDS
    alarm_counts = Counter(f"{alarm.kind}:{get_top_signal(alarm)}" for alarm in run.raised)
    text = (
        f"watching after {learning_seconds / DAY:.1f} d, {len(run.raised)} false alarms,"
        f" {len(run.reports) - len(run.raised)} escalations,"
        f" {run.in_alarm_count / max(run.reading_count, 1):.1%} in alarm,"
        f" {run.scored_count / max(run.running_count, 1):.1%} of running scored"
        + "".join(f" {name} x{count}" for name, count in alarm_counts.most_common(4))
    )
    checks = {
        "watching in a week": learning_seconds <= LEARNING_LIMIT_SECONDS,
        "few false alarms": len(run.raised) <= max(1, months),
    }
    return Case("healthy", run.label, text, checks, True, len(run.raised), months)


def run_step_case(run, sensor, size, active_seconds, scenario) -> Case:
    fork = run.fork_with_fault("step", sensor, size=size)
    onset = run.simulation.time
    # Run for ten times the limit, to measure the delay of a late alarm.
    fork.advance(onset + 10 * STEP_READINGS * run.simulation.period)
    if not fork.reports:
        return Case(scenario, run.label, f"{sensor.name}: no alarm", {"in time": False})
    report_time, first = fork.reports[0]
    delay = run.count_delay_readings(report_time)
    text = f"{sensor.name}: {first.kind} after {delay} readings, names {get_top_signal(first)}"
    checks = {"in time": delay <= STEP_READINGS, "top signal": get_top_signal(first) == sensor.name}
    if active_seconds:

        def is_cleared():
            alarm = fork.active_alarms.get(first.kind)
            return alarm is None or alarm.start != first.start

        fork.advance(onset + active_seconds, is_cleared)
        checks["stays active"] = not is_cleared()
        if is_cleared():
            text += f", cleared within {(fork.simulation.time - onset) / HOUR:.1f} h"
    return Case(scenario, run.label, text, checks)


def run_wear_case(run, sensor, size, active_seconds) -> Case:
    fork = run.fork_with_fault("wear", sensor, size=size, growth=WEAR_GROWTH_SECONDS)
    fork.advance(run.simulation.time + WEAR_GROWTH_SECONDS, lambda: fork.find_report(sensor, KINDS))
    if not (report := fork.find_report(sensor, KINDS)):
        return Case("wear", run.label, f"{sensor.name}: not reported", {"before half": False})
    report_time, kind = report
    growth_fraction = (report_time - EPOCH - run.simulation.time) / WEAR_GROWTH_SECONDS
    checks = {"before half": growth_fraction < 0.5} | fork.check_active(
        sensor, KINDS, active_seconds
    )
    return Case("wear", run.label, f"{sensor.name}: {kind} at {growth_fraction:.0%} grown", checks)


def run_stuck_case(run, sensor, active_seconds) -> Case:
    fork, kinds = run.fork_with_fault("stuck", sensor), ["sensor"]
    fork.advance(run.simulation.time + 10 * STUCK_READINGS * run.simulation.period)
    if not (report := fork.find_report(sensor, kinds)):
        return Case("stuck", run.label, f"{sensor.name}: not named", {"in time": False})
    delay = run.count_delay_readings(report[0])
    checks = {"in time": delay <= STUCK_READINGS} | fork.check_active(sensor, kinds, active_seconds)
    return Case("stuck", run.label, f"{sensor.name}: named after {delay} readings", checks)


def run_cases(
    machine,
    period,
    seed,
    scenarios=SCENARIOS,
    days=37.0,
    active_seconds=MIN_ACTIVE_SECONDS,
    signals=(),
) -> Iterator[Case]:
    sensors = [s for s in get_condition_sensors(machine) if not signals or s.name in signals]
    signs = create_rng(seed, f"signs {machine}").choice([-1, 1], 16)
    sign = dict(zip(MACHINES[machine].signals, signs, strict=False))
    if "healthy" in scenarios:
        yield run_healthy_case(PlantRun(machine, period, seed), days)
    for is_dirty, candidates in ((False, ("step", "wear", "stuck")), (True, ("dirty",))):
        selected = [scenario for scenario in candidates if scenario in scenarios]
        if not selected or not sensors:
            continue
        run = PlantRun(machine, period, seed, is_dirty)
        run.finish_learning()
        for scenario, sensor in itertools.product(selected, sensors):
            if scenario == "wear":
                case = run_wear_case(run, sensor, WEAR_SIGMAS * sign[sensor.name], active_seconds)
            elif scenario != "stuck":
                case = run_step_case(
                    run, sensor, STEP_SIGMAS * sign[sensor.name], active_seconds, scenario
                )
            elif sensor.is_coarse:
                continue  # constant for hours while healthy, so undetectable in STUCK_READINGS
            else:
                case = run_stuck_case(run, sensor, active_seconds)
            is_unsteady = sensor.is_masked or sensor.name in UNSTEADY_SIGNALS.get(machine, ())
            case.is_required = scenario == "stuck" or not is_unsteady
            if run.active_alarms:
                case.text += f" [already in alarm: {', '.join(run.active_alarms)}]"
            yield case


def print_summary(results):
    outcomes = defaultdict(list)
    for case in results:
        scenario = case.scenario if case.is_required else f"{case.scenario}, unsteady signal"
        for check, is_met in case.checks.items():
            outcomes[scenario, check].append(is_met)
    for (scenario, check), is_met in outcomes.items():
        print(
            f"{scenario + ': ' + check:42} {sum(is_met):4}/{len(is_met):<4} {np.mean(is_met):.0%}"
        )
    if months := sum(case.months for case in results):
        alarms = sum(case.false_alarms for case in results)
        print(f"false alarms per asset-month: {alarms / months:.2f} ({alarms} in {months:.1f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--scenario", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    add("--machine", nargs="+", choices=MACHINES, default=list(MACHINES))
    add("--period", nargs="+", type=float, default=[300], help="seconds between readings")
    add("--seed", nargs="+", type=int, default=[0])
    add("--signal", nargs="+", default=(), help="put faults on these signals only")
    add("--days", type=float, default=37, help="length of a healthy run, learning included")
    add("--stands", type=float, default=10, help="days to follow a fault's alarm; 0 is fastest")
    add("--misses", action="store_true", help="print only the cases that miss a requirement")
    options = parser.parse_args()
    results = []
    for period, machine, seed in itertools.product(options.period, options.machine, options.seed):
        active_seconds = options.stands * DAY
        for case in run_cases(
            machine, period, seed, options.scenario, options.days, active_seconds, options.signal
        ):
            results.append(case)
            is_met = all(case.checks.values())
            verdict = "ok" if is_met else "MISS" if case.is_required else "-"
            if not (is_met and options.misses):
                print(f"{verdict:4} {case.describe()}", flush=True)
    print()
    print_summary(results)
    print(f"CPU: {time.process_time():.0f} s")
    if misses := sum(case.is_required and not all(case.checks.values()) for case in results):
        sys.exit(f"Required cases missed: {misses}")


if __name__ == "__main__":
    main()
