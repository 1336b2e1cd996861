"""Measures the computation time of position training and estimation on this machine."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from models.plant.hall_array import REFERENCE_DRIFT, FieldDrift
from models.position.estimation.estimator import HallPositionEstimator
from models.position.model import INPUT_NAME, PositionModel
from tools.benchmarks.position_rigs import SWEEP_POINTS, BenchmarkRig
from tools.benchmarks.targets import BenchmarkTarget

_CASE = "Cost"
_REPEAT_COUNT = 5


def _measure_duration_s(function: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    function()
    return time.perf_counter() - start_s


def _measure_scan_times_us(model: PositionModel, scans: list[list[float]]) -> list[float]:
    """Return each scan's minimum time over the repeats, which rejects other processes' load."""
    runs = []
    for _ in range(_REPEAT_COUNT):
        estimate_position = HallPositionEstimator(model).estimate_position
        timestamps_s = [time.perf_counter()]
        for scan in scans:
            estimate_position(scan)
            timestamps_s.append(time.perf_counter())
        runs.append(np.diff(timestamps_s))
    return list(1e6 * np.min(runs, axis=0))


def measure_cost(
    rig: BenchmarkRig, default_model: PositionModel, paper_model: PositionModel
) -> Iterator[BenchmarkTarget]:
    paper_training_s = _measure_duration_s(partial(rig.train_model, paper=True))
    default_training_s = _measure_duration_s(partial(rig.train_model, paper=False))
    yield BenchmarkTarget(
        f"Training on {SWEEP_POINTS:,} points, s",
        default_training_s,
        baseline=paper_training_s,
        maximum=15,
        case=_CASE,
    )

    positions_mm = np.linspace(0, rig.stroke_mm, 2000)
    fields_mt = rig.array.simulate_sweep_mt(positions_mm)
    import onnxruntime  # Must follow the import of `models`, which disables its telemetry.

    session = onnxruntime.InferenceSession(paper_model.content)

    def run_baseline() -> None:
        for scan in fields_mt[:, None]:
            session.run(None, {INPUT_NAME: scan})

    baseline_s = min(_measure_duration_s(run_baseline) for _ in range(_REPEAT_COUNT))
    baseline_us = 1e6 * baseline_s / len(fields_mt)
    scan_times_us = _measure_scan_times_us(default_model, fields_mt.tolist())
    yield BenchmarkTarget(
        "A scan, µs (paper: a plain session.run)",
        float(np.mean(scan_times_us)),
        baseline=baseline_us,
        case=_CASE,
    )
    yield BenchmarkTarget(
        "Last 1,000 rows / first 1,000",
        sum(scan_times_us[1000:]) / sum(scan_times_us[:1000]),
        maximum=1.2,
        case=_CASE,
    )

    # Worst cases, each on a new estimator: no magnet, overtravel, and offsets on adjacent sensors.
    fault_cases = [rig.array.simulate_sweep_mt(positions_mm[::100], FieldDrift(strength=-1))]
    fault_cases += [rig.array.simulate_sweep_mt(positions_mm[::100] + 6, REFERENCE_DRIFT)]
    for sensor_index in range(default_model.channel_count - 1):
        for offset_mt in (1, 50):
            fault_cases.append(rig.array.simulate_sweep_mt(positions_mm[::100], REFERENCE_DRIFT))
            fault_cases[-1][:, sensor_index] += offset_mt
            fault_cases[-1][10:, sensor_index + 1] -= offset_mt
    max_us = max(
        max(_measure_scan_times_us(default_model, scans_mt.tolist())) for scans_mt in fault_cases
    )
    yield BenchmarkTarget("Slowest scan, µs", max_us, maximum=500, case=_CASE)
