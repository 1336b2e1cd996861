"""Builds the ordered plan of an installation."""

import re
from contextlib import closing, suppress
from pathlib import Path

from controller.client.errors import ServiceError
from controller.config.loader import LoadedConfig, load_complete_config
from controller.config.position_model import load_configured_position_model
from controller.errors import HallservoError
from controller.service.startup import build_axis_config, load_drive_description
from controller.storage import paths
from tools.install.axis_files import get_custom_state_directory, plan_config_files
from tools.install.axis_state import plan_state_files
from tools.install.can_links import plan_can_links
from tools.install.plan import InstallPlan
from tools.install.resource_conflicts import BOOT_TARGET_DIRECTORY, check_resource_conflicts
from tools.install.systemd_units import UNIT_DIRECTORY, plan_units, quote_unit_path
from tools.running_axes import POWERED_STATE_NAMES, connect_running_axes

# The name is used for a unit and a socket. A dot would be ambiguous with the sidecar suffixes.
_AXIS_NAME_PATTERN = re.compile(r"\w[\w-]{0,59}", re.ASCII)


def _load_validated_config(path: Path) -> LoadedConfig:
    """Load `path`, and run the validation that the service does before it opens a device."""
    config = load_complete_config(path)
    if not _AXIS_NAME_PATTERN.fullmatch(path.stem):
        raise HallservoError(
            f"{path}: an axis is named after its file, with at most 60 letters, digits, - and _. "
            "Rename the file and its model, calibration and gains files."
        )
    build_axis_config(config.settings, load_configured_position_model(config.settings), None)
    load_drive_description(config.settings)
    return config


def _require_axis_disabled(name: str) -> None:
    states = []
    # A restart is harmless to an axis that is not running or does not respond.
    with suppress(ServiceError):
        for client in connect_running_axes(name):
            with closing(client):
                states.append(client.send_request("status")["state"])
    if set(states) & set(POWERED_STATE_NAMES):
        raise HallservoError(
            f"The axis {name} is enabled, and a restart would release the stage. Run "
            f"`hallservo stop --axis {name}` first."
        )


def _plan_drop_in(plan: InstallPlan, config: LoadedConfig, unit: str, needs_networkd: bool) -> None:
    text = "[Unit]\n"
    if needs_networkd:
        # Enabling networkd instead would also make each boot wait until the network is online.
        text += "Wants=systemd-networkd.service\n"
    if state_directory := get_custom_state_directory(config):
        quoted_path = quote_unit_path(state_directory)
        text += f"RequiresMountsFor={quoted_path}\n[Service]\nReadWritePaths={quoted_path}\n"
        if plan.resolve_path(state_directory).exists():
            plan.notes.append(f"The user hallservo must be able to write in {state_directory}.")
        else:
            owner_options = ("-o", "hallservo", "-g", "hallservo")
            plan.add_command("install", "-d", *owner_options, str(state_directory))
    plan.add_managed_file(UNIT_DIRECTORY / f"{unit}.d" / "10-install.conf", text)


def _plan_axis(plan: InstallPlan, config: LoadedConfig, replace: bool) -> None:
    name, settings = config.path.stem, config.settings
    unit = f"hallservo@{name}.service"
    check_resource_conflicts(plan, config)
    if plan.is_live_system:
        _require_axis_disabled(name)
    # The state comes first, so that an interruption cannot pair a rig with its predecessor's.
    plan_state_files(plan, config)
    plan_config_files(plan, config, replace)
    needs_networkd = not settings.simulated and plan_can_links(plan, settings.bitrates)
    _plan_drop_in(plan, config, unit, needs_networkd)
    plan.add_symlink(BOOT_TARGET_DIRECTORY / unit, UNIT_DIRECTORY / "hallservo@.service")
    plan.add_command("systemctl", "daemon-reload")
    if needs_networkd:
        plan.add_command("systemctl", "start", "systemd-networkd")
        plan.add_command("networkctl", "reload")
    remedy = f"The unit is installed and keeps restarting. See `journalctl -eu hallservo@{name}`."
    plan.add_command("systemctl", "restart", unit, remedy=remedy)


def build_install_plan(config_path: Path | None, root: Path, replace: bool) -> InstallPlan:
    config = config_path and _load_validated_config(config_path)
    plan = InstallPlan(root.resolve())
    plan_units(plan)
    if plan.is_live_system and (user := paths.get_sudo_user()):
        plan.add_command("usermod", "--append", "--groups", "hallservo", "--", user)
        plan.notes.append(f"{user} may operate axes without sudo after the next login.")
    if config:
        _plan_axis(plan, config, replace)
    else:
        plan.add_command("systemctl", "daemon-reload")
    return plan
