"""The trial alert of docs/operations.md, with the config and the message that the page gives."""

import re

import yaml

from bench import servers
from tests.deploy.files import RULES_PATH

PAGE = (servers.ROOT / "docs" / "operations.md").read_text(encoding="utf-8")


def test_the_trial_alert_has_the_documented_description(tmp_path, broker):
    groups = yaml.safe_load(re.search(r"```yaml\n(.+?)```", PAGE, re.DOTALL)[1])["groups"]
    message = re.search(r"mosquitto_pub -t (\S+) -m '(.+?)'", PAGE).groups()
    expected = re.search(r'for `trial/oven`: "(.+?)"', " ".join(PAGE.split()))[1]
    with (
        servers.run_monitor(servers.write_config(tmp_path, broker.url, groups)) as monitor,
        servers.run_prometheus(tmp_path, [monitor.port], [RULES_PATH]) as prometheus,
    ):

        def publish_and_list_descriptions():
            broker.publish([message])
            alerts = prometheus.call_api("alerts")["alerts"]
            return [
                alert["annotations"]["description"]
                for alert in alerts
                if alert["state"] == "firing"
            ]

        servers.wait_until(
            lambda: publish_and_list_descriptions() == [expected],
            description=publish_and_list_descriptions,
        )


def test_asset_labels_with_reserved_names_reach_the_alert_and_grafanas_text(tmp_path, broker):
    labels = {name: f"my {name}" for name in ("unit", "kind", "signal", "note", "severity")}
    signals = {"heat": {"unit": "K", "high": 90}}
    groups = {"ovens": {"topic": "ovens/{asset}", "labels": labels, "signals": signals}}
    with (
        servers.run_monitor(servers.write_config(tmp_path, broker.url, groups)) as monitor,
        servers.run_prometheus(tmp_path, [monitor.port], [RULES_PATH]) as prometheus,
    ):

        def publish_and_query_alerts():
            broker.publish([("ovens/a", {"heat": 95})])
            return prometheus.query('ALERTS{alertname="OcsvmMachineAlarm"}')

        ((alert, _),) = servers.wait_until(publish_and_query_alerts)
        assert {name: alert[f"label_{name}"] for name in labels} == labels
        # Grafana attaches a value to an alert only if it has all of the alert's labels.
        ((alarm, _),) = prometheus.query("ocsvm:alarm:standing + 0")
        ((actual, _),) = prometheus.query("ocsvm:top_signal:actual + 0")
        assert alarm.items() < actual.items()
