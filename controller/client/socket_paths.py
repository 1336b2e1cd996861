"""The path of each axis's API socket, shared by the service and its clients."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from controller.client.errors import ServiceError

SYSTEM_RUNTIME_DIRECTORY = Path("/run/hallservo")
SOCKET_FILE_NAME = "control.sock"


def _get_user_runtime_directory() -> Path:
    if base := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(base) / "hallservo"
    import tempfile  # Deferred, because it delays `hallservo stop`.

    directory = Path(tempfile.gettempdir()) / f"hallservo-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise ServiceError(
            f"{directory} belongs to another user. Remove it, or set XDG_RUNTIME_DIR."
        )
    return directory


def get_runtime_directory(axis_name: str) -> Path:
    """systemd sets RUNTIME_DIRECTORY to a separate directory for each instance."""
    return Path(os.environ.get("RUNTIME_DIRECTORY") or _get_user_runtime_directory() / axis_name)


def list_socket_paths() -> list[Path]:
    """Return the candidate socket paths. Each parent directory is named after its axis."""
    bases = (_get_user_runtime_directory(), SYSTEM_RUNTIME_DIRECTORY)
    return [directory / SOCKET_FILE_NAME for base in bases for directory in sorted(base.glob("*"))]


@contextmanager
def open_socket_address(path: Path) -> Iterator[str]:
    """Yield a short alias of `path`, because a Unix socket address is limited to 107 bytes."""
    directory_fd = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory_fd}/{path.name}"
    finally:
        os.close(directory_fd)
