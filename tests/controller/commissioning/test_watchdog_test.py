"""Tests of `hallservo deadman`, the drive watchdog test."""

import signal
import sys
from pathlib import Path

import pytest

from controller.commissioning.watchdog_test import run_watchdog_test
from controller.config.dotted_keys import apply_overrides
from controller.errors import HallservoError
from controller.scenarios.reference_rig import load_reference_settings
from controller.simulation.simulation import create_simulation
from drivers.canopen_stack.cia402 import POWERED_STATES, PowerState
from tools.terminal_operator import TerminalOperator

UNCALIBRATED = {"hall.model": Path("absent.onnx"), "control.friction_n": 0.0}
VELOCITY_MODE = {"drive.mode": "cyclic_velocity", "drive.velocity_um_s_per_unit": 10.0}


class WatchdogFixture:
    def __init__(self, overrides=None):
        overrides = {"control.friction_n": 0.4} | (overrides or {})
        self.settings = apply_overrides(load_reference_settings(), overrides)
        self.simulation = simulation = create_simulation(self.settings)
        self.samples = []
        simulation.can_buses["can0"].listeners.append(
            lambda _: self.samples.append((simulation.drive.state, simulation.stage.position_mm))
        )

    def run_test(self, force_n=None):
        operator = TerminalOperator(confirmed=True)
        return run_watchdog_test(self.settings, force_n, operator, self.simulation)

    def disable_watchdog(self, on_expiry=lambda: None):
        self.simulation.drive.handle_communication_error = lambda _: on_expiry()
        return self

    @property
    def travel_mm(self):
        return max(abs(position_mm - 6.0) for _, position_mm in self.samples)

    @property
    def was_enabled(self):
        return any(state is PowerState.OPERATION_ENABLED for state, _ in self.samples)


@pytest.mark.parametrize(
    ("overrides", "force_n"),
    [
        ({}, 0.1),
        ({"simulator.drive.personality": "heartbeat", "loop.rate_hz": 500}, 0.1),
        ({"simulator.drive.deadman_action": "brake"}, 0.1),
        (UNCALIBRATED | {"simulator.drive.reversed": True}, 0.04),
        (UNCALIBRATED | VELOCITY_MODE, 0.0),
    ],
)
def test_a_healthy_drive_disables_its_power_stage_without_motion(overrides, force_n):
    rig = WatchdogFixture(overrides)
    result = rig.run_test()
    assert result.let_go
    assert result.force_n == pytest.approx(force_n)
    assert result.emergency_ms <= result.deadman_ms + 4
    assert rig.was_enabled
    assert rig.simulation.drive.watchdog_expired_ns
    assert rig.travel_mm < 0.02


def test_a_drive_that_stays_enabled_is_detected_and_then_disabled():
    forces_n = []
    rig = WatchdogFixture()
    result = rig.disable_watchdog(lambda: forces_n.append(rig.simulation.stage.motor_n)).run_test()
    assert (result.let_go, result.state) == (False, "operation enabled")
    assert forces_n[0] == pytest.approx(0.1)
    assert rig.simulation.drive.state not in POWERED_STATES


def test_sigint_is_deferred_until_the_drive_is_disabled():
    rig = WatchdogFixture().disable_watchdog(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        rig.run_test()
    assert rig.simulation.drive.state not in POWERED_STATES


def test_stage_motion_aborts_the_test_before_communication_is_suspended():
    rig = WatchdogFixture(UNCALIBRATED | {"simulator.stage.friction_n": 0.01})
    with pytest.raises(HallservoError, match="The stage moved"):
        rig.run_test()
    assert rig.simulation.drive.watchdog_expired_ns is None
    assert rig.simulation.drive.state not in POWERED_STATES
    assert rig.travel_mm < 0.3


@pytest.mark.parametrize(
    ("overrides", "force_n", "expected_message"),
    [
        ({}, 0.4, "not below the friction"),
        ({}, 0.001, "smallest force"),
        (VELOCITY_MODE, 0.1, "any force moves"),
        (UNCALIBRATED | {"drive.encoder_um_per_count": None}, None, "no model and no encoder"),
    ],
)
def test_an_unsafe_or_ineffective_test_is_rejected(overrides, force_n, expected_message):
    rig = WatchdogFixture(overrides)
    with pytest.raises(HallservoError, match=expected_message):
        rig.run_test(force_n)
    assert not rig.was_enabled


@pytest.mark.parametrize(("user_input", "exit_code"), [("", 1), ("\n", 1), ("no\n", 1), ("Y\n", 0)])
def test_the_command_requires_confirmation(cli, monkeypatch, user_input, exit_code):
    Path("stdin.txt").write_text(user_input)
    with Path("stdin.txt").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        result = cli("deadman", "--sim")
    assert result.exit_code == exit_code
    assert ("disabled its power stage" in result.stdout) == (exit_code == 0)
