"""The detector family beside its peers: on ADBench tables, and on recordings through the engine.

    python -m bench.detectors --data DIR [tables] [recordings] [--only TEXT]... [--seed N]

DIR contains adbench/*.npz (Han et al.), and skab/ and tep/ as bench.recordings needs them.
"""

import argparse
import io
import json
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from threadpoolctl import threadpool_limits
lazy import isotree
lazy import torch
lazy from aderh import ADERH
lazy from pyod.models.deep_svdd import DeepSVDD
lazy from pyod.models.inne import INNE
lazy from sklearn.ensemble import IsolationForest
lazy from sklearn.svm import OneClassSVM

from bench import recordings
from ocsvm_monitor import DeepSvdd
from ocsvm_monitor.estimators import registry

MAX_BASELINE_ROWS = 5000
CONTAMINATION = 0.05
SINGLE_ROW_COUNT = 20  # per table, the rows that are timed one at a time

PLAIN_CONFIGS = {
    "OneClassSvm": {"model": "ocsvm"},
    "OneClassSvm, gamma auto": {"model": "ocsvm", "gamma": "auto"},
    "OneClassSvm, linear svdd": {"model": "ocsvm", "kernel": "linear", "objective": "svdd"},
    "OneClassSvm, nystroem": {"model": "ocsvm", "approximation": "nystroem"},
    "OneClassSvm, fourier": {"model": "ocsvm", "approximation": "fourier"},
    "Aderh": {"model": "aderh"},
}


# Each factory returns an unfitted model, and a scoring function that is higher for more normal
# rows.
def create_sklearn_svm(seed, row_count, column_count):
    model = OneClassSVM(nu=0.1)
    return model, model.decision_function


def create_isolation_forest(seed, row_count, column_count):
    model = IsolationForest(random_state=seed)
    return model, model.score_samples


def create_extended_isolation_forest(seed, row_count, column_count):
    model = isotree.IsolationForest(
        ndim=column_count,
        ntrees=100,
        sample_size=min(256, row_count),
        coefs="normal",
        missing_action="fail",
        random_seed=seed,
        nthreads=1,
    )
    return model, lambda rows: -model.predict(rows)


def create_inne(seed, row_count, column_count):
    model = INNE(random_state=seed)
    return model, lambda rows: -model.decision_function(rows)


def create_reference_aderh(seed, row_count, column_count):
    model = ADERH(random_state=seed)
    return model, model.score_samples


def create_pyod_deep_svdd(seed, row_count, column_count):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model = DeepSVDD(n_features=column_count, verbose=0, random_state=seed)
    return model, lambda rows: -model.decision_function(rows)


PEERS = {
    "scikit-learn OneClassSVM": (create_sklearn_svm, StandardScaler),
    "scikit-learn IsolationForest": (create_isolation_forest, StandardScaler),
    "isotree Extended Isolation Forest": (create_extended_isolation_forest, StandardScaler),
    "PyOD INNE": (create_inne, MinMaxScaler),
    "aderh package": (create_reference_aderh, MinMaxScaler),
    "PyOD DeepSVDD": (create_pyod_deep_svdd, StandardScaler),
}
DETECTOR_NAMES = [*PLAIN_CONFIGS, "DeepSvdd", *PEERS]


def create_model(name, baseline, seed):
    """Returns an unfitted model, its normality function, and the scaling of its input."""
    if name in PEERS:
        factory, scaler = PEERS[name]
        return *factory(seed, *baseline.shape), scaler().fit(baseline).transform
    if name in PLAIN_CONFIGS:
        options = {**PLAIN_CONFIGS[name], "seed": seed}
        model = registry.build_estimator(options.pop("model"), options)
    else:
        model = DeepSvdd(seed=seed)
    return model, model.raw_value, np.asarray


def time_call(function, *arguments):
    with redirect_stdout(io.StringIO()):
        start = time.process_time()
        result = function(*arguments)
        return result, time.process_time() - start


def split_table(path, is_contaminated, seed):
    """Returns the training rows, the test rows and the test labels."""
    table, rng = np.load(path), np.random.default_rng(seed)
    rows, labels = table["X"].astype(float), table["y"]
    normal, faulty = (rng.permutation(np.flatnonzero(labels == label)) for label in (0, 1))
    row_count = min(len(normal) // 2, MAX_BASELINE_ROWS)
    outlier_count = (
        min(round(row_count * CONTAMINATION), len(faulty) // 2) if is_contaminated else 0
    )
    if is_contaminated:
        row_count = round(outlier_count / CONTAMINATION)
    training_indices = rng.permutation(
        np.concatenate([normal[: row_count - outlier_count], faulty[:outlier_count]])
    )
    return (
        rows[training_indices],
        np.delete(rows, training_indices, axis=0),
        np.delete(labels, training_indices),
    )


def measure_detector(name, path, is_contaminated, seed):
    baseline, rows, labels = split_table(path, is_contaminated, seed)
    model, normality, scale = create_model(name, baseline, seed)
    rows = scale(rows)
    _, fit_seconds = time_call(model.fit, scale(baseline))
    values, batch_seconds = time_call(normality, rows)
    single_values, single_seconds = time_call(
        lambda: [normality(row[None])[0] for row in rows[:SINGLE_ROW_COUNT]]
    )
    if name not in PEERS:
        np.testing.assert_allclose(single_values, values[:SINGLE_ROW_COUNT], rtol=1e-9, atol=1e-9)
    quality = roc_auc_score(labels, -values), average_precision_score(labels, -values)
    return (
        *quality,
        fit_seconds * 1e3,
        batch_seconds / len(rows) * 1e6,
        single_seconds / SINGLE_ROW_COUNT * 1e6,
    )


def compare_on_tables(arguments, names):
    paths = sorted((arguments.data / "adbench").glob("*.npz"))
    if not paths:
        raise SystemExit(f"no .npz tables in {arguments.data / 'adbench'}")
    print(
        "| Detector | ROC AUC | PR-AUC | ROC AUC, 5% | PR-AUC, 5% | Fit, ms "
        "| µs a row, batch | µs a row, alone |\n" + "|---" * 8 + "|"
    )
    for name in names:
        # resolves lazy imports before the timed runs
        measure_detector(name, min(paths, key=lambda path: path.stat().st_size), True, 0)
        clean, contaminated = (
            np.mean(
                [measure_detector(name, path, is_contaminated, arguments.seed) for path in paths],
                axis=0,
            )
            for is_contaminated in (False, True)
        )
        quality = " | ".join(f"{value:.3f}" for value in (*clean[:2], *contaminated[:2]))
        print(
            f"| {name} | {quality} | {clean[2]:,.1f} | {clean[3]:.2f} | {clean[4]:,.0f} |",
            flush=True,
        )


@dataclass
class DetectorAdapter:
    """Adapts a detector that the config cannot select to the engine's score and threshold."""

    name: str
    seed: int
    anomaly_threshold = 0.95

    def fit(self, rows):
        rows = np.asarray(rows, float)
        model, self.normality, self.scale = create_model(self.name, rows, self.seed)
        model.fit(self.scale(rows))
        self.sorted_scores = np.sort(self.normality(self.scale(rows)))
        return self

    def anomaly_score(self, rows):
        values = self.normality(self.scale(np.asarray(rows, float)))
        return 1 - self.sorted_scores.searchsorted(values, side="right") / len(self.sorted_scores)

    def to_bytes(self):
        return b"adapter"


def score_with_engine(data_directory, detector):
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "config.yaml")
        config.write_text(json.dumps({"groups": {"bench": {"detector": detector}}}))
        detect = recordings.create_product_detector(config)
        return recordings.score_skab(data_directory, detect), recordings.score_tep(
            data_directory, detect
        )


def compare_on_recordings(arguments, names):
    print("| Detector | SKAB F1 | SKAB false alarms | TEP detected | TEP false alarms |")
    print("|---" * 5 + "|")
    for name in ["method: fences", *names]:
        if name == "method: fences":
            skab, tep = score_with_engine(arguments.data, {"method": "fences"})
        elif name in PLAIN_CONFIGS:
            config = {"method": "plain", "seed": arguments.seed, **PLAIN_CONFIGS[name]}
            skab, tep = score_with_engine(arguments.data, config)
        else:
            adapter = DetectorAdapter(name, arguments.seed)
            with (
                mock.patch.object(registry, "build", return_value=adapter),
                mock.patch.object(registry, "from_bytes", return_value=adapter),
            ):
                skab, tep = score_with_engine(arguments.data, {"method": "plain"})
        print(
            f"| {name} | {skab['f1']:.2f} | {skab['false_alarms']:.0%} "
            f"| {tep['detected']:.0%} | {tep['false_alarms']:.1%} |",
            flush=True,
        )


def main():
    parts = {"tables": compare_on_tables, "recordings": compare_on_recordings}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="tables, recordings; default: both")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", action="append", help="detectors whose name contains this text")
    parser.add_argument("--skip", action="append", default=[], help="the opposite of --only")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    names = [
        name for name in DETECTOR_NAMES if any(text in name for text in arguments.only or [""])
    ]
    names = [name for name in names if not any(text in name for text in arguments.skip)]
    with threadpool_limits(1):
        for part in arguments.parts or parts:
            print(f"\n## {part}\n")
            parts[part](arguments, names)


if __name__ == "__main__":
    main()
