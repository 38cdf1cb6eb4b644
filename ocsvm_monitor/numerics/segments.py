"""Segmented scans: recurrences over many assets at once.

A batch holds each asset's rows contiguously and in order: one segment per asset. Every scan takes
each segment's initial state and returns the state after each row, so the result does not depend on
how the readings were split into batches.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Below this weight, even a very large value no longer affects an EWMA.
_NEGLIGIBLE_WEIGHT = 1e-12
# Up to this length, gathering segments is faster than `reduceat`, which has a per-segment cost.
_SHORT_SEGMENT_ROWS = 8
# From this many rows of one model, a plain matrix product is faster than gathering a matrix per
# row. The threshold is lower for large matrices.
_MIN_SHARED_PRODUCT_ROWS = 24
# Rows per product, and cells of the matrices gathered for one, so that they stay in the cache.
_MAX_PRODUCT_ROWS, _MAX_GATHERED_CELLS = 512, 2**16


class Segments:
    def __init__(self, starts: Array) -> None:
        """`starts` is True on each segment's first row."""
        self.size = len(starts)
        self.first = starts.nonzero()[0]
        ends = np.concatenate((self.first[1:], [self.size]))
        self.last, self.lengths = ends - 1, ends - self.first
        self.index = np.arange(self.size)
        self.segment_of_row = self.index[: len(self.first)].repeat(self.lengths)
        self.position = self.index - self.first[self.segment_of_row]
        self.max_length = int(self.lengths.max(initial=0))

    @classmethod
    def from_keys(cls, keys: Array) -> Segments:
        starts = np.empty(len(keys), bool)
        starts[:1] = True
        np.not_equal(keys[1:], keys[:-1], out=starts[1:])
        return cls(starts)

    @classmethod
    def create_single(cls, row_count: int) -> Segments:
        """One segment that holds all rows."""
        return cls(np.arange(row_count) == 0)

    def get_slice(self, segment: int | np.integer) -> slice:
        return slice(self.first[segment], self.last[segment] + 1)

    def reduce_any(self, mask: Array) -> Array:
        return np.asarray(np.logical_or.reduceat(mask, self.first))

    def take_last(self, values: Array) -> Array:
        """Each segment's last row."""
        return np.asarray(values.take(self.last, axis=0))

    def shift_rows(self, values: Array, initial: Array) -> Array:
        result = np.empty_like(values)
        result[1:] = values[:-1]
        result[self.first] = initial
        return result

    def forward_fill(self, values: Array, valid: Array, initial: Array) -> Array:
        """Forward fill: the last valid value at or before each row."""
        if valid.all():
            return values
        source, is_found = self._find_last_true(valid)
        return np.where(
            is_found, np.take_along_axis(values, source, 0), initial[self.segment_of_row]
        )

    def accumulate_sum(self, amounts: Array, initial: Array) -> Array:
        cumulative = amounts.cumsum(axis=0)
        offsets = cumulative[self.first] - amounts[self.first]
        return np.asarray(cumulative + (initial - offsets).take(self.segment_of_row, axis=0))

    def accumulate_runs(self, mask: Array, initial: Array, amounts: Array | None = None) -> Array:
        """The sum of `amounts` (by default 1 per row) since `mask` was last False."""
        if not (true_count := np.count_nonzero(mask)):
            return np.zeros(mask.shape, initial.dtype)
        if true_count == mask.size == self.size and mask.ndim == 1 and amounts is None:
            return np.asarray(
                initial.take(self.segment_of_row) + (self.position + 1), initial.dtype
            )
        # Only the True cells are visited: in column-major order, they form contiguous runs.
        cells = mask.T.ravel().nonzero()[0]
        column, row = np.divmod(cells, self.size)
        is_segment_start = self.position[row] == 0
        is_run_start = is_segment_start.copy()
        is_run_start[0] = True
        is_run_start[1:] |= cells[1:] != cells[:-1] + 1
        weights = np.ones(len(cells))
        if amounts is not None:
            weights[:] = np.broadcast_to(amounts, mask.shape).reshape(self.size, -1)[row, column]
        weights[is_segment_start] += initial.reshape(len(initial), -1)[
            self.segment_of_row[row[is_segment_start]], column[is_segment_start]
        ]
        cumulative = np.cumsum(weights)
        result = np.zeros(mask.shape, initial.dtype)
        offsets = (cumulative - weights)[is_run_start][np.cumsum(is_run_start) - 1]
        result.reshape(self.size, -1)[row, column] = cumulative - offsets
        return result

    def find_maxima(self, values: Array) -> Array:
        """One row per segment."""
        if self.max_length == 1:
            return values
        if self.max_length > _SHORT_SEGMENT_ROWS:
            return np.asarray(np.maximum.reduceat(values, self.first))
        return np.asarray(np.maximum.reduce(values.take(self._padded_index, axis=0)))

    @cached_property
    def _padded_index(self) -> Array:
        """max_length x segments: each segment's rows, with its last one repeated."""
        return np.asarray(np.minimum(self.first + self.index[: self.max_length, None], self.last))

    def compute_ewma(self, values: Array, weights: Array, initial: Array) -> Array:
        """An exponentially weighted moving average per column. A weight of 0 skips the row."""
        result, decay = values * weights, 1 - weights
        if self.max_length == 1:
            return np.asarray(result + decay * initial)
        carried = decay * (self.position == 0)[:, None]
        result += carried * initial.take(self.segment_of_row, axis=0)
        decay -= carried
        # A parallel prefix scan: each pass doubles the number of earlier rows included.
        stride = 1
        while stride < self.max_length and (stride == 1 or decay.max() > _NEGLIGIBLE_WEIGHT):
            result[stride:] += decay[stride:] * result[:-stride]
            decay[stride:] *= decay[:-stride]
            stride *= 2
        return np.asarray(result)

    def compute_window_indices(self, is_sample: Array | None, depth: int) -> Array:
        """depth x rows: the indices of each row's latest samples, oldest first.

        They index `prepend_history(history, values[is_sample])`. With None, every row is a sample.
        """
        sample_count, rank = self.position + 1, self.index + 1
        if is_sample is not None:
            sample_count = self.accumulate_sum(
                is_sample.astype(np.intp), np.zeros(len(self.first), np.intp)
            )
            rank = is_sample.cumsum()
        lags = np.arange(depth, 0, -1)[:, None]
        batch_index = len(self.first) * depth + rank
        history_index = (self.segment_of_row + 1) * depth + sample_count
        return np.asarray(np.where(sample_count >= lags, batch_index, history_index) - lags)

    def _find_last_true(self, mask: Array) -> tuple[Array, Array]:
        shape = (-1,) + (1,) * (mask.ndim - 1)
        source = np.maximum.accumulate(np.where(mask, self.index.reshape(shape), -1), axis=0)
        return source, source >= self.first[self.segment_of_row].reshape(shape)


def prepend_history(history: Array, values: Array) -> Array:
    """The rows of `history` (segments x depth x columns), followed by `values`."""
    return np.asarray(np.concatenate([history.reshape(-1, *values.shape[1:]), values]))


def plan_products(model: Array, matrices: Array) -> list[tuple[Array | slice, Array | int]]:
    """Splits `vectors[i] @ matrices[model[i]]` into tiles: (rows, their models or one model)."""
    tile_rows = max(1, _MAX_GATHERED_CELLS // max(1, matrices[0].size))
    min_shared_rows = min(tile_rows, _MIN_SHARED_PRODUCT_ROWS)
    if min_shared_rows > 1 and not np.count_nonzero(
        model[min_shared_rows - 1 :] == model[: 1 - min_shared_rows]
    ):
        return [
            (slice(start, start + tile_rows), model[start : start + tile_rows])
            for start in range(0, len(model), tile_rows)
        ]
    runs = Segments.from_keys(model)
    is_long = runs.lengths >= min_shared_rows
    tiles: list[tuple[Array | slice, Array | int]] = [
        (slice(start, min(start + _MAX_PRODUCT_ROWS, last + 1)), model.item(first))
        for first, last in zip(
            runs.first[is_long].tolist(), runs.last[is_long].tolist(), strict=True
        )
        for start in range(first, last + 1, _MAX_PRODUCT_ROWS)
    ]
    short_rows = (~is_long[runs.segment_of_row]).nonzero()[0]
    for start in range(0, len(short_rows), tile_rows):
        rows = short_rows[start : start + tile_rows]
        tiles.append((rows, model[rows]))
    return tiles


def select_entries(table: Array, model_index: Array | int) -> Array:
    """A view of one model's entry, or a copy of the entry of each row's model."""
    return (
        np.asarray(table[model_index])
        if isinstance(model_index, int)
        else table.take(model_index, axis=0)
    )


def multiply_rows(vectors: Array, matrices: Array) -> Array:
    """Multiplies by one shared matrix, or by one matrix per row. A row may hold several vectors."""
    if matrices.ndim == 2 or vectors.ndim == 3:
        return np.asarray(vectors @ matrices)
    return np.asarray(np.matmul(vectors[:, None, :], matrices)[:, 0])


def transform_rows(vectors: Array, model: Array, matrices: Array) -> Array:
    """`vectors[i] @ matrices[model[i]]` for every row."""
    result = np.empty((*vectors.shape[:-1], matrices.shape[-1]), vectors.dtype)
    for rows, model_index in plan_products(model, matrices):
        result[rows] = multiply_rows(vectors[rows], select_entries(matrices, model_index))
    return result
