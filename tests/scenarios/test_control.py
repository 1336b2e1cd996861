"""Closed-loop settling, holding, saturation and protection on the simulated stage."""

from dataclasses import replace

import numpy as np
import pytest

from controller.core.commands import ConfigureAxis, ResetFault
from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault
from controller.scenarios.sine_tracking import TrackingTrace
from controller.service.axis_client import build_move_command
from drivers.canopen_stack.cia402 import POWERED_STATES
from models.plant.stage import Obstacle
from tests.scenarios.harness import SETTINGS, open_axis_fixture
from tools.benchmarks.tracking import motions

NO_MASTER = {"master.interface": None}


def record_errors_um(axis, duration_s):
    with axis.client.capture_ticks() as ticks:
        axis.client.run_for(duration_s)
    return TrackingTrace.from_ticks(ticks).error_um


def test_a_fast_move_of_5_mm_has_settled_50_ms_after_its_profile():
    with open_axis_fixture({**NO_MASTER, "limits.acceleration_mm_s2": 1500}) as axis:
        metrics = motions.measure_move(axis.session, -5.0)
    assert metrics["profile_ms"] <= 150 and metrics["settling_ms"] <= 50


def test_the_position_error_is_within_5_um_when_target_reached_is_set(axis):
    axis.start_keepalive()
    axis.enable_operation(1)
    for target_um in (6400, 6380, 5900, 5905):
        axis.send_set_point(target_um)
        assert axis.wait_for_target()
        assert abs(axis.read_object(0x6064) - target_um) <= 5
        assert abs(1e3 * axis.stage.position_mm - target_um) <= 5


@pytest.mark.parametrize("friction_n", [0.25, 0.6])
def test_holding_has_no_limit_cycle_when_friction_differs_from_the_tuned_value(friction_n):
    with open_axis_fixture({**NO_MASTER, "simulator.stage.friction_n": friction_n}) as axis:
        axis.client.move_to(6.5)
        axis.client.run_for(0.15)
        assert np.abs(record_errors_um(axis, 1.0)).max() < 4


@pytest.mark.parametrize("control", [ControlSettings(), SETTINGS.control], ids=["default", "tuned"])
@pytest.mark.parametrize("mass_kg", [0.1, 5.0])
def test_a_reversed_motor_stops_before_the_hard_stop_on_any_stage(control, mass_kg):
    stage_overrides = {"simulator.stage.mass_kg": mass_kg, "simulator.stage.start_mm": 0.5}
    if control.mass_kg:
        scaled_fields = ("kp_n_per_mm", "ki_n_per_mm_s", "kd_n_s_per_mm", "mass_kg")
        scaled_gains = {name: getattr(control, name) * mass_kg / 0.5 for name in scaled_fields}
        control = replace(control, **scaled_gains)
    overrides = {**stage_overrides, "control": control, "simulator.drive.reversed": True}
    with open_axis_fixture({**NO_MASTER, **overrides}) as axis:
        axis.connection.execute_command(build_move_command(6.0))
        assert axis.wait_until(lambda: axis.fault, 1)
        axis.run_for(0.3)
        assert axis.drive.state not in POWERED_STATES and not axis.stage.hit_hard_stop


def test_overshoot_after_a_jam_does_not_grow_with_its_duration():
    def measure_overshoot_um(jam_s):
        with open_axis_fixture({**NO_MASTER, "limits.rms_force_n": 3.0}) as axis:
            axis.stage.obstacle = Obstacle(6.05, stiffness_n_per_m=2e5)
            axis.client.move_to(6.2, 5)
            axis.client.run_for(jam_s)
            assert axis.connection.latest_record.outputs.drive.force_n > 2.5
            axis.stage.obstacle = None
            errors_um = record_errors_um(axis, 0.3)
        assert abs(errors_um[-1]) < 5
        return errors_um.max()

    assert measure_overshoot_um(1.0) < 1.1 * measure_overshoot_um(0.15)


def test_the_rms_limit_permits_a_short_peak_and_trips_on_a_long_one():
    overrides = {**NO_MASTER, "limits.rms_force_n": 1.0, "limits.rms_time_s": 1.0}
    with open_axis_fixture(overrides) as axis:
        axis.client.enable_axis()
        axis.stage.disturbance_n = 2.0
        axis.client.run_for(0.15)
        assert axis.wait_until(lambda: axis.fault, 0.4) and axis.fault is Fault.MOTOR_OVERLOAD


def test_a_limit_switch_stops_the_stage_and_it_can_then_be_moved_off_it():
    with open_axis_fixture(NO_MASTER) as axis:
        axis.connection.execute_command(build_move_command(9.0))
        axis.run_for(0.1)
        axis.drive.limit_switch = True
        axis.run_for(0.1)
        assert axis.fault is Fault.LIMIT_SWITCH and axis.drive.state not in POWERED_STATES
        axis.connection.execute_command(ResetFault())
        axis.client.move_to(6.0)
        assert axis.stage.position_mm == pytest.approx(6, abs=0.01)


def test_a_gain_change_during_a_move_is_bumpless():
    with open_axis_fixture(NO_MASTER) as axis:
        axis.connection.execute_command(build_move_command(9.0))
        axis.client.run_for(0.1)
        new_gains = replace(SETTINGS.control, kp_n_per_mm=3.0, friction_n=0.0, load_n=0.5)
        axis.connection.execute_command(ConfigureAxis(new_gains, SETTINGS.limits))
        assert np.abs(record_errors_um(axis, 0.1)).max() < 5
