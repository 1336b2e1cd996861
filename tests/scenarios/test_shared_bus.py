"""The master and the drive on one CAN bus, NMT broadcasts, and drive power cycles."""

import canopen
import pytest

from controller.core.faults import Fault
from drivers.canopen_stack.cia402 import PowerState
from tests.scenarios.harness import DRIVE_NODE_ID, open_axis_fixture

SHARED_BUS = {"master.interface": "can0"}
parametrize_personality = pytest.mark.parametrize("personality", ["copley", "heartbeat"])


def can_complete_move(axis):
    axis.enable_operation(1)
    axis.send_set_point(6500)
    return axis.wait_for_target() and abs(axis.stage.position_mm - 6.5) < 0.005


@parametrize_personality
def test_only_the_master_sends_sync(personality):
    def enable_sync_producer(simulation):
        simulation.drive.node.dictionary[0x100500] = 0x4000_0080

    overrides = {**SHARED_BUS, "simulator.drive.personality": personality}
    with open_axis_fixture(overrides, enable_sync_producer) as axis:
        ready_ns = axis.now_ns
        assert can_complete_move(axis)
        sync_times_ns = [time_ns for time_ns, can_id, _ in axis.drive_log if can_id == 0x80]
        assert sync_times_ns
        assert max(sync_times_ns) < ready_ns


@parametrize_personality
@pytest.mark.parametrize("command", [0x81, 0x82, 0x80, 0x02])
def test_a_broadcast_while_disabled_reconfigures_the_drive_without_a_fault(personality, command):
    with open_axis_fixture({**SHARED_BUS, "simulator.drive.personality": personality}) as axis:
        axis.send_frame(0, [command, 0])
        axis.run_for(0.005)
        axis.send_frame(0, [0x01, 16])
        assert can_complete_move(axis)
        assert axis.get_emcy_codes() == []


@pytest.mark.parametrize("delay_ms", [45, 90, 150, 220])
def test_drive_configuration_recovers_from_a_broadcast_reset(delay_ms):
    def schedule_reset(simulation):
        simulation.clock.schedule_at(
            delay_ms * 10**6, lambda: simulation.can_buses["can0"].send_frame((0, bytes([0x81, 0])))
        )

    with open_axis_fixture(SHARED_BUS, schedule_reset) as axis:
        axis.run_for(0.5)
        assert can_complete_move(axis)


@pytest.mark.parametrize("overrides", [{}, SHARED_BUS])
@pytest.mark.parametrize("timeout_s", [3.0, None])
def test_the_drive_may_be_powered_after_startup(overrides, timeout_s):
    def schedule_power_on(simulation):
        simulation.drive.disconnect_power()
        simulation.clock.schedule_at(400_000_000, simulation.drive.connect_power)

    overrides = {**overrides, "drive.connect_timeout_s": timeout_s}
    with open_axis_fixture(overrides, schedule_power_on) as axis:
        assert can_complete_move(axis)


@pytest.mark.parametrize("overrides", [{}, SHARED_BUS])
def test_the_axis_recovers_from_an_emergency_stop_power_cycle(overrides):
    with open_axis_fixture(overrides) as axis:
        axis.start_keepalive()
        axis.start_constant_velocity()
        axis.drive.disconnect_power()
        axis.run_for(0.2)
        axis.drive.connect_power()
        assert axis.wait_until(lambda: axis.connection.latest_record.inputs.drive.online, 2)
        assert (axis.fault, axis.drive.state) == (Fault.DRIVE_LOST, PowerState.SWITCH_ON_DISABLED)
        axis.write_object(0x6040, 0x80)
        assert can_complete_move(axis)


def test_a_local_pdo_cannot_use_the_cob_id_of_the_drive_command():
    with (
        open_axis_fixture(SHARED_BUS) as axis,
        pytest.raises(canopen.SdoAbortedError, match="0x06090030"),
    ):
        axis.write_object(0x1802, 0x200 + DRIVE_NODE_ID, subindex=1)
