"""The state of one asset, apart from the arrays in its AssetTable."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from ocsvm_monitor.alignment.cycles.features import CycleModel
from ocsvm_monitor.config import settings as config
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.detection.calibration import CalibrationHistory
from ocsvm_monitor.detection.drift import DriftReference
from ocsvm_monitor.detection.model import Model
from ocsvm_monitor.detection.training import AcceptedState
from ocsvm_monitor.engine.alarms.state import AlarmHistory, AlarmState, Deviation
from ocsvm_monitor.engine.assets.derived_signals import derive_settings, get_cycle_signal_settings
from ocsvm_monitor.engine.baseline.operating_time import Progress
from ocsvm_monitor.engine.baseline.store import Baseline
from ocsvm_monitor.engine.training.pending_readings import PendingReadingQueue
from ocsvm_monitor.engine.views import Cause, Kind, State
from ocsvm_monitor.ingest import waveforms
from ocsvm_monitor.numerics.segments import Array

MAX_CATEGORY_TEXTS = 1024  # per group, in addition to those of the latest readings
_DEFAULT_SIGNAL = config.Signal()


class Episode(msgspec.Struct, frozen=True):
    """A deviation that has ended, kept in case an operator names its alarm as a fault."""

    column: int
    alarm_start: float
    onset: float
    """Seconds of running, like `end`."""
    end: float
    ceilings: dict[str, Array]
    """Per chart, the widest high and low limits that still detect it, in the signal's unit."""


class TrainingData(msgspec.Struct):
    """The data collected in one mode, from which its model can be refitted."""

    baseline: Baseline
    progress: Progress
    history: CalibrationHistory = msgspec.field(default_factory=CalibrationHistory)
    episodes: list[Episode] = []
    accepted: list[AcceptedState] = []
    reference: DriftReference | None = None
    rebased_columns: list[int] = []
    """Signals whose drift an operator has accepted, until a fit updates their reference."""


class ModelState(msgspec.Struct):
    """The fitted model of one mode, and the outcome of its latest fit."""

    model: Model | None = None
    previous_model: Model | bytes | None = None
    """The model before the latest refit."""
    progress_at_fit: Progress | None = None
    """The baseline's progress at the latest fit attempt."""
    fit_time: float | None = None
    failure: str = ""
    is_outdated: bool = False
    """The model is lost or superseded by a command, so readings are queued for the next one."""


@dataclass(eq=False)
class ModeState:
    """One mode's baseline and model. An asset without modes has a single one."""

    training_data: TrainingData
    model_state: ModelState = field(default_factory=ModelState)
    job_id: int | None = None
    """Set while a fit is queued or running."""

    @classmethod
    def create_empty(cls, width: int) -> ModeState:
        return cls(TrainingData(Baseline(width), Progress.create()))

    def extend_columns(self, width: int) -> None:
        if width > self.training_data.baseline.width:
            self.training_data.baseline.extend_columns(width)

    @property
    def model(self) -> Model | None:
        """The model to score with."""
        return None if self.model_state.is_outdated else self.model_state.model

    @property
    def state(self) -> State:
        if self.model is not None:
            return "watching"
        return "failed" if self.model_state.failure else "learning"


class UndoEntry(msgspec.Struct):
    command: str
    shelved_until: float | None
    fit_times: list[float | None]
    """The models' fit times at the command, to order it relative to refits."""
    parts: dict[str, bytes]
    """Empty for a command that changes no baseline or model."""
    former_name: str | None = None
    """Set only for a rename."""


class ReadingBatch(NamedTuple):
    """Readings of one AssetTable, each in the column order of its asset."""

    slot: Array
    time: Array
    values: Array
    held: Array | None
    tag: Array

    def select_rows(self, rows: Array | slice) -> ReadingBatch:
        held = None if self.held is None else self.held[rows]
        return ReadingBatch(
            self.slot[rows], self.time[rows], self.values[rows], held, self.tag[rows]
        )

    @classmethod
    def concatenate(cls, batches: list[ReadingBatch]) -> ReadingBatch:
        if len(batches) == 1:
            return batches[0]
        held = None
        if any(batch.held is not None for batch in batches):
            held = np.concatenate(
                [
                    np.zeros(batch.values.shape, bool) if batch.held is None else batch.held
                    for batch in batches
                ]
            )
        slot, time, values, _, tag = zip(*batches, strict=True)
        return cls(
            np.concatenate(slot),
            np.concatenate(time),
            np.concatenate(values),
            held,
            np.concatenate(tag),
        )


@dataclass(eq=False)
class GroupContext:
    name: str
    settings: config.Group
    members: dict[str, Asset] = field(default_factory=dict)
    """By asset name, without the group."""
    category_texts: Mapping[float, str] = field(default_factory=dict)
    """The text of each category code in recent readings."""
    _latest_categories: Mapping[float, str] | None = None

    def add_categories(self, categories: Mapping[float, str]) -> None:
        if (
            categories is not self._latest_categories
            and not categories.keys() <= self.category_texts.keys()
        ):
            self.category_texts = dict(
                list(self.category_texts.items())[-MAX_CATEGORY_TEXTS:]
            ) | dict(categories)
        self._latest_categories = categories


@dataclass(eq=False, slots=True)
class Asset:
    group: GroupContext
    asset: str
    last_seen_monotonic: float
    """Monotonic time of the latest message; DISTANT_PAST if the asset must count as stale."""
    last_seen_uptime: float
    """Like `last_seen_monotonic`, but the monitor's downtime does not add to its age."""
    signals: tuple[str, ...] = ()
    topic_labels: dict[str, str] = field(default_factory=dict)
    mode_states: dict[str | None, ModeState] = field(default_factory=dict)
    cycle: CycleModel | None = None
    """Set if each of its readings is a machine cycle."""
    mode: str | None = None
    mode_state: ModeState = field(default_factory=lambda: ModeState.create_empty(0))
    alarms: AlarmState = field(default_factory=AlarmState)
    alarm_history: AlarmHistory = field(default_factory=AlarmHistory)
    undo_stack: list[UndoEntry] = field(default_factory=list)
    shelved_until: float | None = None
    pending_readings: PendingReadingQueue | None = None
    """Readings queued until the first fit is done."""
    expected_since: float | None = None
    """Monotonic time since which messages are expected; DISTANT_PAST after a death notification."""
    is_reported_stale: bool = False
    table_width: int = 0
    slot: int = -1
    layout: tuple[str, ...] | None = None
    """The signal names of the latest readings."""
    columns: tuple[int, ...] | None = None
    """The index in `signals` of each name in `layout`; None if the two are equal."""

    @property
    def name(self) -> str:
        return str(AssetId(self.group.name, self.asset))

    @property
    def settings(self) -> config.Asset:
        return self.group.settings.get_asset_settings(self.asset)

    @property
    def is_listed(self) -> bool:
        return self.asset in self.group.settings.assets

    @property
    def has_model(self) -> bool:
        return any(mode_state.model_state.model for mode_state in self.mode_states.values())

    def is_derived(self, signal: str) -> bool:
        """Whether `signal` exists only because the asset's readings are cycles."""
        return self.cycle is not None and self.cycle.is_derived(signal)

    def get_source(self, signal: str) -> str:
        """The signal that a feature of a cycle is computed from; otherwise `signal` itself."""
        feature = self.cycle and self.cycle.features.get(signal)
        return feature.source if feature else signal

    def get_cause_column(self, cause: Cause) -> int:
        for name, feature in self.cycle.features.items() if self.cycle and cause.part else ():
            if (feature.source, feature.part) == (cause.signal, cause.part):
                return self.get_column(name)
        return self.get_column(cause.signal)

    def reset_mode_states(self) -> None:
        """Discards the baseline and the model of every mode."""
        self.mode, self.mode_state = None, ModeState.create_empty(len(self.signals))
        self.mode_states = {None: self.mode_state}

    def get_watched_signals(self) -> set[str]:
        """The signals that any of its models watches."""
        models = (mode_state.model_state.model for mode_state in self.mode_states.values())
        return {name for model in models if model for name in model.get_watched(self.signals)}

    def get_deviations(self) -> list[Deviation]:
        """The deviations of the current mode."""
        return [deviation for deviation in self.alarms.deviations if deviation.mode == self.mode]

    def get_signal_settings(self, signal: str) -> config.Signal:
        """A statistic of a cycle or a window takes after its source, unless it is configured."""
        settings = self.settings
        if self.cycle:
            source = signal if signal in settings.signals else self.get_source(signal)
            return get_cycle_signal_settings(self.cycle, signal, self._get_source_settings(source))
        source, _, statistic = signal.rpartition(".")
        if statistic in (settings.reading.aggregate or ()) and signal not in settings.signals:
            return derive_settings(self._get_source_settings(source), statistic)
        return self._get_source_settings(signal)

    def _get_source_settings(self, signal: str) -> config.Signal:
        """A waveform's features, such as `x.rms`, take the role of `x`."""
        signals = self.settings.signals
        if signal in signals:
            return signals[signal]
        name, _, feature = signal.rpartition(".")
        parent = signals.get(name, _DEFAULT_SIGNAL)
        if parent.type != "waveform":
            return _DEFAULT_SIGNAL
        return waveforms.get_feature_settings(parent, feature)

    def is_selected(self, signal: str) -> bool:
        source = self.get_source(signal)
        return self.is_derived(source) or self.group.settings.is_signal_selected(source)

    def is_context(self, signal: str) -> bool:
        mode = self.settings.mode
        is_mode_signal = mode is not None and mode.signal == signal
        return (
            is_mode_signal
            or self.get_signal_settings(signal).role == "context"
            or not self.is_selected(signal)
        )

    def get_column(self, signal: str | None) -> int:
        return self.signals.index(signal) if signal in self.signals else -1

    def get_top_column(self, kind: Kind) -> int:
        """The column of the top signal of the active alarm of `kind`, or -1."""
        alarm = self.alarms.active.get(kind)
        return self.get_column(alarm.causes[0].signal) if alarm else -1

    def get_config_fingerprint(self) -> dict[str, str]:
        """The settings that define the baseline's values. A change to one invalidates them."""
        settings = self.settings
        fingerprint = {
            "mode": settings.mode.signal if settings.mode else "",
            "running": _serialize_running(settings.running)
            if settings.running and settings.running.signal
            else "",
            "reading": _serialize_reading(settings.reading),
        }
        for name in settings.signals.keys() & set(self.signals):
            if source := _serialize_signal_source(settings.signals[name]):
                fingerprint[f"signals.{name}"] = source
        for name, signal in settings.signals.items():
            for feature in waveforms.list_features(signal) if signal.type == "waveform" else ():
                source = waveforms.serialize_feature_source(signal, feature)
                if source and f"{name}.{feature}" in self.signals:
                    fingerprint[f"signals.{name}.{feature}"] = source
        return fingerprint


@lru_cache(maxsize=256)
def _serialize_running(running: config.Running) -> str:
    return running.model_dump_json(exclude={"settle", "idle_after"})


@lru_cache(maxsize=256)
def _serialize_reading(reading: config.Reading) -> str:
    return reading.model_dump_json(exclude_defaults=True)


@lru_cache(maxsize=4096)
def _serialize_signal_source(signal: config.Signal) -> str:
    excluded_keys = {"unit", "role", "min_change", "low", "high", "column", "topic"}
    if signal.type == "angle":
        excluded_keys.add("type")  # the stored values are the same
    return signal.model_dump_json(exclude=excluded_keys, exclude_defaults=True).strip("{}")
