"""Kernels, each factored so that a block of its values is one matrix product and one ufunc.

    k(v, x) = apply_nonlinearity(compute_terms(lift_rows(v)) @ lift_rows(x))

Lifted rows are stored as columns, which keeps every pass over a long, narrow table contiguous. The
kernels' field names are keys in saved archives.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.introspect import opt_func_info

from ocsvm_monitor.estimators.arrays import Floats

TILE_BYTES = 256 * 1024  # Kernel values computed at a time, so that they stay in a core's cache.
TILE_TERM_COUNT = 256

# `Rbf.reach` is the largest γ‖x − origin‖² of the baseline. The rounding error of the exponent
# grows with it, and when it is tiny all kernel values are just below 1.
FLOAT32_REACH_RANGE = (0.1, 100.0)
MAX_FLOAT32_GAMMA = 1e30  # Beyond it or its inverse, unscaled rows would overflow.
MAX_REACH = 1e12
UNDERFLOW_REACH = 16.0
MAX_ANGLE_RADIANS = 1e38  # The largest angle that single precision can hold.
MIN_KERNEL_VALUE = 1e-24  # In single precision. Denormal numbers below it are slow.

# numpy's exp2 takes half the time of exp where it is vectorised, and several times more elsewhere.
_EXP2_IS_VECTORISED = any(
    not target["current"].startswith("baseline")
    for target in opt_func_info("^exp2$", "float32").get("exp2", {}).values()
)
_exponentiate, _LOG_OF_E = (np.exp2, math.log2(math.e)) if _EXP2_IS_VECTORISED else (np.exp, 1.0)


class Kernel(ABC):
    archive_name: ClassVar[str]
    origin: Floats

    @property
    def precision(self) -> type[np.floating[Any]]:
        """The smallest float type that is accurate enough for rows like the baseline's."""
        return np.float64

    @abstractmethod
    def lift_rows(self, rows: Floats, dtype: type[np.floating[Any]] = np.float64) -> Floats:
        """The augmented feature vectors: one column per row."""

    @abstractmethod
    def apply_nonlinearity(self, products: Floats) -> Floats:
        """Converts inner products to kernel values, in place."""

    def compute_terms(self, lifted: Floats) -> Floats:
        """The left factor of the product: one row per lifted row."""
        return lifted.T

    def compute_vector_terms(self, vectors: Floats) -> Floats:
        """The left factor of the product, from a model's vectors."""
        return self.compute_terms(self.lift_rows(vectors))

    def compute_diagonal(self, lifted: Floats) -> Floats:
        """k(x, x) for each lifted row."""
        return self.apply_nonlinearity(np.einsum("ij,ji->i", self.compute_terms(lifted), lifted))

    def estimate_rounding_error(self, lifted: Floats) -> float:
        """The rounding error of a sum with weights that add up to 1, for values of at most 1."""
        return float(np.finfo(lifted.dtype).eps)

    def compute_weighted_sums(self, terms: Floats, weights: Floats, lifted: Floats) -> Floats:
        """Σᵢ weightsᵢ · k(termᵢ, x) for each lifted row, a tile at a time."""
        row_count = lifted.shape[1]
        weights = weights.astype(lifted.dtype, copy=False)
        capacity = TILE_BYTES // lifted.itemsize
        if len(terms) * row_count <= capacity:
            return np.asarray(weights @ self.apply_nonlinearity(terms @ lifted), np.float64)
        tile_height = math.ceil(len(terms) / math.ceil(len(terms) / TILE_TERM_COUNT))
        tile_width = capacity // tile_height // 16 * 16
        bands = [
            (np.ascontiguousarray(terms[top : top + tile_height]), weights[top : top + tile_height])
            for top in range(0, len(terms), tile_height)
        ]
        sums = np.zeros(row_count)
        for left in range(0, row_count, tile_width):
            columns, tile_sums = lifted[:, left : left + tile_width], sums[left : left + tile_width]
            for band, band_weights in bands:
                tile_sums += band_weights @ self.apply_nonlinearity(band @ columns)
        return sums


@dataclass(frozen=True, eq=False)
class Rbf(Kernel):
    """exp(−γ‖x − y‖²), from 2γ x·y − γ‖x‖² − γ‖y‖² about an origin inside the data."""

    archive_name = "Rbf"

    origin: Floats
    gamma: float
    reach: float

    @classmethod
    def from_rows(cls, rows: Floats, gamma: float, allows_float32: bool) -> tuple[Rbf, Floats]:
        """Returns the kernel and the lifted rows, in its `precision` if `allows_float32`."""
        origin = np.add.reduce(rows, axis=0, dtype=np.float64) / len(rows)
        # `reach` decides whether single precision suffices, and is known only after lifting.
        for dtype in (np.float32, np.float64) if allows_float32 else (np.float64,):
            with np.errstate(over="ignore", invalid="ignore"):
                lifted = cls(origin, gamma, 0.0).lift_rows(rows, dtype)
            reach = abs(lifted[-2].item(lifted[-2].argmin())) / _LOG_OF_E
            kernel = cls(origin, gamma, reach)
            if kernel.precision is dtype:
                break
        if not math.isfinite(reach) and not np.isfinite(origin).all():
            raise ValueError("the baseline holds a value that is not finite")
        if not reach <= MAX_REACH:
            raise ValueError(
                f"gamma {gamma:g} is far too large for values that lie this far apart; "
                "use gamma 'scale', or turn feature_scaling on"
            )
        return kernel, lifted

    @property
    def precision(self) -> type[np.floating[Any]]:
        low, high = FLOAT32_REACH_RANGE
        is_gamma_in_range = 1 / MAX_FLOAT32_GAMMA < self.gamma < MAX_FLOAT32_GAMMA
        return np.float32 if is_gamma_in_range and low <= self.reach <= high else np.float64

    def lift_rows(self, rows: Floats, dtype: type[np.floating[Any]] = np.float64) -> Floats:
        lifted = np.empty((rows.shape[1] + 2, len(rows)), dtype)
        scaled = lifted[:-2]
        np.subtract(rows.T, self.origin[:, None], out=scaled)
        scaled *= math.sqrt(2 * self.gamma * _LOG_OF_E)
        lifted[-2] = -0.5 * np.einsum("ij,ij->j", scaled, scaled)
        lifted[-1] = 1.0
        return lifted

    def compute_terms(self, lifted: Floats) -> Floats:
        return np.concatenate((lifted[:-2], lifted[:-3:-1])).T

    def apply_nonlinearity(self, products: Floats) -> Floats:
        if self.reach > UNDERFLOW_REACH and products.dtype == np.float32:
            np.maximum(products, math.log(MIN_KERNEL_VALUE) * _LOG_OF_E, out=products)
        _exponentiate(products, out=products)
        return products


@dataclass(frozen=True, eq=False)
class Polynomial(Kernel):
    """(γ x·y + coef0)^degree. With the defaults it is the linear kernel."""

    archive_name = "Polynomial"

    origin: Floats
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1

    def lift_rows(self, rows: Floats, dtype: type[np.floating[Any]] = np.float64) -> Floats:
        lifted = np.full((rows.shape[1] + 1, len(rows)), math.sqrt(self.coef0), dtype)
        lifted[:-1] = (rows - self.origin).T * math.sqrt(self.gamma)
        return lifted

    def apply_nonlinearity(self, products: Floats) -> Floats:
        if self.degree > 1:
            # Multiplying is many times faster than numpy's power of a negative base.
            base = products.copy()
            for _ in range(self.degree - 1):
                products *= base
        return products

    def estimate_rounding_error(self, lifted: Floats) -> float:
        return (
            16
            * super().estimate_rounding_error(lifted)
            * float(self.compute_diagonal(lifted).max())
        )

    def compute_weighted_sums(self, terms: Floats, weights: Floats, lifted: Floats) -> Floats:
        if self.degree == 1:
            return np.asarray((weights @ terms) @ lifted)
        return super().compute_weighted_sums(terms, weights, lifted)


@dataclass(frozen=True, eq=False)
class FourierBasis(Kernel):
    """cos(ω·x + φ), the basis of random Fourier features. A vector is ω followed by φ."""

    archive_name = "Waves"

    origin: Floats

    def lift_rows(self, rows: Floats, dtype: type[np.floating[Any]] = np.float64) -> Floats:
        lifted = np.ones((rows.shape[1] + 1, len(rows)), dtype)
        np.subtract(rows.T, self.origin[:, None], out=lifted[:-1])
        return lifted

    def compute_vector_terms(self, vectors: Floats) -> Floats:
        return vectors

    def apply_nonlinearity(self, products: Floats) -> Floats:
        # numpy's cosine is ten times faster in single precision, which suffices for an estimate.
        if products.dtype == np.float32:
            np.cos(products, out=products)
        else:
            products[:] = np.cos(
                products.clip(-MAX_ANGLE_RADIANS, MAX_ANGLE_RADIANS).astype(np.float32)
            )
        return products

    def estimate_rounding_error(self, lifted: Floats) -> float:
        return float(np.finfo(np.float32).eps)


KERNELS: dict[str, type[Kernel]] = {
    kernel.archive_name: kernel for kernel in (Rbf, Polynomial, FourierBasis)
}
