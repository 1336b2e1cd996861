"""The loop's end of the channel to the service process."""

import pickle
from collections.abc import Callable, Sequence

from controller.core.commands import AxisCommand, ShutdownAxis, StopAxis
from controller.core.signals import TickInputs, TickOutputs
from controller.realtime import messages
from controller.realtime.channel import MessageChannel
from controller.realtime.hardware_interface import HardwareInterface
from controller.realtime.loop_hooks import LoopHooks
from controller.realtime.request_supervisor import RequestSupervisor
from controller.realtime.stage_timer import StageTimer
from controller.realtime.stop_port import StopPort
from controller.realtime.tick_timer import TickTiming

LoopChannel = MessageChannel[messages.MessageToService, messages.MessageToLoop]

_INTERNAL_REQUEST_ID = 0
_HEARTBEAT_INTERVAL_NS = 50_000_000


class ServiceConnection:
    """Receives commands at the start of each tick, and sends the results at its end."""

    def __init__(
        self,
        channel: LoopChannel,
        stop_port: StopPort,
        hardware: HardwareInterface,
        stage_timer: StageTimer,
        hooks: LoopHooks,
        get_snapshot: Callable[[], object],
        rate_hz: float,
    ) -> None:
        self._channel = channel
        self._stop_port = stop_port
        self._supervisor = RequestSupervisor(rate_hz)
        self._hardware = hardware
        self._stage_timer = stage_timer
        self._hooks = hooks
        self._get_snapshot = get_snapshot
        self._snapshot_interval_ticks = round(rate_hz)
        self._tick_count = self._next_heartbeat_ns = 0
        self._stop_requested = self._shutdown_issued = False
        if error_message := hardware.ultrasonic_port.error_message:
            channel.send_message(messages.NoticeMessage(error_message))
        self._send_snapshot()

    def request_stop(self) -> None:
        """Add a ShutdownAxis to the next tick's commands. A signal handler may call this."""
        self._stop_requested = True

    def receive_commands(self, timing: TickTiming) -> list[tuple[int, AxisCommand]]:
        """Return the commands with their request ids, and dispatch all other messages."""
        self._stage_timer.start_read_stage()
        requests: list[messages.CommandRequest] = []
        cancelled_ids: list[int] = []
        drive, received_messages = self._hardware.drive, self._channel.receive_messages()
        for message in received_messages:
            match message:
                case messages.ServiceHeartbeat():
                    pass
                case messages.CommandRequest():
                    requests.append(message)
                case messages.CancelRequest(request_id):
                    cancelled_ids.append(request_id)
                case messages.DriveFrame(frame):
                    drive.relay_frame(frame)
                case messages.AttachDrive(link, boot_count):
                    is_current = boot_count == drive.boot_count
                    drive.attach_link(link if is_current else None, timing.time_ns)
                case messages.GatewayFrame(frame):
                    self._hooks.handle_gateway_frame(frame)
        commands = self._admit_requests(requests, cancelled_ids, bool(received_messages))
        if (self._stop_requested or self._channel.peer_closed) and not self._shutdown_issued:
            self._shutdown_issued = True
            shutdown = ShutdownAxis(host_lost=not self._stop_requested)
            commands.append((_INTERNAL_REQUEST_ID, shutdown))
        return commands

    def send_record(self, inputs: Sequence[TickInputs], outputs: Sequence[TickOutputs]) -> None:
        """Send the tick's record, then its replies and requests, and a snapshot if one is due."""
        (axis_inputs,), (axis_outputs,) = inputs, outputs
        send, drive = self._channel.send_message, self._hardware.drive
        self._supervisor.track_motion(axis_inputs, axis_outputs)
        self._stop_port.send_reply(axis_outputs.signals)
        if (now_ns := self._hooks.get_service_time_ns()) >= self._next_heartbeat_ns:
            self._next_heartbeat_ns = now_ns + _HEARTBEAT_INTERVAL_NS
            send(messages.LoopHeartbeat(now_ns), droppable=True)
        record = messages.TickRecord(
            self._tick_count,
            axis_inputs,
            axis_outputs,
            self._stage_timer.get_durations(),
            self._hardware.bus_error_count,
            drive.boot_count,
            self._hooks.get_true_mm(),
        )
        self._tick_count += 1
        send(record, droppable=True)
        for reply in axis_outputs.replies:
            send(messages.CommandReply(*reply))
        if axis_outputs.store is not None:
            send(messages.StoreRequest(axis_outputs.store))
        while drive.sdo_replies:
            send(messages.DriveFrame(drive.sdo_replies.pop(0)))
        if self._tick_count % self._snapshot_interval_ticks == 0:
            self._send_snapshot()
        self._stage_timer.end_tick()

    def _admit_requests(
        self,
        requests: Sequence[messages.CommandRequest],
        cancelled_ids: Sequence[int],
        message_received: bool,
    ) -> list[tuple[int, AxisCommand]]:
        """Return this tick's commands, and reply to each request that must not run."""
        supervisor, get_time_ns = self._supervisor, self._hooks.get_service_time_ns
        commands: list[tuple[int, AxisCommand]] = []
        if command := supervisor.supervise_motion(message_received, cancelled_ids):
            commands.append((_INTERNAL_REQUEST_ID, command))
        if self._stop_port.receive_stop_request():
            supervisor.register_stop(get_time_ns())
            commands.append((_INTERNAL_REQUEST_ID, StopAxis()))
        for request in requests:
            if error_message := supervisor.check_request(request, cancelled_ids, get_time_ns()):
                self._channel.send_message(messages.CommandReply(request.request_id, error_message))
            else:
                commands.append((request.request_id, request.command))
        return commands

    def _send_snapshot(self) -> None:
        message = messages.SnapshotMessage(pickle.dumps(self._get_snapshot()), self._tick_count)
        self._channel.send_message(message, droppable=True)
