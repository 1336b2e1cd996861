"""Reads the board's system files and runs its system programs, relative to a root directory."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

PiModel = Literal["pi4", "pi5"]

_PROCESSORS: dict[PiModel, str] = {"pi4": "bcm2711", "pi5": "bcm2712"}
_PROGRAM_DIRECTORIES = ("usr/sbin", "sbin", "usr/bin", "bin")
_PROGRAM_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class Board:
    root: Path = Path("/")

    def resolve_path(self, name: str) -> Path:
        return self.root / name.lstrip("/")

    def list_paths(self, pattern: str) -> list[str]:
        matches = self.root.glob(pattern.lstrip("/"))
        return sorted(f"/{path.relative_to(self.root)}" for path in matches)

    def read_text(self, name: str) -> str:
        """Return the file's text, or "" if it is missing or unreadable."""
        try:
            return self.resolve_path(name).read_text(errors="replace").replace("\0", " ").strip()
        except OSError:
            return ""

    def read_field(self, name: str, label: str) -> str:
        """Return the first token after `label`, in a table such as /proc/self/status."""
        tokens = self.read_text(name).partition(label)[2].split()
        return tokens[0] if tokens else ""

    def can_access(self, device: str) -> bool:
        return os.access(self.resolve_path(device), os.R_OK | os.W_OK)

    def run_program(self, program: str, *arguments: str) -> str:
        """Return the program's stdout, or "" if it is missing, fails or times out."""
        search_path = os.pathsep.join(
            str(self.root / directory) for directory in _PROGRAM_DIRECTORIES
        )
        if executable := shutil.which(program, path=search_path):
            with suppress(OSError, subprocess.SubprocessError):
                command = [executable, *arguments]
                return subprocess.check_output(
                    command, text=True, stderr=subprocess.DEVNULL, timeout=_PROGRAM_TIMEOUT_S
                )
        return ""

    @property
    def pi_model(self) -> PiModel | None:
        compatible = self.read_text("/proc/device-tree/compatible")
        return next((model for model, chip in _PROCESSORS.items() if chip in compatible), None)

    def list_can_links(self) -> dict[str, Any] | None:
        """Return the JSON record of `ip link` for each CAN interface, or None if `ip` fails."""
        try:
            links = json.loads(self.run_program("ip", "-details", "-statistics", "-json", "link"))
        except ValueError:
            return None
        return {link["ifname"]: link for link in links if link.get("link_type") == "can"}
