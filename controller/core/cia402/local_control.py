"""The rules for the master's writes while the command line has control."""

from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.cia402 import PowerState
from drivers.canopen_stack.object_dictionary import AbortCode, ObjectAccessError
from drivers.canopen_stack.objects import OdValue

MOTION_KEYS = (
    p402.CONTROLWORD, p402.MODE, p402.TARGET_POSITION, p402.TARGET_VELOCITY,
    p402.PROFILE_VELOCITY, p402.PROFILE_ACCELERATION, p402.PROFILE_DECELERATION,
)  # fmt: skip
"""Only the side in control may write these. The master's values are restored afterwards."""


class LocalControlError(ObjectAccessError):
    """The master's write of a valid `value` to a motion object is rejected."""

    def __init__(self, value: OdValue) -> None:
        super().__init__(AbortCode.UNDER_LOCAL_CONTROL)
        self.value = value


def is_quick_stop(controlword: int | None) -> bool:
    return controlword is not None and _decode_command(controlword) is PowerState.QUICK_STOP_ACTIVE


def is_new_stop(controlword: int, previous_controlword: int | None) -> bool:
    """Return whether `controlword` sets Halt, or changes to a command that disables operation.

    A repeated command is no stop, because an idle master sends its controlword cyclically.
    """
    if controlword & p402.HALT & ~(previous_controlword or 0):
        return True
    requested_state = _decode_command(controlword)
    return requested_state is not PowerState.OPERATION_ENABLED and (
        previous_controlword is None or requested_state is not _decode_command(previous_controlword)
    )


def _decode_command(controlword: int) -> PowerState:
    """Return the state that `controlword` requests from an enabled axis."""
    return p402.compute_next_state(PowerState.OPERATION_ENABLED, controlword)
