"""The configuration of one axis. Recordings store it, so that replay can rebuild the axis."""

from dataclasses import dataclass

from controller.core.settings import AxisParameters, MasterSettings
from controller.core.tasks.collision_settings import CollisionTaskConfig
from controller.core.tasks.ranging_settings import RangingTaskConfig


@dataclass(frozen=True, slots=True)
class AxisConfig:
    version: str
    period_ns: int
    max_pause_ns: int
    """After a longer interval between ticks, the drive watchdog may have expired."""
    parameters: AxisParameters
    master: MasterSettings
    drive_cob_ids: tuple[int, ...]
    """The drive's COB-IDs, which this node's PDOs must not use on a shared bus."""
    stored_values: dict[int, int | float]
    position_model: bytes | None
    ranging: RangingTaskConfig
    collision: CollisionTaskConfig
    motion_control: bool = True
    """False for an axis that only measures its position."""
