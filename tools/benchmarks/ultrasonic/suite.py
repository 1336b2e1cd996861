"""Runs the ultrasonic benchmarks, and compares each metric with its baseline and target."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from models.ranging.score import RangingScore
from tools.benchmarks.targets import BenchmarkTarget
from tools.benchmarks.ultrasonic import accuracy, cost, disturbances, driver_accuracy, scenarios

_MAIN_SCENARIOS = {
    "paper": scenarios.PAPER,
    "workshop": scenarios.INDUSTRIAL,
    "stress": scenarios.STRESS,
}
_SHORT_FRAMES = 150


def _compute_error_ratio(
    scores: dict[str, RangingScore], name: str = "default", reference: str = "noise_floor"
) -> float:
    return scores[name].mape_pct / scores[reference].mape_pct


def _compute_invalid_percent(score: RangingScore) -> float:
    return 100 - score.compute_metrics()["valid_pct"]


def _evaluate_accuracy_targets(
    results: dict[str, dict[str, RangingScore]],
) -> list[BenchmarkTarget]:
    paper, industrial, stress, driver = (results[name] for name in (*_MAIN_SCENARIOS, "driver"))
    additional = [results[name] for name in scenarios.ADDITIONAL_SCENARIOS]
    flag_frames = industrial["default"].flag_frames + stress["default"].flag_frames
    return [
        BenchmarkTarget(
            "Paper scenario, %", paper["default"].mape_pct, baseline=0.01, maximum=0.006
        ),
        BenchmarkTarget(
            "Paper scenario, worst, %", paper["default"].max_error_pct, baseline=2.2, maximum=0.1
        ),
        BenchmarkTarget(
            "The paper's method there, %", paper["paper"].mape_pct, baseline=0.01, maximum=0.05
        ),
        BenchmarkTarget(
            "Workshop, × noise floor",
            _compute_error_ratio(industrial),
            baseline=_compute_error_ratio(industrial, "paper"),
            maximum=1.05,
        ),
        BenchmarkTarget(
            "Stress, %", stress["default"].mape_pct, baseline=stress["paper"].mape_pct, maximum=0.09
        ),
        BenchmarkTarget(
            "Other grids, worst × noise floor",
            max(map(_compute_error_ratio, additional)),
            baseline=max(_compute_error_ratio(scores, "paper") for scores in additional),
            maximum=1.3,
        ),
        BenchmarkTarget(
            "Other grids, maximum invalid, %",
            max(_compute_invalid_percent(scores["default"]) for scores in additional),
            baseline=max(_compute_invalid_percent(scores["paper"]) for scores in additional),
            maximum=1.0,
        ),
        BenchmarkTarget(
            "4 × 4 through the driver, × noise floor",
            _compute_error_ratio(driver),
            baseline=_compute_error_ratio(driver, "paper"),
            maximum=min(1.5, _compute_error_ratio(driver, "paper")),
        ),
        BenchmarkTarget("Frames to flag a dead or stuck node", max(flag_frames), maximum=10),
        BenchmarkTarget(
            "Workshop beside failed nodes, × noise floor",
            _compute_error_ratio(industrial, "beside_failed", "beside_floor"),
            maximum=1.05,
        ),
    ]


def _measure_costs() -> tuple[list[dict[str, Any]], list[BenchmarkTarget]]:
    size_runs = [cost.measure_cost("default", shape, _SHORT_FRAMES) for shape in cost.GRID_SHAPES]
    long_run = cost.measure_cost("default", cost.GRID_SHAPES[0], 10 * _SHORT_FRAMES)
    paper = cost.measure_cost("paper", cost.GRID_SHAPES[1], _SHORT_FRAMES)
    frame_ms = [run["frame_ms"] for run in size_runs]
    targets = [
        BenchmarkTarget(
            "A frame of 3,969 nodes, ms", frame_ms[1], baseline=paper["frame_ms"], maximum=0.5
        ),
        BenchmarkTarget(
            "Ten times the nodes, × time", max(np.divide(frame_ms[1:], frame_ms[:-1])), maximum=12
        ),
        BenchmarkTarget(
            "Ten times the frames, × time",
            long_run["total_ms"] / size_runs[0]["total_ms"],
            maximum=12,
        ),
    ]
    rows = [{"method": "default", **row} for row in (*size_runs, long_run)]
    return [*rows, {"method": "paper", **paper}], targets


def run_benchmark(
    seeds: Sequence[int], report_progress: Callable[[float], None]
) -> tuple[dict[str, Any], list[BenchmarkTarget]]:
    results = {}
    all_scenarios = _MAIN_SCENARIOS | scenarios.ADDITIONAL_SCENARIOS
    for name, scenario in all_scenarios.items():
        extra_methods = ("paper_additive",) if name in _MAIN_SCENARIOS else ()
        results[name] = accuracy.score_methods(
            scenario, seeds, ("default", "paper", *extra_methods)
        )
        report_progress(len(results) / (len(all_scenarios) + 2))
    results["driver"] = driver_accuracy.score_methods(seeds)
    disturbance_scores = {
        name: disturbances.score_scenario(disturbance, seeds)
        for name, disturbance in disturbances.SCENARIOS.items()
    }
    costs, cost_targets = _measure_costs()
    metrics = {
        "simulated": True,
        "seeds": list(seeds),
        "scenarios": {
            name: {
                key: score.compute_metrics() for key, score in scores.items() if score.scored_count
            }
            for name, scores in results.items()
        },
        "disturbances": disturbance_scores,
        "cost": costs,
    }
    targets = _evaluate_accuracy_targets(results) + disturbances.evaluate_targets(
        disturbance_scores
    )
    return metrics, targets + cost_targets
