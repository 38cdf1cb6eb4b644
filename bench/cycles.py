"""Cyclic machines: detection on the hydraulic rig, and CPU time with and without cycles.

python -m bench.cycles --data DIR
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.demo.moulding import SIGNALS, MouldingMachine
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.ingest.samples import Readings

INTERVAL_SECONDS = 0.1
LEARN_SHOT_COUNT, TIMED_SHOT_COUNT = 100, 4


def score_hydraulic_rig(data_directory, *options):
    """The fractions of leaking and of healthy rows in alarm, and the top signals of the leaks."""
    path = Path(data_directory) / "cycles/hydraulic-rig.csv.gz"
    with tempfile.TemporaryDirectory() as directory:
        scores_path = Path(directory) / "scores.csv"
        command = ["replay", path, "--learn", "2h", "--label", "label", "--scores", scores_path]
        subprocess.run(
            [sys.executable, "-m", "ocsvm_monitor", *command, *options],
            check=True,
            capture_output=True,
        )
        scores = pl.read_csv(scores_path, infer_schema_length=None)
    labels = pl.read_csv(path, infer_schema_length=None)["label"]
    scores = scores.with_columns(labels).filter(pl.col("state") != "learning")
    leaking, healthy = scores.filter(label=1), scores.filter(label=0)
    return leaking["alarm"].mean(), healthy["alarm"].mean(), set(leaking["top_signal"].drop_nulls())


def measure_cpu(reading, machine_count, cooling_spread):
    """Microseconds of engine time per row after learning, in the daemon's batches of 0.2 s."""
    machine, rng, shots = MouldingMachine(INTERVAL_SECONDS), np.random.default_rng(0), []
    for _ in range(LEARN_SHOT_COUNT + TIMED_SHOT_COUNT):
        machine.cooling_seconds = 9 + cooling_spread * rng.uniform(-1, 1)
        shots.append(machine.run_shot())
    rows = np.vstack(shots)
    rows = np.hstack((rows, rng.normal(size=(len(rows), 3))))
    signals = (*SIGNALS, "oil", "water", "mould")
    group = {"reading": reading, "baseline": {"learn": "30min", "refit_every": "1d"}}
    settings = Settings.model_validate({"groups": {"presses": group}})
    names, now = [f"P-{index}" for index in range(machine_count)], Timestamp(0, 0)

    def create_block(assets, part):
        index = np.tile(np.arange(len(assets)), len(part))
        part = part.repeat(len(assets), axis=0)
        return Readings("presses", signals, assets, index, part[:, 0], part[:, 1:])

    engine = Engine(settings, inline_fits=True, defer_scoring=True)
    split = sum(map(len, shots[:LEARN_SHOT_COUNT]))
    engine.feed_readings([create_block(names[:1], rows[:split])], now)
    model = engine.export_model(f"presses/{names[0]}")
    for name in names[1:]:
        engine.import_model(f"presses/{name}", model, now)
    blocks = [create_block(names, rows[start : start + 2]) for start in range(split, len(rows), 2)]
    warm_up_count = len(blocks) // TIMED_SHOT_COUNT
    for block in blocks[:warm_up_count]:
        engine.feed_readings([block], now)
    start = time.process_time()
    for block in blocks[warm_up_count:]:
        engine.feed_readings([block], now)
        engine.take_output()
    seconds = time.process_time() - start
    assert all(status.state == "watching" for status in engine.get_statuses(now))
    return 1e6 * seconds / sum(len(block.time) for block in blocks[warm_up_count:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--machines", type=int, default=200)
    arguments = parser.parse_args()
    for options in ((), ("--ignore", "cycle")):
        leaking, healthy, signals = score_hydraulic_rig(arguments.data, *options)
        print(f"Rig {options}: {leaking:.1%} of leaking, {healthy:.1%} of healthy rows; {signals}")
    for label, spread in (("fixed", 0), ("varying", 5)):
        raw, cyclic = (
            measure_cpu(reading, arguments.machines, spread)
            for reading in ({"detect_cycles": False}, {})
        )
        print(f"Cycles of {label} length: {cyclic:.2f} µs a row, against {raw:.2f} without cycles")


if __name__ == "__main__":
    main()
