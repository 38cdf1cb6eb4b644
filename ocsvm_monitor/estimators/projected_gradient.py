"""Projected gradient descent for the problem in solver.py, with an exact projection."""

import numpy as np

from ocsvm_monitor.estimators.arrays import Floats
from ocsvm_monitor.estimators.gram import GramMatrix
from ocsvm_monitor.estimators.simplex import project_onto_simplex
from ocsvm_monitor.estimators.solver import Solution

DEFAULT_TOLERANCE = 1e-6  # Converged when no coefficient changes by this much.
DEFAULT_MAX_ITERATIONS = 100
MAX_HALVINGS = 200  # Per step: enough for kernel values up to about 1e60.


def solve_dual(
    gram: GramMatrix,
    nu: float,
    linear_term: Floats,
    *,
    step_size: float,
    power: float,
    tolerance: float,
    maximum_iterations: int,
) -> Solution:
    """Step t has size `step_size` / t^`power`. A rise of the objective halves `step_size`."""
    row_count = len(gram)
    alpha = np.full(row_count, 1 / row_count)
    cap = np.full(row_count, min(1 / (nu * row_count), 1.0))
    gradient = gram.multiply_vector(alpha) + linear_term
    for iteration in range(1, maximum_iterations + 1):
        # Only gradient differences matter, and a large common offset would lose precision.
        centred_gradient = gradient - gradient.mean()
        for _ in range(MAX_HALVINGS):
            projected = project_onto_simplex(
                alpha - step_size * iteration**-power * centred_gradient, 1.0, cap
            )
            step = projected - alpha
            change, delta = gram.multiply_vector(step), float(np.abs(step).max())
            if abs(projected.sum() - 1) < 1e-9 and step @ (centred_gradient + change / 2) <= 0:
                alpha, gradient = projected, gradient + change
                break
            if delta < tolerance:
                break
            step_size /= 2
        if delta < tolerance:
            break
    return Solution(alpha, gradient, iteration, delta, delta < tolerance)
