"""Statistics of Hall sensor signals that need no position model."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray

# A sensor's output saturates 0.2 to 0.3 V from its supply and from ground.
SATURATION_FRACTION = 0.07
# A sensor's offset is up to 4 mT.
NO_MAGNET_MT = 8.0
# With less noise than this, quantisation alone can keep a healthy reading constant.
_MIN_DITHER_COUNTS = 2.0
# The magnet has moved once any sensor's range exceeds this.
_MOTION_THRESHOLD_MT = 20.0
_RESPONSE_THRESHOLD_SIGMAS, _RESPONSE_THRESHOLD_MT = 3.0, 0.1


class StaticSensorStatistics(NamedTuple):
    """Statistics of each sensor while the magnet is stationary."""

    levels_v: FloatArray
    fields_mt: FloatArray
    noise_rms_mt: FloatArray
    saturation_signs: IntArray
    """1 near the supply, -1 near ground, otherwise 0."""
    median_noise_mt: float
    dithered: bool
    """The median noise spans several ADC counts, so a constant reading is a fault."""


def compute_static_statistics(
    voltages_v: FloatArray, supply_v: float, full_scale_mt: float, volts_per_count: float
) -> StaticSensorStatistics:
    """`voltages_v` has shape (scans, sensors). `full_scale_mt` spans ground to `supply_v`."""
    supply_fractions = voltages_v.mean(axis=0) / supply_v
    noise_rms_mt = voltages_v.std(axis=0) / supply_v * full_scale_mt
    median_noise_mt = float(np.median(noise_rms_mt))
    saturated_high = supply_fractions > 1 - SATURATION_FRACTION
    return StaticSensorStatistics(
        levels_v=supply_fractions * supply_v,
        fields_mt=(supply_fractions - 0.5) * full_scale_mt,
        noise_rms_mt=noise_rms_mt,
        saturation_signs=saturated_high.astype(int) - (supply_fractions < SATURATION_FRACTION),
        median_noise_mt=median_noise_mt,
        dithered=median_noise_mt / full_scale_mt * supply_v > _MIN_DITHER_COUNTS * volts_per_count,
    )


def find_unexplained_saturation(statistics: StaticSensorStatistics) -> list[list[int]]:
    """Return each run of adjacent saturated sensors that the magnet does not explain.

    A magnet that saturates a sensor gives a neighbour a field of the same sign.
    """
    signs, runs = statistics.saturation_signs.tolist(), []
    for sign, group in groupby(range(len(signs)), signs.__getitem__):
        indices = list(group)
        neighbour_fields_mt = [
            statistics.fields_mt[index]
            for index in (indices[0] - 1, indices[-1] + 1)
            if 0 <= index < len(signs)
        ]
        if sign and not any(sign * field_mt > NO_MAGNET_MT for field_mt in neighbour_fields_mt):
            runs.append(indices)
    return runs


class MovingSensorStatistics:
    """Tracks each sensor's field, range and noise while the magnet moves. Unknown is NaN."""

    def __init__(self, sensor_count: int, range_mt: float) -> None:
        """The sensors measure from -`range_mt` to `range_mt`."""
        self.range_mt = range_mt
        self.fields_mt: FloatArray = np.full(sensor_count, math.nan)
        self.noise_rms_mt = self.min_mt = self.max_mt = self.fields_mt

    @property
    def saturated(self) -> BoolArray:
        return np.abs(self.fields_mt) > (1 - 2 * SATURATION_FRACTION) * self.range_mt

    def add_scans(self, scans_mt: Sequence[Sequence[float]]) -> None:
        """Update from a burst of consecutive scans."""
        self.fields_mt = np.mean(scans_mt, axis=0)
        # Differencing removes the magnet's steady motion from the noise estimate.
        noise_rms_mt = np.diff(scans_mt, axis=0).std(axis=0) / math.sqrt(2)
        filtered_mt = 0.9 * self.noise_rms_mt + 0.1 * noise_rms_mt
        self.noise_rms_mt = np.where(np.isfinite(self.noise_rms_mt), filtered_mt, noise_rms_mt)
        self.min_mt = np.fmin(self.min_mt, self.fields_mt)
        self.max_mt = np.fmax(self.max_mt, self.fields_mt)

    def clear_fields(self) -> None:
        """Mark the present fields as unknown, and retain the ranges and the noise."""
        self.fields_mt = np.full_like(self.fields_mt, math.nan)

    def classify_responses(self) -> list[bool | None]:
        """Return whether each sensor responds to the magnet, or None where that is undetermined."""
        peak_to_peak_mt = self.max_mt - self.min_mt
        responsive = peak_to_peak_mt > np.maximum(
            _RESPONSE_THRESHOLD_SIGMAS * self.noise_rms_mt, _RESPONSE_THRESHOLD_MT
        )
        # A healthy sensor that the magnet saturates is as constant as a failed one.
        determined = (peak_to_peak_mt.max() > _MOTION_THRESHOLD_MT) & (responsive | ~self.saturated)
        return [
            bool(is_responsive) if is_determined else None
            for is_responsive, is_determined in zip(responsive, determined, strict=True)
        ]
