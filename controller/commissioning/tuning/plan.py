"""The limits of a tuning run, computed before any motion."""

import math
from dataclasses import dataclass
from typing import ClassVar

from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.core.control_settings import ControlSettings
from controller.core.settings import AxisParameters

_SPAN_MM = 6.0
_TRAVEL_FRACTION = 0.6
_SPEED_MM_S = 12.0
_ACCELERATION_MM_S2 = 100.0
# The initial gains are low, so the following error may be larger than in normal operation.
_FOLLOWING_ERROR_MM = 1.0


@dataclass(frozen=True)
class TuningPlan:
    PASS_S: ClassVar[float] = 1.0
    """The duration of one pass over `span_mm` at constant velocity."""

    period_s: float
    force_n: float
    centre_mm: float
    span_mm: float
    speed_mm_s: float
    acceleration_mm_s2: float
    following_error_mm: float
    holding_brake: bool
    load_n: float
    """control.load_n: the initial feed-forward for a stage with a holding brake."""
    gain_db: float
    phase_deg: float

    @classmethod
    def from_settings(
        cls,
        settings: Settings,
        calibrated_mm: tuple[float, float],
        gain_db: float = 6.0,
        phase_deg: float = 35.0,
    ) -> "TuningPlan":
        limits, control = settings.limits, settings.control
        low_mm, high_mm = AxisParameters(control, limits, calibrated_mm).travel_mm
        speed_mm_s = min(_SPEED_MM_S, limits.speed_mm_s)
        span_mm = min(_SPAN_MM, _TRAVEL_FRACTION * (high_mm - low_mm), speed_mm_s * cls.PASS_S / 2)
        return cls(
            period_s=settings.loop.period_ns * 1e-9,
            force_n=limits.force_n,
            centre_mm=(low_mm + high_mm) / 2,
            span_mm=span_mm,
            speed_mm_s=speed_mm_s,
            acceleration_mm_s2=min(_ACCELERATION_MM_S2, limits.acceleration_mm_s2),
            following_error_mm=max(_FOLLOWING_ERROR_MM, limits.following_error_mm),
            holding_brake=control.holding_brake,
            load_n=control.load_n,
            gain_db=gain_db,
            phase_deg=phase_deg,
        )

    @property
    def low_mm(self) -> float:
        return self.centre_mm - self.span_mm / 2

    @property
    def high_mm(self) -> float:
        return self.centre_mm + self.span_mm / 2

    def compute_max_sine_hz(self, span_mm: float) -> float:
        """Return 99% of the frequency at which a sine reaches the speed or acceleration limit."""
        amplitude_mm = span_mm / 2
        speed_limited_omega = self.speed_mm_s / amplitude_mm
        omega = min(speed_limited_omega, math.sqrt(self.acceleration_mm_s2 / amplitude_mm))
        return 0.99 * omega / (2 * math.pi)

    def apply_to_settings(self, settings: Settings) -> Settings:
        """Disable the master interface, and reset the gains, which may be for another payload."""
        overrides = {
            "master.interface": None,
            "control": ControlSettings(),
            "limits.acceleration_mm_s2": self.acceleration_mm_s2,
            "limits.following_error_mm": self.following_error_mm,
        }
        return apply_overrides(settings, overrides)

    def format_description(self) -> str:
        return (
            "tune excites the stage at its current position, then moves it between "
            f"{self.low_mm:g} and {self.high_mm:g} mm at up to {self.speed_mm_s:g} mm/s, for less "
            f"than a minute. The force stays within {self.force_n:g} N. It stops at any fault, at "
            f"a following error of {self.following_error_mm:g} mm, and on Ctrl-C."
        )
