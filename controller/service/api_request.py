"""A request on the API socket, from its arrival until it can no longer be cancelled."""

import base64
import json
import time
from typing import Any

from controller.service.line_server import LineConnection
from controller.service.loop_connection import COMMAND_TIMEOUT_S, RequestScope
from drivers.linux.clock import Clock


def _encode_json_fallback(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def encode_response(response: dict[str, Any]) -> bytes:
    text = json.dumps(response, separators=(",", ":"), default=_encode_json_fallback)
    return text.encode() + b"\n"


class ApiRequest:
    def __init__(self, client: LineConnection, line: bytes, clock: Clock) -> None:
        """Parse `line`, and convert its times from the monotonic clock to `clock`."""
        self.client = client
        self.content: dict[str, Any] = json.loads(line)
        self.action = str(self.content["do"])
        self.answered = self.failed = False
        self.received_ns, monotonic_ns = clock.get_time_ns(), time.monotonic_ns()
        # A time in the future would make a stop supersede moves that are requested after it.
        age_ns = max(monotonic_ns - int(self.content.get("issued_ns", monotonic_ns)), 0)
        deadline_ns = int(self.content.get("deadline_ns", monotonic_ns + 1e9 * COMMAND_TIMEOUT_S))
        self.scope = RequestScope(
            self.received_ns - age_ns,
            self.received_ns + deadline_ns - monotonic_ns,
            client.is_connected,
        )

    def send_response(self, response: dict[str, Any]) -> bool:
        """Send only the first response: the loop may still reply after a timeout."""
        if self.answered:
            return False
        self.answered, self.failed = True, "error" in response
        return self.client.send_line(encode_response(response))
