"""The root of the command tree."""

from typing import Annotated

import typer


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"hallservo {version('hallservo')}")
        raise typer.Exit


def run_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn Hall sensors, a magnet and a Linux board into a CANopen servo axis.

    Example: hallservo demo
    """
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(2)
