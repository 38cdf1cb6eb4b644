import re

import pytest

from bench.servers import ROOT
from ocsvm_monitor.daemon.web.labels import format_user_labels
from ocsvm_monitor.daemon.web.metrics import METRICS
from tests.deploy.files import DEPLOY_DIRECTORY, RULES_PATH, read_yaml, run_checked

ALERTS = {
    rule["alert"]
    for group in read_yaml(RULES_PATH)["groups"]
    for rule in group["rules"]
    if "alert" in rule
}


def test_the_rules_pass_their_promtool_tests():
    assert "SUCCESS" in run_checked(
        "promtool", "test", "rules", RULES_PATH.with_suffix(".test.yml")
    )


def test_every_alert_fires_in_a_promtool_test():
    tests = read_yaml(RULES_PATH.with_suffix(".test.yml"))["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == ALERTS


def test_every_alert_has_a_runbook_entry():
    runbook = (ROOT / "docs" / "runbook.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^## (Ocsvm\w+)$", runbook, re.MULTILINE)) == ALERTS


def test_the_rules_use_only_exported_metrics():
    used = set(re.findall(r"\bocsvm_\w+", RULES_PATH.read_text(encoding="utf-8")))
    assert used
    assert used <= {metric.name for metric in METRICS}


@pytest.mark.parametrize("name", ["prometheus/prometheus.yml", "compose/prometheus.yml"])
def test_prometheus_accepts_its_config(name, tmp_path):
    (tmp_path / "prometheus.yml").symlink_to(DEPLOY_DIRECTORY / name)
    (tmp_path / "rules.yml").symlink_to(RULES_PATH)
    assert "rules found" in run_checked("promtool", "check", "config", tmp_path / "prometheus.yml")
    assert read_yaml(name)["scrape_configs"][0]["job_name"] == "ocsvm-monitor"


def test_no_rule_overwrites_an_asset_label():
    grafana_path = DEPLOY_DIRECTORY / "grafana/provisioning/alerting/ocsvm-monitor.yml"
    text = RULES_PATH.read_text(encoding="utf-8") + grafana_path.read_text(encoding="utf-8")
    assignments = re.findall(r'group_left \((.*?)\)|"(\w+)", "[$\w]+", "|labels: \{(\w+):', text)
    names = {name for groups in assignments for name in "".join(groups).split(", ")}
    assert names >= {"kind", "signal", "note", "unit", "severity", "problem"}
    for name in names:
        assert format_user_labels({name: "x"}) == f',label_{name}="x"'
