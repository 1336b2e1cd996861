"""The drive's modes of operation that the position loop can use, in order of preference."""

from typing import Literal, NamedTuple

from drivers.canopen_stack import cia402
from drivers.cia402_drive import objects

DriveModeName = Literal[
    "profile_torque", "cyclic_torque", "cyclic_velocity", "profile_velocity", "velocity"
]


class DriveMode(NamedTuple):
    name: DriveModeName
    number: int
    target_key: int
    indicator_key: int
    """An object whose presence suggests this mode, if 0x6502 does not list the modes."""
    cyclic: bool = False
    ramp_keys: tuple[int, ...] = ()
    """Ramps to set to their maximum, because the controller generates the trajectory."""
    ramp_time_keys: tuple[int, ...] = ()
    enable_bits: int = 0
    """Controlword bits that the mode needs in addition to Enable Operation."""

    @property
    def support_mask(self) -> int:
        """This mode's bit in 0x6502."""
        return 1 << self.number - 1

    @property
    def is_velocity_mode(self) -> bool:
        return self.target_key != cia402.TARGET_TORQUE

    @property
    def label(self) -> str:
        return f"{self.number} ({self.name.replace('_', ' ')})"


# Profile torque is first because it applies a target on reception, without a SYNC.
DRIVE_MODES = (
    DriveMode(
        "profile_torque",
        4,
        cia402.TARGET_TORQUE,
        cia402.TORQUE_SLOPE,
        ramp_keys=(cia402.TORQUE_SLOPE,),
    ),
    DriveMode("cyclic_torque", 10, cia402.TARGET_TORQUE, cia402.PERIOD_VALUE, cyclic=True),
    DriveMode("cyclic_velocity", 9, cia402.TARGET_VELOCITY, cia402.PERIOD_VALUE, cyclic=True),
    DriveMode(
        "profile_velocity",
        3,
        cia402.TARGET_VELOCITY,
        cia402.PROFILE_ACCELERATION,
        ramp_keys=(cia402.PROFILE_ACCELERATION, cia402.PROFILE_DECELERATION),
    ),
    DriveMode(
        "velocity",
        2,
        objects.VL_TARGET,
        objects.VL_ACCELERATION,
        ramp_keys=(objects.VL_ACCELERATION, objects.VL_DECELERATION),
        ramp_time_keys=(objects.VL_ACCELERATION_S, objects.VL_DECELERATION_S),
        # Controlword bits 4 to 6: enable ramp, unlock ramp and reference ramp.
        enable_bits=0x70,
    ),
)
