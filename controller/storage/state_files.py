"""The files in a state directory, and the rig that each of them names."""

import json
import os
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from controller.errors import HallservoError
from controller.storage.files import read_bounded, write_atomic
from controller.storage.text_encoding import read_text

PARAMETERS_FILE_NAME = "parameters.json"
RANGING_FILE_NAME = "ranging.json"
OWNER_FILE_NAME = "owner.json"
STATE_FILE_NAMES = (PARAMETERS_FILE_NAME, RANGING_FILE_NAME)
MAX_STATE_FILE_BYTES = 32 * 2**20

RigType = Literal["hardware", "simulator"]


class StateOwner(BaseModel, frozen=True):
    """The content of `owner.json`: the rig to which a state directory belongs."""

    version: Literal[1] = 1
    rig: RigType
    configurations: Annotated[tuple[str, ...], Field(min_length=1)]
    """The configuration's path, then its installed copy's: absolute, or from the directory."""
    sha256: str
    """The hash of the configuration and its model, which identifies them after a move."""
    migrated: bool = False
    """Whether the rig adopted version 1 state, which other configurations may have shared."""

    def encode_json(self) -> bytes:
        return json.dumps(self.model_dump(), indent=1).encode()


def read_owner(directory: Path | None) -> StateOwner | None:
    if directory is None or not os.path.exists(path := directory / OWNER_FILE_NAME):  # noqa: PTH110
        return None
    try:
        return StateOwner.model_validate(json.loads(read_text(path, MAX_STATE_FILE_BYTES)))
    except (ValidationError, ValueError, RecursionError):
        raise HallservoError(
            f"{path} is damaged, or has a newer version. Restore it from a backup, upgrade "
            "hallservo, or remove it."
        ) from None


def read_owner_rig(directory: Path | None) -> RigType | None:
    owner = read_owner(directory)
    return owner.rig if owner else None


def read_file_rig(path: Path) -> RigType | Literal["unknown"] | None:
    """Return the `rig` of a state file, which is "unknown" in version 1.

    None means that the file is absent or invalid, which its own reader reports.
    """
    try:
        document = json.loads(read_text(path, MAX_STATE_FILE_BYTES))
    except (HallservoError, ValueError, RecursionError):
        return None
    match document:
        case {"version": 1}:
            return "unknown"
        case {"rig": "hardware"}:
            return "hardware"
        case {"rig": "simulator"}:
            return "simulator"
    return None


def find_state_file(directory: Path, name: str) -> Path:
    """Return the file to read. A simulator reads version 1 state until it has written its own."""
    path, inherited_path = directory / name, directory.parent / name
    can_inherit = directory.name.startswith("simulator.") and not path.exists()
    return inherited_path if can_inherit and read_file_rig(inherited_path) == "unknown" else path


def archive_file(path: Path) -> Path:
    """Copy `path` to a new, dated name beside it, and return that."""
    archive_path = path.with_name(f"{path.name}.{datetime.now():%Y%m%d-%H%M%S}.backup")
    while archive_path.exists():
        archive_path = archive_path.with_stem(f"{archive_path.stem}+")
    write_atomic(archive_path, read_bounded(path, MAX_STATE_FILE_BYTES))
    return archive_path


def migrate_state_file(source: Path, target: Path, rig: RigType) -> Path:
    """Move the version 1 file `source` to `target` in version 2. Return the path of its backup."""
    document = json.loads(read_text(source, MAX_STATE_FILE_BYTES))
    archive_path = archive_file(source)
    if target != source and target.exists():
        archive_file(target)
    write_atomic(target, json.dumps(document | {"version": 2, "rig": rig}, indent=1).encode())
    if target != source:
        source.unlink()
    return archive_path
