"""Outputs a sequence of test forces, one per tick, for calibration and tuning."""

from dataclasses import dataclass


@dataclass
class ExcitationState:
    forces_n: tuple[float, ...] = ()
    closed_loop: bool = True
    sample_index: int = 0


class ExcitationGenerator:
    def __init__(self) -> None:
        self.state = ExcitationState()

    @property
    def active(self) -> bool:
        return bool(self.state.forces_n)

    def start_sequence(self, forces_n: tuple[float, ...], closed_loop: bool) -> None:
        self.state = ExcitationState(forces_n, closed_loop)

    def cancel_sequence(self) -> None:
        if self.state.forces_n:
            self.state = ExcitationState()

    def pop_force_sample(self) -> tuple[float, bool]:
        """Return this tick's test force, and whether the position loop stays closed."""
        state = self.state
        if not state.forces_n:
            return 0.0, True
        force_n = state.forces_n[state.sample_index]
        state.sample_index += 1
        if state.sample_index == len(state.forces_n):
            self.cancel_sequence()
        return force_n, state.closed_loop
