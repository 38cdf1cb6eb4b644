"""Finds the convention of a file's quality columns: which marks mean good."""

from collections import Counter
from collections.abc import Iterable

import polars as pl

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history import conventions
from ocsvm_monitor.history.header import normalize_token, to_match_key
from ocsvm_monitor.history.layout import Layout
from ocsvm_monitor.history.tables import Table
from ocsvm_monitor.ingest.quality import is_good_quality
from ocsvm_monitor.ingest.samples import Bools
from ocsvm_monitor.ingest.values import to_name

MAX_BAD_FRACTION = 0.5
"""If the standard codes reject more than this, another convention is considered."""
MAX_UNEXPLAINED_BAD_FRACTION = 0.9
"""If they reject more than this and no other convention fits, the file is refused."""
MAX_MARKS = 1000

type MarkCounts = dict[str, Counter[str]]
"""Per quality column, the number of rows with each mark."""


class QualityMarks:
    def __init__(
        self, table: Table, sample: pl.DataFrame, layout: Layout, good_marks: tuple[str, ...]
    ) -> None:
        self._columns = list(dict.fromkeys(c for group in layout.quality.values() for c in group))
        self._good_marks = tuple(map(_normalize_mark, good_marks))
        self.notes: list[str] = []
        counts = self._count_marks([sample])
        self._select_columns(layout, counts)
        if self._compute_bad_fraction(counts) > MAX_BAD_FRACTION:
            # The sample may be an outage, so only the whole file decides.
            counts = self._count_marks(chunk for chunk, _ in table.iter_chunks())
            self._select_columns(layout, counts)
            self._select_convention(table, layout, counts)

    def iter_bad_masks(self, frame: pl.DataFrame, value_column: str) -> Iterable[tuple[str, Bools]]:
        """Yield each quality column of `value_column`, with the rows that it marks as bad."""
        for name in self._selected_columns.get(value_column, ()):
            marks = frame[name].cast(pl.String).fill_null("")
            bad_marks = [m for m in marks.unique() if not self._is_good(_normalize_mark(m), name)]
            yield name, marks.is_in(bad_marks).to_numpy()

    def _is_good(self, mark: str, column: str) -> bool:
        return is_good_quality(mark or None, normalize_token(column), self._good_marks)

    def _count_marks(self, frames: Iterable[pl.DataFrame]) -> MarkCounts:
        counts: MarkCounts = {name: Counter() for name in self._columns}
        for frame in frames:
            for name in self._columns:
                marks = frame[name].cast(pl.String).drop_nulls().rename("mark")
                for cell, count in marks.value_counts(sort=True).head(MAX_MARKS).iter_rows():
                    if mark := _normalize_mark(cell):
                        counts[name][mark] += count
        return counts

    def _select_columns(self, layout: Layout, counts: MarkCounts) -> None:
        """Of several columns for one value, prefer those whose convention is certain."""

        def is_certain(name: str) -> bool:
            if self._good_marks:
                return any(self._is_good(mark, name) for mark in counts[name])
            return any(map(_is_known_good, counts[name])) or any(map(_is_known_bad, counts[name]))

        self._selected_columns = {
            value: tuple(filter(is_certain, names)) or names
            for value, names in layout.quality.items()
        }

    def _list_marks(self, counts: MarkCounts) -> list[tuple[str, str, int]]:
        """Return (column, mark, row count) for the selected columns."""
        names = dict.fromkeys(c for group in self._selected_columns.values() for c in group)
        return [(name, mark, count) for name in names for mark, count in counts[name].items()]

    def _compute_bad_fraction(self, counts: MarkCounts) -> float:
        marks = self._list_marks(counts)
        bad_count = sum(count for name, mark, count in marks if not self._is_good(mark, name))
        # With several columns for one value, any of them can reject the row.
        columns_per_value = max(map(len, self._selected_columns.values()), default=1)
        return columns_per_value * bad_count / max(sum(count for *_, count in marks), 1)

    def _select_convention(self, table: Table, layout: Layout, counts: MarkCounts) -> None:
        marks, bad_fraction = self._list_marks(counts), self._compute_bad_fraction(counts)
        if bad_fraction <= MAX_BAD_FRACTION:
            return
        bad_marks = [entry for entry in marks if not self._is_good(entry[1], entry[0])]
        column, mark, _ = max(bad_marks, key=lambda entry: entry[2])
        if self._good_marks:
            if len(bad_marks) < len(marks):
                return
        elif any(_is_known_good(mark) for _, mark, _ in marks):
            return
        elif (
            mark in conventions.ALTERNATIVE_GOOD_MARKS
            and not conventions.VALIDITY_NAME.fullmatch(to_match_key(column))
            and _has_varying_values(table, layout, column, mark)
        ):
            self._good_marks = (mark,)
            self._select_columns(layout, counts)
            self.notes.append(
                f"Quality {mark} in {column!r} is taken as good, since most rows have it and their"
                " values vary; --good-quality names other marks."
            )
            return
        elif bad_fraction <= MAX_UNEXPLAINED_BAD_FRACTION and mark.isdecimal():
            return
        quoted_marks = ", ".join(repr(mark[:30]) for mark, _ in counts[column].most_common(5))
        raise InputError(
            f"the quality column {column!r} holds {quoted_marks}, which would make most values"
            " bad. Name the marks that mean good with --good-quality, or leave the column out"
            " with --ignore"
        )


def _normalize_mark(cell: str) -> str:
    return to_name(normalize_token(cell)) or ""


def _is_known_good(mark: str) -> bool:
    return conventions.KNOWN_GOOD_MARK.fullmatch(to_match_key(mark)) is not None


def _is_known_bad(mark: str) -> bool:
    return conventions.KNOWN_BAD_MARK.fullmatch(to_match_key(mark)) is not None


def _has_varying_values(table: Table, layout: Layout, quality_column: str, mark: str) -> bool:
    """Whether the values under `mark` keep changing. Bad values are empty, zero or frozen."""
    values = [name for name, columns in layout.quality.items() if quality_column in columns]
    keys = [*layout.asset, *layout.tag]
    is_changed = pl.any_horizontal(pl.col(name).ne(pl.col(name).shift()) for name in values)
    change_count = row_count = 0
    for chunk, _ in table.iter_chunks():
        marks = chunk[quality_column].cast(pl.String).fill_null("")
        rows = chunk.filter(marks.is_in([m for m in marks.unique() if _normalize_mark(m) == mark]))
        change_count += rows.select((is_changed.over(keys) if keys else is_changed).sum()).item()
        row_count += rows.height
    return 10 * change_count > row_count
