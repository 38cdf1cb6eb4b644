"""The capped simplex: coefficients between 0 and their caps, with a fixed sum."""

from functools import lru_cache

import numpy as np

from ocsvm_monitor.estimators.arrays import Floats


def project_onto_simplex(point: Floats, total: float, cap: Floats) -> Floats:
    """The nearest point of the capped simplex, which is clip(point − shift, 0, cap)."""
    # The sum is piecewise linear and decreasing in the shift: a coefficient decreases between the
    # breakpoints point − cap and point.
    row_count = len(point)
    breakpoints = np.concatenate((point - cap, point))
    order = breakpoints.argsort()
    breakpoints = breakpoints.take(order)
    slopes = np.add.accumulate(_get_slope_changes(row_count).take(order[:-1]))
    decrease = np.add.accumulate(slopes * (breakpoints[1:] - breakpoints[:-1]))
    excess = float(np.add.reduce(cap)) - total
    interval = min(int(decrease.searchsorted(excess)), 2 * row_count - 2)
    shift = breakpoints.item(interval + 1) - (decrease.item(interval) - excess) / max(
        slopes.item(interval), 1.0
    )
    nearest: Floats = np.minimum(np.maximum(point - shift, 0.0), cap)
    return nearest


@lru_cache(maxsize=1)
def _get_slope_changes(row_count: int) -> Floats:
    """The change in the number of decreasing coefficients at each breakpoint."""
    return np.repeat([1.0, -1.0], row_count)


def find_min_cost_vertex(cost: Floats, cap: Floats) -> Floats:
    """The coefficients summing to 1 that minimise cost · α: the cap on the lowest-cost rows."""
    max_capped_count = min(int(1 / cap.min()), len(cost) - 1)
    rows = cost.argpartition(max_capped_count)[: max_capped_count + 1]
    rows = rows[cost[rows].argsort()]
    cumulative_cap = cap[rows].cumsum()
    capped_count = min(int(cumulative_cap.searchsorted(1.0)), max_capped_count)
    alpha = np.zeros(len(cost))
    alpha[rows[:capped_count]] = cap[rows[:capped_count]]
    alpha[rows[capped_count]] = min(
        1 - (cumulative_cap[capped_count - 1] if capped_count else 0), cap[rows[capped_count]]
    )
    return alpha
