"""The interfaces between the simulated devices and the injected plant models."""

from collections.abc import Iterable
from typing import Any, Protocol

from numpy.typing import NDArray


class MotorLoad(Protocol):
    """The mechanics that the simulated drive's motor moves."""

    @property
    def mass_kg(self) -> float: ...

    @property
    def motor_mm(self) -> float: ...

    @property
    def velocity_mm_s(self) -> float: ...

    def set_force(self, force_n: float) -> None: ...


class EchoSource(Protocol):
    """The surroundings of the simulated ultrasonic sensors."""

    def advance_time(self, step_s: float) -> Iterable[NDArray[Any]]:
        """Advance by `step_s`. Return a rows × columns array for each field of PingGroundTruth."""
