"""Runs each loop in alternating trials, idle and under load, and computes the target ratios."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.scenarios.auxiliary_tasks import merge_task_overrides, prepare_auxiliary_tasks
from controller.scenarios.reference_rig import load_reference_settings
from tools.benchmarks.targets import BenchmarkTarget
from tools.benchmarks.timing import baselines, plain_loop, servo_loop
from tools.benchmarks.timing.samples import LatencySamples

LOOPS = ("hallservo", "cyclictest", "plain")
CONDITIONS = ("idle", "loaded")
ROUND_COUNT = 3
# 2640 Hz is the maximum rate within the load limit of a 1 Mbit/s CAN bus.
_RATES_HZ = (2640.0, 2500.0, 2000.0, 1500.0, 1000.0, 500.0, 200.0)
_MAX_MISSED_FRACTION = 0.001
_MAX_RATIOS = {
    "jitter_vs_cyclictest": 0.5,
    "jitter_vs_plain": 0.1,
    "cpu_share": 0.5,
    "tick_vs_inference": 20,
}


@dataclass(frozen=True)
class TimingBenchmarkResult:
    samples: dict[str, dict[str, LatencySamples]]
    metrics: dict[str, Any]


def evaluate_targets(metrics: dict[str, Any]) -> list[BenchmarkTarget]:
    return [
        *(BenchmarkTarget(key, metrics[key], maximum=limit) for key, limit in _MAX_RATIOS.items()),
        BenchmarkTarget("max_rate_hz", metrics["max_rate_hz"], minimum=2500),
    ]


def _find_max_rate(settings: Settings, duration_s: float) -> dict[str, Any]:
    missed_fractions = {}
    for rate_hz in _RATES_HZ:
        overrides = {"loop.rate_hz": rate_hz, "hall.scans_per_tick": 1}
        run = servo_loop.measure_loop(apply_overrides(settings, overrides), duration_s)
        tick_count = len(run.late_us) + run.missed_count
        missed_fractions[rate_hz] = run.count_missed_with_scans() / tick_count
        if missed_fractions[rate_hz] < _MAX_MISSED_FRACTION:
            return {"max_rate_hz": rate_hz, "missed_share_by_rate": missed_fractions}
    return {"max_rate_hz": None, "missed_share_by_rate": missed_fractions}


def _measure_costs(
    settings: Settings, tasks: dict[str, dict[str, Any]], duration_s: float
) -> dict[str, Any]:
    base_run = servo_loop.measure_loop(settings, duration_s)
    costs_us = {part: float(np.median(values_us)) for part, values_us in base_run.costs_us.items()}
    for name, overrides in tasks.items():
        task_run = servo_loop.measure_loop(apply_overrides(settings, overrides), duration_s)
        added_us = task_run.get_cost_us("slow").mean() - base_run.get_cost_us("slow").mean()
        costs_us[name] = float(added_us)
    tick_us = float(np.median(base_run.get_cost_us()))
    inference_us = plain_loop.measure_inference_us()
    return {
        "tick_vs_inference": tick_us / inference_us,
        "tick_us": tick_us,
        "inference_us": inference_us,
        "costs_us": costs_us,
    }


def _compute_jitter_ratio(samples: dict[str, dict[str, LatencySamples]], baseline: str) -> float:
    """Return hallservo's p99 latency divided by `baseline`'s, in the worse condition."""
    ratios = []
    for by_loop in samples.values():
        hallservo_us = np.percentile(by_loop["hallservo"].late_us, 99)
        baseline_us = np.percentile(by_loop[baseline].late_us, 99)
        ratios.append(float(hallservo_us / baseline_us))
    return max(ratios)


def run_benchmark(
    trial_s: float, rate_trial_s: float, report_progress: Callable[[float], None]
) -> TimingBenchmarkResult:
    settings = load_reference_settings()
    # Fail early if cyclictest is missing or lacks permission.
    baselines.run_cyclictest(settings.loop, 0.01)
    samples = {condition: {loop: LatencySamples() for loop in LOOPS} for condition in CONDITIONS}
    trials = CONDITIONS * ROUND_COUNT
    cpu_fractions = []
    with prepare_auxiliary_tasks() as tasks:
        all_tasks_settings = apply_overrides(settings, merge_task_overrides(tasks))
        for trial_index, condition in enumerate(trials):
            report_progress(0.7 * trial_index / len(trials))
            by_loop = samples[condition]
            with baselines.apply_cpu_load(condition == "loaded"):
                run = servo_loop.measure_loop(all_tasks_settings, trial_s)
                by_loop["hallservo"].merge_samples(run.get_samples())
                by_loop["cyclictest"].merge_samples(
                    baselines.run_cyclictest(settings.loop, trial_s)
                )
                by_loop["plain"].merge_samples(baselines.run_plain_loop(settings.loop, trial_s))
            cpu_fractions.append(run.cpu_fraction)
        report_progress(0.7)
        costs = _measure_costs(settings, tasks, trial_s)
    report_progress(0.8)
    metrics = {
        "jitter_vs_cyclictest": _compute_jitter_ratio(samples, "cyclictest"),
        "jitter_vs_plain": _compute_jitter_ratio(samples, "plain"),
        "cpu_share": max(cpu_fractions),
        **costs,
        **_find_max_rate(settings, rate_trial_s),
        "scan_us": run.scan_us,
    }
    for condition, by_loop in samples.items():
        metrics[condition] = {loop: by_loop[loop].compute_metrics() for loop in LOOPS}
    return TimingBenchmarkResult(samples, metrics)
