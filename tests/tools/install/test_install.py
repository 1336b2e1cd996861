"""Tests `install`, with an image directory as the target."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from controller.config.loader import load_config
from controller.config.rig_state import RigState, open_state_directory
from controller.storage.parameters import save_parameters
from controller.storage.paths import DATA_DIRECTORY
from tests.guest.image.rig_model import build_rig_model
from tools.install import planner

CONFIG_DIRECTORY = Path("image/etc/hallservo")
UNIT_PATH = Path("image/etc/systemd/system/hallservo@.service")
NETWORKD_DIRECTORY = Path("image/etc/systemd/network")
PARAMETERS_PATH = Path("image/var/lib/hallservo/rig/parameters.json")
RELEASED_DIRECTORY = Path(__file__).parents[2] / "data" / "v0.1.0"
VERSION_1_PARAMETERS = '{"version": 1, "objects": {"2001:00": 3000}}'


def write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def read_files(directory="image"):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_files_by_name(directory):
    return {path.name: content for path, content in read_files(directory).items()}


@pytest.fixture
def install(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    write_file("home/rig.yaml", "# my rig\nmaster:\n  bitrate: 250000\n")
    write_file("home/rig.onnx", build_rig_model())
    write_file("home/rig.gains.yaml", "control: {kp_n_per_mm: 7}\n")
    write_file("home/rig.calibration.yaml", "drive: {reversed: true}\n")
    return lambda *arguments: cli("install", "--root", "image", *arguments)


def test_install_copies_the_files_configures_the_links_and_enables_the_unit(install):
    assert install("home/rig.yaml").exit_code == 0
    assert read_files_by_name(CONFIG_DIRECTORY) == read_files_by_name("home")
    boot_symlink = UNIT_PATH.parent / "multi-user.target.wants/hallservo@rig.service"
    assert boot_symlink.readlink() == Path("/etc/systemd/system/hallservo@.service")
    network_text = (NETWORKD_DIRECTORY / "71-hallservo-can1.network").read_text()
    assert "\nName=can1\n" in network_text and "\nBitRate=250000\n" in network_text
    assert "RestartSec=" not in (NETWORKD_DIRECTORY / "70-hallservo-can1.network").read_text()
    assert "write" not in install("home/rig.yaml").stdout


def test_a_dry_run_lists_every_file_and_writes_none(install):
    planned_lines = install("home/rig.yaml", "--dry-run").stdout.splitlines()[:-1]
    assert not Path("image").exists()
    executed_lines = install("home/rig.yaml").stdout.splitlines()[:-1]
    assert [f"would {line}" for line in executed_lines] == planned_lines


def test_installed_files_are_world_readable_under_a_strict_umask(install):
    umask = os.umask(0o077)
    try:
        install("home/rig.yaml")
    finally:
        os.umask(umask)
    assert all(path.lstat().st_mode & 0o004 for path in Path("image").rglob("*"))


def test_another_version_is_rejected_then_replaced_and_can_be_restored(install):
    install("home/rig.yaml")
    original_files = read_files(CONFIG_DIRECTORY)
    write_file("home/rig.gains.yaml", "control: {kp_n_per_mm: 9}\n")
    Path("home/rig.calibration.yaml").unlink()
    rejected = install("home/rig.yaml")
    assert rejected.exit_code == 1
    assert "rig.gains.yaml" in rejected.stderr and "--replace" in rejected.stderr
    assert read_files(CONFIG_DIRECTORY) == original_files

    backup = re.search(r"--replace /(\S+)", install("home/rig.yaml", "--replace").stderr)[1]
    settings = load_config(CONFIG_DIRECTORY / "rig.yaml").settings
    assert (settings.control.kp_n_per_mm, settings.drive.reversed) == (9, False)
    assert install(f"image/{backup}", "--replace").exit_code == 0
    assert original_files.items() <= read_files(CONFIG_DIRECTORY).items()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_referenced_files_are_copied_and_only_their_paths_change(install, cli, encoding):
    write_file("vendor/my drive.eds", cli("eds").stdout)
    Path("home/rig.onnx").rename("first.onnx")
    Path("home/rig.gains.yaml").rename("home/soft.yaml")
    text = (
        "# 5 µm\r\nhall: {{model: {}}}\r\ndrive:\r\n  eds: {} # vendor\r\nfiles:\r\n  gains: {}\r\n"
    )
    paths = (Path("first.onnx").resolve(), "../vendor/my drive.eds", "'soft.yaml'")
    write_file("home/rig.yaml", text.format(*paths).encode(encoding))
    assert install("home/rig.yaml").exit_code == 0
    installed_paths = ('"rig.onnx"', '"rig.files/drive-eds/my drive.eds"', '"rig.gains.yaml"')
    expected_content = text.format(*installed_paths).encode(encoding)
    assert (CONFIG_DIRECTORY / "rig.yaml").read_bytes() == expected_content
    settings = load_config(CONFIG_DIRECTORY / "rig.yaml").settings
    assert settings.drive.eds.read_bytes() == Path("vendor/my drive.eds").read_bytes()
    assert settings.control.kp_n_per_mm == 7
    reinstalled = install(CONFIG_DIRECTORY / "rig.yaml")
    assert reinstalled.exit_code == 0 and "write" not in reinstalled.stdout


def store_zero(config_path, zero_um, simulate=False):
    config = load_config(Path(config_path), simulate)
    save_parameters(open_state_directory(config, "rig"), {0x2001_00: zero_um})


def test_user_state_is_copied_but_never_overwrites_service_state(install):
    store_zero("home/rig.yaml", 1000)
    install("home/rig.yaml")
    assert json.loads(PARAMETERS_PATH.read_text())["objects"] == {"2001:00": 1000}
    store_zero("home/rig.yaml", 2000)
    assert "is not copied" in install("home/rig.yaml").stderr
    assert json.loads(PARAMETERS_PATH.read_text())["objects"] == {"2001:00": 1000}


def test_neither_simulated_state_nor_another_rigs_is_installed(install):
    shutil.copytree("home", "other")
    store_zero("other/rig.yaml", 1000)
    store_zero("home/rig.yaml", 3000, simulate=True)
    assert install("home/rig.yaml").exit_code == 0
    assert not list(Path("image").rglob("parameters.json"))


@pytest.mark.parametrize("action", ["adopt", "discard"])
@pytest.mark.parametrize("file_name", ["parameters.json", "ranging.json"])
def test_version_1_state_stops_the_installation_until_it_is_assigned(
    install, cli, action, file_name
):
    content = (RELEASED_DIRECTORY / file_name).read_bytes()
    write_file(f"state/hallservo/rig/{file_name}", content)
    rejected = install("home/rig.yaml")
    assert rejected.exit_code == 1 and not Path("image").exists()
    assert f"`hallservo state {action} home/rig.yaml`" in rejected.stderr
    assert cli("state", action, "home/rig.yaml").exit_code == 0
    assert install("home/rig.yaml").exit_code == 0
    assert PARAMETERS_PATH.with_name(file_name).exists() == (action == "adopt")
    assert content in read_files("state").values()


def test_an_installed_axis_keeps_its_version_1_state(install):
    install("home/rig.yaml")
    write_file(PARAMETERS_PATH, VERSION_1_PARAMETERS)
    write_file("state/hallservo/rig/parameters.json", '{"version": 1, "objects": {}}')
    for path in ("home/rig.yaml", CONFIG_DIRECTORY / "rig.yaml"):
        assert install(path).exit_code == 0
        assert PARAMETERS_PATH.read_text() == VERSION_1_PARAMETERS


def test_hardware_does_not_inherit_the_state_of_an_installed_simulator(install):
    write_file("rehearsal/rig.yaml", "rig: simulator")
    install("rehearsal/rig.yaml")
    write_file(PARAMETERS_PATH, VERSION_1_PARAMETERS)
    assert install("home/rig.yaml", "--replace").exit_code == 0
    assert not PARAMETERS_PATH.exists()
    assert VERSION_1_PARAMETERS.encode() in read_files(CONFIG_DIRECTORY / "backups").values()


def test_invalid_stored_parameters_are_not_installed(install):
    directory = open_state_directory(load_config(Path("home/rig.yaml")), "rig")
    save_parameters(directory, {0x607D_02: -5000})
    rejected = install("home/rig.yaml")
    assert rejected.exit_code == 1 and "607D:02" in rejected.stderr


def write_axis_config(index, **sections):
    """Write an axis that shares nothing with other indices, except what `sections` override."""
    values = {
        "loop": {"cpu": index},
        "hall": {"chips": get_adc_chips(index)},
        "drive": {"interface": f"can{index}", "node_id": 1 + index},
        "master": {"interface": None, "node_id": 16 + index},
    }
    for name, section in sections.items():
        values[name] = values.get(name, {}) | section
    write_file(f"home/a{index}.yaml", json.dumps(values))
    write_file(f"home/a{index}.onnx", Path("home/rig.onnx").read_bytes())
    return f"home/a{index}.yaml"


def get_adc_chips(bus, first_select=0):
    return [
        {"device": f"/dev/spidev{bus}.{first_select + index}", "sensors": count}
        for index, count in enumerate((5, 4))
    ]


@pytest.mark.parametrize(
    ("get_sections", "accepted_count", "expected_text"),
    [
        (
            lambda index: {"hall": {"chips": get_adc_chips(0, 2 * index)}},
            2,
            "/dev/spidev0 would be a0 44% + a1 44% + a2 44% = 132%",
        ),
        (
            lambda _: {"drive": {"interface": "can0"}},
            2,
            "can0 would be a0 26.5% + a1 26.5% + a2 26.5% = 80%",
        ),
        (lambda _: {"master": {"interface": "can9", "cycle_hz": 1000}}, 2, "can9 would be a0 32"),
        (lambda _: {"loop": {"cpu": 3}}, 1, "core 3 would be a0 59% + a1 59% = 118%"),
        (lambda _: {"ranging": {"enabled": True}}, 1, "GPIO line 23"),
        (
            lambda _: {"collision": {"listen": True, "sensor": {"chip": "adxl345"}}},
            1,
            "uses /dev/spidev3.0 too. Change collision.sensor.device",
        ),
    ],
)
def test_a_shared_or_overloaded_resource_is_rejected(
    install, get_sections, accepted_count, expected_text
):
    *accepted, rejected = (
        install(write_axis_config(index, **get_sections(index)))
        for index in range(accepted_count + 1)
    )
    assert [result.exit_code for result in accepted] == [0] * accepted_count
    assert rejected.exit_code == 1 and expected_text in rejected.stderr
    assert not (CONFIG_DIRECTORY / f"a{accepted_count}.yaml").exists()


@pytest.mark.parametrize(
    ("configured", "expected"),
    [("state", "/var/lib/hallservo/rig"), ("/mnt/ssd 1%", "/mnt/ssd 1%")],
)
def test_the_state_directory_is_writable_by_the_service(install, configured, expected):
    write_file("home/rig.yaml", f"files: {{state: {configured}}}")
    install("home/rig.yaml")
    assert load_config(CONFIG_DIRECTORY / "rig.yaml").settings.files.state == Path(expected)
    drop_in_text = (UNIT_PATH.parent / "hallservo@rig.service.d/10-install.conf").read_text()
    assert ('ReadWritePaths="/mnt/ssd 1%%"' in drop_in_text) == (configured == expected)


def test_an_edited_unit_is_preserved_and_an_unmodified_one_is_updated(install, monkeypatch):
    install()
    scope = UNIT_PATH.with_name("hallservo-scope@.service")
    edited = UNIT_PATH.read_text().replace("RestartSec=5s", "RestartSec=9s")
    UNIT_PATH.write_text(edited)
    monkeypatch.setattr("sysconfig.get_path", lambda _: "/home/a b/100%/bin")
    monkeypatch.setattr("sys.prefix", "/home/a b/100%")
    assert "has local changes" in install().stderr
    assert UNIT_PATH.read_text() == edited
    assert '\nEnvironment="PATH=/home/a b/100%%/bin:' in scope.read_text()
    assert '\nBindReadOnlyPaths="/home/a b/100%%"\n' in scope.read_text()


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("systemd/network/80-can.network", "[Match]\nName=can*\n[CAN]\nBitRate=1M\n"),
        ("network/interfaces.d/can", "iface can0 inet manual\niface can1 inet manual\n"),
    ],
)
def test_a_user_configured_can_link_is_not_modified(install, path, text):
    write_file(f"image/etc/{path}", text)
    assert "must set 250000 bit/s" in install("home/rig.yaml").stderr
    assert not list(NETWORKD_DIRECTORY.glob("*hallservo*"))


def test_a_second_axis_on_a_bus_must_not_conflict_in_node_id_bit_rate_or_chip(install):
    install("home/rig.yaml")
    write_file("home/y.onnx", build_rig_model())
    write_file("home/y.yaml", "drive: {node_id: 2, heartbeat_node_id: 126}")
    rejected = install("home/y.yaml")
    assert rejected.exit_code == 1 and not (CONFIG_DIRECTORY / "y.yaml").exists()
    for cause in ("spidev0.0", "heartbeat_node_id", "master.node_id", "250000 bit/s"):
        assert cause in rejected.stderr
    write_file(
        "home/y.yaml",
        "drive: {node_id: 2}\nmaster: {node_id: 17, bitrate: 250000}\n"
        "hall: {chips: [{device: /dev/spidev3.0, sensors: 5}, "
        "{device: /dev/spidev3.1, sensors: 4}]}",
    )
    accepted = install("home/y.yaml")
    assert accepted.exit_code == 0 and "loop.cpu" in accepted.stderr


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("rig.yaml", "loop: {rate: 5}", "loop.rate"),
        ("rig.yaml", "drive: {eds: missing.eds}", "missing.eds"),
        ("rig.yaml", 'drive: {interface: "can0\\nDHCP=yes"}', "interface"),
        ("rig.yaml", "files: {calibration: absent.yaml}", "absent.yaml"),
        ("rig.yaml", "files: {gains: absent.yaml}", "absent.yaml"),
        ("new.yaml", "", "hallservo calibrate"),
        ("my rig.yaml", "rig: simulator", "Rename"),
        ("rig.yaml", 'files: {state: "/mnt/a\\nUser=root"}', "unit file"),
    ],
)
def test_an_invalid_configuration_is_rejected_with_nothing_written(install, name, text, cause):
    write_file(f"home/{name}", text)
    rejected = install(f"home/{name}")
    assert rejected.exit_code == 1 and cause in rejected.stderr
    assert not Path("image").exists()


def test_a_live_install_creates_the_user_first_and_starts_the_service_last(install, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "kim")
    name = f"axis{os.getpid()}"
    write_file(f"{name}.yaml", "rig: simulator")
    monkeypatch.setattr(planner, "check_resource_conflicts", lambda *_: None)
    plan = planner.build_install_plan(Path(f"{name}.yaml"), Path("/"), replace=False)
    steps = [step.description for step in plan.steps]
    commands = [description for description in steps if description.startswith("run ")]
    assert commands[0] == "run systemd-sysusers hallservo.conf"
    assert "run usermod --append --groups hallservo -- kim" in commands
    assert steps[-1] == f"run systemctl restart hallservo@{name}.service"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("unit", ["hallservo@.service", "hallservo-scope@.service"])
def test_a_unit_passes_verification_and_the_exposure_threshold(install, unit):
    install()
    for path in (DATA_DIRECTORY / "systemd" / unit, UNIT_PATH.with_name(unit)):
        instance = shutil.copy(path, unit.replace("@", "@rig"))
        for check in (["verify"], ["security", "--offline=true", "--threshold=25"]):
            process = subprocess.run(
                ["systemd-analyze", *check, f"./{instance}"], capture_output=True, text=True
            )
            output = process.stderr + process.stdout
            assert process.returncode == 0 and instance not in process.stderr, output


@pytest.mark.parametrize("has_run", [True, False])
def test_an_installed_copy_shares_a_custom_state_directory_with_its_source(
    install, monkeypatch, has_run
):
    installed_path = "/etc/hallservo/rig.yaml"
    monkeypatch.setattr("tools.install.axis_files.is_hidden_by_sandbox", lambda _: False)
    state_directory = Path("ssd").resolve()
    write_file("home/rig.yaml", f"files: {{state: {state_directory}}}")
    state_directory.mkdir()
    if has_run:
        store_zero("home/rig.yaml", 1000)
    # The image mounts the same disk.
    mount_point = Path("image", state_directory.relative_to("/"))
    mount_point.parent.mkdir(parents=True)
    mount_point.symlink_to(state_directory)
    assert install("home/rig.yaml").exit_code == 0
    store_zero("home/rig.yaml", 2000)
    state = RigState(load_config(CONFIG_DIRECTORY / "rig.yaml"), Path("unused"))
    assert state.find_owned_directory(Path(installed_path)) == state_directory
    assert list(state_directory.rglob("parameters.json")) == [state_directory / "parameters.json"]
