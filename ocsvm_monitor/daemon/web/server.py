"""The HTTP server: one thread and one request per connection, up to MAX_CONNECTIONS."""

import logging
import socket
import socketserver
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from ocsvm_monitor.config.settings import Http
from ocsvm_monitor.daemon.web.addresses import (
    format_local_url,
    get_allowed_host_names,
    guess_public_url,
    is_host_allowed,
    parse_listen_address,
)
from ocsvm_monitor.daemon.web.routes import Response, Routes, create_error_response
from ocsvm_monitor.daemon.web.source import StatusSource
from ocsvm_monitor.errors import OperationError

MAX_CONNECTIONS = 32
TIMEOUT_SECONDS = 10.0
"""The socket timeout for each read and write."""
STOP_POLL_SECONDS = 0.25

HEADERS = {
    "Cache-Control": "no-store",
    "Connection": "close",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self';"
        " require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "no-referrer",
    "Vary": "Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger(__name__)


class WebServer:
    def __init__(self, http: Http, source: StatusSource) -> None:
        self._http = http
        self._source = source
        self._listener: _Listener | None = None
        self._host, self.port = parse_listen_address(http.listen)

    @property
    def url(self) -> str:
        return format_local_url(self._host, self.port)

    def start(self) -> None:
        try:
            listener = _Listener(self._host, self.port)
        except OSError as error:
            raise OperationError(
                f"Cannot listen on {self._http.listen}: {error.strerror}. Set http.listen to a free"
                " port on one of this machine's addresses."
            ) from error
        self.port = listener.server_address[1]
        listener.routes = Routes(
            self._source, self._http.external_url or guess_public_url(self._host, self.port)
        )
        self._listener = listener
        self.apply_settings(self._http)
        threading.Thread(
            target=listener.serve_forever, args=(STOP_POLL_SECONDS,), name="http", daemon=True
        ).start()

    def apply_settings(self, http: Http) -> None:
        """Updates the allowed Host headers. A change of `http.listen` needs a restart."""
        if listener := self._listener:
            bound_address = listener.socket.getsockname()[0]
            listener.allowed_host_names = get_allowed_host_names(http, bound_address)

    def stop(self) -> None:
        if self._listener is not None:
            self._listener.shutdown()
            self._listener.server_close()
            self._listener = None


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128
    routes: Routes
    allowed_host_names: frozenset[str] | None

    def __init__(self, host: str, port: int) -> None:
        self._connections: list[socket.socket] = []
        self._connection_closed = threading.Condition()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._connection_closed:
            # Evict the oldest connection. If new ones were rejected instead, stalled clients
            # could lock Prometheus out.
            if len(self._connections) >= MAX_CONNECTIONS:
                _shut_down_connection(self._connections[0])
                self._connection_closed.wait_for(lambda: len(self._connections) < MAX_CONNECTIONS)
            self._connections.append(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        with self._connection_closed:
            if request in self._connections:
                self._connections.remove(request)
            request.close()
            self._connection_closed.notify()

    def server_close(self) -> None:
        super().server_close()
        with self._connection_closed:
            for connection in self._connections:
                _shut_down_connection(connection)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):
            log.exception("An HTTP request failed")


def _shut_down_connection(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self) -> None:
        self.request.settimeout(TIMEOUT_SECONDS)
        super().setup()

    def parse_request(self) -> bool:
        """Checks the Host header before any method is dispatched."""
        if not super().parse_request():
            return False
        host = self.headers.get("Host", "").strip()
        if is_host_allowed(host, self.server.allowed_host_names):
            return True
        message = f"The host {host!r} is not allowed. Add its name to http.allowed_hosts."
        self._write_response(create_error_response(self.path, 403, message))
        return False

    def do_GET(self) -> None:
        self._write_response(self.server.routes.create_response(self.path))

    def _write_response(self, response: Response) -> None:
        body = response.body
        self.send_response(response.status_code)
        self.send_header("Content-Type", response.content_type)
        for name, value in HEADERS.items():
            self.send_header(name, value)
        if _accepts_gzip(self.headers.get("Accept-Encoding", "")):
            self.send_header("Content-Encoding", "gzip")
            body = _compress_gzip(body)
        # Streamed, so that a stalled client holds one chunk in memory, not a whole scrape.
        if self.request_version == "HTTP/1.1":
            self.send_header("Transfer-Encoding", "chunked")
            body = _encode_chunked(body)
        self.end_headers()
        if self.command != "HEAD":
            for chunk in body:
                self.wfile.write(chunk)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self.send_response(405)
        self.send_header("Allow", "GET, HEAD")
        self.send_header("Content-Length", "0")
        self.send_header("Connection", "close")
        self.end_headers()

    do_PUT = do_PATCH = do_DELETE = do_POST

    def version_string(self) -> str:
        return "ocsvm-monitor"

    def log_message(self, format: str, *args: Any) -> None:
        """Disables the access log, which would flood the journal with a line per scrape."""


def _accepts_gzip(header: str) -> bool:
    return "gzip" in header.lower().replace(" ", "").split(",")


def _compress_gzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _encode_chunked(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in filter(None, chunks):
        yield b"%x\r\n%b\r\n" % (len(chunk), chunk)
    yield b"0\r\n\r\n"
