"""`hallservo record`: saves the flight recorder's history."""

import shutil
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from controller.errors import HallservoError
from tools.option_checks import check_recording_output
from tools.options import AxisOption
from tools.output import JsonFlag, print_json, print_note
from tools.running_axes import connect_running_axis

_POLL_INTERVAL_S = 0.1


def run_command(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.mcap", help="Copy the recording here."),
    ] = None,
    axis: AxisOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Save a running axis's recent history (30 s by default), and print the file's path.

    Example: hallservo record -o odd-noise.mcap
    """
    from controller.storage.files import open_atomic

    check_recording_output(output)
    with closing(connect_running_axis(axis)) as client:
        after_s = client.send_request("record")["after_s"]
        print_note(f"Recording for {after_s:g} s more (recorder.after_s), then saving...")
        while (state := client.send_request("recordings"))["saving"]:
            time.sleep(_POLL_INTERVAL_S)
    if state["problem"]:
        raise HallservoError(state["problem"])
    saved_path = Path(state["file"])
    if output:
        with saved_path.open("rb") as source, open_atomic(output) as target:
            shutil.copyfileobj(source, target)
    if as_json:
        print_json({"file": output or saved_path})
    else:
        print(output or saved_path)
