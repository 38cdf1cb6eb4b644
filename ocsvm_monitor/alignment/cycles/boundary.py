"""Where one cycle ends and the next begins."""

import math

import msgspec


class Boundary(msgspec.Struct, frozen=True):
    """A cycle begins at each change of `signal` or, with a `level`, at each crossing of it."""

    signal: str
    level: float | None = None
    hysteresis: float = 0.0
    """How far the signal must return past `level` before the next crossing counts."""
    is_falling: bool = False

    def describe(self) -> str:
        if self.level is None:
            return f"when {self.signal} changes"
        direction = "falls below" if self.is_falling else "rises above"
        return f"when {self.signal} {direction} {self.level:.4g}"

    def advance(self, state: float, value: float) -> tuple[float, bool]:
        """The state after `value`, and whether a cycle begins there. The first state is NaN."""
        if math.isnan(value):
            return state, False
        if self.level is None:
            return value, abs(value - state) > 0
        excess = self.level - value if self.is_falling else value - self.level
        if excess > 0:
            return 1.0, state == 0
        return (0.0 if excess <= -self.hysteresis else state), False
