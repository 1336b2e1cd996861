"""Runs the checks that access the rig's devices. Each depends only on earlier ones."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from controller.commissioning.diagnostics import loop_timing
from controller.commissioning.diagnostics.backend import open_standalone_backend
from controller.commissioning.diagnostics.loop_rate import find_max_rate, get_configured_rate
from controller.config.settings import Settings
from controller.core.control_settings import ControlSettings
from controller.errors import USER_ERRORS
from controller.scenarios import step_timing
from controller.simulation.simulation import Simulation
from models.position.model import PositionModel
from tools.doctor import interface_checks, timing_checks
from tools.doctor.auxiliary_checks import check_accelerometer, check_ultrasonic_sensors
from tools.doctor.board import Board
from tools.doctor.check_result import CheckResult, filter_failures
from tools.doctor.drive_checks import check_drive
from tools.doctor.position_checks import check_model_file, check_position
from tools.doctor.sensor_checks import check_sensors


class RigChecks:
    def __init__(self, settings: Settings, board: Board, simulation: Simulation | None) -> None:
        """`simulation`, if given, replaces the devices, and the loop runs in lockstep with it."""
        self._settings = settings
        self._board = board
        self._simulation = simulation
        self.model: PositionModel | None = None
        self.timing: dict[str, Any] | None = None

    def check_devices(self, failed_checks: set[str]) -> Iterator[CheckResult]:
        """Check the model and each device, except the devices and links in `failed_checks`."""
        settings = self._settings
        result, self.model = check_model_file(settings)
        yield result
        if settings.control == ControlSettings():
            yield CheckResult("gains", "warn", "The gains are the defaults.", "`hallservo tune`")
        with ExitStack() as exit_stack:
            backend = open_standalone_backend(settings, exit_stack, self._simulation)
            if failed_checks.isdisjoint(chip.device for chip in settings.hall.chips):
                sensor_results = check_sensors(settings.hall, backend)
                yield from sensor_results
                if self.model and not filter_failures(sensor_results):
                    yield from check_position(settings, self.model, backend)
            collision = settings.collision
            if collision.accelerometer_enabled and collision.sensor.device not in failed_checks:
                yield check_accelerometer(settings, backend)
            if settings.ranging.enabled and "GPIO" not in failed_checks:
                yield from check_ultrasonic_sensors(settings, backend)
            if settings.drive.interface not in failed_checks:
                yield from check_drive(settings, backend)

    def check_loop(self, duration_s: float) -> Iterator[CheckResult]:
        """Run the loop for `duration_s` with the drive disabled, and set `timing`."""
        settings = self._settings
        initial_error_count = self._count_link_errors()
        try:
            ticks, notices = loop_timing.record_idle_ticks(
                settings, self.model, duration_s, self._simulation
            )
        except USER_ERRORS as error:
            yield CheckResult("loop", "fail", str(error))
            return
        yield from timing_checks.check_idle_ticks(ticks, notices)
        error_count = max(
            ticks[-1].bus_errors - ticks[0].bus_errors,
            self._count_link_errors() - initial_error_count,
        )
        if error_count or not settings.simulated:
            yield interface_checks.check_bus_errors(settings.drive.interface, error_count)
        yield from timing_checks.check_rejected_scans(ticks)
        moving_step_us = step_timing.measure_moving_step_us()
        profile = loop_timing.measure_tick_profile(ticks, settings, moving_step_us)
        max_rate = find_max_rate(settings, profile)
        self.timing = {
            "simulated": settings.simulated,
            **get_configured_rate(settings)._asdict(),
            **asdict(profile),
            "proposed": max_rate and max_rate._asdict(),
        }
        yield from timing_checks.check_timing(settings, profile)

    def _count_link_errors(self) -> int:
        links = None if self._settings.simulated else self._board.list_can_links()
        drive_link = (links or {}).get(self._settings.drive.interface, {})
        return interface_checks.count_link_errors(drive_link)
