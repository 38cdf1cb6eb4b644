import contextlib
import csv
import gzip
import random
import re

import pandas as pd
import polars as pl
import pytest

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.options import FileOptions
from ocsvm_monitor.history.tables import open_table
from tests.history.files import assert_matches_table, make_clean_table, read_history

TABLE = make_clean_table()
TEXT = TABLE.to_csv(index=False)
HEADER, BODY = TEXT.split("\n", 1)


def format_csv(**options):
    return TABLE.to_csv(index=False, **options)


CSV_VARIANTS = {
    "clean": TEXT,
    "semicolons and decimal commas": format_csv(sep=";", decimal=","),
    "tabs": format_csv(sep="\t"),
    "bars": format_csv(sep="|"),
    "quoted decimal commas": format_csv(decimal=",", quoting=csv.QUOTE_ALL),
    "spaces before quotes": format_csv(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "padded": TEXT.replace(",", " , "),
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old mac": TEXT.replace("\n", "\r"),
    "title": 'Pump 12" line; March\n\n' + TEXT,
    "details": "Exported,2026-04-01 10:00:00\nRows,300\n,,,\n" + TEXT,
    "separator hint": "sep=;\n" + format_csv(sep=";"),
    "units": f"{HEADER}\n,°C,rpm,m³/h\n{BODY}",
    "units that name the time": f"{HEADER}\ndate time,degC,rpm,l/min\n{BODY}",
    "tag details": f"{HEADER}\nType,Float,Float,Float\nUnit,K,rpm,l/s\nMin,0,0,0\nMax,9,9\n{BODY}",
    "groups above": f",Motor,,Pipe\n{TEXT}",
    "empty rows": TEXT.replace("0\n", "0\n\n,,,\n  \n"),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "totals": TEXT + "Total,1,2,3\n",
    "concatenated exports": TEXT.replace("2026-03-15 00:00:00", f"{HEADER}\n2026-03-15 00:00:00"),
    "newest first": TABLE[::-1].to_csv(index=False),
    "shuffled": TABLE.sample(frac=1, random_state=0).to_csv(index=False),
    "halves swapped": pd.concat([TABLE[150:], TABLE[:150]]).to_csv(index=False),
    "thousands": re.sub(r",1(\d{3}\.\d)", r',"1,\1"', TEXT),
    "thousands points": re.sub(r";1(\d{3},)", r";1.\1", format_csv(sep=";", decimal=",")),
    "typographic minus": TEXT.replace(",-", ",−"),
    "unit suffixes": f"{HEADER}\n" + BODY.replace("\n", " l/min\n"),
}


@pytest.mark.parametrize("name", CSV_VARIANTS)
def test_csv_variant_matches_clean_table(path, name):
    path.write_bytes(CSV_VARIANTS[name].encode())
    assert_matches_table(
        read_history(path, ignore=("column 5",) * (name == "trailing separators")), TABLE
    )


def test_units_are_kept_and_skipped_rows_are_reported(path):
    path.write_text(CSV_VARIANTS["units"] + "Total,1,2,3\n")
    result = read_history(path)
    assert [signal.unit for signal in result.signals.values()] == ["°C", "rpm", "m³/h"]
    assert "Skipped 1 row without a readable time, such as 'Total'" in result.notes


def test_duplicate_names_are_prefixed_with_their_group(path):
    path.write_text(f",Pump 1,,Pump 2\ntime,current,speed,current\n{BODY}")
    assert list(read_history(path).signals) == ["Pump 1.current", "speed", "Pump 2.current"]


def test_space_separated_file_without_header(path):
    path.write_text(TABLE.drop(columns="time").to_string(header=False, index=False))
    assert list(read_history(path).rows["column 2"]) == list(TABLE["speed"])


def test_line_breaks_and_stray_quotes_in_a_comment(path):
    TABLE.assign(note="first\nsecond, too").to_csv(path, index=False)
    assert_matches_table(read_history(path), TABLE)
    path.write_text(f"{HEADER},note\n" + BODY.replace("\n", ',pipe 12" long\n'))
    assert_matches_table(read_history(path), TABLE)


def test_gzip(tmp_path):
    (path := tmp_path / "pump.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    assert_matches_table(read_history(path), TABLE.assign(asset="pump"))


def test_parquet(tmp_path):
    columns = {name: TABLE[name].to_numpy() for name in TABLE}
    pl.DataFrame(columns | {"wave": [[1, 2]] * 300}).write_parquet(
        path := tmp_path / "a[1].parquet"
    )
    assert_matches_table(read_history(path), TABLE)


def test_a_workbook_with_notes_before_an_offset_table(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"Read me": ["Exported for the pump study"]}).to_excel(
            workbook, sheet_name="Notes", index=False
        )
        TABLE[:50].to_excel(workbook, sheet_name="Short", index=False)
        TABLE.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert_matches_table(result := read_history(path), TABLE)
    assert "not 'Short'" in result.notes
    assert_matches_table(read_history(path, sheet="Short"), TABLE[:50])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_detected(path, encoding):
    path.write_bytes(CSV_VARIANTS["units"].encode(encoding))
    assert_matches_table(result := read_history(path), TABLE)
    assert result.signals["temp"].unit == "°C"


def test_encoding_option_overrides_detection(path):
    path.write_bytes(TEXT.replace("temp", "Температура").encode("cp1251"))
    assert "Температура" in read_history(path, encoding="cp1251").signals


def test_workbook_with_a_distant_cell_is_rejected(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx", engine="openpyxl") as workbook:
        TABLE.to_excel(workbook, sheet_name="Data", index=False)
        workbook.sheets["Data"]["CQ1048576"] = 1
    with pytest.raises(InputError, match="stray cell"):
        read_history(path)


def test_blank_lines_are_not_parsed_to_rows(path):
    path.write_text(TEXT + "\n" * 100_000 + ",,,\n" * 10_000)
    with contextlib.ExitStack() as stack:
        chunks = open_table(path, FileOptions(), stack).iter_chunks()
        assert sum(chunk.height for chunk, _ in chunks) < 500


def test_names_and_units_come_from_a_header_block(path):
    path.write_text(
        f"time,1,2,3\n,REAL,REAL,REAL\n,temp,speed,flow\n,FLT,FLT,FLT\n,C,rpm,l/s\n{BODY}"
    )
    assert_matches_table(result := read_history(path), TABLE)
    assert [signal.unit for signal in result.signals.values()] == ["C", "rpm", "l/s"]


def test_ambiguous_comma_requires_decimal_option(path):
    path.write_text("n;speed\n" + "".join(f"{i % 2};1,{200 + i}\n" for i in range(50)))
    with pytest.raises(InputError, match=r"'1,200' in column 'speed'.*--decimal"):
        read_history(path)
    assert read_history(path, decimal=",").rows["speed"][0] == 1.2
    assert read_history(path, decimal=".").rows["speed"][0] == 1200


def test_decimal_commas_after_the_first_chunk(path):
    path.write_text("n;level\n" + "1;7\n0;8\n" * 2000 + "1;7,5\n0;1,250\n")
    assert list(read_history(path).rows["level"][-3:]) == [8, 7.5, 1.25]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows of numbers"),
        ("a.csv", HEADER, "no rows of numbers"),
        ("a.csv", TEXT + "2026-03-16 00:00:00,1,5,2,5,3,5\n", "more cells than the header"),
        ("a.csv", TEXT.replace(":30,", ':30,"', 1), "quote is not closed"),
        ("a.csv", "1," * 600_000, "a line has over"),
        ("a.csv", ("1," * 5000 + "\n") * 3, "columns; the limit is"),
        ("a.csv.gz", TEXT, "cannot be unpacked"),
        ("a.xlsx", TEXT, "cannot be read as a workbook"),
        ("a.parquet", TEXT, "cannot be read as Parquet"),
    ],
    ids=lambda value: value[:24],
)
def test_unreadable_file_is_rejected_with_its_cause(tmp_path, name, content, message):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_history(path)


def test_mutated_input_raises_only_input_error(path):
    rng = random.Random(0)
    fragments = [
        *',;"\n\t\0-.: é',
        "",
        "1e999",
        "99/99/99",
        "0000-00-00",
        "Bad",
        "time",
        "value",
        "tag",
    ]
    sources = [*CSV_VARIANTS.values(), TABLE.melt("time", var_name="tag").to_csv(index=False)]
    for _ in range(400):
        text = rng.choice(sources)[: rng.choice([30, 80, 300, 900])]
        for _ in range(rng.randrange(8)):
            index = rng.randrange(len(text) + 1)
            text = text[:index] + rng.choice(fragments) + text[index + rng.randrange(12) :]
        path.write_text(text)
        with contextlib.suppress(InputError):
            assert (
                read_history(path, timezone=rng.choice([None, "Europe/Berlin"]))
                .rows["time"]
                .notna()
                .all()
            )
