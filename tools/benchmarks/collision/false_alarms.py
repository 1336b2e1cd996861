"""Counts false alarms in closed loop, over independent runs whose counts add up.

Each run is a new session of the real core, drivers and simulator. It has a vibration level of its
own, and moves of every length. The models are trained on long moves at the nominal level.
"""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault
from controller.realtime.messages import TickRecord
from controller.scenarios.collision import (
    SPEED_RANGE_MM_S,
    STROKE_MM,
    SettingsOverrides,
    open_simulated_session,
    train_temporary_model,
)
from controller.service.axis_client import AxisClient
from controller.simulation.settings import VibrationSettings

RUN_S = 60.0
TRAINING_S = 60.0
RUNS_PER_MODEL = 30
MAX_LEVEL_DB = 8.0
MIN_MOVE_MM = 0.01
_MAX_MOVE_MM = (STROKE_MM[1] - STROKE_MM[0]) / 2
_SLOW_MOVE_PROBABILITY = 0.2
_MIN_SPEED_MM_S = 0.1
_MAX_SLOW_MOVE_S = 1.0
_MAX_SERIES_LENGTH = 8
_MAX_DWELLS_S = (0.0, 0.1, 0.1, 0.5)
LOW_RATE_OVERRIDES: SettingsOverrides = {
    "loop.rate_hz": 200.0,
    "control": ControlSettings(
        kp_n_per_mm=0.177,
        ki_n_per_mm_s=0.0114,
        kd_n_s_per_mm=0.008441,
        derivative_filter_hz=20.89,
        mass_kg=0.5015,
        viscous_n_s_per_m=1.98,
        friction_n=0.4002,
        presliding_mm=0.01023,
        dither_mm_s=0.08734,
        catch_up_per_s=14.59,
        cable_n_per_m=20.05,
        cable_rest_mm=5.995,
        delay_s=0.005156,
        disturbance_hz=10.87,
    ),
}
"""The reference rig at 200 Hz, with the gains that `tune --sim` gives it. It simulates faster."""


class FalseAlarmRun(NamedTuple):
    seed: int
    level_db: float
    normal_s: float
    moves: int
    false_alarms: int
    highest_score: float
    baseline_reported: bool


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _iter_moves(
    rng: np.random.Generator, position_mm: float, length_mm: float | None
) -> Iterator[tuple[float, float, float]]:
    """Yield each move's target in mm, speed in mm/s and dwell in s, in series of equal length."""
    while True:
        distance_mm = length_mm or _sample_log_uniform(rng, MIN_MOVE_MM, _MAX_MOVE_MM)
        speed_mm_s = rng.uniform(*SPEED_RANGE_MM_S)
        if rng.random() < _SLOW_MOVE_PROBABILITY:
            min_speed_mm_s = max(_MIN_SPEED_MM_S, distance_mm / _MAX_SLOW_MOVE_S)
            speed_mm_s = _sample_log_uniform(rng, min_speed_mm_s, SPEED_RANGE_MM_S[0])
        max_dwell_s = rng.choice(_MAX_DWELLS_S)
        for _ in range(rng.integers(1, _MAX_SERIES_LENGTH, endpoint=True)):
            step_mm = distance_mm * rng.choice([-1, 1])
            in_stroke = STROKE_MM[0] <= position_mm + step_mm <= STROKE_MM[1]
            position_mm += step_mm if in_stroke else -step_mm
            yield position_mm, speed_mm_s, rng.uniform(0, max_dwell_s)


def simulate_run(
    model_path: Path,
    seed: int,
    duration_s: float,
    overrides: SettingsOverrides,
    *,
    level_db: float | None = None,
    length_mm: float | None = None,
) -> FalseAlarmRun:
    """Run collision-free moves. `level_db` and `length_mm` are random unless they are given."""
    rng = np.random.default_rng([seed, 6])
    if level_db is None:
        level_db = rng.uniform(-MAX_LEVEL_DB, MAX_LEVEL_DB)
    overrides = {
        **overrides,
        "collision.model": model_path,
        "collision.reaction": "warn",
        "simulator.shaking.tone_g": VibrationSettings().tone_g * 10 ** (level_db / 20),
    }
    max_score, warning_mask, move_count = 0.0, 0, 0

    def observe_tick(tick: TickRecord) -> None:
        nonlocal max_score, warning_mask
        max_score = max(max_score, tick.outputs.signals.collision_score)
        warning_mask |= tick.outputs.signals.warnings

    with open_simulated_session(seed, overrides) as session:
        client, connection = AxisClient(session), session.connection
        connection.add_subscriber(TickRecord, observe_tick)
        client.enable_axis()
        start_ns, elapsed_s = connection.clock.get_time_ns(), 0.0
        moves = _iter_moves(rng, connection.status.demand_mm, length_mm)
        while elapsed_s < duration_s:
            target_mm, speed_mm_s, dwell_s = next(moves)
            client.move_to(target_mm, speed_mm_s)
            client.run_for(dwell_s)
            move_count += 1
            elapsed_s = (connection.clock.get_time_ns() - start_ns) * 1e-9
        assert session.loop
        alarm_count = session.loop.machine.get_snapshot()["collision"].alarm_count
    reported = bool(warning_mask & Fault.VIBRATION_BASELINE_CHANGED.warning_bit)
    return FalseAlarmRun(seed, level_db, elapsed_s, move_count, alarm_count, max_score, reported)


def iter_runs(first_seed: int, overrides: SettingsOverrides) -> Iterator[FalseAlarmRun]:
    """Yield a run for each seed from `first_seed`. Its result depends on its seed alone."""
    seeds_by_model = itertools.groupby(itertools.count(first_seed), lambda s: s // RUNS_PER_MODEL)
    for model_index, seeds in seeds_by_model:
        with train_temporary_model(model_index * RUNS_PER_MODEL, TRAINING_S, overrides) as path:
            for seed in seeds:
                yield simulate_run(path, seed, RUN_S, overrides)
