"""Estimates the motor's field at each Hall sensor from force bursts."""

import numpy as np
from numpy.polynomial import polynomial
from scipy.stats import chi2

from models.arrays import FloatArray
from models.position.training.sweep_reduction import ScanSeries

_WINDOW_MM, _POLYNOMIAL_DEGREE = 0.5, 4
_SATURATION_FRACTION, _CLIP_FRACTION = 0.85, 0.985
_CURVATURE_FRACTION = 0.3
_MIN_NOISE_MT = 0.003
_SIGNIFICANCE_LEVEL = 1e-3


def estimate_sensor_noise_mt(standstill_mt: FloatArray) -> FloatArray:
    """Return each channel's rms noise, excluding correlated noise such as pickup."""
    scan_count, sensor_count = standstill_mt.shape
    precision = np.linalg.inv(np.cov(standstill_mt.T) + 1e-12 * np.eye(sensor_count))
    return np.asarray(np.sqrt(scan_count / max(scan_count - sensor_count, 1) / np.diag(precision)))


def estimate_motor_coupling(
    sweep: ScanSeries, bursts: list[ScanSeries], noise_mt: FloatArray
) -> FloatArray:
    """Return the motor's field at each sensor in mT/N, or zeros if it is not significant.

    A force burst also moves the magnet, and the encoder does not measure that motion exactly. Each
    scan's position and speed are therefore nuisance parameters, and are projected out. The
    observable subspace differs at each burst's position, and together they span all sensors.
    """
    parts = [_build_normal_equations(sweep, burst, noise_mt) for burst in bursts]
    information, information_vector = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
    coupling = np.linalg.lstsq(information, information_vector, rcond=1e-3)[0]
    if coupling @ information_vector < chi2.isf(_SIGNIFICANCE_LEVEL, len(noise_mt)):
        return np.zeros_like(noise_mt)
    # The smoothness prior interpolates a sensor that is saturated in nearly every burst.
    size_squared = coupling @ information_vector / np.trace(information)
    second_difference = np.diff(np.eye(len(noise_mt)), 2, axis=0)
    smoothness = second_difference.T @ second_difference / (_CURVATURE_FRACTION**2 * size_squared)
    return np.asarray(np.linalg.lstsq(information + smoothness, information_vector, rcond=1e-6)[0])


def _build_normal_equations(
    sweep: ScanSeries, burst: ScanSeries, noise_mt: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return one burst's information matrix and information vector for the coupling."""
    sensor_count, centre_mm = len(noise_mt), burst.positions_mm.mean()
    window_mm = min(_WINDOW_MM, np.ptp(sweep.positions_mm) / 9)
    in_window = np.abs(sweep.positions_mm - centre_mm) < window_mm
    powers = polynomial.polyvander(sweep.positions_mm[in_window] - centre_mm, _POLYNOMIAL_DEGREE)
    curves = np.linalg.lstsq(powers, sweep.fields_mt[in_window])[0]
    # A saturated sensor does not measure the motor's field, and a polynomial cannot fit its curve.
    local_peaks_mt = np.abs(sweep.fields_mt[in_window]).max(axis=0)
    peaks_mt = np.abs(sweep.fields_mt).max(axis=0)
    reaches_saturation = peaks_mt > _SATURATION_FRACTION * peaks_mt.max()
    clipped = reaches_saturation & (local_peaks_mt > _CLIP_FRACTION * peaks_mt)
    usable = ~clipped & (noise_mt > _MIN_NOISE_MT)
    weights = usable / np.maximum(noise_mt, _MIN_NOISE_MT) ** 2
    # A position error shifts all channels equally; a speed error shifts them by sampling order.
    motion_basis = curves[1] * np.array([np.ones(sensor_count), np.linspace(-1, 1, sensor_count)])
    weighted_basis = motion_basis * weights
    motion_covariance = np.linalg.pinv(weighted_basis @ motion_basis.T, rcond=1e-9)
    motion_projection = motion_covariance @ weighted_basis
    offsets_mm = burst.positions_mm - centre_mm
    for _ in range(3):
        residual_mt = burst.fields_mt - polynomial.polyval(offsets_mm, curves).T
        offsets_mm = np.clip(offsets_mm + residual_mt @ motion_projection[0], -window_mm, window_mm)
    residual_weights = np.diag(weights) - weighted_basis.T @ motion_projection
    forces_n = burst.forces_n - burst.forces_n.mean()
    # Reduce the weight of a burst with large motion, where errors in `curves` resemble coupling.
    force_moments = forces_n @ polynomial.polyvander(offsets_mm, _POLYNOMIAL_DEGREE)
    energy_n2 = forces_n @ forces_n
    curve_error_n2 = force_moments @ np.linalg.pinv(powers.T @ powers) @ force_moments
    weight = energy_n2 / (energy_n2 + curve_error_n2 + 1e-12)
    information = weight * energy_n2 * residual_weights
    information_vector = weight * residual_weights @ (forces_n @ residual_mt)
    return information, information_vector
