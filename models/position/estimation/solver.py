"""The LMMSE correction of a position and a drift estimate, from one scan and the field map.

This runs in every tick, where the overhead of a NumPy call exceeds its arithmetic. All terms that
are linear in the map therefore come from two matrix products: one interpolates the map, and one
(the mixing matrix) applies the drift.
"""

from typing import NamedTuple

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray
from models.fusion import compute_posterior_covariance
from models.position.field_map import ZERO_VOLTS_MT, FieldMap

DriftVector = tuple[float, float, float, float]
"""The changes of magnet strength (relative), gap (mm), stray field (mT) and supply (relative)."""
ZERO_DRIFT: DriftVector = (0.0, 0.0, 0.0, 0.0)
STATE_COUNT = 6
"""The position, the four drift components, and the skew error."""
DIFFUSE_SIGMA_FRACTION = 0.5
"""The diffuse prior's standard deviation, as a fraction of the rated drift."""
SATURATION_TOLERANCE = 0.1
"""The shift of a saturation level with the supply, as a fraction of half the sensor's range."""

# Input rows of the mixing matrix. The first nine are interpolated, and the last is the scan.
# _GAP2 is the second derivative with respect to the gap; _X marks a derivative by position.
(_FIELD, _MAGNET, _GAP, _GAP2, _FIELD_X, _MAGNET_X, _GAP_X, _SKEW_SLOPE, _MAP_VARIANCE) = range(9)
(_GAIN, _ONE, _MIDSCALE, _HEADROOM, _NOISE, _RESPONSE_VARIANCE) = range(9, 15)
_SCAN = _RESPONSE_VARIANCE + 3
# Output rows of the mixing matrix. They follow the STATE_COUNT rows of the Jacobian.
(_INNOVATION, _VARIANCE, _EXPECTED, _MEASURED, _LIMIT) = range(STATE_COUNT, STATE_COUNT + 5)
_DRIFT_ROWS = (_FIELD, _MAGNET, _GAP, _GAP2, _GAIN, _ONE)


Linearization = tuple[
    float,  # x0_mm, the position of the linearisation
    FloatArray,  # jacobian
    FloatArray,  # innovation
    FloatArray,  # weights
    FloatArray,  # variance
    FloatArray,  # active
    BoolArray,  # unclipped
    FloatArray,  # expected_mt
    FloatArray,  # measured_mt
]
"""A plain tuple, which is faster to construct than a NamedTuple."""


class Prior(NamedTuple):
    """The mean of the drift and the covariance of all states, before a scan."""

    drift: DriftVector
    covariance: FloatArray


class LmmseSolution(NamedTuple):
    position_mm: float
    drift: DriftVector
    covariance: FloatArray
    converged: bool
    """The step was small enough for the linearisation to hold."""
    chi2: float
    scores: FloatArray
    """Each sensor's leave-one-out residual, in standard deviations."""
    active: FloatArray
    """1 for each sensor that is included and unclipped, otherwise 0."""
    unclipped: BoolArray
    expected_mt: FloatArray
    """The unclipped prediction before the step, relative to midscale."""
    measured_mt: FloatArray
    """The scan, relative to midscale."""


class LmmseSolver:
    """Holds the current scan and work buffers. No state persists between scans."""

    def __init__(self, field_map: FieldMap, channel_count: int) -> None:
        sensor_count = len(field_map.used_channels)
        self._field_map = field_map
        self._last_cell_index = len(field_map.field_mt) - 2
        sample_offsets = field_map.used_channels.astype(np.float64) - (channel_count - 1) / 2
        self._cells = list(_build_taylor_table(field_map, sample_offsets))
        self.midscale_mt = field_map.saturation_mt.mean(axis=0)
        self.headroom_mt = field_map.saturation_mt[1] - self.midscale_mt
        noise_mt = field_map.effective_noise_mt
        self._rows = np.zeros((_SCAN + 1, sensor_count))
        self._rows[_GAIN:_SCAN] = [
            field_map.gains,
            np.ones(sensor_count),
            self.midscale_mt,
            self.headroom_mt - np.minimum(5 * noise_mt, 0.02 * self.headroom_mt),
            noise_mt**2,
            *field_map.response_sigmas**2,
        ]
        self.scan_mt = self._rows[_SCAN]
        self._interpolated = self._rows[:_GAIN].reshape(-1)
        self._mixing_matrix, self._variable_indices = _build_mixing_matrix()
        self._ones, self._halves = np.ones(STATE_COUNT), np.full(sensor_count, 0.5)
        self._convergence_limits = (
            field_map.cell_mm / 3,
            *(field_map.rated_drift[:2] / 5).tolist(),
        )
        self.skew_mm, self.noise_scale, self.saturation_margin_mt = 0.0, 1.0, 0.0

    def find_saturated(self, solution: LmmseSolution) -> BoolArray:
        """Return the mask of sensors that are both measured and predicted near saturation."""
        expected, measured = solution.expected_mt, solution.measured_mt
        threshold_mt = (1 - SATURATION_TOLERANCE) * self.headroom_mt
        high = np.minimum(expected, measured) > threshold_mt
        low = np.maximum(expected, measured) < -threshold_mt
        return np.asarray(high | low)

    def linearize_model(
        self, position_mm: float, drift: DriftVector, origin: DriftVector, included: FloatArray
    ) -> Linearization:
        """Linearise at `position_mm` and `drift`. The innovation is relative to drift `origin`."""
        start_mm, cell_mm, skew = self._field_map.start_mm, self._field_map.cell_mm, self.skew_mm
        cell_index = min(max(round((position_mm - start_mm) / cell_mm), 1), self._last_cell_index)
        offset_mm = min(max(position_mm - start_mm - cell_index * cell_mm, -cell_mm), cell_mm)
        powers = np.array(
            (1.0, offset_mm, offset_mm * offset_mm, skew, offset_mm * skew, skew * skew)
        )
        powers.dot(self._cells[cell_index], out=self._interpolated)

        # The gap state is the gap change times the magnet strength, which keeps the model linear.
        strength, gap, stray, supply = drift
        strength0, gap0, stray0, supply0 = origin
        gap_mm = gap / max(1 + strength, 0.5)
        # The order matches `variable_entries` in _build_mixing_matrix.
        # fmt: off
        self._mixing_matrix.put(self._variable_indices, (
            1 + supply, strength, gap, gap_mm,
            -1 - supply0, -strength0, -gap0, gap_mm * (gap / 2 - gap0), -stray0,
            supply0 * ZERO_VOLTS_MT,
            1 + supply, strength, gap, gap_mm * gap / 2, stray, -supply * ZERO_VOLTS_MT,
            self.noise_scale, strength * strength, gap * gap, stray * stray,
            -self.saturation_margin_mt,
        ))
        # fmt: on
        rows = self._mixing_matrix.dot(self._rows)
        jacobian, innovation, variance = rows[:STATE_COUNT], rows[_INNOVATION], rows[_VARIANCE]
        expected, measured = rows[_EXPECTED], rows[_MEASURED]
        unclipped = np.maximum(np.abs(expected), np.abs(measured)) < rows[_LIMIT]
        active = included * unclipped
        weights = active / variance
        x0_mm = start_mm + cell_index * cell_mm + offset_mm
        return x0_mm, jacobian, innovation, weights, variance, active, unclipped, expected, measured

    def solve_step(
        self, position_mm: float, drift: DriftVector, prior: Prior, included: FloatArray
    ) -> LmmseSolution:
        """Take one Gauss-Newton step from `position_mm` and `drift`, with the included sensors."""
        x0_mm, jacobian, innovation, weights, variance, active, unclipped, expected, measured = (
            self.linearize_model(position_mm, drift, prior.drift, included)
        )
        information = (jacobian * weights).dot(jacobian.T)
        covariance = compute_posterior_covariance(prior.covariance, information)
        cross_covariance = covariance.dot(jacobian)
        weighted = weights * innovation
        step = cross_covariance.dot(weighted)
        residuals = innovation - step.dot(jacobian)
        # Subtract the fit's variance for an active sensor, and add it for an inactive one.
        fit_variance = self._ones.dot(cross_covariance * jacobian)
        residual_variance = variance + np.copysign(fit_variance, self._halves - active)
        scores = residuals / np.sqrt(np.abs(residual_variance))

        step_mm, d_strength, d_gap, d_stray, d_supply, _ = step.tolist()
        strength0, gap0, stray0, supply0 = prior.drift
        new_drift = (strength0 + d_strength, gap0 + d_gap, stray0 + d_stray, supply0 + d_supply)
        tolerance_mm, strength_tolerance, gap_tolerance = self._convergence_limits
        converged = (
            abs(step_mm) < tolerance_mm
            and abs(new_drift[0] - drift[0]) < strength_tolerance
            and abs(new_drift[1] - drift[1]) < gap_tolerance
        )
        return LmmseSolution(
            x0_mm + step_mm,
            new_drift,
            covariance,
            converged,
            float(weighted.dot(residuals)),
            scores,
            active,
            unclipped,
            expected,
            measured,
        )


def _build_taylor_table(field_map: FieldMap, sample_offsets: FloatArray) -> FloatArray:
    """For each cell, return the rows' quadratic coefficients in the position offset and skew."""
    cell_mm = field_map.cell_mm
    magnet_mt = field_map.field_mt - field_map.offsets_mt
    gap_terms = [field_map.gap_slope_mt_per_mm, field_map.gap_curvature_mt_per_mm2]
    curves = np.stack([field_map.field_mt, magnet_mt, *gap_terms], axis=1)
    slopes = np.gradient(curves, cell_mm, axis=0)
    curvatures = np.zeros_like(curves)
    curvatures[1:-1] = np.diff(curves, 2, axis=0) / cell_mm**2
    # Correct the central difference for the third derivative, which the quadratic omits.
    slopes -= np.gradient(curvatures, cell_mm, axis=0) * cell_mm**2 / 7

    def build_rows(
        curve_terms: FloatArray, slope_terms: FloatArray, variance: FloatArray
    ) -> FloatArray:
        extra = [slope_terms[:, :1] * sample_offsets, variance[:, None]]
        return np.concatenate([curve_terms, slope_terms[:, :3], *extra], axis=1)

    zeros = np.zeros_like(magnet_mt)
    first = build_rows(slopes, curvatures, zeros)
    second = build_rows(curvatures / 2, 0 * curvatures, zeros)
    terms = [build_rows(curves, slopes, field_map.field_error_mt**2), first, second]
    terms += [first * sample_offsets, 2 * second * sample_offsets, second * sample_offsets**2]
    return np.stack(terms, axis=1).reshape(len(curves), len(terms), -1)


def _build_mixing_matrix() -> tuple[FloatArray, IntArray]:
    """Return the matrix with its constant entries, and the flat indices of its variable ones."""
    matrix = np.zeros((_LIMIT + 1, _SCAN + 1))
    for row, column in enumerate((_MAGNET, _GAP, _GAIN, _FIELD, _SKEW_SLOPE), 1):
        matrix[row, column] = 1
    matrix[4, _ONE] = -ZERO_VOLTS_MT
    matrix[[_INNOVATION, _MEASURED], _SCAN] = 1
    matrix[_VARIANCE, _MAP_VARIANCE] = 1
    matrix[_LIMIT, _HEADROOM] = 1
    matrix[[_EXPECTED, _MEASURED], _MIDSCALE] = -1
    variable_entries = [
        *((0, column) for column in (_FIELD_X, _MAGNET_X, _GAP_X)),
        (2, _GAP2),
        *((row, column) for row in (_INNOVATION, _EXPECTED) for column in _DRIFT_ROWS),
        *((_VARIANCE, column) for column in range(_NOISE, _SCAN)),
        (_LIMIT, _ONE),
    ]
    return matrix, np.array([row * matrix.shape[1] + column for row, column in variable_entries])
