"""Runs every controller on the same rig and noise, and compares the metrics with the targets."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from controller.commissioning.tuning.gains import convert_to_feedback
from controller.commissioning.tuning.plan import TuningPlan
from controller.commissioning.tuning.procedure import tune_axis
from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.scenarios.reference_rig import build_paper_settings, load_reference_settings
from controller.scenarios.sine_tracking import track_sine
from controller.service.session import AxisSession
from models.plant.hall_array import REFERENCE_DRIFT
from models.position.model import PositionModel, load_bundled_model
from tools.benchmarks.targets import BenchmarkTarget
from tools.benchmarks.tracking.best_pid import GAIN_MARGIN_DB, PHASE_MARGIN_DEG, find_best_pids
from tools.benchmarks.tracking.motions import run_motions
from tools.benchmarks.tracking.oracle import compute_oracle_margins, import_python_control
from tools.benchmarks.tracking.stages import build_true_plant, evaluate_tuned_stage

TrackingRow = dict[str, Any]
_SLOW_RATES_HZ = (200, 500)
_MOTION_TEST_CASES = ("ours_1000_hz", "best_pid_1000_hz", "best_pid_200_hz", "paper_200_hz")
_FAILED_SENSOR_INDEX = 3


def _build_cases(model: PositionModel) -> dict[str, Settings]:
    """The default law ("ours") has the bundled gains at 1 kHz, and tuned gains at other rates."""
    reference = load_reference_settings()
    min_mean_pid, min_peak_pid = find_best_pids(reference)
    cases = {
        "ours_1000_hz": reference,
        "best_pid_1000_hz": apply_overrides(reference, {"control": min_mean_pid}),
        "least_peak_pid_1000_hz": apply_overrides(reference, {"control": min_peak_pid}),
    }
    for rate_hz in _SLOW_RATES_HZ[::-1]:
        settings = apply_overrides(reference, {"loop.rate_hz": float(rate_hz)})
        plan = TuningPlan.from_settings(settings, model.range_mm)
        tuned_control = tune_axis(settings, model, plan).identification.control
        cases[f"ours_{rate_hz}_hz"] = apply_overrides(settings, {"control": tuned_control})
        pid_overrides = {"control": find_best_pids(settings)[0], "limits.following_error_mm": 1.5}
        cases[f"best_pid_{rate_hz}_hz"] = apply_overrides(settings, pid_overrides)
    return cases | {"paper_200_hz": build_paper_settings()}


def _inject_sensor_failure(session: AxisSession) -> None:
    assert session.simulation
    sensors = session.simulation.sensors
    sensors.stuck_v[_FAILED_SENSOR_INDEX] = sensors.supply_v / 2


def _summarize_stages(rows: Sequence[TrackingRow]) -> TrackingRow:
    succeeded = [row for row in rows if "failure" not in row]
    within_margins = [
        row
        for row in succeeded
        if row["stable"]
        and row["gain_db"] >= GAIN_MARGIN_DB
        and row["phase_deg"] >= PHASE_MARGIN_DEG
    ]
    return {
        "stages": len(rows),
        "failed": len(rows) - len(succeeded),
        "without_margins": len(rows) - len(within_margins),
        "unstable_with_other_mass": len(rows) - sum(row["bears_mass_change"] for row in succeeded),
        "median_mean_um": median(row["mean_um"] for row in succeeded) if succeeded else None,
        "worst_mean_um": max((row["mean_um"] for row in succeeded), default=None),
        "longest_tune_s": max((row["stage_time_s"] for row in succeeded), default=None),
    }


def _evaluate_targets(
    sine: dict[str, TrackingRow], motions: dict[str, TrackingRow], stages: TrackingRow
) -> list[BenchmarkTarget]:
    def get_mean_um(name: str) -> float:
        return float(sine[name]["tracking_mean_um"])

    default, moves = sine["ours_1000_hz"], motions["ours_1000_hz"]
    pid_peak_um = min(row["tracking_peak_um"] for name, row in sine.items() if "pid_1000" in name)
    peak_limit_um = min(5, pid_peak_um)
    settling_times_ms: list[Any] = [
        (moves[name] or {}).get("settling_ms") for name in ("move_5_mm", "move_5_mm_back")
    ]
    settling_ms = None if None in settling_times_ms else max(settling_times_ms)
    rows: list[tuple[str, float | None, float]] = [
        ("Sine: mean error, µm", get_mean_um("ours_1000_hz"), 1),
        ("Sine: peak error, µm; also below any PID's", default["tracking_peak_um"], peak_limit_um),
        ("Sine: RMSE of the reported position, µm", default["position_rmse_um"], 1.2),
        ("Sine in the drift case: mean, µm", get_mean_um("ours_drifted"), 2),
        ("Sine with a failed sensor: mean, µm", get_mean_um("ours_failed_sensor"), 2),
    ]
    for rate_hz in _SLOW_RATES_HZ:
        mean_um = get_mean_um(f"ours_{rate_hz}_hz")
        limit_um = get_mean_um(f"best_pid_{rate_hz}_hz") / 2
        rows.append((f"Sine at {rate_hz} Hz: mean, µm; half the PID's", mean_um, limit_um))
    rows.append(("5 mm move: settling to ±5 µm, ms", settling_ms, 50))
    if stages["stages"]:
        rows += [
            ("Random stages: without 6 dB and 35°", stages["without_margins"], 0),
            ("Random stages: unstable at ±30% of mass", stages["unstable_with_other_mass"], 0),
            ("Random stages: median mean error, µm", stages["median_mean_um"], 1.5),
            ("Random stages: worst mean error, µm", stages["worst_mean_um"], 10),
            ("Random stages: longest tune, s", stages["longest_tune_s"], 60),
        ]
    return [
        BenchmarkTarget(description, value, maximum=limit) for description, value, limit in rows
    ]


def run_benchmark(
    seed: int, stage_count: int, report_progress: Callable[[float], None]
) -> tuple[dict[str, Any], list[BenchmarkTarget]]:
    """`seed` is the noise seed, and the seed of the first random stage."""
    import_python_control()
    model = load_bundled_model()
    cases = {
        name: apply_overrides(settings, {"simulator.seed": seed})
        for name, settings in _build_cases(model).items()
    }
    # The PID optimisation takes about as long as three cases.
    progress_steps = iter(range(4, 4 + len(cases) + stage_count))
    step_count = 3 + len(cases) + stage_count
    sine, motions = {}, {}
    for name, settings in cases.items():
        case_model = load_bundled_model(paper=True) if name == "paper_200_hz" else model
        feedback = convert_to_feedback(settings.control)
        margins = compute_oracle_margins(build_true_plant(settings), feedback)
        sine[name] = track_sine(settings, case_model).compute_metrics() | margins._asdict()
        if name in _MOTION_TEST_CASES:
            motions[name] = run_motions(settings, case_model)
        report_progress(next(progress_steps) / step_count)
    default = cases["ours_1000_hz"]
    drifted = apply_overrides(default, {"simulator.sensors.drift": REFERENCE_DRIFT})
    sine["ours_drifted"] = track_sine(drifted, model).compute_metrics()
    failed_sensor_trace = track_sine(default, model, prepare=_inject_sensor_failure)
    sine["ours_failed_sensor"] = failed_sensor_trace.compute_metrics()
    rows = []
    for stage_seed in range(seed, seed + stage_count):
        rows.append(evaluate_tuned_stage(stage_seed, model))
        report_progress(next(progress_steps) / step_count)
    summary = _summarize_stages(rows)
    metrics = {
        "simulated": True,
        "seed": seed,
        "sine": sine,
        "motions": motions,
        "stages": rows,
        "stages_summary": summary,
    }
    return metrics, _evaluate_targets(sine, motions, summary)
