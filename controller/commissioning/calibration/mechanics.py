"""The coarse mechanical parameters that calibration uses, and conservative gains for them."""

import math
from dataclasses import dataclass, replace

from controller.commissioning.commissioning_session import ZERO_GAINS
from controller.core.control_settings import ControlSettings
from models.control.pid_rule import compute_pid_gains

_MAX_CROSSOVER_RAD_S = 2 * math.pi * 20
_DELAY_PHASE_RAD = 0.35
# Below 1, because overcompensation would push the stage ahead of the demand.
_FRICTION_FEEDFORWARD_FRACTION = 0.8


@dataclass(frozen=True)
class MechanicsEstimate:
    polarity: int
    """1 if a positive force increases the measured position, otherwise -1."""
    mass_kg: float
    friction_n: float
    delay_s: float
    """The time from a tick until its force acts."""

    def compute_gains(self, period_s: float) -> ControlSettings:
        crossover = min(_DELAY_PHASE_RAD / (self.delay_s + period_s), _MAX_CROSSOVER_RAD_S)
        # `crossover` is in rad/s. Passed as Hz, it puts the filter's corner 2π times higher.
        pid = compute_pid_gains(
            self.mass_kg, crossover, kp_divisor=2.5, ki_divisor=15, filter_hz=crossover
        )
        return replace(
            ZERO_GAINS,
            kp_n_per_mm=pid.kp_n_per_mm,
            ki_n_per_mm_s=pid.ki_n_per_mm_s,
            kd_n_s_per_mm=pid.kd_n_s_per_mm,
            derivative_filter_hz=pid.derivative_filter_hz,
            mass_kg=self.mass_kg,
            friction_n=_FRICTION_FEEDFORWARD_FRACTION * self.friction_n,
        )
