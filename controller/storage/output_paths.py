"""Validates an output path before the work that produces the file."""

import tempfile
from pathlib import Path

from controller.errors import HallservoError


def check_output_path(path: Path | None, *suffixes: str) -> None:
    """Raise HallservoError if `path` cannot be written, or has a suffix other than `suffixes`.

    A name without a suffix implies no other format, and is accepted. Nothing is created.
    """
    if path is None:
        return
    try:
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise HallservoError(f"{path} is a directory or a device. Give the name of a file.")
        if path.suffix.lower() not in ("", *suffixes):
            raise HallservoError(
                f"{path} has the suffix {path.suffix}, but the output format is {suffixes[0]}. "
                f"Use {path.with_suffix(suffixes[0])}."
            )
        # Unlike os.access, this also detects a parent that is a file, and a virtual file system.
        directory = next(parent for parent in target.parents if parent.exists())
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise HallservoError(
            f"{path} cannot be written: {error.strerror}. Choose another path."
        ) from None
