"""Fits polarity, mass, friction and delay to the responses to open-loop force pulses."""

import math
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.linalg import block_diag

from controller.commissioning.calibration.mechanics import MechanicsEstimate
from controller.commissioning.calibration.trace import CalibrationTrace
from controller.errors import HallservoError
from models.arrays import FloatArray
from models.control.friction import simulate_dahl_friction

_PRESLIDING_MM = np.geomspace(0.001, 0.06, 18).tolist()
_MAX_DELAY_TICKS = 12
_OVERSAMPLING = 6
_MAX_RELATIVE_RESIDUAL = 0.6


class PulseResponse(NamedTuple):
    trace: CalibrationTrace
    width_s: float
    """The duration of each of the pulse's four constant-force phases."""
    times_s: FloatArray
    positions_mm: FloatArray

    def compute_initial_displacement(self) -> float:
        """Return the displacement in mm over the first phase, positive along the force."""
        ticks_s, forces_n = self.trace.get_forces()
        start_index = np.flatnonzero(forces_n)[0]
        span_s = ticks_s[start_index] + np.array([0, self.width_s + self.trace.period_s])
        before_mm, after_mm = np.interp(span_s, self.times_s, self.positions_mm)
        return float((after_mm - before_mm) * np.sign(forces_n[start_index]))

    def compute_windowed_mean(self, times_s: FloatArray, double_integral: FloatArray) -> FloatArray:
        """Return a signal's triangular-window mean at each sample, given its double integral."""
        half_window_s = max(self.width_s / 2, 2 * self.trace.period_s)
        centres_s = self.times_s
        centres_s = centres_s[
            (centres_s > centres_s[0] + half_window_s) & (centres_s < centres_s[-1] - half_window_s)
        ]
        before, centre, after = (
            np.interp(centres_s + k * half_window_s, times_s, double_integral) for k in (-1, 0, 1)
        )
        return np.asarray((before - 2 * centre + after) / half_window_s**2)


def fit_mechanics(pulses: list[PulseResponse]) -> MechanicsEstimate:
    """Regress force on motion, so that position noise biases the mass, and so the gains, low.

    The first two of `pulses` are the longest, and opposite. They alone determine the polarity.
    """
    displacements_mm = [pulse.compute_initial_displacement() for pulse in pulses[:2]]
    polarity = 1 if sum(displacements_mm) > 0 else -1
    period_s = pulses[0].trace.period_s
    max_delay_s = min(pulses[0].width_s, _MAX_DELAY_TICKS * period_s)
    delays_s = np.arange(period_s / 2, max_delay_s, period_s / 4)
    forces_by_delay_n = [
        polarity * np.concatenate([_compute_mean_force(pulse, delay_s) for pulse in pulses])
        for delay_s in delays_s
    ]
    forces_n = np.column_stack(forces_by_delay_n)
    fits: list[tuple[float, ...]] = []
    for presliding_mm in _PRESLIDING_MM:
        regressors = [_build_regressors(pulse, presliding_mm) for pulse in pulses]
        # Each pulse has its own initial friction state; the other coefficients are shared.
        transients = block_diag(*(columns[:, -1:] for columns in regressors))
        design = np.hstack([np.vstack(regressors)[:, :-1], transients])
        coefficients = np.linalg.lstsq(design, forces_n)[0]
        residuals = np.std(forces_n - design @ coefficients, axis=0) / np.std(forces_n, axis=0)
        fits += zip(residuals, delays_s, 1e3 * coefficients[0], coefficients[1], strict=True)
    positive_mass_fits = [fit for fit in fits if fit[2] > 0]
    best_fit = min(positive_mass_fits, default=(math.inf,) * 4)
    residual, delay_s, mass_kg, friction_n = map(float, best_fit)
    if residual > _MAX_RELATIVE_RESIDUAL or displacements_mm[0] * displacements_mm[1] <= 0:
        raise HallservoError(
            "The stage's motion does not match the applied force pulses. Do not touch the stage, "
            "check that nothing is loose, and calibrate again."
        )
    return MechanicsEstimate(polarity, mass_kg, max(friction_n, 0.0), delay_s)


def _integrate_signal(values: FloatArray, times_s: FloatArray) -> FloatArray:
    return np.asarray(cumulative_trapezoid(values, times_s, initial=0))


def _compute_mean_force(pulse: PulseResponse, delay_s: float) -> FloatArray:
    ticks_s, forces_n = pulse.trace.get_forces()
    impulses = np.append(0, np.cumsum(forces_n[:-1] * np.diff(ticks_s)))
    return pulse.compute_windowed_mean(ticks_s + delay_s, _integrate_signal(impulses, ticks_s))


def _build_regressors(pulse: PulseResponse, presliding_mm: float) -> FloatArray:
    """Return columns for mass, Dahl friction, viscous friction, load and initial friction state."""
    # Friction can reverse within one tick, so the path is interpolated between the samples.
    times_s = np.linspace(pulse.times_s[0], pulse.times_s[-1], _OVERSAMPLING * len(pulse.times_s))
    path_mm = CubicSpline(pulse.times_s, pulse.positions_mm - pulse.positions_mm[0])(times_s)
    steps_mm = np.diff(path_mm).tolist()
    friction_states = simulate_dahl_friction(steps_mm, 0.0, presliding_mm)
    transient = np.exp(-np.append(0, np.cumsum(np.abs(steps_mm))) / presliding_mm)
    velocity_mm_s = np.gradient(path_mm, times_s)
    # The path is already the double integral of the acceleration.
    double_integrals = [path_mm]
    for term in (np.array(friction_states), velocity_mm_s, np.ones_like(times_s), transient):
        double_integrals.append(_integrate_signal(_integrate_signal(term, times_s), times_s))
    return np.column_stack(
        [pulse.compute_windowed_mean(times_s, integral) for integral in double_integrals]
    )
