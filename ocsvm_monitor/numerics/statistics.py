"""Column statistics that ignore NaN, and give NaN for an empty column without a warning."""

import numpy as np

from ocsvm_monitor.numerics.segments import Array


def sort_columns(values: Array) -> Array:
    """Each column as a row, which sorts much faster. NaN comes last."""
    ordered = values.reshape(len(values), -1).T.copy()
    ordered.sort()
    return ordered


def compute_quantiles(values: Array, *fractions: float) -> Array:
    """One row per fraction. Several times faster than `np.nanquantile`."""
    if not len(values):
        return np.full((len(fractions), *values.shape[1:]), np.nan)
    ordered = sort_columns(values)
    last_rank = np.full(len(ordered), len(values) - 1)
    if np.isnan(ordered[:, -1]).any():
        last_rank = np.maximum(last_rank - np.isnan(ordered).sum(axis=1), 0)
    ranks, column = np.multiply.outer(fractions, last_rank), np.arange(len(ordered))
    below, above = ranks.astype(np.intp), np.ceil(ranks).astype(np.intp)
    low, high = ordered[column, below], ordered[column, above]
    return np.asarray(low + (high - low) * (ranks - below)).reshape(-1, *values.shape[1:])


def compute_median(values: Array) -> Array:
    return np.asarray(compute_quantiles(values, 0.5)[0])


def count_per_column(mask: Array) -> Array:
    return np.asarray(np.ones(len(mask), np.float32) @ mask.astype(np.float32), np.float64)


def count_per_row(mask: Array) -> Array:
    """A matrix product is much faster than a sum along a short axis."""
    return np.asarray(mask @ np.ones(mask.shape[1], np.float32))


def fill_nan(values: Array, fill: float = 0) -> Array:
    result = values.copy("K")
    result[np.isnan(values)] = fill
    return result


def keep_nan(values: Array, source: Array) -> Array:
    """`values`, with NaN wherever `source` has it."""
    return np.where(np.isnan(source), source, values)


def sample_evenly(rows: Array, count: int) -> Array:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), count)).astype(np.intp)]


def compute_mean(values: Array) -> Array:
    count = len(values) - count_per_column(np.isnan(values))
    total = np.ones(len(values)) @ fill_nan(values)
    return np.asarray(np.where(count > 0, total / np.maximum(count, 1), np.nan))


def compute_winsorized_moments(values: Array, tail_fraction: float) -> tuple[Array, Array]:
    """The mean and the standard deviation, with at least one value of each tail clipped."""
    tail = min(max(tail_fraction, 1 / max(len(values) - 1, 1)), 0.5)
    clipped = values.clip(*compute_quantiles(values, tail, 1 - tail))
    mean = compute_mean(clipped)
    return mean, np.sqrt(compute_mean((clipped - mean) ** 2))
