"""Converts completed readings to one table per layout."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ocsvm_monitor.alignment.layout import Layout
from ocsvm_monitor.ingest.samples import Bools, Floats, Ints, Readings

_NAN_BYTES = np.float64("nan").tobytes()


class ReadingSource(Protocol):
    asset: str
    layout: Layout
    emitted_layout: Layout | None
    """The layout at the time its readings were last emitted."""
    labels: Mapping[str, str]


type CompletedReading = tuple[ReadingSource, float, bytes, int]
"""The source, the time, the values as float64 bytes, and the mask of held values."""


class ReadingBlock(NamedTuple):
    """Readings of one layout."""

    layout: Layout
    assets: Sequence[str]
    labels: Mapping[str, Mapping[str, str]]
    asset: Ints
    time: Floats
    values: Floats
    held: Bools | None = None

    def to_readings(self, categories: Mapping[float, str], *, sign_of_life: bool) -> Readings:
        return Readings(
            self.layout.group,
            self.layout.signals,
            self.assets,
            self.asset,
            self.time,
            self.values,
            self.held,
            categories,
            self.labels,
            updates_last_seen=sign_of_life,
        )


def build_blocks(completed: Sequence[CompletedReading]) -> list[ReadingBlock]:
    """Group readings by layout.

    Assets that report by exception each have a different signal order. Once an asset's order has
    been emitted, it shares a block with the same signals in other orders, because each block has a
    fixed cost.
    """
    by_layout: dict[tuple[Layout, bool], list[CompletedReading]] = defaultdict(list)
    for reading in completed:
        layout = reading[0].layout
        was_emitted = reading[0].emitted_layout is layout
        by_layout[layout.alphabetical[0] if was_emitted else layout, was_emitted].append(reading)
    for source, _, _, _ in completed:
        source.emitted_layout = source.layout
    return [_build_merged_block(readings) for readings in by_layout.values()]


def _build_merged_block(completed: list[CompletedReading]) -> ReadingBlock:
    layouts = [reading[0].layout for reading in completed]
    block = _build_block(layouts[0], completed)
    if layouts.count(layouts[0]) == len(layouts):
        return block
    indices = b"".join([layout.alphabetical[1] for layout in layouts])
    columns = np.frombuffer(indices, np.intp).reshape(len(layouts), -1)
    return block._replace(
        layout=layouts[0].alphabetical[0],
        values=np.take_along_axis(block.values, columns, 1),
        held=None if block.held is None else np.take_along_axis(block.held, columns, 1),
    )


def _build_block(layout: Layout, completed: list[CompletedReading]) -> ReadingBlock:
    sources, times, rows, masks = zip(*completed, strict=True)
    signal_count = len(layout.signals)
    data = bytearray().join(rows)
    if len(data) != len(rows) * signal_count * len(_NAN_BYTES):
        # Signals were added after some of these readings were completed.
        data = bytearray().join(row + _NAN_BYTES * (signal_count - len(row) // 8) for row in rows)
    held = None
    if any(masks):
        packed = b"".join([mask.to_bytes((signal_count + 7) // 8, "little") for mask in masks])
        bits = np.frombuffer(packed, np.uint8).reshape(len(rows), -1)
        held = np.unpackbits(bits, axis=1, count=signal_count, bitorder="little").view(np.bool_)
    values = np.frombuffer(data).reshape(-1, signal_count)
    index_by_source = {source: position for position, source in enumerate(dict.fromkeys(sources))}
    return ReadingBlock(
        layout,
        [source.asset for source in index_by_source],
        {source.asset: source.labels for source in index_by_source if source.labels},
        np.fromiter(map(index_by_source.__getitem__, sources), np.intp, len(sources)),
        np.array(times),
        values,
        None if held is None else held & ~np.isnan(values),
    )
