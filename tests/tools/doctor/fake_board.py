"""A fake Raspberry Pi file system, combined with the simulated rig."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from controller.config.dotted_keys import apply_overrides
from controller.config.loader import load_config, write_sidecar_config
from controller.simulation.simulation import Simulation, create_simulation
from tools.doctor.board import Board
from tools.doctor.diagnostic_run import DiagnosticRun

CPU_SYSFS_PATH = "sys/devices/system/cpu"
HEALTHY_BOARD_FILES = {
    "proc/sys/kernel/osrelease": "6.12.25+rpt-rpi-v8",
    "proc/sys/kernel/version": "#1 SMP PREEMPT Debian 1:6.12.25-1+rpt1 (2025-04-30)",
    "proc/sys/kernel/sched_rt_runtime_us": "950000",
    "proc/device-tree/model": "Raspberry Pi 4 Model B Rev 1.5\0",
    "proc/device-tree/compatible": "raspberrypi,4-model-b\0brcm,bcm2711\0",
    "proc/self/status": "Name:\tpython\nCapEff:\t0000000000000000\n",
    "proc/self/limits": "Max locked memory unlimited unlimited\nMax realtime priority 99 99\n",
    f"{CPU_SYSFS_PATH}/online": "0-3",
    f"{CPU_SYSFS_PATH}/isolated": "3",
    f"{CPU_SYSFS_PATH}/cpu3/cpufreq/scaling_governor": "performance",
    "sys/class/thermal/thermal_zone0/temp": "51000",
    "sys/class/hwmon/hwmon1/name": "rpi_volt",
    "sys/class/hwmon/hwmon1/in0_lcrit_alarm": "0",
    "dev/spidev0.0": "",
    "dev/spidev0.1": "",
    "dev/spidev3.0": "",
    "dev/gpiochip0": "",
}


def make_can_link(
    name, up=True, bitrate=1_000_000, state="ERROR-ACTIVE", modes=(), queue_length=10
):
    info = {"state": state, "bittiming": {"bitrate": bitrate}, "ctrlmode": list(modes)}
    return {
        "ifname": name,
        "flags": ["NOARP", "ECHO"] + ["UP"] * up,
        "txqlen": queue_length,
        "link_type": "can",
        "linkinfo": {"info_kind": "can", "info_data": info},
    }


@dataclass(frozen=True)
class FakeBoard(Board):
    denied_devices: set = field(default_factory=set)
    """Devices to report as inaccessible. File modes would not deny a test that runs as root."""

    def can_access(self, device):
        return device not in self.denied_devices and super().can_access(device)

    def write_file(self, name, text):
        self.resolve_path(name).parent.mkdir(parents=True, exist_ok=True)
        self.resolve_path(name).write_text(text)

    def install_program(self, name, output):
        self.write_file(f"usr/bin/{name}", f"#!/bin/sh\necho '{output}'\n")
        self.resolve_path(f"usr/bin/{name}").chmod(0o755)

    def set_can_links(self, *links):
        self.install_program("ip", json.dumps([{"ifname": "lo", "link_type": "loopback"}, *links]))


def create_healthy_board(directory):
    board = FakeBoard(directory)
    for name, text in HEALTHY_BOARD_FILES.items():
        board.write_file(name, text)
    board.set_can_links(make_can_link("can0"), make_can_link("can1"))
    board.install_program("vcgencmd", "throttled=0x0")
    return board


@dataclass
class DoctorFixture:
    board: FakeBoard
    simulation: Simulation
    config_path: Path

    @classmethod
    def create_in_directory(cls, directory, config_sections=None, rig_overrides=None):
        """`config_sections` extend rig.yaml. `rig_overrides` apply to the simulation only."""
        path = directory / "rig.yaml"
        # A distinct node id avoids contention for the drive lock with other test modules.
        sections = {"loop": {"cpu": 3}, "drive": {"encoder_um_per_count": 1, "node_id": 77}}
        for name, values in (config_sections or {}).items():
            sections[name] = sections.get(name, {}) | values if isinstance(values, dict) else values
        write_sidecar_config(path, "init", sections)
        rig_settings = apply_overrides(load_config(path).settings, rig_overrides or {})
        simulation = create_simulation(rig_settings)
        return cls(create_healthy_board(directory / "root"), simulation, path)

    def run_diagnostics(self):
        diagnostics = DiagnosticRun(self.board, 0.1, simulation=self.simulation)
        diagnostics.run_checks(self.config_path)
        return diagnostics
