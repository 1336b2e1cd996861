"""Set-points in every order of a master's frames, and stale values that must start no motion."""

import itertools
import struct
from functools import partial

import pytest

from controller.core.faults import Fault
from drivers.canopen_stack.cia402 import PowerState
from tests.scenarios.harness import NODE_ID
from tests.scenarios.test_canopen import remap_pdo

ACKNOWLEDGED, AT_LIMIT, TARGET_REACHED = 0x1000, 0x800, 0x400
HANDSHAKE_BITS = ACKNOWLEDGED | AT_LIMIT | TARGET_REACHED


def start_node(axis):
    axis.send_frame(0, [0x01, NODE_ID])
    axis.run_for(0.002)


def send_controlword(axis, controlword):
    axis.send_frame(0x200 + NODE_ID, struct.pack("<H", controlword))


def send_target(axis, target_um):
    axis.send_frame(0x300 + NODE_ID, struct.pack("<i", target_um))


def send_velocity(axis, velocity_um_s):
    axis.send_frame(0x400 + NODE_ID, struct.pack("<i", velocity_um_s))


def assert_holds_position(axis):
    start_mm = axis.stage.position_mm
    assert not axis.wait_until(lambda: abs(axis.stage.position_mm - start_mm) > 0.02, 0.06)
    assert axis.state is PowerState.OPERATION_ENABLED


def start_profile_position(axis):
    start_node(axis)
    axis.enable_operation(1)
    axis.send_set_point(6000)
    assert axis.wait_for_target()


def complete_handshake(axis, expected_um):
    """Run a PLC's handshake, which takes bit 10 after the acknowledge for the end of the move."""
    assert axis.wait_until(lambda: axis.connection.status.statusword & ACKNOWLEDGED, 0.05)
    assert axis.wait_for_target()
    assert axis.connection.status.demand_mm == pytest.approx(expected_um / 1e3, abs=1e-6)
    send_controlword(axis, 0x0F)
    assert axis.wait_until(lambda: not axis.connection.status.statusword & ACKNOWLEDGED, 0.05)


@pytest.mark.parametrize(
    "transmission_types",
    [
        (255, 255),
        (1, 1),
        pytest.param((255, 1), marks=pytest.mark.slow),
        pytest.param((1, 255), marks=pytest.mark.slow),
    ],
)
def test_a_set_point_uses_the_target_of_its_cycle_in_every_frame_order(axis, transmission_types):
    for index, transmission_type in zip((0x1400, 0x1401), transmission_types, strict=True):
        axis.write_object(index, transmission_type, subindex=2)
    axis.write_object(0x6068, 0)
    axis.write_object(0x6067, 50)
    start_profile_position(axis)
    send_sync = partial(axis.send_frame, 0x80)
    expected_um = 6000
    cases = itertools.product(itertools.permutations(range(3)), (0, 0.002), (False, True))
    for case_index, (order, delay_s, relative) in enumerate(cases):
        expected_um += 10 + case_index
        senders = [
            partial(send_controlword, axis, 0x5F if relative else 0x1F),
            partial(send_target, axis, 10 + case_index if relative else expected_um),
            send_sync,
        ]
        for sender_index in order:
            senders[sender_index]()
            axis.run_for(delay_s)
        axis.run_for(0.008)  # The next SYNC is later than the RPDO window.
        sync_timer = axis.schedule_periodic(0.002, send_sync)
        complete_handshake(axis, expected_um)
        sync_timer.clear()


def test_a_repeated_relative_target_needs_no_new_frame(axis):
    start_profile_position(axis)
    send_target(axis, 100)
    for expected_um in (6100, 6200):
        send_controlword(axis, 0x5F)
        axis.run_for(0.003)
        assert not axis.connection.status.statusword & HANDSHAKE_BITS
        complete_handshake(axis, expected_um)


def test_consecutive_pulses_of_bit_4_queue_their_own_targets(axis):
    start_profile_position(axis)
    for distance_um in (300, -100):
        send_target(axis, distance_um)
        send_controlword(axis, 0x5F)
        send_controlword(axis, 0x0F)
    axis.run_for(0.003)
    assert axis.wait_for_target()
    assert axis.read_object(0x6062) == 6200


def test_a_target_written_after_the_acknowledge_does_not_change_the_move(axis):
    start_profile_position(axis)
    send_target(axis, 6300)
    send_controlword(axis, 0x1F)
    assert axis.wait_until(lambda: axis.connection.status.statusword & ACKNOWLEDGED, 0.01)
    send_target(axis, 5000)
    complete_handshake(axis, 6300)


def test_a_rejected_target_after_the_edge_does_not_start_the_previous_one(axis):
    start_profile_position(axis)
    send_target(axis, 7000)
    send_controlword(axis, 0x1F)
    send_target(axis, 50_000)
    assert_holds_position(axis)
    assert axis.read_object(0x6041) & HANDSHAKE_BITS == AT_LIMIT


def test_an_edge_applies_to_the_mode_of_its_cycle(axis):
    remap_pdo(axis.node.rpdo[4], 255, 0x6060)
    axis.write_object(0x6098, 37)
    start_profile_position(axis)
    send_target(axis, 500)
    send_controlword(axis, 0x1F)
    axis.run_for(0.002)
    axis.send_frame(0x500 + NODE_ID, [6])
    assert_holds_position(axis)
    assert (axis.read_object(0x2001), axis.read_object(0x607A)) == (6000, 500)


def test_a_pending_edge_does_not_outlast_a_disable(axis):
    start_profile_position(axis)
    send_target(axis, 7000)
    for controlword in (0x1F, 0x17, 0x1F):
        send_controlword(axis, controlword)
    assert_holds_position(axis)


def test_a_set_point_that_releases_halt_does_not_resume_the_previous_move(axis):
    start_node(axis)
    axis.start_constant_velocity()
    axis.write_object(0x6040, 0x10F)
    assert axis.wait_for_target()
    halted_mm = axis.connection.status.demand_mm
    send_target(axis, 6000)
    send_controlword(axis, 0x3F)
    assert not axis.wait_until(lambda: axis.connection.status.demand_mm > halted_mm, 0.03)
    complete_handshake(axis, 6000)


def test_a_set_point_for_a_full_queue_is_never_acknowledged_or_reached(axis):
    start_profile_position(axis)
    for target_um in (6300, 6400):
        axis.send_set_point(target_um, bits=0)
    axis.write_object(0x607A, 5000)
    axis.write_object(0x6040, 0x1F)
    assert not axis.wait_until(
        lambda: axis.connection.status.statusword & HANDSHAKE_BITS != AT_LIMIT, 0.2
    )
    assert axis.read_object(0x6062) == 6400


def test_a_halted_set_point_past_a_new_limit_is_rejected(axis):
    axis.start_constant_velocity()
    axis.write_object(0x6040, 0x10F)
    assert axis.wait_for_target()
    axis.write_object(0x607D, 8000, subindex=2)
    axis.write_object(0x6040, 0x0F)
    assert_holds_position(axis)
    assert axis.read_object(0x6041) & HANDSHAKE_BITS == AT_LIMIT


@pytest.mark.parametrize("other_mode", [0, 1, 8])
def test_a_velocity_written_in_another_mode_starts_nothing(axis, other_mode):
    start_node(axis)
    axis.enable_operation(other_mode)
    send_velocity(axis, 20_000)
    axis.write_object(0x6060, 3)
    assert_holds_position(axis)


def test_a_velocity_in_the_pdo_that_selects_mode_3_starts_motion(axis):
    remap_pdo(axis.node.rpdo[4], 255, 0x60FF, 0x6060)
    start_profile_position(axis)
    axis.send_frame(0x500 + NODE_ID, struct.pack("<ib", 10_000, 3))
    assert axis.wait_until(lambda: axis.stage.velocity_mm_s > 9, 0.05)


def test_a_velocity_from_before_a_reset_of_communication_starts_nothing(axis):
    axis.write_object(0x6060, 3)
    axis.write_object(0x60FF, 20_000)
    axis.send_frame(0, [0x82, NODE_ID])
    axis.enable_operation(3)
    assert_holds_position(axis)


def test_a_velocity_written_during_a_fault_starts_nothing(axis):
    axis.enable_operation(3)
    axis.send_frame(0, [0x82, NODE_ID])
    assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.1)
    assert axis.fault is Fault.NMT_COMMAND
    axis.write_object(0x60FF, 20_000)
    axis.write_object(0x6040, 0x80)
    axis.enable_operation(3)
    assert_holds_position(axis)
