"""Names and checks recording paths, and keeps an axis's recordings within their disk quota."""

import os
import re
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from controller.errors import HallservoError

MCAP_MAGIC = b"\x89MCAP0\r\n"
RECORDINGS_DIRECTORY_NAME = "recordings"
# Free space reserved for the log and the stored parameters.
DISK_RESERVE_BYTES = 32_000_000
# Files are ordered by sequence number: a board without an RTC battery boots with a past date.
_FILE_NAME_PATTERN = re.compile(r"(\d{6,})-\d{8}T\d{6}Z-\w+\.mcap")


def _list_recordings(directory: Path) -> list[tuple[int, Path]]:
    matches = ((_FILE_NAME_PATTERN.fullmatch(path.name), path) for path in directory.iterdir())
    return sorted((int(match[1]), path) for match, path in matches if match)


def find_newest_recording(directory: Path) -> Path | None:
    recordings = _list_recordings(directory) if directory.is_dir() else []
    return recordings[-1][1] if recordings else None


def allocate_recording_path(directory: Path, reason: str) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    sequence_number = 1 + max((number for number, _ in _list_recordings(directory)), default=0)
    return directory / f"{sequence_number:06}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{reason}.mcap"


def prune_recordings(directory: Path, max_bytes: float) -> None:
    """Delete the oldest recordings until the rest fit in `max_bytes`.

    The newest recording and any renamed file are retained.
    """
    # A failed deletion must not be reported as a failure to save.
    with suppress(OSError):
        sizes = {path: path.stat().st_size for _, path in _list_recordings(directory)}
        _delete_oldest(dict(list(sizes.items())[:-1]), sum(sizes.values()) - max_bytes)


def get_available_bytes(directory: Path) -> int:
    """Return the free space above the reserve, which is negative if the reserve is in use."""
    return shutil.disk_usage(directory).free - DISK_RESERVE_BYTES


def free_disk_space(directory: Path, required_bytes: float) -> None:
    """Delete the oldest recordings until `required_bytes` are available, or none if that fails."""
    with suppress(OSError):
        stats = {path: path.lstat() for _, path in _list_recordings(directory)[:-1]}
        # Deleting one of several hard links frees nothing.
        sizes = {path: stat.st_size for path, stat in stats.items() if stat.st_nlink == 1}
        missing_bytes = required_bytes - get_available_bytes(directory)
        if missing_bytes <= sum(sizes.values()):
            _delete_oldest(sizes, missing_bytes)


def _delete_oldest(sizes: dict[Path, int], byte_count: float) -> None:
    for path, size in sizes.items():
        if byte_count > 0:
            path.unlink()
            byte_count -= size


def check_recording_path(path: Path) -> None:
    """Before the axis starts, reject a path that is unwritable or holds another type of file."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(MCAP_MAGIC)) not in (MCAP_MAGIC, b""):
                    raise HallservoError(
                        f"{path} exists, and is not a recording. Choose another path."
                    )
        elif path.exists():
            raise HallservoError(f"{path} is a directory or a device. Specify a file path.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HallservoError(
            f"{path} cannot be written: {error.strerror}. Choose another path."
        ) from None
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise HallservoError(f"{path} cannot be written: Permission denied. Choose another path.")
