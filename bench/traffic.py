"""Generates MQTT traffic in a child process, and measures a subscriber's resource usage."""

import ctypes
import itertools
import multiprocessing
import re
import signal
import socket
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec
import numpy as np
import psutil
from paho.mqtt.client import CallbackAPIVersion, Client

from bench import servers

EVENTS_TOPIC = "alarms/{group}/{asset}"
MISSING_FRACTION = 0.05
FAULT_SIGMAS = 50
FAULT_READINGS = 5
BLOCK_VALUES = 4096  # generated at once; few enough that the publishing rate stays even
FLOOD_ROUNDS = 10  # messages per asset, after which a flood repeats its payloads
FLOOD_MESSAGES_PER_WRITE = 10

_libc = ctypes.CDLL(None)
spawn_context = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Traffic:
    """Asset N sends JSON objects to AREA/mN. Its signals are a common load plus noise."""

    recipes = ("small", "medium", "large")

    asset_count: int = 100
    signal_count: int = 8
    rate_hz: float = 20
    qos: int = 0
    area: str = "plant"
    burst_size: int = 1
    """Readings sent together, as by a gateway. At 1 they are evenly spaced."""
    is_topic_per_signal: bool = False
    has_mixed_types: bool = False
    """The last signal is a recipe's name, and some values are null."""
    is_changes_only: bool = False
    """A message contains each signal with probability 0.5."""
    has_timestamps: bool = False
    """Each message contains its send time as `ts`."""
    fault_interval_readings: int = 0
    """Each asset has one short fault in this many readings."""
    lifetime_seconds: float = 0
    """After this time, every second asset stops publishing and one with a new name starts."""

    @property
    def signal_names(self):
        return tuple(f"signal_{number}" for number in range(self.signal_count))

    @property
    def readings_per_second(self):
        """Readings a second."""
        return self.asset_count * self.rate_hz

    @property
    def messages_per_reading(self):
        return self.signal_count if self.is_topic_per_signal else 1

    def create_group_config(self, **settings):
        """The minimal group config for this traffic, merged with `settings`."""
        group = {"topic": f"{self.area}/{{asset}}" + "/{signal}" * self.is_topic_per_signal}
        if self.has_timestamps:
            group["time"] = "ts"
        if self.has_mixed_types:
            group["signals"] = {self.signal_names[-1]: {"type": "categorical"}}
        return group | settings

    def generate_values(self, rng, row_count):
        shared = rng.normal(size=(row_count, 1)) * np.linspace(0, 3, self.signal_count)
        values = (50 + shared + rng.normal(size=(row_count, self.signal_count))).round(3)
        if self.has_mixed_types:
            values[rng.random(values.shape) < MISSING_FRACTION] = np.nan
            values[:, -1] = rng.integers(len(self.recipes), size=row_count)
        return values

    def generate_readings(self):
        """Yields (asset number, values) in round-robin order, indefinitely."""
        rng, row_count, first_row = (
            np.random.default_rng(1),
            max(1, BLOCK_VALUES // self.signal_count),
            0,
        )
        while True:
            reading_index, asset = np.divmod(first_row + np.arange(row_count), self.asset_count)
            values, phase = self.generate_values(rng, row_count), asset / self.asset_count
            if self.fault_interval_readings:
                is_faulty = (
                    reading_index + phase * self.fault_interval_readings
                ) % self.fault_interval_readings < FAULT_READINGS
                values[is_faulty, 0] += FAULT_SIGMAS
            if self.lifetime_seconds:
                generation = (reading_index / self.rate_hz / self.lifetime_seconds + phase).astype(
                    int
                )
                asset += asset % 2 * generation * self.asset_count
            for number, row in zip(asset.tolist(), values.tolist(), strict=True):
                if self.has_mixed_types:
                    row[-1] = self.recipes[int(row[-1])]
                yield number, row
            first_row += row_count


def _encode_packet(flags, body):
    size, length = len(body), bytearray()
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return b"%c%b%c%b" % (flags, length, size, body)


def _encode_string(data):
    return len(data).to_bytes(2) + data


def _connect_socket(port):
    """Uses a raw socket, since paho would take much of a core from the program under test."""
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(
        _encode_packet(0x10, _encode_string(b"MQTT") + b"\x04\x02\0\0" + _encode_string(b""))
    )
    connection.recv(4)
    return connection


def _publish_flood(port, traffic):
    connection, readings, packets = _connect_socket(port), traffic.generate_readings(), []
    for number in range(FLOOD_ROUNDS * traffic.asset_count):
        rows = (next(readings)[1] for _ in range(traffic.burst_size))
        payload = msgspec.json.encode(
            [dict(zip(traffic.signal_names, row, strict=True)) for row in rows]
        )
        topic = f"{traffic.area}/m{number % traffic.asset_count}".encode()
        packets.append(_encode_packet(0x30, _encode_string(topic) + payload))
    writes = [
        b"".join(packets[start : start + FLOOD_MESSAGES_PER_WRITE])
        for start in range(0, len(packets), FLOOD_MESSAGES_PER_WRITE)
    ]
    started, interval_seconds = (
        time.monotonic(),
        FLOOD_MESSAGES_PER_WRITE * traffic.burst_size / traffic.readings_per_second,
    )
    for number, data in enumerate(itertools.cycle(writes)):
        time.sleep(max(0, started + number * interval_seconds - time.monotonic()))
        connection.sendall(data)


def _publish_readings(port, traffic):
    connection = _connect_socket(port)
    readings, names, encode = traffic.generate_readings(), traffic.signal_names, msgspec.json.encode
    area, flags = traffic.area.encode(), 0x30 | traffic.qos << 1
    suffixes = [b"/" + name.encode() for name in names]
    started, sent_count, packet_id = time.monotonic(), 0, 0
    while True:
        time.sleep(max(0, started + sent_count / traffic.readings_per_second - time.monotonic()))
        overdue_count = int((time.monotonic() - started) * traffic.readings_per_second) - sent_count
        packets = []
        for _ in range(count := max(traffic.burst_size, min(overdue_count, 100))):
            asset, row = next(readings)
            topic = b"%b/m%d" % (area, asset)
            if traffic.is_topic_per_signal:
                messages = [
                    (topic + suffix, encode(v)) for suffix, v in zip(suffixes, row, strict=True)
                ]
            else:
                fields = dict(zip(names, row, strict=True))
                if traffic.is_changes_only:
                    fields = {k: v for k, v in fields.items() if round(v * 1000) % 2} or fields
                if traffic.has_timestamps:
                    fields["ts"] = time.time()
                messages = [(topic, encode(fields))]
            for topic, payload in messages:
                packet_id = packet_id % 65535 + 1
                identifier = packet_id.to_bytes(2) * traffic.qos
                packets.append(_encode_packet(flags, _encode_string(topic) + identifier + payload))
        connection.sendall(b"".join(packets))
        sent_count += count
        if traffic.qos:
            with suppress(BlockingIOError):
                connection.recv(1 << 16, socket.MSG_DONTWAIT)


def _run_ignoring_sigint(target, *arguments):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and kills this process
    target(*arguments)


@contextmanager
def run_child_process(target, *arguments):
    process = spawn_context.Process(target=_run_ignoring_sigint, args=(target, *arguments))
    process.start()
    try:
        yield psutil.Process(process.pid)
    finally:
        process.kill()
        process.join()


def publish_traffic(port, traffic):
    return run_child_process(_publish_readings, port, traffic)


def publish_flood(port, traffic):
    """Publishes pre-encoded messages of `burst_size` readings each.

    The publisher and the broker then use little CPU, which leaves the cores to the subscribers.
    """
    return run_child_process(_publish_flood, port, traffic)


@contextmanager
def connect_client(broker):
    """A paho client with its network thread running."""
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    try:
        yield client
    finally:
        client.disconnect()
        client.loop_stop()


@contextmanager
def subscribe_to_events(broker, on_event, qos):
    """Calls `on_event`, in another thread, with the parsed payload of each event of group `g`."""
    topic, subscriptions = EVENTS_TOPIC.format(group="g", asset="+"), []
    with connect_client(broker) as client:
        client.on_message = lambda _, __, message: on_event(msgspec.json.decode(message.payload))
        client.on_subscribe = lambda *arguments: subscriptions.append(arguments)
        client.subscribe(topic, qos)
        servers.wait_until(lambda: subscriptions, description=f"the subscription to {topic}")
        yield


def get_cpu_seconds(process):
    """CPU time of all threads and children, running or exited.

    Reads the process clocks, since psutil's resolution is only 10 ms.
    """
    seconds, clock = 0.0, ctypes.c_int()
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess, OSError):
            if _libc.clock_getcpuclockid(member.pid, ctypes.byref(clock)) == 0:
                seconds += time.clock_gettime(clock.value) + sum(member.cpu_times()[2:4])
    return seconds


def get_rss_megabytes(process):
    """The resident set size, including children. Shared pages are counted twice."""
    size = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            size += member.memory_info().rss
    return size / 1e6


def scrape_metrics(url):
    status, text = servers.http_get(f"{url}/metrics", servers.DEFAULT_TIMEOUT_SECONDS)
    assert status == 200, text
    return text


def sum_metric(text, prefix):
    """Sums the series whose line starts with `prefix`. A full parse would take seconds."""
    return sum(map(float, re.findall(rf"^{re.escape(prefix)}.* (\S+)$", text, re.MULTILINE)))
