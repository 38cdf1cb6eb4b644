"""Notes for the user on how a file was interpreted, so that every inference is reported."""

from ocsvm_monitor.history.blocks import TimeOrder
from ocsvm_monitor.history.cell_statistics import CellStatistics
from ocsvm_monitor.history.loader import Loader
from ocsvm_monitor.history.signal_names import LABEL_SIGNAL
from ocsvm_monitor.ingest.samples import Ints


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def build_notes(loader: Loader, statistics: CellStatistics, time_order: TimeOrder) -> list[str]:
    time_parser, layout = loader.time_parser, loader.layout
    notes = [*loader.table.notes, time_parser.describe_source(), *loader.quality_marks.notes]
    timezone_hint = " If daylight saving repeats an hour, give --timezone."
    timezone_hint = (
        timezone_hint if time_parser.has_naive_times and time_parser.zone is None else ""
    )
    asset_hint = "" if layout.asset else " If there are several machines, give --asset-column."
    if time_order.is_unordered:
        notes.append("Rows were out of order, and are sorted by time.")
    elif time_order.backward_step_count:
        times = format_count(time_order.backward_step_count, "time")
        notes.append(f"The clock steps back {times}; rows keep the file's order.{timezone_hint}")
    if statistics.repeated_time_count:
        rows = format_count(statistics.repeated_time_count, "row")
        notes.append(f"{rows} with the time of the row before; each is a reading.{asset_hint}")
    if layout.asset:
        notes.append(f"Assets from {_format_names(layout.asset)}.")
    if layout.tag:
        notes.append(
            f"Signals from {_format_names(layout.tag)},"
            f" with values from {_format_names(layout.values)}."
        )
        if overwritten_count := int(count_overwritten_samples(loader, statistics).sum()):
            rows = format_count(overwritten_count, "row")
            notes.append(
                f"{rows} gave way to a later one of that tag and time.{timezone_hint}{asset_hint}"
            )
    notes += [
        f"Converted {format_count(count, 'value')} from {unit} to {target or 'plain numbers'}."
        for (unit, target), count in loader.converted_counts.items()
        if count
    ]
    return notes + describe_skipped_rows(loader)


def count_overwritten_samples(loader: Loader, statistics: CellStatistics) -> Ints:
    """Per signal of a long file, the samples that a later one of that asset and time replaced."""
    kept_counts = (statistics.number_counts + statistics.invalid_counts).sum(axis=0)
    counts: Ints = loader.sample_counts[: len(kept_counts)] - kept_counts
    counts[LABEL_SIGNAL] = 0
    return counts


def _format_names(names: list[str]) -> str:
    return " and ".join(map(repr, names))


def describe_skipped_rows(loader: Loader) -> list[str]:
    examples = {
        reason: f", such as {text!r}" for reason, text in loader.skipped_examples.items() if text
    }
    return [
        f"Skipped {format_count(row_count, 'row')} {reason}{examples.get(reason, '')}."
        for reason, row_count in loader.skipped_counts.items()
        if row_count
    ]
