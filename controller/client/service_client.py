"""Sends requests to a running axis through its API socket."""

import json
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from controller.client.errors import ServiceError
from controller.client.socket_paths import open_socket_address

REQUEST_TIMEOUT_S = 5.0
"""A request that has not taken effect within this time expires."""
# Longer than REQUEST_TIMEOUT_S, so that a request has expired before it is reported as failed.
_RESPONSE_TIMEOUT_S = 7.0
_READ_BYTES = 1 << 18


class ServiceClient:
    """Closing it cancels every request that has no response yet."""

    def __init__(self, path: Path) -> None:
        """Connect to the API socket at `path`, or raise OSError."""
        self.path, self.name = path, path.parent.name
        self._receive_buffer = b""
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_RESPONSE_TIMEOUT_S)
        try:
            # A suspended service's backlog may be full. The first request then reports that.
            with open_socket_address(path) as address, suppress(BlockingIOError):
                self._socket.connect(address)
        except OSError:
            self.close()
            raise

    def send_request(self, action: str, **arguments: object) -> dict[str, Any]:
        self.start_request(action, **arguments)
        return self._wait_for_response()

    def start_request(self, action: str, **arguments: object) -> None:
        """Send a request, whose response `poll_response` returns."""
        issued_ns = time.monotonic_ns()
        deadline_ns = issued_ns + round(1e9 * REQUEST_TIMEOUT_S)
        request = {"do": action, "issued_ns": issued_ns, "deadline_ns": deadline_ns, **arguments}
        try:
            self._socket.sendall(json.dumps(request).encode() + b"\n")
        except OSError:
            raise self._close_with_error() from None

    def poll_response(self, timeout_s: float) -> dict[str, Any] | None:
        """Return the next response, or None if no data arrives for `timeout_s`."""
        try:
            self._socket.settimeout(timeout_s)
            while b"\n" not in self._receive_buffer:
                if not (received := self._socket.recv(_READ_BYTES)):
                    raise ConnectionResetError
                self._receive_buffer += received
            line, _, self._receive_buffer = self._receive_buffer.partition(b"\n")
            response: dict[str, Any] = json.loads(line)
        except TimeoutError:
            return None
        except (OSError, ValueError):
            raise self._close_with_error() from None
        if "error" in response:
            raise ServiceError(response["error"])
        return response

    def stream_fields(self, fields: Sequence[str]) -> Iterator[list[list[Any]]]:
        """Yield batches of rows, each a tick number followed by `fields`. Bytes are base64."""
        self.start_request("stream", fields=list(fields))
        while True:
            yield self._wait_for_response()["rows"]

    def close(self) -> None:
        self._socket.close()

    def _wait_for_response(self) -> dict[str, Any]:
        response = self.poll_response(_RESPONSE_TIMEOUT_S)
        if response is None:
            raise self._close_with_error()
        return response

    def _close_with_error(self) -> ServiceError:
        self.close()
        return ServiceError(f"The axis {self.name} has stopped responding. Check its log.")
