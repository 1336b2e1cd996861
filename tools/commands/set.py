"""`hallservo set`: changes a gain of a running axis."""

from contextlib import closing
from typing import Annotated

import typer

from tools.options import AxisOption
from tools.running_axes import connect_running_axis


def run_command(
    key: Annotated[str, typer.Argument(help="A gain, as it is named in the configuration.")],
    value: str,
    axis: AxisOption = None,
) -> None:
    """Change a gain of a running axis, until the next reload or restart.

    Example: hallservo set control.kp_n_per_mm 8
    """
    with closing(connect_running_axis(axis)) as client:
        client.send_request("set", key=key, value=value)
    print(f"{key} is {value}. To make this permanent, add it to the configuration.")
