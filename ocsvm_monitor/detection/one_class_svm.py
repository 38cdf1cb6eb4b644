"""The one-class SVM that turns each signal's largest chart score into one severity.

A row's distance is −log Σ αᵢ k(svᵢ, row), which grows without bound, unlike the kernel sum.
S counts support vectors.
"""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.estimators.rbf_fit import fit_rbf
from ocsvm_monitor.numerics.segments import Array, multiply_rows, plan_products, select_entries
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros, gather_rows

QUANTILE_COUNT = 33
MAX_FEATURE = 1e8  # its fourth power still fits a float32
_MAX_EXPONENT = 12.0  # beyond it, ‖row‖² outweighs the kernel sum


class Svm(StructOfArrays):
    weights: Array  # d x S: 2γ times the support vectors
    bias: Array  # S: −γ‖sv‖²
    alpha: Array  # S
    quantiles: Array  # of the healthy rows' distances, evenly spaced from 0 to 1
    inverse_span: Array  # 1 / the distance that one signal at its limit adds

    @classmethod
    def create(cls, width: int) -> Svm:
        vectors = create_zeros(width, 1), create_zeros(1), create_zeros(1)
        return cls(*vectors, create_zeros(QUANTILE_COUNT), create_zeros())


def fit_svm(features: Array, is_watched: Array, nu: float) -> Svm:
    features = np.minimum(features, 1, dtype=np.float32) * is_watched
    gamma = parameters.GAMMA
    vectors, alpha = fit_rbf(features**parameters.FEATURE_POWER, gamma, nu)
    svm = Svm.create(len(is_watched))
    svm.weights = (2 * gamma * vectors.T).astype(np.float32)
    svm.bias = (-gamma * (vectors**2).sum(axis=1)).astype(np.float32)
    svm.alpha = alpha.astype(np.float32)
    typical = np.sort(features, axis=0)[len(features) // 2]
    probes = np.maximum(typical, np.eye(len(typical), dtype=np.float32)[is_watched])
    rows = np.concatenate([features, probes])
    distances = compute_distance(svm.take(None), np.zeros(len(rows), np.intp), rows)
    healthy = np.sort(distances[: len(features)])
    svm.quantiles = healthy.astype(np.float32)[
        np.linspace(0, len(healthy) - 1, QUANTILE_COUNT).round().astype(int)
    ]
    span = distances[len(features) :].mean() - svm.quantiles[0]
    svm.inverse_span = np.array(1 / max(span, gamma / 4), np.float32)
    return svm


def compute_distance(svms: Svm, model: Array, features: Array) -> Array:
    """exp(−γ‖row‖²) is taken out of the kernel sum, so that the sum never underflows.

    The α sum to 1, so the sum is taken less 1, which keeps the precision of small distances.
    """
    rows = np.minimum(features, MAX_FEATURE) ** parameters.FEATURE_POWER
    sums = np.empty(len(rows), np.float32)
    for tile, model_index in plan_products(model, svms.weights):
        terms = multiply_rows(rows[tile], select_entries(svms.weights, model_index))
        terms += select_entries(svms.bias, model_index)
        # exp(t) − 1 = 2 tanh(t/2) / (1 − tanh(t/2)), and `tanh` is much faster than `expm1`.
        np.tanh(np.minimum(terms, _MAX_EXPONENT, out=terms) / 2, out=terms)
        terms /= 1 - terms
        sums[tile] = multiply_rows(terms, select_entries(svms.alpha, model_index)[..., None])[:, 0]
    norms = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    return np.asarray(parameters.GAMMA * norms - np.log1p(np.maximum(2 * sums, 1e-6 - 1)))


def compute_severity(svms: Svm, model: Array, distances: Array) -> Array:
    """1 where one signal is at its limit, and proportional to a larger deviation."""
    excess = np.maximum(distances - gather_rows(svms.quantiles[:, 0], model), 0)
    excess *= gather_rows(svms.inverse_span, model)
    return np.asarray(excess ** (0.5 / parameters.FEATURE_POWER))


def compute_rank(svms: Svm, model: Array, distances: Array) -> Array:
    """The fraction of healthy rows whose distance is smaller."""
    quantiles, start = svms.quantiles.reshape(-1), model * QUANTILE_COUNT
    is_beyond = distances[:, None] > gather_rows(svms.quantiles, model)
    is_beyond[:, -1] = False
    low = start + np.maximum(is_beyond.argmin(axis=1) - 1, 0)
    below = quantiles[low]
    within = (distances - below) / np.maximum(quantiles[low + 1] - below, 1e-9)
    return np.asarray((low - start + within.clip(0, 1)) / (QUANTILE_COUNT - 1))
