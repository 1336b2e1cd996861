"""The method of "Low-Cost Ultrasonic Distance Sensor Arrays with Networked Error Correction".

docs/ultrasonic.md lists how its omissions and misprints are resolved. Arrays of shape
(slots, nodes) hold one value for each neighbour of each node.
"""

import math
from dataclasses import dataclass

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.ranging.calibration import RangingCalibration
from models.ranging.corrector_base import CorrectorBase
from models.ranging.neighbours import Links, build_grid_links, discover_neighbours
from models.ranging.nodes import (
    ALL_NODES,
    MIN_THICKNESS_MM,
    NodeSelector,
    PerNode,
    mask_missing_readings,
)
from models.ranging.reading_validator import ReadingValidator

SUPPORT_THRESHOLDS = (0.68, 0.95, 0.997)
MIN_MEAN_SUPPORT = 0.3
_FORGETTING_RATE = 0.002
_EPSILON = 1e-30
# The prior: neighbours are correlated, and their log errors differ by _PRIOR_STD rms.
_PRIOR_WEIGHT = 1e-4
_PRIOR_STD = 1e-3


def compute_fiducial_distance(difference: float, sigma: float) -> float:
    """Equation 20: the probability of a normal deviation smaller than `difference`."""
    return math.erf(abs(difference) / (math.sqrt(2) * sigma))


def compute_support(distance: PerNode) -> PerNode:
    """Equation 22: the support, from 1 to 0, between two readings at a fiducial `distance`."""
    return np.interp(distance, SUPPORT_THRESHOLDS, (1.0, 0.5, 0.0))


# A lookup table of both equations over the difference in sigmas, since numpy has no erf.
_SIGMAS = np.linspace(0, 3, 301)
_SUPPORTS = compute_support([compute_fiducial_distance(sigmas, 1) for sigmas in _SIGMAS])


@dataclass(slots=True)
class PaperCorrectorState:
    validator: ReadingValidator
    moments: FloatArray
    """Running sums of 1, x, y, xy, x² and y² for each pair, over frames with both in Z-MODE."""
    pearson: FloatArray
    sigma: FloatArray
    measured_error: FloatArray
    """Each node's log error relative to the floor. It is meaningful only in Z-MODE."""
    z_mode: BoolArray
    estimate: FloatArray
    precision: FloatArray
    """1/σ² where the estimate is known, otherwise 0."""
    hop_counts: FloatArray
    """For single readings: the number of hops from each estimate to a floor measurement."""
    pending_node: int | None = None


class PaperCorrector(CorrectorBase):
    state: PaperCorrectorState

    def __init__(
        self,
        calibration: RangingCalibration,
        *,
        just_calibrated: bool = False,
        min_thickness_mm: float = MIN_THICKNESS_MM,
        iterations: int = 3,
        additive: bool = False,
        links: Links | None = None,
    ) -> None:
        """`additive` treats the error as a length, as the paper prints it, instead of a ratio."""
        self._min_thickness_mm = min_thickness_mm
        self._iterations = iterations
        self._additive = additive
        links = links or build_grid_links(calibration.shape)
        node_count = len(calibration.calibrated)
        neighbour_lists = [
            sorted(discover_neighbours(links, node_index).all) for node_index in range(node_count)
        ]
        neighbour_counts = [len(neighbours) for neighbours in neighbour_lists]
        slot_count = max(1, *neighbour_counts)
        self._neighbours = np.array(
            [neighbours + [0] * (slot_count - len(neighbours)) for neighbours in neighbour_lists]
        ).T.copy()
        self._linked = np.arange(slot_count)[:, None] < neighbour_counts
        self.reset_state(calibration, just_calibrated=just_calibrated)

    def reset_state(self, calibration: RangingCalibration, *, just_calibrated: bool) -> None:
        node_count, variance = len(calibration.calibrated), _PRIOR_STD**2
        prior = _PRIOR_WEIGHT * np.array([1, 0, 0, variance / 2, variance, variance])
        self.state = PaperCorrectorState(
            ReadingValidator.from_calibration(calibration),
            moments=prior[:, None, None] * self._linked + _EPSILON,
            pearson=self._linked.astype(float),
            sigma=np.full(node_count, _PRIOR_STD),
            measured_error=np.zeros(node_count),
            z_mode=np.zeros(node_count, dtype=bool),
            estimate=np.zeros(node_count),
            precision=np.zeros(node_count),
            hop_counts=np.full(node_count, np.inf),
        )

    def correct_frame(self, reading_mm: FloatArray) -> tuple[FloatArray, BoolArray]:
        state = self.state
        reading_mm, has_echo = mask_missing_readings(reading_mm, self.calibration.floor_mm)
        usable = self._detect_z_mode(ALL_NODES, reading_mm, has_echo)
        fusion_set = self._update_correlations(ALL_NODES)
        precision = state.sigma**-2
        state.estimate = np.where(fusion_set, state.measured_error, state.estimate)
        known = fusion_set
        for _ in range(self._iterations):
            state.precision = precision * known
            fused, reached = self._fuse_neighbours(ALL_NODES)
            state.estimate = np.where(reached & ~fusion_set, fused, state.estimate)
            known = known | reached
        return self._apply_correction(ALL_NODES, reading_mm), usable & known

    def correct_reading(self, node_index: int, reading_mm: float | None) -> float | None:
        """Run one iteration for one node, so errors propagate by one hop in each frame."""
        state = self.state
        has_echo = np.False_ if reading_mm is None else np.True_
        usable = self._detect_z_mode(node_index, np.float64(reading_mm or 1.0), has_echo)
        state.pending_node = node_index
        fused, reached = self._fuse_neighbours(node_index)
        if reached:
            state.estimate[node_index] = fused
        elif state.z_mode[node_index]:
            state.estimate[node_index] = state.measured_error[node_index]
        else:
            return None
        return float(self._apply_correction(node_index, reading_mm)) if usable else None

    def apply_pending_update(self) -> None:
        state, node_index = self.state, self.state.pending_node
        if node_index is None:
            return
        state.pending_node = None
        if state.z_mode[node_index] and self._update_correlations(node_index):
            state.estimate[node_index], state.hop_counts[node_index] = (
                state.measured_error[node_index],
                0,
            )
        else:
            neighbours = self._neighbours[self._linked[:, node_index], node_index]
            state.hop_counts[node_index] = 1 + state.hop_counts[neighbours].min(initial=np.inf)
        is_known = state.hop_counts[node_index] < self._iterations
        state.precision[node_index] = is_known / state.sigma[node_index] ** 2

    def _detect_z_mode(
        self, nodes: NodeSelector, reading_mm: PerNode, has_echo: PerNode
    ) -> PerNode:
        """Update `z_mode` and `measured_error`, and return the mask of usable readings."""
        state, calibration = self.state, self.calibration
        estimate = state.estimate[nodes]
        usable = state.validator.validate_readings(nodes, reading_mm, has_echo, estimate)
        error = calibration.compute_floor_error(nodes, reading_mm)
        near_floor = abs(error - estimate) < self._min_thickness_mm / calibration.floor_mm
        state.z_mode[nodes] = usable & near_floor
        state.measured_error[nodes] = error
        return usable

    def _update_correlations(self, nodes: NodeSelector) -> PerNode:
        """Update the Pearson matrix (equation 16), and return the fusion set (equations 20-23)."""
        state, neighbours = self.state, self._neighbours[:, nodes]
        both_in_z_mode = state.z_mode[neighbours] & self._linked[:, nodes] & state.z_mode[nodes]
        local, remote = (
            state.measured_error[nodes] * both_in_z_mode,
            state.measured_error[neighbours] * both_in_z_mode,
        )
        moments = state.moments[:, :, nodes]
        sample = np.array(
            [both_in_z_mode, local, remote, local * remote, local * local, remote * remote]
        )
        moments += _FORGETTING_RATE * (sample - moments * both_in_z_mode)
        weight, (x, y, xy, xx, yy) = moments[0], moments[1:] / moments[0]
        std_products = np.sqrt(abs((xx - x * x) * (yy - y * y))) + _EPSILON
        # Negative correlations get no weight.
        state.pearson[:, nodes] = ((xy - x * y) / std_products).clip(0, 1) * self._linked[:, nodes]
        squared = ((xx + yy - 2 * xy) * weight).sum(axis=0) / weight.sum(axis=0)
        state.sigma[nodes] = sigma = np.sqrt(abs(squared)) + 1e-9
        supports = np.interp(abs(remote - local) / sigma, _SIGMAS, _SUPPORTS) * both_in_z_mode
        # A node with no neighbour in Z-MODE passes, since both sides are 0.
        return state.z_mode[nodes] & (
            supports.sum(axis=0) >= MIN_MEAN_SUPPORT * both_in_z_mode.sum(axis=0)
        )

    def _fuse_neighbours(self, nodes: NodeSelector) -> tuple[PerNode, PerNode]:
        """Equations 17 and 27: return the fused error, and whether any neighbour contributed."""
        state, neighbours = self.state, self._neighbours[:, nodes]
        weights = state.pearson[:, nodes] * state.precision[neighbours]
        total = weights.sum(axis=0)
        return (weights * state.estimate[neighbours]).sum(axis=0) / (total + _EPSILON), total > 0.0

    def _apply_correction(self, nodes: NodeSelector, reading_mm: PerNode) -> PerNode:
        calibration = self.calibration
        error = calibration.log_gain[nodes] + self.state.estimate[nodes]
        reading_mm = reading_mm - calibration.offset_mm[nodes]
        if self._additive:
            return reading_mm - calibration.floor_mm * np.expm1(error)
        return reading_mm * np.exp(-error)
