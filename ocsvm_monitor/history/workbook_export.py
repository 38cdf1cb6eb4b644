"""A script that writes a workbook's sheets as CSV files, under a memory limit.

calamine allocates the bounding rectangle of a sheet's cells, and aborts the process if it cannot.
So it runs in a child process, which imports nothing from this package.

Arguments: the workbook, the output directory, the limit in bytes, and optionally one sheet name.
Prints a JSON object that maps each sheet name to its row count; sheet N is written to `N.csv`.
"""

import csv
import json
import resource
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum


def export_sheets(path: Path, directory: Path, requested_names: list[str]) -> dict[str, int]:
    with CalamineWorkbook.from_path(path) as workbook:
        names = [s.name for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        if requested_names and requested_names[0] not in names:
            sys.exit(f"--sheet: it has no {requested_names[0]!r}, only {', '.join(names)}")
        row_counts = dict.fromkeys(requested_names or names, 0)
        for index, name in enumerate(row_counts):
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            with (directory / f"{index}.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                for row in sheet.iter_rows() if sheet.height else ():
                    if row.count("") < len(row):
                        writer.writerow(map(_format_cell, row))
                        row_counts[name] += 1
    return row_counts


def _format_cell(cell: object) -> str:
    if isinstance(cell, timedelta):
        return str(cell.total_seconds())
    if isinstance(cell, float):
        text = str(cell).removesuffix(".0")
        # With a fourth decimal, the point in 1.234 cannot be parsed as a thousands separator.
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    return str(cell)


if __name__ == "__main__":
    for limit, size in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, int(sys.argv[3]))):
        with suppress(ValueError, OSError):  # a lower limit is already in force
            resource.setrlimit(limit, (size, size))
    try:
        print(json.dumps(export_sheets(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[4:])))
    except (CalamineError, OSError) as error:
        sys.exit(f"it cannot be read as a workbook: {error}")
