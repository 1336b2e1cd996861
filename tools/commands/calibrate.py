"""`hallservo calibrate`: trains or verifies a rig's position model."""

from typing import Annotated, Literal

import typer

from controller.errors import HallservoError
from tools.options import ConfigArgument, SimFlag, resolve_config_path
from tools.output import JsonFlag, print_json


def run_command(
    config: ConfigArgument = None,
    sim: SimFlag = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Skip the confirmation prompt.")] = False,
    manual: Annotated[
        bool, typer.Option("--manual", help="Without an encoder: enter micrometer positions.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="With --manual, continue from the saved points.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check the installed model without changing it.")
    ] = False,
    zero: Annotated[
        Literal["keep", "model", "stops", "new"],
        typer.Option(help="Keep the zero, from the old model or the hard stops, or set a new one."),
    ] = "keep",
    as_json: JsonFlag = False,
) -> None:
    """Calibrate the rig's position model: sweep the stage, train, validate and report.

    You push the stage from stop to stop, and the motor moves only after you confirm. The model and
    its report are written next to CONFIG or, for --sim alone, to ./calibration-sim.

    Example: hallservo calibrate rig.yaml
    """
    path = resolve_config_path(config, sim)
    if verify and (manual or zero != "keep"):
        raise typer.BadParameter("--verify cannot be combined with --manual or --zero")
    if resume and not manual:
        raise typer.BadParameter("--resume needs --manual")
    if manual and zero == "stops":
        raise typer.BadParameter("--zero stops needs an encoder, which --manual does not use")
    from controller.commissioning.calibration.automatic import run_calibration
    from controller.commissioning.calibration.configuration import load_calibration_config
    from controller.commissioning.calibration.coordinate_frame import ZeroSource
    from controller.commissioning.calibration.manual import run_manual_calibration
    from controller.commissioning.calibration.verification import verify_calibration
    from controller.commissioning.commissioning_session import CommissioningSession
    from tools.reports.calibration_report import write_calibration_report
    from tools.reports.calibration_summary import print_calibration_results
    from tools.tables.sweep_csv import read_sweep
    from tools.terminal_operator import TerminalOperator

    loaded_config = load_calibration_config(path, sim)
    session = CommissioningSession(loaded_config.settings)
    common_arguments = loaded_config, session, TerminalOperator(yes), write_calibration_report
    try:
        if verify:
            results = verify_calibration(*common_arguments)
        elif manual:
            results = run_manual_calibration(
                *common_arguments, read_sweep, ZeroSource(zero), resume
            )
        else:
            results = run_calibration(*common_arguments, ZeroSource(zero))
    except KeyboardInterrupt:
        raise HallservoError(
            "\nInterrupted. The motor is off, and the installed model is unchanged."
        ) from None
    (print_json if as_json else print_calibration_results)(results)
    if failures := results.get("failures"):
        raise HallservoError(
            f"The model failed verification: {'; '.join(failures)}. Run `hallservo calibrate`."
        )
