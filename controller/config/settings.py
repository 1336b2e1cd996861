"""The configuration's schema, composed from each package's own settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Ge, Le

from controller.config.recorder_settings import RecorderSettings
from controller.core.control_settings import ControlSettings
from controller.core.settings import LimitSettings, MasterSettings
from controller.core.tasks.collision_settings import CollisionSettings
from controller.core.tasks.ranging_settings import RangingSettings
from controller.realtime.settings import LoopSettings
from controller.simulation.settings import SimulatorSettings
from drivers.adc.settings import HallSettings
from drivers.cia402_drive.settings import DriveSettings


@dataclass(frozen=True, slots=True)
class FileSettings:
    """Related files. A key in the main file takes precedence over the same key in these."""

    calibration: Path | None = None
    """The results of `calibrate`. For `NAME.yaml` the default is `NAME.calibration.yaml`."""
    gains: Path | None = None
    """The results of `tune`. For `NAME.yaml` the default is `NAME.gains.yaml`."""
    state: Path | None = None
    """The directory for stored parameters and recordings. By default each axis has its own."""


@dataclass(frozen=True, slots=True)
class Settings:
    version: Annotated[int, Ge(1), Le(1)] = 1
    """The version of the configuration format."""
    rig: Literal["hardware", "simulator"] = "hardware"
    """The backend. Missing hardware is an error, and never selects the simulator."""
    loop: LoopSettings = LoopSettings()
    hall: HallSettings = HallSettings()
    drive: DriveSettings = DriveSettings()
    master: MasterSettings = MasterSettings()
    limits: LimitSettings = LimitSettings()
    control: ControlSettings = ControlSettings()
    collision: CollisionSettings = CollisionSettings()
    ranging: RangingSettings = RangingSettings()
    recorder: RecorderSettings = RecorderSettings()
    files: FileSettings = FileSettings()
    simulator: SimulatorSettings = SimulatorSettings()

    @property
    def simulated(self) -> bool:
        return self.rig == "simulator"

    @property
    def shared_bus(self) -> bool:
        return self.master.interface == self.drive.interface

    @property
    def bitrates(self) -> dict[str, int]:
        """The bit rate of each CAN interface in use."""
        bitrates: dict[str, int] = {self.drive.interface: self.drive.bitrate}
        if self.master.interface:
            bitrates.setdefault(self.master.interface, self.master.bitrate)
        return bitrates
