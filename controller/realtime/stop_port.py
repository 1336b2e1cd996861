"""The loop's end of the stop socket."""

import math
import select
import socket
from contextlib import ExitStack, suppress

from controller.client.stop_protocol import STOP_REPLY, STOP_REQUEST
from controller.core.safety.state_machine import AxisPhase
from controller.core.signals import AxisStatus

_MAX_DATAGRAM_BYTES = 16


class StopPort:
    """Serves at most one datagram per tick, and never blocks."""

    def __init__(self, socket_fd: int | None, exit_stack: ExitStack) -> None:
        """`socket_fd` is a bound datagram socket. With None, no request ever arrives."""
        self._socket: socket.socket | None = None
        self._reply_address: bytes | None = None
        self._poller = select.poll()
        if socket_fd is not None:
            self._socket = socket.fromfd(socket_fd, socket.AF_UNIX, socket.SOCK_DGRAM)
            exit_stack.enter_context(self._socket)
            self._socket.setblocking(False)
            self._poller.register(self._socket, select.POLLIN)

    def receive_stop_request(self) -> bool:
        if self._socket is None or not self._poller.poll(0):
            return False
        datagram, self._reply_address = self._socket.recvfrom(_MAX_DATAGRAM_BYTES)
        return datagram == STOP_REQUEST

    def send_reply(self, status: AxisStatus) -> None:
        """Answer this tick's datagram, if there was one."""
        if self._socket is None or self._reply_address is None:
            return
        position_mm = status.position_mm - status.zero_mm if status.valid else math.nan
        reply = STOP_REPLY.pack(status.phase != AxisPhase.OFF, position_mm)
        # The client may have exited.
        with suppress(OSError):
            self._socket.sendto(reply, self._reply_address)
        self._reply_address = None
