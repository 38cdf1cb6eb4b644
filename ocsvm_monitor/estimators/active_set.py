"""A primal-dual active-set method: the fastest solver for a working set with few free rows.

A row is free if its coefficient is strictly between its bounds. Each step estimates the free set,
fixes the other rows at their bounds, and solves the KKT system in which all free rows have the same
gradient, `rho`. Rows that exceed a bound are fixed at it, and fixed rows that violate the KKT
conditions are released. About seven steps replace hundreds of SMO steps. Convergence is not
guaranteed, so the methods in block.py are the fallback.
"""

import numpy as np

from ocsvm_monitor.estimators.arrays import Floats
from ocsvm_monitor.estimators.block import compute_optimality_gap, find_gradient_bounds
from ocsvm_monitor.estimators.simplex import project_onto_simplex

MAX_FREE_ROWS = 150  # The cost of a step is cubic in the free row count.
MAX_STEPS = 50
# Per step. Neighbouring rows violate the KKT conditions together, although releasing one would
# correct them all.
MAX_RELEASED_ROWS = 20

# Similar rows make the system nearly singular, so a ridge limits the step length. It is the damping
# times the largest violation, divided by the cap, so it decays near the solution.
INITIAL_DAMPING = 0.1  # Doubled by each step that increases the violation.
WARM_UP_STEPS = 3  # The damping is not doubled during these first steps.
MIN_RIDGE_DECAY = 0.25  # The smallest fraction of the ridge that remains after a step.
MIN_RIDGE_EPSILONS = 8  # In rounding errors of the largest k(x, x).
SUM_TOLERANCE = 1e-14


def run_active_set(
    matrix: Floats,
    gradient: Floats,
    initial_alpha: Floats,
    cap: Floats,
    target_gap: float,
    max_steps: int,
) -> tuple[Floats, Floats, int]:
    """Returns the coefficients, their gradient and the step count. May not reach `target_gap`."""
    # 1 at the cap, −1 at 0, 0 if free.
    bound_sign = (initial_alpha >= cap).astype(np.float64) - (initial_alpha <= 0)
    free_count = len(bound_sign) - int(np.count_nonzero(bound_sign))
    highest, lowest = find_gradient_bounds(gradient, initial_alpha, cap)
    if not max_steps or free_count > MAX_FREE_ROWS or highest - lowest <= target_gap:
        return initial_alpha, gradient, 0
    rho = (highest + lowest) / 2
    min_ridge = MIN_RIDGE_EPSILONS * float(np.finfo(matrix.dtype).eps * matrix.diagonal().max())
    # `unclipped_gradient` is the gradient before the last step was clipped to the bounds, which
    # reduced the sum of the coefficients by `sum_deficit`.
    alpha = initial_alpha.copy()
    clipped_gradient = gradient
    unclipped_gradient = gradient
    sum_deficit = 0.0
    damping, violation = INITIAL_DAMPING, 0.0
    for step_count in range(1, min(max_steps, MAX_STEPS) + 1):
        slack = (rho - unclipped_gradient) * bound_sign
        previous_violation = violation
        violation = max(-slack.item(slack.argmin()), MIN_RIDGE_DECAY * violation, target_gap)
        if violation > previous_violation and step_count > WARM_UP_STEPS:
            damping *= 2
        rows = (slack <= 0.0).nonzero()[0]
        candidate_count = len(rows)
        row_count = min(max(candidate_count, 2), free_count + MAX_RELEASED_ROWS)
        if row_count != candidate_count:
            slack[bound_sign == 0.0] = -np.inf
            rows = slack.argpartition(row_count - 1)[:row_count]

        kernel_rows, caps = matrix.take(rows, axis=0), cap[rows]
        ridge = min_ridge + damping * violation / caps
        step, rho_change = _solve_kkt_system(
            kernel_rows.take(rows, axis=1), ridge, rho - clipped_gradient[rows], sum_deficit
        )
        rho += rho_change
        proposed = alpha[rows] + step
        alpha[rows] = clipped = np.minimum(np.maximum(proposed, 0.0), caps)
        excess = proposed - clipped
        bound_sign[rows] = np.sign(excess)
        overshoots = excess[excess.nonzero()].tolist()
        free_count, sum_deficit = row_count - len(overshoots), sum(overshoots)
        unclipped_gradient = clipped_gradient + step.astype(matrix.dtype).dot(kernel_rows)
        clipped_gradient = unclipped_gradient
        if overshoots:
            clipped_gradient = unclipped_gradient - excess.astype(matrix.dtype).dot(kernel_rows)
        if (
            abs(sum_deficit) < SUM_TOLERANCE
            and compute_optimality_gap(clipped_gradient, alpha, cap) <= target_gap
        ):
            return alpha, clipped_gradient, step_count
        # While no released row returns to a bound, all candidates will become free.
        if (free_count if overshoots or step_count == 1 else candidate_count) > MAX_FREE_ROWS:
            break

    # The last iterate is kept only if its feasible projection lowers the objective.
    if 0 < (total := float(proposed.sum())) < caps.sum():
        alpha[rows] = project_onto_simplex(proposed, total, caps)
        change = matrix.dot((alpha - initial_alpha).astype(matrix.dtype))
        if (alpha - initial_alpha).dot(gradient - rho + change / 2) < 0:
            return alpha, gradient + change, step_count
    return initial_alpha, gradient, step_count


def _solve_kkt_system(
    matrix: Floats, ridge: Floats, residual: Floats, total: float
) -> tuple[Floats, float]:
    """Solves (matrix + ridge) step = residual + Δρ with Σ step = `total`. Returns step and Δρ."""
    size = len(residual) + 1
    system, right_side = np.empty((size, size)), np.empty(size)
    system[:-1, :-1] = matrix
    system[-1] = system[:, -1] = 1.0
    system[-1, -1] = 0.0
    system.ravel()[: -1 : size + 1] += ridge
    right_side[:-1], right_side[-1] = residual, total
    solution = np.linalg.solve(system, right_side)
    return solution[:-1], -solution.item(-1)
