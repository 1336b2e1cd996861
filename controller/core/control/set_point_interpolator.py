"""Reconstructs the master's path from set-points that are late, repeated or missing.

Each changed set-point is a knot, and the path is a monotonic parabola between two knots. It is
sampled after a delay, and never extrapolated. The delay is one cycle until the stream proves to be
irregular.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from controller.core.control.cycle_clock import CycleClock
from controller.core.control.path_follower import PathReference

# This covers one missing set-point and the jitter, and leaves the total below three cycles.
_IRREGULAR_DELAY_CYCLES = 2.8
# The number of regular set-points after which the delay returns to one cycle.
_IRREGULAR_HOLD_COUNT = 1000
# A longer time between two changes is a dwell, and not a run of missing set-points.
_MAX_GAP_CYCLES = 5.5
# A gap or a change of the delay is insignificant if it shifts the path by less than this.
_SIGNIFICANT_MM = 0.01
# In motion, a change of the delay alters the speed by this fraction.
_DELAY_SLEW_RATE = 0.1
# Set-points are read once a tick, so the delay is rounded up to a tick from this fraction.
_TICK_TOLERANCE = 0.1
# The margin for rounding and jitter in the deceleration with which a path ends.
_END_DECELERATION_FACTOR = 2.0
_MAX_KNOT_COUNT = 16
_ROUGHNESS_RETENTION = 0.95
# Arrival times are used if the path is clearly smoother with them.
_ROUGHNESS_RATIO = 0.8


class PathKnot(NamedTuple):
    time_ns: int
    position_mm: float
    acceleration_mm_s2: float = 0.0
    """Of the parabola that leads to this knot."""


@dataclass
class KnotTiming:
    """One way of assigning times to set-points, and how rough the resulting path is."""

    time_ns: int
    velocity_mm_s: float = 0.0
    roughness_mm_s: float = 0.0

    def register_step(self, time_ns: int, step_mm: float, min_interval_ns: int) -> None:
        velocity_mm_s = 1e9 * step_mm / max(time_ns - self.time_ns, min_interval_ns)
        self.roughness_mm_s *= _ROUGHNESS_RETENTION
        self.roughness_mm_s += abs(velocity_mm_s - self.velocity_mm_s)
        self.time_ns, self.velocity_mm_s = time_ns, velocity_mm_s


@dataclass
class SetPointInterpolator:
    """It is its own state, so a mode of operation keeps it in the mode's `state`."""

    clock: CycleClock
    knots: tuple[PathKnot, ...]
    """The last knot that has been passed, and those ahead. There is at least one."""
    delay_ns: int
    grid_timing: KnotTiming
    """For a master that samples its path once a cycle, and sends with jitter."""
    arrival_timing: KnotTiming
    """For a master that samples its path at the time of sending."""
    velocity_mm_s: float = 0.0
    """The mean slope of the path into the last knot."""
    sustained_mm_s: float = 0.0
    """The part of that slope which continues a motion. It is 0 for an isolated step."""
    repeat_count: int = 0
    """The number of set-points since the last change."""
    gap_ns: int = 0
    """The time between the last two knots."""
    gap_cycles: int = 1
    """The number of cycles between the last two changes."""
    stride_cycles: int = 1
    """The number of cycles after which the master regularly changes the set-point."""
    irregular_countdown: int = 0

    @classmethod
    def from_position(
        cls, now_ns: int, position_mm: float, cycle_ns: int, tick_ns: int
    ) -> "SetPointInterpolator":
        """Start at the first set-point's arrival. `cycle_ns` applies until it is measured."""
        clock = CycleClock(tick_ns, cycle_ns, now_ns, now_ns, cycle_ns)
        knots = (PathKnot(0, position_mm),)
        return cls(clock, knots, cycle_ns, KnotTiming(0), KnotTiming(0))

    @property
    def set_point_mm(self) -> float:
        return self.knots[-1].position_mm

    def register_arrival(self, now_ns: int) -> None:
        """Call it for every set-point after the first, also for one that is not followed."""
        if self.clock.register_arrival(now_ns):
            self.irregular_countdown, self.gap_cycles, self.stride_cycles = 0, 1, 1
            self.delay_ns = min(self.delay_ns, self.clock.cycle_ns)
        elif self.clock.jittered:
            self.irregular_countdown = _IRREGULAR_HOLD_COUNT
        elif self.irregular_countdown:
            self.irregular_countdown -= 1

    def restart_path(self, position_mm: float) -> None:
        self.knots = (PathKnot(0, position_mm),)
        self.velocity_mm_s = self.sustained_mm_s = 0.0

    def add_set_point(self, position_mm: float, acceleration_mm_s2: float) -> None:
        """Add the set-point that has just arrived. `acceleration_mm_s2` is the axis's limit."""
        clock, last = self.clock, self.knots[-1]
        step_mm = position_mm - last.position_mm
        self.repeat_count = 0 if step_mm else self.repeat_count + 1
        if not step_mm:
            return
        time_ns = self._select_knot_time_ns(step_mm)
        if not last.time_ns or time_ns - last.time_ns > _MAX_GAP_CYCLES * clock.cycle_ns:
            start_ns = time_ns - self._estimate_first_gap_ns(step_mm, acceleration_mm_s2)
            self._insert_dwell(start_ns)
        self._shift_late_knots(time_ns)
        previous_mm_s, previous_gap_ns = self.velocity_mm_s, self.gap_ns
        self.gap_ns = gap_ns = time_ns - self.knots[-1].time_ns
        self.velocity_mm_s = velocity_mm_s = 1e9 * step_mm / gap_ns
        curvature_mm_s2 = 2e9 * (velocity_mm_s - previous_mm_s) / (gap_ns + previous_gap_ns)
        monotonic_mm_s2 = 2e9 * abs(velocity_mm_s) / gap_ns
        curvature_mm_s2 = _clamp(curvature_mm_s2, min(monotonic_mm_s2, acceleration_mm_s2))
        knot = PathKnot(time_ns, position_mm, curvature_mm_s2)
        self.knots = (*self.knots[1 - _MAX_KNOT_COUNT :], knot)
        self.sustained_mm_s = 0.0
        if previous_mm_s * step_mm > 0:
            max_mm_s = abs(previous_mm_s) + acceleration_mm_s2 * gap_ns * 1e-9
            self.sustained_mm_s = _clamp(velocity_mm_s, max_mm_s)
            self._register_gap()

    def get_max_step_cycles(self, now_ns: int) -> float:
        """Return the number of cycles that the next step may span, because they had no change."""
        gap_cycles = (now_ns - self.knots[-1].time_ns) / self.clock.cycle_ns
        return gap_cycles + 1 if gap_cycles <= _MAX_GAP_CYCLES else 0.0

    def ends_in_motion(self, deceleration_mm_s2: float) -> bool:
        """Return whether the path is too fast at the last set-point to be at rest a cycle later.

        It may decelerate as it did before that set-point, or at `deceleration_mm_s2`.
        """
        own_mm_s2 = -self.knots[-1].acceleration_mm_s2 * math.copysign(1, self.sustained_mm_s)
        gap_s = self.gap_ns * 1e-9
        reachable_mm_s = max(deceleration_mm_s2, _END_DECELERATION_FACTOR * own_mm_s2) * gap_s
        is_significant = abs(self.sustained_mm_s) * gap_s > _SIGNIFICANT_MM
        return (
            not self.repeat_count and is_significant and abs(self.sustained_mm_s) > reachable_mm_s
        )

    def advance_path(self, time_ns: int, acceleration_mm_s2: float) -> PathReference:
        """Return the delayed path at `time_ns`. Call it once per tick."""
        position_mm, velocity_mm_s = self._sample_path(time_ns - self.delay_ns)
        if change_ns := self._compute_delay_change_ns(velocity_mm_s, acceleration_mm_s2):
            self.delay_ns += change_ns
            position_mm, velocity_mm_s = self._sample_path(time_ns - self.delay_ns)
            velocity_mm_s *= min(max(1 - change_ns / self.clock.tick_ns, 0), 1 + _DELAY_SLEW_RATE)
        while len(self.knots) > 1 and self.knots[1].time_ns < time_ns - self.delay_ns:
            self.knots = self.knots[1:]
        min_mm = max_mm = position_mm
        for knot in self.knots[1:]:
            min_mm, max_mm = min(min_mm, knot.position_mm), max(max_mm, knot.position_mm)
        end_mm_s = self.sustained_mm_s
        if end_mm_s * self.knots[-1].acceleration_mm_s2 > 0:
            end_mm_s += self.knots[-1].acceleration_mm_s2 * self.gap_ns * 0.5e-9
        return PathReference(position_mm, velocity_mm_s, min_mm, max_mm, end_mm_s)

    def _select_knot_time_ns(self, step_mm: float) -> int:
        """Use the timing that gives the smoother path."""
        clock, grid, arrival = self.clock, self.grid_timing, self.arrival_timing
        grid.register_step(clock.grid_ns, step_mm, clock.cycle_ns // 2)
        arrival.register_step(clock.arrival_ns, step_mm, clock.tick_ns)
        is_smoother = arrival.roughness_mm_s < _ROUGHNESS_RATIO * grid.roughness_mm_s
        return arrival.time_ns if is_smoother else grid.time_ns

    def _estimate_first_gap_ns(self, step_mm: float, acceleration_mm_s2: float) -> int:
        """In an irregular stream, too large a first step means that the one before is missing."""
        cycle_ns, gap_cycles = self.clock.cycle_ns, self.stride_cycles
        min_duration_ns = 1e9 * math.sqrt(2 * abs(step_mm) / acceleration_mm_s2)
        if self.irregular_countdown and min_duration_ns > cycle_ns:
            gap_cycles = max(gap_cycles, 2)
        return gap_cycles * cycle_ns

    def _insert_dwell(self, end_ns: int) -> None:
        """Keep the path at the last set-point until `end_ns`."""
        last = self.knots[-1]
        if end_ns > last.time_ns or len(self.knots) == 1:
            earlier_knots = self.knots if len(self.knots) > 1 else ()
            self.knots = (*earlier_knots, PathKnot(end_ns, last.position_mm))
        self.velocity_mm_s, self.gap_ns = 0.0, 0

    def _shift_late_knots(self, time_ns: int) -> None:
        """A knot that occupies the cycle of the next one, at `time_ns`, was late: move it back."""
        knots, cycle_ns = list(self.knots), self.clock.cycle_ns
        for index in reversed(range(len(knots))):
            if time_ns - knots[index].time_ns > cycle_ns // 4:
                break
            time_ns -= cycle_ns
            knots[index] = PathKnot(time_ns, knots[index].position_mm)
        self.knots = tuple(knots)

    def _register_gap(self) -> None:
        clock = self.clock
        gap_cycles = max(round(self.gap_ns / clock.cycle_ns), 1)
        if abs(self.sustained_mm_s) * clock.cycle_ns * 1e-9 < _SIGNIFICANT_MM:
            return
        if gap_cycles == self.gap_cycles:
            self.stride_cycles = gap_cycles
        self.gap_cycles = gap_cycles
        if gap_cycles > 1:
            self.irregular_countdown = _IRREGULAR_HOLD_COUNT

    def _sample_path(self, time_ns: int) -> tuple[float, float]:
        """At a knot, the velocity is the slope that leads to it."""
        start = self.knots[0]
        if time_ns <= start.time_ns:
            return start.position_mm, 0.0
        for end in self.knots[1:]:
            if time_ns <= end.time_ns:
                gap_s = (end.time_ns - start.time_ns) * 1e-9
                remaining_s = (end.time_ns - time_ns) * 1e-9
                mean_mm_s = (end.position_mm - start.position_mm) / gap_s
                end_mm_s = mean_mm_s + end.acceleration_mm_s2 * gap_s / 2
                velocity_mm_s = end_mm_s - end.acceleration_mm_s2 * remaining_s
                return end.position_mm - (velocity_mm_s + end_mm_s) / 2 * remaining_s, velocity_mm_s
            start = end
        return start.position_mm, 0.0

    def _compute_delay_change_ns(self, velocity_mm_s: float, acceleration_mm_s2: float) -> int:
        """Return this tick's step towards the delay that the stream requires."""
        clock = self.clock
        delay_ns = math.ceil(clock.cycle_ns / clock.tick_ns - _TICK_TOLERANCE) * clock.tick_ns
        if self.irregular_countdown:
            delay_ns = round(max(_IRREGULAR_DELAY_CYCLES, self.stride_cycles) * clock.cycle_ns)
        change_ns = delay_ns - self.delay_ns
        if not change_ns:
            return 0
        speed_mm_s = abs(velocity_mm_s)
        if len(self.knots) == 1 and change_ns > 0:
            return change_ns
        if change_ns > 0 and speed_mm_s <= acceleration_mm_s2 * clock.cycle_ns * 1e-9:
            # Pause the path, which is better done at low speed than later.
            return min(change_ns, clock.tick_ns)
        if max(speed_mm_s, abs(self.velocity_mm_s)) * abs(change_ns) * 1e-9 < _SIGNIFICANT_MM:
            return change_ns
        return round(_clamp(change_ns, _DELAY_SLEW_RATE * clock.tick_ns))


def _clamp(value: float, magnitude: float) -> float:
    return max(-magnitude, min(magnitude, value))
