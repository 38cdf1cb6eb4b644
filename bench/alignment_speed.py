"""CPU time and memory of alignment alone: `python -m bench.alignment_speed`."""

import time
import tracemalloc
from collections.abc import Iterator

import numpy as np

from ocsvm_monitor.alignment.aligner import Aligner
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.ingest.samples import Samples

START_TIME = 1_800_000_000.0
WARM_UP_ROUNDS = 20


def generate_batches(
    asset_count, signal_count, row_count, round_count, *, is_topic_per_signal, has_timestamps
) -> Iterator[list[Samples]]:
    """Yields batches of `row_count` readings. Each asset publishes one reading a second."""
    rng = np.random.default_rng(0)
    signals = tuple(f"s{column}" for column in range(signal_count))
    parts = [(signal,) for signal in signals] if is_topic_per_signal else [signals]
    for first_row in range(0, asset_count * round_count, row_count):
        numbers = np.arange(first_row, first_row + row_count)
        asset_numbers, asset_index = np.unique(numbers % asset_count, return_inverse=True)
        names = [f"m{number}" for number in asset_numbers]
        arrival = START_TIME + numbers / asset_count
        timestamp = arrival if has_timestamps else np.full(row_count, np.nan)
        yield [
            Samples(
                "g",
                part,
                names,
                asset_index,
                timestamp,
                arrival,
                np.arange(row_count) * len(parts) + index,
                rng.normal(size=(row_count, len(part))),
            )
            for index, part in enumerate(parts)
        ]


def measure_aligner(
    asset_count,
    signal_count,
    row_count,
    round_count,
    *,
    is_topic_per_signal=False,
    has_timestamps=True,
):
    """Returns the aligner, and its CPU microseconds per message after WARM_UP_ROUNDS."""
    topic = "{asset}/{signal}" if is_topic_per_signal else "{asset}"
    limits = {"assets": asset_count}
    aligner = Aligner(
        Settings.model_validate({"limits": limits, "groups": {"g": {"topic": topic}}})
    )
    seconds = message_count = 0
    for tables in generate_batches(
        asset_count,
        signal_count,
        row_count,
        WARM_UP_ROUNDS + round_count,
        is_topic_per_signal=is_topic_per_signal,
        has_timestamps=has_timestamps,
    ):
        now = tables[0].arrival[-1]
        start_time = time.process_time()
        aligner.feed(tables, Timestamp(now, now))
        aligner.take_seen_assets()
        if tables[0].arrival[0] >= START_TIME + WARM_UP_ROUNDS:
            seconds += time.process_time() - start_time
            message_count += row_count * len(tables)
    return aligner, 1e6 * seconds / message_count


def main():
    cases = [
        ("objects, 5,000 assets x 8", (5000, 8, 500, 20), {}),
        ("objects, 5,000 assets x 8, no timestamps", (5000, 8, 500, 20), {"has_timestamps": False}),
        ("objects, 100 assets x 8", (100, 8, 200, 500), {}),
        ("objects, 500 assets x 256", (500, 256, 100, 40), {}),
        ("objects, 1 asset x 8", (1, 8, 500, 50_000), {}),
        ("objects, 5 rows a batch", (50, 8, 5, 200), {}),
        ("topics, 1,000 assets x 8", (1000, 8, 100, 10), {"is_topic_per_signal": True}),
        (
            "topics, 1,000 x 8, no timestamps",
            (1000, 8, 100, 10),
            {"is_topic_per_signal": True, "has_timestamps": False},
        ),
        ("topics, 20 assets x 256", (20, 256, 2, 10), {"is_topic_per_signal": True}),
    ]
    for name, sizes, options in cases:
        print(f"{name:40}{measure_aligner(*sizes, **options)[1]:6.2f} µs a message")

    tracemalloc.start()
    aligner, _ = measure_aligner(5000, 8, 500, 1)
    print(f"{'memory, 5,000 assets x 8':40}{tracemalloc.get_traced_memory()[0] / 1e6:6.1f} MB")
    tracemalloc.stop()
    start_time = time.process_time()
    for iteration in range(10_000):
        aligner.feed(
            [], Timestamp(START_TIME + 30 + iteration / 10, START_TIME + 30 + iteration / 10)
        )
    print(f"{'idle iteration, 5,000 assets':40}{100 * (time.process_time() - start_time):6.2f} µs")


if __name__ == "__main__":
    main()
