"""Low-rank approximations of the RBF kernel matrix, which make fit time linear in the rows.

Both have the form K ≈ Bᵀ M B, where B holds a fixed basis of functions evaluated at each row. This
is a linear one-class SVM on the features M^½ B. B is recomputed tile by tile instead of stored,
which is as fast as reading it from memory.
"""

import math
from dataclasses import dataclass

import numpy as np

from ocsvm_monitor.estimators.arrays import Floats, Indices
from ocsvm_monitor.estimators.gram import GramMatrix
from ocsvm_monitor.estimators.kernels import FourierBasis, Rbf

DEFAULT_COMPONENTS = {"nystroem": 256, "fourier": 384}
# As a fraction of the largest. Inverting smaller eigenvalues would amplify rounding errors.
MIN_EIGENVALUE_FRACTION = 1e-5
BASIS_TILE_ROWS = 1024  # Rows whose basis values are in memory at a time.


@dataclass(frozen=True, eq=False)
class LowRankGramMatrix(GramMatrix):
    vectors: Floats
    basis: Floats  # The vectors as the kernel's terms.
    root: Floats  # M = rootᵀ root

    def _compute_matrix(self) -> Floats:
        features = self.root @ self._evaluate_basis(self.lifted)
        return np.asarray(features.T @ features)

    def compute_expansion(self, rows: Indices, weights: Floats) -> tuple[Floats, Floats]:
        total = np.zeros(len(self.basis))
        for start in range(0, len(rows), BASIS_TILE_ROWS):
            tile = slice(start, start + BASIS_TILE_ROWS)
            values = self._evaluate_basis(self.lifted.take(rows[tile], axis=1))
            total += values @ weights[tile].astype(values.dtype)
        return self.basis, self.root @ total @ self.root

    def _evaluate_basis(self, lifted: Floats) -> Floats:
        return self.kernel.apply_nonlinearity(self.basis @ lifted)


def create_nystroem_gram(
    exact: GramMatrix, features: Floats, components: int, rng: np.random.Generator
) -> LowRankGramMatrix:
    """The basis is the kernel at some baseline rows, and M inverts their kernel matrix."""
    kernel = exact.kernel
    vectors = features[rng.choice(len(features), min(components, len(features)), replace=False)]
    eigenvalues, eigenvectors = np.linalg.eigh(GramMatrix(kernel, kernel.lift_rows(vectors)).dense)
    is_kept = eigenvalues > MIN_EIGENVALUE_FRACTION * eigenvalues[-1]
    root = (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T
    basis = kernel.compute_vector_terms(vectors).astype(exact.lifted.dtype)
    return LowRankGramMatrix(kernel, exact.lifted, vectors, basis, root)


def create_fourier_gram(
    exact: GramMatrix, features: Floats, components: int, rng: np.random.Generator
) -> LowRankGramMatrix:
    """The basis is a cosine and a sine for each frequency drawn from the kernel's spectrum."""
    rbf = exact.kernel
    assert isinstance(rbf, Rbf)
    pair_count = math.ceil(components / 2)
    frequencies = _sample_orthogonal_normals(pair_count, features.shape[1], rng) * math.sqrt(
        2 * rbf.gamma
    )
    phases = np.repeat([0, math.pi / 2], pair_count)
    vectors = np.column_stack((np.tile(frequencies, (2, 1)), phases))
    kernel = FourierBasis(rbf.origin)
    lifted = kernel.lift_rows(features, exact.lifted.dtype.type)
    root = np.eye(2 * pair_count) / math.sqrt(pair_count)
    return LowRankGramMatrix(kernel, lifted, vectors, vectors.astype(lifted.dtype), root)


def _sample_orthogonal_normals(
    row_count: int, column_count: int, rng: np.random.Generator
) -> Floats:
    """Standard normal vectors, orthogonal in groups, which cover the directions more evenly."""
    group_size = min(row_count, column_count)
    frames = np.linalg.qr(
        rng.normal(size=(math.ceil(row_count / group_size), column_count, group_size))
    ).Q
    directions = frames.transpose(0, 2, 1).reshape(-1, column_count)[:row_count]
    lengths = np.sqrt(rng.chisquare(column_count, (row_count, 1)))
    vectors: Floats = directions * lengths
    return vectors
