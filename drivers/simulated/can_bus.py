"""A simulated CAN bus and adapter. Frames take their transmission time, in the order sent."""

import errno
import os
from collections import deque
from collections.abc import Callable
from time import perf_counter_ns

import can
import numpy as np

from drivers.canopen_stack.frames import REMOTE, CanFrame, compute_frame_bits
from drivers.linux.can_port import convert_to_frame, convert_to_message
from drivers.simulated.clock import SimulatedClock

FrameListener = Callable[[CanFrame], None]

_TRANSMIT_QUEUE_LENGTH = 10
_RECEIVE_QUEUE_LENGTH = 256


class SimulatedCanBus:
    def __init__(self, clock: SimulatedClock, bitrate: int, rng: np.random.Generator) -> None:
        self.listeners: list[FrameListener] = []
        self.loss_probability = 0.0
        """The probability that a frame is lost for all listeners."""
        self._clock = clock
        self._bit_ns = 1_000_000_000 // bitrate
        self._rng = rng
        self._busy_until_ns = 0

    @property
    def backlog_ns(self) -> int:
        return max(self._busy_until_ns - self._clock.time_ns, 0)

    def send_frame(self, frame: CanFrame, sender: FrameListener | None = None) -> int:
        """Schedule delivery to every listener except `sender`, and return the delivery time."""
        if frame[0] & REMOTE:
            frame = frame[0], b""
        self._busy_until_ns = max(self._busy_until_ns, self._clock.time_ns)
        self._busy_until_ns += compute_frame_bits(len(frame[1])) * self._bit_ns

        def dispatch_frame() -> None:
            for listener in self.listeners:
                if listener != sender:
                    listener(frame)

        if not self.loss_probability or self._rng.random() >= self.loss_probability:
            self._clock.schedule_at(self._busy_until_ns, dispatch_frame)
        return self._busy_until_ns


class SimulatedCanAdapter:
    """The controller's CAN interface, with the kernel's queues and failure modes."""

    def __init__(self, bus: SimulatedCanBus, clock: SimulatedClock) -> None:
        self.errno: int | None = None
        """Fault injection: sends fail with this code, and so does reception unless ENOBUFS."""
        self._bus = bus
        self._clock = clock
        self._received: deque[can.Message] = deque(maxlen=_RECEIVE_QUEUE_LENGTH)
        self._delivery_times_ns = deque([0] * _TRANSMIT_QUEUE_LENGTH, _TRANSMIT_QUEUE_LENGTH)
        self._unacknowledged: list[CanFrame] | None = None
        bus.listeners.append(self._handle_frame)

    def open_bus(self) -> can.BusABC:
        if self.errno in (errno.ENXIO, errno.ENODEV):
            raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
        return _SimulatedCanSocket(self)

    def disconnect_cable(self) -> None:
        """Without an acknowledgement, frames stay queued until `connect_cable`."""
        self._unacknowledged = self._unacknowledged or []

    def connect_cable(self) -> None:
        queued, self._unacknowledged = self._unacknowledged or [], None
        for frame in queued:
            self._bus.send_frame(frame, self._handle_frame)

    def enter_bus_off(self) -> None:
        self.errno = errno.ENETDOWN
        self._received.append(can.Message(arbitration_id=0x40, is_error_frame=True))

    def send_message(self, message: can.Message) -> None:
        start_ns, frame = perf_counter_ns(), convert_to_frame(message)
        queued = self._unacknowledged
        is_backlogged = self._delivery_times_ns[0] > self._clock.time_ns
        is_full = is_backlogged or len(queued or ()) >= _TRANSMIT_QUEUE_LENGTH
        if code := self.errno or (errno.ENOBUFS if is_full else None):
            raise can.CanOperationError(os.strerror(code), code)
        if queued is None:
            self._delivery_times_ns.append(self._bus.send_frame(frame, self._handle_frame))
        else:
            queued.append(frame)
        self._clock.overhead_ns += perf_counter_ns() - start_ns

    def receive_message(self) -> can.Message | None:
        if self._received:
            return self._received.popleft()
        if self.errno and self.errno != errno.ENOBUFS:
            raise can.CanOperationError(os.strerror(self.errno), self.errno)
        return None

    def _handle_frame(self, frame: CanFrame) -> None:
        if self._unacknowledged is None and self.errno in (None, errno.ENOBUFS):
            self._received.append(convert_to_message(frame))


class _SimulatedCanSocket(can.BusABC):
    def __init__(self, adapter: SimulatedCanAdapter) -> None:
        super().__init__("simulator")
        self._adapter = adapter

    def send(self, msg: can.Message, timeout: float | None = None) -> None:
        self._adapter.send_message(msg)

    def recv(self, timeout: float | None = None) -> can.Message | None:
        return self._adapter.receive_message()
