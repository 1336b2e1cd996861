"""Measures the true position error in steps, moves, a 5 Hz sine, holding and a force step."""

from collections.abc import Callable
from functools import partial

import numpy as np

from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.core.commands import ResetFault, SineMove
from controller.errors import HallservoError
from controller.scenarios.sine_tracking import TrackingTrace
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession, open_session
from models.position.model import PositionModel

SETTLING_WINDOW_UM = 5.0
_DWELL_S = 0.5
_OBSERVATION_S = 0.6
_DISTURBANCE_N = 0.5
# A 5 mm move takes 148 ms. The 3 mm following error limit lets a plain PID finish without a fault.
_LIMITS = {
    "limits.speed_mm_s": 50.0,
    "limits.acceleration_mm_s2": 1500.0,
    "limits.following_error_mm": 3.0,
}
MotionMetrics = dict[str, float | None]


def _compute_settling_ms(trace: TrackingTrace, start_s: float) -> float | None:
    """Return the settling time from `start_s`, or None if the error does not settle."""
    outside_s = trace.time_s[np.abs(trace.error_um) > SETTLING_WINDOW_UM]
    last_s = float(outside_s.max(initial=start_s))
    return 1e3 * (last_s - start_s) if last_s < trace.time_s[-1] - _OBSERVATION_S / 10 else None


def measure_move(session: AxisSession, distance_mm: float) -> MotionMetrics:
    client = AxisClient(session)
    with client.capture_ticks() as ticks:
        target_mm = session.connection.status.demand_mm + distance_mm
        client.move_to(target_mm, session.settings.limits.speed_mm_s)
        client.run_for(_OBSERVATION_S)
    trace = TrackingTrace.from_ticks(ticks)
    moving_s = trace.time_s[[tick.outputs.signals.moving for tick in ticks]]
    end_s = moving_s[-1] + trace.time_s[1]
    return {
        "profile_ms": 1e3 * (end_s - moving_s[0]),
        "settling_ms": _compute_settling_ms(trace, end_s),
        "peak_um": float(np.abs(trace.error_um).max()),
    }


def measure_fast_sine(session: AxisSession) -> MotionMetrics:
    """Track a 5 Hz sine of ±0.5 mm for 1 s, and score the second half."""
    client = AxisClient(session)
    with client.capture_ticks() as ticks:
        client.execute_motion(SineMove(1.0, 5.0, cycle_count=5))
    errors_um = np.abs(TrackingTrace.from_ticks(ticks[len(ticks) // 2 :]).error_um)
    return {"mean_um": float(errors_um.mean()), "peak_um": float(errors_um.max())}


def measure_disturbance(session: AxisSession) -> MotionMetrics:
    assert session.simulation
    client = AxisClient(session)
    session.simulation.stage.advance_time()
    session.simulation.stage.disturbance_n = _DISTURBANCE_N
    with client.capture_ticks() as ticks:
        client.run_for(_OBSERVATION_S)
    trace = TrackingTrace.from_ticks(ticks)
    return {
        "peak_um": float(np.abs(trace.error_um).max()),
        "settling_ms": _compute_settling_ms(trace, 0),
    }


def measure_holding(session: AxisSession) -> MotionMetrics:
    client = AxisClient(session)
    with client.capture_ticks() as ticks:
        client.run_for(2.0)
    errors_um = np.abs(TrackingTrace.from_ticks(ticks).error_um)
    return {"mean_um": float(errors_um.mean()), "peak_um": float(errors_um.max())}


MOTIONS: dict[str, Callable[[AxisSession], MotionMetrics]] = {
    "step_20_um": partial(measure_move, distance_mm=0.02),
    "step_200_um": partial(measure_move, distance_mm=0.2),
    "move_5_mm": partial(measure_move, distance_mm=5.0),
    "move_5_mm_back": partial(measure_move, distance_mm=-5.0),
    "fast_sine": measure_fast_sine,
    "hold": measure_holding,
    "push_0.5_n": measure_disturbance,
}


def run_motions(settings: Settings, model: PositionModel) -> dict[str, MotionMetrics | None]:
    """Return each motion's metrics by name, or None for a motion that ends in a fault."""
    results: dict[str, MotionMetrics | None] = {}
    overrides = _LIMITS | {"simulator.stage.start_mm": 3.5}
    with open_session(apply_overrides(settings, overrides), model) as session:
        for name, measure_motion in MOTIONS.items():
            try:
                AxisClient(session).enable_axis()
                AxisClient(session).run_for(_DWELL_S)
                results[name] = measure_motion(session)
            except HallservoError:
                results[name] = None
                session.run_for(_DWELL_S)
                session.connection.execute_command(ResetFault())
    return results
