"""CiA 402 object keys, operation modes and the power state machine."""

from enum import IntEnum

from drivers.canopen_stack.objects import make_key

ABORT_CONNECTION_OPTION = make_key(0x6007)
ERROR_CODE = make_key(0x603F)
CONTROLWORD = make_key(0x6040)
STATUSWORD = make_key(0x6041)
QUICK_STOP_OPTION = make_key(0x605A)
MODE = make_key(0x6060)
MODE_DISPLAY = make_key(0x6061)
POSITION_DEMAND = make_key(0x6062)
POSITION = make_key(0x6064)
FOLLOWING_WINDOW = make_key(0x6065)
FOLLOWING_TIME_MS = make_key(0x6066)
POSITION_WINDOW = make_key(0x6067)
POSITION_WINDOW_MS = make_key(0x6068)
VELOCITY_DEMAND = make_key(0x606B)
VELOCITY = make_key(0x606C)
VELOCITY_WINDOW = make_key(0x606D)
TARGET_TORQUE = make_key(0x6071)
MAX_TORQUE = make_key(0x6072)
TORQUE_DEMAND = make_key(0x6074)
RATED_TORQUE = make_key(0x6076)
TARGET_POSITION = make_key(0x607A)
HOME_OFFSET = make_key(0x607C)
MIN_POSITION = make_key(0x607D, 1)
MAX_POSITION = make_key(0x607D, 2)
MAX_PROFILE_VELOCITY = make_key(0x607F)
PROFILE_VELOCITY = make_key(0x6081)
PROFILE_ACCELERATION = make_key(0x6083)
PROFILE_DECELERATION = make_key(0x6084)
QUICK_STOP_DECELERATION = make_key(0x6085)
TORQUE_SLOPE = make_key(0x6087)
HOMING_METHOD = make_key(0x6098)
PERIOD_VALUE = make_key(0x60C2, 1)
PERIOD_EXPONENT = make_key(0x60C2, 2)
MAX_ACCELERATION = make_key(0x60C5)
FOLLOWING_ERROR = make_key(0x60F4)
TARGET_VELOCITY = make_key(0x60FF)
SUPPORTED_MODES = make_key(0x6502)


class OperationMode(IntEnum):
    NONE = 0
    PROFILE_POSITION = 1
    PROFILE_VELOCITY = 3
    PROFILE_TORQUE = 4
    HOMING = 6
    CYCLIC_POSITION = 8
    CYCLIC_VELOCITY = 9
    CYCLIC_TORQUE = 10

    @property
    def bit(self) -> int:
        """This mode's mask in 0x6502 (supported drive modes), or 0 for `NONE`."""
        return 1 << self >> 1


class PowerState(IntEnum):
    """The power states. Each value is the statusword bit pattern that reports the state."""

    NOT_READY = 0x00
    SWITCH_ON_DISABLED = 0x40
    READY_TO_SWITCH_ON = 0x21
    SWITCHED_ON = 0x23
    OPERATION_ENABLED = 0x27
    QUICK_STOP_ACTIVE = 0x07
    FAULT_REACTION_ACTIVE = 0x0F
    FAULT = 0x08


# Controlword commands, and single controlword bits.
DISABLE_VOLTAGE, QUICK_STOP, SHUTDOWN, SWITCH_ON, ENABLE_OPERATION = 0x00, 0x02, 0x06, 0x07, 0x0F
NEW_SET_POINT, CHANGE_IMMEDIATELY, RELATIVE, FAULT_RESET, HALT = 0x10, 0x20, 0x40, 0x80, 0x100
_SWITCH_ON_BIT, _ENABLE_VOLTAGE_BIT, _NO_QUICK_STOP_BIT, _ENABLE_OPERATION_BIT = 1, 2, 4, 8

# Statusword bits that do not encode the power state. Bits 12 and 13 depend on the mode.
VOLTAGE_ENABLED, WARNING, REMOTE, TARGET_REACHED = 0x10, 0x80, 0x200, 0x400
INTERNAL_LIMIT, MODE_BIT_12, MODE_BIT_13 = 0x800, 0x1000, 0x2000
POSITION_INVALID = 0x4000
"""A manufacturer-specific statusword bit of the axis."""

POWERED_STATES = (PowerState.OPERATION_ENABLED, PowerState.QUICK_STOP_ACTIVE)
FAULT_STATES = (PowerState.FAULT_REACTION_ACTIVE, PowerState.FAULT)

_STATES_BY_STATUS_BITS = {state.value: state for state in PowerState}


def decode_power_state(statusword: int) -> PowerState:
    """Return the state that `statusword` reports, or `NOT_READY` for an undefined pattern."""
    # Bit 5 (quick stop) is significant only if bit 0 is set and bits 3 and 6 are clear.
    mask = 0x6F if statusword & 0x49 == 0x01 else 0x4F
    return _STATES_BY_STATUS_BITS.get(statusword & mask, PowerState.NOT_READY)


def compute_next_state(state: PowerState, controlword: int, may_resume: bool = False) -> PowerState:
    """Return the state that follows `state` when `controlword` is applied.

    `may_resume` permits transition 16, from Quick Stop Active to Operation Enabled. The caller
    handles fault reset, which depends on an edge of bit 7 and on the cause of the fault.
    """
    if state in FAULT_STATES or state is PowerState.NOT_READY:
        return state
    if not controlword & _ENABLE_VOLTAGE_BIT:
        return PowerState.SWITCH_ON_DISABLED
    if not controlword & _NO_QUICK_STOP_BIT:
        is_powered = state in POWERED_STATES
        return PowerState.QUICK_STOP_ACTIVE if is_powered else PowerState.SWITCH_ON_DISABLED
    if state is PowerState.QUICK_STOP_ACTIVE:
        resumes = may_resume and controlword & 0x8F == ENABLE_OPERATION
        return PowerState.OPERATION_ENABLED if resumes else state
    if not controlword & _SWITCH_ON_BIT:
        requested_state = PowerState.READY_TO_SWITCH_ON
    elif state is PowerState.SWITCH_ON_DISABLED:
        return state
    elif controlword & _ENABLE_OPERATION_BIT:
        requested_state = PowerState.OPERATION_ENABLED
    else:
        requested_state = PowerState.SWITCHED_ON
    # While the fault reset bit is set, a controlword can disable the power stage but not enable it.
    return state if controlword & FAULT_RESET and state not in POWERED_STATES else requested_state
