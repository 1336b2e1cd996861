"""The configuration of the devices that the loop opens for an axis."""

from collections.abc import Mapping
from dataclasses import dataclass

from controller.core.tasks.ranging_settings import RangingSettings
from drivers.accelerometers.chips import AccelerometerSettings
from drivers.adc.settings import HallSettings
from drivers.cia402_drive.settings import DriveSettings


@dataclass(frozen=True, slots=True)
class HardwareConfig:
    hall: HallSettings
    scans_per_tick: int
    drive: DriveSettings
    max_pause_ns: int
    """A drive command that is ready later than this after its tick's start is not sent."""
    master_interface: str | None
    bitrates: Mapping[str, int]
    """The bit rate of each CAN interface in use."""
    ranging: RangingSettings
    accelerometer: AccelerometerSettings | None
