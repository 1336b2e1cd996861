"""Optimises a plain PID for the test sine on the true plant, subject to the stability margins."""

import math
from functools import cache

import numpy as np
from scipy.optimize import minimize

from controller.commissioning.tuning.gains import convert_to_control_settings
from controller.config import budget
from controller.config.settings import Settings
from controller.core.control.position_controller import PositionController
from controller.core.control.trajectory import TrajectoryGenerator
from controller.core.control_settings import ControlSettings
from controller.core.feedback.position_feedback import PositionEstimate
from controller.core.settings import AxisParameters
from controller.scenarios.sine_tracking import AMPLITUDE_MM, CENTRE_MM, FREQUENCY_HZ
from drivers.simulated.clock import SimulatedClock
from models.arrays import FloatArray
from models.control.feedback_design import DesignSpecification, design_feedback
from models.control.linear_model import LinearFeedback, compute_margins
from models.plant.stage import StagePlant
from tools.benchmarks.tracking.stages import build_true_plant, compute_scan_to_force_s

GAIN_MARGIN_DB = 6.0
PHASE_MARGIN_DEG = 35.0
_SCAN_NOISE_MM = 0.002
_MAX_EVALUATIONS = 160
_MAX_FILTER_HZ = 1e4
_INFEASIBLE_UM = 1e6


def _simulate_errors_um(settings: Settings, control: ControlSettings) -> FloatArray:
    """Return the absolute errors over half a period of the sine, including one reversal.

    This uses the real control law and the stage model, but simulates no buses or sensors.
    """
    period_ns, clock = settings.loop.period_ns, SimulatedClock()
    parameters = AxisParameters(control, settings.limits, None)
    stage = StagePlant(settings.simulator.stage, clock)
    trajectory = TrajectoryGenerator(parameters)
    position_controller = PositionController(parameters, trajectory, period_ns)
    limit_n = settings.limits.force_n
    stage.set_position(CENTRE_MM - AMPLITUDE_MM)
    trajectory.hold_position(CENTRE_MM - AMPLITUDE_MM)
    trajectory.plan_sine(0, 2 * AMPLITUDE_MM, FREQUENCY_HZ, 1)
    pending_forces_n = [0.0] * settings.simulator.drive.delay_ticks
    drive_delay_s = len(pending_forces_n) * period_ns * 1e-9
    scan_offset_s = drive_delay_s - compute_scan_to_force_s(settings)
    estimate = PositionEstimate(measurement_offset_s=scan_offset_s)
    half_period_ticks = round(0.5e9 / FREQUENCY_HZ / period_ns)
    sigma_mm = _SCAN_NOISE_MM / math.sqrt(budget.get_scans_per_tick(settings))
    noise_samples_mm = np.random.default_rng(0).normal(0, sigma_mm, 5 * half_period_ticks // 4)
    errors_mm = []
    for tick_index, noise_mm in enumerate(noise_samples_mm.tolist()):
        clock.time_ns = tick_index * period_ns
        stage.set_force(pending_forces_n.pop(0))
        demand, true_mm = trajectory.sample_setpoint(clock.time_ns), stage.position_mm
        estimate.measured_mm = true_mm + stage.velocity_mm_s * scan_offset_s + noise_mm
        force_n = position_controller.compute_force(clock.time_ns, demand, estimate, 0.0)
        pending_forces_n.append(max(-limit_n, min(limit_n, force_n)))
        errors_mm.append(true_mm - demand.position_mm)
    return 1e3 * np.abs(errors_mm[-half_period_ticks:])


@cache
def find_best_pids(settings: Settings) -> tuple[ControlSettings, ControlSettings]:
    """Return the PID with the minimum mean error, and the PID with the minimum peak error."""
    plant = build_true_plant(settings)
    evaluated: dict[ControlSettings, tuple[float, float]] = {}

    def compute_cost(log_gains: FloatArray, metric_index: int) -> float:
        kp, ki, kd, filter_hz = np.exp(log_gains).tolist()
        feedback = LinearFeedback(kp, ki, kd, min(filter_hz, _MAX_FILTER_HZ))
        loop_margins = compute_margins(plant, feedback)
        violation = max(
            1 - loop_margins.gain_db / GAIN_MARGIN_DB,
            1 - loop_margins.phase_deg / PHASE_MARGIN_DEG,
            0,
        )
        if violation or not loop_margins.stable:
            return _INFEASIBLE_UM * (1 + violation)
        if (control := convert_to_control_settings(feedback)) not in evaluated:
            errors_um = _simulate_errors_um(settings, control)
            evaluated[control] = float(errors_um.mean()), float(errors_um.max())
        return evaluated[control][metric_index]

    specification = DesignSpecification(_SCAN_NOISE_MM, 1.0, settings.limits.force_n)
    initial = design_feedback(plant, specification, None)
    initial_gains = [initial.kp_n_per_mm, initial.ki_n_per_mm_s, initial.kd_n_s_per_mm]
    start = np.log([*initial_gains, initial.derivative_filter_hz])
    for metric_index in (0, 1):
        simplex = np.vstack([start, start + 0.3 * np.eye(4)])
        start = minimize(
            compute_cost,
            start,
            (metric_index,),
            "Nelder-Mead",
            options={"maxfev": _MAX_EVALUATIONS, "initial_simplex": simplex, "adaptive": True},
        ).x
    min_mean_pid = min(evaluated, key=lambda candidate: evaluated[candidate][0])
    min_peak_pid = min(evaluated, key=lambda candidate: evaluated[candidate][1])
    return min_mean_pid, min_peak_pid
