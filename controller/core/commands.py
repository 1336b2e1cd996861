"""The service's commands to an axis. The reply to each is None or an error message."""

from dataclasses import dataclass

from controller.core.control_settings import ControlSettings
from controller.core.settings import LimitSettings


@dataclass(frozen=True, slots=True)
class WriteObjects:
    """Write objects in order, with the same checks as for the master. Stop at the first error."""

    values: tuple[tuple[int, int | float], ...]
    take_control: bool = False


@dataclass(frozen=True, slots=True)
class StopAxis:
    """Brake and disable, whether the master or the command line has control."""


@dataclass(frozen=True, slots=True)
class ResetFault:
    """Clear the latched fault. The axis stays disabled."""


@dataclass(frozen=True, slots=True)
class ConfigureAxis:
    """Change the gains at any time, and the limits while disabled."""

    control: ControlSettings
    limits: LimitSettings


@dataclass(frozen=True, slots=True)
class SineMove:
    """Move sinusoidally between the current position and `span_mm` from it, starting at rest."""

    span_mm: float
    frequency_hz: float
    cycle_count: int


@dataclass(frozen=True, slots=True)
class ApplyTestForce:
    """Apply one sample of `forces_n` per tick, with all limits and monitors active."""

    forces_n: tuple[float, ...]
    closed_loop: bool
    """True adds to the controller's force. False replaces it, and the servo brakes afterwards."""


@dataclass(frozen=True, slots=True)
class UseEncoder:
    """Use the drive's encoder plus `offset_mm` as position feedback. The axis must be disabled."""

    offset_mm: float | None
    """None selects the Hall sensors."""


@dataclass(frozen=True, slots=True)
class JogMove:
    """Enable the axis and move on encoder feedback, while the Hall position is invalid.

    `writes` commands the move, and `start_mm` is the assumed start position. Feedback returns to
    the Hall sensors afterwards.
    """

    start_mm: float
    writes: WriteObjects


@dataclass(frozen=True, slots=True)
class StoreResult:
    """Reports whether the service wrote the stored parameters to disk."""

    succeeded: bool


@dataclass(frozen=True, slots=True)
class ShutdownAxis:
    """Stop the axis, and ignore every later enable request."""

    host_lost: bool = False


@dataclass(frozen=True, slots=True)
class ReportServiceTimeout:
    """Latch HOST_LOST. The loop issues this if the service times out during local motion."""


AxisCommand = (
    WriteObjects
    | StopAxis
    | ResetFault
    | ConfigureAxis
    | SineMove
    | ApplyTestForce
    | UseEncoder
    | JogMove
    | StoreResult
    | ShutdownAxis
    | ReportServiceTimeout
)
