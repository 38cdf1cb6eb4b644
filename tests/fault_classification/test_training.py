"""The SVM's decision values against scikit-learn, and the cross-validation folds."""

import numpy as np
import pytest
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from ocsvm_monitor.fault_classification.training import fit_svm, generate_folds


def test_decision_values_match_scikit_learn():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [10, 30, 50])
    x, x_test = rng.normal(size=(90, 5)) + np.eye(5)[y] * 2, rng.normal(size=(40, 5))
    svm = SVC(C=3, gamma=0.5 / x.var(axis=0).sum(), class_weight="balanced")
    expected = OneVsRestClassifier(svm).fit(x, y).decision_function(x_test)
    np.testing.assert_allclose(
        fit_svm(x, y, 0.5, 3).compute_decision_values(x_test), expected, atol=5e-3
    )


@pytest.mark.parametrize("seed", range(20))
def test_folds_split_only_single_episodes_and_leave_gaps(seed):
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.repeat(np.arange(4), [1, *rng.integers(1, 6, 3)]))
    episode_indices = np.repeat(np.arange(len(classes)), rng.integers(1, 12, len(classes)))
    y, all_test_rows = classes[episode_indices], []
    for train_rows, test_rows in generate_folds(episode_indices, y):
        assert set(y[train_rows]) == set(y)
        all_test_rows += test_rows.tolist()
        for split_episode in set(episode_indices[train_rows]) & set(episode_indices[test_rows]):
            assert (classes == classes[split_episode]).sum() == 1
            episode_train_rows, episode_test_rows = (
                rows[episode_indices[rows] == split_episode] for rows in (train_rows, test_rows)
            )
            assert np.abs(episode_train_rows[:, None] - episode_test_rows).min() > 1
    assert len(set(all_test_rows)) == len(all_test_rows)
    assert set(np.flatnonzero(np.bincount(classes)[y] > 1)) <= set(all_test_rows)
