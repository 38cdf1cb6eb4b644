"""Selects the signals that a message's fields map to, using one asset's settings."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ocsvm_monitor.config import patterns
from ocsvm_monitor.config.settings import Asset, Group, Signal, SignalType
from ocsvm_monitor.config.unmatched import format_with_suggestion
from ocsvm_monitor.ingest.fields import LIST_FIELD_SUFFIX
from ocsvm_monitor.ingest.waveforms import list_features

_MAX_SUGGESTION_CANDIDATES = 1024
_DEFAULT_SIGNAL = Signal()
_TIMESTAMP_NAME = re.compile(
    r"(?:^|[._ /-])(?:t|ts|tst|time|epoch|date|datetime|last_?seen)(?:_?[mun]?s)?$|time_?stamp",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Column:
    """One signal, derived from one field."""

    signal: str
    type: SignalType
    settings: Signal
    is_declared: bool
    """True if the config names it. Other fields become signals after a numeric value."""
    feature_index: int = 0
    """For a waveform, an index into `list_features(settings)`."""
    may_be_timestamp: bool = False


class IgnoreTracker:
    """Tracks the `ignore` patterns that match no field. Later stages never see ignored fields."""

    def __init__(self, group: Group) -> None:
        self._unmatched_patterns = group.ignore
        self._seen_names: set[str] = set()
        self._remove_matched_patterns(filter(None, (group.time, group.asset_field, group.quality)))

    def record_names(self, names: list[str]) -> None:
        if self._unmatched_patterns:
            self._remove_matched_patterns(names)
            if len(self._seen_names) < _MAX_SUGGESTION_CANDIDATES:
                self._seen_names.update(names)

    def _remove_matched_patterns(self, names: Iterable[str]) -> None:
        for name in names:
            self._unmatched_patterns = tuple(
                pattern
                for pattern in self._unmatched_patterns
                if not patterns.matches_signal_or_parent((pattern,), name)
            )

    def describe_unmatched(self) -> list[str]:
        """Returns the unmatched patterns with suggestions. Empty until a field is recorded."""
        names = sorted(filter(str.isprintable, self._seen_names))  # they are printed to a terminal
        return [
            format_with_suggestion(pattern, names)
            for pattern in self._unmatched_patterns
            if self._seen_names
        ]


class Selection:
    def __init__(self, group: Group, asset: Asset, ignore_tracker: IgnoreTracker) -> None:
        self._ignore_tracker = ignore_tracker
        self._group = group
        self._asset = asset
        self._control_signals = asset.get_control_signals()
        self._signals_by_field: dict[str, list[str]] = {}
        for name, signal in asset.signals.items():
            if not signal.topic:
                self._signals_by_field.setdefault(signal.path or name, []).append(name)

    def create_columns(self, field: str, *, is_signal_topic: bool) -> list[Column]:
        """If `is_signal_topic`, `field` is the name of the topic's signal."""
        is_list = field.endswith(LIST_FIELD_SUFFIX)
        field = field.removesuffix(LIST_FIELD_SUFFIX)
        if self._is_waveform(field.rpartition(".")[0]):
            self._ignore_tracker.record_names([field])
            return []
        columns = []
        for name in [field] if is_signal_topic else self._get_signal_names(field):
            signal_type = self._get_signal_type(name)
            settings = self._asset.signals.get(name, _DEFAULT_SIGNAL)
            if signal_type == "waveform":
                features = enumerate(f"{name}.{feature}" for feature in list_features(settings))
                columns += [
                    Column(signal, signal_type, settings, True, index) for index, signal in features
                ]
            elif not is_list:
                is_declared = settings is not _DEFAULT_SIGNAL or name in {
                    *self._control_signals,
                    *self._group.only,
                }
                may_be_timestamp = not is_declared and _TIMESTAMP_NAME.search(name) is not None
                columns.append(
                    Column(
                        name, signal_type, settings, is_declared, may_be_timestamp=may_be_timestamp
                    )
                )
        self._ignore_tracker.record_names(
            [f"{field}.0" if is_list else field, *(column.signal for column in columns)]
        )
        return [column for column in columns if self._is_selected(column, field, is_signal_topic)]

    def is_unused_list(self, field: str) -> bool:
        """Whether `field` is a list that the config neither uses nor excludes."""
        name = field.removesuffix(LIST_FIELD_SUFFIX)
        configured_names = (*self._signals_by_field, *self._control_signals)
        is_used = any(f"{other}.".startswith(f"{name}.") for other in configured_names)
        return name != field and not is_used and self._group.is_signal_selected(f"{name}.0")

    def _get_signal_names(self, field: str) -> list[str]:
        names = self._signals_by_field.get(field, [])
        # A configured signal with this name that is not in `names` has a different source.
        if field not in self._asset.signals and (not names or field in self._control_signals):
            return [*names, field]
        return names

    def _is_waveform(self, field: str) -> bool:
        return any(
            self._get_signal_type(name) == "waveform"
            for name in self._signals_by_field.get(field, ())
        )

    def _get_signal_type(self, signal: str) -> SignalType:
        signal_type = self._asset.signals.get(signal, _DEFAULT_SIGNAL).type
        if signal_type == "counter" and signal == self._asset.reading.trigger:
            return "number"  # its rate is nearly constant, so it would never trigger a reading
        if self._asset.is_categorical(signal):
            return "categorical"
        return (
            "number" if signal_type == "angle" else signal_type
        )  # only detection distinguishes angles

    def _is_selected(self, column: Column, field: str, is_signal_topic: bool) -> bool:
        group, signal = self._group, column.signal
        if signal in self._control_signals or group.is_signal_selected(signal):
            return True
        is_source_selected = is_signal_topic or patterns.matches_signal_or_parent(group.only, field)
        return is_source_selected and not patterns.matches_signal_or_parent(group.ignore, signal)
