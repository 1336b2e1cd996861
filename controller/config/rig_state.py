"""Finds the state directory of one rig, and adopts or discards state whose rig is unknown.

Rigs with one axis name have the same base directory. The first owns it, and each further rig owns
a subdirectory. `owner.json` names the rig in both cases.
"""

import hashlib
import os
import shlex
from contextlib import suppress
from pathlib import Path

from controller.config.loader import LoadedConfig
from controller.errors import HallservoError
from controller.storage import paths
from controller.storage.files import write_atomic
from controller.storage.state_files import (
    OWNER_FILE_NAME,
    STATE_FILE_NAMES,
    StateOwner,
    archive_file,
    migrate_state_file,
    read_file_rig,
    read_owner,
)


def _compute_config_hash(config: LoadedConfig) -> str:
    files = [path for path in (config.path, config.model_path) if path.is_file()]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _resolve_parent(path: Path) -> Path:
    """Links to one file are separate rigs, because each has its own model and sidecar files."""
    return path.parent.resolve() / path.name


def _list_state_files(directory: Path) -> list[Path]:
    return [directory / name for name in STATE_FILE_NAMES if os.path.isfile(directory / name)]  # noqa: PTH113


def _list_missing_configs(directory: Path, owner: StateOwner) -> list[str]:
    # Unlike Path.exists, this does not raise for another user's home directory.
    return [name for name in owner.configurations if not os.path.exists(directory / name)]  # noqa: PTH110


class RigState:
    """Only `claim_directory`, `adopt_files` and `discard_files` write to the disk."""

    def __init__(
        self, config: LoadedConfig, default_directory: Path, is_installed: bool = False
    ) -> None:
        self._config, self._rig = config, config.settings.rig
        self._config_path = _resolve_parent(config.path)
        self._config_hash = _compute_config_hash(config)
        self._base_directory = config.settings.files.state or default_directory
        base_directory = self._base_directory.resolve()
        self._is_custom = not (
            base_directory == default_directory.resolve()
            or base_directory.is_relative_to(paths.SYSTEM_STATE_DIRECTORY)
        )
        # ProtectHome hides configurations from the service, so a missing one may still exist.
        self._is_sandboxed = is_installed and self._is_custom
        self._owners = {
            directory: owner
            for directory in (
                self._base_directory,
                *sorted(self._base_directory.glob(f"{self._rig}.*")),
            )
            if (owner := read_owner(directory)) and owner.rig == self._rig
        }

    def find_owned_directory(self, config_path: Path) -> Path | None:
        """Return the directory of this rig type whose owner lists `config_path`."""
        for directory, owner in self._owners.items():
            if any(
                _resolve_parent(directory / name) == config_path for name in owner.configurations
            ):
                return directory
        return None

    def find_directory(self) -> Path:
        """Return the rig's directory, which may not exist yet."""
        return self._find_existing_directory() or self._choose_new_directory()

    def list_unassigned_files(self) -> list[Path]:
        """Return the state files that may or may not be this rig's."""
        files = self._list_version_1_files()
        for directory in self._list_orphaned_directories() or self._list_migrated_directories():
            files += [path for path in _list_state_files(directory) if path not in files]
        return files

    def require_assigned_files(self) -> None:
        """On hardware, raise HallservoError if any state file may be another rig's."""
        self.require_assigned_migration()
        if self._rig == "simulator" or not (files := self.list_unassigned_files()):
            return
        cause = "Version 1 state names no rig, so it may be a simulation's or another rig's"
        if self._list_orphaned_directories():
            cause = "Its configuration has been moved or deleted, so it may be another rig's state"
        argument = shlex.quote(str(self._config.path))
        raise HallservoError(
            f"{', '.join(map(str, files))}: {cause}.\n"
            f"If it is this rig's, run `hallservo state adopt {argument}`. Otherwise run "
            f"`hallservo state discard {argument}`, which keeps a backup."
        )

    def require_assigned_migration(self) -> None:
        """Raise HallservoError if another configuration owns state that this one may have used."""
        if self._list_orphaned_directories() or not (
            directories := self._list_migrated_directories()
        ):
            return
        argument = shlex.quote(str(self._config.path))
        raise HallservoError(
            f"{directories[0]}: its version 1 state is assigned to "
            f"{self._owners[directories[0]].configurations[0]}, which has the same files.state.\n"
            f"If both files describe one rig, run `hallservo state adopt {argument}` to share the "
            f"state. Otherwise run `hallservo state discard {argument}` to start without it. "
            "For an installed axis, use sudo."
        )

    def build_owner(self, directory: Path) -> StateOwner:
        """Return the content of `owner.json` that assigns `directory` to this rig."""
        owner, name = self._owners.get(directory), str(self._config_path)
        if owner and name in owner.configurations[1:]:
            return owner
        is_unlisted = self.find_owned_directory(self._config_path) != directory
        is_shared = self._is_sandboxed or (
            directory in self._list_migrated_directories() and not self._list_orphaned_directories()
        )
        if owner and is_unlisted and is_shared:
            return owner.model_copy(update={"configurations": (*owner.configurations, name)})
        # A relative path stays valid when the rig's directory is moved or copied with its state.
        if self._base_directory.resolve().is_relative_to(self._config_path.parent):
            name = os.path.relpath(self._config_path, directory.resolve())
        copies = owner.configurations[1:] if owner else ()
        return StateOwner(
            rig=self._rig,
            configurations=(name, *copies),
            sha256=self._config_hash,
            migrated=bool(owner and owner.migrated),
        )

    def claim_directory(self, directory: Path, migrated: bool = False) -> None:
        """Record this rig as an owner of `directory`."""
        owner = self.build_owner(directory)
        if migrated:
            owner = owner.model_copy(update={"migrated": True})
        if owner != self._owners.get(directory):
            write_atomic(directory / OWNER_FILE_NAME, owner.encode_json())
            self._owners[directory] = owner

    def adopt_files(self) -> Path:
        """Assign the unassigned files to this rig, and return its directory."""
        candidates = self._list_orphaned_directories() or self._list_migrated_directories()
        if len(candidates) > 1:
            raise HallservoError(
                f"{' and '.join(map(str, candidates))} hold the state of different rigs. In each "
                f"that is not this rig's, rename {' and '.join(STATE_FILE_NAMES)}, and adopt "
                "again."
            )
        directory = candidates[0] if candidates else self._find_existing_directory()
        directory = directory or self._choose_new_directory(adopts_files=True)
        has_version_1_files = "unknown" in map(
            read_file_rig, _list_state_files(self._base_directory)
        )
        self.claim_directory(directory, migrated=self._is_custom and has_version_1_files)
        for path in self._list_version_1_files():
            is_named = path == self._config.settings.ranging.learned
            migrate_state_file(path, path if is_named else directory / path.name, self._rig)
        return directory

    def discard_files(self) -> list[Path]:
        """Replace each unassigned file with a backup, and return the backups' paths."""
        if self._list_migrated_directories() and not self._list_orphaned_directories():
            # The files stay with their owner, and this rig gets an empty directory.
            self.claim_directory(directory := self._choose_new_directory())
            base_status = self._base_directory.stat()
            # After sudo, the service's user must still be able to write there.
            with suppress(PermissionError):
                os.chown(directory, base_status.st_uid, base_status.st_gid)
            return []
        archive_paths: list[Path] = []
        for path in self.list_unassigned_files():
            archive_paths.append(archive_file(path))
            path.unlink()
        return archive_paths

    def _find_existing_directory(self) -> Path | None:
        moved_directories = (
            directory
            for directory, owner in self._owners.items()
            if owner.sha256 == self._config_hash
            and owner.configurations[0] in _list_missing_configs(directory, owner)
        )
        return self.find_owned_directory(self._config_path) or next(moved_directories, None)

    def _choose_new_directory(self, adopts_files: bool = False) -> Path:
        base_directory = self._base_directory
        # A simulation must not overwrite version 1 files, which may be a real rig's.
        accepted_rigs: set[str | None] = {self._rig, None}
        if adopts_files or self._rig == "hardware":
            accepted_rigs.add("unknown")
        file_rigs = set(map(read_file_rig, _list_state_files(base_directory)))
        is_free = read_owner(base_directory) is None and file_rigs <= accepted_rigs
        if is_free and not self._config.simulates_hardware:
            return base_directory
        path_hash = hashlib.sha256(bytes(self._config_path)).hexdigest()[:8]
        directory = base_directory / f"{self._rig}.{path_hash}"
        while read_owner(directory):
            directory = directory.with_name(f"{directory.name}+")
        return directory

    def _list_version_1_files(self) -> list[Path]:
        directories = (self._base_directory, self.find_directory())
        files = [path for directory in directories for path in _list_state_files(directory)]
        if learned_path := self._config.settings.ranging.learned:
            files.insert(0, learned_path)
        # ranging.learned may be another spelling of a path in the state directory.
        unique_files = {path.resolve(): path for path in reversed(files)}
        return sorted(path for path in unique_files.values() if read_file_rig(path) == "unknown")

    def _list_migrated_directories(self) -> list[Path]:
        """Return other owners' directories with state from version 1, if this rig has none."""
        if self._rig != "hardware" or not self._is_custom or self._find_existing_directory():
            return []
        return [
            directory
            for directory, owner in self._owners.items()
            if any(
                owner.migrated or read_file_rig(path) == "unknown"
                for path in _list_state_files(directory)
            )
        ]

    def _list_orphaned_directories(self) -> list[Path]:
        """Return the directories with state whose configuration is gone, if this rig has none."""
        if self._is_sandboxed or self._find_existing_directory():
            return []
        return [
            directory
            for directory, owner in self._owners.items()
            if len(_list_missing_configs(directory, owner)) == len(owner.configurations)
            and _list_state_files(directory)
        ]


def open_state_directory(config: LoadedConfig, axis_name: str) -> Path:
    """Return the directory in which a run of `config` reads and writes its state."""
    is_installed = paths.is_installed_axis(config.path, config.settings.files.state)
    state = RigState(config, paths.get_state_directory(axis_name), is_installed)
    if is_installed:
        state.require_assigned_migration()
    else:
        state.require_assigned_files()
    directory = state.find_directory()
    # An axis also runs on a full or read-only disk. Each later write reports its own error.
    with suppress(HallservoError, OSError):
        if is_installed and not config.simulates_hardware:
            return state.adopt_files()
        state.claim_directory(directory)
    return directory
