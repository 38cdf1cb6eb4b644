"""Alarm events and the online status, as received by a subscriber."""

import json

import pytest

from bench import servers
from ocsvm_monitor.daemon import events
from ocsvm_monitor.engine.views import Alarm, AlarmEvent
from tests.daemon.harness import DaemonHarness, subscribe_to_topic
from tests.daemon.offsets import send_offsets

MQTT_CONFIG = {"events_topic": "plant/{group}/{asset}/alarm", "client_id": "hall-2"}
STATUS_TOPIC = "plant/status/hall-2"


def test_raised_and_cleared_are_published_and_never_consumed(tmp_path, broker):
    with (
        DaemonHarness(
            tmp_path, broker, {"topic": "plant/{asset}/#"}, mqtt=MQTT_CONFIG
        ).run_daemon() as harness,
        subscribe_to_topic(broker, "plant/+/+/alarm") as received,
    ):
        harness.learn_baseline("p1")
        harness.raise_alarm("p1")
        harness.send_readings("p1", 400)
        harness.wait_until(lambda: any(event["event"] == "cleared" for _, event, _ in received))
        harness.send_readings("p1", 1)
        assert harness.get_received_count() == len(harness.history)
        assert harness.get_value("ocsvm_asset_info") == 1
        assert harness.get_value("ocsvm_messages_dropped_total") == 0
    raised, cleared = (event for _, event, _ in received if event["kind"] == "anomaly")
    assert received[0][0] == "plant/pumps/p1/alarm"
    assert (raised["event"], raised["group"], raised["asset"]) == ("raised", "pumps", "p1")
    assert raised["signals"][0]["signal"] == "pressure"
    assert raised["signals"][0]["actual"] == pytest.approx(10, abs=1.5)
    assert raised["signals"][0]["expected"] == pytest.approx(4, abs=1.5)
    assert cleared["start"] == raised["start"] < cleared["time"]


def test_an_escalation_is_reported_everywhere_but_not_as_a_new_alarm(tmp_path, broker):
    with (
        DaemonHarness(tmp_path, broker, mqtt=MQTT_CONFIG).run_daemon() as harness,
        subscribe_to_topic(broker, "plant/+/+/alarm") as received,
    ):
        harness.learn_baseline("p1")
        send_offsets(harness, "p1", pressure=6)
        send_offsets(harness, "p1", pressure=6, temperature=25)
        harness.wait_until(lambda: len(received) == 2)
        harness.run_cli("shelve", "pumps/p1", "1h")
        send_offsets(harness, "p1", pressure=20, temperature=25)
        harness.wait_until(lambda: len(received) == 3)
        assert "anomaly, escalated 2 times: pressure is" in harness.run_cli("status")
        harness.send_readings("p1", 400)
        harness.wait_until(lambda: len(received) == 4)
        assert harness.get_value("ocsvm_alarms_total") == 1
        assert harness.get_value("ocsvm_alarm_escalations_total", kind="anomaly") == 2
        document = json.loads(harness.monitor.get("/api/v1/assets/pumps/p1")[1])
        log = harness.monitor.read_log()
    assert document["escalations_total"] == {"anomaly": 2, "drift": 0, "sensor": 0, "limit": 0}
    assert [alarm["escalations"] for alarm in document["history"]] == [2]
    payloads = [payload for _, payload, _ in received]
    assert [
        (payload["event"], payload["escalations"], payload["shelved"]) for payload in payloads
    ] == [
        ("raised", 0, False),
        ("escalated", 1, False),
        ("escalated", 2, True),
        ("cleared", 2, True),
    ]
    assert len({payload["start"] for payload in payloads}) == 1
    assert [payload["time"] for payload in payloads] == sorted(
        {payload["time"] for payload in payloads}
    )
    assert {cause["signal"] for cause in payloads[1]["signals"]} == {"pressure", "temperature"}
    for text in ("alarm raised", "alarm escalated: ", "alarm escalated (shelved): "):
        assert log.count(text) == 1


def test_the_status_is_retained_and_becomes_offline_after_a_stop_or_a_kill(tmp_path, broker):
    def read_retained_status():
        with subscribe_to_topic(broker, STATUS_TOPIC) as received:
            return next(
                (
                    body
                    for _, body, is_retained in servers.wait_until(lambda: received)
                    if is_retained
                ),
                None,
            )

    with DaemonHarness(tmp_path, broker, mqtt=MQTT_CONFIG).run_daemon() as harness:
        assert read_retained_status() == b"online"
        harness.monitor.stop()
        assert read_retained_status() == b"offline"
        harness.start()
        assert read_retained_status() == b"online"
        harness.monitor.kill()
        servers.wait_until(lambda: read_retained_status() == b"offline")


def test_any_asset_name_gives_a_topic_that_the_broker_accepts(broker):
    names = ["a+b#", "north/P-1", "nul\0 tab\t \x85", "\ufffe\U0001ffff", "{group}", "$SYS"]
    alarm = Alarm("anomaly", 0.0, ())
    topics = [
        events.format_event_topic("{asset}/alarm", AlarmEvent("g", name, alarm, False))
        for name in names
    ]
    with subscribe_to_topic(broker, "#") as received:
        broker.publish([(topic, b"x") for topic in topics])
        servers.wait_until(lambda: len(received) == len(names))
    assert topics[:2] == ["a%2Bb%23/alarm", "north/P-1/alarm"]


@pytest.mark.parametrize(
    ("template", "topic"),
    [
        ("site/monitor/{group}/{asset}", "site/monitor/status/id"),
        ("monitor/alarm-{asset}", "monitor/status/id"),
        ("alarms", "alarms/status/id"),
        ("{asset}/alarm", "ocsvm-monitor/status/id"),
    ],
)
def test_the_status_topic_uses_the_fixed_levels_of_the_template(template, topic):
    assert events.format_status_topic(template, "id") == topic
