"""The field recordings: loading, fault injection, and how alarms on them are counted."""

import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from bench.recordings import MODEL_KINDS, Alarms, find_intervals, replay_scores

HOUR_SECONDS, DAY_SECONDS = 3600, 86400
MONTH_SECONDS = 30 * DAY_SECONDS
WARM_UP_DAYS = 7  # excluded from the evaluation
EVENT_GRACE_ROWS = 3  # after an event's end, in which an alarm still detects it
SIGNIFICANT_DIGITS = 7  # of the recordings, and so of the injected values
INJECTION_PERIOD_DAYS = 10
FAULT_SHAPES = ("step", "noise", "ramp")
STEP_SIGMAS, NOISE_SIGMAS, RAMP_SIGMAS = 3, 2, 5


@dataclass(frozen=True)
class FieldRecording:
    name: str
    time: np.ndarray
    """datetime64."""
    signals: tuple[str, ...]
    values: np.ndarray
    label: np.ndarray
    """1 is a fault, 0 is healthy, and NaN is excluded from the evaluation."""

    def count_rows(self, seconds):
        """The number of rows in `seconds`, at the median sampling interval."""
        return int(seconds / np.median(np.diff(self.time) / np.timedelta64(1, "s")))

    def select_rows(self, rows):
        return replace(self, time=self.time[rows], values=self.values[rows], label=self.label[rows])

    @contextmanager
    def write_temporary_csv(self):
        """Yields the path of a file with the time and the signals, without the label."""
        table = pl.DataFrame(self.values, schema=self.signals, orient="row").fill_nan(None)
        table = table.select(
            pl.Series("time", self.time), pl.all().round_sig_figs(SIGNIFICANT_DIGITS)
        )
        with tempfile.TemporaryDirectory() as directory:
            table.write_csv(path := Path(directory, "asset.csv"))
            yield path


def find_recordings(data_directory):
    """Paths by name, the largest file first so that parallel workers finish together."""
    paths = sorted(
        Path(data_directory, "field").glob("*.csv*"), key=lambda path: -path.stat().st_size
    )
    if not paths:
        raise SystemExit(f"No recordings in {Path(data_directory, 'field')}")
    return {path.name.partition(".")[0]: path for path in paths}


def load_recording(path):
    table = pl.read_csv(path, infer_schema=False)
    signals = table.drop("time", "label").cast(pl.Float64)
    return FieldRecording(
        path.name.partition(".")[0],
        table["time"].str.to_datetime().to_numpy(),
        tuple(signals.columns),
        signals.to_numpy(),
        table["label"].cast(pl.Float64).to_numpy(),
    )


def inject_faults(recording, seed):
    """Returns a copy with one fault per period in one signal, and the faults' row intervals.

    Sizes are in standard deviations of the signal's preceding week.
    """
    rng, values, intervals = np.random.default_rng(seed), recording.values.copy(), []
    day_rows = recording.count_rows(DAY_SECONDS)
    period_rows, short_rows = INJECTION_PERIOD_DAYS * day_rows, max(24, day_rows // 4)
    for period_start in range(period_rows, len(values), period_rows):
        shape = FAULT_SHAPES[len(intervals) % len(FAULT_SHAPES)]
        start = period_start + int(rng.integers(2 * day_rows))
        end = start + (2 * day_rows if shape == "ramp" else short_rows)
        if end >= len(values):
            break
        week = values[start - 7 * day_rows : start]
        is_eligible = (
            (np.isfinite(week).mean(axis=0) > 0.8)
            & (np.isfinite(values[start:end]).mean(axis=0) > 0.9)
            & np.array([len(np.unique(column)) > 10 for column in week.T])
        )
        is_near_event = (recording.label[start - short_rows : end + short_rows] == 1).any()
        if is_near_event or not is_eligible.any():
            continue
        column = rng.choice(np.flatnonzero(is_eligible))
        scale = np.nanstd(week[:, column]) * rng.choice([-1, 1])
        offsets = {
            "step": STEP_SIGMAS,
            "noise": rng.normal(0, NOISE_SIGMAS, end - start),
            "ramp": np.linspace(0, RAMP_SIGMAS, end - start),
        }
        values[start:end, column] += scale * offsets[shape]
        intervals.append((start, end))
    return replace(recording, values=values), intervals


def replay_recording(recording):
    """Runs the `replay` command, in this process and with no options."""
    with recording.write_temporary_csv() as path:
        return Alarms.from_scores(replay_scores(path), MODEL_KINDS, len(recording.time))


def count_alarms(recording, clean, faulty, injected_intervals):
    """`clean` are the Alarms on the recording, and `faulty` those with the injected faults."""
    is_evaluated = recording.time >= recording.time[0] + np.timedelta64(WARM_UP_DAYS, "D")
    events = [
        (start, end) for start, end in find_intervals(recording.label == 1) if is_evaluated[start]
    ]
    is_healthy = is_evaluated & (recording.label == 0)
    recovery_rows = max(EVENT_GRACE_ROWS, recording.count_rows(HOUR_SECONDS))
    for start, end in events:
        is_healthy[start : end + recovery_rows] = False
    month_rows = recording.count_rows(MONTH_SECONDS)
    return {
        "months": is_healthy.sum() / month_rows,
        "months_in_alarm": (clean.active & is_healthy).sum() / month_rows,
        "false_alarms": int((clean.raised & is_healthy).sum()),
        "events": len(events),
        "events_detected": clean.count_detected(
            (start, end + EVENT_GRACE_ROWS) for start, end in events
        ),
        "injected": len(injected_intervals),
        "injected_detected": faulty.count_detected(injected_intervals),
    }


def score_with_injection(recording, seed):
    """The product's counts on one recording. With no seed, no faults are injected."""
    faulty, intervals = (recording, []) if seed is None else inject_faults(recording, seed)
    clean = replay_recording(recording)
    return count_alarms(
        recording, clean, replay_recording(faulty) if intervals else clean, intervals
    )


def score_recording(path, seed):
    return score_with_injection(load_recording(path), seed)


def compute_totals(counts):
    """The sum of several results of `count_alarms`, and the rates that follow from it."""
    totals = Counter()
    for recording_counts in counts:
        totals.update(recording_counts)

    def compute_ratio(numerator, denominator):
        return totals[numerator] / totals[denominator] if totals[denominator] else np.nan

    return dict(totals) | {
        "false_per_month": compute_ratio("false_alarms", "months"),
        "fraction_in_alarm": compute_ratio("months_in_alarm", "months"),
        "injected_detection_rate": compute_ratio("injected_detected", "injected"),
    }
