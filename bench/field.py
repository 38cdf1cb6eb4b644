"""Detection on long field recordings, through `replay` on default settings, beside its peers.

    python -m bench.field --data DIR [--seed N] [--no-peers] [--only NAME...]
    python -m bench.field --data DIR --live NAME

DIR contains field/, laid out and counted as docs/replay.md says. Exits with 1 if a target is
missed, or if the daemon's alarms differ from those of `replay`.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from bench import field_peers
from bench.field_data import compute_totals, find_recordings, load_recording, score_recording
from bench.field_live import compare_with_daemon
from bench.parts import Target, check_targets, exit_on_interrupt, print_heading, print_row

WORKER_COUNT = 2
FALSE_ALARMS = Target("False alarms per asset-month", "false_per_month", ".2f", maximum=1.5)
TIME_IN_ALARM = Target("Healthy time in alarm", "fraction_in_alarm", ".1%", maximum=0.05)
EVENTS = Target("Events", "events_detected", "d", minimum=98)
INJECTED = Target("Injected faults", "injected_detection_rate", ".1%", minimum=0.65)
TOTAL_TARGETS = (FALSE_ALARMS, TIME_IN_ALARM, EVENTS, INJECTED)
LONG_RECORDING_MONTHS, LONG_RECORDING_MAX_IN_ALARM = 3, 0.25
RUN_TO_FAILURE = "bearing-3"
HEADINGS = ("Healthy months", "False alarms", "Per month", "In alarm", "Events", "Injected")


def list_recording_checks(counts):
    """The targets for single recordings, each with its result. `counts` is keyed by name."""
    checks = []
    for name, recording_counts in sorted(counts.items()):
        result = compute_totals([recording_counts])
        if result["months"] > LONG_RECORDING_MONTHS:
            title, maximum = f"{name}: healthy time in alarm", LONG_RECORDING_MAX_IN_ALARM
            checks.append((TIME_IN_ALARM._replace(heading=title, maximum=maximum), result))
        if name == RUN_TO_FAILURE:
            checks.append((EVENTS._replace(heading=f"{name}: failure", minimum=1), result))
    return checks


def format_cells(totals):
    return (
        f"{totals['months']:.1f}",
        str(totals["false_alarms"]),
        FALSE_ALARMS.format_value(totals),
        TIME_IN_ALARM.format_value(totals),
        f"{totals['events_detected']} of {totals['events']}",
        f"{totals['injected_detected']} of {totals['injected']}",
    )


def select_thresholds(totals_by_threshold):
    """The lowest threshold that meets the false alarm target, and the next lower one."""
    thresholds = sorted(totals_by_threshold, reverse=True)
    is_met = [FALSE_ALARMS.is_met(totals_by_threshold[threshold]) for threshold in thresholds]
    index = max((index for index, met in enumerate(is_met) if met), default=0)
    return thresholds[index : index + 2]


def print_peers(pool, paths, seed):
    for name, fit_peer in field_peers.PEERS.items():
        counts = list(
            pool.map(partial(field_peers.score_peer, seed=seed, fit_peer=fit_peer), paths)
        )
        totals = {
            threshold: compute_totals(recording_counts[threshold] for recording_counts in counts)
            for threshold in field_peers.THRESHOLDS
        }
        for threshold in select_thresholds(totals):
            print_row(f"{name}, threshold {threshold:g}", *format_cells(totals[threshold]))


def print_live_comparison(path):
    with tempfile.TemporaryDirectory() as directory:
        result = compare_with_daemon(load_recording(path), Path(directory))
    print_heading("Fits", "Events of `replay`", "Events of the daemon")
    print_row(*map(str, (result.fit_count, len(result.expected), len(result.actual))))
    if result.actual != result.expected:
        differences = sorted(set(result.expected) ^ set(result.actual))
        sys.exit(f"The events differ. The first that only one of them has: {differences[:5]}")
    print("\nThe events are equal in time, kind and type.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0, help="seed of the injected faults")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="leaves the totals unchecked")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--live", metavar="NAME", help="compare the daemon with `replay` on it")
    options = parser.parse_args()
    paths = find_recordings(options.data)
    names = [options.live] if options.live else options.only or paths
    if unknown := set(names) - set(paths):
        parser.error(f"no such recording: {', '.join(unknown)}. There are {', '.join(paths)}")
    if options.live:
        print_live_comparison(paths[options.live])
        return
    paths = {name: path for name, path in paths.items() if name in names}
    with ProcessPoolExecutor(WORKER_COUNT) as pool:
        results = pool.map(partial(score_recording, seed=options.seed), paths.values())
        counts = dict(zip(paths, results, strict=True))
        print_heading("Recording", *HEADINGS)
        for name in sorted(counts):
            print_row(name, *format_cells(compute_totals([counts[name]])))
        totals = compute_totals(counts.values())
        print_heading("Detector", *HEADINGS)
        print_row("ocsvm-monitor", *format_cells(totals))
        if not options.no_peers:
            print_peers(pool, paths.values(), options.seed)
    total_checks = [] if options.only else [(target, totals) for target in TOTAL_TARGETS]
    check_targets(total_checks + list_recording_checks(counts))


if __name__ == "__main__":
    with exit_on_interrupt():
        main()
