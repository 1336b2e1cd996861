"""Plans systemd-networkd files for the CAN interfaces that the user has not configured."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from controller.errors import HallservoError
from tools.install.plan import InstallPlan, is_unmodified
from tools.install.systemd_units import TEMPLATE_DIRECTORY

_NETWORKD_DIRECTORY = Path("/etc/systemd/network")
_INTERFACE_NAME_PATTERN = re.compile(r"\w[\w.-]{0,14}", re.ASCII)
# Matches the interface names in a systemd-networkd or ifupdown file.
_INTERFACE_MATCH_PATTERN = re.compile(r"^\s*(?:Name\s*=(.*)|iface\s+(\S+))", re.MULTILINE)
_NETWORK_CONFIG_GLOBS = (
    "etc/systemd/network/*.network",
    "etc/network/interfaces",
    "etc/network/interfaces.d/*",
)


def _find_user_network_config(plan: InstallPlan, interface: str) -> Path | None:
    """Return the first user-written or user-edited file that configures `interface`."""
    paths = [path for pattern in _NETWORK_CONFIG_GLOBS for path in plan.root.glob(pattern)]
    for path in sorted(paths):
        if path.is_file() and not is_unmodified(path):
            matches = _INTERFACE_MATCH_PATTERN.findall(path.read_text(errors="replace"))
            name_globs = [name for groups in matches for name in "".join(groups).split()]
            if any(fnmatchcase(interface, name_glob) for name_glob in name_globs):
                return path
    return None


def plan_can_links(plan: InstallPlan, bitrates: dict[str, int]) -> bool:
    """Return whether systemd-networkd manages any interface in `bitrates`."""
    needs_networkd = False
    for interface, bitrate in bitrates.items():
        if not _INTERFACE_NAME_PATTERN.fullmatch(interface):
            raise HallservoError(
                f"{interface!r} is not a valid interface name. Use one that `ip link` shows."
            )
        if user_config := _find_user_network_config(plan, interface):
            plan.notes.append(
                f"{user_config} configures {interface} and is kept. It must set {bitrate} bit/s."
            )
            needs_networkd |= user_config.suffix == ".network"
            continue
        needs_networkd = True
        for template in sorted(TEMPLATE_DIRECTORY.glob("*-can0.network")):
            text = template.read_text().replace("Name=can0", f"Name={interface}")
            plan.add_managed_file(
                _NETWORKD_DIRECTORY / template.name.replace("can0", interface),
                text.replace("BitRate=1000000", f"BitRate={bitrate}"),
            )
    return needs_networkd
