import json
import time
from dataclasses import replace
from math import nan

import numpy as np
import pytest

from bench.servers import http_get
from ocsvm_monitor.daemon.web.siblings import MAX_COMPARED_SIBLINGS
from ocsvm_monitor.daemon.web.source import DropSummary
from ocsvm_monitor.engine.views import Alarm
from tests.daemon.web import views
from tests.daemon.web.views import (
    NOW,
    OVERHEAT_CAUSE,
    SIGNALS,
    StubStatusSource,
    create_asset,
    create_plant,
    fetch_document,
    run_web_server,
)


@pytest.fixture(scope="module")
def server():
    with run_web_server(
        StubStatusSource(reversed(create_plant()), views.create_status_with_problems())
    ) as server:
        yield server


def get_asset_names(document):
    return [row["asset"] for row in document["assets"]]


def test_the_asset_list_is_sorted_worst_first_and_has_counts(server):
    document = fetch_document(server, "assets")
    assert get_asset_names(document) == [status.asset for status in create_plant()]
    others = dict.fromkeys(["shelved", "learning", "stopped", "stale", "failed"], 1)
    assert document["counts"] == {"alarm": 3, "watching": 5, **others}
    assert document["assets"][0]["alarms"][0]["description"] == (
        "temperature is 81.5 °C, expected 62 °C"
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("search=CALM", ["calm"]),
        ("search=pumps+line%3D4", ["hot"]),
        ("search=temperature", ["hot", "warm", "known"]),
        ("show=stale", ["mute"]),
        ("show=alarm&offset=1&limit=1", ["warm"]),
        ("group=fans", []),
        ("limit=0", []),
    ],
)
def test_the_asset_list_can_be_filtered(server, query, expected):
    document = fetch_document(server, f"assets?{query}")
    assert (get_asset_names(document), document["total"]) == (expected, len(create_plant()))


@pytest.mark.parametrize(
    "query", ["limit=-1", "offset=x", "show=hot", "q=1", f"limit={'9' * 5000}"]
)
def test_the_error_names_the_invalid_parameter(server, query):
    status_code, body = http_get(f"{server.url}/api/v1/assets?{query}")
    assert status_code == 400 and query.partition("=")[0] in json.loads(body)["error"]


def test_an_unknown_asset_is_404(server):
    status_code, body = http_get(f"{server.url}/api/v1/assets/pumps/nobody")
    assert (status_code, json.loads(body)) == (404, {"error": "There is no asset pumps/nobody."})


def test_the_status_describes_the_daemon_problems(server):
    status = fetch_document(server, "status")
    expected_texts = ["fnas/#", "No space left", "line 3: unknown key", "could not be read"]
    assert all(
        part in problem for part, problem in zip(expected_texts, status["problems"], strict=True)
    )
    assert [(drop["reason"], drop["topic"]) for drop in status["dropped"]] == [
        ("malformed", "plant/P-9/telemetry")
    ]


def test_a_silent_filter_is_not_a_problem_in_the_first_minute():
    recently_started = views.create_daemon_status(
        started=NOW + 3600, subscriptions=views.create_status_with_problems().subscriptions
    )
    with run_web_server(StubStatusSource([], recently_started)) as server:
        assert fetch_document(server, "status")["problems"] == []
        assert fetch_document(server, "assets")["assets"] == []


@pytest.mark.parametrize(("age_seconds", "is_reported"), [(0, True), (3600, False)])
def test_only_recent_shedding_is_reported_as_a_problem(age_seconds, is_reported):
    status = views.create_daemon_status(
        dropped=(DropSummary("pumps", "overload", 5, time=time.time() - age_seconds),)
    )
    with run_web_server(StubStatusSource([], status)) as server:
        problems = fetch_document(server, "status")["problems"]
        assert ["being shed" in text for text in problems] == [True] * is_reported


def test_a_list_of_several_chunks_is_complete():
    assets = [
        create_asset(f"P-{number:04}", score=np.float32(0.5), severity=nan)
        for number in range(1001)
    ]
    with run_web_server(StubStatusSource(assets)) as server:
        assert get_asset_names(fetch_document(server, "assets")) == [
            status.asset for status in assets
        ]


def test_an_asset_with_any_name_is_accessible_by_its_path():
    with run_web_server(StubStatusSource(views.create_assets_with_special_names())) as server:
        rows = fetch_document(server, "assets")["assets"]
        assert len({row["path"] for row in rows}) == len(views.SPECIAL_NAMES)
        for row in rows:
            for path in (f"assets/{row['path']}", f"asset?name={row['path']}"):
                assert row.items() <= fetch_document(server, path).items()
    assert {row["asset"] for row in rows} == set(
        map(views.escape_with_backslashes, views.SPECIAL_NAMES)
    )


def test_the_asset_document_has_history_timeline_signals_and_siblings():
    source = StubStatusSource([create_asset("north/P-1")])
    source.timeline.add_scores(views.create_scores([("pumps/north/P-1", NOW, 2.5)]))
    source.history["pumps/north/P-1"] = [
        Alarm("drift", t, (OVERHEAT_CAUSE,), t + 1) for t in (10.0, 20.0)
    ]
    with run_web_server(source) as server:
        detail = fetch_document(server, "assets/pumps/north/P-1")
    assert [alarm["start"] for alarm in detail["history"]] == [20, 10]
    assert detail["timeline"]["24h"]["severity"][-2:] == [None, 2.5]
    assert [signal["expected"] for signal in detail["signals"]] == [12, 62, None, None]
    assert detail["siblings"]["count"] == 0


def test_siblings_are_those_of_the_same_group_and_mode_with_a_model():
    incomparable = [
        create_asset("x", group="fans"),
        create_asset("y", mode="red"),
        create_asset("z", last_fit=None),
    ]
    source = StubStatusSource(
        [
            create_asset("own", severity=0.5),
            create_asset("a"),
            views.create_alarmed_asset("b"),
            *incomparable,
        ]
    )
    for status, typical in zip(source.statuses, [70, 60, 64, 999, 999, 999], strict=True):
        source.signals[status.name] = (replace(SIGNALS[1], typical=typical), *SIGNALS[2:])
    with run_web_server(source) as server:
        siblings = fetch_document(server, "assets/pumps/own")["siblings"]
    assert (siblings["count"], siblings["in_alarm"], siblings["severity_rank"]) == (4, 1, 2)
    (row,) = siblings["signals"]
    assert [row[key] for key in ("typical", "lowest", "median", "highest")] == [70, 60, 62, 64]


def test_a_large_group_is_sampled():
    with run_web_server(
        StubStatusSource([create_asset(f"P-{number}") for number in range(500)])
    ) as server:
        siblings = fetch_document(server, "assets/pumps/P-0")["siblings"]
    assert (siblings["count"], siblings["compared"]) == (499, MAX_COMPARED_SIBLINGS)
