"""Creates the Unix sockets in an axis's runtime directory."""

import os
import socket
from contextlib import ExitStack
from pathlib import Path

from controller.client.socket_paths import open_socket_address
from controller.errors import HallservoError


def bind_runtime_socket(
    path: Path, socket_type: socket.SocketKind, exit_stack: ExitStack
) -> socket.socket:
    """`exit_stack` closes the socket and removes `path`."""
    bound_socket = exit_stack.enter_context(socket.socket(socket.AF_UNIX, socket_type))
    # A umask restricts the socket to its owner and group without the race of a later chmod.
    umask = os.umask(0o007)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with open_socket_address(path) as address:
            bound_socket.bind(address)
    except OSError as error:
        raise HallservoError(f"{path} cannot be created: {error}. Set XDG_RUNTIME_DIR.") from None
    finally:
        os.umask(umask)
    exit_stack.callback(path.unlink, missing_ok=True)
    return bound_socket
