"""Finds a table's time column, and converts it to epoch seconds."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history import dates, zones
from ocsvm_monitor.history.conventions import INTERVAL_LABEL, TIME_NAME, TIMEZONE_LABEL
from ocsvm_monitor.history.header import Header, is_time_name, to_base_key, to_match_key
from ocsvm_monitor.history.layout import matches_name
from ocsvm_monitor.history.options import DateOrder, FileOptions
from ocsvm_monitor.history.tables import Table
from ocsvm_monitor.ingest.samples import Floats
from ocsvm_monitor.ingest.values import to_number

SECONDS_PER_DAY = 86400.0
DEFAULT_START_TIME = 946_684_800.0
"""2000-01-01 in epoch seconds: the time origin of a file without dates."""
EPOCH_RANGE_SECONDS = (6e8, 4.2e9)
"""1989 to 2103. Used to distinguish epoch seconds from milliseconds and finer units."""
SERIAL_DATE_RANGE = (32_874, 73_050)
"""The same years as spreadsheet serial dates, in days."""
UNIX_EPOCH_SERIAL_DATE = 25_569
VALID_TIME_RANGE = (-2.2e9, 7.2e9)
"""Epoch seconds from 1900 to 2198. Anything outside is a placeholder, not a time."""
MAX_FORMAT_ATTEMPTS = 12
SAMPLE_ROWS = 200

_SECONDS_PER_UNIT = {
    "ms": 1e-3,
    "min": 60.0,
    "minutes": 60.0,
    "h": 3600.0,
    "hours": 3600.0,
    "days": SECONDS_PER_DAY,
}
_COMPACT_DATE = r"^\s*(19\d\d|20\d\d)([01]\d)([0-3]\d)\s*$"
_TIME_LIKE_TEXT = (
    r"\d:\d\d|\d[-/.]\d\d?[-/.]\d{2,4}\b[^.]*$|\b(19|20)\d\d\b.*\d|\d.*\b(19|20)\d\d\b"
)


class TimeParser:
    """Parses the timestamps of one table. Chunks must be passed in file order."""

    def __init__(
        self, table: Table, sample: pl.DataFrame, requested: str | None, options: FileOptions
    ) -> None:
        self.columns = _find_time_columns(sample, requested)
        self._configured_zone = options.timezone
        self.zone = _select_zone(table.header, self.columns, options.timezone)
        self.interval_seconds = options.interval or _read_interval(table.header)
        self.date_order: DateOrder = options.date_order or "dmy"
        self.has_naive_times = False
        self.has_dates = bool(self.columns)
        self._row_count = 0
        self._scale: tuple[float, float] | None = None
        self._is_descending: bool | None = None
        self._last_ambiguous: tuple[float, bool, set[object]] | None = None
        self._rollover_state = (0.0, 0.0)
        if self.columns:
            self._infer_representation(table, self.extract_column(sample), options)
        if not self.has_dates and requested is None:
            _reject_unreadable_times(sample.drop(self.columns), options.ignore)

    def _infer_representation(self, table: Table, column: pl.Series, options: FileOptions) -> None:
        time_format = _infer_column_format(column)
        self.has_dates = dates.has_date(time_format or "")
        if time_format is None:
            self._scale = _infer_numeric_scale(column)
            if self._scale is None:
                raise _make_unreadable_time_error(column)
            self.has_dates = self._scale[1] != DEFAULT_START_TIME
        elif column.dtype == pl.String and options.date_order is None:
            self.date_order = _infer_date_order(
                self.extract_column(frame) for frame, _ in table.iter_chunks()
            )

    def describe_source(self) -> str:
        if not self.columns:
            return (
                f"No time column: rows are taken to be {self.interval_seconds:g} s apart,"
                " from 2000-01-01. --interval sets the spacing."
            )
        source = f"Time from {' and '.join(map(repr, self.columns))}"
        if not self.has_dates:
            return f"{source}, which has no date: counted from 2000-01-01."
        if self.has_naive_times and self.zone is None:
            return f"{source}, taken as UTC; --timezone names another zone."
        zone = f"UTC{zones.format_offset(self.zone)}" if isinstance(self.zone, int) else self.zone
        return f"{source}, in {zone}." if self.has_naive_times else f"{source}."

    def extract_column(self, frame: pl.DataFrame) -> pl.Series:
        return join_time_columns(frame, self.columns)

    def parse_chunk(self, frame: pl.DataFrame, key_columns: list[str]) -> Floats:
        """Return epoch seconds per row, or NaN. Rows may share a time if `key_columns` differ."""
        if not self.columns:
            self._row_count += frame.height
            return DEFAULT_START_TIME + self.interval_seconds * np.arange(
                self._row_count - frame.height, self._row_count
            )
        column = self.extract_column(frame)
        if self._scale is not None:
            factor, origin = self._scale
            seconds = _to_numbers(column) * factor + origin
            # A spreadsheet serial date is local time, with millisecond precision.
            is_serial_date = origin < 0
            seconds = seconds.round(3 if is_serial_date else 6)
            is_naive = np.full(len(column), is_serial_date)
        elif isinstance(column.dtype, pl.Datetime):
            seconds = _to_epoch_seconds(column)
            is_naive = np.full(len(column), not column.dtype.time_zone)
        else:
            seconds, is_naive = self._parse_strings(column.cast(pl.String))
        seconds[(seconds < VALID_TIME_RANGE[0]) | (seconds > VALID_TIME_RANGE[1])] = np.nan
        is_naive &= ~np.isnan(seconds)
        if is_naive.any():
            self.has_naive_times = True
            if isinstance(self.zone, int):
                seconds[is_naive] -= 60 * self.zone
            elif self.zone is not None:
                seconds[is_naive] = self._convert_to_utc(
                    self.zone,
                    seconds[is_naive],
                    frame[key_columns].filter(is_naive) if key_columns else None,
                )
        return seconds

    def _parse_strings(self, text: pl.Series) -> tuple[Floats, np.ndarray]:
        """Try several formats in turn: spreadsheets omit 00:00:00, and loggers omit .000."""
        seconds, is_naive = np.full(len(text), np.nan), np.zeros(len(text), bool)
        rows, tried_formats = np.arange(len(text)), set[str]()
        for attempt in range(MAX_FORMAT_ATTEMPTS):
            formats = (dates.infer_format(t, self.date_order) for t in text.head(SAMPLE_ROWS) if t)
            time_format = next((s for s in formats if s and s not in tried_formats), None)
            if time_format is not None:
                # The first attempt uses unnormalized text, so its format may be tried again.
                tried_formats.update([time_format] if attempt else [])
                parsed = self._parse_with_format(text, time_format)
                seconds[rows] = parsed
                is_naive[rows] = dates.has_date(time_format) and not dates.has_zone(time_format)
                is_unparsed = np.isnan(parsed)
                if not is_unparsed.any():
                    break
                rows, text = rows[is_unparsed], text.filter(is_unparsed)
            elif attempt:
                break
            text = text.str.strip_chars().str.replace(r"(:\d\d),(\d)", "$1.$2")
            text = text.str.replace_all(r"\s+", " ")
            has_digit = text.str.contains(r"\d").fill_null(False).to_numpy()
            rows, text = rows[has_digit], text.filter(has_digit)
            if not attempt:
                text = text.str.replace_all(dates.REDUNDANT_TEXT, "$1")
                text = zones.replace_zone_suffixes(text, self._configured_zone)
        return seconds, is_naive

    def _parse_with_format(self, text: pl.Series, time_format: str) -> Floats:
        if dates.has_date(time_format):
            return _to_epoch_seconds(
                text.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
            )
        seconds = _to_epoch_seconds(
            ("1970-01-01 " + text).str.to_datetime(
                f"%F {time_format}", time_unit="us", strict=False
            )
        )
        is_valid = ~np.isnan(seconds)
        if is_valid.any():
            previous, days = self._rollover_state
            day_offsets = days + np.cumsum(
                np.diff(seconds[is_valid], prepend=previous) < -SECONDS_PER_DAY / 2
            )
            self._rollover_state = seconds[is_valid][-1], day_offsets[-1]
            seconds[is_valid] += DEFAULT_START_TIME + SECONDS_PER_DAY * day_offsets
        return seconds

    def _convert_to_utc(
        self, zone: str, local_times: Floats, series_keys: pl.DataFrame | None
    ) -> Floats:
        """Use the row order to disambiguate the hour repeated when daylight saving ends."""
        steps = np.diff(local_times)
        steps = steps[steps != 0]
        if self._is_descending is None and len(steps):
            self._is_descending = bool(np.median(steps) < 0)
        is_hourly = bool(len(steps)) and np.median(np.abs(steps)) >= 3600
        timestamps = pl.Series((local_times * 1e6).round().astype(np.int64)).cast(pl.Datetime("us"))
        localize = timestamps.dt.replace_time_zone
        early = _to_epoch_seconds(localize(zone, ambiguous="earliest", non_existent="null"))
        if np.isnan(early).any():
            raise InputError(
                f"{timestamps[int(np.isnan(early).argmax())]} never happened in {zone}: clocks"
                " went forward. If the logger ignores daylight saving, give --timezone a fixed"
                " offset such as Etc/GMT-1, which is UTC+1"
            )
        late = _to_epoch_seconds(localize(zone, ambiguous="latest"))
        first, second = (late, early) if self._is_descending else (early, late)
        previous_row = -1
        for row in np.flatnonzero(early != late).tolist():
            is_second_pass, seen_keys = False, set[object]()
            series_key = None if series_keys is None else series_keys.row(row)
            if row == previous_row + 1 and self._last_ambiguous is not None:
                previous_time, is_second_pass, seen_keys = self._last_ambiguous
                step = (
                    previous_time - local_times[row]
                    if self._is_descending
                    else local_times[row] - previous_time
                )
                is_repeat = step == 0 and is_hourly and series_key in seen_keys
                is_second_pass = bool(
                    abs(step) < SECONDS_PER_DAY and (is_second_pass or step < 0 or is_repeat)
                )
            seen_keys.add(series_key)
            if is_second_pass:
                first[row] = second[row]
            self._last_ambiguous, previous_row = (local_times[row], is_second_pass, seen_keys), row
        if previous_row != len(local_times) - 1:
            self._last_ambiguous = None
        return first


def join_time_columns(frame: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    """`names` is one column, or a date and a time of day."""
    first, *rest = (frame[name] for name in names)
    if not rest:
        return first
    day = (first.dt.date() if first.dtype == pl.Datetime else first).cast(pl.String)
    day = day.str.replace(_COMPACT_DATE, "$1-$2-$3")
    return day.str.strip_chars() + " " + rest[0].str.strip_chars()


def _select_zone(
    header: Header, time_columns: tuple[str, ...], configured_zone: str | None
) -> zones.Zone | None:
    """Return the zone of naive times: the column header's, the configured one, or the file's."""
    for name in time_columns:
        text = f"{name} {header.units[header.names.index(name)]}"
        if (zone := zones.find_zone(text, configured_zone)) is not None:
            return zone
    return configured_zone or zones.find_zone(header.find_metadata(TIMEZONE_LABEL), None)


def _read_interval(header: Header) -> float:
    interval = to_number(header.find_metadata(INTERVAL_LABEL).replace(",", "."))
    return interval if interval > 0 else 1.0


def _make_unreadable_time_error(column: pl.Series) -> InputError:
    example = next(iter(column.drop_nulls()), "nothing")
    return InputError(
        f"column {column.name!r} holds {example!r}, which is not a time in a known format. Write"
        " times like 2026-03-01 09:05:00, or name the right column with --time-column"
    )


def _reject_unreadable_times(sample: pl.DataFrame, ignored_patterns: tuple[str, ...]) -> None:
    """Reject a table that would be dated 2000 only because its dates cannot be parsed."""
    for column in sample.select(pl.col(pl.String)):
        cells = column.drop_nulls().head(SAMPLE_ROWS)
        texts = cells.filter(
            ~cells.str.contains(r"^[-+\s\d.,']*([eE][-+]?\d+)?\s*$|^[-+]?\d+[.,]\d+\s*\D*$")
        )
        is_named = TIME_NAME.fullmatch(to_match_key(column.name)) and len(column.name) > 1
        if (
            2 * texts.str.contains(r"\d" if is_named else _TIME_LIKE_TEXT).sum() > len(cells)
            and (is_time_name(column.name) or is_clock(column, is_format_known=True))
            and not _infer_column_format(column)
            and not any(matches_name(column.name, pattern) for pattern in ignored_patterns)
        ):
            error = _make_unreadable_time_error(column)
            raise InputError(f"{error}. With --ignore {column.name!r}, times count from 2000-01-01")


def is_clock(column: pl.Series, *, is_format_known: bool = False) -> bool:
    """Whether `column` holds times that advance from row to row."""
    if is_format_known or _infer_column_format(column):
        cells = column.drop_nulls().head(SAMPLE_ROWS)
        return 10 * cells.n_unique() > len(cells) and cells.n_unique() > 1
    if TIME_NAME.fullmatch(to_base_key(column.name)) is None and not (
        is_time_name(column.name) and _is_epoch(column)
    ):
        return False
    return _is_mostly_monotonic(column)


def is_calendar_date(column: pl.Series) -> bool:
    return not dates.has_time_of_day(_infer_column_format(column) or "%M")


def _to_epoch_seconds(timestamps: pl.Series) -> Floats:
    return np.asarray(timestamps.dt.epoch("us").to_numpy() / 1e6)


def _to_numbers(column: pl.Series) -> Floats:
    if column.dtype == pl.String:
        column = column.str.strip_chars().str.replace(",", ".", literal=True)
    return column.cast(pl.Float64, strict=False).to_numpy()


def _infer_column_format(column: pl.Series) -> str | None:
    """Return the longest format of the sampled cells, or None unless most of them are times."""
    if column.dtype == pl.Datetime:
        return "%d" if (column.dt.truncate("1d") == column).all() else "%d%M"
    cells = column.drop_nulls().head(SAMPLE_ROWS // 10).cast(pl.String)
    formats = [dates.infer_format(" ".join(cell.split()), "dmy") or "" for cell in cells]
    return max(formats, key=len) if 2 * sum(map(bool, formats)) > len(formats) else None


def _infer_numeric_scale(column: pl.Series) -> tuple[float, float] | None:
    """Return (factor, origin) such that value * factor + origin is in epoch seconds."""
    numbers = _to_numbers(column)
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        return None
    median, name_match = np.median(numbers), TIME_NAME.fullmatch(to_match_key(column.name))
    for factor in (1.0, 1e-3, 1e-6, 1e-9):
        if EPOCH_RANGE_SECONDS[0] < median * factor < EPOCH_RANGE_SECONDS[1]:
            return factor, 0.0
    unit = name_match and name_match["unit"]
    is_plausible_serial = 0 < np.ptp(numbers) < len(numbers) / 2 or "dat" in to_match_key(
        column.name
    )
    if (
        not unit
        and SERIAL_DATE_RANGE[0] < numbers.min() < SERIAL_DATE_RANGE[1]
        and is_plausible_serial
    ):
        return SECONDS_PER_DAY, -UNIX_EPOCH_SERIAL_DATE * SECONDS_PER_DAY
    return _SECONDS_PER_UNIT.get(unit or "", 1.0), DEFAULT_START_TIME


def _find_time_columns(sample: pl.DataFrame, requested: str | None) -> tuple[str, ...]:
    """Return one column name, a (date, time of day) pair of names, or an empty tuple."""
    formats = {
        column.name: time_format
        for column in sample
        if (time_format := _infer_column_format(column))
    }
    time_only_columns = [
        name for name, time_format in formats.items() if not dates.has_date(time_format)
    ]
    time_named = [
        column.name
        for column in sample
        if TIME_NAME.fullmatch(to_match_key(column.name)) and column.count()
    ]
    date_columns = [name for name in formats if name not in time_only_columns]
    date_columns.sort(
        key=lambda name: (name not in time_named, not dates.has_time_of_day(formats[name]))
    )
    if requested is None:
        # A constant, such as the export date, is not the time if another column advances.
        if not time_only_columns and any(is_clock(sample[n]) for n in date_columns + time_named):
            constants = {name for name in date_columns if sample[name].n_unique() == 1}
            date_columns = [name for name in date_columns if name not in constants]
            time_named = [name for name in time_named if name not in constants]
        # Prefer an epoch column named like `time` to an unrelated date, such as a service date.
        epoch_named = [
            name for name in time_named if name not in formats and _is_epoch(sample[name])
        ]
        date_columns = (
            date_columns if set(date_columns) & set(time_named) else epoch_named + date_columns
        )
    elif requested not in time_only_columns:
        date_columns = [requested]
    date_column = (
        date_columns[0]
        if date_columns
        else next((n for n in time_named if _is_compact_date(sample[n])), None)
    )
    if (
        date_column
        and time_only_columns
        and not dates.has_time_of_day(formats.get(date_column, ""))
        and not _is_epoch(sample[date_column])
    ):
        return date_column, requested if requested in time_only_columns else time_only_columns[0]
    if requested is not None:
        return (requested,)
    # A column named T may be a temperature, one named `seconds` a duration, and
    # a counter may be in the epoch range.
    time_named = [
        name
        for name in time_named
        if _is_mostly_monotonic(sample[name])
        or (to_match_key(name) != "t" and _may_be_unordered_time(sample[name]))
    ]
    epoch_columns = (
        column.name
        for column in sample
        if (scale := _infer_numeric_scale(column))
        and scale[1] <= 0
        and _is_mostly_monotonic(column)
        if scale[1] == 0 or column.name == sample.columns[0]
    )
    selected = next(iter(date_columns or time_named or time_only_columns or epoch_columns), None)
    return () if selected is None else (selected,)


def _may_be_unordered_time(column: pl.Series) -> bool:
    """Whether `column` holds text, numeric dates, or the evenly spaced times of shuffled rows."""
    scale = _infer_numeric_scale(column)
    if scale is None or scale[1] != DEFAULT_START_TIME:
        return True
    numbers = _to_numbers(column)
    distinct, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    steps = np.diff(distinct)
    is_even = len(steps) and np.isclose(steps, np.median(steps), rtol=0.1).mean() > 0.9
    return bool(is_even and counts.max() < 2 * np.median(counts))


def _is_epoch(column: pl.Series) -> bool:
    return (
        column.dtype != pl.Datetime
        and (scale := _infer_numeric_scale(column)) is not None
        and scale[1] == 0
    )


def _is_compact_date(column: pl.Series) -> bool:
    return column.cast(pl.String).str.contains(_COMPACT_DATE).all()


def _is_mostly_monotonic(column: pl.Series) -> bool:
    steps = np.diff(_to_numbers(column))
    forward_count, backward_count = int((steps > 0).sum()), int((steps < 0).sum())
    return max(forward_count, backward_count) > 20 * min(forward_count, backward_count)


def _infer_date_order(columns: Iterable[pl.Series]) -> DateOrder:
    """Scan `columns` until a date is valid in only one day/month order."""
    example = None
    for column in columns:
        days = column.str.extract(r"^\s*(?:[A-Za-z]+\.?,? )?(\d\d?[-/.]\d\d?[-/.]\d+)").drop_nulls()
        if days.is_empty():
            break
        for day in days.unique(maintain_order=True):
            possible = dates.find_possible_orders(day)
            if len(possible) == 1:
                return possible.pop()
            if possible and example is None:
                example = day
    if example is not None:
        raise InputError(
            f"no date in it shows whether {example} has the day or the month first."
            " Say which with --date-order dmy or --date-order mdy"
        )
    return "dmy"
