"""An asset's signals, and the column of each. A set of signals is a bit mask of columns."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

_COLUMNS_IN_BYTE = [tuple(bit for bit in range(8) if byte >> bit & 1) for byte in range(256)]


def get_columns(mask: int) -> Sequence[int]:
    if mask < 256:
        return _COLUMNS_IN_BYTE[mask]
    indexed_bytes = enumerate(mask.to_bytes((mask.bit_length() + 7) // 8, "little"))
    return [8 * index + bit for index, byte in indexed_bytes for bit in _COLUMNS_IN_BYTE[byte]]


class ColumnMapping(NamedTuple):
    """The columns, in one layout, of the signals of one table."""

    columns: tuple[int, ...]
    mask: int
    is_identity: bool
    """The table has exactly the layout's signals, in the same order."""


class Layout:
    """The signals that some assets of a group have in common."""

    def __init__(self, group: str, signals: tuple[str, ...]) -> None:
        self.group = group
        self.signals = signals
        self.column_by_signal = {signal: column for column, signal in enumerate(signals)}
        self._bit_by_signal = {
            signal: 1 << column for signal, column in self.column_by_signal.items()
        }
        self.mask = (1 << len(signals)) - 1

    @cached_property
    def alphabetical(self) -> tuple[Layout, bytes]:
        """The layout with the signals sorted by name, and their columns here as intp bytes."""
        signals = tuple(sorted(self.signals))
        columns = np.array([self.column_by_signal[signal] for signal in signals], np.intp)
        return intern_layout(self.group, signals), columns.tobytes()

    def map_signals(self, signals: tuple[str, ...]) -> ColumnMapping | None:
        """None if the layout lacks any of the signals."""
        if signals == self.signals:
            return ColumnMapping(tuple(range(len(signals))), self.mask, is_identity=True)
        try:
            columns = tuple(map(self.column_by_signal.__getitem__, signals))
        except KeyError:
            return None
        return ColumnMapping(columns, sum(map(self._bit_by_signal.__getitem__, signals)), False)


_layouts: WeakValueDictionary[tuple[str, tuple[str, ...]], Layout] = WeakValueDictionary()


def find_layout(group: str, signals: tuple[str, ...]) -> Layout | None:
    return _layouts.get((group, signals))


def intern_layout(group: str, signals: tuple[str, ...]) -> Layout:
    """The unique layout with these signals. It is freed when no asset uses it."""
    layout = find_layout(group, signals)
    if layout is None:
        layout = _layouts[group, signals] = Layout(group, signals)
    return layout
