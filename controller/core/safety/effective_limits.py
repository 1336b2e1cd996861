"""The limits that every trajectory, and the motion monitor, take from this one place."""

import math

from controller.core.settings import AxisParameters
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.object_dictionary import ObjectDictionary

# The fraction of the force limit that ramps may use. The rest is for friction and feedback.
_RAMP_FORCE_FRACTION = 0.7
# The speed limit while the position is outside the software limits.
_RECOVERY_MM_S = 2.0
_RECOVERY_TOLERANCE_MM = 0.02
# The master sees the limits rounded to 1 µm.
_ROUNDING_MM = 0.0005


class EffectiveLimits:
    """The configured limits, narrowed by 0x607D and by the acceleration that the force allows.

    Every value derives from the parameters and the object dictionary, so there is no state.
    """

    def __init__(self, parameters: AxisParameters) -> None:
        self._dictionary: ObjectDictionary | None = None
        self.set_parameters(parameters)

    def set_parameters(self, parameters: AxisParameters) -> None:
        self.configured = limits = parameters.limits
        self._configured_travel_mm = parameters.travel_mm
        mass_kg = parameters.control.mass_kg
        force_mm_s2 = 1e3 * _RAMP_FORCE_FRACTION * limits.force_n / mass_kg if mass_kg else math.inf
        self.acceleration_mm_s2 = min(limits.acceleration_mm_s2, force_mm_s2)
        self.stop_mm_s2 = min(limits.stop_mm_s2, force_mm_s2)

    def attach_dictionary(self, dictionary: ObjectDictionary) -> None:
        """Narrow the travel by 0x607D, which `dictionary` holds without the homing offset."""
        self._dictionary = dictionary

    @property
    def travel_mm(self) -> tuple[float, float]:
        dictionary = self._dictionary
        if dictionary is None:
            return self._configured_travel_mm
        min_mm, max_mm = self._configured_travel_mm
        return (
            max(min_mm, dictionary.get_raw_value(p402.MIN_POSITION) / 1e3),
            min(max_mm, dictionary.get_raw_value(p402.MAX_POSITION) / 1e3),
        )

    def is_within_travel(self, position_mm: float, tolerance_mm: float = _ROUNDING_MM) -> bool:
        min_mm, max_mm = self.travel_mm
        return min_mm - tolerance_mm <= position_mm <= max_mm + tolerance_mm

    def clamp_target(self, target_mm: float, start_mm: float) -> float:
        """Clamp to the travel. From a `start_mm` outside it, any inward target is permitted."""
        min_mm, max_mm = self.travel_mm
        return min(max(target_mm, min(min_mm, start_mm)), max(max_mm, start_mm))

    def get_max_speed_mm_s(self, position_mm: float) -> float:
        if self.is_within_travel(position_mm, _RECOVERY_TOLERANCE_MM):
            return self.configured.speed_mm_s
        return min(_RECOVERY_MM_S, self.configured.speed_mm_s)
