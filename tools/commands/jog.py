"""`hallservo jog`: moves an axis without a valid position, using the drive's encoder."""

import math
import time
from contextlib import closing
from typing import Annotated, Any

import typer

from controller.client.service_client import ServiceClient
from controller.errors import HallservoError
from tools.options import AxisOption
from tools.output import JsonFlag, print_json
from tools.running_axes import check_motion_not_aborted, check_status_current, connect_running_axis

# The Hall position becomes valid again within a few scans after the motor is disabled.
_RECOVERY_S = 0.05
_STATUS_INTERVAL_S = 1.0


def _execute_jog(client: ServiceClient, distance_mm: float) -> dict[str, Any]:
    """A slow jog may take any time, so wait for as long as the service answers other requests."""
    client.start_request("jog", distance_mm=distance_mm)
    while (reply := client.poll_response(_STATUS_INTERVAL_S)) is None:
        with closing(connect_running_axis(client.name)) as status_client:
            status_client.send_request("status")
    return reply


def run_command(
    distance_mm: Annotated[float, typer.Argument(help="Up to 2 mm in either direction.")],
    axis: AxisOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Move a running axis that has no valid position, slowly, using the drive's encoder.

    The motor is disabled afterwards. Watch the stage: the hard stops may not be known.

    Example: hallservo jog -1.5
    """
    if not math.isfinite(distance_mm):
        raise typer.BadParameter("the distance must be a finite number")
    # However this command fails or is killed, its connection closes, which ends the jog.
    with closing(connect_running_axis(axis)) as client:
        reply = _execute_jog(client, distance_mm)
        time.sleep(_RECOVERY_S)
        status = client.send_request("status")
    check_status_current(status)
    check_motion_not_aborted(status)
    if reply["at_limit"]:
        raise HallservoError(
            "The jog would pass the master's limit in 0x607D. Jog a shorter distance, or widen it."
        )
    if reply["moved_mm"] is None:
        raise HallservoError(
            "The drive stopped sending its encoder position during the jog, so the distance moved "
            "is unknown. Check the drive's power and CAN cable."
        )
    if as_json:
        print_json({"moved_mm": reply["moved_mm"], **status})
    elif status["valid"]:
        print(f"Moved {reply['moved_mm']:+.3f} mm, to {status['position_mm']:.4f} mm.")
    else:
        print(f"Moved {reply['moved_mm']:+.3f} mm. Still no valid position: {status['problem']}.")
