"""The service's end of the channel: dispatches the loop's messages, and sends it commands."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from controller.core.commands import AxisCommand, ShutdownAxis, StopAxis, StoreResult
from controller.core.signals import AxisStatus
from controller.errors import HallservoError
from controller.realtime import messages
from controller.realtime.channel import MessageChannel
from drivers.linux.clock import Clock

COMMAND_TIMEOUT_S = 1.0
"""The loop discards a command that it receives later than this after it was sent."""
STALE_AGE_S = 0.5
"""The latest tick record is stale at this age."""
_REPLY_TIMEOUT_S = 5.0
_NON_EXPIRING_COMMANDS = (StopAxis, ShutdownAxis, StoreResult)
_Message = TypeVar("_Message")


class LoopStoppedError(HallservoError):
    """The loop has shut down on request."""


def format_rejection(error_message: str) -> str:
    """Return the user's message for a command that the core rejected with `error_message`."""
    return f"Rejected: {error_message}."


@dataclass
class RequestScope:
    """A client's request, from which the commands that are sent for it inherit their times."""

    issued_ns: int
    deadline_ns: int
    is_connected: Callable[[], bool]
    command_ids: list[int] = field(default_factory=list)


class LoopConnection:
    def __init__(
        self,
        channel: MessageChannel[messages.MessageToLoop, messages.MessageToService],
        clock: Clock,
        wait_for_events: Callable[[], None],
    ) -> None:
        """`wait_for_events` sleeps briefly or, in lockstep, runs one tick."""
        self.clock = clock
        self.periodic_callbacks: list[Callable[[], None]] = []
        """Called at the end of every `process_events`. They must not block."""
        self.dropped_record_count = 0
        self.last_receive_ns = clock.get_time_ns()
        """The time at which the latest message was read from the channel."""
        self.receive_idle_s = 0.0
        """How long the loop had sent nothing, as of the latest read of the channel."""
        self._channel = channel
        self._channel_lock = threading.Lock()
        """The heartbeat thread also sends."""
        self._record_time_ns = self.last_receive_ns
        self._request_scope: RequestScope | None = None
        self._wait_for_events = wait_for_events
        self._latest_record: messages.TickRecord | None = None
        self._closed_message: messages.ClosedMessage | None = None
        self._subscribers: dict[type, list[Callable[[Any], None]]] = defaultdict(list)
        self._command_ids = itertools.count(1)
        self._reply_callbacks: dict[int, Callable[[str | None], None]] = {}
        self.add_subscriber(messages.TickRecord, self._handle_tick_record)
        self.add_subscriber(messages.LoopHeartbeat, self._handle_heartbeat)
        self.add_subscriber(messages.CommandReply, self._handle_reply)
        self.add_subscriber(messages.ClosedMessage, self._handle_closed)

    @property
    def started(self) -> bool:
        return self._latest_record is not None

    @property
    def latest_record(self) -> messages.TickRecord:
        assert self._latest_record is not None, "the loop has not ticked yet"
        return self._latest_record

    @property
    def status(self) -> AxisStatus:
        return self.latest_record.outputs.signals

    @property
    def record_age_s(self) -> float:
        """An upper bound on the age of `latest_record`, including its time in the pipe."""
        return (self.clock.get_time_ns() - self._record_time_ns) / 1e9

    @property
    def stale(self) -> bool:
        return self.record_age_s >= STALE_AGE_S

    def add_subscriber(
        self, message_type: type[_Message], subscriber: Callable[[_Message], None]
    ) -> Callable[[], None]:
        """Subscribe to `message_type`, and return a function that unsubscribes."""
        self._subscribers[message_type] = [*self._subscribers[message_type], subscriber]

        def remove_subscriber() -> None:
            self._subscribers[message_type] = [
                other for other in self._subscribers[message_type] if other is not subscriber
            ]

        return remove_subscriber

    def process_events(self) -> None:
        """Wait briefly, dispatch the received messages, and run the periodic callbacks."""
        if self._closed_message:
            if error_message := self._closed_message.error_message:
                raise HallservoError(error_message)
            raise LoopStoppedError("The axis was shut down on request.")
        if self._channel.peer_closed:
            raise HallservoError(
                "The loop's process died. Report this, with any error that is printed above."
            )
        self._wait_for_events()
        read_ns = self.clock.get_time_ns()
        with self._channel_lock:
            received_messages = self._channel.receive_messages()
        if received_messages:
            self.last_receive_ns = read_ns
        self.receive_idle_s = (read_ns - self.last_receive_ns) / 1e9
        for message in received_messages:
            for subscriber in self._subscribers[type(message)]:
                subscriber(message)
        for callback in self.periodic_callbacks:
            callback()

    def wait_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        deadline_ns = self.clock.get_time_ns() + timeout_s * 1e9
        while not condition():
            if self.clock.get_time_ns() >= deadline_ns:
                return False
            self.process_events()
        return True

    def send_message(self, message: messages.MessageToLoop, droppable: bool = False) -> None:
        with self._channel_lock:
            self._channel.send_message(message, droppable)

    @contextmanager
    def enter_request_scope(self, scope: RequestScope) -> Iterator[None]:
        """Bind every command that is sent within the block to `scope`."""
        self._request_scope = scope
        try:
            yield
        finally:
            self._request_scope = None

    def send_command(
        self, command: AxisCommand, on_reply: Callable[[str | None], None] | None = None
    ) -> int:
        """Return the command's id. `on_reply` also receives the error if the command expires."""
        command_id, issued_ns = next(self._command_ids), self.clock.get_time_ns()
        deadline_ns = issued_ns + round(1e9 * COMMAND_TIMEOUT_S)
        expires = not isinstance(command, _NON_EXPIRING_COMMANDS)
        if scope := self._request_scope:
            # A handler may have spent a long time reading files.
            if expires and not scope.is_connected():
                raise HallservoError("The client has disconnected.")
            issued_ns, deadline_ns = scope.issued_ns, min(deadline_ns, scope.deadline_ns)
            scope.command_ids.append(command_id)
        if on_reply:
            self._reply_callbacks[command_id] = on_reply
        self.send_message(
            messages.CommandRequest(
                command_id, command, issued_ns, deadline_ns if expires else None
            )
        )
        return command_id

    def cancel_command(self, command_id: int) -> None:
        """Discard the command if it has not run, or stop its motion if that is in progress."""
        self.send_message(messages.CancelRequest(command_id))

    def execute_command(self, command: AxisCommand) -> None:
        """Send `command` and wait for the reply. Raise HallservoError if the core rejects it."""
        replies: list[str | None] = []
        command_id = self.send_command(command, replies.append)
        try:
            if not self.wait_until(lambda: replies, _REPLY_TIMEOUT_S):
                raise HallservoError("The loop does not respond. Restart the service.")
        finally:
            if not replies:
                self.cancel_command(command_id)
        if replies[0]:
            raise HallservoError(format_rejection(replies[0]))

    def _handle_tick_record(self, record: messages.TickRecord) -> None:
        expected_number = self._latest_record.number + 1 if self._latest_record else 0
        self.dropped_record_count += record.number - expected_number
        self._latest_record = record

    def _handle_heartbeat(self, heartbeat: messages.LoopHeartbeat) -> None:
        self._record_time_ns = heartbeat.time_ns

    def _handle_reply(self, reply: messages.CommandReply) -> None:
        if on_reply := self._reply_callbacks.pop(reply.request_id, None):
            on_reply(reply.error_message)

    def _handle_closed(self, message: messages.ClosedMessage) -> None:
        self._closed_message = message
