"""Designs the feedback that minimises the error, subject to margins on an uncertain plant."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.optimize import Bounds, NonlinearConstraint, minimize

from models.arrays import ComplexArray, FloatArray
from models.control.linear_model import (
    LinearFeedback,
    LinearPlant,
    build_frequency_grid,
    compute_margins,
    count_encirclements,
)
from models.errors import DataError

# The margins must hold over these errors of the identified plant.
_MASS_UNCERTAINTY = 0.05
_DELAY_UNCERTAINTY_S = 1.5e-4
_MODE_UNCERTAINTY = 0.04
_DAMPING_FACTOR = 0.8
# In presliding, friction acts as a spring whose stiffness falls and whose loss rises with the
# amplitude. Each pair is a fraction of friction_n / presliding_mm, and a loss factor.
_PRESLIDING_CASES = (
    (0.25, 0.8),
    (0.4, 0.5),
    (0.55, 0.3),
    (0.7, 0.2),
    (0.85, 0.12),
    (1.2, 0.12),
    (1.0, 0.12),
)
# The maximum catch_up_per_s relative to the crossover. It also acts during slow sliding.
_CATCH_UP_FRACTION = 0.45
_CATCH_UP_CLEARANCE = 0.3
# A marginally stable presliding loop may oscillate or hunt, so part of the margins applies there.
_PRESLIDING_MARGIN_FRACTION = 0.7
_STEP_INTERVAL_S = 2.5
# Noise causes random breakaway. At this dither speed, the whole friction force is uncertain.
_BREAKAWAY_SPEED_MM_S = 2.0
# Initial guesses: ratios for kd, ki, and the derivative filter's and the observer's corners.
_PID_GAIN_RATIOS = ((1, 0.05, 8, 1), (1, 0.05, 3, 1))
_OBSERVER_GAIN_RATIOS = ((0.5, 0.005, 8, 2.3), (1, 0.005, 3, 0.5))


@dataclass(frozen=True)
class DesignSpecification:
    noise_mm: float
    """The rms position noise per tick."""
    step_n: float
    """The size of an unmodelled force step, assumed to occur every _STEP_INTERVAL_S."""
    force_noise_n: float
    """The maximum rms force that the position noise may cause."""
    friction_n: float = 0.0
    presliding_mm: float = 0.01
    gain_db: float = 6.0
    phase_deg: float = 35.0


def _iter_perturbed_plants(plant: LinearPlant) -> Iterator[LinearPlant]:
    yield plant
    for mass_sign, delay_sign in ((-1, 1), (1, 1), (-1, -1)):
        perturbed = replace(
            plant,
            mass_kg=plant.mass_kg * (1 + mass_sign * _MASS_UNCERTAINTY),
            delay_s=plant.delay_s + delay_sign * _DELAY_UNCERTAINTY_S,
            viscous_n_s_per_m=plant.viscous_n_s_per_m * _DAMPING_FACTOR,
        )
        shifts = (-_MODE_UNCERTAINTY, 0, _MODE_UNCERTAINTY) if plant.modes else (0,)
        for shift in shifts:
            modes = tuple(
                mode._replace(
                    frequency_hz=mode.frequency_hz * (1 + shift),
                    damping=mode.damping * _DAMPING_FACTOR,
                )
                for mode in plant.modes
            )
            yield replace(perturbed, modes=modes)


def _iter_presliding_plants(
    plant: LinearPlant, specification: DesignSpecification
) -> Iterator[LinearPlant]:
    friction_n, presliding_mm = specification.friction_n, specification.presliding_mm
    if not friction_n:
        return
    for stiffness_fraction, loss_factor in _PRESLIDING_CASES:
        stiffness = stiffness_fraction * 1e3 * friction_n / presliding_mm
        viscous = plant.viscous_n_s_per_m + loss_factor * math.sqrt(stiffness * plant.mass_kg)
        yield replace(plant, stiffness_n_per_m=stiffness, viscous_n_s_per_m=viscous)


def _compute_clearance(loops: ComplexArray, specification: DesignSpecification) -> FloatArray:
    """Return each loop's distance from -1, where 1 is the ellipse through both margins."""
    logarithm = np.log(-loops)
    gain = logarithm.real * (20 / math.log(10) / specification.gain_db)
    phase = logarithm.imag / math.radians(specification.phase_deg)
    return np.asarray(np.sqrt(gain**2 + phase**2))


class _DesignProblem:
    """The parameters are the logarithms of 3 PID gains, 2 corners, and 3 values for each notch."""

    def __init__(
        self, plant: LinearPlant, specification: DesignSpecification, template: LinearFeedback
    ) -> None:
        self._plant, self._specification, self._template = plant, specification, template
        self._frequencies_hz = frequencies_hz = build_frequency_grid(plant, 200)
        perturbed_plants = list(_iter_perturbed_plants(plant))
        presliding_plants = list(_iter_presliding_plants(plant, specification))
        variants = perturbed_plants + presliding_plants
        self._required_clearance = np.ones((len(variants), 1))
        self._required_clearance[len(perturbed_plants) :] = _PRESLIDING_MARGIN_FRACTION
        self._responses = np.array(
            [variant.compute_response(frequencies_hz) for variant in variants]
        )
        self._presliding_response = replace(variants[-1], modes=()).compute_response(frequencies_hz)
        self._band_hz = np.gradient(frequencies_hz)
        self._cached_evaluation: tuple[bytes, tuple[float, FloatArray, bool]] | None = None

    def build_feedback(self, log_parameters: FloatArray) -> LinearFeedback:
        kp, ki, kd, filter_hz, disturbance_hz, *notch_parameters = np.exp(log_parameters).tolist()
        notches = zip(
            notch_parameters[::3], notch_parameters[1::3], notch_parameters[2::3], strict=True
        )
        return replace(
            self._template,
            kp_n_per_mm=kp,
            ki_n_per_mm_s=ki,
            kd_n_s_per_mm=kd,
            derivative_filter_hz=filter_hz,
            disturbance_hz=disturbance_hz if self._template.mass_kg else 0.0,
            notches=tuple(
                (hz, width, max(1 - center_gain, 0.0)) for hz, width, center_gain in notches
            ),
        )

    def evaluate_design(self, log_parameters: FloatArray) -> tuple[float, FloatArray, bool]:
        """Return the log of the error variance, each constraint's slack, and a stability flag."""
        if self._cached_evaluation and self._cached_evaluation[0] == log_parameters.tobytes():
            return self._cached_evaluation[1]
        specification, dt = self._specification, self._plant.period_s
        gain = self.build_feedback(log_parameters).compute_response(self._frequencies_hz, dt)
        loops = self._responses * gain
        sensitivity = 1 / (1 + loops[0])

        def integrate_power(response: ComplexArray) -> float:
            return 2 * float(np.abs(response) ** 2 @ self._band_hz)

        omega = 2 * np.pi * self._frequencies_hz
        disturbance_response = self._responses[0] * sensitivity / omega
        noise_to_velocity = omega * self._presliding_response * gain / (1 + loops[-1])
        dither_mm_s = specification.noise_mm * math.sqrt(dt * integrate_power(noise_to_velocity))
        breakaway_n = specification.friction_n * dither_mm_s / _BREAKAWAY_SPEED_MM_S
        step_n = specification.step_n + breakaway_n
        error_mm2 = (
            specification.noise_mm**2 * dt * integrate_power(1 - sensitivity)
            + step_n**2 * integrate_power(disturbance_response) / _STEP_INTERVAL_S
        )
        force_n = specification.noise_mm * math.sqrt(dt * integrate_power(gain * sensitivity))
        slack = (_compute_clearance(loops, specification) - self._required_clearance).min(axis=0)
        # One constraint for every 4 frequencies keeps the constraints few but still smooth.
        slack = np.minimum.reduceat(slack, np.arange(0, len(slack), 4))
        evaluation = (
            math.log(error_mm2),
            np.append(slack, math.log(specification.force_noise_n / force_n)),
            not count_encirclements(loops).any(),
        )
        self._cached_evaluation = log_parameters.tobytes(), evaluation
        return evaluation

    def get_bounds(self, notch_count: int) -> list[tuple[float, float]]:
        rate_hz = 1 / self._plant.period_s
        limits = [(1e-4, 1e4), (1e-4, 1e7), (1e-6, 100), (1, rate_hz), (0.01, rate_hz / 10)]
        for mode in self._plant.modes[:notch_count]:
            limits += [(0.6 * mode.frequency_hz, 1.6 * mode.frequency_hz), (0.1, 1), (0.02, 1)]
        return [(math.log(low), math.log(high)) for low, high in limits]

    def iter_initial_guesses(self, notch_count: int) -> Iterator[FloatArray]:
        """Yield stable initial guesses, each near the highest crossover that the margins allow."""
        plant = self._plant
        low, high = np.array(self.get_bounds(notch_count)).T
        gain_ratios = _OBSERVER_GAIN_RATIOS if self._template.mass_kg else _PID_GAIN_RATIOS
        center_gains = (0.05, 0.7) if notch_count else (1,)
        for ratios, center_gain in product(gain_ratios, center_gains):
            kd_ratio, ki_ratio, filter_ratio, observer_ratio = ratios
            for omega in np.geomspace(0.5, 0.005, 20) / (plant.delay_s + plant.period_s / 2):
                kd, hz = 1e-3 * plant.mass_kg * omega, omega / (2 * math.pi)
                kp = (kd + 1e-3 * plant.viscous_n_s_per_m) * omega / 4
                ki = kp * omega * ki_ratio
                guess = [kp, ki, kd * kd_ratio, filter_ratio * hz, observer_ratio * hz]
                for mode in plant.modes[:notch_count]:
                    guess += [mode.frequency_hz, 0.5, center_gain]
                log_parameters = np.clip(np.log(guess), low, high)
                _, slack, stable = self.evaluate_design(log_parameters)
                if stable and slack.min() > -0.1:
                    yield log_parameters
                    break

    def iter_improved_designs(
        self, log_parameters: FloatArray, notch_count: int
    ) -> Iterator[tuple[float, FloatArray]]:
        """Yield (cost, parameters) for each feasible iterate.

        The trust region keeps a step from moving the Nyquist curve across -1.
        """
        low, high = np.array(self.get_bounds(notch_count)).T
        trust_radius, best_cost = 0.7, math.inf
        for _ in range(8):
            trust_region = [log_parameters - trust_radius, log_parameters + trust_radius]
            solution = minimize(  # type: ignore[call-overload]
                lambda x: self.evaluate_design(x)[0],
                log_parameters,
                method="SLSQP",
                bounds=Bounds(*np.clip(trust_region, low, high)),
                constraints=NonlinearConstraint(lambda x: self.evaluate_design(x)[1], 0, np.inf),
                options={"maxiter": 15, "ftol": 1e-3},
            ).x
            cost, slack, stable = self.evaluate_design(solution)
            if not stable or slack.min() < -0.01:
                trust_radius /= 2
                continue
            yield cost, solution
            if cost > best_cost - 0.01:
                return
            log_parameters, best_cost = solution, cost


def design_feedback(
    plant: LinearPlant, specification: DesignSpecification, delay_s: float | None
) -> LinearFeedback:
    """`delay_s` is control.delay_s for the disturbance observer, or None for a plain PID."""
    template = LinearFeedback(0, 0, 0, 1)
    if delay_s is not None:
        template = replace(template, mass_kg=plant.mass_kg, delay_s=delay_s)
    problem, notch_count = _DesignProblem(plant, specification, template), min(len(plant.modes), 2)
    candidates = [
        candidate
        for start in problem.iter_initial_guesses(notch_count)
        for candidate in problem.iter_improved_designs(start, notch_count)
    ]
    if not candidates:
        raise DataError(
            f"No gains achieve margins of {specification.gain_db:g} dB and "
            f"{specification.phase_deg:g}° on this stage. Request smaller margins, raise "
            "loop.rate_hz, or stiffen the mounts of the motor and magnet."
        )
    _, best_parameters = min(candidates, key=lambda candidate: candidate[0])
    return problem.build_feedback(best_parameters)


def compute_catch_up_rate(
    plant: LinearPlant, feedback: LinearFeedback, specification: DesignSpecification
) -> float:
    """Return the highest catch_up_per_s that keeps every presliding case stable, or 0.

    While the stage sticks, it adds an integral gain of that rate times the presliding stiffness.
    """
    hz, dt = build_frequency_grid(plant, 800), plant.period_s
    gain = feedback.compute_response(hz, dt)
    integrator = dt / (1 - np.exp(-2j * np.pi * dt * hz))
    presliding_cases = [
        (1e-3 * variant.stiffness_n_per_m, variant.compute_response(hz))
        for variant in _iter_presliding_plants(plant, specification)
    ]
    if not presliding_cases:
        return 0.0
    max_rate = _CATCH_UP_FRACTION * 2 * math.pi * compute_margins(plant, feedback).crossover_hz
    for rate in (max_rate * np.geomspace(1, 0.1, 12)).tolist():
        loops = np.array(
            [
                response * (gain + rate * stiffness * integrator)
                for stiffness, response in presliding_cases
            ]
        )
        stable = not count_encirclements(loops).any()
        if stable and _compute_clearance(loops, specification).min() > _CATCH_UP_CLEARANCE:
            return float(rate)
    return 0.0
