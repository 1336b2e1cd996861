"""Validates command-line options before a command starts its work."""

import math
from collections.abc import Container
from pathlib import Path

import typer

from controller.errors import HallservoError
from controller.storage.output_paths import check_output_path
from tools.output import print_note


def reject_nan(value: float | None) -> float | None:
    """The callback of a float option: Typer's `min` and `max` accept NaN."""
    if value is not None and math.isnan(value):
        raise typer.BadParameter("must be a number")
    return value


def list_explicit_options(context: typer.Context, excluded_names: Container[str] = ()) -> list[str]:
    """Return the options on the command line, except the parameters in `excluded_names`."""
    return [
        parameter.opts[0]
        for parameter in context.command.params
        if parameter.name
        and parameter.name not in excluded_names
        and (source := context.get_parameter_source(parameter.name))
        and source.name == "COMMANDLINE"
    ]


def resolve_plot_path(plot: Path | None, default_path: Path, as_json: bool) -> Path | None:
    """Return a writable path for the plot, or None. Only an explicit `plot` can raise an error."""
    if plot or as_json:
        check_output_path(plot, ".png")
        return plot
    try:
        check_output_path(default_path, ".png")
    except HallservoError as error:
        print_note(f"No plot: {error}")
        return None
    return default_path


def check_recording_output(path: Path | None) -> None:
    from controller.recording.retention import check_recording_path

    if path and path.is_file():
        check_recording_path(path)
    check_output_path(path, ".mcap")
