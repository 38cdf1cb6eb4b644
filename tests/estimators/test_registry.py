import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from ocsvm_monitor import Aderh, DeepSvdd, OneClassSvm
from ocsvm_monitor.estimators.registry import PLAIN_OPTIONS, OptionError, build_estimator
from tests.estimators.test_solver import generate_normal_rows


@pytest.mark.parametrize("model", PLAIN_OPTIONS)
def test_every_plain_option_exists(model):
    defaults = build_estimator(model, {}).options
    estimator = build_estimator(model, {name: defaults[name] for name in PLAIN_OPTIONS[model]}, [0])
    assert estimator.options == {**defaults, "categorical": (0,)}


@pytest.mark.parametrize(
    ("model", "options", "option", "message"),
    [
        ("deep_svdd", {}, "model", "one of ocsvm, aderh"),
        ("ocsvm", {"gama": 1}, "gama", "did you mean gamma"),
        ("ocsvm", {"solver": "smo"}, "solver", "from Python only"),
        ("ocsvm", {"nu": 5}, "nu", "at most 1, not 5"),
        ("ocsvm", {"kernel": "linear", "objective": "ocsvm"}, "objective", "use objective svdd"),
        ("ocsvm", {"kernel": "linear", "approximation": "fourier"}, "approximation", "rbf"),
        ("aderh", {"nu": 0.1}, "nu", "it takes members"),
        ("aderh", {"rows_per_member": 7}, "rows_per_member", "even"),
    ],
)
def test_option_error_names_the_option_and_the_fix(model, options, option, message):
    with pytest.raises(OptionError, match=message) as error:
        build_estimator(model, options)
    assert error.value.option == option


@pytest.mark.parametrize(
    ("estimator_class", "option", "value", "permitted"),
    [
        (OneClassSvm, "gamma", "Scale", "a number above 0, or one of scale, median, auto"),
        (OneClassSvm, "approximation", "exact", "one of none, nystroem, fourier"),
        (OneClassSvm, "feature_scaling", 1, "true or false"),
        (Aderh, "members", 0, "a whole number from 1 to 2,048"),
        (DeepSvdd, "layers", (8, 0), "a list of layer widths from 1 to 1,024"),
    ],
)
def test_option_error_lists_the_permitted_values(estimator_class, option, value, permitted):
    with pytest.raises(OptionError) as error:
        estimator_class(**{option: value})
    assert str(error.value) == f"{option} must be {permitted}, not {value!r}"


def test_a_linear_kernel_can_alarm_without_further_options():
    estimator = build_estimator("ocsvm", {"kernel": "linear"}).fit(generate_normal_rows(200, 2))
    assert estimator.is_anomaly([[0, 0], [6, 0], [-6, 0]]).tolist() == [False, True, True]


def test_unused_libraries_are_not_imported():
    script = """
import sys, ocsvm_monitor
assert "numpy" not in sys.modules
from ocsvm_monitor import Aderh, DeepSvdd, OneClassSvm
OneClassSvm().fit([[1], [2]]), Aderh().fit([[1], [2]])
assert not {"scipy", "paho", "prometheus_client", "http", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_documentation_lists_every_option_and_its_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
    for estimator in (OneClassSvm(), Aderh(), DeepSvdd()):
        assert [option for option in estimator.options if f"`{option}`" not in page] == []
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python")[1].split("```")[0], {})


@pytest.mark.parametrize("estimator_class", [OneClassSvm, Aderh, DeepSvdd])
def test_every_option_is_saved_and_is_checked_again_when_changed(estimator_class):
    estimator = estimator_class()
    assert list(estimator.options) == [field.name for field in fields(estimator_class)]
    estimator.seed = False  # Equal to the validated default 0, but not an integer.
    for _ in range(2):
        with pytest.raises(ValueError, match="seed must be"):
            estimator.fit([[0.0], [1.0]])
