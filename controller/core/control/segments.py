"""The segments of which a trajectory consists, and their evaluation.

ruckig's objects cannot be copied, so a segment holds only its request and its start. Solving that
again after a restore gives the identical trajectory.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import ruckig

from controller.core.signals import Demand

# Rounding can make ruckig fail on the boundary between two profile shapes, where round numbers
# often lie. A retry with slightly more jerk moves the request off that boundary.
_JERK_SCALE_FACTORS = (1.0, 1.0001, 1.003, 1.03)
# It also fails if the jerk is some 10⁹ times the acceleration. From rest, less jerk is harmless.
_JERK_SCALE_FACTORS_FROM_REST = (*_JERK_SCALE_FACTORS, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_SUCCESS_RESULTS = (ruckig.Result.Working, ruckig.Result.Finished)
# ruckig needs a velocity range that includes zero in its interior.
_MAX_REVERSE_MM_S = 1e-6
_TIME_TOLERANCE_S = 1e-9

# The values of `TrajectorySegment.segment_type`. Recordings store these strings.
HOLD_SEGMENT = "hold"
MOVE_SEGMENT = "move"
STOP_SEGMENT = "brake"
PATH_SEGMENT = "line"
SINE_SEGMENT = "swing"


@dataclass(frozen=True)
class TrajectorySegment:
    segment_type: str = HOLD_SEGMENT
    start_ns: int = 0
    start: Demand = Demand(0.0)
    end_mm: float = 0.0
    duration_s: float = 0.0
    shape_parameters: tuple[float, ...] = ()
    """By segment type.

    Move and stop: speed, acceleration, deceleration and jerk. A stop ignores the speed.
    Sine: the span in mm and the angular frequency in rad/s.
    Path: the time in s for which the start's acceleration applies. Uniform braking follows, which
    the next tick's segment normally replaces.
    """
    lead_in: "TrajectorySegment | None" = None
    """The segment that applies before `start_ns`, such as the stop of a reversal."""

    @property
    def deceleration_mm_s2(self) -> float:
        """Defined for a move and a stop."""
        return self.shape_parameters[2]

    @property
    def jerk_mm_s3(self) -> float:
        """Defined for a move and a stop."""
        return self.shape_parameters[3]


class SegmentSolver:
    """Solves moves and stops with ruckig, and retains the latest solution."""

    def __init__(self) -> None:
        self._solver = ruckig.Ruckig(1)
        self._trajectory = ruckig.Trajectory(1)
        self._solved_segment: TrajectorySegment | None = None

    def create_segment(
        self, start_ns: int, start: Demand, target_mm: float | None, shape: tuple[float, ...]
    ) -> TrajectorySegment:
        """Return a move to `target_mm`, or a stop if that is None."""
        self._solve_request(start, target_mm, shape)
        duration_s = self._trajectory.duration
        if target_mm is None:
            segment_type, end_mm = STOP_SEGMENT, self._trajectory.at_time(duration_s)[0][0]
        else:
            segment_type, end_mm = MOVE_SEGMENT, target_mm
        return TrajectorySegment(segment_type, start_ns, start, end_mm, duration_s, shape)

    def sample_segment(self, segment: TrajectorySegment, time_ns: int) -> Demand:
        elapsed_s = max(time_ns - segment.start_ns, 0) * 1e-9
        if elapsed_s >= segment.duration_s:
            return Demand(segment.end_mm)
        if segment.segment_type == PATH_SEGMENT:
            return _sample_path_step(segment, elapsed_s)
        if segment.segment_type == SINE_SEGMENT:
            return _sample_sine(segment, elapsed_s)
        if self._solved_segment is not segment:
            target_mm = segment.end_mm if segment.segment_type == MOVE_SEGMENT else None
            self._solve_request(segment.start, target_mm, segment.shape_parameters)
            self._solved_segment = segment
        position, velocity, acceleration = self._trajectory.at_time(elapsed_s)
        return Demand(position[0], velocity[0], acceleration[0])

    def _solve_request(
        self, start: Demand, target_mm: float | None, shape: tuple[float, ...]
    ) -> None:
        speed_mm_s, acceleration_mm_s2, deceleration_mm_s2, jerk_mm_s3 = shape
        request = ruckig.InputParameter(1)
        request.current_position = [start.position_mm]
        request.current_velocity = [start.velocity_mm_s]
        request.current_acceleration = [start.acceleration_mm_s2]
        request.max_velocity = [speed_mm_s]
        is_positive = target_mm is None or target_mm >= start.position_mm
        if target_mm is None:
            request.control_interface = ruckig.ControlInterface.Velocity
        else:
            request.target_position = [target_mm]
            # When ruckig slows down to a lower speed limit, it undershoots, even through zero.
            if is_positive and start.velocity_mm_s > 0:
                request.min_velocity = [-_MAX_REVERSE_MM_S]
            elif not is_positive and start.velocity_mm_s < 0:
                request.min_velocity, request.max_velocity = [-speed_mm_s], [_MAX_REVERSE_MM_S]
        request.max_acceleration = [acceleration_mm_s2 if is_positive else deceleration_mm_s2]
        request.min_acceleration = [-deceleration_mm_s2 if is_positive else -acceleration_mm_s2]
        self._solved_segment = None
        scales = _JERK_SCALE_FACTORS if start.velocity_mm_s else _JERK_SCALE_FACTORS_FROM_REST
        for jerk_scale in scales:
            request.max_jerk = [jerk_scale * jerk_mm_s3]
            with suppress(ruckig.RuckigError):
                if self._solver.calculate(request, self._trajectory) in _SUCCESS_RESULTS:
                    return
        raise ArithmeticError(f"ruckig found no trajectory from {start} to {target_mm}, {shape}")


def extrapolate_demand(start: Demand, elapsed_s: float) -> Demand:
    velocity_mm_s = start.velocity_mm_s + start.acceleration_mm_s2 * elapsed_s
    position_mm = start.position_mm + (start.velocity_mm_s + velocity_mm_s) / 2 * elapsed_s
    return Demand(position_mm, velocity_mm_s, start.acceleration_mm_s2)


def _sample_path_step(segment: TrajectorySegment, elapsed_s: float) -> Demand:
    step_s = segment.shape_parameters[0]
    if elapsed_s <= step_s + _TIME_TOLERANCE_S:
        return extrapolate_demand(segment.start, elapsed_s)
    braking_mm = segment.end_mm - extrapolate_demand(segment.start, step_s).position_mm
    acceleration_mm_s2 = -2 * braking_mm / (segment.duration_s - step_s) ** 2
    end = Demand(segment.end_mm, 0.0, acceleration_mm_s2)
    return extrapolate_demand(end, elapsed_s - segment.duration_s)


def _sample_sine(segment: TrajectorySegment, elapsed_s: float) -> Demand:
    amplitude_mm, omega = segment.shape_parameters[0] / 2, segment.shape_parameters[1]
    cos, sin = math.cos(omega * elapsed_s), math.sin(omega * elapsed_s)
    return Demand(
        segment.start.position_mm + amplitude_mm * (1 - cos),
        amplitude_mm * omega * sin,
        amplitude_mm * omega**2 * cos,
    )
