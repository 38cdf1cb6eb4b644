"""The default solver: a working-set decomposition of the dual problem.

    minimise ½ αᵀKα + linear_termᵀα   subject to   Σα = 1,  0 ≤ αᵢ ≤ cap = 1/(νn)

At the optimum the gradient Kα + linear_term equals one value, ρ, wherever α is between its bounds.
It is at most ρ where α is at the cap, and at least ρ where α is 0. Only rows whose gradient is near
ρ are uncertain, so the solver estimates the order of all rows, solves for those near the boundary,
and checks the rest. A large working set is decomposed recursively in the same way.
"""

from dataclasses import dataclass, replace

import numpy as np

from ocsvm_monitor.estimators.active_set import run_active_set
from ocsvm_monitor.estimators.arrays import Floats, Indices
from ocsvm_monitor.estimators.block import compute_optimality_gap, run_smo, run_spectral_gradient
from ocsvm_monitor.estimators.duplicate_rows import find_duplicate_groups
from ocsvm_monitor.estimators.gram import GramMatrix
from ocsvm_monitor.estimators.simplex import find_min_cost_vertex

DEFAULT_TOLERANCE = 1e-4  # The final optimality gap, as a fraction of the range of the raw values.
# The default limit on steps is BASE_STEPS + STEPS_PER_ROW · n. Most fits take fewer than n.
BASE_STEPS = 200_000
STEPS_PER_ROW = 10

# A working set has two sides: rows whose α should increase, and rows whose α should decrease.
MIN_SIDE_ROWS = 160
MAX_DENSE_SIDE_ROWS = 640
SIDE_ROWS_PER_FREE_ROW = 1.2
DECOMPOSITION_RATIO = 16  # Rows per row of a side, in a working set that is decomposed again.
OUTER_GAP_FRACTION = 0.2  # A working set is solved to this fraction of the gap outside it.
TARGET_GAP_FRACTION = 0.8  # Of the target gap, so that rounding cannot undo convergence.
# A block stops at this fraction of its initial gap, after which other rows matter more.
BLOCK_GAP_FRACTION = 0.005
# More SMO steps than this per free row indicate an ill-conditioned problem, where gradient steps
# waste time and create unnecessary support vectors.
MAX_SMO_STEPS_PER_FREE_ROW = 1.5
# So do more than MAX_NEAR_DUPLICATES rows whose kernel value with the row of the largest α is
# within the relative NEAR_DUPLICATE_TOLERANCE of that row's k(x, x).
MAX_NEAR_DUPLICATES = 3
NEAR_DUPLICATE_TOLERANCE = 0.01
# With many features and a loose tolerance, a few gradient steps cost less than linear systems.
WIDE_FEATURE_COUNT = 48
LOOSE_TOLERANCE = 1e-2

MIN_INITIAL_SUPPORT_ROWS = 24  # Even a tiny ν leaves about this many support vectors.
MIN_WARM_START_ROWS = 384  # From this many rows at the cap, a warm start from a sample is faster.
ROWS_PER_SAMPLE = 10
SAMPLE_TOLERANCE = 2e-2


@dataclass(frozen=True, eq=False)
class Solution:
    alpha: Floats
    gradient: Floats
    iterations: int
    final_delta: float
    converged: bool


def solve_dual(
    gram: GramMatrix,
    nu: float,
    distance: Floats,
    linear_term: Floats | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    maximum_iterations: int | None = None,
) -> Solution:
    """`distance` orders the rows from the centre of the data outwards, for the initial solution."""
    row_count = len(gram)
    linear_term = np.zeros(row_count) if linear_term is None else linear_term
    max_steps = maximum_iterations or BASE_STEPS + STEPS_PER_ROW * row_count
    solver = _WorkingSetSolver(tolerance, max_steps)
    duplicates = find_duplicate_groups(gram.lifted, distance)
    if duplicates is None:
        return solver.solve_problem(gram, nu, np.ones(row_count), distance, linear_term)
    rows = duplicates.representatives
    merged = solver.solve_problem(
        gram.select_rows(rows), nu, duplicates.counts, distance[rows], linear_term[rows]
    )
    alpha = duplicates.distribute_weights(merged.alpha, min(1 / (nu * row_count), 1.0))
    return replace(merged, alpha=alpha, gradient=merged.gradient[duplicates.group])


@dataclass
class _WorkingSetSolver:
    tolerance: float
    max_steps: int
    step_count: int = 0
    is_ill_conditioned: bool = False

    def solve_problem(
        self, gram: GramMatrix, nu: float, counts: Floats, distance: Floats, linear_term: Floats
    ) -> Solution:
        """Each row represents `counts` equal rows, and its cap is multiplied accordingly."""
        cap = np.minimum(counts / (nu * counts.sum()), 1.0)
        estimate = -distance
        if nu * len(gram) >= MIN_WARM_START_ROWS:
            estimate = _estimate_gradient(gram, nu, counts, distance, linear_term)
        initial_cap = np.minimum(cap, counts / min(MIN_INITIAL_SUPPORT_ROWS, len(gram)))
        alpha = find_min_cost_vertex(estimate, initial_cap)
        # Solving near the estimated boundary first saves a pass over all rows.
        rows, _, is_nested = _select_working_set(estimate, alpha, cap)
        submatrix = _get_submatrix(gram, rows)
        gradient = gram.multiply_vector(alpha, at=submatrix) + linear_term[rows]
        rounding_error = submatrix.estimate_rounding_error()
        target_gap = max(self.tolerance * _compute_value_range(gradient), rounding_error)
        subproblem_gap = target_gap * TARGET_GAP_FRACTION
        alpha[rows] = self._solve_subproblem(
            submatrix, gradient, alpha[rows], cap[rows], subproblem_gap, is_nested
        )
        gradient = gram.multiply_vector(alpha) + linear_term
        while True:
            target_gap = max(self.tolerance * _compute_value_range(gradient), rounding_error)
            gap = compute_optimality_gap(gradient, alpha, cap)
            if gap <= target_gap or not self._optimise_working_set(
                gram, gradient, alpha, cap, target_gap
            ):
                return Solution(alpha, gradient, self.step_count, gap, gap <= target_gap)

    def _optimise_working_set(
        self, gram: GramMatrix, gradient: Floats, alpha: Floats, cap: Floats, target_gap: float
    ) -> bool:
        """Solves one working set, updating `gradient` and `alpha`. False if nothing changed."""
        rows, gap_outside, is_nested = _select_working_set(gradient, alpha, cap)
        subproblem_gap = max(target_gap * TARGET_GAP_FRACTION, OUTER_GAP_FRACTION * gap_outside)
        submatrix = _get_submatrix(gram, rows)
        new_alpha = self._solve_subproblem(
            submatrix, gradient[rows], alpha[rows], cap[rows], subproblem_gap, is_nested
        )
        change = np.zeros(len(alpha))
        change[rows] = new_alpha - alpha[rows]
        alpha[rows] = new_alpha
        gradient += gram.multiply_vector(change)
        return bool(change.any())

    def _solve_subproblem(
        self,
        submatrix: GramMatrix,
        gradient: Floats,
        alpha: Floats,
        cap: Floats,
        target_gap: float,
        is_nested: bool,
    ) -> Floats:
        if is_nested:
            while compute_optimality_gap(gradient, alpha, cap) > target_gap:
                if not self._optimise_working_set(submatrix, gradient, alpha, cap, target_gap):
                    break
            return alpha
        block_gap = max(
            target_gap, BLOCK_GAP_FRACTION * compute_optimality_gap(gradient, alpha, cap)
        )
        if len(submatrix.lifted) < WIDE_FEATURE_COUNT or self.tolerance < LOOSE_TOLERANCE:
            max_steps = self.max_steps - self.step_count
            alpha, gradient, step_count = run_active_set(
                submatrix.dense, gradient, alpha, cap, target_gap, max_steps
            )
            self.step_count += step_count
            if compute_optimality_gap(gradient, alpha, cap) <= block_gap:
                return alpha
        if not self.is_ill_conditioned and not _has_near_duplicates(
            submatrix.dense, int(alpha.argmax())
        ):
            max_steps = self.max_steps - self.step_count
            alpha, gradient, step_count = run_spectral_gradient(
                submatrix.dense, gradient, alpha, cap, block_gap, max_steps
            )
            self.step_count += step_count
        if compute_optimality_gap(gradient, alpha, cap) > block_gap:
            max_steps = self.max_steps - self.step_count
            alpha, step_count = run_smo(submatrix.dense, gradient, alpha, cap, block_gap, max_steps)
            self.step_count += step_count
            free_count = np.count_nonzero((alpha > 0) & (alpha < cap))
            self.is_ill_conditioned |= bool(step_count > MAX_SMO_STEPS_PER_FREE_ROW * free_count)
        return alpha


def _estimate_gradient(
    gram: GramMatrix, nu: float, counts: Floats, distance: Floats, linear_term: Floats
) -> Floats:
    """Every row's gradient under an approximate solution for a sample of the rows."""
    # A random sample, since a fixed stride could alias with a machine's cycle.
    rows = np.random.default_rng(0).choice(len(gram), len(gram) // ROWS_PER_SAMPLE, replace=False)
    rows.sort()
    sample = gram.select_rows(rows)
    solver = _WorkingSetSolver(SAMPLE_TOLERANCE, STEPS_PER_ROW * len(rows))
    sample_solution = solver.solve_problem(
        sample, nu, counts[rows], distance[rows], linear_term[rows]
    )
    # Rows closer to the centre than every support vector are almost certainly inliers, so they keep
    # their order by distance.
    depth = (distance[rows[sample_solution.alpha > 0]].min() - distance).astype(np.float64)
    estimate: Floats = sample_solution.gradient.max() + depth
    outer_rows = (depth <= 0).nonzero()[0]
    estimate[outer_rows] = (
        sample.multiply_vector(sample_solution.alpha, at=_get_submatrix(gram, outer_rows))
        + linear_term[outer_rows]
    )
    return estimate


def _select_working_set(
    gradient: Floats, alpha: Floats, cap: Floats
) -> tuple[Indices, float, bool]:
    """Returns the most violating rows, the gap among the others, and whether to decompose again."""
    up_rows, down_rows = (alpha < cap).nonzero()[0], (alpha > 0).nonzero()[0]
    free_count = len(up_rows) + len(down_rows) - len(alpha)
    side_size = min(
        max(MIN_SIDE_ROWS, int(SIDE_ROWS_PER_FREE_ROW * free_count)), MAX_DENSE_SIDE_ROWS
    )
    is_nested = len(alpha) // DECOMPOSITION_RATIO > 2 * side_size
    if is_nested:
        side_size = len(alpha) // DECOMPOSITION_RATIO
    if 2 * side_size >= len(alpha):
        return np.arange(len(alpha)), 0.0, False
    up_rows, next_lowest = _select_lowest(up_rows, gradient[up_rows], side_size)
    down_rows, next_highest = _select_lowest(down_rows, -gradient[down_rows], side_size)
    is_selected = np.zeros(len(alpha), bool)
    is_selected[up_rows] = is_selected[down_rows] = True
    return is_selected.nonzero()[0], -next_highest - next_lowest, is_nested


def _has_near_duplicates(matrix: Floats, row: int) -> bool:
    diagonal_value = matrix.item(row, row)
    is_near = np.abs(matrix[row] - diagonal_value) < NEAR_DUPLICATE_TOLERANCE * diagonal_value
    return bool(np.count_nonzero(is_near) > MAX_NEAR_DUPLICATES)


def _get_submatrix(gram: GramMatrix, rows: Indices) -> GramMatrix:
    # Reuse the object where possible, since it caches its dense matrix.
    return gram if len(rows) == len(gram) else gram.select_rows(rows)


def _select_lowest(rows: Indices, values: Floats, row_count: int) -> tuple[Indices, float]:
    """The `row_count` rows with the lowest values, and the lowest value of the rest."""
    if len(rows) <= row_count:
        return rows, np.inf
    order = values.argpartition(row_count)
    return rows[order[:row_count]], float(values[order[row_count]])


def _compute_value_range(gradient: Floats) -> float:
    """The range of the raw values, to which the tolerance is relative."""
    low, high = gradient.item(gradient.argmin()), gradient.item(gradient.argmax())
    # Under a narrow RBF kernel every row lies on the decision boundary, so the range over the
    # baseline vanishes while new rows still range down to 0.
    return max(high - low, 0.1 * min(high, 1 - high))
