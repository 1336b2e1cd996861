"""Computes each tick's force command: runs the control law, the motion monitor and the limit."""

import math
from dataclasses import dataclass

from controller.core.control.excitation import ExcitationGenerator
from controller.core.control.position_controller import PositionController
from controller.core.control.trajectory import TrajectoryGenerator
from controller.core.faults import Fault
from controller.core.feedback.position_feedback import PositionEstimate
from controller.core.safety.motion_monitor import MotionMonitor
from controller.core.safety.state_machine import SERVO_ACTIVE_PHASES, AxisPhase, AxisStateMachine
from controller.core.settings import AxisParameters
from controller.core.signals import Demand
from drivers.cia402_drive.signals import DriveFeedback

_STANDSTILL_MM_S = 1.0
_SETTLE_NS = 10_000_000
# A stage that is still moving this long after its demand has stopped is not under control.
_STANDSTILL_TIMEOUT_NS = 500_000_000
# After these faults the demand differs from the actual position, so the stop is planned from the
# position estimate.
_TRACKING_FAULTS = (Fault.FOLLOWING_ERROR, Fault.OVERSPEED)


@dataclass
class ForceControllerState:
    phase: AxisPhase = AxisPhase.OFF
    demand: Demand = Demand(0.0)
    force_n: float = 0.0
    closed_loop: bool = True
    last_motion_ns: int = 0
    """While braking, the reference time for _SETTLE_NS and _STANDSTILL_TIMEOUT_NS."""


class ForceController:
    def __init__(
        self,
        parameters: AxisParameters,
        trajectory: TrajectoryGenerator,
        position_controller: PositionController,
        motion_monitor: MotionMonitor,
        excitation: ExcitationGenerator,
        state_machine: AxisStateMachine,
    ) -> None:
        self._trajectory = trajectory
        self._position_controller = position_controller
        self._motion_monitor = motion_monitor
        self._excitation = excitation
        self._state_machine = state_machine
        self.state = ForceControllerState()
        self.set_parameters(parameters)

    @property
    def demand(self) -> Demand:
        return self.state.demand

    @property
    def force_n(self) -> float:
        return self.state.force_n

    def set_parameters(self, parameters: AxisParameters) -> None:
        self._limit_n = parameters.limits.force_n

    def detect_standstill(self, estimate: PositionEstimate) -> bool:
        """Return whether braking has ended. Report RUNAWAY if the stage does not stop in time."""
        state, state_machine = self.state, self._state_machine
        if state.phase is not AxisPhase.BRAKING:
            return False
        standstill_ns = state_machine.now_ns - state.last_motion_ns
        if abs(estimate.velocity_mm_s) < _STANDSTILL_MM_S:
            state.last_motion_ns = max(state.last_motion_ns, state_machine.now_ns - _SETTLE_NS)
            return standstill_ns >= _SETTLE_NS
        if standstill_ns > _STANDSTILL_TIMEOUT_NS:
            state_machine.report_fault(Fault.RUNAWAY, "no standstill after braking")
        return False

    def handle_phase_change(self, estimate: PositionEstimate, brake_mm_s2: float) -> None:
        state, phase = self.state, self._state_machine.phase
        if phase not in SERVO_ACTIVE_PHASES:
            self._trajectory.hold_position(estimate.position_mm)
            self._excitation.cancel_sequence()
        elif state.phase not in SERVO_ACTIVE_PHASES:
            self._motion_monitor.arm_checks(estimate)
            self._restart_from_estimate(estimate)
        if phase is AxisPhase.BRAKING and state.phase is not phase:
            self._excitation.cancel_sequence()
            state.last_motion_ns = self._state_machine.now_ns
            self._trajectory.plan_stop(state.last_motion_ns, brake_mm_s2)
        elif phase is AxisPhase.BRAKING:
            self._trajectory.steepen_stop(self._state_machine.now_ns, brake_mm_s2)
        state.phase = phase

    def compute_force(self, estimate: PositionEstimate, drive: DriveFeedback) -> float:
        state, state_machine = self.state, self._state_machine
        now_ns = state_machine.now_ns
        test_force_n, closed_loop = self._excitation.pop_force_sample()
        if not closed_loop:
            self._trajectory.hold_position(estimate.position_mm)
        elif not state.closed_loop:
            self._restart_from_estimate(estimate)
        state.closed_loop = closed_loop
        self._trajectory.enforce_travel(now_ns)
        state.demand = self._trajectory.sample_setpoint(now_ns)
        force_n = 0.0
        if state.phase in SERVO_ACTIVE_PHASES:
            self._check_motion(estimate, drive)
            if not self._trajectory.is_finished(now_ns):
                state.last_motion_ns = now_ns
            if closed_loop:
                force_n = self._position_controller.compute_force(
                    now_ns, state.demand, estimate, test_force_n
                )
            else:
                force_n = test_force_n
            if not math.isfinite(force_n):
                state_machine.report_fault(Fault.SOFTWARE, f"the computed force is {force_n}")
        if not state_machine.servo_active:
            force_n = 0.0
        state.force_n = max(-self._limit_n, min(self._limit_n, force_n))
        self._motion_monitor.update_i2t(state.force_n)
        return state.force_n

    def stop_from_estimate(self, estimate: PositionEstimate) -> None:
        """Plan a stop from the measured position and velocity, and reset the control law."""
        start = Demand(estimate.position_mm, estimate.velocity_mm_s)
        self._trajectory.plan_stop_from(self._state_machine.now_ns, start)
        self._position_controller.reset_state()

    def _restart_from_estimate(self, estimate: PositionEstimate) -> None:
        self.stop_from_estimate(estimate)
        self.state.demand = Demand(estimate.position_mm, estimate.velocity_mm_s)

    def _check_motion(self, estimate: PositionEstimate, drive: DriveFeedback) -> None:
        state, state_machine = self.state, self._state_machine
        violation = self._motion_monitor.check_motion(
            state_machine.now_ns, estimate, state.demand, state.force_n, drive
        )
        if violation is None:
            return
        fault, detail = violation
        state_machine.report_fault(fault, detail)
        if state.phase is AxisPhase.RUNNING and fault in _TRACKING_FAULTS:
            self._restart_from_estimate(estimate)
        elif fault is Fault.FOLLOWING_ERROR:
            # Closed-loop braking has failed, so the drive must stop the stage.
            state_machine.request_drive_quick_stop()
