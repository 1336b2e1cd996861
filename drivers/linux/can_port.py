"""The loop's CAN interface. Once open, it never blocks or raises, and it reopens after a loss."""

import errno
import socket
from collections.abc import Callable, Iterable
from enum import IntEnum

import can
from can.interfaces.socketcan import SocketcanBus

from drivers.canopen_stack.frames import EXTENDED, REMOTE, CanFrame
from drivers.errors import DeviceError

CanBusFactory = Callable[[], can.BusABC]

_ERROR_BUS_OFF, _ERROR_RESTARTED = 0x40, 0x100
_UNPLUGGED_ERRNOS = (errno.ENXIO, errno.ENODEV)
_REOPEN_INTERVAL_NS = 250_000_000
# Consecutive failed sends, a few ticks' frames. A single full queue is only a transient.
_CONGESTION_FAILURE_COUNT = 8


class CanLinkState(IntEnum):
    UP = 0
    DOWN = 1
    BUS_OFF = 2
    CONGESTED = 3


def convert_to_message(frame: CanFrame) -> can.Message:
    can_id, data = frame
    return can.Message(
        arbitration_id=can_id & 0x1FFF_FFFF,
        is_extended_id=bool(can_id & EXTENDED),
        is_remote_frame=bool(can_id & REMOTE),
        # A remote frame carries the requested length, and no data.
        dlc=len(data),
        data=data,
    )


def convert_to_frame(message: can.Message) -> CanFrame:
    flags = EXTENDED * message.is_extended_id | REMOTE * message.is_remote_frame
    return message.arbitration_id | flags, bytes(message.data)


class _NonBlockingSocketcanBus(SocketcanBus):
    def recv(self, timeout: float | None = None) -> can.Message | None:
        # BusABC.recv measures the timeout on the wall clock, so a backward step would block it.
        return self._recv_internal(timeout)[0]


def create_socketcan_factory(interface: str) -> CanBusFactory:
    def open_bus() -> can.BusABC:
        # python-can would log a missing interface, and so from the loop at each reopen attempt.
        socket.if_nametoindex(interface)
        return _NonBlockingSocketcanBus(interface)

    return open_bus


class CanPort:
    def __init__(self, name: str, open_bus: CanBusFactory, frames_per_tick: int) -> None:
        self.link_state = CanLinkState.UP
        self.error_count = 0
        self._open_bus = open_bus
        self._frames_per_tick = frames_per_tick
        self._failed_send_count = 0
        self._next_reopen_ns = 0
        try:
            self._bus = open_bus()
        except (OSError, can.CanError) as error:
            raise DeviceError(
                f"CAN interface {name} cannot be opened: {error}. Check the adapter and its name "
                f"with `ip link`, then `sudo ip link set {name} up type can bitrate 1000000`."
            ) from None

    def read_frames(self, now_ns: int) -> list[CanFrame]:
        if self.link_state is CanLinkState.DOWN and now_ns >= self._next_reopen_ns:
            self._reopen_bus(now_ns)
        # The kernel reports the link loss only once, and then returns stale queued frames.
        if self.link_state is CanLinkState.DOWN:
            return []
        frames = []
        try:
            for _ in range(self._frames_per_tick):
                message = self._bus.recv(0)
                if message is None:
                    break
                if message.is_error_frame:
                    self._handle_error_frame(message.arbitration_id)
                else:
                    self.link_state = CanLinkState.UP
                    frames.append(convert_to_frame(message))
        except (OSError, can.CanError) as error:
            self.error_count += 1
            self._handle_link_down(getattr(error, "error_code", None))
        return frames

    def send_frames(self, frames: Iterable[CanFrame]) -> None:
        """Send each frame immediately or drop it: a retry would deliver a stale command."""
        for frame in frames:
            try:
                self._bus.send(convert_to_message(frame))
            except (OSError, can.CanError) as error:
                self._handle_failed_send(getattr(error, "error_code", None))
            else:
                self._failed_send_count = 0
                if self.link_state is not CanLinkState.BUS_OFF:
                    self.link_state = CanLinkState.UP

    def close(self) -> None:
        self._bus.shutdown()

    def _handle_link_down(self, error_code: int | None) -> None:
        # BUS_OFF is more specific than DOWN, so it takes precedence unless the adapter is gone.
        if self.link_state is not CanLinkState.BUS_OFF or error_code in _UNPLUGGED_ERRNOS:
            self.link_state = CanLinkState.DOWN

    def _handle_error_frame(self, error_classes: int) -> None:
        self.error_count += 1
        if error_classes & _ERROR_BUS_OFF:
            self.link_state = CanLinkState.BUS_OFF
        elif error_classes & _ERROR_RESTARTED:
            self.link_state = CanLinkState.UP

    def _handle_failed_send(self, error_code: int | None) -> None:
        self.error_count += 1
        self._failed_send_count += 1
        is_congested = self._failed_send_count >= _CONGESTION_FAILURE_COUNT
        if error_code == errno.ENETDOWN or error_code in _UNPLUGGED_ERRNOS:
            self._handle_link_down(error_code)
        elif is_congested and self.link_state is CanLinkState.UP:
            self.link_state = CanLinkState.CONGESTED

    def _reopen_bus(self, now_ns: int) -> None:
        """Open a new socket: a replugged adapter is a new interface, unknown to the old socket."""
        self._next_reopen_ns = now_ns + _REOPEN_INTERVAL_NS
        try:
            bus = self._open_bus()
        except (OSError, can.CanError):
            return
        self._bus.shutdown()
        self._bus = bus
        self.link_state = CanLinkState.UP
