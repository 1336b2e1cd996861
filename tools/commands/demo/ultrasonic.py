"""The `demo ultrasonic` command."""

from pathlib import Path
from typing import Annotated

import typer

from tools.option_checks import resolve_plot_path
from tools.output import JsonFlag, print_json, print_note, print_table, track_progress

_DEFAULT_PLOT = Path("hallservo-ultrasonic.png")


def run_command(
    paper: Annotated[bool, typer.Option("--paper", help="Use the paper's method.")] = False,
    seed: Annotated[
        int, typer.Option(min=0, help="The random seed of the air, products and noise.")
    ] = 0,
    plot: Annotated[
        Path | None, typer.Option(help=f"Plot file; without --json, {_DEFAULT_PLOT}.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Calibrate a simulated 4 × 4 ultrasonic array, measure products, and unplug a sensor.

    The axis tracks a sine during the measurement.

    Example: hallservo demo ultrasonic
    """
    plot_path = resolve_plot_path(plot, _DEFAULT_PLOT, as_json)
    from controller.scenarios.ranging import run_ultrasonic_demo
    from tools.reports.demo_plots import plot_ranging
    from tools.reports.plotting import save_figure

    with track_progress("Simulating two minutes") as report_progress:
        result = run_ultrasonic_demo(seed, paper, report_progress)
    if as_json:
        print_json(result.metrics)
    else:
        print_table("Error on products (simulated)", ("Metric", "Value"), result.metrics.items())
    if plot_path:
        save_figure(plot_ranging(result), plot_path)
        print_note(f"Plot: {plot_path}")
