"""Fault classification on the Tennessee Eastman process and on the simulator's machines.

    python -m bench.naming [--data DIR] [--machine NAME]... [--cost]

Readings go through the engine and the fault classification service, and are labelled as by
`name-fault`. Each fault is labelled once, on one asset, and must then be classified on another.
"""

import argparse
import copy
import itertools
import os
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from bench import plant
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.demo.machines import MACHINES
from ocsvm_monitor.demo.simulator import Fault
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import Alarm
from ocsvm_monitor.fault_classification import commands
from ocsvm_monitor.fault_classification.episodes import MAX_WINDOWS, UNKNOWN_FAULT, Episode
from ocsvm_monitor.fault_classification.features import FEATURE_COUNT
from ocsvm_monitor.fault_classification.job import TrainingRequest, run_training
from ocsvm_monitor.fault_classification.labels import MAX_FAULTS, MAX_LABELS_PER_FAULT
from ocsvm_monitor.fault_classification.service import FaultClassificationService
from ocsvm_monitor.ingest.samples import Readings

TEP_UNDETECTABLE_FAULTS = (3, 9, 15)
TEP_PERIOD_SECONDS = 180.0
BATCH_SIZE = 20
PERIOD_SECONDS, FAULT_READINGS = 60.0, 240
LABELLED_SIZE, OTHER_SIZES = 15, (10, 30)


def collect_outputs(engine, asset, signals, timestamps, values):
    """Feeds the readings in batches. Returns the outputs, with the asset renamed to `asset`."""
    outputs = []
    for first in range(0, len(timestamps), BATCH_SIZE):
        part = slice(first, first + BATCH_SIZE)
        index = np.zeros(len(timestamps[part]), np.intp)
        readings = Readings("plant", signals, ["machine"], index, timestamps[part], values[part])
        engine.feed_readings(
            [readings], Timestamp(timestamps[part][-1], timestamps[part][-1] - plant.EPOCH)
        )
        output = engine.take_output()
        output.alarms = [replace(event, asset=asset) for event in output.alarms]
        output.scores = [replace(one, names=[f"plant/{asset}"]) for one in output.scores]
        output.cause_updates = {
            (f"plant/{asset}", kind): alarm for (_, kind), alarm in output.cause_updates.items()
        }
        outputs.append(output)
    return outputs


def train_service(runs):
    """Returns a service trained on one label for each run that raised an alarm."""
    service = FaultClassificationService()
    for fault, run in runs.items():
        if raised := [event for output in run for event in service.observe(output)]:
            commands.add_label(service, f"plant/{raised[0].asset}", fault, 1)
    request = service.take_training_request(0)
    result = run_training(request)
    assert not result.error_message, result.error_message
    service.apply_training_result(request, result, 0)
    return service


def collect_predictions(service, run):
    """The prediction after each batch, if any, for the alarm that `name-fault` would select."""
    service, predictions, name = copy.deepcopy(service), [], None
    for output in run:
        for event in service.observe(output):
            name = f"plant/{event.asset}"
        service.classify_pending()
        if name and (prediction := commands.list_alarms(service, name)[0][0].prediction):
            predictions.append(prediction.fault)
    return predictions


def evaluate_cases(labelled, cases):
    """For each (fault, run) that alarms, the predictions with and without its fault's label."""
    service = train_service(labelled)
    known = {label.fault for label in service.groups["plant"].label_store.labels}
    held_out_services = {
        f: train_service({k: run for k, run in labelled.items() if k != f}) for f in known
    }
    return [
        (fault, predictions, collect_predictions(held_out_services[fault], run))
        for fault, run in cases
        if fault in known and (predictions := collect_predictions(service, run))
    ]


def compute_accuracy(results):
    """Accuracy by each alarm's last prediction, and averaged over all its predictions."""
    return {
        "cases": len(results),
        "right": sum(predictions[-1] == fault for fault, predictions, _ in results),
        "wrong": sum(
            predictions[-1] not in (fault, UNKNOWN_FAULT) for fault, predictions, _ in results
        ),
        "unknown when left out": sum(held_out[-1] == UNKNOWN_FAULT for _, _, held_out in results),
        "time right": np.mean(
            [predictions.count(f) / len(predictions) for f, predictions, _ in results]
        ),
        "time unknown": np.mean(
            [held_out.count(UNKNOWN_FAULT) / len(held_out) for _, _, held_out in results]
        ),
    }


def evaluate_tep(data_directory):
    directory, signals = Path(data_directory, "tep"), tuple(f"x{j}" for j in range(52))
    group = {"baseline": {"learn": 500, "refit_every": "never"}}
    engine = Engine(Settings.model_validate({"groups": {"plant": group}}), inline_fits=True)
    timestamps = plant.EPOCH + TEP_PERIOD_SECONDS * np.arange(2000)
    collect_outputs(engine, "", signals, timestamps[:500], np.loadtxt(directory / "d00.dat").T)

    def run_file(stem):
        values = np.loadtxt(directory / f"{stem}.dat")
        return collect_outputs(
            copy.deepcopy(engine), stem, signals, timestamps[500:][: len(values)], values
        )

    stems = sorted(path.stem for path in directory.glob("d??.dat"))
    faults = [stem for stem in stems if int(stem[1:]) not in (0, *TEP_UNDETECTABLE_FAULTS)]
    return evaluate_cases(
        {f: run_file(f) for f in faults}, [(f, run_file(f"{f}_te")) for f in faults]
    )


def evaluate_simulated_machine(machine, seed=0):
    """Steps, pairs of steps and a stuck sensor, classified at other sizes on sibling assets."""
    sensors = [sensor.name for sensor in plant.get_condition_sensors(machine)]
    faults = {f"{s} {sign:+}": [("step", s, sign)] for s in sensors for sign in (1, -1)}
    for one, other in itertools.pairwise(sensors):
        faults[f"{one} up, {other} down"] = [("step", one, 1), ("step", other, -1)]
    faults["stuck"] = [("stuck", "vibration" if "vibration" in sensors else sensors[1], 1)]

    def generate_runs(sibling, size):
        healthy = plant.PlantRun(machine, PERIOD_SECONDS, seed + sibling)
        healthy.finish_learning()
        for number, (fault, parts) in enumerate(faults.items()):
            fork = copy.deepcopy(healthy)
            simulation, start = fork.simulation, fork.simulation.time
            simulation.faults += [Fault(kind, s, start, size * sign) for kind, s, sign in parts]
            asset, signals, run = f"{sibling}-{number}", simulation.machine.signals, []
            for chunk in simulation.generate_chunks(start + FAULT_READINGS * PERIOD_SECONDS):
                run += collect_outputs(
                    fork.engine, asset, signals, plant.EPOCH + chunk.time, chunk.values
                )
            yield fault, run

    cases = [case for n, size in enumerate(OTHER_SIZES, 1) for case in generate_runs(n, size)]
    return evaluate_cases(dict(generate_runs(0, LABELLED_SIZE)), cases)


def measure_scoring_cost(asset_count=1000, iteration_count=100):
    """Prints CPU per reading of the engine and the service, by the number of assets in alarm."""
    rng, signals = np.random.default_rng(0), tuple("abcdefgh")
    group = {"baseline": {"learn": 300, "refit_every": "never"}}
    engine = Engine(Settings.model_validate({"groups": {"plant": group}}), inline_fits=True)
    timestamps = plant.EPOCH + np.arange(400.0)
    collect_outputs(engine, "", signals, timestamps, rng.normal(size=(400, 8)))
    runs = {
        signal: collect_outputs(
            copy.deepcopy(engine),
            signal,
            signals,
            timestamps + 400,
            rng.normal(20 * offset, 1, (400, 8)),
        )
        for signal, offset in zip(signals, np.eye(8), strict=True)
    }
    service, model = train_service(runs), engine.export_model("plant/machine")
    asset_names, clock = [str(n) for n in range(asset_count)], itertools.count(timestamps[-1] + 1)
    for asset in asset_names:
        engine.import_model(f"plant/{asset}", model, Timestamp(timestamps[-1], 400))
    for alarm_count in (0, asset_count // 100, asset_count):
        cpu_seconds, max_seconds = Counter(), 0.0
        for now in itertools.islice(clock, iteration_count):
            values = rng.normal(size=(asset_count, 8))
            values[:alarm_count, 0] += 20
            batch = Readings(
                "plant",
                signals,
                asset_names,
                np.arange(asset_count),
                np.full(asset_count, now),
                values,
            )
            started = time.process_time()
            engine.feed_readings([batch], Timestamp(now, now - plant.EPOCH))
            output, scored = engine.take_output(), time.process_time()
            service.observe(output)
            service.classify_pending()
            service_seconds = time.process_time() - scored
            cpu_seconds.update(engine=scored - started, naming=service_seconds)
            max_seconds = max(max_seconds, service_seconds)
        per_reading = {
            component: f"{seconds / iteration_count / asset_count * 1e6:.2f} µs"
            for component, seconds in cpu_seconds.items()
        }
        print(
            f"{alarm_count} of {asset_count} in alarm: {per_reading}, "
            f"longest iteration {max_seconds * 1e3:.1f} ms"
        )


def measure_training_cost(signal_count=52):
    """Prints the training and prediction time of a group with the maximum number of labels."""
    rng, columns = np.random.default_rng(0), tuple(map(str, range(signal_count)))
    shape = MAX_WINDOWS, signal_count, FEATURE_COUNT
    examples = [
        (str(n), Episode(Alarm("anomaly", 0, ()), columns, rng.normal(mean, 0.3, shape)))
        for n, mean in enumerate(rng.normal(size=(MAX_FAULTS, *shape[1:])))
        for _ in range(MAX_LABELS_PER_FAULT)
    ]
    started = time.process_time()
    classifier = run_training(TrainingRequest("plant", 1, examples)).classifier
    trained = time.process_time()
    for _, episode in examples:
        classifier.predict(episode)
    prediction_seconds = (time.process_time() - trained) / len(examples)
    print(
        f"{len(examples)} labels: {trained - started:.1f} s to train, "
        f"{prediction_seconds * 1e3:.1f} ms a name"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--machine", choices=[*MACHINES, "none"], action="append")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cost", action="store_true")
    options = parser.parse_args()
    sets = {"TEP": lambda: evaluate_tep(options.data)} if options.data else {}
    for machine in MACHINES:
        if machine in (options.machine or MACHINES):
            sets[machine] = lambda machine=machine: evaluate_simulated_machine(
                machine, options.seed
            )
    for title, evaluate in sets.items():
        results = evaluate()
        print(
            title,
            ", ".join(f"{key} {value:.3g}" for key, value in compute_accuracy(results).items()),
        )
        for fault, predictions, held_out in results:
            if predictions[-1] != fault or held_out[-1] != UNKNOWN_FAULT:
                print(f"    {fault}: named {predictions[-1]}; left out, {held_out[-1]}", flush=True)
    if options.cost:
        measure_scoring_cost()
        measure_training_cost()


if __name__ == "__main__":
    main()
