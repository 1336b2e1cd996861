"""A coarse search of all field map cells, which needs no initial position or drift estimate."""

import numpy as np
from numpy.typing import NDArray

from models.arrays import BoolArray, FloatArray
from models.position.estimation.solver import DIFFUSE_SIGMA_FRACTION
from models.position.field_map import FieldMap

_OUTLIER_SIGMAS = 5.0
_MAX_SWAP_EVALUATIONS = 12_000
"""Limits the product of cells and sensor pairs that `find_best_swap` evaluates."""


class GridSearch:
    def __init__(self, field_map: FieldMap) -> None:
        self._positions_mm: list[float] = field_map.positions_mm.tolist()
        drift_variances = (DIFFUSE_SIGMA_FRACTION * field_map.rated_drift) ** 2
        variance = np.tensordot(drift_variances, field_map.compute_drift_responses() ** 2, 1)
        variance += field_map.effective_noise_mt**2
        variance += (field_map.slope_mt_per_mm * field_map.cell_mm) ** 2
        self._weights = (1 / np.sqrt(variance)).astype(np.float32)
        clipped_mt = np.clip(field_map.field_mt, *field_map.saturation_mt)
        self._table = (clipped_mt * self._weights).astype(np.float32)
        self._ones = np.ones(len(field_map.used_channels), np.float32)

    def find_nearest_cell(
        self, scan_mt: FloatArray, included: FloatArray
    ) -> tuple[float, BoolArray]:
        """Return the position of the best-fitting cell, and the mask of outliers at that cell."""
        residuals = _compute_residuals(self._weights, self._table, scan_mt)
        cell_index = int(residuals.dot(included.astype(np.float32)).argmin())
        return self._positions_mm[cell_index], residuals[cell_index] >= _OUTLIER_SIGMAS

    def find_best_scan(self, scans_mt: FloatArray) -> tuple[int, float]:
        """Return the index of the scan that best fits any cell, and that cell's position."""
        costs = _compute_residuals(self._weights, self._table, scans_mt[:, None]).dot(self._ones)
        scan_index, cell_index = divmod(int(costs.argmin()), costs.shape[1])
        return scan_index, self._positions_mm[cell_index]

    def find_best_swap(self, scan_mt: FloatArray) -> tuple[int, int]:
        """Return the indices of the two readings whose exchange gives the best fit to any cell."""
        costs = _compute_residuals(self._weights, self._table, scan_mt).dot(self._ones)
        sensor_count = len(scan_mt)
        cells = costs.argsort()[: _MAX_SWAP_EVALUATIONS // sensor_count**2]
        # Shape: (cells, readings, sensors).
        cross_residuals = _compute_residuals(
            self._weights[cells, None], self._table[cells, None], scan_mt[:, None]
        )
        cross_residuals -= cross_residuals.diagonal(0, 1, 2)[:, None].copy()
        swap_costs = cross_residuals + cross_residuals.mT + costs[cells, None, None]
        return divmod(int(swap_costs.argmin()) % sensor_count**2, sensor_count)


def _compute_residuals(
    weights: NDArray[np.float32], table: NDArray[np.float32], scan_mt: FloatArray
) -> NDArray[np.float32]:
    """Return absolute normalised residuals, capped so that one outlier cannot dominate the sum."""
    residuals: NDArray[np.float32] = weights * scan_mt.astype(np.float32) - table
    return np.minimum(np.abs(residuals, out=residuals), _OUTLIER_SIGMAS, out=residuals)
