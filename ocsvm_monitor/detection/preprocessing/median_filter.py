"""A running median of five samples, which rejects one or two outliers."""

from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.protocol import Batch
from ocsvm_monitor.numerics.segments import Array, Segments, prepend_history
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros

WINDOW = 5
MEDIAN_DELAY = WINDOW // 2
LAGS = MEDIAN_DELAY + 1  # medians that are kept, to span a whole step


class FilterState(StructOfArrays):
    window: Array  # WINDOW x 2 x d: the latest z-scores and residuals
    medians: Array  # (LAGS + 1) x d: of the z-scores
    sample_time: Array  # of the latest sample
    continuity: Array  # samples in a row that follow each other closely

    @classmethod
    def create(cls, width: int) -> FilterState:
        tables = create_zeros(WINDOW, 2, width), create_zeros(LAGS + 1, width)
        return cls(*tables, np.array(-np.inf), create_zeros())


class Sampling(NamedTuple):
    is_sample: Array | None
    """None if every row is a sample. Any other row is scored like the sample before it."""
    duration: Array
    """Per row, in samples: at most 1, and less for readings that are faster than the period."""
    is_continuous: Array
    """The whole window follows without a gap, so differences within it are valid."""


class Filtered(NamedTuple):
    """Where a table has lags, they come first, oldest first."""

    levels: Array
    """(LAGS + 1) x rows x d: medians of the z-scores."""
    residuals: Array
    """rows x d: the latest median."""
    raw_residuals: Array
    """3 x rows x d: unfiltered."""


def select_samples(
    batch: Batch, is_repeat: Array, is_break: Array | None, period: Array, state: FilterState
) -> Sampling:
    """A device may publish faster than its sensors update: repeats count once a period.

    `is_break` marks the changes of regime, across which z-scores cannot be compared.
    """
    rows, time, is_sample = batch.rows, batch.time, None
    latest_time = time
    if np.count_nonzero(is_repeat):
        tick = 0.75 * period  # jitter must not cost a sample at the usual rate
        is_sample = ~is_repeat | ~(time // tick <= (time - batch.interval) // tick)
        latest_time = rows.forward_fill(time, is_sample, state.sample_time)
    periods = (latest_time - rows.shift_rows(latest_time, state.sample_time)) / period
    is_close = np.maximum(periods, batch.interval / period) <= parameters.MAX_INTERVAL_RATIO
    if is_break is not None:
        is_close &= ~is_break
    continuity = rows.accumulate_runs(is_close, state.continuity, is_sample)
    state.sample_time = rows.take_last(latest_time)
    state.continuity = np.minimum(rows.take_last(continuity), WINDOW)
    duration = np.fmin(2 * np.abs(periods), 1).astype(np.float32)
    return Sampling(is_sample, duration, continuity >= WINDOW)


def filter_median(
    rows: Segments, inputs: Array, is_sample: Array | None, state: FilterState
) -> Filtered:
    """`inputs` is rows x 2 x d: the z-scores and the residuals."""
    a, b, c, d, e = window = _slide_window(rows, inputs, is_sample, state.window)
    low = np.maximum(np.minimum(a, b), np.minimum(c, d))
    high = np.minimum(np.maximum(a, b), np.maximum(c, d))
    median = np.maximum(np.minimum(low, high), np.minimum(np.maximum(low, high), e))
    levels = _slide_window(rows, median[:, 0], is_sample, state.medians)
    state.window = window.take(rows.last, axis=1).swapaxes(0, 1)
    state.medians = levels.take(rows.last, axis=1).swapaxes(0, 1)
    return Filtered(levels, median[:, 1], window[-3:, :, 1])


def _slide_window(rows: Segments, values: Array, is_sample: Array | None, history: Array) -> Array:
    samples = prepend_history(history, values if is_sample is None else values[is_sample])
    return np.asarray(
        samples.take(rows.compute_window_indices(is_sample, history.shape[1]), axis=0)
    )
