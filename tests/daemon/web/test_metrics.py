import random
import re
import subprocess
from math import inf, nan

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from bench import servers
from ocsvm_monitor.daemon.web.labels import escape_surrogates
from ocsvm_monitor.daemon.web.metrics import METRICS
from ocsvm_monitor.engine.views import Alarm, Cause
from ocsvm_monitor.fault_classification.views import ClassifiedAlarm
from tests.daemon.web import views
from tests.daemon.web.views import (
    NOW,
    OVERHEAT_CAUSE,
    SPECIAL_NAMES,
    StubStatusSource,
    create_alarmed_asset,
    create_asset,
    create_plant,
    run_web_server,
)


def scrape_metrics(assets, status=None, **http):
    with run_web_server(StubStatusSource(assets, status), **http) as server:
        status_code, text = servers.http_get(f"{server.url}/metrics")
    assert status_code == 200
    return text


def parse_samples(text):
    samples = [
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    ]
    assert len({(sample.name, *sorted(sample.labels.items())) for sample in samples}) == len(
        samples
    ), "duplicates"
    return samples


def get_values(samples, name, key_label, **labels):
    return {
        sample.labels.get(key_label): sample.value
        for sample in samples
        if sample.name == f"ocsvm_{name}" and labels.items() <= sample.labels.items()
    }


def test_an_alarm_is_exported_with_its_causes():
    samples = parse_samples(scrape_metrics(create_plant()))
    hot = {"group": "pumps", "asset": "hot"}
    inactive = {"drift": 0, "sensor": 0, "limit": 0}
    assert get_values(samples, "alarm_active", "kind", **hot) == {"anomaly": 1, **inactive}
    assert get_values(samples, "alarms_total", "kind", **hot) == {"anomaly": 2, **inactive}
    assert get_values(samples, "alarm_start_timestamp_seconds", "kind", **hot) == {
        "anomaly": NOW - 200
    }
    assert get_values(samples, "signal_contribution_ratio", "signal", **hot) == {"temperature": 0.7}
    assert get_values(samples, "signal_actual", "unit", **hot) == {"°C": 81.5}
    assert get_values(samples, "signal_expected", "signal", **hot) == {"temperature": 62}
    assert get_values(samples, "alarm_cause_info", "rank", **hot) == {"1": 1}
    assert get_values(samples, "mode_info", "mode") == {"blue": 1}
    assert get_values(samples, "alarm_active", "kind", asset="known")["anomaly"] == 1
    assert {
        name
        for name, is_shelved in get_values(samples, "alarm_shelved", "asset").items()
        if is_shelved
    } == {"known"}


def test_escalation_counters_start_at_zero_and_the_series_count_is_as_documented():
    samples = parse_samples(
        scrape_metrics(
            [create_asset("calm"), create_alarmed_asset("hot", escalations_total=(3, 0, 1, 0))]
        )
    )
    for name, expected in {"calm": [0, 0, 0, 0], "hot": [3, 0, 1, 0]}.items():
        assert [
            *get_values(samples, "alarm_escalations_total", "kind", asset=name).values()
        ] == expected
    series_count = sum(sample.labels.get("asset") == "calm" for sample in samples)
    assert f"has {series_count} series" in (servers.ROOT / "docs" / "metrics.md").read_text()


def test_each_asset_is_in_one_state_and_only_scored_ones_have_a_score():
    samples = parse_samples(scrape_metrics(create_plant()))
    for status in create_plant():
        states = get_values(samples, "asset_state", "state", asset=status.asset)
        assert len(states) == 5 and [sample for sample in states if states[sample]] == [
            status.state
        ]
    scored = {status.asset for status in create_plant() if status.state == "watching"}
    for name in ("anomaly_score", "severity", "severity_max"):
        assert get_values(samples, name, "asset").keys() == scored


def test_nan_is_omitted_and_numpy_scalars_are_formatted_as_numbers():
    stuck = create_alarmed_asset(
        "a", causes=(Cause("flow", 1.0, 3.0, nan, note="stuck"),), score=nan
    )
    samples = parse_samples(
        scrape_metrics([stuck, create_asset("b", severity=np.float64(inf), score=np.float32(0.5))])
    )
    assert not any(np.isnan(sample.value) for sample in samples)
    assert get_values(samples, "signal_expected", "signal") == {}
    assert get_values(samples, "alarm_cause_info", "note") == {"stuck": 1}
    assert get_values(samples, "anomaly_score", "asset") == {"b": 0.5}
    assert get_values(samples, "severity", "asset")["b"] == inf


def test_two_alarms_may_name_one_signal():
    drift = Alarm("drift", NOW, (Cause("temperature", 0.2, 70.0, 62.0, "°C"),))
    samples = parse_samples(
        scrape_metrics(
            [
                create_asset(
                    "a", alarms=(drift, Alarm("anomaly", NOW, (OVERHEAT_CAUSE, OVERHEAT_CAUSE)))
                )
            ]
        )
    )
    assert get_values(samples, "signal_contribution_ratio", "signal") == {"temperature": 0.7}
    assert get_values(samples, "signal_actual", "kind") == {"anomaly": 81.5, "drift": 70}


def test_daemon_problems_are_exported():
    samples = parse_samples(scrape_metrics([], views.create_status_with_problems()))
    assert get_values(samples, "subscription_silent", "group") == {"pumps": 0, "fans": 1}
    assert get_values(samples, "messages_received_total", "group") == {"pumps": 1234, "fans": 0}
    assert get_values(samples, "messages_dropped_total", "reason") == {
        "malformed": 7,
        "overload": 0,
    }
    fits = get_values(samples, "fits_total", "result", group="pumps")
    assert fits == {"ok": 2, "refused": 0, "failed": 0}
    buckets = get_values(samples, "fit_duration_seconds_bucket", "le")
    assert [buckets[bound] for bound in ("0.03", "0.1", "30.0", "+Inf")] == [0, 1, 1, 2]
    unlabelled = {
        sample.name.removeprefix("ocsvm_"): sample.value for sample in samples if not sample.labels
    }
    assert unlabelled["fit_duration_seconds_sum"] == 99.05
    assert (
        unlabelled["config_last_reload_successful"] == unlabelled["state_last_save_successful"] == 0
    )
    assert unlabelled["mqtt_connected"] == unlabelled["state_damaged_files"] == 1
    assert unlabelled["process_resident_memory_bytes"] > 0


def test_links_start_at_the_external_url_of_the_running_config():
    assets, url = [create_asset("north/P 1")], "https://edge.example/monitor/"
    for text in (
        scrape_metrics(assets, external_url=url),
        scrape_metrics(assets, views.create_daemon_status(external_url=url)),
    ):
        assert get_values(parse_samples(text), "asset_info", "url") == {
            f"{url}#/asset/pumps/north%2FP%201": 1
        }
        assert get_values(parse_samples(text), "build_info", "url") == {url: 1}


def test_user_labels_never_collide():
    label_names = [
        "site",
        "a-b",
        "a_b",
        "group",
        "label_group",
        "url",
        "__name__",
        "4th",
        "job",
        "",
    ]
    labels = {name: f"value {number}" for number, name in enumerate(label_names)}
    (info,) = [
        sample
        for sample in parse_samples(scrape_metrics([create_asset("a", labels=labels)]))
        if "asset_info" in sample.name
    ]
    assert set(labels.values()) < set(info.labels.values())
    assert (info.labels["site"], info.labels["group"]) == ("value 0", "pumps")
    assert all(re.fullmatch(r"(?!__)[A-Za-z_]\w*", name) for name in info.labels)


def test_distinct_names_stay_distinct():
    fragments = ["\\", "u", "d800", "005c", "\ud800", "\udfff", '"', "\n", "n"]
    choose = random.Random(1).choices
    names = {"".join(choose(fragments, k=size)) for size in range(1, 7) for _ in range(2000)}
    assert len({escape_surrogates(name).encode() for name in names}) == len(names)
    assert escape_surrogates("DOMAIN\\user") == "DOMAIN\\user"


def test_promtool_and_prometheus_accept_any_name(tmp_path):
    assets = [
        *create_plant(),
        *views.create_assets_with_special_names(),
        create_asset("l", labels={"le": "1", "a b": "2"}),
    ]
    with run_web_server(StubStatusSource(assets, views.create_status_with_problems())) as server:
        text = servers.http_get(f"{server.url}/metrics")[1]
        command = [servers.find_program("promtool"), "check", "metrics"]
        lint = subprocess.run(command, input=text.encode(), capture_output=True)
        assert (lint.returncode, lint.stdout + lint.stderr) == (0, b"")
        with servers.run_prometheus(tmp_path, [server.port], interval="1s") as prometheus:
            prometheus.wait_until(lambda: prometheus.query_value("up") == 1)
            # It stores fewer series than it scraped if any are duplicates.
            stored = prometheus.query_value('count({__name__=~"(ocsvm|process)_.*"})')
            assert stored == prometheus.query_value("scrape_samples_scraped")
            actual = {
                labels["asset"]: labels for labels, _ in prometheus.query("ocsvm_signal_actual")
            }
    for name in map(escape_surrogates, SPECIAL_NAMES):
        assert actual[name]["signal"] == actual[name]["unit"] == name


def test_the_docs_list_every_metric_with_its_type_and_labels():
    page = (servers.ROOT / "docs" / "metrics.md").read_text()
    rows = re.findall(r"^\| `(ocsvm_\w+)` \| (\w+) \|([^|]*)\|", page, re.MULTILINE)
    documented = [(name, kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows]
    alarms = (
        ClassifiedAlarm("anomaly", NOW, (OVERHEAT_CAUSE,), None, 0, "worn seal", 0.8, "model"),
    )
    samples = parse_samples(
        scrape_metrics(
            [create_alarmed_asset("a", mode="blue", alarms=alarms)],
            views.create_status_with_problems(),
        )
    )

    def get_label_names(metric):
        name = metric.name + "_count" * (metric.type == "histogram")
        labels = next(set(sample.labels) for sample in samples if sample.name == name)
        return labels - {"group", "asset"} if "asset" in labels else labels

    assert documented == [(metric.name, metric.type, get_label_names(metric)) for metric in METRICS]
