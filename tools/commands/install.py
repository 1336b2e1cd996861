"""The `install` command."""

from pathlib import Path
from typing import Annotated

import typer

from tools.output import print_note


def run_command(
    config: Annotated[
        Path | None,
        typer.Argument(
            metavar="[CONFIG]", help="An axis's YAML file. Omit it to install only the units."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the planned steps.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Back up and replace this axis's installed files.")
    ] = False,
    root: Annotated[
        Path,
        typer.Option(metavar="DIR", file_okay=False, help="Install into an image; start nothing."),
    ] = Path("/"),
) -> None:
    """Install an axis as a service that starts at boot, and start it, disabled.

    It copies the configuration, the model, the calibration, the gains and every other referenced
    file to /etc/hallservo, and sets up the user, the udev rules and the CAN links.

    Example: sudo hallservo install rig.yaml
    """
    from tools.install.planner import build_install_plan

    plan = build_install_plan(config, root, replace)
    if dry_run:
        for step in plan.steps:
            print(f"would {step.description}")
    else:
        plan.execute_steps(lambda description: print(description, flush=True))
    for text in plan.notes:
        print_note(f"Note: {text}")
    if dry_run:
        print("Nothing was changed.")
    elif config is None:
        print("The units are installed. Add an axis with `hallservo install CONFIG`.")
    elif plan.is_live_system:
        print(f"hallservo@{config.stem} is running, disabled. Try `hallservo status`, then `move`.")
    else:
        print(f"hallservo@{config.stem} will start, disabled, when {plan.root} boots.")
