"""Operating regimes: divisive clustering at gaps, and classification by Student's t likelihood.

K counts regimes, d signals, and C categorical signals.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.constants import MAX_CATEGORIES
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import StructOfArrays, create_zeros, gather_rows, invert_positive

MAX_Z_SCORE = 1e6  # beyond it, float32 residuals would lose the other signals
UNKNOWN_CATEGORY_Z_SCORE = 20.0
_DEGREES_OF_FREEDOM = 4  # heavy tails, so that one faulty signal does not decide the regime

type Gather = Callable[[Array], Array]
"""Gives each row its entry of a models x regimes table."""


class Regimes(StructOfArrays):
    exists: Array  # K
    is_rest: Array  # K: the machine stands still
    centre: Array  # K x d, float64 so that values near 1e9 keep their precision
    inverse_sigma: Array  # K x d; 0 for a signal that is not scored in the regime
    log_sigma: Array  # K x d
    reach_up: Array  # K x d: sigmas to the highest centre of any regime
    reach_down: Array  # K x d
    pooled_sigma: Array  # d: within the running regimes, and the least of any regime
    votes: Array  # d: less for a signal that lags behind a change of regime
    category_columns: Array  # C, counted from 1
    category_codes: Array  # K x C x MAX_CATEGORIES: the codes that occur in the regime, plus 1

    @classmethod
    def create(cls, width: int) -> Regimes:
        return cls(
            np.ones(1, bool),
            np.zeros(1, bool),
            np.zeros((1, width)),
            create_zeros(1, width),
            create_zeros(1, width),
            create_zeros(1, width),
            create_zeros(1, width),
            np.zeros(width),
            create_zeros(width),
            np.zeros(0, np.intp),
            np.zeros((1, 0, 0)),
        )


def find_clusters(values: Array, resolution: Array, max_count: int) -> list[Array]:
    """Row indices per cluster. A row that lacks the signal of a split is in neither part."""
    pending, finished = [np.arange(len(values))], list[Array]()
    while pending and len(pending) + len(finished) < max_count:
        members = pending.pop(0)
        if parts := _split_cluster(values[members], resolution):
            pending += [members[part] for part in parts]
        else:
            finished.append(members)
    clusters = finished + pending
    if len(clusters) > 1 and not _are_distinct(values, clusters, resolution):
        return [np.arange(len(values))]
    return clusters


def _count_required_signals(values: Array) -> float:
    varying_count = np.count_nonzero(np.fmax.reduce(values) > np.fmin.reduce(values))
    return float(parameters.REGIME_SIGNAL_FRACTION * varying_count)


def _are_distinct(values: Array, clusters: list[Array], resolution: Array) -> bool:
    """One cluster is a stop, or enough signals have ranges in them that do not overlap."""
    quantiles = [statistics.compute_quantiles(values[rows], 0.16, 0.5, 0.84) for rows in clusters]
    low, median, high = np.array(quantiles).swapaxes(0, 1)
    sigma = (high - low) / 2
    if _find_rest(median, sigma + resolution).any():
        return True
    pooled = np.sqrt(np.average(sigma**2, axis=0, weights=list(map(len, clusters))))
    extent = np.fmax.reduce(median) - np.fmin.reduce(median)
    is_distinct = extent > 2 * parameters.OUTLIER_SIGMAS * pooled
    return bool(is_distinct.sum() >= _count_required_signals(values))


def _split_cluster(values: Array, resolution: Array) -> tuple[Array, Array] | None:
    """Splits at the clearest gap, if it separates enough signals to be the whole machine's.

    A gap in one signal alone is usually a coarse sensor, a spike or a past shift of level.
    """
    count, min_count = len(values), parameters.MIN_REGIME_POINTS
    if count < 2 * min_count:
        return None
    ordered = statistics.sort_columns(values)
    # Any rank near the ends; further in, the gap spans enough ranks to skip some.
    near = np.unique(np.geomspace(min_count, count / 2, 64).astype(np.intp))
    rank = np.concatenate([near, count - near])
    size = np.minimum(rank, count - rank)
    outlier_count = size // 16
    flank = np.minimum(np.maximum(size // 4, min_count - 2), size - outlier_count - 1)
    below, above = ordered[:, rank - outlier_count - 1], ordered[:, rank + outlier_count]
    width = np.maximum(
        below - ordered[:, rank - outlier_count - 1 - flank],
        ordered[:, rank + outlier_count + flank] - above,
    )
    ratio = statistics.fill_nan((above - below) / (width + resolution[:, None]))
    column, index = np.unravel_index(ratio.argmax(), ratio.shape)
    if ratio[column, index] < parameters.REGIME_GAP_RATIO:
        return None
    threshold = (below[column, index] + above[column, index]) / 2
    gap_ratio, required_count = parameters.REGIME_GAP_RATIO, _count_required_signals(values)
    has_gap = (above - below > gap_ratio / 2 * (width + resolution[:, None] / 3)).any(axis=1)
    if has_gap.sum() < required_count:
        return None
    parts = values[:, column] <= threshold, values[:, column] > threshold
    deciles = np.array(
        [statistics.compute_quantiles(values[part], 0.1, 0.3, 0.5, 0.7, 0.9) for part in parts]
    )
    # The narrowest quintile, since a part may hold further clusters.
    widths = np.diff(deciles, axis=1).min(axis=1).sum(axis=0)
    is_apart = np.abs(deciles[1, 2] - deciles[0, 2]) > gap_ratio * widths + resolution / 2
    return parts if is_apart.sum() >= required_count else None


def find_outlier_rows(values: Array, resolution: Array) -> Array:
    """Several signals far from a cluster at once: a ramp, or a stop too short to be a regime."""
    tail = 5 * parameters.TAIL_FRACTION
    low, high = statistics.compute_quantiles(values, tail, 1 - tail)
    is_far = np.abs(values - (low + high) / 2) > 1.5 * (high - low) + 2 * resolution
    is_outlier = statistics.count_per_row(is_far & (high > low)) >= 2
    return is_outlier & bool(is_outlier.mean() < tail)


def fit_regimes(clusters: Sequence[Array], resolution: Array, is_categorical: Array) -> Regimes:
    """`clusters` holds each regime's rows of values."""
    moments = [
        statistics.compute_winsorized_moments(rows, parameters.TAIL_FRACTION) for rows in clusters
    ]
    centre, sigma = np.array(moments).swapaxes(0, 1)
    is_known = np.isfinite(centre + sigma) & ~is_categorical
    centre = np.where(is_known, centre, np.nan)
    is_rest = _find_rest(centre, sigma + resolution)
    # Parts that cool down at rest vary far more than they do while running.
    weights = np.array([len(rows) for rows in clusters])[:, None] * is_known
    weights = weights * np.where(is_rest, 1e-9, 1)[:, None]
    variance = (weights * np.where(is_known, sigma, 0) ** 2).sum(axis=0) / weights.sum(axis=0)
    pooled = np.where(is_categorical, 1, np.fmax(np.sqrt(variance), resolution / 3))
    sigma = np.fmax(sigma, pooled)
    reaches = np.array([np.fmax.reduce(centre) - centre, centre - np.fmin.reduce(centre)])
    reach_up, reach_down = statistics.fill_nan(reaches / sigma).astype(np.float32)
    return Regimes(
        np.ones(len(clusters), bool),
        is_rest,
        statistics.fill_nan(centre),
        invert_positive(sigma, is_known),
        # A signal that a regime lacks costs what an outlier would.
        np.where(is_known, np.log(sigma / pooled), parameters.OUTLIER_SIGMAS).astype(np.float32),
        reach_up,
        reach_down,
        pooled,
        np.ones(len(pooled), np.float32),
        *_list_categories(clusters, is_categorical),
    )


def fill_from_nearest(regimes: Regimes, columns: list[int]) -> None:
    """A signal in alarm has no healthy values in a regime that is new since, so it is scored there
    as in the nearest regime that has some. Otherwise its fault would look recovered."""
    is_known = regimes.inverse_sigma > 0
    for column in columns:
        donors = np.flatnonzero(is_known[:, column])
        for index in np.flatnonzero(~is_known[:, column]) if len(donors) else ():
            gaps = (regimes.centre[donors] - regimes.centre[index]) * regimes.inverse_sigma[index]
            donor = donors[np.log1p(np.abs(gaps * is_known[donors])).sum(axis=1).argmin()]
            for table in regimes.centre, regimes.inverse_sigma, regimes.log_sigma:
                table[index, column] = table[donor, column]


def _find_rest(centre: Array, sigma: Array) -> Array:
    """The regimes in which many of the signals that tell regimes apart are near zero."""
    size = np.abs(centre)
    extent = np.fmax.reduce(centre) - np.fmin.reduce(centre)
    is_distinct = extent > parameters.OUTLIER_SIGMAS * np.fmin.reduce(sigma)
    near_zero = ((size < parameters.REST_FRACTION * np.fmax.reduce(size)) & is_distinct).sum(axis=1)
    is_rest = near_zero >= max(1, parameters.REGIME_SIGNAL_FRACTION * is_distinct.sum())
    return np.asarray(is_rest & ~is_rest.all())


def _list_categories(clusters: Sequence[Array], is_categorical: Array) -> tuple[Array, Array]:
    columns = np.flatnonzero(is_categorical)
    codes = np.zeros((len(clusters), len(columns), MAX_CATEGORIES * bool(len(columns))))
    for table, rows in zip(codes, clusters, strict=True):
        for known, series in zip(table, rows[:, columns].T, strict=True):
            screening = np.unique(series[~np.isnan(series)])[: len(known)]
            known[: len(screening)] = screening + 1
    return columns + 1, codes


def assign_regimes(regimes: Regimes, model: Array, values: Array) -> Array:
    count = regimes.exists.shape[1]
    if count == 1:
        return np.zeros(len(values), np.intp)
    costs, votes = np.empty((count, len(values)), np.float32), gather_rows(regimes.votes, model)
    for regime in range(count):
        centre, inverse_sigma, log_sigma, exists = (
            gather_rows(table[:, regime], model)
            for table in (regimes.centre, regimes.inverse_sigma, regimes.log_sigma, regimes.exists)
        )
        cost = _compute_z_scores(values, centre, inverse_sigma)
        cost = np.log(cost * cost + _DEGREES_OF_FREEDOM) * ((_DEGREES_OF_FREEDOM + 1) / 2)
        cost += log_sigma
        costs[regime] = np.where(exists, np.vecdot(np.fmax(cost, 0, out=cost), votes), np.inf)
    return np.asarray(costs.argmin(axis=0))


def create_gather(regimes: Regimes, model: Array, regime: Array) -> Gather:
    index = model * regimes.exists.shape[1] + regime
    if index.item(0) == index.item(-1) and index.min() == index.max():
        index = index[:1]
    return lambda table: np.asarray(table.reshape(-1, *table.shape[2:]).take(index, axis=0))


def standardize(regimes: Regimes, model: Array, regime: Array, values: Array) -> Array:
    """z-scores within each row's regime. A category has 0 where it is known in that regime."""
    gather = create_gather(regimes, model, regime)
    z_scores = _compute_z_scores(values, gather(regimes.centre), gather(regimes.inverse_sigma))
    for index in range(regimes.category_columns.shape[1]):
        rows = np.flatnonzero(regimes.category_columns[model, index])
        columns = regimes.category_columns[model[rows], index] - 1
        codes = regimes.category_codes[model[rows], regime[rows], index]
        is_unknown = (codes != values[rows, columns, None] + 1).all(axis=1) & (codes[:, 0] != 0)
        z_scores[rows, columns] += UNKNOWN_CATEGORY_Z_SCORE * is_unknown
    return z_scores


def classify_rows(regimes: Regimes, values: Array) -> tuple[Array, Array]:
    """For one model's rows: the regimes and the z-scores."""
    stack, model = regimes.take(None), np.zeros(len(values), np.intp)
    regime = assign_regimes(stack, model, values)
    return regime, standardize(stack, model, regime, values)


def _compute_z_scores(values: Array, centre: Array, inverse_sigma: Array) -> Array:
    z_scores = values - centre
    z_scores *= inverse_sigma
    return np.asarray(z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=z_scores).astype(np.float32))
