"""Parses cells as numbers: decimal commas, thousands separators, unit suffixes and status text."""

import re
import unicodedata
from collections import Counter

import numpy as np
import polars as pl

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.header import normalize_name, normalize_token
from ocsvm_monitor.history.units import BARE_PREFIXES
from ocsvm_monitor.ingest.samples import Floats, category_code
from ocsvm_monitor.ingest.values import to_category_text, to_number

EMPTY = np.inf
"""Encodes an empty cell. NaN encodes a non-empty cell that has no valid value."""
MAX_INVALID_TEXTS = 8
MAX_CATEGORIES = 10_000
SAMPLE_ROWS = 50
STATUS_PATTERN = (
    r"(?i)bad|time ?out|shutdown|err|fail|comm|invalid|no data|unavail|n/?a|nan|null|none|^\W"
)

_PADDING_PATTERN = r"[\s'’\x00]"
_AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
# Per decimal mark, the number formats that are valid only with that mark.
_UNAMBIGUOUS_NUMBER_PATTERNS = {
    ",": r"^[-+]?((\d*|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?|\d{1,3}(\.\d{3}){2,})$",
    ".": r"^[-+]?((\d*|\d{1,3}(,\d{3})+)\.\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3}){2,})$",
}
_THOUSANDS_SEPARATORS = {",": ".", ".": ","}
_NUMBER_WITH_UNIT_PATTERN = r"^\s*([-+−]?[\d.,]*\d(?:[eE][-+]?\d+)?)\s*([^\d\s.,)-].{0,11}?)\s*$"
_NON_UNIT_PATTERN = r"^([eE][-+]?\d|:|/\d)"


def detect_decimal_mark(column: pl.Series) -> str | None:
    """Return the decimal mark of most unambiguous cells, or None if there are none."""
    if column.dtype != pl.String:
        return None
    text = column.str.replace_all(r"[^\d.,eE+-]", "")
    text = text.filter(text.str.contains(r"[.,]") & ~text.str.contains(_AMBIGUOUS_NUMBER_PATTERN))
    comma_count, point_count = (
        text.str.contains(_UNAMBIGUOUS_NUMBER_PATTERNS[mark]).sum() for mark in ",."
    )
    return "," if comma_count > point_count else "." if point_count else None


class NumberParser:
    """Parses successive chunks of one column."""

    def __init__(
        self, sample: pl.Series, configured_mark: str | None, file_mark: str | None
    ) -> None:
        self.unit = _detect_unit_suffix(sample)
        """Set it to an empty string if the column holds several signals."""
        self.decimal_mark = configured_mark or detect_decimal_mark(sample.head(SAMPLE_ROWS))
        self.file_decimal_mark = file_mark

    def parse_chunk(self, column: pl.Series) -> tuple[Floats, pl.Series | None]:
        """Return the values, and the text of the cells that parsed as NaN (None if none did)."""
        if column.dtype == pl.String:
            numbers = self._parse_strings(column)
        elif column.dtype == pl.Datetime:
            numbers = np.where(column.is_null().to_numpy(), EMPTY, np.nan)
        else:
            numbers = _cast_to_float(column)
            numbers[column.is_null().to_numpy()] = EMPTY
        is_invalid = np.isnan(numbers)
        return numbers, column.filter(is_invalid).cast(pl.String) if is_invalid.any() else None

    def split_units(self, cells: pl.Series) -> tuple[Floats, pl.Series]:
        """Return the number and the unit of each cell such as `1.5 kW`; else NaN and null."""
        parts = cells.str.extract_groups(_NUMBER_WITH_UNIT_PATTERN).struct.unnest()
        units = parts["2"].set(parts["2"].str.contains(_NON_UNIT_PATTERN).fill_null(False), None)
        numbers = self._parse_strings(parts["1"].rename(cells.name))
        return np.where(units.is_null().to_numpy(), np.nan, numbers), units

    def _parse_strings(self, column: pl.Series) -> Floats:
        if self.unit:
            column = column.str.strip_chars().str.strip_suffix(self.unit)
        mark = self.decimal_mark or self._resolve_decimal_mark(column)
        if mark == ".":
            numbers = _cast_to_float(column)
        else:
            # Make cells with a point fail the cast, so that `_parse_irregular_cells` handles them.
            numbers = _cast_to_float(
                column.str.replace(".", "?", literal=True).str.replace(",", ".")
            )
        if column.has_nulls():
            numbers[column.is_null().to_numpy()] = EMPTY
        is_unparsed = np.isnan(numbers)
        if is_unparsed.any():
            numbers[is_unparsed] = _parse_irregular_cells(column.filter(is_unparsed), mark)
        return numbers

    def _resolve_decimal_mark(self, column: pl.Series) -> str:
        self.decimal_mark = detect_decimal_mark(column)
        mark = self.decimal_mark or self.file_decimal_mark
        if mark is None:
            ambiguous_cells = column.filter(column.str.contains(r"^\s*[-+]?[1-9]\d{0,2},\d{3}\s*$"))
            if len(ambiguous_cells):
                raise InputError(
                    f"nothing shows whether {ambiguous_cells[0]!r} in column {column.name!r} has a"
                    " decimal or a thousands comma. Say --decimal , or --decimal ."
                )
        return mark or "."


def _cast_to_float(column: pl.Series) -> Floats:
    numbers = column.cast(pl.Float64, strict=False).to_numpy(writable=True)
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def _detect_unit_suffix(sample: pl.Series) -> str:
    """Return the unit suffix of more than half of the sampled cells, or an empty string."""
    if sample.dtype != pl.String:
        return ""
    cells = sample.drop_nulls().head(SAMPLE_ROWS)
    units = Counter(
        match[2] for cell in cells if (match := re.match(_NUMBER_WITH_UNIT_PATTERN, cell))
    )
    unit, count = units.most_common(1)[0] if units else ("", 0)
    is_unit = unit not in BARE_PREFIXES and not re.match(_NON_UNIT_PATTERN, unit)
    return unit if is_unit and 2 * count > len(cells) else ""


def _parse_irregular_cells(cells: pl.Series, mark: str) -> Floats:
    """Parse cells that failed the direct cast.

    Padding and thousands separators are removed first; each remaining token is then parsed once.
    """
    text = cells.str.replace_all(_PADDING_PATTERN, "").str.replace("−", "-", literal=True)
    separator = _THOUSANDS_SEPARATORS[mark]
    grouped_pattern = (
        rf"^[-+]?(\d*|[1-9]\d{{0,2}}([{separator}]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?$"
    )
    ungrouped = text.str.replace_all(separator, "", literal=True).str.replace(",", ".")
    numbers = np.where(
        text.str.contains(grouped_pattern).to_numpy(), _cast_to_float(ungrouped), np.nan
    )
    numbers[(text == "").to_numpy()] = EMPTY
    tokens = text.filter(is_unparsed := np.isnan(numbers))
    token_values = {token: _parse_token(token, mark) for token in tokens.unique()}
    if token_values:
        numbers[is_unparsed] = tokens.replace_strict(
            token_values, return_dtype=pl.Float64
        ).to_numpy()
    return numbers


def _parse_token(token: str, mark: str) -> float:
    token = normalize_token(token) if token[:1].isalpha() else unicodedata.normalize("NFKC", token)
    if negative := re.fullmatch(r"\(([\d.,]+)\)|([\d.,]+)-", token):
        token = f"-{negative[1] or negative[2]}"
    if not re.match(_AMBIGUOUS_NUMBER_PATTERN, token):
        mark = next(
            (
                candidate
                for candidate in ",."
                if re.match(_UNAMBIGUOUS_NUMBER_PATTERNS[candidate], token)
            ),
            "",
        )
    if mark:
        token = token.replace(_THOUSANDS_SEPARATORS[mark], "").replace(",", ".")
    return to_number(token)


def encode_categories(column: pl.Series, texts: dict[float, str]) -> Floats:
    """Return `column` as category codes, and add the text of each code to `texts`."""
    column = column.cast(pl.String).fill_null("")
    codes = {}
    for cell in column.unique():
        text = to_category_text(normalize_name(cell))
        codes[cell] = category_code(text) if text else np.nan if normalize_name(cell) else EMPTY
        if text and len(texts) < MAX_CATEGORIES:
            texts[codes[cell]] = text
    return column.replace_strict(codes, return_dtype=pl.Float64).to_numpy(writable=True)


def count_invalid_texts(text_counts: Counter[str], cells: pl.Series) -> None:
    """Count up to MAX_INVALID_TEXTS distinct non-numeric texts, for the data-quality table."""
    frequencies = (
        cells.rename("text").value_counts().sort("count", "text", descending=[True, False])
    )
    for text, count in frequencies.head(MAX_INVALID_TEXTS).iter_rows():
        text = normalize_name(text)[:30]
        if text in text_counts or len(text_counts) < MAX_INVALID_TEXTS:
            text_counts[text] += count
