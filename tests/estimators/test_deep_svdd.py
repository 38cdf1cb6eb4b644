import numpy as np
import pytest

from ocsvm_monitor import DeepSvdd
from ocsvm_monitor.estimators.archive import unpack_archive
from ocsvm_monitor.estimators.deep_svdd import Loss, Network, compute_activations
from tests.estimators.test_solver import generate_normal_rows


@pytest.mark.parametrize("widths", [(4, 3), (4, 6, 3), (4, 5, 6, 2)])
def test_the_gradient_matches_finite_differences(widths):
    initial_weights = [
        generate_normal_rows(*widths[i : i + 2], seed=i) for i in range(len(widths) - 1)
    ]
    loss = Loss(
        generate_normal_rows(30, 4, seed=9),
        Network(initial_weights, np.ones(widths[-1])),
        weight_decay=0.3,
    )
    point = loss.flatten_initial_weights() * 0.7 + 0.1
    perturbations = np.eye(len(point)) * 1e-6
    expected = [(loss(point + delta)[0] - loss(point - delta)[0]) / 2e-6 for delta in perturbations]
    assert loss(point)[1] == pytest.approx(expected, abs=1e-5)


def test_long_training_does_not_collapse_even_with_inputs_that_can_act_as_a_bias():
    # One-hot features sum to 1, so the network could map every row to the centre through them.
    rows = np.column_stack([generate_normal_rows(300, 3), np.arange(300) % 2])
    model = DeepSvdd(categorical=[3], layers=(16, 4), weight_decay=0, maximum_iterations=500)
    assert -model.fit(rows).raw_value(rows).mean() > 1
    assert model.is_anomaly([[0, 0, 0, 1], [9, -9, 9, 1]]).tolist() == [False, True]


@pytest.mark.parametrize("column_count", [1, 2, 8])
def test_mean_row_scores_as_normal(column_count):
    rows = generate_normal_rows(300, column_count)
    assert DeepSvdd().fit(rows).anomaly_score([rows.mean(axis=0)])[0] < 0.5


def test_training_keeps_the_centre_and_adds_no_bias():
    short, long = (
        unpack_archive(
            DeepSvdd(maximum_iterations=iteration_count)
            .fit(generate_normal_rows(200, 3))
            .to_bytes()
        )[1]
        for iteration_count in (1, 30)
    )
    assert np.array_equal(short["centre"], long["centre"])
    assert not np.allclose(short["layer0"], long["layer0"])
    assert not compute_activations([long["layer0"], long["layer1"]], np.zeros((1, 4)))[-1].any()
