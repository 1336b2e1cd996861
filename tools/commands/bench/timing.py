"""The `bench timing` command."""

from pathlib import Path
from typing import Annotated

import typer

from tools.commands.bench._tables import print_targets
from tools.option_checks import reject_nan, resolve_plot_path
from tools.output import JsonFlag, print_json, print_note, print_table, track_progress

_DEFAULT_PLOT = Path("hallservo-timing.png")
_LATENCY_TITLES = {"late_us": "Wake-up", "command_us": "Drive command sent, excluding scan time"}


def run_command(
    trial_s: Annotated[
        float,
        typer.Option(
            "--seconds", min=0.5, max=600, callback=reject_nan, help="The duration of each trial."
        ),
    ] = 4.0,
    rate_trial_s: Annotated[
        float,
        typer.Option(
            "--rate-seconds",
            min=0.5,
            max=600,
            callback=reject_nan,
            help="The duration of the trial at each loop rate.",
        ),
    ] = 30.0,
    plot: Annotated[
        Path | None, typer.Option(help=f"Plot file; without --json, {_DEFAULT_PLOT}.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare the loop's jitter with cyclictest and a plain Python loop, idle and under load.

    It needs rt-tests and real-time priority, runs on the simulated rig, and takes 3 minutes.

    Example: sudo hallservo bench timing
    """
    plot_path = resolve_plot_path(plot, _DEFAULT_PLOT, as_json)
    from tools.benchmarks.timing import suite
    from tools.benchmarks.timing.histogram import plot_histogram
    from tools.reports.plotting import save_figure

    with track_progress("Timing") as report_progress:
        result = suite.run_benchmark(trial_s, rate_trial_s, report_progress)
    metrics = result.metrics
    if as_json:
        print_json(metrics)
    else:
        for name, title in _LATENCY_TITLES.items():
            rows = [
                (condition, loop, *row[name].values(), row["missed"])
                for condition in suite.CONDITIONS
                for loop, row in metrics[condition].items()
                if row[name]
            ]
            print_table(
                f"{title}: µs after the deadline",
                ("", "", "p50", "p99", "p99.9", "Worst", "Missed"),
                rows,
            )
        print_table("Computation time per tick", ("Part", "µs"), metrics["costs_us"].items())
        print_targets("Ratios", suite.evaluate_targets(metrics))
    if plot_path:
        save_figure(plot_histogram(result), plot_path)
        print_note(f"Plot: {plot_path}")
