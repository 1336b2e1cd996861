"""Deadlines, cancellation and the service timeout in the loop, on the simulator's clock."""

import pytest

from controller.core import commands
from controller.core.faults import Fault
from controller.core.safety.state_machine import AxisPhase
from controller.realtime.request_supervisor import SERVICE_TIMEOUT_S
from controller.service.axis_client import build_move_command
from controller.service.loop_connection import COMMAND_TIMEOUT_S, RequestScope
from drivers.canopen_stack.cia402 import PowerState
from tests.scenarios.injections import pause_loop


def stall_service(axis, duration_s):
    """Run the loop for `duration_s` while the service processes no event."""
    end_ns = axis.now_ns + 1e9 * duration_s
    while axis.now_ns < end_ns:
        axis.session.loop.run_tick()


def assert_never_enabled(axis):
    with axis.client.capture_ticks() as ticks:
        axis.run_for(0.05)
    assert {tick.outputs.signals.phase for tick in ticks} == {AxisPhase.OFF}


def test_a_command_expires_in_the_pipe_to_a_paused_loop(axis):
    replies = []
    axis.connection.send_command(build_move_command(9), replies.append)
    pause_loop(axis, COMMAND_TIMEOUT_S + 0.01)
    assert axis.connection.stale
    assert_never_enabled(axis)
    assert "expired" in replies[0] and not axis.connection.stale


def test_a_stop_neither_expires_nor_can_be_cancelled(axis):
    axis.start_constant_velocity()
    with axis.connection.enter_request_scope(RequestScope(0, 0, lambda: False)):
        axis.connection.cancel_command(axis.connection.send_command(commands.StopAxis()))
    axis.run_for(0.1)
    assert axis.state is PowerState.SWITCH_ON_DISABLED


def test_a_cancelled_command_never_runs(axis):
    axis.connection.cancel_command(axis.connection.send_command(build_move_command(9)))
    assert_never_enabled(axis)


def test_a_move_that_was_issued_before_a_stop_does_not_run_after_it(axis):
    scope, replies = RequestScope(axis.now_ns, axis.now_ns + 10**9, lambda: True), []
    axis.run_for(0.002)
    axis.connection.execute_command(commands.StopAxis())
    with axis.connection.enter_request_scope(scope):
        axis.connection.send_command(build_move_command(9), replies.append)
    assert_never_enabled(axis)
    assert "was stopped after" in replies[0]


def test_a_cancellation_stops_its_move_in_every_tick_of_the_enable_sequence(axis):
    for tick_count in range(1, 14):
        command_id = axis.connection.send_command(build_move_command(9, 2))
        for _ in range(tick_count):
            axis.connection.process_events()
        phase = axis.connection.status.phase
        axis.connection.cancel_command(command_id)
        assert axis.wait_until(lambda: not axis.connection.status.local, 0.1), tick_count
    assert phase == AxisPhase.RUNNING and axis.fault is None
    assert axis.stage.position_mm == pytest.approx(6, abs=0.05)


def test_a_cancellation_affects_neither_a_later_move_nor_a_hold(axis):
    first_id = axis.connection.send_command(build_move_command(9))
    second_id = axis.connection.send_command(build_move_command(6.5))
    axis.run_for(0.02)
    axis.connection.cancel_command(first_id)
    assert axis.wait_for_target()
    axis.connection.cancel_command(second_id)
    axis.run_for(0.02)
    assert axis.state is PowerState.OPERATION_ENABLED
    assert axis.stage.position_mm == pytest.approx(6.5, abs=0.02)


@pytest.mark.parametrize(
    "command",
    [
        build_move_command(11, 2),
        pytest.param(commands.SineMove(2, 0.2, 3), marks=pytest.mark.slow),
        pytest.param(commands.ApplyTestForce((0.05,) * 2000, True), marks=pytest.mark.slow),
    ],
    ids=lambda command: type(command).__name__,
)
def test_local_motion_ends_when_the_service_times_out(axis, command):
    axis.client.enable_axis()
    axis.connection.execute_command(command)
    stall_service(axis, SERVICE_TIMEOUT_S + 0.1)
    axis.connection.process_events()
    assert (axis.fault, axis.state) == (Fault.HOST_LOST, PowerState.FAULT)
    assert axis.stage.position_mm < 6 + 2 * SERVICE_TIMEOUT_S + 0.05


def test_a_short_stall_and_a_stall_during_a_hold_have_no_effect(axis):
    axis.connection.execute_command(build_move_command(7.2, 2))
    stall_service(axis, SERVICE_TIMEOUT_S - 0.02)
    axis.connection.process_events()
    stall_service(axis, SERVICE_TIMEOUT_S + 0.1)
    axis.connection.process_events()
    assert (axis.fault, axis.state) == (None, PowerState.OPERATION_ENABLED)
    assert axis.stage.position_mm == pytest.approx(7.2, abs=0.02)


def test_the_motion_of_a_master_does_not_depend_on_the_service(axis):
    axis.enable_operation(3)
    axis.write_object(0x60FF, 2000)
    stall_service(axis, SERVICE_TIMEOUT_S + 0.1)
    axis.connection.process_events()
    assert (axis.fault, axis.connection.status.demand_mm_s) == (None, pytest.approx(2))
