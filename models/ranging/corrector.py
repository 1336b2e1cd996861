"""The default corrector: a recursive filter on the air's log error, at constant cost per node.

The log error is modelled as a spatially smooth field plus a small bias for each node. Only floor
readings update them, so product heights are neither averaged over frames nor leak into the field.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.ranging.adaptive_gains import (
    BIAS_GAIN_RANGE,
    FIELD_GAIN_RANGE,
    AdaptiveGains,
    InnovationStatistics,
)
from models.ranging.calibration import RangingCalibration
from models.ranging.corrector_base import CorrectorBase, StateWithValidator
from models.ranging.floor_classifier import (
    MAX_UNOBSERVED_AIR_ERROR,
    FloorClassifier,
    ReadingContext,
)
from models.ranging.nodes import (
    ALL_NODES,
    MIN_THICKNESS_MM,
    NOT,
    NodeSelector,
    PerNode,
    mask_missing_readings,
)
from models.ranging.occluded_drift import OccludedDriftTracker
from models.ranging.reading_validator import RangingSensorHealth, ReadingValidator
from models.ranging.smoothing import (
    AveragingStencil,
    SeparableGridFilter,
    build_averaging_matrix,
    build_lmmse_matrix,
)
from models.ranging.step_resolver import StepResolver

MAX_UNCERTAINTY = 0.0025
"""A reading is invalid while the log error's standard deviation, net of noise, exceeds this."""

# Standard deviations of the initial log error: after calibration, and after a restart (20 K).
_CALIBRATED_STD = 0.002
_RESTART_STD = 0.035
# Process noise stops accumulating here; a wider gate would accept a thick sheet as the floor.
_MAX_DRIFT_VARIANCE = 0.005**2
# Above this variance, the gains rise to their maxima to reacquire the floor.
_REACQUISITION_VARIANCE = 0.001**2
# Gaussian kernels of an update, in nodes. A single reading's is wider, since it gets one sweep.
_FRAME_KERNEL_WIDTH = 1.55
_SINGLE_KERNEL_WIDTH = 1.8
_SINGLE_KERNEL_RADIUS = 6
# Attenuates the update where a smaller fraction of the neighbourhood measures the floor.
_FLOOR_FRACTION_REGULARIZER = 0.035
_NOMINAL_FLOOR_FRACTION = 0.5
# A node is occluded below this floor fraction (frames) or stencil weight (single readings).
_OCCLUDED_FRACTION = 0.25
_OCCLUDED_WEIGHT = 0.02
# After a restart, the floor is the farthest surface. The quantile rejects outliers, and the
# tolerance is the spread of the floor's log error across the array.
_FARTHEST_QUANTILE = 0.9
_FLOOR_TOLERANCE = 0.012
# A single reading gets one update instead of several sweeps, so its gain is scaled up and capped.
_SINGLE_GAIN_FACTOR = 3.3
_MAX_SINGLE_GAIN = 0.8
# Several sweeps at a low gain fit the floor readings better than one at a high gain.
_MAX_SWEEPS = 4
_SWEEP_GAIN = 0.4
# The field relaxes towards its LMMSE-smoothed value, so it interpolates across occluded regions.
_AIR_WIDTH = 2.85
_AIR_ROUGHNESS = 1.5e-5
_LEAK_RATE = 0.15
_STEADY_NODE_WEIGHT = 6.0
_BIAS_DECAY = 0.998
_TRACE_DECAY = 0.92


@dataclass(slots=True)
class AirFieldCorrectorState:
    validator: ReadingValidator
    floor_classifier: FloorClassifier
    drift_tracker: OccludedDriftTracker
    air_error: FloatArray
    node_bias: FloatArray
    variance: FloatArray
    """The variance of the estimate. Process noise raises it, and nearby floor readings lower it."""
    air_trace: FloatArray
    """An exponentially decaying sum of the updates to `air_error`, for gain adaptation."""
    bias_trace: FloatArray
    initial_innovations: list[float] | None
    """Candidate floor innovations after a restart. None once the floor has been acquired."""
    gains: AdaptiveGains = field(default_factory=AdaptiveGains)
    statistics: InnovationStatistics = field(default_factory=InnovationStatistics)
    reading_count: int = 0
    pending_update: tuple[int, float, bool] | None = None
    """The node index, innovation and floor flag of the last single reading."""
    step_resolver: StepResolver = field(default_factory=StepResolver)


class AirFieldCorrector(CorrectorBase):
    state: AirFieldCorrectorState

    def __init__(
        self,
        calibration: RangingCalibration,
        *,
        just_calibrated: bool = False,
        min_thickness_mm: float = MIN_THICKNESS_MM,
    ) -> None:
        shape = calibration.shape
        self._min_thickness_mm = min_thickness_mm
        self._averaging_filter = SeparableGridFilter(
            shape, partial(build_averaging_matrix, width_nodes=_FRAME_KERNEL_WIDTH)
        )
        self._smoothing_filter = SeparableGridFilter(
            shape, partial(build_lmmse_matrix, width_nodes=_AIR_WIDTH, roughness=_AIR_ROUGHNESS)
        )
        self._stencil = AveragingStencil(shape, _SINGLE_KERNEL_WIDTH, _SINGLE_KERNEL_RADIUS)
        # A weighted average above this needs contributions from more than one node.
        impulse_response = self._averaging_filter(np.eye(1, math.prod(shape))[0])
        self._multi_node_threshold = 1.3 * float(impulse_response[0])
        self.reset_state(calibration, just_calibrated=just_calibrated)

    def reset_state(self, calibration: RangingCalibration, *, just_calibrated: bool) -> None:
        node_count = len(calibration.calibrated)
        initial_std = _CALIBRATED_STD if just_calibrated else _RESTART_STD
        self.state = AirFieldCorrectorState(
            ReadingValidator.from_calibration(calibration),
            FloorClassifier.from_calibration(calibration, self._min_thickness_mm),
            OccludedDriftTracker.create_initial(node_count),
            air_error=np.zeros(node_count),
            node_bias=np.zeros(node_count),
            variance=np.full(node_count, initial_std**2),
            air_trace=np.zeros(node_count),
            bias_trace=np.zeros(node_count),
            initial_innovations=None if just_calibrated else [],
            step_resolver=StepResolver.create_initial(node_count),
        )

    @property
    def gains(self) -> AdaptiveGains:
        return self.state.gains

    def set_gains(self, gains: AdaptiveGains) -> None:
        """Continue from a copy of `gains`, since adaptation modifies them in place."""
        self.state.gains = replace(gains)

    def restore_state(self, state: StateWithValidator) -> None:
        super().restore_state(state)
        classifier = self.state.floor_classifier
        if not len(classifier.beyond_floor_counts):
            # A version 1 recording lacks these fields.
            self.state.step_resolver = StepResolver.create_initial(len(classifier.on_floor))
            classifier.beyond_floor_counts = np.zeros_like(classifier.outlier_counts)

    def get_health(self, node_index: int) -> RangingSensorHealth:
        health = super().get_health(node_index)
        if not health and self.state.floor_classifier.is_miscalibrated(node_index):
            return RangingSensorHealth.UNLEARNED
        return health

    def correct_frame(self, reading_mm: FloatArray) -> tuple[FloatArray, BoolArray]:
        state, floor_mm = self.state, self.calibration.floor_mm
        reading_mm, has_echo = mask_missing_readings(reading_mm, floor_mm)
        error, innovation, on_floor, valid = self._classify_readings(
            ALL_NODES, reading_mm, has_echo
        )
        if state.floor_classifier.outlier_counts.any():
            air_changed, unresolved = self._detect_air_change(
                ALL_NODES, ALL_NODES, innovation, self._averaging_filter
            )
            state.variance += 2 * self._averaging_filter(innovation * innovation * air_changed)
            if unresolved.any():
                state.step_resolver.unresolved |= (
                    self._averaging_filter(1.0 * unresolved) > _OCCLUDED_WEIGHT
                )
        state.drift_tracker.occluded[:] = True
        if state.initial_innovations is not None:
            state.initial_innovations += innovation[on_floor].tolist()
            self._acquire_floor()
        elif on_floor.any():
            self._update_from_frame(innovation, 1.0 * on_floor)
        corrected_mm = floor_mm * np.exp(error - state.air_error - state.node_bias)
        return corrected_mm, valid & self._is_within_uncertainty(ALL_NODES)

    def correct_reading(self, node_index: int, reading_mm: float | None) -> float | None:
        state, floor_mm = self.state, self.calibration.floor_mm
        has_echo = np.False_ if reading_mm is None else np.True_
        error, innovation, on_floor, valid = self._classify_readings(
            node_index, np.float64(reading_mm or 1.0), has_echo
        )
        state.pending_update = (node_index, float(innovation), bool(on_floor))
        if valid and self._is_within_uncertainty(node_index):
            return floor_mm * math.exp(
                error - state.air_error[node_index] - state.node_bias[node_index]
            )
        return None

    def apply_pending_update(self) -> None:
        state = self.state
        if state.pending_update is None:
            return
        node_index, innovation, on_floor = state.pending_update
        state.pending_update = None
        if state.initial_innovations is not None:
            state.initial_innovations += [innovation] * on_floor
        elif not on_floor and state.floor_classifier.outlier_counts[node_index]:
            neighbours, weights = self._stencil(node_index)
            air_changed, unresolved = self._detect_air_change(
                node_index, neighbours, innovation, weights.dot
            )
            if air_changed:
                state.variance[neighbours] += 2 * innovation**2 * weights
            elif unresolved:
                state.step_resolver.unresolved[neighbours] |= weights > _OCCLUDED_WEIGHT
        state.drift_tracker.occluded[node_index] = True
        if on_floor and state.initial_innovations is None:
            self._update_from_reading(node_index, innovation)
        state.reading_count += 1
        if state.reading_count >= len(state.air_error):
            state.gains.adapt_gains(state.statistics)
            state.statistics, state.reading_count = InnovationStatistics(), 0
            self._acquire_floor()

    def _classify_readings(
        self, nodes: NodeSelector, reading_mm: PerNode, has_echo: PerNode
    ) -> tuple[PerNode, PerNode, PerNode, PerNode]:
        """Return log ratios to the floor net of drift, innovations, and floor and valid masks."""
        state, calibration = self.state, self.calibration
        air_error, variance = state.air_error[nodes], state.variance[nodes]
        validator = state.validator
        step_mm = (reading_mm - validator.last_mm[nodes]) * has_echo
        # The symmetric relative difference approximates the log ratio, and is always finite.
        state.step_resolver.last_step[nodes] = step_mm / (reading_mm - 0.5 * step_mm)
        context = ReadingContext(
            step=step_mm / calibration.floor_mm,
            was_steady=validator.steady[nodes] & (validator.miss_counts[nodes] == 0.0),
            occluded=state.drift_tracker.occluded[nodes],
        )
        usable = validator.validate_readings(nodes, reading_mm, has_echo, air_error)
        state.node_bias[nodes] = bias = state.node_bias[nodes] * _BIAS_DECAY
        error = calibration.compute_floor_error(nodes, reading_mm)
        innovation = error - air_error - bias
        noise_variance = state.floor_classifier.noise_variance[nodes]
        reading_variance = noise_variance * (calibration.floor_mm / reading_mm) ** 2
        drift, excess_drift_squared = state.drift_tracker.update_drift(
            nodes, innovation, reading_variance, usable
        )
        below_cap = variance - noise_variance < _MAX_DRIFT_VARIANCE
        variance = variance + np.float64(state.gains.drift_variance) * below_cap
        # Widen the gate to twice the squared drift, so that the floor is accepted on its return.
        variance_deficit = 2.0 * excess_drift_squared - variance
        inflate = (variance_deficit > 0.0) & (variance_deficit + variance < _RESTART_STD**2)
        variance = variance + variance_deficit * inflate
        state.variance[nodes] = variance
        on_floor, valid = state.floor_classifier.classify_readings(
            nodes, innovation, variance, usable, context
        )
        return error - drift, innovation, on_floor, valid

    def _is_within_uncertainty(self, nodes: NodeSelector) -> PerNode:
        noise_variance = self.state.floor_classifier.noise_variance[nodes]
        is_precise = self.state.variance[nodes] - noise_variance < MAX_UNCERTAINTY**2
        return is_precise & (self.state.step_resolver.unresolved[nodes] ^ NOT)

    def _detect_air_change(
        self,
        nodes: NodeSelector,
        neighbours: NodeSelector,
        innovation: PerNode,
        average: Callable[[FloatArray], PerNode],
    ) -> tuple[PerNode, PerNode]:
        """Return the outliers that the air caused, and those that a sheet explains equally well."""
        state, classifier = self.state, self.state.floor_classifier
        suspects, persistent = classifier.find_suspects(neighbours)
        # A draught shifts neighbouring readings together, whereas a thin product shifts only one.
        steady = state.validator.steady[neighbours] & ~suspects
        suspect_excess = average(suspects - _STEADY_NODE_WEIGHT * steady)
        is_widespread = suspect_excess > self._multi_node_threshold
        is_clustered = average(1.0 * persistent) > self._multi_node_threshold
        if neighbours is not nodes:
            suspects, persistent = classifier.find_suspects(nodes)
        air_changed = suspects & is_widespread
        unresolved = air_changed & classifier.on_thin_product[nodes]
        if np.count_nonzero(unresolved):
            is_draught = (
                innovation > -classifier.min_surface_step
            ) | state.step_resolver.is_air_step(
                neighbours,
                average,
                state.drift_tracker.last_innovation[neighbours],
                classifier.outlier_counts[neighbours] > 0.0,
            )
            classifier.on_thin_product[nodes] &= ~(unresolved & is_draught)
            if neighbours is not nodes and is_draught:
                # The nodes that were read earlier in this frame have had the same step.
                is_first_outlier = classifier.outlier_counts[neighbours] == 1
                classifier.on_thin_product[neighbours] &= ~is_first_outlier
            unresolved = unresolved & ~is_draught
        is_near_floor = (innovation < MAX_UNOBSERVED_AIR_ERROR) | (
            state.drift_tracker.occluded[nodes] & (innovation < classifier.product_threshold)
        )
        air_changed = (air_changed & ~unresolved) | (persistent & (is_clustered | is_near_floor))
        return air_changed, unresolved

    def _compute_gains(self, nodes: NodeSelector) -> tuple[PerNode, PerNode]:
        """Return the field and bias gains, blended towards their maxima at high variance."""
        state, gains = self.state, self.state.gains
        noise_variance = state.floor_classifier.noise_variance[nodes]
        ratio = state.variance[nodes] / (_REACQUISITION_VARIANCE + 4.0 * noise_variance)
        blend = 1.0 - 1.0 / (1.0 + ratio * ratio * ratio)
        return (
            gains.field_gain + (FIELD_GAIN_RANGE[1] - gains.field_gain) * blend,
            gains.bias_gain + (BIAS_GAIN_RANGE[1] - gains.bias_gain) * blend,
        )

    def _update_from_frame(self, innovation: FloatArray, on_floor: FloatArray) -> None:
        state, average, floor_count = self.state, self._averaging_filter, float(on_floor.sum())
        innovation = innovation * on_floor
        air_trace, bias_trace = state.air_trace * on_floor, state.bias_trace * on_floor
        statistics = InnovationStatistics(
            floor_count,
            float(innovation @ innovation),
            float(air_trace @ innovation),
            float(air_trace @ air_trace),
            float(bias_trace @ innovation),
            float(bias_trace @ bias_trace),
        )
        floor_fraction = average(on_floor)
        state.drift_tracker.occluded = floor_fraction < _OCCLUDED_FRACTION
        state.step_resolver.unresolved &= state.drift_tracker.occluded & (on_floor == 0.0)
        field_gain: PerNode = state.gains.field_gain
        bias_gain = state.gains.bias_gain
        max_gain = field_gain
        support = field_gain * floor_fraction
        if (state.variance * on_floor).max() > _REACQUISITION_VARIANCE / 3:
            field_gain, bias_gain = self._compute_gains(ALL_NODES)
            max_gain, support = field_gain.max(), average(field_gain * on_floor)
        state.variance /= 1 + 0.5 * support

        smoothing_step = self._smoothing_filter(state.air_error) - state.air_error
        leak = _LEAK_RATE * state.gains.field_gain * smoothing_step
        sweep_count = min(math.ceil(max_gain / _SWEEP_GAIN), _MAX_SWEEPS)
        normalizer = 1 / (floor_fraction + _FLOOR_FRACTION_REGULARIZER)
        weight = on_floor * (field_gain / sweep_count)
        air_update = np.zeros_like(leak)
        innovation = innovation - leak
        for _ in range(sweep_count):
            air_update += average((innovation - air_update) * weight) * normalizer
        state.air_error += leak + air_update
        bias_update = (innovation - air_update) * on_floor * bias_gain
        state.node_bias += bias_update
        state.air_trace = _TRACE_DECAY * state.air_trace + air_update
        state.bias_trace = _TRACE_DECAY * state.bias_trace + bias_update
        statistics.update_power = float((air_update * on_floor) @ air_update)
        state.gains.adapt_gains(statistics)

    def _update_from_reading(self, node_index: int, innovation: float) -> None:
        state, statistics = self.state, self.state.statistics
        air_trace, bias_trace = state.air_trace.item(node_index), state.bias_trace.item(node_index)
        statistics.add_innovation(innovation, air_trace, bias_trace)
        field_gain, bias_gain = self._compute_gains(node_index)
        neighbours, weights = self._stencil(node_index)
        centre_weight = self._stencil.centre_weight
        centre_gain = min(_SINGLE_GAIN_FACTOR * field_gain * centre_weight, _MAX_SINGLE_GAIN)
        air_update = weights * (centre_gain * innovation / centre_weight)
        state.air_error[neighbours] += air_update
        state.air_trace[node_index] = _TRACE_DECAY * air_trace
        state.air_trace[neighbours] += air_update
        is_distant = weights < _OCCLUDED_WEIGHT
        state.drift_tracker.occluded[neighbours] &= is_distant
        state.step_resolver.unresolved[neighbours] &= is_distant
        state.variance[neighbours] /= weights * (0.5 * field_gain) + 1.0
        bias_update = (1 - centre_gain) * innovation * bias_gain
        state.node_bias[node_index] += bias_update
        state.bias_trace[node_index] = _TRACE_DECAY * bias_trace + bias_update
        statistics.update_power += float(air_update.dot(air_update)) * _NOMINAL_FLOOR_FRACTION

    def _acquire_floor(self) -> None:
        """Initialise the field with one offset, since the change since calibration is uniform."""
        state = self.state
        if state.initial_innovations:
            innovations = sorted(state.initial_innovations)
            farthest = innovations[round(_FARTHEST_QUANTILE * (len(innovations) - 1))]
            floor_innovations = [
                innovation for innovation in innovations if innovation > farthest - _FLOOR_TOLERANCE
            ]
            floor_innovation = floor_innovations[len(floor_innovations) // 2]
            state.air_error += floor_innovation
            # The gate is now wide enough to accept the thin products that are already present.
            heights = floor_innovation - state.drift_tracker.last_innovation
            state.floor_classifier.on_thin_product[:] = heights > MAX_UNOBSERVED_AIR_ERROR
            state.variance[:] = _MAX_DRIFT_VARIANCE
            state.floor_classifier.on_floor[:] = False
            state.initial_innovations = None
