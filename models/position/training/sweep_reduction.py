"""Reduces recorded scans to a sweep, correcting for skew, encoder lag and the motor's field."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import savgol_filter
from scipy.stats import binned_statistic

from models.arrays import FloatArray
from models.errors import DataError

SWEEP_ROW_COUNT = 4000
_SMOOTHING_TICKS = 15
_MAX_ENCODER_GAP_TICKS = 2
_BIN_MM = 0.1
_SCANS_PER_BIN = 20
_MAX_LAG_TICKS = 4


@dataclass(frozen=True)
class ScanSeries:
    """Single scans, with the position, velocity and motor force at the midpoint of each."""

    positions_mm: FloatArray
    velocities_mm_s: FloatArray
    forces_n: FloatArray
    intervals_s: FloatArray
    fields_mt: FloatArray

    @classmethod
    def from_samples(
        cls,
        scans: tuple[FloatArray, FloatArray, FloatArray],
        encoder_samples: tuple[FloatArray, FloatArray],
        force_samples: tuple[FloatArray, FloatArray],
        period_s: float,
        offset_mm: float,
        delay_s: float,
    ) -> "ScanSeries":
        """Interpolate the (times, values) of the encoder and the force at the time of each scan.

        `scans` is (times, channel intervals, fields). `offset_mm` is added to the encoder's
        positions, and `delay_s` is the delay from a tick to its force.
        """
        times_s, intervals_s, fields_mt = scans
        encoder_times_s, encoder_positions_mm = encoder_samples
        grid_s = np.arange(encoder_times_s[0], encoder_times_s[-1], period_s)
        # Smoothing in time interpolates between the counts of a coarse encoder.
        path_mm = np.interp(grid_s, encoder_times_s, encoder_positions_mm + offset_mm)
        positions_mm, velocities_mm_s = (
            np.interp(times_s, grid_s, savgol_filter(path_mm, _SMOOTHING_TICKS, 2, order, period_s))
            for order in (0, 1)
        )
        ticks_s, forces_n = force_samples
        forces_n = np.interp(times_s - delay_s - period_s / 2, ticks_s, forces_n)
        encoder_intervals_s = np.diff(encoder_times_s, prepend=-np.inf, append=np.inf)
        gaps_s = encoder_intervals_s[np.searchsorted(encoder_times_s, times_s)]
        valid = gaps_s < (_MAX_ENCODER_GAP_TICKS + 0.5) * period_s
        if valid.mean() < 0.5:
            raise DataError(
                "Most of the encoder's readings were lost. Check the CAN bus and the board's load "
                "with `hallservo doctor`."
            )
        columns = (positions_mm, velocities_mm_s, forces_n, intervals_s, fields_mt)
        return cls(*(column[valid] for column in columns))

    def subtract_coupling(self, coupling_mt_per_n: FloatArray) -> "ScanSeries":
        return replace(self, fields_mt=self.fields_mt - np.outer(self.forces_n, coupling_mt_per_n))

    def compensate_motion(
        self, period_s: float, lag_s: float | None = None
    ) -> tuple["ScanSeries", float]:
        """Correct the channel skew and the encoder's lag. Return the new series and the lag.

        The lag depends on the drive. If `lag_s` is None, it is estimated as the value for which
        both directions of travel give the same readings.
        """
        reference_mm, sensor_count = self.positions_mm, self.fields_mt.shape[1]
        bin_count = int(min(np.ptp(reference_mm) / _BIN_MM, len(reference_mm) / _SCANS_PER_BIN)) + 4
        columns = [reference_mm, *self.fields_mt.T]
        means = binned_statistic(reference_mm, columns, bins=bin_count).statistic
        grid_mm, *map_mt = means[:, ~np.isnan(means[0])]
        nominal_mt = np.column_stack([np.interp(reference_mm, grid_mm, row) for row in map_mt])
        slopes = [np.interp(reference_mm, grid_mm, np.gradient(row, grid_mm)) for row in map_mt]
        rates_mt_s = np.column_stack(slopes) * self.velocities_mm_s[:, None]
        delays_s = np.outer(self.intervals_s, np.arange(sensor_count) - (sensor_count - 1) / 2)
        fields_mt = self.fields_mt - rates_mt_s * delays_s
        if lag_s is None:
            rates_mt_s[(reference_mm < grid_mm[1]) | (reference_mm > grid_mm[-2])] = 0
            best_s = np.sum((fields_mt - nominal_mt) * rates_mt_s) / (np.sum(rates_mt_s**2) + 1e-9)
            max_lag_s = _MAX_LAG_TICKS * period_s
            lag_s = float(np.clip(best_s, -max_lag_s, max_lag_s))
        positions_mm = reference_mm + lag_s * self.velocities_mm_s
        return replace(self, positions_mm=positions_mm, fields_mt=fields_mt), lag_s

    def select_rows(self) -> tuple[FloatArray, FloatArray]:
        """Return positions and fields of about SWEEP_ROW_COUNT scans, evenly spaced in travel."""
        path_mm = np.cumsum(np.abs(np.diff(self.positions_mm, prepend=self.positions_mm[0])))
        indices = np.searchsorted(path_mm, np.linspace(0, path_mm[-1], SWEEP_ROW_COUNT))
        indices = np.union1d(indices, [self.positions_mm.argmin(), self.positions_mm.argmax()])
        return self.positions_mm[indices], self.fields_mt[indices]
