"""Collects system changes before executing any, so that a validation error changes nothing."""

import hashlib
import os
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from controller.errors import HallservoError
from controller.storage.files import write_atomic

# A stored format: it identifies the files that any release has installed.
_CHECKSUM_PREFIX = b"# `hallservo install` keeps this file up to date, until it is edited: "


class InstallStep(NamedTuple):
    description: str
    action: Callable[[], object]


def _append_checksum(content: bytes) -> bytes:
    return content + _CHECKSUM_PREFIX + hashlib.sha256(content).hexdigest()[:16].encode() + b"\n"


def is_unmodified(path: Path) -> bool:
    """Return whether `install` wrote `path` and its checksum still matches.

    A symlink counts as modified, because a link to /dev/null masks a unit.
    """
    if path.is_symlink() or not path.is_file():
        return False
    content = path.read_bytes()
    return _append_checksum(content.partition(_CHECKSUM_PREFIX)[0]) == content


def _execute_command(command: tuple[str, ...], remedy: str) -> None:
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if process.returncode:
        raise HallservoError(f"`{shlex.join(command)}` failed: {process.stderr.strip()}\n{remedy}")


@dataclass
class InstallPlan:
    root: Path
    steps: list[InstallStep] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _removed_paths: set[Path] = field(default_factory=set)

    @property
    def is_live_system(self) -> bool:
        """Whether the target is the running system rather than an image."""
        return self.root == Path("/")

    def resolve_path(self, path: Path) -> Path:
        """Map an absolute `path` of the target system to its location below `root`."""
        return self.root / path.relative_to("/")

    def add_file(self, path: Path, content: bytes) -> None:
        target = self.resolve_path(path)
        if path in self._removed_paths or not target.is_file() or target.read_bytes() != content:
            self.steps.append(InstallStep(f"write {target}", lambda: write_atomic(target, content)))

    def add_removal(self, path: Path) -> None:
        self._removed_paths.add(path)
        target = self.resolve_path(path)
        self.steps.append(InstallStep(f"remove {target}", target.unlink))

    def add_managed_file(self, path: Path, text: str) -> None:
        """Write `text` with a checksum line, unless the user has created or edited `path`."""
        target = self.resolve_path(path)
        if os.path.lexists(target) and not is_unmodified(target):
            self.notes.append(f"{target} has local changes and is kept. Remove it to reset it.")
        else:
            self.add_file(path, _append_checksum(text.encode()))

    def add_symlink(self, path: Path, target: Path) -> None:
        link = self.resolve_path(path)

        def create_symlink() -> None:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)

        if not os.path.lexists(link):
            self.steps.append(InstallStep(f"link {link}", create_symlink))

    def add_command(self, *command: str, remedy: str = "Fix the error, and install again.") -> None:
        """Run `command` on a live system. For an image, it is skipped."""
        if self.is_live_system:
            description = f"run {shlex.join(command)}"
            self.steps.append(InstallStep(description, lambda: _execute_command(command, remedy)))

    def execute_steps(self, report_step: Callable[[str], None]) -> None:
        if self.is_live_system and os.geteuid():
            raise HallservoError("Installing needs root. Use sudo, or preview it with --dry-run.")
        if self.is_live_system and not Path("/run/systemd/system").is_dir():
            raise HallservoError("systemd is not running. To install into an image, use --root.")
        # The service's user must be able to read the files, whatever root's umask is.
        umask = os.umask(0o022)
        try:
            for step in self.steps:
                report_step(step.description)
                step.action()
        finally:
            os.umask(umask)
