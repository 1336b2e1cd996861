"""Stops an axis through the socket that its loop serves, so that the service is not needed."""

import math
import socket
from pathlib import Path
from typing import NamedTuple

from controller.client import stop_protocol
from controller.client.errors import ServiceError
from controller.client.service_client import ServiceClient
from controller.client.socket_paths import open_socket_address

POWERED_STATE_NAMES = ("operation_enabled", "quick_stop_active", "fault_reaction_active")
"""The values of a status's `state` in which the motor may be powered."""
_REPLY_TIMEOUT_S = 2.0


class StopState(NamedTuple):
    powered: bool
    position_mm: float
    """NaN while the position is invalid."""


class StopClient:
    """If the axis has no stop socket, it sends the stop through the service."""

    def __init__(self, api_socket_path: Path) -> None:
        """Connect without blocking, or raise OSError."""
        self.path, self.name = api_socket_path, api_socket_path.parent.name
        self._service_client: ServiceClient | None = None
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.settimeout(_REPLY_TIMEOUT_S)
        try:
            # An empty name selects an unused abstract address, to which the loop replies.
            self._socket.bind("")
            stop_socket_path = api_socket_path.with_name(stop_protocol.STOP_SOCKET_FILE_NAME)
            with open_socket_address(stop_socket_path) as address:
                self._socket.connect(address)
        except OSError:
            self._socket.close()
            self._service_client = ServiceClient(api_socket_path)

    def request_stop(self) -> None:
        """Return once the loop has begun the stop."""
        if self._service_client:
            self._service_client.send_request("stop")
        else:
            self._exchange_datagram(stop_protocol.STOP_REQUEST)

    def read_state(self) -> StopState:
        if self._service_client is None:
            return self._exchange_datagram(stop_protocol.STATE_REQUEST)
        status = self._service_client.send_request("status")
        if status.get("stale"):
            raise self._build_timeout_error()
        position_mm = status["position_mm"] if status["valid"] else math.nan
        return StopState(status["state"] in POWERED_STATE_NAMES, position_mm)

    def close(self) -> None:
        self._socket.close()
        if self._service_client:
            self._service_client.close()

    def _exchange_datagram(self, request: bytes) -> StopState:
        try:
            self._socket.send(request)
            reply = self._socket.recv(stop_protocol.STOP_REPLY.size)
        except OSError:
            raise self._build_timeout_error() from None
        return StopState(*stop_protocol.STOP_REPLY.unpack(reply))

    def _build_timeout_error(self) -> ServiceError:
        return ServiceError(
            f"The control loop does not respond within {_REPLY_TIMEOUT_S:g} s, so the stop is not "
            "confirmed. Check the stage and the log, and restart the service."
        )
