"""Maps request paths to responses. All routes are read-only."""

import logging
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from ocsvm_monitor.daemon.web import api, metrics
from ocsvm_monitor.daemon.web.source import StatusSource, UnavailableError
from ocsvm_monitor.errors import InputError

TEXT_CONTENT_TYPE = "text/plain; charset=utf-8"
METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
JSON_CONTENT_TYPE = "application/json"
CONTENT_TYPE_BY_SUFFIX = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
PAGE_DIRECTORY = Path(__file__).with_name("page")

log = logging.getLogger(__name__)


class Response(NamedTuple):
    status_code: int
    content_type: str
    body: Iterable[bytes]


class Routes:
    def __init__(self, source: StatusSource, url: str) -> None:
        self._source = source
        self._url = url
        self._version = version("ocsvm-monitor")
        # Read once, so that an upgrade on disk cannot serve a newer page against this API.
        self._static_files = {
            f"/page/{file.name}": Response(
                200, CONTENT_TYPE_BY_SUFFIX[file.suffix], [file.read_bytes()]
            )
            for file in PAGE_DIRECTORY.iterdir()
            if file.suffix in CONTENT_TYPE_BY_SUFFIX
        }
        self._static_files["/"] = self._static_files.pop("/page/index.html")

    def create_response(self, target: str) -> Response:
        path, _, query = target.partition("?")
        try:
            if path.startswith("/api/"):
                parameters = dict(parse_qsl(query, errors="surrogatepass"))
                return Response(200, JSON_CONTENT_TYPE, self._route_api(path, parameters))
            return self._route_non_api(path)
        except api.NotFoundError as error:
            return create_error_response(path, 404, str(error))
        except InputError as error:
            return create_error_response(path, 400, str(error))
        except UnicodeDecodeError:
            return create_error_response(path, 400, "The address is not valid UTF-8.")
        except UnavailableError:
            return create_error_response(
                path, 503, "The monitor's main loop did not answer in time."
            )
        except Exception:
            log.exception("The request for %r failed", path)
            return create_error_response(path, 500, "Internal error. See the monitor's log.")

    def _route_non_api(self, path: str) -> Response:
        if path == "/metrics":
            status = self._source.get_status()
            url = (status.external_url or self._url).rstrip("/")
            scrape = metrics.Scrape(status, self._source.get_assets(), url, self._version)
            return Response(200, METRICS_CONTENT_TYPE, metrics.render_metrics(scrape))
        if path in ("/-/healthy", "/-/ready") and not self._source.is_healthy():
            return create_error_response(path, 503, "The main loop is stalled.")
        if path == "/-/healthy":
            return Response(200, TEXT_CONTENT_TYPE, [b"Healthy.\n"])
        if path == "/-/ready":
            if problem := api.describe_connection_problem(self._source.get_status().connection):
                return create_error_response(path, 503, problem)
            return Response(200, TEXT_CONTENT_TYPE, [b"Ready.\n"])
        if path in self._static_files:
            return self._static_files[path]
        raise api.NotFoundError("No such page. Try /, /metrics or /api/v1/assets.")

    def _route_api(self, path: str, parameters: Mapping[str, str]) -> Iterable[bytes]:
        if path == "/api/v1/status":
            return [
                api.encode_json(
                    api.create_status_document(self._source.get_status(), self._version)
                )
            ]
        if path == "/api/v1/assets":
            return api.stream_asset_list(self._source.get_assets(), parameters)
        # Browsers and proxies normalise `..` and `//` in a path, but not in a query.
        if path == "/api/v1/asset":
            name = parameters.get("name", "")
        elif path.startswith("/api/v1/assets/"):
            name = unquote(path.removeprefix("/api/v1/assets/"), errors="surrogatepass")
        else:
            raise api.NotFoundError("No such path. Try /api/v1/status or /api/v1/assets.")
        return [api.encode_json(api.create_asset_document(self._source, name))]


def create_error_response(path: str, status_code: int, message: str) -> Response:
    if path.startswith("/api/"):
        return Response(status_code, JSON_CONTENT_TYPE, [api.encode_json({"error": message})])
    return Response(
        status_code, TEXT_CONTENT_TYPE, [f"{message}\n".encode(errors="backslashreplace")]
    )
