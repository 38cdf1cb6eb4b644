"""One replay: feeds batches of readings to the engine, and passes its scores to listeners."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec
import numpy as np

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.config.units import MIN_LEARN_READINGS
from ocsvm_monitor.engine.baseline.operating_time import MIN_LEARN_CYCLES
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import STATES, Alarm, AssetDetail, AssetStatus, CycleView, Scores
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.options import ProgressCallback, ignore_progress
from ocsvm_monitor.history.quality import SignalQuality
from ocsvm_monitor.ingest.samples import Ints, Readings
from ocsvm_monitor.replay.label_evaluation import LabelEvaluator
from ocsvm_monitor.replay.names import check_names
from ocsvm_monitor.replay.readings import Source
from ocsvm_monitor.replay.row_scores import RowScorer

type Listener = Callable[[Sequence[Scores]], None]

MAX_CYCLE_NOTES = 5


class Escalation(NamedTuple):
    time: float
    alarm: Alarm
    """The alarm with its causes as of `time`."""


@dataclass
class AssetOutcome:
    reading_count: int = 0
    scored_count: int = 0
    post_learning_count: int = 0
    """The number of readings after learning, including unscored ones."""
    in_alarm_count: int = 0
    peak_severity: float = 0.0
    alarms: list[Alarm] = field(default_factory=list)
    """Each has its initial causes, followed by any others that it had when it ended."""
    escalations: list[Escalation] = field(default_factory=list)
    is_cyclic: bool = False
    cycles: list[tuple[float, CycleView]] = field(default_factory=list)
    """The start of each alarm of a cyclic machine, with its top signal in the cycle before."""
    first_time: float = np.inf
    first_scored_time: float = np.inf
    last_time: float = -np.inf
    longest_gap: tuple[float, float] = (0.0, 0.0)
    """(duration in seconds, start time) of the longest interval without a reading."""


@dataclass
class Outcome:
    assets: dict[str, AssetOutcome] = field(default_factory=lambda: defaultdict(AssetOutcome))
    statuses: dict[str, AssetStatus] = field(default_factory=dict)
    signals: list[SignalQuality] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    """The role (mode or context) of each signal that is used but not monitored."""
    notes: list[str] = field(default_factory=list)
    first_time: float = np.inf
    last_time: float = -np.inf
    has_multiple_groups: bool = False
    """If true, displayed asset names include the group."""

    @property
    def in_alarm_fraction(self) -> float:
        """The fraction of the readings after learning that were in alarm."""
        is_post_learning = sum(asset.post_learning_count for asset in self.assets.values())
        return sum(asset.in_alarm_count for asset in self.assets.values()) / max(
            is_post_learning, 1
        )

    @property
    def escalation_count(self) -> int:
        return sum(len(asset.escalations) for asset in self.assets.values())

    def format_asset_name(self, name: str) -> str:
        return name if self.has_multiple_groups else AssetId.parse(name).asset


class ReplayRun:
    """An engine and its accumulated output."""

    def __init__(self, settings: Settings, *, has_labels: bool = False) -> None:
        self.settings, self.engine = settings, Engine(settings, inline_fits=True)
        self.outcome = Outcome(has_multiple_groups=len(settings.groups) > 1)
        self.evaluator = LabelEvaluator() if has_labels else None
        self.listeners: list[Listener] = []
        """Get the scores of each row of the file."""
        self.reading_listeners: list[Listener] = []
        """Get those of each reading, of which a cyclic machine has one per cycle."""
        self._row_scorer = RowScorer()

    @property
    def now(self) -> Timestamp:
        """The time of the latest reading, with a constant monotonic component.

        No asset therefore becomes stale or expires, and results do not depend on batch boundaries.
        """
        return Timestamp(self.outcome.last_time if self.outcome.last_time > -np.inf else 0.0, 0.0)

    def feed_readings(self, tables: Sequence[Readings]) -> None:
        outcome = self.outcome
        outcome.first_time = min(outcome.first_time, *(float(table.time.min()) for table in tables))
        outcome.last_time = max(outcome.last_time, *(float(table.time.max()) for table in tables))
        self.engine.feed_readings(tables, self.now)
        self.collect_output()

    def flush(self) -> None:
        self.engine.flush(self.now)
        self.collect_output()

    def collect_output(self) -> None:
        output = self.engine.take_output()
        batch = [scores for scores in output.scores if len(scores.time)]
        for listener in self.reading_listeners:
            listener(batch)
        batch = self._row_scorer.expand_scores(batch, output.summarized_rows)
        for scores in batch:
            _update_asset_outcomes(scores, self.outcome)
            if self.evaluator:
                self.evaluator.add_scores(scores)
        for event in output.alarms:
            asset = self.outcome.assets[event.name]
            if event.escalated_at is not None:
                asset.escalations.append(Escalation(event.escalated_at, event.alarm))
            if event.escalated_at is None and event.alarm.end is None:
                asset.alarms.append(event.alarm)
                views = self.engine.get_cycle_views(event.name, event.alarm.start)
                signal = event.alarm.causes[0].signal
                asset.cycles += [(event.alarm.start, one) for one in views if one.signal == signal]
            else:
                _merge_alarm_update(asset.alarms, event.alarm)
        for listener in self.listeners:
            listener(batch)


def replay_source(
    source: Source,
    run: ReplayRun,
    other_runs: Collection[ReplayRun] = (),
    progress: ProgressCallback = ignore_progress,
) -> Outcome:
    """Feed the same readings to every run, and return the outcome of `run`.

    Raises InputError if the file ends before any reading is scored.
    """
    runs = (run, *other_runs)
    for tables, fraction in source.iter_batches():
        for current_run in runs if tables else ():
            current_run.feed_readings(tables)
        progress("Replaying", fraction)
    for current_run in runs:
        current_run.flush()

    engine, outcome, settings, now = run.engine, run.outcome, run.settings, run.now
    details = {name: engine.get_detail(name, now) for name in outcome.assets}
    outcome.statuses = {name: detail.status for name, detail in details.items()}
    for name, status in outcome.statuses.items():
        for alarm in status.alarms:
            _merge_alarm_update(outcome.assets[name].alarms, alarm)
    detail_list = list(details.values())
    outcome.signals = _merge_engine_details(source.get_signals(), detail_list)
    outcome.roles = _collect_roles(settings, detail_list)
    outcome.notes = source.take_notes() + check_names(settings, detail_list, source.get_signals())
    cyclic = [(name, detail.cycle) for name, detail in details.items() if detail.cycle]
    for name, _ in cyclic:
        outcome.assets[name].is_cyclic = True
    outcome.notes += [
        f"{outcome.format_asset_name(name)} has {text}." for name, text in cyclic[:MAX_CYCLE_NOTES]
    ]
    if len(cyclic) > MAX_CYCLE_NOTES:
        outcome.notes.append(f"{len(cyclic) - MAX_CYCLE_NOTES:,} more assets are cyclic.")
    if not any(asset.scored_count for asset in outcome.assets.values()):
        raise InputError(_format_nothing_scored_error(outcome))
    return outcome


def _merge_alarm_update(alarms: list[Alarm], latest: Alarm) -> None:
    index = next(i for i in reversed(range(len(alarms))) if alarms[i].kind == latest.kind)
    known_signals = {cause.signal for cause in alarms[index].causes}
    causes = (
        *alarms[index].causes,
        *(cause for cause in latest.causes if cause.signal not in known_signals),
    )
    alarms[index] = msgspec.structs.replace(latest, start=alarms[index].start, causes=causes)


def _update_time_statistics(scores: Scores, starts: Ints, outcome: Outcome) -> None:
    assets = [outcome.assets[scores.names[index]] for index in scores.asset[starts].tolist()]
    time, lengths = scores.time, np.diff(starts, append=len(scores.time))
    previous_time = np.roll(time, 1)
    previous_time[starts] = [asset.last_time if asset.reading_count else np.inf for asset in assets]
    gaps = time - previous_time
    longest_gaps = np.maximum.reduceat(gaps, starts)
    columns = (
        time[starts],
        np.minimum.reduceat(np.where(np.isnan(scores.severity), np.inf, time), starts),
        time[starts + lengths - 1],
        longest_gaps,
        np.minimum.reduceat(
            np.where(gaps == longest_gaps.repeat(lengths), previous_time, np.inf), starts
        ),
    )
    for asset, first_time, first_scored_time, last_time, gap, gap_start in zip(
        assets, *(column.tolist() for column in columns), strict=True
    ):
        asset.first_time = min(asset.first_time, first_time)
        asset.first_scored_time = min(asset.first_scored_time, first_scored_time)
        asset.last_time, asset.longest_gap = last_time, max(asset.longest_gap, (gap, gap_start))


def _update_asset_outcomes(scores: Scores, outcome: Outcome) -> None:
    starts = np.flatnonzero(np.diff(scores.asset, prepend=-1))
    _update_time_statistics(scores, starts, outcome)
    is_post_learning = scores.state != STATES.index("learning")
    masks = (
        np.ones(len(is_post_learning), bool),
        ~np.isnan(scores.severity),
        is_post_learning,
        is_post_learning & (scores.kinds != 0),
    )
    counts = (np.add.reduceat(mask, starts, dtype=int).tolist() for mask in masks)
    peaks = np.fmax.reduceat(scores.severity, starts).tolist()
    for index, peak, reading_count, scored_count, post_learning_count, in_alarm_count in zip(
        scores.asset[starts].tolist(), peaks, *counts, strict=True
    ):
        asset = outcome.assets[scores.names[index]]
        asset.reading_count += reading_count
        asset.scored_count += scored_count
        asset.post_learning_count += post_learning_count
        asset.in_alarm_count += in_alarm_count
        asset.peak_severity = max(asset.peak_severity, peak)


def _merge_engine_details(
    signals: list[SignalQuality], details: list[AssetDetail]
) -> list[SignalQuality]:
    """Add the configured units and the engine's exclusion reasons to `signals`."""
    reasons: dict[str, Counter[str | None]] = defaultdict(Counter)
    units = {}
    for detail in details:
        for signal_detail in detail.signals:
            reasons[signal_detail.signal][
                None if signal_detail.left_out == "context" else signal_detail.left_out
            ] += 1
            if signal_detail.unit:
                units[signal_detail.signal] = signal_detail.unit
    merged = []
    for signal in signals:
        counts = reasons[signal.signal]
        exclusion_reason = ", ".join(reason for reason in counts if reason)
        if exclusion_reason and counts[None]:
            exclusion_reason += f", for {counts.total() - counts[None]} of {counts.total()} assets"
        unit = units.get(signal.signal, signal.unit)
        merged.append(
            replace(
                signal,
                unit=unit,
                exclusion_reason=signal.exclusion_reason or exclusion_reason or None,
            )
        )
    return merged


def _collect_roles(settings: Settings, details: list[AssetDetail]) -> dict[str, str]:
    roles = {}
    for detail in details:
        mode = settings.groups[detail.status.group].get_asset_settings(detail.status.asset).mode
        for signal_detail in detail.signals:
            if signal_detail.left_out == "context":
                roles[signal_detail.signal] = (
                    "mode" if mode and mode.signal == signal_detail.signal else "context"
                )
    return roles


def _format_nothing_scored_error(outcome: Outcome) -> str:
    if not outcome.assets:
        return " ".join(["the file holds no readings.", *outcome.notes])
    name = max(outcome.assets, key=lambda name: outcome.assets[name].reading_count)
    status, reading_count = outcome.statuses[name], outcome.assets[name].reading_count
    message = (
        f"the file ends before anything is scored. After {reading_count:,} readings"
        f" {outcome.format_asset_name(name)} is {status.state}: {status.reason.rstrip('.')}."
    )
    if status.mode is not None:
        message += " Each mode learns on its own, from only its own readings."
    if status.state == "learning" and outcome.assets[name].is_cyclic:
        message += f" It needs at least {MIN_LEARN_CYCLES} cycles. Try a short --learn, such as 1h."
    elif status.state == "learning" and reading_count > MIN_LEARN_READINGS:
        suggested_count = max(int(float(f"{reading_count / 3:.1g}")), MIN_LEARN_READINGS)
        suggested_count = (
            suggested_count
            if status.mode is None
            else max(suggested_count // 4, MIN_LEARN_READINGS)
        )
        message += (
            f" To learn from less, say how much of its start is healthy: --learn {suggested_count}"
        )
    return message
