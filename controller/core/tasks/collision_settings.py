"""The settings of collision detection, and its CAN object."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Gt, Le

from drivers.accelerometers.chips import AccelerometerSettings
from drivers.canopen_stack.objects import (
    DataType,
    OdObject,
    create_record,
    create_status_entry,
    make_key,
)

_OBJECT_INDEX = 0x2200
SCORE = make_key(_OBJECT_INDEX, 1)
ALARM_COUNT = make_key(_OBJECT_INDEX, 2)
ALARM_AXIS = make_key(_OBJECT_INDEX, 3)
ALARM_TYPE = make_key(_OBJECT_INDEX, 4)
ALARM_SCORE = make_key(_OBJECT_INDEX, 5)

CollisionReaction = Literal["warn", "stop", "back_off"]


@dataclass(frozen=True, slots=True)
class CollisionSettings:
    """Collision detection from one accelerometer. It is disabled unless `model` is set."""

    model: Path | None = None
    """The model file that `collision train` wrote from this rig's recordings."""
    listen: bool = False
    """Sample the accelerometer even without a model, as `collision record` requires."""
    method: Literal["default", "paper"] = "default"
    """The model's detection method. `paper` raises hundreds of false alarms per hour."""
    reaction: CollisionReaction = "stop"
    """`warn` only reports; `stop` brakes and disables; `back_off` reverses before disabling."""
    back_off_mm: Annotated[float, Gt(0), Le(2)] = 0.5
    """The back-off distance. The stage never reverses past the start of the move."""
    sensor: AccelerometerSettings = AccelerometerSettings()

    @property
    def accelerometer_enabled(self) -> bool:
        return self.listen or self.model is not None


@dataclass(frozen=True, slots=True)
class CollisionTaskConfig:
    """The settings that `CollisionTask` uses. `model` is the content of the model file."""

    model: bytes | None = None
    reaction: CollisionReaction = "stop"
    back_off_mm: float = 0.0


def build_collision_objects() -> list[OdObject]:
    entries = [
        create_status_entry("Score", DataType.F32, "Current value; an alarm is raised above 1"),
        create_status_entry("Alarms", DataType.U16, "Count since start-up; wraps around"),
        create_status_entry(
            "Axis", DataType.U8, "Latest alarm: 0 unknown, 1 x, 2 y, 3 z, then other labels"
        ),
        create_status_entry(
            "Kind", DataType.U8, "Latest alarm: 1 impact, 2 rubbing, 3 the paper's window"
        ),
        create_status_entry("Alarm score", DataType.F32, "Score of the latest alarm"),
    ]
    return [create_record(_OBJECT_INDEX, "Collision", entries)]
