"""Finds the header row among the titles, export metadata and units above a table's data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ocsvm_monitor.history import conventions
from ocsvm_monitor.history.dates import infer_format

type Row = Sequence[str]

_NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)]?")
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[°%/³²µ].*|.{1,3}|[mk]?(bar|pa|psi)[ag]?|deg ?[cf]|units?", re.I
)
_KNOWN_UNIT = re.compile(
    r"\[.*\]|.{0,4}[°%³²].{0,4}|(?i:deg ?[cf]|[mk]?(bar|pa|psi)[ag]?|rpm|ppm|[km]?hz)|[CFK]"
    r"|[µμumck]?(m|m3|g|l|L|t|s|A|V|W|Wh|N|Nm)(/(s|s2|min|h))?|1/min"
)
_TIME_WORD = re.compile(r"time|date|zeit|datum", re.I)


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    units: tuple[str, ...]
    first_data_row: int
    """Zero-based, from the top of the file."""
    metadata: dict[str, str] = field(default_factory=dict)
    """The `label, value` rows above the data, by the label's `to_match_key`."""

    def find_metadata(self, label: re.Pattern[str]) -> str:
        return next((text for key, text in self.metadata.items() if label.fullmatch(key)), "")


def normalize_name(name: str) -> str:
    """Apply NFC, remove NUL and collapse whitespace, so that identical-looking names are equal."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split())


def normalize_token(token: str) -> str:
    """Convert full-width letters (NFKC) and strip trailing periods."""
    return normalize_name(unicodedata.normalize("NFKC", token)).rstrip(". 。") or normalize_name(
        token
    )


def to_match_key(name: str) -> str:
    """Return a comparison key that ignores letter case, whitespace and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def find_header(top_rows: Sequence[Row]) -> Header | None:
    """Find the header in `top_rows`. Return None if they contain no numeric table."""
    rows = [[normalize_name(cell) for cell in row] for row in top_rows]
    first_data_row = _find_first_data_row(rows)
    if first_data_row is None:
        return None
    used_columns = {i for row in rows[first_data_row:] for i, cell in enumerate(row) if cell}
    candidates = [
        i
        for i in range(first_data_row)
        if 2 * sum(bool(_get_cell(rows[i], column)) for column in used_columns) > len(used_columns)
    ]
    if not candidates:
        width = Counter(len(row) for row in rows[first_data_row:] if any(row)).most_common(1)[0][0]
        return Header(_make_names_unique([""] * width), ("",) * width, first_data_row)

    header_index = max(candidates, key=lambda i: (*_score_header_row(rows[i], used_columns), i))
    names: Row = rows[header_index]
    lower_rows = rows[header_index + 1 : first_data_row]
    names = _replace_channel_numbers(names, lower_rows)
    unit_row = _find_unit_row(rows[:header_index], lower_rows)
    units = [_get_cell(unit_row, i).strip("[]()-") for i in range(len(names))]
    units = ["" if conventions.UNIT_NAME.fullmatch(to_match_key(unit)) else unit for unit in units]
    if header_index and len(set(filter(None, names))) < len(list(filter(None, names))):
        names = _prefix_group_names(names, rows[header_index - 1])
    return Header(
        _make_names_unique(names),
        tuple(units),
        first_data_row,
        _read_metadata(rows[:first_data_row]),
    )


def is_time_name(name: str) -> bool:
    """Whether `name` contains a word for time, as `Temp Time` does."""
    return bool(_TIME_WORD.search(name) or conventions.TIME_NAME.fullmatch(to_base_key(name)))


def to_base_key(name: str) -> str:
    """Return the match key of `name`, without the suffix that made it unique."""
    return to_match_key(re.sub(r" \(column \d+\)$", "", name))


def _read_metadata(rows: Sequence[Row]) -> dict[str, str]:
    metadata = {}
    for row in filter(any, rows):
        label, *values = filter(None, row)
        label, _, inline_value = label.replace("=", ":").partition(":")
        metadata[to_match_key(label)] = inline_value.strip() or next(iter(values), "")
    return metadata


def _replace_channel_numbers(names: Row, lower_rows: Sequence[Row]) -> Row:
    """Replace the names 1, 2, 3 by the first row below them that has a distinct text for each."""
    numbered = [i for i, name in enumerate(names) if name.isdecimal()]
    for row in lower_rows if numbered else ():
        texts = {_get_cell(row, i) for i in numbered}
        if (
            len(texts) == len(numbered)
            and all(_classify_cell(text) == "text" for text in texts)
            and _compute_unit_fraction(row) <= 0.5
        ):
            return [row[i] if i in numbered else name for i, name in enumerate(names)]
    return names


def _find_unit_row(upper_rows: Sequence[Row], lower_rows: Sequence[Row]) -> Row:
    """Return the row that is labelled as the units, or else the one most like units."""
    for row in (*lower_rows, *upper_rows):
        if row and conventions.UNIT_NAME.fullmatch(to_match_key(row[0])):
            return row
    candidates = [row for row in lower_rows if _is_unit_row(row) or _compute_unit_fraction(row)]
    return max(candidates, key=_compute_unit_fraction, default=[])


def _compute_unit_fraction(row: Row) -> float:
    """Return the fraction of the cells, other than names of the time, that are known units."""
    cells = [cell.strip("()") for cell in row if cell and not _TIME_WORD.search(cell)]
    return sum(bool(_KNOWN_UNIT.fullmatch(cell)) for cell in cells) / max(len(cells), 1)


def _get_cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _classify_cell(cell: str) -> str:
    if not cell:
        return "empty"
    if infer_format(cell, "dmy"):
        return "time"
    return "number" if _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell)) else "text"


def _find_first_data_row(rows: Sequence[Row]) -> int | None:
    """Return the first row whose cell types match the second half of `rows`, taken as data."""
    kinds = {i: [_classify_cell(cell) for cell in row] for i, row in enumerate(rows) if any(row)}
    tail = list(kinds.values())[len(kinds) // 2 :]
    width = max(map(len, tail), default=0)
    kind_counts = [
        Counter(_get_cell(row, column) or "empty" for row in tail) for column in range(width)
    ]
    time_columns = [
        column for column in range(width) if 2 * kind_counts[column]["time"] >= len(tail)
    ]
    number_columns = [
        column
        for column in range(width)
        if kind_counts[column]["number"] > kind_counts[column]["text"]
    ]
    for i, row in kinds.items():
        if time_columns:
            is_data = _get_cell(row, time_columns[0]) == "time"
        else:
            row_kind_counts = Counter(_get_cell(row, column) for column in number_columns)
            # pandas writes the header 0, 1, 2... for a table without column names.
            is_default_header = len(row) > 2 and list(rows[i]) == [
                str(column) for column in range(len(row))
            ]
            is_data = (
                row_kind_counts["number"] > row_kind_counts["text"]
                and _get_cell(row, number_columns[0]) != "text"
            )
            is_data = is_data and not is_default_header
            # A label such as `Samples` may stand in a first column that the data leaves empty.
            is_labelled = row[0] == "text" and kind_counts[0]["empty"] == len(tail)
            is_data = is_data and not is_labelled
        if is_data:
            return i
    return None


def _is_unit_row(row: Row) -> bool:
    cells = [cell for cell in row if _classify_cell(cell) == "text"]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) >= max(len(cells), 1)


def _score_header_row(row: Row, used_columns: set[int]) -> tuple[int, ...]:
    """Return a sort key that is highest for the most likely header row."""
    cells = [cell for cell in row if cell]
    return (
        not any(_classify_cell(cell) == "time" for cell in cells),
        _compute_unit_fraction(row) <= 0.5,
        any(is_time_name(cell) for cell in cells if len(cell) > 1),
        not _is_unit_row(row),
        len({_get_cell(row, column) for column in used_columns} - {""}),
    )


def _prefix_group_names(names: Row, groups: Row) -> list[str]:
    """Prefix duplicate names with the merged cell above them, as in `Pump 1.Current`."""
    joined, group = [], ""
    for i, name in enumerate(names):
        group = _get_cell(groups, i) or group
        joined.append(f"{group}.{name}" if group and name and names.count(name) > 1 else name)
    return joined


def _make_names_unique(names: Row) -> tuple[str, ...]:
    unique_names: dict[str, None] = {}
    for i, original in enumerate(names):
        name = original or f"column {i + 1}"
        while name in unique_names:
            name = f"{name} (column {i + 1})"
        unique_names[name] = None
    return tuple(unique_names)
