"""Monitors the loop timing, the drive and the position feedback."""

from dataclasses import dataclass

from controller.core.faults import FAULTS_BY_CODE, Fault
from controller.core.feedback.position_feedback import PositionEstimate
from controller.core.safety.state_machine import AxisPhase, AxisStateMachine
from controller.core.signals import TickInputs
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.cia402 import PowerState
from drivers.linux.can_port import CanLinkState

# A leaky-bucket count of missed ticks. It grows while more than 10% of the ticks are missed.
_OVERLOAD_THRESHOLD_TICKS = 20.0
_OVERLOAD_DECAY_PER_TICK = 0.1


@dataclass
class HealthMonitorState:
    time_ns: int | None = None
    overload_ticks: float = 0.0
    missed_count: int = 0
    max_late_ns: int = 0
    drive_at_limit: bool = False
    drive_emcy_code: int = 0


class HealthMonitor:
    def __init__(
        self, state_machine: AxisStateMachine, period_ns: int, max_pause_ns: int, has_drive: bool
    ) -> None:
        self._state_machine = state_machine
        self._period_ns = period_ns
        self._max_pause_ns = max_pause_ns
        self._has_drive = has_drive
        self.state = HealthMonitorState()

    @property
    def missed_count(self) -> int:
        return self.state.missed_count

    @property
    def max_late_ns(self) -> int:
        return self.state.max_late_ns

    @property
    def drive_emcy_code(self) -> int:
        return self.state.drive_emcy_code

    def check_health(self, inputs: TickInputs, estimate: PositionEstimate) -> None:
        # Only the first fault is latched, so causes are checked before their effects.
        self._check_timing(inputs)
        if self._has_drive:
            self._check_drive(inputs)
        self._check_position(estimate)

    def _check_timing(self, inputs: TickInputs) -> None:
        state, state_machine = self.state, self._state_machine
        state.missed_count += inputs.missed_count
        state.max_late_ns = max(state.max_late_ns, inputs.late_ns)
        interval_ns = self._period_ns if state.time_ns is None else inputs.time_ns - state.time_ns
        state.time_ns = inputs.time_ns
        if not state_machine.servo_active:
            state.overload_ticks = 0.0
            return
        skipped_ticks = interval_ns / self._period_ns - 1
        overload_ticks = state.overload_ticks + skipped_ticks - _OVERLOAD_DECAY_PER_TICK
        state.overload_ticks = max(overload_ticks, 0.0)
        if interval_ns > self._max_pause_ns:
            state_machine.report_fault(Fault.LOOP_PAUSED, f"{interval_ns / 1e6:.0f} ms")
        elif state.overload_ticks > _OVERLOAD_THRESHOLD_TICKS:
            state_machine.report_fault(Fault.LOOP_OVERLOADED)

    def _check_drive(self, inputs: TickInputs) -> None:
        state_machine, drive = self._state_machine, inputs.drive
        servo_active = state_machine.servo_active
        self.state.drive_emcy_code = drive.emcy_code
        if servo_active and inputs.drive_link != CanLinkState.UP:
            bus_off = inputs.drive_link == CanLinkState.BUS_OFF
            state_machine.report_fault(Fault.DRIVE_BUS_OFF if bus_off else Fault.DRIVE_BUS_DOWN)
        if not drive.online:
            state_machine.report_fault(Fault.DRIVE_LOST if servo_active else Fault.DRIVE_OFFLINE)
            return
        if state_machine.warning_mask:
            state_machine.clear_warning(Fault.DRIVE_OFFLINE)
        drive_state = p402.decode_power_state(drive.statusword)
        at_limit = bool(drive.statusword & p402.INTERNAL_LIMIT)
        if drive_state in p402.FAULT_STATES and not state_machine.resetting_drive:
            state_machine.report_fault(Fault.DRIVE_FAULT, f"error code 0x{drive.emcy_code:04X}")
        elif servo_active and drive_state is not PowerState.OPERATION_ENABLED:
            state_machine.report_fault(Fault.DRIVE_DISABLED, f"its state is {drive_state.name}")
        # Only the rising edge is a fault, so that the stage can be moved off the limit switch.
        elif servo_active and at_limit and not self.state.drive_at_limit:
            state_machine.report_fault(Fault.LIMIT_SWITCH)
        self.state.drive_at_limit = at_limit

    def _check_position(self, estimate: PositionEstimate) -> None:
        state_machine = self._state_machine
        if estimate.valid and estimate.jogging:
            state_machine.report_fault(Fault.NO_POSITION)
        elif estimate.valid:
            if state_machine.warning_mask:
                state_machine.clear_warning(Fault.NO_POSITION)
        elif state_machine.servo_active or state_machine.phase is AxisPhase.STARTING:
            state_machine.report_fault(FAULTS_BY_CODE[estimate.fault_code], estimate.error_message)
        else:
            state_machine.report_fault(Fault.NO_POSITION)
        if estimate.failed_sensors:
            state_machine.report_fault(Fault.SENSOR_LEFT_OUT)
        if estimate.drift >= 1:
            state_machine.report_fault(Fault.DRIFT)
