"""Detects permuted channels: a swapped pair, a reversed array, or an array shifted by one.

A permuted scan often fits another position with one or two failed sensors. Before a sensor is
excluded, each probable permutation is therefore tested for a fit with no failed sensor.
"""

import math
from typing import NamedTuple

import numpy as np

from models.arrays import FloatArray, IntArray
from models.position.estimation.grid_search import GridSearch
from models.position.estimation.solver import LmmseSolution, LmmseSolver, Prior
from models.position.field_map import FieldMap

SWAPPED = "the wires of two sensors are swapped"
REVERSED = "the sensors are wired in reverse order"
SHIFTED = "the sensors' wires are shifted by one"

_MIN_CHI2_REDUCTION = 25.0
"""The margin in chi-squared by which a permutation must fit better than the configured order."""
_OVERTRAVEL_MM = 5.5
"""The maximum plausible distance of the stage outside the calibrated range."""
_SATURATION_SPREAD = 0.007
"""The spread of the sensors' saturation levels, as a fraction of half their range."""
_MAX_ITERATIONS, _ABORT_CHI2_FACTOR = 3, 8


class ChannelPermutation(NamedTuple):
    error_message: str
    order: IntArray
    """For each sensor, the channel that reads it."""
    swapped_pair: tuple[int, int] | None = None
    """The indices of the swapped sensors, if the model uses both."""


class PermutationDetector:
    def __init__(
        self,
        field_map: FieldMap,
        solver: LmmseSolver,
        search: GridSearch,
        range_mm: tuple[float, float],
    ) -> None:
        self._solver, self._search = solver, search
        self._travel_mm = (range_mm[0] - _OVERTRAVEL_MM, range_mm[1] + _OVERTRAVEL_MM)
        self._used_channels = field_map.used_channels
        self._unused_readings_mt = field_map.unused_readings_mt
        channels = np.arange(len(self._used_channels) + len(self._unused_readings_mt))
        self._unused_channels = np.delete(channels, self._used_channels)
        self._all_included = np.ones(len(self._used_channels))
        self._array_permutations = [
            ChannelPermutation(REVERSED, channels[::-1][self._used_channels]),
            ChannelPermutation(SHIFTED, np.roll(channels, 1)[self._used_channels]),
            ChannelPermutation(SHIFTED, np.roll(channels, -1)[self._used_channels]),
        ]
        asymmetry = np.abs(field_map.field_mt - field_map.field_mt[:, ::-1]).sum(axis=1)
        self._centre_mm = float(field_map.positions_mm[asymmetry.argmin()])

    def detect_permutation(
        self,
        channels_mt: FloatArray,
        baseline: LmmseSolution | None,
        chi2_limit: float,
        prior: Prior,
        global_search: bool = True,
    ) -> ChannelPermutation | None:
        """Return a permutation that fits within `chi2_limit`, and better than the configured order.

        `baseline` is the solution for the configured order, with outliers excluded.
        `global_search` also tests permutations that imply a different position.
        """
        trials = self._find_global_candidates(channels_mt) if global_search else []
        if baseline is None:
            trials = [trial for trial in trials if not self._is_explained_by_overtravel(*trial)]
        elif local_swap := self._find_local_swap(channels_mt, baseline):
            trials.append((local_swap, baseline.position_mm))
        for permutation, position_mm in trials:
            permuted_mt = channels_mt[permutation.order]
            chi2 = self._compute_chi2(permuted_mt, position_mm, prior, chi2_limit)
            if chi2 < chi2_limit:
                if baseline is None:
                    return permutation
                threshold, scan_mt = chi2 + _MIN_CHI2_REDUCTION, channels_mt[self._used_channels]
                if self._compute_chi2(scan_mt, baseline.position_mm, prior, threshold) > threshold:
                    return permutation
        return None

    def is_consistent(
        self,
        channels_mt: FloatArray,
        permutation: ChannelPermutation,
        chi2_limit: float,
        prior: Prior,
    ) -> bool:
        scan_mt = channels_mt[permutation.order]
        position_mm, _ = self._search.find_nearest_cell(scan_mt, self._all_included)
        return self._compute_chi2(scan_mt, position_mm, prior, chi2_limit) < chi2_limit

    def _find_global_candidates(
        self, channels_mt: FloatArray
    ) -> list[tuple[ChannelPermutation, float]]:
        """Return the best permutation and its position, or [] if the configured order is best."""
        first, second = self._search.find_best_swap(channels_mt[self._used_channels])
        candidates = [
            self._build_swap(first, self._used_channels.item(second)),
            *self._array_permutations,
        ]
        orders = [self._used_channels, *(candidate.order for candidate in candidates)]
        best_index, position_mm = self._search.find_best_scan(channels_mt[orders])
        return [(candidates[best_index - 1], position_mm)] if best_index else []

    def _find_local_swap(
        self, channels_mt: FloatArray, baseline: LmmseSolution
    ) -> ChannelPermutation | None:
        """Find two channels that each match the other's prediction, even if those are close."""
        headroom_mt, midscale_mt = self._solver.headroom_mt, self._solver.midscale_mt
        expected_mt = np.empty(len(channels_mt))
        clipped_mt = baseline.expected_mt.clip(-headroom_mt, headroom_mt)
        expected_mt[self._used_channels] = clipped_mt + midscale_mt
        expected_mt[self._unused_channels] = self._unused_readings_mt
        cross_residuals = np.abs(channels_mt[:, None] - expected_mt)
        direct_residuals = cross_residuals.diagonal()
        smaller_residuals = np.minimum(direct_residuals, direct_residuals[:, None])
        swapped_residuals = np.hypot(cross_residuals, cross_residuals.T)
        improvements = (smaller_residuals - 2 * swapped_residuals)[self._used_channels]
        sensor_index, channel_index = divmod(int(improvements.argmax()), len(direct_residuals))
        if improvements[sensor_index, channel_index] > 0:
            return self._build_swap(sensor_index, channel_index)
        return None

    def _build_swap(self, sensor_index: int, channel_index: int) -> ChannelPermutation:
        channels = self._used_channels
        order = np.where(channels == channel_index, channels[sensor_index], channels)
        order[sensor_index] = channel_index
        moved = np.flatnonzero(order != channels).tolist()
        return ChannelPermutation(SWAPPED, order, (moved[0], moved[1]) if len(moved) == 2 else None)

    def _is_explained_by_overtravel(
        self, permutation: ChannelPermutation, position_mm: float
    ) -> bool:
        """Return whether a correctly wired, uniform array gives the same scan in overtravel."""
        if permutation.error_message != REVERSED:
            return permutation.error_message == SHIFTED
        mirrored_mm = 2 * self._centre_mm - position_mm
        return self._travel_mm[0] < mirrored_mm < self._travel_mm[1]

    def _compute_chi2(
        self, scan_mt: FloatArray, position_mm: float, prior: Prior, chi2_limit: float
    ) -> float:
        """Fit all sensors. Return the chi-squared, or inf if the fit aborts or is unconverged."""
        solver, drift, chi2 = self._solver, prior.drift, math.inf
        original_mt: FloatArray = solver.scan_mt.copy()
        solver.scan_mt[:] = scan_mt
        for _ in range(_MAX_ITERATIONS):
            solution = solver.solve_step(position_mm, drift, prior, self._all_included)
            if solution.chi2 > _ABORT_CHI2_FACTOR * chi2_limit:
                break
            if solution.converged:
                chi2 = solution.chi2 + self._compute_clipping_chi2(solution)
                break
            position_mm, drift = solution.position_mm, solution.drift
        solver.scan_mt[:] = original_mt
        return chi2

    def _compute_clipping_chi2(self, solution: LmmseSolution) -> float:
        """Penalise clipped readings that are not predicted to clip, or clip at unequal levels."""
        solver = self._solver
        saturated = solver.find_saturated(solution)
        outlier_scores = solution.scores[~(solution.unclipped | saturated)]
        clipped_mt = np.minimum(np.abs(solution.expected_mt), solver.headroom_mt)
        all_drops = (clipped_mt - np.abs(solution.measured_mt)) / solver.headroom_mt
        drops = all_drops[saturated > solution.unclipped]
        spread = float(np.ptp(drops)) / _SATURATION_SPREAD if len(drops) else 0.0
        return float(outlier_scores.dot(outlier_scores)) + spread**2
