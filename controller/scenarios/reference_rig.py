"""Settings of the simulated reference rig, with the default controller and with the paper's."""

import math

from controller.config.dotted_keys import apply_overrides
from controller.config.loader import load_config
from controller.config.settings import Settings
from controller.core.control_settings import ControlSettings
from controller.storage.paths import SIMULATOR_CONFIG_PATH
from models.control.pid_rule import compute_pid_gains

_PAPER_BANDWIDTH_HZ = 6.0


def load_reference_settings() -> Settings:
    return load_config(SIMULATOR_CONFIG_PATH).settings


def build_paper_settings() -> Settings:
    """The Hall paper publishes no gains, so use a PID whose bandwidth reproduces its error."""
    settings = load_reference_settings()
    omega = 2 * math.pi * _PAPER_BANDWIDTH_HZ
    mass_kg = settings.simulator.stage.mass_kg
    pid = compute_pid_gains(mass_kg, omega, 1.5, 5.2, 10 * _PAPER_BANDWIDTH_HZ)
    control = ControlSettings(
        pid.kp_n_per_mm, pid.ki_n_per_mm_s, pid.kd_n_s_per_mm, pid.derivative_filter_hz
    )
    overrides = {"loop.rate_hz": 200.0, "hall.scans_per_tick": 1, "limits.following_error_mm": 1.5}
    return apply_overrides(settings, {**overrides, "control": control})
