"""Detects totals, comments and repeated headers in a table that has no time column."""

import numpy as np
import polars as pl

from ocsvm_monitor.history.cells import STATUS_PATTERN, NumberParser
from ocsvm_monitor.ingest.samples import Bools

_SUMMARY_PATTERN = r"(?i)^(total|sum|summe|average|mean)$"


def find_non_data_rows(frame: pl.DataFrame, parsers: dict[str, NumberParser]) -> Bools:
    """Per row, whether it is not a reading. `parsers` has one entry per numeric column."""
    first_column = frame.to_series().cast(pl.String)
    is_summary = (
        first_column.str.normalize("NFKC").str.strip_chars(" :.").str.contains(_SUMMARY_PATTERN)
    )
    is_summary_or_header = (
        (is_summary | (first_column.str.strip_chars() == first_column.name))
        .fill_null(False)
        .to_numpy()
    )
    has_number = np.zeros(frame.height, bool)
    for name, parser in parsers.items():
        has_number |= np.isfinite(parser.parse_chunk(frame[name])[0])
        if has_number.all():
            return is_summary_or_header
    if not has_number.any():
        return is_summary_or_header  # in an all-categorical table, any text is a value
    return np.asarray(
        is_summary_or_header
        | ~(has_number | _find_outage_rows(frame, list(parsers), pl.Series(has_number)))
    )


def _find_outage_rows(frame: pl.DataFrame, value_names: list[str], has_number: pl.Series) -> Bools:
    """Per row, whether it is a reading even if it contains no number.

    That is so if most of its value cells are status text, if its first value cell is repeated in
    another, or if it has text that also occurs in that column in a numeric row.
    """
    text_columns = [c.cast(pl.String).str.normalize("NFKC").str.strip_chars() for c in frame]
    value_columns = [column for column in text_columns if column.name in value_names]
    indicators = [(c != "") & c.is_in(c.filter(has_number).implode()) for c in text_columns]
    status_counts = sum(
        column.str.contains(STATUS_PATTERN).fill_null(False).to_numpy() for column in value_columns
    )
    indicators += [
        (value_columns[0] != "") & (value_columns[0] == column) for column in value_columns[1:]
    ]
    has_indicator = np.any(
        [indicator.fill_null(False).to_numpy() for indicator in indicators], axis=0
    )
    return np.asarray(has_indicator | (2 * status_counts > len(value_columns)))
