import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

from ocsvm_monitor import OneClassSvm
from tests.estimators.test_solver import generate_normal_rows


def test_decision_and_score_follow_their_definitions():
    rows, probes = generate_normal_rows(200, 3), generate_normal_rows(100, 3, seed=1) * 1.5
    model = OneClassSvm(nu=0.13, gamma=0.4, feature_scaling=False).fit(rows)

    def compute_raw_values(points):
        return rbf_kernel(points, model.support_vectors, gamma=0.4) @ model.coefficients

    assert model.rho == pytest.approx(
        compute_raw_values(model.support_vectors[model.coefficients < 0.0384]).mean()
    )
    assert model.decision_function(probes) == pytest.approx(compute_raw_values(probes) - model.rho)
    assert model.anomaly_score(probes) == pytest.approx(
        (compute_raw_values(rows) > compute_raw_values(probes)[:, None]).mean(1)
    )


@pytest.mark.parametrize("gamma_factor", [1, 5])
def test_large_batch_decisions_match_single_row_decisions(gamma_factor):
    rows = generate_normal_rows(3000, 8)
    model = OneClassSvm(gamma=0.125 * gamma_factor).fit(rows)
    for extreme_value in (0.0, 1e30):
        batch = np.vstack([rows * 1.3, np.full((1, 8), extreme_value)])
        batch_values = model.decision_function(batch)[::30]
        single_row_values = np.concatenate(
            [model.decision_function(row[None]) for row in batch[::30]]
        )
        assert np.abs(batch_values - single_row_values).max() < 1e-5 * np.ptp(single_row_values)


@pytest.mark.parametrize("approximation", [None, "nystroem", "fourier"])
def test_duplicates_in_a_large_baseline_tie_in_rank(approximation):
    rows = generate_normal_rows(6000, 4)
    rows[:2500] = 0.3
    model = OneClassSvm(approximation=approximation).fit(rows)
    raw_values = model.raw_value(rows)
    assert model.anomaly_score(rows[:1])[0] == pytest.approx(
        (raw_values > raw_values[0] + 1e-9).mean(), abs=0.01
    )


def test_diagnostics_read_as_attributes_and_by_name(tmp_path):
    model = OneClassSvm(nu=0.2).fit(generate_normal_rows(100, 2))
    diagnostics = model.diagnostics
    assert (
        diagnostics.example_count
        == diagnostics["example_count"]
        == dict(diagnostics)["example_count"]
        == 100
    )
    assert diagnostics.support_vectors == len(model.support_vectors) == len(model.coefficients)
    assert diagnostics.options["nu"] == 0.2 and diagnostics.held_out_admitted is None
    model.save(tmp_path / "m")
    assert OneClassSvm.load(tmp_path / "m").diagnostics == diagnostics


def test_the_threshold_is_independent_of_nu_and_can_be_overridden():
    rows = generate_normal_rows(400, 3)
    model = OneClassSvm(nu=0.5, anomaly_threshold=0.9).fit(rows)
    assert model.is_anomaly(rows).sum() == 40
    assert model.is_anomaly(rows, anomaly_threshold=0.75).sum() == 100
    with pytest.raises(ValueError, match="anomaly_threshold must be a number from 0 to 1"):
        model.is_anomaly(rows, 95)


def test_small_coefficients_are_dropped_but_never_the_largest():
    rows = generate_normal_rows(300, 6)
    alpha = OneClassSvm().fit(rows).coefficients
    pruned = OneClassSvm(support_vector_tolerance=0.01).fit(rows)
    assert pruned.coefficients == pytest.approx(alpha[alpha > 0.01] / alpha[alpha > 0.01].sum())
    assert pruned.is_anomaly(rows).sum() == 15
    assert OneClassSvm(support_vector_tolerance=1).fit(rows).coefficients.tolist() == [1]


def test_nu_of_one_gives_equal_coefficients():
    model = OneClassSvm(nu=1).fit(generate_normal_rows(49, 2))
    assert model.coefficients == pytest.approx(np.full(49, 1 / 49))
    assert model.decision_function(generate_normal_rows(49, 2)).max() == pytest.approx(0, abs=1e-12)


def test_median_gamma():
    model = OneClassSvm(gamma="median", feature_scaling=False).fit(generate_normal_rows(200, 3))
    assert 1 / model.diagnostics.gamma == pytest.approx(
        np.median(pdist(generate_normal_rows(200, 3)) ** 2)
    )


@pytest.mark.parametrize(("column_count", "nu"), [(2, 0.1), (8, 0.05), (40, 0.3)])
def test_auto_gamma_accepts_one_minus_nu_of_new_rows(column_count, nu):
    model = OneClassSvm(gamma="auto", nu=nu).fit(generate_normal_rows(1500, column_count))
    admitted = (
        model.decision_function(generate_normal_rows(4000, column_count, seed=1)) >= 0
    ).mean()
    assert admitted == pytest.approx(1 - nu, abs=0.04)
    assert model.diagnostics.held_out_admitted == pytest.approx(admitted, abs=0.04)


def test_auto_gamma_detects_anomalies_between_clusters():
    def generate_corner_clusters(row_count, seed):
        return np.sign(generate_normal_rows(row_count, 3, seed)) + 0.15 * generate_normal_rows(
            row_count, 3, seed + 9
        )

    probes = np.vstack(
        [generate_corner_clusters(300, 1), np.random.default_rng(2).uniform(-1, 1, (300, 3))]
    )
    scale, auto = (
        roc_auc_score(
            np.arange(600) >= 300, model.fit(generate_corner_clusters(800, 0)).anomaly_score(probes)
        )
        for model in (OneClassSvm(), OneClassSvm(gamma="auto"))
    )
    assert auto > 0.9 > scale


@pytest.mark.parametrize(("approximation", "tolerance"), [("nystroem", 0.02), ("fourier", 0.1)])
def test_approximations_match_the_exact_boundary_at_a_fixed_size(approximation, tolerance):
    rows, probes = generate_normal_rows(8000, 4), generate_normal_rows(500, 4, seed=1) * 1.5
    expected = OneClassSvm().fit(rows).decision_function(probes)
    model = OneClassSvm(approximation=approximation, components=300).fit(rows)
    assert model.diagnostics.converged and model.support_vectors.shape[0] == 300
    assert np.abs(model.decision_function(probes) - expected).mean() < tolerance * np.ptp(expected)
    assert (model.decision_function(rows) < 0).mean() == pytest.approx(0.1, abs=0.01)


def test_collapsed_linear_boundary_warns():
    with pytest.warns(UserWarning, match="objective='svdd'"):
        OneClassSvm(kernel="linear").fit(generate_normal_rows(300, 3))


@pytest.mark.parametrize(
    "options", [{"gamma": 0.5}, {"kernel": "polynomial", "gamma": 1, "degree": 20}]
)
def test_kernel_overflow_is_rejected(options):
    with pytest.raises(ValueError, match="feature_scaling"):
        OneClassSvm(feature_scaling=False, **options).fit(generate_normal_rows(50, 2) * 1e9)


@pytest.mark.parametrize("unit", [1e-45, 1e45])
def test_unscaled_rows_beyond_single_precision_give_the_same_boundary(unit):
    rows = generate_normal_rows(200, 4)
    expected = OneClassSvm(feature_scaling=False).fit(rows).decision_function(rows)
    model = OneClassSvm(feature_scaling=False).fit(rows * unit)
    assert model.decision_function(rows * unit) == pytest.approx(expected, abs=1e-4)


def test_labels_reject_or_filter():
    rows, labels = generate_normal_rows(50, 2), ["normal"] * 40 + ["fault"] * 10
    with pytest.raises(ValueError, match="row 40 has the label 'fault'"):
        OneClassSvm().fit(rows, labels)
    filtered = OneClassSvm(baseline_selection_policy="filter").fit(rows, labels)
    assert np.array_equal(filtered.raw_value(rows), OneClassSvm().fit(rows[:40]).raw_value(rows))
    two_label_model = OneClassSvm(baseline_class_values=[0, 1]).fit(rows, np.arange(50) % 2)
    assert two_label_model.diagnostics.example_count == 50
    with pytest.raises(ValueError, match="no row has a label"):
        OneClassSvm(baseline_selection_policy="filter").fit(rows, np.zeros(50))
    with pytest.raises(ValueError, match="50 rows but 3 labels"):
        OneClassSvm().fit(rows, labels[:3])


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[("nu", value) for value in (0, 1.01, float("nan"), "0.1", True, None)],
        *[("gamma", value) for value in (0, -1, float("inf"), "Scale")],
        ("kernel", "poly"),
        ("degree", 2.5),
        ("feature_scaling", "no"),
        ("learning_power", 0),
        ("maximum_iterations", 0),
        ("baseline_class_values", "normal"),
        ("components", 10),
        ("seed", -1),
    ],
)
def test_error_names_the_invalid_option(option, value):
    with pytest.raises(ValueError, match=f"^{option} (must be|needs)"):
        OneClassSvm(**{option: value})


def test_numpy_values_are_accepted_as_options():
    model = OneClassSvm(nu=np.float32(0.25), seed=np.int64(2), categorical=np.array([1]))
    assert (
        OneClassSvm.from_bytes(model.fit(generate_normal_rows(30, 2).round()).to_bytes()).nu == 0.25
    )
