from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import OneClassSVM

from ocsvm_monitor import OneClassSvm
from tests.estimators.test_solver import generate_normal_rows


def test_agrees_with_an_indicator_for_every_column():
    baseline = np.column_stack([generate_normal_rows(201, 3) * 4 + 9, np.arange(201) % 3])
    baseline[::9, 0] = np.nan
    probes = baseline[:60].copy()
    probes[::2, 1] = probes[::3, 2] = probes[::7, 3] = np.nan
    probes[1::5, 3] = 8

    def encode_explicitly(rows):
        numbers = (rows[:, :3] - np.nanmean(baseline[:, :3], 0)) / np.nanstd(baseline[:, :3], 0)
        one_hot = rows[:, 3:] == [0, 1, 2]
        return np.column_stack(
            [np.nan_to_num(numbers), np.isnan(numbers), one_hot, ~one_hot.any(axis=1)]
        )

    gamma = 1 / encode_explicitly(baseline).var(axis=0).sum()
    sklearn_model = OneClassSVM(nu=0.1, gamma=gamma, tol=1e-8).fit(encode_explicitly(baseline))
    model = OneClassSvm(categorical=[3], tolerance=1e-8).fit(baseline)
    expected = sklearn_model.decision_function(encode_explicitly(probes)) / 20.1
    assert model.decision_function(probes) == pytest.approx(expected, abs=1e-6)


def test_all_table_representations_give_the_same_model():
    lists = [[float(i % 7), None if i % 5 == 0 else i, "ab"[i % 2], i % 3 == 0] for i in range(40)]
    lists[3][2] = None
    frame = pd.DataFrame(lists, columns=list("wxyz"))
    expected = OneClassSvm().fit(lists).raw_value(lists)
    for rows in (
        np.array(lists, object),
        frame,
        frame.convert_dtypes(),
        frame.astype({"y": "category"}),
        frame.to_dict("records"),
        [dict(zip("wxyz", row, strict=True)) for row in lists],
    ):
        assert OneClassSvm().fit(rows).raw_value(rows) == pytest.approx(expected)


def test_absent_none_nan_and_masked_all_mean_missing():
    model = OneClassSvm().fit(pd.DataFrame(generate_normal_rows(50, 2), columns=["a", "b"]))
    expected = model.raw_value(np.array([[1, np.nan]]))
    assert expected != model.raw_value([[1, 0]])
    for rows in (
        [{"a": 1}],
        [{"b": None, "a": 1, "note": "ignored"}],
        [[1, None]],
        np.ma.masked_equal([[1, -999]], -999),
        pd.DataFrame({"b": pd.array([None], "Int64"), "a": [1], "time": [datetime.now()]}),
    ):
        assert model.raw_value(rows) == pytest.approx(expected)


def test_numbers_are_categories_where_declared_by_name_or_type():
    frame = pd.DataFrame({"x": generate_normal_rows(90, 1)[:, 0], "recipe": [1, 2, 900] * 30})
    probes = [{"x": 0, "recipe": 3}, {"x": 0}, {"x": 0, "recipe": 2.0}]
    for model in (
        OneClassSvm(categorical=["recipe"]).fit(frame),
        OneClassSvm().fit(frame.astype({"recipe": "category"})),
    ):
        unseen, missing, known = model.raw_value(probes)
        assert unseen == pytest.approx(missing) and known > unseen


def test_always_missing_column_is_accepted():
    model = OneClassSvm().fit(
        [{"a": value, "b": None} for value in generate_normal_rows(100, 1)[:, 0]]
    )
    assert model.is_anomaly([{"a": 0}, {"a": 0, "b": 30}]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no rows"),
        ([{}], "no columns"),
        ([1.0, 2.0], "not a 1-D array"),
        ({"a": [1, 2]}, "not a dict"),
        ("pump.csv", "not a str"),
        ([[1, 2], [3]], "same number"),
        ([{"a": 1}, [2]], "every row must be one"),
        ([{"a": [1, 2]}], "single number or text"),
        ([{"a": 1.5}, {"a": "n/a"}], "column 'a' should hold numbers, but holds 'n/a'"),
        ([{"a": 1, "b": -np.inf}], "column 'b' holds infinity"),
        (pd.DataFrame({"t": pd.date_range("2024", periods=3)}), "column 't' should hold numbers"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns are named 'a'"),
        ([{"id": f"row {i // 2}"} for i in range(2002)], "column 'id' has 1,001 categories"),
        (np.ones((2, 2), complex), "numbers or text"),
    ],
)
def test_invalid_baseline_is_rejected_with_its_cause(rows, message):
    with pytest.raises(ValueError, match=message):
        OneClassSvm().fit(rows)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 2, 3]], "3 columns, and the baseline had 2"),
        ([{"A": 1, "B": 2}], "none of the model's columns: a, b"),
        (pd.DataFrame({"a": [1]}), "lack the model's columns b"),
        ([{"a": "7", "b": 1}], "column 'a' should hold numbers"),
    ],
)
def test_rows_that_do_not_match_the_baseline_are_rejected(rows, message):
    model = OneClassSvm().fit([{"a": 1, "b": 2}, {"a": 2, "b": 1}])
    with pytest.raises(ValueError, match=message):
        model.anomaly_score(rows)


def test_dicts_cannot_be_matched_to_unnamed_columns():
    with pytest.raises(ValueError, match="had no names"):
        OneClassSvm().fit(generate_normal_rows(9, 2)).anomaly_score([{"b": 1, "a": 2}])


def test_unknown_categorical_column_is_rejected():
    with pytest.raises(ValueError, match="categorical lists 2, but the columns are 0 to 1"):
        OneClassSvm(categorical=[2]).fit(generate_normal_rows(9, 2))


def test_mostly_unique_text_is_rejected_unless_declared_categorical():
    frame = pd.DataFrame(
        {"x": generate_normal_rows(50, 1)[:, 0], "time": [f"09:{n:02}" for n in range(50)]}
    )
    with pytest.raises(ValueError, match="'time' holds text that hardly ever repeats"):
        OneClassSvm().fit(frame)
    OneClassSvm(categorical=["time"]).fit(frame)
