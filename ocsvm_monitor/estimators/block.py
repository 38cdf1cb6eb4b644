"""Two solvers for a working set with a dense kernel matrix and any number of free rows.

Spectral projected gradient steps update all coefficients at once, need few numpy calls, and solve a
well-conditioned block in about ten steps. They stall with few columns or near-duplicate rows.
Sequential minimal optimisation (SMO), which updates one pair per step, is unaffected by those.

Both preserve the sum of the coefficients, and stop at `target_gap` or after `max_steps` steps.
"""

import numpy as np

from ocsvm_monitor.estimators.arrays import Floats
from ocsvm_monitor.estimators.simplex import project_onto_simplex

# Gradient steps have stalled if STALL_STEPS of them leave more than STALL_FRACTION of the gap.
STALL_STEPS = 4
STALL_FRACTION = 0.6
STEPS_PER_GAP_CHECK = 8

# Lower bounds on the curvature, in units of the largest k(x, x):
MIN_STEP_CURVATURE = 1e-4  # A longer step would lose precision in the projection.
# Between near-duplicates, curvature and gain are rounding noise and must not count as progress.
MIN_PAIR_CURVATURE = {4: 1e-4, 8: 1e-10}  # By the item size of the matrix, in bytes.


def find_gradient_bounds(gradient: Floats, alpha: Floats, cap: Floats) -> tuple[float, float]:
    """The highest gradient where alpha can decrease, and the lowest where it can increase."""
    decreasable, increasable = gradient[alpha > 0.0], gradient[alpha < cap]
    if not len(decreasable) or not len(increasable):
        return 0.0, 0.0
    # On a small array, argmax takes a third of the time of max.
    return decreasable.item(decreasable.argmax()), increasable.item(increasable.argmin())


def compute_optimality_gap(gradient: Floats, alpha: Floats, cap: Floats) -> float:
    """The largest KKT violation: the gradient difference of the maximal violating pair."""
    highest, lowest = find_gradient_bounds(gradient, alpha, cap)
    return max(highest - lowest, 0.0)


def run_spectral_gradient(
    matrix: Floats, gradient: Floats, alpha: Floats, cap: Floats, target_gap: float, max_steps: int
) -> tuple[Floats, Floats, int]:
    """Returns the coefficients, their gradient up to a constant, and the step count. May stall."""
    max_diagonal = float(matrix.diagonal().max()) or 1.0
    total, step_size = float(alpha.sum()), 1 / max_diagonal
    gaps: list[float] = []
    for step_count in range(max_steps):
        gaps.append(compute_optimality_gap(gradient, alpha, cap))
        has_stalled = (
            step_count >= STALL_STEPS and gaps[-1] > STALL_FRACTION * gaps[-1 - STALL_STEPS]
        )
        if gaps[-1] <= target_gap or has_stalled:
            return alpha, gradient, step_count
        # Only gradient differences matter, and a large common offset would lose precision.
        gradient = gradient - gradient.item(alpha.argmax())
        projected = project_onto_simplex(alpha - step_size * gradient, total, cap)
        step = projected - alpha
        change = (matrix.dot(step.astype(matrix.dtype, copy=False))).astype(np.float64, copy=False)
        slope, curvature = -float(gradient.dot(step)), float(step.dot(change))
        if slope <= 0 or curvature <= 0:
            return alpha, gradient, step_count
        if slope > curvature / 2:
            alpha, gradient = projected, gradient + change
        else:
            length = slope / curvature
            alpha, gradient = alpha + length * step, gradient + length * change
        # The Barzilai-Borwein step size: the inverse of the curvature along the last step.
        step_size = min(float(step.dot(step)) / curvature, 1 / (MIN_STEP_CURVATURE * max_diagonal))
    return alpha, gradient, max_steps


def run_smo(
    matrix: Floats,
    gradient: Floats,
    initial_alpha: Floats,
    cap: Floats,
    target_gap: float,
    max_steps: int,
) -> tuple[Floats, int]:
    """Each step moves weight to the row with the lowest gradient, from the row of largest gain."""
    diagonal = matrix.diagonal().copy()
    min_curvature = MIN_PAIR_CURVATURE[matrix.itemsize] * (float(diagonal.max()) or 1.0)
    gradient = (gradient - gradient[initial_alpha.argmax()]).astype(matrix.dtype)
    alpha: list[float] = initial_alpha.tolist()
    caps: list[float] = cap.tolist()
    increase_penalty = np.where(initial_alpha < cap, 0.0, np.inf).astype(matrix.dtype)
    decrease_penalty = np.where(initial_alpha > 0, 0.0, np.inf).astype(matrix.dtype)
    inverse_distances: dict[int, Floats] = {}
    for step_count in range(max_steps):
        up_index = int((gradient + increase_penalty).argmin())
        gain = gradient - decrease_penalty
        gain -= gradient.item(up_index)
        if step_count % STEPS_PER_GAP_CHECK == 0 and gain.max() <= target_gap:
            return np.array(alpha), step_count
        row = matrix[up_index]
        inverse = inverse_distances.get(up_index)
        if inverse is None:
            curvature = np.maximum(diagonal + diagonal[up_index] - 2 * row, min_curvature)
            inverse = inverse_distances[up_index] = 1 / np.sqrt(curvature)
        gain *= inverse
        down_index = int(gain.argmax())
        headroom = caps[up_index] - alpha[up_index]
        amount = min(gain.item(down_index) * inverse.item(down_index), headroom, alpha[down_index])
        if amount <= 0:
            return np.array(alpha), step_count
        alpha[up_index] = caps[up_index] if amount == headroom else alpha[up_index] + amount
        alpha[down_index] -= amount
        increase_penalty[up_index] = np.inf if alpha[up_index] >= caps[up_index] else 0.0
        decrease_penalty[down_index] = np.inf if alpha[down_index] <= 0 else 0.0
        decrease_penalty[up_index] = increase_penalty[down_index] = 0.0
        change = row - matrix[down_index]
        change *= amount
        gradient += change
    return np.array(alpha), max_steps
