"""Scores detection rate, delay and false alarms on continuous runs with ramps and reversals."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from models.collision.detector import CLASSIFICATION_DELAY_S, CollisionDetector
from models.collision.extension_network import ExtensionNetwork, train_network
from models.collision.paper import PaperCollisionDetector
from models.collision.paper_training import (
    UNTRAINED_NETWORK,
    extract_labelled_features,
    fit_paper_model,
)
from models.collision.segments import NORMAL_LABEL, WINDOW_S, CollisionAlarm, VibrationSegment
from models.collision.training import train_model
from models.plant.vibration import AXES
from tools.benchmarks.collision.scenarios import (
    CollisionCase,
    VibrationScenario,
    simulate_collision_run,
    simulate_normal_run,
)

COMMISSIONING_S = 60.0
LABELLED_SEGMENT_COUNT = 10
DETECTION_DEADLINE_S = 1.0
ALARM_MERGE_S = 1.0
FAST_DETECTION_S = 0.01
HIGH_SEVERITY = 0.5
DEVELOPMENT_SEEDS = range(10)
_DEVELOPMENT_WINDOWS = 30
_RUN_S = 120.0
_POST_ONSET_S = DETECTION_DEADLINE_S + CLASSIFICATION_DELAY_S + 0.05
_BASE_SCENARIO = VibrationScenario(variable_speed=True, impacts=True)

_AnyDetector = CollisionDetector | PaperCollisionDetector


def _select_detected(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows[rows[:, 0] <= DETECTION_DEADLINE_S])


def _compute_median_delay_ms(rows: np.ndarray) -> float:
    detected = _select_detected(rows)
    return 1e3 * float(np.median(detected[:, 0])) if len(detected) else np.nan


@dataclass
class _StreamScore:
    """A row per collision: delay in s (infinite if missed), axis correct, and severity."""

    impacts: list[tuple[float, bool, float]] = field(default_factory=list)
    rubs: list[tuple[float, bool, float]] = field(default_factory=list)
    false_alarm_count: int = 0
    normal_s: float = 0.0

    def compute_metrics(self) -> dict[str, float]:
        impacts, rubs = np.array(self.impacts), np.array(self.rubs)
        severe_rubs = rubs[rubs[:, 2] >= HIGH_SEVERITY]
        detected_impact_count = len(_select_detected(impacts))
        detected_severe_count = len(_select_detected(severe_rubs))
        return {
            "false_alarms": self.false_alarm_count,
            "normal_hours": self.normal_s / 3600,
            "false_alarms_per_hour": self.false_alarm_count / self.normal_s * 3600,
            "collisions_of_each_kind": len(impacts),
            "impacts_percent": 100 * detected_impact_count / len(impacts),
            "impacts_within_10_ms_percent": 100 * float(np.mean(impacts[:, 0] <= FAST_DETECTION_S)),
            "impacts_median_ms": _compute_median_delay_ms(impacts),
            "impacts_axis_percent": 100 * impacts[:, 1].sum() / max(detected_impact_count, 1),
            "rubbing_percent": 100 * len(_select_detected(rubs)) / len(rubs),
            "firm_rubbing_percent": 100 * detected_severe_count / max(len(severe_rubs), 1),
            "firm_rubbing_median_ms": _compute_median_delay_ms(severe_rubs),
        }


def _truncate_motion(segment: VibrationSegment, column_count: int | None) -> VibrationSegment:
    """Keep the first `column_count` motion columns: the time, then one velocity per axis."""
    if segment.motion is None:
        return segment
    return replace(segment, motion=segment.motion[:, :column_count])


def _detect_alarms(detector: _AnyDetector, segment: VibrationSegment) -> list[CollisionAlarm]:
    detector.reset_state()
    motion = _truncate_motion(segment, 1 + detector.model.motion_axis_count).motion
    alarms = detector.process_samples(segment.samples, motion)
    # A classified alarm replaces the unclassified one with the same `time_s`. An alarm too near
    # the end of the segment to be classified still counts.
    alarms_by_time = {alarm.time_s: alarm for alarm in alarms}
    return list(alarms_by_time.values())


def _score_detection(detector: _AnyDetector, collision: CollisionCase) -> tuple[float, bool, float]:
    for alarm in _detect_alarms(detector, collision.segment):
        if 0 <= (delay_s := alarm.time_s - collision.onset_s) <= DETECTION_DEADLINE_S:
            return delay_s, alarm.axis == collision.axis, collision.severity
    return np.inf, False, collision.severity


def train_paper_network() -> ExtensionNetwork:
    """Train on the development rigs. Each rig's features are normalised by its own scales."""
    rows, classes = [], []
    for seed in DEVELOPMENT_SEEDS:
        rng = np.random.default_rng([seed, 2])
        scenario = _BASE_SCENARIO.sample_variant(rng)
        commissioning_run = simulate_normal_run(scenario, COMMISSIONING_S, rng)
        model = fit_paper_model([commissioning_run], UNTRAINED_NETWORK, AXES)
        normal_run = simulate_normal_run(scenario, _DEVELOPMENT_WINDOWS * WINDOW_S, rng)
        segments = {NORMAL_LABEL: [normal_run]}
        last_second = slice(-round(scenario.rate_hz), None)
        for axis in AXES:
            collisions = [
                simulate_collision_run(scenario, axis, 1.0, rng)
                for _ in range(_DEVELOPMENT_WINDOWS // 2)
            ]
            segments[axis] = [
                VibrationSegment(collision.segment.samples[:, last_second], scenario.rate_hz)
                for collision in collisions
            ]
        features, labels, _ = extract_labelled_features(model, segments)
        rows.append(features)
        classes.append(labels)
    return train_network(np.vstack(rows), np.concatenate(classes))


def _train_detectors(
    scenario: VibrationScenario, network: ExtensionNetwork, rng: np.random.Generator
) -> dict[str, _AnyDetector]:
    segments = {NORMAL_LABEL: [simulate_normal_run(scenario, COMMISSIONING_S, rng)]}
    for axis in AXES:
        segments[axis] = [
            simulate_collision_run(scenario, axis, 1.5, rng).segment
            for _ in range(LABELLED_SEGMENT_COUNT)
        ]

    def train_detector(column_count: int | None, labels: Sequence[str]) -> CollisionDetector:
        training = {
            label: [_truncate_motion(segment, column_count) for segment in segments[label]]
            for label in labels
        }
        return CollisionDetector(train_model(training)[0], scenario.rate_hz)

    paper_model = fit_paper_model(segments[NORMAL_LABEL], network, AXES)
    return {
        "paper": PaperCollisionDetector(paper_model, scenario.rate_hz),
        "default": train_detector(None, list(segments)),
        "default_normal_only": train_detector(None, [NORMAL_LABEL]),
        "default_neighbour_unannounced": train_detector(2, list(segments)),
        "default_no_motion": train_detector(1, list(segments)),
    }


def run_benchmark(
    seeds: Sequence[int],
    collision_count: int,
    hours: float,
    report_progress: Callable[[float], None],
) -> dict[str, dict[str, float]]:
    """Simulate one rig per seed, dividing `collision_count` and `hours` evenly among them."""
    network = train_paper_network()
    scores: dict[str, _StreamScore] = defaultdict(_StreamScore)
    for seed_index, seed in enumerate(seeds):
        rng = np.random.default_rng([seed, 3])
        scenario = _BASE_SCENARIO.sample_variant(rng)
        detectors = _train_detectors(scenario, network, rng)
        for trial_index in range(collision_count // len(seeds)):
            axis = AXES[trial_index % len(AXES)]
            impact = simulate_collision_run(scenario, axis, _POST_ONSET_S, rng)
            rub = simulate_collision_run(replace(scenario, impacts=False), axis, _POST_ONSET_S, rng)
            for name, detector in detectors.items():
                scores[name].impacts.append(_score_detection(detector, impact))
                scores[name].rubs.append(_score_detection(detector, rub))
        for _ in range(max(round(hours * 3600 / _RUN_S / len(seeds)), 1)):
            segment = simulate_normal_run(scenario, _RUN_S, rng)
            for name, detector in detectors.items():
                times_s = [alarm.time_s for alarm in _detect_alarms(detector, segment)]
                intervals_s = np.diff(times_s, prepend=-np.inf)
                scores[name].false_alarm_count += int((intervals_s >= ALARM_MERGE_S).sum())
                scores[name].normal_s += _RUN_S
        report_progress((seed_index + 1) / len(seeds))
    return {name: score.compute_metrics() for name, score in scores.items()}
