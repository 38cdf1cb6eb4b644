"""Invariants that every estimator must satisfy."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

from ocsvm_monitor import Aderh, DeepSvdd, OneClassSvm
from ocsvm_monitor.estimators.registry import from_bytes

ESTIMATORS = {
    "rbf": OneClassSvm,
    "median": partial(OneClassSvm, gamma="median"),
    "auto": partial(OneClassSvm, gamma="auto"),
    "projected_gradient": partial(OneClassSvm, solver="projected_gradient"),
    "linear_svdd": partial(OneClassSvm, kernel="linear", objective="svdd"),
    "polynomial_svdd": partial(OneClassSvm, kernel="polynomial", objective="svdd"),
    "nystroem": partial(OneClassSvm, approximation="nystroem"),
    "fourier": partial(OneClassSvm, approximation="fourier"),
    "auto_nystroem": partial(OneClassSvm, gamma="auto", approximation="nystroem"),
    "aderh": Aderh,
    "deep_svdd": DeepSvdd,
}


@pytest.fixture(params=ESTIMATORS)
def create_estimator(request):
    return ESTIMATORS[request.param]


def generate_healthy_rows(row_count=300, seed=0):
    return np.random.default_rng(seed).normal([60, 40], [8, 5], (row_count, 2))


def generate_mixed_rows(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "temperature": temperature,
            "load": None if rng.random() < 0.1 else load,
            "recipe": "ab"[i % 2],
        }
        for i, (temperature, load) in enumerate(generate_healthy_rows(row_count, seed))
    ]


def test_flags_far_rows_and_not_a_central_one(create_estimator):
    model = create_estimator().fit(generate_healthy_rows())
    assert model.is_anomaly([[62, 41], [95, 70], [60, 15]]).tolist() == [False, True, True]


def test_scores_of_new_healthy_rows_are_about_uniform(create_estimator):
    scores = (
        create_estimator()
        .fit(generate_healthy_rows(1000))
        .anomaly_score(generate_healthy_rows(2000, seed=1))
    )
    assert scores.min() >= 0 and scores.max() <= 1
    assert np.abs(np.sort(scores) - np.linspace(0, 1, 2000)).max() < 0.15
    assert 0.02 < (scores >= 0.95).mean() < 0.09


@pytest.mark.parametrize("is_integer", [False, True])
def test_one_row_scores_exactly_as_in_a_batch(create_estimator, is_integer):
    baseline = generate_healthy_rows()
    rows = np.vstack([generate_healthy_rows(900, seed=1), generate_healthy_rows()])
    if is_integer:
        baseline, rows = baseline // 3, rows // 3
    model = create_estimator().fit(baseline)
    single_row_scores = [model.anomaly_score(row[None])[0] for row in rows[::7]]
    assert single_row_scores == model.anomaly_score(rows)[::7].tolist()


def test_the_same_seed_gives_the_same_bytes(create_estimator):
    assert (
        create_estimator(seed=3).fit(generate_healthy_rows()).to_bytes()
        == create_estimator(seed=3).fit(generate_healthy_rows()).to_bytes()
    )


@pytest.mark.parametrize("name", ["nystroem", "fourier", "aderh", "deep_svdd"])
def test_another_seed_gives_another_model(name):
    first, second = (ESTIMATORS[name](seed=seed).fit(generate_healthy_rows()) for seed in (1, 2))
    assert not np.array_equal(
        first.raw_value(generate_healthy_rows(9, 1)), second.raw_value(generate_healthy_rows(9, 1))
    )


def test_round_trips_through_a_file_bytes_and_pickle(create_estimator, tmp_path):
    model = create_estimator(anomaly_threshold=0.8).fit(generate_mixed_rows())
    rows = [*generate_mixed_rows(50, seed=1), {"recipe": "z"}]
    model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    for restored in (
        type(model).load(tmp_path / "model"),
        from_bytes(model.to_bytes()),
        pickle.loads(pickle.dumps(model)),
    ):
        assert restored.options == model.options
        assert np.array_equal(restored.anomaly_score(rows), model.anomaly_score(rows))
        assert restored.to_bytes() == model.to_bytes()


def test_scores_are_invariant_to_units_and_offsets(create_estimator):
    def convert_units(rows):
        return rows * [1e-6, 1e3] + [0, 1e9]

    rows = generate_healthy_rows(200, seed=1)
    expected = create_estimator().fit(generate_healthy_rows()).anomaly_score(rows)
    converted = (
        create_estimator()
        .fit(convert_units(generate_healthy_rows()))
        .anomaly_score(convert_units(rows))
    )
    assert np.abs(expected - converted).mean() < 0.02


def test_a_frame_dicts_and_coded_columns_agree(create_estimator):
    frame = pd.DataFrame(generate_mixed_rows())
    coded = frame.assign(recipe=frame.recipe.map({"a": 0, "b": 1})).to_numpy(float)
    expected = create_estimator().fit(generate_mixed_rows()).anomaly_score(generate_mixed_rows())
    assert np.array_equal(
        create_estimator().fit(frame).anomaly_score(frame.iloc[:, ::-1]), expected
    )
    assert np.array_equal(
        create_estimator(categorical=[2]).fit(coded).anomaly_score(coded), expected
    )


@pytest.mark.parametrize("row_count", [1, 2, 3, 5, 50, 3000])
def test_only_duplicates_of_a_constant_baseline_are_normal(create_estimator, row_count):
    model = create_estimator().fit(np.tile([0.1, 1e9], (row_count, 1)))
    assert model.anomaly_score([[0.1, 1e9], [5.1, 1e9]]).tolist() == [0, 1]


@pytest.mark.parametrize("row_count", [2, 3, 5, 6, 19])
def test_tiny_baselines_work(create_estimator, row_count):
    scores = (
        create_estimator()
        .fit(generate_healthy_rows(row_count))
        .anomaly_score([[60, 40], [600, 400]])
    )
    assert 0 <= scores[0] <= 1 and 0 <= scores[1] <= 1


def test_detects_a_change_in_a_constant_column(create_estimator):
    model = create_estimator().fit(np.column_stack([generate_healthy_rows(), np.full(300, 7.3)]))
    assert model.is_anomaly([[60, 40, 7.3], [60, 40, 27.3]]).tolist() == [False, True]


@pytest.mark.parametrize("value", [1e6, -3.4e38, 1e300])
def test_sentinel_values_are_anomalies(create_estimator, value):
    with np.errstate(all="raise", under="ignore"):
        assert (
            create_estimator()
            .fit(generate_healthy_rows())
            .is_anomaly([[value, 40], [value, -value]])
            .all()
        )


def test_input_rows_are_neither_modified_nor_aliased(create_estimator):
    baseline, rows = np.asfortranarray(generate_healthy_rows()), generate_healthy_rows(20, seed=1)
    model = create_estimator().fit(baseline)
    before = model.anomaly_score(rows)
    assert np.array_equal(baseline, generate_healthy_rows()) and np.array_equal(
        rows, generate_healthy_rows(20, seed=1)
    )
    baseline[:] = 0
    assert np.array_equal(model.anomaly_score(rows), before)


def test_failed_fit_keeps_the_previous_model(create_estimator):
    model = create_estimator().fit(generate_healthy_rows())
    before = model.to_bytes()
    with pytest.raises(ValueError, match="infinity"):
        model.fit([[1.0, np.inf]])
    assert model.to_bytes() == before


def test_no_rows_give_no_scores(create_estimator):
    model = create_estimator().fit(generate_healthy_rows())
    assert model.anomaly_score([]).shape == model.is_anomaly(np.empty((0, 2))).shape == (0,)


def test_scoring_needs_a_fit(create_estimator):
    with pytest.raises(ValueError, match="not fitted"):
        create_estimator().anomaly_score(generate_healthy_rows())


def test_has_no_names_that_scikit_learn_uses_otherwise(create_estimator):
    assert not hasattr(create_estimator(), "score") and not hasattr(create_estimator(), "predict")
