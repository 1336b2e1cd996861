"""No legal command sequence crosses a software limit, and a stop only becomes steeper."""

import canopen
import numpy as np
import pytest

from controller.core.commands import StopAxis
from controller.core.faults import Fault
from tests.scenarios.harness import open_axis_fixture


def record_demand(axis):
    demand_mm = []
    axis.schedule_periodic(0.001, lambda: demand_mm.append(axis.connection.status.demand_mm))
    return demand_mm


def start_velocity(axis, velocity_um_s, until_mm):
    axis.enable_operation(3)
    axis.write_object(0x60FF, velocity_um_s)
    assert axis.wait_until(lambda: axis.stage.position_mm > until_mm, 0.3)


@pytest.mark.parametrize("mode", [1, 3])
@pytest.mark.parametrize("ramp_index", [0x6083, 0x6084])
def test_a_reversal_with_a_slow_ramp_stays_within_the_narrowed_limit(axis, mode, ramp_index):
    axis.write_object(0x607D, 8000, subindex=2)
    axis.write_object(0x6081, 25_000)
    demand_mm = record_demand(axis)
    axis.enable_operation(mode)
    axis.write_object(0x60FF, 25_000) if mode == 3 else axis.send_set_point(8000)
    assert axis.wait_until(lambda: axis.stage.position_mm > 6.5, 0.2)
    axis.write_object(ramp_index, 100_000)
    axis.write_object(0x60FF, -25_000) if mode == 3 else axis.send_set_point(2000)
    axis.run_for(0.15)
    assert demand_mm[-1] < max(demand_mm) <= 8
    assert axis.fault is None


def test_a_limit_narrowed_during_a_stop_steepens_it_or_is_rejected(axis):
    start_velocity(axis, 25_000, 6.5)
    axis.write_object(0x6084, 100_000)
    axis.write_object(0x6040, 0x10F)
    with pytest.raises(canopen.SdoAbortedError, match="0x08000022"):
        axis.write_object(0x607D, round(1e3 * axis.stage.position_mm) + 100, subindex=2)
    axis.write_object(0x607D, 7500, subindex=2)
    axis.run_for(0.1)
    assert axis.connection.status.demand_mm_s == 0
    assert axis.stage.position_mm < 7.5
    assert axis.fault is None


def test_a_halted_move_does_not_resume_to_a_target_that_a_new_limit_excludes(axis):
    axis.start_constant_velocity()
    axis.write_object(0x6040, 0x10F)
    assert axis.wait_for_target()
    axis.write_object(0x607D, 8000, subindex=2)
    axis.write_object(0x6040, 0x0F)
    axis.run_for(0.1)
    assert axis.stage.position_mm < 7.5
    assert axis.get_emcy_codes() == [0x8612]


def test_a_limit_narrowed_behind_the_resting_stage_is_no_fault(axis):
    axis.enable_operation(3)
    axis.write_object(0x607D, 5000, subindex=2)
    axis.write_object(0x60FF, -20_000)
    axis.run_for(0.1)
    assert axis.stage.velocity_mm_s == pytest.approx(-2, abs=0.5)
    assert axis.fault is None


def test_overtravel_counts_from_the_narrowed_limit():
    with open_axis_fixture({"limits.following_error_mm": 3.0}) as axis:
        axis.write_object(0x607D, 6100, subindex=2)
        axis.enable_operation(1)
        axis.stage.disturbance_n = 3.7
        assert axis.wait_until(lambda: axis.fault, 0.2)
        assert axis.fault is Fault.OVERTRAVEL
        assert axis.stage.position_mm < 6.5


@pytest.mark.parametrize(
    "request_stop",
    [
        pytest.param(lambda axis: axis.send_frame(0, b"\x02\x00"), id="fault"),
        pytest.param(lambda axis: axis.write_object(0x6040, 0x00), id="disable voltage"),
        pytest.param(lambda axis: axis.connection.execute_command(StopAxis()), id="stop"),
    ],
)
def test_a_harder_request_steepens_a_slow_quick_stop(axis, request_stop):
    axis.write_object(0x605A, 1)
    axis.write_object(0x6084, 20_000)
    start_velocity(axis, 10_000, 6.2)
    axis.write_object(0x6040, 0x02)
    axis.run_for(0.01)
    start_mm = axis.stage.position_mm
    request_stop(axis)
    axis.run_for(0.05)
    assert axis.stage.position_mm - start_mm < 0.06


def test_a_quick_stop_ramps_by_its_own_object_even_if_that_is_the_slower(axis):
    axis.write_object(0x6085, 100_000)
    start_velocity(axis, 10_000, 6.2)
    axis.write_object(0x6040, 0x02)
    start_mm = axis.stage.position_mm
    axis.run_for(0.15)
    assert axis.stage.position_mm - start_mm == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("delay_s", [0.002, 0.006, 0.01])
def test_enabling_with_halt_during_a_stop_does_not_reverse(axis, delay_s):
    start_velocity(axis, 25_000, 6.5)
    demand_mm = record_demand(axis)
    axis.write_object(0x6040, 0x07)
    axis.run_for(delay_s)
    axis.write_object(0x6040, 0x10F)
    axis.write_object(0x6060, 1)
    axis.run_for(0.06)
    assert np.diff(demand_mm).min() > -1e-6


def test_a_mode_change_just_after_enabling_does_not_move_the_stage(axis):
    axis.write_object(0x6040, 0x06)
    axis.write_object(0x6040, 0x0F)
    demand_mm = record_demand(axis)
    for mode in (1, 3) * 15:
        axis.write_object(0x6060, mode)
    axis.run_for(0.05)
    assert np.ptp(demand_mm[-60:]) < 0.005
