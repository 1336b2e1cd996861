"""Detects a constant offset in one sensor.

Where few sensors are near the magnet, a constant offset is indistinguishable from drift, and the
drift filter absorbs it. It becomes observable only after the stage has moved, often as a large
residual of a healthy sensor. The detector therefore fits a few retained scans (keyframes) jointly,
with a common drift and an offset in each sensor in turn.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.arrays import FloatArray
from models.position.estimation.drift_filter import DriftFilter
from models.position.estimation.solver import ZERO_DRIFT, LmmseSolution, LmmseSolver, Prior
from models.position.field_map import FieldMap

_MIN_CHI2_REDUCTION = 16.0
"""The reduction of chi-squared that an offset must achieve to be reported."""
_ALTERNATIVE_CHI2_MARGIN = 9.0
"""An offset whose chi-squared is within this margin of the best one is a plausible alternative."""
_OFFSET_SIGMA_FACTOR = 1.5
"""The prior standard deviation of an offset, as a multiple of the rated stray field."""


class Keyframe(NamedTuple):
    position_mm: float
    skew_mm: float
    scan_mt: FloatArray


@dataclass(slots=True)
class KeyframeSet:
    """The scans at both extreme positions, and the latest, which separates old and new faults."""

    min_position: Keyframe
    max_position: Keyframe
    latest: Keyframe

    @property
    def span_mm(self) -> float:
        return self.max_position.position_mm - self.min_position.position_mm

    def add_keyframe(self, keyframe: Keyframe, step_mm: float) -> None:
        self.latest = keyframe
        if keyframe.position_mm < self.min_position.position_mm - step_mm:
            self.min_position = keyframe
        elif keyframe.position_mm > self.max_position.position_mm + step_mm:
            self.max_position = keyframe


class BiasEstimate(NamedTuple):
    sensor_index: int
    position_mm: float
    prior: Prior
    """The drift estimate after correcting for the offset."""
    ambiguity_mm: float
    """The maximum position difference to a plausible alternative offset in another sensor."""


class BiasDetector:
    def __init__(self, field_map: FieldMap, solver: LmmseSolver, drift_filter: DriftFilter) -> None:
        self._solver, self._drift_filter = solver, drift_filter
        self._all_included = np.ones(len(field_map.used_channels))
        self._offset_variance_mt2 = (_OFFSET_SIGMA_FACTOR * field_map.rated_drift.item(2)) ** 2

    def detect_bias(
        self, keyframes: KeyframeSet | None, solution: LmmseSolution
    ) -> BiasEstimate | None:
        """Return the offset that best fits `keyframes` and the solver's scan, if significant."""
        solver, drift_count = self._solver, len(ZERO_DRIFT)
        current = Keyframe(solution.position_mm, solver.skew_mm, solver.scan_mt.copy())
        previous = (
            (keyframes.min_position, keyframes.max_position, keyframes.latest) if keyframes else ()
        )
        # Keyframes may be the same object. `current` is last, which restores the solver's scan.
        scans = list({id(scan): scan for scan in (*previous, current)}.values())
        diffuse_prior = self._drift_filter.get_diffuse_prior(0.0)
        # The unknowns are the drift components and each scan's position.
        jacobian = np.zeros((drift_count + len(scans), len(scans), len(self._all_included)))
        innovations, weights = np.empty((2, *jacobian.shape[1:]))
        for index, scan in enumerate(scans):
            solver.skew_mm, solver.scan_mt[:] = scan.skew_mm, scan.scan_mt
            linearization = solver.linearize_model(
                scan.position_mm, solution.drift, ZERO_DRIFT, self._all_included
            )
            start_mm, slopes, innovations[index], weights[index] = linearization[:4]
            jacobian[:drift_count, index] = slopes[1:-1]
            jacobian[drift_count + index, index] = slopes[0]

        weighted = (jacobian * weights).reshape(len(jacobian), -1)
        prior_variances = np.append(diffuse_prior.covariance.diagonal()[1:-1], np.ones(len(scans)))
        information = weighted.dot(jacobian.reshape(weighted.shape).T)
        covariance = np.linalg.inv(information + np.diag(1 / prior_variances))
        state = covariance.dot(weighted.dot(innovations.ravel()))
        residuals = weights * (innovations - np.tensordot(state, jacobian, 1))
        # For each sensor: the fit's sensitivity to a unit offset, and the offset's precision.
        offset_projection = weighted.reshape(jacobian.shape).sum(axis=1)
        sensitivity = covariance.dot(offset_projection)
        precision = (
            weights.sum(axis=0)
            - (offset_projection * sensitivity).sum(axis=0)
            + 1 / self._offset_variance_mt2
        )
        offsets_mt = residuals.sum(axis=0) / precision
        chi2_reductions = offsets_mt**2 * precision
        sensor_index, reading_count = int(chi2_reductions.argmax()), np.count_nonzero(weights)
        best_reduction = chi2_reductions[sensor_index]
        remaining_chi2 = np.vdot(residuals, innovations) - best_reduction
        chi2_limit = reading_count + 2 * math.sqrt(2 * reading_count)
        if best_reduction < _MIN_CHI2_REDUCTION or remaining_chi2 > chi2_limit:
            return None

        states = state[:, None] - sensitivity * offsets_mt
        alternatives_mm = states[-1, chi2_reductions > best_reduction - _ALTERNATIVE_CHI2_MARGIN]
        best_sensitivity = sensitivity[:, sensor_index]
        covariance += np.outer(best_sensitivity, best_sensitivity) / precision[sensor_index]
        diffuse_prior.covariance[1:-1, 1:-1] = covariance[:drift_count, :drift_count]
        return BiasEstimate(
            sensor_index,
            start_mm + states.item(-1, sensor_index),
            Prior(tuple(states[:drift_count, sensor_index].tolist()), diffuse_prior.covariance),
            float(np.abs(alternatives_mm - states[-1, sensor_index]).max()),
        )
