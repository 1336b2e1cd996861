"""Tests that stored state belongs to one rig, and that stored parameters are validated."""

import json
import shutil
from pathlib import Path

import pytest

from controller.config.loader import load_config
from controller.config.ranging_config import get_ranging_calibration_path, load_ranging_config
from controller.config.rig_state import open_state_directory
from controller.errors import HallservoError
from controller.service.startup import load_stored_parameters
from controller.storage.parameters import save_parameters
from controller.storage.ranging_file import read_ranging_calibration, write_ranging_calibration
from controller.storage.state_files import read_owner_rig
from models.position.model import load_bundled_model
from tests.guest.image.rig_model import build_rig_model

RELEASED_DIRECTORY = Path(__file__).parents[2] / "data" / "v0.1.0"
BASE_DIRECTORY = Path("xdg/hallservo/rig")
ZERO_KEY = 0x2001_00
VERSION_1_PARAMETERS = '{"version": 1, "objects": {"2001:00": 3000}}'
RANGING_YAML = "ranging: {enabled: true, floor_mm: %g, wiring: {rows: 3, columns: 3}, learned: %s}"


@pytest.fixture(autouse=True)
def isolate_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def open_rig(path, simulate=False):
    config = load_config(Path(path), simulate)
    return config.settings, open_state_directory(config, "rig")


def store_zero(path, zero_um, simulate=False):
    save_parameters(open_rig(path, simulate)[1], {ZERO_KEY: zero_um})


def load_zero(path, simulate=False):
    settings, directory = open_rig(path, simulate)
    return load_stored_parameters(settings, None, directory).get(ZERO_KEY)


@pytest.mark.parametrize("text", ["", "files: {state: state}", "files: {state: ../shared}"])
def test_each_file_and_rig_type_has_its_own_state(text):
    rigs = [(f"{name}/rig.yaml", simulate) for name in "ab" for simulate in (True, False)]
    for index, (path, simulate) in enumerate(rigs):
        write_file(path, text)
        assert load_zero(path, simulate) is None
        store_zero(path, index, simulate)
    assert [load_zero(*rig) for rig in rigs] == [0, 1, 2, 3]


def test_a_rehearsal_does_not_reach_the_same_file_on_hardware():
    write_file("rig.yaml", "rig: simulator")
    store_zero("rig.yaml", 3000)
    simulated_content = (BASE_DIRECTORY / "parameters.json").read_text()
    write_file("rig.yaml", "rig: hardware")
    assert load_zero("rig.yaml") is None
    write_file(open_rig("rig.yaml")[1] / "parameters.json", simulated_content)
    with pytest.raises(HallservoError, match="stored with `rig: simulator`"):
        load_zero("rig.yaml")


@pytest.mark.parametrize("text", ["", "files: {state: state}", "rig: simulator"])
def test_state_follows_a_moved_or_restored_directory(text):
    write_file("a/rig.yaml", text)
    store_zero("a/rig.yaml", 1000)
    Path("a").rename("b")
    assert load_zero("b/rig.yaml") == 1000
    write_file("a/rig.yaml", text)
    assert load_zero("a/rig.yaml") is None
    shutil.copytree("b", "backup")
    shutil.rmtree("b")
    shutil.copytree("backup", "b")
    assert load_zero("b/rig.yaml") == 1000


def test_a_copy_with_its_state_inside_is_independent():
    write_file("a/rig.yaml", "files: {state: state}")
    store_zero("a/rig.yaml", 1000)
    shutil.copytree("a", "b")
    assert load_zero("b/rig.yaml") == 1000
    store_zero("b/rig.yaml", 2000)
    assert load_zero("a/rig.yaml") == 1000


@pytest.mark.parametrize(("action", "expected_zero_um"), [("adopt", 1000), ("discard", None)])
def test_the_state_of_a_moved_and_edited_file_must_be_assigned(cli, action, expected_zero_um):
    write_file("a/rig.yaml", "")
    store_zero("a/rig.yaml", 1000)
    Path("a").rename("b")
    write_file("b/rig.yaml", "loop: {rate_hz: 500}")
    with pytest.raises(HallservoError, match=f"hallservo state {action} b/rig.yaml"):
        load_zero("b/rig.yaml")
    assert cli("state", action, "b/rig.yaml").exit_code == 0
    assert load_zero("b/rig.yaml") == expected_zero_um


@pytest.mark.parametrize(("action", "expected_zero_um"), [("adopt", 3000), ("discard", None)])
def test_version_1_state_opens_in_simulation_and_stops_hardware(cli, action, expected_zero_um):
    write_file("rig.yaml", "drive: {connect_timeout_s: 0.01}")
    Path("rig.onnx").write_bytes(build_rig_model())
    write_file(BASE_DIRECTORY / "parameters.json", VERSION_1_PARAMETERS)
    assert load_zero("rig.yaml", simulate=True) == 3000
    store_zero("rig.yaml", 5, simulate=True)
    rejected = cli("run", "rig.yaml")
    assert rejected.exit_code == 1 and f"`hallservo state {action} rig.yaml`" in rejected.stderr
    assert cli("state", action, "rig.yaml").exit_code == 0
    assert (load_zero("rig.yaml"), load_zero("rig.yaml", simulate=True)) == (expected_zero_um, 5)
    assert [path.read_text() for path in BASE_DIRECTORY.glob("*.backup")] == [VERSION_1_PARAMETERS]


def test_an_installed_axis_migrates_its_own_version_1_state(monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", "service")
    write_file("rig.yaml", "")
    write_file("service/parameters.json", VERSION_1_PARAMETERS)
    assert load_zero("rig.yaml") == 3000
    assert json.loads(Path("service/parameters.json").read_text())["rig"] == "hardware"


@pytest.mark.parametrize("learned", ["null", "array.json"])
def test_a_simulated_array_neither_reaches_nor_replaces_the_real_one(cli, learned):
    stored = read_ranging_calibration(RELEASED_DIRECTORY / "ranging.json")
    write_file("rig.yaml", RANGING_YAML % (stored.calibration.floor_mm, learned))

    def save_calibration(simulate):
        settings, directory = open_rig("rig.yaml", simulate)
        path = get_ranging_calibration_path(settings.ranging, directory, settings.rig)
        write_ranging_calibration(path, stored, read_owner_rig(directory))
        return path

    def is_calibrated(simulate):
        settings, directory = open_rig("rig.yaml", simulate)
        return bool(load_ranging_config(settings.ranging, directory, settings.rig).calibration)

    simulated_path = save_calibration(simulate=True)
    assert is_calibrated(simulate=True) and not is_calibrated(simulate=False)
    real_path = save_calibration(simulate=False)
    assert save_calibration(simulate=True) != real_path and is_calibrated(simulate=False)
    shutil.copy(simulated_path, real_path)
    assert not is_calibrated(simulate=False)
    shutil.copy(RELEASED_DIRECTORY / "ranging.json", real_path)
    with pytest.raises(HallservoError, match="state adopt"):
        is_calibrated(simulate=False)
    assert cli("state", "adopt", "rig.yaml").exit_code == 0
    assert is_calibrated(simulate=False)


def test_a_simulation_without_an_owner_file_does_not_select_the_hardware_calibration():
    write_file("array.json", '{"version": 2, "rig": "hardware"}')
    write_file("not_a_directory", "")
    write_file("rig.yaml", RANGING_YAML % (500, "array.json") + "\nfiles: {state: not_a_directory}")
    settings, directory = open_rig("rig.yaml", simulate=True)
    assert read_owner_rig(directory) is None
    path = get_ranging_calibration_path(settings.ranging, directory, settings.rig)
    assert path == directory / "ranging.json"


def load_service_zero(path):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("STATE_DIRECTORY", "service")
        return load_zero(path)


@pytest.mark.parametrize(("comment", "expected_zero_um"), [("# another axis", None), ("", 1000)])
def test_an_installed_axis_does_not_displace_a_hidden_configuration(comment, expected_zero_um):
    write_file("home/x.yaml", "files: {state: ../ssd}\n")
    write_file("etc/y.yaml", "files: {state: ../ssd}\n" + comment)
    store_zero("home/x.yaml", 1000)
    Path("home").rename("hidden")
    assert load_service_zero("etc/y.yaml") == expected_zero_um
    Path("hidden").rename("home")
    assert load_zero("home/x.yaml") == 1000


@pytest.mark.parametrize("is_service_first", [True, False])
@pytest.mark.parametrize(("action", "expected_zero_um"), [("adopt", 3000), ("discard", None)])
def test_shared_version_1_state_stops_the_second_configuration(
    cli, is_service_first, action, expected_zero_um
):
    write_file("ssd/parameters.json", VERSION_1_PARAMETERS)
    loaders = [("etc/rig.yaml", load_service_zero), ("srv/rig.yaml", load_zero)]
    for path, _ in loaders:
        write_file(path, "files: {state: ../ssd}")
    if not is_service_first:
        loaders.reverse()
        assert cli("state", "adopt", "srv/rig.yaml").exit_code == 0
    (first_path, load_first), (second_path, load_second) = loaders
    assert load_first(first_path) == 3000
    with pytest.raises(HallservoError, match=f"hallservo state {action} {second_path}"):
        load_second(second_path)
    result = cli("state", action, second_path)
    assert result.exit_code == 0 and "Nothing was changed" not in result.stdout
    assert (load_second(second_path), load_first(first_path)) == (expected_zero_um, 3000)


def load_objects(objects):
    write_file("rig.yaml", "rig: simulator\nmaster: {interface: can0}")
    write_file("state/parameters.json", json.dumps({"version": 1, "objects": objects}))
    settings = load_config(Path("rig.yaml")).settings
    return load_stored_parameters(settings, load_bundled_model(), Path("state"))


@pytest.mark.parametrize(
    ("objects", "expected_name"),
    [
        ({"1A00:01": 0x1008_0020}, "1A00:01"),
        ({"1A02:00": 1, "1A02:01": 0x1008_0020}, "1A02:01"),
        ({"1A00:01": 0x5555_0020}, "1A00:01"),
        ({"1A00:01": 0x6064_0010}, "1A00:01"),
        ({"1A00:01": 0}, "1A00:01"),
        ({"1600:01": 0x6064_0020}, "1600:01"),
        ({"1A00:00": 200}, "1A00:00"),
        ({"1A01:00": 3, "1A01:03": 0x6062_0020}, "1A01:03"),
        ({"1800:01": 0x701}, "1800:01"),
        ({"1800:01": 0x181}, "1800:01"),
        ({"1800:02": 245}, "1800:02"),
        ({"1005:00": 0}, "1005:00"),
        ({"607D:02": -1000}, "607D:02"),
        ({"607D:01": 50_000}, "607D:01"),
        ({"607D:01": 6000, "607D:02": 5000}, "607D:02"),
        ({"6081:00": True}, "6081:00"),
        ({"6080:100": 5}, "6080:100"),
    ],
)
def test_a_value_that_a_master_could_not_write_is_rejected_by_name(objects, expected_name):
    with pytest.raises(HallservoError, match=f"parameters.json: {expected_name} is not a valid"):
        load_objects(objects)


def test_a_valid_remapping_and_narrowed_limits_are_accepted():
    objects = {"1802:01": 0x390, "1A02:00": 2, "1A02:01": 0x6062_0020, "1A02:02": 0x6064_0020}
    objects |= {"1A01:00": 1, "607D:01": -50_000, "607D:02": 5000}
    assert list(load_objects(objects).values()) == list(objects.values())
