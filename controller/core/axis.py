"""One axis: position feedback and fault handling, with optional motion control."""

from dataclasses import dataclass, field, replace

from controller.core import commands
from controller.core.axis_config import AxisConfig
from controller.core.components import ComponentRegistry
from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault
from controller.core.feedback.position_feedback import PositionFeedback
from controller.core.feedback.state_estimator import StateEstimator
from controller.core.motion_control import MotionControl, MotionStatus
from controller.core.safety.health_monitor import HealthMonitor
from controller.core.safety.state_machine import AxisStateMachine
from controller.core.settings import AxisParameters
from controller.core.signals import AxisStatus, TickInputs, TickOutputs
from controller.core.tasks.collision import CollisionTask
from drivers.cia402_drive.signals import DriveCommand
from models.position.estimation.estimator import HallPositionEstimator
from models.position.model import load_position_model


@dataclass
class AxisState:
    parameters: AxisParameters
    command: DriveCommand = DriveCommand()
    """The most recent drive command."""
    replies: list[tuple[int, str | None]] = field(default_factory=list)
    """The request id and the error message, or None, of each command in this tick."""


class Axis:
    """Without motion control it only measures: it has no CANopen node and enables no drive."""

    def __init__(self, config: AxisConfig, registry: ComponentRegistry) -> None:
        register, period_ns = registry.register_component, config.period_ns
        self.state = AxisState(config.parameters)
        register("axis", self)
        hall_estimator = None
        if config.position_model:
            model = load_position_model(config.position_model, "the position model")
            hall_estimator = register("hall_estimator", HallPositionEstimator(model))
        self._state_estimator = register(
            "state_estimator", StateEstimator(config.parameters, period_ns)
        )
        self._position_feedback = register(
            "position_feedback", PositionFeedback(hall_estimator, self._state_estimator, period_ns)
        )
        self._state_machine = register("state_machine", AxisStateMachine(period_ns))
        self._health_monitor = HealthMonitor(
            self._state_machine, period_ns, config.max_pause_ns, has_drive=config.motion_control
        )
        register("health_monitor", self._health_monitor)
        self.motion_control: MotionControl | None = None
        if config.motion_control:
            self.motion_control = MotionControl(
                config,
                registry,
                self._position_feedback,
                self._state_machine,
                self._health_monitor,
                self._set_gains,
            )
            self.motion_control.boot_node()

    @property
    def closed(self) -> bool:
        """The axis has been shut down, and the drive has confirmed that it is disabled."""
        return self._state_machine.closed

    def set_parameters(self, parameters: AxisParameters) -> None:
        self.state.parameters = parameters
        self._state_estimator.set_parameters(parameters)
        if self.motion_control:
            self.motion_control.set_parameters(parameters)

    def compute_drive_command(self, inputs: TickInputs) -> DriveCommand:
        """Never raises: an exception becomes a SOFTWARE fault, with zero force."""
        state, state_machine = self.state, self._state_machine
        state_machine.begin_tick(inputs.time_ns, inputs.drive)
        state.replies = [
            (request_id, self._handle_command(command)) for request_id, command in inputs.commands
        ]
        try:
            force_n = self._compute_force(inputs)
        except Exception as error:
            force_n = 0.0
            self.report_exception(error)
            state_machine.advance_phase(inputs.drive, at_rest=True, holds_after_quick_stop=False)
        if self.motion_control:
            controlword = state_machine.compute_drive_controlword(inputs.drive)
            state.command = DriveCommand(controlword, force_n)
        return state.command

    def finish_tick(self, inputs: TickInputs, collision_task: CollisionTask | None) -> TickOutputs:
        """Serve the CANopen master, and collect the tick's outputs."""
        state, motion_control = self.state, self.motion_control
        replies, state.replies = state.replies, []
        collision_score = collision_task.score if collision_task else 0.0
        if motion_control is None:
            motion_status = MotionStatus.from_position(self._position_feedback.position_mm)
            status = self._build_status(motion_status, collision_score)
            return TickOutputs(state.command, status, [], replies, None)
        try:
            emcy_details = collision_task.emcy_details if collision_task else {}
            motion_control.serve_master(inputs.time_ns, emcy_details)
        except Exception as error:
            self.report_exception(error)
        return TickOutputs(
            state.command,
            self._build_status(motion_control.get_status(), collision_score),
            motion_control.drain_master_frames(),
            replies,
            motion_control.pop_values_to_store(),
        )

    def report_exception(self, error: Exception) -> None:
        self._state_machine.report_fault(Fault.SOFTWARE, repr(error)[:200])

    def _compute_force(self, inputs: TickInputs) -> float:
        motion_control = self.motion_control
        last_force_n, load_force_n = None, 0.0
        if motion_control and self._state_machine.servo_active:
            last_force_n, load_force_n = self.state.command.force_n, motion_control.load_force_n
        estimate = self._position_feedback.update_estimate(inputs, last_force_n, load_force_n)
        self._health_monitor.check_health(inputs, estimate)
        return motion_control.compute_force(inputs, estimate) if motion_control else 0.0

    def _handle_command(self, command: commands.AxisCommand) -> str | None:
        """Return None, or the reason why `command` was rejected."""
        motion_control = self.motion_control
        try:
            if isinstance(command, commands.ShutdownAxis):
                self._handle_shutdown(command.host_lost)
                return None
            if isinstance(command, commands.ReportServiceTimeout):
                self._state_machine.report_fault(Fault.HOST_LOST, "no heartbeat during a move")
                return None
            if motion_control is None:
                return "the axis has no motion control"
            error_message = motion_control.handle_command(command)
            if isinstance(command, commands.ConfigureAxis) and error_message is None:
                parameters = self.state.parameters
                self.set_parameters(
                    replace(parameters, control=command.control, limits=command.limits)
                )
            return error_message
        except Exception as error:
            self.report_exception(error)
            return f"the controller failed with {error!r}"

    def _handle_shutdown(self, host_lost: bool) -> None:
        if host_lost:
            self._state_machine.report_fault(Fault.HOST_LOST)
        if self.motion_control:
            self.motion_control.handle_command(commands.StopAxis())
        self._state_machine.begin_shutdown()

    def _set_gains(self, control: ControlSettings) -> None:
        if control != self.state.parameters.control:
            self.set_parameters(replace(self.state.parameters, control=control))

    def _build_status(self, motion: MotionStatus, collision_score: float) -> AxisStatus:
        state_machine, estimate = self._state_machine, self._position_feedback.estimate
        fault = state_machine.fault
        return AxisStatus(
            motion.statusword,
            int(state_machine.phase),
            motion.mode,
            motion.local_control,
            estimate.position_mm,
            estimate.velocity_mm_s,
            estimate.valid and not estimate.jogging,
            "jogging on the encoder" if estimate.jogging else estimate.error_message,
            estimate.sigma_mm,
            estimate.failed_sensors,
            estimate.drift,
            motion.demand.position_mm,
            motion.demand.velocity_mm_s,
            motion.moving,
            motion.zero_mm,
            fault.code if fault else 0,
            state_machine.fault_detail,
            state_machine.warning_mask,
            estimate.measured_mm,
            collision_score,
        )
