"""Properties of the CiA 402 power state functions that the axis depends on."""

from hypothesis import given
from hypothesis import strategies as st

from drivers.canopen_stack.cia402 import (
    POWERED_STATES,
    PowerState,
    compute_next_state,
    decode_power_state,
)


@given(st.lists(st.integers(0, 0xFFFF), max_size=20))
def test_enabling_requires_shutdown_controlword_first(controlwords):
    state = PowerState.SWITCH_ON_DISABLED
    for controlword in controlwords:
        is_shutdown = controlword & 0x87 == 0x06
        # Setting bit 0 turns Shutdown into another command.
        state = compute_next_state(state, controlword | is_shutdown, may_resume=True)
        assert state not in POWERED_STATES


@given(st.sampled_from(PowerState), st.integers(0, 0xFFFF))
def test_power_state_decoding_ignores_other_statusword_bits(state, other_bits):
    assert decode_power_state(state | other_bits & ~0x6F) is state
