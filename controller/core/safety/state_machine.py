"""The axis state machine: it latches faults, and enables and disables the drive.

`power_state` is the requested CiA 402 state. It follows each controlword immediately, so no edge is
lost. `phase` is the progress of the drive and the servo. `reported_state` combines the two.
"""

from dataclasses import dataclass, field
from enum import IntEnum

from controller.core.faults import Fault, FaultReaction
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.cia402 import PowerState
from drivers.cia402_drive.signals import DriveFeedback

_ENABLE_TIMEOUT_NS = 2_000_000_000
_STOP_TIMEOUT_NS = 1_000_000_000
_DRIVE_RESET_NS = 200_000_000
_WARNING_HOLD_NS = 1_000_000_000
# The maximum delay from a controlword to the statusword that reflects it.
_FEEDBACK_DELAY_TICKS = 4
_NEXT_CONTROLWORD = {
    PowerState.SWITCH_ON_DISABLED: p402.SHUTDOWN,
    PowerState.READY_TO_SWITCH_ON: p402.SWITCH_ON,
    PowerState.SWITCHED_ON: p402.ENABLE_OPERATION,
}


class AxisPhase(IntEnum):
    OFF = 0
    STARTING = 1
    RUNNING = 2
    BRAKING = 3
    QUICK_STOPPING = 4
    DISABLING = 5


SERVO_ACTIVE_PHASES = (AxisPhase.RUNNING, AxisPhase.BRAKING)


@dataclass
class StateMachineState:
    power_state: PowerState = PowerState.SWITCH_ON_DISABLED
    phase: AxisPhase = AxisPhase.OFF
    phase_start_ns: int = 0
    drive_controlword: int = p402.DISABLE_VOLTAGE
    fault: Fault | None = None
    fault_detail: str = ""
    warning_expiry_ns: dict[int, int] = field(default_factory=dict)
    """The expiry time of each active warning, by its warning bit."""
    reset_until_ns: int = 0
    drive_was_online: bool = False
    stop_requested: bool = False
    """A stop was requested after the fault, so the fault reaction must not back off."""
    shutting_down: bool = False


class StateMachineView:
    """The read-only side of `AxisStateMachine`, for components that must not command it."""

    def __init__(self) -> None:
        self.now_ns = 0
        self.state = StateMachineState()

    @property
    def power_state(self) -> PowerState:
        return self.state.power_state

    @property
    def phase(self) -> AxisPhase:
        return self.state.phase

    @property
    def fault(self) -> Fault | None:
        return self.state.fault

    @property
    def fault_detail(self) -> str:
        return self.state.fault_detail

    @property
    def stop_requested(self) -> bool:
        return self.state.stop_requested

    @property
    def drive_online(self) -> bool:
        return self.state.drive_was_online

    @property
    def servo_active(self) -> bool:
        return self.state.phase in SERVO_ACTIVE_PHASES

    @property
    def closed(self) -> bool:
        """A shutdown has begun, and the drive is disabled."""
        return self.state.shutting_down and self.state.phase is AxisPhase.OFF

    @property
    def active(self) -> bool:
        """The power stage is enabled, or enabling has been requested."""
        state = self.state
        return state.phase is not AxisPhase.OFF or state.power_state in p402.POWERED_STATES

    @property
    def resetting_drive(self) -> bool:
        return self.now_ns < self.state.reset_until_ns

    @property
    def warning_mask(self) -> int:
        return sum(self.state.warning_expiry_ns)

    @property
    def reported_state(self) -> PowerState:
        power_state, phase = self.state.power_state, self.state.phase
        if power_state is PowerState.FAULT:
            return power_state if phase is AxisPhase.OFF else PowerState.FAULT_REACTION_ACTIVE
        if power_state is PowerState.QUICK_STOP_ACTIVE:
            return power_state
        if phase in SERVO_ACTIVE_PHASES:
            return PowerState.OPERATION_ENABLED
        if power_state is PowerState.OPERATION_ENABLED:
            return PowerState.SWITCHED_ON
        return power_state


class AxisStateMachine(StateMachineView):
    def __init__(self, period_ns: int) -> None:
        super().__init__()
        self._feedback_delay_ns = _FEEDBACK_DELAY_TICKS * period_ns

    def report_fault(self, fault: Fault, detail: str = "") -> None:
        """Latch only the first fault. A later one can still escalate to a quick stop."""
        state = self.state
        if fault.reaction is FaultReaction.WARN:
            state.warning_expiry_ns[fault.warning_bit] = self.now_ns + _WARNING_HOLD_NS
            return
        if state.fault is None:
            state.fault, state.fault_detail, state.power_state = fault, detail, PowerState.FAULT
        if fault.reaction is FaultReaction.QUICK_STOP:
            self.request_drive_quick_stop()

    def update_fault_detail(self, fault: Fault, detail: str) -> None:
        if self.state.fault is fault:
            self.state.fault_detail = detail

    def clear_warning(self, warning: Fault) -> None:
        self.state.warning_expiry_ns.pop(warning.warning_bit, None)

    def request_drive_quick_stop(self) -> None:
        if self.state.phase in SERVO_ACTIVE_PHASES:
            self._enter_phase(AxisPhase.QUICK_STOPPING)

    def apply_controlword(self, controlword: int, may_resume: bool) -> None:
        state = self.state
        if not state.shutting_down:
            state.power_state = p402.compute_next_state(state.power_state, controlword, may_resume)

    def request_stop(self) -> None:
        if self.state.fault is None:
            self.state.power_state = PowerState.SWITCH_ON_DISABLED
        else:
            self.state.stop_requested = True

    def begin_shutdown(self) -> None:
        """Ignore every later controlword, so that the axis cannot be enabled again."""
        self.state.shutting_down = True

    def reset_fault(self) -> None:
        state = self.state
        if state.fault is not None and state.phase is AxisPhase.OFF:
            state.fault, state.fault_detail = None, ""
            state.power_state = PowerState.SWITCH_ON_DISABLED
            state.reset_until_ns, state.stop_requested = self.now_ns + _DRIVE_RESET_NS, False

    def begin_tick(self, now_ns: int, drive: DriveFeedback) -> None:
        self.now_ns, state = now_ns, self.state
        if state.warning_expiry_ns:
            state.warning_expiry_ns = {
                bit: expiry_ns
                for bit, expiry_ns in state.warning_expiry_ns.items()
                if expiry_ns > now_ns
            }
        # Reset the drive on connection: its watchdog normally expired at the last disconnection.
        if drive.online and not state.drive_was_online and state.fault is None:
            state.reset_until_ns = now_ns + _DRIVE_RESET_NS
        state.drive_was_online = drive.online

    def advance_phase(
        self, drive: DriveFeedback, at_rest: bool, holds_after_quick_stop: bool
    ) -> None:
        """Make at most one phase transition towards the requested `power_state`."""
        state, drive_state = self.state, p402.decode_power_state(drive.statusword)
        enable_requested = state.power_state is PowerState.OPERATION_ENABLED
        if state.phase is AxisPhase.RUNNING:
            if not enable_requested:
                self._enter_phase(AxisPhase.BRAKING)
        elif state.phase is AxisPhase.BRAKING:
            holding = holds_after_quick_stop and state.power_state is PowerState.QUICK_STOP_ACTIVE
            if enable_requested:
                self._enter_phase(AxisPhase.RUNNING)
            elif at_rest and not holding:
                self._enter_phase(AxisPhase.DISABLING)
        elif state.phase is AxisPhase.STARTING:
            self._advance_enable_sequence(drive.online, drive_state, enable_requested)
        elif state.phase is not AxisPhase.OFF:
            self._advance_disable_sequence(drive_state)
        elif enable_requested:
            self._enter_phase(AxisPhase.STARTING)
        elif state.power_state is PowerState.QUICK_STOP_ACTIVE:
            state.power_state = PowerState.SWITCH_ON_DISABLED

    def compute_drive_controlword(self, drive: DriveFeedback) -> int:
        """Return the drive's controlword. Only STARTING, RUNNING and BRAKING enable it."""
        state, drive_state = self.state, p402.decode_power_state(drive.statusword)
        controlword = p402.DISABLE_VOLTAGE
        if state.phase in SERVO_ACTIVE_PHASES:
            controlword = p402.ENABLE_OPERATION
        elif state.phase is AxisPhase.QUICK_STOPPING:
            controlword = p402.QUICK_STOP
        elif drive.online and drive_state not in p402.FAULT_STATES:
            state.reset_until_ns = 0
            if state.phase is AxisPhase.STARTING:
                controlword = _NEXT_CONTROLWORD.get(drive_state, controlword)
        elif drive.online and drive_state is PowerState.FAULT and self.resetting_drive:
            controlword = p402.FAULT_RESET
        state.drive_controlword = controlword
        return controlword

    def _enter_phase(self, phase: AxisPhase) -> None:
        self.state.phase, self.state.phase_start_ns = phase, self.now_ns

    def _advance_enable_sequence(
        self, online: bool, drive_state: PowerState, enable_requested: bool
    ) -> None:
        enable_sent = self.state.drive_controlword == p402.ENABLE_OPERATION
        if not enable_requested:
            self._enter_phase(AxisPhase.DISABLING)
        elif online and enable_sent and drive_state is PowerState.OPERATION_ENABLED:
            self._enter_phase(AxisPhase.RUNNING)
        elif self.now_ns - self.state.phase_start_ns > _ENABLE_TIMEOUT_NS:
            if online:
                self.report_fault(Fault.DRIVE_DISABLED, f"enabling timed out in {drive_state.name}")
            else:
                self.report_fault(Fault.DRIVE_LOST, "enabling timed out while it was offline")

    def _advance_disable_sequence(self, drive_state: PowerState) -> None:
        elapsed_ns = self.now_ns - self.state.phase_start_ns
        drive_powered = (
            drive_state in p402.POWERED_STATES or drive_state is PowerState.FAULT_REACTION_ACTIVE
        )
        disable_confirmed = elapsed_ns >= self._feedback_delay_ns and not drive_powered
        if disable_confirmed or elapsed_ns > _STOP_TIMEOUT_NS:
            self._enter_phase(AxisPhase.OFF)
