"""The Host header check, which prevents DNS rebinding."""

import signal

import pytest
import yaml

from bench import servers
from ocsvm_monitor.config.settings import Http
from ocsvm_monitor.daemon.web.addresses import get_allowed_host_names, is_host_allowed
from tests.daemon.web.test_server import send_request
from tests.daemon.web.views import StubStatusSource, run_web_server


@pytest.fixture(scope="module")
def server():
    http = {
        "external_url": "https://proxy.example/m",
        "allowed_hosts": ["Edge.example", "süd.test"],
    }
    with run_web_server(StubStatusSource(), **http) as server:
        yield server


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.:80", "127.0.0.1:1", "[::1]:1", "192.0.2.1"),
        *("proxy.example", "edge.example:8443", "xn--sd-xka.test"),
    ],
)
def test_addresses_and_configured_names_are_accepted(server, host):
    assert send_request(server, "GET", "/metrics", Host=host)[0].status == 200


@pytest.mark.parametrize("path", ["/", "/metrics", "/api/v1/assets"])
@pytest.mark.parametrize("host", ["other.example", "localhost.example", "127.0.0.1.example", "["])
def test_other_names_are_rejected_with_the_remedy(server, path, host):
    response, body = send_request(server, "GET", path, Host=host)
    assert response.status == 403
    assert b"http.allowed_hosts" in body


@pytest.mark.parametrize(
    ("address", "allowed_hosts", "expected"),
    [("::1", [], False), ("0.0.0.0", [], True), ("0.0.0.0", ["edge"], False)],
)
def test_other_listeners_check_only_with_allowed_hosts(address, allowed_hosts, expected):
    names = get_allowed_host_names(Http(allowed_hosts=allowed_hosts), address)
    assert is_host_allowed("other.example", names) == expected


def test_a_reload_applies_allowed_hosts(tmp_path, broker):
    config = servers.write_config(tmp_path, broker.url, {"pumps": {"topic": "plant/{asset}"}})
    with servers.run_monitor(config) as monitor:
        assert send_request(monitor, "GET", "/", Host="edge")[0].status == 403
        settings = yaml.safe_load(config.read_text())
        settings["http"]["allowed_hosts"] = ["edge"]
        config.write_text(yaml.safe_dump(settings))
        monitor.process.send_signal(signal.SIGHUP)
        monitor.wait_until(lambda: send_request(monitor, "GET", "/", Host="edge")[0].status == 200)
