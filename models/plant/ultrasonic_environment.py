"""The readings of ultrasonic sensors with gain and offset errors, in air above a conveyor."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Le
from numpy.typing import NDArray

from models.plant.air import AirModel, AirSettings, Grid
from models.plant.conveyor import Conveyor, ConveyorSettings

# A reading is an echo time, expressed as a distance at this speed of sound.
_NOMINAL_SPEED_M_S = 343.4
_MM_PER_ECHO_NS = _NOMINAL_SPEED_M_S / 2e6
# One period of the 40 kHz burst.
_CYCLE_MM = 25_000 * _MM_PER_ECHO_NS


@dataclass(frozen=True, slots=True)
class UltrasonicEnvironmentSettings:
    """The simulated ultrasonic sensors and environment. The defaults are the workshop scenario."""

    air: AirSettings = AirSettings()
    """The air."""
    conveyor: ConveyorSettings = ConveyorSettings()
    """The belts."""
    gain_spread: Annotated[float, Ge(0), Le(0.1)] = 0.005
    """Standard deviation of the sensors' log gains."""
    gain_bias: Annotated[float, Ge(-0.3), Le(0.3)] = 0.0
    """A log gain common to all sensors."""
    gain_field: Annotated[float, Ge(0), Le(0.1)] = 0.0
    """A log gain that varies smoothly over the array, rms."""
    offset_mm: Annotated[float, Ge(0)] = 1.5
    """Standard deviation of the sensors' offsets."""
    jitter_us: Annotated[float, Ge(0)] = 2.0
    """White noise of an echo's time, rms."""
    missed_share: Annotated[float, Ge(0), Le(1)] = 0.01
    """Fraction of pings that get no echo."""
    slipped_share: Annotated[float, Ge(0), Le(1)] = 0.005
    """Fraction of echoes that are detected one cycle late."""
    empty_for_s: Annotated[float, Ge(0)] = 0.0
    """The floor is empty for this long at the start, so that the array can calibrate on it."""


class EnvironmentSample(NamedTuple):
    reading_mm: Grid
    """NaN where there is no echo."""
    true_mm: Grid
    ideal_mm: Grid
    """The reading, corrected with the true gain, offset and speed of sound: the noise floor."""
    faulted: NDArray[np.bool_]


class UltrasonicEnvironment:
    def __init__(
        self,
        settings: UltrasonicEnvironmentSettings,
        shape: tuple[int, int],
        floor_mm: float,
        seed: int,
    ) -> None:
        self._settings, self._shape, self._floor_mm = settings, shape, floor_mm
        self._rng, air_rng, conveyor_rng = np.random.default_rng(seed).spawn(3)
        self.air = AirModel(settings.air, shape, air_rng)
        self._conveyor = Conveyor(settings.conveyor, shape, conveyor_rng)
        field = self.air.field_sampler.sample_fields(self._rng, 1)[0]
        self._gain = np.exp(
            settings.gain_bias
            + settings.gain_field * (field - field.mean()) / (field.std() or 1)
            + settings.gain_spread * self._rng.standard_normal(shape)
        )
        self._offset_mm = settings.offset_mm * self._rng.standard_normal(shape)
        self._last_mm = np.full(shape, floor_mm)
        self._empty_for_s = settings.empty_for_s
        self.height_mm: Grid | float | None = None
        """Overrides the conveyor's heights: 0 for an empty floor, or a gauge's height."""
        # Faults to inject.
        self.no_echo = np.zeros(shape, dtype=bool)
        self.stuck = np.zeros(shape, dtype=bool)

    def advance_time(self, step_s: float) -> EnvironmentSample:
        settings, rng = self._settings, self._rng
        scale = self._gain * _NOMINAL_SPEED_M_S / self.air.advance_time(step_s)
        self._empty_for_s -= step_s
        if self.height_mm is None and self._empty_for_s <= 0:
            true_mm = self._floor_mm * (1 - self._conveyor.advance_time(step_s))
        else:
            height_mm = 0 if self.height_mm is None else self.height_mm
            true_mm = np.full(self._shape, self._floor_mm) - height_mm
        noise_mm = rng.normal(0, settings.jitter_us * 1000 * _MM_PER_ECHO_NS, self._shape)
        uniform_draw = rng.random(self._shape)
        slipped = uniform_draw > 1 - settings.slipped_share
        missed = (uniform_draw < settings.missed_share) | self.no_echo
        reading_mm = scale * true_mm + self._offset_mm + noise_mm + slipped * _CYCLE_MM
        self._last_mm = np.where(self.stuck, self._last_mm, reading_mm)
        return EnvironmentSample(
            reading_mm=np.where(missed, np.nan, self._last_mm),
            true_mm=true_mm,
            ideal_mm=true_mm + noise_mm / scale,
            faulted=missed | slipped | self.stuck,
        )
