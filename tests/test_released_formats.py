"""Files written by release 0.1.0 still load, and give the results that they gave then.

Only numbers, keys and public names are compared: message texts are not an interface.
"""

import csv
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

from controller.config.dotted_keys import flatten_settings
from controller.config.loader import load_config, write_sidecar_config
from controller.config.settings import Settings
from controller.core.cia402.objects import GAIN_NAMES
from controller.service.startup import build_axis_config
from controller.storage.parameters import save_parameters
from controller.storage.ranging_file import read_ranging_calibration, write_ranging_calibration
from controller.storage.sweep_file import write_sweep
from models.collision.model_file import decode_model, encode_model
from models.position.field_map import FieldMap
from models.position.model import load_position_model
from tools.tables.sweep_csv import read_sweep

DATA_DIRECTORY = Path(__file__).parent / "data" / "v0.1.0"
EXPECTED = json.loads((DATA_DIRECTORY / "expected.json").read_text())
RECORDING_NAMES = ["recording", "recording-paper"]
GAIN_SUB_INDICES = {
    1: "kp_n_per_mm",
    2: "ki_n_per_mm_s",
    3: "kd_n_s_per_mm",
    4: "derivative_filter_hz",
    5: "mass_kg",
    6: "viscous_n_s_per_m",
    7: "friction_n",
    8: "presliding_mm",
    9: "cable_n_per_m",
    10: "cable_rest_mm",
    11: "load_n",
    12: "delay_s",
    13: "disturbance_hz",
    14: "notch1_hz",
    15: "notch1_width",
    16: "notch1_depth",
    17: "notch2_hz",
    18: "notch2_width",
    19: "notch2_depth",
    20: "dither_mm_s",
    21: "catch_up_per_s",
}


@pytest.fixture(autouse=True)
def copy_released_files(tmp_path, monkeypatch):
    """Run each test in a copy of the data directory, so that no command can modify the original."""
    shutil.copytree(DATA_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def select_keys(mapping, keys):
    return {key: mapping[key] for key in keys}


def flatten_mapping(mapping, prefix=""):
    flat = {}
    for key, value in mapping.items():
        is_section = isinstance(value, dict)
        flat |= flatten_mapping(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def load_flat_settings(file_name):
    """Return the loaded settings by dotted key, as JSON types."""

    def encode_value(value):
        return str(value) if isinstance(value, Path) else asdict(value)

    settings = load_config(Path(file_name)).settings
    return json.loads(json.dumps(flatten_settings(settings), default=encode_value))


def read_position_metadata(file_name):
    properties = {entry.key: entry.value for entry in onnx.load(file_name).metadata_props}
    return json.loads(properties["hallservo.position"])


def assert_cell_matches(actual, expected, location):
    """Allow a decimal number to differ by one unit in its last printed digit."""
    _, separator, decimals = expected.partition(".")
    if separator:
        tolerance = 1.5 * 10.0 ** -len(decimals)
        assert float(actual) == pytest.approx(float(expected), abs=tolerance), location
    else:
        assert actual == expected, location


def assert_same_bytes(written_name, released_name):
    assert Path(written_name).read_bytes() == (DATA_DIRECTORY / released_name).read_bytes()


@pytest.mark.parametrize("name", ["rig", "every-key"])
def test_check_reports_the_released_results(cli, name):
    actual, expected = cli("check", f"{name}.yaml", "--json").json, dict(EXPECTED[f"check-{name}"])
    assert len(actual["warnings"]) == len(expected.pop("warnings"))
    assert actual["rig"] == expected.pop("rig")
    assert select_keys(actual, expected) == pytest.approx(expected, rel=1e-9)


def test_configuration_merges_calibration_gains_and_released_defaults():
    expected = EXPECTED["settings-rig"]
    assert select_keys(load_flat_settings("rig.yaml"), expected) == expected


def test_every_released_configuration_key_loads_its_value():
    expected = flatten_mapping(yaml.safe_load(Path("every-key.yaml").read_text()))
    assert expected.keys() == EXPECTED["settings-rig"].keys()
    assert expected.keys() <= flatten_settings(Settings()).keys()
    assert select_keys(load_flat_settings("every-key.yaml"), expected) == expected


def test_gains_keep_their_released_sub_indices():
    expected = {0x2000 << 8 | sub_index: name for sub_index, name in GAIN_SUB_INDICES.items()}
    assert select_keys(GAIN_NAMES, expected) == expected


@pytest.mark.parametrize(
    ("file_name", "command"), [("rig.calibration.yaml", "calibrate"), ("rig.gains.yaml", "tune")]
)
def test_generated_configuration_keeps_its_keys_and_values(file_name, command):
    sections = yaml.safe_load(Path(file_name).read_text())
    del sections["version"]
    write_sidecar_config(Path("written.yaml"), command, sections)
    # The first line is a comment.
    written, released = (Path(name).read_text() for name in ("written.yaml", file_name))
    assert written.splitlines()[1:] == released.splitlines()[1:]


@pytest.mark.parametrize(
    ("expected_name", "command_line"),
    [
        ("locate-rig", "locate rig.onnx readings.csv"),
        ("locate", "locate position.onnx readings.csv"),
        ("locate-paper", "locate position-paper.onnx readings.csv"),
        ("classify", "collision classify collision.json collision-input.wav"),
        ("alarms", "collision classify collision.json collision-input.wav --alarms"),
        ("classify-paper", "collision classify collision-paper.json collision-paper-input.wav"),
        ("correct", "ultrasonic correct ranging-log.csv --learned ranging.json"),
        ("correct-paper", "ultrasonic correct ranging-log.csv --learned ranging.json --paper"),
    ],
)
def test_command_prints_the_released_csv(cli, expected_name, command_line):
    result = cli(*command_line.split())
    assert result.exit_code == 0, result.stderr
    expected_text = Path(f"expected/{expected_name}.csv").read_text()
    actual_rows = csv.DictReader(result.stdout.splitlines())
    expected_rows = csv.DictReader(expected_text.splitlines())
    for row_index, (actual, expected) in enumerate(zip(actual_rows, expected_rows, strict=True)):
        for column, expected_cell in expected.items():
            if column == "problem":
                assert bool(actual[column]) == bool(expected_cell), row_index
            else:
                assert_cell_matches(actual[column], expected_cell, (row_index, column))


@pytest.mark.parametrize(
    ("name", "options", "released_name"),
    [
        ("train", (), "position.onnx"),
        ("train-paper", ("--paper", "--nodes", 10), "position-paper.onnx"),
    ],
)
def test_sweep_trains_a_model_like_the_released_one(cli, name, options, released_name):
    actual = cli("train", "sweep.csv", "-o", "new.onnx", "--json", *options).json
    expected = EXPECTED[name]
    assert actual.keys() >= expected.keys()
    exact_keys = ("channels", "unused", "range_mm", "components", "nodes", "simulated", "verdict")
    assert select_keys(actual, exact_keys) == select_keys(expected, exact_keys)
    # The optimiser amplifies rounding differences between processors. The paper's method is
    # affected most, because no field map corrects its network.
    tolerance = 0.25 if options else 0.02
    for key in ("rmse_um", "valid_percent"):
        assert actual[key] == pytest.approx(expected[key], rel=tolerance), key
    assert list(read_position_metadata("new.onnx")) == list(read_position_metadata(released_name))


def test_sweep_is_rewritten_byte_for_byte():
    write_sweep(Path("written.csv"), read_sweep(Path("sweep.csv")))
    assert_same_bytes("written.csv", "sweep.csv")


def test_field_map_is_rewritten_byte_for_byte():
    stored = read_position_metadata("position.onnx")["field_map"]
    assert json.dumps(FieldMap.from_dict(stored).to_dict()) == json.dumps(stored)


def test_field_map_rejects_missing_and_unknown_keys():
    stored = read_position_metadata("position.onnx")["field_map"]
    with pytest.raises(ValueError, match="extra_key"):
        FieldMap.from_dict(stored | {"extra_key": 1})
    for key in stored:
        with pytest.raises(KeyError, match=key):
            FieldMap.from_dict(select_keys(stored, stored.keys() - {key}))


@pytest.mark.parametrize("file_name", ["collision.json", "collision-paper.json"])
def test_collision_model_is_rewritten_byte_for_byte(file_name):
    content = Path(file_name).read_bytes()
    assert encode_model(decode_model(content, file_name)) == content


def test_ranging_calibration_is_rewritten_byte_for_byte():
    stored = read_ranging_calibration(Path("ranging.json"))
    write_ranging_calibration(Path("written.json"), stored, rig=None)
    assert_same_bytes("written.json", "ranging.json")


def test_stored_parameters_load_and_are_rewritten_byte_for_byte():
    model = load_position_model(Path("rig.onnx").read_bytes(), "rig.onnx")
    values = build_axis_config(load_config(Path("rig.yaml")).settings, model, Path()).stored_values
    assert values == {0x2000_01: 4.25, 0x605A_00: 6, 0x6067_00: 6, 0x607D_01: 900, 0x6081_00: 8000}
    save_parameters(Path("state"), values)
    assert_same_bytes("state/parameters.json", "parameters.json")


@pytest.mark.parametrize("name", RECORDING_NAMES)
def test_explain_reads_the_whole_recording(cli, name):
    actual, expected = cli("explain", f"{name}.mcap", "--json").json, EXPECTED[f"explain-{name}"]
    assert actual.keys() >= expected.keys()
    fault_keys = ("fault", "time", "tick", "warnings")
    keys = (*fault_keys, "axis", "simulated", "version", "ticks", "cut_short")
    assert select_keys(actual, keys) == select_keys(expected, keys)
    assert len(actual["evidence"]) == len(expected["evidence"])
    for key in ("timeline", "faults"):
        actual_times = [(event["tick"], event["time_s"]) for event in actual[key]]
        expected_times = [(event["tick"], event["time_s"]) for event in expected[key]]
        np.testing.assert_allclose(actual_times, expected_times, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", RECORDING_NAMES)
def test_replay_reproduces_the_recording(cli, name):
    result = cli("replay", f"{name}.mcap", "--json")
    assert result.stdout, result.stderr
    actual, expected = json.loads(result.stdout), EXPECTED[f"replay-{name}"]
    assert actual.keys() >= expected.keys()
    keys = ("ticks", "snapshots", "recorded_faults", "gaps", "missing_ticks", "skipped_ticks")
    assert select_keys(actual, keys) == select_keys(expected, keys)
    recorded_faults = {entry["fault"] for entry in expected["recorded_faults"]}
    assert {entry["fault"] for entry in actual["replayed_faults"]} <= recorded_faults
