"""The position control law: feed-forward, PID, a disturbance observer and notch filters.

docs/tuning.md gives the equations, and models/control/linear_model.py is the linear model.
"""

import math
from dataclasses import dataclass, field

from controller.core.control.trajectory import TrajectoryGenerator
from controller.core.control_settings import ControlSettings
from controller.core.feedback.position_feedback import PositionEstimate
from controller.core.settings import AxisParameters
from controller.core.signals import Demand
from models.control.filters import (
    MAX_DELAY_TICKS,
    compute_delay_ticks,
    compute_low_pass_alpha,
    compute_notch_coefficients,
)
from models.control.friction import update_dahl_state

# With zero integral gain, the offset that a gain change puts in the integrator decays at this rate.
_INTEGRAL_LEAK_HZ = 1.0


@dataclass
class PositionControllerState:
    time_ns: int | None = None
    error_mm: float = 0.0
    raw_error_mm_s: float = 0.0
    """The backward difference of the error."""
    error_mm_s: float = 0.0
    """`raw_error_mm_s` after the derivative filter."""
    integral_n: float = 0.0
    disturbance_stage1_n: float = 0.0
    disturbance_n: float = 0.0
    feedback_history_n: list[float] = field(default_factory=lambda: [0.0] * MAX_DELAY_TICKS)
    """The feedback force after saturation, newest first."""
    notch_states: list[tuple[float, float, float, float]] = field(default_factory=list)
    """Each notch filter's last two inputs and outputs."""
    lookahead_demand: Demand = Demand(0.0)
    """The demand at the time when the last command takes effect."""
    friction_state: float = 0.0
    """The state of the Dahl friction model, which follows the demand. It ranges from -1 to 1."""
    load_force_n: float = 0.0
    """The part of the last command that is not meant to accelerate the stage."""


def _compute_static_force_n(gains: ControlSettings, position_mm: float) -> float:
    return 1e-3 * gains.cable_n_per_m * (position_mm - gains.cable_rest_mm) - gains.load_n


def _compute_load_force_n(gains: ControlSettings, state: PositionControllerState) -> float:
    return (
        gains.friction_n * state.friction_state
        + 1e-3 * gains.viscous_n_s_per_m * state.lookahead_demand.velocity_mm_s
        + _compute_static_force_n(gains, state.lookahead_demand.position_mm)
    )


def _compute_direct_terms_n(gains: ControlSettings, state: PositionControllerState) -> float:
    """Return the proportional and load terms, which would step permanently on a gain change."""
    return gains.kp_n_per_mm * state.error_mm + _compute_load_force_n(gains, state)


class PositionController:
    def __init__(
        self, parameters: AxisParameters, trajectory_generator: TrajectoryGenerator, period_ns: int
    ) -> None:
        self._trajectory_generator = trajectory_generator
        self._period_s = period_ns * 1e-9
        self._gains = parameters.control
        self._integral_leak_gain = compute_low_pass_alpha(_INTEGRAL_LEAK_HZ, self._period_s)
        self.state = PositionControllerState()
        self.set_parameters(parameters)

    @property
    def load_force_n(self) -> float:
        return self.state.load_force_n

    def set_parameters(self, parameters: AxisParameters) -> None:
        """Apply new gains with bumpless transfer: the force command stays continuous."""
        state, dt = self.state, self._period_s
        old_gains, new_gains = self._gains, parameters.control
        self._gains = new_gains
        self._limit_n = parameters.limits.force_n
        self._derivative_filter_gain = compute_low_pass_alpha(new_gains.derivative_filter_hz, dt)
        disturbance_hz = new_gains.disturbance_hz if new_gains.mass_kg else 0.0
        self._disturbance_filter_gain = compute_low_pass_alpha(disturbance_hz, dt)
        self._delay_index = compute_delay_ticks(new_gains.delay_s, dt) - 1
        # A command is held for a tick, so feed-forward is evaluated at the middle of that tick.
        self._lookahead_ns = round(1e9 * (new_gains.delay_s + dt / 2))
        self._notch_coefficients = [
            compute_notch_coefficients(*notch_parameters, dt)
            for notch_parameters in new_gains.notches
        ]
        # The integrator absorbs the step in the proportional and load terms.
        shift_n = _compute_load_force_n(old_gains, state) - _compute_load_force_n(new_gains, state)
        old_direct_n = _compute_direct_terms_n(old_gains, state)
        new_direct_n = _compute_direct_terms_n(new_gains, state)
        state.integral_n += old_direct_n - new_direct_n
        state.feedback_history_n = [force_n + shift_n for force_n in state.feedback_history_n]
        if self._disturbance_filter_gain:
            # The disturbance observer would also converge to the shift, so move it there.
            transferred_n = state.integral_n if not old_gains.disturbance_hz else shift_n
            state.integral_n -= transferred_n
            state.disturbance_stage1_n += transferred_n
            state.disturbance_n += transferred_n
        else:
            state.integral_n += state.disturbance_n
            state.disturbance_stage1_n = state.disturbance_n = 0.0
        if shift_n or len(state.notch_states) != len(self._notch_coefficients):
            self._reset_notches(state.feedback_history_n[0])

    def reset_state(self) -> None:
        """Clear the integrator and the filters, after the demand has been set to the estimate."""
        self.state = PositionControllerState()
        self._reset_notches(0.0)

    def compute_force(
        self, now_ns: int, demand: Demand, estimate: PositionEstimate, test_force_n: float
    ) -> float:
        state, gains, limit_n = self.state, self._gains, self._limit_n
        error_mm = (
            demand.position_mm
            + demand.velocity_mm_s * estimate.measurement_offset_s
            - estimate.measured_mm
        )
        if state.time_ns is None:
            self._initialize_state(demand, error_mm)
        dt = self._period_s if state.time_ns is None else (now_ns - state.time_ns) * 1e-9
        state.time_ns = now_ns
        feedforward_n = self._compute_feedforward_n(now_ns, error_mm) + test_force_n
        feedback_n = self._compute_feedback_n(error_mm, dt)
        unsaturated_n = feedforward_n + feedback_n
        if not -limit_n < unsaturated_n < limit_n:
            feedback_n = math.copysign(limit_n, unsaturated_n) - feedforward_n
            self._apply_anti_windup(math.copysign(1.0, unsaturated_n))
        if not gains.ki_n_per_mm_s:
            state.integral_n -= self._integral_leak_gain * state.integral_n
        elif -limit_n < unsaturated_n < limit_n or unsaturated_n * error_mm < 0:
            state.integral_n += gains.ki_n_per_mm_s * error_mm * self._period_s
        state.feedback_history_n.pop()
        state.feedback_history_n.insert(0, feedback_n)
        return unsaturated_n

    def _initialize_state(self, demand: Demand, error_mm: float) -> None:
        """Start with zero force: static friction has been balancing the cable and load forces."""
        state, gains = self.state, self._gains
        state.lookahead_demand, state.error_mm = demand, error_mm
        if gains.friction_n and not gains.holding_brake:
            static_force_n = _compute_static_force_n(gains, demand.position_mm)
            friction_fraction = -static_force_n / gains.friction_n
            state.friction_state = max(-1.0, min(1.0, friction_fraction))

    def _compute_feedforward_n(self, now_ns: int, error_mm: float) -> float:
        """The friction model is driven by the demand, so sensor noise cannot cause chatter."""
        state, gains = self.state, self._gains
        lookahead_demand = self._trajectory_generator.sample_setpoint(now_ns + self._lookahead_ns)
        catch_up_mm = gains.catch_up_per_s * error_mm * self._period_s
        state.friction_state = update_dahl_state(
            state.friction_state,
            lookahead_demand.position_mm - state.lookahead_demand.position_mm + catch_up_mm,
            gains.dither_mm_s * self._period_s,
            gains.presliding_mm,
        )
        state.lookahead_demand = lookahead_demand
        state.load_force_n = _compute_load_force_n(gains, state)
        return state.load_force_n + 1e-3 * gains.mass_kg * lookahead_demand.acceleration_mm_s2

    def _compute_feedback_n(self, error_mm: float, dt: float) -> float:
        state, gains = self.state, self._gains
        raw_error_mm_s = (error_mm - state.error_mm) / dt
        if filter_gain := self._disturbance_filter_gain:
            error_change_mm_s = raw_error_mm_s - state.raw_error_mm_s
            residual_n = 1e-3 * gains.mass_kg * error_change_mm_s / self._period_s
            residual_n += state.feedback_history_n[self._delay_index]
            state.disturbance_stage1_n += filter_gain * (residual_n - state.disturbance_stage1_n)
            state.disturbance_n += filter_gain * (state.disturbance_stage1_n - state.disturbance_n)
        state.error_mm, state.raw_error_mm_s = error_mm, raw_error_mm_s
        state.error_mm_s += self._derivative_filter_gain * (raw_error_mm_s - state.error_mm_s)
        force_n = (
            gains.kp_n_per_mm * error_mm
            + state.integral_n
            + gains.kd_n_s_per_mm * state.error_mm_s
            + state.disturbance_n
        )
        for index, (b0, b1, b2, a1, a2) in enumerate(self._notch_coefficients):
            in1, in2, out1, out2 = state.notch_states[index]
            out = b0 * force_n + b1 * in1 + b2 * in2 - a1 * out1 - a2 * out2
            state.notch_states[index] = force_n, in1, out, out1
            force_n = out
        return force_n

    def _apply_anti_windup(self, sign: float) -> None:
        """Reduce the integrator until integral, disturbance and load sum to the force limit."""
        state = self.state
        accumulated_n = state.integral_n + state.disturbance_n + state.load_force_n
        excess_n = min(sign * accumulated_n - self._limit_n, sign * state.integral_n)
        if excess_n > 0:
            state.integral_n -= sign * excess_n

    def _reset_notches(self, force_n: float) -> None:
        steady_state = (force_n, force_n, force_n, force_n)
        self.state.notch_states = [steady_state] * len(self._notch_coefficients)
