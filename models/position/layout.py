"""Estimator-independent limits of a sensor layout: the Cramér-Rao bound and aliasing."""

import numpy as np

from models.arrays import FloatArray

MIN_SEPARATION = 6.0
"""The minimum distance between the readings of distinguishable positions, in noise sigmas."""
_MIN_ALIAS_DISTANCE_MM = 0.5


def compute_cramer_rao_mm(
    slopes: FloatArray, nuisances: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the lower bound on an unbiased position's standard deviation, for each row.

    `slopes` and each of the `nuisances` are derivatives of the readings, of shape (rows, sensors).
    `weights` is the reciprocal of each reading's noise, or zero where the reading is saturated.
    """
    sensitivity = (slopes * weights)[..., None]
    if len(nuisances):
        nuisance_basis = np.moveaxis(nuisances * weights, 0, -1)
        sensitivity = sensitivity - nuisance_basis @ (np.linalg.pinv(nuisance_basis) @ sensitivity)
    return np.asarray(1 / np.maximum(np.linalg.norm(sensitivity[..., 0], axis=1), 1e-9))


def find_nearest_aliases(
    positions_mm: FloatArray, readings: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """For each position, return the distance in readings to its nearest alias, and its position.

    `readings` are in noise sigmas, and are interpolated linearly between `positions_mm`.
    """
    starts, steps = readings[:-1], np.diff(readings, axis=0)
    lengths2 = np.maximum(np.sum(steps**2, axis=1), 1e-12)
    projections = readings @ steps.T - np.sum(starts * steps, axis=1)
    fractions = np.clip(projections / lengths2, 0, 1)
    to_starts2 = np.sum(readings**2, axis=1)[:, None] - 2 * readings @ starts.T
    distances2 = (
        to_starts2
        + np.sum(starts**2, axis=1)
        - 2 * fractions * projections
        + fractions**2 * lengths2
    )
    candidates_mm = positions_mm[:-1] + fractions * np.diff(positions_mm)
    min_distance_mm = min(_MIN_ALIAS_DISTANCE_MM, float(np.ptp(positions_mm)) / 3)
    distances2[np.abs(candidates_mm - positions_mm[:, None]) < min_distance_mm] = np.inf
    nearest = np.arange(len(positions_mm)), distances2.argmin(axis=1)
    return np.sqrt(np.maximum(distances2[nearest], 0)), candidates_mm[nearest]
