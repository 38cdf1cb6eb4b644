"""Formats a replay's outcome as text and tables, for both the terminal and the report."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo

from ocsvm_monitor.config.units import format_duration
from ocsvm_monitor.history.notes import format_count
from ocsvm_monitor.ingest.drops import escape_unprintable
from ocsvm_monitor.replay.label_evaluation import LabelEvaluator
from ocsvm_monitor.replay.run import Outcome, ReplayRun

QUALITY_COLUMNS = ("Signal", "Values", "Range", "Remarks")
MAX_LISTED_ASSETS = 10
MIN_GAP_SECONDS, MIN_GAP_READINGS = 600.0, 30  # a gap is reported if it exceeds both
SHORT_BASELINE_SECONDS = 22 * 3600.0  # clearly less than a day
LONG_FILE_SECONDS = 3 * 86400.0

type Row = Sequence[str]


def format_time(seconds: float, zone: tzinfo) -> str:
    time = datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)
    return time.astimezone(zone).strftime("%Y-%m-%d %H:%M:%S")


def _format_metric(value: float, spec: str) -> str:
    return "n/a" if math.isnan(value) else format(value, spec)


def iter_quality_rows(outcome: Outcome) -> Iterator[Row]:
    for signal in outcome.signals:
        remarks = [f"left out: {signal.exclusion_reason}"] if signal.exclusion_reason else []
        if role := outcome.roles.get(signal.signal):
            remarks.append(f"used as {role}")
        if signal.held_count:
            remarks.append(f"held from before in {format_count(signal.held_count, 'reading')}")
        if signal.invalid_counts:
            parts = (
                f"{content} ({cell_count:,})"
                for content, cell_count in signal.invalid_counts.items()
            )
            remarks.append(f"taken as missing: {', '.join(parts)}")
        value_range = f"{signal.minimum:.6g} to {signal.maximum:.6g} {signal.unit}".rstrip()
        yield (
            signal.signal,
            f"{signal.used_count:,}" if signal.used_count else "",
            "" if math.isnan(signal.minimum) else value_range,
            "; ".join(remarks) or "used",
        )


def format_overview(outcome: Outcome, zone: tzinfo) -> str:
    assets = outcome.assets.values()
    return (
        f"{format_count(sum(a.reading_count for a in assets), 'reading')}"
        f" of {format_count(len(assets), 'asset')}, from {format_time(outcome.first_time, zone)}"
        f" to {format_time(outcome.last_time, zone)} {zone}."
    )


def format_notes(outcome: Outcome, zone: tzinfo) -> list[str]:
    gaps, baseline_durations = [], []
    for name, asset in outcome.assets.items():
        span_seconds, gap_seconds = asset.last_time - asset.first_time, asset.longest_gap[0]
        if gap_seconds > max(
            MIN_GAP_SECONDS,
            MIN_GAP_READINGS * (span_seconds - gap_seconds) / max(asset.reading_count, 1),
        ):
            gaps.append((*asset.longest_gap, outcome.format_asset_name(name)))
        if (
            span_seconds > LONG_FILE_SECONDS
            and asset.first_scored_time - asset.first_time < SHORT_BASELINE_SECONDS
        ):
            baseline_durations.append(asset.first_scored_time - asset.first_time)
    lines = list(outcome.notes)
    if gaps:
        seconds, start, name = max(gaps)
        suffix = f" Holes in {format_count(len(gaps), 'asset')} in all." if len(gaps) > 1 else ""
        lines.append(
            f"The longest hole: {name} has no readings for {format_duration(seconds)}"
            f" from {format_time(start, zone)}.{suffix}"
        )
    if baseline_durations:
        lines.append(
            f"The first baseline covers only {format_duration(min(baseline_durations))}."
            " If the machine"
            " differs between shifts, or day and night, learn at least a day: --learn 24h"
        )
    return lines


def format_conclusion(outcome: Outcome) -> list[str]:
    assets = outcome.assets.values()
    kind_counts = Counter(alarm.kind for asset in assets for alarm in asset.alarms)
    post_learning_count = sum(a.post_learning_count for a in assets)
    fraction = outcome.in_alarm_fraction
    alarms = "No alarms"
    if kind_counts:
        by_kind = ", ".join(f"{count:,} {kind}" for kind, count in kind_counts.items())
        alarms = f"{format_count(kind_counts.total(), 'alarm')} ({by_kind})"
    if outcome.escalation_count:
        alarms += f" and {format_count(outcome.escalation_count, 'escalation')}"
    lines = [
        f"{alarms}; {fraction:.1%} of the {post_learning_count:,} readings after learning"
        " were in alarm."
    ]
    unmonitored = [
        f"{outcome.format_asset_name(name)}"
        f" {'ended' if asset.scored_count else 'was never scored, and is'}"
        f" {status.state}: {status.reason.rstrip('.')}."
        for name, asset in outcome.assets.items()
        if (status := outcome.statuses[name]).state == "failed" or not asset.scored_count
    ]
    lines += unmonitored[:MAX_LISTED_ASSETS]
    if len(unmonitored) > MAX_LISTED_ASSETS:
        lines.append(
            f"{len(unmonitored) - MAX_LISTED_ASSETS:,} more assets were not watched to the end."
        )
    return lines


def format_label_rows(evaluator: LabelEvaluator) -> list[Row]:
    delay = format_duration(evaluator.median_delay_seconds) if evaluator.delays_seconds else "n/a"
    return [
        (
            "Precision",
            _format_metric(evaluator.precision, ".3f"),
            "of the readings in alarm, those labelled 1",
        ),
        (
            "Recall",
            _format_metric(evaluator.recall, ".3f"),
            "of the readings labelled 1, those in alarm",
        ),
        ("F1", _format_metric(evaluator.f1, ".3f"), "the harmonic mean of the two"),
        (
            "False alarms",
            _format_metric(evaluator.false_positive_rate, ".1%"),
            "of the readings labelled 0",
        ),
        (
            "Faults found",
            f"{len(evaluator.delays_seconds)} of {len(evaluator.faults)}",
            "runs of 1 with an alarm",
        ),
        ("Delay", delay, "median, from a fault's start to its alarm"),
        ("PR-AUC", _format_metric(evaluator.pr_auc, ".3f"), "of severity, over all alarm levels"),
    ]


def format_totals(run: ReplayRun) -> dict[str, str]:
    """One row of the margin table, by column heading."""
    assets = run.outcome.assets.values()
    totals = {
        "Alarms": f"{sum(len(asset.alarms) for asset in assets):,}",
        "Escalations": f"{run.outcome.escalation_count:,}",
        "In alarm": f"{run.outcome.in_alarm_fraction:.1%}",
    }
    if len(assets) > 1:
        totals["Assets"] = f"{sum(bool(asset.alarms) for asset in assets):,}"
    if run.evaluator:
        metrics = {name: value for name, value, _ in format_label_rows(run.evaluator)}
        totals |= {name: metrics[name] for name in ("Faults found", "False alarms")}
    return totals


def _iter_alarm_rows(outcome: Outcome, zone: tzinfo) -> Iterator[Row]:
    """Each alarm, followed by its escalations."""
    escalations = defaultdict(list)
    for name, asset in outcome.assets.items():
        for time, alarm in asset.escalations:
            escalations[name, alarm.kind, alarm.start].append((time, alarm.describe()))
    alarms = [(name, alarm) for name, asset in outcome.assets.items() for alarm in asset.alarms]
    for name, alarm in sorted(alarms, key=lambda pair: (pair[1].start, pair[0])):
        duration_text = (
            "stands" if alarm.end is None else format_duration(max(alarm.end - alarm.start, 0))
        )
        yield (
            format_time(alarm.start, zone),
            duration_text,
            outcome.format_asset_name(name),
            alarm.kind,
            alarm.describe(),
        )
        for time, causes in escalations.pop((name, alarm.kind, alarm.start), ()):
            yield (
                format_time(time, zone),
                "escalated",
                outcome.format_asset_name(name),
                alarm.kind,
                causes,
            )


def _format_table(rows: Sequence[Row]) -> Iterator[str]:
    rows = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths, strict=True)).rstrip()


def format_summary(outcome: Outcome, evaluator: LabelEvaluator | None, zone: tzinfo) -> str:
    lines = [*_format_table([QUALITY_COLUMNS, *iter_quality_rows(outcome)]), ""]
    lines += [
        format_overview(outcome, zone),
        *map(escape_unprintable, format_notes(outcome, zone)),
        "",
    ]
    if alarms := list(_iter_alarm_rows(outcome, zone)):
        lines += [*_format_table([("Raised", "Lasted", "Asset", "Kind", "Why"), *alarms]), ""]
    lines += map(escape_unprintable, format_conclusion(outcome))
    if evaluator is not None:
        readings = format_count(evaluator.reading_count, "reading")
        lines += ["", f"Against the labels of {readings} after learning:"]
        lines += _format_table(format_label_rows(evaluator))
    return "\n".join(lines)
