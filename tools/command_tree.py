"""Builds the command tree.

The files under tools/commands form the command tree: a module's `run_command` is a command, and a
package is a group. They import heavy libraries inside that function, so that `--help` is fast."""

import importlib
import pkgutil
from types import ModuleType

import typer

from tools.argument_parsing import StrictCommand, StrictGroup


def build_command_group(package: ModuleType, selected_name: str = "") -> typer.Typer:
    """If `selected_name` is a command, load only that one, so that it starts quickly."""
    default_command = getattr(package, "run_command", None)
    group = typer.Typer(
        cls=StrictGroup,
        help=(default_command or package).__doc__,
        callback=default_command,
        invoke_without_command=default_command is not None,
        no_args_is_help=default_command is None,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    module_infos = {
        module_info.name.replace("_", "-"): module_info
        for module_info in pkgutil.iter_modules(package.__path__)
        if not module_info.name.startswith("_")
    }
    if selected_name in module_infos:
        module_infos = {selected_name: module_infos[selected_name]}
    for name, module_info in module_infos.items():
        module = importlib.import_module(f"{package.__name__}.{module_info.name}")
        if module_info.ispkg:
            group.add_typer(build_command_group(module), name=name)
        else:
            group.command(name, cls=StrictCommand)(module.run_command)
    return group
