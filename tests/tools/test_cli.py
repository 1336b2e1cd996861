"""Tests the help text, usage errors and import cost of the command line."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

from controller.client.errors import ServiceError
from controller.core.faults import Fault
from tools import commands
from tools.command_tree import build_command_group

COMMANDS_DIRECTORY = Path(commands.__file__).parent
COMMAND_NAMES = sorted(
    " ".join(path.relative_to(COMMANDS_DIRECTORY).with_suffix("").parts)
    .removesuffix("__init__")
    .replace("_", "-")
    for path in COMMANDS_DIRECTORY.rglob("*.py")
    if path.name == "__init__.py" or not path.name.startswith("_")
)


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_command_has_help_with_an_example(cli, name):
    result = cli(*name.split(), "--help")
    assert result.exit_code == 0
    assert "Example:" in result.stdout


@pytest.mark.parametrize("arguments", [[], ["nonsense"], ["run"], ["demo", "--nonsense"], ["move"]])
def test_wrong_usage_exits_with_two(cli, arguments):
    assert cli(*arguments).exit_code == 2


def iter_single_valued_options(command, path=()):
    for parameter in command.params:
        if parameter.param_type_name == "option" and not (parameter.is_flag or parameter.multiple):
            yield path, parameter
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_single_valued_options(subcommand, (*path, name))


def test_every_single_valued_option_rejects_a_repetition(capsys):
    root_command = typer.main.get_command(build_command_group(commands))
    options = list(iter_single_valued_options(root_command))
    assert len(options) > 50
    for path, option in options:
        values = ["1"] * option.nargs
        with pytest.raises(SystemExit) as exit_info:
            root_command([*path, option.opts[0], *values, option.opts[-1], *values])
        assert exit_info.value.code == 2
        assert f"{option.opts[0]} is given 2 times" in capsys.readouterr().err


class RecordingClient:
    """Stores the request, and then fails it."""

    def send_request(self, action, **arguments):
        self.arguments = arguments
        raise ServiceError("recorded")

    start_request = send_request

    def close(self):
        pass


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("move -0.5 --relative", {"position_mm": -0.5, "relative": True}),
        ("move --speed 2 -1e-3 -a -1", {"position_mm": -0.001, "speed_mm_s": 2}),
        ("move --relative -- -.5", {"position_mm": -0.5, "relative": True}),
        ("jog -1.5 --json", {"distance_mm": -1.5}),
        ("set load_n -0.3 --axis=x", {"key": "load_n", "value": "-0.3"}),
    ],
)
def test_a_negative_number_is_an_argument(cli, monkeypatch, command_line, expected):
    client, arguments = RecordingClient(), command_line.split()
    monkeypatch.setattr(f"tools.commands.{arguments[0]}.connect_running_axis", lambda _: client)
    assert cli(*arguments).stderr == "recorded"
    assert client.arguments.items() >= expected.items()


@pytest.mark.parametrize(
    "command_line", ["move -1 -2", "move -1 --axis", "move -inf", "move -1 -x", "set mass_kg -x"]
)
def test_a_negative_number_hides_no_usage_error(cli, command_line):
    assert cli(*command_line.split()).exit_code == 2


def test_jog_reports_an_unknown_distance(cli, monkeypatch):
    client = SimpleNamespace(
        start_request=lambda *_, **__: None,
        poll_response=lambda _: {"moved_mm": None, "at_limit": False},
        send_request=lambda _: {
            "fault_words": None,
            "warnings": {},
            "valid": False,
            "problem": "no magnet",
        },
        close=lambda: None,
    )
    monkeypatch.setattr("tools.commands.jog.connect_running_axis", lambda _: client)
    result = cli("jog", 1)
    assert result.exit_code == 1 and "distance moved is unknown" in result.stderr


@pytest.mark.parametrize("command", ["move", "jog"])
def test_a_stop_by_the_master_is_named_as_the_cause(cli, monkeypatch, command):
    cause = Fault.STOPPED_BY_MASTER.format_message("")
    reply = {"target_mm": 1.0, "moved_mm": 0.1, "at_limit": False}
    status = {
        "fault_words": None,
        "warnings": {Fault.STOPPED_BY_MASTER.name: cause},
        "control": "master",
        "valid": True,
        "position_mm": 0.1,
    }
    client = SimpleNamespace(
        name="axis",
        start_request=lambda *_, **__: None,
        poll_response=lambda _: reply,
        send_request=lambda action, **_: status if action == "status" else reply,
        close=lambda: None,
    )
    monkeypatch.setattr(f"tools.commands.{command}.connect_running_axis", lambda _: client)
    result = cli(command, 1)
    assert result.exit_code == 1 and cause in result.stderr


def test_help_and_status_import_no_heavy_library():
    script = (
        "import sys, tools.cli, tools.commands, tools.command_tree; "
        "tools.command_tree.build_command_group(tools.commands); "
        "print(*sys.modules)"
    )
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not imported & {"numpy", "scipy", "matplotlib", "pydantic", "can", "onnxruntime"}
