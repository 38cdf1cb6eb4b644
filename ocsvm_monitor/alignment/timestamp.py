"""The time that callers pass in, since alignment and the engine read no clock."""

from typing import NamedTuple


class Timestamp(NamedTuple):
    """The current time in seconds. `wall` can jump on a host with no battery-backed clock."""

    wall: float
    monotonic: float
