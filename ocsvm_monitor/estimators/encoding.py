"""Encodes a table of numbers, categories and missing values as features, fitted on a baseline.

A number is one feature, 0 when missing. A category is one-hot. Every column has a missing
indicator, which an unseen category also sets. An indicator that is never set in the baseline only
adds 1 to a row's squared distance from every baseline row, so all such indicators share the last
feature, the square root of their count. A complete table then has d + 1 features rather than 2d.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocsvm_monitor.estimators.arrays import Floats
from ocsvm_monitor.estimators.table import Table

type Category = str | float

MAX_CATEGORIES = 1000  # Per column. More means an identifier or a time, not a category.
# Text with a larger fraction of distinct values is an identifier or a time too.
MAX_UNIQUE_FRACTION = 0.9
MIN_UNIQUENESS_ROWS = 20  # MAX_UNIQUE_FRACTION applies from this row count.
MAX_MAGNITUDE = 1e60  # Values are clipped to this, so that squared distances stay finite.
MIN_SIGMA = 1e-60
# Of the mean. A smaller sigma is rounding error.
MIN_RELATIVE_SIGMA = 8 * float(np.finfo(np.float64).eps)
TRANSPOSE_TILE_ROWS = 512  # Rows transposed at a time, so that they stay in cache.
_NUMBER_TYPES = (float, int, np.bool_, Real, Decimal)


@dataclass(frozen=True, eq=False)
class Encoder:
    """The feature order is: numbers, one-hot categories, indicators, the shared indicator."""

    names: tuple[str, ...] | None
    column_count: int
    categories: dict[int, list[Category]]
    indicator_columns: list[int]  # Columns with a missing value in the baseline.
    centre: Floats  # Per numeric column, as a column vector.
    scale: Floats

    @classmethod
    def fit_transform(
        cls, table: Table, categorical: Sequence[int | str], should_standardise: bool
    ) -> tuple[Encoder, Floats]:
        """Returns the encoder fitted on `table`, and the features of `table`."""
        row_count, column_count = table.cells.shape
        if not row_count or not column_count:
            raise ValueError(f"the baseline has no {'columns' if row_count else 'rows'}")
        categories = _find_categories(table, categorical)
        indicator_columns: list[int] = []
        if table.cells.dtype == object or np.isnan(table.cells.min()):
            indicator_columns = np.flatnonzero(_find_missing(table.cells).any(axis=0)).tolist()
        numeric_count = column_count - len(categories)
        encoder = cls(
            table.names,
            column_count,
            categories,
            indicator_columns,
            np.zeros((numeric_count, 1)),
            np.ones((numeric_count, 1)),
        )
        features, is_missing = encoder._encode_unscaled(table)
        if should_standardise:
            values = features[:numeric_count]
            present_count = (
                row_count
                if is_missing is None
                else np.maximum((~is_missing).sum(1, keepdims=True), 1)
            )
            encoder.centre[:] = values.sum(axis=1, keepdims=True) / present_count
            values -= encoder.centre
            if is_missing is not None:
                values[is_missing] = 0.0
            sigma = np.sqrt(np.vecdot(values, values)[:, None] / present_count)
            is_varying = sigma > MIN_RELATIVE_SIGMA * np.abs(encoder.centre) + MIN_SIGMA
            encoder.scale[is_varying] = sigma[is_varying]
            if not is_varying.all():
                # The mean of equal numbers can have a rounding error, which would separate
                # duplicates.
                mean_error = np.where(
                    is_varying, 0.0, values.sum(axis=1, keepdims=True) / present_count
                )
                encoder.centre[:] += mean_error
                values -= mean_error if is_missing is None else mean_error * ~is_missing
            values *= 1 / encoder.scale
        return encoder, features.T

    @cached_property
    def feature_count(self) -> int:
        return (
            len(self.centre)
            + sum(map(len, self.categories.values()))
            + len(self.indicator_columns)
            + 1
        )

    def encode_table(self, table: Table) -> Floats:
        if table.cells.shape[1] != self.column_count:
            raise ValueError(
                f"the rows have {table.cells.shape[1]} columns, "
                f"and the baseline had {self.column_count}"
            )
        if self.names is None and table.names is not None and not table.is_ordered:
            raise ValueError("the baseline's columns had no names, so give the rows as an array")
        features, is_missing = self._encode_unscaled(table)
        values = features[: len(self.centre)]
        values -= self.centre
        values *= 1 / self.scale
        if is_missing is not None:
            values[is_missing] = 0.0
        return features.T

    def _encode_unscaled(self, table: Table) -> tuple[Floats, NDArray[np.bool_] | None]:
        """Returns the unscaled features, one row each, and the mask of missing numbers or None."""
        cells, numeric_count = table.cells, len(self.centre)
        features = np.empty((self.feature_count, len(cells)))
        features[numeric_count:] = 0.0
        values = features[:numeric_count]
        columns: Sequence[int] = range(self.column_count)
        if self.categories:
            columns = [i for i in columns if i not in self.categories]
        if cells.dtype == object:
            for row, column in zip(values, columns, strict=True):
                row[:] = _read_numbers(table, column)
        else:
            numeric_cells = cells[:, columns] if self.categories else cells
            for start in range(0, len(cells), TRANSPOSE_TILE_ROWS):
                values[:, start : start + TRANSPOSE_TILE_ROWS] = numeric_cells[
                    start : start + TRANSPOSE_TILE_ROWS
                ].T
        is_missing = None
        # One pass that is false for NaN, infinity and huge values alike.
        if not np.vdot(values, values) < MAX_MAGNITUDE:
            if (has_infinity := np.isinf(values).any(axis=1)).any():
                name = _format_column(table, columns[int(has_infinity.argmax())])
                raise ValueError(f"column {name} holds infinity; use NaN for a missing value")
            is_missing = np.isnan(values)
            values[is_missing] = 0.0
            values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE, out=values)
        if is_missing is None and not self.categories:
            return features, None
        indicators = np.zeros((self.column_count, len(cells)), bool)
        if is_missing is not None:
            indicators[columns] = is_missing
        offset = numeric_count
        for column, known in self.categories.items():
            codes = _encode_categories(cells[:, column], known)
            indicators[column] = codes < 0
            known_rows = (codes >= 0).nonzero()[0]
            features[offset + codes[known_rows], known_rows] = 1.0
            offset += len(known)
        features[offset:-1] = indicators[self.indicator_columns]
        indicators[self.indicator_columns] = False
        features[-1] = np.sqrt(indicators.sum(axis=0))
        return features, is_missing

    def to_description(self) -> dict[str, Any]:
        return {
            "names": self.names,
            "width": self.column_count,
            "categories": list(self.categories.items()),
            "indicated": self.indicator_columns,
            "centre": self.centre.ravel().tolist(),
            "scale": self.scale.ravel().tolist(),
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Encoder:
        return cls(
            None if description["names"] is None else tuple(description["names"]),
            description["width"],
            dict(description["categories"]),
            description["indicated"],
            np.array(description["centre"], np.float64).reshape(-1, 1),
            np.array(description["scale"], np.float64).reshape(-1, 1),
        )


def _format_column(table: Table, column: int) -> str:
    return repr(table.names[column]) if table.names else str(column)


def _normalise_category(cell: Any) -> Category | None:
    """1, 1.0 and True are the same category. None and NaN give None."""
    if isinstance(cell, _NUMBER_TYPES):
        return None if math.isnan(cell) else float(cell)
    return None if cell is None else str(cell)


def _find_missing(cells: NDArray[Any]) -> NDArray[np.bool_]:
    is_nan: NDArray[np.bool_] = cells != cells
    return is_nan | np.equal(cells, None) if cells.dtype == object else is_nan


def _read_numbers(table: Table, column: int) -> Floats:
    cells = table.cells[:, column]
    for cell_type in set(map(type, cells)):
        if cell_type is not type(None) and not issubclass(cell_type, _NUMBER_TYPES):
            cell = next(cell for cell in cells if type(cell) is cell_type)
            raise ValueError(
                f"column {_format_column(table, column)} should hold numbers, but holds {cell!r}; "
                "correct the value, leave the column out, or list it in `categorical`"
            )
    return cells.astype(np.float64)


def _encode_categories(cells: NDArray[Any], known: list[Category]) -> NDArray[np.intp]:
    """Each cell's index in `known`, or −1."""
    indices: dict[Category | None, int] = {category: i for i, category in enumerate(known)}
    if cells.dtype == object:
        return np.array([indices.get(_normalise_category(cell), -1) for cell in cells], np.intp)
    distinct, inverse = np.unique(cells, return_inverse=True)
    return np.array([indices.get(cell, -1) for cell in distinct.tolist()], np.intp)[inverse]


def _find_categories(table: Table, declared: Sequence[int | str]) -> dict[int, list[Category]]:
    """The categories of each column that is declared categorical or holds only text."""
    column_count, columns = table.cells.shape[1], set(table.categorical)
    for column in declared:
        if table.names and column in table.names:
            columns.add(table.names.index(column))
        elif isinstance(column, int) and 0 <= column < column_count:
            columns.add(column)
        else:
            known = ", ".join(table.names) if table.names else f"0 to {column_count - 1}"
            raise ValueError(f"categorical lists {column!r}, but the columns are {known}")
    if table.cells.dtype == object:
        for column, cells in enumerate(table.cells.T):
            present = cells[~_find_missing(cells)]
            if len(present) and all(isinstance(cell, str) for cell in present):
                is_mostly_unique = len(set(present)) > MAX_UNIQUE_FRACTION * len(present)
                if (
                    is_mostly_unique
                    and len(present) >= MIN_UNIQUENESS_ROWS
                    and column not in columns
                ):
                    raise ValueError(
                        f"column {_format_column(table, column)} holds text that hardly ever "
                        f"repeats, such as {present[0]!r}, so it has no categories to learn; "
                        "leave it out, convert it to numbers, or list it in `categorical`"
                    )
                columns.add(column)
    categories = {}
    for column in sorted(columns):
        distinct = [
            category
            for category in set(map(_normalise_category, table.cells[:, column].tolist()))
            if category is not None
        ]
        if len(distinct) > MAX_CATEGORIES:
            raise ValueError(
                f"column {_format_column(table, column)} has {len(distinct):,} categories, "
                f"and the limit is {MAX_CATEGORIES:,}; leave it out, or convert it to numbers"
            )
        categories[column] = sorted(distinct, key=repr)
    return categories
