"""Runs the collision benchmarks, and compares their metrics with the targets."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from controller.scenarios.collision import train_temporary_model
from tools.benchmarks.collision import closed_loop, cost, false_alarms, streams, windows
from tools.benchmarks.collision.scenarios import LABELS
from tools.benchmarks.targets import BenchmarkTarget

PUBLISHED_ACCURACY = {"normal": 97.0, "x": 76.0, "y": 75.0}
_PAPER_TOLERANCE = {"normal": 2.0, "x": 5.0, "y": 5.0}
_WINDOW_TARGETS = {"normal": 96.5, "x": 95.5, "y": 95.5}
_RATED_FORCE_N = 20.0
_CHANGED_CONDITIONS = {
    "level_8_db_lower": (-8.0, None),
    "level_8_db_higher": (8.0, None),
    "steps_of_50_um": (0.0, 0.05),
}
"""The vibration level in dB, and the move length in mm or None for random lengths."""


class CollisionBenchmarkSize(NamedTuple):
    window_seed_count: int
    stream_rig_count: int
    stream_collision_count: int
    stream_normal_hours: float
    closed_loop_training_s: float
    closed_loop_collision_count: int
    closed_loop_normal_s: float


_SIZE_KEYS = ("seeds", "rigs", "collisions", "hours", "learning_s", "crashes", "working_s")
"""The `--json` keys of the fields of `CollisionBenchmarkSize`, in order."""

QUICK = CollisionBenchmarkSize(
    window_seed_count=2,
    stream_rig_count=3,
    stream_collision_count=120,
    stream_normal_hours=0.5,
    closed_loop_training_s=20,
    closed_loop_collision_count=3,
    closed_loop_normal_s=5,
)
FULL = CollisionBenchmarkSize(
    window_seed_count=10,
    stream_rig_count=10,
    stream_collision_count=1000,
    stream_normal_hours=10,
    closed_loop_training_s=60,
    closed_loop_collision_count=10,
    closed_loop_normal_s=60,
)


def run_benchmark(
    size: CollisionBenchmarkSize, first_seed: int, report_progress: Callable[[float], None]
) -> tuple[dict[str, Any], list[BenchmarkTarget]]:
    metrics: dict[str, Any] = {"simulated": True, "first_seed": first_seed}
    metrics.update(zip(_SIZE_KEYS, size, strict=True))
    metrics["windows"] = windows.run_benchmark(
        range(first_seed, first_seed + size.window_seed_count),
        lambda fraction: report_progress(0.2 * fraction),
    )
    metrics["streams"] = streams.run_benchmark(
        range(first_seed, first_seed + size.stream_rig_count),
        size.stream_collision_count,
        size.stream_normal_hours,
        lambda fraction: report_progress(0.2 + 0.4 * fraction),
    )
    metrics |= _run_closed_loop(
        size, first_seed, lambda fraction: report_progress(0.6 + 0.4 * fraction)
    )
    return metrics, _evaluate_targets(metrics)


def _run_closed_loop(
    size: CollisionBenchmarkSize, seed: int, report_progress: Callable[[float], None]
) -> dict[str, Any]:
    collision_seeds = range(seed + 1, seed + 1 + size.closed_loop_collision_count)
    with train_temporary_model(seed, size.closed_loop_training_s, {}) as model_path:
        report_progress(0.4)
        rows = closed_loop.compare_reactions(model_path, collision_seeds, {})
        rated_force_rows = closed_loop.compare_reactions(
            model_path, collision_seeds, {"limits.force_n": _RATED_FORCE_N}
        )
        rows |= {f"{name}_at_rated_force": row for name, row in rated_force_rows.items()}
        report_progress(0.7)
        return {
            "closed_loop": rows,
            "closed_loop_normal": closed_loop.measure_false_alarms(
                model_path, collision_seeds[0], size.closed_loop_normal_s
            ),
            "closed_loop_changed": _run_changed_conditions(
                model_path, collision_seeds[0], size.closed_loop_normal_s
            ),
            "cost": cost.measure_cost(model_path, seed),
        }


def _run_changed_conditions(
    model_path: Path, seed: int, duration_s: float
) -> dict[str, dict[str, float]]:
    rows = {}
    for name, (level_db, length_mm) in _CHANGED_CONDITIONS.items():
        run = false_alarms.simulate_run(
            model_path, seed, duration_s / 2, {}, level_db=level_db, length_mm=length_mm
        )
        rows[name] = {
            "normal_s": run.normal_s,
            "false_alarms": run.false_alarms,
            "highest_score": run.highest_score,
        }
    return rows


def _evaluate_targets(metrics: dict[str, Any]) -> list[BenchmarkTarget]:
    accuracy, stream, costs = metrics["windows"], metrics["streams"], metrics["cost"]
    targets = [
        BenchmarkTarget(
            f"Paper's method on {label}: deviation, percentage points",
            abs(accuracy["paper"][label] - PUBLISHED_ACCURACY[label]),
            maximum=_PAPER_TOLERANCE[label],
        )
        for label in LABELS
    ]
    targets += [
        BenchmarkTarget(
            f"Window accuracy, {label}, %",
            accuracy["default"][label],
            baseline=accuracy["paper"][label],
            minimum=min_percent,
        )
        for label, min_percent in _WINDOW_TARGETS.items()
    ]
    other_stage_percent = min(accuracy["default_other_stage"].values())
    targets.append(
        BenchmarkTarget("Another stage, worst label, %", other_stage_percent, minimum=96)
    )
    targets += [
        BenchmarkTarget(
            description,
            stream["default"][key],
            baseline=stream["paper"][key],
            minimum=minimum,
            maximum=maximum,
        )
        for description, key, minimum, maximum in (
            ("False alarms an hour", "false_alarms_per_hour", None, 0.5),
            ("Impacts detected, %", "impacts_percent", 98, None),
            ("Impacts within 10 ms, %", "impacts_within_10_ms_percent", 90, None),
            ("Impacts with the correct axis, %", "impacts_axis_percent", 97, None),
            ("Firm rubbing detected, %", "firm_rubbing_percent", 99, None),
            ("Firm rubbing, median ms", "firm_rubbing_median_ms", None, 250),
        )
    ]
    braking_ticks = metrics["closed_loop"]["stop"]["most_ticks_to_brake"]
    min_speed_ratio = min(value for key, value in costs.items() if key.startswith("classify"))
    return [
        *targets,
        BenchmarkTarget(
            "False alarms at changed levels and on short steps",
            sum(row["false_alarms"] for row in metrics["closed_loop_changed"].values()),
            maximum=0,
        ),
        BenchmarkTarget("Alarm to braking, ticks", braking_ticks, maximum=3),
        BenchmarkTarget("Detector's mean cost a tick, µs", costs["tick_mean_us"], maximum=40),
        BenchmarkTarget("classify, times real time", min_speed_ratio, minimum=100),
    ]
