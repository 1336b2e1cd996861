"""Cyclic synchronous position mode (mode 8)."""

from collections.abc import Collection
from dataclasses import dataclass

from controller.core.cia402.modes.base import ModeContext, ModeHandler
from controller.core.control.cycle_clock import MAX_CYCLE_NS
from controller.core.control.set_point_interpolator import SetPointInterpolator
from controller.core.faults import Fault
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.object_dictionary import ObjectAccessError, check_range

# The maximum step between set-points, in cycles at full speed, because a master may skip cycles.
_MAX_STEP_CYCLES = 3
_TIMEOUT_CYCLES = 4
# A master that sends on change may still repeat its first set-point a few times.
_MIN_REPEAT_COUNT = 4
# A lag is a fault after it has not decreased for this many cycles, and for at least this long.
_LAG_TIMEOUT_CYCLES = 4
_MIN_LAG_TIMEOUT_NS = 40_000_000
# A master starts from the actual position, which is noisy, and may be past a limit.
_START_TOLERANCE_MM = 0.02
_ROUNDING_MM = 0.0005


@dataclass
class CyclicPositionState:
    received_ns: int | None = None
    by_pdo: bool = False
    start_mm: float | None = None
    halted: bool = False
    interpolator: SetPointInterpolator | None = None
    """None until the first set-point."""
    lag_duration_ns: int = 0
    sends_unchanged: bool = False
    """The master has shown that it sends set-points at rest too, and not only on change."""


class CyclicPositionMode(ModeHandler):
    """Checks the set-points, follows their interpolated path, and monitors the stream."""

    state: CyclicPositionState

    def __init__(self, context: ModeContext, period_ns: int, timeout_s: float) -> None:
        super().__init__(context)
        self._period_ns = period_ns
        self._timeout_ns = round(1e9 * timeout_s)

    def reset_state(self) -> None:
        self.state = CyclicPositionState()
        self._context.clear_path_lag()

    def check_target(self, target_um: int) -> None:
        context, state = self._context, self.state
        if state.start_mm is None:
            return
        target_mm = context.convert_to_mm(target_um)
        if not context.is_within_travel(target_mm):
            starts_inside = context.effective_limits.is_within_travel(
                state.start_mm, -_START_TOLERANCE_MM
            )
            tolerance_mm = _ROUNDING_MM if starts_inside else _START_TOLERANCE_MM
            min_mm, max_mm = context.travel_mm
            demand_mm = context.demand.position_mm
            check_range(
                target_mm,
                min(min_mm, demand_mm - tolerance_mm),
                max(max_mm, demand_mm + tolerance_mm),
            )
        last_mm, step_cycles = context.trajectory_end_mm, float(_MAX_STEP_CYCLES)
        if state.interpolator and not state.halted:
            last_mm = state.interpolator.set_point_mm
            step_cycles = max(step_cycles, state.interpolator.get_max_step_cycles(context.now_ns))
        full_speed_step_mm = step_cycles * self._get_cycle_ns() * 1e-9 * context.limits.speed_mm_s
        max_step_mm = _START_TOLERANCE_MM + full_speed_step_mm
        check_range(target_mm, last_mm - max_step_mm, last_mm + max_step_mm)

    def handle_write(self, keys: Collection[int], rising_bits: int, by_pdo: bool) -> None:
        if p402.TARGET_POSITION not in keys:
            return
        state, context = self.state, self._context
        state.received_ns, state.by_pdo = context.now_ns, by_pdo
        if not context.servo_running or state.start_mm is None:
            return
        if state.interpolator:
            state.interpolator.register_arrival(context.now_ns)
        else:
            state.interpolator = SetPointInterpolator.from_position(
                context.now_ns, context.trajectory_end_mm, self._get_cycle_ns(), self._period_ns
            )
        if not state.halted:
            self._add_set_point(state.interpolator)
            if state.interpolator.repeat_count >= _MIN_REPEAT_COUNT:
                state.sends_unchanged = True

    def run_cycle(self) -> None:
        state, context = self.state, self._context
        if state.start_mm is None:
            state.start_mm = context.trajectory_end_mm
        if context.halted and not state.halted:
            context.halt_motion()
            context.clear_path_lag()
        elif state.halted and not context.halted and state.interpolator:
            self._resume_path(state.interpolator)
        state.halted = context.halted
        if state.halted:
            return
        if state.interpolator:
            self._follow_path(state.interpolator)
        self._check_timeout()

    def get_status_bits(self) -> int:
        context, interpolator = self._context, self.state.interpolator
        rejected = context.target_rejected
        reached = context.settled and context.at_rest and not rejected
        if reached and interpolator and not context.halted:
            remaining_mm = abs(interpolator.set_point_mm - context.trajectory_end_mm)
            within_travel = context.is_within_travel(interpolator.set_point_mm)
            reached = remaining_mm <= (_ROUNDING_MM if within_travel else _START_TOLERANCE_MM)
        return (
            p402.TARGET_REACHED * reached
            | p402.INTERNAL_LIMIT * rejected
            | p402.MODE_BIT_12 * (not rejected and not context.halted)
            | context.get_following_error_bit()
        )

    def _add_set_point(self, interpolator: SetPointInterpolator) -> None:
        context = self._context
        target_mm = context.convert_to_mm(context.dictionary[p402.TARGET_POSITION])
        interpolator.add_set_point(target_mm, context.effective_limits.acceleration_mm_s2)

    def _resume_path(self, interpolator: SetPointInterpolator) -> None:
        """Continue to the last set-point, which a master that sends on change does not repeat."""
        context = self._context
        interpolator.restart_path(context.trajectory_end_mm)
        try:
            self.check_target(context.dictionary[p402.TARGET_POSITION])
        except ObjectAccessError:
            context.set_target_rejected(True)
        if not context.target_rejected:
            self._add_set_point(interpolator)

    def _follow_path(self, interpolator: SetPointInterpolator) -> None:
        state, context = self.state, self._context
        acceleration_mm_s2 = context.effective_limits.acceleration_mm_s2
        reference = interpolator.advance_path(context.now_ns + self._period_ns, acceleration_mm_s2)
        previous_lag_mm = abs(context.path_lag_mm)
        context.follow_path(reference, self._period_ns)
        lag_mm = abs(context.path_lag_mm)
        # A path that starts abruptly at the speed limit leaves this lag, which cannot be made up.
        start_lag_mm = context.demand.velocity_mm_s**2 / (2 * acceleration_mm_s2)
        if lag_mm <= context.limits.following_error_mm + start_lag_mm:
            state.lag_duration_ns = 0
        elif lag_mm >= previous_lag_mm - 1e-9:
            state.lag_duration_ns += self._period_ns
            timeout_cycles = _LAG_TIMEOUT_CYCLES + interpolator.stride_cycles
            timeout_ns = max(timeout_cycles * self._get_cycle_ns(), _MIN_LAG_TIMEOUT_NS)
            if state.lag_duration_ns > timeout_ns:
                detail = f"the demand lags the master's set-points by {lag_mm:.3f} mm"
                context.report_fault(Fault.FOLLOWING_ERROR, detail)

    def _check_timeout(self) -> None:
        state, context = self.state, self._context
        # Set-points sent by SDO are acyclic, so they never time out.
        if not state.by_pdo or state.received_ns is None:
            return
        timeout_ns = max(self._timeout_ns, _TIMEOUT_CYCLES * self._get_cycle_ns())
        if context.now_ns - state.received_ns <= timeout_ns:
            return
        interpolator = state.interpolator
        # A master that sends on change may stop as abruptly as the acceleration limit allows.
        deceleration_mm_s2 = 0.0 if state.sends_unchanged else context.limits.acceleration_mm_s2
        if context.target_rejected:
            context.report_fault(Fault.SET_POINTS_LOST, "the latest set-point was rejected")
        elif interpolator and interpolator.ends_in_motion(deceleration_mm_s2):
            detail = f"they ended at {interpolator.velocity_mm_s:.1f} mm/s"
            context.report_fault(Fault.SET_POINTS_LOST, detail)
        elif not context.is_master_alive(timeout_ns):
            context.report_fault(Fault.SET_POINTS_LOST, "with no SYNC or heartbeat")
        else:
            state.sends_unchanged = False

    def _get_cycle_ns(self) -> int:
        """Return the measured cycle time, or that of 0x60C2 before the first set-point."""
        if self.state.interpolator:
            return self.state.interpolator.clock.cycle_ns
        dictionary = self._context.dictionary
        cycle_ns: int = dictionary[p402.PERIOD_VALUE] * 10 ** (9 + dictionary[p402.PERIOD_EXPONENT])
        return max(min(cycle_ns, MAX_CYCLE_NS), self._period_ns)
