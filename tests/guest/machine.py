"""Helpers of the guest tests: shell commands, the journal, and the installed axis."""

import json
import subprocess
import time
from contextlib import closing
from pathlib import Path

from controller.client.errors import ServiceError
from drivers.canopen_stack.cia402 import POWERED_STATES
from tools.running_axes import connect_running_axis

UNIT = "hallservo@rig"
USER = "operator1"
HOME = Path("/home", USER)


def run_shell(command, status=0):
    process = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    text = process.stdout.decode().strip()
    assert process.returncode == status, f"{command}: {text}"
    return text


def wait_until(condition, timeout_s=5.0, poll_s=0.02):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_s} s"
        time.sleep(poll_s)
    return result


def send_adapter_command(command):
    Path("/sys/module/bench_can/parameters/command").write_text(command)


def get_unit_property(name, unit=UNIT):
    return run_shell(f"systemctl show --value --property {name} {unit}")


def read_journal(options=""):
    output = run_shell(f"journalctl --sync; journalctl -q --all -o json -u {UNIT} {options}")
    return [json.loads(line) for line in output.splitlines()]


class GuestAxis:
    def __init__(self, rig):
        self.rig = rig

    def send_request(self, operation, **arguments):
        with closing(connect_running_axis("rig")) as client:
            return client.send_request(operation, **arguments)

    @property
    def status(self):
        return self.send_request("status")

    @property
    def pids(self):
        """The process ids of the service and of its real-time loop."""
        service_pid = int(get_unit_property("MainPID"))
        children_path = Path(f"/proc/{service_pid}/task/{service_pid}/children")
        return service_pid, int(children_path.read_text())

    def wait_until_ready(self):
        def is_ready():
            try:
                return self.status["drive"] not in ("offline", "unknown")
            except ServiceError:
                return False

        wait_until(is_ready, 60, poll_s=0.1)

    def reset_axis(self):
        """Bring the axis from any state to disabled with no fault."""
        self.wait_until_ready()
        self.send_request("stop")
        wait_until(lambda: self.status["state"] in ("fault", "switch_on_disabled"))
        self.send_request("reset")
        wait_until(lambda: self.status["drive"] == "switch_on_disabled")

    def start_constant_velocity(self):
        """Start a move at 5 mm/s, and return with more than 0.5 s of it remaining."""
        start_mm = self.rig.get_state()["position_mm"]
        self.send_request("move", position_mm=1 if start_mm > 6 else 11, speed_mm_s=5)
        wait_until(lambda: abs(self.rig.get_state()["position_mm"] - start_mm) > 0.5)
        # Keep a few ticks' frames, and none from before the move.
        self.rig.clear_frames()
        time.sleep(0.02)
        self.moving_state = self.rig.get_state()

    def wait_for_standstill(self):
        """Wait until the drive is disabled, assert a stop within 1.5 mm, and return the state."""
        wait_until(lambda: self.rig.get_state()["drive"] not in POWERED_STATES, 10)
        time.sleep(0.2)
        self.stopped_state = self.rig.get_state()
        assert abs(self.stopped_state["position_mm"] - self.moving_state["position_mm"]) < 1.5
        assert not self.stopped_state["hit_hard_stop"]
        return self.stopped_state

    def get_received_controlwords(self):
        """Return the low byte of each controlword that the drive has received."""
        return [data[0] for _, can_id, data in self.rig.get_received_frames() if can_id == 0x201]

    def assert_stays_disabled(self):
        """Assert that nothing enables or moves after the service and the drive have recovered."""
        self.rig.clear_frames()
        self.wait_until_ready()
        time.sleep(0.2)
        controlwords = self.get_received_controlwords()
        assert controlwords and 0x0F not in controlwords
        assert abs(self.rig.get_state()["position_mm"] - self.stopped_state["position_mm"]) < 0.05
