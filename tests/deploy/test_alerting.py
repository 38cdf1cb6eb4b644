"""The demo's fault, followed from MQTT through Prometheus to Alertmanager and Grafana's queries.

A single test covers this, since each parallel test would have to start a separate demo. Another
follows escalations through a restart and a shelving.
"""

import json
import re
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from bench import servers
from tests.daemon.harness import DaemonHarness
from tests.daemon.offsets import send_offsets
from tests.demo.launch import launch_demo
from tests.deploy.files import DEPLOY_DIRECTORY, RULES_PATH, read_yaml, run_checked

GRAFANA_RULES = read_yaml("grafana/provisioning/alerting/ocsvm-monitor.yml")["groups"][0]["rules"]
DASHBOARD_VARIABLES = {
    "$group": "fans",
    "$asset": "fan-2",
    "$__rate_interval": "1m",
    "$__range": "6h",
}


@contextmanager
def run_webhook():
    """Yields the webhook's URL, and the list of alerts that it has received."""
    alerts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            alerts.extend(json.loads(body)["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", alerts
        finally:
            server.shutdown()


def substitute_variables(expression):
    for name, value in DASHBOARD_VARIABLES.items():
        expression = expression.replace(name, value)
    assert "$" not in expression
    return expression


def generate_dashboard_queries():
    for path in sorted(DEPLOY_DIRECTORY.glob("grafana/dashboards/*.json")):
        dashboard = json.loads(path.read_text(encoding="utf-8"))
        for panel in dashboard["panels"]:
            assert panel["targets"], panel["title"]
            yield from (substitute_variables(target["expr"]) for target in panel["targets"])
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                series, name = re.fullmatch(
                    r"label_values\((.+), (\w+)\)", variable["query"]
                ).groups()
                series = substitute_variables(series)
                yield f"count by ({name}) ({series}) unless on ({name}) vector(1)"


def run_grafana_query(prometheus, uid, name):
    (rule,) = (rule for rule in GRAFANA_RULES if rule["uid"] == uid)
    (query,) = (query for query in rule["data"] if query["refId"] == name)
    return prometheus.query(query["model"]["expr"])


@contextmanager
def run_alerting(tmp_path, port):
    """Yields a Prometheus that scrapes `port`, and the alerts that Alertmanager has delivered."""
    with run_webhook() as (url, alerts):
        routing = read_yaml("prometheus/alertmanager.yml")
        routing["route"] |= {"group_wait": "0s", "group_interval": "1s"}
        routing["receivers"][0]["webhook_configs"] = [{"url": url}]
        with (
            servers.run_alertmanager(tmp_path, routing) as alertmanager,
            servers.run_prometheus(
                tmp_path, [port], [RULES_PATH], alertmanager, "1s"
            ) as prometheus,
        ):
            yield prometheus, alerts


def wait_for_evaluations(prometheus, count=3):
    start = time.time()
    query = f"timestamp(ocsvm:rules:loaded) > {start}"
    timestamps = set()
    prometheus.wait_until(
        lambda: timestamps.add(prometheus.query_value(query)) or len(timestamps - {None}) >= count
    )


def test_each_escalation_notifies_once_and_resolves_nothing(tmp_path, broker):
    rule = "ocsvm-machine-alarm-escalated"

    def list_notifications():
        """(status, escalation number), with 0 for the alert of the alarm itself."""
        return [
            (alert["status"], int(alert["labels"].get("escalation_number", 0))) for alert in alerts
        ]

    def count_escalations():
        return harness.get_value("ocsvm_alarm_escalations_total", "p1", kind="anomaly")

    with (
        DaemonHarness(tmp_path, broker).run_daemon() as harness,
        run_alerting(tmp_path, harness.monitor.port) as (prometheus, alerts),
    ):
        harness.learn_baseline("p1")
        send_offsets(harness, "p1", pressure=6)
        harness.wait_until(lambda: alerts)
        assert list_notifications() == [("firing", 0)]
        assert run_grafana_query(prometheus, rule, "found") == []

        send_offsets(harness, "p1", pressure=6, temperature=25)
        harness.wait_until(lambda: len(alerts) > 1)
        assert list_notifications() == [("firing", 0), ("firing", 1)]
        labels, annotations = alerts[1]["labels"], alerts[1]["annotations"]
        assert labels == alerts[0]["labels"] | {
            "alertname": "OcsvmMachineAlarmEscalated",
            "escalation_number": "1",
        }
        assert re.fullmatch(r"pressure is .*\. Also temperature\.", annotations["description"])
        ((instance, _),) = run_grafana_query(prometheus, rule, "found")
        signals = {"actual": "pressure", "expected": "pressure", "second": "temperature"}
        for name, signal in signals.items():
            assert [result for result, _ in run_grafana_query(prometheus, rule, name)] == [
                instance | {"signal": signal}
            ]
        assert run_grafana_query(prometheus, rule, "third") == [(instance, 1)]
        assert run_grafana_query(prometheus, "ocsvm-monitor-problem", "found") == []

        harness.monitor.stop()
        prometheus.wait_until(lambda: prometheus.query_value("up") == 0)
        wait_for_evaluations(prometheus)
        assert run_grafana_query(prometheus, rule, "found") == [(instance, 1)]
        harness.start()
        prometheus.wait_until(lambda: prometheus.query_value("up") == 1)
        send_offsets(harness, "p1", pressure=6, temperature=25)
        wait_for_evaluations(prometheus)
        assert len(alerts) == 2

        # The group's notification repeats the first escalation, which is still firing.
        send_offsets(harness, "p1", pressure=20, temperature=25)
        harness.wait_until(lambda: ("firing", 2) in list_notifications())
        assert sorted(list_notifications()[2:]) == [("firing", 1), ("firing", 2)]
        assert len(run_grafana_query(prometheus, rule, "found")) == 2
        assert len(run_grafana_query(prometheus, "ocsvm-machine-alarm", "found")) == 1
        assert harness.get_value("ocsvm_alarms_total") == 1

        harness.run_cli("shelve", "pumps/p1", "1h")
        harness.wait_until(
            lambda: {("resolved", number) for number in range(3)} <= {*list_notifications()}
        )
        alerts.clear()
        send_offsets(harness, "p1", pressure=60, temperature=25)
        harness.wait_until(lambda: count_escalations() == 3)
        wait_for_evaluations(prometheus)
        assert alerts == []
        assert run_grafana_query(prometheus, rule, "found") == []


def test_a_fault_reaches_the_webhook_the_dashboards_and_grafanas_alerts(tmp_path):
    with ExitStack() as stack:
        port = servers.reserve_port()
        prometheus, alerts = stack.enter_context(run_alerting(tmp_path, port))
        demo_server = stack.enter_context(launch_demo(tmp_path, port))

        alert = demo_server.wait_until(lambda: alerts, 2 * servers.DEFAULT_TIMEOUT_SECONDS)[0]
        labels, text = alert["labels"], alert["annotations"]
        assert labels["alertname"] == "OcsvmMachineAlarm"
        assert (labels["asset"], labels["machine"]) == ("fan-2", "fan")
        match = re.fullmatch(r"vibration is (\S+) mm/s, expected (\S+) mm/s\.", text["description"])
        assert match, text
        assert float(match[1]) > float(match[2]) + 0.4
        assert text["link"] == f"{demo_server.url}/#/asset/fans/fan-2"

        queries = list(generate_dashboard_queries())
        assert len(queries) > 20
        for query in queries:
            servers.wait_until(lambda query=query: prometheus.query(query), description=query)
            now = time.time()
            assert prometheus.call_api("query_range", query=query, start=now - 9, end=now, step=1)[
                "result"
            ]

        ((alarm, _),) = run_grafana_query(prometheus, "ocsvm-machine-alarm", "found")
        for name in ("actual", "expected"):
            ((result, value),) = run_grafana_query(prometheus, "ocsvm-machine-alarm", name)
            assert result == alarm | {"signal": "vibration", "unit": "mm/s"}
            assert value > 1
        assert run_grafana_query(prometheus, "ocsvm-monitor-problem", "found") == []
        assert run_grafana_query(prometheus, "ocsvm-rules-missing", "found") == [({}, 0)]

        # The alert must not resolve when the monitor stops.
        demo_server.stop()
        servers.wait_until(lambda: prometheus.query('ALERTS{alertname="OcsvmMonitorDown"}'))
        assert prometheus.query_value('ALERTS{alertname="OcsvmMachineAlarm"}') == 1
        assert {alert["status"] for alert in alerts} == {"firing"}


def test_grafana_detects_missing_rules_and_forwards_monitor_alerts(tmp_path):
    rules = tmp_path / "rules.yml"
    down = {"alert": "OcsvmMonitorDown", "expr": "vector(1)", "labels": {"severity": "critical"}}
    rules.write_text(yaml.safe_dump({"groups": [{"name": "down", "rules": [down]}]}))
    with servers.run_prometheus(tmp_path, [], [rules]) as prometheus:
        result = servers.wait_until(
            lambda: run_grafana_query(prometheus, "ocsvm-monitor-problem", "found")
        )
        assert result == [({"problem": "OcsvmMonitorDown", "severity": "critical"}, 1)]
        assert run_grafana_query(prometheus, "ocsvm-rules-missing", "found") == [({}, 1)]


def test_grafana_rules_use_the_provisioned_data_source():
    (source,) = read_yaml("grafana/provisioning/datasources/ocsvm-monitor.yml")["datasources"]
    for rule in GRAFANA_RULES:
        data = {query["refId"]: query for query in rule["data"]}
        assert data.pop(rule["condition"])["model"]["expression"] in data
        assert {query["datasourceUid"] for query in data.values()} == {source["uid"]}
        assert "$" not in json.dumps(rule["annotations"])


@pytest.mark.parametrize(("index", "suffix"), [(0, ""), (1, " Also flow.")])
def test_grafanas_alarm_text_renders(tmp_path, index, suffix):
    """Grafana expands annotations with Prometheus's template engine, so promtool can run it."""
    text = GRAFANA_RULES[index]["annotations"]["description"]
    text = re.sub(r"\.Values\.(\w+)", r'query "\1" | first', text)
    rule = {"alert": "A", "expr": "vector(1)", "annotations": {"text": text}}
    (tmp_path / "rules.yml").write_text(
        yaml.safe_dump({"groups": [{"name": "g", "rules": [rule]}]})
    )
    labels = '{kind="anomaly", signal="heat", unit="K"}'
    test = {
        "interval": "1m",
        "input_series": [
            {"series": f"actual{labels}", "values": "81.5 NaN"},
            {"series": f"expected{labels}", "values": "62 NaN"},
            {"series": 'second{signal="flow"}', "values": "1 1"},
            {"series": "third", "values": "1 1"},
        ],
        "alert_rule_test": [
            {
                "alertname": "A",
                "eval_time": eval_time,
                "exp_alerts": [{"exp_annotations": {"text": expected}}],
            }
            for eval_time, expected in [
                ("0m", f"heat is 81.5 K, expected 62 K.{suffix}"),
                ("1m", f"heat.{suffix}"),
            ]
        ],
    }
    path = tmp_path / "test.yml"
    path.write_text(yaml.safe_dump({"rule_files": ["rules.yml"], "tests": [test]}))
    assert "SUCCESS" in run_checked("promtool", "test", "rules", path)
