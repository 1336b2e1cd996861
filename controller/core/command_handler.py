"""Executes the service's commands on an axis with motion control."""

from controller.core import commands
from controller.core.cia402.application import Cia402Application
from controller.core.cia402.modes.base import ModeContext
from controller.core.control.excitation import ExcitationGenerator
from controller.core.control.trajectory import TrajectoryGenerator, TrajectoryLimitError
from controller.core.feedback.position_feedback import PositionFeedback
from controller.core.safety.state_machine import AxisPhase, AxisStateMachine
from drivers.canopen_stack.object_dictionary import ObjectAccessError


class CommandRejectedError(Exception):
    """The message is a clause that completes the service's "Rejected: ..." sentence."""


class CommandHandler:
    def __init__(
        self,
        application: Cia402Application,
        mode_context: ModeContext,
        state_machine: AxisStateMachine,
        position_feedback: PositionFeedback,
        trajectory: TrajectoryGenerator,
        excitation: ExcitationGenerator,
    ) -> None:
        self._application = application
        self._mode_context = mode_context
        self._state_machine = state_machine
        self._position_feedback = position_feedback
        self._trajectory = trajectory
        self._excitation = excitation

    def handle_command(self, command: commands.AxisCommand) -> str | None:
        """Return None, or the reason why `command` was rejected."""
        try:
            self._dispatch_command(command)
        except (CommandRejectedError, ObjectAccessError, TrajectoryLimitError) as error:
            return str(error)
        return None

    def _dispatch_command(self, command: commands.AxisCommand) -> None:
        match command:
            case commands.WriteObjects():
                self._write_objects(command)
            case commands.JogMove():
                self._start_jog(command)
            case commands.StopAxis():
                self._stop_axis()
            case commands.ResetFault():
                self._reset_fault()
            case commands.ConfigureAxis():
                self._accept_configuration(command)
            case commands.UseEncoder(offset_mm):
                self._require_disabled("the feedback source can change only while disabled")
                self._position_feedback.use_encoder(offset_mm)
            case commands.StoreResult(succeeded):
                self._application.finish_store(succeeded)
            case commands.SineMove():
                self._start_sine_move(command)
            case commands.ApplyTestForce(forces_n, closed_loop):
                self._require_local_servo()
                self._excitation.start_sequence(forces_n, closed_loop)

    def _require_disabled(self, error_message: str) -> None:
        if self._state_machine.active:
            raise CommandRejectedError(error_message)

    def _require_local_servo(self) -> None:
        running = self._state_machine.phase is AxisPhase.RUNNING
        if not (running and self._application.local_control):
            raise CommandRejectedError("the axis is not enabled from the command line")

    def _write_objects(self, command: commands.WriteObjects) -> None:
        if command.take_control:
            if fault := self._state_machine.fault:
                fault_message = fault.format_message(self._state_machine.fault_detail)
                raise CommandRejectedError(
                    f"a fault is latched: {fault_message} Then run `hallservo reset`"
                )
            if self._position_feedback.estimate.jogging:
                raise CommandRejectedError("a jog is in progress")
        self._application.write_local_values(command.values, command.take_control)

    def _start_jog(self, command: commands.JogMove) -> None:
        self._require_disabled("the axis is enabled. Use `hallservo stop` first")
        if self._position_feedback.estimate.valid:
            raise CommandRejectedError("the position is valid, so use `hallservo move`")
        self._write_objects(command.writes)
        self._position_feedback.start_jog(command.start_mm)

    def _stop_axis(self) -> None:
        self._state_machine.request_stop()
        # While braking, the trajectory may be a collision back-off.
        if self._state_machine.phase is AxisPhase.BRAKING:
            self._trajectory.plan_stop(self._state_machine.now_ns)

    def _reset_fault(self) -> None:
        if self._state_machine.fault:
            self._require_disabled("the axis is still stopping")
        self._state_machine.reset_fault()

    def _accept_configuration(self, command: commands.ConfigureAxis) -> None:
        """Update the gain objects. The axis, which owns the parameters, then applies them."""
        if command.limits != self._mode_context.limits:
            self._require_disabled("limits change only while the axis is disabled")
        self._application.set_default_gains(command.control)

    def _start_sine_move(self, command: commands.SineMove) -> None:
        self._require_local_servo()
        if not self._mode_context.at_rest:
            raise CommandRejectedError("the axis is still moving")
        if not (command.frequency_hz > 0 and command.cycle_count > 0):
            raise CommandRejectedError("a sine move needs a positive frequency_hz and cycle_count")
        self._trajectory.plan_sine(
            self._state_machine.now_ns, command.span_mm, command.frequency_hz, command.cycle_count
        )
