"""Maps readings between the column orders of their source, their asset and its table."""

from dataclasses import fields
from itertools import pairwise

import numpy as np

from ocsvm_monitor.engine.assets.asset import ReadingBatch
from ocsvm_monitor.engine.views import Scores
from ocsvm_monitor.numerics.segments import Array, Segments

_PER_ROW_FIELDS = [field.name for field in fields(Scores) if field.name not in ("names", "signals")]


def pad_columns(
    readings: ReadingBatch, target_columns: Array | None, signal_count: int, width: int
) -> ReadingBatch:
    """Moves the values to `target_columns` (None: unchanged), and pads the rows to `width`.

    Those of the asset's `signal_count` signals that get no value are NaN.
    """
    row_count, column_count = readings.values.shape
    if target_columns is None and column_count == width:
        return readings
    index = (
        np.s_[:, :column_count]
        if target_columns is None
        else (np.arange(row_count)[:, None], target_columns)
    )
    values, held = np.full((row_count, width), np.nan), None
    values[index] = readings.values
    # Padding must vary: NaN or a constant would trigger the slower sensor fault tracking.
    values[:, signal_count:] = readings.time[:, None]
    if readings.held is not None:
        held = np.zeros(values.shape, bool)
        held[index] = readings.held
    return ReadingBatch(readings.slot, readings.time, values, held, readings.tag)


def split_by_signal_count(scores: Scores, signal_counts: Array, rows: Segments) -> list[Scores]:
    """Splits a table's `scores` into one part per signal count, without the padding columns."""
    asset_order = np.argsort(signal_counts, kind="stable")
    row_order = np.argsort(signal_counts[rows.segment_of_row], kind="stable")
    arrays = {name: getattr(scores, name).take(row_order, axis=0) for name in _PER_ROW_FIELDS}
    arrays["asset"] = np.argsort(asset_order)[arrays["asset"]]
    first_rows = [0, *np.cumsum(rows.lengths[asset_order]).tolist()]
    asset_indices, parts = asset_order.tolist(), []
    for start, end in pairwise(
        [*Segments.from_keys(signal_counts[asset_order]).first.tolist(), len(asset_indices)]
    ):
        span, width = slice(first_rows[start], first_rows[end]), signal_counts[asset_indices[start]]
        part = {
            name: array[span] if array.ndim == 1 else array[span, :width]
            for name, array in arrays.items()
        }
        part["asset"] = part["asset"] - start
        names = [scores.names[index] for index in asset_indices[start:end]]
        parts.append(
            Scores(names, [scores.signals[index] for index in asset_indices[start:end]], **part)
        )
    return parts
