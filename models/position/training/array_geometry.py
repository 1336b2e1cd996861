"""A parametric model of the magnet and the sensor array.

The magnet is a cuboid. An optional row of weak pole strips under it models the residual field of
a magnet that is not one.
"""

from dataclasses import dataclass, replace

import numpy as np

from models.arrays import FloatArray
from models.position.magnet import Magnet

GLOBAL_PARAMETER_COUNT = 7
"""Logarithms of width, length, thickness, polarisation and height; array tilt; common offset."""
_GAP_STEP_MM = 0.02


@dataclass(frozen=True, slots=True)
class ArrayGeometry:
    """An initial estimate, and the fitted deviations from it in prior standard deviations."""

    magnet: Magnet
    height_mm: float
    sensor_positions_mm: FloatArray
    signs: FloatArray
    offset_mt: float
    unit_mt: float
    deviations: FloatArray
    """The global parameters; each sensor's position, height, gain and offset; strip strengths."""
    strip_mt: float = 0.0
    """The approximate field of a strip of unit strength."""

    def _get_sensor_parameters(self, index: int) -> FloatArray:
        sensor_count = len(self.sensor_positions_mm)
        return self.deviations[GLOBAL_PARAMETER_COUNT + index * sensor_count :][:sensor_count]

    @property
    def gains(self) -> FloatArray:
        return self.signs * (1 + 0.06 * self._get_sensor_parameters(2))

    @property
    def offsets_mt(self) -> FloatArray:
        relative_offsets = 5 * self.deviations[6] + 2.5 * self._get_sensor_parameters(3)
        return np.asarray(self.offset_mt + self.unit_mt * relative_offsets)

    @property
    def strip_strengths(self) -> FloatArray:
        return self.deviations[GLOBAL_PARAMETER_COUNT + 4 * len(self.sensor_positions_mm) :]

    @property
    def mean_height_mm(self) -> float:
        return self.height_mm * float(np.exp(0.3 * np.clip(self.deviations[4], -9, 9)))

    def compute_layout(
        self, positions_mm: FloatArray, gap_mm: float
    ) -> tuple[Magnet, FloatArray, FloatArray]:
        """Return the fitted magnet, and the sensors' offsets from it and heights above it in mm."""
        scales = np.exp(0.7 * np.clip(self.deviations[:4], -9, 9))
        nominal = self.magnet
        sizes = (nominal.width_mm, nominal.length_mm, nominal.thickness_mm, nominal.polarisation_t)
        magnet = Magnet(*(sizes * scales))
        nominal_mm = self.sensor_positions_mm
        relative_x = (nominal_mm - nominal_mm.mean()) / (np.ptp(nominal_mm) + 1)
        relative = 0.03 * self.deviations[5] * relative_x + 0.015 * self._get_sensor_parameters(1)
        heights_mm = self.mean_height_mm * np.exp(np.clip(relative, -2, 2)) + gap_mm
        sensor_positions_mm = nominal_mm + self.height_mm * self._get_sensor_parameters(0)
        return magnet, sensor_positions_mm - positions_mm[:, None], heights_mm

    def compute_strip_fields_mt(self, positions_mm: FloatArray, gap_mm: float = 0.0) -> FloatArray:
        """Return each strip's field at unit strength, with shape (positions, sensors, strips)."""
        magnet, offsets_mm, heights_mm = self.compute_layout(positions_mm, gap_mm)
        spacing_mm = max(0.6 * self.height_mm, self.magnet.width_mm / 12)
        centres = np.arange(len(self.strip_strengths)) - len(self.strip_strengths) // 2
        along2 = (offsets_mm[..., None] - spacing_mm * centres) ** 2

        def compute_line_field(height: FloatArray) -> FloatArray:
            distance2 = along2 + height**2
            length_factor = np.sqrt(1 + distance2 * (2 / magnet.length_mm) ** 2)
            return np.asarray(height / (distance2 * length_factor))

        near_pole = compute_line_field(heights_mm[:, None])
        far_pole = compute_line_field(heights_mm[:, None] + magnet.thickness_mm)
        return np.asarray(self.strip_mt * self.height_mm * (near_pole - far_pole))

    def compute_magnet_field_mt(self, positions_mm: FloatArray, gap_mm: float = 0.0) -> FloatArray:
        """Return the readings without the sensor offsets."""
        magnet, offsets_mm, heights_mm = self.compute_layout(positions_mm, gap_mm)
        field_mt = magnet.compute_field_mt(offsets_mm, heights_mm)
        if len(self.strip_strengths):
            strip_fields_mt = self.compute_strip_fields_mt(positions_mm, gap_mm)
            field_mt = field_mt + strip_fields_mt @ self.strip_strengths
        return self.gains * field_mt

    def predict_readings_mt(self, positions_mm: FloatArray) -> FloatArray:
        return self.compute_magnet_field_mt(positions_mm) + self.offsets_mt

    def compute_gap_derivatives(self, positions_mm: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the first and second derivative of each reading with respect to the gap."""
        near, nominal, far = (
            self.compute_magnet_field_mt(positions_mm, k * _GAP_STEP_MM) for k in (-1, 0, 1)
        )
        return (far - near) / (2 * _GAP_STEP_MM), (far - 2 * nominal + near) / _GAP_STEP_MM**2

    def replace_deviations(self, deviations: FloatArray) -> "ArrayGeometry":
        return replace(self, deviations=deviations)
