"""A fitted one-class SVM: a weighted sum of kernels, and the offset ρ of its decision boundary."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ocsvm_monitor.estimators.arrays import Arrays, Floats
from ocsvm_monitor.estimators.kernels import KERNELS, Kernel, Polynomial
from ocsvm_monitor.estimators.options import convert_to_builtins

MAX_FLOAT32_SQUARED_NORM = 1e30  # A batch with a larger γ‖x‖² would overflow single precision.


@dataclass(frozen=True)
class Diagnostics:
    """Statistics of a fit. Its fields can be read as attributes or by name."""

    example_count: int
    support_vectors: int
    iterations: int
    final_delta: float
    converged: bool
    gamma: float | None
    held_out_admitted: float | None
    options: dict[str, Any]

    def keys(self) -> list[str]:
        return list(vars(self))

    def __iter__(self) -> Any:
        return iter(self.keys())

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """f(x) = Σᵢ weightsᵢ · k(vectorsᵢ, x), minus k(x, x)/2 for SVDD."""

    kernel: Kernel
    vectors: Floats
    weights: Floats
    is_svdd: bool

    @cached_property
    def _terms(self) -> Floats:
        return np.ascontiguousarray(self.kernel.compute_vector_terms(self.vectors))

    def compute_raw_values(self, features: Floats) -> Floats:
        if not isinstance(self.kernel, Polynomial):
            return self.kernel.compute_weighted_sums(
                self._terms, self.weights, self.kernel.lift_rows(features)
            )
        with np.errstate(over="ignore", invalid="ignore"):
            lifted = self.kernel.lift_rows(features)
            raw_values = self.kernel.compute_weighted_sums(self._terms, self.weights, lifted)
            if self.is_svdd:
                raw_values -= self.kernel.compute_diagonal(lifted) / 2
        # A row whose kernel value overflows gets the most anomalous raw value.
        return np.where(np.isfinite(raw_values), raw_values, np.finfo(np.float64).min)

    def compute_fast_raw_values(self, features: Floats) -> Floats:
        """The raw values in single precision, where the kernel and the rows allow it."""
        if self.kernel.precision is np.float32:
            with np.errstate(over="ignore"):
                lifted = self.kernel.lift_rows(features, np.float32)
            if lifted[-2].min() > -MAX_FLOAT32_SQUARED_NORM:
                return self.kernel.compute_weighted_sums(
                    self._terms.astype(np.float32), self.weights, lifted
                )
        return self.compute_raw_values(features)


@dataclass(frozen=True, eq=False)
class SvmModel:
    expansion: KernelExpansion
    rho: float
    diagnostics: Diagnostics

    def compute_raw_values(self, features: Floats) -> Floats:
        return self.expansion.compute_raw_values(features)

    def get_state(self) -> tuple[dict[str, Any], Arrays]:
        expansion, settings = self.expansion, dict(vars(self.expansion.kernel))
        arrays = {
            "origin": settings.pop("origin"),
            "vectors": expansion.vectors,
            "weights": expansion.weights,
        }
        description = {
            "kernel": expansion.kernel.archive_name,
            "settings": settings,
            "ball": expansion.is_svdd,
            "rho": self.rho,
            "diagnostics": asdict(self.diagnostics),
        }
        return description, arrays

    @classmethod
    def from_state(cls, saved: dict[str, Any], arrays: Arrays) -> SvmModel:
        kernel = KERNELS[saved["kernel"]](**{"origin": arrays["origin"], **saved["settings"]})
        expansion = KernelExpansion(kernel, arrays["vectors"], arrays["weights"], saved["ball"])
        saved_options = saved["diagnostics"]["options"]
        options = {name: convert_to_builtins(value) for name, value in saved_options.items()}
        diagnostics = Diagnostics(**{**saved["diagnostics"], "options": options})
        return cls(expansion, float(saved["rho"]), diagnostics)
