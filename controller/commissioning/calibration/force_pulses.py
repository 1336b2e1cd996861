"""Identifies the mechanics with small open-loop force pulses, which are safe at either polarity."""

from collections.abc import Callable

import numpy as np

from controller.commissioning.calibration.mechanics import MechanicsEstimate
from controller.commissioning.calibration.pulse_fit import PulseResponse, fit_mechanics
from controller.commissioning.calibration.trace import CalibrationTrace, record_trace
from controller.commissioning.commissioning_session import ZERO_GAINS, configure_motion
from controller.core.commands import ApplyTestForce
from controller.errors import HallservoError
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession
from models.arrays import FloatArray

# This sequence returns a free mass to rest at its start, so no pulse relies on friction to stop.
_PULSE_SIGNS = (1, -1, -1, 1)
_TARGET_DISPLACEMENT_MM = 0.12
_TARGET_COUNTS = 20
_MIN_COUNTS = 10
_INITIAL_FORCE_FRACTION = 0.02
_INITIAL_FORCE_N = 0.05
_MAX_FORCE_FRACTION = 0.9
_MIN_WIDTH_S = 0.008
_MIN_WIDTH_TICKS = 4
_MAX_WIDTH_S = 0.4
_GROWTH_FACTOR = 1.25
_FINE_GROWTH_FACTOR = 1.15
_REST_S = 0.03

PositionGetter = Callable[[CalibrationTrace], tuple[FloatArray, FloatArray]]


def identify_mechanics(
    session: AxisSession, get_positions: PositionGetter, clearance_mm: float, count_mm: float = 0.0
) -> tuple[MechanicsEstimate, CalibrationTrace]:
    """Increase the pulse force, and then its width, until the stage moves.

    `count_mm` is the encoder resolution. Return the estimate and the trace of the last long pulse.
    """
    client = AxisClient(session)
    limits, rate_hz = session.settings.limits, session.settings.loop.rate_hz
    start_mm = session.connection.status.position_mm
    travel_mm = (start_mm - clearance_mm / 2, start_mm + clearance_mm / 2)
    # With the polarity unknown, any feedback could cause a runaway.
    configure_motion(session, ZERO_GAINS, travel_mm, clearance_mm)
    target_mm = min(max(_TARGET_DISPLACEMENT_MM, _TARGET_COUNTS * count_mm), clearance_mm / 4)
    width_s = max(_MIN_WIDTH_S, _MIN_WIDTH_TICKS / rate_hz, 3 * target_mm / limits.speed_mm_s)
    max_width_s = max(_MAX_WIDTH_S, 6 * target_mm / limits.speed_mm_s)
    force_n = min(_INITIAL_FORCE_FRACTION * limits.force_n, _INITIAL_FORCE_N)
    max_force_n = _MAX_FORCE_FRACTION * limits.force_n

    def apply_pulse(force_n: float, width_s: float) -> PulseResponse:
        tick_count = round(width_s * rate_hz)
        forces_n = tuple(force_n * sign for sign in _PULSE_SIGNS for _ in range(tick_count))
        with record_trace(session) as trace:
            client.run_for(width_s)
            client.execute_motion(ApplyTestForce(forces_n, closed_loop=False))
            client.run_for(max(_REST_S, width_s))
        return PulseResponse(trace, tick_count / rate_hz, *get_positions(trace))

    client.enable_axis()
    direction = 1
    while np.ptp((pulse := apply_pulse(direction * force_n, width_s)).positions_mm) < target_mm:
        if force_n < max_force_n:
            force_n = min(force_n * _GROWTH_FACTOR, max_force_n)
        elif (width_s := width_s * _GROWTH_FACTOR) > max_width_s:
            raise HallservoError(
                f"The stage does not move under {max_force_n:.3g} N. Check that it is not blocked "
                "and that the motor is connected and commutated, or raise limits.force_n."
            )
        # Alternating the direction cancels the creep of the previous pulse.
        direction = -direction
    long_pulses = [pulse, apply_pulse(-direction * force_n, width_s)]
    # Friction may dominate the long pulses. Shorter, stronger pulses make the mass observable.
    short_width_s = max(width_s / 4, 2 / rate_hz)
    short_pulses = []
    while force_n < max_force_n:
        force_n, direction = min(force_n * _FINE_GROWTH_FACTOR, max_force_n), -direction
        pulse = apply_pulse(direction * force_n, short_width_s)
        short_pulses.append(pulse)
        if np.ptp(pulse.positions_mm) > min(target_mm, 0.8 * limits.speed_mm_s * short_width_s):
            break
    client.disable_axis()
    resolved_pulses = [
        pulse for pulse in short_pulses if np.ptp(pulse.positions_mm) > _MIN_COUNTS * count_mm
    ]
    return fit_mechanics(long_pulses + resolved_pulses[-2:]), long_pulses[1].trace
