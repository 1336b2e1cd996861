"""Tests the parsing, validation and merging of configuration files."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.config.loader import load_config, write_sidecar_config
from controller.config.yaml_parser import YamlDocument, parse_scalar
from controller.errors import HallservoError
from controller.service.session import open_session
from controller.storage.paths import DATA_DIRECTORY
from models.position.model import load_bundled_model


@pytest.fixture
def load_config_text(tmp_path):
    def load_text(text):
        (tmp_path / "rig.yaml").write_bytes(text.encode())
        return load_config(tmp_path / "rig.yaml")

    return load_text


@pytest.mark.parametrize(
    "text",
    [
        "loop:\n  rate_hz: 1e3\nlimits:\n  force_n: 1e-3\n",
        "\ufeffloop:\r\n  rate_hz: 1000\r\nlimits:\r\n  force_n: .001\r\n",
        "loop:\n\u00a0\u00a0rate_hz:\u00a01000\nlimits: {force_n: 0.001}",
        "---\n# A title\n\nloop: {rate_hz: 1_000}\nhall:\nlimits: {force_n: 0.001}\n...\n",
    ],
)
def test_equivalent_yaml_formats_give_the_same_settings(load_config_text, text):
    settings = load_config_text(text).settings
    assert (settings.loop.rate_hz, settings.limits.force_n) == (1000, 0.001)


@pytest.mark.parametrize(
    "value", ["yes", "1:30", ".nan", "NaN", ".inf", "1e999", "1,5", "010", "true", "'5'", "5 N", ""]
)
def test_invalid_number_is_rejected_with_line_key_and_remedy(load_config_text, value):
    expected_message = r"rig.yaml:3: limits.force_n is .* Write a plain number"
    with pytest.raises(HallservoError, match=expected_message):
        load_config_text(f"# rig\nlimits:\n  force_n: {value}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loop:\n  rate_hz: 500\n  rate_hz: 200", r":3: loop.rate_hz is a duplicate of .*yaml:2"),
        ("loop:\n  rate: 500", r":2: loop.rate is an unknown key. Did you mean loop.rate_hz"),
        ("loop:\nrate_hz: 500", r":2: rate_hz is an unknown key. Did you mean loop.rate_hz"),
        ("Loop: {rate_hz: 500}", r":1: Loop is an unknown key. Did you mean loop\?"),
        ("loop: 5", r":1: loop is 5, but it is a section"),
        ("limits: {force_n: -1}", r"limits.force_n is -1, but it must be greater than 0"),
        ("limits:\n  max_mm: 1\n  min_mm: 2", r":3: limits.min_mm is not below max_mm"),
        ("hall:\n  chips:\n    - device: a", r":3: hall.chips\[0\].sensors is missing"),
        ("version: 2", "Upgrade hallservo"),
        ("version: true", "version is true"),
        ("loop:\n\trate_hz: 5", r":2: .*never with tabs"),
        ("a: &a [1]\nb: *a", r":2: b uses a YAML alias"),
        ("a: " + "[" * 5000, "nested more than 16 deep"),
        ("- 1", "expected one set of"),
        ("loop: {}\n---\nloop: {}", ":2: expected one set of"),
        ("#" * 300_000, "over the limit"),
        ("loop: {rate_hz: 4000}", r"106% load\). Use a rate of at most 2641 Hz"),
        (
            "drive: {bitrate: 500000}\nloop:\n  rate_hz: 2000",
            r":3: loop.rate_hz is 2000, but one cycle takes 265 bits and can0 runs at 500 kbit/s "
            r"\(106% load\). Use 1 Mbit/s, or a rate of at most 1320 Hz",
        ),
        (
            "master: {interface: can0, cycle_hz: 1e3}\nloop: {rate_hz: 2e3}",
            "in addition to the master's frames",
        ),
        ("master: {interface: can0, node_id: 1}", "master.node_id is 1"),
        ("hall: {scans_per_tick: 3}", "hall.scans_per_tick is 3, but a scan takes 220 µs"),
        ("drive: {deadman_s: 0.01}\nloop: {rate_hz: 200}", "Use 0.015 or more"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_config_gives_a_specific_error_message(load_config_text, text, message):
    with pytest.raises(HallservoError, match=message):
        load_config_text(text)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_float_repr_round_trips(number):
    assert parse_scalar(repr(number)) == number


@given(st.text("ab1:-[]{},'\"#&*!|>? \n\t%@.", max_size=40))
def test_arbitrary_text_parses_or_raises_a_user_error(text):
    with suppress(HallservoError):
        assert isinstance(YamlDocument(text, "any").values, dict)


def test_explicit_key_overrides_sidecar_files(load_config_text, tmp_path):
    gains = {"control": {"kp_n_per_mm": 5.0, "kd_n_s_per_mm": 1e-5}}
    write_sidecar_config(tmp_path / "rig.gains.yaml", "tune", gains)
    config = load_config_text("control:\n  kp_n_per_mm: 2\ndrive: {eds: drive.eds}")
    assert (config.settings.control.kp_n_per_mm, config.settings.control.kd_n_s_per_mm) == (2, 1e-5)
    assert config.settings.drive.eds == tmp_path / "drive.eds"


def test_error_in_a_sidecar_file_reports_its_location(load_config_text, tmp_path):
    (tmp_path / "rig.gains.yaml").write_text("control:\n  kp_n_per_mm: high\n")
    with pytest.raises(HallservoError, match=r"rig.gains.yaml:2: control.kp_n_per_mm"):
        load_config_text("")


@pytest.mark.parametrize("name", ["simulator.yaml", "rig.yaml"])
def test_the_shipped_configurations_pass_check(cli, name):
    results = cli("check", DATA_DIRECTORY / "config" / name, "--json").json
    assert results["bus_load_percent"] == pytest.approx(26.5)


def test_missing_files_are_warnings_for_check_and_errors_for_run(cli, load_config_text, tmp_path):
    load_config_text("hall: {chips: [{device: ./no-spi, sensors: 2}]}")
    check_results = cli("check", "rig.yaml", "--json").json
    assert any("rig.onnx does not exist" in warning for warning in check_results["warnings"])
    run_result = cli("run", "rig.yaml")
    assert run_result.exit_code == 1
    assert "hallservo calibrate" in run_result.stderr
    assert "no-spi" in run_result.stderr


def test_the_loop_reports_a_device_that_it_cannot_open(load_config_text):
    text = "hall: {chips: [{device: ./no-spi, sensors: 2}]}\ndrive: {interface: no-can}"
    with (
        pytest.raises(HallservoError, match=r"no-spi does not exist. Enable SPI"),
        open_session(load_config_text(text).settings, None),
    ):
        pass


def test_real_hardware_rejects_the_reference_model(cli, load_config_text, tmp_path):
    load_config_text("")
    (tmp_path / "rig.onnx").write_bytes(load_bundled_model().content)
    for command in ("check", "run"):
        result = cli(command, "rig.yaml")
        assert result.exit_code == 1
        assert "reference model" in result.stderr


@pytest.mark.parametrize(
    ("control", "is_braked_finite", "expected_text"),
    [
        ("{}", False, "unknown until tuned"),
        ("{friction_n: 0.4}", False, "unknown until tuned"),
        ("{mass_kg: 0.5, friction_n: 0}", True, "unbounded"),
        ("{mass_kg: 0.5, friction_n: 0.4, load_n: -0.5}", True, "unbounded"),
        ("{mass_kg: 0.5, friction_n: 0.4, load_n: 1.5}", False, "unbounded"),
    ],
)
def test_check_never_uses_the_simulators_stage_for_hardware(
    cli, load_config_text, control, is_braked_finite, expected_text
):
    load_config_text(f"control: {control}")
    results = cli("check", "rig.yaml", "--json").json
    assert results["stopping_coasting_mm"] is None
    assert (results["stopping_braked_mm"] is not None) == is_braked_finite
    assert expected_text in cli("check", "rig.yaml").stdout


@pytest.mark.parametrize("forces", ["friction_n: 0.01", "friction_n: 0.41, load_n: -0.4"])
def test_the_coasting_distance_follows_from_the_friction_less_the_load(
    cli, load_config_text, forces
):
    load_config_text(
        f"limits: {{force_n: 20, speed_mm_s: 50}}\ncontrol: {{mass_kg: 0.5, {forces}}}"
    )
    # 13 ms at 39.98 m/s² give 569.7 mm/s after 4 mm, and m·v²/2F is 8115 mm.
    results = cli("check", "rig.yaml", "--json").json
    assert results["stopping_coasting_mm"] == pytest.approx(8119, abs=1)


def test_the_accelerometer_cannot_use_an_adcs_chip_select(load_config_text):
    with pytest.raises(HallservoError, match=r"collision\.sensor\.device is /dev/spidev0\.1"):
        load_config_text("collision: {listen: true, sensor: {device: /dev/spidev0.1}}")


def test_a_simulated_rig_with_other_sensors_is_told_to_calibrate(cli, load_config_text):
    load_config_text(
        "rig: simulator\nhall: {chips: [{device: a, sensors: 6}]}\nsimulator: {sensors: {count: 6}}"
    )
    result = cli("check", "rig.yaml")
    assert result.exit_code == 1
    assert "has no position model" in result.stderr and "hallservo calibrate" in result.stderr
