"""Profile position mode (mode 1), with a queue of one set-point."""

from dataclasses import dataclass
from typing import NamedTuple

from controller.core.cia402.modes.base import ModeHandler
from controller.core.control.trajectory import MotionProfile
from controller.core.faults import Fault
from drivers.canopen_stack import cia402 as p402


class SetPoint(NamedTuple):
    target_mm: float
    profile: MotionProfile


@dataclass
class ProfilePositionState:
    active: SetPoint | None = None
    queued: SetPoint | None = None
    planned: bool = False
    halted: bool = False
    acknowledged: bool = False
    rejected: bool = False


class ProfilePositionMode(ModeHandler):
    state: ProfilePositionState

    def reset_state(self) -> None:
        self.state = ProfilePositionState()

    def add_set_point(self, target_um: int | None, controlword: int) -> None:
        """Accept or reject a set-point. `target_um` is None if its write was rejected."""
        state, context = self.state, self._context
        queue_full = state.queued is not None and not controlword & p402.CHANGE_IMMEDIATELY
        if target_um is None or queue_full:
            self._reject_set_point()
            return
        target_mm = self._resolve_target_mm(target_um, controlword)
        state.acknowledged, state.rejected = True, False
        if not context.is_within_travel(target_mm):
            self._reject_set_point()
        elif state.active and not controlword & p402.CHANGE_IMMEDIATELY:
            state.queued = SetPoint(target_mm, context.profile)
        else:
            state.active = SetPoint(target_mm, context.profile)
            state.queued, state.planned = None, False

    def run_cycle(self) -> None:
        state, context = self.state, self._context
        if context.halted:
            if not state.halted:
                context.halt_motion()
            state.halted, state.planned = True, False
            return
        state.halted = False
        if state.planned and context.at_rest:
            state.active, state.queued, state.planned = state.queued, None, False
        if state.active and not state.planned:
            state.planned = context.plan_move(*state.active)
            if not state.planned:
                state.active = state.queued = None
                self._reject_set_point()

    def get_status_bits(self) -> int:
        state, context = self.state, self._context
        if context.halted:
            reached = state.halted and context.at_rest
        else:
            reached = context.settled and not (state.active or state.rejected)
        requested = context.dictionary[p402.CONTROLWORD] & p402.NEW_SET_POINT
        acknowledged = state.queued is not None or (state.acknowledged and bool(requested))
        return (
            p402.TARGET_REACHED * reached
            | p402.INTERNAL_LIMIT * state.rejected
            | p402.MODE_BIT_12 * (acknowledged and not state.rejected)
            | context.get_following_error_bit()
        )

    def _reject_set_point(self) -> None:
        self.state.acknowledged, self.state.rejected = False, True
        self._context.report_fault(Fault.TARGET_REFUSED)

    def _resolve_target_mm(self, target_um: int, controlword: int) -> float:
        context, latest_set_point = self._context, self.state.queued or self.state.active
        if not controlword & p402.RELATIVE:
            return context.convert_to_mm(target_um)
        origin_mm = latest_set_point.target_mm if latest_set_point else context.trajectory_end_mm
        return origin_mm + target_um / 1e3
