"""Fits a stage's mass, friction, cable stiffness and load to recorded force and motion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.optimize import least_squares, nnls

from models.arrays import FloatArray
from models.control.friction import simulate_dahl_friction
from models.control.linear_model import ResonanceMode
from models.control.motion_segment import MotionSegment

_PRESLIDING_RANGE_MM = (0.0005, 0.2)
_RESONANCE_RANGE_HZ = (60.0, 200.0)
_MAX_DITHER_MM_S = 3.0
_SLIDING_HZ = 20.0
_REVERSAL_HZ = 20.0
# Below this fraction of a sine move's peak speed, friction may still be reversing.
_SLIDING_SPEED_FRACTION = 0.35
# Excluded at both ends of a segment, because of filter transients.
_EDGE_S = 0.1


@dataclass(frozen=True)
class MechanicalParameters:
    """The fields are named as in ControlSettings."""

    mass_kg: float
    delay_s: float
    """The time from a tick until its force acts."""
    friction_n: float
    presliding_mm: float
    load_n: float
    cable_rest_mm: float
    viscous_n_s_per_m: float = 0.0
    cable_n_per_m: float = 0.0
    dither_mm_s: float = 0.0
    catch_up_per_s: float = 0.0


def _compute_friction_states(
    position_mm: FloatArray, dither_mm: float, presliding_mm: float
) -> FloatArray:
    steps_mm = np.diff(position_mm).tolist()
    return np.array(simulate_dahl_friction(steps_mm, dither_mm, presliding_mm))


class _BurstRegression:
    """The nonlinear parameters are `delay_s`, `log_presliding` and `compliance_s2` (1 / omega²)."""

    def __init__(self, segment: MotionSegment, frequency_hz: float) -> None:
        self._segment, self._frequency_hz = segment, frequency_hz
        # The stage is at rest at both ends, where noise alone would drive the friction model.
        self._weights = segment.apply_low_pass(np.abs(segment.excitation_n), frequency_hz / 2)

    def _apply_weights(self, values: FloatArray) -> FloatArray:
        return self._weights * self._segment.apply_low_pass(values, 3 * self._frequency_hz)

    def compute_forces_n(self, delay_s: float) -> FloatArray:
        return self._apply_weights(self._segment.compute_applied_force_n(delay_s))

    def build_regressors(self, log_presliding: float, compliance_s2: float) -> FloatArray:
        """Return columns for mass, friction and load, at the motor side of a compliant mount."""
        segment = self._segment
        acceleration_mm_s2 = segment.compute_second_derivative(segment.measured_mm)
        motor_mm = segment.measured_mm + compliance_s2 * acceleration_mm_s2
        path_mm = segment.apply_low_pass(motor_mm, 10 * self._frequency_hz)
        inertia = self._apply_weights(1e-3 * segment.compute_second_derivative(path_mm))
        friction_states = _compute_friction_states(path_mm, 0.0, math.exp(log_presliding))
        return np.column_stack([inertia, self._apply_weights(friction_states), -self._weights])

    def solve_linear_terms(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients (mass, friction and load) and the residuals."""
        delay_s, log_presliding, compliance_s2 = parameters.tolist()
        return _fit_mass_and_friction(
            self.build_regressors(log_presliding, compliance_s2), self.compute_forces_n(delay_s)
        )


def _fit_mass_and_friction(
    regressors: FloatArray, forces_n: FloatArray
) -> tuple[FloatArray, FloatArray]:
    solution = np.linalg.lstsq(regressors, forces_n)[0]
    # Mass and friction both oppose the force, so friction is zeroed if their signs differ.
    solution[1] *= solution[0] * solution[1] > 0
    return np.asarray(solution), regressors @ solution - forces_n


def fit_sine_burst(
    segment: MotionSegment, frequency_hz: float
) -> tuple[MechanicalParameters, bool]:
    """Return coarse parameters from a sine burst, and whether the polarity is reversed."""
    regression = _BurstRegression(segment, frequency_hz)
    # A delay of more than a quarter period is indistinguishable from reversed polarity.
    delays_s = np.linspace(0, 0.25 / frequency_hz, 26)
    compliances_s2 = np.append(0, (2 * np.pi * np.geomspace(*_RESONANCE_RANGE_HZ, 14)) ** -2)
    log_preslidings = np.log(np.geomspace(*_PRESLIDING_RANGE_MM, 14))
    forces_n = np.column_stack([regression.compute_forces_n(delay_s) for delay_s in delays_s])
    starts = []
    for grid_point in product(log_preslidings, compliances_s2):
        _, residuals_n = _fit_mass_and_friction(regression.build_regressors(*grid_point), forces_n)
        costs = np.sum(residuals_n**2, axis=0)
        starts.append((costs.min(), [delays_s[costs.argmin()], *grid_point]))
    bounds = [(0, delays_s[-1]), log_preslidings[[0, -1]], (-1e-9, compliances_s2[1])]
    low, high = np.array(bounds).T
    fits = [
        least_squares(  # type: ignore[operator, unused-ignore]
            lambda x: regression.solve_linear_terms(x)[1],
            start,
            bounds=(low, high),
            x_scale=high - low,
            max_nfev=15,
        )
        for _, start in sorted(starts)[:5]
    ]
    best = min(fits, key=lambda fit: float(fit.cost)).x
    mass_kg, friction_n, load_n = regression.solve_linear_terms(best)[0].tolist()
    mechanics = MechanicalParameters(
        mass_kg=abs(mass_kg),
        delay_s=best.item(0) + segment.measurement_delay_s,
        friction_n=abs(friction_n),
        presliding_mm=math.exp(best[1]),
        load_n=load_n,
        cable_rest_mm=float(segment.measured_mm.mean()),
    )
    return mechanics, mass_kg < 0


def fit_presliding(
    segment: MotionSegment,
    frequency_hz: float,
    mechanics: MechanicalParameters,
    modes: Sequence[ResonanceMode],
) -> MechanicalParameters:
    """Refit `presliding_mm` to the sine burst, with mass, friction, delay and `modes` fixed."""
    regression = _BurstRegression(segment, frequency_hz)
    compliance_s2 = sum(
        mode.share / (2 * math.pi * mode.frequency_hz) ** 2 for mode in modes if mode.share > 0
    )
    force_n = regression.compute_forces_n(mechanics.delay_s - segment.measurement_delay_s)

    def compute_cost(log_presliding: float) -> float:
        regressors = regression.build_regressors(log_presliding, compliance_s2)
        inertia, friction_states, constant = regressors.T
        residual_n = force_n - mechanics.mass_kg * inertia - mechanics.friction_n * friction_states
        return float(residual_n @ residual_n - (residual_n @ constant) ** 2 / (constant @ constant))

    best = min(np.log(np.geomspace(*_PRESLIDING_RANGE_MM, 120)).tolist(), key=compute_cost)
    return replace(mechanics, presliding_mm=math.exp(best))


def _subtract_inertial_force(
    segment: MotionSegment, mechanics: MechanicalParameters, corner_hz: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the position in mm, the velocity in m/s, and the non-inertial force in N."""
    path_mm = segment.demand_mm + segment.apply_low_pass(segment.error_mm, corner_hz)
    velocity_m_s = 1e-3 * segment.compute_derivative(path_mm)
    force_n = segment.compute_applied_force_n(mechanics.delay_s - segment.measurement_delay_s)
    acceleration_mm_s2 = segment.compute_second_derivative(segment.measured_mm)
    force_n = force_n - mechanics.mass_kg * 1e-3 * acceleration_mm_s2
    return path_mm, velocity_m_s, segment.apply_low_pass(force_n, corner_hz)


def _get_interior_slice(segment: MotionSegment) -> slice:
    edge_ticks = math.ceil(_EDGE_S / segment.period_s)
    return slice(edge_ticks, -edge_ticks)


def fit_sliding(segment: MotionSegment, mechanics: MechanicalParameters) -> MechanicalParameters:
    """Fit Coulomb and viscous friction, cable stiffness and load to a large sine move."""
    interior = _get_interior_slice(segment)
    path_mm, velocity_m_s, force_n = (
        series[interior] for series in _subtract_inertial_force(segment, mechanics, _SLIDING_HZ)
    )
    demand_mm_s = segment.demand_mm_s[interior]
    sliding = np.abs(demand_mm_s) > _SLIDING_SPEED_FRACTION * np.abs(demand_mm_s).max()
    sliding &= 1e3 * velocity_m_s * demand_mm_s > 0.5 * demand_mm_s**2
    centre_mm = float(segment.demand_mm.min() + segment.demand_mm.max()) / 2
    extension_m, constant = 1e-3 * (path_mm - centre_mm), np.ones_like(velocity_m_s)
    # The solution is non-negative, so cable stiffness and load each have a column per sign.
    regressors = np.column_stack(
        [np.sign(demand_mm_s), velocity_m_s, extension_m, -extension_m, -constant, constant]
    )
    solution = nnls(regressors[sliding], force_n[sliding])[0].tolist()
    return replace(
        mechanics,
        friction_n=solution[0],
        viscous_n_s_per_m=solution[1],
        cable_n_per_m=solution[2] - solution[3],
        load_n=solution[4] - solution[5],
        cable_rest_mm=centre_mm,
    )


def fit_reversals(
    segments: Sequence[MotionSegment], mechanics: MechanicalParameters
) -> MechanicalParameters:
    """Fit `presliding_mm` and `dither_mm_s` to small sine moves under the final feedback."""
    observations = []
    for segment in segments:
        path_mm, velocity_m_s, force_n = _subtract_inertial_force(segment, mechanics, _REVERSAL_HZ)
        cable_n = 1e-3 * mechanics.cable_n_per_m * (path_mm - mechanics.cable_rest_mm)
        viscous_n = mechanics.viscous_n_s_per_m * velocity_m_s
        friction_n = force_n - viscous_n - cable_n + mechanics.load_n
        observations.append((segment, path_mm, friction_n))

    def compute_residuals(parameters: FloatArray) -> FloatArray:
        presliding_mm, dither_mm_s = np.exp(parameters).tolist()
        residuals = []
        for segment, path_mm, friction_n in observations:
            dither_mm = dither_mm_s * segment.period_s
            friction_states = _compute_friction_states(path_mm, dither_mm, presliding_mm)
            filtered_states = segment.apply_low_pass(friction_states, _REVERSAL_HZ)
            modelled_n = mechanics.friction_n * filtered_states
            residuals.append((modelled_n - friction_n)[_get_interior_slice(segment)])
        return np.concatenate(residuals)

    bounds = np.log([_PRESLIDING_RANGE_MM, (1e-3, _MAX_DITHER_MM_S)]).T
    start = np.clip(np.log([mechanics.presliding_mm, 0.2]), bounds[0] + 0.1, bounds[1] - 0.1)
    solution = least_squares(  # type: ignore[operator, unused-ignore]
        compute_residuals, start, bounds=(bounds[0], bounds[1]), xtol=1e-3, max_nfev=15
    )
    presliding_mm, dither_mm_s = np.exp(solution.x).tolist()
    return replace(mechanics, presliding_mm=presliding_mm, dither_mm_s=dither_mm_s)
