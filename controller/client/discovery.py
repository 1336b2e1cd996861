"""Finds the running axes, and connects to them."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from controller.client.errors import ServiceError
from controller.client.socket_paths import list_socket_paths

_PERMISSION_HINT = "Use sudo, or join the `hallservo` group."
_Client = TypeVar("_Client")


def connect_axes(
    create_client: Callable[[Path], _Client],
    name: str | None,
    on_permission_error: Callable[[str], object],
) -> list[_Client]:
    """Connect to the running axis `name`, or to all running axes if `name` is None.

    Raises ServiceError if none is accessible. Otherwise `on_permission_error` receives a message
    for each socket that this user may not open.
    """
    axes, permission_errors = [], []
    for path in list_socket_paths():
        if name in (None, path.parent.name):
            try:
                axes.append(create_client(path))
            except PermissionError:
                permission_errors.append(f"{path}: permission denied. {_PERMISSION_HINT}")
            except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
                continue
    if permission_errors and not axes:
        raise ServiceError(permission_errors[0])
    for message in permission_errors:
        on_permission_error(message)
    if not axes:
        raise ServiceError(
            f"No axis{f' named {name}' if name else ''} is running. Start one with `hallservo run "
            "CONFIG`, `hallservo run --sim` or `systemctl start hallservo@NAME`."
        )
    return axes
