"""Closed-loop motion with each drive variant and each ADC."""

import struct
from itertools import pairwise

import pytest

from controller.config.dotted_keys import apply_overrides
from controller.core.faults import Fault
from controller.scenarios.vendor_drive import configure_vendor_drive
from controller.service.session import open_session
from controller.simulation.simulation import create_simulation
from drivers.canopen_stack.cia402 import POWERED_STATES, PowerState
from drivers.errors import DeviceError
from models.plant.stage import Obstacle
from tests.drivers.cia402_drive.eds_samples import EDS_SAMPLES, build_eds
from tests.scenarios.harness import (
    SETTINGS,
    attach_bus_logs,
    get_reference_model,
    open_axis_fixture,
)

VENDOR_EDS_FILES = [
    "copley_accelnet.eds", "elmo_gold.dcf", "faulhaber_3150_68B.eds", "kollmorgen_rgm.eds",
    "maxon_epos4.dcf", "pilz_prbt.dcf", "schunk_0_63.dcf",
]  # fmt: skip


def open_axis_with_drive(path, overrides=None):
    settings = configure_vendor_drive(SETTINGS, path)
    sections = {name: getattr(settings, name) for name in ("drive", "control", "simulator")}
    return open_axis_fixture(sections | (overrides or {}))


@pytest.fixture
def write_eds(tmp_path):
    def write_variant(variant):
        (tmp_path / "drive.eds").write_text(EDS_SAMPLES[variant])
        return tmp_path / "drive.eds"

    return write_variant


def assert_moves_and_watchdog_stops(axis):
    axis.start_constant_velocity()
    assert axis.stage.velocity_mm_s == pytest.approx(20, abs=2)
    assert abs(axis.stage.position_mm - axis.connection.status.demand_mm) < 0.05
    stopped_ns, last_tick_mm = axis.now_ns, axis.stage.position_mm
    axis.simulation.clock.sleep_until(stopped_ns + 100_000_000)
    assert 0 < axis.drive.watchdog_expired_ns - stopped_ns <= 20_000_000
    assert axis.drive.state not in POWERED_STATES
    assert axis.stage.position_mm - last_tick_mm < 0.8
    assert abs(axis.stage.motor_n) < 1e-3


@pytest.mark.parametrize("variant", EDS_SAMPLES)
def test_each_drive_variant_moves_the_stage_and_its_watchdog_stops_it(write_eds, variant):
    with open_axis_with_drive(write_eds(variant)) as axis:
        assert_moves_and_watchdog_stops(axis)


@pytest.mark.slow
@pytest.mark.parametrize("name", VENDOR_EDS_FILES)
def test_each_vendor_eds_moves_the_stage_and_its_watchdog_stops_it(third_party_directory, name):
    with open_axis_with_drive(third_party_directory / "drives" / name) as axis:
        assert_moves_and_watchdog_stops(axis)


@pytest.mark.parametrize("variant", ["cyclic torque", "vl"])
def test_drive_variants_work_on_a_shared_bus(write_eds, variant):
    with open_axis_with_drive(write_eds(variant), {"master.interface": "can0"}) as axis:
        assert_moves_and_watchdog_stops(axis)
        assert 0x80 not in {can_id for _, can_id, _ in axis.drive_log}


@pytest.mark.slow
@pytest.mark.parametrize("name", VENDOR_EDS_FILES)
def test_the_demo_closes_the_loop_on_each_vendors_dictionary(cli, third_party_directory, name):
    metrics = cli("demo", "--eds", third_party_directory / "drives" / name, "--json").json
    assert metrics["tracking_mean_um"] < 2


def test_the_demo_reports_why_a_drive_is_unusable(cli, tmp_path):
    (tmp_path / "drive.eds").write_text(build_eds(without=[0x1016, 0x100C]))
    result = cli("demo", "--eds", "drive.eds")
    assert result.exit_code == 1
    assert "it has no watchdog" in result.stderr


def test_a_drive_with_no_watchdog_is_never_enabled(tmp_path):
    (tmp_path / "drive.eds").write_text(build_eds(without=[0x1016, 0x100C]))
    settings = apply_overrides(SETTINGS, {"simulator.drive.eds": tmp_path / "drive.eds"})
    simulation = create_simulation(settings)
    log = attach_bus_logs(simulation)["can0"]
    with (
        pytest.raises(DeviceError, match="no watchdog"),
        open_session(settings, get_reference_model(), simulation=simulation),
    ):
        pass
    assert {can_id for _, can_id, _ in log} <= {0, 0x581, 0x601, 0x701}
    assert simulation.stage.position_mm == 6


def get_velocity_commands(axis):
    commands = [data for _, can_id, data in axis.drive_log if can_id == 0x201]
    return [struct.unpack("<Hi", data) for data in commands]


def test_a_velocity_drive_gets_zero_until_it_is_enabled_and_zero_again_after_a_stop(write_eds):
    with open_axis_with_drive(write_eds("cyclic velocity")) as axis:
        axis.start_constant_velocity()
        axis.drive.trigger_fault(0x4210)
        assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.1)
        axis.run_for(0.08)
        stopped_mm = axis.stage.position_mm
        axis.write_object(0x6040, 0x80)
        axis.run_for(0.02)
        axis.enable_operation(1)
        axis.run_for(0.03)
        assert axis.stage.position_mm == pytest.approx(stopped_mm, abs=0.01)
        sent = get_velocity_commands(axis)
        assert max(target for _, target in sent) > 1900
        for (previous_controlword, _), (controlword, target) in pairwise(sent):
            assert target == 0 or previous_controlword == controlword == 0x0F


def test_a_jammed_velocity_drive_trips_within_its_limits_of_force_and_speed(write_eds):
    with open_axis_with_drive(write_eds("profile velocity"), {"limits.speed_mm_s": 20}) as axis:
        axis.start_constant_velocity()
        axis.stage.obstacle, forces_n = Obstacle(axis.stage.position_mm + 0.1, 1, 2e5), []
        axis.schedule_periodic(0.001, lambda: forces_n.append(abs(axis.stage.motor_n)))
        assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.8)
        assert axis.fault in (Fault.FOLLOWING_ERROR, Fault.RUNAWAY)
        assert max(forces_n) <= SETTINGS.limits.force_n + 0.01
        assert max(abs(target) for _, target in get_velocity_commands(axis)) <= 2500


def test_a_reversed_velocity_drive_trips_before_the_hard_stop(write_eds):
    with open_axis_with_drive(write_eds("vl"), {"simulator.drive.reversed": True}) as axis:
        axis.enable_operation(1)
        assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.8)
        assert abs(axis.stage.position_mm - 6) < 2


@pytest.mark.parametrize("adc", ["ad7689", "mcp3208"])
def test_the_stage_reaches_its_target_with_the_other_adcs(adc):
    with open_axis_fixture({"hall.adc": adc}) as axis:
        axis.enable_operation(1)
        axis.write_object(0x6081, 20_000)
        axis.send_set_point(7000)
        assert axis.wait_for_target()
        axis.run_for(0.05)
        assert axis.stage.position_mm == pytest.approx(7, abs=0.005)
