"""Calibration's requests to the operator. On a simulated rig, SimulatedHand moves the stage."""

from controller.commissioning.operator_interface import OperatorInterface
from controller.errors import HallservoError
from controller.service.session import AxisSession
from controller.simulation.operator_hand import SimulatedHand, StageLocation

_INSTRUCTIONS: dict[StageLocation, str] = {
    "low": "The motor is off. Push the stage gently against the stop at its LOW end, where "
    "positions are smallest, and hold it there.",
    "high": "Now push it slowly all the way to the other stop, and hold it there.",
    "middle": "Push it to about the middle, and release it.",
}
_HOLD_S = 0.1
_PUSH_TIMEOUT_S = 120.0


def confirm_motion(session: AxisSession, operator: OperatorInterface, description: str) -> None:
    """Show `description`, and raise HallservoError unless the operator confirms."""
    operator.show_note(description)
    # An empty line may be a surplus Enter from the preceding push request.
    if not operator.request_confirmation(
        session, "Keep hands clear. Move the stage? [y/n]", repeat_if_empty=True
    ):
        raise HallservoError("The motor was not enabled, and the installed model is unchanged.")


def request_push(
    session: AxisSession, operator: OperatorInterface, location: StageLocation
) -> None:
    """Return once the stage is held against a hard stop, or released in the middle."""
    hand = _create_simulated_hand(session)
    if hand is None:
        operator.read_response(session, f"{_INSTRUCTIONS[location]} Then press Enter.")
        return

    def hold_stage() -> None:
        hand.push_stage(location)

    session.wait_until(lambda: hand.push_stage(location), _PUSH_TIMEOUT_S)
    session.wait_until(hold_stage, _HOLD_S)
    if location == "middle":
        hand.release_stage()
        session.run_for(_HOLD_S)


def set_simulated_micrometer(session: AxisSession, position_mm: float) -> None:
    """Move a simulated stage to `position_mm`. On a real rig, the operator has already done so."""
    if hand := _create_simulated_hand(session):
        hand.set_stage_position(position_mm)


def _create_simulated_hand(session: AxisSession) -> SimulatedHand | None:
    if session.simulation is None:
        return None
    return SimulatedHand(session.simulation.stage, session.settings.loop.rate_hz)
