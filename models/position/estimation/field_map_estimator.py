"""Refines the network's position with the field map, and handles drift and sensor faults.

PCA and the network are accurate to some tens of microns. One LMMSE step against the field map
corrects that position, updates the drift and gives each sensor's residual. Fault isolation runs
only for a scan that does not fit, and has a bounded iteration count.
"""

import math
from dataclasses import dataclass

import numpy as np

from models.arrays import FloatArray
from models.position.estimation.bias_detector import (
    BiasDetector,
    BiasEstimate,
    Keyframe,
    KeyframeSet,
)
from models.position.estimation.drift_filter import DriftFilter, DriftState
from models.position.estimation.fault_detector import (
    FAULT_SIGMAS,
    MAX_VARIANCE_INFLATION,
    FaultDetectorState,
    OutlierResult,
    SensorFaultDetector,
)
from models.position.estimation.fault_isolator import RELAXED_FIT_COST, FaultIsolator, Hypothesis
from models.position.estimation.grid_search import GridSearch
from models.position.estimation.inference import NetworkInference
from models.position.estimation.permutation_detector import ChannelPermutation, PermutationDetector
from models.position.estimation.solver import STATE_COUNT, LmmseSolution, LmmseSolver, Prior
from models.position.field_map import FieldMap
from models.position.model import PositionModel

# `hallservo locate` writes these messages to an unquoted CSV cell: they must not contain commas.
NO_MAGNET = "no magnet is near the sensors"
NO_FIT = "the readings fit no calibrated position"
OUT_OF_RANGE = "outside the calibrated range"
TOO_MANY_FAILED = "too many sensors have failed"
AMBIGUOUS_FAULT = "a sensor bias is detected but not yet isolated"
EXCESSIVE_DRIFT = "too much drift since calibration"

_MAX_DRIFT_FRACTION = 4.0
"""A position is invalid above this multiple of the rated drift."""
_DEGRADED_SIGMA_MM = 0.015
"""While a sensor is excluded, a position with a larger standard deviation is invalid."""
_DRIFT_WARMUP_SCANS = 10
_RECHECK_INTERVAL_SCANS = 8
"""While a sensor is excluded, the interval at which to test for a wrong drift estimate instead."""
_MAX_PERMUTATION_COUNT, _PERMUTATION_CONFIRM_COUNT = 10, 3
_MAX_AMBIGUITY_MM = 0.04
"""A position is invalid while a plausible alternative differs from it by more than this."""
_NEGLIGIBLE_SHIFT_MM = 0.015
_MIN_TRAVEL_CELLS = 20

EstimateResult = tuple[float, float] | str
"""A position and its standard deviation in mm, or an error message."""


@dataclass(slots=True)
class EstimatorState:
    drift: DriftState
    faults: FaultDetectorState
    expected_mt: FloatArray
    """The predicted readings of the last accepted scan, which replace those of excluded sensors."""
    drift_fraction: float = 0.0
    """The drift as a fraction of the rated drift."""
    update_count: int = 0
    keyframes: KeyframeSet | None = None
    ambiguous: bool = False
    """The last scan showed a bias that could not be isolated to one sensor."""


class FieldMapEstimator:
    def __init__(
        self, model: PositionModel, field_map: FieldMap, network: NetworkInference
    ) -> None:
        self._field_map = field_map
        self._network = network
        self._channel_count = model.channel_count
        # Indexing with a slice is faster than with an array of all channels.
        self._used_channels = field_map.used_channels if model.unused_sensors else slice(None)
        self._solver = LmmseSolver(field_map, model.channel_count)
        self._drift_filter = DriftFilter(field_map)
        self._fault_detector = SensorFaultDetector(field_map, self._solver.headroom_mt)
        self._min_mm = model.range_mm[0] - field_map.range_margin_mm
        self._max_mm = model.range_mm[1] + field_map.range_margin_mm
        self._coupling_mt_per_n = float(np.abs(model.coupling_mt_per_n).max())
        max_slope_mt_per_mm = float(np.abs(field_map.slope_mt_per_mm).max())
        self._skew_margin_mt_per_mm = max_slope_mt_per_mm * model.channel_count / 2
        grid_mm = field_map.positions_mm
        in_range = (grid_mm >= self._min_mm) & (grid_mm <= self._max_mm)
        clipped_mt = np.clip(field_map.field_mt, *field_map.saturation_mt)
        magnet_mt = clipped_mt[in_range] - field_map.offsets_mt
        self._min_field_mt = 0.3 * float(np.abs(magnet_mt).max(axis=1).min())
        weighted = (field_map.slope_mt_per_mm * field_map.unclipped / field_map.noise_mt)[in_range]
        max_sigma_mm = 1 / max(float(np.linalg.norm(weighted, axis=1).min()), 1.0)
        self._degraded_sigma_mm = max(_DEGRADED_SIGMA_MM, 2 * max_sigma_mm)
        self._bias_detector = BiasDetector(field_map, self._solver, self._drift_filter)
        search = GridSearch(field_map)
        self._permutation_detector = PermutationDetector(
            field_map, self._solver, search, model.range_mm
        )
        self._fault_isolator = FaultIsolator(
            self._solver,
            search,
            self._fault_detector.max_failed_count,
            len(field_map.used_channels),
            self._degraded_sigma_mm,
        )

    def create_state(self) -> EstimatorState:
        return EstimatorState(
            self._drift_filter.create_state(),
            self._fault_detector.create_state(),
            np.zeros(len(self._field_map.used_channels)),
        )

    def build_warmup_scans(self) -> list[list[float]]:
        """Return scans for every code path: healthy, then one failed sensor, then no fit."""
        field_map = self._field_map
        scans_mt = np.zeros((40, self._channel_count))
        middle_mt = field_map.field_mt[len(field_map.field_mt) // 2]
        scans_mt[:, field_map.used_channels] = np.clip(middle_mt, *field_map.saturation_mt)
        scans_mt[-3:, field_map.used_channels[0]] = np.nan
        scans_mt[-1] *= -1
        return list(scans_mt.tolist())

    def estimate_position(
        self, state: EstimatorState, scan_count: int, skew_mm: float, force_n: float
    ) -> EstimateResult:
        """Estimate the position from the scan in the network's `fields_mt` buffer."""
        solver, faults, inputs_mt = self._solver, state.faults, self._network.fields_mt
        solver.scan_mt[:] = inputs_mt[self._used_channels]
        solver.skew_mm = skew_mm
        solver.noise_scale = self._fault_detector.compute_noise_scale(faults, scan_count)
        # A reading near saturation may have clipped in one averaged scan, or by the motor's field.
        solver.saturation_margin_mt = (
            faults.saturation_drop_mt
            + abs(force_n) * self._coupling_mt_per_n
            + abs(skew_mm) * (scan_count > 1) * self._skew_margin_mt_per_mm
        )
        for sensor_index in faults.readmission_countdown:
            headroom_mt = solver.headroom_mt.item(sensor_index)
            expected_mt = min(max(state.expected_mt.item(sensor_index), -headroom_mt), headroom_mt)
            channel_index = self._field_map.used_channels[sensor_index]
            inputs_mt[channel_index] = expected_mt + solver.midscale_mt.item(sensor_index)

        if (permutation := state.faults.permutation) is None:
            return self._fit_scan(state, scan_count)
        diffuse_prior = self._drift_filter.get_diffuse_prior(skew_mm)
        if self._permutation_detector.is_consistent(
            self._get_raw_channels_mt(),
            permutation,
            self._fault_isolator.chi2_threshold,
            diffuse_prior,
        ):
            return self._record_permutation(state, permutation)
        result = self._fit_scan(state, scan_count)
        if not isinstance(result, str) and len(state.faults.readmission_countdown) < 2:
            self._fault_detector.decrement_permutation_countdown(state.faults)
        if state.faults.permutation:
            return result if result == NO_MAGNET else permutation.error_message
        return result

    def _record_permutation(self, state: EstimatorState, permutation: ChannelPermutation) -> str:
        countdown = min(state.faults.permutation_countdown + 1, _MAX_PERMUTATION_COUNT)
        if countdown == _PERMUTATION_CONFIRM_COUNT:
            # The state may have been estimated from permuted channels.
            state.drift = self._drift_filter.create_state()
            state.faults = self._fault_detector.create_state()
            state.keyframes = None
        self._fault_detector.set_permutation(state.faults, permutation, countdown)
        return permutation.error_message

    def _fit_scan(self, state: EstimatorState, scan_count: int) -> EstimateResult:
        solver, faults = self._solver, state.faults
        tracking_prior = self._drift_filter.get_tracking_prior(state.drift, solver.skew_mm)
        initial_solution = solver.solve_step(
            self._network.predict_position_mm(),
            tracking_prior.drift,
            tracking_prior,
            faults.included,
        )
        # Averaging reduces the noise. Scale the score threshold, so that it stays constant in mT.
        fault_sigmas = FAULT_SIGMAS * (1.0 if faults.variance_inflation else math.sqrt(scan_count))
        state.update_count += 1
        recheck_due = (
            faults.readmission_countdown and state.update_count % _RECHECK_INTERVAL_SCANS == 0
        )
        needs_isolation, state.ambiguous = state.ambiguous or recheck_due, False
        if not needs_isolation and self._fault_isolator.is_consistent(initial_solution):
            outliers, _ = outlier_result = self._fault_detector.find_outliers(
                faults, initial_solution, fault_sigmas
            )
            if not outliers or faults.readmission_countdown.keys() >= set(outliers):
                return self._accept_solution(
                    state, initial_solution, False, outlier_result, scan_count
                )
        if np.abs(solver.scan_mt - self._field_map.offsets_mt).max() < self._min_field_mt:
            return NO_MAGNET
        diffuse_prior = self._drift_filter.get_diffuse_prior(solver.skew_mm)
        best = self._fault_isolator.isolate_fault(
            initial_solution, tracking_prior, diffuse_prior, faults.included, fault_sigmas
        )
        if permutation := self._detect_permutation(state, best, tracking_prior, diffuse_prior):
            return self._record_permutation(state, permutation)
        if best and best.fault_count < 2 and not faults.variance_inflation:
            bias = self._bias_detector.detect_bias(state.keyframes, best.solution)
            state.ambiguous = bool(bias and bias.ambiguity_mm)
            if bias and bias.ambiguity_mm > _MAX_AMBIGUITY_MM:
                return AMBIGUOUS_FAULT
            if bias and self._is_bias_significant(state, bias, best):
                best = self._solve_without_sensor(faults, bias)
        if best and best.cost < RELAXED_FIT_COST + len(initial_solution.scores):
            return self._accept_hypothesis(state, best, fault_sigmas, scan_count)
        return self._fit_degraded(state, best, fault_sigmas, scan_count)

    def _get_raw_channels_mt(self) -> FloatArray:
        """Return all channels as measured, without the substitutes for excluded sensors."""
        channels_mt: FloatArray = self._network.fields_mt.copy()
        channels_mt[self._field_map.used_channels] = self._solver.scan_mt
        return channels_mt

    def _detect_permutation(
        self,
        state: EstimatorState,
        best: Hypothesis | None,
        tracking_prior: Prior,
        diffuse_prior: Prior,
    ) -> ChannelPermutation | None:
        chi2_limit = RELAXED_FIT_COST + len(self._field_map.used_channels)
        if best is None:
            return self._permutation_detector.detect_permutation(
                self._get_raw_channels_mt(), None, chi2_limit, diffuse_prior
            )
        outliers, _ = self._fault_detector.find_outliers(state.faults, best.solution, FAULT_SIGMAS)
        chi2_limit = min(chi2_limit, max(best.cost, self._fault_isolator.chi2_threshold))
        prior, global_search = diffuse_prior, True
        drift_converged = (
            state.drift.age_scans >= _DRIFT_WARMUP_SCANS
            and not best.jumped
            and best.fault_count < 2
        )
        if drift_converged and state.keyframes:
            if state.faults.readmission_countdown.keys() >= set(outliers):
                return None
            # If consecutive scans give the same position, only a local swap is plausible.
            moved_mm = abs(best.solution.position_mm - state.keyframes.latest.position_mm)
            prior, global_search = tracking_prior, moved_mm > self._field_map.cell_mm
        return self._permutation_detector.detect_permutation(
            self._get_raw_channels_mt(), best.solution, chi2_limit, prior, global_search
        )

    def _is_bias_significant(
        self, state: EstimatorState, bias: BiasEstimate, best: Hypothesis
    ) -> bool:
        """Return whether `bias` justifies excluding its sensor and replacing the tracked drift."""
        if abs(bias.position_mm - best.solution.position_mm) > _NEGLIGIBLE_SHIFT_MM:
            return True
        excluded = state.faults.readmission_countdown
        if state.ambiguous or list(excluded) == [bias.sensor_index]:
            return False
        span_mm = state.keyframes.span_mm if state.keyframes else 0.0
        min_travel_mm = _MIN_TRAVEL_CELLS * self._field_map.cell_mm
        return bias.sensor_index in excluded or span_mm < min_travel_mm

    def _solve_without_sensor(self, faults: FaultDetectorState, bias: BiasEstimate) -> Hypothesis:
        """Exclude the biased sensor, and solve with the drift corrected for its offset."""
        sensor_index, position_mm, prior, _ = bias
        self._fault_detector.exclude_only_sensor(faults, sensor_index)
        solution = self._solver.solve_step(position_mm, prior.drift, prior, faults.included)
        return Hypothesis(solution, solution.chi2, 1, jumped=True)

    def _fit_degraded(
        self, state: EstimatorState, best: Hypothesis | None, fault_sigmas: float, scan_count: int
    ) -> EstimateResult:
        """Continue with inflated variance and a drift warning if all sensors have a small bias."""
        solver, faults = self._solver, state.faults
        solver.noise_scale += MAX_VARIANCE_INFLATION - faults.variance_inflation
        diffuse_prior = self._drift_filter.get_diffuse_prior(solver.skew_mm)
        relaxed = self._fault_isolator.fit_relaxed(diffuse_prior, faults.included)
        if relaxed and (best is None or best.fault_count > 1 or relaxed.cost < best.cost):
            self._fault_detector.readmit_sensors(faults, relaxed.solution)
            result = self._accept_hypothesis(state, relaxed, fault_sigmas, scan_count)
            if not isinstance(result, str):
                self._fault_detector.inflate_variance(faults)
                state.drift_fraction = max(state.drift_fraction, 1.0)
            return result
        if best is None:
            return NO_FIT
        return self._accept_hypothesis(state, best, fault_sigmas, scan_count)

    def _accept_hypothesis(
        self, state: EstimatorState, best: Hypothesis, fault_sigmas: float, scan_count: int
    ) -> EstimateResult:
        outlier_result = self._fault_detector.find_outliers(
            state.faults, best.solution, fault_sigmas
        )
        return self._accept_solution(state, best.solution, best.jumped, outlier_result, scan_count)

    def _accept_solution(
        self,
        state: EstimatorState,
        solution: LmmseSolution,
        jumped: bool,
        outlier_result: OutlierResult,
        scan_count: int,
    ) -> EstimateResult:
        faults, warming_up = state.faults, state.drift.age_scans < _DRIFT_WARMUP_SCANS
        outliers, _ = outlier_result
        # With unknown drift, fewer than STATE_COUNT active sensors fit almost any scan.
        underdetermined = (
            len(outliers) > 1 and (jumped or warming_up) and solution.active.sum() < STATE_COUNT
        )
        if underdetermined or len(outliers) > self._fault_detector.max_failed_count:
            return TOO_MANY_FAILED
        variance_scale = 1.0
        if not faults.variance_inflation:
            variance_scale = min(max(faults.noise_level, self._fault_detector.min_noise_level), 1.0)
        sigma_mm = math.sqrt(solution.covariance.item(0) * variance_scale)
        margin_mm = min(4 * sigma_mm, self._field_map.cell_mm)
        if not self._min_mm - margin_mm < solution.position_mm < self._max_mm + margin_mm:
            return OUT_OF_RANGE
        drift_fraction = self._drift_filter.compute_drift_fraction(solution)
        if drift_fraction > _MAX_DRIFT_FRACTION:
            state.drift_fraction = drift_fraction
            return EXCESSIVE_DRIFT

        # Only a scan that has passed the checks above updates the filters.
        if warming_up and outliers and any(faults.included[outliers]):
            # The new outlier may have been biased since start-up, and its bias absorbed as drift.
            state.drift = self._drift_filter.create_state()
        else:
            good_fit = solution.chi2 < self._fault_isolator.chi2_threshold
            self._drift_filter.update_state(state.drift, solution, jumped, good_fit)
        self._fault_detector.record_scan(
            faults, solution, self._solver.scan_mt, outlier_result, scan_count
        )
        state.expected_mt = solution.expected_mt
        keyframe = Keyframe(solution.position_mm, self._solver.skew_mm, self._solver.scan_mt.copy())
        if state.keyframes is None:
            state.keyframes = KeyframeSet(keyframe, keyframe, keyframe)
        state.keyframes.add_keyframe(keyframe, self._field_map.cell_mm)
        state.drift_fraction = max(
            drift_fraction,
            faults.bias_fraction,
            math.sqrt(faults.variance_inflation / MAX_VARIANCE_INFLATION) * 2,
        )
        if len(faults.readmission_countdown) > self._fault_detector.max_failed_count:
            return TOO_MANY_FAILED
        if (
            sigma_mm > self._degraded_sigma_mm
            and not faults.variance_inflation
            and (faults.readmission_countdown or np.any(solution.unclipped > solution.active))
        ):
            return TOO_MANY_FAILED
        return solution.position_mm, sigma_mm
