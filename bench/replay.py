"""The cost of `replay`: against pandas and scikit-learn, on a very long file, and of its report.

Every figure is of a whole process, start-up included, on one thread, from generated data.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
lazy import pandas as pd
lazy import polars as pl
lazy from playwright.sync_api import sync_playwright
lazy from sklearn.svm import OneClassSVM

from bench.parts import create_parser, print_heading, print_row, run_parts
lazy from bench.recordings import replay_scores
lazy from ocsvm_monitor.detection import one_class_svm
lazy from ocsvm_monitor.engine.pipeline import dispatcher
lazy from ocsvm_monitor.engine.training.job import run_fit
lazy from ocsvm_monitor.estimators.rbf_fit import fit_rbf

SIGNAL_COUNT = 8
DAY_SECONDS = 86400
MIN_SCALE = 0.25
CHUNK_ROWS = 500_000
SINGLE_THREAD_ENV = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"), "1"
)


def write_history(path, reading_count, period_seconds=1, asset_count=1):
    """Correlated noise on a daily cycle, with a step in one signal of every tenth asset."""
    rng = np.random.default_rng(0)
    mixing, level = (
        rng.normal(0, 0.5, (SIGNAL_COUNT, SIGNAL_COUNT)),
        rng.uniform(20, 200, SIGNAL_COUNT),
    )
    with path.open("wb") as file:
        for start in range(0, reading_count * asset_count, CHUNK_ROWS):
            reading, asset = np.divmod(
                np.arange(start, min(start + CHUNK_ROWS, reading_count * asset_count)), asset_count
            )
            values = level + rng.normal(size=(len(asset), SIGNAL_COUNT)) @ mixing
            values[:, 0] += 2 * np.sin(2 * np.pi * reading * period_seconds / DAY_SECONDS)
            values[
                (reading > 0.9 * reading_count)
                & (reading < 0.92 * reading_count)
                & (asset % 10 == 0),
                3,
            ] += 15
            frame = pl.DataFrame(
                values.round(4), schema=[f"signal_{i}" for i in range(SIGNAL_COUNT)]
            )
            timestamps = np.datetime64("2026-01-01", "ms") + reading * np.timedelta64(
                period_seconds, "s"
            )
            frame.insert_column(0, pl.Series("time", timestamps))
            if asset_count > 1:
                frame.insert_column(1, ("P-" + pl.Series(asset).cast(pl.String)).alias("asset"))
            frame.write_csv(file, include_header=not start, datetime_format="%F %T")


def measure_process(*command):
    """CPU seconds and peak megabytes of a Python process."""
    # A child inherits its parent's peak RSS, so a small launcher process starts it.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
    )
    arguments = [sys.executable, "-c", launcher, sys.executable, *map(str, command)]
    output = subprocess.check_output(arguments, env=os.environ | SINGLE_THREAD_ENV)
    return tuple(map(float, output.split()))


def measure_replay(path, *arguments):
    return measure_process("-m", "ocsvm_monitor", "replay", path, *arguments)


def record_solves(path):
    """Returns (rows, features, ν) of each solve per fit, and the number of learning rows."""
    fits = []

    def record_fit(request):
        fits.append([])
        return run_fit(request)

    def record_solve(features, gamma, nu, *rest):
        fits[-1].append((*features.shape, nu))
        return fit_rbf(features, gamma, nu, *rest)

    with (
        patch.object(dispatcher, "run_fit", record_fit),
        patch.object(one_class_svm, "fit_rbf", record_solve),
    ):
        learning_rows = int((replay_scores(path)["state"] == "learning").sum())
    return [solves for solves in fits if solves], learning_rows


def run_peer(path, plan_path, scores_path):
    """The same job in pandas and scikit-learn: read, refit, score, and write the same columns."""
    fits, learning_rows = json.loads(Path(plan_path).read_text())
    table = pd.read_csv(path, parse_dates=["time"], index_col="time")
    z = (table - table[:learning_rows].mean()) / table[:learning_rows].std()
    spread = z.diff().abs().fillna(0).ewm(alpha=0.2).mean()
    features = np.hstack([z.ewm(alpha=0.2).mean(), spread])
    score, severity = np.full((2, len(table)), np.nan)
    edges = np.linspace(learning_rows, len(table), len(fits) + 1).astype(int)
    for solves, start, end in zip(fits, edges, edges[1:], strict=False):
        for row_count, width, nu in solves:
            baseline = features[np.linspace(0, start - 1, row_count).astype(int), :width]
            model = OneClassSVM(nu=nu, tol=1e-2).fit(baseline)
        severity[start:end] = -model.decision_function(features[start:end, :width])
        training_scores = np.sort(-model.decision_function(baseline))
        score[start:end] = np.searchsorted(training_scores, severity[start:end]) / len(
            training_scores
        )
    alarm = severity > 0
    columns = {
        "asset": Path(path).stem,
        "state": np.where(np.isnan(severity), "learning", "watching"),
        "score": score.astype(np.float32),
        "severity": severity.astype(np.float32),
        "alarm": alarm.astype(int),
        "kinds": np.where(alarm, "anomaly", ""),
        "top_signal": np.where(alarm, table.columns[z.abs().to_numpy().argmax(axis=1)], ""),
        "raised": np.where(np.diff(alarm.astype(int), prepend=0) == 1, "anomaly", ""),
    }
    pd.DataFrame(columns, table.index).to_csv(scores_path)


def run_month_benchmark(options):
    """A month at 1 Hz, beside pandas and scikit-learn with the same solves."""
    directory, scale = options.directory, options.scale
    path, plan_path, scores_path = (
        directory / "month.csv",
        directory / "plan.json",
        directory / "scores.csv",
    )
    write_history(path, reading_count := int(30 * DAY_SECONDS * scale))
    fits, learning_rows = record_solves(path)
    plan_path.write_text(json.dumps([fits, learning_rows]))
    print(
        f"{reading_count:,} rows x {SIGNAL_COUNT} signals, "
        f"{len(fits)} fits, {sum(map(len, fits))} solves"
    )
    product_cost = measure_replay(path, "--scores", scores_path)
    call = "import sys; from bench.replay import run_peer; run_peer(*sys.argv[1:])"
    peer_cost = measure_process("-c", call, path, plan_path, scores_path)
    for name, (seconds, memory) in {
        "ocsvm-monitor": product_cost,
        "pandas + scikit-learn": peer_cost,
    }.items():
        print(f"  {name:22} {seconds:6.1f} CPU s {memory:6.0f} MB")
    print(f"  {peer_cost[0] / product_cost[0]:.1f}x as fast; the target is 2x")


def run_long_file_benchmark(options):
    """Ten million rows."""
    directory, scale = options.directory, options.scale
    path = directory / "long.csv"
    write_history(path, reading_count := int(10_000_000 * scale))
    seconds, memory = measure_replay(
        path, "--scores", directory / "scores.csv", "--report", directory / "r.html"
    )
    print(
        f"{reading_count:,} rows, {path.stat().st_size / 1e6:.0f} MB of CSV, with scores and report"
    )
    print(f"  {seconds:.1f} CPU s, {memory:.0f} MB; the target is under 500 MB")


def run_report_benchmark(options):
    """Reports of few and many assets, opened in Chromium."""
    directory, fleet_size = options.directory, int(5000 * options.scale)
    cases = {
        "1 asset, a day at 1 Hz": (DAY_SECONDS, 1, 1, "2h"),
        "1 asset, a year at 10 s": (365 * DAY_SECONDS // 10, 10, 1, "3d"),
        "10 assets, a day at 10 s": (DAY_SECONDS // 10, 10, 10, "2h"),
        "10 assets, a year at 5 min": (365 * DAY_SECONDS // 300, 300, 10, "3d"),
        f"{fleet_size:,} assets, a day at 5 min": (DAY_SECONDS // 300, 300, fleet_size, "200"),
    }
    path, page_path = directory / "history.csv", directory / "report.html"
    print_heading("Data", "Replay with report, CPU s", "MB of memory", "MB of HTML", "Opens in, s")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, (reading_count, period_seconds, asset_count, learn) in cases.items():
            write_history(path, reading_count, period_seconds, asset_count)
            arguments = ("--learn", learn, "--frozen")
            seconds, memory = measure_replay(path, *arguments, "--report", page_path)
            page, start = browser.new_page(), time.perf_counter()
            page.goto(page_path.as_uri())
            page.wait_for_function("() => document.querySelector('canvas').chart.view")
            load_seconds, size = time.perf_counter() - start, page_path.stat().st_size / 1e6
            page.close()
            cells = (f"{value:.1f}" for value in (seconds, memory, size, load_seconds))
            print_row(name, *cells)


def parse_scale(text):
    if not float(text) >= MIN_SCALE:
        raise argparse.ArgumentTypeError(f"below {MIN_SCALE}, the month ends before learning does")
    return float(text)


def main():
    parser = create_parser(
        __doc__,
        month=run_month_benchmark,
        rows=run_long_file_benchmark,
        report=run_report_benchmark,
    )
    parser.add_argument(
        "--scale",
        type=parse_scale,
        default=1.0,
        help="size factor of the large inputs; at least 0.25",
    )
    os.environ.update(SINGLE_THREAD_ENV)
    with tempfile.TemporaryDirectory() as directory:
        parser.set_defaults(directory=Path(directory))
        run_parts(parser)


if __name__ == "__main__":
    main()
