"""Filters temporary jumps out of the host's wall clock, by comparison with the monotonic clock."""

import math

import numpy as np
from msgspec.structs import replace

from ocsvm_monitor.alignment.device_clock import MAX_CLOCK_SKEW_SECONDS, MIN_TIMESTAMP_SECONDS
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.ingest.samples import Samples

# Assigned times never decrease, so a jump is accepted only after it has persisted this long.
JUMP_CONFIRMATION_SECONDS = 600.0


class HostClock:
    def __init__(self) -> None:
        # The trusted value of `wall - monotonic`.
        self._offset = -math.inf
        # The latest unconfirmed jump. Kept after it ends, since its rows may still be queued.
        self._jump_seconds = 0.0
        self._confirmation_time = math.inf

    def update(self, now: Timestamp) -> None:
        trusted_time = now.monotonic + self._offset
        jump_seconds = now.wall - trusted_time
        if trusted_time >= MIN_TIMESTAMP_SECONDS and abs(jump_seconds) > MAX_CLOCK_SKEW_SECONDS:
            if (
                self._confirmation_time == math.inf
                or abs(jump_seconds - self._jump_seconds) > MAX_CLOCK_SKEW_SECONDS
            ):
                self._confirmation_time = now.monotonic + JUMP_CONFIRMATION_SECONDS
            self._jump_seconds = jump_seconds
            if now.monotonic < self._confirmation_time:
                return
            self._jump_seconds = 0.0
        elif self._confirmation_time == math.inf:
            self._jump_seconds = 0.0
        self._offset, self._confirmation_time = now.wall - now.monotonic, math.inf

    def correct_timestamp(self, now: Timestamp) -> Timestamp:
        if self._confirmation_time == math.inf:
            return now
        return Timestamp(now.monotonic + self._offset, now.monotonic)

    def correct_arrival_times(self, samples: Samples, now: Timestamp) -> Samples:
        if not self._jump_seconds:
            return samples
        error_seconds = samples.arrival - (now.monotonic + self._offset)
        is_jumped = np.abs(error_seconds - self._jump_seconds) < np.abs(error_seconds)
        return replace(samples, arrival=samples.arrival - is_jumped * self._jump_seconds)
