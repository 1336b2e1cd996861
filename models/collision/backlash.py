"""Predicts when backlash may still be taken up after a commanded reversal or stop.

The ring-down of a reversal occurs after a distance, not after a time. On a slow or very short move
it is therefore later than `ImpactModel.hold_s`, and may even occur at standstill.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.collision.model import CollisionModel

# Both are fractions of the highest valid speed. The assumed backlash is the travel in `hold_s` at:
_BACKLASH_SPEED_FRACTION = 0.04
# A move that exceeds this speed within `hold_s` takes up the backlash in that time.
_SLOW_SPEED_FRACTION = 0.12
# For this long after a stop, the servo may reverse to remove an overshoot.
_SETTLING_S = 1.0


@dataclass
class BacklashState:
    offsets: list[float] = field(default_factory=list)
    """Each axis's position in its backlash, from -1 to 1. It is 0 until the axis first moves."""
    previous_row: list[float] = field(default_factory=list)
    settling_until_s: float = 0.0
    open_times_s: FloatArray = field(default_factory=lambda: np.empty(0))
    """The times of the recent motion rows at which a slow axis might take up its backlash."""


class BacklashTracker:
    def __init__(self, model: CollisionModel) -> None:
        self._hold_s = model.impact.hold_s
        max_speeds = np.maximum(model.amplitude_model.speed_range[1], 1e-30)
        self._half_widths = (_BACKLASH_SPEED_FRACTION * self._hold_s / 2 * max_speeds).tolist()
        self._slow_speeds = (_SLOW_SPEED_FRACTION * max_speeds).tolist()

    def add_motion(self, state: BacklashState, motion: FloatArray) -> None:
        open_times_s = []
        if not state.offsets:
            state.offsets = [0.0] * len(self._half_widths)
        for row in motion.tolist():
            previous_row, state.previous_row = state.previous_row or row, row
            interval_s = row[0] - previous_row[0]
            if interval_s <= 0:
                continue
            for axis, offset in enumerate(state.offsets):
                velocity, previous_velocity = row[axis + 1], previous_row[axis + 1]
                if previous_velocity and not velocity:
                    state.settling_until_s = row[0] + _SETTLING_S
                if velocity and not offset:
                    offset = -math.copysign(1, velocity)
                within_backlash = offset != 0 and (abs(offset) < 1 or offset * velocity < 0)
                if within_backlash:
                    offset += velocity * interval_s / self._half_widths[axis]
                    state.offsets[axis] = min(max(offset, -1.0), 1.0)
                if within_backlash or row[0] < state.settling_until_s:
                    speed_change = abs(velocity - previous_velocity) / interval_s * self._hold_s
                    if abs(velocity) + speed_change < self._slow_speeds[axis]:
                        open_times_s.append(row[0])
        if open_times_s:
            state.open_times_s = np.concatenate((state.open_times_s, open_times_s))

    def is_open(self, state: BacklashState, end_s: FloatArray, duration_s: float) -> BoolArray:
        """Return whether a late ring-down may lie in the `duration_s` before each of `end_s`."""
        start_indices = state.open_times_s.searchsorted(end_s - (duration_s + self._hold_s))
        return np.asarray(state.open_times_s.searchsorted(end_s, "right") > start_indices)

    def discard_before(self, state: BacklashState, time_s: float) -> None:
        state.open_times_s = state.open_times_s[state.open_times_s.searchsorted(time_s) :]
