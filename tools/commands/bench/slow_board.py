"""The `bench slow-board` command."""

from typing import Annotated

import typer

from tools.option_checks import reject_nan
from tools.output import JsonFlag, print_json, print_table, track_progress

_ROW_LABELS = {
    "scans_per_tick": "Scans per tick",
    "ticks": "Ticks",
    "own_median_us": "Computation on this machine, median, µs",
    "own_worst_us": "Computation on this machine, worst, µs",
    "period_us": "Period, µs",
    "busy_median_us": "Bus time plus scaled computation, median, µs",
    "busy_worst_us": "Bus time plus scaled computation, worst, µs",
    "overruns": "Overruns (target: 0)",
    "missed_ticks": "Missed ticks",
    "largest_factor": "Maximum factor with no overrun",
    "largest_factor_p99": "Maximum factor with 1% overruns",
}


def run_command(
    factor: Annotated[
        float,
        typer.Option(
            min=1,
            max=100,
            callback=reject_nan,
            help="The board's slowdown relative to this machine.",
        ),
    ] = 5.0,
    duration_s: Annotated[
        float,
        typer.Option(
            "--seconds", min=1, max=600, callback=reject_nan, help="Simulated time at each rate."
        ),
    ] = 10.0,
    as_json: JsonFlag = False,
) -> None:
    """Run every feature at 200 and 500 Hz, on a simulated board that is slower than this one.

    Example: hallservo bench slow-board
    """
    from tools.benchmarks.slow_board import run_benchmark

    with track_progress("Slow board") as report_progress:
        metrics = run_benchmark(factor, duration_s, report_progress)
    if as_json:
        print_json(metrics)
        return
    runs = metrics["runs"]
    print_table(
        f"Computation time multiplied by {factor:g} (simulated)",
        ("", *[f"{run['rate_hz']:g} Hz" for run in runs]),
        [(label, *[run[key] for run in runs]) for key, label in _ROW_LABELS.items()],
    )
    for run in runs:
        if run["fault"]:
            print(f"At {run['rate_hz']:g} Hz a fault ended the run. {run['fault']}")
