"""Scores the default corrector on a wrong floor distance, thin objects and ghost echoes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from models.arrays import FloatArray
from models.errors import DataError
from models.plant.ultrasonic_environment import UltrasonicEnvironment, UltrasonicEnvironmentSettings
from models.ranging.log_processing import compute_log_calibration, correct_log, warm_up_corrector
from models.ranging.reading_log import ReadingLog
from tools.benchmarks.targets import BenchmarkTarget

_SHAPE = (4, 4)
_FLOOR_MM = 1000.0
_FRAME_S = 0.1
_LEARN_FRAME_COUNT, _FRAME_COUNT = 60, 260
_TOLERANCE_MM = 5.0
_GHOST_PATH_RANGE_MM = (20.0, 200.0)
# Ghosts are isolated: only every fourth frame has any.
_GHOST_FRAME_INTERVAL = 4


class DisturbanceScenario(NamedTuple):
    objects: tuple[tuple[Any, float], ...] = ()
    """Pairs of an index into (frame, row, column) and a height in mm."""
    true_floor_mm: float = _FLOOR_MM
    ghost_fraction: float = 0.0
    min_valid_pct: float = 0.0
    max_wrong_pct: float = 0.0


_BOX = (np.s_[80:140, 1], 300.0)
SCENARIOS = {
    **{
        f"Floor at {floor_mm:g} mm, not 1000": DisturbanceScenario(true_floor_mm=floor_mm)
        for floor_mm in (760.0, 900.0, 1300.0)
    },
    "40 mm object while learning": DisturbanceScenario(
        ((np.s_[:_LEARN_FRAME_COUNT, 1, 2], 40.0),), min_valid_pct=90
    ),
    "20 mm plate after a box": DisturbanceScenario(((np.s_[140:200, 1], 20.0),), min_valid_pct=95),
    "20 mm sheet over the array": DisturbanceScenario(((np.s_[180:220], 20.0),), min_valid_pct=75),
    # A ghost on a product directly after a missed echo equals a gap and then a lower product.
    "1% ghost echoes": DisturbanceScenario(
        ghost_fraction=0.01, min_valid_pct=95, max_wrong_pct=0.01
    ),
}


def _simulate_readings(scenario: DisturbanceScenario, seed: int) -> tuple[FloatArray, FloatArray]:
    """Return the readings and the true distances. The truth is NaN for a miss or a cycle slip."""
    settings = UltrasonicEnvironmentSettings()
    environment = UltrasonicEnvironment(settings, _SHAPE, scenario.true_floor_mm, seed)
    heights_mm = np.zeros((_FRAME_COUNT, *_SHAPE))
    for index, height_mm in (_BOX, *scenario.objects):
        heights_mm[index] = height_mm
    reading_mm, true_mm = np.empty((2, *heights_mm.shape))
    for frame_index in range(_FRAME_COUNT):
        environment.height_mm = heights_mm[frame_index]
        sample = environment.advance_time(_FRAME_S)
        reading_mm[frame_index] = sample.reading_mm
        true_mm[frame_index] = np.where(sample.faulted, np.nan, sample.true_mm)
    rng, frames_mm = np.random.default_rng([seed, 2]), reading_mm[2::_GHOST_FRAME_INTERVAL]
    is_ghost = rng.random(frames_mm.shape) < _GHOST_FRAME_INTERVAL * scenario.ghost_fraction
    frames_mm += is_ghost * rng.uniform(*_GHOST_PATH_RANGE_MM, frames_mm.shape)
    return reading_mm, true_mm


def _correct_readings(reading_mm: FloatArray) -> FloatArray:
    """Process the readings as `ultrasonic correct` does. All are NaN if it rejects the log."""
    rows, node_count = np.arange(reading_mm.size), reading_mm[0].size
    frame_starts = np.arange(_FRAME_COUNT + 1) * node_count
    log = ReadingLog(_SHAPE, (0, 0), rows % node_count, reading_mm.ravel(), rows, frame_starts)
    try:
        calibration = compute_log_calibration(log, "log", _FLOOR_MM, _LEARN_FRAME_COUNT, None)
    except DataError:
        return np.full_like(reading_mm, np.nan)
    corrector = warm_up_corrector(log, calibration, _LEARN_FRAME_COUNT)
    return correct_log(log, corrector, lambda _: None).reshape(reading_mm.shape)


def score_scenario(scenario: DisturbanceScenario, seeds: Sequence[int]) -> dict[str, float]:
    """Return the percentages of readings after learning that are valid, and valid but wrong."""
    scored_errors_mm = []
    for seed in seeds:
        reading_mm, true_mm = _simulate_readings(scenario, seed)
        errors_mm = abs(_correct_readings(reading_mm) - true_mm)[_LEARN_FRAME_COUNT:]
        scored_errors_mm.append(errors_mm[np.isfinite(true_mm[_LEARN_FRAME_COUNT:])])
    errors_mm = np.concatenate(scored_errors_mm)
    return {
        "valid_pct": 100 * float(np.isfinite(errors_mm).mean()),
        "wrong_pct": 100 * float((errors_mm > _TOLERANCE_MM).mean()),
        "worst_mm": float(np.nan_to_num(errors_mm).max()),
    }


def evaluate_targets(scores: dict[str, dict[str, float]]) -> list[BenchmarkTarget]:
    targets = []
    for name, score in scores.items():
        scenario = SCENARIOS[name]
        description = f"{name}: valid and over {_TOLERANCE_MM:g} mm wrong, %"
        targets.append(
            BenchmarkTarget(description, score["wrong_pct"], maximum=scenario.max_wrong_pct)
        )
        if scenario.min_valid_pct:
            invalid_pct, maximum = 100 - score["valid_pct"], 100 - scenario.min_valid_pct
            targets.append(BenchmarkTarget(f"{name}: invalid, %", invalid_pct, maximum=maximum))
    return targets
