"""The calibrated reading of each sensor along the stroke, and its response to drift."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray

ZERO_VOLTS_MT = -100.0
"""The reading at 0 V, about which a ratiometric sensor's output scales with its supply."""
_DECIMALS = 6


@dataclass(frozen=True, slots=True)
class FieldMap:
    """Tables have one row per cell of the stroke, and one column per entry of `used_channels`."""

    used_channels: IntArray
    unused_readings_mt: FloatArray
    """The constant reading of each unused sensor during the sweep."""
    start_mm: float
    cell_mm: float
    field_mt: FloatArray
    """The measured field, extrapolated through saturation and slightly beyond each end."""
    field_error_mt: FloatArray
    gap_slope_mt_per_mm: FloatArray
    gap_curvature_mt_per_mm2: FloatArray
    gains: FloatArray
    offsets_mt: FloatArray
    """The readings with no magnet."""
    saturation_mt: FloatArray
    """The lower and upper saturation level of each sensor."""
    noise_mt: FloatArray
    """The measured rms noise of one scan."""
    noise_floor_mt: float
    """The minimum modelled noise. An averaged sweep has less noise than the control loop."""
    pickup_mt: float
    """The rms common-mode field that varies from scan to scan."""
    dithered: BoolArray
    """The noise spans several ADC counts, so a healthy sensor's reading is never constant."""
    response_sigmas: FloatArray
    """The standard deviation of each sensor's response to strength, gap and stray field."""
    rated_drift: FloatArray
    """The change of strength, gap, stray field and supply at which to recalibrate."""
    range_margin_mm: float
    """The distance beyond each end of the sweep within which a position is still valid."""

    @property
    def positions_mm(self) -> FloatArray:
        return self.start_mm + self.cell_mm * np.arange(len(self.field_mt), dtype=np.float64)

    @property
    def effective_noise_mt(self) -> FloatArray:
        return np.maximum(self.noise_mt, self.noise_floor_mt)

    @property
    def slope_mt_per_mm(self) -> FloatArray:
        return np.asarray(np.gradient(self.field_mt, self.cell_mm, axis=0))

    @property
    def unclipped(self) -> BoolArray:
        low_mt, high_mt = self.saturation_mt
        return np.asarray((self.field_mt > low_mt) & (self.field_mt < high_mt))

    def compute_drift_responses(self) -> FloatArray:
        """Return the derivatives of `field_mt` by strength, gap, stray field and supply."""
        return np.stack(
            [
                self.field_mt - self.offsets_mt,
                self.gap_slope_mt_per_mm,
                np.broadcast_to(self.gains, self.field_mt.shape),
                self.field_mt - ZERO_VOLTS_MT,
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        """Encode as the `field_map` object of a model file. The keys are part of the format."""
        return {
            "used": _encode_value(self.used_channels),
            "idle_mt": _encode_value(self.unused_readings_mt),
            "start_mm": _encode_value(self.start_mm),
            "cell_mm": _encode_value(self.cell_mm),
            "field_mt": _encode_value(self.field_mt),
            "field_error_mt": _encode_value(self.field_error_mt),
            "by_gap_mt_per_mm": _encode_value(self.gap_slope_mt_per_mm),
            "by_gap_mt_per_mm2": _encode_value(self.gap_curvature_mt_per_mm2),
            "gains": _encode_value(self.gains),
            "offsets_mt": _encode_value(self.offsets_mt),
            "rails_mt": _encode_value(self.saturation_mt),
            "noise_mt": _encode_value(self.noise_mt),
            "noise_floor_mt": _encode_value(self.noise_floor_mt),
            "pickup_mt": _encode_value(self.pickup_mt),
            "dithered": _encode_value(self.dithered),
            "doubts": _encode_value(self.response_sigmas),
            "rated_drift": _encode_value(self.rated_drift),
            "overhang_mm": _encode_value(self.range_margin_mm),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Decode `to_dict`'s result. A missing key raises KeyError, an unknown one ValueError."""
        remaining = dict(data)
        field_map = cls(
            used_channels=np.array(remaining.pop("used")),
            unused_readings_mt=np.array(remaining.pop("idle_mt")),
            start_mm=remaining.pop("start_mm"),
            cell_mm=remaining.pop("cell_mm"),
            field_mt=np.array(remaining.pop("field_mt")),
            field_error_mt=np.array(remaining.pop("field_error_mt")),
            gap_slope_mt_per_mm=np.array(remaining.pop("by_gap_mt_per_mm")),
            gap_curvature_mt_per_mm2=np.array(remaining.pop("by_gap_mt_per_mm2")),
            gains=np.array(remaining.pop("gains")),
            offsets_mt=np.array(remaining.pop("offsets_mt")),
            saturation_mt=np.array(remaining.pop("rails_mt")),
            noise_mt=np.array(remaining.pop("noise_mt")),
            noise_floor_mt=remaining.pop("noise_floor_mt"),
            pickup_mt=remaining.pop("pickup_mt"),
            dithered=np.array(remaining.pop("dithered")),
            response_sigmas=np.array(remaining.pop("doubts")),
            rated_drift=np.array(remaining.pop("rated_drift")),
            range_margin_mm=remaining.pop("overhang_mm"),
        )
        if remaining:
            raise ValueError(f"field_map has unknown keys: {', '.join(remaining)}")
        return field_map


def _encode_value(value: FloatArray | IntArray | BoolArray | float) -> Any:
    """Convert to JSON types. Two-dimensional tables are rounded to limit the file size."""
    array = np.asarray(value)
    return (array.round(_DECIMALS) if array.ndim == 2 else array).tolist()
