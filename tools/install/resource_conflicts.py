"""Checks a new axis for resource conflicts with the axes that are already installed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from controller.config.loader import LoadedConfig, load_config
from controller.config.settings import Settings
from controller.errors import USER_ERRORS, HallservoError
from controller.storage.paths import SYSTEM_CONFIG_DIRECTORY
from drivers.linux.gpio import find_header_chip
from tools.install.plan import InstallPlan
from tools.install.resource_loads import describe_shared_core, find_overloads
from tools.install.systemd_units import UNIT_DIRECTORY

BOOT_TARGET_DIRECTORY = UNIT_DIRECTORY / "multi-user.target.wants"


def _resolve_gpio_chip(chip: str | None) -> str:
    if chip is None:
        with suppress(*USER_ERRORS, OSError):
            chip = find_header_chip()
    return os.path.realpath(chip or "/dev/gpiochip0")


def _get_exclusive_resources(settings: Settings) -> dict[str, str]:
    """Map each resource that an axis needs exclusively to the key that configures it."""
    drive, master, wiring = settings.drive, settings.master, settings.ranging.wiring
    resources = {os.path.realpath(chip.device): "hall.chips" for chip in settings.hall.chips}
    if settings.collision.accelerometer_enabled:
        resources[os.path.realpath(settings.collision.sensor.device)] = "collision.sensor.device"
    if settings.ranging.enabled:
        chip = _resolve_gpio_chip(wiring.chip)
        address_lines = (*wiring.get_address_levels(0), *wiring.get_enable_levels(False))
        for line in (*wiring.trigger_lines, *wiring.echo_lines, *address_lines):
            resources[f"GPIO line {line} of {chip}"] = "ranging.wiring"
    resources[f"node {drive.node_id} on {drive.interface}"] = "drive.node_id"
    # With a shared producer id, one axis's heartbeat would reset the watchdog of a failed axis.
    heartbeat_resource = f"node {drive.heartbeat_producer_id} on {drive.interface}"
    resources[heartbeat_resource] = "drive.heartbeat_node_id"
    if master.interface:
        resources[f"node {master.node_id} on {master.interface}"] = "master.node_id"
    return resources


def _find_conflicts(new_settings: Settings, installed_settings: Settings) -> Iterator[str]:
    used_resources = _get_exclusive_resources(installed_settings)
    for resource, key in _get_exclusive_resources(new_settings).items():
        if resource in used_resources:
            yield f"uses {resource} too. Change {key}"
    for interface, bitrate in new_settings.bitrates.items():
        if (installed_bitrate := installed_settings.bitrates.get(interface, bitrate)) != bitrate:
            yield f"runs {interface} at {installed_bitrate} bit/s, not {bitrate}. Use one bit rate"


def _load_other_axes(plan: InstallPlan, new_name: str) -> dict[str, Settings]:
    axes = {}
    for link in sorted(plan.resolve_path(BOOT_TARGET_DIRECTORY).glob("hallservo@*.service")):
        name = Path(link.name.partition("@")[2]).stem
        if name == new_name:
            continue
        installed_path = plan.resolve_path(SYSTEM_CONFIG_DIRECTORY / f"{name}.yaml")
        try:
            axes[name] = load_config(installed_path).settings
        except USER_ERRORS as error:
            plan.notes.append(f"The axis {name} could not be compared with this one: {error}")
    return axes


def check_resource_conflicts(plan: InstallPlan, config: LoadedConfig) -> None:
    new_name, new_settings = config.path.stem, config.settings
    other_axes = _load_other_axes(plan, new_name)
    if note := describe_shared_core(new_name, other_axes | {new_name: new_settings}):
        plan.notes.append(note)
    if new_settings.simulated:
        return
    hardware_axes = {name: other for name, other in other_axes.items() if not other.simulated}
    error_messages = [
        f"the installed axis {name} {conflict}, or disable that axis with "
        f"`systemctl disable --now hallservo@{name}`."
        for name, installed_settings in hardware_axes.items()
        for conflict in _find_conflicts(new_settings, installed_settings)
    ]
    error_messages += find_overloads(new_name, hardware_axes | {new_name: new_settings})
    if error_messages:
        raise HallservoError("\n".join(f"{config.path}: {message}" for message in error_messages))
