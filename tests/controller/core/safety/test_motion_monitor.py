"""The thresholds of the motion monitor's checks."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault
from controller.core.feedback.position_feedback import PositionEstimate
from controller.core.safety.effective_limits import EffectiveLimits
from controller.core.safety.motion_monitor import MotionMonitor
from controller.core.settings import AxisParameters, LimitSettings
from controller.core.signals import Demand
from drivers.cia402_drive.signals import DriveFeedback

PERIOD_NS = 1_000_000
LIMITS = LimitSettings(min_mm=1.0, max_mm=11.0, force_n=2.0, speed_mm_s=20.0, rms_time_s=1.0)


class MonitorFixture:
    def __init__(self, start_mm=5.0):
        limits = EffectiveLimits(AxisParameters(ControlSettings(), LIMITS, None))
        self.monitor = MotionMonitor(limits, PERIOD_NS)
        self.monitor.arm_checks(PositionEstimate(position_mm=start_mm))
        self.now_ns = 0

    def get_fault(
        self, position_mm, velocity_mm_s=0.0, demand=None, force_n=0.0, encoder_mm=None, age_ns=0
    ):
        """Run one tick. The default demand equals the actual motion."""
        self.now_ns += PERIOD_NS
        estimate = PositionEstimate(True, position_mm, velocity_mm_s)
        drive = DriveFeedback(True, 0, encoder_mm, self.now_ns - age_ns)
        demand = demand or Demand(position_mm, velocity_mm_s)
        violation = self.monitor.check_motion(self.now_ns, estimate, demand, force_n, drive)
        self.monitor.update_i2t(force_n)
        return violation and violation[0]


@given(st.floats(1, 11), st.floats(-20, 20), st.floats(-0.29, 0.29), st.floats(-2, 2))
def test_motion_within_all_limits_is_no_fault(position_mm, velocity_mm_s, error_mm, force_n):
    demand = Demand(position_mm + error_mm, velocity_mm_s)
    assert MonitorFixture().get_fault(position_mm, velocity_mm_s, demand, force_n) is None


@pytest.mark.parametrize("sign", [1, -1])
def test_following_error_and_overspeed_thresholds(sign):
    assert MonitorFixture().get_fault(5.0, demand=Demand(5 + sign * 0.31)) is Fault.FOLLOWING_ERROR
    assert MonitorFixture().get_fault(5.0, sign * 39.9) is None
    assert MonitorFixture().get_fault(5.0, sign * 40.1) is Fault.OVERSPEED


@pytest.mark.parametrize(
    ("start_mm", "position_mm", "expected_fault"),
    [
        (5.0, 11.19, None),
        (5.0, 11.21, Fault.OVERTRAVEL),
        (5.0, 0.79, Fault.OVERTRAVEL),
        (11.5, 11.69, None),
        (11.5, 11.71, Fault.OVERTRAVEL),
    ],
)
def test_overtravel_counts_from_the_limit_or_from_a_start_beyond_it(
    start_mm, position_mm, expected_fault
):
    assert MonitorFixture(start_mm).get_fault(position_mm) is expected_fault


def test_motion_against_the_force_is_a_runaway_unless_slower_than_a_rebound():
    demand = Demand(5.4, 10.0)
    assert MonitorFixture().get_fault(5.0, -9.0, demand, force_n=2.0) is Fault.FOLLOWING_ERROR
    assert MonitorFixture().get_fault(5.0, -11.0, demand, force_n=2.0) is Fault.RUNAWAY


@pytest.mark.parametrize(
    ("tick_count", "expected_fault"), [(5, Fault.OVERSPEED), (10, Fault.RUNAWAY)]
)
def test_overspeed_is_a_runaway_only_after_sustained_acceleration_against_the_force(
    tick_count, expected_fault
):
    fixture, demand = MonitorFixture(), Demand(5.1)
    for index in range(tick_count):
        assert fixture.get_fault(5.0, -3.0 - index, demand, force_n=1.0) is None
    assert fixture.get_fault(5.0, -41.0, demand, force_n=1.0) is expected_fault


def test_encoder_is_compared_by_travel_since_the_enable_and_only_while_fresh():
    fixture = MonitorFixture()
    assert fixture.get_fault(5.0, encoder_mm=100.0) is None
    assert fixture.get_fault(6.0, encoder_mm=101.09) is None
    assert fixture.get_fault(6.0, encoder_mm=102.0, age_ns=4 * PERIOD_NS) is None
    assert fixture.get_fault(6.0, encoder_mm=101.11) is Fault.ENCODER_MISMATCH


def test_peak_force_overloads_at_the_time_that_the_thermal_model_predicts():
    fixture = MonitorFixture()
    faults = [fixture.get_fault(5.0, force_n=2.0) for _ in range(2000)]
    expected_ticks = -1000 * math.log(1 - 0.8**2)
    assert faults.index(Fault.MOTOR_OVERLOAD) == pytest.approx(expected_ticks, abs=2)


def test_force_below_the_rms_limit_never_overloads():
    fixture = MonitorFixture()
    assert {fixture.get_fault(5.0, force_n=1.59) for _ in range(8000)} == {None}
