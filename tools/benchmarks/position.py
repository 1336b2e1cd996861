"""Compares the position estimator with the paper's method and the Cramér-Rao bound."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace

import numpy as np

from models.plant.hall_array import NO_DRIFT, REFERENCE_DRIFT, FieldDrift, HallArraySettings
from models.position.field_map import ZERO_VOLTS_MT
from models.position.training.assessment import ModelEvaluation
from tools.benchmarks.position_cost import measure_cost
from tools.benchmarks.position_faults import evaluate_invalid_inputs, evaluate_sensor_failures
from tools.benchmarks.position_rigs import (
    MAGNET_SHAPES,
    BenchmarkRig,
    TrainedRig,
    generate_random_rig,
    sample_drift,
)
from tools.benchmarks.position_variants import score_calibrated_variants
from tools.benchmarks.reference_model import SWEEP_MM, create_reference_array
from tools.benchmarks.targets import BenchmarkTarget

SCAN_COUNT = 2000
_WARNING_DRIFT = FieldDrift(-0.05, 0.2, 2.0)


def _train_reference_rig(seed: int, settings: HallArraySettings | None = None) -> TrainedRig:
    rig = BenchmarkRig(create_reference_array(seed, settings), float(SWEEP_MM[-1]))
    return TrainedRig.from_rig(rig, len(SWEEP_MM))


def _evaluate_random_positions(
    trained: TrainedRig, rng: np.random.Generator, drift: FieldDrift = NO_DRIFT
) -> tuple[ModelEvaluation, ModelEvaluation]:
    positions_mm = rng.uniform(0, trained.rig.stroke_mm, SCAN_COUNT)
    fields_mt = trained.rig.array.simulate_sweep_mt(positions_mm, drift)
    return trained.evaluate_models(positions_mm, fields_mt)


def _build_rmse_target(
    case: str, paper: ModelEvaluation, default: ModelEvaluation, max_um: float | None
) -> BenchmarkTarget:
    return BenchmarkTarget(
        "RMSE, µm", default.rmse_um, baseline=paper.rmse_um, maximum=max_um, case=case
    )


def _build_sigma_target(case: str, evaluation: ModelEvaluation) -> BenchmarkTarget:
    ratio = evaluation.reported_sigma_um / evaluation.rmse_um
    return BenchmarkTarget("Reported σ / RMSE", ratio, minimum=0.75, maximum=1.25, case=case)


def _evaluate_reference_rig(
    trained: TrainedRig, rng: np.random.Generator
) -> Iterator[BenchmarkTarget]:
    paper, default = _evaluate_random_positions(trained, rng)
    yield _build_rmse_target("Reference rig", paper, default, 2.4)
    yield _build_sigma_target("Reference rig", default)

    paper, default = _evaluate_random_positions(trained, rng, REFERENCE_DRIFT)
    yield _build_rmse_target("Drift case", paper, default, 3)
    improvement = paper.rmse_um / default.rmse_um
    yield BenchmarkTarget("Improvement factor", improvement, minimum=10, case="Drift case")
    yield _build_sigma_target("Drift case", default)

    positions_mm = rng.uniform(0, trained.rig.stroke_mm, SCAN_COUNT)
    drifts = rng.uniform(-1, 1, (SCAN_COUNT, 3)) * astuple(REFERENCE_DRIFT)
    scans_mt = [
        trained.rig.array.simulate_sweep_mt(position_mm, FieldDrift(*drift))
        for position_mm, drift in zip(positions_mm[:, None], drifts, strict=True)
    ]
    paper, default = trained.evaluate_models(positions_mm, np.concatenate(scans_mt))
    yield _build_rmse_target("Another drift in every scan", paper, default, 3)

    paper, default = _evaluate_random_positions(trained, rng, _WARNING_DRIFT)
    yield _build_rmse_target("Drift at the warning threshold", paper, default, None)


def _evaluate_disturbances(seed: int, rng: np.random.Generator) -> Iterator[BenchmarkTarget]:
    """Evaluate the disturbances that need no closed loop, on imperfect sensors."""
    imperfect = HallArraySettings(imperfect=True)
    trained = _train_reference_rig(seed, imperfect)
    track_trained = _train_reference_rig(seed, replace(imperfect, track_field_mt=5))
    array = trained.rig.array
    positions_mm = rng.uniform(0, trained.rig.stroke_mm, SCAN_COUNT)
    clean_mt = array.simulate_sweep_mt(positions_mm)
    low_supply_mt = 0.98 * (clean_mt - ZERO_VOLTS_MT) + ZERO_VOLTS_MT
    mains_mt = 0.5 * np.sin(2 * np.pi * 50e-3 * np.arange(SCAN_COUNT))[:, None] * array.gains
    cases = {
        "Supply 2% low": trained.evaluate_models(positions_mm, low_supply_mt),
        "50 Hz pickup, 0.5 mT": trained.evaluate_models(positions_mm, clean_mt + mains_mt),
        "Magnet track, 5 mT": _evaluate_random_positions(track_trained, rng),
    }
    for case, (paper, default) in cases.items():
        yield _build_rmse_target(case, paper, default, 3)
        yield BenchmarkTarget("Valid, %", default.valid_percent, minimum=99.9, case=case)


def _evaluate_calibrated_variants(seed: int) -> Iterator[BenchmarkTarget]:
    for name, paper_um, default_um, valid_percent in score_calibrated_variants(seed):
        case = f"{name}, after calibrate"
        yield BenchmarkTarget("RMSE, µm", default_um, baseline=paper_um, maximum=3, case=case)
        yield BenchmarkTarget("Valid, %", valid_percent, minimum=99.9, case=case)


def _evaluate_rigs(
    name: str, trained_rigs: list[TrainedRig], rng: np.random.Generator, cuboid: bool
) -> Iterator[BenchmarkTarget]:
    """Evaluate without and with drift. Under drift, only `cuboid` magnets have targets."""
    for drifting in (False, True):
        drifts = [sample_drift(rng) if drifting else NO_DRIFT for _ in trained_rigs]
        paper_ratios, default_ratios, sigma_ratios, valid_percents = [], [], [], []
        for trained, drift in zip(trained_rigs, drifts, strict=True):
            bound_um = trained.rig.compute_bound_um(drift)
            paper, default = _evaluate_random_positions(trained, rng, drift)
            paper_ratios.append(paper.rmse_um / bound_um)
            default_ratios.append(default.rmse_um / bound_um)
            sigma_ratios.append(default.reported_sigma_um / default.rmse_um)
            valid_percents.append(default.valid_percent)
        case = f"{name}, drifted" if drifting else name
        has_target = cuboid or not drifting
        yield BenchmarkTarget(
            "Worst RMSE / bound",
            float(np.max(default_ratios)),
            baseline=float(np.max(paper_ratios)),
            maximum=1.5 if has_target else None,
            case=case,
        )
        yield BenchmarkTarget(
            "Minimum valid, %", min(valid_percents), minimum=99.9 if has_target else None, case=case
        )
        yield BenchmarkTarget(
            "Worst reported σ / RMSE",
            max(sigma_ratios, key=lambda ratio: abs(ratio - 1)),
            minimum=0.75 if has_target else None,
            maximum=1.25 if has_target else None,
            case=case,
        )


def run_benchmark(
    seed: int, rig_count: int, report_progress: Callable[[float], None]
) -> list[BenchmarkTarget]:
    rng = np.random.default_rng(seed)
    reference = _train_reference_rig(seed)
    targets = [
        *_evaluate_reference_rig(reference, rng),
        *_evaluate_disturbances(seed, rng),
        *_evaluate_calibrated_variants(seed),
    ]
    random_rigs = []
    for index in range(rig_count):
        report_progress(0.05 + 0.3 * index / rig_count)
        random_rigs.append(TrainedRig.from_rig(generate_random_rig(rng)))
    targets += _evaluate_rigs(f"{rig_count} random rigs", random_rigs, rng, cuboid=True)
    shapes = MAGNET_SHAPES if importlib.util.find_spec("magpylib") else ()
    shape_rig_count = max(rig_count // 4, 1)
    for index, shape in enumerate(shapes):
        report_progress(0.4 + 0.1 * index)
        shape_rigs = [
            TrainedRig.from_rig(generate_random_rig(rng, shape)) for _ in range(shape_rig_count)
        ]
        targets += _evaluate_rigs(f"{shape_rig_count} rigs, {shape}", shape_rigs, rng, cuboid=False)
    report_progress(0.7)
    targets += evaluate_sensor_failures("A sensor fails, reference rig", [reference], rng)
    large_rigs = [trained for trained in random_rigs if trained.default_model.channel_count >= 9]
    if large_rigs:
        case = f"A sensor fails, {len(large_rigs)} random rigs"
        targets += evaluate_sensor_failures(case, large_rigs, rng)
    report_progress(0.85)
    targets += evaluate_invalid_inputs([reference, *random_rigs], rng)
    targets += measure_cost(reference.rig, reference.default_model, reference.paper_model)
    return targets
