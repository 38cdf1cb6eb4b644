"""Data for the data-quality table: per signal, the values used, the values rejected, and why."""

import re
from collections import Counter
from dataclasses import dataclass, field
from math import nan

import numpy as np

from ocsvm_monitor.history.cell_statistics import SENTINEL_MAGNITUDE, CellStatistics
from ocsvm_monitor.history.cells import STATUS_PATTERN
from ocsvm_monitor.history.header import normalize_token
from ocsvm_monitor.history.loader import Loader
from ocsvm_monitor.ingest.samples import Bools

MAX_TEXT_FRACTION = 0.95
"""A column with a larger fraction of non-numeric cells is text, even if it has some numbers."""
MAX_BINARY_TEXT_FRACTION = 0.1
"""The same limit for a column of 0 and 1, whose numbers may have been parsed from on and off."""


@dataclass(frozen=True)
class SignalQuality:
    """Counts are over all assets that have the signal."""

    signal: str
    unit: str = ""
    used_count: int = 0
    held_count: int = 0
    """The number of empty cells that were forward-filled."""
    invalid_counts: dict[str, int] = field(default_factory=dict)
    """The number of occurrences of each invalid cell content."""
    minimum: float = nan
    maximum: float = nan
    exclusion_reason: str | None = None


def assess_signals(loader: Loader, statistics: CellStatistics) -> list[SignalQuality]:
    """Return one entry per signal of `loader.name_index`, in index order, including the label."""
    has_signal, is_sparse = statistics.number_counts > 0, statistics.compute_sparse_mask()
    empty_counts = (
        statistics.row_counts[:, None] - statistics.number_counts - statistics.invalid_counts
    ) * has_signal
    held_counts = (empty_counts * is_sparse).sum(axis=0)
    missing_counts = (empty_counts * ~is_sparse).sum(axis=0)
    number_counts = statistics.number_counts.sum(axis=0).tolist()
    invalid_totals = statistics.invalid_counts.sum(axis=0).tolist()
    sentinel_counts: list[Counter[str]] = [Counter() for _ in number_counts]
    for (signal, value), count in statistics.find_sentinels().items():
        text = "over 1e30" if abs(value) == SENTINEL_MAGNITUDE else f"{value:.10g}"
        sentinel_counts[signal][text] += count

    qualities = []
    for name, i in loader.name_index.signals.items():
        text_counts = loader.invalid_texts[i]
        used_count = number_counts[i] - sentinel_counts[i].total()
        has_range = used_count > 0 and not loader.name_index.is_categorical(name)
        minimum, maximum = (
            (float(statistics.minimum[i]), float(statistics.maximum[i]))
            if has_range
            else (nan, nan)
        )
        most_common_text = text_counts.most_common(1)[0][0] if text_counts else "nan"
        max_fraction = (
            MAX_BINARY_TEXT_FRACTION if {minimum, maximum} <= {0, 1} else MAX_TEXT_FRACTION
        )
        is_mostly_invalid = invalid_totals[i] > max_fraction * (invalid_totals[i] + used_count)
        if is_mostly_invalid and not re.search(STATUS_PATTERN, normalize_token(most_common_text)):
            reason = f"text, such as {most_common_text!r}; a config can declare it categorical"
            qualities.append(SignalQuality(name, exclusion_reason=reason))
            continue
        other_counts = Counter(
            {"empty": int(missing_counts[i]), "other": invalid_totals[i] - text_counts.total()}
        )
        invalid_counts = dict((text_counts + sentinel_counts[i] + other_counts).most_common())
        empty_reason = None if used_count else "it has no values"
        unit = loader.units.get(i, "")
        qualities.append(
            SignalQuality(
                name,
                unit,
                used_count,
                int(held_counts[i]),
                invalid_counts,
                minimum,
                maximum,
                empty_reason,
            )
        )
    return qualities


def compute_usable_mask(signals: list[SignalQuality], statistics: CellStatistics) -> Bools:
    """Per asset and signal, whether it is passed to the engine."""
    return np.where(
        [signal.exclusion_reason is None for signal in signals], statistics.number_counts > 0, False
    )
