"""Advances the latches over a scored batch, visiting only assets whose alarms may change."""

from collections.abc import Callable

import numpy as np

from ocsvm_monitor.engine.alarms import anomaly, latch, transitions
from ocsvm_monitor.engine.alarms.causes import create_cause, rank_causes
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.slots import KIND_PRECEDENCE, AlarmFlags
from ocsvm_monitor.engine.assets.table import AssetTable
from ocsvm_monitor.engine.baseline import admission
from ocsvm_monitor.engine.output_buffer import EventBuffer
from ocsvm_monitor.engine.pipeline.scored_batch import ScoredBatch
from ocsvm_monitor.engine.views import KIND_BITS, Alarm, Cause, Kind
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.statistics import count_per_row


class AlarmColumns:
    """Per row: the active kinds, those raised or escalated, and the top signal's column."""

    def __init__(self, flags: AlarmFlags, batch: ScoredBatch) -> None:
        self.kinds, self.top_column = (
            flags.kinds[batch.rows.segment_of_row],
            flags.top_column[batch.rows.segment_of_row],
        )
        self.raised = np.zeros(batch.rows.size, np.uint8)
        self.raised[batch.rows.first] = flags.unreported


def evaluate_alarms(table: AssetTable, batch: ScoredBatch, events: EventBuffer) -> AlarmColumns:
    rows, slots = batch.rows, batch.slots
    flags = table.flags.take(slots)
    columns = AlarmColumns(flags, batch)
    table.flags.unreported[slots] = 0
    increments = _compute_increments(table, batch, flags)
    kinds_by_segment: dict[int, list[Kind]] = {
        segment: ["anomaly"] for segment in batch.find_changed_segments()
    }
    for kind, increment in increments.items():
        is_active = flags.kinds & KIND_BITS[kind] > 0
        may_change = rows.reduce_any(
            np.where(is_active[rows.segment_of_row], increment < 0, increment > 0)
        )
        may_change |= (flags.pending & KIND_BITS[kind] > 0) | is_active & (kind != "anomaly")
        for segment in may_change.nonzero()[0].tolist():
            if kind not in kinds_by_segment.setdefault(segment, []):
                kinds_by_segment[segment].append(kind)
    for segment, kinds in kinds_by_segment.items():
        asset, span = table.get_asset(slots[segment]), rows.get_slice(segment)
        # Per kind and row, the column that its alarm names, or -1.
        top_columns = {
            kind: np.full(span.stop - span.start, asset.get_top_column(kind))
            for kind in KIND_PRECEDENCE
        }

        def on_change(
            kind: Kind,
            row: int,
            is_raised: bool,
            asset: Asset = asset,
            span: slice = span,
            top_columns: dict[Kind, Array] = top_columns,
        ) -> None:
            top_columns[kind][row - span.start :] = asset.get_top_column(kind)
            columns.raised[row] |= KIND_BITS[kind] * is_raised

        for kind in kinds:
            if kind == "anomaly":
                _evaluate_anomaly(table, asset, batch, span, events, on_change)
            else:
                _evaluate_condition(asset, kind, increments[kind], batch, span, events, on_change)
        columns.kinds[span], columns.top_column[span] = 0, -1
        for kind in reversed(KIND_PRECEDENCE):
            if (is_named := top_columns[kind] >= 0).any():
                columns.kinds[span] |= is_named * np.uint8(KIND_BITS[kind])
                columns.top_column[span][is_named] = top_columns[kind][is_named]
        table.flags.store_record(asset.slot, AlarmFlags.from_asset(asset))
    return columns


type OnAlarmChange = Callable[[Kind, int, bool], None]
"""Called with the kind, the row, and whether the alarm was raised or escalated."""


def _compute_increments(
    table: AssetTable, batch: ScoredBatch, flags: AlarmFlags
) -> dict[Kind, Array]:
    increments: dict[Kind, Array] = {}
    live_kinds, is_pointwise = (
        np.bitwise_or.reduce(flags.kinds | flags.pending),
        table.rules.is_pointwise[batch.slots],
    )
    if np.count_nonzero(is_pointwise) or np.count_nonzero(flags.pending & KIND_BITS["anomaly"]):
        increment = latch.compute_pointwise_increment(batch.severity)
        increments["anomaly"] = increment * is_pointwise[batch.rows.segment_of_row]
    is_out_of_limits, is_broken = batch.is_below | batch.is_above, batch.is_stuck | batch.is_missing
    if np.count_nonzero(is_out_of_limits) or live_kinds & KIND_BITS["limit"]:
        is_named = np.zeros((len(batch.slots), table.width), bool)
        for segment in np.flatnonzero(flags.kinds & KIND_BITS["limit"]):
            asset = table.get_asset(batch.slots[segment])
            is_named[
                segment,
                [asset.get_column(cause.signal) for cause in asset.alarms.active["limit"].causes],
            ] = True
        has_limits = np.isfinite(table.rules.low[batch.slots]) | np.isfinite(
            table.rules.high[batch.slots]
        )
        is_value_missing = (
            count_per_row(
                np.isnan(batch.values) & (is_named & has_limits)[batch.rows.segment_of_row]
            )
            > 0
        )
        increments["limit"] = latch.compute_condition_increment(
            count_per_row(is_out_of_limits) > 0, batch.is_running & ~is_value_missing
        )
    if np.count_nonzero(is_broken) or live_kinds & KIND_BITS["sensor"]:
        increments["sensor"] = latch.compute_condition_increment(
            count_per_row(is_broken) > 0, batch.is_running
        )
    return increments


def _advance_latch(
    asset: Asset,
    kind: Kind,
    increments: Array,
    batch: ScoredBatch,
    span: slice,
    events: EventBuffer,
    on_change: OnAlarmChange,
    get_causes: Callable[[int], tuple[Cause, ...]],
) -> None:
    """`increments` are those of `span`."""
    state, settings, start = asset.alarms.latches[kind], asset.settings.alarm, span.start
    while start < span.stop:
        delays = settings.on_delay, settings.off_delay
        flip_index = state.advance(
            increments[start - span.start :], batch.seconds[start : span.stop], delays
        )
        if flip_index is None:
            return
        row = start + flip_index
        if state.is_on:
            transitions.raise_alarm(
                asset, Alarm(kind, float(batch.time[row]), get_causes(row)), events
            )
        else:
            transitions.clear_alarm(asset, kind, float(batch.time[row]), events)
        on_change(kind, row, state.is_on)
        start = row + 1


def _evaluate_anomaly(
    table: AssetTable,
    asset: Asset,
    batch: ScoredBatch,
    span: slice,
    events: EventBuffer,
    on_change: OnAlarmChange,
) -> None:
    """The deviations can change only at the last row of `span`."""
    if table.rules.is_pointwise[asset.slot]:
        _evaluate_pointwise(table, asset, batch, span, events, on_change)
        return
    alarms, last = asset.alarms, span.stop - 1

    def advance_rows(rows: slice) -> None:
        increments = np.isfinite(batch.severity[rows]) * (1.0 if alarms.deviations else -1.0)
        _advance_latch(
            asset,
            "anomaly",
            increments,
            batch,
            rows,
            events,
            on_change,
            lambda _: anomaly.list_causes(asset, []),
        )

    if (change := batch.get_change(last)) is None:
        advance_rows(span)
        return
    advance_rows(slice(span.start, last))
    new_signals = anomaly.apply_changes(table, asset, *change, batch.values[last])
    events.mark_changed(asset, "status")
    if "anomaly" in alarms.active and alarms.deviations:
        causes = anomaly.list_causes(asset, new_signals)
        if new_signals:
            transitions.escalate_alarm(asset, "anomaly", causes, float(batch.time[last]), events)
        else:
            transitions.update_causes(asset, "anomaly", causes, events)
        on_change("anomaly", last, bool(new_signals))
    advance_rows(slice(last, span.stop))


def _evaluate_pointwise(
    table: AssetTable,
    asset: Asset,
    batch: ScoredBatch,
    span: slice,
    events: EventBuffer,
    on_change: OnAlarmChange,
) -> None:
    def get_causes(row: int) -> tuple[Cause, ...]:
        actual, expected = batch.values[row], batch.expected[row]
        weights = np.nan_to_num((actual - expected) / batch.spread[row]) ** 2
        weights *= table.parameters.is_watched[asset.slot]
        columns = np.flatnonzero(weights >= 0.05 * weights.max())[: len(asset.signals)]
        return rank_causes(
            [
                create_cause(asset, column, weights[column], actual[column], expected[column])
                for column in columns.tolist()
            ]
        )

    def update_withheld_rows(kind: Kind, row: int, is_raised: bool) -> None:
        on_change(kind, row, is_raised)
        table.flush_training_data(asset)
        admission.withhold_rows(asset, float(batch.running_time[row]), is_withheld=is_raised)

    increments = latch.compute_pointwise_increment(batch.severity[span])
    if any(deviation.mode != asset.mode for deviation in asset.alarms.deviations):
        increments = np.maximum(increments, 0)
    _advance_latch(
        asset, "anomaly", increments, batch, span, events, update_withheld_rows, get_causes
    )


def _evaluate_condition(
    asset: Asset,
    kind: Kind,
    increments: Array,
    batch: ScoredBatch,
    span: slice,
    events: EventBuffer,
    on_change: OnAlarmChange,
) -> None:
    """A limit or sensor alarm escalates for each signal that it has not named before."""
    alarms, start = asset.alarms, span.start
    is_stuck_or_below, is_missing_or_above = (
        (batch.is_stuck, batch.is_missing) if kind == "sensor" else (batch.is_below, batch.is_above)
    )
    is_faulty = is_stuck_or_below[span] | is_missing_or_above[span]
    has_fault = is_faulty.any(axis=1)

    def get_causes(row: int, new_signals: tuple[str, ...] = ()) -> tuple[Cause, ...]:
        """The faulty signals of the latest row, up to `row`, that has any."""
        if len(rows := np.flatnonzero(has_fault[: row + 1 - span.start])):
            row = span.start + rows[-1]
            columns = np.flatnonzero(is_faulty[rows[-1]]).tolist()
            causes = [
                _create_condition_cause(
                    asset, kind, batch, row, column, is_missing_or_above[row, column]
                )
                for column in columns
            ]
            alarms.suspects[kind] = rank_causes(causes, new_signals)
            if alarms.latches[kind].is_on:
                alarms.announced[kind] = alarms.announced.get(kind, {}) | {
                    cause.signal: 0 for cause in causes
                }
        return alarms.suspects[kind]

    onset_rows = np.flatnonzero((is_faulty[1:] & ~is_faulty[:-1]).any(axis=1)) + span.start + 1
    for row in [span.start, *onset_rows.tolist(), span.stop]:
        part = slice(start - span.start, row - span.start)
        _advance_latch(
            asset,
            kind,
            increments[span][part],
            batch,
            slice(start, row),
            events,
            on_change,
            get_causes,
        )
        start = row
        if row < span.stop and kind in alarms.active:
            faulty = (
                asset.get_source(asset.signals[column])
                for column in np.flatnonzero(is_faulty[row - span.start])
            )
            if new_signals := tuple(
                name for name in faulty if name not in alarms.announced.get(kind, {})
            ):
                transitions.escalate_alarm(
                    asset, kind, get_causes(row, new_signals), float(batch.time[row]), events
                )
                on_change(kind, row, True)
    if alarms.latches[kind].target_state or kind in alarms.active:
        causes = get_causes(span.stop - 1)
        if kind in alarms.active:
            transitions.update_causes(asset, kind, causes, events)


def _create_condition_cause(
    asset: Asset, kind: Kind, batch: ScoredBatch, row: int, column: int, is_missing_or_above: bool
) -> Cause:
    expected, signal = batch.expected[row, column], asset.get_signal_settings(asset.signals[column])
    if kind == "sensor":
        note = "missing" if is_missing_or_above else "stuck"
    else:
        note, expected = (
            ("above high", signal.high) if is_missing_or_above else ("below low", signal.low)
        )
    return create_cause(asset, column, 1, batch.values[row, column], expected, note)
