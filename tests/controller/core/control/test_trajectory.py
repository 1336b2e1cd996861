"""The trajectory generator: continuity, limits and numerical edge cases."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.core.control.trajectory import (
    MotionProfile,
    TrajectoryGenerator,
    TrajectoryLimitError,
)
from controller.core.control_settings import ControlSettings
from controller.core.settings import AxisParameters, LimitSettings
from controller.core.signals import Demand

LIMITS = LimitSettings(min_mm=0.0, max_mm=10.0, speed_mm_s=50.0)
RATE_STRATEGY = st.floats(0.001, 4e6)
REQUEST_STRATEGY = st.tuples(
    st.none() | st.floats(0, 10), RATE_STRATEGY, RATE_STRATEGY, RATE_STRATEGY, st.integers(1, 300)
)


@given(st.lists(REQUEST_STRATEGY, min_size=1, max_size=6))
def test_demand_is_continuous_and_within_limits_for_any_request_sequence(sequence):
    generator = TrajectoryGenerator(AxisParameters(ControlSettings(), LIMITS, None))
    generator.hold_position(5.0)
    now_ns, samples = 0, []
    for target_mm, *profile_values, tick_count in sequence:
        if target_mm is None:
            generator.plan_stop(now_ns, profile_values[0])
        else:
            generator.plan_move(now_ns, target_mm, MotionProfile(*profile_values))
        for _ in range(tick_count):
            now_ns += 1_000_000
            samples.append(generator.sample_setpoint(now_ns))
    position, velocity, acceleration = np.array(samples).T
    assert -0.001 <= position.min() <= position.max() <= 10.001
    assert np.abs(velocity).max() <= 50.001
    assert np.abs(acceleration).max() <= LIMITS.stop_mm_s2 + 0.001
    assert np.abs(np.diff(position, prepend=5.0)).max() <= 0.0501


def test_moves_on_boundary_between_profile_shapes_are_planned():
    # With these limits, 0.2 mm is exactly the move that just reaches full acceleration.
    generator = TrajectoryGenerator(AxisParameters(ControlSettings(), LIMITS, None))
    for start_um in range(6100, 6300):
        for speed_mm_s in (10.0, 17.3, 20.0):
            for target_mm in ((start_um + 200) / 1e3, (start_um - 200) / 1e3):
                generator.hold_position(start_um / 1e3)
                generator.plan_move(0, target_mm, MotionProfile(speed_mm_s, 1000.0, 1000.0))
                assert abs(generator.sample_setpoint(39_000_000).position_mm - target_mm) < 0.001


TICK_NS = 1_000_000
FAST_PROFILE = MotionProfile(25.0, 1000.0, 1000.0)


def create_parameters(mass_kg=0.0, **limits):
    return AxisParameters(ControlSettings(mass_kg=mass_kg), replace(LIMITS, **limits), None)


def start_move(target_mm, profile=FAST_PROFILE, **limits):
    generator = TrajectoryGenerator(create_parameters(**limits))
    generator.hold_position(5.0)
    generator.plan_move(0, target_mm, profile)
    return generator


def sample_trajectory(generator, start_ns, tick_count=1000):
    times_ns = range(start_ns, start_ns + tick_count * TICK_NS, TICK_NS)
    return np.array([generator.sample_setpoint(time_ns) for time_ns in times_ns]).T


def test_reversal_stops_at_the_deceleration_and_restarts_at_the_acceleration():
    generator = start_move(10.0)
    generator.plan_move(50 * TICK_NS, 2.0, MotionProfile(25.0, 100.0, 500.0))
    position, velocity, acceleration = sample_trajectory(generator, 50 * TICK_NS)
    assert acceleration[velocity > 0].min() == pytest.approx(-500)
    assert acceleration[velocity < 0].min() == pytest.approx(-100)
    assert position[-1] == 2.0


@given(st.floats(0.001, 50), st.integers(1, 60))
def test_lowering_the_speed_never_reverses(speed_mm_s, tick_count):
    generator = start_move(10.0)
    generator.plan_move(tick_count * TICK_NS, 10.0, FAST_PROFILE._replace(speed_mm_s=speed_mm_s))
    assert sample_trajectory(generator, tick_count * TICK_NS, 80)[1].min() > -1e-5


@given(
    st.sampled_from([1e3, 1e5, 1e7]),
    st.lists(st.tuples(st.integers(0, 30), RATE_STRATEGY | st.just(math.inf)), min_size=1),
)
def test_each_stop_ends_no_later_than_the_previous_plan_and_never_reverses(jerk_mm_s3, requests):
    generator, now_ns = start_move(6.0, jerk_mm_s3=jerk_mm_s3), TICK_NS
    for tick_count, deceleration_mm_s2 in requests[:5]:
        now_ns += tick_count * TICK_NS
        previous_end_mm = generator.end_mm
        generator.plan_stop(now_ns, deceleration_mm_s2)
        position, velocity, _ = sample_trajectory(generator, now_ns, 40)
        assert velocity.min() > -1e-6
        assert position.max() - 1e-9 <= generator.end_mm <= previous_end_mm + 1e-6


@pytest.mark.parametrize("tick_count", range(1, 14))
def test_a_forward_move_during_a_full_stop_never_reverses(tick_count):
    generator = start_move(10.0)
    generator.plan_stop(50 * TICK_NS)
    now_ns = (50 + tick_count) * TICK_NS
    generator.plan_move(now_ns, 9.0, FAST_PROFILE)
    assert sample_trajectory(generator, now_ns, 80)[1].min() > -1e-5


def test_a_stop_at_zero_velocity_discards_the_acceleration():
    generator = start_move(10.0)
    generator.plan_stop_from(0, Demand(5.0, 0.0, 1000.0))
    assert (generator.end_mm, generator.is_finished(0)) == (5.0, True)


def test_a_greater_mass_lowers_the_ramps_of_the_move_in_progress():
    generator = start_move(10.0)
    generator.set_parameters(create_parameters(mass_kg=7.0), 50 * TICK_NS)
    position, _, acceleration = sample_trajectory(generator, 50 * TICK_NS)
    assert np.abs(acceleration).max() == pytest.approx(1e3 * 0.7 * LIMITS.force_n / 7.0)
    assert position[-1] == 10.0


@pytest.mark.parametrize("tick_count", range(150, 235, 12))
def test_a_greater_mass_cannot_carry_a_stop_past_the_limit(tick_count):
    generator, now_ns = start_move(10.0), tick_count * TICK_NS
    generator.set_parameters(create_parameters(mass_kg=50.0), now_ns)
    generator.plan_stop(now_ns + TICK_NS)
    assert sample_trajectory(generator, now_ns + TICK_NS, 300)[0].max() <= 10.0 + 1e-5


def test_a_sine_respects_the_acceleration_that_the_force_allows():
    generator = TrajectoryGenerator(create_parameters())
    generator.hold_position(5.0)
    generator.plan_sine(0, 1.0, 5.0, 10)
    generator.set_parameters(create_parameters(mass_kg=7.0), 20 * TICK_NS)
    assert generator.stopping
    with pytest.raises(TrajectoryLimitError, match="acceleration_mm_s2"):
        generator.plan_sine(1000 * TICK_NS, 1.0, 5.0, 10)
