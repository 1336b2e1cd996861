"""`hallservo reload`: reloads the configuration of a running axis."""

from contextlib import closing

from tools.options import AxisOption
from tools.running_axes import connect_running_axis


def run_command(axis: AxisOption = None) -> None:
    """Reload a running axis's configuration. An invalid one changes nothing.

    Example: hallservo reload
    """
    with closing(connect_running_axis(axis)) as client:
        reply = client.send_request("reload")
    print(f"Reloaded. Changed: {', '.join(reply['applied']) or 'nothing'}.")
    if reply["need_restart"]:
        print(f"Not applied, since they need a restart: {', '.join(reply['need_restart'])}.")
