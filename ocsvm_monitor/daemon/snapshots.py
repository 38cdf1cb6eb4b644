"""Snapshots of the daemon's state for the HTTP threads, each taken on the main thread."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ocsvm_monitor.daemon.loop import MainLoop
from ocsvm_monitor.daemon.web.source import DaemonStatus, DamagedFile, UnavailableError
from ocsvm_monitor.daemon.web.timeline import Timeline
from ocsvm_monitor.engine.views import AssetDetail, AssetStatus

SNAPSHOT_TIMEOUT_SECONDS = 8.0  # within Prometheus' default scrape timeout
HEARTBEAT_TIMEOUT_SECONDS = 10.0


class DaemonStatusSource:
    def __init__(self, loop: MainLoop) -> None:
        self._loop = loop
        self._start_time = time.time()

    @property
    def timeline(self) -> Timeline:
        return self._loop.service.timeline

    def is_healthy(self) -> bool:
        return time.monotonic() - self._loop.heartbeat_time < HEARTBEAT_TIMEOUT_SECONDS

    def get_status(self) -> DaemonStatus:
        return self._call_on_main_thread(self._create_status)

    def get_assets(self) -> Sequence[AssetStatus]:
        service = self._loop.service
        return self._call_on_main_thread(
            lambda: list(
                map(
                    service.annotate_status,
                    service.engine.get_statuses(self._loop.get_timestamp()),
                )
            )
        )

    def get_details(self, names: Sequence[str]) -> Sequence[AssetDetail]:
        return self._call_on_main_thread(lambda: self._create_details(names))

    def _call_on_main_thread[Result](self, function: Callable[[], Result]) -> Result:
        if not self.is_healthy():  # a loop that cannot score would return stale values
            raise UnavailableError
        try:
            return self._loop.executor.call_and_wait(function, SNAPSHOT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise UnavailableError from None

    def _create_details(self, names: Sequence[str]) -> list[AssetDetail]:
        details, service = [], self._loop.service
        for name in names:
            with suppress(KeyError):
                details.append(
                    service.annotate_detail(
                        service.engine.get_detail(name, self._loop.get_timestamp())
                    )
                )
        service.dispatch_output()  # the query scored pending readings, which the chart must include
        return details

    def _create_status(self) -> DaemonStatus:
        loop, counters = self._loop, self._loop.service.counters
        return DaemonStatus(
            started=self._start_time,
            groups=tuple(loop.settings.groups),
            connection=loop.broker_session.get_connection_status(),
            subscriptions=loop.broker_session.get_subscriptions(counters.delivered_filters),
            received=dict(counters.received_counts),
            dropped=counters.get_drops(loop.settings.groups),
            fits=counters.fits,
            save=loop.service.writer.outcome,
            damaged=tuple(DamagedFile(file, text) for file, text in loop.database.problems.items()),
            reload=loop.reload_outcome,
            external_url=loop.settings.http.external_url,
            events_dropped=loop.broker_session.connection.publish_queue.discarded_count,
        )
