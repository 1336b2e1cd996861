"""Measures a sliding stage's frequency response, and fits its mass, delay and resonances."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from models.arrays import ComplexArray, FloatArray
from models.control.linear_model import LinearPlant, ResonanceMode
from models.control.motion_segment import MotionSegment
from models.errors import DataError

CHIRP_S = 0.25
_MIN_FREQUENCY_HZ = 8.0
_MAX_FREQUENCY_HZ = 600.0
_MIN_MODE_HZ = 20.0
# At a low loop rate, resonances up to this frequency are identified from their aliases.
_MAX_ALIASED_HZ = 400.0
_MAX_MODE_COUNT = 2
# The relative model error at each frequency, which is a floor under the measurement noise.
_MODEL_UNCERTAINTY = 0.02
# A mode must lower chi-square by this many variances. Noise alone gives about 15.
_MODE_CHI_SQUARE_THRESHOLD = 35.0
_SETTLE_S = 0.1


@dataclass(frozen=True)
class FrequencyResponse:
    frequencies_hz: FloatArray
    mm_per_n: ComplexArray
    noise_mm_per_n: FloatArray
    """The standard error of the real part, and of the imaginary part."""


def _compute_spectral_lines(period_s: float) -> tuple[int, FloatArray]:
    """Return the chirp's period in ticks, and its harmonics in Hz within the excited band."""
    tick_count = round(CHIRP_S / period_s)
    all_hz = np.fft.rfftfreq(tick_count, period_s)
    max_hz = min(_MAX_FREQUENCY_HZ, 0.49 / period_s)
    return tick_count, np.asarray(all_hz[(all_hz >= _MIN_FREQUENCY_HZ - 1) & (all_hz <= max_hz)])


def generate_chirp(period_s: float, peak_n: float, mass_kg: float, speed_mm_s: float) -> FloatArray:
    """Return one period of a chirp in N, limited to `peak_n` and to a velocity of `speed_mm_s`."""
    tick_count, lines_hz = _compute_spectral_lines(period_s)
    amplitudes = np.minimum(1e-3 * mass_kg * speed_mm_s * 2 * np.pi * lines_hz, peak_n)
    # Schroeder phases spread the frequencies evenly over the period.
    phases = -np.pi * np.arange(len(lines_hz)) ** 2 / len(lines_hz)
    angles = 2 * np.pi * np.outer(period_s * np.arange(tick_count), lines_hz) + phases
    force_n = np.cos(angles) @ amplitudes
    return np.asarray(force_n * amplitudes.max() / np.abs(force_n).max())


def estimate_response(segments: Sequence[MotionSegment], noise_mm: float) -> FrequencyResponse:
    """Estimate the response from the constant-velocity part of each of `segments`.

    Position and force are both correlated with the excitation. Their direct ratio would be biased,
    because the controller feeds position noise back into the force.
    """
    dt = segments[0].period_s
    tick_count, lines_hz = _compute_spectral_lines(dt)
    position_spectrum, force_spectrum = np.zeros((2, len(lines_hz)), dtype=complex)
    variance = np.zeros(len(lines_hz))
    for segment in segments:
        speed = np.abs(segment.demand_mm_s)
        steady = np.flatnonzero((speed > 0.99 * speed.max()) & (segment.excitation_n != 0))
        steady = steady[round(_SETTLE_S / dt) :]
        if (length := len(steady) // tick_count * tick_count) < 2 * tick_count:
            continue
        span = slice(steady[-1] + 1 - length, steady[-1] + 1)
        # Over two or more periods, a Hann window has no leakage between adjacent lines.
        window = np.sin(np.pi * np.arange(length) / length) ** 2
        series = np.array(
            [segment.error_mm[span], segment.force_n[span], segment.excitation_n[span]]
        )
        spectra = np.fft.rfft(window * (series - series.mean(axis=1, keepdims=True)))
        position, force, excitation = spectra[:, np.round(lines_hz * length * dt).astype(int)]
        position_spectrum += position * excitation.conj()
        force_spectrum += force * excitation.conj()
        variance += noise_mm**2 * (window @ window) / 2 * np.abs(excitation) ** 2
    if not variance.all():
        raise DataError(
            "The constant-velocity passes were too short to measure the frequency response. Widen "
            "limits.min_mm and limits.max_mm, or raise limits.acceleration_mm_s2."
        )
    return FrequencyResponse(
        lines_hz,
        np.asarray(position_spectrum / force_spectrum),
        np.sqrt(variance) / np.abs(force_spectrum),
    )


def _compute_uncertainty(response: FrequencyResponse) -> FloatArray:
    model_error_mm_per_n = _MODEL_UNCERTAINTY * np.abs(response.mm_per_n)
    return np.asarray(np.hypot(response.noise_mm_per_n, model_error_mm_per_n))


def _compute_residuals(plant: LinearPlant, response: FrequencyResponse) -> ComplexArray:
    error_mm_per_n = response.mm_per_n - plant.compute_response(response.frequencies_hz)
    return error_mm_per_n / _compute_uncertainty(response)


def _refine_plant(
    plant: LinearPlant, response: FrequencyResponse, max_viscous: float
) -> tuple[float, LinearPlant]:
    """Return the robust (soft L1) chi-square and the best-fitting plant, starting from `plant`."""

    def build_plant(parameters: FloatArray) -> LinearPlant:
        mass_kg, delay_ticks, viscous, *mode_parameters = parameters.tolist()
        modes = tuple(
            ResonanceMode(*mode_parameters[i : i + 3]) for i in range(0, len(mode_parameters), 3)
        )
        dt = plant.period_s
        return LinearPlant(dt, mass_kg, delay_ticks * dt, viscous, plant.stiffness_n_per_m, modes)

    def compute_residuals(parameters: FloatArray) -> FloatArray:
        return _compute_residuals(build_plant(parameters), response).view(np.float64)

    limits = [(plant.mass_kg / 10, plant.mass_kg * 10), (0.0, 30.0), (0.0, max_viscous)]
    start = [plant.mass_kg, plant.delay_s / plant.period_s, plant.viscous_n_s_per_m]
    for mode in plant.modes:
        limits += [(0.8 * mode.frequency_hz, 1.25 * mode.frequency_hz), (0.003, 0.3), (-20, 3)]
        start += mode
    low, high = np.array(limits).T
    solution = least_squares(  # type: ignore[operator, unused-ignore]
        compute_residuals,
        np.clip(start, low, high),
        bounds=(low, high),
        x_scale="jac",
        loss="soft_l1",
        f_scale=3,
        max_nfev=40,
    )
    return 2 * float(solution.cost), build_plant(solution.x)


def _propose_additional_modes(plant: LinearPlant, response: FrequencyResponse) -> list[LinearPlant]:
    """Return up to 3 plants, each with one more mode, that best reduce the residuals."""
    lines_hz, uncertainty = response.frequencies_hz, _compute_uncertainty(response)
    residuals = _compute_residuals(plant, response)
    rigid = replace(plant, modes=())
    rigid_mm_per_n = rigid.compute_response(lines_hz)
    scored_modes = []
    for hz in np.geomspace(_MIN_MODE_HZ, max(lines_hz[-1], _MAX_ALIASED_HZ), 200).tolist():
        single_mode_plant = replace(rigid, modes=(ResonanceMode(hz, 0.03),))
        deviation = single_mode_plant.compute_response(lines_hz) - rigid_mm_per_n
        deviation /= uncertainty
        squared_norm = float(np.vdot(deviation, deviation).real)
        modal_gain = min(max(float(np.vdot(deviation, residuals).real) / squared_norm, -20), 3)
        cost = float(np.sum(np.abs(residuals - modal_gain * deviation) ** 2))
        scored_modes.append((cost, ResonanceMode(hz, 0.03, modal_gain)))
    selected: list[ResonanceMode] = []
    for _, mode in sorted(scored_modes):
        if all(abs(math.log(mode.frequency_hz / other.frequency_hz)) > 0.1 for other in selected):
            selected.append(mode)
    return [replace(plant, modes=(*plant.modes, mode)) for mode in selected[:3]]


def fit_plant(response: FrequencyResponse, initial: LinearPlant) -> LinearPlant:
    """Refine the mass and the delay, and add each statistically significant resonance."""
    # The fit can trade damping against delay, and excess damping would overstate the margins.
    max_viscous = 1.2 * initial.viscous_n_s_per_m + 1.0
    delays_s = (initial.delay_s, initial.period_s, 3 * initial.period_s)
    fits = [
        _refine_plant(replace(initial, delay_s=delay_s), response, max_viscous)
        for delay_s in delays_s
    ]
    cost, plant = min(fits, key=lambda fit: fit[0])
    for _ in range(_MAX_MODE_COUNT):
        fits = [
            _refine_plant(candidate, response, max_viscous)
            for candidate in _propose_additional_modes(plant, response)
        ]
        new_cost, extended_plant = min(fits, key=lambda fit: fit[0])
        variance = max(new_cost / (2 * len(response.frequencies_hz)), 1.0)
        if cost - new_cost < _MODE_CHI_SQUARE_THRESHOLD * variance:
            break
        cost, plant = new_cost, extended_plant
    return plant
