"""Converts a baseline of format 1, which has sequence numbers but no timestamps.

Format 1 stores runs (windows of RUN_LENGTH consecutive readings) and points (single readings).
"""

import math
from typing import NamedTuple

import numpy as np

from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.engine.persistence.training import split_rows
from ocsvm_monitor.numerics import statistics
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.storage.format_1 import records
from ocsvm_monitor.storage.format_1.records import RUN_LENGTH

# How format 2 downsamples a baseline at the default `max_readings`. It keeps the first reading
# of each time slot, and the first readings of every 64th slot.
_CAPACITY, _POINT_COUNT, _SLOTS_PER_RUN = 3200, 2090, 64
_SLOT_UNIT_SECONDS = (math.sqrt(5) - 1) / 2
_MAX_INTERVAL = 65504.0  # seconds: the largest float16
_RECENT_ROW_COUNT = 32
_MAX_RANGE_RATIO = 4.0  # of a signal's range in a run to its typical one
_MIN_RUNS = 4
_MAX_RESET_FRACTION = 0.1  # of a counter's changes that oppose its direction
_ACCEPTED_SIGMAS = 4.0
_ONE_COLUMN_PADDING = (0, 0), (0, 1)  # np.pad widths that append one column


class _SingleRows(NamedTuple):
    """The latest readings, numbered from `tail_start`, followed by the points."""

    numbers: Array
    table: Array
    tail_start: int


def convert_progress(old: records.Progress) -> schema.Progress:
    return schema.Progress(
        reading_count=float(old.readings),
        running_seconds=float(old.observed),
        calendar_seconds=float(old.elapsed),
    )


def get_running_time(old: records.Progress) -> float:
    return float(old.observed + 1e-6 * old.readings)


def convert_baseline(
    mode: str | None, old: records.Memory, blocks: dict[str, bytes], *, is_accepting: bool
) -> schema.Baseline:
    """Adds the rows to `blocks`. Readings in alarm are withheld, unless `is_accepting`."""
    baseline, now = old.baseline, get_running_time(old.progress)
    period_seconds = max(now / max(float(old.progress.readings), 1), 1e-6)
    runs, single_rows = _assign_sequence_numbers(baseline)
    first = min([*runs, *single_rows.numbers.tolist()], default=0)
    last = max(
        [*single_rows.numbers.tolist(), *(start + RUN_LENGTH - 1 for start in runs)], default=0
    )
    slot_seconds = 0.0
    if baseline.seen > _CAPACITY and last > first:
        slot_count = period_seconds * (last - first) / _POINT_COUNT / _SLOT_UNIT_SECONDS
        slot_seconds = _SLOT_UNIT_SECONDS * 2.0 ** math.ceil(math.log2(slot_count))
    if slot_seconds and len(baseline.runs) < baseline.admitted:
        spacing = slot_seconds * _SLOTS_PER_RUN
        boundaries = np.arange(
            math.ceil((now - period_seconds * (last - first)) / spacing), now / spacing
        )
        starts = np.ceil(last - (now - boundaries * spacing) / period_seconds + 1e-3).astype(
            np.int64
        )
        runs = _align_runs(runs, single_rows, starts[starts < single_rows.tail_start - RUN_LENGTH])
    numbers, table = _merge_rows(runs, single_rows)
    values, is_gap, is_in_alarm = table[:, :-2], table[:, -2] > 0, table[:, -1] > 0
    time = now - period_seconds * (last - numbers)
    is_gap |= np.diff(numbers, prepend=-2) != 1
    signal_count = len(baseline.origin)
    rows = np.zeros(len(time), schema.get_row_type(signal_count))
    rows["time"], rows["values"] = time, values
    rows["interval"] = np.where(table[:, -2] > 0, np.inf, min(period_seconds, _MAX_INTERVAL))
    rows["serial"] = np.cumsum(1 + is_gap) % 2**16
    rows["withheld"][is_in_alarm & (not is_accepting)] = np.packbits(np.ones(signal_count, bool))
    mode_blocks = split_rows(mode, rows, slot_seconds)
    blocks |= mode_blocks
    return schema.Baseline(
        origin=baseline.origin,
        recent=np.column_stack([values + baseline.origin, time])[-_RECENT_ROW_COUNT:],
        seen_count=baseline.seen,
        serial=int(rows["serial"][-1]) if len(rows) else 0,
        slot_seconds=slot_seconds,
        block_keys=list(mode_blocks),
    )


def create_accepted_states(baseline: records.Baseline) -> list[schema.AcceptedState]:
    """Returns the accepted state of a mark-normal whose fit was still pending."""
    in_alarm = baseline.waiting[baseline.waiting[:, -1] > 0, :-1]
    rows = np.concatenate([*baseline.refused, in_alarm])[-_RECENT_ROW_COUNT:, :-1]
    if not len(rows) or not len(baseline.points):
        return []
    centre, sigma = statistics.compute_winsorized_moments(baseline.points, 0.01)
    accepted_centre, accepted_sigma = statistics.compute_winsorized_moments(rows, 0.01)
    shift = statistics.fill_nan(np.abs(accepted_centre - centre) / sigma)
    columns = np.flatnonzero(shift >= min(shift.max(), _ACCEPTED_SIGMAS))
    tolerance = _ACCEPTED_SIGMAS * np.fmax(sigma, accepted_sigma)[columns]
    return [
        schema.AcceptedState(
            values=rows + baseline.origin, columns=columns.tolist(), tolerance=tolerance
        )
    ]


def _assign_sequence_numbers(baseline: records.Baseline) -> tuple[dict[int, Array], _SingleRows]:
    """Returns the runs by first sequence number, and the other rows, with `waiting`'s columns."""
    numbers = baseline.point_numbers.astype(np.int64)
    # Points added by mark-normal repeat earlier numbers, so one stride is inserted for each.
    latest = np.maximum.accumulate(numbers)
    is_added = np.diff(latest, prepend=-1) == 0
    inserted = np.cumsum(is_added) * baseline.stride
    insertions = latest[is_added]

    def renumber(first: int) -> int:
        return first + baseline.stride * int(np.searchsorted(insertions, first))

    runs = {
        renumber(baseline.run_numbers[index] * RUN_LENGTH): np.pad(
            baseline.runs[index], _ONE_COLUMN_PADDING
        )
        for index in _select_typical_runs(baseline)
    }
    refused = [np.pad(run, _ONE_COLUMN_PADDING, constant_values=1) for run in baseline.refused]
    tail = np.concatenate([*refused, baseline.waiting])
    tail_start = renumber(baseline.admitted * RUN_LENGTH)
    return runs, _SingleRows(
        np.concatenate([tail_start + np.arange(len(tail)), latest + inserted]),
        np.concatenate([tail, np.pad(baseline.points, [(0, 0), (0, 2)])]),
        tail_start,
    )


def _merge_rows(runs: dict[int, Array], single_rows: _SingleRows) -> tuple[Array, Array]:
    """Returns sorted sequence numbers and their rows. A run's row overrides a point's."""
    numbers = np.concatenate(
        [*(start + np.arange(RUN_LENGTH) for start in runs), single_rows.numbers]
    )
    distinct, first = np.unique(numbers, return_index=True)
    return distinct, np.concatenate([*runs.values(), single_rows.table])[first]


def _select_typical_runs(baseline: records.Baseline) -> list[int]:
    """Returns the indices of the runs without start-ups or product changes.

    Format 1 oversamples such runs once it is full. Format 2 assumes an unbiased sample, so they
    would widen its limits. The points contain these transitions in their true proportion.
    """
    run_count = len(baseline.runs)
    if run_count == baseline.admitted or not run_count:
        return list(range(run_count))
    values = np.array(baseline.runs)[:, :, :-1]
    ranges = statistics.fill_nan(np.fmax.reduce(values, axis=1) - np.fmin.reduce(values, axis=1))
    typical = np.quantile(ranges, 0.4, axis=0)
    is_extreme = ((ranges > _MAX_RANGE_RATIO * typical) & (typical > 0)).any(axis=1)
    is_kept = ~is_extreme & ~np.array(baseline.lively)
    return list(np.flatnonzero(is_kept | (is_kept.sum() < _MIN_RUNS)).tolist())


def _align_runs(
    runs: dict[int, Array], single_rows: _SingleRows, starts: Array
) -> dict[int, Array]:
    """Moves the nearest run to each sequence number in `starts`. The points keep their times.

    Format 2 keeps consecutive readings only there, and its downsampling would drop other runs.
    """
    numbers, table = _merge_rows(runs, single_rows)
    changes = np.diff(table[:, :-2], axis=0)
    rises, falls = (changes > 0).sum(axis=0), (changes < 0).sum(axis=0)
    counter_columns = np.flatnonzero(
        np.minimum(rises, falls) < _MAX_RESET_FRACTION * (rises + falls)
    )
    max_distance = np.ptp(starts[:2]) if len(starts) > 1 else np.inf
    unmoved, moved = dict(runs), dict[int, Array]()
    for start in starts.tolist():
        distances = {run_start: abs(run_start - start) for run_start in unmoved}
        if not distances or any(abs(run_start - start) <= RUN_LENGTH for run_start in moved):
            continue
        if distances[nearest := min(distances, key=distances.__getitem__)] > max_distance:
            continue
        run = moved[start] = unmoved.pop(nearest).copy()
        # A counter must stay monotonic, or it would be monitored as a measurement.
        rows = np.searchsorted(numbers, start + np.arange(RUN_LENGTH), side="right") - 1
        run[:, counter_columns] = table[rows.clip(0)][:, counter_columns]
    return moved | {
        start: run
        for start, run in unmoved.items()
        if all(abs(start - run_start) > RUN_LENGTH for run_start in moved)
    }
