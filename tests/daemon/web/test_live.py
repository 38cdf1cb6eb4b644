"""End-to-end tests from MQTT through the daemon to the metrics, the API, `status` and the page."""

import json
import random
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from bench import servers
from tests.daemon.web.views import MARKUP, fetch_document

ASSET, SIGNAL = f"{MARKUP} °1", '<b>"heat"\\'
NAME = f"pumps/{ASSET}"
GROUPS = {
    "pumps": {
        "topic": "plant/{asset}",
        "time": "ts",
        "stale_after": "1h",
        "baseline": {"learn": 400, "refit_every": "never"},
        "signals": {SIGNAL: {"unit": "°C"}},
    },
    "fans": {"topic": "nobody/{asset}"},
}


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    """Two pumps have a model, one of them overheats, and a third is still learning."""
    directory, sample_normal = tmp_path_factory.mktemp("live"), random.Random(1).gauss
    start = time.time() - 600

    def create_messages(asset, seconds, temperature=60):
        return [
            (
                f"plant/{asset}",
                {
                    "ts": start + second,
                    SIGNAL: sample_normal(temperature, 1),
                    "current": sample_normal(12, 0.2),
                },
            )
            for second in seconds
        ]

    with (
        servers.run_mosquitto(directory, "max_queued_messages 0") as broker,
        servers.run_monitor(servers.write_config(directory, broker.url, GROUPS)) as monitor,
    ):
        monitor.wait_until(monitor.is_ready)
        broker.publish(create_messages(ASSET, range(500)) + create_messages("calm", range(500)))
        monitor.wait_until(lambda: monitor.get_value("ocsvm_asset_state", state="watching") == 2)
        broker.publish([("plant/calm", "{<b>"), *create_messages("new", range(400, 600))])
        broker.publish(
            create_messages("calm", range(500, 600)) + create_messages(ASSET, range(500, 600), 90)
        )
        monitor.wait_until(lambda: fetch_document(monitor, "assets")["counts"]["alarm"])
        monitor.wait_until(
            lambda: all(
                (row["last_reading"] or 0) > start + 598
                for row in fetch_document(monitor, "assets")["assets"]
            )
        )
        yield monitor


def test_the_metrics_pass_promtool_and_match_the_api(monitor):
    command = [servers.find_program("promtool"), "check", "metrics"]
    lint = subprocess.run(command, input=monitor.get("/metrics")[1].encode(), capture_output=True)
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, b"")
    hot, calm, new = fetch_document(monitor, "assets")["assets"]
    assert [hot["name"], calm["state"], new["state"]] == [NAME, "watching", "learning"]
    for row in (hot, calm, new):
        assert monitor.get_value("ocsvm_severity", asset=row["asset"]) == row["severity"]
    assert new["severity"] is None and hot["severity"] > 1
    labels = {"asset": ASSET, "kind": "anomaly", "signal": SIGNAL, "unit": "°C"}
    assert monitor.get_value("ocsvm_signal_actual", **labels) == pytest.approx(90, abs=5)
    assert monitor.get_value("ocsvm_signal_expected", **labels) == pytest.approx(60, abs=3)
    assert monitor.get_value("ocsvm_subscription_silent", group="fans") == 1
    assert monitor.get_value("ocsvm_subscription_silent", group="pumps") == 0


def test_the_status_command_matches_the_api(monitor):
    def run_status(*arguments):
        command = [sys.executable, "-m", "ocsvm_monitor", "status", "--url", monitor.url]
        return subprocess.check_output([*command, *arguments], encoding="utf-8")

    assert f"{NAME}  ALARM" in run_status()
    assert "nobody/+ has never delivered" in run_status()
    assert f"{NAME}: ALARM" in run_status(NAME)
    assert json.loads(run_status(NAME, "--json"))["alarms"][0]["causes"][0]["signal"] == SIGNAL


def test_the_link_in_an_alert_opens_the_page_with_the_cause(monitor, page):
    (link,) = [
        sample.labels["url"]
        for sample in monitor.scrape_metrics()
        if sample.name == "ocsvm_asset_info" and sample.labels["asset"] == ASSET
    ]
    page.goto(link)
    expect(page.locator("h1")).to_contain_text(NAME)
    expect(page.locator(".active-alarm").first).to_contain_text(SIGNAL)
    expect(page.locator("#signals td").first).to_have_text(SIGNAL)
    expect(page.locator(".chart .band").first).to_be_visible()
    expect(page.locator(".chart .high").first).to_be_visible()
    expect(page.locator("#siblings tbody tr")).to_have_count(2)
    expect(page.locator("main img, main b")).to_have_count(0)
    page.get_by_role("link", name="Monitor 1 dropped").click()
    expect(page.locator("#dropped")).to_contain_text("plant/calm")
    expect(page.locator("#subscriptions")).to_contain_text("nobody/+fansnever delivered")
