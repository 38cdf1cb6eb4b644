"""TLS, client certificates and WebSockets, against mosquitto."""

import subprocess

import pytest

from bench import servers
from ocsvm_monitor.config.settings import Mqtt
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.mqtt.connector import check_secrets
from tests.mqtt.harness import open_connection


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pki")
    for name, issuer in [("ca", None), ("untrusted", None), ("broker", "ca"), ("client", "ca")]:
        servers.create_certificate(directory, name, issuer)
    return directory


@pytest.fixture(scope="module")
def listeners(pki):
    """One broker, and the port of each of its listeners."""
    tls = f"cafile {pki}/ca.pem\ncertfile {pki}/broker.pem\nkeyfile {pki}/broker.key"
    websockets = "protocol websockets\nsocket_domain ipv4"
    listener_configs = {
        "mqtts": tls,
        "mutual": f"{tls}\nrequire_certificate true",
        "ws": websockets,
        "wss": f"{websockets}\n{tls}",
    }
    ports = {kind: servers.reserve_port() for kind in listener_configs}
    config = "\n".join(
        f"listener {ports[kind]} 127.0.0.1\n{listener_configs[kind]}" for kind in listener_configs
    )
    with servers.run_mosquitto(pki, config) as broker:
        yield broker, ports


def create_tls_settings(pki, **names):
    return {f"{key}_file": str(pki / name) for key, name in names.items()}


@pytest.mark.parametrize("version", ["3.1.1", "5"])
@pytest.mark.parametrize("kind", ["mqtts", "mutual", "ws", "wss"])
def test_each_transport_carries_small_and_large_messages(pki, listeners, kind, version):
    broker, ports = listeners
    client_files = {"cert": "client.pem", "key": "client.key"} if kind == "mutual" else {}
    tls = {} if kind == "ws" else create_tls_settings(pki, ca="ca.pem", **client_files)
    url = f"{kind.replace('mutual', 'mqtts')}://127.0.0.1:{ports[kind]}"
    topic = f"{kind}/{version}"
    sent = [b"%d" % number * (number % 150 or 9000) for number in range(300)]
    with open_connection(url, [topic], client_id=topic, tls=tls, version=version) as harness:
        harness.wait_until_ready()
        broker.publish([(topic, payload) for payload in sent])
        assert harness.receive_payloads(len(sent)) == sent


@pytest.mark.parametrize(
    ("host", "kind", "authority", "expected_text"),
    [
        ("127.0.0.1", "mqtts", "untrusted.pem", "not trusted"),
        ("127.0.0.1", "mqtts", None, "not trusted"),
        ("localhost", "mqtts", "ca.pem", "mismatch"),
    ],
)
def test_the_broker_is_verified(pki, listeners, host, kind, authority, expected_text):
    tls = create_tls_settings(pki, ca=authority) if authority else {}
    with open_connection(f"mqtts://{host}:{listeners[1][kind]}", tls=tls) as harness:
        harness.wait_until(lambda: harness.connection.failure)
        assert harness.connection.failure.cause == "tls"
        assert expected_text in harness.connection.failure.message


def test_missing_client_certificate_is_reported(pki, listeners):
    url = f"mqtts://127.0.0.1:{listeners[1]['mutual']}"
    with open_connection(url, tls=create_tls_settings(pki, ca="ca.pem")) as harness:
        harness.wait_until(lambda: harness.connection.failure)
        assert "mqtt.tls.cert_file" in harness.connection.failure.message


@pytest.mark.parametrize(("scheme", "kind"), [("mqtt", "mqtts"), ("mqtts", None), ("ws", None)])
def test_wrong_scheme_for_a_port_is_reported(listeners, scheme, kind):
    broker, ports = listeners
    with open_connection(f"{scheme}://127.0.0.1:{ports.get(kind, broker.port)}") as harness:
        harness.wait_until(lambda: harness.connection.failure)
        assert "port" in harness.connection.failure.message


@pytest.mark.parametrize(
    ("names", "key"),
    [
        ({"ca": "absent.pem"}, "ca_file"),
        ({"ca": "ca.key"}, "ca_file"),
        ({"cert": "client.pem", "key": "broker.key"}, "cert_file"),
    ],
)
def test_unusable_files_are_rejected_before_connecting(pki, names, key):
    mqtt = Mqtt.model_validate(
        {"url": "mqtts://127.0.0.1:1", "tls": create_tls_settings(pki, **names)}
    )
    with pytest.raises(InputError, match=key):
        check_secrets(mqtt)


def test_certificates_from_the_mosquitto_manual_are_accepted_and_verified(tmp_path, pki):
    """The CA has no keyUsage, and the broker's certificate has its host name only in the CN."""
    for arguments in [
        "req -new -x509 -nodes -extensions v3_ca -subj /CN=ca -keyout ca.key -out ca.crt",
        "req -new -nodes -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ]:
        command = [servers.find_program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    config = f"certfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key"
    tls = create_tls_settings(tmp_path, ca="ca.crt")
    with servers.run_mosquitto(tmp_path, config) as broker:
        with open_connection(f"mqtts://localhost:{broker.port}", tls=tls) as harness:
            harness.wait_until_ready()
        other_ca = create_tls_settings(pki, ca="ca.pem")
        for host, settings in [("127.0.0.1", tls), ("localhost", other_ca)]:
            with open_connection(f"mqtts://{host}:{broker.port}", tls=settings) as harness:
                harness.wait_for_failure("tls")
