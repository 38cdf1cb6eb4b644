"""Aligns samples into readings with the daemon's aligner, using arrival times as the clock."""

from collections.abc import Iterator, Sequence

from ocsvm_monitor.alignment.aligner import Aligner
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.ingest.samples import Readings, Samples

type Batches = Iterator[tuple[list[Readings], float]]
"""Batches of readings, each with the fraction of the file processed so far."""


class ReplayAligner:
    def __init__(self, settings: Settings) -> None:
        self._aligner = Aligner(settings)
        self._now = Timestamp(0.0, 0.0)

    def iter_batches(self, samples: Iterator[tuple[Sequence[Samples], float]]) -> Batches:
        for tables, fraction in samples:
            latest_arrival = max((table.arrival.max(initial=0.0) for table in tables), default=0.0)
            self._now = Timestamp(*[max(self._now.wall, float(latest_arrival))] * 2)
            yield self._aligner.feed(tables, self._now), fraction
        yield self._aligner.flush(self._now), 1.0

    def take_notes(self) -> list[str]:
        drops = self._aligner.take_drops()
        return [
            f"Dropped {count:,} samples of {group}: {reason}."
            for (group, reason), count in drops.items()
        ]
