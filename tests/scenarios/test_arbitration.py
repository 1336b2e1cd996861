"""Control shared by the master and the command line: stops, retained values and stores."""

import json
import struct

import canopen
import pytest

from controller.core import commands
from controller.core.faults import Fault
from controller.errors import HallservoError
from controller.service.axis_client import build_move_command
from drivers.canopen_stack.cia402 import PowerState
from tests.scenarios.harness import NODE_ID, open_axis_fixture
from tests.scenarios.test_canopen import SAVE_SIGNATURE, remap_pdo
from tests.scenarios.test_set_points import (
    assert_holds_position,
    send_controlword,
    send_target,
    send_velocity,
    start_node,
)


def start_local_move(axis, target_mm=10):
    axis.connection.execute_command(build_move_command(target_mm, 20))
    assert axis.wait_until(lambda: abs(axis.stage.velocity_mm_s) > 5, 0.1)


def wait_for_remote_control(axis):
    assert axis.wait_until(lambda: not axis.connection.status.local, 0.2)


def stop_local_move(axis):
    axis.connection.execute_command(commands.StopAxis())
    wait_for_remote_control(axis)


def assert_stopped_by_master(axis):
    request_mm = axis.stage.position_mm
    wait_for_remote_control(axis)
    assert axis.stage.position_mm - request_mm < 0.2
    assert axis.connection.status.warnings == Fault.STOPPED_BY_MASTER.warning_bit
    assert axis.fault is None


@pytest.mark.parametrize("transport", ["sdo", "pdo"])
def test_a_change_to_a_stop_command_ends_a_local_move(axis, transport):
    def write_controlword(controlword):
        if transport == "sdo":
            axis.write_object(0x6040, controlword)
        else:
            send_controlword(axis, controlword)

    start_node(axis)
    for idle_controlword, stop_controlword, expected_state in [
        (None, 0x00, PowerState.SWITCH_ON_DISABLED),
        (0x06, 0x02, PowerState.SWITCH_ON_DISABLED),
        (0x06, 0x00, PowerState.SWITCH_ON_DISABLED),
        (0x00, 0x06, PowerState.READY_TO_SWITCH_ON),
        (0x00, 0x07, PowerState.SWITCH_ON_DISABLED),
        (0x00, 0x100, PowerState.SWITCH_ON_DISABLED),
    ]:
        if idle_controlword is not None:
            write_controlword(idle_controlword)
            axis.run_for(0.002)
        start_local_move(axis)
        assert not axis.connection.status.warnings
        write_controlword(stop_controlword)
        assert_stopped_by_master(axis)
        assert (axis.state, axis.read_object(0x6040)) == (expected_state, stop_controlword)


@pytest.mark.parametrize("nmt_commands", [[0x02], [0x02, 0x01], [0x82]])
def test_nmt_stop_or_reset_communication_ends_a_local_move(axis, nmt_commands):
    start_local_move(axis)
    for command in nmt_commands:
        axis.send_frame(0, [command, NODE_ID])
    assert_stopped_by_master(axis)


def test_a_local_command_cannot_cancel_the_stop_of_the_master(axis):
    start_local_move(axis)
    axis.write_object(0x6040, 0x00)
    with pytest.raises(HallservoError, match="the master is stopping"):
        axis.connection.execute_command(build_move_command(10))
    assert_stopped_by_master(axis)


@pytest.mark.parametrize("controlword", [0x00, 0x06])
def test_a_held_idle_controlword_does_not_affect_a_local_move(axis, controlword):
    start_node(axis)
    axis.schedule_periodic(0.005, lambda: send_controlword(axis, controlword))
    axis.run_for(0.01)
    start_local_move(axis, 6.5)
    with pytest.raises(canopen.SdoAbortedError, match="0x08000021"):
        axis.write_object(0x6040, controlword)
    assert axis.wait_for_target()
    assert axis.connection.status.demand_mm == 6.5


def test_a_held_quick_stop_or_nmt_stopped_prevents_a_local_enable(axis):
    axis.write_object(0x6040, 0x02)
    with pytest.raises(HallservoError, match="holds Quick Stop"):
        axis.client.enable_axis()
    axis.write_object(0x6040, 0x00)
    axis.send_frame(0, [0x02, NODE_ID])
    axis.run_for(0.002)
    with pytest.raises(HallservoError, match="NMT Stopped"):
        axis.client.enable_axis()
    start_node(axis)
    start_local_move(axis)


def test_a_velocity_from_before_or_during_local_control_starts_nothing(axis):
    start_node(axis)
    axis.write_object(0x6060, 3)
    axis.write_object(0x60FF, 20_000)
    axis.client.enable_axis()
    send_velocity(axis, 10_000)
    assert_holds_position(axis)
    stop_local_move(axis)
    assert axis.read_object(0x6061) == 3
    axis.enable_operation(3)
    assert_holds_position(axis)


def test_a_target_sent_by_pdo_during_local_control_is_the_next_target(axis):
    start_node(axis)
    axis.write_object(0x607A, 3000)
    start_local_move(axis)
    send_target(axis, 6500)
    send_controlword(axis, 0x1F)
    axis.run_for(0.005)
    stop_local_move(axis)
    axis.write_object(0x6060, 1)
    for controlword in (0x16, 0x1F):  # Bit 4 has been held since local control.
        axis.write_object(0x6040, controlword)
    assert_holds_position(axis)
    for controlword in (0x0F, 0x1F):
        axis.write_object(0x6040, controlword)
    assert axis.wait_for_target()
    assert axis.read_object(0x6062) == 6500


@pytest.mark.parametrize("rejected_during_local_control", [False, True])
def test_local_control_does_not_validate_an_older_target(axis, rejected_during_local_control):
    axis.write_object(0x607A, 3000)
    if rejected_during_local_control:
        start_local_move(axis)
    with pytest.raises(canopen.SdoAbortedError):
        axis.write_object(0x607A, 7000 if rejected_during_local_control else 50_000)
    start_local_move(axis)
    stop_local_move(axis)
    axis.enable_operation(1)
    axis.write_object(0x6040, 0x1F)
    assert_holds_position(axis)
    assert axis.read_object(0x6041) & 0x1C00 == 0x0800


def test_a_store_saves_only_the_values_of_the_master(tmp_path):
    def store_parameters():
        axis.write_object(0x1010, SAVE_SIGNATURE, subindex=1)
        return json.loads((tmp_path / "parameters.json").read_text())["objects"]

    with open_axis_fixture(state_directory=tmp_path) as axis:
        axis.write_object(0x6081, 1000)
        axis.write_object(0x2000, 4.5, subindex=1)
        axis.connection.execute_command(commands.WriteObjects(((0x2000_01, 5.0), (0x2000_02, 3.0))))
        start_local_move(axis)
        assert store_parameters() == {"2000:01": 4.5, "6081:00": 1000}
        remap_pdo(axis.node.rpdo[4], 255, 0x6081)
        start_node(axis)
        axis.send_frame(0x500 + NODE_ID, struct.pack("<I", 2000))
        axis.write_object(0x2000, 4.25, subindex=1)
        stored_objects = store_parameters()
        assert (stored_objects["2000:01"], stored_objects["6081:00"]) == (4.25, 2000)
        assert axis.read_object(0x6081) == 20_000
