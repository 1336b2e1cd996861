"""The identification sequence. Each step provides the parameters that make the next one safe."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np

from controller.commissioning.tuning.excitation import identify_with_bursts
from controller.commissioning.tuning.experiment_runner import ExperimentRunner
from controller.commissioning.tuning.gains import convert_to_control_settings
from controller.commissioning.tuning.plan import TuningPlan
from controller.core.control_settings import ControlSettings
from controller.errors import HallservoError
from models.control import frequency_response
from models.control.feedback_design import (
    DesignSpecification,
    compute_catch_up_rate,
    design_feedback,
)
from models.control.linear_model import LinearFeedback, LinearPlant
from models.control.mechanics import (
    MechanicalParameters,
    fit_presliding,
    fit_reversals,
    fit_sliding,
)
from models.control.motion_segment import MotionSegment
from models.control.pid_rule import compute_pid_gains

# With its roll-off, a loop of this bandwidth is stable with any typical resonance.
_CONSERVATIVE_BANDWIDTH_RAD_S = 80.0
_SWEEP_PASS_COUNTS = (2, 8)
# Above this ratio of friction to mass, sine bursts estimate the mass poorly.
_FRICTION_DOMINANCE_M_S2 = 5.0
_REVERSAL_SINES = ((1.2, 2), (3.0, 3))
"""The frequency in Hz and the cycle count of each small sine move."""
_TRIAL_MM = 1.0
_TRIAL_HZ = 0.55
_ACCEPTABLE_SIGMAS = 2.0
_PRESLIDING_FACTORS = (1.0, 1.2, 1.45, 1.75)
# The assumed feed-forward error: this fraction of friction, plus a constant force.
_UNMODELLED_FRICTION_FRACTION = 0.05
_UNMODELLED_FORCE_N = 0.02
_FORCE_NOISE_FRACTION = 0.1


@dataclass(frozen=True)
class IdentificationResult:
    mechanics: MechanicalParameters
    plant: LinearPlant
    measured_response: frequency_response.FrequencyResponse
    specification: DesignSpecification
    control: ControlSettings
    validation_segment: MotionSegment
    """A sine move recorded with `control`."""


def _build_plant(mechanics: MechanicalParameters, segment: MotionSegment) -> LinearPlant:
    delay_s = max(mechanics.delay_s - segment.measurement_delay_s, 0.0)
    cable_n_per_m = max(mechanics.cable_n_per_m, 0.0)
    return LinearPlant(
        segment.period_s, mechanics.mass_kg, delay_s, mechanics.viscous_n_s_per_m, cable_n_per_m
    )


class TuningExperiment:
    def __init__(
        self, runner: ExperimentRunner, plan: TuningPlan, report_progress: Callable[[float], None]
    ) -> None:
        self._runner, self._plan, self._report_progress = runner, plan, report_progress

    def run_experiment(self) -> IdentificationResult:
        mechanics, burst, burst_hz, noise_mm = identify_with_bursts(self._runner, self._plan)
        self._report_progress(0.25)
        if mechanics.friction_n > _FRICTION_DOMINANCE_M_S2 * mechanics.mass_kg:
            # The bursts then tend to overestimate the mass, and too little gain is the safer error.
            mechanics = replace(mechanics, mass_kg=mechanics.mass_kg / 2)
        with self._runner.enable_with_gains(self._build_conservative_control(mechanics, noise_mm)):
            self._runner.move_to(self._plan.low_mm, self._plan.speed_mm_s / 2)
            sine_segment = self._record_full_span_sine()
        mechanics, noise_mm = fit_sliding(sine_segment, mechanics), sine_segment.estimate_noise_mm()
        self._check_forces(mechanics)
        # The short sweep estimates the mass, which sets the gains and the force of the long sweep.
        for pass_count, progress in zip(_SWEEP_PASS_COUNTS, (0.45, 0.7), strict=True):
            measured = self._measure_response(mechanics, noise_mm, pass_count)
            plant = frequency_response.fit_plant(measured, _build_plant(mechanics, sine_segment))
            delay_s = plant.delay_s + sine_segment.measurement_delay_s
            mechanics = replace(mechanics, mass_kg=plant.mass_kg, delay_s=delay_s)
            mechanics = fit_sliding(sine_segment, mechanics)
            self._report_progress(progress)
        viscous_n_s_per_m = min(plant.viscous_n_s_per_m, mechanics.viscous_n_s_per_m)
        plant = replace(
            _build_plant(mechanics, sine_segment),
            viscous_n_s_per_m=viscous_n_s_per_m,
            modes=plant.modes,
        )
        mechanics = fit_presliding(burst, burst_hz, mechanics, plant.modes)
        specification = self._build_specification(mechanics, noise_mm)
        feedback = design_feedback(plant, specification, mechanics.delay_s)
        catch_up_per_s = compute_catch_up_rate(plant, feedback, specification)
        mechanics = replace(mechanics, catch_up_per_s=catch_up_per_s)
        self._report_progress(0.75)
        mechanics = self._identify_reversal_friction(mechanics, feedback, noise_mm)
        control = self._build_control(mechanics, feedback)
        with self._runner.enable_with_gains(control):
            self._runner.move_to(self._plan.low_mm, self._plan.speed_mm_s / 2)
            validation_segment = self._record_full_span_sine(cycles=1)
            self._runner.move_to(self._plan.centre_mm, self._plan.speed_mm_s)
        return IdentificationResult(
            mechanics, plant, measured, specification, control, validation_segment
        )

    def _build_specification(
        self, mechanics: MechanicalParameters, noise_mm: float
    ) -> DesignSpecification:
        return DesignSpecification(
            noise_mm=noise_mm,
            step_n=_UNMODELLED_FORCE_N + _UNMODELLED_FRICTION_FRACTION * mechanics.friction_n,
            force_noise_n=_FORCE_NOISE_FRACTION * self._plan.force_n,
            friction_n=mechanics.friction_n,
            presliding_mm=mechanics.presliding_mm,
            gain_db=self._plan.gain_db,
            phase_deg=self._plan.phase_deg,
        )

    def _build_control(
        self, mechanics: MechanicalParameters, feedback: LinearFeedback
    ) -> ControlSettings:
        return convert_to_control_settings(
            feedback, **asdict(mechanics), holding_brake=self._plan.holding_brake
        )

    def _build_conservative_control(
        self, mechanics: MechanicalParameters, noise_mm: float
    ) -> ControlSettings:
        plan, mass_n_s2_per_mm = self._plan, 1e-3 * mechanics.mass_kg
        noise_limited_omega = math.sqrt(
            _FORCE_NOISE_FRACTION / 2 * plan.force_n / (4 * noise_mm * mass_n_s2_per_mm + 1e-12)
        )
        delay_limited_omega = 0.4 / (mechanics.delay_s + plan.period_s)
        omega = min(_CONSERVATIVE_BANDWIDTH_RAD_S, delay_limited_omega, noise_limited_omega)
        filter_hz = 4 * omega / (2 * math.pi)
        feedback = compute_pid_gains(
            mechanics.mass_kg, omega, kp_divisor=3, ki_divisor=24, filter_hz=filter_hz
        )
        return self._build_control(mechanics, feedback)

    def _record_full_span_sine(self, cycles: int = 2) -> MotionSegment:
        span_mm = self._plan.span_mm
        return self._runner.record_sine(span_mm, self._plan.compute_max_sine_hz(span_mm), cycles)

    def _compute_force_margin_n(self, mechanics: MechanicalParameters) -> float:
        cable_n = 1e-3 * abs(mechanics.cable_n_per_m) * self._plan.span_mm / 2
        return self._plan.force_n - mechanics.friction_n - abs(mechanics.load_n) - cable_n

    def _check_forces(self, mechanics: MechanicalParameters) -> None:
        load_n = abs(mechanics.load_n)
        if load_n > mechanics.friction_n and not self._plan.holding_brake:
            raise HallservoError(
                f"A constant load of {load_n:.2f} N acts on the stage, and friction holds only "
                f"{mechanics.friction_n:.2f} N. Every fault disables the motor, and the stage "
                "would then fall. Counterbalance the load, or fit a brake that the drive engages "
                "when it disables and set control.holding_brake: true."
            )
        if (margin_n := self._compute_force_margin_n(mechanics)) < 0.1 * self._plan.force_n:
            raise HallservoError(
                f"Friction, cable and load require {self._plan.force_n - margin_n:.2f} N, more "
                f"than 90% of limits.force_n ({self._plan.force_n:g}). Raise limits.force_n."
            )

    def _measure_response(
        self, mechanics: MechanicalParameters, noise_mm: float, pass_count: int
    ) -> frequency_response.FrequencyResponse:
        """Apply chirps at constant velocity, where friction is constant and the plant is linear."""
        plan = self._plan
        speed_mm_s = plan.span_mm / plan.PASS_S
        peak_n = 0.8 * self._compute_force_margin_n(mechanics)
        chirp_n = frequency_response.generate_chirp(
            plan.period_s, peak_n, mechanics.mass_kg, speed_mm_s / 3
        )
        forces_n = np.resize(chirp_n, round(plan.PASS_S / plan.period_s))
        segments = []
        with self._runner.enable_with_gains(self._build_conservative_control(mechanics, noise_mm)):
            self._runner.move_to(plan.low_mm, speed_mm_s)
            for pass_index in range(pass_count):
                end_mm = plan.low_mm if pass_index % 2 else plan.high_mm
                segments.append(self._runner.record_excited_move(forces_n, end_mm, speed_mm_s))
        return frequency_response.estimate_response(segments, noise_mm)

    def _identify_reversal_friction(
        self, mechanics: MechanicalParameters, feedback: LinearFeedback, noise_mm: float
    ) -> MechanicalParameters:
        """Fit the presliding parameters. They depend on the dither that `feedback` causes."""
        # With catch_up_per_s at 0, small fast sine moves can develop into stick-slip.
        best = self._fit_reversals(mechanics, feedback) if mechanics.catch_up_per_s else mechanics
        min_error_mm = self._measure_trial_error_mm(best, feedback)
        # A light stage with high friction and a low resonance can oscillate while it sticks, which
        # biases that fit. If the error remains high, try other values of presliding_mm directly.
        for factor in _PRESLIDING_FACTORS:
            if min_error_mm < _ACCEPTABLE_SIGMAS * noise_mm:
                break
            candidate = replace(mechanics, presliding_mm=factor * mechanics.presliding_mm)
            if (error_mm := self._measure_trial_error_mm(candidate, feedback)) < min_error_mm:
                best, min_error_mm = candidate, error_mm
        return best

    def _fit_reversals(
        self, mechanics: MechanicalParameters, feedback: LinearFeedback
    ) -> MechanicalParameters:
        plan = self._plan
        span_mm = min(max(25 * mechanics.presliding_mm, 0.2), plan.span_mm / 4)
        with self._runner.enable_with_gains(self._build_control(mechanics, feedback)):
            self._runner.move_to(plan.low_mm, plan.speed_mm_s / 2)
            max_sine_hz = plan.compute_max_sine_hz(span_mm)
            segments = [
                self._runner.record_sine(span_mm, min(frequency_hz, max_sine_hz), cycles)
                for frequency_hz, cycles in _REVERSAL_SINES
            ]
        return fit_reversals(segments, mechanics)

    def _measure_trial_error_mm(
        self, mechanics: MechanicalParameters, feedback: LinearFeedback
    ) -> float:
        """Return the mean absolute following error over one cycle of a slow sine move."""
        span_mm = min(_TRIAL_MM, self._plan.span_mm)
        frequency_hz = min(_TRIAL_HZ, self._plan.compute_max_sine_hz(span_mm))
        with self._runner.enable_with_gains(self._build_control(mechanics, feedback)):
            segment = self._runner.record_sine(span_mm, frequency_hz, cycles=1)
        return float(np.abs(segment.error_mm).mean())
