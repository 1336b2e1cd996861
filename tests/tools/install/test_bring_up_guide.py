"""Runs the commands of docs/bring-up.md, as typed there, on a simulated rig."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[3]
# Differs from the reference stage, so that the default gains and polarity cannot pass the test.
CUSTOM_STAGE_YAML = """
simulator:
  seed: 11
  stage: {mass_kg: 1.2, friction_n: 0.25}
  drive: {reversed: true}
"""


def read_guide_commands():
    page = (PROJECT_ROOT / "docs" / "bring-up.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    return [[line.removeprefix("sudo ") for line in block.splitlines()] for block in blocks]


class ShellRunner:
    def __init__(self, directory):
        self.directory = directory
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "XDG_RUNTIME_DIR": str(directory),
            "XDG_STATE_HOME": str(directory / "state"),
        }

    def run_unchecked(self, line, user_input=""):
        options = {"cwd": self.directory, "env": self.environment, "capture_output": True}
        return subprocess.run(line, shell=True, input=user_input, text=True, check=False, **options)

    def __call__(self, line, user_input=""):
        process = self.run_unchecked(line, user_input)
        assert process.returncode == 0, f"{line}\n{process.stdout}{process.stderr}"
        return process.stdout

    @contextmanager
    def run_service(self, config):
        """Run the service as systemd would, and yield the TCP port of its slcan gateway."""
        with socket.create_server(("127.0.0.1", 0)) as probe_socket:
            port = probe_socket.getsockname()[1]
        command = ["hallservo", "run", config, "--listen", str(port)]
        with subprocess.Popen(command, cwd=self.directory, env=self.environment) as service:
            try:
                while self.run_unchecked("hallservo status --axis rig").returncode:
                    assert service.poll() is None
                    time.sleep(0.2)
                yield port
            finally:
                service.terminate()


def run_doctor(shell, command):
    """Return the report. Only the timing check may fail: it depends on this machine's load."""
    process = shell.run_unchecked(f"{command} --json")
    report = json.loads(process.stdout)
    failed_checks = {entry["check"] for entry in report["checks"] if entry["status"] == "fail"}
    assert failed_checks <= {"timing"}, report
    assert process.returncode == len(failed_checks)
    return report


@pytest.mark.slow
def test_the_guide_leads_from_init_to_a_tuned_move_by_a_master(tmp_path_factory):
    main_commands, diagnostic_commands, master_commands = read_guide_commands()
    init, doctor, calibrate, tune, install, move = main_commands
    sensors, watchdog_command = diagnostic_commands
    stop, eds = master_commands
    shell = ShellRunner(tmp_path_factory.mktemp("guide"))
    config = shell.directory / "rig.yaml"

    shell(f"{init} --sim")
    config_text = config.read_text().replace("loop:\n", "loop:\n  priority: null\n")
    config_text += CUSTOM_STAGE_YAML
    config.write_text(config_text)
    report = run_doctor(shell, doctor)
    assert report["timing"]["scan_us"] > 220
    assert report["timing"]["compute_us"] > 0
    assert "At " in shell(sensors)
    assert "disabled its power stage" in shell(watchdog_command, "y\n")
    shell(calibrate, "y\n")
    shell(tune, "y\n")
    assert "gains" not in json.dumps(run_doctor(shell, doctor))
    assert config.read_text() == config_text
    assert "control:" not in config_text

    shell(f"{install} --root image")
    with shell.run_service("image/etc/hallservo/rig.yaml") as port:
        status = json.loads(shell(f"{move} --axis rig --json"))
        assert status["position_mm"] == pytest.approx(8, abs=0.01)
        shell(f"{stop} --axis rig")
        shell(eds)
        master = PROJECT_ROOT / "config" / "examples" / "master.py"
        master_output = shell(f"python '{master}' hallservo.eds socket://127.0.0.1:{port} 8.5")
        assert float(master_output.split()[0]) == pytest.approx(8.5, abs=0.01)
