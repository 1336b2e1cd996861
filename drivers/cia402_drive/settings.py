"""The `drive` section of the configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

from drivers.cia402_drive.modes import DriveModeName

BitRate = Literal[125_000, 250_000, 500_000, 800_000, 1_000_000]
NodeId = Annotated[int, Ge(1), Le(127)]


@dataclass(frozen=True, slots=True)
class DriveSettings:
    """The CiA 402 drive that powers the motor."""

    interface: str = "can0"
    """The drive's SocketCAN interface."""
    bitrate: BitRate = 1_000_000
    """The interface's bit rate, to compute the bus load. The operating system configures it."""
    node_id: NodeId = 1
    """The drive's node id."""
    eds: Path | None = None
    """The drive's EDS or DCF. Without one, each object is probed by SDO."""
    mode: DriveModeName | None = None
    """The drive's mode of operation. The default is the best supported one, which `probe` shows."""
    rated_force_n: Annotated[float, Gt(0)] | None = None
    """The force at 100% of the drive's rated torque. The default is to read 0x6076, in mN."""
    velocity_um_s_per_unit: Annotated[float, Ge(1e-6), Le(1e6)] | None = None
    """In a velocity mode: the stage's speed at a target of 1. For rpm, the lead in µm over 60."""
    virtual_mass_kg: Annotated[float, Ge(0.001), Le(1e4)] = 0.5
    """In a velocity mode: the force command accelerates this mass, whose velocity is the target."""
    virtual_damping_n_s_per_m: Annotated[float, Ge(0.001), Le(1e5)] = 10.0
    """In a velocity mode: the damping of the virtual mass, which stops it at zero force."""
    reversed: bool = False
    """A positive target moves the stage towards lower positions. `calibrate` detects this."""
    encoder_um_per_count: float | None = None
    """The scale of the drive's encoder; negative if it counts backwards. Omit if there is none."""
    encoder_reversed: bool = False
    """The scaled encoder runs opposite to the position. `calibrate` detects this."""
    deadman_s: Annotated[float, Ge(0.003), Le(0.5)] | None = None
    """Timeout of the drive watchdog, after which the drive disables its power stage. The default
    is 12 ms, or three ticks if longer."""
    heartbeat_node_id: NodeId | None = None
    """An unused node id, from which the heartbeat for the drive watchdog is sent. The default is
    127 minus `node_id`, so that one axis's heartbeat never resets another's watchdog."""
    connect_timeout_s: Annotated[float, Gt(0)] | None = 3.0
    """How long `run` waits for the drive at start-up. `null` waits indefinitely, disabled."""

    def __post_init__(self) -> None:
        if self.encoder_um_per_count == 0:
            raise ValueError("encoder_um_per_count is 0. Omit it if there is no encoder.")
        if self.heartbeat_producer_id == self.node_id:
            raise ValueError("heartbeat_node_id is the drive's own node id. Choose an unused one.")

    @property
    def heartbeat_producer_id(self) -> int:
        return self.heartbeat_node_id or 127 - self.node_id or 63
