"""Plans the systemd units, the system user and the udev rules that all axes share."""

import re
import sys
import sysconfig
from pathlib import Path

from controller.errors import HallservoError
from controller.storage.paths import DATA_DIRECTORY
from tools.install.plan import InstallPlan

UNIT_DIRECTORY = Path("/etc/systemd/system")
TEMPLATE_DIRECTORY = DATA_DIRECTORY / "systemd"
_DEFAULT_BIN_DIRECTORY = "/opt/hallservo/bin"
_SANDBOX_HIDDEN_DIRECTORIES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


def is_hidden_by_sandbox(path: Path) -> bool:
    """Return whether `path` is in a directory that the units' sandbox presents as empty."""
    return any(path.is_relative_to(directory) for directory in _SANDBOX_HIDDEN_DIRECTORIES)


def quote_unit_path(path: Path | str) -> str:
    """Return `path` as one quoted token of a unit file, with % escaped."""
    text = str(path)
    if re.search(r"""["'\\:\x00-\x1f]""", text):
        raise HallservoError(
            f"{text!r} has a quote, a backslash, a colon or a control character, which a "
            "unit file cannot contain. Use another directory."
        )
    return '"' + text.replace("%", "%%") + '"'


def _find_hidden_install_directories() -> list[Path]:
    """Return the outermost directories of this Python installation that the sandbox hides."""
    directories = {Path(sys.prefix), Path(sys.base_prefix), DATA_DIRECTORY.parents[1]}
    directories |= {directory.resolve() for directory in directories}
    hidden = set(filter(is_hidden_by_sandbox, directories))
    return sorted(directory for directory in hidden if hidden.isdisjoint(directory.parents))


def _render_unit(template: str) -> str:
    """Set the unit's PATH to this installation, and bind-mount what the sandbox would hide."""
    bin_directory = quote_unit_path(sysconfig.get_path("scripts"))[1:-1]
    path_pattern = re.compile(f"^Environment=PATH={_DEFAULT_BIN_DIRECTORY}(.*)$", re.MULTILINE)
    bind_directives = "".join(
        f"\nBindReadOnlyPaths={quote_unit_path(directory)}"
        for directory in _find_hidden_install_directories()
    )
    return path_pattern.sub(
        lambda match: f'Environment="PATH={bin_directory}{match[1]}"{bind_directives}', template
    )


def plan_units(plan: InstallPlan) -> None:
    for unit in sorted(TEMPLATE_DIRECTORY.glob("*.service")):
        plan.add_managed_file(UNIT_DIRECTORY / unit.name, _render_unit(unit.read_text()))
    for name, path in (
        ("hallservo.sysusers", "/etc/sysusers.d/hallservo.conf"),
        ("70-hallservo.rules", "/etc/udev/rules.d/70-hallservo.rules"),
    ):
        plan.add_managed_file(Path(path), (TEMPLATE_DIRECTORY / name).read_text())
    plan.add_command("systemd-sysusers", "hallservo.conf")
    plan.add_command("udevadm", "control", "--reload")
    plan.add_command(
        "udevadm", "trigger", "--settle", "--subsystem-match=spidev", "--subsystem-match=gpio"
    )
