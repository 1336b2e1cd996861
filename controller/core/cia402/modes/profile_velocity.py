"""Profile velocity mode (mode 3)."""

from dataclasses import dataclass

from controller.core.cia402.modes.base import ModeHandler
from drivers.canopen_stack import cia402 as p402


@dataclass
class ProfileVelocityState:
    planned_um_s: int = 0


class ProfileVelocityMode(ModeHandler):
    """Plans a move to the software limit at the target velocity, so the stage stops there."""

    state: ProfileVelocityState

    def reset_state(self) -> None:
        self.state = ProfileVelocityState()

    def run_cycle(self) -> None:
        context, target_um_s = self._context, self._get_target_um_s()
        if target_um_s == self.state.planned_um_s:
            return
        self.state.planned_um_s = target_um_s
        limit_mm = context.travel_mm[target_um_s > 0]
        if (limit_mm - context.demand.position_mm) * target_um_s > 0:
            profile = context.profile._replace(speed_mm_s=abs(target_um_s) / 1e3)
            context.plan_move(limit_mm, profile)
        else:
            context.halt_motion()

    def get_status_bits(self) -> int:
        context, target_um_s = self._context, self._get_target_um_s()
        window_um_s = context.dictionary[p402.VELOCITY_WINDOW]
        actual_um_s = 1e3 * context.actual_velocity_mm_s
        ramp_complete = abs(1e3 * context.demand.velocity_mm_s - target_um_s) < 1
        at_limit = context.at_rest and target_um_s == self.state.planned_um_s != 0
        target_reached = ramp_complete and abs(actual_um_s - target_um_s) <= window_um_s
        zero_speed = context.at_rest and abs(actual_um_s) <= window_um_s
        return (
            p402.TARGET_REACHED * bool(target_reached)
            | p402.INTERNAL_LIMIT * at_limit
            | p402.MODE_BIT_12 * bool(zero_speed)
        )

    def _get_target_um_s(self) -> int:
        return 0 if self._context.halted else int(self._context.dictionary[p402.TARGET_VELOCITY])
