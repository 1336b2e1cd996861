"""The `hallservo locate` command."""

from pathlib import Path
from typing import Annotated

import typer


def run_command(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL.onnx", help="A model written by train or calibrate.")
    ],
    readings: Annotated[
        Path, typer.Argument(metavar="READINGS.csv", help="Columns hall1_mt ... hallN_mt.")
    ],
) -> None:
    """Print the position of each row of Hall readings, as CSV.

    Each row is one scan, in mT, volts (hall1_v) or counts (hall1_counts). Positions are not
    filtered, but the sensor fault state and the drift estimate persist between rows. An invalid
    row has valid 0, position nan and the cause in `problem`. It does not change the exit status.

    Example: hallservo locate model.onnx readings.csv
    """
    from controller.storage.position_model_file import read_position_model
    from tools.commands._locate_output import print_positions

    print_positions(read_position_model(model), readings)
