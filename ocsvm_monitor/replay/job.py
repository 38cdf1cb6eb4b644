"""The `replay` command's implementation: from an input path to the summary and output files."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, tzinfo
from pathlib import Path
from typing import BinaryIO
from zoneinfo import ZoneInfo

from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.options import FileOptions, ProgressCallback, ignore_progress
from ocsvm_monitor.replay.readings import open_source
from ocsvm_monitor.replay.run import ReplayRun, replay_source
from ocsvm_monitor.replay.scores_file import ScoresFile
from ocsvm_monitor.replay.summary import format_summary
lazy from ocsvm_monitor.replay.report import Report


def replay_file(
    path: Path,
    settings: Settings,
    options: FileOptions,
    *,
    scores_path: Path | None = None,
    report_path: Path | None = None,
    progress: ProgressCallback = ignore_progress,
) -> str:
    """Return the summary text. Output files are replaced only if the replay succeeds."""
    paths = [candidate.resolve() for candidate in (path, scores_path, report_path) if candidate]
    if len(set(paths)) < len(paths):
        raise InputError("FILE, --scores and --report must be three different files")
    with ExitStack() as stack:
        scores_file, report_file = (
            p and stack.enter_context(_open_atomic_output(p)) for p in (scores_path, report_path)
        )
        source = stack.enter_context(open_source(path, settings, options, progress))
        zone, has_labels = _get_display_zone(settings, options), bool(options.label)
        run, other_runs = ReplayRun(settings, has_labels=has_labels), list[ReplayRun]()
        if scores_file:
            include_group = len(settings.groups) > 1
            writer = ScoresFile(scores_file, source.time_digits, include_group=include_group)
            run.listeners.append(writer.write_batch)
        if report_file:
            report = Report(run)
            other_runs += report.margins.runs.values()
        outcome = replay_source(source, run, other_runs, progress)
        if report_file:
            report.write(report_file, path.name, zone)
    return format_summary(outcome, run.evaluator, zone)


def _get_display_zone(settings: Settings, options: FileOptions) -> tzinfo:
    """Times are displayed in the time zone of the input file."""
    name = options.timezone or next(iter(settings.groups.values())).timezone
    return ZoneInfo(name) if name else UTC


@contextmanager
def _open_atomic_output(path: Path) -> Iterator[BinaryIO]:
    is_stream = path.exists() and not path.is_file()
    target = path.resolve()
    temporary_path = path if is_stream else target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        file = temporary_path.open("wb" if is_stream else "xb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        with file:
            yield file
        if not is_stream:
            temporary_path.replace(target)
    finally:
        if not is_stream:
            temporary_path.unlink(missing_ok=True)
