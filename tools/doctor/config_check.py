"""Implements `check`: validates a configuration, and derives metrics and warnings from it."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from controller.commissioning.diagnostics.drive_probe import probe_eds
from controller.config import budget
from controller.config.collision_config import validate_collision_settings
from controller.config.loader import load_complete_config
from controller.config.position_model import check_position_model, load_configured_position_model
from controller.config.ranging_config import load_ranging_config
from controller.config.rig_state import RigState
from controller.config.settings import Settings
from controller.errors import HallservoError
from controller.service.startup import find_missing_devices, load_stored_parameters
from controller.storage.paths import get_user_state_directory
from drivers.adc.scanner import compute_scan_time_ns

# `tune` reports a load below this fraction of the friction for a stage that has none.
_LOAD_RESOLUTION = 0.01


class ConfigMetric(NamedTuple):
    key: str
    """The key in `check --json`."""
    label: str
    value: object

    def format_value(self) -> object:
        """Return the value for the table. In JSON, one that is not finite is null."""
        if isinstance(self.value, float) and not math.isfinite(self.value):
            return "unknown until tuned" if math.isnan(self.value) else "unbounded"
        return self.value


def _get_mechanics(settings: Settings) -> tuple[float, float]:
    """Return the mass in kg, or 0 if it is unknown, and the friction less the load in N."""
    control, stage = settings.control, settings.simulator.stage
    mass_kg, friction_n, load_n = control.mass_kg, control.friction_n, control.load_n
    if settings.simulated:
        mass_kg, friction_n = mass_kg or stage.mass_kg, friction_n or stage.friction_n
        load_n = load_n or stage.load_n
    if control.holding_brake or abs(load_n) < _LOAD_RESOLUTION * friction_n:
        return mass_kg, friction_n
    return mass_kg, friction_n - abs(load_n)


def _compute_stopping_metrics(settings: Settings) -> list[ConfigMetric]:
    mass_kg, friction_n = _get_mechanics(settings)
    travel_mm = braked_mm = coasting_mm = math.nan
    mechanics_text = ""
    if mass_kg:
        brake_n = min(settings.limits.force_n, 1e-3 * mass_kg * settings.limits.stop_mm_s2)
        travel_mm, coast_mm = budget.compute_stopping_distance_mm(settings, mass_kg, friction_n, 0)
        _, brake_mm = budget.compute_stopping_distance_mm(settings, mass_kg, friction_n, brake_n)
        braked_mm, coasting_mm = travel_mm + brake_mm, travel_mm + coast_mm
        mechanics_text = f" ({mass_kg:g} kg, {friction_n:g} N of friction less load)"
    watchdog_ms = budget.compute_watchdog_timeout_ns(settings) / 1e6
    travel_label = (
        "Travel until the watchdog expires, if the loop fails at full speed and force"
        f"{mechanics_text}, mm"
    )
    braked_label = "Worst stopping distance if the drive brakes, mm"
    coasting_label = "Worst stopping distance if it coasts, mm"
    return [
        ConfigMetric("deadman_ms", "Drive watchdog timeout, ms", watchdog_ms),
        ConfigMetric("deadman_travel_mm", travel_label, travel_mm),
        ConfigMetric("stopping_braked_mm", braked_label, braked_mm),
        ConfigMetric("stopping_coasting_mm", coasting_label, coasting_mm),
    ]


def _collect_resource_warnings(settings: Settings, state_directory: Path) -> list[str]:
    files = {"drive.eds": settings.drive.eds, "ranging.learned": settings.ranging.learned}
    warnings = [
        f"{key}: {path} does not exist yet."
        for key, path in files.items()
        if path and not path.exists()
    ]
    if settings.hall.model and not settings.hall.model.exists():
        warnings.append(f"hall.model: {settings.hall.model} does not exist. Run `calibrate`.")
    warnings += validate_collision_settings(settings)
    ranging_config = load_ranging_config(settings.ranging, state_directory, settings.rig)
    if ranging_config.error_message:
        warnings.append(ranging_config.error_message)
    for device in find_missing_devices(settings):
        warnings.append(f"{device} does not exist on this machine.")
    return warnings


def _check_drive_eds(settings: Settings) -> list[str]:
    """Return warnings about drive.eds. Raises HallservoError if `run` would reject it."""
    path = settings.drive.eds
    if not (path and path.exists()):
        return []
    result = probe_eds(path, settings)
    if not result.usable:
        raise HallservoError(f"{path}: {result.drive} cannot be used: {result.reason}.")
    setting_warnings = [
        f"Set {key}: the drive {reason}." for key, reason in result.settings_needed.items()
    ]
    return setting_warnings + result.notes


def check_config(path: Path) -> tuple[list[ConfigMetric], list[str]]:
    """Return the metrics and the warnings. Raises HallservoError if the file is invalid."""
    config = load_complete_config(path)
    settings, state = config.settings, RigState(config, get_user_state_directory(path.stem))
    state_directory = state.find_directory()
    if settings.hall.model is None or settings.hall.model.exists():
        model = load_configured_position_model(settings)
        check_position_model(model, settings)
        # An installed axis's state may be inaccessible to this user.
        with suppress(PermissionError):
            load_stored_parameters(settings, model, state_directory)
    scan_count = budget.get_scans_per_tick(settings)
    scan_us = scan_count * compute_scan_time_ns(settings.hall) / 1e3
    bus_load_percent = 100 * budget.compute_bus_load(settings)
    metrics = [
        ConfigMetric("rig", "Rig", settings.rig),
        ConfigMetric("rate_hz", "Loop rate, Hz", settings.loop.rate_hz),
        ConfigMetric("scans_per_tick", "Scans per tick", scan_count),
        ConfigMetric("scan_us", "Scan time per tick, µs", scan_us),
        ConfigMetric(
            "bus_load_percent", f"Load on {settings.drive.interface}, %", bus_load_percent
        ),
        *_compute_stopping_metrics(settings),
        ConfigMetric("state_directory", "State directory", state_directory),
    ]
    if settings.ranging.enabled:
        frame_s = settings.ranging.compute_frame_period_s(settings.loop.rate_hz)
        metrics.append(ConfigMetric("ranging_frame_s", "Ultrasonic frame period, s", frame_s))
    warnings = _collect_resource_warnings(settings, state_directory) + _check_drive_eds(settings)
    try:
        state.require_assigned_files()
    except HallservoError as error:
        warnings.append(str(error))
    return metrics, warnings
