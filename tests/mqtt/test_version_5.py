"""MQTT 5 flow control and reason codes. A mock broker sends what mosquitto cannot be made to."""

import socket
from contextlib import contextmanager

import pytest

from bench import servers
from tests.mqtt.harness import open_connection

CONNACK = b"\x20\x03\x00\x00\x00"
PUBLISH_QOS_1 = 3 << 4 | 1 << 1


class MockBroker:
    def __init__(self, listener, harness):
        self.listener, self.harness = listener, harness

    def accept_client(self):
        while True:
            self.harness.connection.receive(0.01)
            try:
                peer = self.listener.accept()[0]
            except BlockingIOError:
                continue
            peer.settimeout(servers.DEFAULT_TIMEOUT_SECONDS)
            peer.recv(4096)  # CONNECT
            return peer


@contextmanager
def run_mock_broker(**options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
        with open_connection(url, version="5", **options) as harness:
            yield MockBroker(listener, harness)


def parse_publishes(data):
    """Yields (packet id, payload) from QoS 1 PUBLISH packets that are shorter than 128 bytes."""
    while data:
        assert data[0] & 0xF6 == PUBLISH_QOS_1
        body, data = data[2 : 2 + data[1]], data[2 + data[1] :]
        topic_end = 2 + body[1]
        yield body[topic_end : topic_end + 2], body[topic_end + 3 :]


@pytest.mark.parametrize("receive_maximum", [1, 10])
def test_unacknowledged_messages_never_exceed_receive_maximum(receive_maximum):
    payloads = [b"%d" % number for number in range(45)]
    with run_mock_broker(filters=[], status_topic="status") as broker:
        connection, received = broker.harness.connection, []
        for payload in payloads:
            connection.publish("events", payload)
        with broker.accept_client() as peer:
            peer.sendall(b"\x20\x06\x00\x00\x03\x21" + receive_maximum.to_bytes(2))
            broker.harness.wait_until_ready()
            while len(received) <= len(payloads):
                connection.receive(0.01)
                publishes = list(parse_publishes(peer.recv(65536)))
                assert 0 < len(publishes) <= receive_maximum
                received += [payload for _, payload in publishes]
                peer.sendall(b"".join(b"\x40\x02" + mid for mid, _ in publishes))
    assert received == [b"online", *payloads]


@pytest.mark.parametrize(
    ("packet", "cause", "expected_text"),
    [
        (b"\xe0\x01\x87", "credentials", "Not authorized"),
        (b"\xe0\x02\x97\x00", "lost", "Quota exceeded"),
        (b"\xe0\x09\x98\x07\x1f\x00\x04kick", "lost", "Administrative action: kick"),
    ],
)
def test_a_disconnect_reason_is_reported_and_is_not_a_duplicate_id(
    packet, cause, expected_text, caplog
):
    with run_mock_broker() as broker:
        connection = broker.harness.connection
        for count in range(1, 5):
            with broker.accept_client() as peer:
                peer.sendall(CONNACK + packet)
            broker.harness.wait_until(lambda count=count: connection.failure_counts[cause] == count)
        assert expected_text in connection.failure.message
        assert sum(connection.failure_counts.values()) == 4
    assert expected_text in caplog.text


def test_repeated_session_takeovers_are_a_duplicate_id():
    with run_mock_broker() as broker:
        for _ in range(3):
            with broker.accept_client() as peer:
                peer.sendall(CONNACK + b"\xe0\x01\x8e")
        broker.harness.wait_for_failure("duplicate_client_id")


def test_a_message_that_the_access_list_rejects_is_counted_and_logged(tmp_path, caplog):
    (tmp_path / "acl").write_text("topic read #\n")
    with (
        servers.run_mosquitto(tmp_path, f"acl_file {tmp_path / 'acl'}") as broker,
        open_connection(broker.url, version="5") as harness,
    ):
        harness.connection.publish("events", b"alarm")
        harness.wait_until(lambda: harness.connection.publish_queue.discarded_count)
    assert "events: Not authorized" in caplog.text
