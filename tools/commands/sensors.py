"""The `sensors` command."""

import math
import sys
import time
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from controller.errors import HallservoError
from tools.option_checks import reject_nan
from tools.options import ConfigArgument, SimFlag, resolve_config_path
from tools.output import JsonFlag, print_json, print_note

_NON_INTERACTIVE_DURATION_S = 4.0


def run_command(
    config: ConfigArgument = None,
    sim: SimFlag = False,
    duration_s: Annotated[
        float | None,
        typer.Option(
            "--seconds",
            min=0,
            callback=reject_nan,
            help="Duration. Default: until Ctrl-C, or 4 without a terminal.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each Hall sensor, live, while you move the magnet by hand.

    The peak should pass along the sensors in order. It needs no drive, no CAN and no model. The
    exit status is 1 if there is no reading, or if a sensor is stuck.

    Example: hallservo sensors rig.yaml
    """
    path = resolve_config_path(config, sim)
    from rich.live import Live

    from controller.commissioning.diagnostics.sensor_monitor import (
        FRAME_PERIOD_S,
        HallSensorMonitor,
    )
    from controller.config.loader import load_config
    from tools.doctor.position_checks import check_model_file
    from tools.doctor.sensor_view import LiveSensorView

    settings = load_config(path, sim).settings
    is_interactive = sys.stdout.isatty() and not as_json
    if duration_s is None:
        duration_s = math.inf if is_interactive else _NON_INTERACTIVE_DURATION_S
    with ExitStack() as exit_stack:
        model_result, model = check_model_file(settings)
        if model_result.status == "fail":
            print_note(f"The model is not used: {model_result.found}")
        monitor = HallSensorMonitor(settings, model, exit_stack)
        view = LiveSensorView(monitor, settings.hall)
        live = None if as_json else exit_stack.enter_context(Live(auto_refresh=False))
        if is_interactive:
            print_note("Move the stage from end to end by hand. Press Ctrl-C to exit.")
        with suppress(KeyboardInterrupt):
            for _ in monitor.iterate_frames(duration_s):
                if live:
                    live.update(view.build_table(), refresh=is_interactive)
                if is_interactive and settings.simulated:
                    time.sleep(FRAME_PERIOD_S)
    if not (as_json or is_interactive):
        print()
    if as_json:
        print_json(view.get_results())
    if failure_message := view.get_failure_message():
        raise HallservoError(failure_message)
