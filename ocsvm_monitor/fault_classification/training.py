"""Trains a classifier on labelled episodes. Runs in the fit process and needs scikit-learn."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from ocsvm_monitor.estimators.arrays import Floats, Indices
from ocsvm_monitor.fault_classification import features
from ocsvm_monitor.fault_classification.episodes import Episode
from ocsvm_monitor.fault_classification.model import (
    Classifier,
    OneVsRestSvm,
    PatternIndex,
    compute_squared_distances,
    compute_svm_inputs,
)

MAX_TRAINING_WINDOWS = 1000  # divided evenly among the episodes
FOLD_COUNT = 3
GAP_WINDOWS = 1  # excluded on each side of a test block within an episode
# The middle value comes first because the first wins ties, which are common with few labels.
COSTS = (10.0, 1.0, 100.0, 0.1)
GAMMAS = (0.3, 0.03, 3.0)  # times 1 / the training rows' total variance
# Cosine similarities. A known fault combined with an equally large unknown one scores 0.71.
STATIONARY_MIN_SIMILARITY = 0.8
NONSTATIONARY_MIN_SIMILARITY = 0.6


def train_classifier(examples: Sequence[tuple[str, Episode]]) -> Classifier:
    faults = tuple(sorted({fault for fault, _ in examples}))
    signals = tuple(dict.fromkeys(signal for _, episode in examples for signal in episode.signals))
    tables = [
        features.align_to_signals(episode.windows, episode.signals, signals)
        for _, episode in examples
    ]
    classes = np.array([faults.index(fault) for fault, _ in examples])
    patterns = _build_pattern_index(tables, classes, [episode.stride for _, episode in examples])
    platt = np.full((len(faults), 2), np.nan)
    if len(faults) == 1:
        return Classifier(faults, signals, patterns, None, platt)

    windows_per_episode = max(MAX_TRAINING_WINDOWS // len(tables), 1)
    tables = [table[:: -(-len(table) // windows_per_episode)] for table in tables]
    episode_indices = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    x, y = compute_svm_inputs(np.concatenate(tables)), classes[episode_indices]
    splits = list(generate_folds(episode_indices, y))
    cv_decisions = {
        parameters: _cross_validate(x, y, splits, *parameters)
        for parameters in itertools.product(GAMMAS, COSTS)
    }
    gamma, cost = max(
        cv_decisions, key=lambda parameters: _compute_balanced_accuracy(cv_decisions[parameters], y)
    )
    for fault in np.flatnonzero(np.bincount(classes) > 1):
        platt[fault] = _fit_platt_sigmoid(
            cv_decisions[gamma, cost][:, fault], y == fault, episode_indices
        )
    return Classifier(faults, signals, patterns, fit_svm(x, y, gamma, cost), platt)


def generate_folds(episode_indices: Indices, y: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Yield training and test row indices. An episode is split only if its fault has no other."""
    for fold in range(FOLD_COUNT):
        is_test, is_excluded = np.zeros(len(y), bool), np.zeros(len(y), bool)
        for fault in np.unique(y):
            rows = np.flatnonzero(y == fault)
            if len(fault_episodes := np.unique(episode_indices[rows])) > 1:
                is_test |= np.isin(episode_indices, fault_episodes[fold::FOLD_COUNT])
            elif len(block := np.array_split(rows, FOLD_COUNT)[fold]):
                is_near_block = (rows >= block[0] - GAP_WINDOWS) & (rows <= block[-1] + GAP_WINDOWS)
                if not is_near_block.all():  # otherwise no training rows would remain
                    is_test[block], is_excluded[rows[is_near_block]] = True, True
        if is_test.any():
            yield np.flatnonzero(~is_test & ~is_excluded), np.flatnonzero(is_test)


def fit_svm(x: Floats, y: Indices, gamma: float, cost: float) -> OneVsRestSvm:
    """Scales by the total variance of `x`: per-feature scaling would amplify healthy signals."""
    gamma /= max(float(x.var(axis=0).sum()), 1e-3)
    kernel = np.exp(-gamma * compute_squared_distances(x, x)).astype(np.float64)
    weights, intercepts = np.zeros((len(x), y.max() + 1)), np.zeros(y.max() + 1)
    for fault in range(len(intercepts)):
        svm = SVC(C=cost, kernel="precomputed", class_weight="balanced").fit(kernel, y == fault)
        weights[svm.support_, fault], intercepts[fault] = svm.dual_coef_[0], svm.intercept_[0]
    is_support_vector = weights.any(axis=1)
    return OneVsRestSvm(x[is_support_vector], weights[is_support_vector], intercepts, gamma)


def _cross_validate(
    x: Floats, y: Indices, splits: list[tuple[Indices, Indices]], gamma: float, cost: float
) -> Floats:
    """Out-of-fold decision values, rows x faults. NaN for rows that are in no test set."""
    decisions = np.full((len(y), y.max() + 1), np.nan)
    for train_rows, test_rows in splits:
        decisions[test_rows] = fit_svm(
            x[train_rows], y[train_rows], gamma, cost
        ).compute_decision_values(x[test_rows])
    return decisions


def _compute_balanced_accuracy(decisions: Floats, y: Indices) -> float:
    is_test = ~np.isnan(decisions[:, 0])
    is_correct, y = decisions[is_test].argmax(axis=1) == y[is_test], y[is_test]
    return float(sum(is_correct[y == fault].mean() for fault in np.unique(y)))


def _fit_platt_sigmoid(
    decisions: Floats, is_positive: np.ndarray, episode_indices: Indices
) -> tuple[float, float]:
    """Platt scaling. Each episode has weight 1, because its windows are not independent."""
    is_test = ~np.isnan(decisions)
    decisions, is_positive, episode_indices = (
        decisions[is_test],
        is_positive[is_test],
        episode_indices[is_test],
    )
    if is_positive.all():
        return np.nan, np.nan
    positive_count, negative_count = (
        len(np.unique(episode_indices[is_positive])),
        len(np.unique(episode_indices[~is_positive])),
    )
    target = np.where(
        is_positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2)
    )
    weight = 1 / np.bincount(episode_indices)[episode_indices]
    sigmoid = LogisticRegression(alpha=1e-4).fit(
        np.tile(decisions, 2)[:, None],
        np.repeat([1, 0], len(decisions)),
        sample_weight=np.concatenate([weight * target, weight * (1 - target)]),
    )
    return float(sigmoid.coef_[0, 0]), float(sigmoid.intercept_[0])


def _build_pattern_index(
    tables: list[Floats], classes: Indices, strides: list[int]
) -> PatternIndex:
    """Also indexes each episode's first windows, so that an initial transient is recognised."""
    entries = []
    for rows, fault, stride in zip(tables, classes, strides, strict=True):
        min_similarity = STATIONARY_MIN_SIMILARITY
        if len(rows) > 1:
            early, late = (features.compute_pattern(half) for half in np.array_split(rows, 2))
            min_similarity = max(
                STATIONARY_MIN_SIMILARITY * float(early @ late), NONSTATIONARY_MIN_SIMILARITY
            )
        entries.append((features.compute_pattern(rows), fault, np.inf, min_similarity))
        entries += [
            (
                features.compute_pattern(rows[:count]),
                fault,
                count * stride,
                STATIONARY_MIN_SIMILARITY,
            )
            for count in (1, 3, 9)
            if count < len(rows)
        ]
    return PatternIndex(*(np.array(column) for column in zip(*entries, strict=True)))
