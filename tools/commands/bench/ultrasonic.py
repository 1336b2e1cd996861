"""The `bench ultrasonic` command."""

from pathlib import Path
from typing import Annotated

import typer

from tools.benchmarks.targets import encode_targets
from tools.commands.bench._tables import print_targets
from tools.output import JsonFlag, print_json, print_table, track_progress

_TARGET_KEYS = ("what", "baseline", "measured", "limit", "met")

_METHODS = ("raw", "own_last_zero", "paper_additive", "paper", "default", "noise_floor")


def _format_errors(score: dict[str, float] | None) -> str | None:
    return f"{score['mape_pct']:.3g} / {score['worst_pct']:.2g}" if score else None


def _format_scenario_row(name: str, scores: dict[str, dict[str, float]]) -> list[str | None]:
    errors = [_format_errors(scores.get(method)) for method in _METHODS]
    return [name, *errors, f"{scores['default']['valid_pct']:.2f}"]


def run_command(
    seeds: Annotated[int, typer.Option(min=1, max=100, help="The number of seeds to pool.")] = 5,
    first_seed: Annotated[
        int, typer.Option(min=0, help="The first random seed. Development used 100 to 115.")
    ] = 1,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw the paper scenario's heat map.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score the ultrasonic correctors on simulated arrays. Takes about a minute.

    Example: hallservo bench ultrasonic --seeds 1
    """
    from tools.benchmarks.ultrasonic import suite

    with track_progress("Simulating") as report_progress:
        metrics, targets = suite.run_benchmark(
            range(first_seed, first_seed + seeds), report_progress
        )
    if plot:
        from tools.benchmarks.ultrasonic.paper_map import save_paper_map

        save_paper_map(plot, first_seed)
    if as_json:
        print_json({**metrics, "targets": encode_targets(targets, _TARGET_KEYS)})
        return
    print_table(
        "Mean / worst absolute error on covered nodes, in % (simulated)",
        ("Scenario", *(name.replace("_", " ").capitalize() for name in _METHODS), "Valid, %"),
        (_format_scenario_row(name, scores) for name, scores in metrics["scenarios"].items()),
    )
    print_table(
        "Disturbances, with the default method (simulated)",
        ("Scenario", "Valid, %", "Valid but wrong, %", "Worst valid error, mm"),
        ((name, *score.values()) for name, score in metrics["disturbances"].items()),
    )
    print_table("Cost", list(metrics["cost"][0]), (list(row.values()) for row in metrics["cost"]))
    print_targets(
        "Targets. The baseline is the paper's method: published for its scenario, else measured",
        targets,
    )
