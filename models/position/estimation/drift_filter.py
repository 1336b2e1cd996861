"""A Kalman filter with adaptive process noise that tracks the drift between scans."""

import math
import operator
from dataclasses import dataclass

import numpy as np

from models.arrays import FloatArray
from models.position.estimation.solver import (
    DIFFUSE_SIGMA_FRACTION,
    STATE_COUNT,
    ZERO_DRIFT,
    DriftVector,
    LmmseSolution,
    Prior,
)
from models.position.field_map import FieldMap

_POSITION_VARIANCE_MM2 = 1.0
_MIN_PROCESS_NOISE = 8e-7
"""The minimum process noise per scan, as a fraction of the diffuse prior's variance."""
_STRAY_PROCESS_NOISE = 1e-4
_MIN_SENSORS_FOR_PICKUP = 4
_SKEW_RELATIVE_SIGMA = 0.05
_DIFFUSE_SKEW_SIGMA_MM = 0.004
_JUMP_DECAY, _JUMP_THRESHOLD = 0.98, 2.0
_LEAK_INTERVAL_SCANS, _INDEPENDENT_SCANS = 8, 32
_ADAPTATION_THRESHOLD = 100.0
"""Adaptation continues while the process noise exceeds this multiple of its minimum."""
_STRAY_INDEX = 2


@dataclass(slots=True)
class DriftState:
    mean: DriftVector
    covariance: FloatArray
    process_noise: list[float]
    """The adaptive variance added to each drift component per scan, from its observed changes."""
    age_scans: int = 0
    """The number of scans since the last reset or drift jump."""
    jump_score: float = 0.0
    """An exponentially decaying count of the scans that only a drift jump explains."""


class DriftFilter:
    def __init__(self, field_map: FieldMap) -> None:
        self._rated_drift: list[float] = field_map.rated_drift.tolist()
        self._diffuse_variances = [
            (DIFFUSE_SIGMA_FRACTION * rated) ** 2 for rated in self._rated_drift
        ]
        leak_rate = _LEAK_INTERVAL_SCANS / _INDEPENDENT_SCANS
        self._leak_gain = leak_rate / np.array(self._diffuse_variances)
        self._diffuse_covariance = np.diag([_POSITION_VARIANCE_MM2, *self._diffuse_variances, 0.0])
        self._min_process_noise = [
            _MIN_PROCESS_NOISE * variance for variance in self._diffuse_variances
        ]
        sensor_count = len(field_map.used_channels)
        self._fast_index = _STRAY_INDEX if sensor_count >= _MIN_SENSORS_FOR_PICKUP else None
        if self._fast_index is not None:
            self._min_process_noise[_STRAY_INDEX] = (
                _STRAY_PROCESS_NOISE * self._diffuse_variances[_STRAY_INDEX]
                + 2 * field_map.pickup_mt**2
            )
        # Two sensors cannot separate all drift from motion, so their initial prior is zero drift.
        self._initial_covariance = (
            self._diffuse_covariance
            if sensor_count > 2
            else np.diag([_POSITION_VARIANCE_MM2, *self._min_process_noise, 0.0])
        )
        if sensor_count == 2:
            self._min_process_noise = [min_noise / 100 for min_noise in self._min_process_noise]
        self._drift_mask = np.pad(np.ones((STATE_COUNT - 2, STATE_COUNT - 2)), 1)

    def create_state(self) -> DriftState:
        return DriftState(ZERO_DRIFT, self._initial_covariance.copy(), [0.0] * len(ZERO_DRIFT))

    def get_tracking_prior(self, state: DriftState, skew_mm: float) -> Prior:
        state.covariance[-1, -1] = (_SKEW_RELATIVE_SIGMA * skew_mm) ** 2
        return Prior(state.mean, state.covariance)

    def get_diffuse_prior(self, skew_mm: float) -> Prior:
        """Return a prior that ignores earlier scans, and treats a nonzero skew as uncertain."""
        covariance = self._diffuse_covariance.copy()
        covariance[-1, -1] = _DIFFUSE_SKEW_SIGMA_MM**2 if skew_mm else 0.0
        return Prior(ZERO_DRIFT, covariance)

    def update_state(
        self, state: DriftState, solution: LmmseSolution, jumped: bool, good_fit: bool
    ) -> None:
        # Raising the process noise on every large innovation would absorb a sensor fault as drift.
        # Adaptation therefore starts only after repeated jumps, except for the stray field.
        state.jump_score = state.jump_score * _JUMP_DECAY + jumped
        state.age_scans = 0 if jumped else state.age_scans + 1
        repeated_jumps = jumped and state.jump_score > _JUMP_THRESHOLD
        # A scan with a poor fit updates the mean, but must not reduce the covariance.
        if good_fit:
            posterior = solution.covariance
        elif jumped:
            posterior = self._diffuse_covariance
        else:
            posterior = state.covariance
        # Rounding errors break the symmetry slowly, so periodic correction is sufficient.
        if state.age_scans % _LEAK_INTERVAL_SCANS == 0:
            posterior = (posterior + posterior.T) / 2
        covariance = posterior * self._drift_mask
        covariance[0, 0] = _POSITION_VARIANCE_MM2
        process_noise, variances = state.process_noise, covariance.diagonal().tolist()
        for index, min_noise in enumerate(self._min_process_noise):
            if (
                repeated_jumps
                or index == self._fast_index
                or process_noise[index] > _ADAPTATION_THRESHOLD * min_noise
            ):
                change = solution.drift[index] - state.mean[index]
                process_noise[index] = 0.9 * process_noise[index] + 0.07 * change * change
            else:
                process_noise[index] = 0.0
            if (variance := variances[index + 1]) < self._diffuse_variances[index]:
                covariance[index + 1, index + 1] = variance + process_noise[index] + min_noise
        state.mean, state.covariance = solution.drift, covariance
        if state.age_scans % _LEAK_INTERVAL_SCANS == _LEAK_INTERVAL_SCANS - 1:
            # Leak towards zero. Field map errors do not average out, and over hours they would
            # move the estimate far along any weakly observable combination of drift components.
            leak = covariance[1:-1, 1:-1].dot(self._leak_gain * solution.drift).tolist()
            state.mean = tuple(map(operator.sub, solution.drift, leak))

    def compute_drift_fraction(self, solution: LmmseSolution) -> float:
        """Return the largest drift component, less one sigma, as a fraction of its rated value."""
        strength, gap, stray, supply = solution.drift
        variances = solution.covariance.diagonal().tolist()
        _, strength_variance, gap_variance, stray_variance, supply_variance, _ = variances
        rated = self._rated_drift
        return max(
            0.0,
            (abs(strength) - math.sqrt(strength_variance)) / rated[0],
            (abs(gap) - math.sqrt(gap_variance)) / rated[1],
            (abs(stray) - math.sqrt(stray_variance)) / rated[2],
            (abs(supply) - math.sqrt(supply_variance)) / rated[3],
        )
