"""Recognition, and bounded memory, without an engine."""

import tracemalloc
from weakref import WeakSet

import numpy as np
import pytest

from ocsvm_monitor.alignment.cycles.boundary import Boundary
from ocsvm_monitor.alignment.cycles.features import CycleModel
from ocsvm_monitor.alignment.cycles.recognition import CycleRecognizer
from ocsvm_monitor.alignment.cycles.segmenter import CycleSegmenter
from ocsvm_monitor.alignment.cycles.windows import WindowAggregator
from ocsvm_monitor.demo.machines import MACHINES
from ocsvm_monitor.demo.moulding import MouldingMachine
from ocsvm_monitor.demo.simulator import Simulation


def recognize_rows(rows):
    signals = tuple(f"signal_{index}" for index in range(rows.shape[1] - 1))
    recognizer = CycleRecognizer(signals, [True] * len(signals), WeakSet())
    with np.errstate(all="ignore"):
        return next(filter(None, map(recognizer.add_row, rows.tolist())), None)


@pytest.mark.parametrize("kind", MACHINES)
def test_a_continuous_machine_has_no_cycle(kind):
    chunks = Simulation(kind, 10, 0).generate_chunks(86400)
    assert not recognize_rows(
        np.vstack([np.column_stack((one.time, one.values)) for one in chunks])
    )


@pytest.mark.parametrize("period", [40, 86400])
def test_an_oscillation_or_a_daily_rhythm_is_no_cycle(period):
    time = np.arange(3000) * period / 40
    phase = time / period
    shape = np.sin(2 * np.pi * phase) if period == 40 else (phase % 1) ** 4
    noise = np.random.default_rng(0).normal(0, 0.01, (len(time), 2))
    assert not recognize_rows(np.column_stack((time, shape[:, None] + noise)))


@pytest.mark.parametrize(("interval", "idle_seconds"), [(0.05, 0), (1, 30_000)])
def test_a_cycle_is_recognised_at_a_high_rate_and_after_an_idle_start(interval, idle_seconds):
    machine = MouldingMachine(interval)
    shots = [machine.run_shot(pause=idle_seconds)]
    shots += [machine.run_shot() for _ in range(600 if idle_seconds else 30)]
    model = recognize_rows(np.vstack(shots))
    assert model.boundary == Boundary("signal_0")
    assert model.rows_per_cycle == pytest.approx(28 / interval, rel=0.05)


@pytest.mark.parametrize("has_windows", [False, True])
def test_a_long_cycle_or_window_takes_bounded_memory_and_keeps_its_peak(has_windows):
    signals, row_count = ("count", "force"), 100_000
    consumer = CycleSegmenter(CycleModel(Boundary("count"), signals), signals, None)
    if has_windows:
        consumer = WindowAggregator(signals, [True, True], 100.0, ["max"])
    consumer.add_row([-1.0, 0.0, 1.0])
    tracemalloc.start()
    for index in range(row_count):
        consumer.add_row([index / 1000, 1.0, 50.0 if index == 7 else 1.0])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    reading = consumer.add_row([100.0, 2.0, 1.0])
    assert peak_bytes < row_count * 3 * 8 / 2
    assert reading.values[reading.signals.index("force.max")] == 50
