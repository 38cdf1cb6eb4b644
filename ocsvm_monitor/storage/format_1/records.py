"""The records of format 1, with the fields that a migration needs. d counts signals, R regimes."""

from typing import Any, Literal

import msgspec

from ocsvm_monitor.engine.persistence.schema import AlarmKind
from ocsvm_monitor.numerics.segments import Array

RUN_LENGTH = 40
KINDS: tuple[AlarmKind, ...] = ("anomaly", "drift", "sensor", "limit")


class Progress(msgspec.Struct):
    readings: Array
    observed: Array
    elapsed: Array


class Baseline(msgspec.Struct):
    """Values are relative to `origin`. Numbers count the readings that no alarm kept out."""

    origin: Array
    runs: list[Array]
    """Each RUN_LENGTH x (d + 1). The last column marks a gap before the reading."""
    run_numbers: list[int]
    lively: list[bool]
    """Per run: it was kept because the signals moved most in it."""
    points: Array
    point_numbers: Array
    waiting: Array
    """The latest readings, with two more columns: a gap before it, and kept out by an alarm."""
    seen: int
    stride: int
    admitted: int
    """Runs."""
    refused: list[Array]
    """The latest runs in alarm."""


class Memory(msgspec.Struct):
    baseline: Baseline
    progress: Progress


class BaselineRecord(msgspec.Struct, tag="BaselineRecord"):
    signals: tuple[str, ...]
    meaning: dict[str, str]
    lineage: float
    """Grows with each command that changes the model or the baseline."""
    modes: list[tuple[str | None, Memory]]


class Regimes(msgspec.Struct):
    centre: Array  # R x d
    scale: Array  # R x d
    inverse_scale: Array  # R x d
    votes: Array  # d
    categorical: Array  # columns, counted from 1


class Levels(msgspec.Struct):
    """Predicts each z-score from up to three others."""

    predictors: Array  # R x 3 x d
    linear: Array  # R x 3 x d
    quadratic: Array  # R x d, on the first predictor
    intercept: Array  # R x d


class Reference(msgspec.Struct):
    regimes: Regimes
    levels: Levels
    inverse_limit: Array  # R x d; 0 where drift is not judged


class Model(msgspec.Struct):
    """Only its presence matters: its parameters belong to a method that no longer exists."""


class Knowledge(msgspec.Struct):
    model: Model | None
    reference: Reference | None
    fit_time: float | None
    accept_at: float | None
    """Set while a mark-normal waits for its fit."""


class ModelRecord(msgspec.Struct, tag="ModelRecord"):
    signals: tuple[str, ...]
    meaning: dict[str, str]
    lineage: float
    modes: list[tuple[str | None, Knowledge]]


class Cause(msgspec.Struct):
    signal: str
    share: float
    actual: float
    expected: float
    unit: str
    note: str


class Alarm(msgspec.Struct):
    kind: Literal["anomaly", "drift", "sensor", "limit"]
    start: float
    causes: list[Cause]
    end: float | None


class Switch(msgspec.Struct):
    charge: float
    wanted: bool
    on: bool
    waited: float


class Offset(msgspec.Struct):
    """A held step."""

    column: int
    size: float
    mode: str | None


class Alarms(msgspec.Struct):
    standing: dict[AlarmKind, Alarm]
    switches: dict[AlarmKind, Switch]
    offsets: list[Offset]
    suspects: dict[AlarmKind, list[Cause]]
    home: tuple[str | None, int]
    """The mode and the regime of the anomaly."""
    drift_mode: str | None


class Ledger(msgspec.Struct):
    totals: list[int]
    history: list[Alarm]
    ever_fitted: bool


class Pulse(msgspec.Struct):
    time: Array
    interval: Array
    long_interval: Array
    running: Array
    running_for: Array
    active: Array


class Latest(msgspec.Struct):
    values: Array
    scored: Array
    flagged: Array


class StatusRecord(msgspec.Struct, tag="StatusRecord"):
    signals: tuple[str, ...]
    labels: dict[str, str]
    mode: str | None
    alarms: Alarms
    ledger: Ledger
    shelved_until: float | None
    seat: tuple[Pulse, Any, Latest]
    heard_at: float
    silent_for: float
    alignment: bytes


class Undo(msgspec.Struct):
    command: str
    shelved_until: float | None
    fit_times: list[float | None]
    parts: dict[str, bytes]
    name: str | None


class Episode(msgspec.Struct):
    alarm: Alarm
    signals: tuple[str, ...]
    windows: Array
    stride: int
    announced: str | None


class Label(msgspec.Struct):
    asset: str
    fault: str
    episode: Episode


class Change(msgspec.Struct):
    asset: str
    added: tuple[str, str, float] | None
    removed: list[Label]
    covered: int


class Labels(msgspec.Struct):
    labels: list[Label]
    changes: list[Change]
    revision: int


class Session(msgspec.Struct):
    client_id: str
    filters: frozenset[str]
