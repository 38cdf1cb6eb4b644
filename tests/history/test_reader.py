import numpy as np
import pandas as pd
import pytest

from ocsvm_monitor.errors import InputError
from tests.history.files import assert_matches_table, make_clean_table, read_history

TABLE = make_clean_table()
MULTI_ASSET_TABLE = pd.concat(
    [TABLE.assign(asset="P-1"), TABLE.assign(asset="P-2", flow=TABLE["temp"])]
)


def assert_matches_both_assets(result):
    result.rows = result.rows.sort_values("asset", kind="stable")
    assert_matches_table(result, MULTI_ASSET_TABLE)


@pytest.mark.parametrize("name", ["Machine ID", "pump", "Aggregat"])
def test_assets_in_a_column(path, name):
    MULTI_ASSET_TABLE.sort_values("time").rename(columns={"asset": name}).to_csv(path, index=False)
    assert_matches_both_assets(read_history(path))


def test_concatenated_assets_require_asset_column(path):
    MULTI_ASSET_TABLE.rename(columns={"asset": "Aggregat"}).to_csv(path, index=False)
    with pytest.raises(InputError, match="--asset-column"):
        read_history(path)
    assert_matches_both_assets(read_history(path, asset_column="aggregat"))


@pytest.mark.parametrize("order", [["tag", "asset"], ["time"]])
def test_long_files(path, order):
    MULTI_ASSET_TABLE.melt(["time", "asset"], var_name="tag").sort_values(order).to_csv(
        path, index=False
    )
    assert_matches_both_assets(read_history(path))


def test_names_are_case_insensitive(path):
    long = MULTI_ASSET_TABLE.melt(["time", "asset"], var_name="tag")
    long.loc[700, ["asset", "tag"]] = ["p-1", "SPEED"]
    long.to_csv(path, index=False)
    assert_matches_both_assets(read_history(path))


@pytest.mark.parametrize("shape", ["wide", "long"])
def test_assets_in_the_names(path, shape):
    long = MULTI_ASSET_TABLE.melt(["time", "asset"], var_name="tag")
    long["tag"] = "Ch1." + long.pop("asset") + "." + long["tag"]
    exported = (
        long if shape == "long" else long.pivot(index="time", columns="tag")["value"].reset_index()
    )
    exported.to_csv(path, index=False)
    assert_matches_both_assets(read_history(path, {"name_pattern": "Ch1.{asset}.{signal...}"}))


def test_columns_named_per_asset_in_the_config(path):
    TABLE.assign(FT2=TABLE["temp"]).rename(columns={"flow": "FT1"}).to_csv(path, index=False)
    assets = {f"P-{i}": {"signals": {"flow": {"column": f"FT{i}"}}} for i in (1, 2)}
    assert_matches_both_assets(read_history(path, {"assets": assets}))


def test_signal_absent_from_an_asset_is_not_counted_as_missing(path):
    MULTI_ASSET_TABLE.assign(
        flow=MULTI_ASSET_TABLE["flow"].where(MULTI_ASSET_TABLE["asset"] == "P-1")
    ).to_csv(path, index=False)
    result = read_history(path)
    assert (result.signals["flow"].used_count, result.signals["flow"].invalid_counts) == (300, {})


def test_include_and_ignore_filters(path):
    MULTI_ASSET_TABLE.to_csv(path, index=False)
    result = read_history(path, {"include": ["*2"], "ignore": ["sp*"]}, ignore=("TEMP",))
    assert_matches_table(result, MULTI_ASSET_TABLE[300:][["time", "asset", "flow"]])
    assert result.signals["temp"].exclusion_reason == "--ignore"
    with pytest.raises(InputError, match=r"no 'flw'\. Did you mean 'flow'"):
        read_history(path, ignore=("flw",))


@pytest.mark.parametrize(
    ("limits", "message"),
    [({"assets": 1}, "limits.assets"), ({"signals_per_asset": 2}, "3 signals")],
)
def test_limits(path, limits, message):
    MULTI_ASSET_TABLE.to_csv(path, index=False)
    with pytest.raises(InputError, match=message):
        read_history(path, limits=limits)


def test_status_words_and_sentinels_are_missing_values(path):
    dirty, expected = TABLE.astype({"temp": object}), TABLE.copy()
    dirty.loc[[0, 50, 51, 120, 200, 299], "temp"] = ["I/O Timeout", "Bad", "Bad", -9999, 3.4e38, ""]
    expected.loc[[0, 50, 51, 120, 200, 299], "temp"] = np.nan
    dirty["count"] = expected["count"] = np.arange(32600, 32900)
    dirty.to_csv(path, index=False)
    assert_matches_table(result := read_history(path), expected)
    counts = {"Bad": 2, "I/O Timeout": 1, "-9999": 1, "over 1e30": 1, "empty": 1}
    assert (result.signals["temp"].used_count, result.signals["temp"].invalid_counts) == (
        294,
        counts,
    )


def test_quality_columns(path):
    qualities = np.where(np.arange(300) == 7, "Bad", "Good")
    TABLE.assign(**{"flow Quality": qualities}).to_csv(path, index=False)
    assert_matches_table(
        read_history(path), TABLE.assign(flow=TABLE["flow"].mask(qualities == "Bad"))
    )
    long = TABLE.melt("time", var_name="TagName").assign(
        Quality=np.where(np.arange(900) == 607, 0, 192)
    )
    long.to_csv(path, index=False)
    assert_matches_table(
        read_history(path), TABLE.assign(flow=TABLE["flow"].mask(qualities == "Bad"))
    )


def test_text_column_is_used_only_if_declared_categorical(path):
    TABLE.assign(recipe=["A", "B", "off"] * 100, valve=["ON", "OFF"] * 150).to_csv(
        path, index=False
    )
    result = read_history(path)
    assert result.signals["recipe"].exclusion_reason.startswith("text")
    assert list(result.rows["valve"][:2]) == [1, 0]
    result = read_history(path, {"mode": {"signal": "Recipe"}})
    assert list(result.rows["Recipe"].map(result.categories)[:3]) == ["A", "B", "off"]


def test_a_declared_counter_becomes_a_rate(path):
    TABLE.assign(parts=np.arange(300) % 200 * 60).to_csv(path, index=False)
    rates = read_history(path, {"signals": {"parts": {"type": "counter"}}}).rows["parts"]
    assert list(rates[rates != 2].index) == [0, 200]


def test_change_only_export_is_forward_filled(path):
    table = TABLE.assign(setpoint=np.repeat([5.0, 7.0], 150), temp=(TABLE["temp"] / 4).round())
    table.loc[100:250, "speed"] = 0.0
    is_unchanged = table.eq(table.shift())
    table.mask(is_unchanged).to_csv(path, index=False)
    assert_matches_table(result := read_history(path), table)
    assert result.held.equals(is_unchanged[result.held.columns])
    assert not any(signal.invalid_counts for signal in result.signals.values())


def test_trailing_empty_cells_are_not_forward_filled(path):
    table = TABLE.assign(flow=TABLE["flow"][:200], lab=TABLE["temp"][::50], valve=1.0)
    table.to_csv(path, index=False)
    assert_matches_table(read_history(path), table.assign(lab=table["lab"].ffill()))


def test_forward_fill_stops_at_an_invalid_value(path):
    path.write_text(
        "n,level\n"
        + "".join(f"{i},{v}\n" for i, v in enumerate(["1", "", "2", "", "Bad", "", "3", ""]))
    )
    np.testing.assert_array_equal(
        read_history(path).rows["level"], [1, 1, 2, 2, np.nan, np.nan, 3, 3]
    )


@pytest.mark.parametrize("shape", ["column", "marks", "long column", "tag"])
def test_labels_are_preserved_and_excluded_from_signals(path, shape):
    label = (np.arange(300) // 100 == 1).astype(int)
    table = TABLE.assign(Fault=np.where(label, "1", "") if shape == "marks" else label)
    keys = {"long column": ["time", "Fault"], "tag": ["time"]}.get(shape)
    (table.melt(keys, var_name="tag") if keys else table).to_csv(path, index=False)
    assert_matches_table(read_history(path, label="fault"), TABLE.assign(label=label))


@pytest.mark.parametrize(("label", "message"), [("flow", "0 and 1"), ("fault", "no 'fault'")])
def test_invalid_label_column_is_rejected(path, label, message):
    TABLE.to_csv(path, index=False)
    with pytest.raises(InputError, match=message):
        read_history(path, label=label)


def to_full_width(word):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in word)


@pytest.mark.parametrize("transform", [to_full_width, "{}.".format, "{} .".format])
@pytest.mark.parametrize("row", [0, 700])
def test_name_variants_are_canonicalized(path, transform, row):
    long = MULTI_ASSET_TABLE.melt(["time", "asset"], var_name="tag")
    long.loc[row, ["asset", "tag"]] = list(map(transform, long.loc[row, ["asset", "tag"]]))
    long.to_csv(path, index=False)
    assert_matches_both_assets(read_history(path))


def test_short_names_are_case_sensitive_and_keep_a_consistent_trailing_period(path):
    table = TABLE.rename(columns={"temp": "P", "speed": "p", "flow": "Vol."})
    long = table.melt("time", var_name="tag")
    long.loc[[5, 305], "tag"] = ["P.", "p."]
    long.to_csv(path, index=False)
    assert_matches_table(read_history(path), table)


@pytest.mark.parametrize("transform", [to_full_width, "{}.".format])
@pytest.mark.parametrize(
    ("column", "good", "bad", "group"),
    [
        ("temp quality", "Good", "Bad", {}),
        ("temp status", "Good", "Bad", {}),
        ("temp quality", "192", "0", {}),
        (
            "temp quality",
            "Gut",
            "Schlecht",
            {
                "topic": "a/{asset}",
                "format": "records",
                "records": {"signal": "n", "quality": "q", "good": ["gut"]},
            },
        ),
    ],
)
def test_quality_values_are_normalized(path, transform, column, good, bad, group):
    is_bad = TABLE.index % 50 == 7
    qualities = np.where(is_bad, transform(bad), transform(good))
    TABLE.assign(**{column: qualities}).to_csv(path, index=False)
    assert_matches_table(read_history(path, group), TABLE.assign(temp=TABLE["temp"].mask(is_bad)))


def read_with_inserted_line(path, line, row_index, table=TABLE):
    lines = table.drop(columns="time").to_csv(index=False).splitlines()
    lines.insert(row_index + 1, line)
    path.write_text("\n".join(lines), encoding="utf-8")
    return read_history(path)


@pytest.mark.parametrize("row_index", [1, 150, 300])
@pytest.mark.parametrize(
    "line",
    [
        "Pump restarted",
        "2nd shift, after maintenance",
        ",,checked",
        "# comment",
        "°C,rpm,l/s",
        "temp,speed,flow",
        "Total.,1,2",
    ],
)
def test_text_row_is_skipped_without_time_column(path, line, row_index):
    result = read_with_inserted_line(path, line, row_index)
    assert_matches_table(result, make_clean_table(start="2000-01-01", step="1s"))
    assert "Skipped 1 row of text" in result.notes


@pytest.mark.parametrize("line", ["Bad,I/O Timeout,Bad", "NaN,NaN,NaN", "Calc Off,Calc Off,"])
def test_outage_row_is_kept_without_time_column(path, line):
    rows = read_with_inserted_line(path, line, 150).rows
    assert rows["temp"].isna().tolist() == [i == 150 for i in range(301)]


def test_row_with_only_a_recurring_text_value_is_kept(path):
    rows = read_with_inserted_line(path, ",,,running", 150, TABLE.assign(phase="running")).rows
    assert rows["temp"].isna().tolist() == [i == 150 for i in range(301)]
