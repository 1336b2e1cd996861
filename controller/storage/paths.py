"""The paths of the bundled data, and of each axis's state directory."""

import os
from pathlib import Path

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SIMULATOR_CONFIG_PATH = DATA_DIRECTORY / "config" / "simulator.yaml"
SYSTEM_CONFIG_DIRECTORY = Path("/etc/hallservo")
SYSTEM_STATE_DIRECTORY = Path("/var/lib/hallservo")


def get_state_directory(axis_name: str) -> Path:
    base = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return Path(os.environ.get("STATE_DIRECTORY") or base / "hallservo" / axis_name)


def get_sudo_user() -> str | None:
    user = os.environ.get("SUDO_USER")
    return None if user == "root" else user


def get_user_state_directory(axis_name: str) -> Path:
    """Return the default state directory of manual runs, which under sudo is the caller's."""
    if (user := get_sudo_user()) and "XDG_STATE_HOME" not in os.environ:
        return Path(os.path.expanduser(f"~{user}"), ".local/state/hallservo", axis_name)  # noqa: PTH111
    return get_state_directory(axis_name)


def is_installed_axis(config_path: Path, configured_state_directory: Path | None) -> bool:
    """Return whether a run uses an installed axis's state directory, and not a user's."""
    is_installed_file = config_path.resolve().parent == SYSTEM_CONFIG_DIRECTORY
    names_directory = is_installed_file and configured_state_directory is not None
    return names_directory or bool(os.environ.get("STATE_DIRECTORY"))
