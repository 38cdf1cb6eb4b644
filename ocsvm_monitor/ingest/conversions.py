"""Derived signals: hex process data and counter rates."""

import math
from dataclasses import dataclass

from ocsvm_monitor.config.settings import Signal

# A counter message without a timestamp may have been queued if its interval is shorter or longer
# than the typical one by this factor. Its arrival time is then not its sample time.
_BURST_RATIO = 20.0


def decode_hex(text: object, signal: Signal) -> float:
    """Decodes `signal.bytes` of the hex string `text`. NaN if it is invalid or too short."""
    if not isinstance(text, str):
        return math.nan
    digits = text.strip().lower().removeprefix("0x").replace(" ", "")
    try:
        data = bytes.fromhex("0" * (len(digits) % 2) + digits)
        first_byte, last_byte = signal.bytes or (0, len(data) - 1)
        if not 0 <= last_byte < len(data):
            return math.nan
        integer = int.from_bytes(
            data[first_byte : last_byte + 1], signal.byte_order, signed=signal.signed
        )
        number = (integer >> signal.shift) * signal.scale + signal.offset
    except ValueError, OverflowError:
        return math.nan
    return number if math.isfinite(number) else math.nan


@dataclass(slots=True)
class CounterRate:
    """Converts the values of one counter to its increase per second."""

    last_count: float = math.nan
    last_time: float = math.nan
    typical_interval_seconds: float = 0.0
    last_rate: float = math.nan
    was_queued: bool = False

    def update_rate(self, count: float, time: float, *, has_timestamp: bool = True) -> float:
        """Returns the rate, or NaN for the first count and across a reset or rollover.

        `has_timestamp` is False if `time` is only the arrival time.
        """
        if math.isnan(count):
            return math.nan
        increase, elapsed_seconds = count - self.last_count, time - self.last_time
        if has_timestamp and elapsed_seconds == 0:
            return self.last_rate  # duplicate sample
        self.last_count, self.last_time = count, time
        follows_queued, self.was_queued = self.was_queued, False
        if not has_timestamp and elapsed_seconds >= 0:
            typical_seconds = self.typical_interval_seconds or elapsed_seconds
            self.was_queued = (
                not typical_seconds / _BURST_RATIO
                <= elapsed_seconds
                <= typical_seconds * _BURST_RATIO
            )
            # Rate-limited, so that neither an outage nor the following burst becomes the typical
            # interval.
            self.typical_interval_seconds = min(
                max(elapsed_seconds, 0.999 * typical_seconds), 1.5 * typical_seconds
            )
        is_valid = elapsed_seconds > 0 and increase >= 0 and not (self.was_queued or follows_queued)
        rate = increase / elapsed_seconds if is_valid else math.nan
        self.last_rate = rate if math.isfinite(rate) else math.nan
        return self.last_rate
