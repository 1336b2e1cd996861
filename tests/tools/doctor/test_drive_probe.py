"""Tests `probe` with EDS files and with a simulated drive."""

import json

import pytest

from controller.commissioning.diagnostics.drive_probe import probe_eds
from controller.commissioning.diagnostics.live_probe import probe_live_drive
from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.simulation.backend import create_simulated_backend
from controller.simulation.simulation import create_simulation
from drivers.errors import DeviceError
from tests.drivers.cia402_drive.eds_samples import (
    EDS_SAMPLES,
    GUARDING_INDICES,
    MAPPING_INDICES,
    TORQUE_INDICES,
    VELOCITY_INDICES,
    VL_INDICES,
    build_eds,
)


@pytest.fixture
def probe(cli, tmp_path):
    def run_probe(text, *extra_arguments):
        (tmp_path / "drive.eds").write_text(text)
        cli_result = cli("probe", "--eds", "drive.eds", "--json", *extra_arguments)
        return cli_result.exit_code, json.loads(cli_result.stdout)

    return run_probe


@pytest.mark.parametrize(
    ("name", "mode", "watchdog", "required_settings"),
    [
        ("copley_accelnet.eds", 4, "node guarding", []),
        ("elmo_gold.dcf", 4, "heartbeat", []),
        ("faulhaber_3150_68B.eds", 3, "heartbeat", ["drive.velocity_um_s_per_unit"]),
        ("kollmorgen_rgm.eds", 10, "heartbeat", ["drive.rated_force_n"]),
        ("maxon_epos4.dcf", 10, "heartbeat", ["drive.rated_force_n"]),
        ("pilz_prbt.dcf", 2, "heartbeat", ["drive.velocity_um_s_per_unit"]),
        ("schunk_0_63.dcf", 2, "heartbeat", ["drive.velocity_um_s_per_unit"]),
    ],
)
def test_seven_vendors_drives_are_usable(
    cli, third_party_directory, name, mode, watchdog, required_settings
):
    result = cli("probe", "--eds", third_party_directory / "drives" / name, "--json").json
    assert (result["usable"], result["mode_number"], result["deadman"]) == (True, mode, watchdog)
    assert list(result["settings_needed"]) == required_settings


def test_a_non_cia_402_device_is_rejected(cli, third_party_directory):
    cli_result = cli("probe", "--eds", third_party_directory / "drives/roboteq_v60.eds")
    assert cli_result.exit_code == 1
    assert "not a CiA 402 drive (0x1000 names profile 401)" in cli_result.stderr


@pytest.mark.parametrize(
    ("variant", "mode"), list(zip(EDS_SAMPLES, (4, 10, 10, 9, 3, 2), strict=True))
)
def test_the_eds_and_the_live_drive_give_the_same_result(tmp_path, variant, mode):
    path = tmp_path / "drive.eds"
    path.write_text(EDS_SAMPLES[variant])
    overrides = {"rig": "simulator", "simulator.drive.eds": path, "drive.encoder_um_per_count": 1.0}
    settings = apply_overrides(Settings(), overrides)
    eds_result, live_result = probe_eds(path, settings), probe_live_drive(settings)
    assert eds_result.mode_number == live_result.mode_number == mode
    assert (eds_result.deadman, eds_result.pdos) == (live_result.deadman, live_result.pdos)
    assert eds_result.settings_needed == live_result.settings_needed


READ_ONLY = {"access": "ro"}
UNMAPPABLE = {"mappable": False}
# Maps a fragment of the expected reason to the arguments of build_eds().
UNUSABLE_DRIVES = {
    "it has no watchdog": {"without": [0x1016, 0x100D]},
    "neither 0x1016": {"without": GUARDING_INDICES, "x1016_1": READ_ONLY},
    "its watchdog would have no effect": {"x6007": READ_ONLY},
    "0x6502 is 0xE1, which lists none": {"modes": 0xE1},
    "it has no 0x6071 (target torque)": {
        "without": [*TORQUE_INDICES, *VELOCITY_INDICES, *VL_INDICES],
        "modes": 0,
    },
    "0x6071 cannot be mapped": {"modes": 8, "x6071": UNMAPPABLE},
    "0x6041 cannot be mapped": {
        "x6041": UNMAPPABLE,
        "x1A00_1": {"default": 0},
        "without": [0x1A01],
    },
    "0x6060 (modes of operation) is read-only": {"x6060": READ_ONLY},
    "no fixed one carries 0x6040 and 0x6071": {
        "modes": 8,
        "fixed": {0x1600: [0x60400010, 0x60710010, 0x607A0020], 0x1A00: [0x60410010]},
    },
    "it has no RPDO": {"without": [*range(0x1400, 0x1408), *MAPPING_INDICES[:8]]},
}


@pytest.mark.parametrize("reason", UNUSABLE_DRIVES)
def test_an_unusable_drive_is_reported_with_the_missing_feature(probe, reason):
    exit_code, result = probe(build_eds(**UNUSABLE_DRIVES[reason]))
    assert (exit_code, result["usable"], result["mode"]) == (1, False, None)
    assert reason in result["reason"]


def test_a_truncated_file_is_reported(probe):
    text = build_eds()
    exit_code, result = probe(text[: text.index("[6040]")])
    assert exit_code == 1
    assert "may be truncated" in result["notes"][0]


def test_a_configuration_may_choose_the_mode_and_must_then_give_its_unit(probe, tmp_path):
    (tmp_path / "rig.yaml").write_text("drive: {mode: profile_velocity}")
    exit_code, result = probe(build_eds(), "rig.yaml")
    assert (exit_code, result["usable"], result["mode_number"]) == (1, True, 3)
    assert not result["ok"]
    (tmp_path / "rig.yaml").write_text("drive: {mode: profile_velocity, velocity_um_s_per_unit: 2}")
    exit_code, result = probe(build_eds(), "rig.yaml")
    assert (exit_code, result["units"]) == (0, "0x60FF in 2 µm/s")
    assert result["ok"]


def test_a_live_probe_only_reads_and_needs_no_sensors():
    settings = Settings()
    simulation = create_simulation(settings)
    sent_frames = []
    simulation.spi.clear()
    simulation.can_buses["can0"].listeners.append(sent_frames.append)
    initial_values = dict(simulation.drive.node.dictionary.state.values)
    result = probe_live_drive(settings, create_simulated_backend(simulation))
    assert (result.usable, result.state, result.rated_force_n) == (True, "fault", 20)
    requests = {(can_id, data[0]) for can_id, data in sent_frames if can_id not in (0x581, 0x701)}
    assert requests <= {(0x601, 0x40), (0x601, 0x60), (0x601, 0x70)}
    assert simulation.drive.node.dictionary.state.values == initial_values


def test_an_unresponsive_drive_is_reported_with_a_remedy():
    simulation = create_simulation(Settings())
    simulation.drive.disconnect_power()
    with pytest.raises(DeviceError, match=r"node 1 on can0\) does not respond. Check its power"):
        probe_live_drive(Settings(), create_simulated_backend(simulation))


def test_table_output_and_usage_errors(cli):
    cli_result = cli("probe", "--sim")
    assert cli_result.exit_code == 0
    assert "is usable: it has mode 4 (profile torque) and a watchdog by node" in cli_result.stdout
    assert cli("probe").exit_code == cli("probe", "drive.eds").exit_code == 2
    assert "drive.eds cannot be read" in cli("probe", "--eds", "drive.eds").stderr


def test_check_validates_the_configured_eds(cli, tmp_path):
    (tmp_path / "rig.yaml").write_text("drive: {eds: drive.eds}")
    (tmp_path / "drive.eds").write_text(EDS_SAMPLES["vl"])
    assert "Set drive.velocity_um_s_per_unit" in cli("check", "rig.yaml").stderr
    (tmp_path / "drive.eds").write_text(build_eds(without=[0x1016, *GUARDING_INDICES]))
    cli_result = cli("check", "rig.yaml")
    assert cli_result.exit_code == 1
    assert "it has no watchdog" in cli_result.stderr
