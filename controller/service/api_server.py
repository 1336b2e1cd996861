"""The API socket of a running axis: a Unix socket that carries one JSON object per line.

A request is {"do": NAME, ...}. Its response is an object: {"error": MESSAGE} on failure.
`issued_ns` and `deadline_ns` are optional times on the monotonic clock. A request is cancelled if
its connection closes before the response or, with `cancel_on_disconnect`, at any later time."""

import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from controller.client.socket_paths import SOCKET_FILE_NAME
from controller.errors import USER_ERRORS, HallservoError
from controller.realtime.messages import TickRecord
from controller.service.api_request import ApiRequest, encode_response
from controller.service.api_types import RequestHandler
from controller.service.line_server import LineConnection, LineServer
from controller.service.loop_connection import COMMAND_TIMEOUT_S, STALE_AGE_S
from controller.service.runtime_socket import bind_runtime_socket
from controller.service.session import AxisSession
from controller.service.status import format_stale_message

# These never expire, and are served while the loop does not respond.
_UNCONDITIONAL_ACTIONS = ("stop", "status", "header", "entries", "recordings")
_MAX_QUEUE_TIME_NS = 1_500_000_000
# By this time, every command that was sent while the data was current has expired.
_LOOP_TIMEOUT_S = STALE_AGE_S + COMMAND_TIMEOUT_S
_STREAM_BATCH_NS = 20_000_000
_MALFORMED_REQUEST_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


@contextmanager
def _report_errors(send_response: Callable[[dict[str, Any]], object]) -> Iterator[None]:
    try:
        yield
    except USER_ERRORS as error:
        send_response({"error": str(error)})
    except _MALFORMED_REQUEST_ERRORS as error:
        send_response({"error": f"The request is malformed: {error!r}. Use the hallservo command."})


class ApiServer:
    def __init__(self, session: AxisSession, runtime_directory: Path) -> None:
        self.handlers: dict[str, RequestHandler] = {}
        self._connection = session.connection
        self._queued_requests: deque[ApiRequest] = deque()
        self._cancellable_requests: list[ApiRequest] = []
        path = runtime_directory / SOCKET_FILE_NAME
        listener = bind_runtime_socket(path, socket.SOCK_STREAM, session.exit_stack)
        self._server = LineServer(listener, b"\n", self._receive_request, evict_idle_clients=True)
        session.exit_stack.callback(self._server.close)
        session.wakeup_fds.append(self._server.fileno())
        session.connection.periodic_callbacks.append(self._serve_clients)

    def _serve_clients(self) -> None:
        self._server.poll_sockets()
        self._cancel_abandoned_requests()
        queue = self._queued_requests
        while queue and not self._must_wait(queue[0]):
            self._dispatch_request(queue.popleft())

    def _receive_request(self, client: LineConnection, line: bytes) -> None:
        with _report_errors(lambda response: client.send_line(encode_response(response))):
            request = ApiRequest(client, line, self._connection.clock)
            if request.action == "stop":
                self._dispatch_request(request)
            else:
                self._queued_requests.append(request)

    def _must_wait(self, request: ApiRequest) -> bool:
        """After a stall of the service, the data is stale until the pipe's backlog is read."""
        connection = self._connection
        has_backlog = connection.stale and connection.receive_idle_s < STALE_AGE_S
        queue_time_ns = connection.clock.get_time_ns() - request.received_ns
        return has_backlog and queue_time_ns < _MAX_QUEUE_TIME_NS

    def _dispatch_request(self, request: ApiRequest) -> None:
        with _report_errors(request.send_response):
            self._check_request(request)
            if request.action == "stream":
                self._start_stream(request.content["fields"], request.client)
                return
            with self._connection.enter_request_scope(request.scope):
                self.handlers[request.action](request.content, request.send_response)
        if request.scope.command_ids:
            self._cancellable_requests.append(request)

    def _check_request(self, request: ApiRequest) -> None:
        connection = self._connection
        if not connection.started:
            raise HallservoError("The axis is still starting. Try again in a moment.")
        if request.action in _UNCONDITIONAL_ACTIONS:
            return
        is_late = connection.clock.get_time_ns() > request.scope.deadline_ns
        if is_late or not request.client.is_connected():
            raise HallservoError("The request expired before the service read it. Send it again.")
        if connection.stale:
            raise HallservoError(format_stale_message(connection.record_age_s))

    def _cancel_abandoned_requests(self) -> None:
        connection = self._connection
        for request in self._cancellable_requests.copy():
            timed_out = not request.answered and connection.receive_idle_s > _LOOP_TIMEOUT_S
            is_bound = request.content.get("cancel_on_disconnect") and not request.failed
            if request.answered and not is_bound:
                self._cancellable_requests.remove(request)
            elif timed_out or request.client.closed:
                self._cancellable_requests.remove(request)
                for command_id in request.scope.command_ids:
                    connection.cancel_command(command_id)
                request.send_response({"error": format_stale_message(connection.record_age_s)})

    def _start_stream(self, fields: list[str], client: LineConnection) -> None:
        """Send `fields` of every tick, such as `outputs.signals.position_mm`, in batches.

        Each row starts with the tick number, so that a slow client can detect dropped rows.
        """
        if any(part.startswith("_") for field in fields for part in field.split(".")):
            raise ValueError("no such field")
        get_row = attrgetter("number", *fields)
        # Raises here for an unknown field, instead of in every tick.
        get_row(self._connection.latest_record)
        rows: list[Any] = []
        next_send_ns = 0

        def append_row(tick: TickRecord) -> None:
            nonlocal next_send_ns
            rows.append(get_row(tick))
            if tick.inputs.time_ns >= next_send_ns:
                next_send_ns = tick.inputs.time_ns + _STREAM_BATCH_NS
                client.send_line(encode_response({"rows": rows}))
                rows.clear()
            if client.closed:
                unsubscribe()

        unsubscribe = self._connection.add_subscriber(TickRecord, append_row)
