"""The kernel matrix of a baseline. Only the requested parts are computed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ocsvm_monitor.estimators.arrays import Floats, Indices
from ocsvm_monitor.estimators.kernels import Kernel


@dataclass(frozen=True, eq=False)
class GramMatrix:
    kernel: Kernel
    lifted: Floats

    def __len__(self) -> int:
        return int(self.lifted.shape[1])

    def select_rows(self, rows: Indices) -> Self:
        """The principal submatrix for `rows`."""
        return replace(self, lifted=self.lifted.take(rows, axis=1))

    @cached_property
    def dense(self) -> Floats:
        """The full matrix. Use it only for working sets."""
        return self._compute_matrix()

    def _compute_matrix(self) -> Floats:
        return self.kernel.apply_nonlinearity(self.kernel.compute_terms(self.lifted) @ self.lifted)

    def estimate_rounding_error(self) -> float:
        """The gradient difference below which two gradients cannot be distinguished."""
        return self.kernel.estimate_rounding_error(self.lifted)

    def multiply_vector(self, weights: Floats, at: GramMatrix | None = None) -> Floats:
        """K @ weights, for the rows of `at` if given. Zero weights are skipped."""
        if at is None and "dense" in vars(self):
            return np.asarray(self.dense @ weights.astype(self.dense.dtype), np.float64)
        target = self if at is None else at
        nonzero_rows = weights.nonzero()[0]
        if not len(nonzero_rows):
            return np.zeros(len(target))
        return self.kernel.compute_weighted_sums(
            *self.compute_expansion(nonzero_rows, weights[nonzero_rows]), target.lifted
        )

    def compute_expansion(self, rows: Indices, weights: Floats) -> tuple[Floats, Floats]:
        """The terms and weights of the function Σᵢ weightsᵢ · k(rowᵢ, ·)."""
        return self.kernel.compute_terms(self.lifted.take(rows, axis=1)), weights
