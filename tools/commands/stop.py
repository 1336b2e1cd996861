"""`hallservo stop`: brakes and disables running axes."""

from tools.options import AxisOption
from tools.stop_axes import stop_axes


def run_command(axis: AxisOption = None) -> None:
    """Brake and disable, even under a master's control. Without --axis, all axes stop.

    This is not an emergency stop, which must be wired to the drive.

    Example: hallservo stop
    """
    stop_axes(axis)
