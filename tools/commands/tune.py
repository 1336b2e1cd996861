"""`hallservo tune`: identifies the stage and writes its gains."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from controller.errors import HallservoError
from controller.storage.output_paths import check_output_path
from tools.options import ConfigArgument, SimFlag, resolve_config_path
from tools.output import JsonFlag, print_json, print_note, track_progress


def run_command(
    config: ConfigArgument = None,
    sim: SimFlag = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Skip the confirmation prompt.")] = False,
    gain_margin_db: Annotated[
        float, typer.Option(min=4, max=20, help="The minimum gain margin, up and down.")
    ] = 6.0,
    phase_margin_deg: Annotated[
        float, typer.Option(min=25, max=65, help="The minimum phase margin.")
    ] = 35.0,
    as_json: JsonFlag = False,
) -> None:
    """Identify the stage, and design gains that meet the gain and phase margins.

    The gains and their plots are written next to CONFIG, which is never modified. With --sim and no
    simulated configuration of your own, the gains are written to ./hallservo-sim.gains.yaml.

    Example: hallservo tune rig.yaml
    """
    path = resolve_config_path(config, sim)
    if not gain_margin_db + phase_margin_deg > 0:
        raise typer.BadParameter("--gain-margin-db and --phase-margin-deg must be numbers")
    from controller.commissioning.tuning import gains_file
    from controller.commissioning.tuning.metrics import (
        compute_effective_margins,
        compute_tuning_metrics,
    )
    from controller.commissioning.tuning.plan import TuningPlan
    from controller.commissioning.tuning.procedure import tune_axis
    from controller.config.loader import load_config
    from controller.config.position_model import (
        check_position_model,
        load_configured_position_model,
    )
    from tools.reports import tuning
    from tools.reports.plotting import save_figure
    from tools.terminal_operator import TerminalOperator

    loaded_config = load_config(path, sim)
    settings, gains_path = loaded_config.settings, gains_file.resolve_gains_path(loaded_config)
    plot_path = Path(f"{gains_path.with_suffix('')}.png")
    check_output_path(plot_path, ".png")
    model = load_configured_position_model(settings)
    check_position_model(model, settings)
    plan = TuningPlan.from_settings(settings, model.range_mm, gain_margin_db, phase_margin_deg)
    print_note(plan.format_description())
    # A simulation moves no hardware, so non-interactive use needs no confirmation.
    operator = TerminalOperator(confirmed=yes or (settings.simulated and not sys.stdin.isatty()))
    try:
        if not operator.request_confirmation(None, "Keep hands clear. Move the stage? [y/n]"):
            raise HallservoError(
                "\nThe motor was not enabled. Answer y, or confirm in advance with --yes."
            )
        with track_progress("Tuning") as report_progress:
            result = tune_axis(settings, model, plan, report_progress)
    except KeyboardInterrupt:
        raise HallservoError(
            "\nInterrupted. The motor is off, and the gains are unchanged."
        ) from None
    overridden_keys = gains_file.write_gains(gains_path, loaded_config, result)
    save_figure(tuning.plot_tuning_result(result, settings.control), plot_path)
    metrics = compute_tuning_metrics(result, settings.control) | {"simulated": settings.simulated}
    margins = compute_effective_margins(result, settings.control, overridden_keys)
    passed = not overridden_keys or (
        margins["stable"]
        and margins["gain_db"] >= gain_margin_db
        and margins["phase_deg"] >= phase_margin_deg
    )
    if as_json:
        print_json(
            metrics
            | {"ok": bool(passed)}
            | {"gains_file": gains_path, "plot": plot_path, "hidden_keys": overridden_keys}
        )
    else:
        tuning.print_tuning_metrics(metrics)
    print_note(f"Gains: {gains_path}\nPlots: {plot_path}")
    if overridden_keys:
        message = (
            f"{path} sets {', '.join(overridden_keys)}, and takes precedence over the new gains."
        )
        if not passed:
            raise HallservoError(
                f"{message} The combination does not meet the margins. Delete those keys before "
                "you run the axis."
            )
        print_note(f"WARNING: {message} Delete those keys to use the tuned values.")
