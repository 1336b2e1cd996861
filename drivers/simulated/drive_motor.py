"""The simulated drive's ramps, velocity loop and braking, which convert targets to force."""

import math

from drivers.canopen_stack import cia402, communication
from drivers.canopen_stack.object_dictionary import ObjectDictionary
from drivers.cia402_drive.modes import DRIVE_MODES, DriveMode
from drivers.cia402_drive.objects import MAX_CURRENT
from drivers.cia402_drive.vendor_quirks import get_vendor_quirks
from drivers.simulated.clock import SimulatedClock
from drivers.simulated.drive_settings import SimulatedDriveSettings
from drivers.simulated.physics import MotorLoad

SERVO_PERIOD_NS = 500_000
_STANDSTILL_MM_S = 0.5
# The velocity loop's bandwidth divided by its integrator's corner frequency.
_INTEGRAL_RATIO = 4
_FORCE_LIMIT_KEYS = (cia402.MAX_TORQUE, MAX_CURRENT)
_MODES_BY_NUMBER = {mode.number: mode for mode in DRIVE_MODES}


class SimulatedMotor:
    def __init__(
        self,
        settings: SimulatedDriveSettings,
        dictionary: ObjectDictionary,
        period_ns: int,
        stage: MotorLoad,
        clock: SimulatedClock,
    ) -> None:
        self.settings = settings
        self._dictionary = dictionary
        self._quirks = get_vendor_quirks(dictionary[communication.VENDOR_ID])
        self._limit_keys = [key for key in _FORCE_LIMIT_KEYS if key in dictionary.entries]
        self._period_ns = period_ns
        self._stage = stage
        self._clock = clock
        self._disable_count = 0
        self._ramped_target = self._integral_n = 0.0
        self._demand_mm_s: float | None = None

    def disable_output(self) -> None:
        """Set the force to zero, and cancel every target that is still scheduled."""
        self._disable_count += 1
        self._ramped_target = self._integral_n = 0.0
        self._demand_mm_s = None
        self._stage.set_force(0.0)

    def latch_target(self) -> None:
        settings, mode, disable_count = self.settings, self._get_active_mode(), self._disable_count
        self._ramped_target = self._ramp_target(mode) if mode else 0.0
        target = -self._ramped_target if settings.reversed else self._ramped_target

        def apply_target() -> None:
            if disable_count != self._disable_count:
                return
            if mode and mode.is_velocity_mode:
                self._demand_mm_s = 1e-3 * target * settings.velocity_um_s_per_unit
            else:
                self._demand_mm_s = None
                self._apply_force(target * settings.rated_force_n / 1000)

        tick = self._clock.time_ns // self._period_ns
        self._clock.schedule_at((tick + settings.delay_ticks) * self._period_ns, apply_target)

    def run_velocity_loop(self) -> None:
        """Run one step of the drive's PI velocity loop, with the true velocity as feedback."""
        if self._demand_mm_s is None:
            return
        omega = 2 * math.pi * self.settings.velocity_loop_hz
        error_m_s = 1e-3 * (self._demand_mm_s - self._stage.velocity_mm_s)
        proportional_n = self._stage.mass_kg * omega * error_m_s
        force_n = proportional_n + self._integral_n
        if abs(force_n) < self._get_force_limit_n() or force_n * error_m_s < 0:
            self._integral_n += proportional_n * omega / _INTEGRAL_RATIO * SERVO_PERIOD_NS * 1e-9
        self._apply_force(force_n)

    def apply_braking(self) -> bool:
        """Decelerate on the drive's encoder, at 0x6085 if it exists. Return True at standstill."""
        velocity_mm_s = self._stage.velocity_mm_s
        if abs(velocity_mm_s) < _STANDSTILL_MM_S:
            self._stage.set_force(0.0)
            return True
        deceleration_mm_s2 = abs(velocity_mm_s) * 0.5e9 / SERVO_PERIOD_NS
        if cia402.QUICK_STOP_DECELERATION in self._dictionary.entries:
            units = self._dictionary[cia402.QUICK_STOP_DECELERATION]
            counts_s2 = units * self._quirks.counts_per_acceleration_unit
            ramp_mm_s2 = counts_s2 * abs(self.settings.encoder_um_per_count) * 1e-3
            deceleration_mm_s2 = min(ramp_mm_s2, deceleration_mm_s2)
        force_n = self._stage.mass_kg * deceleration_mm_s2 * 1e-3
        self._apply_force(-math.copysign(force_n, velocity_mm_s))
        return False

    def _get_active_mode(self) -> DriveMode | None:
        dictionary = self._dictionary
        mode = _MODES_BY_NUMBER.get(dictionary[cia402.MODE])
        if mode is None or mode.enable_bits & ~dictionary[cia402.CONTROLWORD]:
            return None
        required_writes = self._quirks.required_writes.items()
        return mode if all(dictionary[key] == value for key, value in required_writes) else None

    def _ramp_target(self, mode: DriveMode) -> float:
        """Return the target, rate-limited by the mode's ramp over one tick."""
        target = float(self._dictionary[mode.target_key])
        rates = [self._dictionary[key] for key in mode.ramp_keys if key in self._dictionary.entries]
        if not rates or (not mode.is_velocity_mode and rates[0] == self._quirks.unlimited_slope):
            return target
        scale = self._quirks.velocity_units_per_ramp_unit if mode.is_velocity_mode else 1
        step = float(min(rates)) * scale * self._period_ns * 1e-9
        return max(self._ramped_target - step, min(self._ramped_target + step, target))

    def _get_force_limit_n(self) -> float:
        permille = min([1000, *[self._dictionary[key] for key in self._limit_keys]])
        return float(self.settings.rated_force_n * permille / 1000)

    def _apply_force(self, force_n: float) -> None:
        limit_n = self._get_force_limit_n()
        self._stage.set_force(max(-limit_n, min(limit_n, force_n)))
