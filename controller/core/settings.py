"""The limit and master settings, and the parameters that can change while the axis runs."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Gt, Le

from controller.core.control_settings import ControlSettings
from drivers.cia402_drive.settings import BitRate, NodeId

# The braking distance between a default software limit and the end of the calibrated range.
TRAVEL_MARGIN_MM = 0.5
_PositionMm = Annotated[float, Ge(-100_000), Le(100_000)]
_PositiveRate = Annotated[float, Ge(0.001), Le(1_000_000)]


@dataclass(frozen=True, slots=True)
class LimitSettings:
    """Limits that apply to every command. Positions exclude the homing offset."""

    min_mm: _PositionMm | None = None
    """The lower software limit. The default is 0.5 mm inside the model's range."""
    max_mm: _PositionMm | None = None
    """The upper software limit. The default is 0.5 mm inside the model's range."""
    hard_stops_mm: tuple[_PositionMm, _PositionMm] | None = None
    """The hard stop positions from `calibrate`, which recover the zero after a sensor change."""
    force_n: Annotated[float, Gt(0), Le(100_000)] = 2.0
    """The peak force. It also determines the stopping distance if the control loop fails."""
    rms_force_n: Annotated[float, Gt(0)] | None = None
    """The continuous force limit (I²t). The default is 80% of `force_n`."""
    rms_time_s: Annotated[float, Ge(0.01)] = 5.0
    """The time constant of the average that is compared with `rms_force_n`."""
    speed_mm_s: _PositiveRate = 25.0
    """The maximum speed that can be commanded."""
    acceleration_mm_s2: _PositiveRate = 1000.0
    """The maximum acceleration and deceleration of a move. Higher requests are limited to it."""
    stop_mm_s2: _PositiveRate = 2000.0
    """The deceleration after a fault or `stop`, and the default for a quick stop."""
    jerk_mm_s3: Annotated[float, Ge(1), Le(100_000_000)] = 100_000.0
    """The jerk of every move."""
    following_error_mm: Annotated[float, Gt(0), Le(1000)] = 0.3
    """The maximum difference between demand and actual position. A larger one is a fault."""
    encoder_mismatch_mm: Annotated[float, Gt(0)] = 0.1
    """The maximum difference between Hall and encoder position. A larger one is a fault."""
    position_window_mm: Annotated[float, Ge(0.001), Le(1000)] = 0.004
    """A target counts as reached within this distance: the default of 0x6067."""

    def __post_init__(self) -> None:
        if self.min_mm is not None and self.max_mm is not None and self.min_mm >= self.max_mm:
            raise ValueError("min_mm is not below max_mm. Swap them.")
        if self.stop_mm_s2 < self.acceleration_mm_s2:
            raise ValueError(
                "stop_mm_s2 is below acceleration_mm_s2, so a stop could overrun the move's "
                f"target. Increase stop_mm_s2 to at least {self.acceleration_mm_s2:g}."
            )


@dataclass(frozen=True, slots=True)
class MasterSettings:
    """The CANopen master that commands this axis."""

    interface: str | None = "can1"
    """The SocketCAN interface: a separate one, the drive's for a shared bus, or `null` for none."""
    bitrate: BitRate = 1_000_000
    """The bit rate of `interface`. It is ignored on a shared bus."""
    node_id: NodeId = 16
    """This axis's CANopen node ID."""
    timeout_s: Annotated[float, Ge(0.01), Le(3600)] = 1.0
    """An enabled axis stops after this long with no frame, unless heartbeat or guarding is used."""
    set_point_timeout_s: Annotated[float, Ge(0.001), Le(60)] = 0.25
    """The timeout of cyclic set-points, at least four cycles. A live master may dwell at rest."""
    cycle_hz: Annotated[float, Ge(0), Le(10_000)] = 100.0
    """The master's PDO cycle rate, used to compute the load of a shared bus."""


@dataclass(frozen=True, slots=True)
class AxisParameters:
    control: ControlSettings
    limits: LimitSettings
    calibrated_range_mm: tuple[float, float] | None
    """The range of the position model, if there is one."""

    @property
    def travel_mm(self) -> tuple[float, float]:
        """The software limits. Both are 0 if there is no position model and no configured limit."""
        min_mm, max_mm = self.calibrated_range_mm or (0.0, 0.0)
        margin_mm = min(TRAVEL_MARGIN_MM, (max_mm - min_mm) / 10)
        limits = self.limits
        return (
            min_mm + margin_mm if limits.min_mm is None else limits.min_mm,
            max_mm - margin_mm if limits.max_mm is None else limits.max_mm,
        )
