"""Peers for the field recordings: PCA and a one-class SVM, each refitted on a sliding window."""

import numpy as np
import pandas as pd
lazy from sklearn.svm import OneClassSVM

from bench.field_data import DAY_SECONDS, count_alarms, inject_faults, load_recording
from bench.recordings import PEER_QUANTILE, Alarms

THRESHOLDS = (14, 10, 8, 6, 5, 4, 3, 2.5, 2, 1.7, 1.5, 1.25, 1)
FIRST_FIT_DAYS, REFIT_DAYS, WINDOW_DAYS = 6.5, 3, 30
MIN_TRAINING_ROWS, THINNED_TRAINING_ROWS = 200, 1500
DEBOUNCE_ROWS = 3
CLEAR_FRACTION = 0.6  # of the threshold
EPSILON = 1e-9


def fit_pca(training_rows):
    """Hotelling's T² on 90% of the variance, and the squared prediction error."""
    variances, axes = np.linalg.eigh(np.cov(training_rows.T))
    variances, axes = variances[::-1].clip(EPSILON), axes[:, ::-1]
    rank = min(np.searchsorted(variances.cumsum() / variances.sum(), 0.9) + 1, len(variances) - 1)

    def score_rows(rows):
        squares = (rows @ axes) ** 2
        t_squared = (squares / variances)[:, :rank].sum(axis=1)
        return np.sqrt(np.column_stack([t_squared, squares[:, rank:].sum(axis=1)]))

    return score_rows


def fit_one_class_svm(training_rows):
    model = OneClassSVM(nu=0.05).fit(training_rows)
    return lambda rows: -np.log(model.score_samples(rows) + 1e-300)[:, None]


PEERS = {"PCA, T² and Q": fit_pca, "scikit-learn OneClassSVM": fit_one_class_svm}


def compute_severity(recording, fit_peer):
    """0 at the training rows' median score and 1 at their PEER_QUANTILE, debounced."""
    values = pd.DataFrame(recording.values).ffill().bfill().fillna(0).to_numpy()
    day_rows, severity = recording.count_rows(DAY_SECONDS), np.zeros(len(values))
    first_row, refit_rows = (
        max(int(FIRST_FIT_DAYS * day_rows), MIN_TRAINING_ROWS),
        REFIT_DAYS * day_rows,
    )
    for start in range(first_row, len(values), refit_rows):
        window = values[max(0, start - WINDOW_DAYS * day_rows) : start]
        window = window[:: len(window) // THINNED_TRAINING_ROWS | 1]
        mean, sigma = window.mean(axis=0), window.std(axis=0)
        sigma[sigma < EPSILON] = 1
        training_rows = (window - mean) / sigma
        score_rows = fit_peer(training_rows)
        median, high = np.quantile(score_rows(training_rows), [0.5, PEER_QUANTILE], axis=0)
        scores = score_rows((values[start : start + refit_rows] - mean) / sigma)
        scaled = (scores - median) / np.maximum(high - median, EPSILON)
        severity[start : start + refit_rows] = scaled.max(axis=1)
    return pd.Series(severity).rolling(DEBOUNCE_ROWS).min().fillna(0)


def apply_threshold(severity, threshold):
    """An alarm with hysteresis."""
    is_clear = severity.rolling(DEBOUNCE_ROWS).max() < CLEAR_FRACTION * threshold
    state = pd.Series(np.select([severity > threshold, is_clear], [1, 0], np.nan))
    return Alarms.from_active(state.ffill().to_numpy() > 0)


def score_peer(path, seed, fit_peer):
    """The peer's counts on one recording, by threshold."""
    recording = load_recording(path)
    faulty, intervals = inject_faults(recording, seed)
    severities = [compute_severity(each, fit_peer) for each in (recording, faulty)]
    return {
        threshold: count_alarms(
            recording, *(apply_threshold(each, threshold) for each in severities), intervals
        )
        for threshold in THRESHOLDS
    }
