"""Checks writes of targets, velocities, the zero and the software limits against the limits."""

from controller.core.cia402.modes.base import ModeContext
from controller.core.cia402.objects import ZERO_POSITION
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.object_dictionary import AbortCode, ObjectAccessError, check_range


def check_velocity(context: ModeContext, velocity_um_s: int) -> None:
    limit_mm_s = context.limits.speed_mm_s
    reason = f"limits.speed_mm_s is {limit_mm_s:g}"
    check_range(velocity_um_s / 1e3, -limit_mm_s, limit_mm_s, reason)


def check_profile_target(context: ModeContext, target_um: int) -> None:
    """Reject a target only if it is out of range both as an absolute and as a relative one.

    The controlword that says which it is arrives later.
    """
    min_mm, max_mm = context.travel_mm
    absolute_mm = context.convert_to_mm(target_um)
    if abs(target_um) / 1e3 > max_mm - min_mm and not context.is_within_travel(absolute_mm):
        check_range(absolute_mm, min_mm, max_mm, "it lies past a software limit")


def check_zero_or_limit(context: ModeContext, entry_key: int, value_um: int) -> None:
    """The zero is fixed while the axis is enabled, and the limits are fixed during a move.

    During a stop, a limit may be narrowed as far as a full stop can respect it.
    """
    if context.axis_active and (entry_key == ZERO_POSITION or context.travelling):
        raise ObjectAccessError(AbortCode.NOT_IN_THIS_STATE, "the axis is enabled")
    min_mm, max_mm = context.travel_mm
    limit_mm = context.convert_to_mm(value_um)
    crosses_other_limit = {
        p402.MIN_POSITION: limit_mm > max_mm,
        p402.MAX_POSITION: limit_mm < min_mm,
    }
    if crosses_other_limit.get(entry_key):
        raise ObjectAccessError(AbortCode.MAXIMUM_BELOW_MINIMUM)
    if context.axis_active and not context.at_rest:
        lowest_mm, highest_mm = context.compute_stopping_range_mm()
        if entry_key == p402.MIN_POSITION:
            excludes_stop = limit_mm > max(lowest_mm, min_mm)
        else:
            excludes_stop = limit_mm < min(highest_mm, max_mm)
        if excludes_stop:
            raise ObjectAccessError(
                AbortCode.NOT_IN_THIS_STATE, "the stage cannot stop within this limit"
            )
