"""The base class of the modes of operation, and the context through which they act."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from controller.core.cia402.objects import I32_MAX, I32_MIN, ZERO_POSITION
from controller.core.control.path_follower import PathReference
from controller.core.control.trajectory import MotionProfile, TrajectoryGenerator
from controller.core.faults import Fault
from controller.core.feedback.position_feedback import PositionFeedback
from controller.core.safety.state_machine import AxisPhase, AxisStateMachine
from controller.core.settings import AxisParameters
from controller.core.signals import Demand
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.cia402 import PowerState
from drivers.canopen_stack.node import CanopenNode
from drivers.canopen_stack.object_dictionary import ObjectDictionary

_NS_PER_MS = 1_000_000
# The values of the quick stop option code, 0x605A, that ramp by 0x6084.
_SLOW_DOWN_RAMP_OPTIONS = (1, 5)


@dataclass
class ModeContextState:
    demand: Demand = Demand(0.0)
    last_unsettled_ns: int = 0
    last_in_following_window_ns: int = 0
    settled: bool = False
    target_rejected: bool = False
    """The last write of the target position was rejected, so 0x607A holds a stale value."""
    path_lag_mm: float = 0.0
    """How far the limits keep the demand behind the path of the master's cyclic set-points."""


def convert_to_um(value_mm: float) -> int:
    return max(I32_MIN, min(I32_MAX, round(1e3 * value_mm)))


class ModeContext:
    """Converts between objects and millimetres, plans for the modes, and tracks the windows."""

    def __init__(
        self,
        dictionary: ObjectDictionary,
        trajectory: TrajectoryGenerator,
        position_feedback: PositionFeedback,
        state_machine: AxisStateMachine,
        parameters: AxisParameters,
    ) -> None:
        self.dictionary = dictionary
        self._trajectory = trajectory
        self.effective_limits = trajectory.limits
        self.effective_limits.attach_dictionary(dictionary)
        self._position_feedback = position_feedback
        self._state_machine = state_machine
        self._node: CanopenNode | None = None
        self.state = ModeContextState()
        self.set_parameters(parameters)

    def attach_node(self, node: CanopenNode) -> None:
        self._node = node

    def set_parameters(self, parameters: AxisParameters) -> None:
        self.limits = parameters.limits

    @property
    def now_ns(self) -> int:
        return self._state_machine.now_ns

    @property
    def axis_active(self) -> bool:
        return self._state_machine.active

    @property
    def servo_running(self) -> bool:
        return self._state_machine.phase is AxisPhase.RUNNING

    @property
    def halted(self) -> bool:
        return bool(self.dictionary[p402.CONTROLWORD] & p402.HALT)

    @property
    def at_rest(self) -> bool:
        return self._trajectory.is_finished(self.now_ns)

    @property
    def travelling(self) -> bool:
        """A trajectory other than a stop is in progress."""
        return not self._trajectory.stopping and not self.at_rest

    @property
    def trajectory_end_mm(self) -> float:
        return self._trajectory.end_mm

    @property
    def demand(self) -> Demand:
        """The demand at the end of the previous tick, until `update_windows` runs."""
        return self.state.demand

    @property
    def actual_velocity_mm_s(self) -> float:
        return self._position_feedback.estimate.velocity_mm_s

    @property
    def path_lag_mm(self) -> float:
        return self.state.path_lag_mm

    @property
    def following_error_mm(self) -> float:
        """The error from the position that the master requests, which the demand may lag."""
        state = self.state
        return state.demand.position_mm + state.path_lag_mm - self._position_feedback.position_mm

    @property
    def settled(self) -> bool:
        return self.state.settled

    @property
    def target_rejected(self) -> bool:
        return self.state.target_rejected

    @property
    def zero_mm(self) -> float:
        return float(self.dictionary[ZERO_POSITION] / 1e3)

    @property
    def travel_mm(self) -> tuple[float, float]:
        return self.effective_limits.travel_mm

    @property
    def stop_deceleration_mm_s2(self) -> float:
        """The deceleration that the power state requests: a halt, a quick stop or a full stop."""
        power_state, entry_key = self._state_machine.power_state, p402.PROFILE_DECELERATION
        if power_state is PowerState.QUICK_STOP_ACTIVE:
            if self.dictionary[p402.QUICK_STOP_OPTION] not in _SLOW_DOWN_RAMP_OPTIONS:
                entry_key = p402.QUICK_STOP_DECELERATION
        elif power_state is not PowerState.OPERATION_ENABLED:
            return math.inf
        return float(self.dictionary[entry_key] / 1e3)

    @property
    def profile(self) -> MotionProfile:
        keys = (p402.PROFILE_VELOCITY, p402.PROFILE_ACCELERATION, p402.PROFILE_DECELERATION)
        return MotionProfile(*(self.dictionary[entry_key] / 1e3 for entry_key in keys))

    def set_target_rejected(self, rejected: bool) -> None:
        self.state.target_rejected = rejected

    def convert_to_mm(self, user_um: int) -> float:
        return float(user_um + self.dictionary[ZERO_POSITION]) / 1e3

    def convert_to_user_um(self, position_mm: float) -> int:
        return convert_to_um(position_mm - self.zero_mm)

    def is_within_travel(self, position_mm: float) -> bool:
        return self.effective_limits.is_within_travel(position_mm)

    def is_master_alive(self, timeout_ns: int) -> bool:
        """Return whether its heartbeat or guarding runs, or a frame came within `timeout_ns`."""
        node = self._node
        return node is not None and (
            node.error_control.monitoring_active
            or self.now_ns - node.last_received_ns <= timeout_ns
        )

    def compute_stopping_range_mm(self) -> tuple[float, float]:
        return self._trajectory.compute_stopping_range_mm(self.now_ns)

    def report_fault(self, fault: Fault, detail: str = "") -> None:
        self._state_machine.report_fault(fault, detail)

    def plan_move(self, target_mm: float, profile: MotionProfile) -> bool:
        """Return False, and stop, if the limits have changed so that they exclude `target_mm`."""
        if not self.is_within_travel(target_mm):
            self.report_fault(Fault.TARGET_REFUSED)
            self.halt_motion()
            return False
        self._trajectory.plan_move(self.now_ns, target_mm, profile)
        return True

    def follow_path(self, reference: PathReference, period_ns: int) -> None:
        self.state.path_lag_mm = self._trajectory.follow_path(self.now_ns, reference, period_ns)

    def clear_path_lag(self) -> None:
        self.state.path_lag_mm = 0.0

    def plan_full_stop(self) -> None:
        """Brake at `limits.stop_mm_s2`. This also ends a collision back-off."""
        if self._state_machine.servo_active:
            self._trajectory.plan_stop(self.now_ns)

    def halt_motion(self) -> None:
        self._trajectory.plan_stop(self.now_ns, self.stop_deceleration_mm_s2)

    def update_windows(self, demand: Demand) -> None:
        """Track the position window (0x6067) and the following error window (0x6065)."""
        state, dictionary, now_ns = self.state, self.dictionary, self.now_ns
        state.demand = demand
        error_um = 1e3 * abs(self.following_error_mm)
        if error_um <= dictionary[p402.FOLLOWING_WINDOW]:
            state.last_in_following_window_ns = now_ns
        # Hysteresis: the window doubles once settled, so that noise does not toggle the bit.
        if not self.at_rest or error_um > dictionary[p402.POSITION_WINDOW] * (1 + state.settled):
            state.last_unsettled_ns, state.settled = now_ns, False
        elif not state.settled:
            window_ns = dictionary[p402.POSITION_WINDOW_MS] * _NS_PER_MS
            state.settled = now_ns - state.last_unsettled_ns >= window_ns

    def get_following_error_bit(self) -> int:
        outside_window_ns = self.now_ns - self.state.last_in_following_window_ns
        timeout_ns: int = self.dictionary[p402.FOLLOWING_TIME_MS] * _NS_PER_MS
        return p402.MODE_BIT_13 * (outside_window_ns > timeout_ns)


class ModeHandler:
    """Mode 0, which holds position, and the base class of the other modes."""

    state: Any = None

    def __init__(self, context: ModeContext) -> None:
        self._context = context
        self.reset_state()

    def reset_state(self) -> None:
        """Discard every pending request, because the mode or Operation Enabled has been left."""

    def check_target(self, target_um: int) -> None:
        """Raise ObjectAccessError to reject a target position."""

    def handle_write(self, keys: Collection[int], rising_bits: int, by_pdo: bool) -> None:
        """Handle writes while enabled. `rising_bits` are the controlword's rising edges."""

    def run_cycle(self) -> None:
        """Plan the trajectory. Called once per tick while the servo is running."""

    def get_status_bits(self) -> int:
        return p402.TARGET_REACHED * self._context.settled
