"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from controller.storage.paths import SIMULATOR_CONFIG_PATH

AxisOption = Annotated[
    str | None, typer.Option("--axis", "-a", help="The axis name, if several axes are running.")
]
ConfigArgument = Annotated[
    Path | None, typer.Argument(metavar="[CONFIG]", help="The axis's YAML file.")
]
SimFlag = Annotated[bool, typer.Option("--sim", help="Use the simulated rig.")]
RecordOption = Annotated[
    Path | None, typer.Option(metavar="FILE.mcap", help="Record the entire run, for `replay`.")
]


def resolve_config_path(config: Path | None, sim: bool) -> Path:
    if config is None and not sim:
        raise typer.BadParameter("give a configuration, or --sim for the simulated rig")
    return config or SIMULATOR_CONFIG_PATH
