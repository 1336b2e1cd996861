"""Fixtures of the tests that run inside the QEMU guest: the rig, the installation, the axis."""

import shutil
from pathlib import Path

import pytest
from machine import HOME, UNIT, USER, GuestAxis, run_shell
from rig import RigProxy

from controller.config.loader import load_config

SUITE_DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="session")
def rig():
    assert Path("/etc/systemd/system/guest-tests.service").exists(), "use `make test-guest`"
    run_shell("modprobe -a bench_can bench_spi bench_gpio && udevadm settle")
    run_shell("ip link set far0 up type can bitrate 1000000")
    run_shell("ip link set far1 up type can bitrate 500000")
    rig = RigProxy(load_config(SUITE_DIRECTORY / "rig.yaml").settings)
    yield rig
    rig.close()


@pytest.fixture(scope="session")
def install_output(rig):
    """Install as a user does: with sudo, from a private home directory. Return the output."""
    run_shell(f"useradd --create-home {USER} && chmod 700 {HOME}")
    for name in ("rig.yaml", "rig.gains.yaml", "rig.onnx"):
        shutil.copy(SUITE_DIRECTORY / name, HOME)
    # The layout of a pipx installation. Only bin is copied, because the emulator is slow.
    run_shell(f"mkdir {HOME}/venv && cd /opt/hallservo && cp -a bin pyvenv.cfg {HOME}/venv")
    run_shell(f"ln -s /opt/hallservo/lib {HOME}/venv")
    run_shell(f"sed -i 1s,/opt/hallservo,{HOME}/venv, {HOME}/venv/bin/hallservo")
    return run_shell(
        f"cd {HOME} && umask 077 && SUDO_USER={USER} venv/bin/hallservo install rig.yaml"
    )


@pytest.fixture
def axis(rig, install_output):
    run_shell(f"systemctl is-active {UNIT} || systemctl start {UNIT}")
    axis = GuestAxis(rig)
    axis.reset_axis()
    return axis


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        # pytest prints failures only when it ends, so write each to the console immediately.
        Path("/dev/console").write_text(f"{report.longreprtext}\n")
        report.sections.append(("journal", run_shell("journalctl -q -o short-monotonic -n 40")))
    return report
