"""A paho client with buffered socket reads. All use of paho's private API is in this module."""

import select
import socket
import ssl
import time
from contextlib import suppress

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

from ocsvm_monitor.config.settings import Mqtt

type Message = tuple[str, bytes, float, bool]
"""Topic, payload, arrival time in epoch seconds, and the retain flag."""

READ_BUFFER_BYTES = 1 << 18
# Size of a PUBLISH excluding its payload: the longest topic, plus as much again for properties.
MAX_HEADER_BYTES = 1 << 17
PUBLISH, PUBACK_HEADER = int(paho.PUBLISH), bytes([paho.PUBACK, 2])
QUICK_ACK = getattr(socket, "TCP_QUICKACK", None)  # Linux only


class BufferedClient(paho.Client):
    """Parses incoming PUBLISH packets itself, and leaves the session and transport to paho.

    paho makes three system calls and takes two locks per message, plus one call for the
    acknowledgement. It also buffers payloads of any size, and disconnects on a property that it
    considers invalid, after which the broker redelivers the message.
    """

    def __init__(
        self, mqtt: Mqtt, client_id: str, is_persistent: bool, use_websockets: bool
    ) -> None:
        self._is_version_5 = mqtt.version == "5"
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self._is_version_5 else not is_persistent,
            protocol=paho.MQTTv5 if self._is_version_5 else paho.MQTTv311,
            transport="websockets" if use_websockets else "tcp",
            reconnect_on_failure=False,  # paho would reconnect inside a read, which blocks
        )
        self._partial_packet = b""
        self._bytes_to_skip = 0
        self._control_packets = bytearray()
        self._had_multiple_messages = False
        self.is_drained = False
        """Whether the latest read is known to have emptied the broker's send buffer."""
        self.socket_error: OSError | None = None
        """The socket or protocol error that ended the connection, if any."""

    def get_poll_registration(self) -> tuple[int, int] | None:
        """Returns the file descriptor and event mask to poll, or None if the socket is closed."""
        if (sock := self.socket()) is None:
            return None
        write_events = select.POLLOUT if self.want_write() else 0
        return sock.fileno(), select.POLLIN | write_events

    def read_messages(self, messages: list[Message], max_payload_bytes: int) -> tuple[int, int]:
        """Appends received messages to `messages` and acknowledges them.

        Returns the byte count and the acknowledgement count. A payload far over `max_payload_bytes`
        is truncated, but still exceeds that limit.
        """
        data = self._receive_bytes()
        delayed = self._receive_delayed_bytes() if self._had_multiple_messages else b""
        data += delayed
        previous_count = len(messages)
        acks = self._parse_packets(data, messages, max_payload_bytes + MAX_HEADER_BYTES)
        self._had_multiple_messages, self.is_drained = (
            len(messages) > previous_count + 1,
            bool(delayed),
        )
        if acks:
            self._packet_queue(paho.PUBACK, b"".join(acks), 0, 1)
        self._dispatch_control_packets()
        return len(data), len(acks)

    def read_control_packets(self) -> None:
        """Discards messages unacknowledged, so the broker redelivers those at QoS 1 later."""
        self._parse_packets(self._receive_bytes(), [], MAX_HEADER_BYTES)
        self._dispatch_control_packets()

    def abort_connection(self) -> None:
        """Closes the socket without DISCONNECT, so that the broker publishes the last will."""
        self._sock_close()

    def limit_in_flight_messages(self, receive_maximum: int) -> None:
        """Makes paho queue QoS 1 messages beyond the broker's limit, which it does not enforce."""
        self._max_inflight_messages: int = min(self._max_inflight_messages, receive_maximum)

    def disable_nagle(self) -> None:
        """Sets TCP_NODELAY, since the broker waits for our acknowledgements."""
        self._enable_tcp_option(socket.TCP_NODELAY)

    def _receive_delayed_bytes(self) -> bytes:
        """Sends the delayed TCP ACK that Nagle's algorithm in the broker waits for, and reads.

        A broker on the same host delivers the remaining data before `setsockopt` returns.
        """
        if QUICK_ACK is None:
            return b""
        self._enable_tcp_option(QUICK_ACK)
        return self._receive_bytes()

    def _enable_tcp_option(self, option: int) -> None:
        stream = getattr(self._sock, "_socket", self._sock)  # unwraps a WebSocket
        if isinstance(stream, socket.socket):
            with suppress(OSError):
                stream.setsockopt(socket.IPPROTO_TCP, option, 1)

    def _receive_bytes(self) -> bytes:
        # TLS and WebSockets return one record per call, and buffer bytes that poll() misses.
        get_pending_count = getattr(self._sock, "pending", None)
        chunks: list[bytes] = []
        size, has_more = 0, True
        while has_more:
            try:
                chunk = super()._sock_recv(READ_BUFFER_BYTES)
                if not chunk:
                    raise ConnectionResetError("closed by the broker")
            except BlockingIOError:
                chunk = b""
            except OSError as error:
                self.socket_error = self.socket_error or error
                break
            chunks.append(chunk)
            size += len(chunk)
            has_more = get_pending_count is not None and bool(
                (chunk and size < READ_BUFFER_BYTES) or get_pending_count()
            )
        return b"".join(chunks)

    def _parse_packets(
        self, data: bytes, messages: list[Message], max_packet_bytes: int
    ) -> list[bytes]:
        """Splits `data` into packets (MQTT 3.1.1, 2.2 and 3.3). Returns the PUBACKs to send."""
        data = self._partial_packet + data
        size = len(data)
        offset, self._bytes_to_skip = self._bytes_to_skip, 0
        arrival, is_version_5 = time.time(), self._is_version_5
        acks: list[bytes] = []
        try:
            while offset < size:
                first_byte, length, start = data[offset], data[offset + 1], offset + 2
                if length > 127:
                    length, start = _decode_variable_integer(data, offset + 1)
                end = start + (length if length < max_packet_bytes else max_packet_bytes)
                if end > size:
                    break
                if first_byte & 0xF0 == PUBLISH:
                    payload_start = topic_end = start + 2 + (data[start] << 8 | data[start + 1])
                    if first_byte & 0x06:  # QoS 1, since we never subscribe with 2
                        payload_start += 2
                    if is_version_5:
                        payload_start = sum(_decode_variable_integer(data, payload_start))
                    if first_byte & 0x06:
                        acks.append(PUBACK_HEADER + data[topic_end : topic_end + 2])
                    topic = data[start + 2 : topic_end].decode("utf-8", "replace")
                    messages.append((topic, data[payload_start:end], arrival, first_byte & 1 == 1))
                else:
                    self._control_packets += data[offset:end]
                offset = start + length
        except IndexError:  # the packet header is incomplete
            if size - offset > max_packet_bytes:
                self.socket_error = ConnectionError("the broker sent a malformed packet")
        self._partial_packet = data[offset:]
        self._bytes_to_skip = max(offset - size, 0)
        return acks

    def _dispatch_control_packets(self) -> None:
        try:
            while self._control_packets and self.loop_read() == MQTTErrorCode.MQTT_ERR_SUCCESS:
                pass
        except Exception as error:  # paho raises several exception types on a malformed reply
            self.socket_error = ConnectionError(f"the broker sent a malformed packet: {error!r}")
        if self.socket_error:
            self.abort_connection()

    def _sock_recv(self, bufsize: int) -> bytes:
        if not self._control_packets:
            raise BlockingIOError
        data = bytes(self._control_packets[:bufsize])
        del self._control_packets[:bufsize]
        return data

    def _sock_send(self, buf: bytes | bytearray) -> int:
        try:
            return super()._sock_send(buf)
        except ConnectionError, ssl.SSLEOFError:
            return len(buf)  # the next read fails too, after it has returned any DISCONNECT packet
        except ssl.SSLError as error:  # TLS 1.3 rejects a client certificate after the handshake
            self.socket_error = error
            raise


def _decode_variable_integer(data: bytes, offset: int) -> tuple[int, int]:
    """Returns the variable byte integer at `offset`, and the offset after it."""
    number = shift = 0
    while (byte := data[offset]) > 127 and shift < 21:
        number += (byte & 127) << shift
        offset, shift = offset + 1, shift + 7
    return number + ((byte & 127) << shift), offset + 1
