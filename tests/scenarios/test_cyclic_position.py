"""Mode 8 with set-points that are late, repeated, skipped, too fast, or sent only on change."""

import random
import struct
from functools import partial

import numpy as np
import pytest

from controller.core.faults import Fault
from tests.scenarios.harness import NODE_ID, open_axis_fixture

CYCLE_S = 0.01
FOLLOWING_ERROR_BIT, TARGET_REACHED = 0x2000, 0x400
TIMES_S = np.arange(0, 0.9, 1e-4)
# From 2 mm to 9.5 mm and back, at 25 mm/s with ramps of 500 mm/s², between two dwells.
VELOCITIES_MM_S = np.interp(TIMES_S, [0.1, 0.15, 0.4, 0.5, 0.75, 0.8], [0, 25, 25, -25, -25, 0])
PATH_MM = 2 + 1e-4 * np.cumsum(VELOCITIES_MM_S)


def send_set_point(axis, target_um):
    axis.send_frame(0x300 + NODE_ID, struct.pack("<i", round(target_um)))


def enable_cyclic_mode(axis):
    axis.enable_operation(8)
    axis.node.nmt.state = "OPERATIONAL"
    axis.run_for(0.01)


def stream_targets(axis, targets_um):
    """Send one target a cycle, except for None."""
    for target_um in targets_um:
        if target_um is not None:
            send_set_point(axis, target_um)
        axis.run_for(CYCLE_S)


def measure_tracking(seed=0, jitter_cycles=0.0, miss_fraction=0.0, stride_cycles=1):
    """Return the stage's peak error in µm from PATH_MM, and the constant delay that fits best."""
    rng, samples = random.Random(seed), []
    with open_axis_fixture({"simulator.stage.start_mm": 2.0}) as axis:
        enable_cyclic_mode(axis)
        start_ns, target_um = axis.now_ns + 5_000_000 + rng.randrange(1_000_000), 2000
        for cycle_index in range(90):
            send_s = (cycle_index + rng.uniform(-jitter_cycles, jitter_cycles)) * CYCLE_S
            miss_draw = rng.random()
            if miss_draw >= miss_fraction:
                sample_s = cycle_index // stride_cycles * stride_cycles * CYCLE_S
                target_um = 1e3 * np.interp(sample_s, TIMES_S, PATH_MM)
            if miss_draw >= miss_fraction / 2:
                send = partial(send_set_point, axis, target_um)
                axis.simulation.clock.schedule_at(start_ns + round(1e9 * send_s), send)
        axis.schedule_periodic(
            0.001, lambda: samples.append((1e-9 * (axis.now_ns - start_ns), axis.stage.position_mm))
        )
        axis.run_for(0.91)
        assert (axis.fault, axis.get_emcy_codes()) == (None, [])
        assert axis.read_object(0x6062) == round(target_um)
    times_s, positions_mm = np.array(samples).T
    return min(
        (1e3 * np.abs(positions_mm - np.interp(times_s - delay_s, TIMES_S, PATH_MM)).max(), delay_s)
        for delay_s in np.linspace(0, 3 * CYCLE_S, 121)
    )


def test_an_irregular_stream_is_followed_within_50_um_and_three_cycles():
    assert measure_tracking(2000, jitter_cycles=0.3, miss_fraction=0.05)[0] < 50


@pytest.mark.slow
def test_nine_in_ten_irregular_streams_are_followed_within_50_um():
    errors_um = sorted(measure_tracking(seed, 0.3, 0.05)[0] for seed in range(2000, 2020))
    assert errors_um[17] < 50
    assert errors_um[-1] < 60


def test_a_regular_stream_is_delayed_by_one_cycle():
    error_um, delay_s = measure_tracking()
    assert error_um < 25
    assert delay_s < CYCLE_S + 0.002


@pytest.mark.parametrize("options", [{"miss_fraction": 0.05}, {"stride_cycles": 3}])
def test_missing_set_points_with_no_prior_jitter_are_no_fault(options):
    measure_tracking(**options)


def test_a_stream_above_the_speed_limit_shows_its_lag_and_then_faults():
    with open_axis_fixture({"limits.speed_mm_s": 25.0, "simulator.stage.start_mm": 1.0}) as axis:
        enable_cyclic_mode(axis)
        stream_targets(axis, range(1000, 3500, 600))
        assert axis.read_object(0x60F4) == pytest.approx(3400 - axis.read_object(0x6064), abs=100)
        assert axis.read_object(0x6041) & FOLLOWING_ERROR_BIT
        stream_targets(axis, range(4000, 7000, 600))
        assert axis.fault is Fault.FOLLOWING_ERROR
        assert axis.get_emcy_codes() == [0x8611]


@pytest.mark.parametrize("step_um", [20, 100, 1400])
def test_an_isolated_step_is_no_fault_and_has_no_overshoot(axis, step_um):
    enable_cyclic_mode(axis)
    stream_targets(axis, [6000] * 3)
    demand_mm = []
    axis.schedule_periodic(0.001, lambda: demand_mm.append(axis.connection.status.demand_mm))
    stream_targets(axis, [6000 + step_um] * 13)
    assert max(demand_mm) == demand_mm[-1] == (6000 + step_um) / 1e3
    assert axis.fault is None


def start_sync(axis):
    axis.schedule_periodic(CYCLE_S, lambda: axis.send_frame(0x80))


def start_heartbeat(axis):
    axis.write_object(0x1016, 0x7F << 16 | 100, subindex=1)
    axis.schedule_periodic(0.05, lambda: axis.send_frame(0x77F, b"\x05"))


@pytest.mark.parametrize(
    ("start_keepalive", "expected_fault"),
    [(start_sync, None), (start_heartbeat, None), (lambda axis: None, Fault.SET_POINTS_LOST)],
)
def test_a_dwell_at_rest_is_no_fault_while_the_master_is_alive(
    axis, start_keepalive, expected_fault
):
    enable_cyclic_mode(axis)
    start_keepalive(axis)
    stream_targets(axis, [6050, 6150, 6300, 6400, 6450])
    axis.run_for(0.3)
    assert axis.fault is expected_fault
    if expected_fault is None:
        assert axis.connection.status.statusword & TARGET_REACHED
        stream_targets(axis, [6500, 6550, None, None, None, None])
        assert axis.read_object(0x6062) == 6550


@pytest.mark.parametrize(
    ("repeat_count", "steps_um", "expected_fault"),
    [
        (6, [30] * 4, Fault.SET_POINTS_LOST),
        (6, [30, 60, 60, 30], None),
        (0, [50, 100, 150, 200], Fault.SET_POINTS_LOST),
        # A master that sends on change sends these frames for a legal stop, and also if it dies.
        (0, [30] * 4, None),
    ],
)
def test_a_stream_that_ends_in_motion_is_a_fault_despite_sync(
    axis, repeat_count, steps_um, expected_fault
):
    enable_cyclic_mode(axis)
    start_sync(axis)
    stream_targets(axis, 6000 + np.cumsum([0] * repeat_count + steps_um))
    axis.run_for(0.26)
    assert axis.fault is expected_fault


def test_the_last_set_point_is_resumed_after_a_halt(axis):
    enable_cyclic_mode(axis)
    stream_targets(axis, [6000, 7000])
    axis.write_object(0x6040, 0x10F)
    assert axis.wait_for_target()
    assert axis.stage.position_mm < 6.5
    axis.write_object(0x6040, 0x0F)
    assert axis.wait_for_target(0.2)
    assert axis.stage.position_mm == pytest.approx(7, abs=0.005)
