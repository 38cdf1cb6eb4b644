"""The columnar types that ingest passes to the engine. There is no object per sample."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]


def category_code(text: str) -> float:
    """Returns a category's numeric code: a stable 24-bit hash, exact as a float32."""
    return float(zlib.crc32(text.encode(errors="replace")) & 0xFFFFFF)


@lru_cache(maxsize=1024)
def intern_signals(signals: tuple[str, ...]) -> tuple[str, ...]:
    """One shared tuple for equal names. It saves memory, and layouts are compared by identity."""
    return signals


class Samples(msgspec.Struct, frozen=True):
    """Rows that share a group and signal names. A row is one asset's values at one time.

    A row has only the signals of its message. NaN is a sample that was null, not finite or of bad
    quality.
    """

    group: str
    signals: tuple[str, ...]
    assets: Sequence[str]
    """The distinct assets, without the group's name."""
    asset: Ints
    """Per row, an index into `assets`."""
    time: Floats
    """Per row, epoch seconds: the payload's timestamp, or NaN if it has none."""
    arrival: Floats
    """Per row, epoch seconds."""
    order: Ints
    """Per row, its index in arrival order across all tables of one decoded batch."""
    values: Floats
    """Rows x signals. A categorical signal holds `category_code`s."""
    categories: Mapping[float, str] = msgspec.field(default_factory=dict)
    """The text of each code in `values`."""
    labels: Mapping[str, Mapping[str, str]] = msgspec.field(default_factory=dict)
    """Per asset, the values of topic placeholders such as `{site}`."""
    retained: bool = False
    """MQTT retained messages, which may be of any age."""
    on_change: bool = False
    """The protocol guarantees that a value is valid until the next one (Sparkplug)."""
    historical: bool = False
    """The sender marked these rows as backfill, not as live data."""
    ended: bool = False
    """The sender disconnected (Sparkplug death): these assets' held values are invalid."""
    unreadable: bool = False
    """With `ended`: the sender is connected, but its birth message is missing."""
    shared: bool = False
    """From a per-signal `topic` that names no asset: applies to every asset of the group."""


FLAGS = Samples.__struct_fields__[Samples.__struct_fields__.index("retained") :]
"""The names of the trailing boolean fields of `Samples`."""


@dataclass(frozen=True, slots=True)
class Readings:
    """Rows that are ready to be scored. Each asset's rows are in order; assets may interleave.

    `signals` lists all known signals of these assets, so NaN means missing or bad.
    """

    group: str
    signals: tuple[str, ...]
    assets: Sequence[str]
    asset: Ints
    time: Floats
    values: Floats
    held: Bools | None = None
    """Rows x signals, True where a value is carried forward. None if no value is."""
    categories: Mapping[float, str] = field(default_factory=dict)
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    tag: Ints | None = None
    """Per row, a caller-defined integer that is returned with the row's score."""
    updates_last_seen: bool = True
    """False for readings that may have been completed by a timer instead of a message."""
