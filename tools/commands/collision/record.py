from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from controller.errors import HallservoError
from tools.options import AxisOption
from tools.output import JsonFlag, print_json, track_progress
from tools.running_axes import connect_running_axis


def run_command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Files are saved in DIR/LABEL.")],
    label: Annotated[str, typer.Option(help="normal, or the axis that collides.")] = "normal",
    seconds: Annotated[
        float, typer.Option(min=1, max=3600, help="The duration, counted while the motor is on.")
    ] = 60.0,
    axis: AxisOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Record the running axis's vibration and commanded motion during normal operation.

    This command never moves the stage.

    Example: hallservo collision record recordings --seconds 60
    """
    from controller.commissioning.vibration_segments import split_segments
    from tools.commands.collision._vibration_stream import stream_vibration_ticks
    from tools.tables.vibration_dataset import LABEL_PATTERN
    from tools.tables.vibration_recordings import save_segment

    if not LABEL_PATTERN.fullmatch(label) or not seconds >= 1:
        raise typer.BadParameter(
            "--label must be 1 to 32 letters, digits, _, - or spaces, and --seconds at least 1"
        )
    output_directory = directory / label.lower()
    paths, recorded_s = [], 0.0
    with (
        closing(connect_running_axis(axis)) as client,
        track_progress("Recording") as report_progress,
    ):
        # Create it first, so that a permission error does not discard a long recording.
        output_directory.mkdir(parents=True, exist_ok=True)
        for segment in split_segments(stream_vibration_ticks(client, seconds, report_progress)):
            paths.append(save_segment(segment, output_directory))
            recorded_s += segment.duration_s
    if not paths:
        raise HallservoError(
            "Nothing was saved: there was no continuous half second with the motor on. "
            "Enable the axis, and see whether `hallservo status` counts missed ticks."
        )
    if as_json:
        print_json({"seconds": recorded_s, "takes": paths})
    else:
        print(f"Saved {recorded_s:.1f} s in {len(paths)} recording(s) under {output_directory}.")
