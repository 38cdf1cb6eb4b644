"""Feeds messages to an aligner in the decoder's format, and collects the readings."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from ocsvm_monitor.alignment.aligner import Aligner
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.ingest.samples import Samples

NOW = 1_800_000_000.0
YEAR_2020 = 1_583_000_000.0
OBJECT_TOPIC = "plant/{asset}"
SIGNAL_TOPIC = "plant/{asset}/{signal}"


class Message(NamedTuple):
    values: dict
    arrival_time: float = NOW
    timestamp: float = math.nan
    asset: str = "p"
    flags: str = ""


class Row(NamedTuple):
    time: float
    values: dict
    """Excludes missing values."""
    held: set


def create_tables(messages):
    grouped = defaultdict(list)
    for order, message in enumerate(messages):
        grouped[tuple(message.values), message.flags].append((order, message))
    for (signals, flags), rows in grouped.items():
        index_by_asset = {
            asset: index
            for index, asset in enumerate(dict.fromkeys(message.asset for _, message in rows))
        }
        yield Samples(
            "g",
            signals,
            list(index_by_asset),
            np.array([index_by_asset[message.asset] for _, message in rows]),
            np.array([message.timestamp for _, message in rows], float),
            np.array([message.arrival_time for _, message in rows], float),
            np.array([order for order, _ in rows]),
            np.array([list(message.values.values()) for _, message in rows], float),
            **dict.fromkeys(flags.split(), True),
        )


def create_settings(topic=OBJECT_TOPIC, limits=None, **group):
    return Settings.model_validate(
        {"limits": limits or {}, "groups": {"g": {"topic": [topic], **group}}}
    )


class AlignerHarness:
    def __init__(self, topic=OBJECT_TOPIC, **options):
        self.aligner = Aligner(create_settings(topic, **options))
        self.by_asset = defaultdict(list)
        self.drops = Counter()
        self.now = NOW

    @property
    def rows(self):
        return self.by_asset["p"]

    def get_column(self, signal):
        return [row.values.get(signal) for row in self.rows]

    def feed(self, messages, batch_size=None):
        """Run one loop iteration for every `batch_size` messages."""
        batch_size = batch_size or len(messages)
        for start in range(0, len(messages), batch_size):
            batch = messages[start : start + batch_size]
            self.now = max(self.now, batch[-1].arrival_time)
            self._collect_output(
                self.aligner.feed(list(create_tables(batch)), Timestamp(self.now, self.now))
            )
        return self

    def feed_real_time(self, messages):
        """Run ten loop iterations per second, as the daemon does."""
        messages_by_iteration = defaultdict(list)
        for message in messages:
            messages_by_iteration[math.floor(message.arrival_time * 10)].append(message)
        for batch in messages_by_iteration.values():
            self.advance_time(batch[0].arrival_time - self.now - 0.001).feed(batch)
        return self

    def advance_time(self, seconds):
        self.now += max(seconds, 0)
        self._collect_output(self.aligner.feed([], Timestamp(self.now, self.now)))
        return self

    def flush(self):
        self._collect_output(self.aligner.flush(Timestamp(self.now, self.now)))
        return self

    def _collect_output(self, output):
        names = [asset for readings in output for asset in readings.assets]
        assert len(names) == len(set(names))
        for readings in output:
            assert set(readings.asset.tolist()) == set(range(len(readings.assets)))
            held = np.zeros(readings.values.shape, bool) if readings.held is None else readings.held
            for index, time, values, mask in zip(
                readings.asset, readings.time.tolist(), readings.values.tolist(), held, strict=True
            ):
                rows = self.by_asset[readings.assets[index]]
                assert math.isfinite(time)
                assert not rows or time >= rows[-1].time
                signal_values = zip(readings.signals, values, strict=True)
                rows.append(
                    Row(
                        time,
                        {signal: value for signal, value in signal_values if not math.isnan(value)},
                        {readings.signals[column] for column in np.flatnonzero(mask)},
                    )
                )
        self.drops.update(
            {reason: count for (_, reason), count in self.aligner.take_drops().items()}
        )


def split_by_signal(messages):
    """The same data with one message per signal."""
    return [
        message._replace(values={k: v}) for message in messages for k, v in message.values.items()
    ]


def create_series(count, *, start=NOW, step=1.0, arrival_interval=1.0, has_timestamp=True, first=0):
    """Messages of three signals with unique values. `step` and `arrival_interval` are seconds."""
    return [
        Message(
            {"a": index + 0.25, "b": index + 0.5, "c": index + 0.75},
            NOW + index * arrival_interval,
            start + index * step if has_timestamp else math.nan,
        )
        for index in range(first, first + count)
    ]
