"""Opens a connection to the broker. Blocks on DNS, TCP and TLS, so it runs in a thread."""

import ssl
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from paho.mqtt.client import WebsocketConnectionError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from ocsvm_monitor.config.settings import Mqtt
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.mqtt.client import BufferedClient

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
CONNECT_TIMEOUT_SECONDS = 10.0
SESSION_EXPIRY_SECONDS = 30 * 86400  # how long an MQTT 5 broker keeps a disconnected session
RECEIVE_MAXIMUM = 1000  # unacknowledged messages that an MQTT 5 broker may have in flight

ONLINE_PAYLOAD, OFFLINE_PAYLOAD = b"online", b"offline"
FAILURE_CAUSES = (
    "unreachable",
    "timeout",
    "tls",
    "credentials",
    "refused",
    "lost",
    "duplicate_client_id",
    "subscription_denied",
)


class ConnectionFailure(NamedTuple):
    cause: str
    """One of FAILURE_CAUSES."""
    message: str


@dataclass(frozen=True)
class ConnectionParameters:
    """The parameters of a connection. Changing any of them requires a reconnect."""

    mqtt: Mqtt
    client_id: str
    is_persistent: bool = True
    """The broker keeps subscriptions and messages while the client is disconnected."""
    status_topic: str | None = None

    @property
    def redacted_url(self) -> str:
        """The URL without user name, password or query."""
        url = urlsplit(self.mqtt.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def check_secrets(mqtt: Mqtt) -> None:
    """Raises InputError if the password file or a TLS file is unusable."""
    _read_password(mqtt)
    _create_tls_context(mqtt)


def connect_client(parameters: ConnectionParameters) -> BufferedClient | ConnectionFailure:
    """Returns a client that has sent CONNECT. Rereads secrets, so that rotated ones apply."""
    mqtt = parameters.mqtt
    url = urlsplit(mqtt.url)
    client = BufferedClient(
        mqtt, parameters.client_id, parameters.is_persistent, url.scheme.startswith("ws")
    )
    client.connect_timeout = CONNECT_TIMEOUT_SECONDS
    client.ws_set_options((url.path or "/mqtt") + (f"?{url.query}" if url.query else ""))
    if parameters.status_topic:
        client.will_set(parameters.status_topic, OFFLINE_PAYLOAD, qos=1, retain=True)
    try:
        if mqtt.username is not None:
            client.username_pw_set(mqtt.username, _read_password(mqtt))
        if context := _create_tls_context(mqtt):
            client.tls_set_context(context)
        address = url.hostname or "", url.port or DEFAULT_PORTS[url.scheme]
        keepalive = max(round(mqtt.keepalive), 1)
        if mqtt.version == "5":
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = (
                SESSION_EXPIRY_SECONDS if parameters.is_persistent else 0
            )
            properties.ReceiveMaximum = RECEIVE_MAXIMUM
            client.connect(
                *address, keepalive, clean_start=not parameters.is_persistent, properties=properties
            )
        else:
            client.connect(*address, keepalive)
        client.disable_nagle()
    except InputError as error:
        return ConnectionFailure("credentials", str(error))
    except (OSError, ValueError) as error:
        client.abort_connection()
        return classify_error(error)
    return client


def classify_error(error: Exception) -> ConnectionFailure:
    """Maps a connection `error` to its cause and a message with the likely fix."""
    match error:
        case ssl.SSLCertVerificationError():
            return ConnectionFailure(
                "tls",
                f"its certificate is not trusted ({error.verify_message}). Check "
                "mqtt.tls.ca_file, the host name in mqtt.url and this box's clock",
            )
        case ssl.SSLError():
            return ConnectionFailure(
                "tls",
                f"TLS failed ({error.reason or error.strerror}). Check that this port speaks "
                "TLS, and whether it wants mqtt.tls.cert_file",
            )
        case WebsocketConnectionError():
            return ConnectionFailure("refused", f"{error}. Check the port and path in mqtt.url")
        case TimeoutError():
            return ConnectionFailure(
                "timeout", "it does not answer. Check the network and any firewall"
            )
        case ConnectionResetError() | BrokenPipeError():
            return ConnectionFailure(
                "refused",
                "it hung up without an answer. Check that the scheme in mqtt.url (mqtt, mqtts, "
                "ws or wss) is the one that this port speaks, mqtt.version, and whether the "
                "broker requires mqtt.tls.cert_file",
            )
    detail = getattr(error, "strerror", None) or error
    return ConnectionFailure("unreachable", f"{detail}. Check mqtt.url, and that the broker runs")


def _read_password(mqtt: Mqtt) -> str | None:
    if mqtt.password_file is None:
        return None
    try:
        return mqtt.password_file.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        # A decoding error quotes a byte of the secret.
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InputError(f"Cannot read mqtt.password_file {mqtt.password_file}: {reason}") from None


def _create_tls_context(mqtt: Mqtt) -> ssl.SSLContext | None:
    if urlsplit(mqtt.url).scheme not in ("mqtts", "wss"):
        return None
    tls = mqtt.tls
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
    except OSError as error:
        raise InputError(f"Cannot use mqtt.tls.ca_file {tls.ca_file}: {error.strerror}") from None
    # Strict mode rejects a CA without the keyUsage extension, such as mosquitto-tls(7) creates.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if tls.cert_file:
        try:
            # Without `password`, OpenSSL would prompt for one on the terminal.
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
        except OSError as error:
            raise InputError(
                f"Cannot use mqtt.tls.cert_file {tls.cert_file} with its key: {error.strerror}. "
                "Both must be PEM files that belong together, the key without a pass phrase"
            ) from None
    return context
