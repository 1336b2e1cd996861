"""`hallservo reset`: clears a latched fault."""

from contextlib import closing

from tools.options import AxisOption
from tools.running_axes import connect_running_axis


def run_command(axis: AxisOption = None) -> None:
    """Clear a latched fault. The axis stays disabled.

    Example: hallservo reset
    """
    with closing(connect_running_axis(axis)) as client:
        fault = client.send_request("status")["fault"]
        client.send_request("reset")
    print(f"{fault} is cleared; the axis stays disabled." if fault else "No fault was latched.")
