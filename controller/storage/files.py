"""Atomic writes, size-limited reads, and a check against overwriting input files."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from controller.errors import HallservoError


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block exits without an exception.

    A power failure leaves either the old file or the complete new one.
    """
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise HallservoError(f"{path} is a directory or a device. Give the name of a file.")
    temporary_path = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("xb") as file:
                if target.exists():
                    target_stat = target.stat()
                    # Under sudo, the file must stay readable by the user or service that owns it.
                    with suppress(OSError):
                        os.fchown(file.fileno(), target_stat.st_uid, target_stat.st_gid)
                    temporary_path.chmod(target_stat.st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
        directory_fd = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory_fd)
        finally:
            os.close(directory_fd)
    except OSError as error:
        raise HallservoError(
            f"{path} cannot be written: {error.strerror}. Choose another path, or free disk space."
        ) from None


def write_atomic(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)


def read_bounded(path: Path, max_bytes: int, size_error_message: str | None = None) -> bytes:
    """Read a whole file of at most `max_bytes`.

    A larger file raises HallservoError, with `size_error_message` if that is given.
    """
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise HallservoError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(content) > max_bytes:
        default_message = f"{path} is over the limit of {max_bytes:,} bytes. Check the path."
        raise HallservoError(size_error_message or default_message)
    return content


def check_no_overwrite(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Raise HallservoError if an output is the same file as an input or another output."""
    protected_paths = list(filter(None, inputs))
    for output in filter(None, outputs):
        for protected_path in protected_paths:
            both_exist = output.exists() and protected_path.exists()
            is_same_file = both_exist and output.samefile(protected_path)
            if is_same_file or output.resolve() == protected_path.resolve():
                raise HallservoError(
                    f"{output} would overwrite {protected_path}. Give it another name."
                )
        protected_paths.append(output)


def check_writable(path: Path) -> None:
    """Raise HallservoError if `write_atomic` lacks the permission to write `path`."""
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    if not os.access(directory, os.W_OK):
        raise HallservoError(f"{directory} is not writable. Use sudo or another directory.")
