"""Builds small history tables, and reads files back for comparison."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocsvm_monitor.config.settings import Group, Settings
from ocsvm_monitor.history.options import FileOptions
from ocsvm_monitor.history.reader import LABEL_RADIX, open_history


def make_clean_table(row_count=300, start="2026-03-14 23:00", step="30s"):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "time": pd.date_range(start, periods=row_count, freq=step),
            "temp": rng.normal(0, 3, row_count).round(2),
            "speed": rng.normal(1500, 30, row_count).round(1),
            "flow": rng.normal(5, 1, row_count).round(3),
        }
    )


def to_epoch_seconds(times):
    return (pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


@dataclass
class ReadResult:
    rows: pd.DataFrame
    held: pd.DataFrame
    signals: dict
    notes: str
    categories: dict


def read_history(path, group=None, limits=None, **options):
    groups = {"g": Group.model_validate(group or {})}
    settings = Settings(groups=groups, limits=limits or {})
    frames, held, categories = [], [], {}
    with open_history(path, settings, "g", FileOptions(**options)) as history:
        for tables, _ in history.iter_readings():
            for table in tables:
                index = table.tag // LABEL_RADIX
                frame = pd.DataFrame(table.values, index, table.signals)
                held.append(
                    pd.DataFrame(False if table.held is None else table.held, index, frame.columns)
                )
                assets = np.array(table.assets)[table.asset]
                frames.append(
                    frame.assign(time=table.time, asset=assets, label=table.tag % LABEL_RADIX)
                )
                categories |= table.categories
    signals = {signal.signal: signal for signal in history.signals}
    rows, held = (pd.concat(parts).sort_index() for parts in (frames, held))
    return ReadResult(rows, held, signals, " ".join(history.notes), categories)


def assert_matches_table(result, expected):
    assert set(result.rows) - {"asset", "label"} == set(expected) - {"asset", "label"}
    np.testing.assert_allclose(
        result.rows["time"], to_epoch_seconds(expected["time"]), rtol=0, atol=1e-6
    )
    for name in set(expected) - {"time"}:
        np.testing.assert_array_equal(result.rows[name], expected[name], err_msg=name)
