"""The one-class SVM of Schölkopf et al. (2001), and the SVDD of Tax and Duin (2004)."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from ocsvm_monitor.estimators import projected_gradient, solver
from ocsvm_monitor.estimators.active_set import MAX_FREE_ROWS
from ocsvm_monitor.estimators.approximation import (
    DEFAULT_COMPONENTS,
    LowRankGramMatrix,
    create_fourier_gram,
    create_nystroem_gram,
)
from ocsvm_monitor.estimators.arrays import Arrays, Floats
from ocsvm_monitor.estimators.base import Estimator
from ocsvm_monitor.estimators.expansion import Diagnostics, KernelExpansion, SvmModel
from ocsvm_monitor.estimators.gamma import (
    FOLD_COUNT,
    MAX_GAMMA_FACTORS,
    compute_median_gamma,
    compute_scale_gamma,
    fit_auto_gamma,
)
from ocsvm_monitor.estimators.gram import GramMatrix
from ocsvm_monitor.estimators.kernels import Kernel, Polynomial, Rbf
from ocsvm_monitor.estimators.options import IterationCount, NonNegative, OptionError, Positive
from ocsvm_monitor.estimators.solver import Solution
from ocsvm_monitor.estimators.table import Rows

MIN_FLOAT32_BATCH_ROWS = 512  # From this row count, decision_function uses single precision.
# The solver's gradient ranks the baseline, and is accurate to RANKING_ERROR_FACTOR rounding errors.
# Rows closer than that are recomputed in double precision: all of them while rows times support
# vectors is at most MAX_EXACT_RANKING_VALUES, and otherwise only those that the active-set method
# has put exactly on the decision boundary.
MAX_EXACT_RANKING_VALUES = 200_000
RANKING_ERROR_FACTOR = 64
BOUND_TOLERANCE = 1e-9  # A coefficient within this fraction of the cap from a bound is at it.
MIN_FLOAT32_TOLERANCE = 1e-5  # Tighter tolerances are solved in double precision.
MAX_KERNEL_VALUE = 1e100
# A raw value range below this fraction of k(x, x) is rounding noise.
COLLAPSED_RANGE_FRACTION = 1e-9


@dataclass(kw_only=True, eq=False)
class OneClassSvm(Estimator[SvmModel]):
    """A decision boundary around a healthy baseline. docs/python.md describes each option."""

    nu: Annotated[float, Meta(gt=0, le=1, description="a number above 0 and at most 1")] = 0.1
    kernel: Literal["rbf", "linear", "polynomial"] = "rbf"
    gamma: Positive | Literal["scale", "median", "auto"] = "scale"
    degree: Annotated[int, Meta(ge=1, le=20)] = 3
    coef0: NonNegative = 1.0
    feature_scaling: bool = True
    support_vector_tolerance: NonNegative = 0.0
    objective: Literal["ocsvm", "svdd"] = "ocsvm"
    approximation: Literal["none", "nystroem", "fourier"] | None = None
    components: Annotated[int, Meta(ge=1, le=4096)] | None = None
    solver: Literal["smo", "projected_gradient"] = "smo"
    tolerance: Positive | None = None
    maximum_iterations: IterationCount | None = None
    learning_rate: Positive = 0.1
    learning_schedule: Literal["constant", "inverse_scaling"] = "constant"
    learning_power: Positive = 0.5

    kind: ClassVar[str] = "ocsvm"

    def _validate_options(self) -> None:
        super()._validate_options()
        if self.approximation == "none":
            self.approximation = None
        if self.kernel != "rbf" and self.approximation:
            raise OptionError(
                "approximation", f"approximation needs the rbf kernel, not {self.kernel}"
            )
        if self.kernel != "rbf" and self.gamma == "auto":
            raise OptionError("gamma", f"gamma auto needs the rbf kernel, not {self.kernel}")
        if self.components and not self.approximation:
            raise OptionError("components", "components needs approximation nystroem or fourier")

    def decision_function(self, rows: Rows) -> Floats:
        """The raw value minus ρ: positive inside the decision boundary."""
        model = self._get_fitted_state().model

        def compute_decision(features: Floats) -> Floats:
            if len(features) >= MIN_FLOAT32_BATCH_ROWS and not self.approximation:
                return model.expansion.compute_fast_raw_values(features) - model.rho
            return model.expansion.compute_raw_values(features) - model.rho

        return self._map_chunks(rows, compute_decision)

    @property
    def support_vectors(self) -> Floats:
        """As features: scaled and encoded. With an approximation, the vectors of its basis."""
        encoder, model = self._get_fitted_state().encoder, self._get_fitted_state().model
        return np.delete(model.expansion.vectors, encoder.feature_count - 1, axis=1)

    @property
    def coefficients(self) -> Floats:
        """One per support vector. They sum to 1, unless the kernel is approximated."""
        return self._get_fitted_state().model.expansion.weights.copy()

    @property
    def rho(self) -> float:
        """The raw value on the decision boundary."""
        return self._get_fitted_state().model.rho

    @property
    def diagnostics(self) -> Diagnostics:
        return self._get_fitted_state().model.diagnostics

    @property
    def _is_standardised(self) -> bool:
        return self.feature_scaling

    def _restore_model(self, description: dict[str, Any], arrays: Arrays) -> SvmModel:
        return SvmModel.from_state(description, arrays)

    def _fit_model(self, features: Floats) -> tuple[SvmModel, Floats]:
        if self.gamma == "auto" and len(features) >= FOLD_COUNT:
            max_factor = MAX_GAMMA_FACTORS[self.approximation]
            return fit_auto_gamma(
                features,
                self.nu,
                max_factor,
                lambda rows, gamma: self._fit_with_gamma(rows, gamma)[0],
            )
        if self.gamma == "median":
            return self._fit_with_gamma(
                features, compute_median_gamma(features, np.random.default_rng(self.seed))
            )
        gamma = compute_scale_gamma(features) if isinstance(self.gamma, str) else float(self.gamma)
        return self._fit_with_gamma(features, gamma)

    def _fit_with_gamma(self, features: Floats, gamma: float) -> tuple[SvmModel, Floats]:
        # Under the RBF kernel k(x, x) is constant, so SVDD equals the one-class SVM.
        is_svdd = self.objective == "svdd" and self.kernel != "rbf"
        gram, distance = self._build_gram(features, gamma, is_svdd)
        linear_term = -distance / 2 if is_svdd else np.zeros(len(features))
        solution = self._solve_dual(gram, distance, linear_term)

        alpha = solution.alpha
        is_kept = alpha > self.support_vector_tolerance
        is_kept[alpha.argmax()] = True
        support = is_kept.nonzero()[0]
        weights = alpha[support] / alpha[support].sum()
        if isinstance(gram, LowRankGramMatrix):
            expansion = KernelExpansion(
                gram.kernel, gram.vectors, gram.compute_expansion(support, weights)[1], is_svdd
            )
        else:
            expansion = KernelExpansion(gram.kernel, features[support], weights, is_svdd)

        raw_values, error = solution.gradient, gram.estimate_rounding_error() * RANKING_ERROR_FACTOR
        if isinstance(gram, LowRankGramMatrix):
            error *= max(1.0, float(np.linalg.norm(expansion.weights)))
        else:
            error *= min(1.0, float(np.abs(raw_values).max()))
        cap = 1 / (self.nu * len(features))
        if len(support) < np.count_nonzero(alpha):
            is_uncertain = np.ones(len(features), bool)
        elif len(expansion.weights) * len(features) <= MAX_EXACT_RANKING_VALUES:
            is_uncertain = is_kept | _find_near_ties(raw_values, 2 * error)
        else:
            is_uncertain = is_kept & (alpha < cap)
            is_uncertain &= np.count_nonzero(is_uncertain) <= MAX_FREE_ROWS
        recomputed_rows = is_uncertain.nonzero()[0]
        ranking = raw_values - error
        ranking[recomputed_rows] = raw_values[recomputed_rows] = expansion.compute_raw_values(
            features[recomputed_rows]
        )
        if (
            self.kernel != "rbf"
            and not is_svdd
            and np.ptp(raw_values) < COLLAPSED_RANGE_FRACTION * np.ptp(distance)
        ):
            warnings.warn(
                f"the {self.kernel} decision boundary has collapsed and separates no rows, "
                "since the baseline surrounds the origin; use objective='svdd'",
                stacklevel=4,
            )
        diagnostics = Diagnostics(
            example_count=len(features),
            support_vectors=len(expansion.weights),
            iterations=solution.iterations,
            final_delta=solution.final_delta,
            converged=solution.converged,
            gamma=None if self.kernel == "linear" else gamma,
            held_out_admitted=None,
            options=self.options,
        )
        rho = _compute_rho(raw_values, alpha, is_kept, cap)
        return SvmModel(expansion, rho, diagnostics), ranking

    def _build_gram(
        self, features: Floats, gamma: float, is_svdd: bool
    ) -> tuple[GramMatrix, Floats]:
        """Returns the kernel matrix and each row's distance: k(x, x), or γ‖x − mean‖² for rbf."""
        if self.kernel != "rbf":
            kernel: Kernel = Polynomial(np.zeros(features.shape[1]), gamma, self.coef0, self.degree)
            if self.kernel == "linear":
                # Linear SVDD is translation-invariant, and centring preserves precision.
                kernel = Polynomial(features.mean(axis=0) if is_svdd else kernel.origin)
            with np.errstate(over="ignore"):
                lifted = kernel.lift_rows(features)
                diagonal = kernel.compute_diagonal(lifted)
            if not diagonal.max() < MAX_KERNEL_VALUE:
                raise ValueError(
                    "the kernel's values are too large; lower gamma or degree, "
                    "or turn feature_scaling on"
                )
            return GramMatrix(kernel, lifted), diagonal
        allows_float32 = self.solver == "smo" and (self.tolerance or 1) >= MIN_FLOAT32_TOLERANCE
        gram = GramMatrix(*Rbf.from_rows(features, gamma, allows_float32))
        distance = -gram.lifted[-2]
        if self.approximation:
            components = self.components or DEFAULT_COMPONENTS[self.approximation]
            create_gram = (
                create_nystroem_gram if self.approximation == "nystroem" else create_fourier_gram
            )
            gram = create_gram(gram, features, components, np.random.default_rng(self.seed))
        return gram, distance

    def _solve_dual(self, gram: GramMatrix, distance: Floats, linear_term: Floats) -> Solution:
        if self.solver == "smo":
            tolerance = self.tolerance or solver.DEFAULT_TOLERANCE
            return solver.solve_dual(
                gram, self.nu, distance, linear_term, tolerance, self.maximum_iterations
            )
        return projected_gradient.solve_dual(
            gram,
            self.nu,
            linear_term,
            step_size=self.learning_rate,
            power=self.learning_power if self.learning_schedule == "inverse_scaling" else 0.0,
            tolerance=self.tolerance or projected_gradient.DEFAULT_TOLERANCE,
            maximum_iterations=self.maximum_iterations or projected_gradient.DEFAULT_MAX_ITERATIONS,
        )


def _find_near_ties(values: Floats, margin: float) -> NDArray[np.bool_]:
    """True for each value within `margin` of another."""
    order = values.argsort()
    is_close = values[order[1:]] - values[order[:-1]] <= margin
    is_tied = np.zeros(len(values), bool)
    is_tied[order[1:][is_close]] = is_tied[order[:-1][is_close]] = True
    return is_tied


def _compute_rho(
    raw_values: Floats, alpha: Floats, is_kept: NDArray[np.bool_], cap: float
) -> float:
    """ρ: the mean raw value of the support vectors below the cap."""
    is_support = is_kept & (alpha > BOUND_TOLERANCE * min(cap, 1))
    is_free = is_support & (alpha < (1 - BOUND_TOLERANCE) * cap)
    if free_count := np.count_nonzero(is_free):
        return float(raw_values[is_free].sum() / free_count)
    # Without free support vectors, any ρ between the capped and the other rows is optimal.
    max_support_value = float(raw_values[is_support].max())
    return (
        max_support_value
        if is_support.all()
        else (max_support_value + float(raw_values[~is_support].min())) / 2
    )
