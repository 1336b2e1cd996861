"""Tests that each measured value has one file, and that simulated ones never reach hardware."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from controller.commissioning.calibration.files import CalibrationFiles
from controller.commissioning.tuning.gains_file import resolve_gains_path, write_gains
from controller.config.loader import load_complete_config, load_config
from controller.core.control_settings import ControlSettings
from controller.errors import HallservoError
from models.position.model import load_bundled_model

CONFIG_PATH = Path("rig.yaml")
GAINS_PATH = Path("rig.gains.yaml")
CALIBRATION_PATH = Path("rig.calibration.yaml")
RELEASED_GAINS = (
    "# Written by `hallservo tune`. A key in the main configuration wins over it.\n"
    "version: 1\ncontrol: {kp_n_per_mm: 7}\ndrive: {reversed: true}\n"
)


@pytest.fixture(autouse=True)
def create_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CONFIG_PATH.touch()


def save_tuning(is_reversed):
    config = load_config(CONFIG_PATH)
    identification = SimpleNamespace(control=ControlSettings(kp_n_per_mm=7))
    result = SimpleNamespace(identification=identification, reversed=is_reversed)
    return write_gains(resolve_gains_path(config), config, result)


def save_calibration(is_reversed, simulate=False):
    files = CalibrationFiles(load_config(CONFIG_PATH, simulate))
    for path in (files.sweep_path, files.validation_path, files.report_path):
        path.touch()
    calibration = {"drive": {"reversed": is_reversed}, "limits": {"max_mm": 9}}
    files.install_model(load_bundled_model(), calibration, same_zero=True)


def load_settings():
    return load_complete_config(CONFIG_PATH).settings


def test_the_latest_measurement_of_the_direction_applies():
    save_tuning(True)
    assert load_settings().drive.reversed
    save_calibration(False)
    assert not load_settings().drive.reversed
    save_tuning(True)
    assert (load_settings().drive.reversed, load_settings().limits.max_mm) == (True, 9)
    assert "reversed" not in GAINS_PATH.read_text()


@pytest.mark.parametrize("save_results", [save_calibration, save_tuning])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_contradiction_in_released_files_is_an_error_until_measured(save_results, is_reversed):
    GAINS_PATH.write_text(RELEASED_GAINS)
    assert load_settings().drive.reversed
    CALIBRATION_PATH.write_text("drive: {reversed: false}")
    with pytest.raises(HallservoError, match=r"gains.yaml:4: drive.reversed .*calibration.yaml:1"):
        load_settings()
    save_results(is_reversed)
    assert (load_settings().drive.reversed, load_settings().control.kp_n_per_mm) == (is_reversed, 7)
    assert "reversed" not in GAINS_PATH.read_text()


def test_the_results_of_a_rehearsal_are_rejected_until_measured_on_hardware():
    CONFIG_PATH.write_text("rig: simulator")
    save_calibration(True)
    save_tuning(True)
    CONFIG_PATH.write_text("rig: hardware")
    settings = load_config(CONFIG_PATH).settings
    assert (settings.control, settings.drive.reversed) == (ControlSettings(), False)
    for command, save_results in (("calibrate", save_calibration), ("tune", save_tuning)):
        with pytest.raises(HallservoError, match=f"on the simulator.*hallservo {command}"):
            load_settings()
        save_results(False)
    assert load_settings().control.kp_n_per_mm == 7


def test_released_gains_beside_a_simulated_model_are_not_used_on_hardware():
    GAINS_PATH.write_text(RELEASED_GAINS)
    Path("rig.onnx").write_bytes(load_bundled_model().content)
    save_calibration(False)
    with pytest.raises(HallservoError, match=r"gains\.yaml was measured on the simulator"):
        load_settings()


def test_a_simulated_calibration_leaves_the_real_gains_and_is_rejected_on_hardware():
    GAINS_PATH.write_text(RELEASED_GAINS)
    save_calibration(False, simulate=True)
    assert GAINS_PATH.read_text() == RELEASED_GAINS
    assert not load_complete_config(CONFIG_PATH, simulate=True).settings.drive.reversed
    with pytest.raises(HallservoError, match=r"calibration\.yaml was measured on the simulator"):
        load_settings()


def test_simulated_points_cannot_be_resumed_on_hardware():
    Path("rig.attempt.sweep.csv").write_text("# hallservo simulated: true\n")
    with pytest.raises(HallservoError, match="simulated calibration"):
        CalibrationFiles(load_config(CONFIG_PATH))


@pytest.mark.parametrize(
    ("key", "commands", "save_results"),
    [
        ("calibration", ("run", "check", "tune"), save_calibration),
        ("gains", ("run", "check"), save_tuning),
    ],
)
def test_a_named_file_must_exist_except_for_its_command(cli, key, commands, save_results):
    CONFIG_PATH.write_text(f"rig: simulator\nfiles: {{{key}: named.yaml}}")
    for command in commands:
        result = cli(command, CONFIG_PATH)
        assert result.exit_code == 1 and f"files.{key} names named.yaml" in result.stderr
    save_results(True)
    assert load_settings().drive.reversed
