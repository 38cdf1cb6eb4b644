"""An in-process MQTT broker on a loopback port, as a context manager."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ocsvm_monitor.errors import OperationError

LOOPBACK = "127.0.0.1"


def find_free_port(preferred: int = 0) -> int:
    """Returns `preferred` if it is free, else an ephemeral port."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, preferred))
        except OSError:
            probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@contextmanager
def run_embedded_broker() -> Iterator[int]:
    """Yields the broker's port. It is never 1883, to which real local clients may connect."""
    try:
        from amqtt.broker import Broker
    except ImportError:
        raise OperationError(
            "The demo needs its embedded broker. In the project directory, run:"
            ' pip install ".[demo]"'
        ) from None
    for logger_name in ("amqtt", "transitions"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    port = find_free_port()
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }

    async def start_broker() -> Broker:
        broker = Broker(config)  # created inside the loop, to which it binds its futures
        await broker.start()
        return broker

    loop = asyncio.new_event_loop()
    broker = loop.run_until_complete(start_broker())
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        yield port
    finally:
        with suppress(TimeoutError):  # an external client may keep its connection open
            asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result(timeout=3)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
