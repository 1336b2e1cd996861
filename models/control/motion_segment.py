"""A segment of recorded motion, with one sample per tick."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.signal import butter, filtfilt

from models.arrays import FloatArray


@cache
def _design_low_pass(normalised_corner: float) -> tuple[FloatArray, FloatArray]:
    return butter(2, normalised_corner)


@dataclass(frozen=True)
class MotionSegment:
    period_s: float
    measurement_delay_s: float
    """The time from a tick to its position measurement."""
    measured_mm: FloatArray
    demand_mm: FloatArray
    """The demand at the time of the measurement."""
    demand_mm_s: FloatArray
    force_n: FloatArray
    excitation_n: FloatArray
    """The test force, which is included in `force_n`."""

    @classmethod
    def from_rows(cls, period_s: float, rows: ArrayLike) -> "MotionSegment":
        """Each row holds the tick time, the measurement time and the five series, in field order.

        For a missed tick, positions are interpolated and forces are held, as they are in the drive.
        """
        tick_s, sample_s, measured_mm, demand_mm, demand_mm_s, *forces_n = np.array(rows).T
        tick_indices = np.round((tick_s - tick_s[0]) / period_s)
        all_indices = np.arange(tick_indices[-1] + 1)
        delay_s = float(np.median(sample_s - tick_s))
        hold_indices = np.searchsorted(tick_indices, all_indices, side="right") - 1
        return cls(
            period_s,
            delay_s,
            np.interp(tick_s[0] + delay_s + all_indices * period_s, sample_s, measured_mm),
            np.interp(all_indices, tick_indices, demand_mm + demand_mm_s * delay_s),
            np.interp(all_indices, tick_indices, demand_mm_s),
            *(series[hold_indices] for series in forces_n),
        )

    @classmethod
    def average_segments(cls, segments: Sequence["MotionSegment"]) -> "MotionSegment":
        """Average repetitions of one excitation, aligned at its first non-zero sample."""
        starts = [int(np.flatnonzero(segment.excitation_n)[0]) for segment in segments]
        length = min(
            len(segment.excitation_n) - start
            for segment, start in zip(segments, starts, strict=True)
        )
        series = [
            np.array(astuple(segment)[2:])[:, start : start + length]
            for segment, start in zip(segments, starts, strict=True)
        ]
        return cls(segments[0].period_s, segments[0].measurement_delay_s, *np.mean(series, axis=0))

    @property
    def time_s(self) -> FloatArray:
        return self.period_s * np.arange(len(self.force_n), dtype=np.float64)

    @property
    def error_mm(self) -> FloatArray:
        return self.measured_mm - self.demand_mm

    def apply_low_pass(self, values: FloatArray, corner_hz: float) -> FloatArray:
        """Apply a zero-phase low-pass filter along the last axis."""
        low_pass = _design_low_pass(min(2 * corner_hz * self.period_s, 0.8))
        return np.asarray(filtfilt(*low_pass, values, padtype="even"))

    def compute_derivative(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.gradient(values, self.period_s))

    def compute_second_derivative(self, values: FloatArray) -> FloatArray:
        return np.pad(np.diff(values, 2), 1) / self.period_s**2

    def compute_applied_force_n(self, delay_s: float) -> FloatArray:
        """Return the force at each measurement, given the delay from a measurement to its force."""
        time_s = self.time_s
        return np.interp(time_s - delay_s - self.period_s / 2, time_s, self.force_n)

    def estimate_noise_mm(self) -> float:
        """Return the rms noise. The third difference removes motion and scales variance by 20."""
        return float(np.sqrt(np.mean(np.diff(self.error_mm, 3) ** 2) / 20))
