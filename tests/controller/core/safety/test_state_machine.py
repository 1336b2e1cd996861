"""The axis state machine's enable, stop, fault and reset sequences."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.core.faults import Fault
from controller.core.safety.state_machine import AxisPhase, AxisStateMachine
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.cia402 import PowerState
from drivers.cia402_drive.signals import DriveFeedback

PERIOD_NS = 1_000_000


class StateMachineFixture:
    """The state machine, and a drive that applies each controlword one tick later."""

    def __init__(self):
        self.machine = AxisStateMachine(PERIOD_NS)
        self.drive_state = PowerState.SWITCH_ON_DISABLED
        self.drive_online = self.drive_responds = True
        self.controlwords = []

    def run_ticks(self, tick_count, at_rest=False, holds=False):
        for _ in range(tick_count):
            feedback = DriveFeedback(self.drive_online, int(self.drive_state))
            self.machine.begin_tick(self.machine.now_ns + PERIOD_NS, feedback)
            self.machine.advance_phase(feedback, at_rest, holds)
            self.controlwords.append(self.machine.compute_drive_controlword(feedback))
            if self.drive_responds:
                controlword = self.controlwords[-1]
                self.drive_state = p402.compute_next_state(self.drive_state, controlword, False)

    def request_enable(self):
        for controlword in (p402.SHUTDOWN, p402.ENABLE_OPERATION):
            self.machine.apply_controlword(controlword, False)


@pytest.fixture
def disabled():
    return StateMachineFixture()


@pytest.fixture
def running(disabled):
    disabled.request_enable()
    disabled.run_ticks(10)
    assert disabled.machine.phase is AxisPhase.RUNNING
    return disabled


def test_enable_is_reported_only_after_the_drive_confirms_each_step(disabled):
    disabled.request_enable()
    disabled.run_ticks(3)
    assert disabled.controlwords == [0x06, 0x07, 0x0F]
    assert disabled.machine.reported_state is PowerState.SWITCHED_ON
    disabled.run_ticks(1)
    assert disabled.machine.reported_state is PowerState.OPERATION_ENABLED


def test_drive_that_is_already_enabled_is_disabled_before_the_sequence(disabled):
    disabled.drive_state = PowerState.OPERATION_ENABLED
    disabled.request_enable()
    disabled.run_ticks(4)
    assert disabled.controlwords == [0x00, 0x06, 0x07, 0x0F]


@pytest.mark.parametrize(
    ("online", "expected_fault"), [(True, Fault.DRIVE_DISABLED), (False, Fault.DRIVE_LOST)]
)
def test_enable_times_out_after_two_seconds(disabled, online, expected_fault):
    disabled.drive_online, disabled.drive_responds = online, False
    disabled.request_enable()
    disabled.run_ticks(2000)
    assert disabled.machine.fault is None
    disabled.run_ticks(2)
    assert disabled.machine.fault is expected_fault


def test_stop_keeps_the_drive_enabled_until_standstill(running):
    running.machine.request_stop()
    running.run_ticks(50)
    assert (running.machine.phase, running.controlwords[-1]) == (AxisPhase.BRAKING, 0x0F)
    running.run_ticks(10, at_rest=True)
    assert (running.machine.phase, running.controlwords[-1]) == (AxisPhase.OFF, 0x00)


def test_holding_quick_stop_stays_powered_at_standstill(running):
    running.machine.apply_controlword(p402.QUICK_STOP, True)
    running.run_ticks(50, at_rest=True, holds=True)
    assert running.machine.servo_active
    assert running.machine.reported_state is PowerState.QUICK_STOP_ACTIVE


def test_first_fault_is_retained_and_a_later_one_escalates_the_reaction(running):
    running.machine.report_fault(Fault.FOLLOWING_ERROR, "first")
    running.run_ticks(1)
    assert running.controlwords[-1] == p402.ENABLE_OPERATION
    running.machine.report_fault(Fault.POSITION_INVALID, "second")
    running.machine.update_fault_detail(Fault.POSITION_INVALID, "third")
    running.run_ticks(1)
    assert running.controlwords[-1] == p402.QUICK_STOP
    assert (running.machine.fault, running.machine.fault_detail) == (Fault.FOLLOWING_ERROR, "first")
    assert running.machine.reported_state is PowerState.FAULT_REACTION_ACTIVE


def test_reset_applies_only_once_the_drive_is_disabled_and_does_not_enable(running):
    running.machine.report_fault(Fault.OVERSPEED)
    running.run_ticks(5)
    running.machine.reset_fault()
    assert running.machine.fault is Fault.OVERSPEED
    running.run_ticks(10, at_rest=True)
    running.machine.reset_fault()
    running.machine.apply_controlword(p402.ENABLE_OPERATION, False)
    running.run_ticks(10)
    assert (running.machine.fault, running.machine.active) == (None, False)


def test_drive_that_stays_powered_ends_the_stop_after_one_second(running):
    running.drive_responds = False
    running.machine.report_fault(Fault.RUNAWAY)
    running.run_ticks(1000)
    assert running.machine.phase is AxisPhase.QUICK_STOPPING
    running.run_ticks(1)
    assert running.machine.phase is AxisPhase.OFF


def test_drive_fault_is_reset_on_connection_but_not_later(disabled):
    disabled.drive_state, disabled.drive_responds = PowerState.FAULT, False
    disabled.run_ticks(300)
    assert disabled.controlwords == [p402.FAULT_RESET] * 200 + [0] * 100


def test_warning_expires_after_one_second_and_does_not_stop_the_axis(running):
    running.machine.report_fault(Fault.DRIFT)
    running.run_ticks(999)
    assert running.machine.warning_mask == Fault.DRIFT.warning_bit
    running.run_ticks(1)
    assert (running.machine.warning_mask, running.machine.phase) == (0, AxisPhase.RUNNING)


def test_axis_cannot_be_enabled_after_shutdown(disabled):
    disabled.machine.begin_shutdown()
    disabled.request_enable()
    disabled.run_ticks(10)
    assert disabled.machine.closed
    assert set(disabled.controlwords) == {0}


EVENTS = st.one_of(
    st.sampled_from([0x00, 0x02, 0x06, 0x07, 0x0F, 0x80, "enable", "stop", "reset"]),
    st.sampled_from([Fault.OVERSPEED, Fault.RUNAWAY, Fault.DRIFT]),
)


@given(st.lists(st.tuples(EVENTS, st.integers(0, 8), st.booleans()), max_size=30))
def test_drive_goes_from_disabled_to_enabled_only_on_request_and_without_a_fault(steps):
    fixture = StateMachineFixture()
    machine = fixture.machine
    actions = {
        "enable": fixture.request_enable,
        "stop": machine.request_stop,
        "reset": machine.reset_fault,
    }
    for event, tick_count, at_rest in steps:
        if isinstance(event, Fault):
            machine.report_fault(event)
        elif event in actions:
            actions[event]()
        else:
            machine.apply_controlword(event, False)
        for _ in range(tick_count):
            was_enabled = fixture.drive_state is PowerState.OPERATION_ENABLED
            fixture.run_ticks(1, at_rest)
            if fixture.drive_state is PowerState.OPERATION_ENABLED and not was_enabled:
                assert (machine.power_state, machine.fault) == (PowerState.OPERATION_ENABLED, None)
