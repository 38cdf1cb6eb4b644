"""Heuristics that choose the kernel's γ from the baseline alone."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
lazy from scipy.spatial.distance import pdist

from ocsvm_monitor.estimators.arrays import Floats
from ocsvm_monitor.estimators.expansion import SvmModel

MEDIAN_SAMPLE_ROWS = 1000  # Rows whose pairwise distances are computed.
MIN_VARIANCE = 1e-120
# A variance below this fraction of the mean square has lost too much precision.
CANCELLATION_FRACTION = 1e-3

# The largest γ that `auto` tries, in units of `scale`, by approximation. A small basis cannot
# represent a narrow kernel.
MAX_GAMMA_FACTORS = {None: 8, "nystroem": 4, "fourier": 2}
# A kernel generalises while the ν-quantile of held-out rows is at least this fraction of ρ.
MIN_HELD_OUT_RHO_FRACTION = 0.1
MIN_RHO = 1e-12  # Too few components can collapse an approximate decision boundary.
FOLD_COUNT = 5
BLOCK_COUNT = 50
# This many held-out outliers locate the boundary well enough to stop early.
SUFFICIENT_OUTLIER_COUNT = 200


def compute_scale_gamma(features: Floats) -> float:
    """1 / Σ(feature variances), or 1 if all features are constant."""
    columns = features.T
    mean = columns.sum(axis=1) / len(features)
    mean_square = np.vdot(columns, columns) / len(features)
    variance = float(mean_square - mean @ mean)
    if variance < CANCELLATION_FRACTION * mean_square:
        variance = float((features - features[0]).var(axis=0).sum())
    return 1 / variance if variance > MIN_VARIANCE else 1.0


def compute_median_gamma(features: Floats, rng: np.random.Generator) -> float:
    """1 / (median squared distance between two rows). Where most pairs coincide, `scale`."""
    sample = rng.choice(len(features), min(MEDIAN_SAMPLE_ROWS, len(features)), replace=False)
    distances = pdist(features[sample], "sqeuclidean")
    median = float(np.median(distances)) if len(distances) else 0.0
    return 1 / median if median > MIN_VARIANCE else compute_scale_gamma(features)


def fit_auto_gamma(
    features: Floats, nu: float, max_factor: int, fit_model: Callable[[Floats, float], SvmModel]
) -> tuple[SvmModel, Floats]:
    """Fits the narrowest kernel that generalises. Also returns the held-out rows' raw values.

    A narrow kernel ranks rows better, but its decision boundary overfits the baseline and rejects
    most new rows. So ρ is set to accept 1 − ν of the held-out rows, and scores are ranks among
    those. `max_factor` is a power of two, in units of `scale`.
    """
    scale = compute_scale_gamma(features)
    for halving_count in range(max_factor.bit_length()):
        gamma = scale * (max_factor >> halving_count)
        raw_values, rho = _cross_validate(features, nu, gamma, fit_model)
        if _estimate_rho(raw_values / rho, nu) >= MIN_HELD_OUT_RHO_FRACTION:
            break
    model = fit_model(features, gamma)
    # More rows lower ρ and the raw values near the boundary, but not those far outside it.
    raw_values *= (max(model.rho, MIN_RHO) / rho) ** np.clip(raw_values / rho, 0, 1)
    # Each half is tested against the other half's ρ, so that the fraction is out of sample.
    first, second = np.array_split(raw_values, 2)
    is_accepted = np.concatenate(
        (first >= _estimate_rho(second, nu), second >= _estimate_rho(first, nu))
    )
    diagnostics = replace(model.diagnostics, held_out_admitted=float(is_accepted.mean()))
    return SvmModel(model.expansion, _estimate_rho(raw_values, nu), diagnostics), raw_values


def _cross_validate(
    features: Floats, nu: float, gamma: float, fit_model: Callable[[Floats, float], SvmModel]
) -> tuple[Floats, Floats]:
    """Returns the raw values of held-out rows, and the ρ of the model that scored each."""
    # Contiguous blocks are held out, since consecutive rows are near-duplicates.
    block = np.arange(len(features)) * min(BLOCK_COUNT, len(features)) // len(features)
    raw_values, rho = np.empty(0), np.empty(0)
    for fold in range(FOLD_COUNT):
        is_held_out = block % FOLD_COUNT == fold
        model = fit_model(features[~is_held_out], gamma)
        raw_values = np.append(raw_values, model.compute_raw_values(features[is_held_out]))
        rho = np.append(rho, np.full(is_held_out.sum(), max(model.rho, MIN_RHO)))
        if nu * len(raw_values) >= SUFFICIENT_OUTLIER_COUNT:
            break
    return raw_values, rho


def _estimate_rho(raw_values: Floats, nu: float) -> float:
    return float(np.quantile(raw_values, nu, method="weibull"))
