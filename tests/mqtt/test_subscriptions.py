import json
import random
from itertools import product
from pathlib import Path

import pytest
from paho.mqtt.client import topic_matches_sub

from bench import servers
from ocsvm_monitor.mqtt import subscriptions
from ocsvm_monitor.mqtt.subscriptions import remove_overlap
from tests.mqtt.harness import open_connection

TOPICS = [
    "/".join((first, *rest))
    for first in ("a", "b", "$c")
    for depth in range(4)
    for rest in product("abc", repeat=depth)
]


def count_matches(filters, topic):
    return sum(topic_matches_sub(topic_filter, topic) for topic_filter in filters)


@pytest.mark.parametrize("seed", range(100))
def test_merged_filters_lose_no_topic(seed):
    rng = random.Random(seed)
    filters = [
        "/".join(
            [rng.choice(["a", "b", "+", "$c"]), *rng.choices("ab+", k=rng.randrange(3))]
            + ["#"] * rng.randrange(2)
        )
        for _ in range(rng.randrange(1, 6))
    ] + ["#"] * (seed % 10 == 0)
    narrow, wide = remove_overlap(filters, widen=False), remove_overlap(filters, widen=True)
    for topic in TOPICS:
        is_expected = count_matches(filters, topic) > 0
        assert (count_matches(narrow, topic) > 0) == is_expected
        assert is_expected <= count_matches(wide, topic) <= 1


def test_denied_subscription_is_reported_and_retried(tmp_path, caplog, monkeypatch):
    # mosquitto's ACL file grants a subscription and withholds messages; only this plugin denies it.
    monkeypatch.setattr(subscriptions, "DENIED_RETRY_SECONDS", 0.1)
    roots = Path("/usr/lib"), servers.ROOT / ".tools/root/usr/lib"
    plugin = next(path for root in roots for path in root.glob("*/mosquitto_dynamic_security.so"))
    access = {"publishClientSend": True, "publishClientReceive": True, "subscribe": False}
    (tmp_path / "security.json").write_text(json.dumps({"defaultACLAccess": access}))
    config = f"plugin {plugin}\nplugin_opt_config_file {tmp_path}/security.json"
    with servers.run_mosquitto(tmp_path, config) as broker, open_connection(broker.url) as harness:
        connection = harness.connection
        harness.wait_until(lambda: connection.failure_counts["subscription_denied"] >= 2)
        assert connection.is_connected
        assert not connection.is_ready
        assert connection.subscriptions.denied == {"plant/#"}
    assert caplog.text.count("denies the subscription to plant/#") == 1
