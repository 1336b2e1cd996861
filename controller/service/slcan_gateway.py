"""Serves the simulated master's bus to several clients, as slcan over TCP on loopback."""

import socket

from controller.errors import HallservoError
from controller.realtime.messages import GatewayFrame
from controller.service.line_server import LineConnection, LineServer
from controller.service.session import AxisSession
from controller.service.slcan_codec import format_slcan_frame, parse_slcan_frame
from drivers.canopen_stack.frames import CanFrame


def bind_gateway_socket(port: int) -> socket.socket:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        listener.bind(("127.0.0.1", port))
    except OSError as error:
        listener.close()
        raise HallservoError(
            f"Port {port} cannot be used: {error.strerror}. Choose another port."
        ) from None
    return listener


class SlcanGateway:
    def __init__(self, session: AxisSession, listener: socket.socket) -> None:
        self._session = session
        self._server = server = LineServer(listener, b"\r", self._handle_client_line)
        session.exit_stack.callback(server.close)
        session.wakeup_fds.append(server.fileno())
        session.connection.periodic_callbacks.append(self._poll_clients)
        session.connection.add_subscriber(
            GatewayFrame, lambda message: self._broadcast_frame(message.frame)
        )

    def _poll_clients(self) -> None:
        self._server.poll_sockets()
        self._session.relaying_frames = bool(self._server.clients)

    def _handle_client_line(self, client: LineConnection, line: bytes) -> None:
        # All other slcan lines configure an adapter, and are ignored.
        if frame := parse_slcan_frame(line):
            self._session.connection.send_message(GatewayFrame(frame), droppable=True)
            self._broadcast_frame(frame, client)

    def _broadcast_frame(self, frame: CanFrame, sender: LineConnection | None = None) -> None:
        for client in self._server.clients:
            if client is not sender:
                client.send_line(format_slcan_frame(frame))
