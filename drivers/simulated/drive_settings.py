"""The `simulator.drive` section of the configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le


@dataclass(frozen=True, slots=True)
class SimulatedDriveSettings:
    """The simulated drive. The defaults are the reference rig's."""

    personality: Literal["copley", "heartbeat"] = "copley"
    """Like a Copley Accelnet, with node guarding; or a strict drive with 0x1016 and no guarding."""
    eds: Path | None = None
    """A vendor's EDS or DCF, whose object dictionary replaces the personality's."""
    deadman_action: Literal["coast", "brake"] = "coast"
    """The drive's reaction when its watchdog expires."""
    rated_force_n: Annotated[float, Gt(0)] = 20.0
    """The rated force. Torque targets are in thousandths of it."""
    velocity_um_s_per_unit: Annotated[float, Gt(0)] = 10.0
    """In a velocity mode: the speed at a target of 1."""
    velocity_loop_hz: Annotated[float, Gt(0), Le(200)] = 100.0
    """In a velocity mode: the bandwidth of the drive's velocity loop."""
    delay_ticks: Annotated[int, Ge(1), Le(10)] = 1
    """Delay from the start of a tick's scan until its force is applied."""
    reversed: bool = False
    """The motor is wired backwards."""
    encoder_um_per_count: float = 1.0
    """The encoder's true scale and direction."""
    encoder_zero_mm: float = 0.0
    """The position at which the encoder count is zero."""
    faulted_at_start: bool = True
    """The drive starts in the fault state, as a real one is after a watchdog timeout."""

    def __post_init__(self) -> None:
        if not self.encoder_um_per_count:
            raise ValueError("encoder_um_per_count is 0. Set it to the distance per count.")
