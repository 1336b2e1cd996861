"""The service and the control loop as real processes. No test depends on the CPU's speed."""

import json
import math
import os
import re
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import canopen
import pytest

from controller.storage.paths import DATA_DIRECTORY, SIMULATOR_CONFIG_PATH
from tests.scenarios.harness import NODE_ID, load_axis_dictionary

HALLSERVO_COMMAND = [sys.executable, "-m", "tools"]
LONG_DIRECTORY_NAME = "longer-than-a-socket-address" * 4
LONG_TIMEOUTS_YAML = "master: {timeout_s: 60, set_point_timeout_s: 30}\n"


class ServiceProcess:
    def __init__(self, directory):
        self.config_path = directory / "axis.yaml"
        config_text = SIMULATOR_CONFIG_PATH.read_text().replace("loop:", "loop:\n  priority: null")
        self.config_path.write_text(config_text + LONG_TIMEOUTS_YAML)
        self.notify_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.notify_socket.bind(str(directory / "notify"))
        self.notify_socket.settimeout(60)
        self.process = subprocess.Popen(
            [*HALLSERVO_COMMAND, "run", self.config_path, "--listen", "0", "--json"],
            env={
                **os.environ,
                "NOTIFY_SOCKET": str(directory / "notify"),
                "WATCHDOG_USEC": "200000",
            },
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def wait_until_ready(self):
        assert self.notify_socket.recv(100) == b"READY=1"
        self.channel = re.search(r"socket://[\d.:]+", self.read_log_until("listening"))[0]

    def read_log_until(self, text):
        return next(line for line in self.process.stderr if text in line)

    @property
    def loop_pid(self):
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text())


@pytest.fixture
def service(monkeypatch):
    # A socket path is limited to 107 bytes, which pytest's `tmp_path` may exceed.
    directory = Path(tempfile.mkdtemp())
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(directory / LONG_DIRECTORY_NAME))
    monkeypatch.setenv("XDG_STATE_HOME", str(directory))
    service_process = ServiceProcess(directory)
    try:
        service_process.wait_until_ready()
        yield service_process
    finally:
        service_process.process.kill()
        service_process.process.communicate()
        service_process.notify_socket.close()
        shutil.rmtree(directory)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def test_an_operator_moves_tunes_reloads_and_stops_the_service(service, cli):
    path = service.config_path.parent / LONG_DIRECTORY_NAME / "hallservo" / "axis" / "control.sock"
    assert stat.S_IMODE(path.stat().st_mode) & 0o007 == 0
    assert service.notify_socket.recv(100) == b"WATCHDOG=1"
    assert "Threads:\t1\n" in Path(f"/proc/{service.loop_pid}/status").read_text()
    assert "already running" in cli("run", service.config_path).stderr

    assert "Choose 0.5 to 11.49 mm" in cli("move", 12).stderr
    assert "limits.speed_mm_s is 50" in cli("move", 7, "--speed", 500).stderr
    assert cli("status", "--json").json["state"] == "switch_on_disabled"
    assert cli("move", 7, "--json").json["position_mm"] == pytest.approx(7, abs=0.008)
    assert cli("move", "--relative", "--json", "--", -0.5).json["demand_mm"] == pytest.approx(6.5)
    assert "command line has control" in cli("status").stdout

    assert cli("set", "control.mass_kg", "0.45").exit_code == 0
    assert "the lowest value is 0" in cli("set", "mass_kg", "--", "-1").stderr
    assert "restart the service" in cli("set", "loop.rate_hz", "500").stderr

    valid_config = service.config_path.read_text()
    service.config_path.write_text(valid_config + "nonsense: 1\n")
    assert "nonsense is an unknown key" in cli("reload").stderr
    service.config_path.write_text(valid_config.replace("speed_mm_s: 50", "speed_mm_s: 40"))
    assert "only while the axis is disabled" in cli("reload").stderr
    assert "disabled, at 6." in cli("stop").stdout
    service.config_path.write_text(
        service.config_path.read_text().replace("rate_hz: 1000", "rate_hz: 500")
    )
    assert re.search(r"Changed: limits.speed_mm_s.*\n.*restart: loop.rate_hz", cli("reload").stdout)

    assert cli("move", 7).exit_code == 0
    service.process.terminate()
    stdout, stderr = service.process.communicate()
    assert service.process.returncode == 0
    assert json.loads(stdout)["ticks"] > 100
    assert "SWITCH_ON_DISABLED" in stderr.splitlines()[-2]
    assert "No axis is running" in cli("status").stderr


def test_stock_canopen_uses_every_mode_over_listen(service, cli):
    Path("hallservo.eds").write_text(cli("eds").stdout)
    example = [
        sys.executable,
        DATA_DIRECTORY / "config/examples/master.py",
        "hallservo.eds",
        service.channel,
    ]
    stdout = subprocess.run([*example, "8.5"], capture_output=True, text=True, check=True).stdout
    assert float(stdout.split()[0]) == pytest.approx(8.5, abs=0.0051)

    with canopen.Network().connect(
        interface="slcan", channel=service.channel, sleep_after_open=0
    ) as network:
        node = network.add_node(NODE_ID, load_axis_dictionary())
        node.sdo.RESPONSE_TIMEOUT = 10

        def write_objects(values):
            for index, value in values:
                node.sdo[index].raw = value

        def wait_for_position(target_um, mask=0x400):
            wait_until(
                lambda: node.sdo[0x6041].raw & mask == mask and node.sdo[0x6062].raw == target_um
            )
            wait_until(lambda: abs(node.sdo[0x6064].raw - target_um) <= 5)

        node.nmt.state = "OPERATIONAL"
        node.sdo[0x607D][1].raw = 7000
        write_objects([(0x6060, 3), (0x6040, 0x06), (0x6040, 0x0F), (0x60FF, -20_000)])
        wait_for_position(7000, mask=0x800)
        assert "the master has control" in cli("move", 8).stderr
        write_objects([(0x6060, 8)])
        for step in range(41):
            target_um = round(7100 - 100 * math.cos(math.pi * step / 40))
            network.send_message(0x300 + NODE_ID, struct.pack("<i", target_um))
            time.sleep(0.005)
        wait_for_position(7200)
        write_objects([(0x6060, 6), (0x6098, 37), (0x6040, 0x1F)])
        wait_for_position(0, mask=0x1400)
        assert cli("stop").exit_code == 0
        assert node.sdo[0x6041].raw & 0x4F == 0x40


@pytest.mark.slow
def test_a_stalled_simulator_misses_ticks_and_does_not_trip(service, cli):
    assert cli("move", 7).exit_code == 0
    os.kill(service.loop_pid, signal.SIGSTOP)
    time.sleep(0.5)
    service.notify_socket.settimeout(0.5)
    # The service notifies the systemd watchdog only while the tick count advances.
    with pytest.raises(TimeoutError):
        for _ in range(100):
            service.notify_socket.recv(100)
    os.kill(service.loop_pid, signal.SIGCONT)

    def get_status_after_stall():
        # The exit status is 1 until the loop has resumed.
        status = json.loads(cli("status", "--json").stdout)
        return status if status["missed_ticks"] > 900 and not status["stale"] else None

    status = wait_until(get_status_after_stall)
    assert (status["state"], status["fault"]) == ("operation_enabled", None)


@pytest.mark.slow
def test_the_loop_ends_when_the_service_is_killed(service, cli):
    assert cli("move", 7).exit_code == 0
    stat_path = Path(f"/proc/{service.loop_pid}/stat")
    service.process.kill()
    wait_until(lambda: not stat_path.exists() or " Z " in stat_path.read_text())


@pytest.mark.slow
def test_the_service_reports_a_loop_that_was_killed(service):
    os.kill(service.loop_pid, signal.SIGKILL)
    assert "The loop's process died" in service.process.communicate()[1]
    assert service.process.returncode == 1
