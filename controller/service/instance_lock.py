"""Locks that keep two processes from using the same axis name or drive."""

import socket
from contextlib import ExitStack

from controller.config.settings import Settings
from controller.errors import HallservoError


def acquire_instance_lock(resource: str, description: str, exit_stack: ExitStack) -> int:
    """Lock `resource` by binding an abstract socket, and return the socket's file descriptor.

    Abstract names are shared by all users, and are released when the last holder exits.
    """
    lock_socket = exit_stack.enter_context(socket.socket(socket.AF_UNIX))
    try:
        lock_socket.bind(f"\0hallservo/{resource}")
    except OSError:
        raise HallservoError(
            f"Another hallservo is already running {description}. Stop it first: with "
            "`systemctl stop`, or Ctrl-C."
        ) from None
    return lock_socket.fileno()


def acquire_drive_lock(settings: Settings, exit_stack: ExitStack) -> int:
    drive = settings.drive
    description = f"the drive at node {drive.node_id} on {drive.interface}"
    resource = f"drive/{drive.interface[:16]}/{drive.node_id}"
    return acquire_instance_lock(resource, description, exit_stack)
