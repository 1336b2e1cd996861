"""The sd_notify protocol and the systemd watchdog. Both do nothing outside systemd."""

import os
import socket
from contextlib import suppress

from controller.service.loop_connection import LoopConnection


def notify_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.setblocking(False)
            sender.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


class SystemdWatchdog:
    """Pings at half of WATCHDOG_USEC, and only while the tick number advances."""

    def __init__(self, connection: LoopConnection) -> None:
        self._connection = connection
        self._interval_ns = int(os.environ.get("WATCHDOG_USEC", "0")) * 1000 // 2
        self._next_ping_ns = 0
        self._last_tick_number = -1

    def __call__(self) -> None:
        connection = self._connection
        advanced = connection.latest_record.number != self._last_tick_number
        self._last_tick_number = connection.latest_record.number
        if self._interval_ns and advanced and connection.clock.get_time_ns() >= self._next_ping_ns:
            self._next_ping_ns = connection.clock.get_time_ns() + self._interval_ns
            notify_systemd("WATCHDOG=1")
