"""The demand that follows cyclic set-points: its limits, its end position and its delay."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.core.control.set_point_interpolator import SetPointInterpolator
from controller.core.control.trajectory import TrajectoryGenerator
from controller.core.control_settings import ControlSettings
from controller.core.settings import AxisParameters, LimitSettings

TICK_NS = 1_000_000
LIMITS = LimitSettings(min_mm=0.0, max_mm=2.0, speed_mm_s=25.0)


class FollowerFixture:
    def __init__(self, delay_s=0.001):
        parameters = AxisParameters(ControlSettings(delay_s=delay_s), LIMITS, None)
        self.generator = TrajectoryGenerator(parameters)
        self.generator.hold_position(1.0)
        self.now_ns, self.samples = 1000 * TICK_NS, []
        self.interpolator = SetPointInterpolator.from_position(
            self.now_ns, 1.0, 10 * TICK_NS, TICK_NS
        )

    def run_ticks(self, tick_count):
        for _ in range(tick_count):
            reference = self.interpolator.advance_path(self.now_ns + TICK_NS, 1000.0)
            self.generator.follow_path(self.now_ns, reference, TICK_NS)
            self.samples.append(self.generator.sample_setpoint(self.now_ns))
            self.now_ns += TICK_NS

    def add_set_point(self, interval_ticks, position_mm):
        self.run_ticks(interval_ticks)
        self.interpolator.register_arrival(self.now_ns)
        self.interpolator.add_set_point(position_mm, 1000.0)


STREAM_STRATEGY = st.lists(
    st.tuples(st.just(10) | st.integers(0, 70), st.sampled_from([0, 250]) | st.integers(-800, 800)),
    min_size=1,
    max_size=15,
)


def follow_stream(fixture, stream):
    target_um = 1000
    for interval_ticks, step_um in stream:
        target_um = min(max(target_um + step_um, 0), 2000)
        fixture.add_set_point(interval_ticks, target_um / 1e3)
    return target_um / 1e3


@given(STREAM_STRATEGY, st.sampled_from([0.001, 0.004]))
def test_any_stream_is_followed_within_the_limits_to_its_last_set_point(stream, delay_s):
    fixture = FollowerFixture(delay_s)
    target_mm = follow_stream(fixture, stream)
    fixture.run_ticks(400)
    position, velocity, _ = np.array(fixture.samples).T
    assert -1e-6 <= position.min() <= position.max() <= 2 + 1e-6
    assert np.abs(velocity).max() <= 25 + 1e-6
    assert np.abs(np.diff(position, 2)).max() <= 1e-3 + 2e-4
    assert np.abs(np.diff(velocity)).max() <= 1 + 0.1
    assert position[-1] == target_mm
    assert fixture.generator.is_finished(fixture.now_ns)


@given(STREAM_STRATEGY, st.integers(0, 30), st.integers(0, 12), st.sampled_from([1.0, 1e6]))
def test_a_stop_or_a_loop_pause_in_any_stream_stays_within_the_travel(
    stream, tick_count, missed_count, deceleration_mm_s2
):
    fixture = FollowerFixture()
    follow_stream(fixture, stream)
    fixture.run_ticks(tick_count)
    fixture.generator.plan_stop(fixture.now_ns + missed_count * TICK_NS, deceleration_mm_s2)
    assert -1e-5 <= fixture.generator.end_mm <= 2 + 1e-5


@pytest.mark.parametrize("cycle_ticks", [1, 4, 8, 10, 13, 20, 50])
def test_the_delay_becomes_the_measured_cycle(cycle_ticks):
    fixture = FollowerFixture()
    for _ in range(12):
        fixture.add_set_point(cycle_ticks, 1.0)
    assert fixture.interpolator.delay_ns == cycle_ticks * TICK_NS


def test_the_delay_returns_to_one_cycle_after_the_jitter_ends():
    fixture = FollowerFixture()
    for interval_ticks in (10, 13, 7, 10):
        fixture.add_set_point(interval_ticks, 1.0)
    assert fixture.interpolator.delay_ns == 28 * TICK_NS
    for _ in range(1001):
        fixture.add_set_point(10, 1.0)
    assert fixture.interpolator.delay_ns == 10 * TICK_NS
