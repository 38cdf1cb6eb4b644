"""The engine's output types. All are immutable, so other threads may read them.

The field names of Cause, Alarm, AssetStatus, SignalDetail and AssetDetail are JSON keys.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.ingest.samples import Floats, Ints

State = Literal["learning", "watching", "stopped", "stale", "failed"]
STATES: tuple[State, ...] = ("learning", "watching", "stopped", "stale", "failed")

Kind = Literal["anomaly", "drift", "sensor", "limit"]
KINDS: tuple[Kind, ...] = ("anomaly", "drift", "sensor", "limit")
KIND_BITS = {kind: 1 << index for index, kind in enumerate(KINDS)}

Part = Literal["status", "model", "baseline", "undo"]
PARTS: tuple[Part, ...] = ("status", "model", "baseline", "undo")


class Cause(msgspec.Struct, frozen=True):
    """One signal's contribution to an alarm, in the signal's unit. Unavailable values are NaN."""

    signal: str
    share: float
    actual: float
    expected: float
    unit: str = ""
    note: str = ""
    """What the numbers do not show: `stuck`, `noisy`, `above high`, or a category."""
    part: str = ""
    """Of a machine cycle, unless its mean: `from 7 to 12 s`, `minimum` or `maximum`."""

    @property
    def is_limit(self) -> bool:
        """Whether `expected` is a configured limit."""
        return self.note in ("above high", "below low")


class Alarm(msgspec.Struct, frozen=True):
    kind: Kind
    start: float
    causes: tuple[Cause, ...]
    """At most three, the top signal first."""
    end: float | None = None
    escalations: int = 0
    """How many times another signal has joined the alarm or a deviation has doubled."""

    def describe(self) -> str:
        """The causes as one line, for logs and terminals."""
        return "; ".join(_describe_cause(cause) for cause in self.causes)


def _describe_cause(cause: Cause) -> str:
    unit = f" {cause.unit}" if cause.unit else ""
    details = [cause.note] if cause.note else []
    if np.isfinite(cause.actual):
        details.append(f"is {cause.actual:.6g}{unit}")
    if np.isfinite(cause.expected):
        details.append(
            f"{'limit' if cause.is_limit else 'expected'} {_format_expected(cause)}{unit}"
        )
    return " ".join(filter(None, (cause.signal, cause.part, ", ".join(details))))


def _format_expected(cause: Cause) -> str:
    """Formats `cause.expected` with enough digits to distinguish it from `cause.actual`."""
    difference = abs(cause.actual - cause.expected)
    if cause.note or not difference > 0 or not cause.expected:
        return f"{cause.expected:.6g}"
    digit_count = np.clip(np.ceil(np.log10(abs(cause.expected) / difference)) + 2, 3, 9)
    return f"{float(f'{cause.expected:.{digit_count:.0f}g}'):.9g}"


@dataclass(frozen=True, slots=True)
class AssetEvent:
    group: str
    asset: str

    @property
    def name(self) -> str:
        return str(AssetId(self.group, self.asset))


@dataclass(frozen=True, slots=True)
class AlarmEvent(AssetEvent):
    """An alarm was raised, escalated or, if it has an end, cleared."""

    alarm: Alarm
    is_shelved: bool
    escalated_at: float | None = None


@dataclass(frozen=True, slots=True)
class Notice(AssetEvent):
    """A log message, such as a state change, an excluded signal or an expired asset."""

    text: str
    is_warning: bool = False


@dataclass(frozen=True, slots=True)
class FitEvent(AssetEvent):
    result: Literal["ok", "refused", "failed"]
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Scores:
    """Results per reading, also while learning. Each asset's rows are contiguous and in order."""

    names: Sequence[str]
    """The distinct assets, as GROUP/ASSET."""
    signals: Sequence[tuple[str, ...]]
    """Per name, its signals: the columns of `values` and `expected`."""
    asset: Ints
    """Per row, an index into `names`."""
    tag: Ints
    """Per row, `Readings.tag`, or -1."""
    time: Floats
    state: NDArray[np.int8]
    """An index into STATES."""
    score: Floats
    """NaN for an unscored reading, like `severity`."""
    severity: Floats
    kinds: NDArray[np.uint8]
    """Bit i is set while an alarm of KINDS[i] is active."""
    raised: NDArray[np.uint8]
    """Bit i is set if an alarm of KINDS[i] was raised or escalated at this reading."""
    top_signal: Ints
    """The column of the active alarm's top signal, or -1."""
    values: Floats
    expected: Floats
    """Each signal's predicted value, in its unit. NaN where the model has no prediction."""
    spread: Floats
    """One standard deviation of healthy values around `expected`."""


class SummarizedRows(NamedTuple):
    """Tagged rows that went into cycles, and so have no scores of their own."""

    name: str
    time: Floats
    tag: Ints


class CycleView(NamedTuple):
    """One signal over one cycle, on the profile's time axis, with its healthy band."""

    signal: str
    unit: str
    seconds: list[float]
    values: list[float]
    low: list[float]
    high: list[float]


class AssetStatus(NamedTuple):
    """The summary for a scrape or an asset list. Cheap enough to create for 5,000 assets."""

    group: str
    asset: str
    labels: Mapping[str, str]
    state: State
    reason: str
    """A human-readable explanation of `state`."""
    mode: str | None
    progress: float
    learning_left: float | None
    """Seconds of running still needed, where known."""
    score: float | None
    severity: float | None
    severity_max: float | None
    alarms: tuple[Alarm, ...]
    """The active alarms, with up-to-date causes."""
    alarms_total: tuple[int, ...]
    """In the order of KINDS, like `escalations_total`."""
    escalations_total: tuple[int, ...]
    shelved_until: float | None
    scored_total: int
    flagged_total: int
    last_reading: float | None
    last_fit: float | None
    support_vectors: int | None
    caveat: str = ""
    """What limits the state, such as a configured signal that never came. `reason` ends with it."""

    @property
    def name(self) -> str:
        return str(AssetId(self.group, self.asset))


@dataclass(frozen=True, slots=True)
class SignalDetail:
    """One signal of an asset. Unavailable values are NaN."""

    signal: str
    unit: str
    actual: float
    text: str | None
    """A categorical signal's value."""
    expected: float
    spread: float
    typical: float
    """The baseline's median, used to compare the assets of a group."""
    left_out: str | None
    """Why it is not watched: `counter`, `clock`, `identifier`..."""
    age: float = float("nan")
    """Seconds since the signal's last sample."""


@dataclass(frozen=True, slots=True)
class AssetDetail:
    status: AssetStatus
    signals: tuple[SignalDetail, ...]
    history: tuple[Alarm, ...]
    """The latest cleared alarms, oldest first."""
    regimes: int
    baseline_readings: int
    cycle: str = ""
    """How its readings are cut into machine cycles, in words, if they are."""
    cycle_views: tuple[CycleView, ...] = ()
    """Of the latest cycle."""
