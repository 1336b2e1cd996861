"""Fits a field map to a sweep."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import median_filter

from models.arrays import BoolArray, FloatArray
from models.errors import DataError
from models.position.field_map import FieldMap
from models.position.layout import MIN_SEPARATION, find_nearest_aliases
from models.position.training.geometry_fit import fit_geometry
from models.position.training.smoothing import fit_smooth_curves
from models.position.training.sweep_statistics import (
    SweepStatistics,
    estimate_quantization_mt,
    reject_coverage_gap,
)

RATED_STRENGTH, RATED_GAP_MM, RATED_STRAY_MT, RATED_SUPPLY = 0.05, 0.2, 2.0, 0.025
_NOISE_FLOOR_MT = 0.04
_CELLS_PER_HEIGHT = 32
_MAX_CELLS = 2000
_MARGIN_CELLS = 12


def fit_field_map(statistics: SweepStatistics, noise_mt: FloatArray | None) -> FieldMap:
    """`noise_mt` is each sensor's single-scan noise, if measured separately from the sweep."""
    positions_mm, unit_mt = statistics.positions_mm, statistics.unit_mt
    geometry, response_sigmas = fit_geometry(statistics)
    stroke_mm = float(np.ptp(positions_mm))
    scale_mm = float(np.clip(geometry.mean_height_mm, stroke_mm / 200, stroke_mm))
    reject_coverage_gap(positions_mm, max(scale_mm / 2, 0.5))

    samples_mm = np.linspace(positions_mm[0], positions_mm[-1], int(16 * stroke_mm / scale_mm))
    physical_model = CubicSpline(samples_mm, geometry.predict_readings_mt(samples_mm))
    residual_mt = statistics.fields_mt - physical_model(positions_mm)
    curves = fit_smooth_curves(positions_mm, residual_mt, statistics.valid, scale_mm / 2)
    fitted_residual_mt = curves.evaluate_curves(positions_mm)
    scatter_mt = (residual_mt - fitted_residual_mt) / np.sqrt(curves.residual_dof_fraction)
    sensor_noise_mt, pickup_mt = _estimate_noise_components(
        scatter_mt, statistics.valid, geometry.gains, physical_model(positions_mm, 1)
    )
    if noise_mt is not None:
        sensor_noise_mt = np.sqrt(np.maximum(noise_mt**2 - pickup_mt**2, sensor_noise_mt**2))

    cell_mm = max(min(scale_mm / _CELLS_PER_HEIGHT, curves.width_mm / 6), stroke_mm / _MAX_CELLS)
    cells = np.arange(-_MARGIN_CELLS, stroke_mm / cell_mm + _MARGIN_CELLS + 1)
    grid_mm = positions_mm[0] + cell_mm * cells
    fitted_mt = physical_model(positions_mm) + fitted_residual_mt
    correction_mt = _compute_saturation_correction(statistics, fitted_mt, grid_mm)
    grid_fit_mt = geometry.predict_readings_mt(grid_mm) + curves.evaluate_curves(grid_mm)
    rated_drift = np.array([RATED_STRENGTH, RATED_GAP_MM, RATED_STRAY_MT * unit_mt, RATED_SUPPLY])
    gap_slope, gap_curvature = geometry.compute_gap_derivatives(grid_mm)
    step_mm = float(np.median(np.diff(np.unique(positions_mm))))
    field_map = FieldMap(
        used_channels=statistics.used_channels,
        unused_readings_mt=statistics.unused_readings_mt,
        start_mm=float(grid_mm[0]),
        cell_mm=cell_mm,
        field_mt=grid_fit_mt + correction_mt,
        field_error_mt=curves.evaluate_error(grid_mm) + np.abs(correction_mt),
        gap_slope_mt_per_mm=gap_slope,
        gap_curvature_mt_per_mm2=gap_curvature,
        gains=geometry.gains,
        offsets_mt=geometry.offsets_mt,
        saturation_mt=statistics.saturation_mt,
        noise_mt=sensor_noise_mt,
        noise_floor_mt=_NOISE_FLOOR_MT * unit_mt,
        pickup_mt=pickup_mt,
        dithered=sensor_noise_mt > 2 * estimate_quantization_mt(statistics.fields_mt),
        response_sigmas=response_sigmas,
        rated_drift=rated_drift,
        range_margin_mm=float(np.clip(step_mm, 0.01, 0.05)),
    )
    _reject_ambiguous_layout(field_map, positions_mm[0], positions_mm[-1])
    return field_map


def _compute_saturation_correction(
    statistics: SweepStatistics, fitted_mt: FloatArray, grid_mm: FloatArray
) -> FloatArray:
    """Return the correction on `grid_mm` where the sweep is saturated and `fitted_mt` is not.

    The fit uses only unclipped readings, so it can be wrong for a sensor that has few of them.
    """
    fields_mt, saturation_mt = statistics.fields_mt, statistics.saturation_mt
    clipped = np.abs(fields_mt[:, None] - saturation_mt).min(axis=1) < statistics.unit_mt
    deficit_mt = (fields_mt - fitted_mt.clip(*saturation_mt)) * (clipped > statistics.valid)
    deficit_mt -= deficit_mt.clip(-statistics.unit_mt, statistics.unit_mt)
    # The median filter rejects isolated spikes to the saturation level.
    deficit_mt = median_filter(deficit_mt, size=(5, 1), mode="nearest")
    return np.column_stack(
        [np.interp(grid_mm, statistics.positions_mm, deficit) for deficit in deficit_mt.T]
    )


def _estimate_noise_components(
    scatter_mt: FloatArray, valid: BoolArray, gains: FloatArray, slopes: FloatArray
) -> tuple[FloatArray, float]:
    """Return each sensor's independent noise and the common-mode pickup, both rms.

    Pickup and reference position error affect all sensors of a row, so they are fitted per row.
    """
    total_noise_mt = np.sqrt(np.sum(scatter_mt**2 * valid, axis=0) / valid.sum(axis=0))
    sensor_noise_mt = total_noise_mt = np.maximum(total_noise_mt, 1e-6)
    if len(gains) < 5:
        return total_noise_mt, 0.0
    basis = np.stack(np.broadcast_arrays(gains, slopes), axis=-1)
    prior_variances = np.array([np.median(total_noise_mt) ** 2, 0.005**2])
    # Expectation-maximisation, with the faster update that divides by the degrees of freedom.
    for _ in range(12):
        weighted = basis * (valid / sensor_noise_mt**2)[..., None]
        covariances = np.linalg.inv(weighted.mT @ basis + np.diag(1 / prior_variances))
        common = (covariances @ (weighted.mT @ scatter_mt[..., None]))[..., 0]
        remainder_mt = (scatter_mt - (basis @ common[..., None])[..., 0]) * valid
        leverage = np.sum((weighted @ covariances) * basis, axis=-1)
        residual_dof = np.sum(valid - leverage, axis=0)
        sensor_noise_mt = np.sqrt(np.sum(remainder_mt**2, axis=0) / residual_dof)
        sensor_noise_mt = np.maximum(sensor_noise_mt, 0.02 * total_noise_mt)
        observability = 1 - np.diagonal(covariances, axis1=1, axis2=2) / prior_variances
        common_dof = np.maximum(observability.sum(axis=0), 1e-9)
        prior_variances = np.maximum(np.sum(common**2, axis=0) / common_dof, 1e-12)
    return sensor_noise_mt, float(np.sqrt(prior_variances[0]))


def _reject_ambiguous_layout(field_map: FieldMap, min_mm: float, max_mm: float) -> None:
    grid_mm = field_map.positions_mm
    in_range = (grid_mm >= min_mm) & (grid_mm <= max_mm)
    readings = np.clip(field_map.field_mt, *field_map.saturation_mt) / field_map.effective_noise_mt
    separations, aliases_mm = find_nearest_aliases(grid_mm[in_range], readings[in_range])
    worst_index = separations.argmin()
    if separations[worst_index] < MIN_SEPARATION:
        raise DataError(
            f"the layout is ambiguous: the readings at {grid_mm[in_range][worst_index]:.2f} mm and "
            f"{aliases_mm[worst_index]:.2f} mm are equal within the noise. Add sensors, move them "
            "or shorten the stroke (see `hallservo design`). If the layout is correct, check that "
            "each row's position matches its readings."
        )
