"""The `hallservo train` command."""

from pathlib import Path
from typing import Annotated

import typer

from tools.output import JsonFlag


def run_command(
    sweep: Annotated[
        Path,
        typer.Argument(metavar="SWEEP.csv", help="Columns position_mm, hall1_mt ... hallN_mt."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model to write (.onnx).")],
    paper: Annotated[
        bool,
        typer.Option("--paper", help="Use the published method: no drift or fault handling."),
    ] = False,
    nodes: Annotated[
        int | None,
        typer.Option(min=1, max=64, help="Hidden node count. By default, validation selects it."),
    ] = None,
    validate: Annotated[Path | None, typer.Option(help="A separate sweep for validation.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write a one-page HTML report.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a position model on a sweep recorded against any position reference.

    The readings may also be in volts (hall1_v) or counts (hall1_counts), and the rows in any order.

    Example: hallservo train sweep.csv -o model.onnx --report model.html
    """
    from tools.commands._train_runner import run_training

    run_training(sweep, output, paper, nodes, validate, report, as_json)
