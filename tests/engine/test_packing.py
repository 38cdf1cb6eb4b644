"""Packed pending readings round-trip unchanged and use little memory."""

import tracemalloc

import numpy as np

from ocsvm_monitor.engine.training.pending_readings import PendingReadingQueue, create_records
from tests.engine.harness import LEARN_ROWS, EngineHarness


def test_pending_readings_keep_their_order_and_columns():
    rng, queue, expected = np.random.default_rng(0), PendingReadingQueue(), []
    for number, (signal_count, width) in enumerate([(3, 3), (3, 3), (3, 8), (3, 3), (5, 8)]):
        values, is_held = rng.normal(size=(2, width)), rng.random((2, width)) < number / 4
        time = 2.0 * number + np.arange(2)
        queue.append_records(
            create_records(time, -time, values, is_held if number else None), signal_count, width
        )
        expected += zip(
            time,
            values[:, :signal_count].tolist(),
            is_held[:, :signal_count].tolist(),
            -time,
            strict=True,
        )
    actual = []
    for time, values, is_held, tag in queue:
        actual += zip(time, values.tolist(), is_held.tolist(), tag, strict=True)
    assert actual == expected


def test_a_pending_reading_has_little_memory_overhead():
    harness = EngineHarness(inline_fits=False).feed_rows(LEARN_ROWS + 10)
    table = harness.generate_healthy(1000)
    tracemalloc.start()
    try:
        harness.feed_table(table, batch_size=1)
        allocated_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert allocated_bytes < 1000 * 200
    assert len(harness.run_fits().get_states()) == LEARN_ROWS + 1010
