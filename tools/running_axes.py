"""Connects a command to the running axes that its --axis option selects."""

from typing import Any

from controller.client.discovery import connect_axes
from controller.client.errors import ServiceError
from controller.client.service_client import ServiceClient
from controller.client.stop_client import POWERED_STATE_NAMES as POWERED_STATE_NAMES
from controller.errors import HallservoError
from tools.output import print_note


def _print_skipped_note(message: str) -> None:
    print_note(f"Skipped: {message}")


def connect_running_axes(name: str | None = None) -> list[ServiceClient]:
    """Connect to every accessible axis, and print a note for each inaccessible one."""
    return connect_axes(ServiceClient, name, _print_skipped_note)


def connect_running_axis(name: str | None = None) -> ServiceClient:
    """Connect to the axis `name`, or to the only running axis if `name` is None."""
    axes = connect_running_axes(name)
    if len(axes) > 1:
        names = ", ".join(axis.name for axis in axes)
        raise ServiceError(f"Several axes are running: {names}. Choose one with --axis.")
    return axes[0]


def check_status_current(status: dict[str, Any]) -> None:
    """Raise ServiceError if `status` is stale."""
    if status.get("stale"):
        raise ServiceError(status["problem"])


def check_motion_not_aborted(status: dict[str, Any]) -> None:
    """Raise HallservoError with the cause if a fault or the master has stopped the axis."""
    if cause := status["fault_words"] or status["warnings"].get("STOPPED_BY_MASTER"):
        raise HallservoError(cause)
