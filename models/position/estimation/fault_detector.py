"""Detects faulty sensors from the residuals of each scan and of each block of scans."""

import math
from dataclasses import dataclass, field

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.position.estimation.permutation_detector import ChannelPermutation
from models.position.estimation.solver import SATURATION_TOLERANCE, LmmseSolution
from models.position.field_map import FieldMap

FAULT_SIGMAS = 8.0
"""Gaussian noise exceeds this threshold once in 10^15 readings."""
_READMISSION_SIGMAS = 4.0
_GLITCH_SCANS, _FAULT_SCANS = 10, 250
"""Consistent scans required for readmission, after one outlier and after repeated outliers."""
_BLOCK_SCANS = 32
_NOISY_VARIANCE_RATIO = 6.0
_MAX_NOISE_LEVEL = 100.0
_BIAS_LIMIT_SIGMAS = 3.0
MAX_VARIANCE_INFLATION = 36.0
"""The maximum bias common to all sensors, as a multiple of the noise variance."""

OutlierResult = tuple[list[int], float]
"""The indices of the inactive sensors that are outliers, and the saturation drop in mT."""


@dataclass(slots=True)
class FaultDetectorState:
    included: FloatArray
    """1 for each included sensor, and 0 for each excluded one."""
    readings_mt: FloatArray
    scores: FloatArray
    unclipped: BoolArray
    noise_level: float
    """The ratio of the observed noise variance to the modelled one."""
    readmission_countdown: dict[int, int] = field(default_factory=dict)
    """For each excluded sensor, the number of consistent scans remaining until readmission."""
    failed_mask: int = 0
    row_index: int = 0
    """The next row to write in `readings_mt`, `scores` and `unclipped`."""
    bias_fraction: float = 0.0
    """The steady residual that the drift model does not explain, as a fraction of its limit."""
    variance_inflation: float = 0.0
    """The variance added to tolerate that residual, as a multiple of the noise variance."""
    saturation_drop_mt: float = 0.0
    """The decrease of the saturation level since calibration, as caused by a low supply."""
    permutation: ChannelPermutation | None = None
    permutation_countdown: int = 0
    """The number of scans that must fit the configured order before `permutation` is cleared."""

    @property
    def swapped_pair(self) -> tuple[int, int] | None:
        return self.permutation.swapped_pair if self.permutation else None


class SensorFaultDetector:
    def __init__(self, field_map: FieldMap, headroom_mt: FloatArray) -> None:
        self._field_map = field_map
        self._sensor_count = len(field_map.used_channels)
        self._headroom_mt: list[float] = headroom_mt.tolist()
        self._noise_mt: list[float] = field_map.effective_noise_mt.tolist()
        self.min_noise_level = float(
            np.mean(field_map.noise_mt / field_map.effective_noise_mt) ** 2
        )
        self.max_failed_count = min(3, (self._sensor_count - 2) // 3)
        """The maximum number of excluded sensors that leaves redundancy for fault detection."""

    def create_state(self) -> FaultDetectorState:
        block = np.zeros((_BLOCK_SCANS, self._sensor_count))
        return FaultDetectorState(
            np.ones(self._sensor_count), block, block.copy(), block > 0, self.min_noise_level
        )

    def find_outliers(
        self, state: FaultDetectorState, solution: LmmseSolution, fault_sigmas: float
    ) -> OutlierResult:
        outliers, drop_mt = [], -1.0
        for sensor_index, active in enumerate(solution.active.tolist()):
            if active:
                continue
            expected = solution.expected_mt.item(sensor_index)
            measured = solution.measured_mt.item(sensor_index)
            if expected + measured < 0:
                expected, measured = -expected, -measured
            saturation_mt = self._headroom_mt[sensor_index]
            failed = sensor_index in state.readmission_countdown
            threshold_mt = saturation_mt * (1 - SATURATION_TOLERANCE)
            if threshold_mt < expected and threshold_mt < measured < 2 * saturation_mt:
                if not failed and expected > measured + fault_sigmas * self._noise_mt[sensor_index]:
                    drop_mt = max(drop_mt, saturation_mt - measured, 0.0)
                if not failed or not solution.unclipped.item(sensor_index):
                    continue
            limit_sigmas = _READMISSION_SIGMAS if failed else fault_sigmas
            if abs(solution.scores.item(sensor_index)) > limit_sigmas:
                outliers.append(sensor_index)
        return outliers, drop_mt if drop_mt >= 0 else state.saturation_drop_mt

    def record_scan(
        self,
        state: FaultDetectorState,
        solution: LmmseSolution,
        scan_mt: FloatArray,
        outlier_result: OutlierResult,
        scan_count: int,
    ) -> None:
        outliers, state.saturation_drop_mt = outlier_result
        if outliers or state.readmission_countdown:
            previous = state.readmission_countdown
            state.readmission_countdown = {
                sensor_index: remaining - 1
                for sensor_index, remaining in previous.items()
                if remaining > 1
            }
            for sensor_index in outliers:
                state.readmission_countdown[sensor_index] = (
                    _FAULT_SCANS if sensor_index in previous else _GLITCH_SCANS
                )
            if previous.keys() != state.readmission_countdown.keys():
                self._update_masks(state)
        state.readings_mt[state.row_index] = scan_mt
        # _analyze_block applies the `unclipped` mask, once for the whole block.
        state.scores[state.row_index] = solution.scores
        state.unclipped[state.row_index] = solution.unclipped
        if state.readmission_countdown:
            state.scores[state.row_index] *= state.included
        state.row_index += 1
        if state.row_index == _BLOCK_SCANS:
            state.row_index = 0
            self._analyze_block(state, solution, scan_count)

    def readmit_sensors(self, state: FaultDetectorState, solution: LmmseSolution) -> None:
        """Readmit the excluded sensors that are active in `solution`."""
        state.readmission_countdown = {
            sensor_index: remaining
            for sensor_index, remaining in state.readmission_countdown.items()
            if not solution.active[sensor_index]
        }
        self._update_masks(state)

    def exclude_only_sensor(self, state: FaultDetectorState, sensor_index: int) -> None:
        """Exclude `sensor_index` from the fit, and readmit every other sensor."""
        state.readmission_countdown = {
            sensor_index: state.readmission_countdown.get(sensor_index, _GLITCH_SCANS)
        }
        self._update_masks(state)

    @staticmethod
    def inflate_variance(state: FaultDetectorState) -> None:
        """Tolerate the maximum bias common to all sensors, and restart the block of scans."""
        state.variance_inflation, state.row_index = MAX_VARIANCE_INFLATION, 0

    @staticmethod
    def set_permutation(
        state: FaultDetectorState, permutation: ChannelPermutation, countdown: int
    ) -> None:
        """Report `permutation` until `countdown` scans have fitted the configured order."""
        state.permutation, state.permutation_countdown = permutation, countdown

    @staticmethod
    def decrement_permutation_countdown(state: FaultDetectorState) -> None:
        """Count one scan that fits the configured order. At zero, clear the permutation."""
        state.permutation_countdown -= 1
        if not state.permutation_countdown:
            state.permutation = None

    def _update_masks(self, state: FaultDetectorState) -> None:
        state.included = np.ones(self._sensor_count)
        state.included[list(state.readmission_countdown)] = 0
        state.failed_mask = sum(
            1 << int(self._field_map.used_channels[sensor_index])
            for sensor_index in state.readmission_countdown
        )

    def _analyze_block(
        self, state: FaultDetectorState, solution: LmmseSolution, scan_count: int
    ) -> None:
        """Update the noise and bias estimates, and exclude noisy or stuck sensors."""
        scores = state.scores * state.unclipped
        counts = np.count_nonzero(scores, axis=0)
        observed = np.flatnonzero(counts >= _BLOCK_SCANS // 2)
        if not len(observed):
            return
        # Differencing removes bias, so a growing bias does not raise the noise estimate.
        difference_sums = np.square(scores[1:] - scores[:-1]).sum(axis=0)
        variances = difference_sums[observed] / (2 * counts[observed] - 2)
        median_variance = sorted(variances.tolist())[len(observed) // 2]
        scale = self.compute_noise_scale(state, scan_count)
        level = min(median_variance * scale * scan_count, _MAX_NOISE_LEVEL)
        filter_gain = 0.5 if level > 1.4 * state.noise_level else 0.1
        state.noise_level += filter_gain * (level - state.noise_level)
        bias2 = scale * max(float(np.vdot(scores, scores) / counts.sum() - variances.mean()), 0.0)
        state.bias_fraction += 0.05 * (math.sqrt(bias2) / _BIAS_LIMIT_SIGMAS - state.bias_fraction)
        if state.variance_inflation:
            # The fit absorbs much of the bias, so the target is 4 times the observed variance.
            inflation = min(
                state.variance_inflation + 0.02 * (4 * bias2 - state.variance_inflation),
                MAX_VARIANCE_INFLATION,
            )
            state.variance_inflation = inflation if inflation > 1 else 0.0

        faulty = []
        if (
            variances.max() > _NOISY_VARIANCE_RATIO * max(median_variance, 1.0)
            and len(state.readmission_countdown) < self.max_failed_count
        ):
            faulty.append(int(observed[variances.argmax()]))
        if level > self.min_noise_level / 4:
            stuck = (state.readings_mt == state.readings_mt[0]).all(axis=0)
            saturation_threshold_mt = (1 - SATURATION_TOLERANCE) * np.array(self._headroom_mt)
            unsaturated = np.abs(solution.measured_mt) < saturation_threshold_mt
            faulty += np.flatnonzero(stuck & unsaturated & self._field_map.dithered).tolist()
        if faulty:
            state.readmission_countdown.update(dict.fromkeys(faulty, _FAULT_SCANS))
            self._update_masks(state)

    @staticmethod
    def compute_noise_scale(state: FaultDetectorState, scan_count: int) -> float:
        """Return the factor by which to multiply the modelled noise variance."""
        # The dead band up to 1.3 rejects the scatter of the noise_level estimate.
        noise_level = state.noise_level if state.noise_level > 1.3 else 1.0
        return noise_level / scan_count + state.variance_inflation
