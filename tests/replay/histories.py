"""A pump's history with one fault, as a table and as a capture."""

import json

import numpy as np
import pandas as pd

from ocsvm_monitor.ingest.capture import Message, format_message

ROW_COUNT, FAULT_ROWS = 1500, slice(1000, 1200)


def make_pump_history(seed=0, row_count=ROW_COUNT, step_sigmas=12.0):
    """`current` is raised by `step_sigmas` standard deviations during FAULT_ROWS."""
    rng = np.random.default_rng(seed)
    values = rng.normal([60, 12, 4], [0.5, 0.2, 0.05], (row_count, 3))
    values[FAULT_ROWS, 1] += step_sigmas * 0.2
    table = pd.DataFrame(values.round(3), columns=["temp", "current", "pressure"])
    table.insert(0, "time", pd.date_range("2026-03-01", periods=row_count, freq="1s"))
    return table


def add_labels(table):
    return table.assign(fault=table.index.isin(table.index[FAULT_ROWS]).astype(int))


def iter_messages(table, asset="pump"):
    for row in table.to_dict("records"):
        time = row.pop("time").timestamp()
        yield Message(f"plant/{asset}", json.dumps(row | {"ts": time}).encode(), time + 0.25)


def write_capture(path, captured):
    path.write_text("".join(f"{format_message(message)}\n" for message in captured))
    return path
