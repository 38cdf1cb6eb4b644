"""The alarm state and the alarm history of an asset."""

import msgspec

from ocsvm_monitor.engine.alarms.latch import CusumLatch
from ocsvm_monitor.engine.views import KINDS, Alarm, Cause, Kind
from ocsvm_monitor.numerics.segments import Array


class Deviation(msgspec.Struct):
    """One signal's contribution to the anomaly. The alarm is active while any exists."""

    column: int
    mode: str | None
    """Only that mode's readings can end it."""
    onset: float
    """Seconds of running, in that mode."""
    cause: Cause
    sensitivity: float
    """At the onset, so that a later change of `margin` does not end it."""
    needs_running: bool
    """It began while the machine ran, so readings at rest cannot end it."""
    is_self_produced: bool = False
    """It is within the signal's random-walk variation, so it is being learned."""
    peaks: dict[str, Array] = {}
    """Per chart, the maxima of the statistic and of its negative, in the signal's unit."""
    limits: dict[str, Array] = {}
    """Per chart, the high and low limits at the onset, in the signal's unit."""


class AlarmState(msgspec.Struct):
    active: dict[Kind, Alarm] = {}
    latches: dict[Kind, CusumLatch] = msgspec.field(
        default_factory=lambda: {kind: CusumLatch() for kind in KINDS}
    )
    deviations: list[Deviation] = []
    change_time: float = 0.0
    """Seconds of running at the latest change of the anomaly."""
    suspects: dict[Kind, tuple[Cause, ...]] = {}
    """The signals last seen with a limit violation or a sensor fault."""
    announced: dict[Kind, dict[str, float]] = {}
    """Per active alarm other than the anomaly: the signals it has reported, and their offsets."""
    drift_mode: str | None = None


class AlarmHistory(msgspec.Struct):
    """Not affected by a rollback. Counts are in the order of KINDS."""

    totals: list[int] = msgspec.field(default_factory=lambda: [0] * len(KINDS))
    escalations: list[int] = msgspec.field(default_factory=lambda: [0] * len(KINDS))
    cleared: list[Alarm] = []
    named_faults: list[float] = []
    """The start times of the anomalies that an operator has named."""
    was_ever_fitted: bool = False
