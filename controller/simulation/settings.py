"""The `simulator` section of the configuration."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Gt, Le

from drivers.simulated.drive_settings import SimulatedDriveSettings
from models.plant.hall_array import HallArraySettings
from models.plant.stage import StageSettings
from models.plant.ultrasonic_environment import UltrasonicEnvironmentSettings
from models.position.magnet import Magnet


@dataclass(frozen=True, slots=True)
class VibrationSettings:
    """The vibration that the simulated accelerometer measures."""

    tone_g: Annotated[float, Gt(0), Le(4)] = 0.05
    """The amplitude of each motor tone at the nominal speed. Noise and ring-downs scale with it."""
    usual_mm_s: Annotated[float, Gt(0)] = 20.0
    """The nominal speed, at which `tone_g` applies."""
    full_rub_n: Annotated[float, Gt(0)] = 5.0
    """The contact force at which the effect of rubbing on the tones saturates."""
    rate_trim: Annotated[int, Ge(-60), Le(60)] = 5
    """The IIS3DWB's deviation from its nominal sample rate, in steps of 0.15%."""


@dataclass(frozen=True, slots=True)
class SimulatorSettings:
    """The simulated rig."""

    seed: Annotated[int, Ge(0)] = 0
    """The random seed for the sensors' imperfections and all noise."""
    sensors: HallArraySettings = HallArraySettings()
    stage: StageSettings = StageSettings()
    drive: SimulatedDriveSettings = SimulatedDriveSettings()
    shaking: VibrationSettings = VibrationSettings()
    workshop: UltrasonicEnvironmentSettings = UltrasonicEnvironmentSettings()
    magnet: Magnet = Magnet()
