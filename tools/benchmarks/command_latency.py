"""Measures each command's wall time as a subprocess, and the axis's CANopen response time."""

import io
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import canopen
import numpy as np

from controller.errors import HallservoError
from controller.storage.paths import SIMULATOR_CONFIG_PATH
from models.plant.hall_array import HallArraySettings
from tools.benchmarks.reference_model import create_reference_array

_HALLSERVO_COMMAND = [sys.executable, "-P", "-m", "tools"]
_REPEAT_COUNT = 3
_EXCHANGE_COUNT = 300
_LARGE_INPUT_SCALE = 10
_NODE_ID = 16
_TPDO_TIMEOUT_S = 1.0
_POSITION_ACTUAL_INDEX = 0x6064
_TPDO2_COB_ID = 0x280 + _NODE_ID


class CommandTiming(NamedTuple):
    description: str
    nominal_s: float
    large_input_s: float | None = None
    """The duration with `_LARGE_INPUT_SCALE` times the input."""


class _CommandRunner:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # Separate directories keep the commands from reaching an axis that runs on this machine.
        self.environment = {
            **os.environ,
            "XDG_RUNTIME_DIR": str(directory),
            "XDG_STATE_HOME": str(directory),
        }

    def run_command(self, line: str) -> str:
        arguments = [*_HALLSERVO_COMMAND, *line.split()]
        process = subprocess.run(
            arguments,
            cwd=self.directory,
            env=self.environment,
            capture_output=True,
            text=True,
            check=True,
        )
        return process.stdout

    def measure_duration_s(self, line: str, repeat_count: int = 1) -> float:
        return _measure_median_s(lambda: self.run_command(line), repeat_count)


def _measure_median_s(function: Callable[[], object], repeat_count: int) -> float:
    timestamps_s = [time.perf_counter()]
    for _ in range(repeat_count):
        function()
        timestamps_s.append(time.perf_counter())
    return float(np.median(np.diff(timestamps_s)))


def _write_inputs(directory: Path, scale: int) -> None:
    rng = np.random.default_rng(scale)
    array = create_reference_array(0, HallArraySettings(imperfect=True))
    header = ",".join(["position_mm", *(f"hall{n}_mt" for n in range(1, 10))])
    for name, row_count in (("sweep", 1200), ("readings", 10_000)):
        positions_mm = np.linspace(0, 12, row_count * scale)
        table = np.column_stack([positions_mm, array.simulate_sweep_mt(positions_mm)])
        np.savetxt(directory / f"{name}.csv", table, "%.4f", ",", header=header, comments="")
    nodes = np.indices((1000 * scale, 4, 4)).reshape(3, -1).T
    log = np.column_stack([nodes, rng.normal(1000, 0.3, len(nodes))])
    header = "frame,row,col,distance_mm"
    np.savetxt(directory / "echoes.csv", log, "%d,%d,%d,%.2f", header=header, comments="")
    vibration_path = directory / "segments/normal/run.csv"
    vibration_path.parent.mkdir(parents=True, exist_ok=True)
    time_s = np.arange(100_000 * scale) / 10_000
    acceleration_g = np.sin(2 * np.pi * 850 * time_s) + rng.normal(0, 0.5, len(time_s))
    vibration = np.column_stack([time_s, acceleration_g])
    np.savetxt(vibration_path, vibration, "%.4f", ",", header="time_s,x_g", comments="")


def _measure_file_commands(runner: _CommandRunner) -> Iterator[CommandTiming]:
    floor_options = "--floor-mm 1000 --learn-frames 100"
    command_lines = {
        "train, 1,200 points": "train sweep.csv -o model.onnx",
        "locate, 10,000 rows": "locate model.onnx readings.csv",
        "collision train, 10 s": "collision train segments -o collision.json",
        "collision classify, 10 s": "collision classify collision.json segments/normal/run.csv",
        "ultrasonic correct, 16,000 rows": f"ultrasonic correct echoes.csv {floor_options}",
    }
    times_s = []
    for scale in (1, _LARGE_INPUT_SCALE):
        _write_inputs(runner.directory, scale)
        times_s.append([runner.measure_duration_s(line) for line in command_lines.values()])
    yield from (CommandTiming(*values) for values in zip(command_lines, *times_s, strict=True))


def measure_sync_latency_s(network: canopen.Network) -> float:
    """Return the median time from a SYNC to TPDO 2."""
    tpdo_received = threading.Event()
    network.subscribe(_TPDO2_COB_ID, lambda *_: tpdo_received.set())

    def run_sync_cycle() -> None:
        tpdo_received.clear()
        network.sync.transmit()
        if not tpdo_received.wait(_TPDO_TIMEOUT_S):
            raise HallservoError(
                f"The simulated axis sent no TPDO 0x{_TPDO2_COB_ID:X} within {_TPDO_TIMEOUT_S:g} s "
                "of a SYNC. Stop other programs, and run the benchmark again."
            )

    return _measure_median_s(run_sync_cycle, _EXCHANGE_COUNT)


def _measure_service_commands(runner: _CommandRunner) -> Iterator[CommandTiming]:
    eds_file = io.StringIO(runner.run_command("eds"))
    eds_file.name = "hallservo.eds"
    with ExitStack() as exit_stack:
        arguments = [*_HALLSERVO_COMMAND, "run", "--sim", "--listen", "0"]
        start_s = time.perf_counter()
        service = exit_stack.enter_context(
            subprocess.Popen(arguments, env=runner.environment, stderr=subprocess.PIPE, text=True)
        )
        exit_stack.callback(service.terminate)
        channel = next(
            match[0]
            for line in service.stderr or ()
            if (match := re.search(r"socket://[\d.:]+", line))
        )
        yield CommandTiming("run, until ready", time.perf_counter() - start_s)
        for line in ("status", "move 6", "set mass_kg 0.5", "reload", "stop", "reset"):
            yield CommandTiming(line, runner.measure_duration_s(line, _REPEAT_COUNT))
        network = exit_stack.enter_context(
            canopen.Network().connect(interface="slcan", channel=channel, sleep_after_open=0)
        )
        node = network.add_node(_NODE_ID, canopen.import_od(eds_file, _NODE_ID))
        sdo_s = _measure_median_s(lambda: node.sdo[_POSITION_ACTUAL_INDEX].raw, _EXCHANGE_COUNT)
        yield CommandTiming("An SDO over --listen", sdo_s)
        node.nmt.state = "OPERATIONAL"
        yield CommandTiming("SYNC to TPDO over --listen", measure_sync_latency_s(network))


def measure_commands() -> Iterator[CommandTiming]:
    with tempfile.TemporaryDirectory() as directory:
        runner = _CommandRunner(Path(directory))
        (runner.directory / "rig.yaml").write_bytes(SIMULATOR_CONFIG_PATH.read_bytes())
        for line in ("--help", "train --help", "check rig.yaml", "eds"):
            yield CommandTiming(line, runner.measure_duration_s(line, _REPEAT_COUNT))
        for line in (
            "demo",
            "demo --json --record run.mcap",
            "replay run.mcap",
            "explain run.mcap",
        ):
            yield CommandTiming(line, runner.measure_duration_s(line))
        yield from _measure_file_commands(runner)
        yield from _measure_service_commands(runner)
