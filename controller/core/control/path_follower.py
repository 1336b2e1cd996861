"""The control law by which the demand follows a path that may exceed the limits."""

import math
from typing import NamedTuple

from controller.core.safety.effective_limits import EffectiveLimits
from controller.core.signals import Demand

# The gains of the velocity loop and the position loop, per tick. The damping ratio is 0.87.
_VELOCITY_GAIN = 0.6
_POSITION_GAIN = 0.2
# The gains are those of this tick at faster rates, so that 1 µm steps cause no more force noise.
_MIN_GAIN_PERIOD_S = 0.001
# The fraction of the acceleration limit with which a lag is planned to end.
_APPROACH_FRACTION = 0.8


class PathReference(NamedTuple):
    """One sample of the master's path, and what is known of the remainder."""

    position_mm: float
    velocity_mm_s: float
    min_mm: float
    max_mm: float
    """With `min_mm`, the range of the path from this sample to the last set-point."""
    end_velocity_mm_s: float
    """The velocity at which the path is expected to continue through the last set-point."""


def compute_path_acceleration(
    demand: Demand,
    reference: PathReference,
    limits: EffectiveLimits,
    period_s: float,
    step_s: float,
) -> float:
    """Return the acceleration for the next `step_s`.

    After it, the demand can still stop within the travel, and no further past the last set-point
    than the braking distance of the path itself.
    """
    position_mm, velocity_mm_s, _ = demand
    limit_mm_s2, end_mm_s = limits.acceleration_mm_s2, reference.end_velocity_mm_s
    overrun_mm = end_mm_s * (abs(end_mm_s) / (2 * limit_mm_s2) + 1.5 * step_s)
    min_mm, max_mm = limits.travel_mm
    lower_margin_mm = position_mm - max(min_mm, reference.min_mm + min(overrun_mm, 0.0))
    upper_margin_mm = min(max_mm, reference.max_mm + max(overrun_mm, 0.0)) - position_mm
    speed_mm_s = limits.get_max_speed_mm_s(position_mm)
    min_mm_s = -_compute_stoppable_speed(lower_margin_mm, -velocity_mm_s, limit_mm_s2, step_s)
    max_mm_s = _compute_stoppable_speed(upper_margin_mm, velocity_mm_s, limit_mm_s2, step_s)
    tracking_mm_s2 = _compute_tracking_acceleration(demand, reference, limit_mm_s2, period_s)
    next_mm_s = velocity_mm_s + tracking_mm_s2 * step_s
    next_mm_s = max(min_mm_s, -speed_mm_s, min(max_mm_s, speed_mm_s, next_mm_s))
    return max(-limit_mm_s2, min(limit_mm_s2, (next_mm_s - velocity_mm_s) / step_s))


def _compute_tracking_acceleration(
    demand: Demand, reference: PathReference, limit_mm_s2: float, period_s: float
) -> float:
    """The approach speed is linear in a small error, and a braking parabola in a large one."""
    period_s = max(period_s, _MIN_GAIN_PERIOD_S)
    error_mm = reference.position_mm - demand.position_mm
    braking_mm_s2 = _APPROACH_FRACTION * limit_mm_s2
    knee_mm_s = braking_mm_s2 * period_s / _POSITION_GAIN
    approach_mm_s = math.sqrt(2 * braking_mm_s2 * abs(error_mm) + knee_mm_s**2) - knee_mm_s
    required_mm_s = reference.velocity_mm_s + math.copysign(approach_mm_s, error_mm)
    return _VELOCITY_GAIN / period_s * (required_mm_s - demand.velocity_mm_s)


def _compute_stoppable_speed(
    margin_mm: float, velocity_mm_s: float, limit_mm_s2: float, step_s: float
) -> float:
    """Return the highest speed after one step from which steps can stop within `margin_mm`.

    `velocity_mm_s` is the present velocity towards the bound.
    """
    remaining_mm = max(margin_mm - velocity_mm_s * step_s / 2, 0.0)
    return limit_mm_s2 * (math.sqrt(step_s**2 + 2 * remaining_mm / limit_mm_s2) - step_s)
