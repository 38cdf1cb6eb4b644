"""The HTTP listen address, and URLs of the server."""

import socket
from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from ocsvm_monitor.config.settings import Http

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def parse_listen_address(listen: str) -> tuple[str, int]:
    parts = urlsplit(f"//{listen}")
    return parts.hostname or "0.0.0.0", parts.port or 0


def format_local_url(host: str, port: int) -> str:
    """Returns the URL at which a process on this host reaches the listener."""
    host = _LOOPBACK_BY_WILDCARD.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def guess_public_url(host: str, port: int) -> str:
    """Returns the default URL for remote users, for when `http.external_url` is unset."""
    return format_local_url(socket.gethostname() if host in _LOOPBACK_BY_WILDCARD else host, port)


def get_allowed_host_names(http: Http, bound_address: str) -> frozenset[str] | None:
    """Returns the names that a Host header may have, or None if any name is allowed."""
    if not (http.allowed_hosts or ip_address(bound_address).is_loopback):
        return None
    external_host = urlsplit(http.external_url or "").netloc
    hosts = filter(None, ["localhost", http.listen, external_host, *http.allowed_hosts])
    return frozenset(map(_parse_host_name, hosts))


def is_host_allowed(host_header: str, allowed_names: Collection[str] | None) -> bool:
    """Prevents DNS rebinding, which needs a name. A browser never omits the header."""
    if allowed_names is None or not host_header:
        return True
    name = _parse_host_name(host_header)
    try:
        ip_address(name)
    except ValueError:
        return bool(name) and name in allowed_names
    return True


def _parse_host_name(authority: str) -> str:
    """Returns the host as a browser sends it, without the port. Empty if it is malformed."""
    try:
        return (urlsplit(f"//{authority}").hostname or "").encode("idna").decode().removesuffix(".")
    except ValueError:
        return ""


def escape_path_segment(name: str) -> str:
    """Percent-encodes `name` as one path segment. Names from JSON may contain lone surrogates."""
    return quote(name, safe="", errors="surrogatepass")


def format_asset_path(group: str, asset: str) -> str:
    return f"{escape_path_segment(group)}/{escape_path_segment(asset)}"
