"""The part of an axis that moves it: the CiA 402 device, the trajectory and the force."""

import math
from collections.abc import Callable
from typing import NamedTuple

from controller.core import commands
from controller.core.axis_config import AxisConfig
from controller.core.cia402.application import Cia402Application
from controller.core.cia402.emcy_producer import EmcyProducer
from controller.core.cia402.live_objects import create_live_object_readers
from controller.core.command_handler import CommandHandler
from controller.core.components import ComponentRegistry
from controller.core.control.excitation import ExcitationGenerator
from controller.core.control.force_controller import ForceController
from controller.core.control.position_controller import PositionController
from controller.core.control.trajectory import MotionProfile, TrajectoryGenerator
from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault
from controller.core.feedback.position_feedback import PositionEstimate, PositionFeedback
from controller.core.safety.health_monitor import HealthMonitor
from controller.core.safety.motion_monitor import MotionMonitor
from controller.core.safety.state_machine import AxisStateMachine, StateMachineView
from controller.core.settings import AxisParameters
from controller.core.signals import Demand, TickInputs
from controller.core.tasks import base as tasks
from drivers.canopen_stack.cia402 import OperationMode, PowerState
from drivers.canopen_stack.frames import CanFrame
from drivers.canopen_stack.objects import OdValue
from drivers.linux.can_port import CanLinkState


class MotionStatus(NamedTuple):
    """The fields of `AxisStatus` that come from motion control."""

    statusword: int
    mode: int
    local_control: bool
    demand: Demand
    moving: bool
    zero_mm: float

    @classmethod
    def from_position(cls, position_mm: float) -> "MotionStatus":
        """Return the status of an axis that has no motion control, and so is always disabled."""
        statusword = int(PowerState.SWITCH_ON_DISABLED)
        return cls(statusword, int(OperationMode.NONE), False, Demand(position_mm), False, 0.0)


class MotionControl:
    """It also implements `AxisView`, through which the auxiliary tasks observe the axis."""

    def __init__(
        self,
        config: AxisConfig,
        registry: ComponentRegistry,
        position_feedback: PositionFeedback,
        state_machine: AxisStateMachine,
        health_monitor: HealthMonitor,
        on_gains_written: Callable[[ControlSettings], None],
    ) -> None:
        register = registry.register_component
        parameters, period_ns = config.parameters, config.period_ns
        self._position_feedback = position_feedback
        self._state_machine = state_machine
        self._trajectory = trajectory = register("trajectory", TrajectoryGenerator(parameters))
        self._excitation = excitation = register("excitation", ExcitationGenerator())
        self._position_controller = register(
            "position_controller", PositionController(parameters, trajectory, period_ns)
        )
        self._motion_monitor = register(
            "motion_monitor", MotionMonitor(trajectory.limits, period_ns)
        )
        self._force_controller = force_controller = ForceController(
            parameters,
            trajectory,
            self._position_controller,
            self._motion_monitor,
            excitation,
            state_machine,
        )
        register("force_controller", force_controller)
        self._application = application = Cia402Application(
            config, registry, trajectory, position_feedback, state_machine, on_gains_written
        )
        register("application", application)
        self._node, self._mode_context = application.node, application.mode_context
        self._mode_context.attach_node(self._node)
        self._emcy_producer = register(
            "emcy_producer", EmcyProducer(self._node, state_machine, health_monitor)
        )
        self._command_handler = CommandHandler(
            application,
            self._mode_context,
            state_machine,
            position_feedback,
            trajectory,
            excitation,
        )
        self.dictionary = self._node.dictionary
        self.dictionary.register_readers(
            create_live_object_readers(
                application,
                self._mode_context,
                state_machine,
                position_feedback,
                health_monitor,
                force_controller,
                period_ns,
            )
        )

    @property
    def state_machine(self) -> StateMachineView:
        return self._state_machine

    @property
    def estimate(self) -> PositionEstimate:
        return self._position_feedback.estimate

    @property
    def demand(self) -> Demand:
        return self._force_controller.demand

    @property
    def trajectory_finished(self) -> bool:
        return self._trajectory.is_finished(self._state_machine.now_ns)

    @property
    def excitation_active(self) -> bool:
        return self._excitation.active

    @property
    def load_force_n(self) -> float:
        """The part of the last force command that is not meant to accelerate the stage."""
        return self._position_controller.load_force_n

    def boot_node(self) -> None:
        self._application.boot_node()

    def set_parameters(self, parameters: AxisParameters) -> None:
        self._trajectory.set_parameters(parameters, self._state_machine.now_ns)
        self._position_controller.set_parameters(parameters)
        self._force_controller.set_parameters(parameters)
        self._application.set_parameters(parameters)

    def handle_command(self, command: commands.AxisCommand) -> str | None:
        return self._command_handler.handle_command(command)

    def compute_force(self, inputs: TickInputs, estimate: PositionEstimate) -> float:
        """Process the master's frames, advance the state machine, and run the control law."""
        application, force_controller = self._application, self._force_controller
        for frame in inputs.master_frames:
            self._node.receive_frame(frame, inputs.time_ns)
        application.run_cycle(inputs.master_link == CanLinkState.UP)
        if estimate.jogging and not application.local_control:
            self._position_feedback.end_jog()
        at_rest = force_controller.detect_standstill(estimate)
        self._state_machine.advance_phase(inputs.drive, at_rest, application.holds_after_quick_stop)
        force_controller.handle_phase_change(estimate, self._mode_context.stop_deceleration_mm_s2)
        return force_controller.compute_force(estimate, inputs.drive)

    def apply_task_request(self, request: tasks.TaskRequest) -> None:
        match request:
            case tasks.FaultReport(fault, detail):
                self._state_machine.report_fault(fault, detail)
            case tasks.FaultDetailUpdate(fault, detail):
                self._state_machine.update_fault_detail(fault, detail)
            case tasks.WarningClearance(warning):
                self._state_machine.clear_warning(warning)
            case tasks.StopRequest():
                self._force_controller.stop_from_estimate(self.estimate)
            case tasks.BackOffRequest(target_mm, speed_mm_s):
                profile = MotionProfile(speed_mm_s, math.inf, math.inf)
                self._trajectory.plan_move(self._state_machine.now_ns, target_mm, profile)

    def serve_master(self, now_ns: int, emcy_details: dict[Fault, bytes]) -> None:
        """Update the statusword's windows, and queue EMCY messages and timer-driven frames."""
        self._mode_context.update_windows(self.demand)
        self._emcy_producer.send_pending(emcy_details)
        self._node.poll_timers(now_ns)

    def drain_master_frames(self) -> list[CanFrame]:
        return self._node.drain_outbox()

    def pop_values_to_store(self) -> dict[int, OdValue] | None:
        return self._application.pop_values_to_store()

    def get_status(self) -> MotionStatus:
        application = self._application
        return MotionStatus(
            application.get_statusword(),
            int(application.mode),
            application.local_control,
            self.demand,
            self._excitation.active or not self.trajectory_finished,
            self._mode_context.zero_mm,
        )
