"""Maps a table's cells to signals, for tables that need selection or conversion."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from ocsvm_monitor.ingest import waveforms
from ocsvm_monitor.ingest.cache import GenerationalCache
from ocsvm_monitor.ingest.conversions import decode_hex
from ocsvm_monitor.ingest.fields import LIST_FIELD_SUFFIX, MAX_LIST_ITEMS
from ocsvm_monitor.ingest.samples import category_code
from ocsvm_monitor.ingest.selection import Column
from ocsvm_monitor.ingest.times import MIN_EPOCH_SECONDS
from ocsvm_monitor.ingest.values import to_category_text, to_number

type Fields = tuple[str, ...]


class Layout:
    """Input and output cells are flat lists in row-major order."""

    __slots__ = (
        "conflicts",
        "counters",
        "decode_errors",
        "derived_columns",
        "field_indices",
        "fields",
        "unconfirmed_signals",
        "unused_list_indices",
    )

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.field_indices: dict[str, int] = {}
        """Maps each signal to the index of its field."""
        self.derived_columns: list[Column] = []
        """The signals that need more than numeric conversion of their field."""
        self.counters: list[str] = []
        self.unconfirmed_signals: list[str] = []
        """The signals that are not declared in the config and have not had a numeric value yet."""
        self.conflicts: list[tuple[int, Column, str]] = []
        """(field index, column, owner) for each signal that another topic owns."""
        self.unused_list_indices: list[int] = []
        self.decode_errors: dict[int, str] = {}
        """By row index, why the latest `convert_cells` could not decode a waveform."""

    def add_column(self, field_index: int, column: Column, is_confirmed: bool) -> None:
        if column.signal in self.field_indices:
            return
        self.field_indices[column.signal] = field_index
        if column.type not in ("number", "counter") or column.may_be_timestamp:
            self.derived_columns.append(column)
        if column.type == "counter":
            self.counters.append(column.signal)
        if not is_confirmed:
            self.unconfirmed_signals.append(column.signal)

    def is_passthrough(self) -> bool:
        """Whether each field now maps to exactly one signal and needs no conversion."""
        needs_conversion = (
            self.derived_columns or self.counters or self.unconfirmed_signals or self.conflicts
        )
        return not (needs_conversion or self.unused_list_indices) and self._is_identity_mapping(
            self.field_indices
        )

    def _is_identity_mapping(self, field_indices: dict[str, int]) -> bool:
        return list(field_indices.values()) == list(range(len(self.fields)))

    def convert_cells(
        self, cells: list[Any], numeric_signals: GenerationalCache, categories: dict[float, str]
    ) -> tuple[Fields, list[Any]]:
        """Returns the signals and their cells, omitting fields that were never numeric."""
        width, field_indices = len(self.fields), self.field_indices
        derived = (
            dict(self._compute_derived_columns(cells, categories)) if self.derived_columns else {}
        )
        if self.unconfirmed_signals:
            field_indices = field_indices.copy()
            for signal in self.unconfirmed_signals:
                if numeric_signals.get(signal):
                    continue
                numbers = derived.get(signal) or map(
                    to_number, cells[field_indices[signal] :: width]
                )
                if all(map(math.isnan, numbers)):
                    del field_indices[signal]
                else:
                    numeric_signals.put(signal, True)
            self.unconfirmed_signals = [
                signal for signal in self.unconfirmed_signals if signal not in field_indices
            ]
        if self._is_identity_mapping(field_indices):
            for signal, values in derived.items():
                if signal in field_indices:
                    cells[field_indices[signal] :: width] = values
            return tuple(field_indices), cells
        if len(cells) == width:  # report-by-exception tables usually have a single row
            return tuple(field_indices), [
                derived[signal][0] if signal in derived else cells[field_index]
                for signal, field_index in field_indices.items()
            ]
        signal_count = len(field_indices)
        selected_cells: list[Any] = [None] * (len(cells) // width * signal_count)
        for index, (signal, field_index) in enumerate(field_indices.items()):
            selected_cells[index::signal_count] = derived.get(signal) or cells[field_index::width]
        return tuple(field_indices), selected_cells

    def _compute_derived_columns(
        self, cells: list[Any], categories: dict[float, str]
    ) -> Iterator[tuple[str, list[float]]]:
        self.decode_errors = {}
        features_by_waveform: dict[str, list[list[float]]] = {}
        for column in self.derived_columns:
            field_index = self.field_indices[column.signal]
            values = cells[field_index :: len(self.fields)]
            if column.type == "waveform":
                name = column.signal.rpartition(".")[0]
                if name not in features_by_waveform:
                    features, errors = waveforms.compute_features(values, column.settings)
                    features_by_waveform[name] = features.T.tolist()
                    for row, error in errors.items():
                        self.decode_errors[row] = f"cannot decode the waveform {name}: {error}"
                values = features_by_waveform[name][column.feature_index]
            elif column.type not in ("number", "counter"):
                if column.settings.type == "hex":
                    values = [decode_hex(text, column.settings) for text in values]
                if column.type != "hex":
                    values = _encode_categories(values, categories)
            if column.may_be_timestamp:
                values = [
                    number if number < MIN_EPOCH_SECONDS else math.nan
                    for number in map(to_number, values)
                ]
            yield column.signal, values

    def find_dropped_rows(self, cells: list[Any]) -> dict[str, tuple[str, set[int]]]:
        """Maps each drop reason to its detail and the indices of the rows that lose values."""
        width = len(self.fields)
        dropped: dict[str, tuple[str, set[int]]] = {}
        for field_index, column, owner in self.conflicts:
            detail = (
                f"{column.signal} is already fed by {owner}: tell the two "
                "apart with a placeholder in the topic, or ignore the signal"
            )
            for row, cell in enumerate(cells[field_index::width]):
                if column.is_declared or not math.isnan(to_number(cell)):
                    dropped.setdefault("conflict", (detail, set()))[1].add(row)
        for field_index in self.unused_list_indices:
            for row, cell in enumerate(cells[field_index::width]):
                if type(cell) is list and len(cell) > MAX_LIST_ITEMS:
                    name = self.fields[field_index].removesuffix(LIST_FIELD_SUFFIX)
                    detail = f"{name} has {len(cell)} items: give it type: waveform, or ignore it"
                    dropped.setdefault("long_list", (detail, set()))[1].add(row)
        return dropped

    def is_fully_filtered(self) -> bool:
        """Whether the table has values and the config excludes all of them."""
        return not self.field_indices and len(self.fields) > len(self.unused_list_indices)


def _encode_categories(values: Iterable[Any], categories: dict[float, str]) -> list[float]:
    codes = []
    for value in values:
        is_short = type(value) is str and len(value) < 100
        code, text = _encode_category_cached(value) if is_short else _encode_category(value)
        if text is not None:
            categories[code] = text
        codes.append(code)
    return codes


def _encode_category(value: object) -> tuple[float, str | None]:
    text = to_category_text(value)
    return math.nan if text is None else category_code(text), text


_encode_category_cached = lru_cache(maxsize=1024)(_encode_category)
