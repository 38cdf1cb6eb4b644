"""Opens a history file or a capture as batches of readings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.options import FileOptions, ProgressCallback, ignore_progress
from ocsvm_monitor.history.quality import SignalQuality
from ocsvm_monitor.history.reader import History, open_history
from ocsvm_monitor.ingest.samples import Readings
from ocsvm_monitor.replay.alignment import Batches, ReplayAligner
from ocsvm_monitor.replay.captures import CaptureSource


class Source(Protocol):
    """`take_notes` and `get_signals` are complete once `iter_batches` is exhausted."""

    time_digits: int

    def iter_batches(self) -> Batches: ...

    def take_notes(self) -> list[str]: ...

    def get_signals(self) -> list[SignalQuality]: ...


class HistorySource:
    def __init__(self, history: History, settings: Settings) -> None:
        self._history = history
        # The rows of a long file are records, regardless of the group's live payload format.
        groups = {k: g.model_copy(update={"format": "records"}) for k, g in settings.groups.items()}
        self._aligner = ReplayAligner(settings.model_copy(update={"groups": groups}))
        self.time_digits = 6 if history.needs_alignment else history.statistics.time_digits

    def iter_batches(self) -> Batches:
        history = self._history
        if not history.needs_alignment:
            yield from history.iter_readings()
            return
        for tables, fraction in self._aligner.iter_batches(history.iter_samples()):
            yield [replace(table, tag=history.look_up_labels(table)) for table in tables], fraction

    def take_notes(self) -> list[str]:
        alignment_note = ["Signals have their own times, and are aligned into readings."]
        return (
            self._history.notes
            + alignment_note * self._history.needs_alignment
            + self._aligner.take_notes()
        )

    def get_signals(self) -> list[SignalQuality]:
        return self._history.signals


def is_capture(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


@contextmanager
def open_source(
    path: Path,
    settings: Settings,
    options: FileOptions,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[Source]:
    if is_capture(path):
        yield CaptureSource(path, settings, options)
        return
    if len(settings.groups) != 1:
        raise InputError(f"say with --group whose settings apply: {', '.join(settings.groups)}")
    with open_history(path, settings, next(iter(settings.groups)), options, progress) as history:
        yield HistorySource(history, settings)


def iter_asset_readings(
    path: Path,
    settings: Settings,
    name: str,
    *,
    options: FileOptions | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[Readings]:
    """Yield the readings of `name` (GROUP/ASSET): all rows, if the file has no asset names."""
    group, asset = AssetId.parse(name)
    if group not in settings.groups:
        raise InputError(f"the config has no group {group!r}, only {', '.join(settings.groups)}")
    settings = settings.model_copy(update={"groups": {group: settings.groups[group]}})
    options = replace(options or FileOptions(), asset=asset)
    seen_assets: dict[str, None] = {}
    with open_source(path, settings, options, progress) as source:
        for tables, fraction in source.iter_batches():
            for table in tables:
                seen_assets.update(dict.fromkeys(table.assets))
                if asset in table.assets:
                    yield _select_asset(table, asset)
            progress("Learning", fraction)
    if asset not in seen_assets:
        others = f", only {', '.join(islice(seen_assets, 10))}" if seen_assets else ""
        raise InputError(f"{path} has no readings of {asset!r}{others}")


def _select_asset(table: Readings, asset: str) -> Readings:
    rows = table.asset == table.assets.index(asset)
    return replace(
        table,
        assets=(asset,),
        asset=np.zeros(rows.sum(), np.intp),
        time=table.time[rows],
        values=table.values[rows],
        held=None if table.held is None else table.held[rows],
        tag=None,
    )
