"""A field recording through mosquitto and the daemon, compared with `replay`.

`replay` installs each model at the reading that makes its fit due. The daemon fits in another
process and scores with the old model meanwhile. So the publisher pauses at each reading at which
`replay` fitted, until the daemon's `ocsvm_fits_total` has reached the same count.
"""

from bisect import bisect_right
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import numpy as np

from bench import servers
from bench.traffic import (
    EVENTS_TOPIC,
    connect_client,
    scrape_metrics,
    subscribe_to_events,
    sum_metric,
)
from ocsvm_monitor.engine.pipeline import dispatcher
from ocsvm_monitor.engine.training.job import run_fit
from ocsvm_monitor.history.options import FileOptions
from ocsvm_monitor.replay.readings import open_source
from ocsvm_monitor.replay.run import ReplayRun, replay_source
from ocsvm_monitor.replay.settings import build_replay_settings

MAX_BATCH_ROWS = 900  # below the 1,000 messages that mosquitto queues for a client
# A pause for a fit is long compared with the intervals within a batch, and must not look stale.
GROUP = {"topic": "field/{asset}", "time": "time", "stale_after": "1h"}


class Event(NamedTuple):
    time: float
    kind: str
    type: str
    """`raised`, `escalated` or `cleared`."""


class Comparison(NamedTuple):
    expected: list[Event]
    actual: list[Event]
    fit_count: int


def run_replay(recording):
    """The sorted events of a replay on default settings, and the row count at each of its fits."""
    settings = build_replay_settings(None, None, None, frozen=False)
    run, fit_rows = ReplayRun(settings), []

    def record_fit(request):
        run.collect_output()
        fit_rows.append(sum(asset.reading_count for asset in run.outcome.assets.values()))
        return run_fit(request)

    with (
        recording.write_temporary_csv() as path,
        open_source(path, settings, FileOptions()) as source,
        patch.object(dispatcher, "run_fit", record_fit),
    ):
        (asset,) = replay_source(source, run).assets.values()
    events = [Event(alarm.start, alarm.kind, "raised") for alarm in asset.alarms]
    events += [Event(time, alarm.kind, "escalated") for time, alarm in asset.escalations]
    events += [Event(a.end, a.kind, "cleared") for a in asset.alarms if a.end is not None]
    return sorted(events), fit_rows


def encode_messages(recording):
    """One JSON object per row. A missing value is null."""
    times = np.datetime_as_string(recording.time, timezone="UTC").tolist()
    for time, row in zip(times, recording.values.tolist(), strict=True):
        fields = {"time": time} | dict(zip(recording.signals, row, strict=True))
        yield "field/asset", msgspec.json.encode(fields)


def wait_for_progress(monitor, message_count, fit_count):
    def is_complete():
        metrics = scrape_metrics(monitor.url)
        return (
            sum_metric(metrics, "ocsvm_messages_received_total") >= message_count
            and sum_metric(metrics, "ocsvm_fits_total") >= fit_count
        )

    monitor.wait_until(is_complete)


def count_events(monitor):
    """The event count that the metrics imply: two per cleared alarm, one per active alarm."""
    metrics = scrape_metrics(monitor.url)
    raised, escalated, active = (
        sum_metric(metrics, f"{name}{{")
        for name in ("ocsvm_alarms_total", "ocsvm_alarm_escalations_total", "ocsvm_alarm_active")
    )
    return 2 * raised + escalated - active


def run_daemon(recording, fit_rows, directory):
    """The sorted events that the daemon publishes."""
    messages, mqtt = list(encode_messages(recording)), {"events_topic": EVENTS_TOPIC}
    payloads = []
    pauses = sorted({*fit_rows, *range(0, len(messages), MAX_BATCH_ROWS), len(messages)})
    with (
        servers.run_mosquitto(directory) as broker,
        subscribe_to_events(broker, payloads.append, qos=1),
        connect_client(broker) as publisher,
        servers.run_monitor(
            servers.write_config(directory, broker.url, {"g": GROUP}, mqtt=mqtt)
        ) as monitor,
    ):
        monitor.wait_until(monitor.is_ready)
        for start, end in pairwise(pauses):
            for topic, payload in messages[start:end]:
                publisher.publish(topic, payload, qos=1)
            wait_for_progress(monitor, end, bisect_right(fit_rows, end))
        monitor.wait_until(lambda: len(payloads) >= count_events(monitor))
    return sorted(
        Event(
            datetime.fromisoformat(payload["time"]).timestamp(), payload["kind"], payload["event"]
        )
        for payload in payloads
    )


def compare_with_daemon(recording, directory):
    expected, fit_rows = run_replay(recording)
    return Comparison(expected, run_daemon(recording, fit_rows, directory), len(fit_rows))
