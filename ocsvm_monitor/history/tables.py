"""Reads a CSV, xlsx or Parquet file as named columns, in chunks of bounded size."""

import csv
import gzip
import io
import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import charset_normalizer
import polars as pl

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.header import Header, find_header, normalize_name
from ocsvm_monitor.history.options import FileOptions

CHUNK_CHARACTERS = 4_000_000
READS_PER_CHUNK = 50
CHUNK_CELLS = 400_000
HEADER_SEARCH_ROWS = 120
MAX_LINE_CHARACTERS = 1_000_000
MAX_COLUMNS = 4096
SEPARATORS = "\t;|,"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
WORKBOOK_BASE_MEMORY_BYTES = 600_000_000
WORKBOOK_MEMORY_PER_FILE_BYTE = 100
DETECTED_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
"""A table of numbers has too little text to distinguish further code pages."""
ENCODING_SAMPLE_BYTES = 65_536

_BLANK_LINES = re.compile(rb"\n[\s,;|]*\n")

type Chunks = Iterator[tuple[pl.DataFrame, float]]
"""Chunks of rows, each with the fraction of the file that has been read so far."""


@dataclass
class Table:
    header: Header
    iter_chunks: Callable[[], Chunks]
    """Each call restarts at the first data row."""
    notes: list[str] = field(default_factory=list)


def open_table(path: Path, options: FileOptions, stack: ExitStack) -> Table:
    """The table is readable until `stack` is closed."""
    if not path.is_file():
        raise InputError("it is not a regular file. Save it as one first")
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        table = _open_parquet(path)
    elif suffix in WORKBOOK_SUFFIXES:
        table = _open_workbook(path, options.sheet, Path(stack.enter_context(TemporaryDirectory())))
    else:
        table = _CsvReader(path, options.encoding).to_table()
    if len(table.header.names) > MAX_COLUMNS:
        raise InputError(f"it has {len(table.header.names)} columns; the limit is {MAX_COLUMNS}")
    return table


class _NoTableError(InputError):
    def __init__(self) -> None:
        super().__init__(
            f"there are no rows of numbers under a header in its first {HEADER_SEARCH_ROWS} rows"
        )


def _build_text_frame(rows: Sequence[Sequence[str]], names: Sequence[str]) -> pl.DataFrame:
    columns = {
        name: [(row[i] or None) if i < len(row) else None for row in rows]
        for i, name in enumerate(names)
    }
    return pl.DataFrame(columns, schema=dict.fromkeys(names, pl.String))


class _CsvReader:
    def __init__(self, path: Path, encoding: str | None, separator: str | None = None) -> None:
        self.path, self.encoding = path, encoding
        first_block, _ = next(self._iter_blocks(0), (b"", 1.0))
        top_text = b"".join(islice(io.BytesIO(first_block), HEADER_SEARCH_ROWS)).decode("utf-8-sig")
        self.separator = separator or _detect_separator(top_text)
        rows = list(self._iter_rows(top_text, strict=False))
        header = find_header(rows)
        if header is None:
            raise _NoTableError
        self.header = header
        self.header_line_count = sum(
            1 + "".join(row).count("\n") for row in rows[: header.first_data_row]
        )

    def to_table(self) -> Table:
        note = "Decoded as cp1252; --encoding names another encoding."
        return Table(self.header, self._iter_chunks, [note] if self.encoding == "cp1252" else [])

    def _iter_blocks(self, skipped_line_count: int) -> Iterator[tuple[bytes, float]]:
        """Yield UTF-8 blocks that end on a row boundary, with the fraction of the file read."""
        size = max(self.path.stat().st_size, 1)
        try:
            with self.path.open("rb") as raw:
                decompressed = (
                    gzip.GzipFile(fileobj=raw) if self.path.suffix.lower() == ".gz" else raw
                )
                self.encoding = self.encoding or _detect_encoding(decompressed)
                decompressed.seek(0)
                text = io.TextIOWrapper(decompressed, encoding=self.encoding)
                for _ in range(skipped_line_count):
                    text.readline()
                while block := b"".join(map(str.encode, _iter_chunk_parts(text))):
                    if b'"' in block and block.count(b'"') % 2:
                        lines = iter(lambda: text.readline(MAX_LINE_CHARACTERS), "")
                        block += _read_to_closing_quote(lines).encode()
                    yield block, raw.tell() / size
        except UnicodeError as error:
            raise InputError(
                f"it is not {self.encoding} text. Save it as UTF-8, or name its encoding, as in"
                " --encoding cp1252"
            ) from error
        except LookupError as error:
            raise InputError(f"--encoding: there is no encoding {self.encoding!r}") from error
        except (EOFError, gzip.BadGzipFile) as error:
            raise InputError(f"it cannot be unpacked: {error}") from error

    def _iter_rows(self, text: str, *, strict: bool) -> Iterator[list[str]]:
        lines = (line.strip(" \n") + "\n" for line in io.StringIO(text))
        try:
            yield from csv.reader(
                lines, delimiter=self.separator, skipinitialspace=True, strict=strict
            )
        except csv.Error as error:
            raise InputError(f"a quote is not closed, or a cell is too long: {error}") from error

    def _iter_chunks(self) -> Chunks:
        names = self.header.names
        # An extra column detects rows that have more cells than the header.
        extended_names = [*names, "\0"]
        for block, fraction in self._iter_blocks(self.header_line_count):
            for part in _split_short_lines(block, len(names)):
                yield self._drop_extra_column(self._parse_block(part, extended_names)), fraction

    def _drop_extra_column(self, frame: pl.DataFrame) -> pl.DataFrame:
        extra = frame.drop_in_place("\0")
        if extra.count() and len(overflow_rows := (extra.str.strip_chars() != "").arg_true()):
            row = self.separator.join(
                cell or "" for cell in (*frame.row(overflow_rows[0]), extra[overflow_rows[0]])
            )
            raise InputError(
                f"this row has more cells than the header's {frame.width}: {row[:200]!r}."
                " Put values that hold the separator in quotes"
            )
        return frame

    def _parse_block(self, block: bytes, names: list[str]) -> pl.DataFrame:
        # polars supports neither space padding nor a quote inside a cell.
        padded_quote = f'{self.separator} "'.encode()
        if self.separator != " " and (b'"' not in block or padded_quote not in block):
            try:
                return pl.read_csv(
                    block,
                    has_header=False,
                    separator=self.separator,
                    schema=dict.fromkeys(names, pl.String),
                    truncate_ragged_lines=True,
                    missing_columns="insert",
                    extra_columns="ignore",
                )
            except pl.exceptions.PolarsError:
                pass
        return _build_text_frame(list(self._iter_rows(block.decode(), strict=True)), names)


def _detect_encoding(stream: io.BufferedIOBase) -> str:
    # The sample must not end inside a multibyte character.
    sample = stream.read(ENCODING_SAMPLE_BYTES).rstrip(bytes(range(128, 256)))
    match = charset_normalizer.from_bytes(
        sample, cp_isolation=DETECTED_ENCODINGS, threshold=100, preemptive_behaviour=False
    ).best()
    return match.encoding if match else "utf-8"


def _split_short_lines(block: bytes, column_count: int) -> Iterator[bytes]:
    """Yield `block` in parts of bounded cell count: even a blank line is parsed to a full row."""
    if 2 * block.count(b"\n") * column_count <= len(block):
        yield block
        return
    lines = io.BytesIO(_BLANK_LINES.sub(b"\n", b"\n" + block)[1:])
    while part := b"".join(islice(lines, max(CHUNK_CHARACTERS // 2 // column_count, 1))):
        if part.count(b'"') % 2:
            part += _read_to_closing_quote(line.decode() for line in lines).encode()
        yield part


def _iter_chunk_parts(text: io.TextIOBase) -> Iterator[str]:
    """Yield one chunk, up to a line end, in parts: one large decode allocates far more memory."""
    for _ in range(READS_PER_CHUNK):
        yield text.read(CHUNK_CHARACTERS // READS_PER_CHUNK)
    rest = text.readline(MAX_LINE_CHARACTERS)
    if len(rest) == MAX_LINE_CHARACTERS:
        raise InputError(f"a line has over {MAX_LINE_CHARACTERS:,} characters")
    yield rest


def _read_to_closing_quote(remaining_lines: Iterator[str]) -> str:
    """Read the remainder of a quoted cell that contains line breaks."""
    lines = []
    for line in islice(remaining_lines, HEADER_SEARCH_ROWS):
        lines.append(line)
        if line.count('"') % 2:
            break
    return "".join(lines)


def _detect_separator(top_text: str) -> str:
    """Return the first of SEPARATORS that is on at least 75% of the second half of the lines."""
    unquoted = re.sub(r'(?<![^\s,;|])"[^"]*"', "x", top_text)
    nonblank_lines = [line for line in unquoted.split("\n") if line.strip()]
    tail = nonblank_lines[len(nonblank_lines) // 2 :]
    for separator in SEPARATORS:
        if 4 * sum(separator in line for line in tail) >= 3 * len(tail):
            return separator
    widths = Counter(len(line.split()) for line in tail)
    return " " if widths.most_common(1)[0][0] > 1 else ","


def _open_parquet(path: Path) -> Table:
    def wrap_error(error: Exception) -> InputError:
        return InputError(f"it cannot be read as Parquet: {error}")

    try:
        scan = pl.scan_parquet(path.resolve(), glob=False)
        schema, row_count = scan.collect_schema(), scan.select(pl.len()).collect().item()
    except pl.exceptions.PolarsError as error:
        raise wrap_error(error) from error
    columns = [_build_column_expression(name, dtype) for name, dtype in schema.items()]
    rows_per_chunk = max(CHUNK_CELLS // max(len(columns), 1), 1)

    def iter_chunks() -> Chunks:
        try:
            for start in range(0, row_count, rows_per_chunk):
                yield scan.slice(start, rows_per_chunk).select(columns).collect(), start / row_count
        except pl.exceptions.PolarsError as error:
            raise wrap_error(error) from error

    names = tuple(normalize_name(name) for name in schema)
    return Table(Header(names, ("",) * len(names), 0), iter_chunks)


def _build_column_expression(name: str, dtype: pl.DataType) -> pl.Expr:
    """Return an expression that converts the column to a numeric, datetime or string type."""
    column = pl.nth(0) if not name else pl.selectors.by_name(name).as_expr()
    if dtype.is_nested() or dtype == pl.Binary:
        column = pl.when(column.is_not_null()).then(pl.lit(str(dtype.base_type())))
    elif dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    elif not (dtype.is_numeric() or dtype == pl.Datetime):
        column = column.cast(pl.String)
    return column.alias(normalize_name(name))


def _open_workbook(path: Path, requested_sheet: str | None, directory: Path) -> Table:
    limit = WORKBOOK_BASE_MEMORY_BYTES + WORKBOOK_MEMORY_PER_FILE_BYTE * path.stat().st_size
    script = Path(__file__).with_name("workbook_export.py")
    arguments = [path, directory, limit, *([] if requested_sheet is None else [requested_sheet])]
    process = subprocess.run(
        [sys.executable, "-P", script, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode < 0 or "MemoryError" in process.stderr:
        raise InputError(
            f"a sheet needs over {limit // 10**6:,} MB of memory. Delete any stray cell far from"
            " the table, pick another sheet with --sheet, or save the sheet as CSV"
        )
    if process.returncode:
        raise InputError(process.stderr.strip().rpartition("\n")[2])
    row_counts: dict[str, int] = json.loads(process.stdout)
    tables = {}
    for index, name in enumerate(row_counts):
        with suppress(_NoTableError):
            tables[name] = _CsvReader(directory / f"{index}.csv", "utf-8", ",").to_table()
    if not tables:
        raise _NoTableError
    longest = max(tables, key=row_counts.__getitem__)
    if others := ", ".join(repr(name) for name in tables if name != longest):
        tables[longest].notes.append(
            f"Read the longest sheet, {longest!r}, and not {others}; --sheet picks another."
        )
    return tables[longest]
