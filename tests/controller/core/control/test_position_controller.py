"""The control law: its linear model, its initial force, bumpless transfer and anti-windup."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.commissioning.tuning.gains import convert_to_feedback
from controller.core.control.position_controller import PositionController
from controller.core.control.trajectory import TrajectoryGenerator
from controller.core.control_settings import ControlSettings
from controller.core.feedback.position_feedback import PositionEstimate
from controller.core.settings import AxisParameters, LimitSettings
from controller.scenarios.reference_rig import load_reference_settings

TICK_NS = 1_000_000
TUNED = load_reference_settings().control
NOTCHED = replace(TUNED, notch1_hz=120, notch1_depth=0.9, notch2_hz=640, notch2_depth=0.5)


def make_parameters(control, force_n=3.0):
    return AxisParameters(control, LimitSettings(force_n=force_n), (0.0, 12.0))


class PositionHoldFixture:
    """A position controller with a constant demand. The test supplies the position error."""

    def __init__(self, control, force_n=3.0, position_mm=6.0):
        self.trajectory_generator = TrajectoryGenerator(make_parameters(control))
        self.trajectory_generator.hold_position(position_mm)
        self.controller = PositionController(
            make_parameters(control, force_n), self.trajectory_generator, TICK_NS
        )
        self.controller.reset_state()
        self.now_ns = 0

    def compute_force(self, error_mm):
        self.now_ns += TICK_NS
        demand = self.trajectory_generator.sample_setpoint(self.now_ns)
        estimate = PositionEstimate(measured_mm=demand.position_mm - error_mm)
        return self.controller.compute_force(self.now_ns, demand, estimate, 0.0)


@pytest.mark.parametrize("control", [ControlSettings(), TUNED, NOTCHED])
@pytest.mark.parametrize("frequency_hz", [10.0, 120.0, 360.0])
def test_linear_model_matches_control_law(control, frequency_hz):
    control = replace(control, friction_n=0.0, cable_n_per_m=0.0, load_n=0.0)
    fixture = PositionHoldFixture(control, 1e5)
    phasors = np.exp(2j * np.pi * frequency_hz * np.arange(1000) / 1000)
    # The second difference removes the offset and ramp that the integrators retain from start-up.
    forces_n = np.diff([fixture.compute_force(error) for error in phasors.imag], 2)[-500:]
    errors_mm = np.diff(phasors.imag, 2)[-500:]
    measured = (forces_n @ phasors[-500:].conj()) / (errors_mm @ phasors[-500:].conj())
    modelled = convert_to_feedback(control).compute_response(np.array([frequency_hz]), 1e-3)[0]
    assert measured == pytest.approx(modelled, rel=1e-3)


def test_default_gains_give_low_gain_pid():
    fixture = PositionHoldFixture(ControlSettings())
    forces_n = [fixture.compute_force(0.1) for _ in range(101)]
    assert forces_n[0] == pytest.approx(0.15)
    assert forces_n[100] == pytest.approx(0.15 + 5 * 0.1 * 0.1)


def test_initial_force_is_zero_when_friction_balances_cable_force():
    fixture = PositionHoldFixture(TUNED, position_mm=11.0)
    assert fixture.compute_force(0.0) == pytest.approx(0, abs=0.005)


def test_load_is_compensated_from_first_tick_with_holding_brake():
    fixture = PositionHoldFixture(replace(TUNED, load_n=-2.0, holding_brake=True))
    assert fixture.compute_force(0.0) == pytest.approx(2, abs=0.005)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([ControlSettings(), TUNED, NOTCHED]),
    st.fixed_dictionaries(
        {},
        optional={
            "kp_n_per_mm": st.floats(0, 30),
            "ki_n_per_mm_s": st.floats(0, 100),
            "friction_n": st.floats(0, 1),
            "load_n": st.floats(-1, 1),
            "cable_n_per_m": st.floats(0, 100),
            "disturbance_hz": st.sampled_from([0.0, 20.0, 70.0]),
            "notch1_hz": st.floats(80, 300),
            "notch1_depth": st.sampled_from([0.0, 0.9]),
        },
    ),
)
def test_gain_changes_are_bumpless(control, changes):
    fixture = PositionHoldFixture(control, position_mm=9.0)
    # A slow error pulse charges the integrators, and zero error then lets the filters settle.
    for tick in range(300):
        fixture.compute_force(0.004 * math.sin(math.pi * tick / 300) ** 2)
    for _ in range(30):
        before_n = fixture.compute_force(0.0)
    fixture.controller.set_parameters(make_parameters(replace(control, **changes)))
    assert max(abs(fixture.compute_force(0.0) - before_n) for _ in range(3)) < 0.02


def test_proportional_gain_change_is_bumpless_with_nonzero_error():
    fixture = PositionHoldFixture(ControlSettings())
    before_n = fixture.compute_force(0.1)
    fixture.controller.set_parameters(make_parameters(ControlSettings(kp_n_per_mm=20)))
    assert fixture.compute_force(0.1) == pytest.approx(before_n, abs=0.002)


@pytest.mark.parametrize("control", [ControlSettings(ki_n_per_mm_s=400), TUNED])
def test_prolonged_stall_causes_no_windup(control):
    fixture = PositionHoldFixture(control)
    for _ in range(3000):
        fixture.compute_force(0.2)
    state = fixture.controller.state
    assert state.integral_n + state.disturbance_n + state.load_force_n <= 3.001
