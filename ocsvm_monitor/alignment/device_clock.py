"""Converts device timestamps, which may be absent or wrong, to reliable times."""

import math

import msgspec

# A clock that shows a time before 1980 was never set.
MIN_TIMESTAMP_SECONDS = 315_532_800.0
# A larger timestamp is invalid, and too large for precise arithmetic.
MAX_TIMESTAMP_SECONDS = 1e11
# How far a correct device clock may be ahead of the host clock.
MAX_CLOCK_SKEW_SECONDS = 60.0
# A longer step counts as a jump, until such steps prove to be the asset's sampling period.
MIN_JUMP_SECONDS = 10.0
MAX_FIRST_STEP_SECONDS = 3600.0
# A clock whose timestamp is constant for longer is frozen. One-minute resolution stays below this.
FROZEN_CLOCK_SECONDS = 120.0
# Time that is ahead by at most this is slewed: it runs at half speed until it is correct.
MAX_SLEW_SECONDS = 2 * 3600.0
# Consecutive old timestamps that confirm a backward clock step, if they arrive in real time.
MIN_REAL_TIME_SAMPLES = 3
# The same for a burst. A burst at most MAX_REDELIVERED_SAMPLES old is a redelivery by the broker.
MIN_BURST_SAMPLES = 50
MAX_REDELIVERED_SAMPLES = 200
# The tolerance when a timestamp or a step is compared with arrival times.
ARRIVAL_TOLERANCE_SECONDS = MIN_JUMP_SECONDS / 2
# Outages that are kept to recognize backfill, and the age above which a burst is a recording.
MAX_OUTAGE_COUNT = 4
MAX_BACKFILL_AGE_SECONDS = 30 * 86400.0
# A millisecond counter that is parsed as seconds runs at this rate. A recording that is published
# at the same rate has shorter steps.
MILLISECOND_RATE = 1000.0
MIN_MILLISECOND_STEP = 50.0


def is_plausible(timestamp: float, arrival_time: float) -> bool:
    """Every timestamp is plausible if the host clock was never set."""
    return (
        arrival_time < MIN_TIMESTAMP_SECONDS
        or MIN_TIMESTAMP_SECONDS <= timestamp <= arrival_time + MAX_CLOCK_SKEW_SECONDS
    )


class Timeline(msgspec.Struct, array_like=True, gc=False):
    """A continuous run of timestamps, each of which maps to the time `timestamp + offset`."""

    timestamp: float
    """The newest timestamp. It was first received at `arrival_time`."""
    arrival_time: float
    offset: float
    max_step_seconds: float = 0.0
    """A longer step is a jump. 0 before the first step."""
    jump_from: float = 0.0
    jump_to: float = 0.0
    outages: list[tuple[float, float]] = []
    """The start and end timestamps of the latest jumps that arrival times confirmed."""

    def is_backfill(self, timestamp: float) -> bool:
        return timestamp < self.timestamp and any(
            start < timestamp < end - ARRIVAL_TOLERANCE_SECONDS for start, end in self.outages
        )

    def may_be_backfill(self, timestamp: float) -> bool:
        """Whether the clock has run in real time, so that a burst at `timestamp` is stored data."""
        is_current = abs(self.timestamp - self.arrival_time) <= MAX_CLOCK_SKEW_SECONDS
        is_recent = self.timestamp - timestamp <= MAX_BACKFILL_AGE_SECONDS
        return is_recent and (is_current or bool(self.outages))

    def is_continued_by(self, timestamp: float, arrival_time: float) -> bool:
        elapsed_seconds = max(arrival_time - self.arrival_time, 0.0)
        return (
            abs(timestamp - self.timestamp)
            <= (self.max_step_seconds or MAX_FIRST_STEP_SECONDS) + elapsed_seconds
        )

    def advance(self, timestamp: float, arrival_time: float) -> None:
        step_seconds = timestamp - self.timestamp
        if not self.max_step_seconds:
            self.max_step_seconds = max(
                MIN_JUMP_SECONDS,
                3 * step_seconds if step_seconds <= MAX_FIRST_STEP_SECONDS else 0.0,
            )
        if step_seconds > self.max_step_seconds:
            if self.timestamp - self.jump_to < self.max_step_seconds:
                self.max_step_seconds = 3 * min(step_seconds, self.jump_to - self.jump_from)
            self.jump_from, self.jump_to = self.timestamp, timestamp
            if (
                step_seconds - (arrival_time - self.arrival_time) <= ARRIVAL_TOLERANCE_SECONDS
                or -MAX_CLOCK_SKEW_SECONDS <= timestamp - arrival_time <= ARRIVAL_TOLERANCE_SECONDS
            ):
                self.outages = [*self.outages[1 - MAX_OUTAGE_COUNT :], (self.timestamp, timestamp)]
        self.timestamp, self.arrival_time = timestamp, arrival_time


class DeviceClock(msgspec.Struct, array_like=True, gc=False):
    """One asset's time. Wrong timestamps keep their spacing and are offset to the current time."""

    time: float = -math.inf
    """The latest time assigned, to a sample that was received at `arrival_time`."""
    arrival_time: float = -math.inf
    trusted_timeline: Timeline | None = None
    implausible_timeline: Timeline | None = None
    """Timestamps from 1970 or the future. Kept separate so that valid ones never count as late."""
    is_implausible: bool = False
    has_wrong_rate: bool = False
    """Timestamps do not count seconds, and are ignored until one matches its arrival time."""
    rate_origin: tuple[float, float] | None = None
    """The timestamp and arrival time from which the rate is measured."""

    @property
    def timeline(self) -> Timeline | None:
        return self.implausible_timeline if self.is_implausible else self.trusted_timeline

    def check_rate(self, timestamp: float, arrival_time: float) -> bool:
        """Update `has_wrong_rate`. True if `timestamp` is usable."""
        timeline = self.timeline
        if abs(timestamp - arrival_time) <= MAX_CLOCK_SKEW_SECONDS:
            self.has_wrong_rate, self.rate_origin = False, None
        elif self.rate_origin is None or timestamp < self.rate_origin[0]:
            self.rate_origin = timestamp, arrival_time
        elif timeline and timestamp > timeline.timestamp and arrival_time >= MIN_TIMESTAMP_SECONDS:
            span_seconds = timestamp - self.rate_origin[0]
            elapsed_seconds = arrival_time - self.rate_origin[1]
            step_seconds = timestamp - timeline.timestamp
            if timestamp < MIN_TIMESTAMP_SECONDS:
                shorter, longer = sorted((span_seconds, elapsed_seconds))
                self.has_wrong_rate = longer > 2 * shorter + MAX_CLOCK_SKEW_SECONDS
            elif step_seconds >= MIN_MILLISECOND_STEP:
                # An epoch time may be a recording at any speed, so only this rate is rejected.
                step_elapsed_seconds = arrival_time - timeline.arrival_time
                self.has_wrong_rate = (
                    elapsed_seconds >= ARRIVAL_TOLERANCE_SECONDS
                    and math.isclose(span_seconds, MILLISECOND_RATE * elapsed_seconds, rel_tol=0.02)
                    and math.isclose(
                        step_seconds, MILLISECOND_RATE * step_elapsed_seconds, rel_tol=0.25
                    )
                )
            if self.has_wrong_rate:
                self.trusted_timeline = self.implausible_timeline = None
        return not self.has_wrong_rate

    def select_timeline(self, timestamp: float, arrival_time: float) -> bool:
        """Switch to the timeline of `timestamp`. True if earlier timestamps are not comparable."""
        was_implausible, trusted = self.is_implausible, self.trusted_timeline
        self.is_implausible = not (
            is_plausible(timestamp, arrival_time)
            or (trusted and trusted.is_continued_by(timestamp, arrival_time))
        )
        if self.is_implausible:
            timeline = self.implausible_timeline
            if timeline is None or not timeline.is_continued_by(timestamp, arrival_time):
                offset = self._estimate_time(arrival_time) - timestamp
                self.implausible_timeline = Timeline(timestamp, arrival_time, offset)
                return True
        elif trusted is None:
            self.trusted_timeline = Timeline(
                timestamp, arrival_time, self._compute_offset(timestamp)
            )
        return self.is_implausible != was_implausible

    def assign_time(self, timestamp: float, arrival_time: float) -> float:
        """The time of a sample. `timestamp` is NaN or was just passed to `select_timeline`."""
        timeline = self.timeline
        if timestamp != timestamp or timeline is None:
            time = self._estimate_time(arrival_time)
        elif (
            timestamp == timeline.timestamp
            and arrival_time - timeline.arrival_time > FROZEN_CLOCK_SECONDS
        ):
            time = timestamp + timeline.offset + arrival_time - timeline.arrival_time
        else:
            if timestamp > timeline.timestamp:
                if timeline.offset and not self.is_implausible:
                    self._slew(timeline, timestamp, arrival_time)
                timeline.advance(timestamp, arrival_time)
            time = timestamp + timeline.offset
        if time >= self.time:
            self.time, self.arrival_time = time, arrival_time
        return time

    def is_return_from_jump(self, timestamp: float) -> bool:
        """Whether `timestamp` continues from before the last jump, which was then an outlier."""
        timeline = self.timeline
        if timeline is None:
            return False
        if not timeline.max_step_seconds:
            is_far_back = timeline.timestamp - timestamp > MAX_FIRST_STEP_SECONDS
            return is_far_back and not timeline.may_be_backfill(timestamp)
        step_seconds = timestamp - timeline.jump_from
        return (
            timeline.timestamp == timeline.jump_to
            and 0 < step_seconds <= timeline.max_step_seconds < timeline.timestamp - timestamp
        )

    def step_back(self, timestamp: float, arrival_time: float) -> None:
        timeline = self.timeline
        if timeline is not None:
            timeline.offset = self._estimate_time(arrival_time) - timestamp
            timeline.timestamp, timeline.arrival_time = timestamp, arrival_time
            timeline.jump_from = timeline.jump_to = 0.0
            timeline.outages = []

    def _estimate_time(self, arrival_time: float) -> float:
        """The time, estimated from `arrival_time` alone."""
        elapsed_seconds = max(arrival_time - self.arrival_time, 0.0)
        if self.trusted_timeline is not None and self.time > -math.inf:
            return self.time + elapsed_seconds
        if arrival_time >= self.time:
            return arrival_time
        # The host clock was set back, but assigned times must not decrease.
        return self.time + (
            elapsed_seconds / 2 if self.time - arrival_time <= MAX_SLEW_SECONDS else elapsed_seconds
        )

    def _compute_offset(self, timestamp: float) -> float:
        """A lag of up to MIN_JUMP_SECONDS is latency: readings share a time until it passes."""
        lag_seconds = self.time - timestamp
        return lag_seconds if lag_seconds > MIN_JUMP_SECONDS else 0.0

    def _slew(self, timeline: Timeline, timestamp: float, arrival_time: float) -> None:
        """Gradually remove an offset that is no longer needed, keeping time monotonic."""
        step_seconds = timestamp - timeline.timestamp
        lead_seconds = timestamp + timeline.offset - arrival_time
        if not timeline.is_continued_by(timestamp, arrival_time):
            timeline.offset = self._compute_offset(timestamp)
        elif (
            0 < lead_seconds <= MAX_SLEW_SECONDS
            and arrival_time - timeline.arrival_time >= step_seconds / 2
        ):
            timeline.offset -= min(step_seconds / 2, lead_seconds, timeline.offset)


class BackwardStepCandidate:
    """A run of old timestamps on one signal: late samples, or a clock that was set back."""

    __slots__ = (
        "arrival_time",
        "column",
        "first_timestamp",
        "has_other_signal_advanced",
        "last_timestamp",
        "sample_count",
    )

    def __init__(self, column: int, timestamp: float, arrival_time: float) -> None:
        self.column = column
        self.first_timestamp = self.last_timestamp = timestamp
        self.arrival_time = arrival_time
        self.sample_count = 1
        self.has_other_signal_advanced = False

    def confirm_step(
        self, timestamp: float, arrival_time: float, newest_timestamp: float, *, allow_burst: bool
    ) -> bool:
        """Record an old timestamp. True if the run now confirms a backward clock step."""
        if timestamp < self.last_timestamp:
            self.first_timestamp, self.arrival_time, self.sample_count = timestamp, arrival_time, 1
        self.sample_count += timestamp > self.last_timestamp
        self.last_timestamp = timestamp
        if self.sample_count < MIN_REAL_TIME_SAMPLES:
            return False
        span_seconds = timestamp - self.first_timestamp
        if arrival_time - self.arrival_time >= max(span_seconds / 2, 1.0):
            return True
        return (
            allow_burst
            and self.sample_count >= MIN_BURST_SAMPLES
            and newest_timestamp - timestamp
            > MAX_REDELIVERED_SAMPLES * span_seconds / self.sample_count
        )
