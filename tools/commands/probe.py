"""The `probe` command."""

from pathlib import Path
from typing import Annotated

import typer

from tools.options import ConfigArgument, SimFlag, resolve_config_path
from tools.output import JsonFlag, print_json, print_table


def run_command(
    config: ConfigArgument = None,
    eds: Annotated[
        Path | None, typer.Option(help="Assess this EDS or DCF instead of a live drive.")
    ] = None,
    sim: SimFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Report whether and how a drive can be used, from its EDS or DCF, or by SDO reads.

    It never writes to a drive. The exit status is 1 if the drive cannot be used as configured.

    Example: hallservo probe --eds my-drive.eds
    """
    if not (config or eds or sim):
        raise typer.BadParameter("give --eds FILE, a configuration, or --sim")
    if config and config.suffix.lower() in (".eds", ".dcf"):
        raise typer.BadParameter(f"{config} is an EDS or DCF: use --eds {config}")
    from dataclasses import asdict

    from controller.commissioning.diagnostics.drive_probe import probe_eds
    from controller.config.loader import load_config
    from controller.config.settings import Settings
    from controller.errors import HallservoError

    has_config = bool(config or sim)
    if has_config:
        settings = load_config(resolve_config_path(config, sim), sim).settings
    else:
        settings = Settings()
    if eds:
        result = probe_eds(eds, settings)
    else:
        from controller.commissioning.diagnostics.live_probe import probe_live_drive

        result = probe_live_drive(settings)
    missing_keys = ", ".join(result.settings_needed) if has_config else ""
    passed = result.usable and not missing_keys
    if not result.usable:
        verdict = f"{result.drive} cannot be used: {result.reason}."
    elif missing_keys:
        verdict = f"{result.drive} cannot be used as configured: set {missing_keys}."
    else:
        verdict = f"{result.drive} is usable: {result.reason}."
    if as_json:
        print_json({"ok": passed, **asdict(result)})
    else:
        rows = [
            ("Mode", result.mode),
            ("Watchdog", result.deadman and f"{result.deadman}, {result.deadman_ms} ms"),
            ("Units", result.units),
            ("Force limit", result.force_limit),
            *[("PDO", label) for label in result.pdos],
            ("State", result.state),
            ("Error code", result.error_code and f"0x{result.error_code:04X}"),
            *[("Missing", missing_feature) for missing_feature in result.lacks],
            *[("To set", f"{key}: it {reason}") for key, reason in result.settings_needed.items()],
            *[("Note", text) for text in result.notes],
        ]
        print_table(verdict, ("", "Result"), [row for row in rows if row[1]])
    if not passed:
        raise HallservoError(verdict)
