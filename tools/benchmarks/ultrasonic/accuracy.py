"""Scores the correctors on whole frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.ranging.calibration import RangingCalibration
from models.ranging.calibrator import ArrayCalibrator
from models.ranging.methods import CorrectionMethodName, create_corrector
from models.ranging.nodes import MIN_THICKNESS_MM
from models.ranging.reading_validator import RangingSensorHealth
from models.ranging.score import RangingScore
from tools.benchmarks.ultrasonic.scenarios import (
    GAUGE_HEIGHT_FRACTION,
    RangingScenario,
    SimulatedRangingLog,
    simulate_log,
)

_NEIGHBOUR_DISTANCE = 1.5
"""In grid pitches, so it includes the diagonal neighbours."""


class CorrectionRun(NamedTuple):
    corrected_mm: FloatArray
    valid: BoolArray
    flag_frames: list[int]
    """Per failed node, the frames from its first bad reading until it is flagged, inclusive."""


def calibrate_array(scenario: RangingScenario, log: SimulatedRangingLog) -> RangingCalibration:
    # If the sensors have no offsets, the gauge frames are excluded and no offset is estimated.
    uses_gauge = scenario.gauge and scenario.environment.offset_mm
    gauge_mm = GAUGE_HEIGHT_FRACTION * scenario.floor_mm if uses_gauge else None
    calibrator = ArrayCalibrator(scenario.shape, scenario.floor_mm, gauge_mm)
    for frame in log.learning_mm:
        calibrator.add_frame(frame)
    return calibrator.compute_calibration(scenario.step_mm or 0.0)


def run_method(
    name: CorrectionMethodName, calibration: RangingCalibration, log: SimulatedRangingLog
) -> CorrectionRun:
    corrector = create_corrector(name, calibration, just_calibrated=True)
    for frame in log.learning_mm:
        corrector.correct_frame(frame)
    corrected_mm, valid = np.empty_like(log.reading_mm), np.empty_like(log.scored)
    unflagged = log.failures.tolist()
    flag_frames = []
    for frame_index, frame in enumerate(log.reading_mm):
        corrected_mm[frame_index], valid[frame_index] = corrector.correct_frame(frame)
        for node, onset_frame in tuple(unflagged):
            if onset_frame <= frame_index and corrector.get_health(node) != RangingSensorHealth.OK:
                unflagged.remove([node, onset_frame])
                flag_frames.append(frame_index - onset_frame + 1)
    # A node that is never flagged counts every frame from its onset to the end of the log.
    flag_frames += [len(valid) - onset_frame for _, onset_frame in unflagged]
    return CorrectionRun(corrected_mm, valid, flag_frames)


def correct_with_last_floor_ratio(
    calibration: RangingCalibration, log: SimulatedRangingLog
) -> FloatArray:
    """The per-node baseline: scale by the ratio of the node's last floor reading to `floor_mm`."""
    scale, floor_mm = np.exp(calibration.log_gain), calibration.floor_mm
    readings_mm = np.concatenate([log.learning_mm, log.reading_mm]) - calibration.offset_mm
    for frame in readings_mm:
        scale = np.where(abs(frame / scale - floor_mm) < MIN_THICKNESS_MM, frame / floor_mm, scale)
        frame /= scale
    return readings_mm[len(log.learning_mm) :]


def _mask_failed_neighbours(scenario: RangingScenario, log: SimulatedRangingLog) -> BoolArray:
    coordinates = np.indices(scenario.shape).reshape(2, -1).T
    adjacent = np.zeros_like(log.scored)
    for node, onset_frame in log.failures:
        distances = np.hypot(*(coordinates - coordinates[node]).T)
        adjacent[onset_frame:] |= distances < _NEIGHBOUR_DISTANCE
    return adjacent


def score_methods(
    scenario: RangingScenario, seeds: Sequence[int], methods: Sequence[CorrectionMethodName]
) -> dict[str, RangingScore]:
    """Score the methods, the baselines, and the default method next to failed nodes."""
    names = ["raw", "own_last_zero", *methods, "noise_floor", "beside_failed", "beside_floor"]
    scores = {name: RangingScore() for name in names}
    for seed in seeds:
        log = simulate_log(scenario, seed)
        calibration = calibrate_array(scenario, log)
        true_mm, scored = log.true_mm, log.scored
        scores["raw"].add_readings(log.reading_mm, true_mm, scored, scored)
        baseline_mm = correct_with_last_floor_ratio(calibration, log)
        scores["own_last_zero"].add_readings(baseline_mm, true_mm, scored, scored)
        scores["noise_floor"].add_readings(log.ideal_mm, true_mm, scored, scored)
        for name in methods:
            result = run_method(name, calibration, log)
            scores[name].add_readings(result.corrected_mm, true_mm, result.valid, scored)
            scores[name].flag_frames += result.flag_frames
            if name == "default":
                adjacent = scored & _mask_failed_neighbours(scenario, log)
                scores["beside_failed"].add_readings(
                    result.corrected_mm, true_mm, result.valid, adjacent
                )
                scores["beside_floor"].add_readings(log.ideal_mm, true_mm, adjacent, adjacent)
    return scores
