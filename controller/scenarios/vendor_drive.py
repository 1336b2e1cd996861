"""Configures the simulated rig with a vendor's object dictionary in its drive."""

import math
from pathlib import Path

from controller.commissioning.diagnostics.drive_probe import probe_eds
from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.core.control_settings import ControlSettings
from controller.errors import HallservoError
from drivers.cia402_drive.modes import DRIVE_MODES
from models.control.pid_rule import compute_pid_gains

# Upper limits of the position loop's bandwidth, as fractions of the drive's velocity loop
# bandwidth (whose lag reduces the phase margin) and of `loop.rate_hz`.
_VELOCITY_LOOP_FRACTION = 0.2
_LOOP_RATE_FRACTION = 0.025


def _compute_virtual_mass_gains(settings: Settings) -> ControlSettings:
    """The drive's velocity loop rejects friction and load, so the plant is the virtual mass."""
    drive = settings.drive
    bandwidth_hz = min(
        _VELOCITY_LOOP_FRACTION * settings.simulator.drive.velocity_loop_hz,
        _LOOP_RATE_FRACTION * settings.loop.rate_hz,
    )
    omega = 2 * math.pi * bandwidth_hz
    pid = compute_pid_gains(drive.virtual_mass_kg, omega, 2.5, 15, 10 * bandwidth_hz)
    return ControlSettings(
        kp_n_per_mm=pid.kp_n_per_mm,
        ki_n_per_mm_s=pid.ki_n_per_mm_s,
        kd_n_s_per_mm=pid.kd_n_s_per_mm,
        derivative_filter_hz=pid.derivative_filter_hz,
        mass_kg=drive.virtual_mass_kg,
        viscous_n_s_per_m=drive.virtual_damping_n_s_per_m,
    )


def configure_vendor_drive(settings: Settings, eds_path: Path) -> Settings:
    """Load `eds_path` into the simulated drive, and set the unit keys that a user must set."""
    simulated_drive = settings.simulator.drive
    overrides = {
        "simulator.drive.eds": eds_path,
        "drive.eds": eds_path,
        "drive.rated_force_n": simulated_drive.rated_force_n,
        "drive.velocity_um_s_per_unit": simulated_drive.velocity_um_s_per_unit,
    }
    settings = apply_overrides(settings, overrides)
    result = probe_eds(eds_path, settings)
    if not result.usable:
        settings = apply_overrides(settings, {"drive.encoder_um_per_count": None})
        result = probe_eds(eds_path, settings)
    if not result.usable:
        raise HallservoError(f"{eds_path}: {result.drive} cannot be used: {result.reason}.")
    if any(mode.is_velocity_mode for mode in DRIVE_MODES if mode.name == result.mode):
        return apply_overrides(settings, {"control": _compute_virtual_mass_gains(settings)})
    return settings
