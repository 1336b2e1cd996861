"""Measures the speed and the peak memory of `hallservo replay`."""

import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from controller.config.dotted_keys import apply_overrides
from controller.scenarios.reference_rig import load_reference_settings
from controller.service.axis_client import AxisClient
from controller.service.recorder import create_recording_hook
from controller.service.session import open_session
from models.position.model import load_bundled_model
from tools.benchmarks.recorder.workload import AXIS_NAME, START_MM, run_sine, spawn_module


def measure_replay(overrides: dict[str, Any], duration_s: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "run.mcap"
        settings = apply_overrides(load_reference_settings(), overrides)
        prepare = create_recording_hook(path, AXIS_NAME)
        with open_session(
            settings, load_bundled_model(), state_directory=settings.files.state, prepare=prepare
        ) as session:
            AxisClient(session).move_to(START_MM)
            run_sine(session, duration_s)
        peak_kb = 0
        with spawn_module("tools", "replay", path, "--json") as process:
            # Poll VmHWM, because a child's ru_maxrss includes this process's memory at the fork.
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                if match := re.search(r"VmHWM:\s*(\d+)", status):
                    peak_kb = int(match[1])
                time.sleep(0.02)
            metrics = json.loads(process.communicate()[0])
        return {
            **{key: metrics[key] for key in ("ticks", "mismatches", "times_real_time")},
            "memory_mb": peak_kb / 1e3,
            "file_mb": path.stat().st_size / 1e6,
        }
