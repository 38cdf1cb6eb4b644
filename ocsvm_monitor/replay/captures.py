"""A capture file as a source of readings, using the daemon's decoder and aligner."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ocsvm_monitor.config.settings import Group, Settings
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.options import FileOptions
from ocsvm_monitor.history.quality import SignalQuality
from ocsvm_monitor.history.reader import UNLABELLED
from ocsvm_monitor.ingest.capture import read_capture
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.ingest.drops import DROP_DESCRIPTIONS, Drop
from ocsvm_monitor.ingest.samples import Readings, Samples
from ocsvm_monitor.replay.alignment import Batches, ReplayAligner

MAX_BATCH_MESSAGES = 20_000
MAX_BATCH_BYTES = 8_000_000


class CaptureSource:
    time_digits = 6

    def __init__(self, path: Path, settings: Settings, options: FileOptions) -> None:
        if not any(group.topic for group in settings.groups.values()):
            raise InputError(f"{path} is a capture, so its group in the config needs a topic")
        groups = {name: _apply_options(group, options) for name, group in settings.groups.items()}
        settings = settings.model_copy(update={"groups": groups})
        self._path, self._label, self._settings = path, options.label, settings
        self._decoder, self._aligner = Decoder(settings), ReplayAligner(settings)
        self._drops: dict[str, Drop] = {}
        self._signals: dict[str, SignalQuality] = {}
        self._has_seen_label = False

    def iter_batches(self) -> Batches:
        for tables, fraction in self._aligner.iter_batches(self._iter_samples()):
            tables = [self._extract_label(table) for table in tables]
            for table in tables:
                self._update_quality(table)
            yield [table for table in tables if table.signals], fraction
        if self._label and not self._has_seen_label:
            raise InputError(f"--label: no reading in {self._path} has {self._label!r}")

    def _iter_samples(self) -> Iterator[tuple[list[Samples], float]]:
        with self._path.open("rb") as file:
            line_count = 1 + sum(
                block.count(b"\n") for block in iter(partial(file.read, 2**20), b"")
            )
        batch_bytes = 0
        for message_count, message in enumerate(read_capture(self._path), 1):
            self._decoder.feed_message(*message)
            batch_bytes += len(message.payload)
            if message_count % MAX_BATCH_MESSAGES == 0 or batch_bytes > MAX_BATCH_BYTES:
                batch_bytes = 0
                yield self._take_samples(), message_count / line_count
        yield self._take_samples(), 1.0

    def _take_samples(self) -> list[Samples]:
        decoded = self._decoder.flush_batch()
        for drop in decoded.drops:
            first = self._drops.get(drop.reason, replace(drop, count=0))
            self._drops[drop.reason] = replace(first, count=first.count + drop.count)
        return decoded.samples

    def _extract_label(self, table: Readings) -> Readings:
        if self._label not in table.signals:
            return replace(table, tag=np.full(len(table.time), UNLABELLED))
        self._has_seen_label = True
        column = table.signals.index(self._label)
        label = table.values[:, column]
        if not np.isin(label[~np.isnan(label)], (0, 1)).all():
            raise InputError(f"--label needs a signal of 0 and 1, and {self._label!r} is none")
        return replace(
            table,
            signals=table.signals[:column] + table.signals[column + 1 :],
            values=np.delete(table.values, column, axis=1),
            held=None if table.held is None else np.delete(table.held, column, axis=1),
            tag=np.nan_to_num(label, nan=UNLABELLED).astype(np.intp),
        )

    def _update_quality(self, table: Readings) -> None:
        group = self._settings.groups[table.group]
        for i, name in enumerate(table.signals):
            column, previous = table.values[:, i], self._signals.get(name, SignalQuality(name))
            held_count = (
                0 if table.held is None else int((table.held[:, i] & ~np.isnan(column)).sum())
            )
            missing_count = int(np.isnan(column).sum())
            numbers = column[:0] if group.is_categorical(name) else column
            self._signals[name] = SignalQuality(
                name,
                used_count=previous.used_count + len(column) - missing_count - held_count,
                held_count=previous.held_count + held_count,
                invalid_counts=Counter(previous.invalid_counts)
                + Counter({"absent or bad": missing_count}),
                minimum=float(np.fmin.reduce(numbers, initial=previous.minimum)),
                maximum=float(np.fmax.reduce(numbers, initial=previous.maximum)),
            )

    def take_notes(self) -> list[str]:
        return [
            f"{drop.count:,} x {reason}: {DROP_DESCRIPTIONS[reason]}."
            f" First on {drop.topic}: {drop.detail}"
            for reason, drop in self._drops.items()
        ] + self._aligner.take_notes()

    def get_signals(self) -> list[SignalQuality]:
        return list(self._signals.values())


def _apply_options(group: Group, options: FileOptions) -> Group:
    changes = {
        "ignore": group.ignore + options.ignore,
        "only": (*group.only, options.label) if group.only and options.label else group.only,
        "timezone": options.timezone or group.timezone,
    }
    return group.model_copy(update=changes)
