"""Calibration's closed-loop moves: sweeps, and sine bursts that measure the motor's stray field."""

import math
from collections.abc import Callable

import numpy as np
from scipy.signal.windows import tukey

from controller.commissioning.calibration.coordinate_frame import POSITION_TOLERANCE_MM, Interval
from controller.commissioning.calibration.mechanics import MechanicsEstimate
from controller.commissioning.calibration.trace import CalibrationTrace, record_trace
from controller.commissioning.commissioning_session import configure_motion
from controller.core.commands import ApplyTestForce
from controller.errors import HallservoError
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession

VALIDATION_SPEED_FACTOR = 1.5
"""The validation sweep is faster, so that it exposes speed-dependent errors."""
_BURST_STROKE_FRACTIONS = (0.04, 0.16, 0.33, 0.5, 0.67, 0.84, 0.96)
_BURST_TRAVEL_MM = 0.1
_PASS_S = 3.0
_MIN_SPEED_MM_S = 0.2
_MAX_SPEED_MM_S = 10.0
_FOLLOWING_ERROR_MM = 2.0
_OVERSHOOT_FRACTION = 0.25
_UNCOMPENSATED_FRACTION = 0.5
"""The worst-case fraction of friction that feed-forward leaves to the integral term."""
_POSITION_WINDOW_MM = 0.02
_SETTLE_TIMEOUT_S = 3.0
_BURST_TICKS = 300
_TICKS_PER_CYCLE = 14
_MAINS_BAND_HZ = (42.0, 68.0)
_NOISE_SCAN_COUNT = 800


def record_standstill(session: AxisSession) -> CalibrationTrace:
    scans_per_tick = len(session.connection.latest_record.inputs.scans)
    duration_s = _NOISE_SCAN_COUNT / session.settings.loop.rate_hz / scans_per_tick
    with record_trace(session) as trace:
        AxisClient(session).run_for(duration_s)
    return trace


class SweepRunner:
    def __init__(
        self,
        session: AxisSession,
        mechanics: MechanicsEstimate,
        ends_mm: Interval,
        clearance_mm: float = 0.0,
    ) -> None:
        """`clearance_mm` is the free travel beyond each of `ends_mm`. Overshoot may use part."""
        self._session, self._client = session, AxisClient(session)
        self._mechanics, self._ends_mm = mechanics, ends_mm
        self._stroke_mm = ends_mm[1] - ends_mm[0]
        gains = mechanics.compute_gains(1 / session.settings.loop.rate_hz)
        following_error_mm = min(_FOLLOWING_ERROR_MM, self._stroke_mm / 3)
        overshoot_mm = _OVERSHOOT_FRACTION * clearance_mm
        travel_mm = (ends_mm[0] - overshoot_mm, ends_mm[1] + overshoot_mm)
        configure_motion(session, gains, travel_mm, following_error_mm)
        # At a reversal, the stage sticks until the integral term overcomes friction. Meanwhile the
        # following error grows, which limits the speed.
        uncompensated_n = max(_UNCOMPENSATED_FRACTION * mechanics.friction_n, 1e-9)
        stiction_limit_mm_s = (
            (following_error_mm / 3) ** 2 * gains.ki_n_per_mm_s / (4 * uncompensated_n)
        )
        speed_mm_s = min(self._stroke_mm / _PASS_S, _MAX_SPEED_MM_S, stiction_limit_mm_s)
        speed_mm_s = max(speed_mm_s, _MIN_SPEED_MM_S)
        self.speed_mm_s = min(speed_mm_s, session.settings.limits.speed_mm_s / 2)
        self._fast_mm_s = VALIDATION_SPEED_FACTOR * self.speed_mm_s

    def move_to_fraction(self, fraction: float, speed_mm_s: float | None = None) -> None:
        """Move to `fraction` of the stroke, from 0 to 1, and wait for the stage to settle."""
        target_mm = self._ends_mm[0] + fraction * self._stroke_mm
        self._client.move_to(target_mm, speed_mm_s or self._fast_mm_s)
        self._client.wait_until(
            lambda status: abs(status.position_mm - target_mm) < _POSITION_WINDOW_MM,
            _SETTLE_TIMEOUT_S,
        )
        # Stiction may hold the stage just outside the window, which the sweep tolerates.
        error_mm = abs(self._session.connection.status.position_mm - target_mm)
        if error_mm > POSITION_TOLERANCE_MM:
            raise HallservoError(
                f"The stage did not settle at {target_mm:.2f} mm: after {_SETTLE_TIMEOUT_S:g} s it "
                f"is {error_mm:.2f} mm away. Check for an obstruction, and that limits.force_n "
                "exceeds the friction."
            )

    def record_round_trip(
        self, report_progress: Callable[[float], None], *, fast: bool
    ) -> CalibrationTrace:
        self.move_to_fraction(0.0)
        connection, returning = self._session.connection, False
        speed_mm_s = self._fast_mm_s if fast else self.speed_mm_s

        def update_progress() -> None:
            fraction = (connection.status.position_mm - self._ends_mm[0]) / self._stroke_mm
            report_progress(1 - fraction / 2 if returning else fraction / 2)

        connection.periodic_callbacks.append(update_progress)
        with record_trace(self._session) as trace:
            self.move_to_fraction(1.0, speed_mm_s)
            returning = True
            self.move_to_fraction(0.0, speed_mm_s)
        connection.periodic_callbacks.remove(update_progress)
        return trace

    def record_sine_bursts(
        self, report_progress: Callable[[float], None]
    ) -> list[CalibrationTrace]:
        """Record bursts along the stroke, at a frequency where large forces give little travel."""
        settings, mechanics = self._session.settings, self._mechanics
        limits, rate_hz = settings.limits, settings.loop.rate_hz
        frequency_hz = rate_hz / _TICKS_PER_CYCLE
        if _MAINS_BAND_HZ[0] < frequency_hz < _MAINS_BAND_HZ[1]:
            frequency_hz = _MAINS_BAND_HZ[0]
        omega = 2 * math.pi * frequency_hz
        speed_mm_s = min(0.4 * limits.speed_mm_s, omega * _BURST_TRAVEL_MM / 2)
        force_n = 1e-3 * mechanics.mass_kg * omega * speed_mm_s + 0.7 * mechanics.friction_n
        wave = np.sin(omega * np.arange(_BURST_TICKS) / rate_hz) * tukey(_BURST_TICKS, 0.3)
        forces_n = tuple((min(force_n, 0.7 * limits.force_n) * wave).tolist())
        traces = []
        for fraction in _BURST_STROKE_FRACTIONS:
            self.move_to_fraction(fraction)
            with record_trace(self._session) as trace:
                self._client.execute_motion(ApplyTestForce(forces_n, closed_loop=True))
            traces.append(trace)
            report_progress(fraction)
        return traces

    def park_stage(self) -> None:
        self.move_to_fraction(0.5)
        self._client.disable_axis()
