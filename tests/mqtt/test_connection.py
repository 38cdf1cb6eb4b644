"""Connection failures and recovery, against mosquitto."""

import os
import resource
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from bench import servers
from ocsvm_monitor.mqtt import publish_queue
from tests.mqtt.harness import create_password_config, open_connection

VERSIONS = pytest.mark.parametrize("version", ["3.1.1", "5"])


def create_messages(start, stop):
    return [("plant/a", b"%d" % number) for number in range(start, stop)]


def create_payloads(start, stop):
    return [payload for _, payload in create_messages(start, stop)]


def test_connects_to_a_broker_that_starts_later(broker):
    broker.stop()
    with open_connection(broker.url) as harness:
        harness.wait_for_failure("unreachable")
        assert not harness.connection.is_connected
        broker.start()
        harness.wait_until_ready()
        assert harness.connection.failure is None


def test_broker_restarts_resubscribe_and_are_not_reported_as_a_duplicate_id(broker):
    with open_connection(broker.url) as harness:
        for count in range(1, 5):
            harness.wait_until_ready()
            broker.publish(create_messages(count - 1, count))
            assert harness.receive_payloads(count) == create_payloads(0, count)
            failure_count = sum(harness.connection.failure_counts.values())
            broker.stop()
            harness.wait_until(
                lambda: sum(harness.connection.failure_counts.values()) > failure_count + 1  # noqa: B023
            )
            broker.start()
        assert harness.connection.failure_counts["lost"] == 4
        assert harness.connection.failure_counts["duplicate_client_id"] == 0


def test_unresponsive_broker_times_out_and_is_reconnected(broker):
    with open_connection(broker.url, keepalive="5s") as harness:
        harness.wait_until_ready()
        broker.process.send_signal(signal.SIGSTOP)
        try:
            harness.wait_for_failure("timeout")
            assert not harness.connection.is_connected
        finally:
            broker.process.send_signal(signal.SIGCONT)
        harness.wait_until_ready()


def test_slow_dns_lookup_does_not_block_the_caller(broker, monkeypatch):
    lookup_released, resolve = threading.Event(), socket.getaddrinfo

    def resolve_slowly(*arguments, **options):
        assert threading.current_thread() is not threading.main_thread()
        lookup_released.wait(servers.DEFAULT_TIMEOUT_SECONDS)
        return resolve(*arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_slowly)
    with open_connection(broker.url) as harness:
        assert [harness.connection.receive(0.01) for _ in range(5)] == [[]] * 5
        assert not harness.connection.is_connected
        lookup_released.set()
        harness.wait_until_ready()


@VERSIONS
def test_wrong_password_is_reported_and_a_corrected_file_is_used(tmp_path, caplog, version):
    secret = tmp_path / "secret"
    secret.write_text("not-the-password\n")
    login = {"username": "monitor", "password_file": str(secret), "version": version}
    with (
        servers.run_mosquitto(
            tmp_path, create_password_config(tmp_path, "monitor", "s3cret")
        ) as broker,
        open_connection(broker.url, **login) as harness,
    ):
        harness.wait_for_failure("credentials")
        assert "mqtt.password_file" in caplog.text
        secret.write_bytes(b"\xef\xbb\xbfs3cret\r\n")  # as Notepad saves it
        harness.wait_until_ready()
    assert "not-the-password" not in caplog.text


def test_duplicate_client_id_is_reported(broker, caplog):
    with open_connection(broker.url) as first, open_connection(broker.url) as second:

        def is_duplicate_detected():
            second.connection.receive(0.02)
            return first.connection.failure_counts["duplicate_client_id"]

        first.wait_until(is_duplicate_detected)
    assert "mqtt.client_id" in caplog.text


@VERSIONS
def test_nothing_is_lost_or_repeated_across_restarts_of_either_side(tmp_path, version):
    persistence_config = f"persistence true\npersistence_location {tmp_path}/"
    with servers.run_mosquitto(tmp_path, persistence_config) as broker:
        with open_connection(broker.url, version=version) as harness:
            harness.wait_until_ready()
            broker.publish(create_messages(0, 300))
            first = harness.receive_payloads(1)  # stops with messages in flight
        broker.publish(create_messages(300, 600))
        broker.stop()
        broker.start()
        with open_connection(broker.url, version=version) as harness:
            assert first + harness.receive_payloads(600 - len(first)) == create_payloads(0, 600)


@pytest.mark.parametrize("window", [1, 20])
def test_poll_delay_does_not_overflow_the_broker_queue(tmp_path, window):
    with (
        servers.run_mosquitto(tmp_path, f"max_inflight_messages {window}") as broker,
        open_connection(broker.url) as harness,
    ):
        harness.wait_until_ready()
        for start in range(0, 5400, 900):
            broker.publish(create_messages(start, start + 900))
            harness.receive_payloads(start + 900)
        assert harness.receive_payloads(5400) == create_payloads(0, 5400)


def test_filters_that_the_config_no_longer_has_are_unsubscribed(broker):
    with open_connection(broker.url, ["old/#", "plant/#"]) as harness:
        harness.wait_until_ready()
        session_filters = harness.connection.subscriptions.session_filters
    with open_connection(broker.url, ["plant/#"], session_filters=session_filters) as harness:
        harness.wait_until(lambda: harness.connection.subscriptions.session_filters == {"plant/#"})
        broker.publish([("old/a", b"old"), ("plant/a", b"new")])
        assert harness.receive_payloads(1) == [b"new"]


@VERSIONS
def test_overlapping_filters_deliver_one_copy(broker, version):
    with open_connection(
        broker.url, ["plant/+/x", "plant/a/+", "plant/a/x"], version=version
    ) as harness:
        harness.wait_until_ready()
        broker.publish([("plant/a/x", b"both"), ("plant/b/x", b"one"), ("plant/a/y", b"other")])
        assert harness.receive_payloads(3) == [b"both", b"one", b"other"]


def test_retained_messages_are_flagged(broker):
    broker.publish([("plant/a", b"stored")], retain=True)
    with open_connection(broker.url) as harness:
        harness.receive_payloads(1)
        broker.publish([("plant/a", b"live")], retain=True)
        harness.receive_payloads(2)
        assert [(m[1], m[3]) for m in harness.messages] == [(b"stored", True), (b"live", False)]


def test_property_that_paho_rejects_does_not_stall_delivery(broker):
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("note", "\ufeff" + "x" * 200)
    with open_connection(broker.url, version="5") as harness:
        harness.wait_until_ready()
        sender = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        sender.connect("127.0.0.1", broker.port)
        sender.publish("plant/a", b"marked", qos=1, properties=properties)
        sender.publish("plant/a", b"next", qos=1)
        assert harness.receive_payloads(2) == [b"marked", b"next"]
        sender.disconnect()


@VERSIONS
def test_oversized_message_is_truncated_and_the_next_is_intact(broker, version):
    with open_connection(broker.url, version=version) as harness:
        harness.wait_until_ready()
        broker.publish([("plant/a", b"x" * 20_000_000), ("plant/a", b"next")])
        oversized, following = harness.receive_payloads(2)
        assert harness.connection.max_payload_bytes < len(oversized) < 500_000
        assert following == b"next"


def test_a_descriptor_above_1024_works(broker):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1030):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        harness = stack.enter_context(open_connection(broker.url))
        harness.wait_until_ready()
        subprocess.run(
            [servers.find_program("mosquitto_pub"), "-L", f"{broker.url}/plant/a", "-m", "high"],
            check=True,
        )
        assert harness.receive_payloads(1) == [b"high"]


def test_publish_queue_buffers_until_connected_and_is_bounded(broker, monkeypatch):
    monkeypatch.setattr(publish_queue, "MAX_PENDING_MESSAGES", 100)
    with open_connection(broker.url, client_id="listener") as listener:
        listener.wait_until_ready()
        with open_connection(broker.url, []) as sender:
            for message in create_messages(0, 130):
                sender.connection.publish(*message)
            sender.wait_until_ready()
        assert sender.connection.publish_queue.discarded_count == 30
        assert listener.receive_payloads(100) == create_payloads(30, 130)


def test_only_the_message_that_causes_disconnects_is_discarded(broker):
    with (
        open_connection(broker.url, client_id="listener") as listener,
        open_connection(broker.url, []) as sender,
    ):
        listener.wait_until_ready()
        sender.connection.publish("plant/" * 300 + "too deep for mosquitto", b"poison")
        for message in create_messages(0, 5):
            sender.connection.publish(*message)
        sender.wait_until(lambda: not sender.connection.publish_queue)
        assert listener.receive_payloads(5) == create_payloads(0, 5)
        assert sender.connection.publish_queue.discarded_count == 1
        assert sender.connection.failure_counts["duplicate_client_id"] == 0


@VERSIONS
@pytest.mark.parametrize(
    "reply", [b"HTTP/1.1 400 Bad Request\r\n\r\n" * 9, b"\x20\x03\x00\x77\x00", b"\x20\x00"]
)
def test_malformed_server_reply_is_reported_as_a_failure(reply, version):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        open_connection(f"mqtt://127.0.0.1:{server.getsockname()[1]}", version=version) as harness,
    ):
        harness.connection.receive(0)
        with server.accept()[0] as server_socket:
            server_socket.sendall(reply)
            harness.wait_for_failure("refused")
