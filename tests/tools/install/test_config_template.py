"""Tests the configuration and the pin assignments that `init` generates."""

import itertools
from pathlib import Path

import pytest

from controller.config.loader import load_config
from controller.storage.paths import DATA_DIRECTORY
from tools.install.hardware_selection import HardwareSelection
from tools.install.pin_map import HEADER_PINS, PinMap

POWER_AND_GROUND_PINS = {1, 2, 4, 6, 9, 14, 17, 20, 25, 30, 34, 39}


def test_init_without_options_writes_a_valid_file_and_never_overwrites_it(cli):
    result = cli("init")
    assert result.exit_code == 0
    for expected_text in ("dtoverlay=", "isolcpus", "commutation"):
        assert expected_text in result.stdout
    assert cli("check", "rig.yaml").exit_code == 0
    assert load_config(Path("rig.yaml")).settings.drive.encoder_um_per_count is None
    Path("rig.yaml").write_text("user content")
    assert cli("init").exit_code == 1
    assert cli("init", "--show").exit_code == 0
    assert Path("rig.yaml").read_text() == "user content"


def test_the_shipped_example_is_what_init_writes(cli):
    cli("init", "--can", "usb", "--encoder-um", 1)
    assert Path("rig.yaml").read_text() == (DATA_DIRECTORY / "config" / "rig.yaml").read_text()


@pytest.mark.parametrize(
    ("options", "rate_hz"),
    [
        ("--board pi5 --accelerometer iis3dwb --rangers --encoder-um 0.00002", 1000),
        ("--adc ad7689 --sensors 16 --master none --accelerometer adxl345", 1000),
        ("--adc mcp3208 --sensors 4 --can usb --master shared --bitrate 125000", 200),
        ("--sensors 15 --master shared --drive-node 16 --bitrate 250000", 500),
        ("--sim --sensors 7 --encoder-um 0.5", 1000),
    ],
)
def test_any_hardware_selection_gives_a_file_that_passes_check(cli, options, rate_hz):
    assert cli("init", "my: axis.yaml", *options.split()).exit_code == 0
    assert cli("check", "my: axis.yaml", "--json").json["rate_hz"] == rate_hz


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [("--sensors 16", "at most 15"), ("--bitrate 1000", "drive.bitrate")],
)
def test_an_invalid_hardware_selection_writes_no_file(cli, options, expected_text):
    result = cli("init", *options.split())
    assert (result.exit_code, expected_text in result.stderr) == (1, True), result.stderr
    assert not Path("rig.yaml").exists()


def test_no_hardware_selection_assigns_a_pin_twice():
    assert set(HEADER_PINS) == set(range(1, 41)) - POWER_AND_GROUND_PINS
    choices = itertools.product(("pi4", "pi5"), (5, 9), ("hat", "usb"), ("own", "shared"))
    for board, sensor_count, can, master in choices:
        hardware = HardwareSelection(
            board,
            "ads8688",
            sensor_count,
            can,
            master,
            accelerometer="iis3dwb",
            has_ultrasonic_array=True,
        )
        pins = PinMap(hardware)
        channel_count = (can == "hat") * (2 if master == "own" else 1)
        adc_pin_count = 3 + len(pins.sensor_counts_by_device)
        # A CAN channel needs 5 pins, the accelerometer 4 and the ultrasonic array 7.
        assert len(pins.assignments) == 5 * channel_count + adc_pin_count + 4 + 7
        assert not pins.assignments.keys() & {0, 1}
        assert pins.ultrasonic_lines[1] not in (2, 3)
        buses = {device.rpartition(".")[0] for device in pins.sensor_counts_by_device}
        assert buses == {"/dev/spidev5" if can == "hat" else "/dev/spidev0"}
