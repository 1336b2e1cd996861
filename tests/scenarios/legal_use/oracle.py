"""Decides whether the stage's motion was requested. It imports nothing from the product.

Its inputs are the commands that were sent, the statusword on the bus, and the true position.
"""

import math

# Covers the servo's tracking error, and the elastic return of friction after a disable.
TOLERANCE_MM = 0.04
# From a command until its deceleration has built up: frames, ticks, and the jerk-limited ramps.
REACTION_S = 0.02
# The speed that a stage at full acceleration still gains during those ramps.
SPEED_GAIN_MM_S = 6.0
STANDSTILL_MM_S = 1.0
STATUS_DELAY_S = 0.005
IDLE_TIMEOUT_S = 0.3
FAULT, REMOTE, TARGET_REACHED = 0x0008, 0x0200, 0x0400


class ViolationError(AssertionError):
    pass


def is_operation_enabled(statusword):
    return statusword & 0x6F == 0x27


class MotionOracle:
    def __init__(self, position_mm, limits_mm):
        self.time_s = 0.0
        self.position_mm, self.velocity_mm_s = position_mm, 0.0
        self.limits_mm = self._outer_limits_mm = limits_mm
        self._envelope_mm = (position_mm, position_mm)
        """The interval that the accepted commands allow the stage to be in."""
        self._pending_targets_mm = []
        self._halted = False
        self._stop_direction = 0
        """While stopping: the direction of travel, or 0 if it was not certain."""
        self.final_target_mm = None
        """Where the stage must end up, if a profile position request determines that."""
        self.fault_allowed = False
        self._last_command_s = self._last_motion_s = 0.0

    @property
    def motion_requested(self):
        return bool(self._pending_targets_mm) and not self._halted

    @property
    def standstill_s(self):
        return self.time_s - self._last_motion_s

    def set_limits(self, limits_mm, stop_mm_s2):
        """A stage that is outside the new limits, or cannot stop before them, may stay outside."""
        low_mm, high_mm = self._get_stopping_interval(stop_mm_s2)
        self.limits_mm = limits_mm
        self._outer_limits_mm = min(limits_mm[0], low_mm), max(limits_mm[1], high_mm)

    def request_motion(self, target_mm, deceleration_mm_s2, is_final=False):
        self._pending_targets_mm.append(target_mm)
        self.final_target_mm = target_mm if is_final else None
        self._permit_pending_motion(deceleration_mm_s2)

    def request_stop(self, deceleration_mm_s2):
        """The stop also cancels every pending request."""
        self._restrict_to_stop(deceleration_mm_s2)
        self._pending_targets_mm, self.final_target_mm = [], None

    def cancel_requests(self, deceleration_mm_s2):
        """Unlike `request_stop`, this need not shorten a stop that is already in progress."""
        if self.motion_requested:
            self._restrict_to_stop(deceleration_mm_s2)
        self._pending_targets_mm, self.final_target_mm = [], None

    def set_halt(self, halted, deceleration_mm_s2):
        if halted and self.motion_requested:
            self._restrict_to_stop(deceleration_mm_s2)
        resumed = self._halted and not halted
        self._halted = halted
        if resumed:
            self._permit_pending_motion(deceleration_mm_s2)

    def check_tick(self, time_s, position_mm, statusword):
        self.velocity_mm_s = (position_mm - self.position_mm) / (time_s - self.time_s)
        self.time_s, self.position_mm = time_s, position_mm
        if abs(self.velocity_mm_s) > STANDSTILL_MM_S:
            self._last_motion_s = time_s
        self._check_interval(self._outer_limits_mm, "past a limit")
        self._check_interval(self._envelope_mm, "unrequested motion")
        if statusword & FAULT and not self.fault_allowed:
            raise ViolationError("fault without a cause")
        self._check_target(statusword)
        self._narrow_intervals()

    def _get_stopping_interval(self, deceleration_mm_s2):
        gain_mm_s = SPEED_GAIN_MM_S if self.motion_requested else STANDSTILL_MM_S
        distances_mm = []
        for direction in (-1, 1):
            speed_mm_s = max(direction * self.velocity_mm_s + gain_mm_s, 0)
            distances_mm.append(speed_mm_s * REACTION_S + speed_mm_s**2 / (2 * deceleration_mm_s2))
        return self.position_mm - distances_mm[0], self.position_mm + distances_mm[1]

    def _permit_pending_motion(self, deceleration_mm_s2):
        self._last_command_s = self.time_s
        if self.motion_requested:
            stopping_mm = self._get_stopping_interval(deceleration_mm_s2)
            points_mm = [*self._envelope_mm, *stopping_mm, *self._pending_targets_mm]
            self._envelope_mm, self._stop_direction = (min(points_mm), max(points_mm)), 0

    def _restrict_to_stop(self, deceleration_mm_s2):
        self._last_command_s = self.time_s
        low_mm, high_mm = self._get_stopping_interval(deceleration_mm_s2)
        if self.motion_requested:
            if abs(self.velocity_mm_s) > SPEED_GAIN_MM_S:
                self._stop_direction = math.copysign(1, self.velocity_mm_s)
        else:
            # A later stop may shorten an earlier one, but never lengthen it.
            low_mm, high_mm = max(low_mm, self._envelope_mm[0]), min(high_mm, self._envelope_mm[1])
        self._envelope_mm = min(low_mm, high_mm), max(low_mm, high_mm)

    def _check_interval(self, interval_mm, description):
        low_mm, high_mm = interval_mm
        if not low_mm - TOLERANCE_MM <= self.position_mm <= high_mm + TOLERANCE_MM:
            raise ViolationError(
                f"{description}: {self.position_mm:.3f} mm at {self.velocity_mm_s:.1f} mm/s is "
                f"outside {low_mm:.3f} to {high_mm:.3f} mm"
            )

    def _check_target(self, statusword):
        target_mm, command_age_s = self.final_target_mm, self.time_s - self._last_command_s
        if target_mm is None or self._halted or not is_operation_enabled(statusword):
            return
        if abs(self.position_mm - target_mm) <= TOLERANCE_MM:
            return
        location = f"{self.position_mm:.3f} mm, with a target of {target_mm:.3f} mm"
        if statusword & TARGET_REACHED and command_age_s > STATUS_DELAY_S:
            raise ViolationError(f"target reached at {location}")
        if min(command_age_s, self.standstill_s) > IDLE_TIMEOUT_S:
            raise ViolationError(f"request not executed: idle at {location}")

    def _narrow_intervals(self):
        """A stop never reverses, and a stage that has come inside the limits stays inside."""
        position_mm, (low_mm, high_mm) = self.position_mm, self._envelope_mm
        if self._stop_direction > 0:
            self._envelope_mm = max(low_mm, min(position_mm, high_mm)), high_mm
        elif self._stop_direction < 0:
            self._envelope_mm = low_mm, min(high_mm, max(position_mm, low_mm))
        if self.standstill_s > 0.1 and self.time_s - self._last_command_s > 0.1:
            if not self.motion_requested and high_mm > low_mm:
                self._envelope_mm, self._stop_direction = (position_mm, position_mm), 0
            if self.limits_mm[0] <= position_mm <= self.limits_mm[1]:
                self._outer_limits_mm = self.limits_mm
