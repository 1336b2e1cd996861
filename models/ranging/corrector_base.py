"""The interface that both correction methods implement."""

from abc import ABC, abstractmethod
from typing import Protocol

from models.arrays import BoolArray, FloatArray
from models.ranging.adaptive_gains import AdaptiveGains
from models.ranging.calibration import RangingCalibration
from models.ranging.reading_validator import RangingSensorHealth, ReadingValidator


class StateWithValidator(Protocol):
    validator: ReadingValidator


class CorrectorBase(ABC):
    """Corrects distances for the speed of sound, by frame or by single readings in any order."""

    state: StateWithValidator

    @property
    def calibration(self) -> RangingCalibration:
        return self.state.validator.calibration

    @property
    def gains(self) -> AdaptiveGains | None:
        """The adaptive gains, or None for a method that has none."""
        return None

    def get_health(self, node_index: int) -> RangingSensorHealth:
        return self.state.validator.get_health(node_index)

    def restore_state(self, state: StateWithValidator) -> None:
        """Continue from `state`, which is not copied and must be of this correction method."""
        if type(state) is not type(self.state):
            raise TypeError(f"{type(self).__name__} cannot restore a {type(state).__name__}.")
        self.state = state

    @abstractmethod
    def reset_state(self, calibration: RangingCalibration, *, just_calibrated: bool) -> None:
        """Reinitialise. `just_calibrated` means that the air is unchanged since `calibration`."""

    @abstractmethod
    def correct_frame(self, reading_mm: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Return the corrected distances and a validity mask. NaN in `reading_mm` is no echo."""

    @abstractmethod
    def correct_reading(self, node_index: int, reading_mm: float | None) -> float | None:
        """Return the corrected distance, or None if invalid. Call `apply_pending_update` next."""

    @abstractmethod
    def apply_pending_update(self) -> None:
        """Update the estimate from the last reading. Separate, so that it can run a tick later."""
