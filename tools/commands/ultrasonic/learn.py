from pathlib import Path
from typing import Annotated, Any

import typer

from tools.commands.ultrasonic._shared_options import FloorOption, GaugeOption, check_gauge
from tools.options import AxisOption
from tools.output import JsonFlag

_LIVE_FRAME_COUNT = 60


def run_command(
    log: Annotated[
        Path | None,
        typer.Argument(
            metavar="[LOG.csv]",
            help="Columns frame, row, col and distance_mm. Without it, the running axis learns.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.json", help="The file to write, for a log."),
    ] = None,
    floor_mm: FloorOption = None,
    gauge_mm: GaugeOption = None,
    learn_frames: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help=f"Default: all of a log, or {_LIVE_FRAME_COUNT} live."
        ),
    ] = None,
    axis: AxisOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Calibrate each sensor's gain from the empty floor, and its offset from a gauge.

    The exit status is 1 if any node stays unlearned. The other nodes' calibration is saved.

    Example: hallservo ultrasonic learn empty.csv --floor-mm 1000 -o array.json
    """
    from tools.commands.ultrasonic._learn_verdict import report_verdict

    results: dict[str, Any]
    if log and output and floor_mm and not axis:
        from tools.commands.ultrasonic._log_calibration import calibrate_from_log

        check_gauge(gauge_mm, floor_mm)
        results = calibrate_from_log(log, output, floor_mm, gauge_mm, learn_frames)
    elif not (log or output or floor_mm):
        from tools.commands.ultrasonic._live_array import calibrate_live_array

        results = calibrate_live_array(axis, learn_frames or _LIVE_FRAME_COUNT, gauge_mm)
    else:
        raise typer.BadParameter(
            "give LOG.csv with --floor-mm and --output, or none of the three for a running axis."
        )
    report_verdict(results, as_json=as_json)
