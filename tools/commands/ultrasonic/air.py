from pathlib import Path
from typing import Annotated

import typer

from tools.output import JsonFlag, print_json, print_table


def run_command(
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG.csv",
            help="Columns temperature (°C), humidity (%), time (µs), or other units.",
        ),
    ],
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Plot measured and modelled times.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare one sensor's echo times from a fixed target with the speed-of-sound model.

    Example: hallservo ultrasonic air overnight.csv --plot overnight.png
    """
    from controller.simulation.air_validation import compare_air_model
    from controller.storage.files import check_no_overwrite
    from controller.storage.output_paths import check_output_path
    from tools.commands.ultrasonic._air_plot import save_air_plot
    from tools.tables.air_log import read_air_log

    check_no_overwrite([plot], [log])
    check_output_path(plot, ".png")
    comparison = compare_air_model(read_air_log(log), str(log))
    if plot:
        save_air_plot(plot, comparison, log.name)
    metrics = comparison.metrics
    if as_json:
        print_json(metrics)
    else:
        print_table("Echo time against temperature", ("Metric", "Value"), metrics.items())
