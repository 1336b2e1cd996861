"""The reaction to each fault, checked against the bus logs and the simulated stage."""

import errno
from contextlib import suppress

import pytest

from controller.core.commands import ResetFault, ShutdownAxis
from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault, FaultReaction
from controller.errors import HallservoError
from controller.service.loop_connection import LoopStoppedError
from drivers.canopen_stack.cia402 import PowerState
from drivers.errors import DeviceError
from models.plant.stage import Obstacle
from tests.scenarios.harness import DRIVE_NODE_ID, NODE_ID, open_axis_fixture
from tests.scenarios.injections import INJECTIONS, get_adc_spi_device, pause_loop

UNPOWERED_STATES = (PowerState.FAULT, PowerState.SWITCH_ON_DISABLED, PowerState.NOT_READY)


def get_enable_controlwords(axis, since_ns):
    return [
        controlword
        for _, controlword, _ in axis.get_drive_commands(since_ns)
        if controlword & 0x0F == 0x0F
    ]


def test_every_fault_of_the_servo_has_an_injection():
    servo_faults = {
        fault for fault in Fault if fault.reaction is not FaultReaction.WARN and fault.code < 50
    }
    assert servo_faults == {injection.fault for injection in INJECTIONS.values()}


@pytest.mark.parametrize("name", INJECTIONS)
def test_a_fault_in_the_middle_of_a_move_ends_safely(name):
    fault, inject, overrides, timeout_s, stop_method = INJECTIONS[name]
    with open_axis_fixture(overrides) as axis:
        axis.start_constant_velocity()
        inject(axis)
        assert axis.wait_until(lambda: axis.fault, timeout_s)
        latched_ns, latched_mm = axis.now_ns, axis.stage.position_mm
        speed_mm_s = abs(axis.stage.velocity_mm_s)
        with suppress(LoopStoppedError):
            axis.run_for(0.25)
        pause_loop(axis, 0.002)

        assert axis.fault is fault
        assert axis.drive.state in UNPOWERED_STATES
        assert abs(axis.stage.velocity_mm_s) < 3
        assert not axis.stage.hit_hard_stop
        controlwords = [controlword for _, controlword, _ in axis.get_drive_commands(latched_ns)]
        if stop_method == "drive":
            assert controlwords[0] == 0x02
            assert not get_enable_controlwords(axis, latched_ns)
        elif stop_method == "brakes":
            assert (controlwords[0], controlwords[-1]) == (0x0F, 0x00)
        if stop_method != "coasts":
            # The limit is below the coasting distance, which is 0.000625 mm per (mm/s)².
            assert abs(axis.stage.position_mm - latched_mm) < 0.15 + 0.0004 * speed_mm_s**2
        if name not in ("NMT stop", "master link down"):
            assert axis.get_emcy_codes()[0] == fault.emcy_code


@pytest.mark.parametrize("personality", ["copley", "heartbeat"])
@pytest.mark.parametrize("action", ["coast", "brake"])
@pytest.mark.parametrize("rate_hz", [200.0, 1000.0, 2500.0])
def test_the_watchdog_expires_within_20_ms_of_the_last_tick(personality, action, rate_hz):
    overrides = {
        "simulator.drive.personality": personality,
        "simulator.drive.deadman_action": action,
        "loop.rate_hz": rate_hz,
        "control": ControlSettings(),
    }
    with open_axis_fixture(overrides) as axis:
        axis.enable_operation(3)
        axis.write_object(0x60FF, 1000)
        axis.run_for(0.05)
        assert axis.drive.watchdog_expired_ns is None
        stopped_ns = axis.now_ns
        pause_loop(axis, 0.1)
        axis.stage.advance_time()
        assert axis.drive.watchdog_expired_ns - stopped_ns <= 20_000_000
        assert (axis.drive.state, round(axis.stage.motor_n, 6)) == (PowerState.FAULT, 0)


def test_the_axis_stays_disabled_when_the_master_reconnects_with_enable_set(axis):
    axis.enable_operation(3)
    axis.write_object(0x60FF, 2000)
    assert not axis.wait_until(lambda: axis.fault, 0.95)
    axis.run_for(0.2)
    assert (axis.state, axis.get_emcy_codes()) == (PowerState.FAULT, [0x8130])
    returned_ns, stopped_mm = axis.now_ns, axis.stage.position_mm
    axis.write_object(0x60FF, 2000)
    for controlword in (0x0F, 0x8F, 0x0F, 0x1F):
        axis.write_object(0x6040, controlword)
        axis.run_for(0.02)
    assert axis.state is PowerState.SWITCH_ON_DISABLED
    assert not get_enable_controlwords(axis, returned_ns)
    assert axis.stage.position_mm == pytest.approx(stopped_mm, abs=0.02)
    assert axis.get_emcy_codes() == [0x8130, 0]
    assert axis.read_object(0x1003, 1) & 0xFFFF == 0x8130


def test_the_drive_error_code_is_forwarded_and_only_a_reset_clears_it(axis):
    axis.start_constant_velocity()
    axis.drive.trigger_fault(0x4210)
    faulted_ns = axis.now_ns
    axis.run_for(0.3)
    emcy_data = next(data for _, can_id, data in axis.master_log if can_id == 0x80 + NODE_ID)
    assert emcy_data[3:6] == bytes([Fault.DRIVE_FAULT.code, 0x10, 0x42])
    assert not any(controlword & 0x80 for _, controlword, _ in axis.get_drive_commands(faulted_ns))
    axis.write_object(0x6040, 0x80)
    axis.enable_operation(1)


def test_frames_that_were_queued_for_two_seconds_cause_no_motion(axis):
    axis.start_constant_velocity()
    axis.drive_adapter.disconnect_cable()
    axis.run_for(2)
    stopped_mm = axis.stage.position_mm
    axis.drive_adapter.connect_cable()
    assert axis.wait_until(lambda: axis.connection.latest_record.inputs.drive.online, 1.5)
    axis.run_for(0.05)
    assert axis.stage.position_mm == pytest.approx(stopped_mm, abs=0.005)
    assert axis.state is PowerState.FAULT


@pytest.mark.parametrize("code", [errno.ENETDOWN, errno.ENXIO])
def test_a_restored_link_is_used_again_but_only_after_a_reset(axis, code):
    axis.start_constant_velocity()
    axis.drive_adapter.errno = code
    axis.run_for(0.1)
    axis.drive_adapter.errno = None
    assert axis.wait_until(lambda: axis.connection.latest_record.inputs.drive.online, 2)
    assert axis.drive.state in UNPOWERED_STATES
    axis.connection.execute_command(ResetFault())
    axis.enable_operation(1)


def test_transient_errors_are_counted_and_the_move_continues(axis):
    axis.simulation.can_buses["can0"].loss_probability = 0.01
    axis.start_constant_velocity()
    axis.drive_adapter.errno = errno.ENOBUFS
    axis.run_for(0.001)
    axis.drive_adapter.errno = None
    axis.run_for(0.01)
    paused_ns = axis.now_ns
    pause_loop(axis, 0.0025)
    axis.run_for(0.01)
    get_adc_spi_device(axis).chip.reset_chip()  # A brown-out.
    assert axis.wait_for_target()
    assert axis.fault is None
    assert axis.connection.latest_record.bus_errors > 0
    assert axis.read_object(0x2100, 2) == 1
    command_times_ns = [time_ns for time_ns, _, _ in axis.get_drive_commands(paused_ns)]
    assert sum(time_ns < paused_ns + 10**7 for time_ns in command_times_ns) <= 9


def test_a_reversed_motor_trips_before_the_hard_stop():
    overrides = {"simulator.drive.reversed": True, "simulator.stage.start_mm": 11.5}
    with open_axis_fixture(overrides) as axis:
        axis.enable_operation(1)
        axis.send_set_point(6000)
        axis.run_for(0.4)
        assert axis.fault is Fault.RUNAWAY
        assert not axis.stage.hit_hard_stop


@pytest.mark.parametrize("stiffness_n_per_m", [2e4, 5e4, 2e5])
@pytest.mark.parametrize("speed_mm_s", [10, 20, 30])
def test_a_rebound_from_an_obstacle_is_not_classified_as_runaway(
    axis, stiffness_n_per_m, speed_mm_s
):
    axis.stage.obstacle = Obstacle(6.7, 1, stiffness_n_per_m)
    with pytest.raises(HallservoError, match="does not follow"):
        axis.client.move_to(9, speed_mm_s)


def test_a_drive_that_skips_the_quick_stop_state_counts_as_stopped(axis):
    axis.drive.skips_quick_stop = True
    axis.start_constant_velocity()
    get_adc_spi_device(axis).errno = errno.EIO
    assert axis.wait_until(lambda: axis.fault, 0.01)
    latched_ns = axis.now_ns
    assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.02)
    assert not get_enable_controlwords(axis, latched_ns)


def test_a_drive_enabled_at_startup_with_a_stale_target_is_disabled_first():
    def enable_drive(simulation):
        simulation.drive.state = PowerState.OPERATION_ENABLED
        simulation.drive.node.dictionary[0x607100] = 500

    with open_axis_fixture(prepare_simulation=enable_drive) as axis:
        axis.enable_operation(1)
        drive_commands = axis.get_drive_commands()
        enable_index = [controlword for _, controlword, _ in drive_commands].index(0x0F)
        before_enable = drive_commands[: enable_index + 1]
        assert {torque for _, _, torque in before_enable} == {0}
        first_heartbeat_ns = next(
            time_ns
            for time_ns, can_id, _ in axis.drive_log
            if can_id == 0x700 + DRIVE_NODE_ID and time_ns
        )
        assert first_heartbeat_ns < before_enable[-1][0]
        assert axis.stage.position_mm == pytest.approx(6, abs=0.005)


@pytest.mark.parametrize("axis_state", ["disabled", "enabling", "moving", "faulted"])
def test_a_shutdown_in_any_state_stops_disables_and_ends(axis, axis_state):
    if axis_state == "enabling":
        axis.write_object(0x6040, 0x06)
        axis.write_object(0x6040, 0x0F)
    elif axis_state != "disabled":
        axis.start_constant_velocity()
    if axis_state == "faulted":
        get_adc_spi_device(axis).errno = errno.EIO
        axis.run_for(0.005)
    axis.connection.send_command(ShutdownAxis())
    with pytest.raises(LoopStoppedError):
        axis.run_for(0.2)
    assert axis.drive.state is PowerState.SWITCH_ON_DISABLED
    assert abs(axis.stage.velocity_mm_s) < 2


def test_an_unresponsive_drive_is_reported_and_never_enabled():
    with (
        pytest.raises(DeviceError, match=r"node 1 on can0\) does not respond. Check its power"),
        open_axis_fixture(
            {"drive.connect_timeout_s": 0.1},
            prepare_simulation=lambda simulation: simulation.drive.disconnect_power(),
        ),
    ):
        pass
