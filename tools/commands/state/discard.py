"""`hallservo state discard`: replaces stored state with backups."""

from pathlib import Path
from typing import Annotated

import typer


def run_command(config: Annotated[Path, typer.Argument(help="The rig's YAML file.")]) -> None:
    """Rename the stored parameters and ultrasonic calibration whose rig is unknown to *.backup.

    Example: hallservo state discard rig.yaml
    """
    from controller.config.loader import load_config
    from controller.config.rig_state import RigState
    from controller.storage.paths import get_user_state_directory

    state = RigState(load_config(config), get_user_state_directory(config.stem))
    files = state.list_unassigned_files()
    archive_paths = state.discard_files()
    for path in archive_paths:
        print(f"Discarded. To undo that, restore the original name of {path}")
    if files and not archive_paths:
        print(f"{config} starts without {', '.join(map(str, files))}, which its owner keeps.")
    if not files:
        print(f"There is no unassigned state for {config}. Nothing was changed.")
