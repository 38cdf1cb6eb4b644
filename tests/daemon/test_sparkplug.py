"""Sparkplug across restarts and broker outages, with mosquitto and the daemon."""

import time

import pytest

from tests.daemon.harness import DaemonHarness
from tests.ingest.formats.test_sparkplug_session import (
    CERTIFICATES,
    GROUP,
    encode_births,
    encode_data,
)

ASSET = "gw/kiln"


@pytest.fixture
def harness(tmp_path, broker):
    group = GROUP | {"signals": {"temp": {"high": 500}}}
    harness = DaemonHarness(tmp_path, broker, group)
    harness.edit_config(lambda settings: settings["groups"]["pumps"].pop("time"))
    with harness.run_daemon():
        yield harness


def publish_births(harness):
    harness.broker.publish(encode_births(time.time()) + [encode_data(n) for n in range(2, 9)])
    harness.wait_until(lambda: harness.is_in_state("learning", ASSET))


def exceed_limit(harness, first_sequence):
    sequences = iter(range(first_sequence, 256))

    def publish_and_check():
        harness.broker.publish([encode_data(next(sequences), alias=1, double_value=900)])
        return harness.has_active_alarm(ASSET)

    harness.wait_until(publish_and_check)


@pytest.mark.parametrize("interruption", ["restart", "crash", "outage"])
def test_limit_alarm_after_an_interruption(harness, interruption):
    publish_births(harness)
    if interruption == "outage":
        harness.broker.stop()
        harness.wait_until(lambda: not harness.monitor.is_ready())
        harness.broker.start()
        harness.wait_until(harness.monitor.is_ready)
    elif interruption == "crash":
        harness.wait_until(lambda: b"temp" in harness.read_parts("pumps/").get("births", b""))
        harness.kill_and_restart()
    else:
        harness.monitor.stop()
        harness.start()
    exceed_limit(harness, 15)


def test_asset_is_stale_after_a_missed_birth_until_the_next(harness):
    publish_births(harness)
    harness.monitor.stop()
    harness.start()
    harness.broker.publish([encode_data(2, alias=1, double_value=900)])
    harness.wait_until(lambda: "sparkplug.rebirth" in str(harness.monitor.get("/api/v1/assets")))
    assert harness.is_in_state("stale", ASSET)
    assert not harness.has_active_alarm(ASSET)
    publish_births(harness)


def test_certificates_supply_a_birth_that_was_never_received(harness):
    harness.monitor.stop()
    births = encode_births(time.time())
    harness.broker.publish([(CERTIFICATES + topic, data) for topic, data in births], retain=True)
    harness.start()
    exceed_limit(harness, 2)
