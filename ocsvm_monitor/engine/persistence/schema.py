"""The records of format 2. Their field names are the stored keys, so none may be renamed.

A new field needs a default. Any other change needs a new format and a migration. No record may
contain an in-memory type. d counts signals, and times are epoch seconds unless stated otherwise.
"""

from functools import lru_cache
from typing import Literal

import msgspec
import numpy as np

from ocsvm_monitor.numerics.segments import Array

FORMAT_VERSION = 2

type AlarmKind = Literal["anomaly", "drift", "sensor", "limit"]


@lru_cache(maxsize=256)
def get_row_type(width: int) -> np.dtype[np.void]:
    """One baseline row. Its time is in seconds of running; `withheld` has one bit per signal."""
    return np.dtype(
        [
            ("time", "<f8"),
            ("values", "<f4", (width,)),
            ("interval", "<f2"),
            ("serial", "<u2"),
            ("withheld", "u1", (-(-width // 8),)),
        ]
    )


class Stored(msgspec.Struct, kw_only=True, gc=False):
    """The base of every record."""


# Fitted parameters: a cache, which is discarded if its version differs or its shapes are wrong.


class ArraySet(Stored, kw_only=True):
    version: str
    layout: bytes
    """MessagePack: the path, dtype and shape of each array."""
    data: bytes
    """The arrays in that order, each padded to a multiple of 8 bytes."""


class Model(Stored, kw_only=True):
    tables: ArraySet
    typical: Array
    left_out: dict[int, str]
    config_fingerprint: str
    support_vector_count: int
    pointwise: bytes | None


class Progress(Stored, kw_only=True):
    reading_count: float
    running_seconds: float
    calendar_seconds: float


class ModeModel(Stored, kw_only=True):
    mode: str | None
    model: bytes | None = None
    """An encoded Model, like `previous_model`."""
    previous_model: bytes | None = None
    fitted_at: Progress | None = None
    fit_time: float | None = None
    failure: str = ""
    needs_fit: bool = False
    """The mode has finished learning, and its readings wait for a new model."""


class ModelPart(Stored, kw_only=True, tag="model"):
    signals: tuple[str, ...]
    meaning: dict[str, str]
    """The config fingerprint: the settings that define the baseline's values."""
    modes: list[ModeModel]
    cycle: Cycle | None = None


# Training data, references and calibration history. Times are seconds of running.


class Baseline(Stored, kw_only=True):
    origin: Array
    recent: Array
    """rows x (d + 1): the latest values, then their time."""
    seen_count: int
    serial: int
    slot_seconds: float
    block_keys: list[str]
    """Its rows, oldest first, as keys of `BaselinePart.blocks`."""


class CalibrationHistory(Stored, kw_only=True):
    days: list[int]
    detectors: list[str]
    maxima: Array
    """days x detectors x 2 x d."""
    period: float
    sigma: Array
    features: Array


class Episode(Stored, kw_only=True):
    column: int
    alarm_start: float
    onset: float
    end: float
    ceilings: dict[str, Array]


class AcceptedState(Stored, kw_only=True):
    values: Array
    columns: list[int]
    tolerance: Array


class Reference(Stored, kw_only=True):
    values: Array
    time: Array
    walk: Array


class ModeBaseline(Stored, kw_only=True):
    mode: str | None
    baseline: Baseline
    progress: Progress
    has_finished_learning: bool
    history: CalibrationHistory | None = None
    episodes: list[Episode] = []
    accepted: list[AcceptedState] = []
    reference: Reference | None = None
    rebased_columns: list[int] = []


class CycleProfile(Stored, kw_only=True):
    duration: float
    template: Array
    sigma: Array
    repeatability: Array
    is_rigid: bool
    phases: list[list[tuple[int, int]]]


class Cycle(Stored, kw_only=True):
    """Defines what a cyclic asset's signals are, so it is kept with the model and the baseline."""

    boundary_signal: str
    level: float | None
    hysteresis: float
    is_falling: bool
    signals: tuple[str, ...]
    rows_per_cycle: float
    skipped_seconds: float
    profile: CycleProfile | None


class BaselinePart(Stored, kw_only=True, tag="baseline"):
    signals: tuple[str, ...]
    meaning: dict[str, str]
    modes: list[ModeBaseline]
    blocks: dict[str, bytes]
    """Rows of `get_row_type`. Most blocks are the same at the next save, and are not rewritten."""
    cycle: Cycle | None = None


# Alarms, status and operator commands.


class Cause(Stored, kw_only=True):
    signal: str
    share: float
    actual: float
    expected: float
    unit: str = ""
    note: str = ""
    part: str = ""


class Alarm(Stored, kw_only=True):
    kind: AlarmKind
    start: float
    causes: list[Cause]
    end: float | None = None
    escalation_count: int = 0


class Latch(Stored, kw_only=True):
    cusum: float
    target: bool
    is_on: bool
    waited_seconds: float


class Deviation(Stored, kw_only=True):
    column: int
    mode: str | None
    onset: float
    """Seconds of running."""
    cause: Cause
    sensitivity: float
    needs_running: bool
    is_self_produced: bool = False
    peaks: dict[str, Array] = {}
    limits: dict[str, Array] = {}


class AlarmState(Stored, kw_only=True):
    active: list[Alarm]
    latches: dict[AlarmKind, Latch]
    deviations: list[Deviation]
    change_time: float
    """Seconds of running."""
    suspects: dict[AlarmKind, list[Cause]]
    announced: dict[AlarmKind, dict[str, float]]
    drift_mode: str | None


class AlarmHistory(Stored, kw_only=True):
    totals: dict[AlarmKind, int]
    escalations: dict[AlarmKind, int] = {}
    cleared: list[Alarm]
    named_faults: list[float] = []
    ever_fitted: bool


class LatestReading(Stored, kw_only=True):
    time: float
    interval: float
    long_interval: float
    is_running: bool
    running_seconds: float
    is_settled: bool


class StatusPart(Stored, kw_only=True, tag="status"):
    signals: tuple[str, ...]
    labels: dict[str, str]
    mode: str | None
    alarms: AlarmState
    history: AlarmHistory
    shelved_until: float | None
    heard_at: float
    silent_seconds: float
    latest_reading: LatestReading
    scored_count: int
    flagged_count: int
    alignment: bytes
    """A cache: the sender's learned reporting intervals."""
    filters: ArraySet | None = None
    """A cache: the state of the detectors."""


class UndoEntry(Stored, kw_only=True):
    command: str
    shelved_until: float | None
    fit_times: list[float | None]
    parts: dict[str, bytes]
    """Empty, or an encoded ModelPart, BaselinePart and AlarmState: model, baseline, alarms."""
    former_name: str | None = None


class UndoPart(Stored, kw_only=True, tag="undo"):
    entries: list[UndoEntry]
