"""Isolates the cause of a poor fit: the initial position, a failed sensor or a drift jump."""

import math
from typing import NamedTuple

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.position.estimation.grid_search import GridSearch
from models.position.estimation.solver import LmmseSolution, LmmseSolver, Prior

_SUSPECT_SIGMAS = 4.5
"""A reading above this score is omitted if redundancy allows, without marking its sensor failed."""
_GROSS_ERROR_SIGMAS = 15.0
"""An inaccurate initial position cannot give a healthy reading a score this high."""
# The chi-squared penalty of each hypothesis. One sensor failure is more probable than a drift jump,
# which is more probable than a second failure.
_SENSOR_COST, _JUMP_COST, _NEXT_SENSOR_COST = 14.0, 24.0, 40.0
RELAXED_FIT_COST = 45.0
_TRACKING_ITERATIONS, _DIFFUSE_ITERATIONS, _RELAXED_ITERATIONS = 5, 8, 3


class Hypothesis(NamedTuple):
    solution: LmmseSolution
    cost: float
    fault_count: int
    """The number of sensors that the hypothesis assumes to be faulty."""
    jumped: bool = False
    """The hypothesis discards the tracked drift."""


class FaultIsolator:
    def __init__(
        self,
        solver: LmmseSolver,
        search: GridSearch,
        max_failed_count: int,
        sensor_count: int,
        max_sigma_mm: float,
    ) -> None:
        self._solver, self._search = solver, search
        # One more than max_failed_count, so that a small array can identify a swapped pair too.
        self._max_excluded_count = max_failed_count + 1 if max_failed_count else 0
        self.chi2_threshold = sensor_count + 3.5 * math.sqrt(2 * sensor_count)
        self._max_variance_mm2 = max_sigma_mm**2

    def is_consistent(self, solution: LmmseSolution) -> bool:
        if not solution.converged or not solution.chi2 < self.chi2_threshold:
            return False
        # Chi-squared bounds every squared score, which usually avoids the array operations.
        return solution.chi2 < _SUSPECT_SIGMAS**2 or bool(
            np.abs(solution.scores * solution.active).max() < _SUSPECT_SIGMAS
        )

    def isolate_fault(
        self,
        initial_solution: LmmseSolution,
        tracking_prior: Prior,
        diffuse_prior: Prior,
        included: FloatArray,
        fault_sigmas: float,
    ) -> Hypothesis | None:
        """Return the hypothesis with the lowest cost, or None if none fits."""
        if not initial_solution.converged and initial_solution.chi2 < 100 * self.chi2_threshold:
            refined = self._solver.solve_step(
                initial_solution.position_mm, initial_solution.drift, tracking_prior, included
            )
            if self.is_consistent(refined):
                return Hypothesis(refined, refined.chi2, 0)
        start_mm, outliers = self._search.find_nearest_cell(self._solver.scan_mt, included)
        failed, outliers = included == 0, outliers & bool(self._max_excluded_count)
        tracking = self._exclude_outliers(
            start_mm, tracking_prior, failed | outliers, failed, fault_sigmas, _TRACKING_ITERATIONS
        )
        if (
            tracking
            and tracking.fault_count <= 1
            and tracking.cost < self.chi2_threshold + _SENSOR_COST * tracking.fault_count
        ):
            return tracking
        # A wrong drift estimate can exclude a healthy sensor, so retest if two or more have failed.
        excluded = outliers if np.count_nonzero(failed) > 1 else outliers | failed
        diffuse = self._exclude_outliers(
            start_mm, diffuse_prior, excluded, failed, fault_sigmas, _DIFFUSE_ITERATIONS
        )
        if diffuse and (tracking is None or diffuse.cost + _JUMP_COST < tracking.cost):
            cost = diffuse.cost + _JUMP_COST
            return Hypothesis(diffuse.solution, cost, diffuse.fault_count, jumped=True)
        return tracking

    def fit_relaxed(self, diffuse_prior: Prior, included: FloatArray) -> Hypothesis | None:
        """Test the hypothesis of a small bias on every sensor, such as the motor's field causes.

        The caller must first raise the solver's `noise_scale`.
        """
        position_mm, outliers = self._search.find_nearest_cell(self._solver.scan_mt, included)
        drift, healthy = diffuse_prior.drift, np.where(outliers, included, 1.0).astype(np.float64)
        for _ in range(_RELAXED_ITERATIONS):
            solution = self._solver.solve_step(position_mm, drift, diffuse_prior, healthy)
            if self.is_consistent(solution):
                return Hypothesis(solution, solution.chi2 + RELAXED_FIT_COST, 0, jumped=True)
            position_mm, drift = solution.position_mm, solution.drift
        return None

    def _exclude_outliers(
        self,
        position_mm: float,
        prior: Prior,
        excluded: BoolArray,
        failed: BoolArray,
        fault_sigmas: float,
        max_iterations: int,
    ) -> Hypothesis | None:
        """Exclude the sensors with the highest scores until the others are consistent."""
        drift, excluded_count = prior.drift, int(np.count_nonzero(excluded > failed))
        fallback: Hypothesis | None = None
        for _ in range(max_iterations):
            if excluded_count > self._max_excluded_count:
                break
            included = np.where(excluded, 0.0, 1.0)
            solution = self._solver.solve_step(position_mm, drift, prior, included)
            scores2 = np.square(solution.scores * solution.active)
            max_score2 = float(scores2.max())
            if not solution.converged and max_score2 < max(_GROSS_ERROR_SIGMAS, fault_sigmas) ** 2:
                position_mm, drift = solution.position_mm, solution.drift
                continue
            if fallback and solution.covariance.item(0) > self._max_variance_mm2:
                break
            if max_score2 < fault_sigmas**2:
                hypothesis = _score_hypothesis(
                    solution,
                    excluded > self._solver.find_saturated(solution),
                    max_score2,
                    excluded_count + int(np.count_nonzero(failed)),
                )
                if fallback or max_score2 < _SUSPECT_SIGMAS**2:
                    return hypothesis
                fallback = hypothesis
            # Sensors with similar scores cannot be distinguished: exclude all, and count one fault.
            suspects = scores2 > max(0.98 * max_score2 - _SENSOR_COST, 0.6 * max_score2)
            excluded = excluded | suspects
            excluded_count += not np.any(suspects & failed)
        return fallback


def _score_hypothesis(
    solution: LmmseSolution, excluded: BoolArray, max_score2: float, fault_count: int
) -> Hypothesis:
    """Compute the cost. `fault_count` counts sensors excluded for one ambiguous fault as one."""
    residuals2 = sorted(np.square(solution.scores[excluded]).tolist(), reverse=True)[:fault_count]
    # Cap the cost of an outlier below the exclusion threshold too, or a drift jump would cost less.
    residuals2 = [residual2 for residual2 in (*residuals2, max_score2) if residual2 > _SENSOR_COST]
    penalties = [_SENSOR_COST] + [_NEXT_SENSOR_COST] * len(residuals2)
    inlier_chi2 = solution.chi2 - max_score2 * (max_score2 > _SENSOR_COST)
    cost = inlier_chi2 + sum(map(min, residuals2, penalties))
    return Hypothesis(solution, cost, len(residuals2))
