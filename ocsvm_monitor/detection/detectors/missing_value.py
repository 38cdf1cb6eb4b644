"""Run-length test for a signal that is no longer received, as opposed to one that is sparse."""

from typing import NamedTuple

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.constants import CONFIRMED_RUN_LENGTH
from ocsvm_monitor.detection.protocol import TrainingSet
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros, gather_rows, invert_positive

NEVER_SEEN = -CONFIRMED_RUN_LENGTH  # as a count of readings without a value
_OUTAGE_COUNT = 2  # the longest gaps are ignored, as outages rather than normal sparsity


class MissingLimits(StructOfArrays):
    inverse_gap: Array  # d: 1 / the readings without a value that mean missing


class MissingState(StructOfArrays):
    gap: Array  # d: readings in a row


class MissingInput(NamedTuple):
    rows: Segments
    model: Array
    values: Array
    is_expected: Array
    """rows x d: the reading counts towards a gap."""


class MissingValueDetector:
    name = "missing_value"
    version = 1
    min_latency_readings = parameters.MISSING_READINGS

    def create_parameters(self, width: int) -> MissingLimits:
        return MissingLimits(create_zeros(width))

    def fit(self, training: TrainingSet) -> MissingLimits:
        rows, is_missing = Segments(~training.is_adjacent), np.isnan(training.values)
        initial = create_zeros(len(rows.first), is_missing.shape[1])
        gap = rows.accumulate_runs(is_missing, initial + NEVER_SEEN)
        ended = statistics.sort_columns(np.maximum(rows.shift_rows(gap, initial), 0) * ~is_missing)
        fraction = np.maximum(statistics.count_per_column(~is_missing) / len(is_missing), 1e-3)
        # The baseline's runs are too short to hold the gaps of a very sparse signal.
        usual = np.maximum(ended[:, -_OUTAGE_COUNT - 1], np.where(fraction < 0.1, 2 / fraction, 0))
        limit = np.maximum(parameters.MISSING_READINGS, parameters.SENSOR_MULTIPLIER * usual)
        return MissingLimits(invert_positive(limit))

    def create_state(self, width: int) -> MissingState:
        return MissingState(create_zeros(width) + NEVER_SEEN)

    def score_batch(self, limits: MissingLimits, batch: MissingInput, state: MissingState) -> Array:
        """Once missing, a signal stays so until it has a value, whatever later limits are."""
        rows = batch.rows
        gap = rows.accumulate_runs(np.isnan(batch.values), state.gap, batch.is_expected)
        inverse_gap = gather_rows(limits.inverse_gap, batch.model) * np.float32(1.0001)
        scores = np.where(gap >= CONFIRMED_RUN_LENGTH, 1, np.maximum(gap, 0) * inverse_gap)
        last = np.minimum(rows.take_last(gap), CONFIRMED_RUN_LENGTH / 2)
        state.gap = np.where(
            rows.take_last(scores) >= 1, CONFIRMED_RUN_LENGTH, np.where(last < 0, NEVER_SEEN, last)
        )
        return np.asarray(scores)

    def transfer_state(self, state: MissingState, change: MissingLimits) -> None:
        """What the new limits rely on is missing even if this asset has never sent it."""
        state.gap[(state.gap < 0) & (change.inverse_gap > 0)] = 0
