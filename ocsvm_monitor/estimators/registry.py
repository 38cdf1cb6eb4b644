"""The estimators of `method: plain`, by the model names and options that a config uses."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal

from ocsvm_monitor.estimators import base
from ocsvm_monitor.estimators.aderh import Aderh
from ocsvm_monitor.estimators.archive import unpack_archive
from ocsvm_monitor.estimators.deep_svdd import DeepSvdd
from ocsvm_monitor.estimators.ocsvm import OneClassSvm
from ocsvm_monitor.estimators.options import OptionError, validate_option

__all__ = ["PLAIN_OPTIONS", "Estimator", "OptionError", "build_estimator", "from_bytes"]

type Estimator = base.Estimator[Any]

_CLASSES_BY_KIND: dict[str, type[Estimator]] = {
    cls.kind: cls for cls in (OneClassSvm, Aderh, DeepSvdd)
}

PLAIN_OPTIONS = {
    "ocsvm": (
        "kernel",
        "gamma",
        "degree",
        "coef0",
        "nu",
        "feature_scaling",
        "anomaly_threshold",
        "support_vector_tolerance",
        "objective",
        "approximation",
        "components",
        "seed",
    ),
    "aderh": ("members", "rows_per_member", "anomaly_threshold", "seed"),
}


def build_estimator(
    model: str, options: Mapping[str, object], categorical: Sequence[int] = ()
) -> Estimator:
    """Returns an unfitted estimator. `categorical` lists the columns that hold category codes."""
    validate_option("model", model, Literal[*PLAIN_OPTIONS])
    for option in options:
        if option not in PLAIN_OPTIONS[model]:
            raise OptionError(option, _describe_unknown_option(model, option))
    arguments: dict[str, Any] = dict(options)
    # Standardised rows surround the origin, where the linear one-class SVM collapses.
    would_collapse = arguments.get("kernel") == "linear" and arguments.get("feature_scaling", True)
    if would_collapse and arguments.setdefault("objective", "svdd") == "ocsvm":
        raise OptionError(
            "objective", "kernel linear with feature_scaling detects nothing; use objective svdd"
        )
    return _CLASSES_BY_KIND[model](**arguments, categorical=categorical)


def from_bytes(data: bytes) -> Estimator:
    """Restores an estimator of any kind from the result of its `to_bytes`."""
    description, arrays = unpack_archive(data)
    kind = str(description.get("kind"))
    if kind not in _CLASSES_BY_KIND:
        raise ValueError(f"the saved detector is of the unknown kind {kind}")
    return _CLASSES_BY_KIND[kind].from_archive(description, arrays)


def _describe_unknown_option(model: str, option: str) -> str:
    known_options = PLAIN_OPTIONS[model]
    if option in _CLASSES_BY_KIND[model].get_option_types():
        return f"{option} can be set from Python only; remove it"
    if matches := get_close_matches(str(option), known_options, n=1):
        return f"model {model} has no option {option}; did you mean {matches[0]}?"
    return f"model {model} has no option {option}; it takes {', '.join(known_options)}"
