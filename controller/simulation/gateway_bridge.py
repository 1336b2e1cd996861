"""Relays frames between the simulated master's bus and the service's slcan gateway."""

from controller.realtime.messages import GatewayFrame
from controller.realtime.service_connection import LoopChannel
from drivers.canopen_stack.frames import CanFrame
from drivers.simulated.can_bus import SimulatedCanBus

# A gateway client can send faster than the bus transmits, so the queue must be bounded.
_MAX_BACKLOG_NS = 100_000_000


class GatewayBridge:
    """Discards all frames until `connect_bus` is called."""

    def __init__(self, channel: LoopChannel) -> None:
        self._channel = channel
        self._bus: SimulatedCanBus | None = None

    def connect_bus(self, bus: SimulatedCanBus) -> None:
        self._bus = bus
        bus.listeners.append(self._send_to_gateway)

    def send_to_bus(self, frame: CanFrame) -> None:
        if self._bus and self._bus.backlog_ns < _MAX_BACKLOG_NS:
            self._bus.send_frame(frame, self._send_to_gateway)

    def _send_to_gateway(self, frame: CanFrame) -> None:
        self._channel.send_message(GatewayFrame(frame), droppable=True)
