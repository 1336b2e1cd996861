"""Reads and writes the parameters that a master stores through object 0x1010."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from controller.errors import HallservoError
from controller.storage.files import write_atomic
from controller.storage.state_files import (
    PARAMETERS_FILE_NAME,
    RigType,
    find_state_file,
    read_owner_rig,
)
from controller.storage.text_encoding import read_text
from drivers.canopen_stack.object_dictionary import ObjectAccessError, ObjectDictionary
from drivers.canopen_stack.objects import make_key

FORMAT_VERSION = 2
_MAX_BYTES = 1_000_000
_ENTRY_NAME_PATTERN = re.compile(r"([0-9A-F]{1,4}):([0-9A-F]{1,2})", re.IGNORECASE)
_REMEDY = "Restore the file from a backup, or remove it to start from the configuration's values."


def _format_entry_name(entry_key: int) -> str:
    return f"{entry_key >> 8:04X}:{entry_key & 0xFF:02X}"


def _parse_entry_name(name: str) -> int:
    if not (match := _ENTRY_NAME_PATTERN.fullmatch(name)):
        raise ValueError("the key is not a hexadecimal INDEX:SUB")
    return make_key(int(match[1], 16), int(match[2], 16))


def save_parameters(state_directory: Path, values: dict[int, int | float]) -> None:
    """In a directory without an owner the rig is unknown, which only version 1 can express."""
    rig = read_owner_rig(state_directory)
    header = {"version": FORMAT_VERSION, "rig": rig} if rig else {"version": 1}
    objects = {_format_entry_name(key): values[key] for key in sorted(values)}
    content = json.dumps({**header, "objects": objects}, indent=1)
    write_atomic(state_directory / PARAMETERS_FILE_NAME, content.encode())


def load_parameters(
    state_directory: Path,
    rig: RigType,
    dictionary: ObjectDictionary,
    check_entry: Callable[[int], None],
) -> dict[int, int | float]:
    """Validate the stored values, set them in `dictionary`, and return them.

    `check_entry` is then called with each key. It raises ObjectAccessError to reject the value.
    """
    path = find_state_file(state_directory, PARAMETERS_FILE_NAME)
    if not path.exists():
        return {}
    values, name = {}, "its content"
    try:
        document = json.loads(read_text(path, _MAX_BYTES))
        if document["version"] not in (1, FORMAT_VERSION):
            raise HallservoError(
                f"{path} has version {document['version']}. Upgrade hallservo to read it."
            )
        if document["version"] == FORMAT_VERSION and document["rig"] != rig:
            raise HallservoError(
                f"{path} was stored with `rig: {document['rig']}`, but this is `rig: {rig}`. "
                f"{_REMEDY}"
            )
        for name, value in document["objects"].items():
            entry_key = _parse_entry_name(name)
            if type(value) not in (int, float):
                raise ValueError("the value is not a number")
            dictionary.check_write(entry_key, value)
            if not dictionary.get_entry(entry_key).storable:
                raise ValueError("the object is not storable")
            values[entry_key] = value
        dictionary.set_raw_values(values)
        # In descending order, an invalid mapping entry is reported before its count.
        for entry_key in sorted(values, reverse=True):
            name = _format_entry_name(entry_key)
            check_entry(entry_key)
    except (
        ObjectAccessError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise HallservoError(
            f"{path}: {name} is not a valid stored parameter: {error}. {_REMEDY}"
        ) from None
    return values
