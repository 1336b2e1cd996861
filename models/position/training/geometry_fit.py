"""Fits the geometry of the magnet and the sensor array to a sweep.

A sweep at one gap does not show how the readings depend on the gap, so a physical model predicts
that. The model supplies only the drift responses: the sweep determines the field at each position.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from models.arrays import FloatArray
from models.position.magnet import Magnet
from models.position.training.array_geometry import GLOBAL_PARAMETER_COUNT, ArrayGeometry
from models.position.training.least_squares import iterate_levenberg_marquardt
from models.position.training.sweep_statistics import SweepStatistics

_BIN_COUNT = 160
_STRIP_COUNT = 41
_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True, slots=True)
class _BinnedSweep:
    positions_mm: FloatArray
    fields_mt: FloatArray
    weights: FloatArray
    """Zero for a bin that contains an invalid reading."""
    noise_mt: float

    def compute_rms_residual_mt(self, geometry: ArrayGeometry) -> float:
        residual = self.weights * (geometry.predict_readings_mt(self.positions_mm) - self.fields_mt)
        return float(np.sqrt(np.sum(residual**2) / np.count_nonzero(self.weights)))


def fit_geometry(statistics: SweepStatistics) -> tuple[ArrayGeometry, FloatArray]:
    """Return the geometry, and the sigmas of its responses to strength, gap and stray field."""
    bins = _average_bins(statistics)
    fits = [
        _refine_geometry(guess, bins, round_count=2, max_steps=12)
        for guess in _generate_initial_guesses(bins, statistics.unit_mt)
    ]
    best_fit = min(fits, key=bins.compute_rms_residual_mt)
    geometry = _refine_geometry(best_fit, bins, round_count=3, max_steps=25)
    # The positions of distant sensors are poorly determined until the magnet has been fitted.
    rematched = _refine_sensor_positions(geometry, bins)
    refitted = _refine_geometry(rematched, bins, round_count=3, max_steps=25)
    geometry = min(geometry, refitted, key=bins.compute_rms_residual_mt)
    cuboid_residual_mt = bins.compute_rms_residual_mt(geometry)
    if cuboid_residual_mt > 1.5 * bins.noise_mt:
        deviations = np.append(geometry.deviations, np.zeros(_STRIP_COUNT))
        geometry = replace(geometry, deviations=deviations, strip_mt=8 * cuboid_residual_mt)
        geometry = _refine_geometry(geometry, bins, round_count=4, max_steps=8)
    return geometry, _estimate_response_sigmas(geometry, bins, cuboid_residual_mt)


def _average_bins(statistics: SweepStatistics) -> _BinnedSweep:
    positions_mm = statistics.positions_mm
    index = ((positions_mm - positions_mm[0]) / np.ptp(positions_mm) * (_BIN_COUNT - 1)).round()
    _, starts, counts = np.unique(index, return_index=True, return_counts=True)

    def compute_bin_means(values: FloatArray) -> FloatArray:
        return np.asarray(np.add.reduceat(values, starts).T / counts).T

    centres_mm, fields_mt = compute_bin_means(positions_mm), compute_bin_means(statistics.fields_mt)
    all_valid = np.logical_and.reduceat(statistics.valid, starts)
    # Remove the bias that the field's curvature adds to a bin's mean.
    variance_mm2 = compute_bin_means((positions_mm - np.repeat(centres_mm, counts)) ** 2)
    curvature = np.gradient(np.gradient(fields_mt, centres_mm, axis=0), centres_mm, axis=0)
    fields_mt = fields_mt - variance_mm2[:, None] / 2 * curvature
    errors_mt = np.hypot(
        statistics.noise_estimate_mt / np.sqrt(counts)[:, None], 0.005 * statistics.unit_mt
    )
    typical_mt = float(np.median(errors_mt))
    return _BinnedSweep(centres_mm, fields_mt, all_valid * typical_mt / errors_mt, typical_mt)


def _match_sensor_positions(
    bins: _BinnedSweep, magnet: Magnet, height_mm: float, unit_mt: float, offset_mt: float | None
) -> tuple[float, ArrayGeometry]:
    """Match the magnet's profile to each sensor's curve, and return the cost and the geometry.

    If `offset_mt` is None, it and the polarisation are estimated from the strongest curves.
    """
    margin_mm = magnet.width_mm + 6 * height_mm
    low_mm, high_mm = bins.positions_mm[0] - margin_mm, bins.positions_mm[-1] + margin_mm
    candidate_count = min(int((high_mm - low_mm) / height_mm * 12), 900)
    sensor_positions_mm = np.linspace(low_mm, high_mm, candidate_count)
    samples_mm = np.linspace(0, high_mm - low_mm, 2 * len(sensor_positions_mm))
    profile_mt = magnet.compute_field_mt(samples_mm, np.array(height_mm))
    distances_mm = np.abs(sensor_positions_mm[:, None] - bins.positions_mm)
    shapes = np.interp(distances_mm, samples_mm, profile_mt)
    # Weighted regression of each sensor's readings (y) on each candidate's shape (s).
    weights = bins.weights**2
    total = weights.sum(axis=0) + 1e-9
    mean_y = (weights * bins.fields_mt).sum(axis=0) / total
    centred = bins.fields_mt - mean_y
    var_y = (weights * centred**2).sum(axis=0) / total
    mean_s, cov = shapes @ weights / total, shapes @ (weights * centred) / total
    var_s = np.maximum(shapes**2 @ weights / total - mean_s**2, 1e-12)
    sensors = np.arange(len(total))
    scale = 1.0
    if offset_mt is None:
        best = np.argmax(cov**2 / var_s * (var_s > 0.02 * var_s.max(axis=0)), axis=0)
        scales = (cov / var_s)[best, sensors]
        offsets_mt = mean_y - scales * mean_s[best, sensors]
        scale, offset_mt = (
            float(np.quantile(values, 0.5, weights=var_y + 1e-12, method="inverted_cdf"))
            for values in (scales, offsets_mt)
        )
    # Each term is in mT². A gain error of 10%, or an offset error of 3 unit_mt, costs `tolerance2`.
    tolerance2 = (0.3 * unit_mt) ** 2
    regularization = tolerance2 / (0.1 * scale) ** 2
    costs = []
    for nominal in (scale, -scale):
        gain = (cov + regularization * nominal) / (var_s + regularization)
        costs.append(
            var_y
            - 2 * gain * cov
            + gain**2 * var_s
            + regularization * (gain - nominal) ** 2
            + 0.01 * (mean_y - gain * mean_s - offset_mt) ** 2
        )
    cost = np.concatenate([costs[0], 4 * costs[1] + 9 * tolerance2])
    flipped, best = np.divmod(cost.argmin(axis=0), len(sensor_positions_mm))
    magnet = replace(magnet, polarisation_t=magnet.polarisation_t * scale)
    start = np.zeros(GLOBAL_PARAMETER_COUNT + 4 * len(sensors))
    signs = 1.0 - 2 * flipped
    guess = ArrayGeometry(
        magnet, height_mm, sensor_positions_mm[best], signs, offset_mt, unit_mt, start
    )
    return float(cost.min(axis=0).sum()), guess


def _generate_initial_guesses(bins: _BinnedSweep, unit_mt: float) -> list[ArrayGeometry]:
    min_height_mm = max(0.7, np.ptp(bins.positions_mm) / 200)
    magnets = [
        (Magnet(width_mm, max(width_mm, height_mm), height_mm, 1.0), height_mm)
        for height_mm in min_height_mm * 1.4 ** np.arange(10)
        for width_mm in height_mm * 1.3 ** np.arange(-1, 9)
    ]
    matches = [
        _match_sensor_positions(bins, magnet, height_mm, unit_mt, None)
        for magnet, height_mm in magnets
    ]
    matches.sort(key=lambda match: match[0])
    sensor_count = bins.weights.shape[1]
    guess_count = 4 if sensor_count <= 24 else 2
    return [guess for _, guess in matches[:guess_count]]


def _refine_sensor_positions(geometry: ArrayGeometry, bins: _BinnedSweep) -> ArrayGeometry:
    magnet, *_ = geometry.compute_layout(bins.positions_mm, 0.0)
    offset_mt = float(np.median(geometry.offsets_mt))
    height_mm = geometry.mean_height_mm
    _, rematched = _match_sensor_positions(bins, magnet, height_mm, geometry.unit_mt, offset_mt)
    return rematched


def _compute_jacobian(geometry: ArrayGeometry, bins: _BinnedSweep) -> FloatArray:
    sensor_count = len(geometry.sensor_positions_mm)
    nominal_mt = geometry.predict_readings_mt(bins.positions_mm)

    def compute_derivative(start: int, length: int) -> FloatArray:
        deviations = geometry.deviations.copy()
        deviations[start : start + length] += _DIFFERENCE_STEP
        shifted_mt = geometry.replace_deviations(deviations).predict_readings_mt(bins.positions_mm)
        return (shifted_mt - nominal_mt) / _DIFFERENCE_STEP

    slopes = np.zeros((*nominal_mt.shape, len(geometry.deviations)))
    for index in range(GLOBAL_PARAMETER_COUNT):
        slopes[..., index] = compute_derivative(index, 1)
    # Per-sensor parameters affect only their own sensor, so one evaluation covers all sensors.
    sensors = np.arange(sensor_count)
    for parameter_index in range(4):
        start = GLOBAL_PARAMETER_COUNT + parameter_index * sensor_count
        slopes[:, sensors, start + sensors] = compute_derivative(start, sensor_count)
    if len(geometry.strip_strengths):
        strip_fields_mt = geometry.compute_strip_fields_mt(bins.positions_mm)
        slopes[..., -_STRIP_COUNT:] = strip_fields_mt * geometry.gains[:, None]
    slopes *= bins.weights[..., None]
    return slopes.reshape(nominal_mt.size, -1)


def _compute_tolerance_mt(geometry: ArrayGeometry, bins: _BinnedSweep) -> float:
    """Return the noise, inflated by the excess residual, which is correlated between bins."""
    excess2 = max(bins.compute_rms_residual_mt(geometry) ** 2 - bins.noise_mt**2, 0.0)
    return float(np.sqrt(bins.noise_mt**2 + 16 * excess2))


def _refine_geometry(
    geometry: ArrayGeometry, bins: _BinnedSweep, round_count: int, max_steps: int
) -> ArrayGeometry:
    replace_deviations = geometry.replace_deviations

    def compute_residuals(deviations: FloatArray) -> FloatArray:
        predicted_mt = replace_deviations(deviations).predict_readings_mt(bins.positions_mm)
        return (bins.weights * (predicted_mt - bins.fields_mt)).ravel()

    for _ in range(round_count):
        regularization, last_cost = _compute_tolerance_mt(geometry, bins) ** 2, np.inf
        iterates = iterate_levenberg_marquardt(
            compute_residuals,
            lambda deviations: _compute_jacobian(replace_deviations(deviations), bins),
            geometry.deviations,
            regularization,
            damping=1e-6,
        )
        for deviations, cost in itertools.islice(iterates, max_steps):
            geometry = replace_deviations(deviations)
            if last_cost - cost < 0.02 * regularization:
                break
            last_cost = cost
    return geometry


def _estimate_response_sigmas(
    geometry: ArrayGeometry, bins: _BinnedSweep, cuboid_residual_mt: float
) -> FloatArray:
    def compute_responses(geometry: ArrayGeometry) -> FloatArray:
        gap_slope = geometry.compute_gap_derivatives(bins.positions_mm[::4])[0]
        return np.stack(np.broadcast_arrays(geometry.offsets_mt, gap_slope, geometry.gains))

    slopes = _compute_jacobian(geometry, bins) / _compute_tolerance_mt(geometry, bins)
    cholesky_factor = np.linalg.cholesky(slopes.T @ slopes + np.eye(slopes.shape[1]))
    unit_samples = np.random.default_rng(0).normal(size=(len(cholesky_factor), 16))
    samples = np.linalg.solve(cholesky_factor.T, unit_samples).T
    nominal = compute_responses(geometry)
    changes = []
    for sample in samples:
        perturbed = geometry.replace_deviations(geometry.deviations + 1e-3 * sample)
        changes.append(compute_responses(perturbed) - nominal)
    sigmas = 1e3 * np.sqrt(np.mean(np.square(changes), axis=(0, 2)))
    # A large residual of the cuboid model makes the predicted responses less reliable.
    model_error_mt = np.sqrt(max(cuboid_residual_mt**2 - bins.noise_mt**2, 0.0))
    sigmas[1] = np.hypot(sigmas[1], model_error_mt / geometry.mean_height_mm)
    sigmas[0] = np.hypot(sigmas[0], 3 * model_error_mt)
    return np.asarray(sigmas)
