from pathlib import Path
from typing import Annotated

import typer

from tools.commands.collision import ColumnOption, RateOption


def run_command(
    model: Annotated[Path, typer.Argument(help="A model file from `collision train`.")],
    file: Annotated[Path, typer.Argument(help="A WAV or CSV recording.")],
    alarms: Annotated[
        bool, typer.Option("--alarms", help="List the alarms that the loop would raise instead.")
    ] = False,
    rate_hz: RateOption = None,
    column: ColumnOption = None,
) -> None:
    """Label each half second of a recording.

    Prints CSV: the window's start time, its label, and a score that exceeds 1 for a collision.
    A vibration level that differs from the training data from the start is reported on stderr.

    Example: hallservo collision classify collision.json run.wav
    """
    from tools.commands.collision._baseline_playback import BaselinePlayback

    playback = BaselinePlayback(model, file, rate_hz, column or [])
    if alarms:
        print("time_s,label,score,kind")
        for alarm in playback.iter_alarms():
            print(f"{alarm.time_s:.3f},{alarm.axis},{alarm.score:.2f},{alarm.kind}")
        return
    for start_s, label, score in playback.iter_labels():
        # Print the header with the first row, so that a rejected file leaves stdout empty.
        header = "" if start_s else "time_s,label,score\n"
        print(f"{header}{start_s:.1f},{label},{score:.2f}")
