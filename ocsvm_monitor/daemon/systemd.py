"""Reports the service state to systemd (sd_notify). A no-op outside systemd."""

import os
import socket
import time
from contextlib import suppress

PINGS_PER_TIMEOUT = 4
TIMEOUT_EXTENSION_SECONDS = 30


class SystemdNotifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        is_watchdog_target = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        timeout_seconds = (
            int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 if is_watchdog_target else 0.0
        )
        self._ping_interval_seconds = timeout_seconds / PINGS_PER_TIMEOUT
        self._last_ping_time = self._last_extension_time = float("-inf")
        self._status = ""

    def notify_ready(self) -> None:
        self._send_notification("READY=1")

    def notify_reloading(self) -> None:
        self._send_notification(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def notify_stopping(self) -> None:
        self._send_notification("STOPPING=1")

    def set_status(self, text: str) -> None:
        """Sets the line that `systemctl status` shows."""
        if text != self._status:
            self._status = text
            self._send_notification(f"STATUS={' '.join(text.split())}")

    def ping_watchdog(self) -> None:
        """Call from the main thread only, since the ping asserts that the loop is running."""
        if (
            self._ping_interval_seconds
            and (now := time.monotonic()) >= self._last_ping_time + self._ping_interval_seconds
        ):
            self._last_ping_time = now
            self._send_notification("WATCHDOG=1")

    def extend_timeout(self) -> None:
        """Loading or saving a large fleet may exceed systemd's start or stop timeout."""
        self.ping_watchdog()
        if (now := time.monotonic()) >= self._last_extension_time + 1:
            self._last_extension_time = now
            self._send_notification(f"EXTEND_TIMEOUT_USEC={TIMEOUT_EXTENSION_SECONDS * 1_000_000}")

    def _send_notification(self, text: str) -> None:
        if self._address:
            with (
                suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket,
            ):
                notify_socket.sendto(
                    text.encode(errors="replace"), socket.MSG_DONTWAIT, self._address
                )
