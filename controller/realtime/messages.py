"""The messages that the loop and the service exchange."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from controller.core.axis_config import AxisConfig
from controller.core.commands import AxisCommand
from controller.core.signals import AxisStatus, TickInputs, TickOutputs
from controller.realtime.hardware_config import HardwareConfig
from controller.realtime.settings import LoopSettings
from drivers.adc.scanner import HallScan
from drivers.canopen_stack.frames import CanFrame
from drivers.cia402_drive.cyclic import DriveLink
from drivers.cia402_drive.signals import DriveCommand, DriveFeedback


@dataclass(frozen=True, slots=True)
class StartMessage:
    """The loop's complete configuration. Unpickling it must import no simulator code."""

    loop: LoopSettings
    hardware: HardwareConfig
    axis_config: AxisConfig
    stop_socket_fd: int | None = field(default=None, kw_only=True)


class CommandRequest(NamedTuple):
    """Times are on the service's clock: the monotonic clock, or in lockstep the simulator's."""

    request_id: int
    command: AxisCommand
    issued_ns: int
    deadline_ns: int | None
    """None for a command that neither expires nor can be cancelled."""


class CancelRequest(NamedTuple):
    """Discards a request that has not run, or stops the motion that it has started."""

    request_id: int


class ServiceHeartbeat(NamedTuple):
    """Restarts the loop's service timeout, as every other message does."""


class LoopHeartbeat(NamedTuple):
    """Dates the next TickRecord on the service's clock."""

    time_ns: int


class AttachDrive(NamedTuple):
    """Starts the cyclic frames, or stops them if `link` is None or `boot_count` is stale."""

    link: DriveLink | None
    boot_count: int


class DriveFrame(NamedTuple):
    """A frame of the service's SDO traffic with the drive, in either direction."""

    frame: CanFrame


class GatewayFrame(NamedTuple):
    """A frame on the simulated master's bus, in either direction, for `--listen`."""

    frame: CanFrame


class NoticeMessage(NamedTuple):
    text: str


class CommandReply(NamedTuple):
    request_id: int
    error_message: str | None


class StoreRequest(NamedTuple):
    values: dict[int, int | float]


class SnapshotMessage(NamedTuple):
    """The core's pickled snapshot, from which the next tick starts."""

    payload: bytes
    tick_number: int
    """The number of the next tick, whose TickRecord may be dropped."""


class ClosedMessage(NamedTuple):
    error_message: str | None = None


class TickDurations(NamedTuple):
    """Real time spent in each stage of a tick, excluding the time spent in the simulator."""

    read_ns: int
    step_ns: int
    send_ns: int
    slow_ns: int
    """The auxiliary stage."""
    record_ns: int
    """Measured in the previous tick."""
    simulator_ns: int
    """Measured in the previous tick."""


class TickRecord(NamedTuple):
    number: int
    """Counts the ticks that ran, so a gap shows that records were dropped."""
    inputs: TickInputs
    outputs: TickOutputs
    timing: TickDurations
    bus_errors: int
    drive_boots: int
    true_mm: float | None
    """The simulated stage's true position, for evaluation. It is not an input of the core."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as plain tuples, which is several times faster than named tuples."""
        inputs, outputs = self.inputs, self.outputs
        named_tuples = (inputs.drive, outputs.drive, outputs.signals, self.timing, *inputs.scans)
        plain_fields = (self.number, inputs[:3], inputs[5:], outputs[2:], self[4:])
        return _unpickle_tick, (*plain_fields, *map(tuple, named_tuples))


def _unpickle_tick(number: int, *parts: tuple[Any, ...]) -> TickRecord:
    tick_timing, other_inputs, other_outputs, tail, feedback, command, status, timing = parts[:8]
    scans = [*map(HallScan._make, parts[8:])]
    inputs = TickInputs._make((*tick_timing, scans, DriveFeedback(*feedback), *other_inputs))
    outputs = TickOutputs(DriveCommand(*command), AxisStatus(*status), *other_outputs)
    return TickRecord(number, inputs, outputs, TickDurations(*timing), *tail)


MessageToLoop = (
    StartMessage
    | CommandRequest
    | CancelRequest
    | ServiceHeartbeat
    | AttachDrive
    | DriveFrame
    | GatewayFrame
)
MessageToService = (
    TickRecord
    | LoopHeartbeat
    | CommandReply
    | StoreRequest
    | SnapshotMessage
    | NoticeMessage
    | ClosedMessage
    | DriveFrame
    | GatewayFrame
)
