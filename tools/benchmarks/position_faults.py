"""Scores the position estimator on failed sensors, and on inputs that it must report invalid."""

from collections.abc import Iterator

import numpy as np

from models.plant.hall_array import FieldDrift
from models.position.training.assessment import ModelEvaluation
from tools.benchmarks.position_rigs import SENSOR_FAILURES, TrainedRig, sample_drift
from tools.benchmarks.targets import BenchmarkTarget

_FAILURE_SCAN_COUNT = 400
_ONSET_INDEX = 100
_INVALID_SCAN_COUNT = 300
_MAX_RMSE_RATIO = 2.5
_MAX_ERROR_UM = 50
_MIN_VALID_PERCENT = 95


def _simulate_sensor_failures(
    trained: TrainedRig, rng: np.random.Generator
) -> Iterator[tuple[ModelEvaluation, ModelEvaluation]]:
    """Inject each failure into each sensor under drift, and evaluate the scans after its onset.

    The cases alternate between a triangular sweep and the same positions in random order.
    """
    drift = sample_drift(rng)
    sweep_cycles = np.arange(_FAILURE_SCAN_COUNT) / (_FAILURE_SCAN_COUNT - _ONSET_INDEX)
    for failure_index, inject_failure in enumerate(SENSOR_FAILURES.values()):
        for sensor_index in range(trained.default_model.channel_count):
            cycles = rng.uniform() + sweep_cycles
            positions_mm = trained.rig.stroke_mm * np.abs(2 * (cycles % 1) - 1)
            if (failure_index + sensor_index) % 2:
                positions_mm = rng.permutation(positions_mm)
            fields_mt = trained.rig.array.simulate_sweep_mt(positions_mm, drift)
            failed_mt = inject_failure(fields_mt[_ONSET_INDEX:, sensor_index], rng)
            fields_mt[_ONSET_INDEX:, sensor_index] = failed_mt
            paper, default = trained.evaluate_models(positions_mm, fields_mt)
            yield paper.drop_first_rows(_ONSET_INDEX), default.drop_first_rows(_ONSET_INDEX)


def evaluate_sensor_failures(
    case: str, trained_rigs: list[TrainedRig], rng: np.random.Generator
) -> Iterator[BenchmarkTarget]:
    paper_runs, default_runs, bounds_um = [], [], []
    for trained in trained_rigs:
        bound_um = trained.rig.compute_bound_um()
        for paper, default in _simulate_sensor_failures(trained, rng):
            paper_runs.append(paper)
            default_runs.append(default)
            bounds_um.append(bound_um)
    paper_ratios = np.array([run.rmse_um for run in paper_runs]) / bounds_um
    default_ratios = np.array([run.rmse_um for run in default_runs]) / bounds_um
    yield BenchmarkTarget(
        "Worst RMSE / healthy bound",
        default_ratios.max(),
        baseline=paper_ratios.max(),
        maximum=_MAX_RMSE_RATIO,
        case=case,
    )
    yield BenchmarkTarget(
        "Worst valid reading, µm",
        max(run.max_error_um for run in default_runs),
        baseline=max(run.max_error_um for run in paper_runs),
        maximum=_MAX_ERROR_UM,
        case=case,
    )
    valid_percent = min(run.valid_percent for run in default_runs)
    yield BenchmarkTarget("Minimum valid, %", valid_percent, minimum=_MIN_VALID_PERCENT, case=case)
    met = [
        ratio <= _MAX_RMSE_RATIO
        and run.max_error_um <= _MAX_ERROR_UM
        and run.valid_percent >= _MIN_VALID_PERCENT
        for ratio, run in zip(default_ratios, default_runs, strict=True)
    ]
    met_percent = 100 * float(np.mean(met))
    yield BenchmarkTarget(f"Of {len(met)} failures, within all three, %", met_percent, case=case)


def evaluate_invalid_inputs(
    trained_rigs: list[TrainedRig], rng: np.random.Generator
) -> Iterator[BenchmarkTarget]:
    valid_percents: dict[str, list[list[float]]] = {}
    for trained in trained_rigs:
        array, stroke_mm = trained.rig.array, trained.rig.stroke_mm
        inside_mm = rng.uniform(0, stroke_mm, _INVALID_SCAN_COUNT)
        overtravel_mm = rng.uniform(0, 5, _INVALID_SCAN_COUNT)
        below_range = rng.random(_INVALID_SCAN_COUNT) < 0.5
        outside_mm = np.where(below_range, -overtravel_mm, stroke_mm + overtravel_mm)
        cases = [
            ("No magnet", array.simulate_sweep_mt(inside_mm, FieldDrift(strength=-1))),
            ("Up to 5 mm off the range", array.simulate_sweep_mt(outside_mm)),
        ]
        for sensor_index in range(trained.default_model.channel_count - 1):
            fields_mt = array.simulate_sweep_mt(inside_mm)
            pair = [sensor_index, sensor_index + 1]
            fields_mt[:, pair] = fields_mt[:, pair[::-1]]
            cases.append(("Two neighbours' wires swapped", fields_mt))
        for case, fields_mt in cases:
            runs = trained.evaluate_models(inside_mm, fields_mt)
            valid_percents.setdefault(case, []).append([run.valid_percent for run in runs])
    for case, percents in valid_percents.items():
        paper_percent, default_percent = np.max(percents, axis=0)
        yield BenchmarkTarget(
            "Maximum valid, %", default_percent, baseline=paper_percent, maximum=2, case=case
        )
