"""Computes stability margins with python-control, independently of the margins of `tune`."""

import math
from typing import Any

import numpy as np

from controller.errors import HallservoError
from models.control.filters import (
    compute_delay_ticks,
    compute_low_pass_alpha,
    compute_notch_coefficients,
)
from models.control.linear_model import LinearFeedback, LinearPlant, StabilityMargins


def import_python_control() -> Any:
    try:
        import control
    except ImportError:
        raise HallservoError(
            "This benchmark checks margins with python-control. Install hallservo[bench]."
        ) from None
    return control


def _build_discrete_plant(plant: LinearPlant) -> Any:
    """Discretise with a zero-order hold. A fractional delay splits a command over two ticks."""
    ct, dt = import_python_control(), plant.period_s
    # Time is counted in ticks, which keeps the matrices well conditioned.
    s = ct.tf("s") / dt
    stage = 1e3 / (plant.mass_kg * s**2 + plant.viscous_n_s_per_m * s + plant.stiffness_n_per_m)
    modal_factor = 1
    for mode in plant.modes:
        omega = 2 * math.pi * mode.frequency_hz
        resonance = omega**2 / (s**2 + 2 * mode.damping * omega * s + omega**2)
        modal_factor += mode.share * (resonance - 1)
    system = ct.ss(stage * modal_factor)
    whole_ticks, fractional_tick = divmod(plant.delay_s / dt, 1)
    full_step, partial_step = ct.c2d(system, 1), ct.c2d(system, 1 - fractional_tick)
    unit_delay = ct.ss(ct.tf(1, [1, 0], 1))
    same_tick_part = ct.ss(full_step.A, partial_step.B, full_step.C, 0, 1)
    next_tick_part = ct.ss(full_step.A, full_step.B - partial_step.B, full_step.C, 0, 1)
    result = same_tick_part + next_tick_part * unit_delay
    for _ in range(int(whole_ticks)):
        result = result * unit_delay
    return result


def _build_control_law(feedback: LinearFeedback, dt: float) -> Any:
    ct = import_python_control()

    def build_block(numerator: list[float], denominator: list[float]) -> Any:
        return ct.ss(ct.tf(numerator, denominator, 1))

    def build_low_pass(corner_hz: float) -> Any:
        alpha = compute_low_pass_alpha(corner_hz, dt)
        return build_block([alpha, 0], [1, alpha - 1])

    derivative, notch_filter = build_block([1 / dt, -1 / dt], [1, 0]), build_block([1], [1])
    pid = feedback.kd_n_s_per_mm * derivative * build_low_pass(feedback.derivative_filter_hz)
    pid += feedback.kp_n_per_mm
    if feedback.ki_n_per_mm_s:
        pid += build_block([feedback.ki_n_per_mm_s * dt], [1, -1])
    for notch_parameters in feedback.notches:
        b0, b1, b2, a1, a2 = compute_notch_coefficients(*notch_parameters, dt)
        notch_filter = notch_filter * build_block([b0, b1, b2], [1, a1, a2])
    if not (feedback.disturbance_hz and feedback.mass_kg):
        return notch_filter * pid
    observer_hz = feedback.disturbance_hz
    observer_filter = build_low_pass(observer_hz) * build_low_pass(observer_hz)
    delay = build_block([1], [1.0] + [0.0] * compute_delay_ticks(feedback.delay_s, dt))
    observer_feedback = observer_filter * delay
    inertia = 1e-3 * feedback.mass_kg * derivative * derivative
    return ct.feedback(notch_filter, observer_feedback, sign=1) * (pid + observer_filter * inertia)


def compute_oracle_margins(plant: LinearPlant, feedback: LinearFeedback) -> StabilityMargins:
    ct = import_python_control()
    loop = _build_discrete_plant(plant) * _build_control_law(feedback, plant.period_s)
    stable = bool(np.abs(ct.feedback(loop).poles()).max() < 1)
    angles = np.geomspace(1e-3, 0.999 * math.pi, 2500)
    response = ct.frd(loop(np.exp(1j * angles)), angles, smooth=True)
    gains, phases_deg, _, _, crossovers, _ = ct.stability_margins(response, returnall=True)
    return StabilityMargins(
        stable,
        float(np.abs(20 * np.log10(gains)).min(initial=math.inf)),
        float(np.abs(phases_deg).min(initial=180)),
        float(min(crossovers, default=0)) / (2 * math.pi * plant.period_s),
    )
