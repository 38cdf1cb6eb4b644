"""Accumulates the engine's output until the caller takes it."""

from collections import Counter
from dataclasses import dataclass, field

from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.views import (
    Alarm,
    AlarmEvent,
    FitEvent,
    Kind,
    Notice,
    Part,
    Scores,
    SummarizedRows,
)


@dataclass
class Output:
    scores: list[Scores] = field(default_factory=list)
    summarized_rows: list[SummarizedRows] = field(default_factory=list)
    alarms: list[AlarmEvent] = field(default_factory=list)
    cause_updates: dict[tuple[str, Kind], Alarm] = field(default_factory=dict)
    """By asset name and kind: active alarms whose signals changed without an event."""
    notices: list[Notice] = field(default_factory=list)
    fits: list[FitEvent] = field(default_factory=list)
    drops: Counter[tuple[str, str]] = field(default_factory=Counter)
    changed_parts: dict[str, set[Part]] = field(default_factory=dict)
    """By asset name: the parts that must be saved."""
    forgotten_names: list[str] = field(default_factory=list)


class EventBuffer:
    def __init__(self) -> None:
        self.output = Output()

    def take_output(self) -> Output:
        output, self.output = self.output, Output()
        for parts in output.changed_parts.values():
            # A first model or a command also changes `status`. A first fit that fails repeatedly
            # does not, and must not cause the largest part to be rewritten each time.
            if "status" not in parts:
                parts.discard("baseline")
        return output

    def mark_changed(self, asset: Asset, *parts: Part) -> None:
        self.output.changed_parts.setdefault(asset.name, set()).update(parts)

    def mark_forgotten(self, asset: Asset) -> None:
        self.output.changed_parts.pop(asset.name, None)
        self.output.forgotten_names.append(asset.name)

    def add_notice(self, asset: Asset, text: str, *, is_warning: bool = False) -> None:
        self.output.notices.append(Notice(asset.group.name, asset.asset, text, is_warning))
