"""The Dahl friction model, shared by friction feed-forward and identification."""

import math
from collections.abc import Iterable


def update_dahl_state(
    friction_state: float, travel_mm: float, dither_mm: float, presliding_mm: float
) -> float:
    """Return the friction force, normalised to [-1, 1], after one tick's `travel_mm`.

    `dither_mm` is the rms random travel in addition to `travel_mm`. It makes the path longer than
    the net travel, so that friction relaxes near standstill.
    """
    path_mm = abs(travel_mm)
    if path_mm < 4 * dither_mm:
        # The mean of a folded normal distribution.
        ratio = path_mm / (dither_mm * math.sqrt(2))
        path_mm *= math.erf(ratio)
        path_mm += dither_mm * math.sqrt(2 / math.pi) * math.exp(-ratio * ratio)
    if not path_mm:
        return friction_state
    steady_state = travel_mm / path_mm
    return steady_state + (friction_state - steady_state) * math.exp(-path_mm / presliding_mm)


def simulate_dahl_friction(
    steps_mm: Iterable[float], dither_mm: float, presliding_mm: float
) -> list[float]:
    """Return the initial friction state of 0, followed by the state after each of `steps_mm`."""
    friction_states = [0.0]
    for step_mm in steps_mm:
        friction_states.append(
            update_dahl_state(friction_states[-1], step_mm, dither_mm, presliding_mm)
        )
    return friction_states
