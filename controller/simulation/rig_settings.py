"""The parts of the configuration from which the simulated rig is built."""

from typing import Protocol

from controller.core.tasks.collision_settings import CollisionSettings
from controller.core.tasks.ranging_settings import RangingSettings
from controller.realtime.settings import LoopSettings
from controller.simulation.settings import SimulatorSettings
from drivers.adc.settings import HallSettings
from drivers.cia402_drive.settings import DriveSettings


class RigSettings(Protocol):
    """Satisfied by `Settings`, which imports this package and so cannot be imported here."""

    @property
    def loop(self) -> LoopSettings: ...

    @property
    def hall(self) -> HallSettings: ...

    @property
    def drive(self) -> DriveSettings: ...

    @property
    def collision(self) -> CollisionSettings: ...

    @property
    def ranging(self) -> RangingSettings: ...

    @property
    def simulator(self) -> SimulatorSettings: ...

    @property
    def bitrates(self) -> dict[str, int]: ...
