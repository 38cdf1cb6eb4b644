"""Series identity, quality conventions and units in long tables."""

import numpy as np
import pandas as pd
import pytest

from ocsvm_monitor.errors import InputError
from tests.history.files import assert_matches_table, make_clean_table, read_history

TABLE = make_clean_table()
LONG = TABLE.melt("time", var_name="tag")
BY_TIME = LONG.sort_values("time", kind="stable", ignore_index=True)


@pytest.mark.parametrize("table", [LONG, BY_TIME], ids=["by tag", "by time"])
@pytest.mark.parametrize("value_name", ["value", "Zahl"])
@pytest.mark.parametrize("jitter_ms", [0, 7])
def test_signal_column_is_found_from_the_rows(path, table, value_name, jitter_ms):
    offsets = pd.to_timedelta(table["tag"].factorize()[0] * jitter_ms, "ms")
    table = table.assign(time=table["time"] + offsets, site="Ulm")
    table.rename(columns={"tag": "Messstelle", "value": value_name}).to_csv(path, index=False)
    result = read_history(path)
    assert result.rows["asset"].nunique() == 1
    assert [result.signals[name].used_count for name in ("temp", "speed", "flow")] == [300] * 3


def test_integer_column_can_name_signals(path):
    table = BY_TIME.assign(tag=BY_TIME["tag"].factorize()[0] + 1)
    table.rename(columns={"tag": "register"}).to_csv(path, index=False)
    assert_matches_table(read_history(path), TABLE.set_axis(["time", "1", "2", "3"], axis=1))


def test_several_key_columns_are_joined(path):
    parts = [LONG.assign(asset="P-1", side=side) for side in ("left", "right")]
    pd.concat(parts).to_csv(path, index=False)
    expected = {f"{side}.{tag}" for side in ("left", "right") for tag in TABLE.columns[1:]}
    assert set(read_history(path).signals) == expected


def test_consecutive_periods_are_one_series(path):
    BY_TIME.assign(shift=np.repeat(["early", "late"] * 3, 150)).to_csv(path, index=False)
    assert_matches_table(read_history(path), TABLE)


def test_ambiguous_key_requires_an_option(path):
    table = TABLE[["time"]].assign(probe=["north", "south"] * 150, value=TABLE["temp"])
    table.to_csv(path, index=False)
    with pytest.raises(InputError, match="--signal-column 'probe'"):
        read_history(path)
    assert set(read_history(path, signal_column=("probe",)).signals) == {"north", "south"}
    assert read_history(path, ignore=("probe",)).signals["value"].used_count == 300


def test_conflicting_values_are_rejected_but_duplicates_are_not(path):
    pd.concat([LONG, LONG]).to_csv(path, index=False)
    assert_matches_table(read_history(path), TABLE)
    pd.concat([LONG[:300].assign(value=1000), LONG]).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"'temp' has different values.*--signal-column"):
        read_history(path)
    assert "300 rows gave way" in read_history(path, signal_column=("tag",)).notes


def test_columns_named_in_the_config(path):
    table = LONG.set_axis(["time", "a", "b"], axis=1).assign(c=5.5, d="fine")
    table.loc[7, "d"] = "broken"
    table.to_csv(path, index=False)
    group = {"signal_column": "a", "value_column": "b", "quality_column": "d"}
    result = read_history(path, group | {"good_quality": "fine"})
    assert_matches_table(result, TABLE.assign(temp=TABLE["temp"].mask(TABLE.index == 7)))


@pytest.mark.parametrize("names", [("dbl_v", "long_v"), ("value_double", "value_int")])
def test_value_column_per_type(path, names):
    is_last = LONG["tag"] == "flow"
    columns = {names[0]: LONG["value"].mask(is_last), names[1]: LONG["value"].where(is_last)}
    LONG.drop(columns="value").assign(**columns).to_csv(path, index=False)
    assert_matches_table(read_history(path), TABLE)


def test_value_columns_that_share_rows_are_separate_signals(path):
    LONG[:300].assign(peak=9).to_csv(path, index=False)
    result = read_history(path, value_column=("value", "peak"))
    assert set(result.signals) == {"temp.value", "temp.peak"}


@pytest.mark.parametrize(("good", "bad"), [(0, 1), (3, 0), (192, 0), (1, 0)])
def test_quality_convention_is_inferred(path, good, bad):
    LONG.assign(quality=np.where(LONG.index == 7, bad, good)).to_csv(path, index=False)
    expected = TABLE.assign(temp=TABLE["temp"].mask(TABLE.index == 7))
    assert_matches_table(read_history(path), expected)


def test_initial_outage_does_not_invert_the_quality(path):
    BY_TIME.assign(quality=np.where(BY_TIME.index < 600, 0, 192)).to_csv(path, index=False)
    assert read_history(path).signals["temp"].used_count == 100


@pytest.mark.parametrize(
    ("columns", "mark"),
    [({"quality": "Gut"}, "Gut"), ({"validity": 0}, "0"), ({"quality": 0, "value": 0}, "0")],
)
def test_unknown_quality_convention_is_rejected(path, columns, mark):
    LONG.assign(**columns).to_csv(path, index=False)
    with pytest.raises(InputError, match=f"'{mark}'.*--good-quality"):
        read_history(path)


@pytest.mark.parametrize("separate_column", [False, True])
def test_prefixes_are_converted_per_signal(path, separate_column):
    cells = [("power", "900", "W"), ("oil", "2", "bar")] * 5
    cells += [("power", "1.5", "kW"), ("oil", "500", "mbar"), ("power", "3", "A")]
    lines = [
        f"2026-03-16 08:00:{i // 2:02},{tag},{value}{',' if separate_column else ' '}{unit}"
        for i, (tag, value, unit) in enumerate(cells)
    ]
    path.write_text("\n".join(["time,tag,value" + ",unit" * separate_column, *lines]))
    result = read_history(path)
    np.testing.assert_array_equal(result.rows["power"][4:], [900, 1500, np.nan])
    assert list(result.rows["oil"][4:6]) == [2, 0.5]
    assert [signal.unit for signal in result.signals.values()] == ["W", "bar"]
