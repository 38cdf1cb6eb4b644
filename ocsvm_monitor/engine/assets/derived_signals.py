"""The settings of signals that are computed from another: a cycle's or a window's statistics."""

from functools import lru_cache

from ocsvm_monitor.alignment.cycles.features import (
    DURATION,
    MIN_DURATION_CHANGE_STEPS,
    RUNNING,
    CycleModel,
)
from ocsvm_monitor.config.settings import Signal

_CONTEXT = Signal(role="context")


def get_cycle_signal_settings(cycle: CycleModel, signal: str, source: Signal) -> Signal:
    """`source` has the settings of the signal that `signal` is computed from, or its own."""
    if signal == RUNNING or (signal == cycle.boundary.signal and cycle.boundary.level is None):
        return _CONTEXT
    if signal == DURATION:
        step = cycle.profile.step if cycle.profile else 0.0
        min_change = max(source.min_change, MIN_DURATION_CHANGE_STEPS * step)
        return source.model_copy(update={"unit": "s", "min_change": min_change})
    if feature := cycle.features.get(signal):
        return derive_settings(source, feature.statistic, feature.min_change)
    return source


@lru_cache(maxsize=4096)
def derive_settings(source: Signal, statistic: str, min_change: float = 0.0) -> Signal:
    """A limit applies to each statistic that can pass it only if a raw value has."""
    has_limits = statistic not in ("std", "phase")
    return Signal(
        unit=source.unit,
        role=source.role,
        min_change=max(source.min_change, min_change),
        low=source.low if has_limits else None,
        high=source.high if has_limits else None,
    )
