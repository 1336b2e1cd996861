"""`hallservo move`: moves a running axis to a position."""

import math
import time
from contextlib import closing
from typing import Annotated, Any

import typer

from controller.client.service_client import ServiceClient
from controller.client.stop_client import StopClient
from controller.errors import HallservoError
from tools.options import AxisOption
from tools.output import JsonFlag, print_json
from tools.running_axes import check_motion_not_aborted, check_status_current, connect_running_axis

_POLL_INTERVAL_S = 0.01
# Covers enabling the drive before the move, and settling after it.
_STANDSTILL_TIMEOUT_S = 3.0


def _wait_for_target(client: ServiceClient, target_mm: float) -> dict[str, Any]:
    deadline = time.monotonic() + _STANDSTILL_TIMEOUT_S
    while time.monotonic() < deadline:
        status = client.send_request("status")
        check_status_current(status)
        check_motion_not_aborted(status)
        if status["control"] != "command line":
            raise HallservoError(f"The move was stopped at {status['position_mm']:.3f} mm.")
        if status["at_limit"]:
            raise HallservoError(
                "The target lies past the master's limit in 0x607D. Choose a target within it."
            )
        if status["target_reached"] and abs(status["demand_mm"] - target_mm) < 0.001:
            return status
        if status["moving"]:
            deadline = time.monotonic() + _STANDSTILL_TIMEOUT_S
        time.sleep(_POLL_INTERVAL_S)
    raise HallservoError(
        f"The stage stays at {status['position_mm']:.4f} mm, outside the window around "
        f"{target_mm:g} mm. Run `hallservo tune`, or widen limits.position_window_mm."
    )


def run_command(
    position_mm: Annotated[float, typer.Argument(help="The target, in mm.")],
    speed_mm_s: Annotated[float | None, typer.Option("--speed", min=0.001, help="In mm/s.")] = None,
    relative: Annotated[bool, typer.Option("--relative", help="Move by this distance.")] = False,
    axis: AxisOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Enable a running axis and move it. It then holds its position until `stop`.

    Example: hallservo move 8.5 --speed 20
    """
    if not math.isfinite(position_mm + (speed_mm_s or 0)):
        raise typer.BadParameter("the position and the speed must be finite numbers")
    with closing(connect_running_axis(axis)) as client:
        # However this command fails or is killed, its connection closes, which ends the move.
        reply = client.send_request(
            "move",
            position_mm=position_mm,
            speed_mm_s=speed_mm_s,
            relative=relative,
            cancel_on_disconnect=True,
        )
        try:
            status = _wait_for_target(client, reply["target_mm"])
        except KeyboardInterrupt:
            with closing(StopClient(client.path)) as stop_client:
                stop_client.request_stop()
            raise
    if as_json:
        print_json(status)
    else:
        print(f"At {status['position_mm']:.4f} mm, and holding. `hallservo stop` disables it.")
