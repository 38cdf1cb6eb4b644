"""Converts the supported inputs (arrays, lists, dicts, data frames) to a Table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Rows = ArrayLike | Iterable[Mapping[str, object]] | Iterable[Sequence[object]]

ROWS_TYPE_MESSAGE = "rows must be a 2-D array, a list of dicts or a DataFrame"


@dataclass(frozen=True, eq=False)
class Table:
    """`cells` holds numbers, with NaN for a missing one, or else objects, with None or NaN."""

    cells: NDArray[Any]
    names: tuple[str, ...] | None = None
    # Columns with the `category` dtype in a data frame.
    categorical: tuple[int, ...] = ()
    # False for dicts, whose key order cannot be matched to an array's columns.
    is_ordered: bool = True

    def select_rows(self, rows: NDArray[Any] | slice) -> Table:
        return replace(self, cells=self.cells[rows])


def read_table(rows: Rows, names: tuple[str, ...] | None = None) -> Table:
    """With `names`, rows with named columns are reduced to those columns, in that order."""
    if isinstance(rows, np.ndarray):
        cells = np.asarray(rows)
        if isinstance(rows, np.ma.MaskedArray):
            cells = cells.astype(object)
            cells[np.ma.getmaskarray(rows)] = None
    elif hasattr(rows, "columns") and hasattr(rows, "iloc"):
        return _read_frame(rows, names)
    elif isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable):
        raise ValueError(f"{ROWS_TYPE_MESSAGE}, not a {type(rows).__name__}; give one row as [row]")
    else:
        row_list: list[Any] = list(rows)
        if row_list and isinstance(row_list[0], Mapping):
            return _read_dicts(row_list, names)
        cells = _read_lists(row_list)
    if cells.ndim != 2:
        raise ValueError(
            f"{ROWS_TYPE_MESSAGE}, not a {cells.ndim}-D array; give one row as [row], "
            "and one column as values.reshape(-1, 1)"
        )
    if cells.dtype.kind not in "fiubOU":
        raise ValueError(f"rows must hold numbers or text, not {cells.dtype}")
    return Table(cells.astype(object) if cells.dtype.kind == "U" else cells)


def _read_lists(rows: list[Any]) -> NDArray[Any]:
    if not rows:
        return np.empty((0, 0))
    try:
        cells = np.array(rows)
    except ValueError:
        raise ValueError("every row must have the same number of single values") from None
    # numpy converts numbers to text in an array that also holds text.
    return np.array(rows, object) if cells.dtype.kind == "U" else cells


def _read_dicts(rows: list[Any], names: tuple[str, ...] | None) -> Table:
    if not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("the first row is a dict, so every row must be one")
    keys = {str(key): key for key in dict.fromkeys(key for row in rows for key in row)}
    if names is None:
        names = tuple(keys)
    elif keys and keys.keys().isdisjoint(names):
        raise ValueError(f"the rows have none of the model's columns: {', '.join(names)}")
    selected_keys = [keys.get(name, name) for name in names]
    cells = _read_lists([[row.get(key) for key in selected_keys] for row in rows])
    if cells.ndim != 2:
        raise ValueError("every value in a row must be a single number or text")
    return Table(cells, names, is_ordered=False)


def _read_frame(frame: Any, names: tuple[str, ...] | None) -> Table:
    frame_names = tuple(str(name) for name in frame.columns)
    if len(set(frame_names)) < len(frame_names):
        duplicate_name = next(name for name in frame_names if frame_names.count(name) > 1)
        raise ValueError(f"two columns are named {duplicate_name!r}; rename one")
    if names is not None and names != frame_names:
        if missing_names := [name for name in names if name not in frame_names]:
            raise ValueError(f"the rows lack the model's columns {', '.join(missing_names)}")
        frame, frame_names = frame.iloc[:, [frame_names.index(name) for name in names]], names
    dtypes = list(frame.dtypes)
    if all(dtype.kind in "fiub" for dtype in dtypes):
        return Table(frame.to_numpy(np.float64, na_value=np.nan), frame_names)
    cells = frame.to_numpy(object, copy=True)
    cells[frame.isna().to_numpy(bool)] = None
    return Table(
        cells, frame_names, tuple(i for i, dtype in enumerate(dtypes) if dtype.name == "category")
    )
