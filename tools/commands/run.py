"""`hallservo run`: runs the service."""

from typing import Annotated

import typer

from tools.option_checks import check_recording_output
from tools.options import ConfigArgument, RecordOption, SimFlag, resolve_config_path
from tools.output import JsonFlag, print_json


def run_command(
    config: ConfigArgument = None,
    sim: SimFlag = False,
    listen: Annotated[
        int | None,
        typer.Option(
            metavar="PORT",
            min=0,
            max=65535,
            help="Serve the simulated master's bus as slcan on 127.0.0.1.",
        ),
    ] = None,
    duration_s: Annotated[
        float | None, typer.Option("--duration", min=0, help="Stop after this many seconds.")
    ] = None,
    record: RecordOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the service. The axis stays disabled until a master or `move` enables it.

    Example: hallservo run --sim --listen 5000
    """
    path = resolve_config_path(config, sim)
    check_recording_output(record)
    from controller.config.loader import load_complete_config
    from controller.service.axis_service import AxisService

    # Default simulators on different gateway ports need different axis names.
    name = path.stem if config or listen is None else f"{path.stem}-{listen}"
    service = AxisService(name, lambda: load_complete_config(path, sim), record)
    timing = service.run_until_stopped(listen, duration_s)
    if as_json:
        print_json(timing)
