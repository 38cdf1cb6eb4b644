"""The base class of the estimators: options, baseline selection, encoding, ranking and saving.

A subclass adds only a raw value for encoded rows, which is higher for more normal rows.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from ocsvm_monitor.estimators.archive import pack_archive, unpack_archive
from ocsvm_monitor.estimators.arrays import Arrays, Floats
from ocsvm_monitor.estimators.encoding import Encoder
from ocsvm_monitor.estimators.options import UnitInterval, convert_to_builtins, validate_option
from ocsvm_monitor.estimators.table import Rows, Table, read_table

CHUNK_CELL_COUNT = 65_536  # Cells encoded and scored at a time, so that they stay in cache.
TIE_TOLERANCE = 1e-12  # Raw values with a smaller relative difference are equal.


class Model(Protocol):
    """The immutable result of a fit."""

    def compute_raw_values(self, features: Floats) -> Floats: ...

    def get_state(self) -> tuple[dict[str, Any], Arrays]: ...


@dataclass(frozen=True, eq=False)
class FittedState[ModelT: Model]:
    encoder: Encoder
    model: ModelT
    # The baseline's raw values, ascending. Each is lowered by its rounding error, so that a row
    # never ranks as less normal than its duplicate in the baseline.
    ranking: Floats


@dataclass(kw_only=True, eq=False)
class Estimator[ModelT: Model](ABC):
    anomaly_threshold: UnitInterval = 0.95
    categorical: Annotated[
        Sequence[int | str], Meta(description="a list of column positions or names")
    ] = ()
    baseline_class_values: Annotated[
        Sequence[str | bool | int | float], Meta(min_length=1, description="a list of labels")
    ] = ("normal",)
    baseline_selection_policy: Literal["reject", "filter"] = "reject"
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0

    kind: ClassVar[str]

    def __post_init__(self) -> None:
        self._fitted: FittedState[ModelT] | None = None
        self._validated: dict[str, object] = {}
        self._validate_options()

    @classmethod
    @cache
    def get_option_types(cls) -> dict[str, Any]:
        return {field.name: field.type for field in fields(cls)}

    def _validate_options(self) -> None:
        for option, annotation in self.get_option_types().items():
            value = getattr(self, option)
            # Validated values are immutable, so the same object needs no second validation.
            if option not in self._validated or value is not self._validated[option]:
                self._validated[option] = validate_option(option, value, annotation)
                setattr(self, option, self._validated[option])

    @property
    def options(self) -> dict[str, Any]:
        return {option: getattr(self, option) for option in self.get_option_types()}

    @property
    def _is_standardised(self) -> bool:
        return True

    @abstractmethod
    def _fit_model(self, features: Floats) -> tuple[ModelT, Floats]:
        """Returns the model and the raw values of the baseline."""

    @abstractmethod
    def _restore_model(self, description: dict[str, Any], arrays: Arrays) -> ModelT:
        """The inverse of `Model.get_state`."""

    def fit(self, rows: Rows, labels: Iterable[object] | None = None) -> Self:
        """Fits the baseline. If this raises, the previous fit stays in use."""
        self._validate_options()
        table = read_table(rows)
        if labels is not None:
            table = self._select_baseline_rows(table, list(labels))
        encoder, features = Encoder.fit_transform(table, self.categorical, self._is_standardised)
        model, raw_values = self._fit_model(features)
        raw_values = np.sort(raw_values)
        self._fitted = FittedState(
            encoder,
            model,
            raw_values - TIE_TOLERANCE * max(-raw_values.item(0), raw_values.item(-1)),
        )
        return self

    def _select_baseline_rows(self, table: Table, labels: list[object]) -> Table:
        if len(labels) != len(table.cells):
            raise ValueError(f"there are {len(table.cells)} rows but {len(labels)} labels")
        baseline_labels = list(self.baseline_class_values)
        is_healthy = np.array([label in baseline_labels for label in labels], bool)
        if labels and not is_healthy.any():
            raise ValueError(
                f"no row has a label in baseline_class_values {baseline_labels}; "
                "set it to the labels of healthy rows "
                f"(the first row's is {convert_to_builtins(labels[0])!r})"
            )
        if self.baseline_selection_policy == "reject" and not is_healthy.all():
            row = int(is_healthy.argmin())
            raise ValueError(
                f"row {row} has the label {convert_to_builtins(labels[row])!r}, which is not in "
                f"baseline_class_values {baseline_labels}; "
                "baseline_selection_policy='filter' leaves such rows out"
            )
        return table.select_rows(is_healthy)

    def anomaly_score(self, rows: Rows) -> Floats:
        """The fraction of the baseline that is more normal than each row, from 0 to 1."""
        fitted = self._get_fitted_state()
        raw_values = self._map_chunks(rows, fitted.model.compute_raw_values)
        row_count = len(fitted.ranking)
        return (row_count - fitted.ranking.searchsorted(raw_values, side="right")) / row_count

    def is_anomaly(self, rows: Rows, anomaly_threshold: float | None = None) -> NDArray[np.bool_]:
        """True where the score reaches the threshold."""
        threshold = self.anomaly_threshold if anomaly_threshold is None else anomaly_threshold
        validate_option("anomaly_threshold", threshold, UnitInterval)
        return self.anomaly_score(rows) >= threshold

    def raw_value(self, rows: Rows) -> Floats:
        """Higher is more normal. Unlike the score, it still orders rows beyond the baseline."""
        return self._map_chunks(rows, self._get_fitted_state().model.compute_raw_values)

    def _map_chunks(self, rows: Rows, function: Callable[[Floats], Floats]) -> Floats:
        """Applies `function` to the encoded rows in chunks, which bounds the memory use."""
        encoder = self._get_fitted_state().encoder
        table = read_table(rows, encoder.names)
        row_count, chunk_rows = len(table.cells), max(CHUNK_CELL_COUNT // encoder.feature_count, 1)
        if row_count <= chunk_rows:
            return function(encoder.encode_table(table)) if row_count else np.empty(0)
        chunks = (
            table.select_rows(slice(start, start + chunk_rows))
            for start in range(0, row_count, chunk_rows)
        )
        return np.concatenate([function(encoder.encode_table(chunk)) for chunk in chunks])

    def _get_fitted_state(self) -> FittedState[ModelT]:
        if self._fitted is None:
            raise ValueError(f"this {type(self).__name__} is not fitted; call fit(rows) first")
        return self._fitted

    def to_bytes(self) -> bytes:
        fitted = self._get_fitted_state()
        model, arrays = fitted.model.get_state()
        description = {
            "kind": self.kind,
            "options": self.options,
            "encoder": fitted.encoder.to_description(),
            "model": model,
        }
        return pack_archive(description, {**arrays, "ranking": fitted.ranking})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_archive(*unpack_archive(data))

    @classmethod
    def from_archive(cls, description: dict[str, Any], arrays: Arrays) -> Self:
        if (kind := description.get("kind")) != cls.kind:
            raise ValueError(f"the saved detector is of the kind {kind}, not {cls.kind}")
        try:
            estimator = cls(**description["options"])
            encoder = Encoder.from_description(description["encoder"])
            model = estimator._restore_model(description["model"], arrays)
            estimator._fitted = FittedState(encoder, model, arrays["ranking"])
            # Inconsistent parts must fail on loading, not when a later row is scored.
            if not all(array.size and np.isfinite(array).all() for array in arrays.values()):
                raise ValueError("an array is empty or not finite")
            estimator.anomaly_score(np.full((1, encoder.column_count), np.nan))
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"the saved detector is damaged: {error!r}") from error
        return estimator

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file atomically."""
        data, temporary_path = self.to_bytes(), Path(f"{os.fspath(path)}.{os.getpid()}.tmp")
        try:
            with temporary_path.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            return cls.from_bytes(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
