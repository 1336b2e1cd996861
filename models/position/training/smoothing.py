"""Radial basis function smoothing, with width and ridge chosen by marginal likelihood."""

from dataclasses import dataclass

import numpy as np

from models.arrays import BoolArray, FloatArray

_MAX_BASIS_COUNT = 260
_RIDGE_FACTORS = np.logspace(-7, 5, 37)


@dataclass(frozen=True, slots=True)
class RbfCurves:
    """For each sensor, a sum of Gaussian basis functions with a Gaussian prior on their weights."""

    centres_mm: FloatArray
    weights: FloatArray
    covariance_roots: FloatArray
    """For each sensor, a square root of the posterior covariance of its weights."""
    residual_dof_fraction: FloatArray
    """For each sensor, the residual degrees of freedom as a fraction of its row count."""
    log_evidence: float

    @property
    def width_mm(self) -> float:
        return float(self.centres_mm[1] - self.centres_mm[0])

    def evaluate_curves(self, positions_mm: FloatArray) -> FloatArray:
        return _evaluate_basis(positions_mm, self.centres_mm) @ self.weights

    def evaluate_error(self, positions_mm: FloatArray) -> FloatArray:
        basis = _evaluate_basis(positions_mm, self.centres_mm)
        return np.column_stack(
            [np.linalg.norm(basis @ root, axis=1) for root in self.covariance_roots]
        )


def fit_smooth_curves(
    positions_mm: FloatArray, values: FloatArray, valid: BoolArray, max_width_mm: float
) -> RbfCurves:
    """Fit each column's valid values, halving the basis width while the evidence increases."""
    best = _fit_curves(positions_mm, values, valid, max_width_mm)
    min_width_mm = max(np.ptp(positions_mm) / _MAX_BASIS_COUNT, np.diff(positions_mm).max())
    while best.width_mm / 2 > min_width_mm:
        finer = _fit_curves(positions_mm, values, valid, best.width_mm / 2)
        if finer.log_evidence < best.log_evidence + values.shape[1]:
            break
        best = finer
    return best


def _evaluate_basis(positions_mm: FloatArray, centres_mm: FloatArray) -> FloatArray:
    distances = (positions_mm[:, None] - centres_mm) / (1.2 * (centres_mm[1] - centres_mm[0]))
    # The cap prevents denormal numbers, which are slow, in products of the tails.
    return np.asarray(np.exp(-np.minimum(distances**2 / 2, 60)))


def _fit_curves(
    positions_mm: FloatArray, values: FloatArray, valid: BoolArray, width_mm: float
) -> RbfCurves:
    start_mm, end_mm = positions_mm[0] - 3 * width_mm, positions_mm[-1] + 4 * width_mm
    centres_mm = np.arange(start_mm, end_mm, width_mm)
    basis = _evaluate_basis(positions_mm, centres_mm)
    gram = basis.T @ basis
    weights, roots, dof_fractions, log_evidence = [], [], [], 0.0
    for column, mask in zip((values * valid).T, valid.T, strict=True):
        dropped, row_count = basis[~mask], mask.sum()
        eigenvalues, eigenvectors = np.linalg.eigh(gram - dropped.T @ dropped)
        eigenvalues = np.maximum(eigenvalues, 0)
        projections = column @ basis @ eigenvectors
        totals = eigenvalues + _RIDGE_FACTORS[:, None]
        residual_sums = column @ column - (projections**2 / totals).sum(axis=1)
        variances = np.maximum(residual_sums, 1e-12) / row_count
        log_determinants = np.log(totals / _RIDGE_FACTORS[:, None]).sum(axis=1)
        scores = -(row_count * np.log(variances) + log_determinants) / 2
        best = scores.argmax()
        weights.append(eigenvectors @ (projections / totals[best]))
        roots.append(eigenvectors * np.sqrt(variances[best] / totals[best]))
        dof_fractions.append(max(1 - np.sum(eigenvalues / totals[best]) / row_count, 0.1))
        log_evidence += scores[best]
    return RbfCurves(
        centres_mm, np.array(weights).T, np.array(roots), np.array(dof_fractions), log_evidence
    )
