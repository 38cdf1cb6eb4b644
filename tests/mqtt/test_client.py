"""Packets from paho's encoder are parsed correctly for any fragmentation of the stream."""

import random
import socket

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from ocsvm_monitor.config.settings import Mqtt
from ocsvm_monitor.mqtt.client import MAX_HEADER_BYTES, BufferedClient

MAX_PAYLOAD_BYTES = 20_000


def create_client(stream, version):
    client = BufferedClient(Mqtt.model_validate({"version": version}), "id", False, False)
    client._sock = stream
    return client


class RecordingSocket:
    def __init__(self):
        self.sent = bytearray()

    def send(self, data):
        self.sent += data
        return len(data)

    def close(self):
        pass


@pytest.mark.parametrize("version", ["3.1.1", "5"])
@pytest.mark.parametrize("seed", range(4))
def test_any_fragmentation_gives_the_same_messages_and_acknowledgements(version, seed):
    rng = random.Random(seed)
    encoder = create_client(recorder := RecordingSocket(), version)
    encoder.max_inflight_messages = 0
    expected, expected_acks = [], b""
    for _ in range(150):
        topic = rng.choice(["a", "plant/pümpe/温度", "t/" * 100 + "t"])
        payload = rng.randbytes(
            rng.choice([0, 1, 120, 125, 130, 16_380, MAX_PAYLOAD_BYTES, 200_000])
        )
        qos, retain = rng.randrange(2), rng.random() < 0.3
        properties = Properties(PacketTypes.PUBLISH)
        properties.ContentType = "x" * rng.choice([1, 300])
        sent = encoder.publish(topic, payload, qos, retain, properties if version == "5" else None)
        expected.append((topic, payload, retain))
        expected_acks += (b"\x40\x02" + sent.mid.to_bytes(2)) * qos
        recorder.sent += b"\xd0\x00" * rng.randrange(2)  # PINGRESP, which is passed to paho

    client_socket, broker_socket = socket.socketpair()
    with client_socket, broker_socket:
        client_socket.setblocking(False)
        client, messages, offset = create_client(client_socket, version), [], 0
        received_acks = b""
        while offset < len(recorder.sent):
            chunk_size = rng.choice([1, 1, 2, 3, 50, 4000, 30_000])
            broker_socket.sendall(recorder.sent[offset : offset + chunk_size])
            offset += chunk_size
            if client.read_messages(messages, MAX_PAYLOAD_BYTES)[1]:
                received_acks += broker_socket.recv(4096)

    assert received_acks == expected_acks
    for (topic, payload, _, retained), expected_message in zip(messages, expected, strict=True):
        assert (topic, retained) == (expected_message[0], expected_message[2])
        if len(expected_message[1]) <= MAX_PAYLOAD_BYTES:
            assert payload == expected_message[1]
        else:
            assert MAX_PAYLOAD_BYTES < len(payload) < MAX_PAYLOAD_BYTES + MAX_HEADER_BYTES
