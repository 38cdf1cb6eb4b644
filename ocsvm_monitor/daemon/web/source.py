"""The interface from HTTP threads to the daemon. Values are immutable; times are epoch seconds.

The fields of Subscription, DropSummary, OperationOutcome and DamagedFile are JSON API keys.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ocsvm_monitor.daemon.web.timeline import Timeline
from ocsvm_monitor.engine.views import AssetDetail, AssetStatus

FIT_RESULTS = ("ok", "refused", "failed")
FIT_BUCKET_SECONDS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
"""The upper bounds of the fit duration histogram's buckets."""


class UnavailableError(Exception):
    """The main loop did not respond in time. The client gets a 503 instead of stale data."""


@dataclass(frozen=True, slots=True)
class ConnectionStatus:
    broker: str = ""
    """The broker URL, without user name or password."""
    is_connected: bool = False
    is_subscribed: bool = False
    """The broker has granted every filter."""
    since: float | None = None
    """When `is_connected` last changed."""
    problem: str = ""
    """Why it is not connected or subscribed, with the likely fix. Never contains a secret."""
    failures: Mapping[str, int] = field(default_factory=dict)
    """Failed attempts and lost connections by a short cause, such as `refused` or `tls`."""


@dataclass(frozen=True, slots=True)
class Subscription:
    filter: str
    groups: tuple[str, ...]
    delivered: bool = False
    """Whether any message has matched the filter since start-up."""
    refused: bool = False


@dataclass(frozen=True, slots=True)
class DropSummary:
    """All drops of one group and reason since the start, with the latest example, if any.

    Messages shed under overload are drops with the reason `overload`.
    """

    group: str
    """Empty if the topic belongs to no group."""
    reason: str
    count: int
    topic: str = ""
    detail: str = ""
    time: float | None = None


@dataclass(frozen=True, slots=True)
class FitStatistics:
    results: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """Counts by group and `FitEvent.result`."""
    bucket_counts: Sequence[int] = (0,) * (len(FIT_BUCKET_SECONDS) + 1)
    """Cumulative counts for each bound in FIT_BUCKET_SECONDS, followed by the total count."""
    total_seconds: float = 0.0
    """The sum of all durations."""
    last_problem: str = ""
    """The latest failed fit's asset and reason."""

    def add_duration(self, duration_seconds: float) -> FitStatistics:
        """Returns a copy that includes one more fit duration."""
        in_bucket = [*(duration_seconds <= bound for bound in FIT_BUCKET_SECONDS), True]
        bucket_counts = tuple(
            count + increment
            for count, increment in zip(self.bucket_counts, in_bucket, strict=True)
        )
        return FitStatistics(
            self.results, bucket_counts, self.total_seconds + duration_seconds, self.last_problem
        )


@dataclass(frozen=True, slots=True)
class OperationOutcome:
    """The result of the latest save or reload. The default, before the first, is a success."""

    time: float | None = None
    problem: str = ""
    """Empty on success."""


@dataclass(frozen=True, slots=True)
class DamagedFile:
    """A state file that could not be read at start-up."""

    file: str
    problem: str
    """The error, and the fallback that the daemon used."""


@dataclass(frozen=True, slots=True)
class DaemonStatus:
    started: float
    groups: tuple[str, ...] = ()
    """The groups of the running config. Their counters are initialised to 0."""
    connection: ConnectionStatus = ConnectionStatus()
    subscriptions: tuple[Subscription, ...] = ()
    received: Mapping[str, int] = field(default_factory=dict)
    """Message counts by group."""
    dropped: tuple[DropSummary, ...] = ()
    fits: FitStatistics = FitStatistics()
    save: OperationOutcome = OperationOutcome()
    damaged: tuple[DamagedFile, ...] = ()
    reload: OperationOutcome = OperationOutcome()
    external_url: str | None = None
    """`http.external_url` of the running config."""
    events_dropped: int = 0
    """Alarm events discarded because the publish queue was full."""


class StatusSource(Protocol):
    """Called concurrently from HTTP threads. All but `is_healthy` may raise UnavailableError."""

    @property
    def timeline(self) -> Timeline:
        """The timeline that the main loop updates. It is thread-safe."""

    def is_healthy(self) -> bool:
        """Whether the main loop has completed an iteration recently. Must not block on it."""

    def get_status(self) -> DaemonStatus: ...

    def get_assets(self) -> Sequence[AssetStatus]:
        """Returns the current status of every asset."""

    def get_details(self, names: Sequence[str]) -> Sequence[AssetDetail]:
        """Returns the details of at most a few dozen assets, in order. Skips unknown names."""
