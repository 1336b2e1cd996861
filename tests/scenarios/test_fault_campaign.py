"""Runs the random fault campaign, and verifies that its checks detect disabled protections."""

import pytest

from drivers.canopen_stack.cia402 import PowerState
from tests.scenarios.fault_campaign import find_violations

BATCH_SIZE = 100


def test_a_few_random_faults_end_safely():
    assert [violation for seed in [*range(20), 1380] for violation in find_violations(seed)] == []


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(1000, 3000, BATCH_SIZE))
def test_two_thousand_random_faults_end_safely(first_seed):
    seeds = range(first_seed, first_seed + BATCH_SIZE)
    assert [violation for seed in seeds for violation in find_violations(seed)] == []


def make_method_stub(path):
    def disable_protection(axis):
        *owners, name = path.split(".")
        component = axis.core_axis
        for owner in owners:
            component = getattr(component, owner)
        assert hasattr(component, name)
        setattr(component, name, lambda *_: None)

    return disable_protection


disable_motion_monitor = make_method_stub("motion_control._motion_monitor.check_motion")


def disable_watchdog(axis):
    axis.drive.node.error_control.poll_timeout = lambda _: False


def disable_force_limit(axis):
    force_controller = axis.core_axis.motion_control._force_controller
    force_controller._limit_n = 20.0
    force_controller._position_controller.compute_force = lambda *_: 5.0


def disable_edge_detection(axis):
    state_machine = axis.core_axis._state_machine

    def handle_controlword(controlword, _):
        if controlword & 0x8F == 0x0F and not state_machine.state.fault:
            state_machine.state.power_state = PowerState.OPERATION_ENABLED

    state_machine.apply_controlword = handle_controlword


@pytest.mark.parametrize(
    ("disable_protection", "injection", "expected_violation"),
    [
        (disable_watchdog, "cable disconnected", "a stale command"),
        (disable_force_limit, "jam", "past the force limit"),
        (disable_edge_detection, "heartbeat timeout", "unrequested enable"),
        (disable_motion_monitor, "reversed motor", "a hard stop was hit"),
        (disable_motion_monitor, "jam", "still powered"),
        (make_method_stub("_health_monitor._check_position"), "no magnet", "was reported first"),
        (make_method_stub("_health_monitor._check_timing"), "loop pause", "was reported first"),
        (
            make_method_stub("_health_monitor._check_drive"),
            "limit switch",
            "no fault was reported",
        ),
        (
            make_method_stub("motion_control._application.handle_communication_error"),
            "heartbeat timeout",
            "still powered",
        ),
        (
            make_method_stub("motion_control._application.handle_nmt_command"),
            "NMT reset of communication",
            "still powered",
        ),
    ],
)
def test_the_oracle_detects_each_disabled_protection(
    disable_protection, injection, expected_violation
):
    violations = find_violations(1, disable_protection, injection)
    assert any(expected_violation in violation for violation in violations)
