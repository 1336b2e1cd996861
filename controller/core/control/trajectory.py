"""Generates the position demand, within the effective limits.

Every move and stop is monotonic: a reversal is a stop followed by a move from rest. Their extremes
are therefore the ends of their segments.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from controller.core.control.path_follower import PathReference, compute_path_acceleration
from controller.core.control.segments import (
    MOVE_SEGMENT,
    PATH_SEGMENT,
    SINE_SEGMENT,
    STOP_SEGMENT,
    SegmentSolver,
    TrajectorySegment,
    extrapolate_demand,
)
from controller.core.safety.effective_limits import EffectiveLimits
from controller.core.settings import AxisParameters
from controller.core.signals import Demand

# The rise time of a full stop's deceleration. With limits.jerk_mm_s3, a stop from low speed would
# be no shorter than coasting.
_STOP_ONSET_S = 0.002
# The rise time where even that would pass a software limit.
_MIN_ONSET_S = 1e-6
_POSITION_TOLERANCE_MM = 1e-6
# The demand is set to the end of a path from this distance, which it approaches exponentially.
_PATH_END_TOLERANCE_MM = 1e-4


class MotionProfile(NamedTuple):
    speed_mm_s: float
    acceleration_mm_s2: float
    deceleration_mm_s2: float


class TrajectoryLimitError(Exception):
    """The message is a clause that names the limit which the requested trajectory exceeds."""


class TrajectoryGenerator:
    def __init__(self, parameters: AxisParameters) -> None:
        self.state = TrajectorySegment()
        self.limits = EffectiveLimits(parameters)
        self._control_delay_s = parameters.control.delay_s
        self._solver = SegmentSolver()
        self._lead_in_solver = SegmentSolver()

    def set_parameters(self, parameters: AxisParameters, now_ns: int) -> None:
        """A greater mass lowers the acceleration limit, also for the trajectory in progress."""
        limits, segment = self.limits, self.state
        previous_mm_s2 = limits.acceleration_mm_s2
        limits.set_parameters(parameters)
        self._control_delay_s = parameters.control.delay_s
        if limits.acceleration_mm_s2 >= previous_mm_s2 or self.is_finished(now_ns):
            return
        if segment.segment_type == MOVE_SEGMENT:
            if max(segment.shape_parameters[1:3]) > limits.acceleration_mm_s2:
                profile = MotionProfile(*segment.shape_parameters[:3])
                self.plan_move(now_ns, segment.end_mm, profile)
        elif segment.segment_type == SINE_SEGMENT:
            span_mm, omega = segment.shape_parameters
            if abs(span_mm) / 2 * omega**2 > limits.acceleration_mm_s2:
                self.plan_stop(now_ns)

    @property
    def end_mm(self) -> float:
        """The end position of the current segment."""
        return self.state.end_mm

    @property
    def stopping(self) -> bool:
        return self.state.segment_type == STOP_SEGMENT

    def is_finished(self, now_ns: int) -> bool:
        return (now_ns - self.state.start_ns) * 1e-9 >= self.state.duration_s

    def sample_setpoint(self, time_ns: int) -> Demand:
        segment = self.state
        if segment.lead_in is not None and time_ns < segment.start_ns:
            return self._lead_in_solver.sample_segment(segment.lead_in, time_ns)
        return self._solver.sample_segment(segment, time_ns)

    def hold_position(self, position_mm: float) -> None:
        self.state = TrajectorySegment(end_mm=position_mm)

    def plan_move(self, now_ns: int, target_mm: float, profile: MotionProfile) -> None:
        """Move to `target_mm`, clamped to the travel. A reversal uses the deceleration to stop."""
        limits, start = self.limits, self.sample_setpoint(now_ns)
        target_mm = limits.clamp_target(target_mm, start.position_mm)
        speed_mm_s = min(profile.speed_mm_s, limits.get_max_speed_mm_s(start.position_mm))
        acceleration_mm_s2 = min(profile.acceleration_mm_s2, limits.acceleration_mm_s2)
        deceleration_mm_s2 = min(profile.deceleration_mm_s2, limits.acceleration_mm_s2)
        jerk_mm_s3 = limits.configured.jerk_mm_s3
        shape = (speed_mm_s, acceleration_mm_s2, deceleration_mm_s2, jerk_mm_s3)
        if not start.velocity_mm_s:
            rest = Demand(start.position_mm)
            self.state = self._solver.create_segment(now_ns, rest, target_mm, shape)
            return
        limit_mm = limits.travel_mm[start.velocity_mm_s > 0]
        stop = self._create_bounded_stop(now_ns, start, deceleration_mm_s2, jerk_mm_s3, limit_mm)
        if (target_mm - stop.end_mm) * start.velocity_mm_s > 0:
            direct_shape = (*shape[:2], stop.deceleration_mm_s2, stop.jerk_mm_s3)
            # If ruckig fails, stopping first gives it a simpler problem.
            with suppress(ArithmeticError):
                self.state = self._solver.create_segment(
                    now_ns, stop.start, target_mm, direct_shape
                )
                return
        rest_ns = now_ns + math.ceil(1e9 * stop.duration_s)
        move = self._solver.create_segment(rest_ns, Demand(stop.end_mm), target_mm, shape)
        self.state = replace(move, lead_in=stop)

    def plan_stop(self, now_ns: int, deceleration_mm_s2: float = math.inf) -> None:
        """Decelerate to rest, no further on than the move or the stop in progress would."""
        if self.is_finished(now_ns):
            return
        start, segment = self.sample_setpoint(now_ns), self.state
        if segment.segment_type == PATH_SEGMENT:
            # A path is followed so that only this deceleration ends it near its last set-point.
            deceleration_mm_s2 = max(deceleration_mm_s2, self.limits.acceleration_mm_s2)
        if segment.lead_in is not None and now_ns < segment.start_ns:
            segment = segment.lead_in
        bound_mm = self.limits.travel_mm[start.velocity_mm_s > 0]
        ends_before_limit = (bound_mm - segment.end_mm) * start.velocity_mm_s > 0
        if segment.segment_type == MOVE_SEGMENT and ends_before_limit:
            bound_mm = segment.end_mm
        stop = self._create_stop(now_ns, start, deceleration_mm_s2, bound_mm)
        is_shorter = (segment.end_mm - stop.end_mm) * start.velocity_mm_s > 0
        self.state = stop if is_shorter or segment.segment_type != STOP_SEGMENT else segment

    def plan_stop_from(self, now_ns: int, start: Demand) -> None:
        """Replace the trajectory by a full stop from `start`, which is a measured state."""
        limit_mm = self.limits.travel_mm[start.velocity_mm_s > 0]
        self.state = self._create_stop(now_ns, start, math.inf, limit_mm)

    def steepen_stop(self, now_ns: int, deceleration_mm_s2: float) -> None:
        """Replan a stop in progress that has less than `deceleration_mm_s2`."""
        rate_mm_s2 = min(deceleration_mm_s2, self.limits.stop_mm_s2)
        if self.stopping and self.state.deceleration_mm_s2 < rate_mm_s2:
            self.plan_stop(now_ns, rate_mm_s2)

    def enforce_travel(self, now_ns: int) -> None:
        """Replan a stop whose end a new software limit excludes. Call it in every tick."""
        segment = self.state
        if segment.segment_type == STOP_SEGMENT and not self.is_finished(now_ns):
            limit_mm = self.limits.travel_mm[segment.start.velocity_mm_s > 0]
            if not self._ends_within_bound(segment, limit_mm):
                self.plan_stop(now_ns, segment.deceleration_mm_s2)

    def compute_stopping_range_mm(self, now_ns: int) -> tuple[float, float]:
        """Return the lowest and the highest position of a full stop that begins now."""
        start = self.sample_setpoint(now_ns)
        no_bound_mm = math.copysign(math.inf, start.velocity_mm_s)
        end_mm = self._create_stop(now_ns, start, math.inf, no_bound_mm).end_mm
        return min(start.position_mm, end_mm), max(start.position_mm, end_mm)

    def follow_path(self, now_ns: int, reference: PathReference, period_ns: int) -> float:
        """Plan one step towards `reference`, and return how far the demand lags it, in mm.

        Call it in every tick, with the path at the next tick. The step begins then, so that the
        feed-forward sees its acceleration in time.
        """
        limits, start_ns, period_s = self.limits, now_ns + period_ns, period_ns * 1e-9
        position_mm, velocity_mm_s, _ = start = self.sample_setpoint(start_ns)
        lag_mm = reference.position_mm - position_mm
        target_mm = limits.clamp_target(reference.position_mm, position_mm)
        distance_mm = abs(target_mm - position_mm) + abs(velocity_mm_s) * period_s
        if distance_mm < _PATH_END_TOLERANCE_MM and not reference.velocity_mm_s:
            if self.state.duration_s or self.state.end_mm != target_mm:
                self.hold_position(target_mm)
            return lag_mm
        limit_mm_s2 = limits.acceleration_mm_s2
        rest_mm = position_mm + velocity_mm_s * abs(velocity_mm_s) / (2 * limit_mm_s2)
        if abs(limits.clamp_target(rest_mm, position_mm) - rest_mm) > _POSITION_TOLERANCE_MM:
            # The acceleration limit has fallen, or a steeper stop was in progress.
            self.plan_stop(now_ns, limit_mm_s2)
            return lag_mm
        # The step must last until the time at which the feed-forward samples it.
        step_s = max(period_s, self._control_delay_s - period_s / 2)
        acceleration_mm_s2 = compute_path_acceleration(start, reference, limits, period_s, step_s)
        start = Demand(position_mm, velocity_mm_s, acceleration_mm_s2)
        step_end = extrapolate_demand(start, step_s)
        braking_s = abs(step_end.velocity_mm_s) / limit_mm_s2
        end_mm = step_end.position_mm + step_end.velocity_mm_s * braking_s / 2
        lead_in = replace(self.state, lead_in=None)
        self.state = TrajectorySegment(
            PATH_SEGMENT, start_ns, start, end_mm, step_s + braking_s, (step_s,), lead_in
        )
        return lag_mm

    def plan_sine(self, now_ns: int, span_mm: float, frequency_hz: float, cycle_count: int) -> None:
        """Start from rest. Raise TrajectoryLimitError if the sine exceeds a limit."""
        limits, start, omega = self.limits, self.sample_setpoint(now_ns), 2 * math.pi * frequency_hz
        for position_mm in (start.position_mm + span_mm, start.position_mm):
            if not limits.is_within_travel(position_mm):
                raise TrajectoryLimitError(
                    f"the sine move would reach {position_mm:g} mm, past a software limit"
                )
        peak_speed_mm_s = abs(span_mm) / 2 * omega
        for key, peak, limit in (
            ("speed_mm_s", peak_speed_mm_s, limits.configured.speed_mm_s),
            ("acceleration_mm_s2", peak_speed_mm_s * omega, limits.acceleration_mm_s2),
        ):
            if not peak <= limit:  # Also rejects NaN.
                raise TrajectoryLimitError(
                    f"the sine move's peak of {peak:.1f} exceeds the effective limits.{key} "
                    f"({limit:g}). Reduce span_mm or frequency_hz"
                )
        duration_s = cycle_count / frequency_hz
        self.state = TrajectorySegment(
            SINE_SEGMENT, now_ns, start, start.position_mm, duration_s, (span_mm, omega)
        )

    def _create_stop(
        self, now_ns: int, start: Demand, deceleration_mm_s2: float, bound_mm: float
    ) -> TrajectorySegment:
        limits = self.limits
        rate_mm_s2 = min(deceleration_mm_s2, limits.stop_mm_s2)
        is_full_stop = rate_mm_s2 == limits.stop_mm_s2
        jerk_mm_s3 = self._get_full_stop_jerk() if is_full_stop else limits.configured.jerk_mm_s3
        return self._create_bounded_stop(now_ns, start, rate_mm_s2, jerk_mm_s3, bound_mm)

    def _create_bounded_stop(
        self, now_ns: int, start: Demand, rate_mm_s2: float, jerk_mm_s3: float, bound_mm: float
    ) -> TrajectorySegment:
        """Return a stop at `rate_mm_s2`, or a steeper one if that would pass `bound_mm`."""
        limits = self.limits
        for ramp in (
            (rate_mm_s2, jerk_mm_s3),
            (max(rate_mm_s2, limits.acceleration_mm_s2), jerk_mm_s3),
            (limits.stop_mm_s2, self._get_full_stop_jerk()),
        ):
            stop = self._solve_stop(now_ns, start, *ramp)
            if self._ends_within_bound(stop, bound_mm):
                return stop
        # The bound takes precedence over the onset, and over a force cap that has just fallen.
        margin_mm = (bound_mm - start.position_mm) * math.copysign(1, start.velocity_mm_s)
        if margin_mm <= 0:
            return stop
        required_mm_s2 = 1.001 * start.velocity_mm_s**2 / (2 * margin_mm)
        rate_mm_s2 = min(max(required_mm_s2, limits.stop_mm_s2), limits.configured.stop_mm_s2)
        return self._solve_stop(now_ns, start, rate_mm_s2, rate_mm_s2 / _MIN_ONSET_S)

    def _solve_stop(
        self, now_ns: int, start: Demand, rate_mm_s2: float, jerk_mm_s3: float
    ) -> TrajectorySegment:
        start = self._prevent_overspeed(self._prevent_reversal(start, jerk_mm_s3), jerk_mm_s3)
        shape = (1.0, rate_mm_s2, rate_mm_s2, jerk_mm_s3)
        return self._solver.create_segment(now_ns, start, None, shape)

    def _get_full_stop_jerk(self) -> float:
        return max(self.limits.configured.jerk_mm_s3, self.limits.stop_mm_s2 / _STOP_ONSET_S)

    def _ends_within_bound(self, stop: TrajectorySegment, bound_mm: float) -> bool:
        velocity_mm_s = stop.start.velocity_mm_s
        overrun_mm = (stop.end_mm - bound_mm) * math.copysign(1, velocity_mm_s)
        return not velocity_mm_s or overrun_mm <= _POSITION_TOLERANCE_MM

    def _prevent_reversal(self, start: Demand, jerk_mm_s3: float) -> Demand:
        """Reduce a deceleration that `jerk_mm_s3` cannot remove before the velocity is zero."""
        if start.acceleration_mm_s2 * start.velocity_mm_s > 0:
            return start
        return _clamp_acceleration(start, abs(start.velocity_mm_s), jerk_mm_s3)

    def _prevent_overspeed(self, start: Demand, jerk_mm_s3: float) -> Demand:
        """Reduce an acceleration that `jerk_mm_s3` cannot remove below the speed limit."""
        if start.acceleration_mm_s2 * start.velocity_mm_s <= 0:
            return start
        margin_mm_s = max(self.limits.configured.speed_mm_s - abs(start.velocity_mm_s), 0.0)
        return _clamp_acceleration(start, margin_mm_s, jerk_mm_s3)


def _clamp_acceleration(start: Demand, change_mm_s: float, jerk_mm_s3: float) -> Demand:
    """Clamp so that ramping the acceleration to zero changes the velocity by `change_mm_s`."""
    max_mm_s2 = math.sqrt(2 * jerk_mm_s3 * change_mm_s)
    acceleration_mm_s2 = max(-max_mm_s2, min(max_mm_s2, start.acceleration_mm_s2))
    return Demand(start.position_mm, start.velocity_mm_s, acceleration_mm_s2)
