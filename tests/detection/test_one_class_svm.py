"""Compares the detection method's one-class SVM with scikit-learn's."""

import numpy as np
import pytest
from sklearn.svm import OneClassSVM

from ocsvm_monitor.detection import parameters
from ocsvm_monitor.detection.one_class_svm import compute_distance, compute_severity, fit_svm

FEATURES = np.random.default_rng(0).uniform(0, 0.8, (256, 5)).astype(np.float32)
IS_WATCHED = np.ones(5, bool)


def compute_distances(svm, rows):
    return compute_distance(svm.take(None), np.zeros(len(rows), np.intp), rows)


@pytest.mark.parametrize("nu", [0.02, 0.1, 0.5])
def test_the_distance_is_that_of_the_capped_simplex_solution(nu):
    svm, mapped = fit_svm(FEATURES, IS_WATCHED, nu), FEATURES**parameters.FEATURE_POWER
    assert svm.alpha.sum() == pytest.approx(1) and svm.alpha.max() <= 1.0001 / (nu * 256)
    oracle = OneClassSVM(nu=nu, gamma=parameters.GAMMA, tol=1e-7).fit(mapped)
    expected = -np.log(oracle.score_samples(mapped) / (nu * 256))
    np.testing.assert_allclose(compute_distances(svm, FEATURES), expected, atol=2e-3)


@pytest.mark.parametrize("score", [1, 3, 100, 1e6])
def test_severity_is_about_the_chart_score_of_one_signal(score):
    svm, row = fit_svm(FEATURES, IS_WATCHED, 0.1), np.float32([[0.4, 0.4, score, 0.4, 0.4]])
    severity = compute_severity(svm.take(None), np.zeros(1, np.intp), compute_distances(svm, row))
    assert severity[0] == pytest.approx(score, rel=0.1)
