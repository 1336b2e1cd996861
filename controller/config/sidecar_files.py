"""Reads, encodes and checks the files that `calibrate` and `tune` put beside a configuration."""

from pathlib import Path
from typing import Any, Literal

import yaml

from controller.config.settings import Settings
from controller.config.yaml_parser import YamlDocument
from controller.errors import HallservoError
from controller.storage.text_encoding import decode_text, read_text

MAX_CONFIG_BYTES = 200_000
_SIMULATED_MARKER = "# hallservo simulated: true\n"


def _format_header(command: str) -> str:
    return f"# Written by `hallservo {command}`."


def read_document(path: Path) -> YamlDocument:
    return YamlDocument(read_text(path, MAX_CONFIG_BYTES), str(path))


def read_sidecar_sections(path: Path) -> dict[str, Any]:
    """Return the sections of `path`, or none if it does not exist."""
    values = read_document(path).values if path.exists() else {}
    return {name: section for name, section in values.items() if name != "version"}


def is_marked_simulated(path: Path) -> bool:
    """Return whether the comments at the start of a sidecar or a sweep mark it as simulated."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIMULATED_MARKER.strip() in decode_text(file.read(MAX_CONFIG_BYTES))


def is_written_by(path: Path, command: str) -> bool:
    header = _format_header(command)
    return path.is_file() and read_text(path, MAX_CONFIG_BYTES).startswith(header)


def encode_sidecar(command: str, sections: dict[str, dict[str, Any]], simulated: bool) -> bytes:
    header = f"{_format_header(command)} A key in the main configuration takes precedence.\n"
    content = yaml.safe_dump({"version": 1, **sections}, sort_keys=False)
    return (header + _SIMULATED_MARKER * simulated + content).encode()


def check_sidecar_file(
    settings: Settings, sidecar_type: Literal["calibration", "gains"], path: Path | None
) -> None:
    """Reject a file that is named but missing, or that holds simulated values for hardware."""
    command = "tune" if sidecar_type == "gains" else "calibrate"
    if path and getattr(settings.files, sidecar_type) and not path.exists():
        raise HallservoError(
            f"files.{sidecar_type} names {path}, which does not exist. Correct the path, or "
            f"create the file with `hallservo {command}`."
        )
    if path and not settings.simulated and is_marked_simulated(path):
        raise HallservoError(
            f"{path} was measured on the simulator, and is wrong for this rig. Run "
            f"`hallservo {command}` on the rig, or remove the file."
        )
