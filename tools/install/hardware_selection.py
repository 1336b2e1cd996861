"""The hardware that the options of `init` select."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tools.doctor.board import PiModel

CanAdapter = Literal["hat", "usb"]
MasterBus = Literal["own", "shared", "none"]
AccelerometerChip = Literal["iis3dwb", "adxl345"]


@dataclass(frozen=True)
class HardwareSelection:
    board: PiModel = "pi4"
    adc: str = "ads8688"
    sensor_count: int = 9
    can_adapter: CanAdapter = "hat"
    master_bus: MasterBus = "own"
    bitrate: int = 1_000_000
    drive_node_id: int = 1
    eds: Path | None = None
    encoder_um_per_count: float | None = None
    accelerometer: AccelerometerChip | None = None
    has_ultrasonic_array: bool = False
    simulated: bool = False
