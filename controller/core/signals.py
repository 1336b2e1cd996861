"""The inputs and outputs of one tick of an axis."""

from collections.abc import Sequence
from typing import NamedTuple

from controller.core.commands import AxisCommand
from drivers.accelerometers.base import EMPTY_BURST, SampleBurst
from drivers.adc.scanner import HallScan
from drivers.canopen_stack.frames import CanFrame
from drivers.cia402_drive.signals import DriveCommand, DriveFeedback
from drivers.ultrasonic.reading import UltrasonicReading


class Demand(NamedTuple):
    """One sample of the trajectory."""

    position_mm: float
    velocity_mm_s: float = 0.0
    acceleration_mm_s2: float = 0.0


class TickInputs(NamedTuple):
    time_ns: int
    """The tick's scheduled time. Positions and demands refer to this instant."""
    late_ns: int
    missed_count: int
    """Ticks that were skipped just before this one."""
    scans: Sequence[HallScan]
    drive: DriveFeedback
    drive_link: int
    master_link: int
    master_frames: Sequence[CanFrame]
    commands: Sequence[tuple[int, AxisCommand]]
    ranging: UltrasonicReading | None = None
    vibration: SampleBurst = EMPTY_BURST
    """Read after the drive command is sent, so only the auxiliary tasks may use it."""


class AxisStatus(NamedTuple):
    """The axis's status. Subtract `zero_mm` from a position to get user coordinates."""

    statusword: int
    phase: int
    mode: int
    local: bool
    """The command line has control, not the master."""
    position_mm: float
    velocity_mm_s: float
    valid: bool
    problem: str
    """The error message while the position is invalid."""
    sigma_mm: float
    failed_sensors: int
    drift: float
    demand_mm: float
    demand_mm_s: float
    moving: bool
    """A trajectory or a test force is in progress."""
    zero_mm: float
    fault: int
    """The latched fault's number, or 0."""
    fault_detail: str
    warnings: int
    measured_mm: float = 0.0
    """This tick's unfiltered measurement, which is the input of the control law."""
    collision_score: float = 0.0


class TickOutputs(NamedTuple):
    drive: DriveCommand
    signals: AxisStatus
    master_frames: Sequence[CanFrame]
    replies: Sequence[tuple[int, str | None]]
    store: dict[int, int | float] | None
    """Object values that the service must write to disk."""
