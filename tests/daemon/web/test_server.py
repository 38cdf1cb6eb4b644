import gzip
import http.client
import socket
import threading
from contextlib import ExitStack, closing

import pytest

from bench.servers import DEFAULT_TIMEOUT_SECONDS, http_get, is_listening, wait_until
from ocsvm_monitor.config.settings import Http
from ocsvm_monitor.daemon.web import server as server_module
from ocsvm_monitor.daemon.web.addresses import (
    format_local_url,
    guess_public_url,
    parse_listen_address,
)
from ocsvm_monitor.daemon.web.server import MAX_CONNECTIONS, WebServer
from ocsvm_monitor.daemon.web.source import ConnectionStatus
from ocsvm_monitor.errors import OperationError
from tests.daemon.web.views import (
    StubStatusSource,
    create_asset,
    create_daemon_status,
    create_plant,
    run_web_server,
)


@pytest.fixture(scope="module")
def server():
    with run_web_server(StubStatusSource(create_plant())) as server:
        yield server


def send_request(server, method, path, **headers):
    with closing(
        http.client.HTTPConnection("127.0.0.1", server.port, DEFAULT_TIMEOUT_SECONDS)
    ) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response, response.read()


def open_connection(server):
    return socket.create_connection(("127.0.0.1", server.port), DEFAULT_TIMEOUT_SECONDS)


def send_raw_request(server, data):
    with open_connection(server) as connection, connection.makefile("rb") as stream:
        connection.sendall(data)
        return stream.read()


def test_the_default_address_is_loopback():
    assert parse_listen_address(Http().listen) == ("127.0.0.1", 10883)


@pytest.mark.parametrize(
    ("listen", "url"),
    [
        ("0.0.0.0:80", "http://127.0.0.1:80"),
        ("[::]:80", "http://[::1]:80"),
        ("[fd00::2]:80", "http://[fd00::2]:80"),
        ("edge:80", "http://edge:80"),
    ],
)
def test_the_local_url_maps_wildcard_addresses_to_loopback(listen, url):
    assert format_local_url(*parse_listen_address(listen)) == url


def test_the_public_url_of_a_wildcard_address_uses_the_hostname():
    assert guess_public_url("0.0.0.0", 80) == f"http://{socket.gethostname()}:80"


def test_the_error_for_a_port_in_use_names_the_port_and_the_setting(server):
    second = WebServer(Http(listen=f"127.0.0.1:{server.port}"), StubStatusSource())
    with pytest.raises(
        OperationError, match=rf"{server.port}: Address already in use.*http.listen"
    ):
        second.start()
    second.stop()


def test_stop_releases_the_port_although_a_client_is_connected():
    with ExitStack() as stack:
        with run_web_server(StubStatusSource()) as first:
            idle_connection = stack.enter_context(open_connection(first))
            assert http_get(f"{first.url}/-/healthy")[0] == 200
        assert idle_connection.recv(1) == b""
        assert not is_listening(first.port)
        with run_web_server(StubStatusSource(), listen=f"127.0.0.1:{first.port}") as second:
            assert http_get(f"{second.url}/-/healthy")[0] == 200


@pytest.mark.parametrize(
    "path", ["/nothing", "/metrics/x", "/page/", "/page/../server.py", "/api/v2/assets", "/-/quit"]
)
def test_unknown_paths_are_404(server, path):
    assert send_request(server, "GET", path)[0].status == 404


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_write_methods_are_405(server, method):
    response, _ = send_request(server, method, "/api/v1/assets/pumps/hot")
    assert (response.status, response.headers["Allow"]) == (405, "GET, HEAD")


def test_head_has_no_body(server):
    head, _, body = send_raw_request(server, b"HEAD / HTTP/1.1\r\n\r\n").partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200") and body == b""


def test_an_http_1_0_proxy_gets_no_chunks(server):
    assert send_raw_request(server, b"GET /-/ready HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\nReady.\n")


def test_malformed_requests_are_400(server):
    assert b"400" in send_raw_request(server, b"\x10\x0c\x00\x04MQTT\r\n")
    assert send_request(server, "GET", "/api/v1/assets/%ff")[0].status == 400


def test_gzip_is_used_only_if_the_client_accepts_it(server):
    _, plain = send_request(server, "GET", "/", **{"Accept-Encoding": "gzip;q=0"})
    response, compressed = send_request(server, "GET", "/", **{"Accept-Encoding": "deflate, gzip"})
    assert response.headers["Content-Encoding"] == "gzip"
    assert gzip.decompress(compressed) == plain


def test_the_content_security_policy_forbids_inline_and_cross_origin_sources(server):
    policy = send_request(server, "GET", "/")[0].headers["Content-Security-Policy"]
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert policy.startswith("default-src 'none'")
    assert sources == {"'none'", "'self'", "'script'"}


def test_health_follows_the_loop_and_readiness_the_broker():
    source = StubStatusSource(
        status=create_daemon_status(
            connection=ConnectionStatus("mqtt://b", problem="Wrong password.")
        )
    )
    with run_web_server(source) as server:

        def get_status_codes():
            return [
                http_get(server.url + path)[0] for path in ("/-/healthy", "/-/ready", "/metrics")
            ]

        assert get_status_codes() == [200, 503, 200]
        assert (
            http_get(f"{server.url}/-/ready")[1] == "Not connected to mqtt://b: Wrong password.\n"
        )
        source.daemon_status = create_daemon_status(
            connection=ConnectionStatus("mqtt://b", is_connected=True)
        )
        assert get_status_codes() == [200, 503, 200]
        source.daemon_status = create_daemon_status()
        assert get_status_codes() == [200, 200, 200]
        source.is_loop_running = False
        assert get_status_codes() == [503, 503, 503]


def test_a_handler_exception_is_logged_and_not_sent_to_the_client(caplog):
    source = StubStatusSource()
    source.get_assets = lambda: 1 / 0
    with run_web_server(source) as server:
        status_code, body = http_get(f"{server.url}/metrics")
        assert status_code == 500 and "division" not in body and "division" in caplog.text
        assert http_get(f"{server.url}/-/healthy")[0] == 200


def test_a_scrape_that_fails_midway_is_an_incomplete_response():
    broken = StubStatusSource([create_asset("a", alarms_total=())])
    with run_web_server(broken) as server, pytest.raises(http.client.IncompleteRead):
        send_request(server, "GET", "/metrics")


def test_an_idle_client_is_disconnected(server, monkeypatch):
    monkeypatch.setattr(server_module, "TIMEOUT_SECONDS", 0.2)
    assert send_raw_request(server, b"GET /metr") == b""


def test_stalled_clients_block_no_scrape_and_hold_few_threads(monkeypatch):
    monkeypatch.setattr(server_module, "TIMEOUT_SECONDS", 10 * DEFAULT_TIMEOUT_SECONDS)
    assets = [create_asset(f"P-{number}") for number in range(5000)]
    with run_web_server(StubStatusSource(assets)) as server, ExitStack() as stack:
        thread_count = threading.active_count()
        for _ in range(2 * MAX_CONNECTIONS):
            stack.enter_context(open_connection(server)).sendall(b"GET /metr")
        for _ in range(3):  # the responses exceed the socket buffers, and are never read
            stack.enter_context(open_connection(server)).sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        status_code, body = http_get(f"{server.url}/metrics", DEFAULT_TIMEOUT_SECONDS)
        assert status_code == 200 and body.count("ocsvm_severity{") == len(assets)
        wait_until(lambda: threading.active_count() <= thread_count + MAX_CONNECTIONS)
