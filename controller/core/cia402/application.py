"""The CANopen node's callbacks, and arbitration between the master and the command line."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from controller.core.axis_config import AxisConfig
from controller.core.cia402 import limit_checks, objects
from controller.core.cia402.gain_objects import GainObjects
from controller.core.cia402.local_control import (
    MOTION_KEYS,
    LocalControlError,
    is_new_stop,
    is_quick_stop,
)
from controller.core.cia402.modes.base import ModeContext, ModeHandler, convert_to_um
from controller.core.cia402.modes.cyclic_position import CyclicPositionMode
from controller.core.cia402.modes.homing import HomingMode
from controller.core.cia402.modes.profile_position import ProfilePositionMode
from controller.core.cia402.modes.profile_velocity import ProfileVelocityMode
from controller.core.cia402.set_point_request import (
    RPDO_WINDOW_NS,
    SET_POINT_KEYS,
    SetPointRequest,
    find_awaited_keys,
)
from controller.core.components import ComponentRegistry
from controller.core.control.trajectory import TrajectoryGenerator
from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault
from controller.core.feedback.position_feedback import PositionFeedback
from controller.core.safety.state_machine import AxisPhase, AxisStateMachine
from controller.core.settings import AxisParameters
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack import communication as comm
from drivers.canopen_stack import frames
from drivers.canopen_stack.cia402 import OperationMode, PowerState
from drivers.canopen_stack.frames import NmtCommand
from drivers.canopen_stack.node import CanopenNode
from drivers.canopen_stack.object_dictionary import AbortCode, ObjectAccessError
from drivers.canopen_stack.objects import OdValue

_POSITION_LIMIT_KEYS = (p402.MIN_POSITION, p402.MAX_POSITION)
# Values of the quick stop option code, object 0x605A.
_HOLDING_QUICK_STOP_OPTIONS = (5, 6)


@dataclass
class Cia402ApplicationState:
    controlword: int = 0
    mode: int = OperationMode.NONE
    enabled: bool = False
    saved_master_values: dict[int, OdValue] | None = None
    """The master's motion objects while the command line has control, and otherwise None."""
    values_to_store: dict[int, OdValue] | None = None
    saved_target_rejected: bool = False
    """The 0x607A in `saved_master_values` is not the last target that the master sent."""
    master_parameters: dict[int, OdValue] = field(default_factory=dict)
    """The master's values of other objects that the command line has overwritten, such as gains."""
    master_controlword: int | None = None
    """The last controlword that the master sent since boot-up, whether applied or not."""
    stopped_by_master: bool = False
    """The master has ended local control, and the axis is not disabled yet."""
    set_point_request: SetPointRequest | None = None


class Cia402Application:
    """Implements `NodeApplication`."""

    def __init__(
        self,
        config: AxisConfig,
        registry: ComponentRegistry,
        trajectory: TrajectoryGenerator,
        position_feedback: PositionFeedback,
        state_machine: AxisStateMachine,
        on_gains_written: Callable[[ControlSettings], None],
    ) -> None:
        register, parameters = registry.register_component, config.parameters
        table = objects.build_object_table(parameters, config.version, config.ranging.settings)
        node = CanopenNode(
            config.master.node_id, table, self, config.drive_cob_ids, self._get_master_values
        )
        self.node = register("node", node)
        self._dictionary = dictionary = register("dictionary", node.dictionary)
        register("sdo", node.sdo)
        register("pdos", node.pdos)
        register("error_control", node.error_control)
        dictionary.load_stored_values(config.stored_values)
        self.mode_context = context = ModeContext(
            dictionary, trajectory, position_feedback, state_machine, parameters
        )
        register("mode_context", context)
        cyclic_mode = CyclicPositionMode(
            context, config.period_ns, config.master.set_point_timeout_s
        )
        self._profile_position_mode = register("mode_1", ProfilePositionMode(context))
        self._homing_mode = register("mode_6", HomingMode(context))
        self._mode_handlers: dict[int, ModeHandler] = {
            OperationMode.NONE: ModeHandler(context),
            OperationMode.PROFILE_POSITION: self._profile_position_mode,
            OperationMode.PROFILE_VELOCITY: register("mode_3", ProfileVelocityMode(context)),
            OperationMode.HOMING: self._homing_mode,
            OperationMode.CYCLIC_POSITION: register("mode_8", cyclic_mode),
        }
        self._gain_objects = GainObjects(dictionary, parameters.control, on_gains_written)
        self._state_machine = state_machine
        self._position_feedback = position_feedback
        # A frame is read up to one tick after it arrives.
        self._rpdo_window_ns = RPDO_WINDOW_NS + config.period_ns
        self._master_timeout_ns = round(config.master.timeout_s * 1e9)
        self.state = Cia402ApplicationState()

    @property
    def mode(self) -> int:
        return self.state.mode

    @property
    def local_control(self) -> bool:
        return self.state.saved_master_values is not None

    @property
    def master_in_control(self) -> bool:
        return not self.local_control and self._state_machine.power_state in p402.POWERED_STATES

    @property
    def holds_after_quick_stop(self) -> bool:
        return self._dictionary[p402.QUICK_STOP_OPTION] in _HOLDING_QUICK_STOP_OPTIONS

    def boot_node(self) -> None:
        self.node.boot_up()
        self._gain_objects.publish_gains()

    def set_parameters(self, parameters: AxisParameters) -> None:
        self._gain_objects.set_control(parameters.control)
        self.mode_context.set_parameters(parameters)

    def set_default_gains(self, control: ControlSettings) -> None:
        self._gain_objects.set_defaults(control)
        for entry_key in objects.GAIN_NAMES:
            self.state.master_parameters.pop(entry_key, None)

    def get_statusword(self) -> int:
        state, state_machine = self.state, self._state_machine
        estimate = self._position_feedback.estimate
        statusword: int = state_machine.reported_state | p402.REMOTE * (not self.local_control)
        statusword |= p402.VOLTAGE_ENABLED * state_machine.drive_online
        statusword |= p402.WARNING * bool(state_machine.warning_mask)
        statusword |= p402.POSITION_INVALID * (estimate.jogging or not estimate.valid)
        if state.enabled and state_machine.phase is AxisPhase.RUNNING:
            statusword |= self._mode_handlers[state.mode].get_status_bits()
            if state.set_point_request:
                # These bits still describe the previous set-point.
                statusword &= ~(p402.TARGET_REACHED | p402.MODE_BIT_12)
            return statusword
        quick_stop = state_machine.power_state is PowerState.QUICK_STOP_ACTIVE
        return statusword | p402.TARGET_REACHED * (quick_stop and self.mode_context.at_rest)

    def write_local_values(self, values: Sequence[tuple[int, OdValue]], take_control: bool) -> None:
        """Write objects for the command line, with the same checks as for the master."""
        state, dictionary = self.state, self._dictionary
        if take_control and not self.local_control:
            self._begin_local_control()
        for entry_key, value in values:
            if entry_key in MOTION_KEYS and (state.stopped_by_master or not self.local_control):
                reason = "the command line does not have control"
                if state.stopped_by_master:
                    reason = "the master is stopping the axis. Try again when it is disabled"
                raise ObjectAccessError(AbortCode.NOT_IN_THIS_STATE, reason)
            dictionary.check_write(entry_key, value)
            self._check_value(entry_key, value)
            if entry_key not in MOTION_KEYS and dictionary.entries[entry_key].storable:
                state.master_parameters.setdefault(entry_key, dictionary.get_raw_value(entry_key))
            dictionary[entry_key] = value
            self._apply_write([entry_key], by_pdo=False)

    def run_cycle(self, master_link_up: bool) -> None:
        """Monitor the master, run the active mode, and end local control once disabled."""
        state, state_machine = self.state, self._state_machine
        if self.master_in_control:
            self._monitor_master(master_link_up)
        elif self.local_control and (state.stopped_by_master or self.node.stopped):
            # Repeated in every tick, so that the warning outlasts the stop.
            self._stop_local_motion()
        self._sync_mode_state()
        if request := state.set_point_request:
            if not self.node.operational:
                state.set_point_request = None  # The remaining RPDOs can no longer arrive.
            elif state_machine.now_ns >= request.deadline_ns and not self._awaits_sync(request):
                self._deliver_set_point(request)
        if state.enabled and state_machine.phase is AxisPhase.RUNNING:
            # A set-point that also releases Halt must not resume the move that it replaces.
            awaits_target = state.set_point_request and state.mode == OperationMode.PROFILE_POSITION
            if not awaits_target or self.mode_context.halted:
                self._mode_handlers[state.mode].run_cycle()
        elif state.saved_master_values is not None and not state_machine.active:
            self._end_local_control(state.saved_master_values)

    def check_write(self, entry_key: int, value: OdValue) -> None:
        self._check_value(entry_key, value)
        if self.local_control and entry_key in MOTION_KEYS:
            is_controlword = entry_key == p402.CONTROLWORD
            if not (is_controlword and is_new_stop(value, self.state.master_controlword)):
                raise LocalControlError(value)

    def handle_rejected_write(self, entry_key: int, abort: ObjectAccessError, by_pdo: bool) -> None:
        state, is_target = self.state, entry_key == p402.TARGET_POSITION
        if is_target and self.local_control:
            state.saved_target_rejected = True
        elif is_target:
            self.mode_context.set_target_rejected(True)
            self._update_set_point_request([entry_key], controlword_changed=False)
        if isinstance(abort, LocalControlError):
            if entry_key == p402.CONTROLWORD:
                state.master_controlword = abort.value
            # A PDO has no abort message, so its sender relies on the value after local control.
            if by_pdo and entry_key != p402.TARGET_VELOCITY:
                self._save_master_value(entry_key, abort.value)
        elif by_pdo:
            warning = Fault.TARGET_REFUSED if is_target else Fault.VALUE_REFUSED
            self._state_machine.report_fault(warning)

    def handle_write(self, keys: Collection[int], by_pdo: bool) -> None:
        state, dictionary = self.state, self._dictionary
        for entry_key in keys:
            state.master_parameters.pop(entry_key, None)
        if p402.CONTROLWORD in keys:
            state.master_controlword = dictionary[p402.CONTROLWORD]
            if self.local_control:  # `check_write` has accepted it as a stop.
                self._save_master_value(p402.CONTROLWORD, state.master_controlword)
                dictionary[p402.CONTROLWORD] = state.controlword
                self._stop_local_motion()
                keys = [key for key in keys if key != p402.CONTROLWORD]
        self._apply_write(keys, by_pdo)

    def handle_nmt_command(self, command: NmtCommand) -> None:
        if command in (NmtCommand.START, NmtCommand.ENTER_PRE_OPERATIONAL):
            return
        state, state_machine = self.state, self._state_machine
        resets_objects = command == NmtCommand.RESET_NODE
        powered = state_machine.power_state in p402.POWERED_STATES
        if self.master_in_control or (resets_objects and powered):
            state_machine.report_fault(Fault.NMT_COMMAND, command.name)
        elif self.local_control:
            self._stop_local_motion()
        else:
            state_machine.request_stop()
        self._dictionary[p402.TARGET_VELOCITY] = 0
        if resets_objects:
            self.state = Cia402ApplicationState(
                mode=state.mode, enabled=state.enabled, values_to_store=state.values_to_store
            )
            self.mode_context.set_target_rejected(False)
            self._gain_objects.publish_gains()

    def handle_communication_error(self, emcy_code: int) -> None:
        master_lost = emcy_code == comm.MASTER_LOST
        if emcy_code == comm.PDO_TOO_SHORT:
            self._state_machine.report_fault(Fault.PDO_TOO_SHORT)
        elif self.master_in_control:
            fault = Fault.MASTER_LOST if master_lost else Fault.SET_POINTS_LOST
            self._state_machine.report_fault(fault)
        elif master_lost:
            self._state_machine.report_fault(Fault.MASTER_SILENT)

    def store_parameters(self, values: dict[int, OdValue]) -> None:
        self.state.values_to_store = values

    def pop_values_to_store(self) -> dict[int, OdValue] | None:
        """Return the values that the service must write to disk, and then call `finish_store`."""
        values, self.state.values_to_store = self.state.values_to_store, None
        return values

    def finish_store(self, succeeded: bool) -> None:
        self.node.finish_store(succeeded)

    def _monitor_master(self, master_link_up: bool) -> None:
        state_machine, node = self._state_machine, self.node
        idle_ns = state_machine.now_ns - node.last_received_ns
        if not master_link_up:
            state_machine.report_fault(Fault.MASTER_BUS_DOWN)
        elif idle_ns > self._master_timeout_ns and not node.error_control.monitoring_active:
            state_machine.report_fault(Fault.MASTER_LOST, f"no frame for {idle_ns / 1e9:.2f} s")

    def _get_master_values(self) -> dict[int, OdValue]:
        """Return the master's values of the objects that the command line has overwritten."""
        return self.state.master_parameters | (self.state.saved_master_values or {})

    def _save_master_value(self, entry_key: int, value: OdValue) -> None:
        state = self.state
        if state.saved_master_values is not None:
            state.saved_master_values[entry_key] = value
            if entry_key == p402.TARGET_POSITION:
                state.saved_target_rejected = False

    def _begin_local_control(self) -> None:
        state, dictionary, reason = self.state, self._dictionary, ""
        if self._state_machine.active:
            reason = "the master has control. Disable the axis there, or use `hallservo stop`"
        elif self.node.stopped:
            reason = "the master holds the node in NMT Stopped. Start or reset the node there"
        elif is_quick_stop(state.master_controlword):
            reason = "the master holds Quick Stop. Write 0x00 or 0x06 to the controlword there"
        if reason:
            raise ObjectAccessError(AbortCode.NOT_IN_THIS_STATE, reason)
        # Neither side may start a move with the other's mode, or with an earlier velocity.
        dictionary[p402.TARGET_VELOCITY] = 0
        state.saved_master_values = {key: dictionary[key] for key in MOTION_KEYS}
        state.saved_target_rejected = self.mode_context.target_rejected
        state.controlword = dictionary[p402.CONTROLWORD] = p402.DISABLE_VOLTAGE
        dictionary[p402.MODE] = int(OperationMode.NONE)
        self._state_machine.clear_warning(Fault.STOPPED_BY_MASTER)

    def _stop_local_motion(self) -> None:
        """Brake and disable. Local control lasts until then, because a jog needs its feedback."""
        self.state.stopped_by_master = True
        self._state_machine.request_stop()
        self.mode_context.plan_full_stop()
        self._state_machine.report_fault(Fault.STOPPED_BY_MASTER)

    def _end_local_control(self, master_values: dict[int, OdValue]) -> None:
        state, state_machine = self.state, self._state_machine
        self._dictionary.set_raw_values(master_values)
        self.mode_context.set_target_rejected(state.saved_target_rejected)
        state.controlword, state.mode = master_values[p402.CONTROLWORD], master_values[p402.MODE]
        state_machine.request_stop()
        if state.stopped_by_master:
            # Completes a Shutdown command. No controlword enables from Switch On Disabled.
            state_machine.apply_controlword(state.controlword, may_resume=False)
        state.saved_master_values, state.stopped_by_master = None, False

    def _brake_if_disabled(self, controlword: int) -> None:
        """Brake at once, because a later controlword may enable again within this tick."""
        state_machine = self._state_machine
        if state_machine.fault:
            if state_machine.servo_active and ~controlword & p402.ENABLE_OPERATION:
                state_machine.request_stop()
                self.mode_context.plan_full_stop()
        elif state_machine.power_state not in p402.POWERED_STATES:
            self.mode_context.plan_full_stop()

    def _apply_write(self, keys: Collection[int], by_pdo: bool) -> None:
        """Act on the new values of `keys`, which the side in control has written."""
        state, dictionary = self.state, self._dictionary
        for entry_key in keys:
            if entry_key == p402.TARGET_POSITION:
                self.mode_context.set_target_rejected(False)
            elif entry_key in _POSITION_LIMIT_KEYS:
                # The reader of this object returns the effective limit, not the written value.
                limit_mm = self.mode_context.convert_to_mm(dictionary.get_raw_value(entry_key))
                dictionary[entry_key] = convert_to_um(limit_mm)
            elif entry_key in objects.GAIN_NAMES:
                self._gain_objects.publish_gains()
        controlword = dictionary[p402.CONTROLWORD]
        rising_bits = controlword & ~state.controlword
        controlword_changed = controlword != state.controlword
        if dictionary[p402.MODE] != state.mode:
            self._discard_previous_mode_commands(
                keys, same_cycle=by_pdo and not controlword_changed
            )
        self._update_set_point_request(keys, controlword_changed)
        state.controlword = controlword
        if p402.CONTROLWORD in keys:
            if rising_bits & p402.FAULT_RESET:
                self._state_machine.reset_fault()
            self._state_machine.apply_controlword(controlword, self.holds_after_quick_stop)
            if controlword_changed and not self.local_control:
                self._brake_if_disabled(controlword)
        self._sync_mode_state()
        if not state.enabled:
            return
        self._mode_handlers[state.mode].handle_write(keys, rising_bits, by_pdo)
        if rising_bits & p402.NEW_SET_POINT:
            state.set_point_request = self._create_set_point_request(keys, by_pdo)
        if state.set_point_request and not state.set_point_request.awaited_keys:
            self._deliver_set_point(state.set_point_request)

    def _discard_previous_mode_commands(self, keys: Collection[int], same_cycle: bool) -> None:
        """`same_cycle`: the new mode may belong to the cycle of the pending set-point request."""
        if p402.TARGET_VELOCITY not in keys:
            self._dictionary[p402.TARGET_VELOCITY] = 0
        request = self.state.set_point_request
        if request and not (same_cycle and p402.MODE in request.awaited_keys):
            self.state.set_point_request = None

    def _get_target_um(self) -> int | None:
        rejected = self.mode_context.target_rejected
        return None if rejected else int(self._dictionary[p402.TARGET_POSITION])

    def _create_set_point_request(self, keys: Collection[int], by_pdo: bool) -> SetPointRequest:
        pdos = self.node.pdos
        if self.local_control or not self.node.operational:
            awaited_keys: tuple[int, ...] = ()
        elif by_pdo:
            awaited_keys = find_awaited_keys(pdos.get_rpdo_mappings(), keys)
        else:
            awaited_keys = tuple(filter(pdos.is_buffered, SET_POINT_KEYS))
        return SetPointRequest(
            self.state.controlword,
            self._state_machine.now_ns + self._rpdo_window_ns,
            awaited_keys,
            self._get_target_um(),
            target_received=p402.TARGET_POSITION in keys,
        )

    def _update_set_point_request(self, keys: Collection[int], controlword_changed: bool) -> None:
        """Add `keys` to the pending request. A changed controlword begins the next cycle."""
        request = self.state.set_point_request
        if request is None:
            return
        is_next_target = controlword_changed and request.target_received
        target_awaited = p402.TARGET_POSITION in request.awaited_keys and not is_next_target
        if target_awaited and p402.TARGET_POSITION in keys:
            request = replace(request, target_um=self._get_target_um(), target_received=True)
        awaited_keys = tuple(key for key in request.awaited_keys if key not in keys)
        self.state.set_point_request = request = replace(request, awaited_keys=awaited_keys)
        if controlword_changed and not self._awaits_sync(request):
            self._deliver_set_point(request)

    def _awaits_sync(self, request: SetPointRequest) -> bool:
        return any(map(self.node.pdos.is_buffered, request.awaited_keys))

    def _deliver_set_point(self, request: SetPointRequest) -> None:
        self.state.set_point_request = None
        self._sync_mode_state()
        if self.state.enabled and self.state.mode == OperationMode.PROFILE_POSITION:
            self._profile_position_mode.add_set_point(request.target_um, request.controlword)
        elif self.state.enabled and self.state.mode == OperationMode.HOMING:
            self._homing_mode.start_homing()

    def _sync_mode_state(self) -> None:
        """Discard the mode's pending requests when the mode or Operation Enabled is left."""
        state, state_machine, dictionary = self.state, self._state_machine, self._dictionary
        enabled = state_machine.power_state is PowerState.OPERATION_ENABLED
        if state.enabled and (not enabled or dictionary[p402.MODE] != state.mode):
            self._mode_handlers[state.mode].reset_state()
            if state_machine.servo_active and not self.mode_context.at_rest:
                self.mode_context.halt_motion()
        if not enabled and (state.enabled or state_machine.fault):
            dictionary[p402.TARGET_VELOCITY] = 0
            state.set_point_request = None
        state.enabled, state.mode = enabled, dictionary[p402.MODE]

    def _check_value(self, entry_key: int, value: OdValue) -> None:
        state, context = self.state, self.mode_context
        if entry_key == p402.TARGET_POSITION:
            if state.enabled and state.mode == OperationMode.CYCLIC_POSITION:
                self._mode_handlers[state.mode].check_target(value)
            else:
                limit_checks.check_profile_target(context, value)
        elif entry_key in (p402.PROFILE_VELOCITY, p402.TARGET_VELOCITY):
            limit_checks.check_velocity(context, value)
        elif entry_key in (objects.ZERO_POSITION, *_POSITION_LIMIT_KEYS):
            limit_checks.check_zero_or_limit(context, entry_key, value)
        elif entry_key == comm.SYNC_ID and value != frames.SYNC:
            self.node.pdos.check_cob_id(value)
        elif entry_key in objects.GAIN_NAMES:
            self._gain_objects.check_write(entry_key, value)
