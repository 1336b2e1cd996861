"""A command rejects an invalid output path or an ignored option before it starts its work."""

import os
from pathlib import Path
from unittest.mock import Mock

import canopen
import pytest

from controller.errors import HallservoError
from controller.storage.output_paths import check_output_path
from tools.benchmarks import command_latency
from tools.option_checks import resolve_plot_path

RECORDING_PATH = Path(__file__).parents[2] / "data/v0.1.0/recording.mcap"
OUTPUT_OPTIONS = [
    ("record -o", ".mcap"),
    ("demo --record", ".mcap"),
    ("demo --plot", ".png"),
    ("demo collision --plot", ".png"),
    ("demo ultrasonic --plot", ".png"),
    ("design --plot", ".png"),
    ("bench paper --plot", ".png"),
    ("bench timing --plot", ".png"),
    ("explain run.mcap --plot", ".png"),
    ("replay run.mcap --plot", ".png"),
    ("train sweep.csv -o", ".onnx"),
    ("train sweep.csv -o model.onnx --report", ".html"),
    ("init", ".yaml"),
]


@pytest.mark.parametrize(("command", "suffix"), OUTPUT_OPTIONS)
def test_an_invalid_output_path_is_rejected_before_any_output(cli, command, suffix):
    Path("run.mcap").symlink_to(RECORDING_PATH)
    Path("file").touch()
    for path, message in [("a.csv", f"Use a{suffix}"), (f"file/a{suffix}", "cannot be written")]:
        result = cli(*command.split(), path)
        assert (result.exit_code, result.stdout) == (1, "")
        assert result.stderr.startswith(path) and message in result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["file", "run.mcap"]


@pytest.mark.parametrize("name", ["plot.png", "PLOT.PNG", "plot", "new/directory/plot.png"])
def test_checking_a_valid_output_path_creates_nothing(tmp_path, name):
    check_output_path(tmp_path / name, ".png")
    assert not list(tmp_path.iterdir())


def test_an_unwritable_default_plot_is_skipped(tmp_path, capsys):
    assert resolve_plot_path(None, tmp_path, as_json=False) is None
    assert "No plot" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("demo --record run.mcap collision", "--record"),
        ("demo --seed 0 collision", "--seed"),
        ("demo --json ultrasonic", "--json"),
        ("design --studies --gap-mm 2", "--gap-mm"),
        ("explain run.mcap --axis x", "--axis"),
        ("bench timing --seconds nan", "--seconds"),
        ("bench timing --rate-seconds nan", "--rate-seconds"),
        ("bench recorder --seconds nan", "--seconds"),
        ("bench slow-board --factor nan", "--factor"),
        ("doctor --seconds nan", "--seconds"),
        ("sensors --sim --seconds nan", "--seconds"),
    ],
)
def test_an_ignored_option_or_nan_is_a_usage_error(cli, command, option):
    result = cli(*command.split())
    assert result.exit_code == 2 and option in result.stderr


def test_tune_rejects_a_read_only_directory_before_it_moves(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("controller.commissioning.tuning.procedure.tune_axis", tune_axis := Mock())
    # Permission bits do not restrict root, which may run the tests.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path) != tmp_path)
    result = cli("tune", "--sim", "--yes")
    assert result.exit_code == 1 and "is not writable" in result.stderr
    tune_axis.assert_not_called()


def test_deadman_rejects_a_missing_calibration_file(cli):
    Path("rig.yaml").write_text("rig: simulator\nfiles: {calibration: missing.yaml}\n")
    result = cli("deadman", "rig.yaml", "--yes")
    assert result.exit_code == 1 and "missing.yaml, which does not exist" in result.stderr


def test_a_missing_tpdo_is_an_error_instead_of_a_latency(monkeypatch):
    monkeypatch.setattr(command_latency, "_TPDO_TIMEOUT_S", 0.001)
    with pytest.raises(HallservoError, match="no TPDO"):
        command_latency.measure_sync_latency_s(canopen.Network(Mock()))
