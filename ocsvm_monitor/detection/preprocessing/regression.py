"""Regression adjustment: each signal's ridge residual, given all the others.

One precision matrix P holds every such regression: the residuals of z are z P / diag(P).
"""

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros

_MIN_VARIANCE = 0.1  # of a z-score; a constant would otherwise predict with any coefficient


class Regression(StructOfArrays):
    weights: Array  # d x d: z @ weights are the residuals, times `gain`
    sigma: Array  # d: of the residuals, in the signals' sigmas
    gain: Array  # d: keeps the control limits valid while a predictor is excluded

    @classmethod
    def create(cls, width: int) -> Regression:
        return cls(create_zeros(width, width), create_zeros(width), create_zeros(width))

    def find_explained(self, is_context: Array) -> Array:
        """The signals that mostly follow a context signal, and so are scored only against it."""
        return np.asarray((np.abs(self.weights[is_context]) > 0.5).any(axis=0) & ~is_context)

    def compute_residuals(self, z_scores: Array) -> Array:
        """NaN for a missing value, which counts as 0 in the predictions of the others."""
        return statistics.keep_nan(statistics.fill_nan(z_scores) @ self.weights, z_scores)


def fit_regression(z_scores: Array, is_predictor: Array, is_context: Array) -> Regression:
    """From the pairwise-complete covariance. Context is declared to explain, so has no prior."""
    limit = parameters.OUTLIER_SIGMAS + 1
    known = (statistics.fill_nan(z_scores).clip(-limit, limit) * is_predictor).astype(np.float64)
    covariance, is_present = known.T @ known, ~np.isnan(z_scores)
    if is_present.all():
        covariance /= len(known)
    else:
        present = is_present.astype(np.float32)
        covariance /= np.maximum(present.T @ present, 1)
        eigenvalues, vectors = np.linalg.eigh(covariance)
        covariance = (vectors * np.abs(eigenvalues)) @ vectors.T
    variance = np.where(is_predictor, np.maximum(covariance.diagonal(), _MIN_VARIANCE), 1)
    # A slow signal has few independent values, so its correlations are mostly chance.
    autocorrelation = ((known[1:] * known[:-1]).mean(axis=0) / variance).clip(0, 1 - 1 / len(known))
    sample_count = len(known) * (1 - autocorrelation) / (1 + autocorrelation)
    # The ridge covers what winsorizing has changed, and the error of the estimate.
    np.fill_diagonal(
        covariance, variance * (1 + 2 * parameters.TAIL_FRACTION + len(variance) / len(known))
    )
    unexplained = 1 / np.linalg.inv(covariance).diagonal()
    covariance += np.diag(unexplained * parameters.PRIOR_SAMPLES / sample_count * ~is_context)
    precision = np.linalg.inv(covariance)
    diagonal = precision.diagonal()
    return _create_regression(precision / diagonal, diagonal**-0.5, np.ones(len(diagonal)))


def exclude_predictors(regression: Regression, is_excluded: Array) -> Regression:
    """A faulty signal must not shift what is expected of the others. It is still predicted."""
    if not is_excluded.any():
        return regression
    covariance = np.linalg.inv(regression.weights / regression.sigma.astype(np.float64) ** 2)
    kept, weights = np.flatnonzero(~is_excluded), np.eye(len(is_excluded))
    precision = np.linalg.inv(covariance[np.ix_(kept, kept)])
    weights[np.ix_(kept, is_excluded)] = -precision @ covariance[np.ix_(kept, is_excluded)]
    weights[np.ix_(kept, kept)] = precision / precision.diagonal()
    sigma = np.sqrt((weights * (covariance @ weights)).sum(axis=0))
    return _create_regression(weights, sigma, regression.sigma / sigma)


def _create_regression(weights: Array, sigma: Array, gain: Array) -> Regression:
    return Regression(*(table.astype(np.float32) for table in (weights * gain, sigma, gain)))
