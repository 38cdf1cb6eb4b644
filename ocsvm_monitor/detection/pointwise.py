"""`method: plain`: a textbook estimator on raw readings, one at a time."""

import weakref
from typing import Any

import msgspec
import numpy as np

from ocsvm_monitor.detection.model import Model
from ocsvm_monitor.numerics.segments import Array

# The estimators take 5 MB, and few configs need them.
lazy from ocsvm_monitor.estimators import registry

FLAGGED_SEVERITY = 2.0
_MAX_VALUE = 1e30  # beyond it, squares of values would overflow

_loaded: dict[int, registry.Estimator] = {}


def fit_pointwise(
    model: Model, values: Array, is_categorical: Array, estimator_kind: str, options: dict[str, Any]
) -> Model:
    columns = np.flatnonzero(model.tables.is_watched)
    estimator = registry.build_estimator(
        estimator_kind, options, np.flatnonzero(is_categorical[columns]).tolist()
    )
    estimator.fit(values[:, columns].clip(-_MAX_VALUE, _MAX_VALUE))
    support_vector_count = getattr(getattr(estimator, "diagnostics", None), "support_vectors", 0)
    return msgspec.structs.replace(
        model, pointwise=estimator.to_bytes(), support_vector_count=support_vector_count
    )


def score_pointwise(model: Model, values: Array) -> tuple[Array, Array]:
    """Each reading's score and severity."""
    estimator, columns = load_estimator(model), np.flatnonzero(model.tables.is_watched)
    score = estimator.anomaly_score(values[:, columns].clip(-_MAX_VALUE, _MAX_VALUE))
    return score, FLAGGED_SEVERITY * (score >= estimator.anomaly_threshold)


def load_estimator(model: Model) -> registry.Estimator:
    """Deserialises the estimator once, and caches it for the lifetime of `model`."""
    assert model.pointwise is not None
    # A Model does not support weak references, so one of its arrays is the key.
    key = id(model.typical)
    if key not in _loaded:
        _loaded[key] = registry.from_bytes(model.pointwise)
        weakref.finalize(model.typical, _loaded.pop, key)
    return _loaded[key]
