"""`hallservo deadman`: tests the drive watchdog."""

import math
from typing import Annotated

import typer

from controller.errors import HallservoError
from tools.options import ConfigArgument, SimFlag, resolve_config_path
from tools.output import JsonFlag, print_json


def run_command(
    config: ConfigArgument = None,
    sim: SimFlag = False,
    force_n: Annotated[
        float | None,
        typer.Option(
            "--force", min=0, help="The test force in N. Default: a quarter of friction, or 0.05."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Skip the confirmation prompt.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Test that the drive watchdog (dead-man) disables the power stage when communication stops.

    After a confirmation, the test enables the drive and applies a force below friction. The exit
    status is 1 if the power stage remains enabled.

    Example: hallservo deadman rig.yaml
    """
    path = resolve_config_path(config, sim)
    if not math.isfinite(force_n or 0):
        raise typer.BadParameter("--force must be a finite number")
    from dataclasses import asdict

    from controller.commissioning.watchdog_test import run_watchdog_test
    from controller.config.loader import load_complete_config
    from tools.terminal_operator import TerminalOperator

    settings = load_complete_config(path, sim).settings
    result = run_watchdog_test(settings, force_n, TerminalOperator(yes))
    if as_json:
        print_json(asdict(result))
    summary = f"After {result.silence_ms:.0f} ms without messages, its state was: {result.state}."
    if not result.let_go:
        raise HallservoError(
            f"The drive did NOT disable its power stage. {summary} It has now been commanded to "
            "disable. Do not run the axis: in the vendor's tool, configure a heartbeat or node "
            "guarding timeout as a fault that disables the motor, and run this test again."
        )
    if not as_json:
        print(f"The {'simulated ' * result.simulated}drive disabled its power stage. {summary}")
        if result.emergency_ms is not None:
            print(
                f"It sent emergency 0x{result.error_code:04X} after {result.emergency_ms:.0f} ms; "
                f"its watchdog timeout is {result.deadman_ms:.0f} ms."
            )
