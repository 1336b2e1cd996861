"""A row of Hall sensors with manufacturing tolerances, in an injected magnet field."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Le
from numpy.typing import NDArray

FieldFunction = Callable[[NDArray[np.float64], NDArray[np.float64]], NDArray[np.float64]]
"""The field in mT, given offsets from the magnet's centre and heights above its face, in mm."""

CLIP_MT = 100.0
PACKAGE_DEPTH_MM = 1.405
_TRACK_PERIOD_MM = 30.0


@dataclass(frozen=True, slots=True)
class FieldDrift:
    """Changes in the field since calibration."""

    strength: Annotated[float, Ge(-1)] = 0.0
    """Relative change of the magnet's strength: -0.024 is 20 K warmer, and -1 is no magnet."""
    gap_mm: float = 0.0
    """Change of the gap."""
    stray_mt: float = 0.0
    """A uniform stray field."""


NO_DRIFT = FieldDrift()
REFERENCE_DRIFT = FieldDrift(strength=-0.024, gap_mm=0.1, stray_mt=0.5)


@dataclass(frozen=True, slots=True)
class HallArraySettings:
    """The simulated sensors. The defaults are the reference rig's."""

    count: Annotated[int, Ge(2), Le(64)] = 9
    """Number of sensors."""
    first_mm: float = -6.733
    """Position of the first sensor along the stroke."""
    pitch_mm: Annotated[float, Gt(0)] = 4.09
    """Distance between adjacent sensors."""
    gap_mm: Annotated[float, Ge(0)] = 3.81
    """Distance from the pole face to the package. The sensing element lies 1.405 mm deeper."""
    noise_mt: Annotated[float, Ge(0)] = 0.051
    """White noise of one sample, rms."""
    imperfect: bool = False
    """Randomise each sensor's gain (±10%), offset (±3 mT), and position and height (±0.1 mm)."""
    motor_field_mt: float = 0.0
    """The motor's field at rated force, at the sensor where it is strongest."""
    track_field_mt: float = 0.0
    """Amplitude of the field of a fixed magnet track beside the sensors."""
    mains_field_mt: float = 0.0
    """Amplitude of 50 Hz pickup."""
    drift: FieldDrift = NO_DRIFT
    """Changes in the field since calibration."""


class HallArray:
    def __init__(
        self, field: FieldFunction, settings: HallArraySettings, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        self._field = field
        self._rng = rng
        deviations = rng.uniform(-1, 1, (4, settings.count)) * settings.imperfect
        nominal_mm = settings.first_mm + settings.pitch_mm * np.arange(settings.count)
        self.gains = 1 + 0.1 * deviations[0]
        self.offsets_mt = 3.0 * deviations[1]
        self.sensor_positions_mm = nominal_mm + 0.1 * deviations[2]
        self.heights_mm = settings.gap_mm + PACKAGE_DEPTH_MM + 0.1 * deviations[3]
        self.track_mt = settings.track_field_mt * np.sin(2 * np.pi * nominal_mm / _TRACK_PERIOD_MM)
        # The coil lies to one side, so its field changes sign along the row.
        self.motor_mt = settings.motor_field_mt * np.cos(np.linspace(0, np.pi, settings.count))

    def compute_unclipped_mt(
        self, positions_mm: NDArray[np.float64], drift: FieldDrift = NO_DRIFT
    ) -> NDArray[np.float64]:
        """Return the readings without noise or saturation: one row for each position."""
        offsets_mm = self.sensor_positions_mm - positions_mm[:, None]
        heights_mm = np.broadcast_to(self.heights_mm + drift.gap_mm, offsets_mm.shape)
        magnet_mt = (1 + drift.strength) * self._field(offsets_mm, heights_mm)
        sensed_mt = self.gains * (magnet_mt + self.track_mt + drift.stray_mt)
        return np.asarray(sensed_mt + self.offsets_mt)

    def simulate_sweep_mt(
        self, positions_mm: NDArray[np.float64], drift: FieldDrift = NO_DRIFT
    ) -> NDArray[np.float64]:
        """Return one scan at rest at each position. Noise is added after saturation."""
        clipped_mt = np.clip(self.compute_unclipped_mt(positions_mm, drift), -CLIP_MT, CLIP_MT)
        return clipped_mt + self._rng.normal(0, self.settings.noise_mt, clipped_mt.shape)
