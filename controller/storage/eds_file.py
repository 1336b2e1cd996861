"""Reads a drive's EDS or DCF from disk."""

from pathlib import Path

from controller.errors import HallservoError
from controller.storage.text_encoding import read_text
from drivers.cia402_drive.device_description import DeviceDescription, parse_device_description
from drivers.errors import DeviceError

MAX_EDS_BYTES = 8_000_000


def load_device_description(path: Path, node_id: int) -> DeviceDescription:
    """Raise DeviceError if `path` is unreadable, too large, or not an EDS or DCF."""
    size_error_message = f"{path} is over {MAX_EDS_BYTES // 10**6} MB. Give one drive's EDS or DCF."
    try:
        text = read_text(path, MAX_EDS_BYTES, size_error_message)
    except HallservoError as error:
        raise DeviceError(str(error)) from None
    return parse_device_description(text, str(path), node_id)
