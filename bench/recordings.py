"""Detection on public recordings, through `replay` on default settings, with peers beside it.

    python -m bench.recordings --data DIR [--no-peers] [--config FILE] [--only SET]...

DIR contains skab/ (Katser and Kozitsin), tep/ (Braatz group) and nab/ (Numenta), laid out as
docs/replay.md says. Each scoring function takes a detector, so that all are evaluated identically.
The default is the product; `create_product_detector(config)` is the product with a config.
Exits with 1 if the product misses a target.
"""

import argparse
import io
import os
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pandas as pd
lazy from river.anomaly import HalfSpaceTrees
lazy from sklearn.decomposition import PCA
lazy from sklearn.ensemble import IsolationForest
lazy from sklearn.svm import OneClassSVM

from bench.parts import Target, check_targets, print_heading, print_row
from ocsvm_monitor.cli.main import program
from ocsvm_monitor.engine.views import KINDS

SKAB_LEARN_ROWS, HEALTHY_LEARN_ROWS, TEP_LEARN_ROWS = 400, 2000, 500
SKAB_ARGUMENTS = ("--learn", str(SKAB_LEARN_ROWS), "--label", "anomaly", "--ignore", "changepoint")
TEP_FAULT_START_ROW = 160
NAB_PEER_LEARN_ROWS = 864  # three days; a peer has no default learning period
NAB_WINDOWS = (
    ("2013-12-10 06:25", "2013-12-12 05:35"),
    ("2013-12-15 17:50", "2013-12-17 17:00"),
    ("2014-01-27 14:20", "2014-01-29 13:30"),
    ("2014-02-07 14:55", "2014-02-09 14:05"),
)
PEER_QUANTILE = 0.99
MODEL_KINDS = ("anomaly", "drift")


@dataclass(frozen=True)
class Recording:
    path: Path
    arguments: tuple[str, ...]
    """For `replay`."""
    values: np.ndarray
    """For a peer, which is trained on the first `learn_rows` rows."""
    learn_rows: int
    kinds: tuple[str, ...] = KINDS
    """The kinds of alarm that count."""


class Alarms(NamedTuple):
    """Masks with one entry per row of a recording."""

    active: np.ndarray
    raised: np.ndarray
    """An alarm is raised or escalated at this row."""

    @classmethod
    def from_active(cls, active):
        return cls(active, np.diff(active.astype(np.int8), prepend=0) == 1)

    @classmethod
    def from_scores(cls, scores, kinds, row_count):
        if len(scores) != row_count:
            raise RuntimeError(f"{len(scores)} scores for {row_count} rows")
        columns = (scores[name].fillna("") for name in ("kinds", "raised"))
        return cls(*(column.str.contains("|".join(kinds)).to_numpy(bool) for column in columns))

    def count_detected(self, intervals):
        """An alarm that was active before an interval counts only if it escalates within it."""
        return sum(bool(self.raised[start:end].any()) for start, end in intervals)


type Detector = Callable[[Recording], Alarms]


def find_intervals(mask):
    """The start and the exclusive end of each run of True."""
    return np.flatnonzero(np.diff(mask.astype(np.int8), prepend=0, append=0)).reshape(-1, 2)


def replay_scores(path, *arguments, config=None):
    """The scores file of `ocsvm-monitor replay`."""
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(io.StringIO()):
        scores_path = Path(directory, "scores.csv")
        config_arguments = ("--config", str(config)) if config else ()
        command = ["replay", str(path), *arguments, *config_arguments, "--scores", str(scores_path)]
        program.main(command, standalone_mode=False)
        return pd.read_csv(scores_path, dtype={"kinds": str, "top_signal": str, "raised": str})


def create_product_detector(config=None) -> Detector:
    """`config` is the path of a config with one group, which needs no topic."""

    def detect(recording):
        scores = replay_scores(recording.path, *recording.arguments, config=config)
        return Alarms.from_scores(scores, recording.kinds, len(recording.values))

    return detect


PRODUCT_DETECTOR = create_product_detector()


def get_skab_values(table):
    return table.drop(columns=["datetime", "anomaly", "changepoint"]).to_numpy()


def score_skab(data_directory, detect=PRODUCT_DETECTOR):
    """F1 per row and the fraction of healthy rows in alarm, pooled after each file's first 400."""
    arguments = (*SKAB_ARGUMENTS, "--frozen")
    alarms, labels = [], []
    for path in sorted(Path(data_directory, "skab").glob("*/*.csv")):
        table = pd.read_csv(path, sep=";")
        if "anomaly" in table:
            recording = Recording(path, arguments, get_skab_values(table), SKAB_LEARN_ROWS)
            alarms.append(detect(recording).active[SKAB_LEARN_ROWS:])
            labels.append(table["anomaly"].to_numpy()[SKAB_LEARN_ROWS:] == 1)
    alarm, label = np.concatenate(alarms), np.concatenate(labels)
    return {
        "f1": float(2 * (alarm & label).sum() / (alarm.sum() + label.sum())),
        "false_alarms": float(alarm[~label].mean()),
    }


def score_skab_joined(data_directory, detect=PRODUCT_DETECTOR):
    """The `valve1` files as one recording with refits: faults found, and healthy rows in alarm."""
    paths = sorted(
        Path(data_directory, "skab", "valve1").glob("*.csv"), key=lambda path: int(path.stem)
    )
    table = pd.concat(pd.read_csv(path, sep=";") for path in paths)
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "valve1.csv"), index=False)
        values = get_skab_values(table)
        alarms = detect(Recording(path, SKAB_ARGUMENTS, values, SKAB_LEARN_ROWS, MODEL_KINDS))
    is_fault = table["anomaly"].to_numpy() == 1
    return {
        "found": alarms.count_detected(find_intervals(is_fault)),
        "false_alarms": float(alarms.active[SKAB_LEARN_ROWS:][~is_fault[SKAB_LEARN_ROWS:]].mean()),
    }


def score_skab_healthy(data_directory, detect=PRODUCT_DETECTOR):
    """The fraction of rows in alarm after the first 2,000, with default refits."""
    path = Path(data_directory, "skab", "anomaly-free.csv")
    values = pd.read_csv(path, sep=";").drop(columns="datetime").to_numpy()
    alarms = detect(
        Recording(path, ("--learn", str(HEALTHY_LEARN_ROWS)), values, HEALTHY_LEARN_ROWS)
    )
    return {"in_alarm": float(alarms.active[HEALTHY_LEARN_ROWS:].mean())}


def score_tep(data_directory, detect=PRODUCT_DETECTOR):
    """Fault rows in alarm, averaged over faults, and the healthy run's rows in alarm."""
    healthy, alarm_fractions = np.loadtxt(Path(data_directory, "tep", "d00.dat")).T, {}
    with tempfile.TemporaryDirectory() as directory:
        for run in sorted(Path(data_directory, "tep").glob("d??_te.dat")):
            values, path = np.vstack([healthy, np.loadtxt(run)]), Path(directory, "tep.csv")
            pd.DataFrame(values).add_prefix("x").to_csv(path, index=False)
            arguments = ("--learn", str(TEP_LEARN_ROWS), "--frozen")
            alarm = detect(Recording(path, arguments, values, TEP_LEARN_ROWS)).active[
                TEP_LEARN_ROWS:
            ]
            fault = int(run.name[1:3])
            alarm_fractions[fault] = float(alarm[TEP_FAULT_START_ROW if fault else 0 :].mean())
    false_alarms = alarm_fractions.pop(0)
    detected = float(np.mean(list(alarm_fractions.values())))
    return {"detected": detected, "false_alarms": false_alarms, "by_fault": alarm_fractions}


def score_nab(data_directory, detect=PRODUCT_DETECTOR):
    """Windows with an alarm, alarms outside all windows, and the fraction of rows in alarm."""
    path = Path(data_directory, "nab", "machine_temperature_system_failure.csv")
    table = pd.read_csv(path, parse_dates=["timestamp"])
    alarm = detect(Recording(path, (), table[["value"]].to_numpy(), NAB_PEER_LEARN_ROWS)).active
    is_in_window = np.array([table["timestamp"].between(*window) for window in NAB_WINDOWS])
    episode = np.cumsum(Alarms.from_active(alarm).raised)
    true_episodes = set(episode[alarm & is_in_window.any(axis=0)])
    return {
        "windows": int((is_in_window & alarm).any(axis=1).sum()),
        "false_alarms": int(episode.max()) - len(true_episodes),
        "in_alarm": float(alarm.mean()),
    }


def _create_peer(flag_rows) -> Detector:
    """Standardises on the learning rows, fits on them once, and flags each later row."""

    def detect(recording):
        baseline = recording.values[: recording.learn_rows]
        scale = np.where(baseline.std(axis=0) > 0, baseline.std(axis=0), 1)
        rows = (recording.values - baseline.mean(axis=0)) / scale
        flags = flag_rows(rows[: recording.learn_rows], rows[recording.learn_rows :])
        return Alarms.from_active(np.concatenate([np.zeros(recording.learn_rows, bool), flags]))

    return detect


def _exceeds_quantile(statistic, baseline, rows):
    return statistic(rows) > np.quantile(statistic(baseline), PEER_QUANTILE)


def _flag_with_one_class_svm(baseline, rows):
    return OneClassSVM(nu=1 - PEER_QUANTILE).fit(baseline).predict(rows) < 0


def _flag_with_isolation_forest(baseline, rows):
    forest = IsolationForest(contamination=1 - PEER_QUANTILE, random_state=0)
    return forest.fit(baseline).predict(rows) < 0


def _flag_with_pca(baseline, rows):
    pca = PCA(0.9).fit(baseline)

    def compute_t_squared(x):
        return (pca.transform(x) ** 2 / pca.explained_variance_).sum(axis=1)

    def compute_q(x):
        # With every component kept there is no residual, only rounding.
        return ((x - pca.inverse_transform(pca.transform(x))) ** 2).sum(axis=1).round(12)

    return _exceeds_quantile(compute_t_squared, baseline, rows) | _exceeds_quantile(
        compute_q, baseline, rows
    )


def _flag_with_half_space_trees(baseline, rows):
    limits = dict(enumerate(zip(baseline.min(axis=0), baseline.max(axis=0), strict=True)))
    trees = HalfSpaceTrees(window_size=len(baseline), limits=limits, seed=0)
    for row in baseline:
        trees.learn_one(dict(enumerate(row)))

    def score_rows(x):
        return np.array([trees.score_one(dict(enumerate(row))) for row in x])

    return _exceeds_quantile(score_rows, baseline, rows)


PEERS = {
    "scikit-learn OneClassSVM": _create_peer(_flag_with_one_class_svm),
    "IsolationForest": _create_peer(_flag_with_isolation_forest),
    "PCA, T² and Q": _create_peer(_flag_with_pca),
    "river HalfSpaceTrees": _create_peer(_flag_with_half_space_trees),
    "Always alarm": _create_peer(lambda _, rows: np.ones(len(rows), bool)),
}

# Per set: the function that scores it, and its figures.
SETS = {
    "skab": (
        score_skab,
        [
            Target("SKAB F1", "f1", ".3f", minimum=0.82),
            Target("SKAB false", "false_alarms", ".1%", maximum=0.14),
        ],
    ),
    "joined": (
        score_skab_joined,
        [
            Target("Joined found", "found", "d", minimum=12),
            Target("Joined false", "false_alarms", ".1%"),
        ],
    ),
    "healthy": (score_skab_healthy, [Target("Healthy in alarm", "in_alarm", ".1%", maximum=0)]),
    "tep": (
        score_tep,
        [
            Target("TEP detected", "detected", ".1%", minimum=0.68),
            Target("TEP false", "false_alarms", ".1%", maximum=0.005),
        ],
    ),
    "nab": (
        score_nab,
        [
            Target("NAB windows", "windows", "d", minimum=3),
            Target("NAB false", "false_alarms", "d", maximum=3),
            Target("NAB in alarm", "in_alarm", ".1%", maximum=0.15),
        ],
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--config", type=Path, help="instead of the default settings")
    parser.add_argument("--only", choices=SETS, action="append")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    sets = [SETS[name] for name in options.only or SETS]
    detectors = {
        "ocsvm-monitor": create_product_detector(options.config),
        **({} if options.no_peers else PEERS),
    }
    print_heading("Detector", *(target.heading for _, targets in sets for target in targets))
    results = {}
    for name, detect in detectors.items():
        results[name] = [
            (target, result)
            for score_set, targets in sets
            for result in [score_set(options.data, detect)]
            for target in targets
        ]
        print_row(name, *(target.format_value(result) for target, result in results[name]))
    check_targets(results["ocsvm-monitor"])


if __name__ == "__main__":
    main()
