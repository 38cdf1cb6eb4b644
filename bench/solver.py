"""OneClassSvm beside scikit-learn's OneClassSVM: the same rows, in one run, one thread each."""

import subprocess
import sys
import time
from functools import partial

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDOneClassSVM
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import OneClassSVM
from threadpoolctl import threadpool_limits

from bench.parts import create_parser, print_heading, run_parts
from ocsvm_monitor import OneClassSvm

FIT_TARGETS = {300: 1, 2_000: 2, 20_000: 15, 50_000: 30}  # the required speed-up by row count
COMPARISON_HEADINGS = "Ours, ms", "scikit-learn, ms", "Times faster", "Target"
NU_VALUES = (0.01, 0.1, 0.5)
TIMING_SECONDS = 0.3  # a call is repeated for this long, and the fastest run is reported
# scikit-learn's time grows with ν·rows². Beyond this, one fit takes most of a minute.
MAX_DEFAULT_WORK = 2.6e8

MEMORY_PROBE = """
import pathlib, re, numpy as np
from ocsvm_monitor import OneClassSvm
OneClassSvm(nu={nu}).fit(np.random.default_rng(0).normal(size=({rows}, 8)))
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def measure_cpu_seconds(function):
    times = []
    while sum(times) < TIMING_SECONDS:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def generate_independent(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


def generate_three_modes(row_count, column_count, seed=0):
    """Correlated signals of a machine with three operating points."""
    machine_rng, rng = np.random.default_rng(column_count), np.random.default_rng(seed)
    mixing, modes = (
        machine_rng.normal(size=(column_count, column_count)),
        machine_rng.normal(size=(3, column_count)) * 5,
    )
    return (
        rng.normal(size=(row_count, column_count)) @ mixing + modes[rng.integers(3, size=row_count)]
    )


def standardise_rows(rows):
    """Standardises outside the timing, so that scikit-learn's time excludes a scaler."""
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


def format_speed_up(ratio, target):
    return f"{ratio:.1f}x | {target}x {'met' if ratio >= target else 'MISSED'}"


def run_fit_benchmark(arguments):
    """`fit`. The error is that of the decision values, as a fraction of their range."""
    print_heading("Data", "Rows", "Columns", "ν", *COMPARISON_HEADINGS, "Error")
    for name, generate, column_counts in (
        ("independent", generate_independent, (8, 50)),
        ("three_modes", generate_three_modes, (8,)),
    ):
        for row_count, target in FIT_TARGETS.items():
            for column_count, nu in (
                (column_count, nu) for column_count in column_counts for nu in NU_VALUES
            ):
                if row_count not in arguments.rows or (
                    nu * row_count**2 > MAX_DEFAULT_WORK and not arguments.all
                ):
                    continue
                rows = standardise_rows(generate(row_count, column_count))
                estimator, peer = OneClassSvm(nu=nu), OneClassSVM(nu=nu)
                seconds, peer_seconds = (
                    measure_cpu_seconds(partial(model.fit, rows)) for model in (estimator, peer)
                )
                probes = np.vstack([rows[:300], rows[:300] * 2])
                # Its default tolerance is too loose for a reference when few rows are outside.
                if nu * row_count < 50:
                    peer = OneClassSVM(nu=nu, tol=1e-6).fit(rows)
                expected = peer.decision_function(probes) / (nu * row_count)
                error = np.abs(estimator.decision_function(probes) - expected).max() / np.ptp(
                    expected
                )
                print(
                    f"| {name} | {row_count:,} | {column_count} | {nu} | {seconds * 1e3:,.2f} "
                    f"| {peer_seconds * 1e3:,.2f} "
                    f"| {format_speed_up(peer_seconds / seconds, target)} | {error:.0e} |",
                    flush=True,
                )


def run_decision_benchmark(arguments):
    """`decision_function`, for one row and for many."""
    print_heading("Rows", "Columns", "Support vectors", *COMPARISON_HEADINGS)
    for column_count in (8, 50):
        baseline = standardise_rows(generate_independent(5_000, column_count))
        estimator, peer = OneClassSvm(nu=0.1).fit(baseline), OneClassSVM(nu=0.1).fit(baseline)
        for row_count, target in ((1, 5), (100_000, 20)):
            rows = generate_independent(row_count, column_count, seed=1)
            seconds, peer_seconds = (
                measure_cpu_seconds(partial(m.decision_function, rows)) for m in (estimator, peer)
            )
            print(
                f"| {row_count:,} | {column_count} | {len(estimator.coefficients)} "
                f"| {seconds * 1e3:,.3f} | {peer_seconds * 1e3:,.3f} "
                f"| {format_speed_up(peer_seconds / seconds, target)} |",
                flush=True,
            )


def run_memory_benchmark(arguments):
    """Peak memory of a process during a large fit."""
    print_heading("Rows x 8", "ν", "Peak of the whole process, MB")
    for nu in NU_VALUES:
        probe = [sys.executable, "-c", MEMORY_PROBE.format(nu=nu, rows=50_000)]
        print(f"| 50,000 | {nu} | {int(subprocess.check_output(probe)) / 1024:.0f} |")


def run_approximation_benchmark(arguments):
    """The approximate kernels, on up to a million rows."""
    print_heading("Rows x 8", "Detector", "Fit, s", "ROC AUC")
    for row_count in (100_000, 1_000_000):
        rows = standardise_rows(generate_three_modes(row_count + 10_000, 8))
        baseline, test_rows = rows[:row_count], rows[row_count:].copy()
        is_faulty = np.arange(len(test_rows)) % 10 == 0
        test_rows[is_faulty] += generate_independent(is_faulty.sum(), 8, seed=2)
        models = {
            "nystroem": OneClassSvm(approximation="nystroem"),
            "fourier": OneClassSvm(approximation="fourier"),
            "scikit-learn Nystroem + SGDOneClassSVM": make_pipeline(
                Nystroem(gamma=1 / 8, random_state=0), SGDOneClassSVM(nu=0.1, random_state=0)
            ),
        }
        for name, model in models.items():
            seconds = measure_cpu_seconds(partial(model.fit, baseline))
            auc = roc_auc_score(is_faulty, -model.decision_function(test_rows))
            print(f"| {row_count:,} | {name} | {seconds:.2f} | {auc:.4f} |", flush=True)


def main():
    parser = create_parser(
        __doc__,
        fit=run_fit_benchmark,
        decide=run_decision_benchmark,
        memory=run_memory_benchmark,
        approximate=run_approximation_benchmark,
    )
    sizes = list(FIT_TARGETS)
    parser.add_argument(
        "--rows", type=int, nargs="+", choices=sizes, default=sizes, help="for `fit`"
    )
    parser.add_argument("--all", action="store_true", help="also ν 0.5 at 50,000 rows: minutes")
    with threadpool_limits(1):
        run_parts(parser)


if __name__ == "__main__":
    main()
