"""Linear models of a sliding stage and of its feedback controller, in N and mm."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.arrays import ComplexArray, FloatArray
from models.control.filters import (
    compute_delay_ticks,
    compute_low_pass_alpha,
    compute_notch_coefficients,
)

# The response of a mass rolls off so fast that higher alias orders are negligible.
_ALIAS_ORDERS = np.arange(-2, 3)[:, None]
_MIN_FREQUENCY_HZ = 0.02


class ResonanceMode(NamedTuple):
    frequency_hz: float
    damping: float
    share: float = 1.0
    """The modal gain: 1 if the sensor is beyond the spring, negative if only a load is.

    The field name is a key of `tune --json`.
    """

    def compute_deviation(self, s: ComplexArray) -> ComplexArray:
        """Return the mode's contribution, relative to the rigid-body response."""
        omega = 2 * math.pi * self.frequency_hz
        return self.share * (omega**2 / (s * (s + 2 * self.damping * omega) + omega**2) - 1)


@dataclass(frozen=True)
class LinearPlant:
    period_s: float
    mass_kg: float
    delay_s: float
    """The time from a measurement until the resulting force starts to act."""
    viscous_n_s_per_m: float = 0.0
    stiffness_n_per_m: float = 0.0
    modes: tuple[ResonanceMode, ...] = ()

    def compute_response(self, frequencies_hz: FloatArray) -> ComplexArray:
        """Return mm per N, from the force command through a zero-order hold to the samples."""
        dt = self.period_s
        s: ComplexArray = np.asarray(2j * np.pi * (frequencies_hz + _ALIAS_ORDERS / dt))
        rigid = 1e3 / (s * (self.mass_kg * s + self.viscous_n_s_per_m) + self.stiffness_n_per_m)
        hold_and_delay = (1 - np.exp(-s * dt)) / (s * dt) * np.exp(-s * self.delay_s)
        modal_factor = 1 + sum(mode.compute_deviation(s) for mode in self.modes)
        return np.asarray((rigid * hold_and_delay * modal_factor).sum(axis=0))


@dataclass(frozen=True)
class LinearFeedback:
    """The terms of the control law that determine stability, named as in ControlSettings."""

    kp_n_per_mm: float
    ki_n_per_mm_s: float
    kd_n_s_per_mm: float
    derivative_filter_hz: float
    disturbance_hz: float = 0.0
    mass_kg: float = 0.0
    delay_s: float = 0.0
    notches: tuple[tuple[float, float, float], ...] = ()

    def compute_response(self, frequencies_hz: FloatArray, period_s: float) -> ComplexArray:
        """Return N per mm of error."""
        dt = period_s
        unit_delay = np.exp(-2j * np.pi * dt * frequencies_hz)

        def compute_low_pass(corner_hz: float) -> ComplexArray:
            alpha = compute_low_pass_alpha(corner_hz, dt)
            return np.asarray(alpha / (1 - (1 - alpha) * unit_delay))

        derivative = (1 - unit_delay) / dt
        pid = (
            self.kp_n_per_mm
            + self.ki_n_per_mm_s * unit_delay / derivative
            + self.kd_n_s_per_mm * derivative * compute_low_pass(self.derivative_filter_hz)
        )
        notch_response: ComplexArray | float = 1.0
        for notch_parameters in self.notches:
            b0, b1, b2, a1, a2 = compute_notch_coefficients(*notch_parameters, dt)
            numerator = b0 + unit_delay * (b1 + unit_delay * b2)
            denominator = 1 + unit_delay * (a1 + unit_delay * a2)
            notch_response = notch_response * numerator / denominator
        if not (self.disturbance_hz and self.mass_kg):
            return np.asarray(notch_response * pid)
        observer_filter = compute_low_pass(self.disturbance_hz) ** 2
        delay_ticks = compute_delay_ticks(self.delay_s, dt)
        observer_feedback = notch_response * observer_filter * unit_delay**delay_ticks
        inertia = 1e-3 * self.mass_kg * derivative**2
        return np.asarray(
            notch_response * (pid + observer_filter * inertia) / (1 - observer_feedback)
        )


class StabilityMargins(NamedTuple):
    stable: bool
    gain_db: float
    """The smallest gain change, up or down, that makes the loop marginally stable."""
    phase_deg: float
    """The smallest phase margin over all gain crossovers."""
    crossover_hz: float


def build_frequency_grid(plant: LinearPlant, point_count: int) -> FloatArray:
    """Return frequencies up to the Nyquist frequency, spaced more densely around each mode."""
    rate_hz = 1 / plant.period_s
    grids = [
        np.geomspace(_MIN_FREQUENCY_HZ, rate_hz / 2, point_count // 2),
        np.linspace(0, rate_hz / 2, point_count // 2),
    ]
    for mode in plant.modes:
        # Equal steps in the mode's phase.
        detuning = mode.damping * np.tan(np.linspace(-1.5, 1.5, point_count // 2))
        grids.append(mode.frequency_hz * (1 + detuning))
    all_hz = np.concatenate(grids)
    folded_hz = np.abs(all_hz - rate_hz * np.round(all_hz / rate_hz))
    return np.unique(folded_hz[folded_hz >= _MIN_FREQUENCY_HZ].round(9))


def count_encirclements(loop: ComplexArray) -> FloatArray:
    """Count the Nyquist curve's encirclements of -1 along the last axis: 0 for a stable loop."""
    phase = np.unwrap(np.angle(1 + loop))
    # Integrators only add lag, so the initial phase lies between +45° and -315°.
    start = (phase[..., 0] - np.pi / 4) % (-2 * np.pi) + np.pi / 4
    return np.asarray(np.abs(np.round((start + phase[..., -1] - phase[..., 0]) / np.pi)))


def _interpolate_at_zero_crossings(level: FloatArray, values: FloatArray) -> FloatArray:
    indices = np.flatnonzero(level[:-1] * level[1:] < 0)
    fraction = level[indices] / (level[indices] - level[indices + 1])
    return np.asarray(values[indices] + fraction * (values[indices + 1] - values[indices]))


def compute_loop_response(
    plant: LinearPlant, feedback: LinearFeedback, frequencies_hz: FloatArray
) -> ComplexArray:
    """Return the open-loop frequency response."""
    plant_response = plant.compute_response(frequencies_hz)
    return plant_response * feedback.compute_response(frequencies_hz, plant.period_s)


def compute_margins(plant: LinearPlant, feedback: LinearFeedback) -> StabilityMargins:
    frequencies_hz = build_frequency_grid(plant, 2000)
    loop = compute_loop_response(plant, feedback, frequencies_hz)
    gain_db, phase = 20 * np.log10(np.abs(loop) + 1e-300), np.unwrap(np.angle(loop))
    gains_db = np.abs(_interpolate_at_zero_crossings(np.cos(phase / 2), gain_db))
    phases_deg = np.abs(np.degrees(_interpolate_at_zero_crossings(gain_db, phase)) % 360 - 180)
    crossovers_hz = _interpolate_at_zero_crossings(gain_db, frequencies_hz)
    return StabilityMargins(
        not count_encirclements(loop),
        float(gains_db.min(initial=math.inf)),
        float(phases_deg.min(initial=180)),
        float(crossovers_hz[0]) if len(crossovers_hz) else 0.0,
    )


def compute_step_response(
    plant: LinearPlant, feedback: LinearFeedback, duration_s: float
) -> tuple[FloatArray, FloatArray]:
    """Return a stable loop's position after a step of 1 mm in demand, and of 1 N in force."""
    dt = plant.period_s
    tick_count = round(duration_s / dt)
    # The inverse FFT is circular, so it spans far more than `duration_s` to avoid wraparound.
    length = 64 * tick_count
    frequencies_hz = np.maximum(np.fft.rfftfreq(length, dt), 1e-4)
    compliance = plant.compute_response(frequencies_hz)
    loop = compliance * feedback.compute_response(frequencies_hz, dt)
    demand, force = np.fft.irfft(np.array([loop, compliance]) / (1 + loop), length).cumsum(axis=1)
    return demand[:tick_count], force[:tick_count]
