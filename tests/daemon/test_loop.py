"""The main loop under overload, and with internal errors."""

import json
import sys
import time
from contextlib import contextmanager

from bench import servers
from tests.daemon.harness import DaemonHarness

# Simulates a slow host: a message takes one millisecond, and the limits are scaled to match.
SLOW_DAEMON_SCRIPT = """
import time
from ocsvm_monitor.daemon import backlog, snapshots
from ocsvm_monitor.daemon.service import MonitorService
from ocsvm_monitor.cli.main import main

score_messages, is_failing = MonitorService.score_messages, False

def score_slowly(self, messages, now):
    global is_failing
    time.sleep(len(messages) / 1000)
    payloads = [message[1] for message in messages]
    is_failing |= b"fail permanently" in payloads
    if is_failing or b"fail once" in payloads:
        raise ZeroDivisionError
    score_messages(self, messages, now)

MonitorService.score_messages = score_slowly
backlog.MAX_BACKLOG_BYTES, backlog.MIN_BATCH_BYTES = 300_000, 20_000
snapshots.HEARTBEAT_TIMEOUT_SECONDS = 3.0
main()
"""


@contextmanager
def create_slow_daemon(directory):
    with (
        servers.run_mosquitto(directory, "max_queued_messages 100000") as broker,
        DaemonHarness(directory, broker).run_daemon() as harness,
    ):
        harness.monitor.stop()
        harness.monitor.command[:3] = [sys.executable, "-c", SLOW_DAEMON_SCRIPT]
        yield harness


def test_a_flood_is_shed_and_counted_and_the_other_assets_lose_nothing(tmp_path):
    with create_slow_daemon(tmp_path) as harness:
        harness.start()
        harness.learn_baseline("quiet")
        time.sleep(1.5)  # until then, a flood is treated as the broker's offline queue
        harness.send_readings("quiet", 1)
        scored_count = harness.get_value("ocsvm_readings_scored_total", "quiet")
        mixed = []
        for _ in range(200):
            mixed += [
                *harness.generate_messages("flood", 60),
                *harness.generate_messages("quiet", 1),
            ]
        harness.broker.publish(mixed)
        harness.wait_until(lambda: harness.get_received_count() == len(harness.history))
        assert (
            harness.get_value("ocsvm_messages_dropped_total", group="pumps", reason="overload") > 0
        )
        harness.wait_until(
            lambda: harness.get_value("ocsvm_readings_scored_total", "quiet") == scored_count + 200
        )
        assert "plant/flood/telemetry" in json.dumps(harness.monitor.get("/api/v1/status")[1])


def test_messages_queued_by_the_broker_during_a_restart_are_not_shed(tmp_path):
    with create_slow_daemon(tmp_path) as harness:
        harness.broker.publish(harness.generate_messages("p1", 5000))
        harness.start()
        harness.wait_until(lambda: harness.get_received_count() == 5000)
        assert harness.get_value("ocsvm_messages_dropped_total") == 0


def test_an_internal_error_loses_one_batch_and_a_persistent_one_fails_the_health_check(tmp_path):
    with create_slow_daemon(tmp_path) as harness:
        harness.start()
        harness.broker.publish([("plant/p1/telemetry", b"fail once")])
        harness.wait_until(
            lambda: harness.get_value("ocsvm_messages_dropped_total", reason="internal_error") == 1
        )
        harness.send_readings("p1", 5)
        harness.broker.publish([("plant/p1/telemetry", b"fail permanently")])
        harness.wait_until(lambda: harness.monitor.get("/-/healthy")[0] == 503)
        assert harness.monitor.get("/metrics")[0] == 503
        assert harness.monitor.read_log().count("Traceback") == 1
