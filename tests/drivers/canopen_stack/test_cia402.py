"""The CiA 402 power state machine, against the standard's transition table."""

import pytest
from canopen.profiles.p402 import OperationMode as StockOperationMode
from canopen.profiles.p402 import State402

from drivers.canopen_stack.cia402 import (
    OperationMode,
    PowerState,
    compute_next_state,
    decode_power_state,
)

DISABLED, READY = PowerState.SWITCH_ON_DISABLED, PowerState.READY_TO_SWITCH_ON
SWITCHED_ON, ENABLED = PowerState.SWITCHED_ON, PowerState.OPERATION_ENABLED
QUICK_STOP = PowerState.QUICK_STOP_ACTIVE

# Command: (controlword mask, controlword value, transitions). Other states do not change.
COMMANDS = {
    "shutdown": (0x87, 0x06, {DISABLED: READY, SWITCHED_ON: READY, ENABLED: READY}),
    "switch on": (0x8F, 0x07, {READY: SWITCHED_ON, ENABLED: SWITCHED_ON}),
    "enable operation": (0x8F, 0x0F, {READY: ENABLED, SWITCHED_ON: ENABLED}),
    "disable voltage": (
        0x82,
        0x00,
        {READY: DISABLED, SWITCHED_ON: DISABLED, ENABLED: DISABLED, QUICK_STOP: DISABLED},
    ),
    "quick stop": (0x86, 0x02, {READY: DISABLED, SWITCHED_ON: DISABLED, ENABLED: QUICK_STOP}),
}
# Includes the mode-specific bits and the halt bit, which must not affect the power state.
CONTROLWORDS = range(0x200)


@pytest.mark.parametrize("command_name", COMMANDS)
@pytest.mark.parametrize("may_resume", [False, True])
def test_transitions_match_the_standard(command_name, may_resume):
    mask, value, transitions = COMMANDS[command_name]
    if may_resume and command_name == "enable operation":
        transitions = transitions | {QUICK_STOP: ENABLED}
    controlwords = [controlword for controlword in CONTROLWORDS if controlword & mask == value]
    for state in PowerState:
        next_states = {compute_next_state(state, word, may_resume) for word in controlwords}
        assert next_states == {transitions.get(state, state)}, state


@pytest.mark.parametrize("state", PowerState, ids=lambda state: state.name)
def test_controlword_with_the_fault_reset_bit_never_raises_the_power_level(state):
    for controlword in CONTROLWORDS:
        next_state = compute_next_state(state, controlword | 0x80, may_resume=True)
        if state is ENABLED:
            assert next_state is compute_next_state(state, controlword & ~0x80)
        else:
            assert next_state in (state, DISABLED)


def test_statusword_decoding_matches_stock_canopen():
    for state_name, (mask, value) in State402.SW_MASK.items():
        member_name = state_name.replace("NOT READY TO SWITCH ON", "NOT READY").replace(" ", "_")
        expected_state = PowerState[member_name]
        assert expected_state == value
        for low_byte in range(0x100):
            if low_byte & mask == value:
                assert decode_power_state(low_byte) is expected_state
                assert decode_power_state(0xFF00 | low_byte) is expected_state


def test_undefined_statusword_decodes_as_not_ready():
    assert decode_power_state(0x4F) is PowerState.NOT_READY


@pytest.mark.parametrize("mode", OperationMode, ids=lambda mode: mode.name)
def test_supported_mode_bit_matches_stock_canopen(mode):
    assert mode.bit == StockOperationMode.SUPPORTED[StockOperationMode.CODE2NAME[mode]]
