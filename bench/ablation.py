"""What each part of the detection method contributes: one row with each part switched off.

    python -m bench.ablation --data DIR [--seed N | --no-injection] [--only NAME...]

The figures are those of bench.field, bench.recordings and a part of bench.plant.
Each worker process runs the engine itself, with the variant's patches applied.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from bench import plant
from bench.field import TOTAL_TARGETS, WORKER_COUNT
from bench.field_data import compute_totals, find_recordings, score_recording
from bench.parts import Target, exit_on_interrupt, print_heading, print_row
from bench.recordings import SETS
from ocsvm_monitor.detection import calibration, limits, parameters, training
from ocsvm_monitor.detection.detectors import CHARTS, STUCK
from ocsvm_monitor.detection.preprocessing import regimes, transitions
from ocsvm_monitor.engine.alarms import tracker
from ocsvm_monitor.engine.baseline import admission
from ocsvm_monitor.engine.training import scheduler

PLANT_MACHINES, PLANT_SIGNALS = ("pump", "extruder"), ("pressure", "vibration", "torque")
PLANT_TARGETS = (
    Target("Simulator false alarms", "false_alarms", "d"),
    Target("Simulator cases met", "cases_met", "s"),
)


def score_plant(_):
    """Scores healthy runs at two sampling rates, and faults in three steady signals."""
    cases = [*plant.run_cases("pump", 1, 0, ["healthy"], days=10)]
    for machine in PLANT_MACHINES:
        cases += plant.run_cases(machine, 300, 0, signals=PLANT_SIGNALS)
    faults = [all(case.checks.values()) for case in cases if case.scenario != "healthy"]
    false_alarms = sum(case.false_alarms for case in cases)
    return {"false_alarms": false_alarms, "cases_met": f"{sum(faults)} of {len(faults)}"}


OTHER_SETS = {name: SETS[name] for name in ("skab", "tep", "nab")}
OTHER_SETS["plant"] = score_plant, PLANT_TARGETS


def fit_disabled_chart(chart, training):
    return chart.create_parameters(training.fence.shape[-1])


def find_no_rows(values, *_):
    return np.zeros(len(values), bool)


# The patchers of each variant, by its name.
VARIANTS = {
    "full": [],
    **{
        f"no-{chart.name}": [patch.object(type(chart), "fit", fit_disabled_chart)]
        for chart in CHARTS
    },
    "no-stuck_value": [
        patch.object(
            STUCK, "fit", lambda training: STUCK.create_parameters(len(training.resolution))
        )
    ],
    "no-regimes": [
        patch.object(regimes, "find_clusters", lambda values, *_: [np.arange(len(values))])
    ],
    "no-transitions": [
        patch.object(parameters, "LEAD_SECONDS", 0),
        patch.object(parameters, "SETTLING_SECONDS", 0),
    ],
    "no-rest-gain": [patch.object(transitions, "get_rest_gain", lambda _: np.float32([[1]]))],
    "no-stray-rows": [patch.object(regimes, "find_outlier_rows", find_no_rows)],
    "no-regression-prior": [patch.object(parameters, "PRIOR_SAMPLES", 0)],
    "no-history": [patch.object(calibration.CalibrationHistory, "add_maxima", lambda *_: None)],
    "no-fence-cap": [patch.object(parameters, "MAX_FENCE_RATIO", 1e9)],
    "no-floors": [
        patch.object(parameters, "OPPOSITE_SIDE_FRACTION", 0),
        patch.object(parameters, "MIN_LEVEL_SIGMAS", 1e-6),
        patch.object(parameters, "MIN_FENCE_SIGMAS", 1e-6),
        patch.object(limits, "_estimate_jump", lambda *_: 0),
    ],
    "no-inflation": [patch.object(parameters, "SHORT_BASELINE_INFLATION_SIGMAS", 0)],
    "no-recurrence": [patch.object(calibration, "find_recurring_peak", lambda _: 0)],
    "no-readmission": [patch.object(admission, "_admit_recurring_episodes", lambda *_: None)],
    "no-random-walk": [
        patch.object(
            training, "find_random_walk_offsets", lambda tables, *_: find_no_rows(tables.is_watched)
        )
    ],
    "no-drift": [patch.object(scheduler, "evaluate_drift", lambda *_: False)],
    "no-hold": [patch.object(tracker, "MAX_HOLD_SECONDS", 0)],
}


def call_with_patches(variant, function, *arguments):
    with ExitStack() as stack:
        for patcher in VARIANTS[variant]:
            stack.enter_context(patcher)
        return function(*arguments)


def submit_variant(pool, variant, data_directory, seed):
    """Returns the futures of the field recordings, and those of the other sets by name."""
    field_futures = [
        pool.submit(call_with_patches, variant, score_recording, path, seed)
        for path in find_recordings(data_directory).values()
    ]
    set_futures = {
        name: pool.submit(call_with_patches, variant, OTHER_SETS[name][0], data_directory)
        for name in OTHER_SETS
    }
    return field_futures, set_futures


def format_cells(field_futures, set_futures):
    totals = compute_totals(future.result() for future in field_futures)
    yield from (target.format_value(totals) for target in TOTAL_TARGETS)
    for name, future in set_futures.items():
        yield from (target.format_value(future.result()) for target in OTHER_SETS[name][1])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0, help="seed of the injected faults")
    parser.add_argument(
        "--no-injection",
        dest="seed",
        action="store_const",
        help="inject no faults; halves the run time",
    )
    parser.add_argument(
        "--only", nargs="+", choices=VARIANTS, default=VARIANTS, metavar="NAME", help="%(choices)s"
    )
    options = parser.parse_args()
    targets = [*TOTAL_TARGETS, *(target for name in OTHER_SETS for target in OTHER_SETS[name][1])]
    pool = ProcessPoolExecutor(WORKER_COUNT)
    try:
        jobs = {
            name: submit_variant(pool, name, options.data, options.seed) for name in options.only
        }
        print_heading("Variant", *(target.heading for target in targets))
        for name, futures in jobs.items():
            print_row(name, *format_cells(*futures))
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    with exit_on_interrupt():
        main()
