"""Tests which modules the loop's process imports on real hardware."""

import subprocess
import sys
from dataclasses import replace

import pytest

from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.errors import HallservoError
from controller.service import loop_process
from controller.service.session import open_session
from models.position.model import load_bundled_model

FORBIDDEN_PACKAGES = (
    "controller.simulation",
    "drivers.simulated",
    "models.plant",
    "controller.config",
)
# Does what `python -m MODULE ARGUMENT...` does, and then saves the names in sys.modules.
LIST_MODULES_SCRIPT = """
import runpy, sys
output_path, module_name = sys.argv.pop(1), sys.argv.pop(1)
runpy.run_module(module_name, run_name="__main__")
with open(output_path, "w") as file:
    print(*sys.modules, file=file)
"""


def test_hardware_loop_process_loads_no_simulator_module(tmp_path, monkeypatch):
    output_path, start_process = tmp_path / "modules.txt", subprocess.Popen

    def start_with_module_listing(arguments, **options):
        module_arguments = arguments[arguments.index("-m") + 1 :]
        script_arguments = [sys.executable, "-P", "-c", LIST_MODULES_SCRIPT, output_path]
        return start_process(script_arguments + module_arguments, **options)

    monkeypatch.setattr(loop_process.subprocess, "Popen", start_with_module_listing)
    defaults = Settings()
    # The process unpickles its start message, builds the machine, and fails at the first device.
    chips = tuple(
        replace(chip, device=str(tmp_path / f"missing-spidev{index}"))
        for index, chip in enumerate(defaults.hall.chips)
    )
    overrides = {
        "hall.chips": chips,
        "drive.interface": "missing0",
        "ranging.enabled": True,
        "collision.listen": True,
    }
    settings = apply_overrides(defaults, overrides)
    model = replace(load_bundled_model(), simulated=False)
    with pytest.raises(HallservoError, match="missing-spidev0"), open_session(settings, model):
        pass
    module_names = output_path.read_text().split()
    assert "controller.realtime.control_loop" in module_names
    assert [name for name in module_names if name.startswith(FORBIDDEN_PACKAGES)] == []
