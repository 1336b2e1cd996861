"""`hallservo state adopt`: assigns stored state to a rig."""

from pathlib import Path
from typing import Annotated

import typer


def run_command(config: Annotated[Path, typer.Argument(help="The rig's YAML file.")]) -> None:
    """Assign the stored parameters and ultrasonic calibration whose rig is unknown to this rig.

    Example: hallservo state adopt rig.yaml
    """
    from controller.config.loader import load_config
    from controller.config.rig_state import RigState
    from controller.storage.paths import get_user_state_directory

    state = RigState(load_config(config), get_user_state_directory(config.stem))
    if files := state.list_unassigned_files():
        directory = state.adopt_files()
        print(f"Adopted {', '.join(map(str, files))}. The state of {config} is in {directory}.")
    else:
        print(f"There is no unassigned state for {config}. Nothing was changed.")
