"""Calibrates and runs the simulated ultrasonic array in the loop, while the axis moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from controller.config.dotted_keys import apply_overrides
from controller.core.commands import SineMove, WriteObjects
from controller.core.faults import decode_warnings
from controller.core.tasks.ranging import RangingTaskState
from controller.core.tasks.ranging_settings import GAUGE_UM, LEARN_FRAMES, NodeHealth
from controller.realtime.messages import TickRecord
from controller.scenarios.reference_rig import build_paper_settings
from controller.scenarios.sine_tracking import AMPLITUDE_MM, CENTRE_MM, FREQUENCY_HZ
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession, open_session
from controller.simulation.interventions import get_ultrasonic_array
from models.arrays import FloatArray
from models.position.model import load_bundled_model
from models.ranging.score import RangingScore

_CALIBRATION_FRAMES = 40
_FRAMES_PER_SURFACE = 5
_GAUGE_MM = 500.0
_DEMO_FRAMES = 80
_UNPLUGGED_NODE = 6


@dataclass(frozen=True)
class UltrasonicDemoResult:
    readings: FloatArray
    """Rows of time, node, and the raw, corrected, ideal and true distances; NaN if invalid."""
    metrics: dict[str, object]


def get_ranging_state(session: AxisSession) -> RangingTaskState:
    assert session.loop
    state: RangingTaskState = session.loop.machine.get_snapshot()["ranging"]
    return state


def calibrate_array(session: AxisSession, frame_count: int, gauge_mm: float = 0.0) -> None:
    """Calibrate on the floor and the gauge alternately, then start the simulated conveyor."""
    settings, environment = session.settings, get_ultrasonic_array(session.simulation).environment
    calibration_count = get_ranging_state(session).calibration_count
    environment.height_mm = 0.0
    writes = ((GAUGE_UM, round(1e3 * gauge_mm)), (LEARN_FRAMES, frame_count))
    session.connection.execute_command(WriteObjects(writes))
    run_s = _FRAMES_PER_SURFACE * settings.ranging.compute_frame_period_s(settings.loop.rate_hz)
    while not session.wait_until(
        lambda: get_ranging_state(session).calibration_count > calibration_count, run_s
    ):
        environment.height_mm = gauge_mm - environment.height_mm
    environment.height_mm = None


def run_ultrasonic_demo(
    seed: int, paper: bool, report_progress: Callable[[float], None]
) -> UltrasonicDemoResult:
    overrides = {"ranging.enabled": True, "ranging.method": "paper" if paper else "default"}
    # The Hall paper's 200 Hz simulates five times faster than 1 kHz, at the same frame rate.
    settings = apply_overrides(build_paper_settings(), {**overrides, "simulator.seed": seed})
    frame_s = settings.ranging.compute_frame_period_s(settings.loop.rate_hz)
    rows = []
    with open_session(settings, load_bundled_model()) as session:
        sensors, client = get_ultrasonic_array(session.simulation), AxisClient(session)
        calibrate_array(session, _CALIBRATION_FRAMES, _GAUGE_MM)

        def record_reading(tick: TickRecord) -> None:
            reading = tick.inputs.ranging
            if reading and reading.distance_mm and not sensors.last_pings[reading.node].faulted:
                ping = sensors.last_pings[reading.node]
                corrected_mm = get_ranging_state(session).distance_mm[reading.node]
                distances_mm = (reading.distance_mm, corrected_mm, ping.ideal_mm, ping.true_mm)
                rows.append((reading.time_ns / 1e9, reading.node, *distances_mm))

        session.connection.add_subscriber(TickRecord, record_reading)
        client.move_to(CENTRE_MM - AMPLITUDE_MM)
        cycles = math.ceil(_DEMO_FRAMES * frame_s * FREQUENCY_HZ)
        session.connection.execute_command(SineMove(2 * AMPLITUDE_MM, FREQUENCY_HZ, cycles))
        for frame in range(_DEMO_FRAMES):
            if frame == 3 * _DEMO_FRAMES // 4:
                sensors.unplugged.add(_UNPLUGGED_NODE)
            client.run_for(frame_s)
            report_progress((_CALIBRATION_FRAMES + frame) / (_CALIBRATION_FRAMES + _DEMO_FRAMES))
        status = session.connection.status
        health = get_ranging_state(session).health[_UNPLUGGED_NODE]

    readings = np.array(rows, dtype=np.float64)
    true_mm = readings[:, 5]
    covered = true_mm < settings.ranging.floor_mm
    raw_score, corrected_score, ideal_score = scores = [RangingScore() for _ in range(3)]
    for score, distance_mm in zip(scores, readings[:, 2:5].T, strict=True):
        score.add_readings(distance_mm, true_mm, np.isfinite(distance_mm), covered)
    metrics = {
        "simulated": True,
        "frame_s": frame_s,
        "raw_mape_pct": raw_score.mape_pct,
        "corrected_mape_pct": corrected_score.mape_pct,
        "noise_floor_mape_pct": ideal_score.mape_pct,
        "valid_pct": corrected_score.compute_metrics()["valid_pct"],
        "unplugged_ranger": NodeHealth(health).name.lower(),
        "warnings": [warning.name for warning in decode_warnings(status.warnings)],
        "axis_still_moving": status.moving,
    }
    return UltrasonicDemoResult(readings, metrics)
