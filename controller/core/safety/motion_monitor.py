"""Detects encoder mismatch, following error, runaway, overspeed, overtravel and I²t overload."""

import math
from dataclasses import dataclass

from controller.core.faults import Fault
from controller.core.feedback.position_feedback import PositionEstimate
from controller.core.safety.effective_limits import EffectiveLimits
from controller.core.signals import Demand
from drivers.cia402_drive.signals import DriveFeedback

_OVERSPEED_FACTOR = 1.5
# Prevents velocity noise from tripping the overspeed check when limits.speed_mm_s is low.
_OVERSPEED_MARGIN_MM_S = 10.0
_OVERTRAVEL_TOLERANCE_MM = 0.2
_MIN_RUNAWAY_MM_S = 2.0
_MAX_ENCODER_AGE_TICKS = 3
_RUNAWAY_CONFIRMATION_NS = 8_000_000
# To allow for noise, a speed counts as rising while it is above this fraction of its peak.
_RUNAWAY_PEAK_SPEED_FRACTION = 0.9
_DEFAULT_RMS_FRACTION = 0.8


@dataclass
class MotionMonitorState:
    mean_square_n2: float = 0.0
    min_mm: float = 0.0
    max_mm: float = 0.0
    encoder_offset_mm: float | None = None
    last_controlled_ns: int = 0
    """The last time at which the stage was not accelerating against the commanded force."""
    peak_speed_mm_s: float = 0.0


class MotionMonitor:
    def __init__(self, limits: EffectiveLimits, period_ns: int) -> None:
        self._limits = limits
        self._period_s = period_ns * 1e-9
        self.state = MotionMonitorState()

    def arm_checks(self, estimate: PositionEstimate) -> None:
        """Widen the overtravel limits to include the position at which the axis is enabled."""
        state = self.state
        min_mm, max_mm = self._limits.travel_mm
        state.min_mm = min(min_mm, estimate.position_mm)
        state.max_mm = max(max_mm, estimate.position_mm)
        state.peak_speed_mm_s = math.inf
        # An incremental encoder has no absolute zero, so only travel since enabling is compared.
        state.encoder_offset_mm = None

    def update_i2t(self, force_n: float) -> None:
        """Update the motor's first-order thermal model. Call it while disabled too, for cooling."""
        filter_gain = min(self._period_s / self._limits.configured.rms_time_s, 1.0)
        self.state.mean_square_n2 += filter_gain * (force_n * force_n - self.state.mean_square_n2)

    def check_motion(
        self,
        now_ns: int,
        estimate: PositionEstimate,
        demand: Demand,
        force_n: float,
        drive: DriveFeedback,
    ) -> tuple[Fault, str] | None:
        state, limits = self.state, self._limits.configured
        position_mm, velocity_mm_s = estimate.position_mm, estimate.velocity_mm_s
        age_s = (now_ns - drive.encoder_ns) * 1e-9
        # Skip a stale encoder value: lost feedback is a separate fault, not encoder slip.
        if drive.encoder_mm is not None and age_s < _MAX_ENCODER_AGE_TICKS * self._period_s:
            encoder_mm = drive.encoder_mm + velocity_mm_s * age_s
            if state.encoder_offset_mm is None:
                state.encoder_offset_mm = position_mm - encoder_mm
            mismatch_mm = abs(position_mm - encoder_mm - state.encoder_offset_mm)
            # The time of the encoder sample is uncertain by up to one tick.
            if mismatch_mm > limits.encoder_mismatch_mm + abs(velocity_mm_s) * self._period_s:
                return Fault.ENCODER_MISMATCH, f"by {mismatch_mm:.3f} mm"
        error_mm = demand.position_mm - position_mm
        diverging = error_mm * velocity_mm_s < 0 and force_n * velocity_mm_s < 0
        # RUNAWAY quick-stops the drive: closed-loop braking would accelerate a reversed motor.
        runaway_confirmed = self._detect_runaway(now_ns, diverging, abs(velocity_mm_s))
        if abs(error_mm) > limits.following_error_mm:
            # A rebound from an obstacle also diverges, but no faster than the approach speed.
            rebound_mm_s = max(abs(demand.velocity_mm_s), _MIN_RUNAWAY_MM_S)
            runaway = runaway_confirmed or (diverging and abs(velocity_mm_s) > rebound_mm_s)
            fault = Fault.RUNAWAY if runaway else Fault.FOLLOWING_ERROR
            return fault, f"following error {error_mm:+.3f} mm"
        if abs(velocity_mm_s) > _OVERSPEED_FACTOR * limits.speed_mm_s + _OVERSPEED_MARGIN_MM_S:
            fault = Fault.RUNAWAY if runaway_confirmed else Fault.OVERSPEED
            return fault, f"{velocity_mm_s:.0f} mm/s"
        self._update_permitted_range(position_mm, demand.position_mm)
        min_mm = state.min_mm - _OVERTRAVEL_TOLERANCE_MM
        max_mm = state.max_mm + _OVERTRAVEL_TOLERANCE_MM
        if not min_mm < position_mm < max_mm:
            opposes_demand = runaway_confirmed and demand.velocity_mm_s * velocity_mm_s < 0
            return Fault.RUNAWAY if opposes_demand else Fault.OVERTRAVEL, f"at {position_mm:.3f} mm"
        rms_limit_n = limits.rms_force_n or _DEFAULT_RMS_FRACTION * limits.force_n
        if state.mean_square_n2 > rms_limit_n**2:
            return Fault.MOTOR_OVERLOAD, f"{rms_limit_n:g} N"
        return None

    def _update_permitted_range(self, position_mm: float, demand_mm: float) -> None:
        """Follow the software limits. Where the stage is outside them, follow it inward only."""
        state = self.state
        min_mm, max_mm = self._limits.travel_mm
        if state.min_mm != min_mm:
            state.min_mm = min(min_mm, max(state.min_mm, min(position_mm, demand_mm)))
        if state.max_mm != max_mm:
            state.max_mm = max(max_mm, min(state.max_mm, max(position_mm, demand_mm)))

    def _detect_runaway(self, now_ns: int, diverging: bool, speed_mm_s: float) -> bool:
        """Return whether the stage has accelerated against the force for longer than an impact."""
        state = self.state
        rising_threshold_mm_s = _RUNAWAY_PEAK_SPEED_FRACTION * state.peak_speed_mm_s
        if not diverging or speed_mm_s < max(_MIN_RUNAWAY_MM_S, rising_threshold_mm_s):
            state.last_controlled_ns, state.peak_speed_mm_s = now_ns, 0.0
        state.peak_speed_mm_s = max(state.peak_speed_mm_s, speed_mm_s)
        return now_ns - state.last_controlled_ns >= _RUNAWAY_CONFIRMATION_NS
