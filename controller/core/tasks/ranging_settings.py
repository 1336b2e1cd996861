"""The ultrasonic array's settings, and its CAN objects."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Annotated

from annotated_types import Ge, Gt, Le

from drivers.canopen_stack.objects import (
    DataType,
    OdEntry,
    OdObject,
    create_array,
    create_record,
    create_status_entry,
    make_key,
)
from drivers.ultrasonic.reading import NOMINAL_SPEED_M_S
from drivers.ultrasonic.wiring import RISE_MS, UltrasonicWiring
from models.ranging.adaptive_gains import AdaptiveGains
from models.ranging.calibration import RangingCalibration
from models.ranging.methods import CorrectionMethodName
from models.ranging.nodes import MIN_THICKNESS_MM

# The time of flight in freezing air, relative to that at the nominal speed of sound.
_MAX_FLIGHT_TIME_FACTOR = 1.1

_ARRAY_INDEX = 0x2300
DISTANCES_INDEX = 0x2301
VALID_INDEX = 0x2302
HEALTH_INDEX = 0x2303
AGES_INDEX = 0x2304
MODE = make_key(_ARRAY_INDEX, 1)
FRAME_COUNT = make_key(_ARRAY_INDEX, 2)
LEARN_FRAMES = make_key(_ARRAY_INDEX, 5)
GAUGE_UM = make_key(_ARRAY_INDEX, 6)
NO_VALUE = 0xFFFF_FFFF
MIN_LEARN_FRAMES = 5


class RangingMode(IntEnum):
    UNLEARNED = 0
    LEARNING = 1
    RUNNING = 2
    FAILED = 3


class NodeHealth(IntEnum):
    OK = 0
    UNLEARNED = 1
    STUCK = 2
    NO_ECHO = 3
    NO_RESPONSE = 4
    STUCK_HIGH = 5
    GARBLED = 6
    LINE_ERROR = 7
    HOLE = 8


@dataclass(frozen=True, slots=True)
class RangingSettings:
    """An array of ultrasonic sensors. Its failure is a warning, and never stops the axis."""

    enabled: bool = False
    """Enables the ultrasonic array."""
    floor_mm: Annotated[float, Ge(50), Le(4000)] = 1000.0
    """The distance from the sensors to the empty floor."""
    method: CorrectionMethodName = "default"
    """The correction method. `paper` and `paper_additive` are the published method."""
    thinnest_mm: Annotated[float, Gt(0)] = MIN_THICKNESS_MM
    """The minimum product height. A change this large is never attributed to the air."""
    learned: Path | None = None
    """The calibration file. The default is `ranging.json` in the state directory."""
    wiring: UltrasonicWiring = UltrasonicWiring()

    def __post_init__(self) -> None:
        required_ms = RISE_MS + self.max_flight_time_ms
        if required_ms > self.wiring.echo_timeout_ms:
            raise ValueError(
                f"floor_mm is {self.floor_mm:g}, so an echo takes up to {required_ms:.1f} ms, but "
                f"the echo timeout is {self.wiring.echo_timeout_ms:g} ms. "
                "Increase wiring.ping_interval_ms."
            )

    @property
    def max_flight_time_ms(self) -> float:
        return _MAX_FLIGHT_TIME_FACTOR * 2 * self.floor_mm / NOMINAL_SPEED_M_S

    def compute_frame_period_s(self, rate_hz: float) -> float:
        return self.wiring.compute_frame_time_s(rate_hz, self.max_flight_time_ms)


@dataclass(frozen=True, slots=True)
class RangingTaskConfig:
    """The settings and the stored calibration from which `RangingTask` is built."""

    settings: RangingSettings
    calibration: RangingCalibration | None = None
    tuning: AdaptiveGains | None = None
    error_message: str | None = None
    """The reason why the calibration file is unusable."""


def _format_enum_codes(codes: type[IntEnum]) -> str:
    return ", ".join(f"{code:d} {code.name.lower().replace('_', ' ')}" for code in codes)


def build_ranging_objects(settings: RangingSettings) -> list[OdObject]:
    if not settings.enabled:
        return []
    row_count, column_count = settings.wiring.shape
    members = [
        create_status_entry("Mode", DataType.U8, _format_enum_codes(RangingMode)),
        create_status_entry("Frames", DataType.U32, "Frame count; wraps around"),
        OdEntry("Rows", DataType.U8, "const", row_count),
        OdEntry("Columns", DataType.U8, "const", column_count),
        OdEntry(
            "Learn", DataType.U16, "rw", 0, "Calibrates over this many frames of an empty floor"
        ),
        OdEntry("Gauge height", DataType.U32, "rw", 0, "µm; 0 to calibrate without a gauge"),
    ]
    arrays = {
        DISTANCES_INDEX: (
            "Distances",
            create_status_entry("Distance", DataType.U32, "µm; 0xFFFFFFFF unless valid"),
        ),
        VALID_INDEX: ("Distances valid", create_status_entry("Valid", DataType.U8)),
        HEALTH_INDEX: (
            "Ranger health",
            create_status_entry("Health", DataType.U8, _format_enum_codes(NodeHealth)),
        ),
        AGES_INDEX: (
            "Distance ages",
            create_status_entry("Age", DataType.U32, "ms since the ping; 0xFFFFFFFF if none"),
        ),
    }
    return [
        create_record(_ARRAY_INDEX, "Ultrasonic array", members),
        *(
            create_array(index, name, member, row_count * column_count)
            for index, (name, member) in arrays.items()
        ),
    ]
