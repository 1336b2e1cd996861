"""The `check` command."""

from pathlib import Path
from typing import Annotated

import typer

from tools.output import JsonFlag, print_json, print_note, print_table


def run_command(
    config: Annotated[Path, typer.Argument(help="The axis's YAML file.")], as_json: JsonFlag = False
) -> None:
    """Validate a configuration, without accessing any hardware.

    Example: hallservo check rig.yaml
    """
    from tools.doctor.config_check import check_config

    metrics, warnings = check_config(config)
    if as_json:
        print_json({**{metric.key: metric.value for metric in metrics}, "warnings": warnings})
        return
    rows = [(metric.label, metric.format_value()) for metric in metrics]
    print_table(f"{config} is valid", ("", "Value"), rows)
    for warning in warnings:
        print_note(f"Warning: {warning}")
