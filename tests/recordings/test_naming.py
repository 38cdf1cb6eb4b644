"""Fault classification targets on the Tennessee Eastman process."""

from bench.naming import compute_accuracy, evaluate_tep


def test_tep_faults_are_classified_from_one_label_and_unknown_without_it(recordings):
    summary = compute_accuracy(evaluate_tep(recordings))
    assert summary["cases"] == 8
    assert summary["right"] >= 7
    assert summary["unknown when left out"] >= 6
