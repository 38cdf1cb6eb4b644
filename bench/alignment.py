"""SKAB sent as objects and as one topic per signal: `python -m bench.alignment --data DIR`.

Each form is written as a capture and goes through `replay`, one asset per recording.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

LEARN_ROWS = 400
FORMS = {
    "objects": {"topic": "rig/{asset}", "time": "ts"},
    "topics with timestamps": {"topic": "rig/{asset}/{signal}", "value": "v", "time": "ts"},
    "bare topics": {"topic": "rig/{asset}/{signal}"},
    "bare topics, shuffled, 1% lost": {"topic": "rig/{asset}/{signal}"},
}


def read_recordings(directory):
    """Maps each asset to its rows of (time, values, is_fault)."""
    recordings = {}
    for path in sorted(directory.glob("skab/*/*.csv")):
        rows = recordings[f"{path.parent.name}-{path.stem}"] = []
        with path.open(newline="") as file:
            for row in csv.DictReader(file, delimiter=";"):
                time = datetime.fromisoformat(row.pop("datetime")).replace(tzinfo=UTC)
                is_fault = float(row.pop("anomaly")) == 1
                del row["changepoint"]
                rows.append((time, {key: float(value) for key, value in row.items()}, is_fault))
    if not recordings:
        raise SystemExit(f"{directory} contains no SKAB recordings")
    return recordings


def create_messages(form, asset, time, values, rng):
    if form == "objects":
        return [(f"rig/{asset}", {"ts": time.isoformat(), **values})]
    if form == "topics with timestamps":
        return [(f"rig/{asset}/{k}", {"v": v, "ts": time.isoformat()}) for k, v in values.items()]
    messages = [(f"rig/{asset}/{signal}", value) for signal, value in values.items()]
    if form == "bare topics":
        return messages
    return [message for message in rng.sample(messages, len(messages)) if rng.random() >= 0.01]


def write_capture(path, form, recordings):
    rng = random.Random(0)
    timeline = sorted(
        (t, asset, n) for asset, rows in recordings.items() for n, (t, *_) in enumerate(rows)
    )
    with path.open("w") as file:
        for time, asset, row_index in timeline:
            messages = create_messages(form, asset, time, recordings[asset][row_index][1], rng)
            for index, (topic, payload) in enumerate(messages):
                arrival = time + timedelta(milliseconds=2 * index)
                line = {"tst": arrival.isoformat(), "topic": topic, "payload": json.dumps(payload)}
                print(json.dumps(line), file=file)


def score_form(form, recordings):
    """Returns the F1 score and the false alarm rate over the rows after the first LEARN_ROWS."""
    with tempfile.TemporaryDirectory() as name:
        capture, config, scores = (Path(name) / f for f in ("skab.jsonl", "c.yaml", "scores.csv"))
        write_capture(capture, form, recordings)
        config.write_text(json.dumps({"groups": {"rig": FORMS[form]}}))
        command = [sys.executable, "-m", "ocsvm_monitor", "replay", capture, "--config", config]
        options = ["--learn", str(LEARN_ROWS), "--frozen", "--scores", scores]
        subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
        with scores.open(newline="") as file:
            alarm_rows = {
                (
                    row["asset"].rpartition("/")[2],
                    int(datetime.fromisoformat(row["time"]).timestamp()),
                )
                for row in csv.DictReader(file)
                if row["alarm"] == "1"
            }
    outcomes = [
        (is_fault, (asset, int(time.timestamp())) in alarm_rows)
        for asset, rows in recordings.items()
        for time, _, is_fault in rows[LEARN_ROWS:]
    ]
    true_positives, false_positives = outcomes.count((True, True)), outcomes.count((False, True))
    false_negatives, true_negatives = outcomes.count((True, False)), outcomes.count((False, False))
    return 2 * true_positives / (
        2 * true_positives + false_positives + false_negatives
    ), false_positives / (false_positives + true_negatives)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="the directory that contains skab/"
    )
    recordings = read_recordings(parser.parse_args().data)
    for form in FORMS:
        f1, false_alarm_rate = score_form(form, recordings)
        print(f"{form:32} F1 {f1:.3f}, false alarms {false_alarm_rate:.1%}")


if __name__ == "__main__":
    main()
