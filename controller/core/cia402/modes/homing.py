"""Homing mode (mode 6)."""

from dataclasses import dataclass

from controller.core.cia402.modes.base import ModeHandler, convert_to_um
from controller.core.cia402.objects import ZERO_POSITION
from drivers.canopen_stack import cia402 as p402


@dataclass
class HomingState:
    requested: bool = False
    attained: bool = False


class HomingMode(ModeHandler):
    """Shifts the zero so that the current position reads as 0x607C. The stage does not move."""

    state: HomingState

    def reset_state(self) -> None:
        self.state = HomingState()

    def start_homing(self) -> None:
        self.state = HomingState(requested=True)

    def run_cycle(self) -> None:
        context, dictionary = self._context, self._context.dictionary
        if self.state.requested and context.at_rest:
            if dictionary[p402.HOMING_METHOD]:
                position_um = convert_to_um(context.trajectory_end_mm)
                dictionary[ZERO_POSITION] = position_um - dictionary[p402.HOME_OFFSET]
            self.state = HomingState(attained=True)

    def get_status_bits(self) -> int:
        return (
            p402.TARGET_REACHED * (not self.state.requested)
            | p402.MODE_BIT_12 * self.state.attained
        )
