"""The `doctor` command."""

import shutil
import textwrap
from typing import Annotated

import typer

from controller.errors import HallservoError
from controller.storage.paths import SIMULATOR_CONFIG_PATH
from tools.doctor.check_result import CheckResult, filter_failures
from tools.option_checks import reject_nan
from tools.options import ConfigArgument, SimFlag
from tools.output import JsonFlag, print_json

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": None}
_INDENT_WIDTH = 26


def _print_check_result(result: CheckResult) -> None:
    width = max(shutil.get_terminal_size((160, 0)).columns - _INDENT_WIDTH, 40)
    lines = [line for part in result.found.splitlines() for line in textwrap.wrap(part, width)]
    if result.remedy:
        # Not wrapped, so that its command can be copied.
        lines.append(f"Fix: {result.remedy}")
    status = typer.style(f"{result.status.upper():<4}", _COLOURS[result.status])
    typer.echo(f"{status}  {result.check:<19} " + ("\n" + " " * _INDENT_WIDTH).join(lines))


def run_command(
    config: ConfigArgument = None,
    sim: SimFlag = False,
    duration_s: Annotated[
        float,
        typer.Option(
            "--seconds", min=0.1, max=120, callback=reject_nan, help="How long to time the loop."
        ),
    ] = 3.0,
    as_json: JsonFlag = False,
) -> None:
    """Check the board, the wiring, the drive and the model, and give a remedy for each failure.

    It times the loop, and proposes a rate. It never enables the motor. Without CONFIG it checks
    the board alone. The exit status is 1 if a check fails.

    Example: hallservo doctor rig.yaml
    """
    from tools.doctor.board import Board
    from tools.doctor.diagnostic_run import DiagnosticRun

    on_result = (lambda _: None) if as_json else _print_check_result
    diagnostics = DiagnosticRun(Board(), duration_s, on_result)
    diagnostics.run_checks(config or (SIMULATOR_CONFIG_PATH if sim else None), sim)
    failed_checks = dict.fromkeys(result.check for result in filter_failures(diagnostics.results))
    if as_json:
        checks = [result._asdict() for result in diagnostics.results]
        print_json({"ok": not failed_checks, "checks": checks, "timing": diagnostics.timing})
    elif not failed_checks:
        warned_checks = dict.fromkeys(
            result.check for result in diagnostics.results if result.status == "warn"
        )
        print(
            f"Passed, with warnings: {', '.join(warned_checks)}."
            if warned_checks
            else "No check failed."
        )
    if failed_checks:
        raise HallservoError(
            f"Failed: {', '.join(failed_checks)}. Fix the first failure, and run `doctor` again."
        )
