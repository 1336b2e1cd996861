"""Keeps expired requests from the core, and ends local motion that has lost its requester.

It runs outside the core, because it compares times on the service's clock. Its decisions reach the
core as commands, so a recording replays them."""

import sys
from collections.abc import Collection

from controller.core import commands
from controller.core.safety.state_machine import AxisPhase
from controller.core.signals import TickInputs, TickOutputs
from controller.realtime.messages import CommandRequest

SERVICE_TIMEOUT_S = 0.5
"""Local motion ends after this long without a message from the service."""
EXPIRED_MESSAGE = "the request expired before the control loop received it. Send it again"
_CANCELLED_MESSAGE = "the request was cancelled"
_SUPERSEDED_MESSAGE = "the axis was stopped after this request was sent. Send it again"


def _starts_motion(command: commands.AxisCommand) -> bool:
    if isinstance(command, commands.WriteObjects):
        return command.take_control
    return isinstance(command, commands.JogMove | commands.SineMove | commands.ApplyTestForce)


class RequestSupervisor:
    def __init__(self, rate_hz: float) -> None:
        # Counted in ticks, so that a pause of the loop itself is not attributed to the service.
        self._timeout_ticks = round(SERVICE_TIMEOUT_S * rate_hz)
        self._ticks_since_message = 0
        self._last_stop_ns = -sys.maxsize
        self._motion_request_id: int | None = None
        """The latest accepted request that starts motion."""
        self._jogging = False
        self._phase: int = AxisPhase.OFF
        self._motion_in_progress = False
        """The command line has control, and the axis is not merely holding its position."""

    def register_stop(self, issued_ns: int) -> None:
        """Reject motion that was requested before `issued_ns`, and is still in a queue."""
        self._last_stop_ns = max(self._last_stop_ns, issued_ns)

    def check_request(
        self, request: CommandRequest, cancelled_ids: Collection[int], now_ns: int
    ) -> str | None:
        """Return None, or the reason why `request` must not run."""
        if isinstance(request.command, commands.StopAxis):
            self.register_stop(request.issued_ns)
        if request.deadline_ns is None:
            return None
        if request.request_id in cancelled_ids:
            return _CANCELLED_MESSAGE
        if now_ns > request.deadline_ns:
            return EXPIRED_MESSAGE
        if request.issued_ns < self._last_stop_ns and _starts_motion(request.command):
            return _SUPERSEDED_MESSAGE
        return None

    def supervise_motion(
        self, message_received: bool, cancelled_ids: Collection[int]
    ) -> commands.AxisCommand | None:
        """Return the command that ends local motion, if it must end. Call this in every tick."""
        self._ticks_since_message = 0 if message_received else self._ticks_since_message + 1
        if not self._motion_in_progress:
            return None
        if self._motion_request_id in cancelled_ids:
            return commands.StopAxis()
        timed_out = self._ticks_since_message >= self._timeout_ticks
        if timed_out and self._phase in (AxisPhase.STARTING, AxisPhase.RUNNING):
            return commands.ReportServiceTimeout()
        return None

    def track_motion(self, inputs: TickInputs, outputs: TickOutputs) -> None:
        for index, (request_id, error_message) in enumerate(outputs.replies):
            command = inputs.commands[index][1]
            if error_message is None and _starts_motion(command):
                self._motion_request_id = request_id
                self._jogging = isinstance(command, commands.JogMove)
        status = outputs.signals
        # A move starts in the tick after the phase becomes RUNNING. A jog ends only with a stop.
        self._motion_in_progress = status.local and (
            status.moving or self._jogging or not status.phase == self._phase == AxisPhase.RUNNING
        )
        self._phase = status.phase
