"""Converts the core's force command to a velocity target, for a drive without a torque mode."""

import math

from drivers.cia402_drive.settings import DriveSettings

# Margin to recover following error at the speed limit, well below the overspeed threshold.
SPEED_HEADROOM = 1.25


class VirtualMass:
    """An admittance model: the force accelerates a damped mass, whose velocity is the target."""

    def __init__(self, settings: DriveSettings, period_ns: int, max_speed_mm_s: float) -> None:
        damping_n_s_per_m = settings.virtual_damping_n_s_per_m
        decay_rate_per_s = damping_n_s_per_m / settings.virtual_mass_kg
        self._filter_gain = -math.expm1(-decay_rate_per_s * period_ns * 1e-9)
        self._mm_s_per_n = 1e3 / damping_n_s_per_m
        self._max_speed_mm_s = max_speed_mm_s
        self._units_per_mm_s = 1e3 / (settings.velocity_um_s_per_unit or math.inf)
        self.reset_velocity()

    def reset_velocity(self) -> None:
        self._velocity_mm_s = 0.0

    def integrate_force(self, force_n: float) -> float:
        """Advance by one tick, and return the velocity in the drive's units."""
        velocity_mm_s = self._velocity_mm_s
        velocity_mm_s += self._filter_gain * (force_n * self._mm_s_per_n - velocity_mm_s)
        # The state itself is clamped, so it cannot wind up.
        self._velocity_mm_s = max(-self._max_speed_mm_s, min(self._max_speed_mm_s, velocity_mm_s))
        return self._velocity_mm_s * self._units_per_mm_s
