"""Merges duplicate rows, which are common with switches, set points and coarse sensors.

Unmerged duplicates fill the working set, make the problem singular and all become support vectors.
The solver treats each group as one row, and its weight is then assigned to the fewest duplicates.
"""

from dataclasses import dataclass

import numpy as np

from ocsvm_monitor.estimators.arrays import Floats, Indices

MAX_PROBED_ROWS = 2048
# Of the probed rows. With fewer duplicates, merging is not worth its cost.
MIN_DUPLICATE_FRACTION = 0.05


@dataclass(frozen=True, eq=False)
class DuplicateGroups:
    representatives: Indices  # Per group, one of its rows.
    counts: Floats  # Per group.
    group: Indices  # Per row.

    def distribute_weights(self, weights: Floats, cap: float) -> Floats:
        """Per-row coefficients: each group's weight fills its rows in order, each up to `cap`."""
        order = self.group.argsort(kind="stable")
        group_starts = self.counts.cumsum() - self.counts
        rank_in_group = np.empty(len(order))
        rank_in_group[order] = np.arange(len(order)) - group_starts[self.group[order]]
        alpha = np.minimum(weights[self.group] - rank_in_group * cap, cap)
        # The rounding remainder after the last full row must not add a support vector.
        alpha[alpha < rank_in_group * cap * 1e-12] = 0.0
        return alpha


def find_duplicate_groups(columns: Floats, fingerprint: Floats) -> DuplicateGroups | None:
    """Groups equal columns. None if `fingerprint`, which equal columns share, rarely repeats."""
    probe = np.sort(fingerprint[:: -(-len(fingerprint) // MAX_PROBED_ROWS)])
    if np.count_nonzero(probe[1:] == probe[:-1]) <= MIN_DUPLICATE_FRACTION * len(probe):
        return None
    rows = np.ascontiguousarray(columns.T)
    row_bytes = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, representatives, group, counts = np.unique(
        row_bytes, return_index=True, return_inverse=True, return_counts=True
    )
    return DuplicateGroups(representatives, counts.astype(np.float64), group)
