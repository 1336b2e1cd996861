"""The `bench tracking` command."""

from typing import Annotated, Any

import typer

from tools.benchmarks.targets import encode_targets
from tools.commands.bench._tables import print_metric_rows, print_targets
from tools.output import JsonFlag, format_cell, print_json, print_table, track_progress

_TARGET_KEYS = ("what", "measured", "at_most", "met")

_SINE_COLUMNS = {
    "tracking_mean_um": "Mean, µm",
    "tracking_peak_um": "Peak, µm",
    "position_rmse_um": "Position RMSE, µm",
    "gain_db": "Gain margin, dB",
    "phase_deg": "Phase margin, °",
}
_STAGE_COLUMNS = {
    "mass_kg": "kg",
    "friction_n": "N",
    "delay_ticks": "Ticks",
    "resonance_hz": "Hz",
    "gain_db": "dB",
    "phase_deg": "°",
    "mean_um": "Mean, µm",
    "peak_um": "Peak, µm",
    "stage_time_s": "Tune, s",
    "failure": "Failure",
}


def _format_motion(metrics: dict[str, float | None] | None) -> str:
    if metrics is None:
        return "fault"
    displayed = {name: value for name, value in metrics.items() if name != "profile_ms"}
    return ", ".join(f"{name} {format_cell(value) or 'never'}" for name, value in displayed.items())


def _print_metrics(metrics: dict[str, Any]) -> None:
    sine, motions = metrics["sine"], metrics["motions"]
    print_metric_rows(
        "The paper's sine, against the true position (simulated); margins by python-control",
        _SINE_COLUMNS,
        sine.items(),
    )
    print_table(
        "Other motions. Settling is to ±5 µm, from the end of the profile",
        ("", *motions),
        (
            (name, *(_format_motion(case[name]) for case in motions.values()))
            for name in motions["ours_1000_hz"]
        ),
    )
    if metrics["stages"]:
        rows = ((row["seed"], row) for row in metrics["stages"])
        print_metric_rows("Random stages, after `tune` alone", _STAGE_COLUMNS, rows, "Seed")


def run_command(
    seed: Annotated[
        int,
        typer.Option(
            min=0, help="The seed of the noise and first stage. Development used 0 and 100 upwards."
        ),
    ] = 1,
    stages: Annotated[int, typer.Option(min=0, max=1000, help="The number of random stages.")] = 30,
    as_json: JsonFlag = False,
) -> None:
    """Compare tracking with plain PIDs, and test `tune` on random stages, in simulation.

    Takes over a minute, and about 12 s more for each stage.

    Example: hallservo bench tracking --stages 3
    """
    from tools.benchmarks.tracking import suite

    with track_progress("Simulating") as report_progress:
        metrics, targets = suite.run_benchmark(seed, stages, report_progress)
    if as_json:
        print_json({**metrics, "targets": encode_targets(targets, _TARGET_KEYS)})
    else:
        _print_metrics(metrics)
        print_targets("Targets", targets)
