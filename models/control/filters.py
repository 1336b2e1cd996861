"""Filter coefficients, shared by the position controller and its linear model."""

import math

# The longest delay that is compensated. A longer one leaves little usable bandwidth.
MAX_DELAY_TICKS = 32


def compute_low_pass_alpha(corner_hz: float, period_s: float) -> float:
    """Return the smoothing factor per tick of a first-order low-pass filter."""
    return 1 - math.exp(-2 * math.pi * corner_hz * period_s)


def compute_delay_ticks(delay_s: float, period_s: float) -> int:
    """Return the age in ticks of the force command that acted during the last tick."""
    return min(round(delay_s / period_s) + 1, MAX_DELAY_TICKS)


def _compute_pole_pair(angle: float, damping: float) -> tuple[float, float]:
    radius = math.exp(-damping * angle)
    return -2 * radius * math.cos(angle * math.sqrt(max(1 - damping**2, 0))), radius**2


def compute_notch_coefficients(
    frequency_hz: float, width: float, depth: float, period_s: float
) -> tuple[float, float, float, float, float]:
    """Return b0, b1, b2, a1 and a2 by pole-zero matching, normalised to a DC gain of 1."""
    # Above the Nyquist frequency, a resonance appears at its alias.
    cycles_per_tick = frequency_hz * period_s
    angle = 2 * math.pi * abs(cycles_per_tick - round(cycles_per_tick))
    if not depth or angle < 1e-3:
        return 1.0, 0.0, 0.0, 0.0, 0.0
    b1, b2 = _compute_pole_pair(angle, width * (1 - depth))
    a1, a2 = _compute_pole_pair(angle, width)
    gain = (1 + a1 + a2) / (1 + b1 + b2)
    return gain, gain * b1, gain * b2, a1, a2
