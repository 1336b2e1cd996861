"""Estimates each node's gain from readings of the empty floor, and its offset from a gauge."""

import math
from dataclasses import dataclass

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.ranging.calibration import TYPICAL_NOISE_MM, RangingCalibration
from models.ranging.nodes import (
    ALL_NODES,
    NOT,
    GridShape,
    NodeSelector,
    PerNode,
    mask_missing_readings,
)
from models.ranging.plausibility import (
    compute_median,
    exclude_outlier_nodes,
    get_plausibility_error,
)

# Gauge height as a fraction of `floor_mm`. A lower gauge is indistinguishable from a gain error.
_GAUGE_FRACTION_RANGE = (0.3, 0.8)
_MAX_LOG_GAIN = 0.3
# A larger step between successive readings, as a fraction of `floor_mm`, marks an outlier.
_MAX_STEP_FRACTION = 0.05
# The largest rms variation of floor readings that the air explains, as a fraction of `floor_mm`.
_MAX_STD_FRACTION = 0.012
# The air drifts, so floor and gauge are compared only if both are at most this many readings old.
_RECENT_READINGS = 12
_RECENT_RATE = 0.25
# A lasting step of this fraction of `floor_mm`, beyond the noise, is an object that came or went.
_OBJECT_STEP_FRACTION = 0.012
_OBJECT_STEP_SIGMAS = 8.0
_FALSE_STUCK_PROBABILITY = 1e-6
_MIN_STUCK_REPEATS = 3
_MIN_NOISE_MM = 0.005
_MIN_NOISE_SAMPLES = 20


def get_gauge_error(gauge_mm: float | None, floor_mm: float) -> str | None:
    """Return an error message if `gauge_mm` is out of range for `floor_mm`, otherwise None."""
    low_mm, high_mm = (fraction * floor_mm for fraction in _GAUGE_FRACTION_RANGE)
    if gauge_mm is None or low_mm <= gauge_mm <= high_mm:
        return None
    return f"over a floor at {floor_mm:g} mm, use a gauge {low_mm:g} to {high_mm:g} mm high"


class _SumRow:
    """Row indices of `ArrayCalibratorState.sums`."""

    COUNT, TOTAL, SQUARES, STEP_SQUARES, STEP_PRODUCTS, REPEATS, GAUGE_COUNT, OFFSETS = range(8)


@dataclass(slots=True)
class ArrayCalibratorState:
    shape: GridShape
    floor_mm: float
    gauge_mm: float | None
    sums: FloatArray
    last_mm: FloatArray
    last_step_mm: FloatArray
    recent_mm: FloatArray
    """Exponential moving averages of each node's readings: row 0 the floor, row 1 the gauge."""
    recent_age: FloatArray
    """The number of readings since each of those averages was updated."""


class ArrayCalibrator:
    """Floor and gauge may alternate in any pattern: each reading is assigned by its distance."""

    def __init__(self, shape: GridShape, floor_mm: float, gauge_mm: float | None = None) -> None:
        node_count = shape[0] * shape[1]
        self.state = ArrayCalibratorState(
            shape,
            floor_mm,
            gauge_mm,
            sums=np.zeros((8, node_count)),
            last_mm=np.zeros(node_count),
            last_step_mm=np.zeros(node_count),
            recent_mm=np.zeros((2, node_count)),
            recent_age=np.full((2, node_count), float(_RECENT_READINGS)),
        )

    def restore_state(self, state: ArrayCalibratorState) -> None:
        """Continue from `state`, which is not copied."""
        self.state = state

    def add_frame(self, reading_mm: FloatArray) -> None:
        reading_mm, has_echo = mask_missing_readings(reading_mm, self.state.floor_mm)
        self._accumulate_readings(ALL_NODES, reading_mm, has_echo)

    def add_reading(self, node_index: int, reading_mm: float) -> None:
        self._accumulate_readings(node_index, np.float64(reading_mm), np.True_)

    def _accumulate_readings(
        self, nodes: NodeSelector, reading_mm: PerNode, has_echo: PerNode
    ) -> None:
        state, sums = self.state, self.state.sums
        floor_mm, gauge_mm = state.floor_mm, state.gauge_mm
        step_mm = reading_mm - state.last_mm[nodes]
        state.last_mm[nodes] = np.where(has_echo, reading_mm, state.last_mm[nodes])
        is_consistent = has_echo & (abs(step_mm) < _MAX_STEP_FRACTION * floor_mm)
        on_floor = is_consistent & self._is_near(reading_mm, floor_mm)
        if gauge_mm is not None:
            on_gauge = is_consistent & (reading_mm < math.sqrt(floor_mm * (floor_mm - gauge_mm)))
            on_floor = on_floor & (on_gauge ^ NOT)
            on_gauge = on_gauge & self._is_near(reading_mm, floor_mm - gauge_mm)
            self._accumulate_offsets(nodes, reading_mm, on_floor, on_gauge, gauge_mm)
        weight = 1.0 * on_floor
        excess_mm = (reading_mm - floor_mm) * weight
        step_mm = step_mm * weight
        sums[_SumRow.COUNT, nodes] += weight
        sums[_SumRow.TOTAL, nodes] += excess_mm
        sums[_SumRow.SQUARES, nodes] += excess_mm * excess_mm
        sums[_SumRow.STEP_SQUARES, nodes] += step_mm * step_mm
        sums[_SumRow.STEP_PRODUCTS, nodes] += step_mm * state.last_step_mm[nodes]
        sums[_SumRow.REPEATS, nodes] += weight * (step_mm == 0)
        state.last_step_mm[nodes] = step_mm

    @staticmethod
    def _is_near(reading_mm: PerNode, true_mm: float) -> PerNode:
        """Return whether `reading_mm` equals `true_mm` within the largest plausible gain."""
        ratio = math.exp(_MAX_LOG_GAIN)
        return (reading_mm > true_mm / ratio) & (reading_mm < true_mm * ratio)

    def _accumulate_offsets(
        self,
        nodes: NodeSelector,
        reading_mm: PerNode,
        on_floor: PerNode,
        on_gauge: PerNode,
        gauge_mm: float,
    ) -> None:
        state = self.state
        surfaces = []
        for surface, on_surface in enumerate((on_floor, on_gauge)):
            age, recent_mm = state.recent_age[surface, nodes], state.recent_mm[surface, nodes]
            rate = on_surface * (1.0 - (1 - _RECENT_RATE) * (age == 0))
            recent_mm = recent_mm + rate * (reading_mm - recent_mm)
            age = (age + 1) * (on_surface ^ NOT)
            state.recent_mm[surface, nodes] = recent_mm
            state.recent_age[surface, nodes] = age
            surfaces.append((recent_mm, age < _RECENT_READINGS))
        (far_mm, floor_is_recent), (near_mm, gauge_is_recent) = surfaces
        weight = 1.0 * (floor_is_recent & gauge_is_recent)
        # Extrapolate the line through both surfaces to a true distance of zero.
        offset_mm = far_mm - (far_mm - near_mm) * (state.floor_mm / gauge_mm)
        state.sums[_SumRow.GAUGE_COUNT, nodes] += weight
        state.sums[_SumRow.OFFSETS, nodes] += weight * offset_mm

    def get_error_message(self, calibration: RangingCalibration) -> str | None:
        """Return why `calibration`, from `compute_calibration`, is unusable, or None."""
        state = self.state
        received_mm = state.last_mm[state.last_mm > 0]
        calibrated_count = int(calibration.calibrated.sum())
        gauge_node_count = np.count_nonzero(state.sums[_SumRow.GAUGE_COUNT])
        if not received_mm.size:
            return "no node had an echo. Check the wiring, or learn from more frames"
        if 2 * calibrated_count < received_mm.size or not calibrated_count:
            median_mm = compute_median(received_mm)
            measured = f"{median_mm:.4g} mm"
            if state.gauge_mm is not None:
                implied_mm = median_mm + state.gauge_mm
                measured += f" (if that is the gauge, the floor measures {implied_mm:.0f} mm)"
            return (
                f"only {calibrated_count:,} of {received_mm.size:,} nodes saw a steady floor near "
                f"{state.floor_mm:g} mm, and the median reading is "
                f"{measured}. "
                "Check the floor distance and its unit, and keep the floor empty while learning"
            )
        if state.gauge_mm is not None and 2 * gauge_node_count < calibrated_count:
            floor_gain = math.exp(compute_median(calibration.log_gain[calibration.calibrated]))
            return (
                f"only {gauge_node_count:,} of {calibrated_count:,} nodes measured a gauge "
                f"{state.gauge_mm:g} mm high, and the floor measures "
                f"{floor_gain * state.floor_mm:.0f} mm. Check the floor distance, and alternate "
                "the gauge with the empty floor or learn without one"
            )
        return get_plausibility_error(calibration)

    def compute_calibration(self, resolution_mm: float = 0.0) -> RangingCalibration:
        """`resolution_mm` is the quantisation step of the readings."""
        state, sums = self.state, self.state.sums
        floor_mm, counts = state.floor_mm, sums[_SumRow.COUNT]
        means = sums / np.maximum(counts, 1)
        # A node's first reading has no predecessor to be checked against, so it is not in `sums`.
        mean_mm = np.where(counts > 0, floor_mm + means[_SumRow.TOTAL], state.last_mm)
        total_variance = means[_SumRow.SQUARES] - means[_SumRow.TOTAL] ** 2
        slow_variance = total_variance - means[_SumRow.STEP_SQUARES]
        offset_mm = sums[_SumRow.OFFSETS] / np.maximum(sums[_SumRow.GAUGE_COUNT], 1)
        calibrated = self._is_near(mean_mm - offset_mm, floor_mm)
        calibrated &= slow_variance < (_MAX_STD_FRACTION * floor_mm) ** 2
        calibrated &= 4 * counts + 3 >= compute_median(counts)
        calibrated &= ~self._find_stepped_nodes(slow_variance)
        noise_mm, repeat_count = TYPICAL_NOISE_MM, None
        measured = calibrated & (counts >= 2)
        if counts[measured].sum() >= _MIN_NOISE_SAMPLES:
            noise_mm = math.sqrt(compute_median(means[_SumRow.STEP_SQUARES, measured]) / 2)
            # For white noise of variance v, a step has a mean square of 2v and a lag-1 product
            # of -v. A constant drift adds equally to both, so it cancels in their difference.
            differences = means[_SumRow.STEP_SQUARES] - means[_SumRow.STEP_PRODUCTS]
            white_variance = compute_median(differences[measured]) / 3
            repeat_fraction = compute_median(means[_SumRow.REPEATS, measured])
            repeat_count = _compute_stuck_repeat_count(
                white_variance, resolution_mm, repeat_fraction
            )
        log_gain = np.log(np.where(calibrated, (mean_mm - offset_mm) / floor_mm, 1.0))
        calibration = RangingCalibration(
            state.shape,
            floor_mm,
            calibrated,
            log_gain,
            offset_mm,
            noise_mm,
            resolution_mm,
            repeat_count,
        )
        return exclude_outlier_nodes(calibration)

    def _find_stepped_nodes(self, slow_variance: FloatArray) -> BoolArray:
        """Return the nodes that measured a thin object during a part of the calibration."""
        sums, min_step_mm = self.state.sums, _OBJECT_STEP_FRACTION * self.state.floor_mm
        # White noise and isolated outliers cancel in this sum, and a lasting step adds its square.
        step_energy = sums[_SumRow.STEP_SQUARES] + 2 * sums[_SumRow.STEP_PRODUCTS]
        noise_energy = compute_median(sums[_SumRow.STEP_SQUARES] / np.sqrt(sums[_SumRow.COUNT] + 1))
        has_step = step_energy > min_step_mm**2 + _OBJECT_STEP_SIGMAS * noise_energy
        stepped: BoolArray = has_step & (slow_variance > (min_step_mm / 4) ** 2)
        return stepped


def _compute_stuck_repeat_count(
    white_variance: float, resolution_mm: float, repeat_fraction: float
) -> int | None:
    """Return the run of identical readings that is improbable for a healthy node, or None."""
    variance = white_variance - resolution_mm**2 / 12
    if variance < _MIN_NOISE_MM**2:
        return None
    # Repeats are most likely when the true value is at the centre of a quantisation step. Real
    # sensors also cluster at whole carrier periods, which only `repeat_fraction` captures.
    mid_step_probability = math.erf(resolution_mm / math.sqrt(8 * variance))
    observed_probability = min(1.5 * repeat_fraction, math.sqrt(repeat_fraction))
    probability = max(mid_step_probability, observed_probability, 1e-9)
    if probability > 0.9:
        return None
    repeat_count = math.ceil(math.log(_FALSE_STUCK_PROBABILITY) / math.log(probability))
    return max(_MIN_STUCK_REPEATS, repeat_count)
