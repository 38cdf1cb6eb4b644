"""Status factories and a stub status source, for states that a real daemon is slow to reach."""

import json
import time
from contextlib import contextmanager
from math import nan

import numpy as np

from bench.servers import http_get, reserve_port
from ocsvm_monitor.config.settings import Http
from ocsvm_monitor.daemon.web.server import WebServer
from ocsvm_monitor.daemon.web.source import (
    ConnectionStatus,
    DaemonStatus,
    DamagedFile,
    DropSummary,
    FitStatistics,
    OperationOutcome,
    Subscription,
    UnavailableError,
)
from ocsvm_monitor.daemon.web.timeline import Timeline
from ocsvm_monitor.engine.views import Alarm, AssetDetail, AssetStatus, Cause, Scores, SignalDetail

NOW = time.time()
MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>&amp;"
SPECIAL_NAMES = [
    MARKUP,
    'quote " and \\ and \\n',
    "line\nbreak\r\x00\x1b[2J",
    "north//P 1?a=b&c+d#e%2F%",
    "..",
    "ポンプ°µ🔥",
    "lone\ud800",
    "lone\ud801",
    "lone\\ud800",
    "lone\\u005cud800",
    '"} 1\nocsvm_injected{a="',
]
OVERHEAT_CAUSE = Cause("temperature", 0.7, 81.5, 62.0, "°C")
SIGNALS = (
    SignalDetail("current", "A", 12.1, None, 12.0, 0.2, 12.0, None),
    SignalDetail("temperature", "°C", 81.5, None, 62.0, 1.0, 61.0, None, age=5.0),
    SignalDetail("recipe", "", 7.0, "blue", nan, nan, nan, None),
    SignalDetail("hours", "h", 900.0, None, nan, nan, nan, "counter"),
)


def escape_with_backslashes(name):
    return name.encode(errors="backslashreplace").decode()


def create_asset(name, **changes):
    return AssetStatus(
        group="pumps",
        asset=name,
        labels={},
        state="watching",
        reason="Every signal is as expected.",
        mode=None,
        progress=1.0,
        learning_left=None,
        score=0.5,
        severity=0.25,
        severity_max=0.3,
        alarms=(),
        alarms_total=(0, 0, 0, 0),
        escalations_total=(0, 0, 0, 0),
        shelved_until=None,
        scored_total=1000,
        flagged_total=0,
        last_reading=NOW,
        last_fit=NOW - 600,
        support_vectors=40,
    )._replace(**changes)


def create_alarmed_asset(name, severity=3.0, causes=(OVERHEAT_CAUSE,), **changes):
    alarms = (Alarm("anomaly", NOW - 200, causes),)
    defaults = {"alarms": alarms, "alarms_total": (2, 0, 0, 0), "severity_max": severity}
    return create_asset(name, severity=severity, **defaults | changes)


def create_unscored_asset(name, state, **changes):
    return create_asset(name, state=state, score=None, severity=None, severity_max=None, **changes)


def create_plant():
    """Returns one asset in each condition, worst first."""
    return [
        create_alarmed_asset("hot", 9.0, labels={"line": "4"}, mode="blue"),
        create_alarmed_asset("warm", 2.0),
        create_unscored_asset("broken", "failed", reason="No signal varies.", last_fit=None),
        create_unscored_asset("mute", "stale", reason="Silent for 20 minutes."),
        create_alarmed_asset("known", 20.0, shelved_until=NOW + 3600),
        create_asset("restless", severity_max=0.9),
        create_asset("calm"),
        create_unscored_asset(
            "new", "learning", progress=0.4, learning_left=10800.0, last_fit=None
        ),
        create_unscored_asset("off", "stopped"),
    ]


def create_assets_with_special_names():
    return [
        create_alarmed_asset(
            name, causes=(Cause(name, 1.0, 2.0, 1.0, name, name),), mode=name, reason=name
        )._replace(labels={"site": name})
        for name in SPECIAL_NAMES
    ]


def create_daemon_status(**changes):
    defaults = {
        "started": NOW - 3600,
        "groups": ("pumps",),
        "connection": ConnectionStatus(
            "mqtt://broker:1883", is_connected=True, is_subscribed=True, since=NOW
        ),
        "subscriptions": (Subscription("plant/+/telemetry", ("pumps",), delivered=True),),
        "received": {"pumps": 1234},
    }
    return DaemonStatus(**defaults | changes)


def create_status_with_problems():
    return create_daemon_status(
        groups=("pumps", "fans"),
        connection=ConnectionStatus("mqtt://broker:1883", True, True, NOW, failures={"refused": 2}),
        subscriptions=(*create_daemon_status().subscriptions, Subscription("fnas/#", ("fans",))),
        dropped=(
            DropSummary("pumps", "malformed", 7, "plant/P-9/telemetry", MARKUP, NOW),
            DropSummary("pumps", "overload", 0),
        ),
        fits=FitStatistics({("pumps", "ok"): 2}).add_duration(0.05).add_duration(99.0),
        save=OperationOutcome(NOW, "No space left on device"),
        reload=OperationOutcome(NOW, "line 3: unknown key"),
        damaged=(DamagedFile("P-1.model", "bad checksum; the previous one is in use"),),
    )


def create_scores(rows):
    """Creates Scores from (name, time, severity) rows."""
    names = list(dict.fromkeys(row[0] for row in rows))
    index = {name: number for number, name in enumerate(names)}
    zeros = np.zeros(len(rows))
    return Scores(
        names=names,
        signals=[()] * len(names),
        asset=np.array([index[row[0]] for row in rows], np.intp),
        time=np.array([row[1] for row in rows], float),
        severity=np.array([row[2] for row in rows], float),
        **dict.fromkeys(["tag", "state", "score", "kinds", "raised", "top_signal"], zeros),
        **dict.fromkeys(["values", "expected", "spread"], zeros[:, None][:, :0]),
    )


class StubStatusSource:
    """A StatusSource that returns the values that a test sets."""

    def __init__(self, assets=(), status=None):
        self.timeline = Timeline()
        self.statuses = list(assets)
        self.daemon_status = status or create_daemon_status()
        self.signals = {}
        self.history = {}
        self.is_loop_running = True

    def is_healthy(self):
        return self.is_loop_running

    def get_status(self):
        return self.daemon_status

    def get_assets(self):
        if not self.is_loop_running:
            raise UnavailableError
        return self.statuses

    def get_details(self, names):
        statuses_by_name = {status.name: status for status in self.get_assets()}
        return [
            AssetDetail(
                statuses_by_name[name],
                self.signals.get(name, SIGNALS),
                self.history.get(name, ()),
                1,
                4000,
            )
            for name in names
            if name in statuses_by_name
        ]


@contextmanager
def run_web_server(source, **http):
    server = WebServer(Http(**{"listen": f"127.0.0.1:{reserve_port()}"} | http), source)
    server.start()
    try:
        yield server
    finally:
        server.stop()


def fetch_document(server, path):
    """Fetches an API document. Fails on NaN and Infinity, which are not valid JSON."""

    def reject_constant(constant):
        raise AssertionError(constant)

    status_code, body = http_get(f"{server.url}/api/v1/{path}")
    assert status_code == 200, body
    return json.loads(body, parse_constant=reject_constant)
