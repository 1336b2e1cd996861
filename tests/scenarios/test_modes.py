"""The CiA 402 modes of operation, commanded by a simulated master."""

import math
import struct

import canopen
import pytest

from controller.core.faults import Fault
from drivers.canopen_stack.cia402 import PowerState
from tests.scenarios.harness import NODE_ID, open_axis_fixture

SET_POINT_ACKNOWLEDGED, AT_LIMIT, TARGET_REACHED = 0x1000, 0x800, 0x400


def stream_set_points(axis, period_s, get_target_um, duration_s):
    """Send cyclic set-points, and return the maximum distance from the stage to one, in µm."""
    axis.node.nmt.state = "OPERATIONAL"
    start_ns, lags_um = axis.now_ns, []

    def send_set_point():
        target_um = round(get_target_um((axis.now_ns - start_ns) * 1e-9))
        lags_um.append(abs(target_um - 1e3 * axis.stage.position_mm))
        axis.send_frame(0x300 + NODE_ID, struct.pack("<i", target_um))

    active = axis.schedule_periodic(period_s, send_set_point)
    axis.run_for(duration_s)
    active.clear()
    return max(lags_um)


def test_a_master_moves_the_stage_by_sdo_alone(axis):
    axis.enable_operation(1)
    axis.write_object(0x6081, 20_000)
    axis.write_object(0x607A, 9000)
    axis.write_object(0x6040, 0x1F)
    statusword = axis.read_object(0x6041)
    assert statusword & (SET_POINT_ACKNOWLEDGED | TARGET_REACHED) == SET_POINT_ACKNOWLEDGED
    axis.write_object(0x6040, 0x0F)
    assert not axis.read_object(0x6041) & SET_POINT_ACKNOWLEDGED
    assert axis.wait_for_target()
    assert abs(axis.read_object(0x6064) - 9000) <= 5
    assert axis.stage.position_mm == pytest.approx(9, abs=0.005)


def test_a_set_point_sent_while_the_drive_is_still_enabling_is_not_lost(axis):
    axis.write_object(0x6060, 1)
    axis.write_object(0x607A, 6500)
    for controlword in (0x06, 0x07, 0x0F, 0x1F):
        axis.write_object(0x6040, controlword)
    assert axis.wait_for_target()
    assert axis.stage.position_mm == pytest.approx(6.5, abs=0.005)


def test_a_second_set_point_is_queued_and_a_relative_one_adds_to_it(axis):
    axis.enable_operation(1)
    axis.send_set_point(7000, bits=0)
    axis.send_set_point(-1500, bits=0x40)
    assert axis.read_object(0x6041) & SET_POINT_ACKNOWLEDGED
    assert axis.wait_until(lambda: axis.stage.position_mm > 6.99, 0.3)
    assert axis.wait_for_target()
    assert axis.stage.position_mm == pytest.approx(5.5, abs=0.005)


def test_halt_pauses_a_move_and_its_release_resumes_it(axis):
    axis.start_constant_velocity()
    axis.write_object(0x6040, 0x10F)
    assert axis.wait_for_target()
    axis.run_for(0.1)
    assert 6.8 < axis.stage.position_mm < 7.5
    axis.write_object(0x6040, 0x0F)
    assert axis.wait_for_target()
    assert axis.stage.position_mm == pytest.approx(11, abs=0.005)


def test_a_target_past_a_limit_is_rejected_and_never_reported_as_reached(axis):
    axis.enable_operation(1)
    axis.write_object(0x607A, 8000)
    with pytest.raises(canopen.SdoAbortedError, match="0x06090031"):
        axis.write_object(0x607A, 50_000)
    axis.write_object(0x6040, 0x3F)  # Must not move to the older target.
    axis.write_object(0x6040, 0x0F)
    axis.send_set_point(100)
    axis.run_for(0.1)
    assert axis.read_object(0x6041) & (AT_LIMIT | TARGET_REACHED) == AT_LIMIT
    assert axis.stage.position_mm == pytest.approx(6, abs=0.01)
    assert 0x8612 in axis.get_emcy_codes()


def test_a_low_deceleration_cannot_move_the_stage_past_a_limit(axis):
    axis.start_constant_velocity()
    axis.write_object(0x6084, 1000)
    axis.write_object(0x6040, 0x10F)
    assert axis.wait_for_target()
    assert axis.stage.position_mm < 11.5


def test_a_velocity_is_held_and_ends_at_the_software_limit(axis):
    axis.enable_operation(3)
    axis.write_object(0x607D, 9000, subindex=2)
    axis.write_object(0x60FF, 20_000)
    assert axis.wait_for_target()
    assert axis.stage.velocity_mm_s == pytest.approx(20, abs=2)
    assert axis.wait_until(lambda: axis.connection.status.statusword & AT_LIMIT, 0.5)
    axis.run_for(0.2)
    assert axis.stage.position_mm == pytest.approx(9, abs=0.005)
    assert axis.fault is None


def test_the_target_velocity_is_cleared_on_disable(axis):
    axis.enable_operation(3)
    axis.write_object(0x60FF, 5000)
    axis.run_for(0.05)
    axis.write_object(0x6040, 0x06)
    assert axis.wait_until(lambda: axis.state is PowerState.READY_TO_SWITCH_ON, 0.2)
    stopped_mm = axis.stage.position_mm
    axis.enable_operation(3)
    axis.run_for(0.1)
    assert axis.stage.position_mm == pytest.approx(stopped_mm, abs=0.02)


@pytest.mark.parametrize("period_s", [0.001, 0.004, 0.02])
def test_cyclic_set_points_are_interpolated(axis, period_s):
    axis.enable_operation(8)
    speeds_mm_s = []
    axis.schedule_periodic(0.001, lambda: speeds_mm_s.append(axis.stage.velocity_mm_s))
    lag_um = stream_set_points(axis, period_s, lambda t: 7000 - 1000 * math.cos(10 * t), 0.32)
    assert axis.fault is None
    assert lag_um < 10_000 * 2 * (period_s + 0.001) + 20
    # The sine peaks at 10 mm/s. Without interpolation, each step would cause a velocity spike.
    assert max(speeds_mm_s) < 14


def test_a_cyclic_set_point_reaches_the_drive_within_two_ticks(axis):
    axis.write_object(0x60C2, 1, subindex=1)
    axis.enable_operation(8)
    stream_set_points(axis, 0.001, lambda _: 6000, 0.1)
    sent_ns = axis.now_ns  # The worst case: the loop has just read its frames.
    axis.send_frame(0x300 + NODE_ID, struct.pack("<i", 6040))
    axis.run_for(0.005)
    commands = axis.get_drive_commands(sent_ns)
    # The feed-forward of limits.acceleration_mm_s2 is 0.5 N, which is 15 units of torque.
    response_ns = next(time_ns for time_ns, _, torque in commands if torque > commands[0][2] + 10)
    assert response_ns - sent_ns <= 2_000_000


def test_a_jump_in_the_cyclic_target_is_not_applied(axis):
    axis.enable_operation(8)
    stream_set_points(axis, 0.002, lambda t: 6000 if t < 0.05 else 9000, 0.15)
    assert axis.stage.position_mm == pytest.approx(6, abs=0.01)
    assert 0x8612 in axis.get_emcy_codes()


def test_the_axis_stops_when_cyclic_set_points_time_out(axis):
    axis.enable_operation(8)
    axis.schedule_periodic(0.01, lambda: axis.send_frame(0x80))
    stream_set_points(axis, 0.002, lambda t: 6000 + 10_000 * t, 0.1)
    axis.run_for(0.35)
    assert (axis.fault, axis.state) == (Fault.SET_POINTS_LOST, PowerState.FAULT)
    assert axis.get_emcy_codes() == [0x8250]
    assert axis.stage.position_mm == pytest.approx(7, abs=0.05)


@pytest.mark.parametrize("method", [35, 37])
def test_homing_sets_the_offset_and_preserves_the_physical_limits(axis, method):
    axis.write_object(0x6098, method)
    axis.write_object(0x607C, 1000)
    axis.enable_operation(6)
    axis.write_object(0x6040, 0x1F)
    assert axis.wait_until(lambda: axis.connection.status.statusword & 0x3400 == 0x1400, 0.1)
    assert abs(axis.read_object(0x6064) - 1000) <= 5
    assert abs(axis.read_object(0x607D, 1) - (500 - 5000)) <= 8
    axis.write_object(0x6040, 0x0F)
    axis.write_object(0x6060, 1)
    axis.send_set_point(0)
    assert axis.wait_for_target()
    assert axis.stage.position_mm == pytest.approx(5, abs=0.01)


def test_the_start_up_sequence_of_ros2_canopen_holds_position(axis):
    axis.node.nmt.state = "RESET COMMUNICATION"
    axis.node.nmt.state = "OPERATIONAL"
    assert axis.read_object(0x6502) == 0b1010_0101
    axis.write_object(0x6040, 0x80)
    axis.enable_operation(axis.read_object(0x6061))
    assert axis.read_object(0x6098) == 0
    axis.write_object(0x6060, 0)
    axis.stage.disturbance_n = 1.0
    axis.run_for(0.3)
    assert (axis.state, axis.read_object(0x6061)) == (PowerState.OPERATION_ENABLED, 0)
    assert axis.stage.position_mm == pytest.approx(6, abs=0.01)


@pytest.mark.parametrize(
    ("option", "state"), [(2, PowerState.SWITCH_ON_DISABLED), (6, PowerState.QUICK_STOP_ACTIVE)]
)
def test_a_quick_stop_brakes_and_then_disables_or_holds(axis, option, state):
    axis.write_object(0x605A, option)
    axis.start_constant_velocity()
    stop_request_mm = axis.stage.position_mm
    axis.write_object(0x6040, 0x02)
    axis.run_for(0.15)
    assert axis.state is state
    assert axis.stage.position_mm - stop_request_mm < 0.4
    axis.write_object(0x6040, 0x0F)
    axis.run_for(0.1)
    assert axis.stage.position_mm - stop_request_mm < 0.4


def test_a_stage_past_a_limit_may_only_move_inward_at_low_speed():
    with open_axis_fixture({"simulator.stage.start_mm": 11.9}) as axis:
        axis.enable_operation(3)
        start_mm = axis.stage.position_mm
        axis.write_object(0x60FF, 20_000)
        axis.run_for(0.1)
        assert axis.stage.position_mm == pytest.approx(start_mm, abs=0.01)
        axis.write_object(0x60FF, -20_000)
        axis.run_for(0.3)
        assert axis.stage.position_mm == pytest.approx(11.3, abs=0.05)
