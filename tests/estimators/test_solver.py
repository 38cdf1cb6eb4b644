import tracemalloc

import numpy as np
import pytest
from scipy.optimize import brentq, minimize
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.svm import OneClassSVM

from ocsvm_monitor import OneClassSvm
from ocsvm_monitor.estimators.active_set import run_active_set
from ocsvm_monitor.estimators.rbf_fit import fit_rbf
from ocsvm_monitor.estimators.simplex import find_min_cost_vertex, project_onto_simplex


def generate_normal_rows(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


def assert_decisions_match(model, sklearn_model, rows, probes=None):
    probes = np.vstack([rows[:200], rows[:200] * 1.5]) if probes is None else probes
    expected = sklearn_model.decision_function(probes) / sklearn_model.dual_coef_.sum()
    assert model.diagnostics.converged
    assert np.abs(model.decision_function(probes) - expected).max() < 1e-3 * np.ptp(expected)


TABLES = {
    "one column": generate_normal_rows(500, 1),
    "two columns": generate_normal_rows(600, 2),
    "eight columns": generate_normal_rows(1500, 8),
    "wide": generate_normal_rows(200, 300),
    "duplicates": np.repeat(generate_normal_rows(60, 3), 10, axis=0),
    "integers": generate_normal_rows(800, 3).round(),
    "constant column": np.column_stack([generate_normal_rows(400, 3), np.full(400, 5.0)]),
    "two clusters": generate_normal_rows(900, 4) + 12 * (np.arange(900) % 3 == 0)[:, None],
    "heavy tails": np.random.default_rng(0).standard_t(1.5, (900, 5)),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("nu", [0.01, 0.1, 0.5, 0.93])
def test_agrees_with_scikit_learn(table, nu):
    rows, nu = TABLES[table], nu + 1e-4  # Where νn is an integer, ρ need not be unique.
    model = OneClassSvm(nu=nu, feature_scaling=False).fit(rows)
    assert model.diagnostics.gamma == pytest.approx(1 / rows.var(axis=0).sum())
    assert_decisions_match(
        model, OneClassSVM(nu=nu, gamma=model.diagnostics.gamma, tol=1e-7).fit(rows), rows
    )


@pytest.mark.parametrize(("row_count", "gamma"), [(500, 1e-4), (500, 30), (2500, 1.5), (9000, 0.2)])
def test_agrees_for_wide_and_narrow_kernels_and_nested_working_sets(row_count, gamma):
    rows = generate_normal_rows(row_count, 5)
    model = OneClassSvm(gamma=gamma, feature_scaling=False).fit(rows)
    assert_decisions_match(model, OneClassSVM(nu=0.1, gamma=gamma, tol=1e-6).fit(rows), rows)


def generate_correlated_rows(rng, row_count, column_count):
    """Three latent factors generate all the columns, at three operating points."""
    factors = (
        rng.normal(size=(row_count, 3)) + 4 * rng.normal(size=(3, 3))[np.arange(row_count) % 3]
    )
    return factors @ rng.normal(size=(3, column_count)) + 0.3 * rng.normal(
        size=(row_count, column_count)
    )


@pytest.mark.parametrize("seed", range(60))
def test_correlated_rows_of_any_shape_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count = int(rng.integers(30, 900)), (1, 2, 8, 50)[seed % 4]
    rows = generate_correlated_rows(rng, row_count, column_count)
    if seed % 3 == 0:
        copied = rows[rng.integers(row_count // 5, size=row_count)]
        rows = copied + rng.choice([0, 1e-3]) * generate_normal_rows(row_count, column_count, seed)
    nu = (0.001, 0.0107, 0.1003, 0.5001, 0.9991)[seed % 5]
    gamma = float(rng.choice([0.1, 1, 10])) / rows.var(axis=0).sum()
    model = OneClassSvm(nu=nu, gamma=gamma, feature_scaling=False).fit(rows)
    # scikit-learn's tolerance is absolute, and its coefficients sum to νn.
    assert_decisions_match(
        model, OneClassSVM(nu=nu, gamma=gamma, tol=1e-6 * nu * row_count).fit(rows), rows
    )


@pytest.mark.parametrize("column_count", [2, 20])
def test_warm_start_from_a_sample_reaches_the_same_boundary(column_count):
    rows = generate_correlated_rows(np.random.default_rng(column_count), 4001, column_count)
    model = OneClassSvm(feature_scaling=False).fit(rows)
    assert_decisions_match(
        model, OneClassSVM(nu=0.1, gamma=model.diagnostics.gamma, tol=1e-5).fit(rows), rows
    )


@pytest.mark.parametrize("seed", range(5))
def test_few_support_vectors_take_few_steps(seed):
    model = OneClassSvm(nu=0.01).fit(generate_correlated_rows(np.random.default_rng(seed), 300, 8))
    assert model.diagnostics.converged and model.diagnostics.iterations < 40


@pytest.mark.parametrize("seed", range(40))
def test_truncated_active_set_steps_stay_feasible_and_never_raise_the_objective(seed):
    rng = np.random.default_rng(seed)
    rows = generate_correlated_rows(rng, 200, (1, 2, 8)[seed % 3])
    kernel = ("rbf", "rbf", "polynomial", "linear")[seed % 4]
    matrix = pairwise_kernels(rows / rows.std(), metric=kernel)
    cap = rng.integers(1, 4, 200) / (200 * rng.uniform(0.01, 0.9))
    initial_alpha = find_min_cost_vertex(rng.normal(size=200), cap)
    for max_steps in (1, 2, 5, 1000):
        alpha, gradient, step_count = run_active_set(
            matrix, matrix @ initial_alpha, initial_alpha, cap, 1e-7, max_steps
        )
        assert 0 < step_count <= max_steps
        assert alpha.sum() == pytest.approx(1, abs=1e-9)
        assert (alpha >= 0).all() and (alpha <= cap).all()
        assert gradient == pytest.approx(matrix @ alpha, abs=1e-7 * matrix.max())
        assert alpha @ matrix @ alpha <= initial_alpha @ matrix @ initial_alpha


@pytest.mark.parametrize("seed", range(12))
def test_a_small_baseline_is_ranked_exactly(seed):
    rows = generate_correlated_rows(np.random.default_rng(seed), 600, (2, 8, 50)[seed % 3])
    model = OneClassSvm(nu=(0.01, 0.2)[seed % 2]).fit(rows)
    raw_values = model.raw_value(rows)
    expected = (raw_values > raw_values[:, None] + 1e-12 * raw_values.max()).mean(axis=1)
    assert model.anomaly_score(rows) == pytest.approx(expected)


def test_boundary_rows_of_a_large_baseline_have_distinct_scores():
    rows = generate_normal_rows(3000, 8)
    assert OneClassSvm(nu=0.01).fit(rows).is_anomaly(rows, 0.98).mean() == pytest.approx(
        0.02, abs=0.002
    )


@pytest.mark.parametrize("feature_scaling", [False, True])
def test_values_near_a_billion_keep_their_precision(feature_scaling):
    rows = generate_normal_rows(700, 4)
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    model = OneClassSvm(feature_scaling=feature_scaling).fit(rows + 1e9)
    expected = OneClassSVM(nu=0.1, tol=1e-7).fit(rows).decision_function(rows) / 70
    assert np.abs(model.decision_function(rows + 1e9) - expected).max() < 1e-3 * np.ptp(expected)


@pytest.mark.parametrize("kernel", ["linear", "polynomial"])
def test_other_kernels_agree_with_scikit_learn(kernel):
    rows = generate_normal_rows(501, 3) + 4
    options = {"nu": 0.2, "gamma": 0.1, "degree": 2, "coef0": 0.5}
    model = OneClassSvm(kernel=kernel, feature_scaling=False, **options).fit(rows)
    sklearn_model = OneClassSVM(kernel=kernel.removesuffix("nomial"), tol=1e-7, **options).fit(rows)
    assert_decisions_match(model, sklearn_model, rows)


@pytest.mark.parametrize("schedule", ["constant", "inverse_scaling"])
def test_projected_gradient_reaches_the_same_boundary(schedule):
    rows = generate_normal_rows(151, 6)
    model = OneClassSvm(
        solver="projected_gradient",
        gamma=0.2,
        feature_scaling=False,
        learning_rate=1e3 if schedule == "constant" else 1,
        learning_schedule=schedule,
        learning_power=0.1,
        tolerance=1e-9,
        maximum_iterations=20_000,
    ).fit(rows)
    assert_decisions_match(model, OneClassSVM(nu=0.1, gamma=0.2, tol=1e-7).fit(rows), rows)


def test_projected_gradient_never_raises_the_objective():
    def compute_objective(iterations):
        model = OneClassSvm(
            solver="projected_gradient", gamma=0.3, learning_rate=1e4, maximum_iterations=iterations
        ).fit(generate_normal_rows(80, 3))
        return (
            model.coefficients @ rbf_kernel(model.support_vectors, gamma=0.3) @ model.coefficients
        )

    assert (np.diff([compute_objective(iterations) for iterations in range(1, 12)]) < 0).all()


@pytest.mark.parametrize("solver", ["smo", "projected_gradient"])
def test_early_stop_is_reported_and_leaves_a_feasible_model(solver):
    model = OneClassSvm(solver=solver, maximum_iterations=2).fit(generate_normal_rows(500, 4))
    assert (model.diagnostics.converged, model.diagnostics.iterations) == (False, 2)
    assert model.diagnostics.final_delta > 0
    assert model.coefficients.sum() == pytest.approx(1) and model.coefficients.max() < 1 / 49.999


def test_a_tight_tolerance_is_met():
    rows = generate_normal_rows(401, 6)
    model = OneClassSvm(tolerance=1e-9, gamma=0.2, feature_scaling=False).fit(rows)
    expected = OneClassSVM(nu=0.1, gamma=0.2, tol=1e-9).fit(rows).decision_function(rows) / 40.1
    assert model.diagnostics.converged
    assert model.decision_function(rows) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("seed", range(60))
def test_constraints_and_the_bounds_of_nu_hold(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count = int(2 ** rng.uniform(0, 10.5)), int(rng.integers(1, 12))
    nu = float(rng.choice([1e-6, 0.02, 0.25, 0.5, 1, rng.uniform(0.01, 1)]))
    rows = rng.standard_t(3, (row_count, column_count)).round(int(rng.choice([0, 1, 9])))
    options = [{}, {"gamma": 2.0}, {"kernel": "linear"}, {"kernel": "polynomial", "degree": 2}]
    model = OneClassSvm(nu=nu, objective="svdd", **options[seed % 4]).fit(rows)
    alpha, decision = model.coefficients, model.decision_function(rows)
    assert model.diagnostics.converged
    assert alpha.sum() == pytest.approx(1, abs=1e-12)
    assert alpha.min() > 0 and alpha.max() <= (1 + 1e-9) / (nu * row_count)
    assert len(alpha) >= nu * row_count - 1e-6
    assert (decision < -1e-3 * max(np.ptp(decision), 0.01)).sum() <= nu * row_count


@pytest.mark.parametrize("seed", range(40))
def test_projection_is_the_nearest_point(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(1, 60))
    point = rng.normal(size=row_count).round(seed % 3) * 10.0 ** rng.integers(-3, 3)
    cap = rng.integers(1, 4, row_count) / (row_count * rng.uniform(0.02, 0.99))
    shift = brentq(
        lambda shift: (point - shift).clip(0, cap).sum() - 1, (point - cap).min(), point.max()
    )
    assert project_onto_simplex(point, 1, cap) == pytest.approx(
        (point - shift).clip(0, cap), abs=1e-9
    )


def test_svdd_with_the_rbf_kernel_equals_the_one_class_svm():
    rows = generate_normal_rows(300, 3)
    svdd, ocsvm = (OneClassSvm(objective=name).fit(rows) for name in ("svdd", "ocsvm"))
    assert svdd.decision_function(rows * 2) == pytest.approx(ocsvm.decision_function(rows * 2))


@pytest.mark.parametrize("kernel", ["rbf", "linear", "polynomial"])
def test_svdd_agrees_with_a_general_qp_solver(kernel):
    rows = generate_normal_rows(62, 3) + 1
    probes = generate_normal_rows(40, 3, seed=1) * 2
    cap = 1 / (0.2 * 62)
    options = {"gamma": 0.3, "degree": 2, "coef0": 1.0}

    def compute_gram(left, right):
        return pairwise_kernels(left, right, metric=kernel, filter_params=True, **options)

    matrix = compute_gram(rows, rows)
    alpha = minimize(
        lambda a: (a @ matrix @ a - a @ matrix.diagonal(), 2 * matrix @ a - matrix.diagonal()),
        np.full(62, 1 / 62),
        jac=True,
        method="SLSQP",
        bounds=[(0, cap)] * 62,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1},
        options={"ftol": 1e-13, "maxiter": 1000},
    ).x

    def compute_squared_distance(points):
        diagonal = compute_gram(points, points).diagonal()
        return diagonal - 2 * compute_gram(points, rows) @ alpha + alpha @ matrix @ alpha

    squared_radius = compute_squared_distance(rows[(alpha > 1e-6) & (alpha < cap - 1e-6)]).mean()
    expected = (squared_radius - compute_squared_distance(probes)) / 2
    model = OneClassSvm(nu=0.2, kernel=kernel, objective="svdd", feature_scaling=False, **options)
    error = model.fit(rows).decision_function(probes) - expected
    assert np.abs(error).max() < 1e-3 * np.ptp(expected)


def test_duplicate_rows_add_no_redundant_support_vectors():
    model = OneClassSvm().fit(generate_normal_rows(20_000, 5) > 0)
    assert model.diagnostics.converged
    assert 2000 <= len(model.coefficients) <= 2000 + 2**5


@pytest.mark.parametrize("seed", range(8))
def test_near_duplicates_add_few_redundant_support_vectors(seed):
    rows = generate_normal_rows(12, 50, seed)[np.arange(2500) % 12] + 1e-3 * generate_normal_rows(
        2500, 50, seed + 10
    )
    model = OneClassSvm(nu=0.01).fit(rows)
    assert model.diagnostics.converged and len(model.coefficients) < 200


def test_fifty_thousand_rows_fit_in_little_memory():
    rows = generate_normal_rows(50_000, 8)
    tracemalloc.start()
    try:
        model = OneClassSvm(nu=0.05).fit(rows)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 60e6
    assert (model.decision_function(rows) < 0).mean() == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize(
    ("column_count", "gamma_factor"), [(1, 1), (2, 10), (16, 1), (8, 10), (104, 1)]
)
def test_fit_rbf_is_deterministic_and_agrees_with_scikit_learn(column_count, gamma_factor):
    rows = generate_normal_rows(700, column_count).astype(np.float32) + 50
    gamma = gamma_factor / column_count
    vectors, alpha = fit_rbf(rows, gamma, 0.1)
    assert {tuple(vector) for vector in vectors} <= {tuple(row) for row in rows}
    assert alpha.sum() == pytest.approx(1) and alpha.min() > 0
    assert np.array_equal(alpha, fit_rbf(rows, gamma, 0.1)[1])
    expected = OneClassSVM(nu=0.1, gamma=gamma, tol=1e-6).fit(rows).score_samples(rows) / 70
    raw_values = rbf_kernel(rows.astype(float), vectors.astype(float), gamma=gamma) @ alpha
    assert np.abs(raw_values - expected).max() < 0.02 * expected.max()


def test_fit_rbf_accepts_constant_features_and_rejects_nan():
    assert fit_rbf(np.zeros((300, 4), np.float32), 1.0, 0.1)[1].sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="not finite"):
        fit_rbf(np.array([[1.0], [np.nan]]), 1.0, 0.1)
