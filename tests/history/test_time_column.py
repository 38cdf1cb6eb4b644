import numpy as np
import pandas as pd
import pytest

from ocsvm_monitor.errors import InputError
from tests.history.files import (
    assert_matches_table,
    make_clean_table,
    read_history,
    to_epoch_seconds,
)

TABLE = make_clean_table()
SECONDS = to_epoch_seconds(TABLE["time"]).astype(int)


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%dT%H:%M:%S.%f+00:00",
        "%Y-%m-%d %H:%M:%S +0000",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M:%S,000",
        "%d.%m.%Y %H:%M:%S",
        "%d.%m.%y %H.%M.%S",
        "%d/%m/%Y  %H:%M:%S",
        "%-m/%-d/%Y %-I:%M:%S %p",
        "%d-%b-%y %H:%M:%S.0000000",
        "%B %d, %Y %H:%M:%S",
        "%Y%m%d%H%M%S",
    ],
)
def test_time_formats(path, time_format):
    TABLE.to_csv(path, index=False, date_format=time_format)
    assert_matches_table(read_history(path), TABLE)


def test_time_format_varies_between_rows(path):
    table = make_clean_table(start="2026-03-14 23:59", step="500ms")
    text = table.to_csv(index=False).replace(".000,", ",").replace(" 00:00:00,", ",")
    path.write_text(text)
    assert_matches_table(read_history(path), table)


@pytest.mark.parametrize("name", ["time", "logged"])
@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_epoch_numbers(path, name, per_second):
    TABLE.drop(columns="time").assign(**{name: SECONDS * per_second}).to_csv(path, index=False)
    assert_matches_table(read_history(path), TABLE)


def test_spreadsheet_serial_dates(path):
    TABLE.assign(time=SECONDS / 86400 + 25569).to_csv(path, index=False)
    assert_matches_table(read_history(path), TABLE)


def test_epoch_column_named_time_takes_precedence_over_other_dates(path):
    TABLE.assign(time=SECONDS, serviced="2019-04-01").to_csv(path, index=False)
    assert_matches_table(read_history(path), TABLE)


def test_per_signal_time_columns(path):
    pairs = TABLE[["time", "temp"]].assign(time2=TABLE["time"], flow=TABLE["flow"])
    pairs.to_csv(path, index=False)
    assert_matches_table(read_history(path), pairs.drop(columns="time2"))
    pairs.assign(time2=TABLE["time"] + pd.Timedelta("1h")).to_csv(path, index=False)
    rows = read_history(path).rows
    assert list(rows["time"][rows["flow"].notna()][:300]) == list(SECONDS + 3600)


@pytest.mark.parametrize("time_format", ["%F", "%d.%m.%Y", "%Y%m%d"])
def test_date_and_time_in_two_columns(path, time_format):
    times = TABLE["time"].dt
    TABLE.assign(time=times.time, Date=times.strftime(time_format)).to_csv(path, index=False)
    assert_matches_table(read_history(path), TABLE)


@pytest.mark.parametrize(
    ("columns", "options", "note"),
    [
        ({}, {"interval": 30}, "taken to be 30 s apart"),
        ({"Time (min)": np.arange(300) / 2}, {}, "has no date"),
        ({"time": TABLE["time"].dt.time}, {}, "has no date"),
    ],
)
def test_files_without_dates(path, columns, options, note):
    TABLE.drop(columns="time").assign(**columns).to_csv(path, index=False)
    result = read_history(path, **options)
    assert set(np.diff(result.rows["time"])) == {30}
    assert note in result.notes


def test_signals_with_time_like_names_are_not_time_columns(path):
    table = TABLE.drop(columns="time").rename(columns={"temp": "T", "flow": "cycle_time"})
    table.to_csv(path, index=False)
    assert list(read_history(path).signals) == ["T", "speed", "cycle_time"]


@pytest.mark.parametrize(("time_format", "order"), [("%d/%m/%Y %T", "dmy"), ("%m/%d/%Y %T", "mdy")])
def test_day_or_month_first(path, time_format, order):
    table = make_clean_table(start="2026-03-04", step="1h")
    table.to_csv(path, index=False, date_format=time_format)
    assert_matches_table(read_history(path), table)
    table[:100].to_csv(path, index=False, date_format=time_format)
    with pytest.raises(InputError, match=r"0[34]/0[34]/2026.*--date-order"):
        read_history(path)
    assert_matches_table(read_history(path, date_order=order), table[:100])


def to_berlin_time(table):
    times = table["time"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    return table.assign(time=times.dt.tz_localize(None))


@pytest.mark.parametrize("start", ["2026-03-28 23:30", "2026-10-24 23:30"])
@pytest.mark.parametrize("step", ["30s", "1h"])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("shape", ["wide", "by tag", "by time"])
def test_daylight_saving(path, start, step, direction, shape):
    table = make_clean_table(400, pd.Timestamp(start).floor(step), step)
    exported = to_berlin_time(table)[::direction].reset_index(drop=True)
    if shape != "wide":
        exported = exported.melt("time", var_name="tag", ignore_index=False)
        exported = exported.sort_index(kind="stable") if shape == "by time" else exported
    exported.to_csv(path, index=False)
    assert_matches_table(read_history(path, timezone="Europe/Berlin"), table)


def test_backward_clock_step_preserves_row_order(path):
    table = to_berlin_time(make_clean_table(400, "2026-10-24 23:30"))
    table.to_csv(path, index=False)
    assert_matches_table(result := read_history(path), table)
    assert "steps back 1 time" in result.notes
    assert "--timezone" in result.notes


def test_nonexistent_local_time_is_rejected(path):
    make_clean_table(start="2026-03-29 01:00").to_csv(path, index=False)
    with pytest.raises(InputError, match="02:00:00 never happened in Europe/Berlin"):
        read_history(path, timezone="Europe/Berlin")


def test_utc_offsets_take_precedence_over_timezone_option(path):
    TABLE.to_csv(path, index=False, date_format="%FT%TZ")
    assert_matches_table(read_history(path, timezone="Asia/Tokyo"), TABLE)


def test_unparseable_time_column_is_rejected(path):
    TABLE.assign(time="Tuesday").to_csv(path, index=False)
    with pytest.raises(InputError, match=r"'Tuesday', which is not a time.*--time-column"):
        read_history(path)


@pytest.mark.parametrize(
    ("name", "suffix", "options", "offset_hours"),
    [
        ("time", " CEST", {}, 2),
        ("time", " pst", {}, -8),
        ("time", " GMT+1", {}, 1),
        ("time", " +0100 CET", {}, 1),
        ("time", " CST", {"timezone": "Asia/Shanghai"}, 8),
        ("Time (UTC+05:30)", "", {"timezone": "UTC"}, 5.5),
        ("Time (Asia/Tokyo)", "", {}, 9),
        ("time_utc", "", {"timezone": "Asia/Tokyo"}, 0),
        ("Zeit [MEZ]", "", {}, 1),
    ],
)
def test_zones_in_cells_and_headers(path, name, suffix, options, offset_hours):
    table = TABLE.assign(time=TABLE["time"] + pd.Timedelta(hours=offset_hours))
    table.rename(columns={"time": name}).to_csv(path, index=False, date_format=f"%F %T{suffix}")
    assert_matches_table(read_history(path, **options), TABLE)


def test_ambiguous_zone_abbreviation_requires_timezone_option(path):
    TABLE.to_csv(path, index=False, date_format="%F %T CST")
    with pytest.raises(InputError, match=r"'CST' is ambiguous.*--timezone"):
        read_history(path)


@pytest.mark.parametrize("name", ["created_at", "when"])
def test_unknown_date_format_is_not_dated_2000(path, name):
    TABLE.rename(columns={"time": name}).to_csv(path, index=False, date_format="%d März %Y %T")
    with pytest.raises(InputError, match=r"März.*not a time"):
        read_history(path)
    assert "No time column" in read_history(path, ignore=(name,)).notes


def test_many_unreadable_times_are_rejected(path):
    path.write_text(TABLE.to_csv(index=False).replace("2026-03-15", "15 März 2026"))
    with pytest.raises(InputError, match="180 of 300 times"):
        read_history(path)


def test_duration_named_like_a_time_is_a_signal(path):
    TABLE.drop(columns="time").rename(columns={"flow": "seconds"}).to_csv(path, index=False)
    assert list(read_history(path).signals) == ["temp", "speed", "seconds"]
